"""The unfinished work at one server with Markovian arrivals and phase-type service, as a fluid queue.

The level falls with real time and climbs through the service of each job that arrives. It climbs past x in a phase
exactly as often as a job of age x is served in that phase, so the same matrices give Sengupta's age process.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError, NoMethodError
from sojourn.numerics.arith import Arith, Matrix, Number, SingularError, Vector, arithmetic
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, off_diagonal, with_diagonal
from sojourn.numerics.markov import occupancy, signed_occupancy, stationary
from sojourn.numerics.qbd import closed_classes
from sojourn.numerics.riccati import Returns, first_returns
from sojourn.numerics.streams import Phases
from sojourn.numerics.sylvester import Clock

_MAX_SOFTWARE_PHASES = 120


class Service(NamedTuple):
    """A law or a service process, whose completions are `end` @ `start`. `times` is (-`generator`)⁻¹."""

    generator: Matrix
    times: Matrix
    end: Matrix
    start: Matrix

    @classmethod
    def of(cls, generator: Matrix, end: Matrix, start: Matrix, arith: Arith) -> "Service":
        return cls(generator, signed_occupancy(generator, end, arith), end, start)

    @classmethod
    def of_law(cls, law: Phases, times: Matrix) -> "Service":
        return cls(law.generator, times, law.exits[:, None], law.initial[None, :])


class Job(NamedTuple):
    """One class: its service, and its arrivals as the product `before` @ `after`."""

    service: Service
    before: Matrix
    after: Matrix


def by_target(moves: Matrix, arith: Arith) -> tuple[Matrix, Matrix]:
    """`moves` as a product through the phases that it can lead to."""
    if all(moves.diagonal().tolist()):
        return moves, arith.eye(len(moves))
    used = (moves != 0).any(axis=0)
    return moves[:, used], arith.eye(len(moves))[used]


def left_occupancy(rates: Matrix, weights: Vector, exits: Vector, arith: Arith) -> Matrix:
    """`occupancy` for a matrix T that is known by its weighted column sums: `weights` T = -`exits`."""
    return occupancy(rates.T * weights, exits, arith).T * weights


def spare_capacity(load: Callable[[Arith], Number], phases: int, arith: Arith, tol: float) -> tuple[Number, float]:
    """1 minus the load, and the relative error that it gives the first three moments.

    All else keeps its digits however heavy the load, so this one number is worth finding in a higher precision.
    """
    spare, noise = 1 - load(arith), 12 * (3 + phases**0.5) * arith.eps
    if noise > tol / 16 * spare and arith.native and phases <= _MAX_SOFTWARE_PHASES:
        fine = arithmetic("real:20")
        with fine.active(), suppress(NoMethodError):  # scipy's laws exist only in double
            spare, noise = float(1 - load(fine)), noise * fine.eps / arith.eps
    if not spare > noise:
        raise AccuracyError("the load is too near 1 for this precision")
    return spare, noise / float(spare)


class Fluid:
    """Falling states are (row of `start`, arrival phase), and rising ones (class, service phase, row of `after`)."""

    def __init__(self, d0: Matrix, jobs: Sequence[Job], arith: Arith) -> None:
        self.jobs, self.arith = jobs, arith
        starts = len(jobs[0].service.start)
        self.down = d0 if starts == 1 else kron(arith.eye(starts), d0)
        self.cuts: list[slice] = []
        self.generators, self.times, self.rising, ups, downs = [], [], 0, [], []
        for service, before, after in jobs:
            ups.append(kron(service.start, before))
            downs.append(kron(service.end, after))
            self.generators.append(service.generator)
            self.times.append(service.times)
            self.cuts.append(slice(self.rising, self.rising + len(downs[-1])))
            self.rising += len(downs[-1])
        self.to_up = ups[0] if len(jobs) == 1 else np.concatenate(ups, axis=1)
        self.to_down = downs[0] if len(jobs) == 1 else np.concatenate(downs)
        self.falling = len(self.down)
        self._times_backwards = [times.T for times in self.times]

    def each(self, matrices: Sequence[Matrix], columns: Matrix) -> Matrix:
        """Applies each class's matrix, or stack, to the service phase of a column or columns over the rising states."""
        first = matrices[0]
        if len(matrices) == 1:
            by_phase = columns.reshape((*first.shape[:-1], -1))
            return (first.dot(by_phase) if first.ndim == 2 else first @ by_phase).reshape(columns.shape)
        stack = (slice(None),) * (first.ndim - 2)
        parts = [self.each([matrix], columns[(*stack, cut)]) for matrix, cut in zip(matrices, self.cuts, strict=True)]
        return np.concatenate(parts, len(stack))

    def served(self, rows: Matrix) -> Matrix:
        """The time in each rising state of the services that start in a row, or in rows."""
        return self.each(self._times_backwards, rows.T).T

    @lazy
    def generator(self) -> Matrix:
        """The whole generator, rising states first."""
        rising, arith = self.rising, self.arith
        whole = arith.zeros((rising + self.falling,) * 2)
        for job, cut in zip(self.jobs, self.cuts, strict=True):
            whole[cut, cut] = kron(job.service.generator, arith.eye(len(job.after)))
        whole[:rising, rising:], whole[rising:, :rising], whole[rising:, rising:] = self.to_down, self.to_up, self.down
        return whole

    def residual(self, psi: Matrix) -> Matrix:
        """What Ψ leaves of the Riccati equation."""
        return self.to_down + self.each(self.generators, psi) + psi @ with_diagonal(self.down + self.to_up @ psi)

    def returns(self, pace: int = 9, *, is_heavy: bool = False) -> Returns:
        """Ψ of a stable queue: the falling state at the end of a busy period."""
        if self.falling > 1:
            return first_returns(self.generator, self.rising, self.arith, pace=pace, is_heavy=is_heavy)
        ones = self.arith.ones((self.rising, 1))
        return Returns(ones, self.arith.zeros(self.rising), self.arith.eps, 0)


class Workload:
    """The steady state. Work above 0 has the density `entering` exp(`age` x) `psi` over the falling states.

    `phase` is the stationary falling state and `spare` is 1 minus the load, the only subtraction that is needed.
    `extra` are the rates at which services of classes that the fluid does not otherwise see start at level 0;
    `idle` must then be given too. `is_chain` says that no matrix has a negative rate.
    """

    resting: Matrix | None = None
    """The generator of the falling state at level 0, where that is not `u`."""

    def __init__(
        self,
        fluid: Fluid,
        psi: Matrix,
        phase: Vector,
        spare: Number,
        *,
        is_chain: bool = True,
        idle: Vector | None = None,
        extra: Vector | None = None,
    ) -> None:
        self.fluid, self.psi, self.phase, self.is_chain, self.arith = fluid, psi, phase, is_chain, fluid.arith
        self.u = with_diagonal(fluid.down + fluid.to_up.dot(psi))
        self.idle = spare * self._idle_phase() if idle is None else idle
        self.spread = fluid.served(fluid.to_up)
        self.entering, self.mass, self.slack = self.idle.dot(fluid.to_up), phase.dot(self.spread), self.idle
        if extra is not None:
            added = fluid.served(extra)
            self.entering, self.mass, self.slack = self.entering + extra, self.mass + added, self.idle + added @ psi

    def _idle_phase(self) -> Vector:
        try:
            return stationary(self.u, self.arith)
        except SingularError:
            if not self.is_chain:
                raise
        # Arrivals and services that both cycle keep their offset for ever, and every offset is as likely.
        classes, found = closed_classes(self.u), self.arith.zeros(len(self.u))
        for kept in classes:
            found[kept] = stationary(self.u[np.ix_(kept, kept)], self.arith) / len(classes)
        return found

    @lazy
    def generations(self) -> Matrix:
        """(I - `spread` `psi`)⁻¹. Its row sums are the real times that it takes to clear one unit of work."""
        loops, arith = self.spread.dot(self.psi), self.arith
        if not self.is_chain:
            return arith.inv(arith.eye(len(loops)) - loops)
        return left_occupancy(loops, self.phase, self.slack, arith)

    def row_times(self, row: Vector) -> Vector:
        """`row` (-`age`)⁻¹."""
        own = self.fluid.served(row)
        return own + own.dot(self.psi).dot(self.generations).dot(self.spread)

    def column_times(self, column: Vector) -> Vector:
        """(-`age`)⁻¹ `column`."""
        return self.fluid.each(self.fluid.times, column + self.psi @ (self.generations @ (self.spread @ column)))

    @lazy
    def age(self) -> Matrix:
        """Sengupta's matrix, for which `mass` `age` = -`entering`."""
        fluid = self.fluid
        age = fluid.generator[: fluid.rising, : fluid.rising] + self.psi.dot(fluid.to_up)
        if self.is_chain:
            age = off_diagonal(age)
            age.flat[:: len(age) + 1] = -(self.mass.dot(age) + self.entering) / self.mass
        return age

    @lazy
    def clock(self) -> Clock:
        """The age process backwards in time, for integrals over the work present."""
        return Clock(self.age.T, self.entering, self.mass, abs(self.fluid.down).max(), self.arith)

    @lazy
    def decay(self) -> float:
        """The rate at which the tail of the work falls, to a few digits."""
        inverse = self.column_times(self.arith.eye(self.fluid.rising)).astype(float)
        return 1 / float(abs(np.linalg.eigvals(inverse)).max())

    def run_while_idle(self, moves: Matrix) -> None:
        """Lets the falling state make these `moves` too while there is no work."""
        self.resting = self.u + moves
        idle = stationary(self.resting, self.arith)
        entering = idle @ self.fluid.to_up
        mass = self.row_times(entering)
        total = 1 + mass.sum()
        self.idle, self.entering, self.mass = idle / total, entering / total, mass / total
