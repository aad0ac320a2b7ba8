"""M/G/1 with priorities, for any laws.

Work x ahead of a job takes a time with the transform exp(-σx), where σ (1 - Σ λ tail(σ)) = s over the higher classes.
Moments follow from Lagrange's inversion of that equation, so they are rational in the laws' moments.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.result.solution import Readings
from sojourn_priority.tiers import Part, Tiers, Values

if TYPE_CHECKING:
    from sojourn_priority.clearing import Clearing

Series = Sequence[Number]


def _times(left: Series, right: Series) -> list[Number]:
    return [sum(left[i] * right[power - i] for i in range(power + 1)) for power in range(len(left))]


def _over_rest(above: Series, spare: Number, excess: Series) -> list[Number]:
    """above / (spare - x · excess), as power series in x."""
    found: list[Number] = []
    for power, term in enumerate(above):
        found.append((term + sum(excess[i] * found[power - 1 - i] for i in range(power))) / spare)
    return found


class PoissonTiers(Tiers):
    def __init__(self, model: Queue, options: Options) -> None:
        super().__init__(model, options)
        self.idle = self.arith.array(self.spares[-1:])
        self.error += self.arith.eps * (32 + 4 * len(self.laws))
        self._moment: Callable[[int, int], Number] = cache(lambda k, order: self.laws[k].moment(order, self.arith))

    def felt(self, rank: int) -> int:
        """How many classes, from the top, can hold this one up."""
        return rank + 1 if self.is_preemptive else len(self.laws)

    def wait_chances(self, rank: int) -> tuple[Number, Number]:
        return self.spares[self.felt(rank)], sum(self.loads[: self.felt(rank)])

    def _tail_series(self, rank: int, skipped: int, terms: int) -> list[Number]:
        return [self._moment(rank, order) / math.factorial(order) for order in range(skipped, skipped + terms)]

    def _excess(self, classes: int, terms: int) -> list[Number]:
        rows = [[self.rates[k] * term for term in self._tail_series(k, 2, terms)] for k in range(classes)]
        return [sum(row[power] for row in rows) for power in range(terms)]

    def coefficient(self, rank: int, part: Part, power: int, *, by_count: bool) -> Number:
        terms = power + 1
        if any(self._moment(k, power + 2) == math.inf for k in range(self.felt(rank))):
            return self.arith.inf
        work = _over_rest(self._excess(self.felt(rank), terms), self.spares[rank + 1], self._excess(rank + 1, terms))
        service, higher = self._tail_series(rank, 1, terms), self._excess(rank, terms)
        if self.is_preemptive and part != "waiting":
            cut_in = [sum(self.loads[:rank]), *higher]
            own = service if part == "sojourn" else _times(service, cut_in)
            work = [ahead + mine for ahead, mine in zip(work, _times(own, [1, *work]), strict=True)]
        found = self._cleared(work, self.spares[rank], higher)
        if not self.is_preemptive and part == "sojourn":
            found[-1] += _times(service, [1, *found])[-1]
        return found[-1] * self.rates[rank] ** power if by_count else found[-1]

    @staticmethod
    def _cleared(work: Series, spare: Number, excess: Series) -> list[Number]:
        """From the series of the tail of some work, that of the time to clear it."""
        found, slope = [], [(power + 1) * term for power, term in enumerate(work)]
        for power in range(len(work)):
            slope = _over_rest(slope, spare, excess)
            found.append(slope[power] / (power + 1))
        return found

    def _clearing(self, rank: int) -> "Clearing":
        from sojourn_priority.clearing import Clearing

        return Clearing(self, rank)

    def values(self, rank: int, part: Part, t: Vector, *, by_count: bool) -> Values:
        return self._clearing(rank).values(part, t * self.rates[rank] if by_count else t)

    def shape(self, rank: int, part: Part, moment: Callable[[int], Number]) -> Time:
        return self._clearing(rank).shape(part, moment)

    def decay(self, rank: int) -> float:
        return self._clearing(rank).decay()

    def passage(self, rank: int, marks: Matrix, t: Vector) -> tuple[Matrix, Vector]:
        root = self._clearing(rank).root(t * marks[0, 0])
        return -root[:, None, None], root[:, None]

    def during(self, rank: int, generator: Matrix, exits: Vector) -> Matrix:
        return self._clearing(rank).spectrum(rank, exits[:, 0]).tail[:, None, None]

    def details(self) -> Readings:
        return {"residual_work": lambda: self._excess(len(self.laws), 1)[0]}
