"""Newton's method for the Riccati equation of a large queue, with no matrix of the fluid's own order."""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import DOUBLE, Matrix, SingularError
from sojourn.numerics.fluid_newton import KEEP_JACOBIAN, Jacobian
from sojourn.numerics.linalg import norm
from sojourn.numerics.workload import Fluid

_WARM_UP_STEPS = 12
_MAX_STEPS = 30
_ROUNDING = 1e-14


class Found(NamedTuple):
    """`previous` is the iterate before `psi`, and differs from it only by rounding."""

    psi: Matrix
    previous: Matrix
    iterations: int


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
        if last > KEEP_JACOBIAN or iteration % 8 == 0:
            u = fluid.down + fluid.to_up @ psi
            try:
                # Rows of a step sum to 0, so U's eigenvalue 0 can be moved away from K's, which nears it in heavy load.
                jacobian = Jacobian(fluid, psi, u - norm(u) / 2 / len(u))
            except SingularError:
                return None
        step = jacobian.step(fluid.residual(psi)).real
        size = norm(step)
        if not (size < np.inf and (psi + step).max(axis=1).min() > 0):
            return None
        previous, psi = psi, _stochastic(psi + step)
        if size <= _ROUNDING or last / 2 < size < 1e-10:
            return Found(psi, previous, iteration)
        last = size
    return None
