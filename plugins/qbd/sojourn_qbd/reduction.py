"""A small matrix-exponential form for a time of high order, by projection on a rational Krylov space (Ruhe 1984)."""

from itertools import cycle

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, Vector
from sojourn.numerics.fluid_newton import Resolvent
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.workload import Workload

_ORDERS = (20, 28, 40, 56, 80, 112)
_POLES = 6


class Reduction:
    """Forms of rising order. A value is given only where two in a row agree on it, and both have the right mean."""

    def __init__(self, workload: Workload, events: Vector, at_zero: float, mean: float, tol: float) -> None:
        self.workload, self.at_zero, self.mean, self.tol = workload, at_zero, mean, tol
        fluid = workload.fluid
        # In these units the age matrix shrinks every vector, and so does any projection of it.
        self.units = np.sqrt(workload.column_times(np.ones(fluid.rising)) / workload.mass)
        self.size = np.linalg.norm(events / self.units)
        self.basis, self.known = np.empty((_ORDERS[-1], fluid.rising)), 1
        self.basis[0] = events / self.units / self.size
        fastest = max(-rates.diagonal().min() for rates in fluid.generators)
        slowest = min(workload.mass @ events / mean, fastest / 4)
        self.resolvent = Resolvent(fluid, workload.psi, np.geomspace(2 * slowest, 2 * fastest, _POLES))
        self.poles = cycle(range(_POLES))
        self.forms: list[MatrixExponentialTime] = []
        self.settled = 0

    def _grow(self, order: int) -> None:
        for known in range(self.known, order):
            basis = self.basis[:known]
            vector = self.resolvent.apply(next(self.poles), basis[-1] * self.units) / self.units
            for _ in range(2):
                vector -= basis @ vector @ basis
                length = np.sqrt(vector @ vector)
                if not length > 0:
                    raise AccuracyError("the Krylov space has no more directions")
                vector /= length
            self.basis[known], self.known = vector, known + 1

    def _form(self, index: int) -> MatrixExponentialTime:
        if index == len(self.forms):
            workload, fluid, order = self.workload, self.workload.fluid, _ORDERS[index]
            self._grow(order)
            columns = (self.basis[:order] * self.units).T
            moved = fluid.each(fluid.generators, columns) + workload.psi @ (fluid.to_up @ columns)
            generator, closing = self.basis[:order] / self.units @ moved, self.size * np.eye(order)[0]
            form = MatrixExponentialTime(
                workload.mass @ columns, generator, DOUBLE, closing=closing, at_zero=self.at_zero, tol=self.tol
            )
            self.forms.append(form)
        return self.forms[index]

    def read(self, function: str, points: tuple[Vector, ...]) -> Vector | None:
        """The values of a function of the distribution, or None if only the whole matrix can give them."""
        previous = None
        for index in range(self.settled, len(_ORDERS)):
            try:
                form = self._form(index)
                values = getattr(form, function)(*points) if abs(form.moment(1) / self.mean - 1) <= self.tol else None
            except AccuracyError:
                return None
            if values is not None and previous is not None and (abs(values - previous) <= self.tol * values).all():
                self.settled = index - 1
                return values
            previous = values
        return None
