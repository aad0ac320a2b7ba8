"""Bursty requests and a closed population of users on the same queues.

Both sides approximate, so they agree only roughly; `mixed_accuracy.py` measures our error.
"""

from itertools import pairwise

import line_solver as line
import numpy as np
from harness import Workload

import sojourn as sj


def workload(size, phases, users, means):
    """`means` holds each queue's mean service of a request and of a user."""
    rates, thinking = np.linspace(0.4, 1.6, phases), 1.5 * users
    generator = 0.2 * (np.roll(np.eye(phases), 1, axis=1) - np.eye(phases))
    queues = [f"q{k}" for k in range(len(means))]

    def ours():
        stations = {"think": sj.Station(discipline="delay", service=sj.Exponential(mean=thinking))}
        for name, (api, user) in zip(queues, means, strict=True):
            stations[name] = sj.Station(service={"api": sj.Exponential(mean=api), "user": sj.Exponential(mean=user)})
        classes = {"api": sj.JobClass("q0", sj.MMPP(generator, rates)), "user": sj.JobClass("think", population=users)}
        routes = [sj.Route("api", *step) for step in pairwise(queues)]
        routes += [sj.Route("user", *step) for step in pairwise(["think", *queues, "think"])]
        result = sj.solve(sj.Network(classes, stations, routes))
        return [result.of(name).jobs.mean() for name in queues]

    def theirs():
        network = line.Network("mixed")
        think = line.Delay(network, "think")
        nodes = [line.Queue(network, name, line.SchedStrategy.FCFS) for name in queues]
        source, sink = line.Source(network, "source"), line.Sink(network, "sink")
        api, user = line.OpenClass(network, "api"), line.ClosedClass(network, "user", users, think)
        source.setArrival(api, line.MAP(generator - np.diag(rates), np.diag(rates)))
        think.setService(user, line.Exp(1 / thinking))
        for node, pair in zip(nodes, means, strict=True):
            for job_class, mean in zip((api, user), pair, strict=True):
                node.setService(job_class, line.Exp(1 / mean))
        routing = network.initRoutingMatrix()
        for job_class, tour in ((api, [source, *nodes, sink]), (user, [think, *nodes, think])):
            for step in pairwise(tour):
                routing.set(job_class, job_class, *step, 1)
        network.link(routing)
        jobs = np.nan_to_num(np.array(line.SolverMAM(network, "bgchain").getAvgQLen(), dtype=float))
        return jobs.sum(axis=1)[1 : 1 + len(queues)]

    text = f"{users} closed jobs, MMPP({phases}), {len(queues)} FCFS queue{'s' * (len(queues) > 1)}"
    return Workload("mixed", size, text, ours, {"LINE bgchain": theirs}, rtol=0.5)


WORKLOADS = [
    workload("small", 2, 5, [(0.3, 0.5), (0.4, 0.25)]),
    workload("large", 6, 40, [(0.3, 0.5), (0.4, 0.25)]),
]
