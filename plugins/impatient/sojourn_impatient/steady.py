"""What each route gives: the steady state, down to probabilities of exp(-depth)."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from sojourn.model import Feature
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.averages import Thinned
from sojourn.numerics.distributions import Count, CountMoments, Table, Time
from sojourn.numerics.shapes import DeferredCount
from sojourn_impatient.offered import Centre
from sojourn_impatient.times import ServedWaiting, Sojourn, Waiting, Waits

SHAPES: dict[str, Callable[[Waits], Time]] = {
    "waiting_time": Waiting,
    "served_waiting_time": ServedWaiting,
    "sojourn_time": Sojourn,
}


class Fates(NamedTuple):
    """Fractions of one class's arrivals, and `delayed` of those that are admitted."""

    lost: Number
    abandoned: Number
    served: Number
    delayed: Number


class Steady:
    """A route sets `error` and the probabilities `free` of `bottom`, `bottom` + 1, ... jobs with a server idle."""

    error: float
    free: Vector
    bottom: int

    def __init__(self, centre: Centre, depth: float) -> None:
        self.centre, self.depth, self.arith = centre, depth, centre.arith
        self.waits = cache(self._waits)

    def _waits(self, job_class: int) -> Waits:
        raise NotImplementedError

    def crowded(self) -> tuple[Vector, int]:
        """The probabilities of the queue's lengths while all servers are busy, and the first of these lengths."""
        raise NotImplementedError

    def details(self) -> dict[str, object]:
        raise NotImplementedError

    def lost(self, job_class: int) -> Number:
        return self.arith.zero

    def admitted(self, job_class: int) -> Number:
        return self.arith.one

    def fates(self, job_class: int) -> Fates:
        waits, admitted = self.waits(job_class), self.admitted(job_class)
        return Fates(self.lost(job_class), admitted * waits.abandoned, admitted * waits.served_moment(0), waits.delayed)

    def time(self, name: str, job_class: int) -> Time:
        return SHAPES[name](self.waits(job_class))

    def mean_count(self, name: str, classes: Sequence[int]) -> Number:
        """By Little's law."""
        time = "sojourn_time" if name == "jobs" else "waiting_time"
        return sum(self.centre.rates[k] * self.admitted(k) * self.time(time, k).moment(1) for k in classes)

    def count(self, name: str) -> Count:
        mean = self.mean_count(name, range(len(self.centre.rates)))
        return DeferredCount(mean, lambda: self.table(name), self.arith)

    def class_count(self, name: str, job_class: int) -> Count:
        centre = self.centre
        if centre.queue.features.isdisjoint({Feature.NON_POISSON, Feature.BATCH_ARRIVALS, Feature.CLASS_PATIENCE}):
            return Thinned(self.count(name), centre.rates[job_class] / centre.rate)
        return CountMoments([self.mean_count(name, [job_class])], self.arith)

    def table(self, name: str) -> Count:
        return self.joined(name, *self.crowded())

    def joined(self, name: str, crowded: Vector, first: int) -> Table:
        """The jobs or the queue. Where a gap parts the two ranges of levels, one of them is negligible."""
        arith, free = self.arith, self.free
        if name == "queued":
            if first:
                return Table(crowded, arith, first)
            return Table(np.concatenate([crowded[:1] + free.sum(), crowded[1:]]), arith)
        if self.bottom + len(free) == self.centre.servers + first:
            return Table(np.concatenate([free, crowded]), arith, self.bottom)
        if free.sum() > crowded.sum():
            return Table(free, arith, self.bottom)
        return Table(crowded, arith, self.centre.servers + first)
