"""One server with unlimited room, between two batch Markovian processes, in continuous time or in slots."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from operator import add

import numpy as np

from sojourn.numerics import qbd, skip_free
from sojourn.numerics.ages import Ages
from sojourn.numerics.arith import Matrix, Number, SingularError, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, kron_sum, row_sums
from sojourn.numerics.markov import stationary
from sojourn.numerics.recurrence import Recurrence, RecurrentCount
from sojourn.numerics.sides import Side, Sides
from sojourn.numerics.streams import Stream


def _krons(left: Matrix, right: Matrix) -> Matrix:
    """The Kronecker products of two stacks of matrices, one of which may have a single member."""
    order = left.shape[1] * right.shape[1]
    return (left[:, :, None, :, None] * right[:, None, :, None, :]).reshape(-1, order, order)


def _from_each(blocks: Sequence[Matrix] | Matrix) -> list[Matrix]:
    """The sums from each block to the last."""
    return list(accumulate(blocks[::-1]))[::-1]


def walk_blocks(arrivals: Stream, service: Stream, *, is_slotted: bool) -> tuple[Matrix, Matrix, Matrix]:
    """The blocks down, local and up of the number of jobs while the server is never short of them."""
    arith = arrivals.arith
    if not is_slotted:
        downs = _krons(arith.eye(arrivals.order)[None], np.array(service.batches))
        ups = _krons(np.array(arrivals.batches), arith.eye(service.order)[None])
        return downs, kron_sum(arrivals.d0, service.d0, arith), ups
    arriving, deepest = np.array([arrivals.d0, *arrivals.batches]), len(service.batches)
    by_jump = arith.zeros((deepest + len(arriving), *[arrivals.order * service.order] * 2))
    for size, completions in enumerate([service.d0, *service.batches]):
        by_jump[deepest - size : deepest - size + len(arriving)] += _krons(arriving, completions[None])
    return by_jump[:deepest][::-1], by_jump[deepest], by_jump[deepest + 1 :]


class BatchQueue:
    """The steady state of a stable BMAP/BMAP/1 queue. A phase is (arrival phase, service phase).

    The number of jobs is a walk held at 0. In slots that is true between service and arrivals, so `idle` and `walk`
    describe that instant, and `jobs` adds the arrivals. `is_running` keeps the service phase moving at 0.
    """

    def __init__(self, arrivals: Stream, service: Stream, tol: float, *, is_running: bool, is_slotted: bool) -> None:
        self.arrivals, self.service, self.tol, self.is_slotted = arrivals, service, tol, is_slotted
        self.arith, self.is_running = arrivals.arith, is_running

    @lazy
    def factors(self) -> skip_free.Factors:
        blocks = walk_blocks(self.arrivals, self.service, is_slotted=self.is_slotted)
        return skip_free.factorize(*blocks, self.arith, self._sides, self.tol)

    def _sides(self) -> Sides:
        arrivals, service = (Side(stream.d0, stream.d1) for stream in (self.arrivals, self.service))
        return Sides(arrivals, service, service, is_slotted=self.is_slotted)

    @lazy
    def walk(self) -> Recurrence:
        return Recurrence(self.factors.rises, self.arith)

    @lazy
    def idle(self) -> Vector:
        return self._at_zero(self._watched_at_zero())

    @lazy
    def first(self) -> Vector:
        return self.idle.dot(self.walk.row)

    @lazy
    def error(self) -> float:
        return self.factors.moment_error(self.idle.dot(self.walk.rise), self.walk.total)

    def _watched_at_zero(self) -> Matrix:
        arrivals, service, arith, is_running = self.arrivals, self.service, self.arith, self.is_running
        if not self.is_slotted:
            resting = service.d0 + service.d1 if is_running else service.d0 * 0
            moves = kron_sum(arrivals.d0, resting, arith)
        else:
            moves = kron(arrivals.d0, service.d0 + service.d1 if is_running else arith.eye(service.order))
            for batch, enough in zip(arrivals.batches, _from_each(service.batches), strict=False):
                moves += kron(batch, enough)
        for climb, fall in zip(self.factors.climbs, _from_each(self.factors.falls), strict=False):
            moves += climb.dot(fall)
        return moves

    def _at_zero(self, moves: Matrix) -> Vector:
        try:
            laws = [(1, stationary(moves, self.arith))]
        except SingularError:
            # Periodic processes can lock into step in several ways. Each counts as often as an empty start leads to it.
            begun = self.service.phase @ self.service.d1
            laws = qbd.limit_laws(moves, kron(self.arrivals.phase, begun / begun.sum()), self.arith)
        weights = row_sums(self.walk.total)
        return reduce(add, [law * (share / law.dot(weights)) for share, law in laws])

    def _levels(self, count: int) -> Matrix:
        """The probabilities by phase of the walk's levels below `count`."""
        return np.concatenate([self.idle[None], self.walk.blocks(self.first, count - 1)])

    def _with_arrivals(self, walked: Callable[[int], Vector], level: int) -> Vector:
        """Phases by the number of jobs, from those by the level of the walk."""
        if not self.is_slotted:
            return walked(level)
        moves = enumerate([self.arrivals.d0, *self.arrivals.batches])
        return np.sum([d.T @ walked(level - size).reshape(len(d), -1) for size, d in moves], axis=0).reshape(-1)

    def _state(self, level: int) -> Vector:
        return self.walk.states(self.first, np.array([level - 1]))[0]

    def level(self, jobs: int) -> Vector:
        """The probabilities by phase of this many jobs."""
        lowest = max(jobs - self.walk.length * self.is_slotted, 1)
        window = self.walk.blocks(self._state(lowest), max(jobs - lowest + 1, 1))
        return self._with_arrivals(lambda n: window[n - lowest] if n > 0 else self.idle * (n == 0), jobs)

    def from_level(self, jobs: int) -> Vector:
        """The probabilities by phase of this many jobs or more."""
        walk = self.walk

        def walked(level: int) -> Vector:
            earned = self._state(level).reshape(-1, walk.order).sum(axis=0) if level > 0 else self.idle
            return earned @ walk.total

        return self._with_arrivals(walked, jobs)

    @lazy
    def jobs(self) -> RecurrentCount:
        walk = self.walk
        if not self.is_slotted:
            return RecurrentCount(self.idle.sum(keepdims=True), self.first, walk, self.tol)
        moves = np.concatenate([self.arrivals.d0, *self.arrivals.batches])
        sizes = row_sums(moves).repeat(self.service.order).reshape(-1, walk.order)
        levels, closing = self._levels(len(sizes)), self.arith.zeros(walk.size)
        head = [levels[: n + 1].ravel().dot(sizes[n::-1].ravel()) for n in range(len(sizes))]
        for chances in sizes:
            closing = walk.back(closing)
            closing[: walk.order] += chances
        return RecurrentCount(np.array(head), self.first, walk, self.tol, closing)

    @lazy
    def queued(self) -> RecurrentCount:
        return self.jobs.excess(1)

    def busy(self) -> Number:
        return self.jobs.sf(np.zeros(1, dtype=np.int64))[0]

    def ages(self, job_class: int | None = None) -> Ages:
        """The ages of one class, or of all jobs."""
        arrivals, arith = self.arrivals, self.arith
        marks = np.array(arrivals.batches)[None]
        if job_class is not None:
            marks = arith.zeros((2, *marks.shape[1:]))
            for index, mark in enumerate(arrivals.marks):
                marks[int(index != job_class), : len(mark)] += mark
        start = marks.swapaxes(2, 3) @ self.idle.reshape(arrivals.order, -1)
        return Ages(marks, start.reshape(*marks.shape[:2], -1), self.service, self.factors, is_slotted=self.is_slotted)
