"""BMAP/D/c. One service time later, the jobs present are those that waited and those that came (Crommelin).

So the number waiting is a random walk Q' = max(Q + A - c, 0), whose levels follow from its ladder factors.
"""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import MAX_BYTES, Options
from sojourn.model import Queue
from sojourn.numerics import skip_free
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Time, tail_sums
from sojourn.numerics.law_integrals import poisson_reach, poisson_table
from sojourn.numerics.lazy import lazy
from sojourn.numerics.markov import stationary
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.powers import Ladder
from sojourn.numerics.shapes import DeferredCount, ShiftedTime
from sojourn.numerics.streams import Stream
from sojourn.result.admission import Split
from sojourn.result.solution import Readings
from sojourn_ldqbd.steady import Steady

_ATOMS = 256


def _most_arrivals(arrivals: Stream, length: float, servers: int, depth: float) -> int:
    """A count beyond which the arrivals in one service time do not matter, even on the paths to a long queue.

    Those paths tilt A by the root z of E z^A = z^c. Chernoff's bound is taken under that tilt.
    """
    logs = np.geomspace(1e-6, 300 / len(arrivals.batches), 160)
    tilts = np.exp(logs[:, None] * np.arange(1, len(arrivals.batches) + 1))
    generators = arrivals.d0.astype(float) + np.tensordot(tilts, np.array(arrivals.batches).astype(float), 1)
    excess = length * np.linalg.eigvals(generators).real.max(axis=1) - servers * logs
    root = min(int(np.flatnonzero(excess <= 0).max(initial=0)) + 1, len(logs) - 2)
    tilt = min(logs[root], 745 / servers)  # a steeper tail has underflowed before it begins
    bounds = (np.maximum(excess, 0) + depth)[logs > tilt] / (logs[logs > tilt] - tilt)
    return servers + 1 + int(bounds.min())


class _Counter:
    """The arrivals' uniformized chain, which moves columns indexed by the jobs counted so far."""

    def __init__(self, arrivals: Stream, length: Number, most: int, depth: float) -> None:
        self.arith, self.rate = arrivals.arith, -arrivals.d0.diagonal().min()
        self.steps = [self.arith.eye(arrivals.order) + arrivals.d0 / self.rate]
        self.steps += [batch / self.rate for batch in arrivals.batches[:most]]
        silent = float(self.steps[0].sum(axis=1).max())
        self.count = most + 1 + poisson_reach(float(self.rate * length) * silent + 1e-9, depth)
        self.count = max(self.count, poisson_reach(float(self.rate * length), depth))

    def weights(self, times: Vector) -> Matrix:
        table = poisson_table(self.rate * times, self.count, self.arith)
        return table / table.sum(axis=1, keepdims=True)

    def step(self, columns: Matrix) -> Matrix:
        """`columns` has the axes (phase, jobs, column)."""
        moved = np.tensordot(self.steps[0], columns, 1)
        for size, chances in enumerate(self.steps[1:], 1):
            moved[:, size:] += np.tensordot(chances, columns[:, :-size], 1)
        return moved


class Constant(Steady):
    def __init__(self, queue: Queue, options: Options) -> None:
        super().__init__(queue, options)
        arith, servers, self.length = self.arith, queue.servers, queue.services[0].moment(1, self.arith)
        self.arrivals, depth = queue.arrivals(arith), 6 - math.log(arith.eps)
        self.order, self.most = self.arrivals.order, _most_arrivals(self.arrivals, float(self.length), servers, depth)
        needed = max(skip_free.memory(servers, self.most - servers, self.order), 100 * (self.most * self.order) ** 2)
        if needed > 2 * MAX_BYTES:
            raise AccuracyError(
                f"up to {self.most:,} jobs can come in one service time, which is too many to solve for"
            )
        self.counter = _Counter(self.arrivals, self.length, self.most, depth)
        self.coming = self._in_one_service()
        self.factors = skip_free.factorize(
            self.coming[servers - 1 :: -1], self.coming[servers], self.coming[servers + 1 :], arith
        )
        rises = self.factors.rises
        self.total = arith.inv(arith.eye(self.order) - rises.sum(axis=0))
        if not self.total.min() >= -arith.eps * abs(self.total).max():
            raise AccuracyError("the load is too near 1 for this precision; try arith='real:30'")
        self.stretch = np.tensordot(np.arange(1, len(rises) + 1), rises, 1) @ self.total
        growth = 2 + 2 * float(abs(self.total).sum(axis=1).max()) + math.log1p(self.most)
        self.error = growth * (self.factors.error + arith.eps * self.counter.count)

    def _in_one_service(self) -> Matrix:
        """Entry k holds the probabilities of k arrivals, from phase to phase."""
        arith, columns = self.arith, self.arith.zeros((self.order, self.most + 1, self.order))
        columns[:, 0], total = arith.eye(self.order), 0
        for weight in self.counter.weights(arith.array([self.length]))[0]:
            total, columns = total + weight * columns, self.counter.step(columns)
        return np.ascontiguousarray(np.swapaxes(total, 0, 1))

    @lazy
    def _companion(self) -> Matrix:
        """It moves a window (x(n), x(n - 1), ...) of any sequence with x(n) = Σ x(n - k) rises[k - 1] one level up."""
        size, rises = (self.most + 1) * self.order, self.factors.rises
        companion = self.arith.zeros((size, size))
        companion[: len(rises) * self.order, : self.order] = rises.reshape(-1, self.order)
        np.fill_diagonal(companion[:, self.order :], self.arith.one)
        return companion

    @lazy
    def _no_queue(self) -> Vector:
        """The walk watched only at 0: it comes back by any first fall to or below it."""
        factors, servers = self.factors, self.queue.servers
        returns = self.coming[: servers + 1].sum(axis=0)
        reach = tail_sums(factors.falls)
        shared = min(len(reach), len(factors.climbs))
        phase = stationary(returns + (factors.climbs[:shared] @ reach[:shared]).sum(axis=0), self.arith)
        return phase / (phase @ self.total).sum()

    def _count(self, closing: Matrix) -> Count:
        first, weights = self.arith.zeros((2, len(self._companion)))
        first[: self.order], weights[: closing.size] = self._no_queue, closing.reshape(-1)
        return MatrixGeometricCount(self.arith.zeros(0), first, self._companion, self.arith, closing=weights)

    def count_queued(self) -> Count:
        mean = (self.arrivals.phase @ self.stretch).sum()
        return DeferredCount(mean, lambda: self._count(self.arith.ones(self.order)), self.arith)

    def count_jobs(self) -> Count:
        return DeferredCount(
            self.queued.moment(1) + self.busy(), lambda: self._count(self.coming.sum(axis=2)), self.arith
        )

    def places(self, job_class: int | None) -> Matrix:
        """By the jobs of its batch ahead and by phase, the rate of a job's arrival."""
        batches = self.arrivals.batches if job_class is None else self.arrivals.marks[job_class]
        return tail_sums(np.array(batches).sum(axis=2))[: self.most + 1]

    def find_split(self, job_class: int | None) -> Split:
        """A job waits if the queue one service time ago, the arrivals since and its batch make c or more."""
        servers, places = self.queue.servers, self.places(job_class)
        ahead = self.arith.zeros((len(self.coming) + len(places), self.order))
        for mates, rates in enumerate(places):
            ahead[mates : mates + len(self.coming)] += self.coming @ rates
        head, tail = (self._levels(start, fill) for start, fill in ((self._no_queue, 0), (self.arrivals.phase, 1)))
        at_once = (np.cumsum(head[:-1], axis=0)[::-1] * ahead[:servers]).sum()
        return Split(
            at_once, (tail[:0:-1] * ahead[:servers]).sum() + (ahead[servers:] @ tail[0]).sum(), self.arith.zero
        )

    def _levels(self, start: Vector, before: int) -> Matrix:
        """x(0) to x(c) of the sequence that begins with `start`, and is `before` times that at negative levels."""
        rises = self.factors.rises
        stacked, reach = rises[::-1].reshape(-1, self.order), len(rises)
        values = np.tile(start * before, (reach + self.queue.servers + 1, 1))
        values[reach] = start
        for level in range(1, self.queue.servers + 1):
            values[reach + level] = values[level : level + reach].reshape(-1) @ stacked
        return values[reach:]

    @lazy
    def services(self) -> Ladder:
        """The powers of the matrix that moves a window up by c levels."""
        return Ladder(np.linalg.matrix_power(self._companion, self.queue.servers))

    def waiting(self, job_class: int | None) -> Time:
        return _Wait(self, job_class)

    def sojourn(self, job_class: int | None) -> Time:
        return ShiftedTime(self.waiting(job_class), self.length)

    def details(self) -> Readings:
        factors = self.factors
        return {
            "arrivals_in_a_service": self.coming,
            "R": factors.rises,
            "no_queue": lambda: self._no_queue,
            "iterations": factors.iterations,
            "residual": factors.residual,
        }


class _Wait(Time):
    """A job waits beyond kD - u if the queue a time u before it came and the arrivals since make kc or more (Franx)."""

    def __init__(self, queue: Constant, job_class: int | None) -> None:
        self.queue, self.counter, self.length, self.job_class = queue, queue.counter, queue.length, job_class
        self.arith: Arith = queue.arith
        self.split = queue.split(job_class)
        self.first = np.tile(queue.arrivals.phase, queue.most + 1) @ queue.services[0]

    @lazy
    def _columns(self) -> Matrix:
        """Row n holds the rates of a job's arrival after n uniformized steps, by the jobs ahead and the first phase."""
        queue, places = self.queue, self.queue.places(self.job_class)
        columns = [self.arith.zeros((queue.order, queue.most + 1, 1))]
        columns[0][:, : len(places), 0] = places.T / self.split.admitted
        for _ in range(self.counter.count):
            columns.append(self.counter.step(columns[-1]))
        table = np.array(columns)[..., 0].swapaxes(1, 2)
        # Jobs ahead beyond the last count are lumped into it, so that every row keeps its total.
        whole, moves = places.sum(axis=0) / self.split.admitted, sum(self.counter.steps)
        for row in table:
            row[-1] += np.where(whole - row.sum(axis=0) > 1e-6 * whole, whole - row.sum(axis=0), 0)
            whole = moves @ whole
        return table.reshape(len(table), -1)

    def moment(self, order: int) -> Number:
        """The integral of (D - u)ʲ against a Poisson weight is an iterated tail sum of those weights at D."""
        arith, total = self.arith, 0
        weights = self.counter.weights(arith.array([self.length]))[0]
        whole = self.queue.services[0]
        summed = arith.inv(arith.eye(len(whole)) - whole)
        for power in range(order):
            weights = np.append(tail_sums(weights)[1:], arith.zero) * max(power, 1) / self.counter.rate
            periods = MatrixGeometricCount(
                arith.zeros(0), self.first, whole, arith, closing=weights @ self._columns[:-1], total=summed
            )
            rest = order - 1 - power
            total += math.comb(order - 1, power) * self.length**rest * periods.moment(rest)
        return order * total

    def _read(self, x: Vector, columns: Matrix) -> Vector:
        periods = np.minimum(x / self.length * (1 + 4 * self.arith.eps), 2**60) // 1
        before = np.minimum(np.maximum((periods + 1) * self.length - x, self.arith.zero), self.length)
        whole, which = np.unique(periods.astype(np.int64), return_inverse=True)
        values = self.queue.services.rows(self.first, whole) @ columns.T
        return (self.counter.weights(before) * values[which]).sum(axis=1)

    def sf(self, x: Vector) -> Vector:
        return self._read(x, self._columns[:-1])

    def cdf(self, x: Vector) -> Vector:
        return np.where(x > 0, 1 - self.sf(x), self.split.at_once / self.split.admitted)

    def pdf(self, x: Vector) -> Vector:
        return np.maximum(self._read(x, np.diff(self._columns, axis=0)) * self.counter.rate, self.arith.zero)

    def scale(self) -> Number:
        return self.length

    def atoms(self) -> Sequence[Number]:
        has_batches = len(self.counter.steps) > 2
        return [count * self.length for count in range(1, _ATOMS)] if has_batches else ()
