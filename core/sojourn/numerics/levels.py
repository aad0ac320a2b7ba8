"""Stationary probabilities of a chain whose blocks depend on the level, in time linear in the levels.

Levels are censored one by one from the top (Gaver, Jacobs and Latouche 1984). Nothing is subtracted, so every
probability keeps its digits until it underflows.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics import qbd
from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.distributions import Count, Table, Unavailable
from sojourn.numerics.linalg import occupancy, stationary
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.powers import Ladder

_MAX_UNROLLED = 10**6

Row: TypeAlias = Mapping[int, Matrix]
"""The rates out of one level, by the jump in level. The diagonal of jump 0 is never read, so probabilities do too."""

Factors: TypeAlias = dict[int, list[tuple[int, Matrix]]]


class Tail(NamedTuple):
    """The k-th level above the top, from k = 0, has the leading `order` entries of first · rateᵏ.

    Without batches `rate` is R. With them it is the companion matrix of Ramaswami's recursion.
    `total` is (I - rate)⁻¹.
    """

    first: Vector
    rate: Matrix
    total: Matrix
    order: int

    def lumped(self) -> Vector:
        """The probabilities by phase of all these levels together."""
        return (self.first @ self.total)[: self.order]


class Levels(NamedTuple):
    """The probabilities by phase of the levels from `bottom` on, and of those above them if there is a `tail`."""

    vectors: list[Vector]
    tail: Tail | None
    arith: Arith
    bottom: int = 0

    def masses(self) -> Vector:
        """The probability of each level in `vectors`."""
        starts = np.cumsum([0, *map(len, self.vectors[:-1])])
        return np.add.reduceat(np.concatenate(self.vectors), starts)

    def count(self) -> Count:
        """The distribution of the level."""
        if self.tail is None:
            return Table(self.masses(), self.arith, self.bottom)
        first, rate, total, order = self.tail
        closing = self.arith.zeros(len(first))
        closing[:order] = self.arith.one
        head = np.concatenate([self.arith.zeros(self.bottom), self.masses()])
        return MatrixGeometricCount(head, first, rate, self.arith, closing=closing, total=total)

    def vector(self, level: int) -> Vector:
        """The probabilities by phase of one level, in the tail too."""
        above = level - self.bottom - len(self.vectors)
        if above < 0 or self.tail is None:
            return self.vectors[level - self.bottom]
        return (self.tail.first @ np.linalg.matrix_power(self.tail.rate, above))[: self.tail.order]

    def unrolled(self, missing: float) -> tuple["Levels", float]:
        """With the tail written out until the level times the probability beyond it is at most `missing`, and that."""
        if self.tail is None:
            return self, 0.0
        if self.arith.rational:
            self.arith.exp(self.arith.one)  # refuses
        first, rate, total, order = self.tail
        rows, ladder, beyond = first[None], Ladder(rate), total[:, :order].sum(axis=1)
        while len(rows) < 2 or float(rows[-1] @ beyond) * (len(self.vectors) + len(rows)) > missing:
            if rows.size > _MAX_UNROLLED:
                raise Unavailable(f"gives only its mean, since it depends on over {len(rows):,} levels")
            rows = np.concatenate([rows, rows @ ladder[len(rows).bit_length() - 1]])
        left = (rows @ beyond).astype(float) * (len(self.vectors) + 1 + np.arange(len(rows)))
        last = int(np.flatnonzero(left > missing).max(initial=0)) + 1
        return self._replace(vectors=[*self.vectors, *rows[: last + 1, :order]], tail=None), float(left[last])


def stationary_levels(
    row: Callable[[int], Row],
    top: int,
    arith: Arith,
    *,
    max_up: int = 1,
    bottom: int = 0,
    descent: Matrix | None = None,
    visits: Matrix | None = None,
    likely: int = 0,
) -> Levels:
    """The stationary law of the chain with these rows, which jump up by at most `max_up` and down by any amount.

    Without `descent` the chain ends at `top` and `bottom`: a jump past either lands on it, in the same phase.
    With it, every level above `top` has `row(top + 1)`, which falls one level at most, and `descent` is their G;
    pass `visits`, the time in such a level before the first fall, where it is known.
    The rows are not changed, so the same matrices may serve many levels. `likely` is that of `stationary_near`, for
    the lowest level.
    """
    pending: dict[int, dict[int, Matrix]] = {}
    overshoots: dict[int, list[Matrix]] = {}
    factors: Factors = {}
    for level in range(top, bottom - 1, -1):
        for source in range(max(level - max_up, bottom), level + 1):
            if source not in pending:
                pending[source], overshoots[source] = _within(row(source), source, bottom, top, descent, arith)
        leaving = pending.pop(level)
        if level > bottom:
            factors[level] = _censor(level, leaving, pending, arith)
    lowest = stationary_near(leaving[bottom], likely, arith) if bottom in leaving else arith.ones(1)
    vectors = unwound(lowest, factors, bottom, top, arith)
    total = np.concatenate(vectors).sum()
    if descent is None:
        return Levels([vector / total for vector in vectors], None, arith, bottom)
    inflows = [(vectors[source - bottom], blocks) for source, blocks in overshoots.items() if blocks]
    tail = _tail(row(top + 1), descent, visits, inflows, arith)
    total = total + tail.lumped().sum()
    return Levels([vector / total for vector in vectors], tail._replace(first=tail.first / total), arith, bottom)


class Repeating(NamedTuple):
    """`levels` with a tail, its G, and a bound on the relative error of the first moments."""

    levels: Levels
    descent: Matrix
    error: float
    iterations: int
    residual: Callable[[], float]

    def details(self) -> dict[str, Any]:
        assert self.levels.tail is not None
        return {"G": self.descent, "R": self.levels.tail.rate, "iterations": self.iterations, "residual": self.residual}


def repeating_levels(row: Callable[[int], Row], top: int, arith: Arith, *, likely: int = 0) -> Repeating:
    """`stationary_levels` where all levels above `top` have one row, which falls by one and has a negative drift."""
    rates = row(top + 1)
    found: Any
    if (max_up := max(rates)) == 1:
        found = qbd.first_descent(rates[-1], rates[0], rates[1], arith, known_drift=-1)
        descent, residual = found.g, lambda: found.residual
    else:
        from sojourn.numerics.skip_free import factorize

        found = factorize(rates[-1][None], rates[0], np.array([rates[jump] for jump in range(1, max_up + 1)]), arith)
        descent, residual = found.falls[0], found.residual
    levels = stationary_levels(row, top, arith, max_up=max_up, descent=descent, visits=found.visits, likely=likely)
    assert levels.tail is not None
    first, _, total, _ = levels.tail
    if not total.min() >= -1e3 * arith.eps * total.max():
        raise AccuracyError("the load is too near 1 for this precision; try arith='real:30'")
    return Repeating(levels, descent, qbd.tail_error(first, total, found.error), found.iterations, residual)


def stationary_near(generator: Matrix, likely: int, arith: Arith) -> Vector:
    """`stationary`, measured against a `likely` state, so that it cannot overflow where state 0 is very rare."""
    if not likely:
        return stationary(generator, arith)
    return np.roll(stationary(np.roll(generator, (-likely, -likely), axis=(0, 1)), arith), likely)


def add_block(blocks: dict[int, Matrix], target: int, block: Matrix) -> None:
    """Adds to an entry that may be missing, and changes no matrix."""
    blocks[target] = blocks[target] + block if target in blocks else block


def _within(
    row: Row, source: int, bottom: int, top: int, descent: Matrix | None, arith: Arith
) -> tuple[dict[int, Matrix], list[Matrix]]:
    """A row by target level, with excursions above `top` cut out; and its first visits to the levels above."""
    blocks: dict[int, Matrix] = {}
    for jump, block in row.items():
        if descent is None or source + jump <= top:
            add_block(blocks, min(max(source + jump, bottom), top), block)
    visits = [] if descent is None else _first_visits(row, top - source, descent)
    if visits:
        add_block(blocks, top, visits[0] @ descent)
    return blocks, visits


def _first_visits(row: Row, above: int, descent: Matrix) -> list[Matrix]:
    """For each jump k beyond `above`, Σ row[j] descent^(j - k) over j ≥ k."""
    visits: list[Matrix] = []
    for jump in range(max(row), above, -1):
        visits.append(row.get(jump, 0) + visits[-1] @ descent if visits else row[jump])
    return visits[::-1]


def _censor(
    level: int, leaving: dict[int, Matrix], pending: dict[int, dict[int, Matrix]], arith: Arith
) -> list[tuple[int, Matrix]]:
    """Removes the highest level. Gives, by source, the time spent in it per unit of time in the source."""
    local = leaving.pop(level, None)
    exits = sum((block.sum(axis=1) for block in leaving.values()), start=0)
    times = occupancy(arith.eye(len(exits)) if local is None else local, exits, arith)
    factors = []
    for source, blocks in pending.items():
        if level in blocks:
            factor = blocks.pop(level) @ times
            factors.append((source, factor))
            for target, block in leaving.items():
                add_block(blocks, target, factor @ block)
    return factors


def unwound(lowest: Vector, factors: Factors, bottom: int, top: int, arith: Arith) -> list[Vector]:
    """The levels in proportion, each the sum of earlier ones times their `factors`, which are used up.

    A factor with too few rows applies to the last states. Doubles carry a binary exponent for each level.
    """
    vectors, exponents = [lowest], [0]
    for level in range(bottom + 1, top + 1):
        exponent = exponents[-1]
        parts = []
        for source, factor in factors.pop(level):
            shift = exponents[source - bottom] - exponent
            part = vectors[source - bottom][-len(factor) :] @ factor
            parts.append(np.ldexp(part, shift) if shift else part)
        vector = sum(parts[1:], start=parts[0])
        if arith.native and abs(shift := math.frexp(vector.sum())[1]) > 200:
            vector, exponent = np.ldexp(vector, -shift), exponent + shift
        vectors.append(vector)
        exponents.append(exponent)
    if not any(exponents):
        return vectors
    largest = max(exponent + math.frexp(vector.sum())[1] for vector, exponent in zip(vectors, exponents, strict=True))
    return [np.ldexp(vector, exponent - largest) for vector, exponent in zip(vectors, exponents, strict=True)]


def _tail(
    row: Row, descent: Matrix, times: Matrix | None, inflows: list[tuple[Vector, list[Matrix]]], arith: Arith
) -> Tail:
    """Block k of the state is the time that the levels so far have already earned for the k-th level ahead."""
    order, visits = len(descent), _first_visits(row, 0, descent)
    if times is None:
        times = occupancy(row.get(0, 0) + visits[0] @ descent, row[-1].sum(axis=1), arith)
    width = max(len(visits), *(len(blocks) for _, blocks in inflows))
    first = arith.zeros((width, order))
    for vector, blocks in inflows:
        first[: len(blocks)] += np.array([vector @ block for block in blocks])
    rate = arith.zeros((width * order, width * order))
    rate[:order, : len(visits) * order] = np.concatenate([block @ times for block in visits], axis=1)
    np.fill_diagonal(rate[order:], arith.one)
    # Solving the transpose keeps the pivots of this M-matrix on the diagonal more often.
    total = arith.inv((arith.eye(len(rate)) - rate).T).T
    return Tail((first @ times).reshape(-1), rate, total, order)


def scaled_products(ratios: Vector, arith: Arith) -> Vector:
    """1, r₀, r₀r₁, ... in proportion, scaled so that none overflows: the levels of a birth-death chain."""
    products = arith.ones(len(ratios) + 1)
    if not arith.native or (len(ratios) <= 100 and 1e-3 < ratios.min(initial=1) <= ratios.max(initial=1) < 1e3):
        products[1:] = np.cumprod(ratios)
        return products
    # Each stretch of mantissas stays in range, so a deep valley between two modes loses nothing.
    mantissas, exponents = np.ones(-(-len(products) // 512) * 512), np.zeros(len(products), dtype=np.int64)
    mantissas[1 : len(products)], exponents[1:] = np.frexp(ratios)
    stretches = np.cumprod(mantissas.reshape(-1, 512), axis=1)
    exponents = np.cumsum(exponents)
    shifts, carried = np.zeros(len(stretches), dtype=np.int64), np.ones(len(stretches))
    for index in range(1, len(stretches)):
        carried[index], shift = math.frexp(carried[index - 1] * stretches[index - 1, -1])
        shifts[index] = shifts[index - 1] + shift
    mantissas, extra = np.frexp((stretches * carried[:, None]).reshape(-1)[: len(products)])
    exponents += extra + np.repeat(shifts, 512)[: len(products)]
    return np.ldexp(mantissas, np.maximum(exponents - exponents[mantissas > 0].max(), -2000))
