"""The exponential of a generator whose slow rates are small entries, not differences of large ones."""

import numpy as np

from sojourn.numerics.arith import Arith, Matrix
from sojourn.numerics.linalg import off_diagonal, reciprocal_factorials, taylor_terms
from sojourn.numerics.powers import Ladder


class GradedLadder(Ladder):
    """Squaring would round away a slow rate on the diagonal, so the diagonal's distance from 1 is carried along."""

    def __init__(self, step: Matrix, arith: Arith) -> None:
        change = _expm1(step, arith)
        super().__init__(arith.eye(len(change)) + change)
        self._excess = change.diagonal()

    def __getitem__(self, height: int) -> Matrix:
        while len(self.rungs) <= height:
            square, across = self.rungs[-1].dot(self.rungs[-1]), off_diagonal(self.rungs[-1])
            excess = self._excess * (2 + self._excess) + (across * across.T).sum(axis=1)
            is_near = abs(excess) * 2 < 1
            self._excess = np.where(is_near, excess, square.diagonal() - 1)
            np.fill_diagonal(square, np.where(is_near, 1 + excess, square.diagonal()))
            self.rungs.append(square)
        return self.rungs[height]


def _expm1(a: Matrix, arith: Arith) -> Matrix:
    """exp(a) - I for a norm up to 1/2, four terms of the series at a time."""
    powers = [a]
    while len(powers) < 4:
        powers.append(powers[-1].dot(a))
    weights = reciprocal_factorials((taylor_terms(0.5, arith.eps) + 2) // 4 * 4 + 1, arith)[1:].reshape(-1, 4)
    *pieces, total = weights.dot(np.array(powers).reshape(4, -1)).reshape(-1, *a.shape)
    for piece in reversed(pieces):
        total = piece + powers[-1].dot(total)
    return total
