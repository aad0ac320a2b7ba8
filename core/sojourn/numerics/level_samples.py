"""The levels over which a chain follows one job: all of them, or a few hundred that stand for millions.

Far from the boundary, a job's moments are smooth in the level that it starts from. So the levels are split into panels
that grow geometrically, and only a dozen nodes of each keep their moves. A move to any other level goes on at once to
the nodes of its panel, with the weights of polynomial interpolation as signed probabilities.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import DOUBLE, Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.known_moments import KnownMoments
from sojourn.numerics.levels import Levels
from sojourn.numerics.sparse_chain import ChainBuilder, SparseChain

_FEW_LEVELS = 400  # up to here the whole chain is quicker
_FARTHEST = 10**9
_AT_ONCE = 1e200
_GRIDS = ((32, 2.0, 13), (44, 1.8, 15), (96, 1.5, 15), (256, 1.25, 15), (1024, 1.1, 15))
"""Ever finer: the levels before the first panel, the ratio of a panel's ends, and its nodes."""


class Sample(NamedTuple):
    """`vectors` holds the probabilities by phase that `levels` stand for. Nothing lies above `top`.

    `between` are the other levels that a move can reach, and `mixing` leads from those to the last of `levels`.
    """

    levels: Sequence[int]
    vectors: Sequence[Vector]
    top: int
    between: Sequence[int] = ()
    mixing: Matrix | None = None

    @classmethod
    def whole(cls, levels: Levels) -> "Sample":
        """Of levels without a tail."""
        numbers = range(levels.bottom, levels.bottom + len(levels.vectors))
        return cls(numbers, levels.vectors, numbers[-1])

    def moving(self, first: int, last: int) -> Sequence[int]:
        """The levels in this range whose moves the chain needs: all, unless the range holds every panel."""
        return [n for n in self.levels if n >= first] if self._spans(last) else range(first, last + 1)

    def _spans(self, last: int) -> bool:
        return bool(self.between) and last >= self.between[-1]

    def runs(self, builder: ChainBuilder, first: int, last: int, size: Callable[[int], int]) -> dict[int, int]:
        """Adds a run of states for each level in a range, and gives their first states. Panels need one `size`."""
        runs = {level: builder.states(size(level)) for level in self.moving(first, last)}
        if self.mixing is not None and self._spans(last):
            each, nodes = size(self.levels[-1]), runs[self.levels[-self.mixing.shape[1]]]
            runs |= {level: builder.states(each) for level in self.between}
            builder.link(runs[self.between[0]], nodes, _AT_ONCE, self.mixing, np.eye(each))
        return runs


def _gram(offsets: Matrix, lengths: Vector, terms: int) -> Matrix:
    """The polynomials that are orthonormal over the whole numbers below each of `lengths`, along a last axis."""
    x, degrees = 2 * offsets - (lengths - 1.0), np.arange(terms)[:, None]
    links = degrees * np.sqrt((lengths**2.0 - degrees**2) / abs(4 * degrees**2 - 1))
    found = [0 * x, 0 * x + 1]
    for k in range(1, terms):
        found.append((x * found[-1] - links[k - 1] * found[-2]) / links[k])
    return np.stack(found[1:], axis=-1)


def _sample(at: Callable[[Vector], Sequence[Vector]], base: int, reach: int, max_up: int, grid: int) -> Sample:
    head, ratio, terms = _GRIDS[grid]
    head *= max_up
    panels = max(math.ceil(math.log(reach / head, ratio)), 1)
    edges = base + np.rint(head * ratio ** np.arange(panels + 1)).astype(np.int64)
    lengths, ranks = np.diff(edges), np.arange(terms)[:, None]
    offsets = ranks + np.rint((lengths - terms) * (1 - np.cos(np.pi * ranks / (terms - 1))) / 2)
    inverses, nodes = np.linalg.inv(_gram(offsets, lengths, terms).swapaxes(0, 1)), (edges[:-1] + offsets).T.ravel()
    levels = np.concatenate([np.arange(edges[0]), nodes.astype(np.int64)])
    between = np.setdiff1d(levels[:, None] + np.arange(-1, max_up + 1), np.append(levels, -1))
    panel = np.minimum(edges.searchsorted(between, side="right"), panels) - 1  # the last one also extrapolates
    mixing = np.zeros((len(between), panels, terms))
    basis = _gram(between - edges[panel], lengths[panel], terms)
    mixing[np.arange(len(between)), panel] = (basis[:, None] @ inverses[panel])[:, 0]
    weights = np.concatenate([np.ones(edges[0]), (lengths[:, None] * inverses[:, 0]).ravel()])
    vectors = [weight * vector for weight, vector in zip(weights.tolist(), at(levels), strict=True)]
    return Sample(levels.tolist(), vectors, 2 * _FARTHEST, between.tolist(), mixing.reshape(len(between), -1))


def _reach(at: Callable[[Vector], Sequence[Vector]], base: int, order: int) -> int:
    """How far beyond `base` the levels carry a moment of this order; 0 if that is out of sight."""
    highest = -math.inf
    for first in range(16, 4 * _FARTHEST.bit_length(), 32):
        distances = np.rint(2 ** (np.arange(first, first + 32) / 4)).astype(np.int64)
        for distance, vector in zip(distances.tolist(), at(base + distances), strict=True):
            weight = math.log(mass) + (order + 1) * math.log(distance) if (mass := vector.sum()) > 0 else -math.inf
            if weight < (highest := max(highest, weight)) - 38:
                return distance * (distance < _FARTHEST)
    return 0


def with_sampled_moments(
    whole: Time,
    at: Callable[[Vector], Sequence[Vector]],
    follow: Callable[[Sample], SparseChain],
    base: int,
    max_up: int,
    tol: float,
) -> Time:
    """`whole`, with each moment from ever finer samples if two in a row agree. Only doubles are sampled.

    `at` gives the probabilities of rising levels, of which there is no last. From `base` on they have the same phases,
    and the chain that `follow` builds changes smoothly, falls one level at most and rises by at most `max_up`.
    """

    @cache
    def reach(order: int) -> int:
        return _reach(at, base, order)

    @cache
    def sampled(most: int, grid: int) -> Callable[[int], float]:
        from sojourn.numerics.signed_chain import SignedElimination

        sample = _sample(at, base, reach(most), max_up, grid)
        is_whole = abs(np.concatenate(sample.vectors).sum() - 1) <= tol / 10
        return SignedElimination(follow(sample)).moment if is_whole else lambda _: math.nan

    def moment(order: int) -> Number:
        most, coarse = 4 * math.ceil(order / 4), math.nan
        for grid, (head, _, _) in enumerate(_GRIDS):
            if reach(most) <= max(_FEW_LEVELS, 4 * head * max_up):
                break
            if abs((fine := sampled(most, grid)(order)) - coarse) <= tol / 4 * fine:
                return fine
            coarse = fine
        return whole.moment(order)

    return KnownMoments(moment, lambda: whole, DOUBLE) if whole.arith.native else whole
