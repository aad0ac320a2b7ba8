"""One slotted queue. A single server with unlimited room is a `BatchQueue`; the rest are solved level by level."""

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.model.slot_blocks import SlotBlocks
from sojourn.numerics import banded
from sojourn.numerics.ages import MAX_DENSE_ORDER, Ages
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.batch_queue import BatchQueue
from sojourn.numerics.distributions import Count, Table, Unavailable, tail_sums
from sojourn.numerics.lazy import lazy
from sojourn.numerics.recurrence import RecurrentCount, absorbing, slots_until_exit
from sojourn.numerics.shapes import DeferredCount
from sojourn.result import Solution
from sojourn.result.batch_readings import batch_details, batch_readings, factor_details, level_reader
from sojourn.result.solution import Readings
from sojourn_slotted import is_clockwork
from sojourn_slotted.mixing import mixed_jobs

Form = tuple[Vector, Matrix, Vector, Vector]
"""Initial, moves, closing and exits of a time in slots: P(X > k) = initial · movesᵏ · closing."""


def analyze(model: Queue, options: Options) -> Solution:
    arith = options.arith
    if is_clockwork(model):
        return _clockwork(model, arith)
    if model.servers == 1 and model.capacity is None:
        service, is_running = model.services[0].stream(arith), model.idle_service == "running"
        queue = BatchQueue(model.arrivals(arith), service, options.tol, is_running=is_running, is_slotted=True)
        if found := mixed_jobs(queue.arrivals, service, options.tol, is_running=is_running):
            vars(queue).update(jobs=found[0], error=found[1])  # the ladder factors now wait until a time needs them
        return Solution(batch_readings(queue), queue.error, batch_details(queue))
    station = Station(SlotBlocks(model, arith), options.tol)
    return Solution(station.readings(), station.levels.error, station.details())


def _clockwork(model: Queue, arith: Arith) -> Solution:
    constants = {"jobs": model.servers, "queued": 0, "waiting_time": 0, "sojourn_time": model.services[0].order}
    readings: Readings = {name: Table(arith.ones(1), arith, value) for name, value in constants.items()}
    readings |= {"throughput": arith.one / model.sources[0].order, "utilization": arith.one}
    return Solution(readings | {"wait_probability": arith.zero, "loss_probability": arith.zero}, 0.0)


def steady_levels(blocks: SlotBlocks) -> banded.SteadyLevels:
    if blocks.top is None:
        return banded.repeating_levels(blocks.rates, blocks.repeats_from, blocks.arith, blocks.start())
    return banded.finite_levels(blocks.rates, blocks.top, blocks.max_up, blocks.arith, blocks.start())


class Station:
    """A queue with several servers or a capacity."""

    def __init__(self, blocks: SlotBlocks, tol: float) -> None:
        self.blocks, self.tol, self.arith, self.servers = blocks, tol, blocks.arith, blocks.servers
        self.levels = steady_levels(blocks)

    def details(self) -> Readings:
        beyond = self.levels.beyond
        details = {"levels": self.levels.vectors, "level": lambda: level_reader(self.levels.vector)}
        return details | (factor_details(beyond) if beyond else {})

    def readings(self) -> Readings:
        def by_little(count: Count, *, is_wait: bool) -> Count:
            return DeferredCount(count.moment(1) / self.throughput, lambda: self._time(is_wait=is_wait), self.arith)

        return {
            "jobs": lambda: self.jobs,
            "queued": lambda: self.queued,
            "waiting_time": lambda: by_little(self.queued, is_wait=True),
            "sojourn_time": lambda: by_little(self.jobs, is_wait=False),
            "throughput": lambda: self.throughput,
            "utilization": lambda: self.jobs.sf(np.arange(self.servers)).sum() / self.servers,
            "loss_probability": self._loss,
            "wait_probability": lambda: self._waiting_rate / self.throughput,
        }

    @lazy
    def jobs(self) -> Count:
        return self.levels.law(self.tol)

    @lazy
    def queued(self) -> Count:
        if isinstance(self.jobs, RecurrentCount):
            return self.jobs.excess(self.servers)
        masses, kept = self.levels.masses(), self.servers + 1
        return Table(np.concatenate([masses[:kept].sum(keepdims=True), masses[kept:]]), self.arith)

    @lazy
    def _found(self) -> list[Matrix]:
        """What arrivals find, by the jobs that the slot's service leaves: a matrix by arrival and service phase.

        With unlimited room, only as far as nobody is waiting.
        """
        blocks, order = self.blocks, self.blocks.arrivals.order
        highest = self.servers if blocks.top is None else blocks.top
        found = [self.levels.vectors[left].reshape(order, -1) * 0 for left in range(highest + 1)]
        for jobs, vector in enumerate(self.levels.vectors):
            for done, moves in enumerate(blocks.serving(jobs)):
                if jobs - done <= highest:
                    found[jobs - done] += vector.reshape(order, -1) @ moves
        return found

    @lazy
    def _at_least(self) -> Matrix:
        """By k and arrival phase, the probability of more than k arrivals."""
        return tail_sums(np.array(self.blocks.arrivals.batches).sum(axis=2))

    @lazy
    def _offered(self) -> Vector:
        """The rate of jobs by the number that they find ahead of them, lost jobs included."""
        chances = np.array([found.sum(axis=1) for found in self._found]) @ self._at_least.T
        offered = self.arith.zeros(sum(chances.shape))
        for ahead, column in enumerate(chances.T):
            offered[ahead : ahead + len(column)] += column
        return offered

    @lazy
    def throughput(self) -> Number:
        return self.blocks.arrivals.rate if self.blocks.top is None else self._offered[: self.blocks.top].sum()

    def _loss(self) -> Number:
        top = self.blocks.top
        return self.arith.zero if top is None else self._offered[top:].sum() / self.blocks.arrivals.rate

    @lazy
    def _waiting_rate(self) -> Number:
        if self.blocks.top is None:
            return self._ages.rate
        return sum(self._offered[self.servers : self.blocks.top], start=self.arith.zero)

    @lazy
    def _ages(self) -> Ages:
        """The waiting room is a queue of its own, whose server is the crowd of busy servers."""
        blocks, beyond = self.blocks, self.levels.beyond
        assert beyond is not None
        start = self.arith.zeros((1, blocks.max_up, beyond.walk.order))
        for left, found in enumerate(self._found):
            free, filled = self.servers - left, found @ blocks.joined(left, self.servers)
            for waiting, batch in enumerate(blocks.arrivals.batches[free:]):
                start[0, waiting] += (batch.T @ filled).reshape(-1)
        marks = np.array(blocks.arrivals.batches)[None]
        return Ages(marks, start, blocks.crowded(), beyond.factors, is_slotted=True)

    def _countdown(self, free: int) -> Form:
        """With a capacity: a job that finds `free` others or more counts the completions that it still needs."""
        blocks, arith, crowded = self.blocks, self.arith, self.blocks.crowded()
        assert blocks.top is not None
        initial = arith.zeros((blocks.top + blocks.max_up + 1, crowded.order))
        for left, found in enumerate(self._found):
            initial[left : left + blocks.max_up] += self._at_least @ found @ blocks.joined(left, self.servers)
        initial = initial[free : blocks.top]
        places = int(np.flatnonzero(initial.any(axis=1)).max(initial=0)) + 1
        if places * crowded.order > MAX_DENSE_ORDER:
            raise Unavailable(f"its limit is {MAX_DENSE_ORDER:,} places x service phases")
        moves, exits = arith.zeros((places, crowded.order) * 2), arith.zeros((places, crowded.order))
        for done, block in enumerate([crowded.d0, *crowded.batches]):
            needed = np.arange(done, places)
            moves[needed, :, needed - done] = block
            exits[:done] += block.sum(axis=1)
        flat = initial[:places].reshape(-1) / self.throughput
        return flat, moves.reshape(len(flat), -1), arith.ones(len(flat)), exits.reshape(-1)

    def _wait(self) -> Form:
        if not self._waiting_rate:
            return self.arith.zeros(0), self.arith.zeros((0, 0)), self.arith.zeros(0), self.arith.zeros(0)
        if self.blocks.top is not None:
            return self._countdown(self.servers)
        initial, moves, closing, exits, _ = self._ages.form(is_wait=False)
        return initial * (self._waiting_rate / self.throughput), moves, closing, exits

    def _then_served(self, at_once: Number) -> Form:
        """The wait, followed by a service of the job's own."""
        (initial, moves, closing, exits), law, arith = self._wait(), self.blocks.law, self.arith
        never = arith.zeros((len(law.exits), len(exits)))
        return (
            np.concatenate([initial, at_once * law.initial]),
            np.block([[moves, exits[:, None] * law.initial], [never, law.generator]]),
            np.concatenate([closing, arith.ones(len(law.exits))]),
            np.concatenate([exits * 0, law.exits]),
        )

    def _time(self, *, is_wait: bool) -> Count:
        arith, at_once = self.arith, self._offered[: self.servers].sum() / self.throughput
        if is_wait and not self._waiting_rate:
            return Table(arith.ones(1), arith)
        initial, moves, closing, exits = (
            self._wait() if is_wait else self._countdown(0) if self.servers == 1 else self._then_served(at_once)
        )
        return slots_until_exit(initial, absorbing(moves, closing, exits, arith), exits, at_once * is_wait, self.tol)
