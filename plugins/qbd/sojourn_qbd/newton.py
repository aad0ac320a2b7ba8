"""Newton's method for the Riccati equation of a large queue, with no matrix of the fluid's own order."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import schur

from sojourn.numerics.arith import DOUBLE, Matrix, SingularError
from sojourn.numerics.linalg import norm
from sojourn.numerics.workload import Fluid
from sojourn_qbd.resolvent import Resolvent

_WARM_UP_STEPS = 12
_MAX_STEPS = 30
_KEEP_JACOBIAN = 3e-3  # after a step this small, the old factors converge almost as fast as new ones
_ROUNDING = 1e-14


class Found(NamedTuple):
    """`previous` is the iterate before `psi`, and differs from it only by rounding."""

    psi: Matrix
    previous: Matrix
    iterations: int


class _Jacobian:
    """Solves K X + X U = -residual, a column at a time in the Schur form of U (Bartels and Stewart 1972)."""

    def __init__(self, fluid: Fluid, psi: Matrix) -> None:
        u = fluid.down + fluid.to_up @ psi
        # Rows of X sum to 0, so U's eigenvalue 0 can be moved away from K's, which nears it at heavy loads.
        self.triangle, self.basis = schur(u - norm(u) / 2 / len(u), output="complex", check_finite=False)
        self.resolvent = Resolvent(fluid, psi, -self.triangle.diagonal())

    def step(self, residual: Matrix) -> Matrix:
        columns = self.basis.T @ residual.T
        for k in range(len(columns)):
            columns[k] = self.resolvent.apply(k, columns[k] + self.triangle[:k, k] @ columns[:k])
        return (columns.T @ self.basis.conj().T).real


def _stochastic(psi: Matrix) -> Matrix:
    psi = np.maximum(psi, 0)
    return psi / psi.sum(axis=1, keepdims=True)


def _warm_start(fluid: Fluid) -> Matrix:
    """A few steps of a fixed point among stochastic matrices, from a busy period without arrivals."""
    psi, rate, eye = fluid.each(fluid.times, fluid.to_down), -fluid.down.diagonal().min(), np.eye(fluid.falling)
    services = [DOUBLE.inv(rate * np.eye(len(rates)) - rates) for rates in fluid.generators]
    for _ in range(_WARM_UP_STEPS):
        psi = _stochastic(fluid.each(services, fluid.to_down + psi @ (rate * eye + fluid.down + fluid.to_up @ psi)))
    return psi


def newton(fluid: Fluid) -> Found | None:
    """The one stochastic solution of a stable Markovian queue, or None if the steps do not reach it."""
    psi, last = _warm_start(fluid), np.inf
    for iteration in range(1, _MAX_STEPS):
        if last > _KEEP_JACOBIAN or iteration % 8 == 0:
            try:
                jacobian = _Jacobian(fluid, psi)
            except SingularError:
                return None
        step = jacobian.step(fluid.residual(psi))
        size = norm(step)
        if not (size < np.inf and (psi + step).max(axis=1).min() > 0):
            return None
        previous, psi = psi, _stochastic(psi + step)
        if size <= _ROUNDING or last / 2 < size < 1e-10:
            return Found(psi, previous, iteration)
        last = size
    return None
