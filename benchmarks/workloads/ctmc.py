"""Closed networks without product form, solved exactly, beside LINE's general chain."""

import numpy as np
from harness import Workload
from line_networks import built
from line_solver import SolverCTMC
from workloads.decomposition import network

import sojourn as sj


def exactly(size: str, stations: int, population: int) -> Workload:
    model = network(stations, population)

    def ours() -> list[float]:
        result = sj.solve(sj.from_dict(model), method="ctmc")
        return [result.of(name).jobs.mean() for name in model["stations"]]

    def line() -> list[float]:
        return np.ravel(SolverCTMC(built(model)).getAvgQLen()).tolist()

    return Workload("general chain", size, f"{stations} stations, {population} jobs", ours, {"LINE CTMC": line})


WORKLOADS = [exactly("small", 3, 4), exactly("large", 4, 8)]
