"""A matrix-exponential time whose slow rates are small entries of the generator, not differences of large ones."""

import numpy as np

from sojourn.numerics.arith import Matrix, Number
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import off_diagonal, taylor_terms
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.powers import Ladder


class GradedTime(MatrixExponentialTime):
    """Squaring would round away a slow rate on the diagonal, so the distance of the diagonal from 1 is carried along."""

    @lazy
    def _ladder(self) -> Ladder:
        step, eye = self._one_step, self.arith.eye(len(self._one_step))
        terms = taylor_terms(0.5, self.arith.eps)
        series = eye + step / terms
        for k in range(terms - 1, 1, -1):
            series = eye + step @ series / k
        change = step @ series
        excess = change.diagonal()

        def restore(square: Matrix) -> Matrix:
            nonlocal excess
            is_near = abs(excess) * 2 < 1
            excess = np.where(is_near, excess, square.diagonal() - 1)
            np.fill_diagonal(square, np.where(is_near, 1 + excess, square.diagonal()))
            across = off_diagonal(square)
            excess = excess * (2 + excess) + (across * across.T).sum(axis=1)
            return square

        return Ladder(eye + change, restore)

    def _check_reach(self, steps: Number) -> None:
        """Rounding does not grow with the steps."""
