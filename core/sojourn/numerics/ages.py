"""Waiting and sojourn times in order of arrival, with batches, from the age of the oldest job.

A state is (class, jobs left of the oldest batch, arrival phase just after that batch, service phase). The age rises
steadily and drops at completions, so its density is a(x) = a(0) exp(Tx) (Sengupta 1989). If X takes the state of a job
to that of the next one present, then T = S0 + Σ Xᵏ Sk and the job in place k + 1 has the density a(x) Xᵏ. The jobs of
age x are those that stay longer than x. X is the shift within a batch plus a term of low rank that the ladder factors
give, so no further equation is solved. In slots, ages start at 1 and T holds probabilities.
"""

from typing import Any

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Unavailable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.markov import occupancy, reachable
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.recurrence import Recurrence, RecurrentCount, absorbing, slots_until_exit
from sojourn.numerics.skip_free import Factors
from sojourn.numerics.streams import Stream

MAX_DENSE_ORDER = 2500
"""The most states for which T is formed."""


class Ages:
    """The ages of the jobs of the first class in `marks`, an array by class and batch size of arrival matrices.

    `start` is the rate at which a state begins with age 0, by class, batch size and phase. `factors` belong to the
    walk of the number of jobs, watched in slots between service and arrivals.
    """

    def __init__(self, marks: Matrix, start: Matrix, service: Stream, factors: Factors, *, is_slotted: bool) -> None:
        self.marks, self.start, self.service, self.factors, self.is_slotted = marks, start, service, factors, is_slotted
        self.arith: Arith = service.arith
        self.own = self.arith.zeros(start.shape)
        self.own[0] = self.arith.one

    def served(self, matrix: Matrix, columns: Matrix) -> Matrix:
        """I ⊗ `matrix`, a matrix of the service, times `columns`, whose last axis but one is the phase."""
        return (matrix @ columns.reshape(-1, self.service.order, columns.shape[-1])).reshape(columns.shape)

    def arrived(self, columns: Matrix) -> Matrix:
        """The sum over classes and batch sizes of the marks times `columns`."""
        order = self.marks.shape[-1]
        row = self.marks.reshape(-1, order, order).transpose(1, 0, 2).reshape(order, -1)
        return (row @ columns.reshape(row.shape[1], -1)).reshape(columns.shape[2:])

    @lazy
    def alone(self) -> Matrix:
        """By the jobs left of the oldest batch, the time that its last job spends with nobody behind it."""
        falls, visits, length = self.factors.falls, self.factors.visits, self.start.shape[1]
        times: list[Any] = [visits]
        while len(times) < length:
            times.append(sum(fall @ later for fall, later in zip(falls, reversed(times), strict=False)))
        stack = np.array(times)
        if not self.is_slotted:
            return stack
        after_service = self.served(self.service.d0, stack)
        for size, completions in enumerate(self.service.batches[: length - 1], 1):
            after_service[size:] += self.served(completions, stack[:-size])
        return after_service

    def _next(self, column: Matrix) -> Matrix:
        """X `column`."""
        moved = self.arith.zeros(column.shape) + self.alone @ self.arrived(column)
        moved[:, 1:] += column[:, :-1]
        return moved

    @lazy
    def present(self) -> Matrix:
        """(I - X)⁻¹ times the mask of the class."""
        alone, counted = self.alone.cumsum(axis=0), self.own.cumsum(axis=1)
        loop = self.arrived(np.broadcast_to(alone, (len(self.marks), *alone.shape)))
        return counted + alone @ self.arith.solve(self.arith.eye(len(loop)) - loop, self.arrived(counted))

    @lazy
    def rate(self) -> Number:
        """The arrival rate of the class."""
        return (self.start * self.present).sum()

    @lazy
    def _leaving(self) -> Matrix:
        """Σ Xʲ (the rate of completions of more than j jobs)."""
        column, beyond = None, self.arith.zeros(self.service.order)
        for completions in reversed(self.service.batches):
            beyond = beyond + completions.sum(axis=1)
            own = self.own * np.tile(beyond, self.marks.shape[-1])
            column = own if column is None else own + self._next(column)
        assert column is not None
        return column

    def ending(self, *, is_wait: bool) -> tuple[Matrix, Matrix, Number]:
        """The columns that turn a(x) into the tail and the density of a time, and its atom at 0."""
        if not is_wait:
            return self.present, self._leaving, self.arith.zero
        return self._next(self.present), self._next(self._leaving), self.start[0].sum() / self.rate

    def wait_probability(self) -> Number:
        return (self.start * self._next(self.present)).sum() / self.rate

    @lazy
    def _dense(self) -> tuple[Matrix, Vector]:
        """T on the states that occur, and their mask."""
        arith, (classes, length, order) = self.arith, self.start.shape
        size, phases = self.start.size, self.service.order
        if size > MAX_DENSE_ORDER:
            raise Unavailable(f"its limit is {MAX_DENSE_ORDER:,} phases x batch sizes, and this model has {size:,}")
        alone = self.alone.reshape(length * order, -1, phases).transpose(0, 2, 1).reshape(length * order * phases, -1)
        arriving = alone @ self.marks.transpose(2, 0, 1, 3).reshape(alone.shape[1], -1)
        following = np.tile(arriving.reshape(length * order, phases, -1).transpose(0, 2, 1), (classes, 1, 1))
        following = following.reshape(size, size)
        inner = np.flatnonzero(np.arange(size) // order % length)
        following[inner, inner - order] += arith.one
        *smaller, largest = self.service.batches
        generator = (following.reshape(-1, phases) @ largest).reshape(size, size)
        diagonal = np.arange(size // phases)
        for index, block in reversed(list(enumerate([self.service.d0, *smaller]))):
            generator.reshape(-1, phases, size // phases, phases)[diagonal, :, diagonal] += block
            if index:
                generator = following @ generator
        kept = reachable(generator != 0, self.start.reshape(-1) > 0)
        return (generator if kept.all() else generator[np.ix_(kept, kept)]), kept

    def form(self, *, is_wait: bool) -> tuple[Vector, Matrix, Vector, Vector, Number]:
        """The initial vector, T, and the `ending` of a time, as plain vectors and a matrix."""
        generator, kept = self._dense
        closing, exits, at_zero = self.ending(is_wait=is_wait)
        start, closing, exits = (part.reshape(-1)[kept] for part in (self.start, closing, exits))
        return start / self.rate, generator, closing, exits, at_zero

    def time(self, tol: float, *, is_wait: bool) -> MatrixExponentialTime:
        initial, generator, closing, exits, at_zero = self.form(is_wait=is_wait)
        return MatrixExponentialTime(
            initial, generator, self.arith, exits=exits, closing=closing, at_zero=at_zero, tol=tol
        )

    @lazy
    def _powers(self) -> Recurrence:
        """The powers of T, which both times share."""
        return absorbing(*self.form(is_wait=False)[1:4], self.arith)

    def slots(self, tol: float, *, is_wait: bool) -> RecurrentCount:
        initial, _, _, exits, at_zero = self.form(is_wait=is_wait)
        return slots_until_exit(initial, self._powers, exits, at_zero, tol)

    def oldest_share(self) -> Number:
        """The fraction of time in which the oldest job is of the class."""
        initial, generator, closing, exits, _ = self.form(is_wait=False)
        times = occupancy(generator * closing, exits, self.arith)
        return self.rate * (initial * closing) @ times @ self.own.reshape(-1)[self._dense[1]]
