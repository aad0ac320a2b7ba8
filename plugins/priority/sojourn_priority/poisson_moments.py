"""Moments of the M/G/1 priority queue, by power series whose coefficients are rational in the laws' moments."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from sojourn.numerics.arith import Number
from sojourn_priority.tiers import Part

Series = Sequence[Number]


def _sum(*parts: Series) -> list[Number]:
    return [sum(terms) for terms in zip(*parts, strict=False)]


def _times(left: Series, right: Series) -> list[Number]:
    return [sum(left[i] * right[power - i] for i in range(power + 1)) for power in range(min(len(left), len(right)))]


def _over(above: Series, below: Series) -> list[Number]:
    while below[0] == 0:  # a zero that both share
        above, below = above[1:], below[1:]
    found: list[Number] = []
    for power, term in enumerate(above[: len(below)]):
        found.append((term - sum(below[power - i] * found[i] for i in range(power))) / below[0])
    return found


def _negated(series: Series) -> list[Number]:
    return [-term for term in series]


class Classes(NamedTuple):
    """By rank: arrival rates, 1 minus the load of the classes above, and a function of rank and order for moments.

    A tail's series is that of its Laplace transform, in minus the argument.
    """

    rates: Sequence[Number]
    spares: Sequence[Number]
    moment: Callable[[int, int], Number]
    is_preemptive: bool

    def _tail(self, rank: int, terms: int, first: int = 1) -> list[Number]:
        return [self.moment(rank, order) / math.factorial(order) for order in range(first, first + terms)]

    def excess(self, count: int, terms: int) -> list[Number]:
        """The tail of the rest of the service in progress, where it is of one of the `count` highest classes."""
        return _sum([0] * terms, *([self.rates[k] * term for term in self._tail(k, terms, 2)] for k in range(count)))

    def _rest(self, count: int, terms: int) -> list[Number]:
        return [self.spares[count], *_negated(self.excess(count, terms - 1))]

    def _cleared(self, work: Series, rank: int) -> list[Number]:
        """From the tail of some work, that of the time to clear it while higher classes cut in (Lagrange)."""
        found, slope = [], [(power + 1) * term for power, term in enumerate(work)]
        rest = self._rest(rank, len(work))
        for power in range(len(work)):
            slope = _over(slope, rest)
            found.append(slope[power] / (power + 1))
        return found

    def coefficient(self, rank: int, felt: int, part: Part, power: int) -> Number:
        """Of the tail of a part of a job's stay, where the `felt` highest classes can hold it up."""
        terms = power + 1
        if any(self.moment(k, power + 2) == math.inf for k in range(felt)):
            return math.inf
        work, own = _over(self.excess(felt, terms), self._rest(rank + 1, terms)), self._tail(rank, terms)
        if part == "queued":
            cut_in = sum(self.rates[k] * self.moment(k, 1) for k in range(rank))
            own = _times(own, [cut_in, *self.excess(rank, power)])
        if self.is_preemptive and part != "waiting":
            return self._cleared(_sum(work, _times(own, [1, *work])), rank)[power]
        wait = self._cleared(work, rank)
        return wait[power] + (0 if part == "waiting" else _times(own, [1, *wait])[power])

    def _as_fractions(self, highest: int) -> "Classes":
        """With loads that add up exactly. Moments above `highest` cancel from the totals, and may not exist."""

        def moment(rank: int, order: int) -> Fraction:
            return _fraction(self.moment(rank, order) if order <= highest else 0)

        loads = [_fraction(rate) * moment(rank, 1) for rank, rate in enumerate(self.rates)]
        loads[loads.index(max(loads))] += 1 - _fraction(self.spares[-1]) - sum(loads)
        rates = [load / moment(rank, 1) for rank, load in enumerate(loads)]
        spares = [1 - sum(loads[:count], Fraction()) for count in range(len(loads) + 1)]
        return Classes(rates, spares, moment, self.is_preemptive)

    def total_binomial(self, order: int, *, in_service: bool) -> Fraction:
        """The mean of the total number choose `order`. Its formula is 0 / 0 at some loads, so it is kept exact."""
        busy = self._as_fractions(order + 1)._busy(order + 1 + len(self.rates))
        return busy[order] + in_service * busy[order - 1]

    def _busy(self, terms: int) -> list[Number]:
        """The series in z - 1 of the generating function in `totals`."""
        one = [Fraction(1), *[Fraction()] * (terms - 1)]
        busy = leaving = [Fraction()] * terms
        starts: dict[int, Series] = {}

        def paced(work: Series, rank: int) -> list[Number]:
            rate = sum(self.rates[rank:])
            return [term * rate ** (power + 1) for power, term in enumerate(self._cleared(work, rank))]

        for rank in reversed(range(len(self.rates))):
            pace, own = paced(one, rank), paced(self._tail(rank, terms), rank)
            known = [self.spares[-1] * term for term in pace]
            if self.is_preemptive:
                known = _sum(known, _times(_sum(busy, [0, *busy]), pace), _negated(leaving))
            else:
                for lower, start in starts.items():
                    known = _sum(known, _times(start, paced(self._tail(lower, terms), rank)), _negated(start))
            starts[rank] = start = _over(known, _sum(one, _negated(own)))
            if self.is_preemptive:
                leaving = _sum(leaving, _times(start, [1, *own]))
            else:
                pace, own = paced(one, 0), paced(self._tail(rank, terms), 0)
            busy = _sum(busy, _times(start, _over(own, pace)))
        return busy


def _fraction(value: Number) -> Fraction:
    above, below = value.as_integer_ratio()
    return Fraction(int(above), int(below))
