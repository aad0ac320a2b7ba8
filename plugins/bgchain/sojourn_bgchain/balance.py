"""Stationary vectors of sparse chains whose rates may have either sign."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, splu

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Vector

_SETTLED = 1e-5
_MAX_STEPS = 600


class Elimination:
    """Solves a chain again and again as its rates change, with old factors for as long as they serve."""

    def __init__(self) -> None:
        self._factors: Any = None

    def solve(self, balance: sparse.coo_array, guess: Vector) -> Vector:
        if len(guess) == 1:
            return np.ones(1)
        if self._factors and (chances := self._refined(balance, guess)) is not None:
            return chances
        shifted = balance.tocsc()
        shifted.setdiag(shifted.diagonal() - 1e-14 * abs(balance.data).max())  # which makes this inverse iteration
        self._factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True})
        if (chances := self._refined(balance, guess)) is None:
            raise AccuracyError("a station's chain is too stiff for double precision")
        return chances

    def _refined(self, balance: sparse.coo_array, chances: Vector) -> Vector | None:
        change = np.inf
        for _ in range(30):
            step = self._factors.solve(balance @ chances)
            step -= step.sum() * chances
            chances, before, change = chances - step, change, abs(step).sum()
            if change < _SETTLED:
                return chances
            if not change < 0.7 * before:
                break
        return None


def iterate(balance: sparse.coo_array, guess: Vector, tol: float, *, patient: bool = False) -> Vector | None:
    """BiCGStab on the flows out of the states, until their imbalance is `tol` of them; None if it never is."""
    rates = np.bincount(balance.col, abs(balance.data), len(guess)) + 1e-300
    # The time goes into reading memory, and only a correction is sought, so few digits take the shorter type.
    kind = np.float32 if tol > 2e-6 and not patient else np.float64
    jumps = sparse.coo_array(((balance.data / rates[balance.col]).astype(kind), balance.coords), shape=balance.shape)
    size = np.linalg.norm(guess * rates)
    imbalance = (balance @ guess / size).astype(kind)
    with np.errstate(all="ignore"):  # a breakdown shows in the status
        step, status = bicgstab(jumps, -imbalance / tol, rtol=0, atol=1, maxiter=_MAX_STEPS * (20 if patient else 1))
    chances = guess + step * (tol * size / rates)
    return None if status else chances / chances.sum()
