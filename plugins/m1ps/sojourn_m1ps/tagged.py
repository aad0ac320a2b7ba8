"""The sojourn time of one job in MAP/M/1 under processor sharing (Masuyama and Takine 2003).

By phase, a job that shares with n others is still there after x with probability h(n, x), where
(n + 1) h'(n) = (n + 1) ((D0 - μI) h(n) + D1 h(n + 1)) + μ n h(n - 1). Projecting h(n) / tiltⁿ on a `Basis` makes
this a matrix-exponential law of a size that grows with log 1 / (1 - load), not with the number of levels.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.model import values
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, with_diagonal
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.shapes import RelayedTime
from sojourn.numerics.streams import Stream
from sojourn_m1ps.basis import Basis, spread_poles
from sojourn_m1ps.graded import GradedLadder

_MAX_ORDER = 4000
_FINEST = 7
_GROWTH = 1.3
_LONGEST_HEAD = 600  # states; up to here the levels that a job finds get a sequence each


class Tagged:
    """The sojourn times of a queue whose level n has the probabilities `empty` · `r`ⁿ; `total` is (I - r)⁻¹."""

    def __init__(self, arrivals: Stream, mu: Number, empty: Vector, r: Matrix, total: Matrix, tol: float) -> None:
        self.arrivals, self.mu, self.empty, self.r, self.total, self.tol = arrivals, mu, empty, r, total, tol
        self.arith = arrivals.arith

    @lazy
    def decay(self) -> float:
        """-log of the spectral radius of `r`."""
        if self.arith.rational:
            self.arith.exp(self.arith.one)  # refuses
        excess = abs(np.linalg.eigvals((self.r @ self.total).astype(float))).max()
        return math.log1p(1 / excess)

    @lazy
    def error(self) -> float:
        """The agreement that two projections must reach on a moment."""
        rounding = 32 * self.arith.eps * float(self.total.sum(axis=1).max())
        return max(rounding, self.tol / 1000 if self.arith.native else self.tol / 2)

    @lazy
    def _phases(self) -> tuple[int, Matrix, Matrix, Matrix]:
        """Coordinates with the vector of ones on the axis of the slowest phase, so that D e = 0 without rounding.

        Gives that axis, the matrix of the new axes, and D and D1 in these coordinates.
        """
        arrivals, axes, back = self.arrivals, self.arith.eye(len(self.r)), self.arith.eye(len(self.r))
        anchor = int(arrivals.d0.diagonal().argmax())
        axes[:, anchor], back[:, anchor] = self.arith.one, -self.arith.one
        back[anchor, anchor] = self.arith.one
        moves = back @ with_diagonal(arrivals.d0 + arrivals.d1)
        moves[:, anchor] = self.arith.zero
        return anchor, axes, moves, back @ arrivals.d1 @ axes

    def _law(self, log_tilt: float, head: int, step: int, weights: Callable[[Basis, Number], Matrix]) -> Time:
        """The projection of this fineness. `weights` gives the law of what the job finds, in the basis."""
        arith, order = self.arith, self.arrivals.order
        pole = arith.number(math.exp(-log_tilt))
        slowest = math.tanh(log_tilt / 4) / 2
        count = math.ceil((1 - math.log(slowest)) * (2 - math.log(self.tol) / 14) * _GROWTH**step)
        if (count + head) * order > _MAX_ORDER:
            raise AccuracyError(f"the sojourn time needs over {_MAX_ORDER:,} unknowns; loosen tol or use fewer phases")
        basis = Basis(np.concatenate([spread_poles(pole, slowest, count, arith), arith.zeros(head)]), arith)
        anchor, axes, moves, d1 = self._phases
        eye, gap = arith.eye(len(basis.start)), 1 - pole
        generator = kron((basis.change.T + gap * eye) / pole, d1) + kron(eye, moves)
        generator += kron((basis.change * pole - gap * eye) * self.mu, arith.eye(order))
        closing = arith.zeros(len(generator))
        closing[anchor] = arith.one
        initial = (weights(basis, 1 / pole) @ axes).reshape(-1)
        return MatrixExponentialTime(
            initial / initial[anchor],
            generator,
            arith,
            closing=closing,
            at_zero=arith.zero,
            tol=self.tol,
            squares=GradedLadder,
        )

    @lazy
    def stiffness(self) -> float:
        """The factor by which rounding grows in a distribution, where some phases mix far more quickly than others."""
        paces = np.sort(abs(np.linalg.eigvals(self._phases[2].astype(float))))
        return float(paces[-1] / max(paces[1], DOUBLE.eps * paces[-1])) if len(paces) > 2 else 1.0

    @lazy
    def for_shapes(self) -> "Tagged":
        """The same in double precision where that is enough for a distribution's values, which get 100 `tol`."""
        if self.arith.eps * self.stiffness > 100 * self.tol:
            raise AccuracyError("the arrival phases differ too much in pace for this precision; try arith='real:30'")
        rounding = DOUBLE.eps * max(float(self.total.sum(axis=1).max()), self.stiffness / 25)
        if self.arith.native or not rounding < 4 * self.tol:
            return self
        arrivals = Stream(DOUBLE.array(self.arrivals.d0), [[DOUBLE.array(self.arrivals.d1)]], DOUBLE)
        empty, r, total = map(DOUBLE.array, (self.empty, self.r, self.total))
        return Tagged(arrivals, float(self.mu), empty, r, total, self.tol)

    def of_arrivals(self, marks: Matrix, known_moment: Callable[[int], Number | None]) -> Time:
        """The sojourn time of the jobs that arrive with the rates `marks`."""

        def law(own: Tagged, step: int) -> Time:
            def weights(basis: Basis, tilt: Number) -> Matrix:
                return basis.sums(own.empty, own.r * tilt) @ own.arith.array(marks)

            return own._law(self.decay / 2, 0, step, weights)

        return Refined(law, known_moment, self)

    def given(self, jobs: int) -> Time:
        """The sojourn time of a job that finds this many others."""
        found = values.inside("jobs", values.whole, jobs)
        phase, power = self.empty, self.r
        for bit in range(found.bit_length()):
            phase = phase @ power if found >> bit & 1 else phase
            phase, power = phase / phase.max(), (power / power.max()) @ (power / power.max())
        phase = phase @ self.arrivals.d1
        head = found + 1 if found * len(phase) < _LONGEST_HEAD else 0
        log_tilt = min(self.decay / 2, 4 / (found + 1))

        def law(own: Tagged, step: int) -> Time:
            return own._law(log_tilt, head, step, lambda basis, _: basis.at(found)[:, None] * own.arith.array(phase))

        return Refined(law, lambda _: None, self)


class Refined(RelayedTime):
    """Reads each value from ever finer projections, until two in a row agree."""

    def __init__(
        self, law: Callable[[Tagged, int], Time], known: Callable[[int], Number | None], tagged: Tagged
    ) -> None:
        self._law, self._known, self._tagged = cache(law), known, tagged
        self.arith: Arith = tagged.arith

    def _settled(self, tagged: Tagged, read: Callable[[Time], Any], tol: float, step: int) -> Any:
        coarse = read(self._law(tagged, step))
        for finer in range(step + 1, _FINEST + 1):
            fine = read(self._law(tagged, finer))
            if np.all(abs(fine - coarse) <= tol * abs(fine) + 1e-290):
                return fine
            coarse = fine
        raise AccuracyError("the sojourn time does not settle so far out; loosen tol or try arith='real:30'")

    def moment(self, order: int) -> Number:
        if (known := self._known(order)) is not None:
            return known
        return self._settled(self._tagged, lambda law: law.moment(order), self._tagged.error, -2)

    def relay(self, function: str, *points: Vector) -> Vector:
        tagged = self._tagged.for_shapes
        given = [tagged.arith.array(entry) for entry in points]
        return self.arith.array(self._settled(tagged, lambda law: getattr(law, function)(*given), 100 * tagged.tol, 0))
