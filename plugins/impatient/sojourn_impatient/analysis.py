"""Chooses the route, and reads the metrics from it."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.numerics.arith import Number
from sojourn.numerics.deepening import Deepening
from sojourn.numerics.distributions import Count, Time, mixture
from sojourn.result.solution import COUNTS, Readings, Solution
from sojourn_impatient.offered import Centre
from sojourn_impatient.steady import SHAPES, Fates, Steady

_MAX_BIRTH_DEATH = 100_000  # levels; past this the integrals are quicker


def _route(centre: Centre, *, is_chain: bool, is_poisson: bool) -> Callable[[float], Steady]:
    if is_chain and (not is_poisson or centre.arith.rational or centre.room == 0 or _is_short(centre)):
        from sojourn_impatient.chain import Chain

        return partial(Chain, centre, is_poisson=is_poisson)
    if is_poisson:
        from sojourn_impatient.integrals import Integrals

        return partial(Integrals, centre)
    from sojourn_impatient.fluid import Fluid

    return partial(Fluid, centre)


def _is_short(centre: Centre) -> bool:
    assert centre.laws[0] is not None
    patience, excess = centre.laws[0].mean, float(centre.rate - centre.drain)
    queue = max(excess, 0) * patience + 12 * math.sqrt(centre.rate * patience)
    return bool(max(-excess / centre.mu, 0) + min(queue, centre.room or math.inf) < _MAX_BIRTH_DEATH)


def analyze(queue: Queue, options: Options, *, is_chain: bool, is_poisson: bool) -> Solution:
    centre = Centre(queue, options.arith, options.tol)
    tol = options.tol if options.arith.eps else 0
    solves = Deepening(_route(centre, is_chain=is_chain, is_poisson=is_poisson), options.arith, tol)

    def metrics(_: str | None, job_class: str | None) -> Readings:
        classes = [k for k, name in enumerate(queue.class_names) if job_class in (None, name)]
        return _readings(centre, solves, classes)

    details: Readings = {"load": centre.rate / centre.drain, **solves.shallow.details()}
    return Solution(metrics, solves.shallow.error, details)


def _readings(centre: Centre, solves: Deepening[Steady], classes: list[int]) -> Readings:
    arith, rate = centre.arith, sum(centre.rates[k] for k in classes)
    laws = [centre.laws[k] for k in classes]

    @cache
    def fates(steady: Steady) -> list[Fates]:
        return [steady.fates(k) for k in classes]

    def flows(steady: Steady, share: Callable[[Fates], Number]) -> list[Number]:
        return [centre.rates[k] * share(fate) for k, fate in zip(classes, fates(steady), strict=True)]

    def fraction(share: Callable[[Fates], Number], *, is_possible: object = True) -> Callable[[], Number]:
        return lambda: solves.number(lambda steady: sum(flows(steady, share)) / rate) if is_possible else arith.zero

    def admitted(fate: Fates) -> Number:
        return fate.served + fate.abandoned

    def delayed(steady: Steady) -> Number:
        return sum(flows(steady, lambda fate: admitted(fate) * fate.delayed)) / sum(flows(steady, admitted))

    def time(name: str) -> Time:
        def mixed(steady: Steady) -> Any:
            weights = flows(steady, (lambda fate: fate.served) if name == "served_waiting_time" else admitted)
            return mixture(weights, [steady.time(name, k) for k in classes])

        longest = max(law.variable(arith).upper if law else math.inf for law in laws) if centre.room != 0 else 0
        return solves.time(mixed, math.inf if name == "sojourn_time" else longest)

    def count(name: str) -> Count:
        room = math.inf if centre.room is None else centre.room
        upper = room + centre.servers if name == "jobs" else room
        if len(classes) == len(centre.rates):
            return solves.count(lambda steady: steady.count(name), upper)
        return solves.count(lambda steady: steady.class_count(name, classes[0]), upper)

    served = fraction(lambda fate: fate.served)
    return {
        **{name: partial(count, name) for name in COUNTS},
        **{name: partial(time, name) for name in SHAPES},
        "loss_probability": fraction(lambda fate: fate.lost, is_possible=centre.room is not None),
        "abandon_probability": fraction(lambda fate: fate.abandoned, is_possible=any(laws) and centre.room != 0),
        "wait_probability": lambda: solves.number(delayed) if centre.room != 0 else arith.zero,
        "throughput": lambda: rate * served(),
        "utilization": lambda: min(rate * served() / centre.drain, arith.one),
    }
