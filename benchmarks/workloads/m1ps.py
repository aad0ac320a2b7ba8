"""Processor sharing beside LINE."""

import numpy as np
from harness import Workload
from line_solver.api.mam.mapm1ps import map_m1ps_cdf_respt
from line_solver.api.qsys.mg1ps import qsys_mg1_ps

import sojourn as sj


def tails(size: str, d0: np.ndarray, d1: np.ndarray, load: float) -> Workload:
    mu = sj.MAP(d0, d1).rate / load

    def queue() -> sj.Queue:
        return sj.Queue(sj.MAP(d0, d1), sj.Exponential(mu), discipline="ps")

    points = sj.solve(queue()).sojourn_time.mean() * np.array([0.5, 1, 3])
    peers = {"LINE map_m1ps_cdf_respt": lambda: map_m1ps_cdf_respt(d0, d1, mu, points)}
    if len(d0) == 1:
        peers["LINE qsys_mg1_ps"] = lambda: 1 - qsys_mg1_ps(d1[0, 0], [1], [[-mu]], t=points)["cdfUncond"]
        if load > 0.9:
            del peers["LINE map_m1ps_cdf_respt"]  # it takes minutes
    title = f"MAP({len(d0)})/M/1-PS, load {load}, three tails"
    return Workload("m1ps", size, title, lambda: sj.solve(queue()).sojourn_time.sf(points), peers, rtol=1e-4)


_BURSTY = np.array([[-2.1, 0.1], [0.05, -0.35]]), np.array([[1.9, 0.1], [0.02, 0.28]])

_POISSON = np.array([[-1.0]]), np.array([[1.0]])

WORKLOADS = [tails("small", *_POISSON, 0.5), tails("small", *_BURSTY, 0.5), tails("large", *_POISSON, 0.99)]
