"""Taylor coefficients in -t of one class's transforms under marked arrivals. No term is negative."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import factorial
from typing import TYPE_CHECKING, Any

from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.sylvester import Clock, Race
from sojourn_priority.tiers import Part

if TYPE_CHECKING:
    from sojourn_priority.marked import MarkedTiers

Series = Callable[[int], Any]


def _product(left: Series, right: Series, power: int, *, first: int = 0, last: int = 0) -> Any:
    """A coefficient of the product, without the terms below `first` on the left and below `last` on the right."""
    return sum(left(index) @ right(power - index) for index in range(first, power + 1 - last))


class Expansion:
    """The series of the quantities in `MarkedTiers.values`. Each coefficient is one Sylvester equation."""

    def __init__(self, tiers: MarkedTiers, rank: int, by_count: bool) -> None:
        self.tiers, self.rank, self.by_count, self.ahead = tiers, rank, by_count, tiers.ahead(rank)
        self.higher = tiers.alone[rank - 1] if rank else None
        self.marks, self.arriving = tiers.weighted(rank, by_count=by_count), tiers.marks[rank] / tiers.rates[rank]
        self.psi, self.u, self.pace = cache(self._psi), cache(self._u), cache(self._pace)
        self.waits, self.served, self.waiting = cache(self._waits), cache(self._served), cache(self._waiting)

    def _race(self, clock: Clock, generator: Series) -> Race:
        return Race(clock, generator(0), self.tiers.arith.zeros(len(self.marks)))

    @lazy
    def _higher_race(self) -> Race:
        return self._race(self.tiers.alone[self.rank - 1].clock, self.u)

    @lazy
    def _waiting_race(self) -> Race:
        return self._race(self.ahead.clock, self.u)

    @lazy
    def _service_race(self) -> Race:
        return self._race(self.tiers.service_clocks[self.rank], self._in_service)

    def _psi(self, power: int) -> Matrix:
        """The end of a busy period of the higher classes."""
        if not power:
            return self.tiers.alone[self.rank - 1].psi
        known = self.psi(0) @ self.marks if power == 1 else _product(self.psi, self.u, power, first=1, last=1)
        return self._higher_race.times(known)

    def _uninterrupted(self, power: int) -> Matrix:
        return self.tiers.phases if not power else self.marks * (power == 1)

    def _u(self, power: int) -> Matrix:
        if not self.higher:
            return self._uninterrupted(power)
        return self._uninterrupted(power) + self.higher.fluid.to_up @ self.psi(power) if power else self.higher.u

    def _in_service(self, power: int) -> Matrix:
        return self.u(power) if self.tiers.is_preemptive else self._uninterrupted(power)

    def _pace(self, power: int) -> Vector:
        """The weighted time that a unit of work takes."""
        if not self.higher:
            return self.tiers.arith.ones(len(self.marks)) * (not power)
        if not power:
            return self.higher.generations.sum(axis=1)
        return self.higher.generations @ (self.higher.spread @ _product(self.psi, self.pace, power, first=1))

    def _added(self, power: int) -> Vector:
        """The part of the pace that is spent on higher classes."""
        spread = self.tiers.alone[self.rank - 1].spread
        return self.pace(power) if power else spread @ (self.psi(0) @ self.pace(0))

    def _waits(self, power: int) -> Matrix:
        known = _product(self.waits, self.u, power, last=1) if power else self.ahead.psi @ self.arriving
        return self._waiting_race.times(known)

    def start(self, power: int) -> Vector:
        """The arrival phase when service first starts."""
        waited = self.ahead.entering @ self.waits(power)
        return waited if power else waited + self.ahead.idle @ self.arriving

    def _served(self, power: int) -> Matrix:
        starts = self.tiers.jobs[self.rank].service.start.T * self.start(power)
        return self._service_race.times(starts + _product(self.served, self._in_service, power, last=1))

    def _waiting(self, power: int) -> Number:
        if self.higher or self.by_count:
            return self.ahead.mass @ _product(self.waits, self.pace, power)
        row = self.ahead.mass  # nobody cuts in, so the wait is the work itself
        for _ in range(power + 1):
            row = self.ahead.row_times(row)
        return row @ self.ahead.psi @ self.arriving.sum(axis=1)

    def coefficient(self, part: Part, power: int) -> Number:
        tiers, waiting = self.tiers, self.waiting(power)
        if part == "waiting":
            return waiting
        if tiers.is_preemptive and self.higher:
            return waiting + _product(self.served, self._added if part == "queued" else self.pace, power).sum()
        if part == "queued":
            return waiting
        if self.by_count:
            return waiting + self.served(power).sum()
        own = [tiers.services[self.rank].moment(order) / factorial(order) for order in range(power + 1, 0, -1)]
        return waiting + own[0] + sum(self.waiting(index) * term for index, term in enumerate(own[1:]))
