"""The level blocks of a slotted queue of one class. The level is the number of jobs between slots.

In each slot the jobs in service advance, those that complete leave, and then the arrivals come in as far as they fit.
A state is (arrival phase, service phase); with several servers the service phase is a multiset.
"""

from functools import cache, reduce

import numpy as np

from sojourn.model.blocks import service_phases
from sojourn.model.features import MARKOVIAN, SERVICE_PROCESS, Feature, unhandled
from sojourn.model.queue import Queue
from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import add_block
from sojourn.numerics.linalg import kron
from sojourn.numerics.multiset import Servers, multiset_count
from sojourn.numerics.streams import Phases, Stream

HANDLES = MARKOVIAN | {Feature.SLOTS, Feature.SERVERS, Feature.CAPACITY}


def refusal(queue: Queue) -> str:
    """Why this slotted queue has no blocks here; empty if it has."""
    if extra := queue.features - HANDLES:
        return f"{unhandled(extra)} in slotted time"
    if queue.servers > 1 and not queue.features.isdisjoint(SERVICE_PROCESS):
        return "handles a service process only on one server"
    return ""


def service_size(queue: Queue) -> int:
    """The service phases when every server is busy."""
    return multiset_count(queue.servers, queue.services[0].order)


def max_down(queue: Queue) -> int:
    return queue.servers * queue.services[0].max_batch


def repeats_from(queue: Queue) -> int:
    """The first level from which all rows are the same, but for a capacity."""
    return 2 * queue.servers if queue.servers > 1 else max_down(queue)


class SlotBlocks:
    """The chain of a queue for which `refusal` is empty. Call it with `arith` active; its matrices are read-only."""

    def __init__(self, queue: Queue, arith: Arith) -> None:
        self.queue, self.arith, self.servers = queue, arith, queue.servers
        self.arrivals, self.service = queue.arrivals(arith), queue.services[0].stream(arith)
        self.arriving = [self.arrivals.d0, *self.arrivals.batches]
        self.top = queue.capacity if isinstance(queue.capacity, int) else None
        self.repeats_from, self.max_up = repeats_from(queue), len(self.arrivals.batches)
        self.filled, self._serving, self._rates = cache(self._filled), cache(self._served), cache(self._unlimited_rates)

    @lazy
    def law(self) -> Phases:
        """The service law of each of several servers."""
        return service_phases(self.queue.services[0], self.arith)

    @lazy
    def _multisets(self) -> Servers:
        return Servers(self.law, self.arith, self.servers)

    def _filled(self, before: int, after: int) -> Matrix:
        """The law of the service phase as the busy servers rise from `before` to `after`."""
        if self.servers == 1 or before == after:
            return self.arith.eye(self.service.order if self.servers == 1 else self._multisets.size(before))
        return self.filled(before, after - 1) @ self._multisets.starts(after - 1)

    @lazy
    def _completions(self) -> list[list[Matrix]]:
        """By busy servers and by how many of them complete in a slot, the moves of the others.

        They are built up one server at a time: any one is picked, and the rest move as one server fewer do.
        """
        arith, (_, moves, exits) = self.arith, self.law
        rows = zip(moves, arith.eye(len(moves)), strict=True)
        by_phase = [Servers(Phases(row, moves, picked), arith, self.servers) for row, picked in rows]
        stays = [[servers.starts(busy) for busy in range(self.servers)] for servers in by_phase]
        found = [[arith.eye(1)]]
        for busy in range(1, self.servers + 1):
            blocks: dict[int, Matrix] = {}
            for servers, joins, chance in zip(by_phase, stays, exits, strict=True):
                pick = servers.ends(busy) / busy
                for done, others in enumerate(found[-1]):
                    moved = pick @ others
                    add_block(blocks, done, moved @ joins[busy - 1 - done])
                    add_block(blocks, done + 1, moved * chance)
            found.append([blocks[done] for done in range(busy + 1)])
        return found

    def serving(self, jobs: int) -> list[Matrix]:
        """By the jobs that leave in a slot, the moves of the service phase, with waiting jobs taken into service."""
        return self._serving(min(jobs, self.repeats_from))

    def _served(self, jobs: int) -> list[Matrix]:
        if self.servers > 1:
            busy = min(jobs, self.servers)
            pairs = enumerate(self._completions[busy])
            return [block @ self.filled(busy - done, min(jobs - done, self.servers)) for done, block in pairs]
        blocks = [self.service.d0, *self.service.batches]
        if not jobs and self.queue.idle_service != "running":
            return [self.arith.eye(self.service.order)]
        return [*blocks[:jobs], reduce(np.add, blocks[jobs:])]

    def joined(self, jobs: int, more: int) -> Matrix:
        """The law of the service phase after `more` jobs join `jobs`."""
        return self.filled(min(jobs, self.servers), min(jobs + more, self.servers))

    def rates(self, level: int) -> dict[int, Matrix]:
        """The probabilities out of a level by jump. A jump past the capacity is to land on it, in the same phase."""
        return self._rates(min(level, self.repeats_from))

    def _unlimited_rates(self, level: int) -> dict[int, Matrix]:
        blocks: dict[int, Matrix] = {}
        for done, served in enumerate(self.serving(level)):
            for size, arriving in enumerate(self.arriving):
                moved = served if level - done >= self.servers else served @ self.joined(level - done, size)
                add_block(blocks, size - done, kron(arriving, moved))
        return blocks

    def crowded(self) -> Stream:
        """The completions while jobs are waiting, as one batch process."""
        none, *some = self.serving(self.repeats_from)
        return Stream(none, [some], self.arith)

    def start(self) -> Vector:
        """The law of the phase of an empty queue at the start."""
        begun = self.service.phase @ self.service.d1 if self.servers == 1 else self.arith.ones(1)
        return kron(self.arrivals.phase, begun / begun.sum())
