"""The error of the fork-join approximation against simulation, beside that of extrapolating in log K.

python benchmarks/fork_accuracy.py [BRANCHES ...]
"""

import sys

import numpy as np
from random_networks import cached

import sojourn as sj

TASKS = 100_000_000
LEVELS = [0.5, 0.9, 0.99, 0.999]
BURSTS = sj.MAP([[-3.1, 0.1], [0.05, -0.65]], [[2.9, 0.1], [0.1, 0.5]])
BURSTS, UNEVEN = BURSTS.scaled(BURSTS.rate), sj.Hyperexponential([0.9, 0.1], [1.8, 0.2])
SYSTEMS = {
    "M/M 0.3": (sj.Poisson(1), sj.Exponential(mean=0.3)),
    "M/M 0.8": (sj.Poisson(1), sj.Exponential(mean=0.8)),
    "MAP/E2 0.5": (BURSTS, sj.Erlang(2, 0.5)),
    "M/E8 0.7": (sj.Poisson(1), sj.Erlang(8, 0.7)),
    "M/H2 0.5": (sj.Poisson(1), UNEVEN.scaled(0.5)),
    "E4/M 0.7": (sj.Erlang(4, 1), sj.Exponential(mean=0.7)),
    "H2/M 0.5": (UNEVEN, sj.Exponential(mean=0.5)),
    "MAP/H2 0.4": (BURSTS, UNEVEN.scaled(0.4)),
}


def readings(model, **keywords):
    time = sj.solve(model, **keywords).sojourn_time
    return np.array([time.mean(), *time.ppf(LEVELS)])


def errors(arrival, service, branches):
    model, jobs = sj.ForkJoin(arrival, service, branches), min(TASKS // branches, 1_000_000)
    want = cached(
        "fork", sj.to_dict(model), lambda: readings(model, method="simulate", settings={"jobs": jobs}).tolist()
    )
    one, two = (readings(model.replace(branches=count), tol=1e-4) for count in (1, 2))
    return readings(model) / want - 1, (one + (two - one) * np.log2(branches)) / want - 1


if __name__ == "__main__":
    print("errors of the mean, p50, p90, p99 and p99.9: ours | by log K")
    for count in map(int, sys.argv[1:] or [3, 8, 30, 1000]):
        for name, system in SYSTEMS.items():
            rows = (" ".join(f"{error:+6.1%}" for error in row) for row in errors(*system, count))
            print(f"{count:5} {name:11}", " | ".join(rows), flush=True)
