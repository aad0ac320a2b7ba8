"""Markovian arrivals and phase-type service: the level is the number of jobs, the phase a multiset."""

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import MAX_BYTES, Options
from sojourn.model import Queue
from sojourn.model.blocks import RoomBlocks
from sojourn.numerics import short_chain
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Table
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import Levels, Row, repeating_levels, stationary_levels
from sojourn.numerics.linalg import kron, with_diagonal
from sojourn.numerics.markov import geometric_sum, occupancy
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.streams import Phases
from sojourn.numerics.truncation import Cut, DeepeningCount, Deepest, cut_mass, moment_error, next_cut
from sojourn.result.admission import Split
from sojourn.result.solution import Readings
from sojourn_ldqbd.levelled import Levelled, beyond_servers
from sojourn_ldqbd.plan import MAX_SECONDS, elimination, first_cut
from sojourn_ldqbd.steady import Crowd
from sojourn_ldqbd.tagged import places


class Phased(Levelled):
    def __init__(self, queue: Queue, options: Options, crowd: Crowd | None = None, law: Phases | None = None) -> None:
        super().__init__(queue, options, crowd)
        self.law, self._within = law, Deepest(self.solve_levels)
        self._intermediates: Readings = {}
        self.error = 0.0
        self._counted: tuple[Cut, Cut] | None = None
        self.cut = self._within(self.tol / 1e3)
        if self.cut.above or self.cut.below:
            self._deepen()
        levels: Levels = self.cut.value
        self.error += levels.error + self.arith.eps * (16 + 2 * len(levels.vectors) + 2 * len(levels.vectors[-1]))

    def _deepen(self) -> None:
        """Moves the cuts out until the second moments hold, those of a queue that is seldom there included."""
        counts = [(self.jobs, self._cut_jobs), (self.queued, self._cut_queued)][: 1 + self.waits]
        for count, _ in counts:
            assert isinstance(count, DeepeningCount)
            count.for_moments(2)
        self.cut = self._within(1)
        self.error += max(moment_error(cut(1), 2) for _, cut in counts)
        self._intermediates["dropped_mass"] = self.cut.above + self.cut.below

    def levels(self, missing: float) -> Cut:
        return self._within(missing)

    def solve_levels(self, missing: float) -> Cut:
        blocks = self.blocks
        if self.top is not None:
            return Cut(stationary_levels(blocks.rates, self.top, self.arith, max_up=blocks.max_up, tol=self.tol))
        if self.queue.makes_wait or (
            blocks.servers.phases == 1 and (self.queue.discipline == "ps" or self.queue.speeds is not None)
        ):
            return Cut(self._with_tail())
        return self.cut_off(missing, self._within.best, self.every_state, 8 if blocks.servers.phases == 1 else 2)

    def _with_tail(self) -> Levels:
        blocks, queue = self.blocks, self.queue
        top = max(queue.servers, 0 if queue.speeds is None else len(queue.speeds) - 1)
        found = repeating_levels(blocks.rates, top, self.arith, tol=self.tol, sides=lambda: blocks.sides(top + 1))
        self.descent, self.error, self._intermediates = found.descent, found.error, found.details()
        self._intermediates["drift"] = lambda: sum(self.rates) - queue.speed(top + 1, self.arith) / self.mean_work
        return found.levels

    def cut_off(self, missing: float, known: Cut | None, solve: Callable[[int], Levels], growth: int) -> Cut:
        """Every job is in service, so the levels never become alike. `solve` takes a cut that acts as a capacity."""
        if self.arith.rational:
            self.arith.exp(self.arith.one)  # refuses
        top = len(known.value.vectors) - 1 if known else first_cut(self.queue)
        if known and known.above > missing:
            top = next_cut(known.value.masses(), missing, growth)
        while True:
            levels = solve(top)
            if (above := abs(cut_mass(masses := levels.masses()))) <= missing:
                return Cut(levels, above)
            top = next_cut(masses, missing, growth)

    def every_state(self, top: int) -> Levels:
        blocks = RoomBlocks(self.queue, self.arith, self.law)
        seconds, needed = elimination(self.queue, top, blocks.servers.phases)
        if needed > MAX_BYTES or seconds > MAX_SECONDS / (1 if self.arith.native else 5000):
            raise AccuracyError(
                f"the cut must lie beyond {top:,} jobs, where a level has {blocks.size(top):,} states; "
                "loosen tol, or ask by name for method='ldqbd.pooled'"
            )
        blocks.top = top
        return stationary_levels(blocks.rates, top, self.arith, max_up=blocks.max_up, tol=self.tol)

    def _cut_jobs(self, missing: float) -> Cut:
        cut = self._within(missing)
        if self._counted is None or self._counted[0] is not cut:
            self._counted = cut, Cut(cut.value.count(), cut.above, cut.below)
        return self._counted[1]

    def _cut_queued(self, missing: float) -> Cut:
        cut = self._cut_jobs(missing)
        return cut._replace(value=beyond_servers(cut.value, self.queue.servers))

    def count_jobs(self) -> Count:
        if self.cut.above or self.cut.below or (self.crowd and len(self.cut.value.vectors) <= self.crowd.population):
            return DeepeningCount(self._cut_jobs, self.arith, self.tol, self.upper())
        count: Count = self.cut.value.count()
        return count

    def count_queued(self) -> Count:
        if not self.waits:
            return Table(self.arith.ones(1), self.arith)
        if isinstance(self.jobs, DeepeningCount):
            return DeepeningCount(self._cut_queued, self.arith, self.tol, self.upper() - self.queue.servers)
        return beyond_servers(self.jobs, self.queue.servers)

    @lazy
    def _by_arrival_phase(self) -> Matrix:
        """The probabilities by level and arrival phase, with any tail as one more level."""
        levels, order = self.cut.value, self.blocks.arrivals.order
        vectors = [*levels.vectors, levels.tail.lumped()] if levels.tail else levels.vectors
        starts = list(accumulate((len(vector) // order for vector in vectors for _ in range(order)), initial=0))
        found = np.add.reduceat(np.concatenate(vectors), starts[:-1]).reshape(-1, order)
        return np.concatenate([self.arith.zeros((levels.bottom, order)), found]) if levels.bottom else found

    def masses(self) -> Vector:
        return self._by_arrival_phase.sum(axis=1)

    def admitted(self, job_class: int | None) -> Number:
        if self.top is not None:
            return super().admitted(job_class)
        return sum(self.rates) if job_class is None else self.rates[job_class]

    def find_split(self, job_class: int | None) -> Split:
        # By the jobs that an arriving one has ahead, those of its own batch included.
        found, by_place = self._by_arrival_phase, places(self.blocks, job_class)
        rates = self.arith.zeros(len(found) + len(by_place) - 1)
        for mates, arriving in enumerate(by_place):
            rates[mates : mates + len(found)] += found.dot(arriving)
        if self.crowd:
            rates = rates * (self.crowd.population - np.arange(len(rates))) * self.crowd.rate
        room = len(rates) if self.top is None else self.top
        first_waiting, each = self.queue.servers if self.waits else room, rates.tolist()
        return Split(
            *(sum(part, self.arith.zero) for part in (each[:first_waiting], each[first_waiting:room], each[room:]))
        )

    def steady_wait(self, job_class: int | None) -> MatrixExponentialTime:
        """The wait of a new job rises with each arrival and falls with time: a fluid, whose first return is G.

        A state is (jobs of the batch already counted, arrival phase before it, service phase when they will start).
        """
        arith, blocks, servers, size = self.arith, self.blocks, self.queue.servers, len(self.descent)
        pace, rates = blocks.pace(servers + 1), places(blocks, job_class)
        exits = blocks.servers.exits(servers) * pace
        serving = with_diagonal(blocks.servers.moves(servers) * pace, exits)
        moves, times = blocks.spread(serving), blocks.spread(occupancy(serving, exits, arith))
        generator, initial = arith.zeros((len(rates) * size,) * 2), arith.zeros((len(rates), size))
        # The last column is what ends the wait, and the others what returns. Both are carried through a service at a
        # time, since one solve with the whole generator would lose slow phases beside quick ones.
        ending, served = kron(rates.reshape(-1), exits), arith.zeros((len(generator), size + 1))
        served[:, size] = ending
        returning: Number = 0
        for counted in range(len(rates) - 1, -1, -1):
            part = slice(counted * size, (counted + 1) * size)
            returning = (blocks.arriving(servers, counted + 1, 1) + returning) @ self.descent
            generator[part, part] = moves
            generator[part, :size] += returning
            served[part, :size] += returning
            served[part] = times @ served[part]
            if counted:
                earlier, completing = slice(part.start - size, part.start), blocks.completing(servers + 1)[-1]
                generator[earlier, part] = completing
                served[earlier] += completing @ served[part]
            if counted <= servers:
                found = self.cut.value.vector(servers - counted).reshape(blocks.arrivals.order, -1)
                initial[counted] = (found @ blocks.begun(servers - counted, counted)).reshape(-1)
        loops, ends, split = served[:, :size], served[:, size], self.split(job_class)
        closing = ends + loops @ (geometric_sum(loops[:size], arith) @ ends[:size])
        kept = np.flatnonzero(closing > 0)
        if not kept.size:
            raise AccuracyError("the load is too near 1 for this precision; try arith='real:30'")
        start = initial.reshape(-1)[kept] / split.admitted
        # In heavy load the rounding of that sum is a common factor, which the known chance of waiting removes.
        mass = start @ closing[kept]
        return MatrixExponentialTime(
            start,
            generator[np.ix_(kept, kept)],
            arith,
            exits=ending[kept],
            closing=closing[kept] * (split.wait_probability / mass if mass > arith.eps else 1),
            at_zero=split.at_once / split.admitted,
            tol=self.tol,
        )

    def details(self) -> Readings:
        levels: Levels = self.cut.value
        return self._intermediates | {
            "level_probabilities": lambda: levels.vectors,
            "first_level": levels.bottom,
            "last_level": levels.bottom + len(levels.vectors) - 1,
            "multisets": lambda: self.blocks.servers.counts,
        }


class Closed(Phased):
    """A finite source. Only the levels that hold the probability are solved, a few hundred of many thousands."""

    @lazy
    def _joining(self) -> Matrix:
        return self.blocks.arriving(self.queue.servers, 1, 1)

    def _row(self, level: int) -> Row:
        assert self.crowd is not None
        row = self.blocks.without_arrivals(level)
        if level < self.crowd.population:
            arriving = self._joining if level >= self.queue.servers else self.blocks.arriving(level, 1, 1)
            row[1] = arriving * ((self.crowd.population - level) * self.crowd.rate)
        return row

    @lazy
    def _depths(self) -> Vector:
        """A guess at how far each level lies below the peak, in logarithms: a queue spreads with (1 + scv) / 2."""
        assert self.crowd is not None
        queue, jobs = self.queue, np.arange(1, self.crowd.population + 1)
        speeds = np.minimum(jobs, queue.servers)
        if queue.speeds is not None:
            speeds = queue.speeds.astype(float)[np.minimum(jobs, len(queue.speeds)) - 1]
        steps = np.log(float(self.crowd.rate * self.mean_work) * jobs[::-1] / speeds)
        steps[queue.servers :] *= 2 / (1 + queue.services[0].scv)
        heights = np.concatenate([[0], np.cumsum(steps)])
        return heights.max() - heights

    def solve_levels(self, missing: float) -> Cut:
        assert self.crowd is not None
        population, servers, depth = self.crowd.population, self.queue.servers, 9 - math.log(missing)
        if self.arith.rational or population < short_chain.MAX_LEVELS:
            return Cut(stationary_levels(self._row, population, self.arith, tol=self.tol))
        while True:
            held = np.flatnonzero(self._depths <= depth)
            bottom, top = int(held[0]) - 1, min(max(int(held[-1]) + 1, servers + 1), population)
            bottom = bottom if bottom > servers else 0
            levels = stationary_levels(self._row, top, self.arith, bottom=bottom, tol=self.tol)
            masses = levels.masses()
            above, below = cut_mass(masses) * (top < population), cut_mass(masses[::-1]) * (bottom > 0)
            if (worst := max(above, below)) <= missing:
                return Cut(levels, above, below)
            depth *= 1.2 * min(math.log(missing) / math.log(min(worst, 0.1)), 8)
