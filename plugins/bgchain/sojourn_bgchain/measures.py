"""What a solved chain says of one of its stations."""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn_bgchain.automata import Pool
from sojourn_bgchain.cluster import Cluster

_MOST_BIAS = 4


class Measures(NamedTuple):
    """By stream, with zeros for those that do not come."""

    pace: Vector
    """The throughput over that of the traffic."""
    stretch: Vector
    """The time that a job holds a server, per unit of its service."""
    delay: Vector
    """The time without one: the wait, or under sharing the time per unit of service."""
    blocked: Vector
    """The chance of finding every server busy."""
    spread: Vector
    """The second moment of the delay over its squared mean."""
    scatter: Matrix
    """The variances over the means of the jobs and of the queued jobs, of all streams together."""


def measure(cluster: Cluster, member: int, chances: Vector, table: Vector, bias: Vector) -> tuple[Measures, Vector]:
    """The measures, and a bias under which the counters would come closer to the waits of FCFS.

    Under FCFS a job waits for the work that it finds. That holds in the chain, whose order of service is random, only
    for the mean weighted by load; so that mean sets the scale, and what each stream finds sets its part.
    """
    own, traffic, station = cluster.automata[member], cluster.traffic, cluster.members[member]
    states, flows = np.bincount(cluster.states[member], chances, own.size), traffic.flows[:, station]
    counter, jobs = traffic.counters, own.present.sum(axis=0)
    holding = own.held(bias)
    held, idle = holding @ states, (own.present - holding) @ states
    served = holding @ (states * own.speed(jobs) / np.maximum(own.busy(jobs), 1))
    offered = traffic.by_counter(traffic.work[:, station, 0])
    pace = ratio(served, offered)
    found = np.array([cluster.found(member, k, chances, table) if flow else 0 * states for k, flow in enumerate(flows)])
    ahead, means = np.maximum(found @ own.ahead, 0), own.moments[:, 0]
    is_fcfs = own.station.makes_wait
    promised = traffic.by_counter(ahead * (flows if is_fcfs else traffic.work[:, station, 0])) * pace
    scale = ratio(means @ idle, means @ promised) * np.ones(len(idle)) if is_fcfs else ratio(idle, promised)
    delay, is_blocked = ahead * np.maximum(scale, 0)[counter], own.ahead > 0
    queued = jobs - own.busy(jobs)
    residue = ratio(traffic.work[:, station, 1].sum(), traffic.work[:, station, 0].sum()) / own.speeds[-1]
    waiting_work = (own.moments[:, 1] - means**2) @ np.maximum(own.present - holding, 0) / own.speeds[-1] ** 2
    spread = ratio(
        found @ (own.ahead**2 + waiting_work + is_blocked * np.minimum(own.ahead, residue / 2) ** 2), ahead**2
    )
    scatter = np.array([ratio(states @ count**2 - (states @ count) ** 2, states @ count) for count in (jobs, queued)])
    stretch = ratio(held, served) if own.station.speeds is not None else np.ones(len(held))
    visits = flows > 0
    measures = Measures(pace[counter] * visits, stretch[counter] * visits, delay, found @ is_blocked, spread, scatter)
    if not is_fcfs or len(own.counters) < 2:
        return measures, bias
    wanted = promised * scale
    if isinstance(own, Pool):
        # There the bias moves all the jobs of a crowded state, and not only those that wait.
        step = np.clip(ratio(idle - wanted, own.present @ (states * (queued > 0))), -1, 1)
    else:
        # It moves only the part of a wait that is spent behind other waiting jobs.
        movable = np.clip(ratio(means @ idle / own.speeds[-1], states @ own.ahead), 0.2, 1)
        step = np.log(np.clip(ratio(idle, wanted, 1), 0.5, 2)) * (2 - movable) / movable
    logs = np.log(bias) + step
    return measures, np.exp(np.clip(logs - logs[own.counters].mean(), -_MOST_BIAS, _MOST_BIAS))


def ratio(top: Vector, bottom: Vector, otherwise: float = 0) -> Vector:
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)
