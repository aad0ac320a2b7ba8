"""Phase-type and matrix-exponential times."""

import math
from collections.abc import Callable

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import (
    expm,
    is_markovian,
    largest,
    least,
    norm,
    off_diagonal,
    reciprocal_factorials,
    row_sums,
    taylor_terms,
)
from sojourn.numerics.markov import occupancy
from sojourn.numerics.powers import Ladder, powers
from sojourn.numerics.quantiles import precision
from sojourn.numerics.stacks import is_stiff, occupancies


class MatrixExponentialTime(Time):
    """P(X > x) = initial · exp(generator x) · closing, with the rest of the probability at 0.

    `closing` defaults to ones. Pass `exits` = -generator · closing and `at_zero` = 1 - initial · closing where
    they are known without subtraction. A Markov chain given with its exits keeps its digits however stiff it is;
    any other form raises `AccuracyError` at points so far out that rounding would exceed 100 `tol`.

    `squares` builds the ladder of exp(a) for a matrix a of norm up to 1/2. Pass it where the form has a way to keep
    rounding from growing with the steps; then no point is too far out.
    """

    def __init__(
        self,
        initial: Vector,
        generator: Matrix,
        arith: Arith,
        *,
        exits: Vector | None = None,
        closing: Vector | None = None,
        at_zero: Number | None = None,
        tol: float | None = None,
        squares: Callable[[Matrix, Arith], Ladder] | None = None,
    ) -> None:
        self.initial, self.generator, self.arith = initial, generator, arith
        self.closing = arith.ones(len(initial)) if closing is None else closing
        self._exits_given = exits is not None
        self.exits = -(generator @ self.closing) if exits is None else exits
        self.at_zero = 1 - initial @ self.closing if at_zero is None else at_zero
        self.tol = arith.tol if tol is None else tol
        self._squares, self._weighted = squares, [initial]

    @lazy
    def _is_chain(self) -> bool:
        return bool(self._exits_given and least(self.exits) >= 0 < least(self.closing) and is_markovian(self.generator))

    @lazy
    def _occupancy(self) -> Matrix:
        if not self._is_chain:
            return self.arith.inv(-self.generator)
        return self.closing[:, None] * occupancy(self.generator * self.closing, self.exits, self.arith)

    @lazy
    def _is_stiff(self) -> bool:
        return self._is_chain and is_stiff(self.generator, self._occupancy)

    def moment(self, order: int) -> Number:
        while len(self._weighted) <= order:
            self._weighted.append(len(self._weighted) * self._weighted[-1].dot(self._occupancy))
        return self._weighted[order].dot(self.closing)

    def remaining(self) -> Vector:
        """By phase, the mean time that is left, times `closing`."""
        return self._occupancy.dot(self.closing)

    def slowest_rate(self) -> float:
        """Of the generator's modes. Beside quick ones it keeps its digits only in the inverse."""
        if self._is_stiff:
            return float(1 / abs(np.linalg.eigvals(self._occupancy.astype(float))).max())
        return float(-np.linalg.eigvals(self.generator.astype(float)).real.max())

    def discounted_times(self, s: Vector) -> Matrix:
        """initial · (sI - generator)⁻¹ for each complex s."""
        arith = self.arith
        if self._is_stiff:
            moves, exits = off_diagonal(self.generator) * self.closing, self.exits + s[:, None] * self.closing
            return (self.initial * self.closing) @ occupancies(moves, exits, arith)
        shifted = s[:, None, None] * arith.eye(len(self.initial)) - self.generator.T
        return arith.solve(shifted, self.initial[None, :, None])[:, :, 0]

    # The absorbing state is carried as a last phase, so that the cdf is a sum too.
    # A point is a whole number of steps, taken by the ladder, and a fraction, taken by a Taylor polynomial.

    @lazy
    def _step(self) -> Number:
        exponent = math.frexp(norm(self.generator))[1] + 1
        return self.arith.one / 2**exponent if exponent > 0 else self.arith.one * 2**-exponent

    @lazy
    def _one_step(self) -> Matrix:
        order = len(self.initial)
        absorbing = self.arith.zeros((order + 1, order + 1))
        absorbing[:order, :order], absorbing[:order, order] = self.generator, self.exits
        return absorbing * self._step

    @lazy
    def _start(self) -> Vector:
        return np.array([*self.initial.tolist(), self.at_zero])

    @lazy
    def _ladder(self) -> Ladder:
        if self._squares:
            return self._squares(self._one_step, self.arith)
        kept = np.array([*self.closing.tolist(), self.arith.one])

        def conserve(square: Matrix) -> Matrix:
            return square * (kept / square.dot(kept))[:, None]

        return Ladder(expm(self._one_step, self.arith), conserve if self._is_chain else None)

    @lazy
    def _series(self) -> Matrix:
        """By readout (sf, cdf, pdf), the columns that turn a row into Taylor coefficients over one step."""
        columns = self.arith.zeros((len(self._start), 3))
        columns[:-1, 0], columns[-1, 1], columns[:-1, 2] = self.closing, self.arith.one, self.exits
        terms, step, count = [columns], self._one_step, taylor_terms(0.5, self.arith.eps)
        for _ in range(1, count):
            terms.append(step.dot(terms[-1]))
        return np.array(terms).T * reciprocal_factorials(count, self.arith)

    def _check_reach(self, steps: Number) -> None:
        if not (self._squares or self._is_chain) and steps * self.arith.eps > 100 * self.tol:
            raise AccuracyError("rounding spoils this distribution so far out; try arith='real:30'")

    def _read(self, x: Vector, readout: int) -> Vector:
        if self.arith.rational and not x.any():
            return np.full(len(x), (self.initial @ self.closing, self.at_zero, self.initial @ self.exits)[readout])
        ladder = self._ladder
        if self.arith.native and largest(x) < self._step * 2**62:
            steps = x / self._step
            whole = steps.astype(np.int64)
        else:
            with np.errstate(over="ignore"):
                steps = np.minimum(x / self._step, 1e300)  # every tail has underflowed long before
            whole = np.frompyfunc(_floor, 1, 1)(steps)
        rows = ladder.rows(self._start, whole)
        if not self._is_chain:
            self._check_reach(steps[abs(rows[:, :-1]).max(axis=1) > 0].max(initial=0))
        coefficients = rows.dot(self._series[readout])
        return row_sums(coefficients * powers(steps - whole.astype(steps.dtype), coefficients.shape[1], self.arith).T)

    def sf(self, x: Vector) -> Vector:
        return self._read(x, 0)

    def cdf(self, x: Vector) -> Vector:
        return self._read(x, 1)

    def pdf(self, x: Vector) -> Vector:
        return self._read(x, 2)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        if least(below) >= 1e-3 and largest(above) < self.initial.dot(self.closing):
            return self._crossing(self._series[0], above)
        found = self.arith.zeros(len(below))
        left = below < 1e-3
        if np.count_nonzero(side := ~left & (above < self.initial @ self.closing)):
            found[side] = self._crossing(self._series[0], above[side])
        if np.count_nonzero(left) and np.count_nonzero(side := left & (below > self.at_zero)):
            found[side] = self._crossing(-self._series[1], -below[side])
        return found

    def _crossing(self, series: Matrix, goal: Vector) -> Vector:
        """Where a falling readout meets each goal: down the ladder to the step, then Newton's method inside it."""
        ladder, value, lowest = self._ladder, series[:, 0], least(goal)
        height = 0
        while self._start.dot(ladder[height]).dot(value) > lowest:
            self._check_reach(2**height)
            height += 1
        table, height = ladder.coarse(self._start, height, len(goal))
        index = table[1:].dot(-value).searchsorted(-goal)
        rows, steps = table.take(index, axis=0), self.arith.array(index)
        for bit in range(height - 1, -1, -1):
            moved = rows.dot(ladder[bit])
            short = moved.dot(value) > goal
            rows, steps = np.where(short[:, None], moved, rows), 2 * steps + short
        coefficients = rows.dot(series)
        coefficients[:, 0] -= goal
        return (steps + self._root(coefficients, steps)) * self._step

    def _root(self, coefficients: Matrix, steps: Vector) -> Vector:
        """The zero in [0, 1] of each falling polynomial."""
        count, terms = coefficients.shape
        slopes, width = coefficients[:, 1:] * np.arange(1, terms), precision(self.arith)
        low, high = self.arith.zeros(count), self.arith.ones(count)
        first = np.maximum(coefficients[:, 0], 1e-300)
        x = first / np.maximum(first - row_sums(coefficients), first)
        for attempt in range(2000):
            table = powers(x, terms, self.arith).T
            value = row_sums(coefficients * table)
            move = value / np.minimum(row_sums(slopes * table[:, :-1]), -1e-300)
            newton = x - move
            if not attempt and least(newton) >= 0 and largest(newton) <= 1:  # one step is rarely the last
                x = newton
                continue
            # Newton's method squares the error, so a move this small is the last one that matters.
            if np.count_nonzero(settled := abs(move) <= width**0.5 / 10 * np.minimum(steps + x, 1)) == count:
                return newton
            low, high = np.where(value > 0, x, low), np.where(value > 0, high, x)
            if np.count_nonzero(settled | (high - low <= width * (steps + x))) == count:
                return np.where(settled, newton, x)
            x = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        raise AccuracyError("the search for a quantile did not settle")


def _floor(value: Number) -> int:
    return int(math.floor(value))  # noqa: RUF046  (gmpy2 floors to its own integer type)
