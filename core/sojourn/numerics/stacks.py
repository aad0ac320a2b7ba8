"""Many small transient chains at once."""

import numpy as np

from sojourn.numerics.arith import Arith, Matrix
from sojourn.numerics.linalg import norm

_STIFF = 100  # changes of state before the end


def is_stiff(generator: Matrix, times: Matrix) -> bool:
    """Whether a plain solve with this generator, whose occupancy is `times`, would lose digits that matter."""
    return norm(generator) * norm(times) > _STIFF


def occupancies(moves: Matrix, leaving: Matrix, arith: Arith) -> Matrix:
    """`occupancy` for stacks, whose exits may be complex. Each pivot is a sum, which keeps rare exits."""
    eye = arith.eye(moves.shape[-1])
    rows = np.concatenate([moves + 0 * leaving[..., None], leaving[..., None]], axis=-1)
    for k in range(len(eye)):
        pivot, into = rows[..., k, k + 1 :].sum(axis=-1, keepdims=True), rows[..., k].copy()
        rows[..., k] = eye[k]
        shares = rows[..., k, :] / pivot
        rows += into[..., None] * shares[..., None, :]
        rows[..., k, :] = shares
    return rows[..., :-1]
