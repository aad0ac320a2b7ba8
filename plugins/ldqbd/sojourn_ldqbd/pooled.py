"""Classes with their own laws, served as one class with the mixture of those laws."""

from collections.abc import Sequence

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.model.blocks import service_phases
from sojourn.model.laws import Law
from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.shapes import known_moments, time_like
from sojourn.numerics.streams import Phases
from sojourn_ldqbd.phased import Phased
from sojourn_ldqbd.plan import has_phases

_OWN_PHASES = 20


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
