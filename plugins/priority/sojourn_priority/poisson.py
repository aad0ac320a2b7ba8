"""M/G/1 with priorities, for any laws.

Work x ahead of a job takes a time with the transform exp(-σx), where σ (1 - Σ λ tail(σ)) = s over the higher classes.
"""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.result.solution import Readings
from sojourn_priority.poisson_moments import Classes
from sojourn_priority.tiers import Part, Tiers, Values

if TYPE_CHECKING:
    from sojourn_priority.clearing import Clearing


class PoissonTiers(Tiers):
    def __init__(self, model: Queue, options: Options) -> None:
        super().__init__(model, options)
        self.idle = self.arith.array(self.spares[-1:])
        self.error += self.arith.eps * (32 + 4 * len(self.laws))
        moment = cache(lambda rank, order: self.laws[rank].moment(order, self.arith))
        self.classes = Classes(self.rates, self.spares, moment, self.is_preemptive)
        self._decay = cache(lambda rank: self._clearing(rank).decay())

    def felt(self, rank: int) -> int:
        """How many classes, from the top, can hold this one up."""
        return rank + 1 if self.is_preemptive else len(self.laws)

    def wait_chances(self, rank: int) -> tuple[Number, Number]:
        return self.spares[self.felt(rank)], sum(self.loads[: self.felt(rank)])

    def coefficient(self, rank: int, part: Part, power: int, *, by_count: bool) -> Number:
        found = self.classes.coefficient(rank, self.felt(rank), part, power)
        return found * self.rates[rank] ** power if by_count else found

    def total_binomial(self, order: int, *, in_service: bool) -> Number:
        return self.arith.number(self.classes.total_binomial(order, in_service=in_service))

    def _clearing(self, rank: int) -> "Clearing":
        from sojourn_priority.clearing import Clearing

        return Clearing(self, rank)

    def values(self, rank: int, part: Part, t: Vector, *, by_count: bool) -> Values:
        return self._clearing(rank).values(part, t * self.rates[rank] if by_count else t)

    def shape(self, rank: int, part: Part, moment: Callable[[int], Number]) -> Time:
        return self._clearing(rank).shape(part, moment)

    def decay(self, rank: int) -> float:
        return self._decay(rank)

    def passage(self, rank: int, marks: Matrix, t: Vector) -> tuple[Matrix, Vector]:
        root = self._clearing(rank).root(t * marks[0, 0])
        return -root[:, None, None], root[:, None]

    def during(self, rank: int, generator: Matrix, exits: Vector) -> Matrix:
        return self._clearing(rank).spectrum(rank, exits[:, 0]).tail[:, None, None]

    def details(self) -> Readings:
        return {"residual_work": lambda: self.classes.excess(len(self.laws), 1)[0]}
