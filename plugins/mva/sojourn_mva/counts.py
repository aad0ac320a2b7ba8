"""The counts that product form is made of: tables, runs of geometric counts, and their sums."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Table
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.poisson_count import PoissonCount
from sojourn.numerics.shapes import DeferredCount, undeferred

MAX_ORDER = 4000


def less_one(table: Matrix, totals: Vector) -> Matrix:
    """Takes a random job away from each column of `totals` jobs, of which the rows count the marked ones."""
    marked = np.arange(len(table))[:, None]
    left = table * np.where(totals > 0, np.maximum(totals - marked, 0), 1)
    left[:-1] += table[1:] * marked[1:]
    return left / np.maximum(totals, 1)


def _lower_ones(order: int, arith: Arith) -> Matrix:
    if order > MAX_ORDER:
        raise AccuracyError(f"this count has {order:,} phases, and the limit is {MAX_ORDER:,}; read its mean")
    return arith.array(np.tri(order))


def _trimmed(behind: Matrix) -> Matrix:
    used = np.flatnonzero((behind > 0).reshape(-1, behind.shape[-1]).any(axis=0))
    return behind[..., : used[-1] + 1 if len(used) else 1]


def all_jobs(short: Vector, behind: Vector, ratio: Number, arith: Arith) -> MatrixGeometricCount:
    """A head that is not full, or a full one with r closed jobs behind it and their r + 1 runs of open jobs."""
    behind = _trimmed(behind)
    total, eye = _lower_ones(len(behind), arith) / (1 - ratio), arith.eye(len(behind))
    rate = ratio * eye
    rate[1:] += (1 - ratio) * eye[:-1]
    return MatrixGeometricCount(short, behind, rate, arith, closing=(1 - ratio) * eye[0], total=total)


def open_jobs(short: Vector, behind: Matrix, odds: Number, arith: Arith) -> MatrixGeometricCount:
    """k jobs with probability short[k], and k plus r + 1 geometric counts of mean `odds` with behind[k, r]."""
    behind = _trimmed(behind)
    lower, runs = _lower_ones(behind.shape[1], arith), np.arange(behind.shape[1])
    ends = np.cumprod(arith.ones(len(runs)) / (1 + odds))
    rate = lower * odds * ends[abs(runs[:, None] - runs)]
    head, state = short.copy(), arith.zeros(len(runs))
    for jobs, entering in enumerate(behind):
        head[jobs] += (state + entering) @ ends
        state = (state + entering) @ rate
    return MatrixGeometricCount(head, state, rate, arith, closing=ends, total=arith.eye(len(runs)) + odds * lower)


def _with_tail(count: Count) -> MatrixGeometricCount:
    if isinstance(count, MatrixGeometricCount):
        return count
    arith, table = count.arith, count.table() if isinstance(count, PoissonCount) else count
    return MatrixGeometricCount(table.pmf(np.arange(table.upper + 1)), arith.zeros(1), arith.zeros((1, 1)), arith)


def _convolved(x: MatrixGeometricCount, y: MatrixGeometricCount) -> MatrixGeometricCount:
    """The probabilities of x feed the phases of y."""
    arith, points = x.arith, np.arange(len(x.head) + len(y.head) + 1)
    own = x.pmf(points)
    head = np.convolve(own, y.pmf(points))[: len(points) - 1]
    closing = reduce(lambda total, chance: x.rate @ (total + chance * x.closing), y.head, 0 * x.closing)
    fed = reduce(lambda total, chance: total @ y.rate + chance * y.first, own[: len(x.head) + 1], 0 * y.first)
    feed, none = (x.rate @ x.closing)[:, None] * y.first, arith.zeros((len(y.first), len(x.first)))
    return MatrixGeometricCount(
        head,
        np.concatenate([x.first, fed]),
        np.block([[x.rate, feed], [none, y.rate]]),
        arith,
        closing=np.concatenate([closing, y.closing]),
        total=np.block([[x.total, x.total @ feed @ y.total], [none, y.total]]),
    )


class IndependentSum(DeferredCount):
    """The sum of independent counts. Its moments come from theirs, and so are rational where those are."""

    def __init__(self, parts: Sequence[Count]) -> None:
        self.parts = parts
        super().__init__(sum(part.moment(1) for part in parts), self._convolution, parts[0].arith)

    def moment(self, order: int) -> Number:
        total = [self.arith.one] + [self.arith.zero] * order
        for part in self.parts:
            own = [1, *(part.moment(k) for k in range(1, order + 1))]
            total = [sum(math.comb(k, j) * own[j] * total[k - j] for j in range(k + 1)) for k in range(order + 1)]
        return total[-1]

    def variance(self) -> Number:
        return sum(part.variance() for part in self.parts)

    def _convolution(self) -> Count:
        parts = [undeferred(part) for part in self.parts]
        poisson = sum(part.mean for part in parts if isinstance(part, PoissonCount))
        parts = [part for part in parts if not isinstance(part, PoissonCount) and part.upper > 0]
        parts += [PoissonCount(poisson, self.arith)] if poisson else []
        if len(parts) < 2:
            return parts[0] if parts else Table(self.arith.ones(1), self.arith)
        total = reduce(_convolved, map(_with_tail, parts))
        total.lower, total.upper = sum(part.lower for part in parts), sum(part.upper for part in parts)
        return total
