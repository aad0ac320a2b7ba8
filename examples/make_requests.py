"""Writes requests.csv, a synthetic log of an API server whose quiet spells alternate with bursts."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

rng = np.random.default_rng(7)
start, now, lines = datetime(2026, 3, 2, 9, tzinfo=UTC), 0.0, ["timestamp,service_ms"]
while len(lines) < 3000:
    for rate, seconds in ((4, rng.exponential(12)), (rng.uniform(12, 24), rng.exponential(3))):
        for offset in np.sort(rng.uniform(0, seconds, rng.poisson(rate * seconds))):
            stamp = (start + timedelta(seconds=now + offset)).isoformat(timespec="milliseconds")
            lines.append(f"{stamp.replace('+00:00', 'Z')},{rng.lognormal(4.2, 0.55):.0f}")
        now += seconds
Path(__file__).with_name("requests.csv").write_text("\n".join(lines) + "\n")
