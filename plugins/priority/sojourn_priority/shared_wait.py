"""One class's wait in M/M/c with priorities and one service law for all classes.

While a job waits, every server is busy, so the jobs ahead of it leave as from one server that is c times as fast
(Davis 1966; Kella and Yechiali 1985). Only the chance of waiting depends on c, and on preemption.
"""

import math
import sys
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Atoms, Count, Table, Time
from sojourn.numerics.known_moments import KnownMoments
from sojourn.numerics.levels import Levels, Tail, scaled_products
from sojourn.numerics.matrix_geometric import MatrixGeometricCount

SAFELY = 0.999  # a decay rate may be too small, but not too large


class Together:
    """The highest classes, taken as one M/M/c queue with this load on each server."""

    def __init__(self, load: Number, servers: int, arith: Arith) -> None:
        self.load, self.spare, self.arith = load, 1 - load, arith
        if not self.spare > 0:
            raise AccuracyError("the load rounds to 1; try arith='real:30'")
        weights = scaled_products(load * servers / arith.array(np.arange(1, servers + 1)), arith)
        weights = weights / (weights[:-1].sum() + weights[-1] / self.spare)
        if arith.native:
            weights[weights < sys.float_info.min] = 0  # what underflow leaves has no digits
        self.head, self.full = weights[:-1], weights[-1:]
        self.at_once, self.waits = self.head.sum(), weights[-1] / self.spare
        self.mean_queued = self.waits * load / self.spare
        self.error = arith.eps * (32 + 2 * np.count_nonzero(weights) + 16 / float(self.spare))

    def _count(self, head: Vector, first: Vector) -> Count:
        one = self.arith.eye(1)
        return MatrixGeometricCount(head, first, one * self.load, self.arith, total=one / self.spare)

    def jobs(self) -> Count:
        return self._count(self.head, self.full)

    def levels(self) -> Levels:
        one = self.arith.eye(1)
        return Levels(list(self.head[:, None]), Tail(self.full, one * self.load, one / self.spare, 1), self.arith)

    def queued(self) -> Count:
        return self._count(self.at_once + self.full, self.full * self.load)


class Wait(NamedTuple):
    """With the chance `crowd.waits`, a geometric number of busy periods of the higher classes.

    `above` and `own` are the loads of those classes and of this one, and `pace` is the rate of all servers together.
    """

    crowd: Together
    above: Number
    own: Number
    pace: Number
    arith: Arith
    tol: float

    def coefficient(self, power: int) -> Number:
        """Of (-s)^`power` in the transform of the tail. Every term of the recursion is positive."""
        free, spare = 1 - self.above, 1 - self.above - self.own
        stretch, added, tail = [1 / free], [self.above / free], [1 / free / spare]
        for _ in range(power):
            added.append(np.dot(stretch, added[::-1]) / free)
            tail.append((added[-1] + np.dot(stretch, tail[::-1])) / spare)
            stretch.append(added[-1])
        return self.crowd.waits * tail[-1] / self.pace ** (power + 1)

    def moment(self, order: int) -> Number:
        return math.factorial(order) * self.coefficient(order - 1)

    def odds(self, s: Vector) -> tuple[Vector, Vector]:
        """Those with which a busy period of the higher classes has the transform 1 / (1 + odds); and over s."""
        arith, u, free = self.arith, s / self.pace, 1 - self.above
        outer = (1 + arith.sqrt(self.above)) ** 2
        root = arith.sqrt(u + free**2 / outer) * arith.sqrt(u + outer)
        is_far = arith.real(u) > free  # of the two forms of the quadratic's root, one does not cancel
        both = root + np.where(is_far, u - free, free - u)
        slopes = np.where(is_far, both / np.where(is_far, 2 * u, 1), 2 / both) / self.pace
        return np.where(is_far, both / 2, 2 * u / both), slopes

    def transforms(self, s: Vector) -> tuple[Vector, Vector]:
        """Of the tail and of the density."""
        return self.transforms_from(*self.odds(s))

    def transforms_from(self, odds: Vector, slopes: Vector) -> tuple[Vector, Vector]:
        """`transforms` at points whose `odds` are at hand."""
        spare = 1 - self.above - self.own
        share = self.crowd.waits / (spare + odds)
        return share * slopes, share * spare

    def decay(self) -> Number:
        """The transforms' pole, or in lighter traffic the branch point of the busy period."""
        load = self.above + self.own
        if load**2 >= self.above:
            rate = (1 - load) * self.own / load
        else:
            rate = ((1 - self.above) / (1 + self.arith.sqrt(self.above))) ** 2
        return self.arith.number(SAFELY) * rate * self.pace

    def time(self) -> Time:
        def build() -> Time:
            from sojourn.numerics.inversion import InvertedTime

            return InvertedTime(
                self.moment,
                self.arith,
                tail=lambda s: self.transforms(s)[0],
                density=lambda s: self.transforms(s)[1],
                at_zero=self.crowd.at_once,
                positive=self.crowd.waits,
                decay=self.decay(),
                tol=self.tol,
            )

        return KnownMoments(self.moment, build, self.arith) if self.crowd.waits else Atoms.at(0, self.arith)

    def then_served(self, mean: Number) -> Time:
        """The wait and an uninterrupted service."""
        arith = self.arith

        def moment(order: int) -> Number:
            waited = sum(self.coefficient(power) * mean ** (order - 1 - power) for power in range(order))
            return math.factorial(order) * (mean**order + waited)

        def density(s: Vector) -> Vector:
            return (self.crowd.at_once + self.transforms(s)[1]) / (1 + s * mean)

        def build() -> Time:
            from sojourn.numerics.inversion import InvertedTime

            return InvertedTime(
                moment,
                arith,
                tail=lambda s: (mean + self.transforms(s)[0]) / (1 + s * mean),
                density=density,
                decay=min(self.decay(), arith.number(SAFELY) / mean),
                tol=self.tol,
            )

        return KnownMoments(moment, build, arith)

    def queued(self) -> Count:
        """The class's jobs that have not started: they start in order, so these are the arrivals during one wait."""
        from sojourn.numerics.tail_count import TailCount

        if not self.crowd.waits:
            return Table(self.arith.ones(1), self.arith)
        rate = self.own * self.pace

        def binomial(order: int) -> Number:
            return rate**order * self.coefficient(order - 1)

        def tail(t: Vector) -> Vector:
            return rate * self.transforms(rate * t)[0]

        return TailCount(binomial(1), binomial, tail, lambda: float(self.decay() / rate), self.arith, self.tol)
