"""Waiting and sojourn times: matrix-exponential laws that share the age process."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.shapes import RelayedTime

if TYPE_CHECKING:
    from sojourn_qbd.analysis import Analysis
    from sojourn_qbd.reduction import Reduction

_DENSE_UP_TO = 160  # rising states; beyond them a reduced form is quicker than squaring the whole matrix


class AgeTime(RelayedTime):
    """The age of the job in service, seen at events that come at the rates `events` in each rising state."""

    def __init__(self, analysis: Analysis, events: Vector, at_zero: Number) -> None:
        self.workload, self.events, self.at_zero = analysis.workload, events, at_zero
        self.arith, self.tol, self._ages = analysis.arith, analysis.tol, analysis.ages

    def moment(self, order: int) -> Number:
        while (known := len(self._ages)) <= order:
            self._ages.append(known * self.workload.row_times(self._ages[-1]))
        return self._ages[order].dot(self.events)

    @lazy
    def _whole(self) -> MatrixExponentialTime:
        workload = self.workload  # read backwards in time, the age process is a Markov chain
        return MatrixExponentialTime(
            self.events,
            workload.age.T,
            self.arith,
            exits=workload.entering,
            closing=workload.mass,
            at_zero=self.at_zero,
            tol=self.tol,
        )

    @lazy
    def _reduction(self) -> Reduction | None:
        workload = self.workload
        fluid = workload.fluid
        is_worth = fluid.rising > max(_DENSE_UP_TO, 2 * fluid.falling, 2 * max(map(len, fluid.generators)) - 1)
        if not (is_worth and workload.is_chain and self.arith.native and 0 < self.moment(1) < math.inf):
            return None
        from sojourn_qbd.reduction import Reduction

        return Reduction(workload, self.events, self.at_zero, self.moment(1), self.tol)

    def relay(self, function: str, *points: Vector) -> Any:
        found = self._reduction.read(function, points) if self._reduction else None
        return getattr(self._whole, function)(*points) if found is None else found
