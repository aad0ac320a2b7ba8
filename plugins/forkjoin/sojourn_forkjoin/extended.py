"""A few digits beyond double precision, for the heavy loads at which the lag's slowest rate cancels."""

from typing import Any

import numpy as np
from scipy.linalg import solve_sylvester

from sojourn.numerics.arith import Arith, Matrix, Shape
from sojourn.numerics.linalg import norm, with_diagonal


class _Extended(Arith):
    """Builds matrices in the widest machine floats."""

    eps = float(np.finfo(np.longdouble).eps)

    def array(self, values: Any) -> Matrix:
        return np.asarray(values, dtype=np.longdouble)

    def zeros(self, shape: Shape) -> Matrix:
        return np.zeros(shape, dtype=np.longdouble)


EXTENDED = _Extended()


def _leading(matrix: Matrix, axis: int, bits: int) -> Matrix:
    """Rounded to so many bits of the largest entry along this axis."""
    matrix = matrix.astype(float, copy=False)
    carrier = np.ldexp(3.0, np.frexp(abs(matrix).max(axis=axis, keepdims=True))[1] + 51 - bits)
    return (matrix + carrier) - carrier


def wide_product(left: Matrix, right: Matrix) -> Matrix:
    """A product in wide floats at the speed of BLAS, since that of the leading bits is exact in doubles."""
    bits = (52 - len(right).bit_length()) // 2
    one, other = _leading(left, 1, bits), _leading(right, 0, bits)
    rest = one @ (right - other).astype(float) + (left - one).astype(float) @ right.astype(float)
    return EXTENDED.array(one @ other) + rest


def polished(fluid: Matrix, psi: Matrix) -> Matrix:
    """One Newton step on a residual in wide floats. The rows of Ψ sum to 1, so that mode is shifted away."""
    rising, fluid = len(psi), with_diagonal(fluid)
    climbing, starting = fluid[:rising, :rising], fluid[rising:, :rising]
    back = fluid[rising:, rising:] + wide_product(starting, psi)
    residual = fluid[:rising, rising:] + wide_product(climbing, psi) + wide_product(psi, back)
    growth, shift = climbing.astype(float) + psi @ starting.astype(float), norm(back) / len(back)
    sides = growth, back - shift, (EXTENDED.array(psi).sum(axis=1) - 1)[:, None] * shift - residual
    return psi + solve_sylvester(*(side.astype(float) for side in sides))
