"""The readings of each class and of all together."""

import math
from collections.abc import Callable
from functools import cache, partial

from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Count, Time, Variable
from sojourn.numerics.shapes import DeferredCount, DeferredTime
from sojourn.result.solution import COUNTS, Readings, Solution, over_classes, read
from sojourn_priority.tiers import Part, Tiers


class _Stay(DeferredTime):
    """A time whose moments need no inversion."""

    def __init__(self, tiers: Tiers, rank: int, part: Part) -> None:
        self._coefficient = partial(tiers.coefficient, rank, part, by_count=False)
        super().__init__(self._coefficient(0), lambda: tiers.shape(rank, part, self.moment), tiers.arith)

    def moment(self, order: int) -> Number:
        return self.mean if order == 1 else math.factorial(order) * self._coefficient(order - 1)

    variance = Variable.variance


def _count(tiers: Tiers, rank: int, part: Part) -> Count:
    rate = tiers.rates[rank]
    mean = rate * tiers.coefficient(rank, part, 0, by_count=False)

    def binomial(order: int) -> Number:
        return rate * tiers.coefficient(rank, part, order - 1, by_count=True)

    def tail(t: Vector) -> tuple[Vector, Vector]:
        found = tiers.values(rank, part, t, by_count=True)
        return rate * found.tail, rate * abs(found.tail) * found.error

    def limit() -> float:
        return float(tiers.limits(rank, rank, tiers.marks[rank]).max())

    def build() -> Count:
        from sojourn.numerics.tail_count import TailCount, in_stacks

        return TailCount(mean, binomial, in_stacks(tail, tiers.entries), limit, tiers.arith, tiers.tol)

    return DeferredCount(mean, build, tiers.arith)


def _of_class(tiers: Tiers, rank: int) -> Readings:
    stay: Callable[[Part], Time] = partial(_Stay, tiers, rank)
    return {
        "waiting_time": partial(stay, "waiting"),
        "sojourn_time": partial(stay, "sojourn"),
        "jobs": partial(_count, tiers, rank, "sojourn"),
        "queued": partial(_count, tiers, rank, "queued" if tiers.is_preemptive else "waiting"),
        "throughput": tiers.rates[rank],
        "utilization": tiers.loads[rank],
        "wait_probability": lambda: tiers.wait_chances(rank)[1],
    }


def _total(tiers: Tiers, classes: list[Readings], name: str) -> Count:
    parts = [read(readings, name) for readings in classes]

    def build() -> Count:
        from sojourn_priority.totals import Total

        return Total(tiers, parts, in_service=name == "jobs").count()

    return DeferredCount(sum(part.moment(1) for part in parts), build, tiers.arith)


def solution(tiers: Tiers) -> Solution:
    of_class = cache(partial(_of_class, tiers))

    def readings(_: str | None, job_class: str | None) -> Readings:
        if job_class is not None:
            return of_class(tiers.names.index(job_class))
        classes = [of_class(rank) for rank in range(len(tiers.names))]
        return over_classes(tiers.rates, classes) | {name: partial(_total, tiers, classes, name) for name in COUNTS}

    details = {"loads": dict(zip(tiers.names, tiers.loads, strict=True)), "idle": tiers.idle}
    return Solution(readings, tiers.error, details | tiers.details())
