"""The times of `Ages` for long batches and single completions, without forming T.

T is a bidiagonal part M, which serves the oldest batch, plus a term whose rank is the number of phases. So moments
are short recursions, and the transform needs one solve of that order at each point.
"""

from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.ages import MAX_DENSE_ORDER, Ages
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.batch_queue import BatchQueue
from sojourn.numerics.distributions import Time
from sojourn.numerics.inversion import InvertedTime
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import off_diagonal
from sojourn.numerics.markov import occupancy
from sojourn.numerics.shapes import RelayedTime
from sojourn.numerics.stacks import is_stiff, occupancies
from sojourn.numerics.tones import cycle_tones


class LongBatchTime(RelayedTime):
    """The waiting or sojourn time. What the inversion cannot vouch for comes from T itself, if that fits."""

    def __init__(self, queue: BatchQueue, ages: Ages, *, is_wait: bool) -> None:
        self.queue, self.ages, self.is_wait, self.arith = queue, ages, is_wait, ages.arith
        self.closing, self.exits, self.at_zero = ages.ending(is_wait=is_wait)
        self._columns = [self.closing]

    @lazy
    def _times(self) -> Matrix:
        """In each phase of one service."""
        return occupancy(self.ages.service.d0, self.ages.service.d1.sum(axis=1), self.arith)

    def _discounted_times(self, s: Vector) -> Matrix:
        service = self.ages.service
        if is_stiff(service.d0, self._times):
            return occupancies(off_diagonal(service.d0), service.d1.sum(axis=1) + s[:, None], self.arith)
        return self.arith.inv(s[:, None, None] * self.arith.eye(service.order) - service.d0)

    def _through_batch(self, columns: Matrix) -> Matrix:
        """(-M)⁻¹ `columns`."""
        ages = self.ages
        found, onward = ages.served(self._times, columns), self._times @ ages.service.d1
        for left in range(1, found.shape[1]):
            found[:, left] += ages.served(onward, found[:, left - 1])
        return found

    @lazy
    def _returns(self) -> Matrix:
        """The factor that Woodbury's identity puts before the arrivals."""
        ages = self.ages
        through = self._through_batch(np.broadcast_to(ages.alone, (len(ages.marks), *ages.alone.shape)))
        loop = ages.served(ages.service.d1, ages.arrived(through))
        return through @ self.arith.inv(self.arith.eye(len(loop)) - loop)

    def moment(self, order: int) -> Number:
        ages = self.ages
        while (known := len(self._columns)) <= order:
            direct = self._through_batch(self._columns[-1][..., None])
            solved = direct + self._returns @ ages.served(ages.service.d1, ages.arrived(direct))
            self._columns.append(known * solved[..., 0])
        return (ages.start * self._columns[order]).sum() / ages.rate

    @lazy
    def _by_services(self) -> Matrix:
        """What arrivals lead to after each number of services: columns for the phases, the tail and the density."""
        ages, phases = self.ages, self.ages.service.order
        classes, length, order = ages.start.shape
        alone = np.broadcast_to(ages.alone, (classes, length, order, order))
        returning = (alone.reshape(-1, phases) @ ages.service.d1).reshape(alone.shape)
        columns = np.concatenate([returning, self.closing[..., None], self.exits[..., None]], axis=3)
        columns = columns.swapaxes(0, 1).reshape(-1, phases * (order + 2))
        row = ages.marks.transpose(2, 1, 0, 3).reshape(order // phases, -1)
        sums = [
            row[:, skip:] @ columns[: len(columns) - skip] for skip in range(0, len(columns), len(columns) // length)
        ]
        return np.array(sums).reshape(length, -1, phases, order + 2).swapaxes(1, 2).reshape(length * phases, -1)

    def _transform(self, s: Vector, column: int) -> Vector:
        ages, arith, service = self.ages, self.arith, self.ages.service
        (_, length, order), phases = ages.start.shape, service.order
        piece = 1 + 2**19 // (length * phases**2 + order**2)
        if len(s) > piece:
            return np.concatenate([self._transform(s[at : at + piece], column) for at in range(0, len(s), piece)])
        powers = self._discounted_times(s)
        leap = service.d1 @ powers
        while powers.shape[1] < length * phases:
            powers = np.concatenate([powers, powers[:, : length * phases - powers.shape[1]] @ leap], axis=1)
            leap = leap @ leap
        weights: Matrix = powers.reshape(len(s), length, phases, phases).swapaxes(1, 2).reshape(len(s) * phases, -1)
        sums: Matrix = (weights @ self._by_services).reshape(len(s), phases, -1, order + 2).swapaxes(1, 2)
        sums = sums.reshape(len(s), order, order + 2)
        solved = arith.solve(arith.eye(order) - sums[..., :order], sums[..., order + column, None])
        return solved[..., 0] @ self.queue.idle / ages.rate

    @lazy
    def _inverted(self) -> Time:
        service = self.ages.service
        slowed = (service.d0 + self.queue.walk.decay * service.d1).astype(float)
        return InvertedTime(
            self.moment,
            self.arith,
            tail=lambda s: self._transform(s, 0),
            density=lambda s: self._transform(s, 1),
            at_zero=self.at_zero,
            positive=(self.ages.start * self.closing).sum() / self.ages.rate,
            decay=self.arith.number(max(-np.linalg.eigvals(slowed).real.max() * 0.9999, 0.0)),
            tol=self.queue.tol,
            tones=cycle_tones(service.d0 + service.d1, self.queue.tol),
        )

    @lazy
    def _formed(self) -> Time:
        return self.ages.time(self.queue.tol, is_wait=self.is_wait)

    def relay(self, function: str, *points: Vector) -> Any:
        try:
            return getattr(self._inverted, function)(*points)
        except AccuracyError:
            if self.ages.start.size > MAX_DENSE_ORDER or not self.arith.native:
                raise
        return getattr(self._formed, function)(*points)
