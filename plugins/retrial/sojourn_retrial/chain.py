"""A Markovian retrial queue: the level is the size of the orbit."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import MAX_BYTES, Options
from sojourn.model import Queue
from sojourn.model.blocks import in_service
from sojourn.model.orbit_blocks import OrbitBlocks
from sojourn.model.orbit_drift import likely_state, orbit_growth
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Table, Time, Unavailable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import Levels, Repeating, repeating_levels
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.truncation import Cut, DeepeningCount, DeepeningTime, Deepest, cut_mass, moment_error, next_cut
from sojourn.result.admission import Split
from sojourn.result.solution import Readings, read
from sojourn_retrial.far import fit_far_levels
from sojourn_retrial.long_orbit import FarLevels, LongCount
from sojourn_retrial.orbit import Orbit
from sojourn_retrial.readings import Solved
from sojourn_retrial.sizes import (
    MAX_SECONDS,
    expected_levels,
    far_cost,
    has_far_levels,
    orbit_cost,
    tail_cost,
    takes_tail,
    unfollowed_times,
)

_GROWTH = 16
_TAIL_DETAILS = ("G", "R", "iterations", "residual")


class OrbitChain(Solved):
    def __init__(self, queue: Queue, options: Options) -> None:
        super().__init__(queue, options)
        self.blocks, self.tol, self.error = OrbitBlocks(queue, self.arith), options.tol, 0.0
        self.within = Deepest(self._solved)
        self.counted = Deepest(self._extended) if self._far else self.within
        inside = np.arange(queue.room + 1)
        self.waiting_inside = inside - np.array([in_service(queue, jobs) for jobs in range(len(inside))])
        self.orbit, self.jobs = self._count(0 * inside), self._count(inside)
        self.queued = self._count(self.waiting_inside) if self.waiting_inside.any() else self.orbit
        cut_error = moment_error(self.orbit.for_moments(2), 2)
        self.levels: Levels | FarLevels = self._far or self.counted(1).value
        self.top = self.counted(1).value if self._far else len(self.counted(1).value.masses()) - 1
        self.error += cut_error + self.arith.eps * (36 + 4 * self.top + 4 * len(self.blocks.states))
        if self._far:
            self.error += 4 * self._far.fit.error * float(1 + self.orbit.moment(1))

    @lazy
    def _with_tail(self) -> Repeating:
        return repeating_levels(self.blocks.rates, 0, self.arith, likely=likely_state(self.blocks))

    @lazy
    def _orbit(self) -> Orbit:
        return Orbit(self.blocks)

    @lazy
    def _far(self) -> FarLevels | None:
        fit = fit_far_levels(self._orbit, 2 * expected_levels(self.queue)) if has_far_levels(self.queue) else None
        return FarLevels(fit) if fit else None

    def _afford(self, cost: Callable[[Queue, int], tuple[float, float]], top: int, missing: float) -> None:
        seconds, needed = cost(self.queue, top)
        if needed > MAX_BYTES or seconds > MAX_SECONDS / (1 if self.arith.native else 300):
            raise AccuracyError(f"a probability of {missing:.0e} lies beyond an orbit of {top:,} jobs; loosen tol")

    def _solved(self, missing: float) -> Cut:
        """Moves the cut out until it misses little enough, or until a tail is the quicker way."""
        if self.arith.rational:
            self.arith.exp(self.arith.one)  # refuses
        expected = expected_levels(self.queue)
        top = 24 + expected // 16
        if self.within.best:
            top = next_cut(self.within.best.value.masses(), missing, _GROWTH)
        elif self._far:
            top = self._far.cut(min(missing, self.counted(1).above))[0]
        while not takes_tail(self.queue, max(top, expected)):
            self._afford(orbit_cost, top, missing)
            levels = self._orbit.levels(top)
            if (above := cut_mass(masses := levels.masses())) <= missing:
                return Cut(levels, above)
            top = next_cut(masses, missing, _GROWTH)
        self.error = max(self.error, self._with_tail.error)
        return Cut(self._with_tail.levels)

    def _extended(self, missing: float) -> Cut:
        """The last level of the tables."""
        assert self._far is not None
        top, above = self._far.cut(missing)
        self._afford(far_cost, top, missing)
        return Cut(top, above)

    def _by_jobs_inside(self, vectors: Matrix) -> Matrix:
        return np.add.reduceat(vectors, self.blocks.offsets[:-1], axis=-1)

    def _count(self, added: Vector) -> DeepeningCount:
        """The orbit plus `added[n]` where n jobs are inside."""
        by_state = np.repeat(added, np.diff(self.blocks.offsets))

        def build(missing: float) -> Cut:
            cut = self.counted(missing)
            far = self._far
            return cut._replace(
                value=LongCount(far, by_state, cut.value) if far else self._plus(cut.value, added, by_state)
            )

        return DeepeningCount(build, self.arith, self.tol)

    def _plus(self, levels: Levels, added: Vector, by_state: Vector) -> Count:
        arith, most = self.arith, int(added[-1])
        if not most:
            return levels.count()
        vectors, tail = list(levels.vectors), levels.tail
        if tail is not None:
            state = tail.first
            for _ in range(most):
                vectors.append(state[: tail.order])
                state = state @ tail.rate
        joint, table = self._by_jobs_inside(np.array(vectors)), arith.zeros(len(vectors) + most)
        for inside, more in enumerate(added):
            table[more : more + len(joint)] += joint[:, inside]
        if tail is None:
            return Table(table, arith)
        closing = arith.zeros(len(tail.first))
        for more in range(most + 1):
            closing = tail.rate @ closing
            closing[: tail.order] += arith.array((by_state == more).astype(int))
        return MatrixGeometricCount(
            table[: len(vectors)], tail.first, tail.rate, arith, closing=closing, total=tail.total
        )

    @lazy
    def phase(self) -> Vector:
        """The probabilities of the states, whatever the orbit."""
        if isinstance(self.levels, FarLevels):
            return self.levels.phase
        total = np.sum(self.levels.vectors, axis=0)
        return total if self.levels.tail is None else total + self.levels.tail.lumped()

    def flows(self, job_class: int | None) -> Split:
        queue, arrivals, offsets = self.queue, self.blocks.arrivals, self.blocks.offsets
        batches = np.array(arrivals.batches if job_class is None else arrivals.marks[job_class])
        starts = offsets[:-1, None] + np.diff(offsets)[:, None] // arrivals.order * np.arange(arrivals.order)
        rates = np.add.reduceat(self.phase, starts.reshape(-1)).reshape(starts.shape) @ batches.sum(axis=2).T
        inside, size = np.arange(queue.room + 1)[:, None], np.arange(1, len(batches) + 1)
        entering = np.minimum(size, queue.room - inside)
        starting = np.clip(queue.servers - inside, 0, entering) if queue.makes_wait else entering
        at_once, queueing, blocked = ((rates * jobs).sum() for jobs in (starting, entering - starting, size - entering))
        return Split(at_once, queueing + blocked * (1 - self.blocks.balk), blocked * self.blocks.balk)

    def outcomes(self) -> tuple[Number, Number, Number]:
        blocks, inside = self.blocks, self._by_jobs_inside(self.phase)
        abandoning = blocks.abandon_rate * self.orbit.moment(1) + blocks.room.impatience * (
            inside @ self.waiting_inside
        )
        busy = inside @ np.array([self.queue.busy(jobs) for jobs in range(len(inside))])
        if self.queue.speeds is None:
            return busy * self.queue.services[0].job_rate(self.arith), abandoning, busy
        return self.phase @ blocks.completions(0), abandoning, busy

    def _follow(self, name: str, job_class: int | None, missing: float) -> tuple[Cut, Number]:
        from sojourn_retrial.tagged import follow

        if name in unfollowed_times(self.queue):
            raise Unavailable("gives only the mean of all jobs' times, which here depend on later arrivals")
        levels, above, _ = self.within(missing)
        levels, beyond = levels.unrolled(missing)
        time, served = follow(self.blocks, levels, job_class, name, self.tol)
        return Cut(time, above + beyond), served

    def time(self, name: str, job_class: int | None) -> Time:
        from sojourn.numerics.level_samples import with_sampled_moments
        from sojourn_retrial.tagged import followed_chain

        whole = DeepeningTime(lambda missing: self._follow(name, job_class, missing)[0], self.arith, self.tol)
        is_endless = isinstance(self.levels, FarLevels) or self.levels.tail is not None
        if not is_endless or name == "served_waiting_time" or name in unfollowed_times(self.queue):
            return whole
        follow = partial(followed_chain, self.blocks, job_class=job_class, name=name)
        return with_sampled_moments(whole, self.levels.at, follow, 0, self.blocks.max_up, self.tol)

    def served_share(self, job_class: int) -> Number:
        return self._follow("served_waiting_time", job_class, self.tol / 1e5)[1]

    def details(self) -> Readings:
        cut = self.counted(1)
        found: Readings = {
            "orbit": self.orbit,
            "jobs_inside": lambda: self._by_jobs_inside(self.phase),
            "level_probabilities": lambda: np.array(self.within(1).value.vectors),
            "last_level": self.top,
            "dropped_mass": cut.above,
        }
        if not self.retrial.abandon_rate:
            found["orbit_load"] = lambda: orbit_growth(self.queue, self.arith)
        if tail_cost(self.queue)[1] <= MAX_BYTES:
            found |= {name: lambda name=name: read(self._with_tail.details(), name) for name in _TAIL_DETAILS}
        return found
