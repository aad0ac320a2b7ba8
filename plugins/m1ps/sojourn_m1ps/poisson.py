"""M/G/1 under processor sharing. The jobs are geometric and the mean sojourn times do not depend on the laws."""

import math

from sojourn.hooks import Options
from sojourn.model import Feature, Queue
from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.distributions import mixture
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.result.solution import Readings, Solution
from sojourn_m1ps.readings import nobody_waits
from sojourn_m1ps.spread import SharedTime
from sojourn_m1ps.tagged import Tagged


def analyze(queue: Queue, options: Options) -> Solution:
    arith = options.arith
    rates, loads = queue.arrival_rates(arith), list(queue.offered_work(arith).values())
    idle = 1 - sum(loads)
    details: Readings = {"load": sum(loads), "slowdown": 1 / idle}
    error = 8 * arith.eps / float(idle) if idle > 0 else math.inf
    if not error < 1:
        return Solution({}, error)
    shared = None
    if queue.features.isdisjoint({Feature.NON_EXPONENTIAL, Feature.CLASS_SERVICE}):
        mu, ratio = queue.services[0].job_rate(arith), arith.array([[sum(loads)]])
        tagged = Tagged(queue.arrivals(arith), mu, arith.array([idle]), ratio, 1 / (1 - ratio), options.tol)
        shared = tagged.of_arrivals(tagged.arrivals.d1, lambda order: _moment(order, sum(loads), idle) / mu**order)
        details["sojourn_time_given"] = lambda: tagged.given

    def metrics(_: str | None, job_class: str | None) -> Readings:
        chosen = [k for k, name in enumerate(queue.class_names) if job_class in (None, name)]
        rate, load = sum(rates[k] for k in chosen), sum(loads[k] for k in chosen)
        return {
            **nobody_waits(rate, load, arith),
            "jobs": lambda: _geometric(load, idle, arith),
            "sojourn_time": shared
            or mixture([rates[k] for k in chosen], [SharedTime(queue, k, idle, arith, options.tol) for k in chosen]),
        }

    return Solution(metrics, error, details)


def _geometric(load: Number, idle: Number, arith: Arith) -> MatrixGeometricCount:
    empty, ratio = arith.array([idle / (idle + load)]), arith.array([[load / (idle + load)]])
    return MatrixGeometricCount(empty, empty @ ratio, ratio, arith, total=1 / empty[:, None])


def _moment(order: int, load: Number, idle: Number) -> Number:
    """A moment of the sojourn time in M/M/1 with unit service rate.

    Given n jobs found it is a polynomial in n, and its recurrence is bidiagonal in the binomials C(n, j).
    """
    weights = [idle / idle]
    for k in range(1, order + 1):
        sides = [k * (j + 1) * w + k * j * v for j, (w, v) in enumerate(zip([*weights, 0], [0, *weights], strict=True))]
        weights = [0]
        for j in range(k, -1, -1):
            weights.insert(0, (sides[j] + load * (j + 1) * weights[0]) / (1 + j * idle))
        weights.pop()
    return sum(weight * (load / idle) ** j for j, weight in enumerate(weights))
