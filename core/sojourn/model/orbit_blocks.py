"""The blocks of a retrial queue: the level is the orbit, and a state is (jobs inside, arrival phase, service phase)."""

from collections.abc import Callable, Iterator
from itertools import accumulate

import numpy as np

from sojourn.model.blocks import Blocks, RoomBlocks
from sojourn.model.queue import Queue
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.entries import Entries
from sojourn.numerics.lazy import lazy


def queue_blocks(queue: Queue, arith: Arith) -> Blocks:
    """The blocks of a queue for which `blocks.refusal` is empty, stable or not. Call it with `arith` active."""
    return OrbitBlocks(queue, arith) if queue.retrial else RoomBlocks(queue, arith)


def thresholds(queue: Queue) -> tuple[int, ...]:
    """The most jobs inside at which a retrial succeeds: one number, or one for each arrival phase."""
    assert queue.retrial is not None
    given = queue.retrial.threshold
    return given if isinstance(given, tuple) else (queue.room - 1 if given is None else given,)


class OrbitBlocks(Blocks):
    """`offsets[n]` is the first of the `states` with n jobs inside.

    A level is banded in the jobs inside. `moves` and `success` give it by parts, and the entries give it whole in
    memory that is linear in the servers; `fixed`, `successes` and `rates` are dense.
    """

    def __init__(self, queue: Queue, arith: Arith) -> None:
        super().__init__(queue, arith)
        assert queue.retrial is not None
        self.retrial, self.room = queue.retrial, RoomBlocks(queue, arith)
        self._starts = list(accumulate(map(self.room.size, range(queue.room + 1)), initial=0))
        self.offsets, self.states = np.array(self._starts), range(self._starts[-1])
        self._thresholds = thresholds(queue)
        self.open_below = max(self._thresholds) + 1
        """With this many jobs inside or more, every retrial fails."""
        self.rate, self.abandon_rate, self.balk = map(
            arith.number, (self.retrial.rate, self.retrial.abandon_rate, self.retrial.balk)
        )

    def part(self, inside: int) -> slice:
        """The states with this many jobs inside."""
        return slice(self._starts[inside], self._starts[inside + 1])

    def moves(self, inside: int) -> Iterator[tuple[int, int, Matrix]]:
        """What is the same at every level: the jobs that join the orbit, the jobs inside after, and the rates."""
        for jump, block in self.room.without_arrivals(inside).items():
            yield 0, inside + jump, block
        for batch in range(1, self.max_up + 1):
            admitted = min(batch, self.queue.room - inside)
            block = self.room.arriving(inside, batch, admitted)
            if admitted < batch:
                yield batch - admitted, inside + admitted, block * (1 - self.balk)
                block = block * self.balk
            yield 0, inside + admitted, block

    @lazy
    def _passing(self) -> Matrix:
        """By jobs inside and arrival phase, 1 if a retrial succeeds."""
        inside = np.arange(self.queue.room + 1)[:, None]
        return self.arith.array((inside <= np.broadcast_to(self._thresholds, self.arrivals.order)).astype(int))

    @lazy
    def is_open(self) -> Vector:
        """By state, 1 if a retrial succeeds."""
        return self._passing.repeat((np.diff(self.offsets) // self.arrivals.order).repeat(self.arrivals.order))

    def success(self, inside: int) -> Matrix:
        """Where one retrial takes the states with fewer than `open_below` jobs inside. A row is 0 where it fails."""
        return self.room.joined(np.diag(self._passing[inside]), inside, 1)

    @lazy
    def fixed_entries(self) -> list[Entries]:
        """The `moves` by the jump in level."""
        by_jump: list[list[tuple[int, int, Matrix]]] = [[] for _ in range(self.max_up + 1)]
        for inside, start in enumerate(self._starts[:-1]):
            for jump, after, block in self.moves(inside):
                by_jump[jump].append((start, self._starts[after], block))
        return list(map(Entries.of, by_jump))

    @lazy
    def success_entries(self) -> Entries:
        starts = self._starts
        return Entries.of([(starts[n], starts[n + 1], self.success(n)) for n in range(self.open_below)])

    @lazy
    def fixed(self) -> dict[int, Matrix]:
        return {jump: own.dense(self.states, self.states, self.arith) for jump, own in enumerate(self.fixed_entries)}

    @lazy
    def successes(self) -> Matrix:
        return self.success_entries.dense(self.states, self.states, self.arith)

    def retrying(self, level: int) -> Number:
        """The rate of retrials from an orbit of this size."""
        return self.rate * (level if self.retrial.policy == "linear" else min(level, 1))

    def rates(self, level: int) -> dict[int, Matrix]:
        if not level:
            return dict(self.fixed)
        down = self.successes * self.retrying(level)
        down.flat[:: len(down) + 1] = self.abandon_rate * level
        return {-1: down, **self.fixed}

    def _by_state(self, read: Callable[[int], Vector]) -> Vector:
        return np.concatenate([read(inside) for inside in range(self.queue.room + 1)])

    @lazy
    def _readings(self) -> list[Vector]:
        room = self.room
        return [self._by_state(read) for read in (room.jobs, room.queued, room.busy, room.completions)]

    def jobs(self, level: int) -> Vector:
        return self._readings[0] + level

    def queued(self, level: int) -> Vector:
        return self._readings[1] + level

    def busy(self, level: int) -> Vector:
        return self._readings[2]

    def completions(self, level: int) -> Vector:
        return self._readings[3]

    def start(self, jobs: int) -> tuple[int, Vector]:
        inside, state = min(jobs, self.queue.room), self.arith.zeros(len(self.states))
        state[self.part(inside)] = self.room.start(inside)[1]
        return jobs - inside, state
