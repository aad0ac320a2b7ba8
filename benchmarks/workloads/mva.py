"""Closed product-form networks: the mean jobs of every class at every queue."""

import numpy as np
from harness import Workload
from line_solver.api.pfqn.mva import pfqn_mva

import sojourn as sj


def workload(size, queues, populations):
    rng = np.random.default_rng(queues)
    demands, thinking = rng.uniform(0.1, 1, (queues, len(populations))), rng.uniform(2, 8, len(populations))
    names, tour = [f"c{k}" for k in range(len(populations))], ["think", *(f"q{k}" for k in range(queues))]

    def ours():
        stations = {
            station: sj.Station(
                service={name: sj.Exponential(mean=mean) for name, mean in zip(names, row, strict=True)},
                discipline="delay" if station == "think" else "ps",
            )
            for station, row in zip(tour, [thinking, *demands], strict=True)
        }
        classes = {name: sj.JobClass("think", population=jobs) for name, jobs in zip(names, populations, strict=True)}
        routes = [sj.Route(name, tour[k - 1], tour[k]) for name in names for k in range(len(tour))]
        result = sj.solve(sj.Network(classes, stations, routes))
        return [result.of(station, name).jobs.mean() for station in tour[1:] for name in names]

    def line():
        return pfqn_mva(demands, np.array(populations), thinking)[2].ravel()

    text = f"{queues + 1} stations, populations {', '.join(map(str, populations))}"
    return Workload("product form", size, text, ours, {"LINE pfqn_mva": line})


WORKLOADS = [workload("small", 4, [6, 5, 6]), workload("large", 8, [10, 11, 9, 10]), workload("small", 4, [3, 2, 3])]
