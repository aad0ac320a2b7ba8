"""Steady states, first passages and replays of queues and networks."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.errors import AccuracyError, UnstableError
from sojourn.hooks import Options
from sojourn.model import Feature, Law, Model, Network
from sojourn.model.station import Facility
from sojourn.numerics.arith import DOUBLE, Matrix
from sojourn.numerics.distributions import Atoms, Table
from sojourn.result.solution import Readings, Solution
from sojourn_simulate import steady
from sojourn_simulate.intervals import Ratio
from sojourn_simulate.kernel import records
from sojourn_simulate.kernel.records import UNLIMITED
from sojourn_simulate.layout import Layout, Trace
from sojourn_simulate.machine import Machine, Overcrowded
from sojourn_simulate.plan import QUEUE, plan_of
from sojourn_simulate.progress import progress
from sojourn_simulate.readings import Batches, Measured
from sojourn_simulate.settings import Settings

_LEAST_STAYS = 500  # at each station, or passages
_RUNAWAY = 100_000  # jobs at one station that show a steady climb to be no passing peak


def machine_for(model: Model, options: Options, settings: Settings) -> Machine:
    plan, start = plan_of(model), options.initial_jobs
    repeats = options.times is not None or isinstance(options.passage, int)
    layout = Layout(plan, Trace(settings.gaps, settings.services), starts_afresh=repeats, initial_jobs=start)
    burst = start + sum(origin.population for origin in plan.origins) + max(map(len, plan.links.values()))
    if layout.chain:
        machine = Machine(layout, options.seed, burst + layout.chain.longest_jumps[1], is_chain=True, first_level=start)
    else:
        burst += max((getattr(source, "max_batch", 1) for source, _ in plan.feeds), default=0)
        machine = Machine(layout, options.seed, burst, initial_jobs=start, blocks=Feature.BLOCKING in model.features)
    if isinstance(options.passage, int):
        machine.set(watch=records.CLIMB if options.passage >= start else records.FALL, target=options.passage)
    elif options.passage:
        machine.set(watch=records.BUSY_PERIOD)
    return machine


class Traffic:
    """A machine as the subject of a steady run."""

    def __init__(self, model: Model, machine: Machine, replay: int) -> None:
        self.machine, self._layout, self._replay = machine, machine.layout, replay
        self._stations = [self._layout.tally_of[name, None] for name in self._layout.facilities]
        self._is_passage, self._goal, self.expected = bool(machine.world["watch"]), 0, 0.0
        self.least_batch = sum(origin.population for origin in self._layout.plan.origins) // 8 + 4 * len(self._stations)
        # Without these features the core's load test has proved the model stable.
        doubts = {Feature.RETRIAL, Feature.CAPACITY, Feature.PATIENCE}
        is_doubtful = doubts & model.features or (isinstance(model, Network) and Feature.CLASSES in model.features)
        self._may_run_away = bool(is_doubtful) and not replay and machine.world["watch"] != records.CLIMB

    def batch(self, length: int) -> Matrix:
        self._goal += length
        try:
            is_alive = self.machine.run(UNLIMITED if 0 < self._replay <= self._goal else self._goal)
        except Overcrowded:
            for name, jobs in self._unbounded().items():
                if jobs > _RUNAWAY:
                    raise _runaway(name, jobs) from None
            raise
        if not is_alive and not self._replay:
            raise _deadlock(self._longest_blocked()[0])
        return self.machine.take_sums()

    def forget(self) -> None:
        self.machine.forget()

    def watched(self, batches: Matrix) -> Sequence[Ratio]:
        sums = Batches(self._layout, batches)
        if self._is_passage:
            return [sums.ratio([self._layout.passages], "sojourn_time")]
        return [sums.ratio(self._stations, "jobs"), sums.ratio(self._stations, "throughput")]

    def coverage(self, batches: Matrix) -> float:
        tallies = [self._layout.passages] if self._is_passage else self._stations
        stays = Batches(self._layout, batches).column(tallies, "served", "abandoned").sum(axis=0).min()
        draws: dict[int, float] = {}
        if self.machine.world["watch"] in (records.NO_WATCH, records.BUSY_PERIOD):
            for supply, count in zip(self._layout.supplies, self.machine.sources["draws"].tolist(), strict=True):
                if supply.least_draws:  # the servers' copies of a process count together
                    draws[id(supply)] = draws.get(id(supply), 0) + count / supply.least_draws
        return min([stays / _LEAST_STAYS, *draws.values()])

    def check_growth(self, batches: Matrix, *, is_final: bool) -> None:
        sums = Batches(self._layout, batches)
        name, age = self._longest_blocked()
        if age > sums.column(self._layout.whole, "time").sum() / 2 and self._is_stuck(sums, name):
            raise _deadlock(name)
        for name, jobs in self._unbounded().items():
            if jobs > (_RUNAWAY / 100 if is_final else _RUNAWAY) and len(batches) >= 16:
                areas, times = (sums.column(self._layout.tally_of[name, None], key) for key in ("jobs", "time"))
                cuts = np.arange(16) * len(batches) // 16
                if (np.diff(np.add.reduceat(areas, cuts) / np.add.reduceat(times, cuts)) > 0).all():
                    raise _runaway(name, jobs)

    def _unbounded(self) -> dict[str, int]:
        """By station, the jobs present of the classes that nothing limits there."""
        layout, present = self._layout, self.machine.tallies["jobs"]
        closed = sum(origin.population for origin in layout.plan.origins)
        return {
            name: sum(int(present[layout.tally_of[name, c]]) for c in layout.visitors[name] if _piles_up(facility, c))
            - closed
            for name, facility in layout.facilities.items()
            if self._may_run_away
        }

    def _longest_blocked(self) -> tuple[str, float]:
        """The station that a job has been waiting longest to enter, and a bound on how long."""
        machine, found = self.machine, ("", -math.inf)
        for name, line in zip(self._layout.facilities, machine.stations["blocked"][1:].tolist(), strict=True):
            if (first := machine.jobs["after"][line]) != line:
                age = (
                    machine.world["now"]
                    - machine.jobs["arrived" if machine.jobs["held"][first] >= 0 else "born"][first]
                )
                found = max(found, (name, age), key=lambda entry: entry[1])
        return found

    def _is_stuck(self, sums: Batches, name: str) -> bool:
        """Whether every server that is taken there is held by a blocked job, and none has left for half the run."""
        station = self.machine.stations[1 + list(self._layout.facilities).index(name)]
        served = sums.column(int(station["tally"]), "served")
        return not station["running"] and not served[len(served) // 2 :].any()


def _piles_up(facility: Facility, job_class: str) -> bool:
    if facility.retrial:
        return not facility.retrial.abandon_rate and facility.retrial.balk < 1
    return not facility.sheds(job_class) and (facility.discipline != "delay" or facility.speeds is not None)


def _runaway(name: str, jobs: int) -> UnstableError:
    where = name if name == QUEUE else f"station {name!r}"
    return UnstableError(
        f"{where} is unstable: it grew to {jobs:,} jobs in the simulation and kept growing; "
        "lower the arrival rate, serve or retry faster, or set a capacity or a patience"
    )


def _deadlock(name: str) -> UnstableError:
    return UnstableError(
        f"the network deadlocks: jobs are blocked for good on their way into station {name!r}; "
        "raise the capacities or lower the populations"
    )


def _heavy_tails(layout: Layout) -> list[tuple[str, str, Law]]:
    """The stops whose service has no third moment."""
    stops = [(name, job_class) for name in layout.facilities for job_class in layout.visitors[name]]
    laws = [(*stop, layout.facilities[stop[0]].service_of(stop[1], layout.plan.time)) for stop in stops]
    return [entry for entry in laws if not entry[2].order and entry[2].moment(3) == math.inf]


def _check_finite_means(model: Model, layout: Layout) -> None:
    closed = model.routing.closed_stops if isinstance(model, Network) else frozenset()
    for name, job_class, law in _heavy_tails(layout):
        facility = layout.facilities[name]
        piles_up = all(_piles_up(facility, c) and (name, c) not in closed for c in layout.visitors[name])
        if piles_up and facility.makes_wait and facility.servers == 1 and law.moment(2) == math.inf:
            raise AccuracyError(
                f"class {job_class!r} has service of infinite variance, so the mean number of jobs is infinite and no "
                "run can estimate it; fix the length with settings['jobs'] to read quantiles"
            )


def simulate(model: Model, options: Options, settings: Settings) -> Solution:
    if options.passage == options.initial_jobs:
        at_once = Table(np.ones(1), DOUBLE) if Feature.SLOTS in model.features else Atoms.at(0, DOUBLE)
        return Solution({"passage_time": at_once}, 0.0)
    machine = machine_for(model, options, settings)
    layout, trace = machine.layout, Trace(settings.gaps, settings.services)
    replay = sum(trace.length(origin.name) for origin in layout.plan.origins) if any(trace) else 0
    traffic = Traffic(model, machine, replay)
    traffic.expected = jobs = replay or settings.jobs or 0
    with progress(lambda: (machine.world["visits"], traffic.expected)) as machine.tick:
        if replay:
            warmup = settings.replay_warmup(replay)
            run = steady.run_fixed(traffic, replay - warmup, warmup)
        elif jobs:
            run = steady.run_fixed(traffic, jobs, jobs // 10 if settings.warmup is None else settings.warmup)
        else:
            if options.passage is None:
                _check_finite_means(model, layout)
            if "max_jobs" not in options.settings:  # the default cap stands for some minutes
                pace = max(supply.pace for supply in layout.supplies)
                settings = settings._replace(max_jobs=int(settings.max_jobs / max(pace / 20, 1)))
            run = steady.run_to_tolerance(traffic, settings, lambda total: setattr(traffic, "expected", total))
    batches = Batches(layout, run.batches)
    measured, slot = Measured(machine, batches), float(getattr(model, "slot_length", None) or 1)
    details: Readings = {"jobs": run.jobs, "warmup": run.warmup, "batches": len(run.batches)}
    if options.passage is not None:
        return Solution({"passage_time": measured.time(layout.passages, "sojourn_time")}, run.error, details)
    details["duration"] = float(batches.column(layout.whole, "time").sum()) * slot
    details["half_widths"] = lambda: {place: measured.half_widths(place, slot) for place in measured.places}
    notes: tuple[str, ...] = ()
    if not trace.services and _heavy_tails(layout):
        notes = ("a service law has a heavy tail: intervals may be too narrow, and higher moments may be infinite",)
    return Solution(measured.metrics, run.error, details, notes)
