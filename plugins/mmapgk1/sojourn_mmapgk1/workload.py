"""The work in the system, by arrival phase. Its transform solves f(s) M(s) = s idle, M(s) = sI + D0 + Σ Dk gk(s).

M(0) is singular. Summing the columns and dividing by s gives an equation that is not, and it replaces one column.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Number, SingularError, Vector
from sojourn.numerics.bromwich import shared
from sojourn.numerics.lazy import lazy
from sojourn.numerics.quadrature import light_tail_rate
from sojourn.numerics.series import Series
from sojourn.numerics.transforms import Spectrum, spectrum_above
from sojourn_mmapgk1.heights import busy_by_heights, expand_by_heights
from sojourn_mmapgk1.inputs import Inputs
from sojourn_mmapgk1.ladder import solve_ladder

_ENTRIES = 2**19


class Transforms(NamedTuple):
    """By point and phase: (θ - f) / s and f - idle, each with bounds on its errors. Then each law's transforms."""

    tail: Matrix
    tail_errors: Matrix
    busy: Matrix
    busy_errors: Matrix
    laws: list[Spectrum]
    above_lower: list[Spectrum]


class Expansion(NamedTuple):
    """Row n is the coefficient of (-s)ⁿ in f. `laws` has the same for each law, with one more term."""

    rows: Matrix
    errors: Matrix
    laws: list[Vector]


def _times(rows: Matrix, stack: Matrix) -> Matrix:
    return (rows[:, None] @ stack)[:, 0]


def _better(one: tuple[Matrix, Matrix], other: tuple[Matrix, Matrix]) -> tuple[Matrix, Matrix]:
    """Of two arrays with their errors, the more accurate entries."""
    is_other = other[1] < one[1]
    return np.where(is_other, other[0], one[0]), np.where(is_other, other[1], one[1])


class Workload:
    def __init__(self, inputs: Inputs, tol: float) -> None:
        self.inputs, self.arith, self.tol = inputs, inputs.arith, tol
        self.ladder = solve_ladder(inputs)
        spare, rounding = 1 - inputs.load, (2 + inputs.order) * self.arith.eps * inputs.load
        self.idle = spare * self.ladder.phase
        self.idle_errors = spare * self.ladder.errors + rounding * abs(self.ladder.phase)
        self.busy = inputs.phase - self.idle if inputs.order > 1 else self.arith.ones(1) * inputs.load
        self.busy_errors = self.idle_errors + 2 * self.arith.eps * abs(inputs.phase) * (inputs.order > 1)
        if inputs.order > 1 and (self.busy_errors > tol / 10**4 * abs(self.busy)).any():
            with suppress(SingularError, AccuracyError):  # U may have too few eigenvectors
                self.busy, self.busy_errors = _better(
                    (self.busy, self.busy_errors), busy_by_heights(inputs, self.ladder)
                )
        self._column = int(inputs.phase.argmax())
        self._longest: Expansion | None = None
        self.along_line = shared(self.at)

    def expansion(self, order: int) -> Expansion | None:
        """Up to this order; None if the moment of that order diverges."""
        if self._longest is None or len(self._longest.rows) <= order:
            found = self._expand(order)
            found = found and self._sharpened(found)
            self._longest = found or self._longest
            return found
        rows, errors, laws = self._longest
        return Expansion(rows[: order + 1], errors[: order + 1], [law[: order + 2] for law in laws])

    def _sharpened(self, found: Expansion) -> Expansion:
        """Where rounding comes near `tol`, the dearer expansion by ladder heights may do better."""
        rows, errors, laws = found
        if self.inputs.order == 1 or (errors[-1] <= self.tol / 20 * abs(rows[-1])).all():
            return found
        with suppress(SingularError, AccuracyError):  # the errors found already then stand
            others = expand_by_heights(self.inputs, self.ladder, laws, (rows[0], 4 * errors[0]))
            rows, errors = _better((rows, errors), others)
        return Expansion(rows, errors, laws)

    def _expand(self, order: int) -> Expansion | None:
        inputs, arith, column = self.inputs, self.arith, self._column
        moments = [
            [mean, *map(law.moment, range(2, order + 2))] for law, mean in zip(inputs.laws, inputs.means, strict=True)
        ]
        if any(row[-1] == math.inf for row in moments):
            return None
        laws = [arith.array([1, *(moment / math.factorial(n) for n, moment in enumerate(row, 1))]) for row in moments]
        batches = []
        for law, marks in zip(laws, inputs.marks, strict=True):
            batches.append(Series(law))
            batches.extend(batches[-1] * Series(law) for _ in marks[1:])
        work = self._mixed(np.array([batch.terms[1:] for batch in batches]).T)
        sums, sizes = work.sum(axis=2), abs(work)
        system = inputs.d0 + inputs.d1
        bound = abs(inputs.d0) + abs(inputs.d1) if not inputs.is_markovian else abs(system)
        system.flat[:: inputs.order + 1] -= system.sum(axis=1)
        system[:, column], bound[:, column] = 1 - sums[0], 1 + inputs.order * sizes[0].sum(axis=1)
        inverse, eps = arith.inv(system), 2 * arith.eps
        rows, errors = [inputs.phase], [eps * abs(inputs.phase)]
        for n in range(1, order + 1):
            slack = [error + eps * abs(row) for row, error in zip(rows, errors, strict=True)]
            side = (self.busy if n == 1 else rows[-1]) - sum(rows[j] @ work[n - 1 - j] for j in range(n))
            doubt = (self.busy_errors if n == 1 else slack[-1]) + sum(slack[j] @ sizes[n - 1 - j] for j in range(n))
            side[column] = sum(rows[j] @ sums[n - j] for j in range(n))
            doubt[column] = sum((slack[j] @ sizes[n - j]).sum() for j in range(n))
            rows.append(side @ inverse)
            errors.append((doubt + eps * abs(rows[-1]) @ bound) @ abs(inverse))
        return Expansion(np.array(rows), np.array(errors), laws)

    def _mixed(self, weights: Matrix, *, absolute: bool = False) -> Matrix:
        """For each row of weights, that mixture of the marks."""
        marks = self.inputs.stacked.reshape(len(self.inputs.stacked), -1)
        return (abs(weights) @ abs(marks) if absolute else weights @ marks).reshape(-1, *self.inputs.d0.shape)

    def at(self, s: Vector) -> Transforms:
        inputs, arith = self.inputs, self.arith
        above = [spectrum_above(law, s) for law in inputs.laws]
        laws = [rest.delayed(law.lower, s, arith) for law, rest in zip(inputs.laws, above, strict=True)]
        batches = []
        for law, marks in zip(laws, inputs.marks, strict=True):
            batches.append(law)
            batches.extend(batches[-1].plus(law) for _ in marks[1:])
        table = np.array([batch[:3] for batch in batches]).transpose(1, 2, 0)
        size = max(1, _ENTRIES // inputs.order**2)
        pieces = [
            self._solved(s[first : first + size], *table[:, first : first + size]) for first in range(0, len(s), size)
        ]
        tail, tail_errors, busy, busy_errors = (np.concatenate(column) for column in zip(*pieces, strict=True))
        return Transforms(tail, tail_errors, busy, busy_errors, laws, above)

    def _solved(self, s: Vector, value: Matrix, tail: Matrix, excess: Matrix) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        inputs, arith, column, eps = self.inputs, self.arith, self._column, self.arith.eps
        sums, flows = inputs.stacked.sum(axis=2), inputs.phase @ inputs.stacked
        system, bound = inputs.d0 + self._mixed(value), abs(inputs.d0) + self._mixed(value, absolute=True)
        work, work_bound = tail @ sums, abs(tail) @ abs(sums)

        tail_side, tail_doubt = self.busy - tail @ flows, self.busy_errors + eps * abs(tail) @ abs(flows)
        tail_side[:, column] = excess @ flows.sum(axis=1)
        tail_doubt[:, column] = 8 * eps * abs(excess) @ abs(flows.sum(axis=1))
        slack = self.idle_errors + eps * abs(self.idle)
        busy_side, busy_doubt = -(self.idle @ system), slack @ bound
        busy_side[:, column], busy_doubt[:, column] = work @ self.idle, work_bound @ slack

        diagonal = np.arange(inputs.order)
        system[:, diagonal, diagonal] += s[:, None]
        bound[:, diagonal, diagonal] += abs(s)[:, None]
        system[:, :, column], bound[:, :, column] = 1 - work, 1 + 2 * work_bound
        try:
            inverse = 1 / system if inputs.order == 1 else arith.inv(system)
        except SingularError:  # a point lies right on a zero that f cancels; its error bound will say so
            inverse = arith.inv(system + eps * bound * arith.eye(inputs.order) * 2)
        found, gain = [], abs(inverse)
        for side, doubt in ((tail_side, tail_doubt), (busy_side, busy_doubt)):
            found.append(_times(side, inverse))
            found.append(_times(doubt + eps * _times(abs(found[-1]), bound), gain))
        return found[0], found[1], found[2], found[3]

    def _is_before_pole(self, rates: Vector) -> Vector:
        """Whether E exp(rate · work) is still finite, for rising rates: it is while f is positive and rising."""
        with np.errstate(all="ignore"):  # beyond the pole a long batch's transform overflows
            tail = self.at(self.arith.complex(-rates, 0)).tail.astype(complex).real
            totals = tail.sum(axis=1)
            is_finite = (totals > 0) & (totals >= 0.999 * np.concatenate([[0], totals[:-1]]))
            if self.inputs.is_markovian:
                is_finite &= tail.min(axis=1) >= -1e-9 * totals
        return np.logical_and.accumulate(is_finite)

    @lazy
    def decay(self) -> Number:
        """Just below the rate at which the tail falls; 0 if a service law has a heavy tail."""
        high = 0.999 * min(map(light_tail_rate, self.inputs.laws))
        expansion = self.expansion(1)
        if high == 0 or expansion is None:
            return self.arith.zero
        mean = float(expansion.rows[1].sum() / self.inputs.load)
        high = min(high, 100 / mean)
        low = min(high, 1 / mean) * 1e-10
        for count in (56, 56) if self.inputs.order < 4 else (24, 12, 12):  # for few phases, calls cost more than points
            rates = np.geomspace(low, high, count)
            passed = int(self._is_before_pole(self.arith.array(rates)).sum())
            if passed in (0, count):
                return self.arith.number(high if passed else 0)
            low, high = rates[passed - 1], rates[passed]
        return self.arith.number(low)
