"""The level blocks of a Markovian queue whose classes share their laws.

The level is the number of jobs, and a state is (arrival phase, service phase); `orbit_blocks` has those of retrials.
The service phase of a law is the multiset of the phases of the jobs in service.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from sojourn.model.features import MARKOVIAN, SERVICE_PROCESS, Feature, unhandled
from sojourn.model.laws import Law
from sojourn.model.queue import Queue
from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import add_block
from sojourn.numerics.linalg import kron, kron_sum, off_diagonal, with_diagonal
from sojourn.numerics.multiset import Servers, multiset_count
from sojourn.numerics.sides import Side, Sides
from sojourn.numerics.streams import Phases

T = TypeVar("T")

HANDLES = MARKOVIAN | {
    Feature.CLASSES,
    Feature.SERVERS,
    Feature.SPEEDS,
    Feature.CAPACITY,
    Feature.SHARING,
    Feature.DELAY,
    Feature.PATIENCE,
    Feature.RETRIAL,
}
_AT_ONCE = frozenset({Feature.SERVERS, Feature.SHARING, Feature.DELAY})


def refusal(queue: Queue) -> str:
    """Why this queue has no blocks here; empty if it has."""
    features = queue.features
    if extra := features - HANDLES:
        return unhandled(extra)
    if queue.retrial and queue.discipline == "delay" and queue.capacity is None:
        return "needs a capacity for a delay station to have an orbit"
    if features & SERVICE_PROCESS and features & _AT_ONCE:
        return "handles a service process only on one server that takes jobs in order"
    return ""


def _is_law(queue: Queue) -> bool:
    return queue.features.isdisjoint(SERVICE_PROCESS)


def service_phases(service: Any, arith: Arith) -> Phases:
    """(α, S, s) of a law, or of a `map` of one phase, which is an exponential law."""
    if isinstance(service, Law):
        return service.phase_form(arith)
    stream = service.stream(arith)
    return Phases(arith.ones(1), stream.d0, stream.d1[0])


def in_service(queue: Queue, jobs: int) -> int:
    """How many of the jobs inside the station are being served."""
    return min(jobs, queue.servers) if queue.makes_wait else jobs


def service_size(queue: Queue, jobs: int) -> int:
    """The service phases with this many jobs inside the station."""
    service = queue.services[0]
    return multiset_count(in_service(queue, jobs), service.order) if _is_law(queue) else service.order


def states_below(queue: Queue, jobs: int) -> int:
    """The states with fewer than this many jobs inside."""
    service = queue.services[0]
    if not jobs or not _is_law(queue):
        return queue.arrival_order * jobs * service.order
    growing = in_service(queue, jobs - 1)
    level = multiset_count(growing, service.order)
    return queue.arrival_order * (multiset_count(growing, service.order + 1) + (jobs - 1 - growing) * level)


def level_size(queue: Queue, level: int) -> int:
    """The states of one level, in closed form. It never falls as the level rises."""
    return states_below(queue, queue.room + 1) if queue.retrial else queue.arrival_order * service_size(queue, level)


def state_count(queue: Queue, top: int) -> int:
    """The states of the levels 0 to `top`, in closed form."""
    return (top + 1) * level_size(queue, 0) if queue.retrial else states_below(queue, top + 1)


def top_level(queue: Queue) -> int | None:
    """The highest level; None if there is no limit."""
    if queue.retrial:
        return None
    return queue.capacity if isinstance(queue.capacity, int) else None


def max_up(queue: Queue) -> int:
    return max(source.max_batch for source in queue.sources)


def max_down(queue: Queue) -> int:
    return 1 if queue.retrial else queue.services[0].max_batch


def repeats_from(queue: Queue) -> int | None:
    """The first level from which all rows are the same, but for a capacity; None if they never are."""
    if queue.retrial:
        return 1 if queue.retrial.policy == "constant" and not queue.retrial.abandon_rate else None
    service = queue.services[0]
    if Feature.PATIENCE in queue.features or (queue.discipline == "delay" and queue.speeds is None):
        return None
    if not queue.makes_wait and service.order > 1:
        return None
    full = queue.servers + int(_is_law(queue) and service.order > 1)
    return max(full, service.max_batch, 0 if queue.speeds is None else len(queue.speeds))


class Blocks:
    """A queue's chain, level by level. Treat its matrices as read-only: levels share them.

    `top`, `repeats_from` and `max_up` are the values of the functions with those names.
    """

    def __init__(self, queue: Queue, arith: Arith) -> None:
        self.queue, self.arith, self.arrivals = queue, arith, queue.arrivals(arith)
        self.top, self.max_up = top_level(queue), len(self.arrivals.batches)

    @property
    def repeats_from(self) -> int | None:
        return repeats_from(self.queue)

    def size(self, level: int) -> int:
        return level_size(self.queue, level)

    def rates(self, level: int) -> dict[int, Matrix]:
        """The blocks out of a level by the jump in level, 0 always among them. Ignore that block's diagonal."""
        raise NotImplementedError

    def row(self, level: int) -> dict[int, Matrix]:
        """`rates` with the diagonal of the generator."""
        rates = self.rates(level)
        leaving = sum(block.sum(axis=1) for jump, block in rates.items() if jump)
        return {**rates, 0: with_diagonal(rates[0], leaving)}

    def jobs(self, level: int) -> Vector:
        """By state, the whole number of jobs present, those in orbit included."""
        raise NotImplementedError

    def queued(self, level: int) -> Vector:
        """By state, the whole number of jobs waiting or in orbit."""
        raise NotImplementedError

    def busy(self, level: int) -> Vector:
        """By state, the whole number of busy servers."""
        raise NotImplementedError

    def completions(self, level: int) -> Vector:
        """By state, the jobs completed per time unit."""
        raise NotImplementedError

    def start(self, jobs: int) -> tuple[int, Vector]:
        """The level and the law of the state with this many jobs, arrivals stationary and any service just begun."""
        raise NotImplementedError


class RoomBlocks(Blocks):
    """The level is the number of jobs inside the station; any orbit is left out.

    `law` replaces the queue's own service law. `top` may be lowered, to cut the chain off as a capacity would.
    """

    def __init__(self, queue: Queue, arith: Arith, law: Phases | None = None) -> None:
        super().__init__(queue, arith)
        self.service = queue.services[0]
        self.is_law = _is_law(queue)
        if self.is_law:
            self.servers = Servers(law or service_phases(self.service, arith), arith, min(queue.servers, 64))
        patience = queue.patience and queue.patience_of(queue.class_names[0])
        self.impatience = patience.job_rate(arith) if patience else 0
        self._full: Any = queue.servers if queue.makes_wait else math.inf
        self._alike = max(self._full + self.service.max_batch, 0 if queue.speeds is None else len(queue.speeds))
        self._is_steady = queue.speeds is None and queue.discipline != "ps"
        self._kept: dict[tuple[Any, ...], Any] = {}

    def size(self, level: int) -> int:
        return self.arrivals.order * self._service_size(min(level, self._full))

    def _service_size(self, serving: int) -> int:
        return self.servers.size(serving) if self.is_law else self.service.order

    def _shared(self, build: Callable[..., T], *key: Any) -> T:
        """Keeps what the levels with every server busy have in common."""
        if (found := self._kept.get(name := (build.__name__, *key))) is None:
            found = self._kept[name] = build(*key)
        return found

    def spread(self, service: Matrix) -> Matrix:
        """A matrix over service phases as one over states."""
        return service if self.arrivals.order == 1 else kron(self.arith.eye(self.arrivals.order), service)

    def begun(self, jobs: int, more: int) -> Matrix:
        """The law of the service phase after `more` jobs join `jobs`."""
        before, after = min(jobs, self._full), min(jobs + more, self._full)
        if before == after or not self.is_law:
            return self._shared(self.arith.eye, self._service_size(before))
        return reduce(np.dot, map(self.servers.starts, range(before, after)))

    def arriving(self, jobs: int, batch: int, admitted: int) -> Matrix:
        """The rates of batches of this size, of which `admitted` jobs come in."""
        if jobs >= self._full or not self.is_law:
            return self._shared(self._joining_line, batch)
        return self.joined(self.arrivals.batches[batch - 1], jobs, admitted)

    def joined(self, moves: Matrix, jobs: int, more: int) -> Matrix:
        """These moves of the arrival phase, while `more` jobs join `jobs`."""
        is_one_start = more == 1 and jobs < self._full and self.is_law
        return self.servers.starts(jobs, moves) if is_one_start else kron(moves, self.begun(jobs, more))

    def _joining_line(self, batch: int) -> Matrix:
        return kron(self.arrivals.batches[batch - 1], self.arith.eye(self._service_size(self._full)))

    def pace(self, jobs: int) -> Any:
        """The speed of each job in service."""
        return 1 if self._is_steady or not jobs else self.queue.speed(jobs, self.arith) / min(jobs, self._full)

    def _local(self, serving: int, pace: Any) -> Matrix:
        if self.is_law:
            return self.servers.moves(serving, self.arrivals.d0, pace)
        stream = self.service.stream(self.arith)
        idle = stream.d0 + stream.d1 if self.queue.idle_service == "running" else stream.d0 * 0
        return kron_sum(self.arrivals.d0, off_diagonal(stream.d0 if serving else idle) * pace, self.arith)

    def _completing(self, waiting: int, pace: Any) -> dict[int, Matrix]:
        """With every server busy."""
        if self.is_law and waiting:
            return {-1: self.spread(self.servers.restarts(self._full) * pace)}
        if self.is_law:
            return {-1: self.servers.ends(self._full, self.arrivals.order, pace)}
        blocks: dict[int, Matrix] = {}
        for batch, rates in enumerate(self.service.stream(self.arith).batches, 1):
            add_block(blocks, -min(batch, 1 + waiting), self.spread(rates * pace))
        return blocks

    def completing(self, jobs: int) -> dict[int, Matrix]:
        """The rates of completions by the jump in level."""
        if jobs >= self._full:
            return self._shared(self._completing, min(jobs - self._full, self.service.max_batch), self.pace(jobs))
        return {-1: self.servers.ends(jobs, self.arrivals.order, self.pace(jobs))} if jobs else {}

    def without_arrivals(self, jobs: int) -> dict[int, Matrix]:
        """The part of `rates` that brings no job."""
        blocks = self._serving(jobs) if jobs < self._alike else self._crowded.copy()
        if self.impatience and jobs > self._full:
            add_block(
                blocks, -1, self._shared(self.arith.eye, len(blocks[0])) * (self.impatience * (jobs - self._full))
            )
        return blocks

    @lazy
    def _crowded(self) -> dict[int, Matrix]:
        return self._serving(self._alike)

    def _serving(self, jobs: int) -> dict[int, Matrix]:
        pace = self.pace(jobs)
        local = self._local(jobs, pace) if jobs < self._full else self._shared(self._local, self._full, pace)
        return {0: local, **self.completing(jobs)}

    def rates(self, level: int) -> dict[int, Matrix]:
        if level >= self._alike and not self.impatience and (self.top is None or level + self.max_up <= self.top):
            return self._repeating.copy()
        return self._rates(level)

    @lazy
    def _repeating(self) -> dict[int, Matrix]:
        return self._rates(self._alike)

    def _rates(self, level: int) -> dict[int, Matrix]:
        blocks = self.without_arrivals(level)
        for batch in range(1, self.max_up + 1):
            if self.top is None or level + batch <= self.top:
                blocks[batch] = self.arriving(level, batch, batch)
            else:
                add_block(blocks, self.top - level, self.arriving(level, batch, self.top - level))
        return blocks

    def sides(self, jobs: int) -> Sides:
        """The row of a level with jobs waiting for a law, and none in batches, as its arrivals and its service."""
        pace, serving, (initial, generator, exits) = self.pace(jobs), min(jobs, self._full), self.servers.law
        ending = self.servers.restarts(serving) * pace
        service = Side(with_diagonal(self.servers.moves(serving, pace=pace), ending.sum(axis=1)), ending)
        server = Side(generator * pace, np.outer(exits * pace, initial))
        return Sides(Side(self.arrivals.d0, self.arrivals.d1), service, server, serving)

    def jobs(self, level: int) -> Vector:
        return np.full(self.size(level), level)

    def queued(self, level: int) -> Vector:
        return np.full(self.size(level), level - in_service(self.queue, level))

    def busy(self, level: int) -> Vector:
        return np.full(self.size(level), self.queue.busy(level))

    def completions(self, level: int) -> Vector:
        counted = (-jump * block.sum(axis=1) for jump, block in self.completing(level).items())
        return sum(counted, start=self.arith.zeros(self.size(level)))

    def start(self, jobs: int) -> tuple[int, Vector]:
        if self.is_law:
            phase = reduce(np.matmul, map(self.servers.starts, range(in_service(self.queue, jobs))), self.arith.ones(1))
        else:
            stream = self.service.stream(self.arith)
            phase = stream.phase @ stream.d1
        return jobs, kron(self.arrivals.phase, phase / phase.sum())
