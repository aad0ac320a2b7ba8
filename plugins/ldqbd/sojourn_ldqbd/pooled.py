"""Classes with their own laws, served as one class with the mixture of those laws."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.model.blocks import service_phases
from sojourn.model.laws import Law
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number
from sojourn.numerics.markov import leads
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.shapes import known_moments, time_like
from sojourn.numerics.streams import Phases, Stream
from sojourn_ldqbd.phased import Phased
from sojourn_ldqbd.plan import has_phases

_OWN_PHASES = 20
_LEAST_FACTOR = 0.05


def _mixed(shares: Sequence[Number], laws: Sequence[Phases], arith: Arith) -> Phases:
    exits = np.concatenate([law.exits for law in laws])
    generator, first = arith.zeros((len(exits), len(exits))), 0
    for law in laws:
        own = slice(first, first := first + len(law.exits))
        generator[own, own] = law.generator
    initial = np.concatenate([share * law.initial for share, law in zip(shares, laws, strict=True)])
    return Phases(initial, generator, exits)


def _fitted(moments: Sequence[Number], phases: int, arith: Arith) -> Phases:
    time = time_like(moments[: 1 if phases == 1 else 3], arith, phases=phases)
    assert isinstance(time, MatrixExponentialTime)
    return Phases(time.initial, time.generator, time.exits)


def pooled(queue: Queue, options: Options, phases: int) -> Phased:
    """With the mixture itself if it has `phases` phases; else with a law of at most so many and the same moments."""
    arith, services = options.arith, queue.services
    rates = queue.arrival_rates(arith)
    shares = [rate / sum(rates) for rate in rates]

    def moments(service: Law) -> list[Number]:
        if isinstance(service, Law):
            return known_moments(service.variable(arith), 3)
        return [1 / service.job_rate(arith)]

    own = [
        service_phases(service, arith) if has_phases(service) else _fitted(moments(service), _OWN_PHASES, arith)
        for service in services
    ]
    if all(map(has_phases, services)) and sum(service.order for service in services) == phases:
        law = _mixed(shares, own, arith)
    else:
        by_order = zip(*map(moments, services), strict=False)
        law = _fitted([arith.array(shares) @ arith.array(column) for column in by_order], phases, arith)
    station = Phased(queue, options, law=law)
    station.own_laws = own
    return station


def _burstiness(arrivals: Stream) -> Matrix:
    """By pair of classes, how much faster than for Poisson streams the covariance of their counts grows."""
    phase, moves = arrivals.phase, arrivals.d0 + arrivals.d1
    jobs = np.array([sum(size * batch for size, batch in enumerate(mark, 1)) for mark in arrivals.marks])
    mates = [sum(size * (size - 1) * (phase @ b).sum() for size, b in enumerate(mark, 1)) for mark in arrivals.marks]
    surplus = jobs.sum(axis=2) - np.array(arrivals.rates)[:, None]
    return 2 * (phase @ jobs) @ leads(moves, phase, surplus.T) + np.diag(mates)


def estimated_error(queue: Queue) -> float:
    """The relative error to allow for in the mean jobs of any class.

    In heavy traffic bursts multiply the queue by a known factor. Pooling misjudges it, since it forgets which jobs
    come in bursts and, under sharing, that long jobs average them out. The weights are set against simulation.
    """
    arrivals = queue.arrivals(DOUBLE)
    rates, bursts = np.array(arrivals.rates), _burstiness(arrivals)
    works = np.array([1 / service.job_rate(DOUBLE) for service in queue.services])
    works = works * rates.sum() / (rates @ works)
    plain = rates @ (works**2 * [1 + getattr(service, "scv", 1) for service in queue.services])
    factors = [
        bursts.sum() / (plain if queue.makes_wait else 2 * rates.sum()),
        works @ bursts @ works / plain,
        *(rates.sum() * (works @ bursts) / rates / plain),
    ]
    assumed, true, *by_class = np.log(np.maximum(1 + np.array(factors), _LEAST_FACTOR))
    unequal = max(abs(own - true) for own in by_class) - math.expm1(-abs(assumed)) * abs(np.log(works)).max()
    return math.expm1(0.06 + 0.8 * abs(true - assumed) + 0.16 * unequal)
