"""Poisson arrivals where only the number of jobs matters: exponential service, or any law if nobody waits."""

from itertools import accumulate

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.model.blocks import state_count
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.averages import StagedTime
from sojourn.numerics.distributions import Count, Table, Time, Unavailable
from sojourn.numerics.levels import Levels, Tail, scaled_products
from sojourn.numerics.markov import occupancy
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.multiset import Servers
from sojourn.numerics.sparse_chain import MAX_STATES
from sojourn.numerics.truncation import Cut, DeepeningCount
from sojourn.result.admission import Split
from sojourn.result.solution import Readings
from sojourn_ldqbd.levelled import Levelled, beyond_servers
from sojourn_ldqbd.plan import table_length
from sojourn_ldqbd.stages import exponential_wait, then_served
from sojourn_ldqbd.steady import Crowd


class BirthDeath(Levelled):
    """`head[n]` is P(n jobs). In an unlimited queue the levels after it fall by `ratio`, and sum to `beyond`."""

    def __init__(self, queue: Queue, options: Options, crowd: Crowd | None = None) -> None:
        super().__init__(queue, options, crowd)
        arith = self.arith
        self.rate = crowd.rate if crowd else sum(self.rates)
        last = self.top if crowd and self.top else table_length(queue)
        self._speeds = self._speeds_to(last)
        self._sources = last - np.arange(last + 1) if crowd else None
        ratios = self.rate * self.mean_work / self._speeds
        weights = scaled_products(ratios if self._sources is None else ratios * self._sources[:-1], arith)
        self.ratio, self.beyond, spread = ratios[-1], arith.zero, 0.0
        if self.top is None:
            if not self.ratio < 1:
                raise AccuracyError("the load rounds to 1; try arith='real:30'")
            self.beyond, spread = weights[-1] * self.ratio / (1 - self.ratio), 8 / float(1 - self.ratio)
        total = weights.sum() + self.beyond
        self.head, self.beyond = weights / total, self.beyond / total
        self.error = arith.eps * (8 + 2 * np.count_nonzero(weights) + spread)

    def _speeds_to(self, last: int) -> Vector:
        queue, jobs = self.queue, np.arange(1, last + 1)
        if queue.speeds is not None:
            return self.arith.array(queue.speeds)[np.minimum(jobs, len(queue.speeds)) - 1]
        return self.arith.array(jobs if queue.discipline == "delay" else np.minimum(jobs, queue.servers))

    @property
    def _tail(self) -> Tail:
        ratio = self.arith.array([[self.ratio]])
        return Tail(self.head[-1:] * self.ratio, ratio, 1 / (1 - ratio), 1)

    def masses(self) -> Vector:
        return np.append(self.head, self.beyond)

    def count_jobs(self) -> Count:
        if self.top is None:
            first, rate, total, _ = self._tail
            return MatrixGeometricCount(self.head, first, rate, self.arith, total=total)
        return self._up_to(Table(self.head, self.arith), self.top)

    def _up_to(self, table: Count, upper: int) -> Count:
        """A table that ends where its probabilities underflow still has the capacity as its upper end."""
        return table if table.upper == upper else DeepeningCount(lambda _: Cut(table), self.arith, self.tol, upper)

    def count_queued(self) -> Count:
        if not self.waits:
            return Table(self.arith.ones(1), self.arith)
        if self.top is None:
            return beyond_servers(self.jobs, self.queue.servers)
        return self._up_to(
            beyond_servers(Table(self.head, self.arith), self.queue.servers), self.top - self.queue.servers
        )

    def _found(self) -> Vector:
        """The rate of arrivals that find 0, 1, ... jobs, over `rate`."""
        return self.head if self._sources is None else self.head * self._sources

    def find_split(self, job_class: int | None) -> Split:
        found, rate = self._found(), self.rate if job_class is None else self.rates[job_class]
        room = len(found) if self.top is None else self.top
        first_waiting = min(self.queue.servers, room) if self.waits else room
        parts = found[:first_waiting].sum(), found[first_waiting:room].sum(), found[room:].sum()
        if self.waits:
            return Split(rate * parts[0], rate * (parts[1] + self.beyond), rate * parts[2])
        return Split(rate * (parts[0] + self.beyond), self.arith.zero, rate * parts[2])

    def _completion_rate(self) -> Number:
        return self.queue.speed(self.queue.servers + 1, self.arith) / self.mean_work

    def steady_wait(self, job_class: int | None) -> MatrixExponentialTime:
        at_once, waiting, _ = self.split(None)
        return exponential_wait(at_once, waiting, self._completion_rate() * (1 - self.ratio), self.arith)

    def _stages(self) -> Vector:
        """The law of the number of completions that an admitted job waits for."""
        found, servers = self._found()[: self.top], self.queue.servers
        return np.concatenate([found[:servers].sum(keepdims=True), found[servers:]]) / found.sum()

    def waiting(self, job_class: int | None) -> Time:
        if self.top is None or not self.has_steady_pace:
            return super().waiting(job_class)
        return StagedTime(Table(self._stages(), self.arith), self._completion_rate())

    def sojourn(self, job_class: int | None) -> Time:
        if self.top is None or not self.waits or self.queue.speeds is not None:
            return super().sojourn(job_class)
        return then_served(self._stages(), self._completion_rate(), self.queue.servers, self.arith)

    def levels(self, missing: float) -> Cut:
        """A long table is cut where the rest is negligible, since a tagged job's chain grows with it."""
        if self.top is None:
            return Cut(Levels(list(self.head[:, None]), self._tail, self.arith))
        if self.arith.rational:
            return Cut(Levels(list(self.head[:, None]), None, self.arith))
        beyond = np.cumsum(self.head[::-1])[::-1].astype(float) * len(self.head)
        kept = max(int(np.count_nonzero(beyond > missing)) + 1, self.queue.servers + 2)
        above = float(beyond[kept - 1]) if kept < len(beyond) else 0.0
        return Cut(Levels(list(self.head[:kept, None]), None, self.arith), above)

    def finite_levels(self, missing: float) -> Cut:
        """Where nobody waits, each job in service is in the equilibrium phase of its law, independently."""
        cut = self.unrolled(missing)
        servers, masses = self.blocks.servers, cut.value.vectors
        if servers.phases == 1:
            return cut
        if state_count(self.queue, len(masses)) > MAX_STATES / 10:
            raise Unavailable("gives only its mean, since so many jobs can be in so many phases")
        times = servers.law.initial @ occupancy(servers.law.generator, servers.law.exits, self.arith)
        settled = Servers(servers.law._replace(initial=times / times.sum()), self.arith, len(masses))
        phases = accumulate(map(settled.starts, range(len(masses) - 1)), np.matmul, initial=self.arith.ones(1))
        vectors = [mass * phase for mass, phase in zip(masses, phases, strict=True)]
        return cut._replace(value=Levels(vectors, None, self.arith))

    def details(self) -> Readings:
        found: Readings = {"level_probabilities": lambda: self.head, "offered_load": self.rate * self.mean_work}
        return found if self.top else found | {"decay_rate": self.ratio}
