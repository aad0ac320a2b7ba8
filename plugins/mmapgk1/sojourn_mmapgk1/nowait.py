"""Queues in which nobody waits: with c servers, no service outlasts c of the shortest gaps between arrivals."""

import math
from fractions import Fraction
from typing import Any

from sojourn.hooks import Options, Verdict, screen
from sojourn.model import Deterministic, Empirical, Feature, Model, Pareto, Queue, Scipy, Uniform
from sojourn.model.values import exact
from sojourn.numerics.arith import Arith
from sojourn.numerics.distributions import Atoms, CountMoments, Table
from sojourn.result import Solution

HANDLES = frozenset(
    {
        Feature.NON_POISSON,
        Feature.GENERAL_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.GENERAL_SERVICE,
        Feature.SERVERS,
        Feature.CAPACITY,
        Feature.SHARING,
        Feature.PATIENCE,
        Feature.NON_EXPONENTIAL_PATIENCE,
        Feature.GENERAL_PATIENCE,
        Feature.RETRIAL,
    }
)
_MAY_WAIT = Verdict.refuse("nowait", "needs the longest service to be at most the servers times the shortest gap")


def _support(law: Any) -> tuple[Fraction, Fraction | float]:
    match law:
        case Deterministic():
            low = high = law.value
        case Uniform():
            low, high = law.low, law.high
        case Empirical():
            low, high = law.samples.min(), law.samples.max()
        case Pareto():
            low, high = law.scale, math.inf
        case Scipy():
            low, high = law.variable().lower, law.variable().upper
        case _:
            low, high = 0, math.inf
    return exact(low), high if high == math.inf else exact(high)


def _overlap(model: Queue) -> Fraction | float:
    """The longest service over the shortest gap."""
    gap = _support(model.sources[0])[0]
    return _support(model.services[0])[1] / gap if gap else math.inf


def _is_tabled(model: Queue) -> bool:
    """Whether the number present takes only two values."""
    return _overlap(model) <= 1 or all(isinstance(law, Deterministic) for law in (*model.sources, *model.services))


def verdict(model: Model, options: Options) -> Verdict:
    if refusal := screen("nowait", model, options, Queue, HANDLES):
        return refusal
    assert isinstance(model, Queue)
    if model.arrival_order or model.services[0].order or _overlap(model) > model.servers:
        return _MAY_WAIT
    means_only = () if _is_tabled(model) else ("jobs",)
    return Verdict.accept("nowait", "every job finds a free server", exact=True, cost=1e-5, means_only=means_only)


def analyze(model: Queue, arith: Arith) -> Solution:
    (rate,), (busy,) = model.arrival_rates(arith), model.offered_work(arith).values()
    fewest = math.ceil(_overlap(model)) - 1
    more = min(busy - fewest, arith.one)  # a full load may round to just above 1
    metrics = {
        "jobs": Table(arith.array([1 - more, more]), arith, fewest)
        if _is_tabled(model)
        else CountMoments([busy], arith),
        "queued": Table(arith.ones(1), arith),
        "waiting_time": Atoms.at(0, arith),
        "served_waiting_time": Atoms.at(0, arith),
        "sojourn_time": model.services[0].variable(arith),
        "throughput": rate,
        "utilization": busy / model.servers,
    }
    metrics |= dict.fromkeys(("wait_probability", "loss_probability", "abandon_probability"), arith.zero)
    return Solution(metrics, 8 * arith.eps)
