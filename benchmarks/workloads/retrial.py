"""Servers with an orbit."""

import numpy as np
from harness import Workload
from line_solver.api.qsys.retrial import qsys_bmapphnn_retrial
from workloads._stations import bursty_map, random_law

import sojourn as sj


def retrial(size, servers, load, rate):
    rng = np.random.default_rng(servers)
    (d0, d1), (initial, generator) = bursty_map(rng, 2, load * servers), random_law(rng, 2)

    def ours():
        queue = sj.Queue(sj.MAP(d0, d1), sj.PhaseType(initial, generator), servers=servers, retrial={"rate": rate})
        result = sj.solve(queue)
        return [result.queued.mean(), result.utilization]

    def line():
        orbit = {"alpha": rate, "gamma": 0.0, "p": 0.0, "R": servers - 1}
        result = qsys_bmapphnn_retrial({"D0": d0, "D1": d1}, {"beta": initial, "S": generator}, servers, orbit)
        return [result.L_orbit, result.utilization]

    model = f"MAP(2)/PH(2)/{servers}, load {load}"
    return Workload("retrial", size, model, ours, {"LINE qsys_bmapphnn_retrial": line}, rtol=1e-5)


WORKLOADS = [retrial("small", 2, 0.5, 1.0), retrial("large", 9, 0.8, 0.5)]
