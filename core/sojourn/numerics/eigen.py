"""Eigenvalues and eigenvectors of a stack of complex matrices, in any floating-point arithmetic."""

from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix

_MAX_STEPS = 12


class Eigen(NamedTuple):
    """matrix = vectors · diag(values) · inverse."""

    values: Matrix
    vectors: Matrix
    inverse: Matrix


def eigen(stack: Matrix, arith: Arith) -> Eigen:
    """LAPACK's answer, refined by first-order perturbation where more digits are asked for."""
    order = stack.shape[-1]
    if order == 1:
        return Eigen(stack[:, 0], stack * 0 + 1, stack * 0 + 1)
    values, vectors = np.linalg.eig(stack.astype(complex))
    if arith.native:
        return Eigen(values, vectors, arith.inv(vectors))
    vectors, diagonal = arith.complex(arith.array(vectors.real), arith.array(vectors.imag)), np.arange(order)
    size = abs(stack).max(axis=(1, 2), keepdims=True)
    for _ in range(_MAX_STEPS):
        inverse = arith.inv(vectors)
        rest = inverse @ stack @ vectors
        values = rest[:, diagonal, diagonal]
        rest[:, diagonal, diagonal] *= 0
        if (abs(rest) <= 100 * order * arith.eps * size * abs(inverse).max(axis=(1, 2), keepdims=True)).all():
            return Eigen(values, vectors, inverse)
        gaps = values[:, None, :] - values[:, :, None]
        apart = abs(gaps) > 100 * abs(rest).max(axis=(1, 2), keepdims=True)  # a repeated eigenvalue needs no turn
        vectors = vectors + vectors @ (np.where(apart, rest, arith.zero) / np.where(apart, gaps, arith.one))
    raise AccuracyError("the eigenvectors of the arrival process did not settle")
