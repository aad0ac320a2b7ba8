"""The phases of several identical servers, as multisets: only how many servers are in each phase matters."""

from functools import lru_cache
from math import comb
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.linalg import off_diagonal
from sojourn.numerics.products import product
from sojourn.numerics.streams import Phases


@lru_cache(maxsize=256)
def multiset_count(size: int, phases: int) -> int:
    """The ways to spread `size` servers over `phases` phases. Beyond 1e300 it gives 1e300, at once."""
    few = min(size, phases - 1)
    return 10**300 if few > 500 else min(comb(size + phases - 1, few), 10**300)


@lru_cache(maxsize=16)
def _tables(size: int, phases: int) -> tuple[Matrix, Matrix]:
    """The multisets of `size` by rank, and the rank of each with one more server in each phase.

    With t(j) servers in the phases from j on, the rank is Σ C(t(j) + phases - 1 - j, phases - j) over j ≥ 1.
    It ignores phase 0, so the multisets of a smaller size are a prefix of these.
    """
    count = multiset_count(size, phases)
    counts, steps = np.zeros((count, phases), dtype=np.int64), np.zeros((count, phases), dtype=np.int64)
    left, above = np.arange(count), np.full(count, size)
    for phase in range(1, phases):
        starts = np.array([comb(t + phases - 1 - phase, phases - phase) for t in range(size + 2)])
        tail = np.searchsorted(starts, left, side="right") - 1
        counts[:, phase - 1], steps[:, phase] = above - tail, starts[tail + 1] - starts[tail]
        left, above = left - starts[tail], tail
    counts[:, -1] = above
    return counts, np.arange(count)[:, None] + steps.cumsum(axis=1)


class _Growth(NamedTuple):
    """By multiset and phase, after one more server joins in that phase: its servers there, and the new rank."""

    ranks: Matrix
    counts: Matrix
    grown: Matrix
    size: int


@lru_cache(maxsize=32)
def _growth(busy: int, phases: int, most: int) -> _Growth:
    counts, grown = _tables(most, phases)
    size = multiset_count(busy, phases)
    counts = counts[:size] + 1
    counts[:, 0] -= most - busy
    return _Growth(np.arange(size)[:, None], counts, grown[:size], multiset_count(busy + 1, phases))


class Servers:
    """Matrices over the multisets of `busy` servers that each run this phase-type law at unit speed.

    `most` is the largest number of busy servers expected; asking for more only costs a new table.
    """

    def __init__(self, law: Phases, arith: Arith, most: int = 1) -> None:
        self.law, self.arith, self.phases = law, arith, len(law.initial)
        self._moves = off_diagonal(law.generator)
        self._most = most

    def size(self, busy: int) -> int:
        return multiset_count(busy, self.phases)

    def _table(self, busy: int) -> _Growth:
        if busy > self._most:
            self._most = busy + busy // self.phases
        return _growth(busy, self.phases, self._most)

    def counts(self, busy: int) -> Matrix:
        """By multiset, the whole number of servers in each phase."""
        return self._table(busy).counts - 1

    def exits(self, busy: int) -> Vector:
        """By multiset, the rate of completions."""
        return self.counts(busy) @ self.law.exits

    def moves(self, busy: int) -> Matrix:
        """The rates at which one server changes phase. The diagonal is 0."""
        if not busy or self.phases == 1:
            return self.arith.zeros((1, 1))
        _, counts, grown, size = self._table(busy - 1)
        moves = self.arith.zeros((size, size))
        moves[grown[:, :, None], grown[:, None, :]] = counts[:, :, None] * self._moves
        return moves

    def ends(self, busy: int) -> Matrix:
        """The rates at which one of `busy` servers completes, into the multisets of `busy` - 1."""
        ranks, counts, grown, size = self._table(busy - 1)
        ends = self.arith.zeros((size, len(ranks)))
        ends[grown, ranks] = counts * self.law.exits
        return ends

    def starts(self, busy: int) -> Matrix:
        """The probabilities with which a new service joins `busy` servers, into the multisets of `busy` + 1."""
        ranks, _, grown, size = self._table(busy)
        starts = self.arith.zeros((len(ranks), size))
        starts[ranks, grown] = self.law.initial
        return starts

    def restarts(self, busy: int) -> Matrix:
        """The rates at which one of `busy` servers completes and at once begins again."""
        return product(self.ends(busy), self.starts(busy - 1))
