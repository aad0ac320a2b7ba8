"""The number of jobs as a QBD, where all classes share one service. A phase is (arrival phase, service phase)."""

from typing import Any

import numpy as np

from sojourn.errors import AccuracyError, NoMethodError
from sojourn.hooks import MAX_BYTES
from sojourn.model import values
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.distributions import Unavailable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, kron_sum
from sojourn.numerics.markov import occupancy
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.powers import Ladder
from sojourn.numerics.streams import Phases, Stream
from sojourn.numerics.sylvester import Race
from sojourn.numerics.workload import Workload, left_occupancy

_MOST_PRODUCTS = 5e11


class _Jobs(MatrixGeometricCount):
    """Refuses the values that rounding spoils at loads very near 1, so that the core raises the precision."""

    tol: float

    def _read(self, head: Vector, n: Vector, column: Vector) -> Vector:
        found = super()._read(head, n, column)
        if n[found != 0].max(initial=0) * self.arith.eps > 10 * self.tol:
            raise AccuracyError("rounding spoils this distribution so far out; try arith='real:30'")
        return found

    def cdf(self, x: Vector) -> Vector:
        found = super().cdf(x)
        if found[x > 0].min(initial=1) * self.tol < self.arith.eps:
            raise AccuracyError("rounding spoils so small a probability; try arith='real:30'")
        return found


def _geometric(workload: Workload, first: Vector, r: Matrix, total: Matrix, tol: float, *, in_service: bool) -> _Jobs:
    empty = workload.idle.sum(keepdims=True)
    head, first = (empty, first) if in_service else (empty + first.sum(), first @ r)
    count = _Jobs(head, first, r, workload.arith, total=total)
    count.tol = tol
    return count


def renewal_count(workload: Workload, gap: Phases, tol: float, *, in_service: bool) -> MatrixGeometricCount:
    """Under renewal arrivals the rate matrix can be E exp(age · gap), which has only the service's phases."""
    arith, order = workload.arith, workload.fluid.rising
    race, eye = Race(workload.clock, gap.generator, gap.exits), arith.eye(order)
    if (products := min(race.costs())) > _MOST_PRODUCTS:
        raise Unavailable(
            f"gives only its mean: {len(gap.exits):,} arrival and {order:,} service phases with these rates need "
            f"{products:.2g} multiplications, and the limit is {_MOST_PRODUCTS:.2g}"
        )
    readouts = np.array([gap.exits, arith.ones(len(gap.exits))]).T
    r, within = race.from_each(gap.initial, readouts).T
    first = workload.entering @ within
    total = left_occupancy(r, workload.mass, first, arith) if workload.is_chain else arith.inv(eye - r)
    return _geometric(workload, first, np.ascontiguousarray(r), total, tol, in_service=in_service)


class Levels:
    """G, R and the levels. The busy period of the fluid is the first descent of the QBD, so nothing is iterated."""

    def __init__(self, workload: Workload, stream: Stream, starts: Vector, tol: float) -> None:
        self.workload, self.stream, self.starts, self.tol, self.arith = workload, stream, starts, tol, workload.arith
        self.service = service = workload.fluid.jobs[0].service
        order = stream.order * len(service.generator)
        if 64 * order**2 > MAX_BYTES:
            raise NoMethodError(f"a level has {order:,} phases, too many to hold G and R; 'psi' and 'U' stand for them")
        self.local = kron_sum(stream.d0, service.generator, self.arith) + self._excursions()
        self.down = kron(self.arith.eye(stream.order), service.end @ service.start)
        if workload.is_chain:
            self.visits = occupancy(self.local, self.down.sum(axis=1), self.arith)
        else:
            self.visits = self.arith.inv(-self.local)
        self.r = self._after_arrival(self.visits)
        self.idle = self._by_phase(workload.idle)
        self.first = (stream.d1.T @ self.idle).reshape(-1) @ self.visits

    def _by_phase(self, falling: Vector) -> Matrix:
        return falling.reshape(-1, self.stream.order).T @ self.service.start

    def _after_arrival(self, matrix: Matrix) -> Matrix:
        return (self.stream.d1 @ matrix.reshape(self.stream.order, -1)).reshape(matrix.shape)

    def _excursions(self) -> Matrix:
        """The up block times G."""
        fluid, start, arrivals = self.workload.fluid, self.service.start, self.stream.order
        starts, phases = start.shape
        pairs = zip(fluid.jobs, fluid.cuts, strict=True)
        ends: Any = sum(job.before @ self.workload.psi[cut].reshape(phases, -1, fluid.falling) for job, cut in pairs)
        ends = ends.reshape(phases, arrivals, starts, arrivals).transpose(1, 0, 3, 2)
        return (ends.reshape(-1, starts) @ start).reshape(arrivals * phases, -1)

    @lazy
    def total(self) -> Matrix:
        """(I - R)⁻¹, without subtraction for a Markov chain."""
        arith, service, eye = self.arith, self.service, self.arith.eye(len(self.r))
        if not self.workload.is_chain:
            return arith.inv(eye - self.r)
        weights = kron(self.stream.phase, self.starts @ service.start @ service.times)
        exits = self._by_phase(self.workload.slack).reshape(-1)
        return eye + self._after_arrival(left_occupancy(self.local + self._after_arrival(eye), weights, exits, arith))

    def count(self, *, in_service: bool) -> MatrixGeometricCount:
        return _geometric(self.workload, self.first, self.r, self.total, self.tol, in_service=in_service)

    def probabilities(self, level: int) -> Vector:
        """By phase. At level 0 the service phase is that in which the next service starts."""
        if not values.inside("level", values.whole, level):
            return self.idle.reshape(-1)
        return Ladder(self.r).rows(self.first, np.array([int(level) - 1]))[0]

    def detail(self, name: str) -> Any:
        if name == "G":
            return self.visits @ self.down
        found = {"R": self.r, "pi0": self.idle.reshape(-1), "pi1": self.first}
        return found.get(name, self.probabilities)
