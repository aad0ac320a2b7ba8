"""Models past the limits are refused without being built, and a long solve can be stopped."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import sojourn as sj

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory cap and signals")
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import sojourn as sj
for path in sys.argv[1:]:
    try:
        sj.solve(sj.load(path))
    except sj.SojournError as error:
        print(type(error).__name__, *str(error).split())
"""
POISSON = {"kind": "poisson", "rate": 0.5}
WIDE = sj.to_dict(sj.Hyperexponential(np.full(20, 0.05), np.arange(1, 21)))
RING = {
    "kind": "network",
    "classes": {name: {"entry": "0", "population": 400} for name in "abcdef"},
    "stations": {str(k): {"service": {"kind": "exponential", "mean": 1}} for k in range(12)},
    "routes": [{"job_class": c, "source": str(k), "target": str((k + 1) % 12)} for c in "abcdef" for k in range(12)],
}


def test_oversized_models_are_refused_under_a_memory_cap(tmp_path):
    texts = {
        "1,000,000,000 phases": json.dumps(
            {"kind": "queue", "arrival": POISSON, "service": {"kind": "erlang", "phases": 10**9, "mean": 1}}
        ),
        "GB": json.dumps(
            {"kind": "queue", "arrival": {"kind": "poisson", "rate": 2500}, "service": WIDE, "servers": 500}
        ),
        "states": json.dumps(RING | {"stations": RING["stations"] | {"0": {"service": WIDE, "capacity": 5}}}),
        "nested": '{"kind":' * 100_000,
    }
    paths = [tmp_path / f"{index}.json" for index in range(len(texts))]
    for path, text in zip(paths, texts.values(), strict=True):
        path.write_text(text)
    lines = subprocess.run(
        [sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["ModelError", "NoMethodError", "NoMethodError", "ModelError"]
    for size, line in zip(texts, lines, strict=True):
        assert size in line


def test_ctrl_c_stops_a_long_solve():
    program = """
import sojourn as sj
model = sj.Queue(sj.Poisson(0.9), sj.Exponential(1))
sj.solve(model, method="simulate", tol=0.2)
print("compiled", flush=True)
sj.solve(model, method="simulate", tol=1e-3)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout.readline() == "compiled\n"
        time.sleep(0.5)
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
