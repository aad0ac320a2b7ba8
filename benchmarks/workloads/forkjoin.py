"""Quantiles of the sojourn time of two branches."""

import numpy as np
from harness import Workload
from line_solver.lib.thirdparty.fj.return_rt2 import return_rt2

import sojourn as sj

LEVELS = np.array([0.5, 0.9, 0.99])


def workload(size, load, lag):
    """The peer needs a bound on the `lag` between the branches. It is about the least that gives four digits."""
    d0, d1 = np.array([[-1.7, 0.2], [0.2, -0.7]]), np.diag([1.5, 0.5])

    def ours():
        return sj.solve(sj.ForkJoin(sj.MAP(d0, d1), sj.Exponential(mean=load), 2)).sojourn_time.ppf(LEVELS)

    def line():
        return return_rt2(d0, d1, [1], [[-1 / load]], [1 / load], LEVELS, lag)[:, 1]

    return Workload("fork-join", size, f"MAP(2)/M, two branches, load {load}", ours, {"LINE return_rt2": line}, 1e-3)


WORKLOADS = [workload("small", 0.6, 15), workload("large", 0.95, 120)]
