"""The phases of several identical servers, as multisets: only how many servers are in each phase matters."""

from collections.abc import Callable
from functools import lru_cache
from math import comb
from typing import Any, NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.products import product
from sojourn.numerics.streams import Phases

_KEPT_PATTERNS = 128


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


class _Pattern(NamedTuple):
    """A sparse matrix of this `shape`, whose flat `places` hold `counts` times the values at `sources`."""

    shape: tuple[int, int]
    places: Vector
    sources: Vector
    counts: Vector


def _growth(busy: int, phases: int, most: int) -> tuple[Matrix, Matrix]:
    """By multiset and phase, after one more server joins in that phase: its servers there, and the new rank."""
    counts, grown = _tables(most, phases)
    size = multiset_count(busy, phases)
    counts = counts[:size] + 1
    counts[:, 0] -= most - busy
    return counts, grown[:size]


def _pattern(shape: tuple[int, int], dtype: type, *parts: tuple[Any, Any, Any, Any]) -> _Pattern:
    """Each part holds rows and columns, and sources and counts that broadcast to the places of those."""
    full = []
    for rows, columns, sources, counts in parts:
        places = rows * shape[1] + columns
        zeros = np.zeros(places.shape, dtype=np.int64)
        full.append((places, zeros + sources, zeros + counts))
    places, sources, counts = (np.concatenate(column, axis=None) for column in zip(*full, strict=True))
    return _Pattern(shape, places, sources, counts.astype(dtype))


# The patterns below are over states: one of `order` outer phases, which service leaves alone, and a multiset.


@lru_cache(maxsize=_KEPT_PATTERNS)
def _moving(busy: int, phases: int, most: int, order: int, dtype: type) -> _Pattern:
    """Its values are the moves of the outer phase, then those of one server."""
    size, outer = multiset_count(busy, phases), np.arange(order)[:, None, None]
    before, after, same = outer * size, outer[:, 0] * size, np.arange(size)
    parts: list[Any] = [(before + same, after + same, outer * order + outer[:, 0], 1)]
    if busy:
        (counts, grown), (old, new) = _growth(busy - 1, phases, most), np.nonzero(1 - np.eye(phases))
        parts.append((before + grown[:, old], before + grown[:, new], order**2 + old * phases + new, counts[:, old]))
    return _pattern((order * size, order * size), dtype, *parts)


@lru_cache(maxsize=_KEPT_PATTERNS)
def _ending(busy: int, phases: int, most: int, order: int, dtype: type) -> _Pattern:
    """Its values are the exit rates."""
    (counts, grown), outer = _growth(busy - 1, phases, most), np.arange(order)[:, None, None]
    size, fewer = multiset_count(busy, phases), np.arange(len(grown))[:, None]
    part = outer * size + grown, outer * len(grown) + fewer, np.arange(phases), counts
    return _pattern((order * size, order * len(grown)), dtype, part)


@lru_cache(maxsize=_KEPT_PATTERNS)
def _starting(busy: int, phases: int, most: int, order: int, dtype: type) -> _Pattern:
    """Its values are the Kronecker product of the outer moves, as a row, and the initial law."""
    grown, size = _growth(busy, phases, most)[1], multiset_count(busy + 1, phases)
    after, ranks, phase = np.arange(order)[:, None, None], np.arange(len(grown))[:, None], np.arange(phases)
    before = after[:, None]
    part = before * len(grown) + ranks, after * size + grown, (before * order + after) * phases + phase, 1
    return _pattern((order * len(grown), order * size), dtype, part)


class Servers:
    """Matrices over the multisets of `busy` servers that each run this phase-type law at unit speed.

    `most` is the largest number of busy servers expected; asking for more only costs a new table.
    """

    def __init__(self, law: Phases, arith: Arith, most: int = 1) -> None:
        self.law, self.arith, self.phases = law, arith, len(law.initial)
        self._most = most

    def size(self, busy: int) -> int:
        return multiset_count(busy, self.phases)

    def _room_for(self, busy: int) -> int:
        if busy > self._most:
            self._most = busy + busy // self.phases
        return self._most

    def _filled(self, pattern_of: Callable[..., _Pattern], busy: int, order: int, values: Matrix) -> Matrix:
        shape, places, sources, counts = pattern_of(busy, self.phases, self._room_for(busy), order, self.arith.dtype)
        matrix = self.arith.zeros(shape)
        matrix.put(places, values.take(sources) * counts)
        return matrix

    def counts(self, busy: int) -> Matrix:
        """By multiset, the whole number of servers in each phase."""
        return _growth(busy, self.phases, self._room_for(busy))[0] - 1

    def exits(self, busy: int) -> Vector:
        """By multiset, the rate of completions."""
        return self.counts(busy) @ self.law.exits

    def moves(self, busy: int, beside: Matrix | None = None, pace: Number = 1) -> Matrix:
        """The rates at which one server changes phase, with 0 on the diagonal; or `beside` ⊕ those rates."""
        beside = self.arith.zeros((1, 1)) if beside is None else beside
        if self.phases == 1:
            return beside
        own = self.law.generator if pace == 1 else self.law.generator * pace
        return self._filled(_moving, busy, len(beside), np.concatenate((beside, own), axis=None))

    def ends(self, busy: int, copies: int = 1, pace: Number = 1) -> Matrix:
        """I ⊗ the rates at which one of `busy` servers completes, into the multisets of `busy` - 1."""
        if self.phases == 1:
            busy, pace = 1, pace * busy
        return self._filled(_ending, busy, copies, self.law.exits if pace == 1 else self.law.exits * pace)

    def starts(self, busy: int, arriving: Matrix | None = None) -> Matrix:
        """`arriving` ⊗ the probabilities with which a new service joins `busy` servers."""
        initial, order = self.law.initial, 1 if arriving is None else len(arriving)
        values = initial if arriving is None else arriving.reshape(-1, 1).dot(initial[None])
        return values.reshape(order, order) if self.phases == 1 else self._filled(_starting, busy, order, values)

    def restarts(self, busy: int) -> Matrix:
        """The rates at which one of `busy` servers completes and at once begins again."""
        return product(self.ends(busy), self.starts(busy - 1))
