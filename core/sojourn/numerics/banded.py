"""The steady state of a chain with any blocks on its first levels, which then ends or repeats with bounded jumps."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics import qbd, skip_free
from sojourn.numerics.arith import Arith, Matrix, SingularError, Vector
from sojourn.numerics.distributions import Count, Table
from sojourn.numerics.levels import Row, add_block, stationary_levels
from sojourn.numerics.recurrence import Recurrence, RecurrentCount

_LARGEST_FLAT = 3000


class ManyClassesError(SingularError):
    """The chain has several closed classes, so its steady state depends on its start."""


class Beyond(NamedTuple):
    """The levels above the explicit ones: `first` is the state of `walk` at the lowest of them."""

    first: Vector
    walk: Recurrence
    factors: skip_free.Factors


class SteadyLevels(NamedTuple):
    """The probabilities by phase of the explicit levels, what lies `beyond` them, and the relative error of both."""

    vectors: list[Vector]
    beyond: Beyond | None
    error: float
    arith: Arith

    def masses(self) -> Vector:
        return np.array([vector.sum() for vector in self.vectors])

    def law(self, tol: float) -> Count:
        if self.beyond is None:
            return Table(self.masses(), self.arith)
        return RecurrentCount(self.masses(), self.beyond.first, self.beyond.walk, tol)

    def vector(self, level: int) -> Vector:
        """The probabilities by phase of any level; zeros above the last."""
        if level < len(self.vectors):
            return self.vectors[level]
        if self.beyond is None:
            return self.vectors[-1] * 0
        first, walk, _ = self.beyond
        return walk.states(first, np.array([level - len(self.vectors)]))[0, : walk.order]


def stacked(row: Row, arith: Arith) -> tuple[Matrix, Matrix, Matrix]:
    """A row of square blocks as `skip_free` takes it: down, local and up."""
    zeros = arith.zeros(row[0].shape)
    downs = [row.get(-jump, zeros) for jump in range(1, max(-min(row), 1) + 1)]
    return np.array(downs), row[0], np.array([row.get(jump, zeros) for jump in range(1, max(*row, 1) + 1)])


def finite_levels(
    row: Callable[[int], Row], top: int, max_up: int, arith: Arith, start: Vector | None = None
) -> SteadyLevels:
    """The chain with these rows on the levels 0 to `top`. A jump past either end lands on it. Every row has jump 0.

    Where it has several closed classes, each counts as often as `start`, a law on level 0, leads to it.
    """
    vectors = [[share * part for part in parts] for share, parts in _classes(row, top, max_up, arith, start)]
    summed = [sum(parts[1:], start=parts[0]) for parts in zip(*vectors, strict=True)]
    return SteadyLevels(summed, None, _rounding(summed, arith), arith)


def _rounding(vectors: list[Vector], arith: Arith) -> float:
    return (8 + len(vectors) * (2 + math.sqrt(max(map(len, vectors))))) * arith.eps


def _classes(
    row: Callable[[int], Row], top: int, max_up: int, arith: Arith, start: Vector | None
) -> list[tuple[float, list[Vector]]]:
    """The share and the stationary levels of each closed class."""
    try:
        return [(1, stationary_levels(row, top, arith, max_up=max_up).vectors)]
    except SingularError:
        rows = [row(level) for level in range(top + 1)]  # some states never come down to level 0
    offsets = np.cumsum([0, *(len(blocks[0]) for blocks in rows)])
    if offsets[-1] > _LARGEST_FLAT:
        raise AccuracyError("some states of this chain never lead to level 0; leave out those that do not recur")
    flat, begun = arith.zeros((offsets[-1], offsets[-1])), arith.zeros(offsets[-1])
    for level, blocks in enumerate(rows):
        for jump, block in blocks.items():
            target = min(max(level + jump, 0), top)
            flat[offsets[level] : offsets[level + 1], offsets[target] : offsets[target + 1]] += block
    begun[: offsets[1]] = arith.one / int(offsets[1]) if start is None else start
    laws = qbd.limit_laws(flat, begun, arith)
    if start is None and len(laws) > 1:
        raise ManyClassesError(f"the chain has {len(laws)} closed classes, so its steady state depends on its start")
    return [(share, np.split(law, offsets[1:-1])) for share, law in laws]


def repeating_levels(row: Callable[[int], Row], top: int, arith: Arith, start: Vector | None = None) -> SteadyLevels:
    """The chain in which every level above `top` has `row(top + 1)`, whose drift the caller has found negative.

    Excursions above `top` are cut out with the ladder factors, which leaves a finite chain.
    """
    factors = skip_free.factorize(*stacked(row(top + 1), arith), arith)
    order, rows, climbs = len(factors.visits), [], {}
    for level in range(top + 1):
        blocks = row(level)
        rows.append({jump: block for jump, block in blocks.items() if level + jump <= top})
        if level + max(blocks) > top:
            zeros = arith.zeros((len(blocks[0]), order))
            above = np.array([blocks.get(jump, zeros) for jump in range(top + 1 - level, max(blocks) + 1)])
            climbs[level] = skip_free.fold(above, factors.falls)
            for depth in range(len(factors.falls)):
                pairs = zip(climbs[level], factors.falls[depth:], strict=False)
                back: Any = sum(climb @ fall for climb, fall in pairs)
                add_block(rows[level], max(top - depth, 0) - level, back)
    length = max([len(factors.rises), *map(len, climbs.values())])
    walk = Recurrence(np.concatenate([factors.rises, arith.zeros((length - len(factors.rises), order, order))]), arith)
    vectors, first = [arith.zeros(len(blocks[0])) for blocks in rows], arith.zeros((length, order))
    for share, parts in _classes(rows.__getitem__, top, max(max(map(max, rows)), 1), arith, start):
        earned = arith.zeros((length, order))
        for level, entries in climbs.items():
            earned[: len(entries)] += parts[level] @ entries @ factors.visits
        weight = share / (1 + (earned.sum(axis=0) @ walk.total).sum())
        vectors, first = (
            [old + weight * part for old, part in zip(vectors, parts, strict=True)],
            first + weight * earned,
        )
    error = _rounding(vectors, arith) + factors.moment_error(first.sum(axis=0), walk.total)
    return SteadyLevels(vectors, Beyond(first.reshape(-1), walk, factors), error, arith)
