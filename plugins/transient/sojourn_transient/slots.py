"""The slots until a chain ends."""

from math import comb

import numpy as np

from sojourn.numerics.absorption import AbsorptionTime
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Count
from sojourn.numerics.evolution import Evolution, conserve, one_step, with_sink
from sojourn.numerics.lazy import lazy
from sojourn.numerics.powers import Ladder
from sojourn.numerics.sparse_chain import SparseChain


class SlotsToEnd(Count):
    """The chain's rates are probabilities, so `solver`, its time in continuous time, has the same mean visits."""

    lower = 1

    def __init__(self, chain: SparseChain, solver: AbsorptionTime) -> None:
        self.chain, self.solver, self.arith = chain, solver, chain.arith
        self._columns = [self.arith.ones(len(chain.exits))]

    def moment(self, order: int) -> Number:
        """By state, E Nᵏ = E (1 + the slots after the next)ᵏ."""
        columns, chain = self._columns, self.chain
        while (known := len(columns)) <= order:
            later = sum((comb(known, j) * columns[j] for j in range(1, known)), start=0 * columns[0])
            rewards = 1 + (1 - chain.outflow()) * later
            np.add.at(rewards, chain.sources, chain.rates * later[chain.targets])
            columns.append(self.solver.accumulated(rewards))
        return chain.initial @ columns[order]

    @lazy
    def _ladder(self) -> Ladder:
        return Ladder(one_step(with_sink(self.chain), self.arith.one), conserve)

    def _rows(self, slots: Vector) -> Matrix:
        distinct, index = np.unique(slots, return_inverse=True)
        evolution = Evolution(self.chain, distinct, 0, 0, is_slotted=True)
        if evolution.route == "uniformization":
            return evolution.run().rows[index]
        return self._ladder.rows(np.append(self.chain.initial, self.arith.zero), slots)

    def sf(self, x: Vector) -> Vector:
        return self._rows(x)[:, :-1].sum(axis=1)

    def cdf(self, x: Vector) -> Vector:
        return self._rows(x)[:, -1]

    def pmf(self, n: Vector) -> Vector:
        return np.where(n > 0, self._rows(np.maximum(n - 1, 0))[:, :-1] @ self.chain.exits, self.arith.zero)
