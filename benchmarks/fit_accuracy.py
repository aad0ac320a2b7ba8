"""The worst factor between a fit and a replay of its trace, over the mean and p99: fit_accuracy.py TRACE..."""

import sys
import time
from pathlib import Path

import numpy as np

import sojourn as sj
from sojourn.planning.fitting.replay import sojourn_times, sojourn_times_at

JOBS = 3_000_000
LOADS = np.linspace(0.2, 0.9, 15)
rng = np.random.default_rng(1)
# Each gives the servers, and for a mean of 1 the law and a sampler.
SETTINGS = {
    "one exponential server": (1, sj.Exponential(1), lambda shape: rng.exponential(1, shape)),
    "constant service": (1, sj.Deterministic(1), lambda shape: np.ones((1, shape[1]))),
    "lognormal service": (1, sj.Lognormal(-0.5, 1), lambda shape: rng.lognormal(-0.5, 1, shape)),
    "eight servers": (8, sj.Exponential(1), lambda shape: rng.exponential(1, (-(-shape[0] // 10), shape[1]))),
}


def worst_factor(process, gaps, servers, law, draw) -> float:
    work, ratios = draw((max(1, JOBS // len(gaps)), len(gaps) + 1)), []
    for mean in LOADS * servers * gaps.mean():
        if servers == 1:
            replay = sojourn_times(gaps, mean * work)
        else:
            replay = np.array([sojourn_times_at(servers, gaps, mean * row) for row in work])
        fitted = sj.solve(sj.Queue(process, law.scaled(mean), servers=servers)).sojourn_time
        ratios += [fitted.mean() / replay.mean(), fitted.ppf(0.99) / np.quantile(replay, 0.99)]
    return float(np.exp(abs(np.log(ratios)).max()))


if __name__ == "__main__":
    print(f"| trace | {' | '.join(SETTINGS)} | phases | seconds |")
    for path in map(Path, sys.argv[1:]):
        gaps, start = sj.read_trace(path, service_column="").gaps, time.process_time()
        process, seconds = sj.fit_arrivals(gaps), time.process_time() - start
        factors = " | ".join(f"{worst_factor(process, gaps, *setting):.2f}" for setting in SETTINGS.values())
        print(f"| {path.name} | {factors} | {process.order} | {seconds:.1f} |", flush=True)
