"""M/M/c/K over time beside LINE."""

import line_solver as line
import numpy as np
from harness import Workload
from line_solver.api.mc.ctmc import ctmc_transient

import sojourn as sj


def filling(size: str, servers: int, capacity: int, load: float, horizon: int) -> Workload:
    times, rate = np.linspace(0, horizon, min(101, 10 * horizon))[1:], load * servers

    def ours() -> list[float]:
        result = sj.solve(
            sj.Queue(sj.Poisson(rate), sj.Exponential(1), servers=servers, capacity=capacity), times=times
        )
        return [result.at(time).jobs.mean() for time in times]

    def mam() -> list[float]:
        model = line.Network("filling")
        source, queue = line.Source(model, "in"), line.Queue(model, "queue", line.SchedStrategy.FCFS)
        sink, jobs = line.Sink(model, "out"), line.OpenClass(model, "job")
        source.setArrival(jobs, line.Exp(rate))
        queue.setService(jobs, line.Exp(1))
        queue.setNumberOfServers(servers)
        queue.setCapacity(capacity)
        model.link(line.Network.serial_routing([source, queue, sink]))
        return list(line.MAM(model, timespan=[0, horizon]).getTranAvg()[0][1][0].metric[1:])

    def adaptive() -> list[float]:
        levels = np.arange(capacity + 1)
        moves = np.diag(np.full(capacity, rate), 1) + np.diag(np.minimum(levels[1:], servers), -1)
        generator = moves - np.diag(moves.sum(axis=1))
        return list(ctmc_transient(generator, 1.0 * (levels == 0), times, "fau", 1e-9, 1e-16) @ levels)

    title = f"M/M/{servers}/{capacity}, load {load}, the mean at {len(times)} times to {horizon}"
    return Workload("transient", size, title, ours, {"LINE MAM": mam, "LINE ctmc_transient": adaptive})


WORKLOADS = [filling("small", 3, 20, 0.8, 10), filling("large", 100, 1200, 0.98, 50)]
