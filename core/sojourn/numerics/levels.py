"""Stationary probabilities of a chain whose blocks depend on the level, in time linear in the levels.

Levels are censored one by one from the top (Gaver, Jacobs and Latouche 1984). Nothing is subtracted, so every
probability keeps its digits until it underflows.
"""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics import contour, qbd, short_chain
from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.distributions import Count, Table, Unavailable
from sojourn.numerics.linalg import largest, least, row_sums
from sojourn.numerics.markov import geometric_sum, occupancy, stationary
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.powers import Ladder
from sojourn.numerics.products import product, product_at
from sojourn.numerics.sides import Sides

_MAX_UNROLLED = 10**6
_SLIVER = 2e-12

Row: TypeAlias = Mapping[int, Matrix]
"""The rates out of one level, by the jump in level. The diagonal of jump 0 is never read, so probabilities do too."""

Factors: TypeAlias = dict[int, list[tuple[int, Matrix]]]
Invert: TypeAlias = Callable[[Matrix, Vector, Arith], Matrix]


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
        return self.first.dot(self.total)[: self.order]


class Levels(NamedTuple):
    """The probabilities by phase of the levels from `bottom` on, and of those above them if there is a `tail`.

    `error` is what they may be off, relatively, beyond the rounding of an elimination without subtraction.
    """

    vectors: list[Vector]
    tail: Tail | None
    arith: Arith
    bottom: int = 0
    error: float = 0.0

    def masses(self) -> Vector:
        """The probability of each level in `vectors`."""
        starts = list(accumulate(map(len, self.vectors[:-1]), initial=0))
        return np.add.reduceat(np.concatenate(self.vectors), starts)

    def count(self) -> Count:  # type: ignore[override]
        """The distribution of the level."""
        if self.tail is None:
            return Table(self.masses(), self.arith, self.bottom)
        first, rate, total, order = self.tail
        closing = self.arith.zeros(len(first))
        closing[:order] = self.arith.one
        head = np.concatenate([self.arith.zeros(self.bottom), self.masses()]) if self.bottom else self.masses()
        return MatrixGeometricCount(head, first, rate, self.arith, closing=closing, total=total)

    def vector(self, level: int) -> Vector:
        """The probabilities by phase of one level, in the tail too."""
        is_listed = self.tail is None or level < self.bottom + len(self.vectors)
        return self.vectors[level - self.bottom] if is_listed else self.at(np.array([level]))[0]

    def at(self, levels: Vector) -> list[Vector]:
        """The `vector` of each of some rising levels."""
        places = levels - self.bottom
        listed = len(places) if self.tail is None else int(places.searchsorted(len(self.vectors)))
        found = [self.vectors[place] for place in places[:listed].tolist()]
        if self.tail is not None and listed < len(places):
            first, rate, _, order = self.tail
            found.extend(Ladder(rate).rows(first, places[listed:] - len(self.vectors))[:, :order])
        return found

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
    tol: float = 0.0,
    invert: Invert = occupancy,
) -> Levels:
    """The stationary law of the chain with these rows, which jump up by at most `max_up` and down by any amount.

    Without `descent` the chain ends at `top` and `bottom`: a jump past either lands on it, in the same phase.
    With it, every level above `top` has `row(top + 1)`, which falls one level at most, and `descent` is their G;
    pass `visits`, the time in such a level before the first fall, where it is known.
    The rows are not changed, so the same matrices may serve many levels. `likely` is that of `stationary_near`, for
    the lowest level. Levels below one that never falls get probability 0.
    With a `tol`, a short chain may spend a sliver of it on speed; every row then needs a jump 0.
    `invert` replaces `occupancy` where rates have either sign.
    """
    overshoots: dict[int, list[Matrix]] = {}

    def inner(level: int) -> Row:
        blocks = row(level)
        if level + max_up <= top and blocks and level + min(blocks) >= bottom:
            return blocks
        blocks, overshoots[level] = _within(blocks, bottom - level, top - level, descent)
        return blocks

    highest, whole = inner(top), None
    if tol and arith.native and top - bottom < short_chain.MAX_LEVELS and len(highest[0]) <= short_chain.MAX_PHASES:
        whole = short_chain.solved_whole([*map(inner, range(bottom, top)), highest], min(tol / 100, _SLIVER))
    states, edges, error = whole or (*_censored(inner, highest, bottom, top, max_up, likely, invert, arith), 0.0)
    total, tail = row_sums(states), None
    if descent is not None:
        sources = {source - bottom: blocks for source, blocks in overshoots.items() if blocks}
        inflows = [(states[edges[source] : edges[source + 1]], blocks) for source, blocks in sources.items()]
        tail = _tail(row(top + 1), descent, visits, inflows, arith)
        total = total + row_sums(tail.lumped())
        tail = Tail(tail.first / total, *tail[1:])
    states = states / total
    return Levels([states[start:stop] for start, stop in pairwise(edges)], tail, arith, bottom, error)


def _censored(
    row: Callable[[int], Row],
    highest: Row,
    bottom: int,
    top: int,
    max_up: int,
    likely: int,
    invert: Invert,
    arith: Arith,
) -> tuple[Vector, list[int]]:
    """The probabilities in proportion, and where each level begins. A row is read only when it is needed."""
    pending, factors, read = {top: dict(highest)}, Factors(), top
    for level in range(top, bottom - 1, -1):
        while read > bottom and read > level - max_up:
            read -= 1
            pending[read] = dict(row(read))
        leaving = pending.pop(level)
        if level > bottom:
            if len(leaving) == (0 in leaving):
                break  # nothing falls from here, so the lower levels are left for good
            factors[level] = _censor(level, leaving, pending, invert, arith)
    lowest = stationary_near(leaving[0], likely * (level == bottom), arith) if leaving else arith.ones(1)
    vectors = unwound(lowest, factors, level, top, arith)
    vectors[:0] = [arith.zeros(len(next(iter(row(lower).values())))) for lower in range(bottom, level)]
    return np.concatenate(vectors), list(accumulate(map(len, vectors), initial=0))


class Repeating(NamedTuple):
    """`levels` with a tail, its G, and a bound on what the tail adds to the error of the first moments."""

    levels: Levels
    descent: Matrix
    error: float
    iterations: int
    residual: Callable[[], float]

    def details(self) -> dict[str, Any]:
        assert self.levels.tail is not None
        return {"G": self.descent, "R": self.levels.tail.rate, "iterations": self.iterations, "residual": self.residual}


def repeating_levels(
    row: Callable[[int], Row],
    top: int,
    arith: Arith,
    *,
    likely: int = 0,
    tol: float = 0.0,
    sides: Callable[[], Sides] | None = None,
) -> Repeating:
    """`stationary_levels` where all levels above `top` have one row, which falls by one and has a negative drift.

    `sides` gives that row as independent arrivals and service, where it is that.
    """
    rates = row(top + 1)
    found: Any
    if (max_up := max(rates)) == 1:
        found = contour.quickest_descent((rates[-1], rates[0], rates[1]), sides, arith, tol)
        descent, residual = found.g, lambda: found.residual
    else:
        from sojourn.numerics.skip_free import factorize

        found = factorize(rates[-1][None], rates[0], np.array([rates[jump] for jump in range(1, max_up + 1)]), arith)
        descent, residual = found.falls[0], found.residual
    levels = stationary_levels(
        lambda level: rates if level > top else row(level),
        top,
        arith,
        max_up=max_up,
        descent=descent,
        visits=found.visits,
        likely=likely,
        tol=tol,
    )
    assert levels.tail is not None
    first, _, total, _ = levels.tail
    if not least(total) >= -1e3 * arith.eps * largest(total):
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


def _within(row: Row, lowest: int, highest: int, descent: Matrix | None) -> tuple[Row, list[Matrix]]:
    """A row with its jumps kept in a range and excursions above it cut out; and its first visits to those levels."""
    blocks: dict[int, Matrix] = {}
    for jump, block in row.items():
        if descent is None or jump <= highest:
            add_block(blocks, min(max(jump, lowest), highest), block)
    visits = [] if descent is None else _first_visits(row, highest, descent)
    if visits and descent is not None:
        add_block(blocks, highest, product(visits[0], descent))
    return blocks, visits


def _first_visits(row: Row, above: int, descent: Matrix) -> list[Matrix]:
    """For each jump k beyond `above`, Σ row[j] descent^(j - k) over j ≥ k."""
    visits: list[Matrix] = []
    for jump in range(max(row), above, -1):
        visits.append(row.get(jump, 0) + visits[-1] @ descent if visits else row[jump])
    return visits[::-1]


def _censor(
    level: int, leaving: dict[int, Matrix], pending: dict[int, dict[int, Matrix]], invert: Invert, arith: Arith
) -> list[tuple[int, Matrix]]:
    """Removes the highest level. Gives, by source, the time spent in it per unit of time in the source."""
    local = leaving.pop(0, None)
    exits, *more = map(row_sums, leaving.values())
    exits = sum(more, exits)
    times = invert(arith.eye(len(exits)) if local is None else local, exits, arith)
    factors, multiply = [], product_at(len(exits))
    for source, blocks in pending.items():
        if (rise := level - source) in blocks:
            factor = multiply(blocks.pop(rise), times)
            factors.append((source, factor))
            for jump, block in leaving.items():
                add_block(blocks, rise + jump, multiply(factor, block))
    return factors


def unwound(lowest: Vector, factors: Factors, bottom: int, top: int, arith: Arith) -> list[Vector]:
    """The levels in proportion, each the sum of earlier ones times their `factors`, which are used up.

    A factor with too few rows applies to the last states, and one from below `bottom` to none.
    Doubles carry a binary exponent for each level.
    """
    vectors, exponents = [lowest], [0]
    for level in range(bottom + 1, top + 1):
        exponent, vector = exponents[-1], None
        for source, factor in factors.pop(level):
            if source >= bottom:
                part = vectors[source - bottom][-len(factor) :].dot(factor)
                if shift := exponents[source - bottom] - exponent:
                    part = np.ldexp(part, shift)
                vector = part if vector is None else vector + part
        if vector is None:
            raise ValueError(f"no block leads up to level {level}")
        if arith.native and abs(shift := math.frexp(vector.item(vector.argmax()))[1]) > 200:
            vector, exponent = np.ldexp(vector, -shift), exponent + shift
        vectors.append(vector)
        exponents.append(exponent)
    if not any(exponents):
        return vectors
    highest = max(exponent + math.frexp(vector.sum())[1] for vector, exponent in zip(vectors, exponents, strict=True))
    return [np.ldexp(vector, exponent - highest) for vector, exponent in zip(vectors, exponents, strict=True)]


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
        first[: len(blocks)] += [vector.dot(block) for block in blocks]
    rate = arith.zeros((width * order, width * order))
    rate[:order, : len(visits) * order] = np.concatenate([product(block, times) for block in visits], axis=1)
    if width > 1:
        np.fill_diagonal(rate[order:], arith.one)
    return Tail(first.dot(times).reshape(-1), rate, geometric_sum(rate, arith), order)


def scaled_products(ratios: Vector, arith: Arith) -> Vector:
    """1, r₀, r₀r₁, ... in proportion, scaled so that none overflows: the levels of a birth-death chain."""
    products = arith.ones(len(ratios) + 1)
    with np.errstate(over="ignore", invalid="ignore"):
        np.cumprod(ratios, out=products[1:])
    if not arith.native:
        return products
    if least(products) > 1e-300 and (peak := largest(products)) < 1e300:
        return np.multiply(products, 1 / peak, out=products)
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
