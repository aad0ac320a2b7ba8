"""From a queue to its workload, and from the workload to the metrics."""

from collections.abc import Iterator
from typing import Any

from sojourn.errors import AccuracyError
from sojourn.hooks import Options
from sojourn.model import Feature, Queue
from sojourn.model.laws import Law
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Count
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, norm, row_sums
from sojourn.numerics.shapes import DeferredCount
from sojourn.numerics.streams import Phases
from sojourn.numerics.workload import Fluid, Job, Service, Workload, by_target, spare_capacity
from sojourn.result.solution import Readings, Solution
from sojourn_qbd.sizes import Shape, doubling_seconds, is_one_law, newton_seconds, shape_of
from sojourn_qbd.times import AgeTime

_SMALL_LEVEL = 400  # phases of a level up to which R is always the quickest way to the number of jobs
_HEAVY = 1e-3  # of the server's time left idle
_LEVEL_DETAILS = ("G", "R", "pi0", "pi1", "level_probabilities")


class Analysis:
    """One solve. Building it finds the workload; every metric is left until it is read."""

    def __init__(self, model: Queue, options: Options) -> None:
        self.model, self.arith, self.tol = model, options.arith, options.tol
        self.stream = model.arrivals(self.arith)
        self.rates = model.arrival_rates(self.arith)
        self.is_running = Feature.RUNNING_SERVICE in model.features
        self.shares_service = Feature.CLASS_SERVICE not in model.features
        shape = shape_of(model)
        self.is_chain = not shape.is_signed
        self.fluid = Fluid(self.stream.d0, self._jobs(), self.arith)
        phases = max([source.order for source in (*model.sources, *model.services)])
        self.spare, load_error = spare_capacity(model.load, phases, self.arith, self.tol)
        for found in self._attempts(Shape(self.fluid.rising, self.fluid.falling, *shape[2:])):
            self.workload, self.error, self.iterations = found
            self.error += load_error
            if self.error <= self.tol:
                break

    def _service(self, source: Any) -> Service:
        arith = self.arith
        if isinstance(source, Law):
            return Service.of_law(source.phase_form(arith), source.phase_times(arith))
        stream = source.stream(arith)
        end, start = (stream.d1, arith.eye(stream.order)) if self.is_running else by_target(stream.d1, arith)
        return Service.of(stream.d0, end, start, arith)

    def _gap_law(self) -> Phases:
        source = self.model.sources[0]
        assert isinstance(source, Law)
        return source.phase_form(self.arith)

    def _jobs(self) -> list[Job]:
        model, arith = self.model, self.arith
        if self.shares_service:
            services = [self._service(model.services[0])] * len(model.services)
        else:
            services = list(map(self._service, model.services))
        if is_one_law(model):
            gap = self._gap_law()
            return [Job(services[0], gap.exits[:, None], gap.initial[None, :])]
        marks = zip(services, self.stream.marks, strict=True)
        return [Job(service, *by_target(mark[0], arith)) for service, mark in marks]

    @lazy
    def starts(self) -> Vector:
        """How often a service begins in each row of `start`."""
        service = self.fluid.jobs[0].service
        if len(service.start) == 1:
            return self.arith.ones(1)
        ends = self.model.services[0].stream(self.arith).phase @ service.end
        return ends / ends.sum()

    def _workload(self, psi: Matrix) -> Workload:
        phase = self.stream.phase if self.fluid.falling == self.stream.order else kron(self.starts, self.stream.phase)
        workload = Workload(self.fluid, psi, phase, self.spare, is_chain=self.is_chain)
        if self.is_running:
            service = self.fluid.jobs[0].service
            workload.run_while_idle(kron(service.generator + service.end, self.arith.eye(self.stream.order)))
        return workload

    def _attempts(self, shape: Shape) -> Iterator[tuple[Workload, float, int]]:
        """The workload, its error and the iterations, by ever surer and slower ways."""
        fluid, eps = self.fluid, self.arith.eps
        rounding = eps * (24 + 2 * (fluid.rising + fluid.falling) ** 0.5)
        if self.is_chain and self.arith.native and newton_seconds(shape) < doubling_seconds(shape):
            from sojourn_qbd.newton import newton

            if found := newton(fluid):
                workload = self._workload(found.psi)
                yield workload, 20 * rounding + 30 * _gap(workload, self._workload(found.previous)), found.iterations
        returns = fluid.returns(is_heavy=self.spare < _HEAVY)
        workload = self._workload(returns.psi)
        if self.is_chain:
            yield workload, rounding + returns.error, returns.iterations
        # That bound is for the worst chain of this stiffness, and ME and RAP have none; other rounding shows the truth.
        gap = _gap(workload, self._workload(fluid.returns(pace=13).psi))
        yield workload, 50 * gap + rounding * (1000 if self.is_chain else _cancellation(workload)), returns.iterations

    def solution(self) -> Solution:
        details: Readings = {
            "U": self.workload.u,
            "psi": self.workload.psi,
            "idle": self.workload.idle,
            "age_generator": lambda: self.workload.age,
            "drift": lambda: -self.spare * sum(self.rates) / self.model.load(self.arith),
            "iterations": self.iterations,
            "residual": lambda: norm(self.fluid.residual(self.workload.psi)) / norm(self.fluid.to_down),
        }
        if self.shares_service:
            details |= {name: lambda name=name: self.levels.detail(name) for name in _LEVEL_DETAILS}
        return Solution(self._readings, self.error, details)

    def _readings(self, _: str | None, job_class: str | None) -> Readings:
        fluid, workload = self.fluid, self.workload
        index = None if job_class is None else self.model.class_names.index(job_class)
        cut = slice(None) if index is None else fluid.cuts[index]
        rate = sum(self.rates) if index is None else self.rates[index]

        def waiting() -> AgeTime:
            arriving = row_sums(fluid.to_up[:, cut]) / rate
            return AgeTime(self, workload.psi.dot(arriving), workload.idle.dot(arriving))

        def sojourn() -> AgeTime:
            leaving = self.arith.zeros(fluid.rising)
            leaving[cut] = row_sums(fluid.to_down[cut]) / rate
            return AgeTime(self, leaving, self.arith.zero)

        return {
            "waiting_time": waiting,
            "sojourn_time": sojourn,
            "jobs": lambda: self._count(rate * sojourn().moment(1), index, in_service=True),
            "queued": lambda: self._count(rate * waiting().moment(1), index, in_service=False),
            "throughput": rate,
            "utilization": lambda: workload.mass[cut].sum(),
            "wait_probability": lambda: workload.mass @ waiting().events,
        }

    @lazy
    def ages(self) -> list[Vector]:
        """The moments of the age of the job in service, by rising state. `AgeTime` adds to them."""
        return [self.workload.mass]

    @lazy
    def levels(self) -> Any:
        from sojourn_qbd.levels import Levels

        return Levels(self.workload, self.stream, self.starts, self.tol)

    def _count(self, mean: Number, index: int | None, *, in_service: bool) -> Count:
        def build() -> Count:
            fluid = self.fluid
            level = self.stream.order * len(fluid.generators[0])
            if index is None and self.shares_service and level <= max(_SMALL_LEVEL, fluid.rising + fluid.falling):
                return self.levels.count(in_service=in_service)
            if is_one_law(self.model):
                from sojourn_qbd.levels import renewal_count

                return renewal_count(self.workload, self._gap_law(), self.tol, in_service=in_service)
            from sojourn_qbd.followers import followers

            return followers(self.workload, self.stream, index, mean, self.tol, in_service=in_service)

        return DeferredCount(mean, build, self.arith)


def _probes(workload: Workload) -> Iterator[Number]:
    """Each class's chances of waiting and of not waiting, and its first moments of the wait, up to factors."""
    fluid, row = workload.fluid, workload.mass
    arriving = [fluid.to_up[:, cut].sum(axis=1) for cut in fluid.cuts]
    yield from (workload.idle @ column for column in arriving)
    for _ in range(4):
        yield from (row @ workload.psi @ column for column in arriving)
        row = workload.row_times(row)
        row = row * fluid.to_down.max()  # keeps the powers of the time unit in range


def _gap(one: Workload, other: Workload) -> float:
    """How far apart two solutions are that differ only by rounding."""
    pairs = list(zip(_probes(one), _probes(other), strict=True))
    if not all(mine for mine, _ in pairs):
        raise AccuracyError("the chance of waiting is below the range of the arithmetic")
    return max(float(abs(theirs / mine - 1)) for mine, theirs in pairs)


def _stiffness(generator: Matrix, pace: float, workload: Workload) -> float:
    """By how much the stationary falling state magnifies an error of relative size 1 in rates of this `pace`."""
    return pace * norm(workload.arith.inv(generator - workload.arith.number(pace) * workload.phase))


def _cancellation(workload: Workload) -> float:
    """By how much the entries of both signs in ME and RAP forms magnify rounding."""
    fluid, arith = workload.fluid, workload.arith
    services = max(norm(abs(times) @ abs(rates)) for times, rates in zip(fluid.times, fluid.generators, strict=True))
    loops = abs(workload.spread) @ abs(workload.psi) + arith.eye(fluid.falling)
    heavy = services * norm(abs(workload.generations) @ loops) * float(abs(workload.phase).sum())
    # In light traffic the chance of waiting is a small sum of large terms.
    waiting = abs(workload.phase).sum() * norm(workload.spread) * norm(workload.psi) * norm(fluid.to_up)
    mixing = _stiffness(workload.u, norm(fluid.down), workload)
    if workload.resting is not None:  # a quick service process rounds away the slow moves of the arrivals
        heavy += _stiffness(workload.resting, norm(workload.resting), workload) / 4
    return heavy + (services + mixing) * float(waiting / abs(workload.mass @ workload.psi @ fluid.to_up.sum(axis=1)))
