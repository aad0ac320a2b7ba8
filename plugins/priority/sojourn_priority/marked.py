"""MMAP[K]/PH[K]/1: each class finds the work of a fluid queue, and waits for a first passage of another."""

from collections.abc import Callable
from functools import cache

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, least, norm
from sojourn.numerics.sylvester import Clock, Race
from sojourn.numerics.workload import Fluid, Job, Service, Workload, by_target
from sojourn.result.solution import Readings
from sojourn_priority.expansion import Expansion
from sojourn_priority.tiers import Part, Tiers, Values

_TOTAL_ROUNDINGS = 100
_KEPT_ENTRIES = 2**21


class MarkedTiers(Tiers):
    """`alone[k]` is the work of the classes up to rank k if there were no others.

    Without preemption a class also finds the rest of a lower class's service. Those services start at level 0 of its
    fluid, at rates that follow from the lower classes' own waits.
    """

    def __init__(self, model: Queue, options: Options) -> None:
        super().__init__(model, options)
        arith, self.stream = self.arith, model.arrivals(self.arith)
        services = [Service.of_law(law.phase_form(arith), law.phase_times(arith)) for law in self.laws]
        self.jobs = [Job(service, *by_target(mark, arith)) for service, mark in zip(services, self.marks, strict=True)]
        eye = arith.eye(self.stream.order)
        blocking = [] if self.is_preemptive else [Job(service, 0 * eye, eye) for service in services]
        self.fluids, self.returns, self.alone = [], [], []
        for count in range(1, len(self.jobs) + 1):
            d0 = sum(self.marks[count:], self.stream.d0)
            own = Fluid(d0, self.jobs[:count], arith)
            self.fluids.append(Fluid(d0, self.jobs[:count] + blocking[count:], arith) if blocking[count:] else own)
            self.returns.append(self.fluids[-1].returns())
            self.alone.append(Workload(own, self.returns[-1].psi[: own.rising], self.stream.phase, self.spares[count]))
        self.idle, self._passages = self.alone[-1].idle, dict[tuple[Number, ...], tuple[Matrix, Vector, Vector]]()
        self.entries = 2 * self.fluids[-1].rising * max(len(eye), *(law.order for law in self.laws))
        self.error += 2 * sum(found.error for found in self.returns) + 64 * arith.eps
        self.error = max(self.error, min(self._total_error(), self.tol))
        self.ahead: Callable[[int], Workload] = cache(self._ahead)
        self.expansion: Callable[[int, bool], Expansion] = cache(lambda rank, by_count: Expansion(self, rank, by_count))

    def _total_error(self) -> float:
        """What the higher moments of the total count lose: the arrivals in a long stay, and more if a service is stiff.

        One that turns out to miss `tol` raises when read.
        """
        work = self.alone[-1]
        row = work.row_times(work.mass)
        longest = work.row_times(row).sum() / row.sum() * self.alone[-2].generations.sum(axis=1).max()
        arriving, fastest = (float(-least(rates.diagonal())) for rates in (self.stream.d0, work.fluid.generator))
        return _TOTAL_ROUNDINGS * self.arith.eps * (1 + float(longest) * arriving * (fastest / arriving) ** 0.25)

    def _ahead(self, rank: int) -> Workload:
        """The work that is done before a job of this class can start, when it arrives."""
        own = self.alone[rank]
        if self.fluids[rank] is own.fluid:
            return own
        lower = range(rank + 1, len(self.jobs))
        starts = [kron(self.jobs[k].service.start[0], self.expansion(k, False).start(0) * self.rates[k]) for k in lower]
        extra = np.concatenate([self.arith.zeros(own.fluid.rising), *starts])
        psi, spare = self.returns[rank].psi, self.spares[-1]
        return Workload(self.fluids[rank], psi, self.stream.phase, spare, idle=self.idle, extra=extra)

    @lazy
    def service_clocks(self) -> list[Clock]:
        laws, fastest = [law.phase_form(self.arith) for law in self.laws], abs(self.stream.d0).max()
        return [Clock(law.generator, law.exits, self.arith.ones(len(law.exits)), fastest, self.arith) for law in laws]

    def weighted(self, rank: int, *, by_count: bool) -> Matrix:
        return self.marks[rank] if by_count else self.arith.eye(self.stream.order)

    def wait_chances(self, rank: int) -> tuple[Number, Number]:
        ahead, arriving = self.ahead(rank), self.marks[rank].sum(axis=1) / self.rates[rank]
        return ahead.idle @ arriving, ahead.mass @ ahead.psi @ arriving

    def coefficient(self, rank: int, part: Part, power: int, *, by_count: bool) -> Number:
        return self.expansion(rank, by_count).coefficient(part, power)

    def decay(self, rank: int) -> float:
        return self.ahead(rank).decay

    def _cleared(self, rank: int, marks: Matrix, t: Vector) -> tuple[Matrix, Vector, Vector]:
        """A `Passage`. It is kept, since the counts and the times of a class ask for the same points."""
        from sojourn_priority.passages import passage

        down, exits = -t[:, None, None] * marks, t[:, None] * marks.sum(axis=1)
        if not rank:
            return self.phases + down, exits, 0 * exits
        key = rank, *marks.flat, *t
        if key not in self._passages:
            if len(self._passages) * down.size > _KEPT_ENTRIES:
                self._passages.clear()
            self._passages[key] = passage(self.alone[rank - 1], down, exits)
        return self._passages[key]

    def passage(self, rank: int, marks: Matrix, t: Vector) -> tuple[Matrix, Vector]:
        return self._cleared(rank, marks, t)[:2]

    def during(self, rank: int, generator: Matrix, exits: Vector) -> Matrix:
        starts = self.jobs[rank].service.start.T * self.arith.eye(self.stream.order)[:, None, None, :]
        return Race(self.service_clocks[rank], generator, exits).times(starts).sum(axis=2).swapaxes(0, 1)

    def values(self, rank: int, part: Part, t: Vector, *, by_count: bool) -> Values:
        ahead, arriving = self.ahead(rank), self.marks[rank] / self.rates[rank]
        marks = self.weighted(rank, by_count=by_count)
        u, exits, added = self._cleared(rank, marks, t)
        error = self.arith.eps * (8 + abs(added).max(axis=1))
        waits = Race(ahead.clock, u, exits).times(ahead.psi @ arriving)
        tail, starting = (ahead.mass @ waits * (1 + added)).sum(axis=1), ahead.entering @ waits
        if part == "waiting":
            return Values(tail, starting.sum(axis=1), error)
        if not self.is_preemptive:
            u, exits, added = self._cleared(0, marks, t)
        service = self.jobs[rank].service
        starts = service.start.T * (ahead.idle @ arriving + starting)[:, None, :]
        served = Race(self.service_clocks[rank], u, exits).times(starts)
        tail = tail + (served.sum(axis=1) * (added if part == "queued" else 1 + added)).sum(axis=1)
        return Values(tail, served.sum(axis=2) @ service.end[:, 0], error)

    def details(self) -> Readings:
        def residual() -> float:
            return max(norm(work.fluid.residual(work.psi)) / norm(work.fluid.to_down) for work in self.alone)

        return {
            "U": {name: work.u for name, work in zip(self.names, self.alone, strict=True)},
            "iterations": sum(found.iterations for found in self.returns),
            "residual": residual,
        }
