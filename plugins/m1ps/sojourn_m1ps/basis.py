"""A few sums of geometric sequences that stand in for functions of the level n = 0, 1, 2, ...

The sequences of Takenaka and Malmquist, with poles spread evenly in log(1 - pole), resolve every scale of n with
about as many terms. They are made orthonormal under the weight n + 1, in which the sojourn recurrence is dissipative.
"""

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector


class Basis:
    """φ(n) = (I + change)ⁿ · start, with Σ (n + 1) φ(n) φ(n)ᵀ = I. The first entry is a multiple of poles[0]ⁿ."""

    def __init__(self, poles: Vector, arith: Arith) -> None:
        self.poles, self.arith = poles, arith
        self._norms = arith.sqrt((1 - poles) * (1 + poles))
        shift, start = self._plain()
        eye = arith.eye(len(poles))
        root = _cholesky(_gram(shift, float(1 - poles.max()), arith), arith)
        self._unmix = arith.inv(root)
        # Near load 1 all that matters of the shift is its distance from the identity.
        self.change = self._unmix @ (shift - eye) @ root
        self.start = self._unmix @ start

    def _plain(self) -> tuple[Matrix, Vector]:
        """The shift and the start of the sequences that are orthonormal without a weight."""
        poles, norms, arith = self.poles, self._norms, self.arith
        row, column = np.indices((len(poles), len(poles) + 1))
        between = np.cumprod(np.where(row > column, -np.roll(poles, 1)[:, None], arith.one), axis=0)
        shift = np.where(row >= column, norms[:, None] * between, arith.zero)
        return shift[:, 1:] * norms + arith.eye(len(poles)) * poles, shift[:, 0]

    def sums(self, row: Vector, rate: Matrix) -> Matrix:
        """Σ φ(n) ⊗ row · rateⁿ, one row for each sequence."""
        eye, poles = self.arith.eye(len(rate)), self.poles[:, None, None]
        damped = self.arith.inv(eye - poles * rate)
        rows = [row]
        for factor in ((rate - poles * eye) @ damped)[:-1]:
            rows.append(rows[-1] @ factor)
        return self._unmix @ (self._norms[:, None] * (np.array(rows)[:, None, :] @ damped)[:, 0])

    def at(self, level: int) -> Vector:
        shift = self.arith.eye(len(self.start)) + self.change
        return np.linalg.matrix_power(shift, level) @ self.start if level else self.start


def spread_poles(first: Number, slowest: float, count: int, arith: Arith) -> Vector:
    """`first`, then `count` poles from 1 - 2 `slowest` down to 0, a little denser at both ends."""
    share = (np.arange(count) + 0.5) / count
    rates = slowest ** (1 - (share + (1 - np.cos(np.pi * share)) / 2) / 2)
    return np.concatenate([[first], arith.array((1 - rates) / (1 + rates))])


def _gram(shift: Matrix, gap: float, arith: Arith) -> Matrix:
    """Σ shiftⁿ (shiftⁿ)ᵀ by doubling. The spectral radius is 1 - `gap`."""
    total, power, reach = arith.eye(len(shift)), shift, 1
    while reach * gap < 8 or abs(power).max() ** 2 > arith.eps:
        total, power, reach = total + power @ total @ power.T, power @ power, 2 * reach
    return total


def _cholesky(gram: Matrix, arith: Arith) -> Matrix:
    if arith.native:
        return np.linalg.cholesky(gram)
    root = arith.zeros(gram.shape)
    for k in range(len(gram)):
        column = gram[k:, k] - root[k:, :k] @ root[k, :k] if k else gram[:, 0]
        root[k:, k] = column / arith.sqrt(column[0])
    return root
