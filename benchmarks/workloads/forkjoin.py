"""Quantiles of the sojourn time of two branches."""

import numpy as np
from harness import Workload
from line_solver.lib.thirdparty.fj.return_rt2 import return_rt2

import sojourn as sj

LEVELS = np.array([0.5, 0.9, 0.99])


def workload(size, load, lag):
    """The peer needs a bound on the `lag` between the branches. It is about the least that gives four digits."""

    def ours():
        return sj.solve(sj.ForkJoin(sj.Poisson(load), sj.Exponential(rate=1), 2)).sojourn_time.ppf(LEVELS)

    def line():
        return return_rt2([[-load]], [[load]], [1], [[-1]], [1], LEVELS, lag)[:, 1]

    return Workload("fork-join", size, f"M/M, two branches, load {load}", ours, {"LINE return_rt2": line}, 1e-3)


WORKLOADS = [workload("small", 0.7, 30), workload("large", 0.95, 200)]
