"""One desk, solved through the selector."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from sojourn import selector
from sojourn.errors import AccuracyError, NoMethodError, UnstableError
from sojourn.model import Law, Model
from sojourn.numerics.arith import DOUBLE, Vector
from sojourn.numerics.distributions import Atoms, Variable
from sojourn.numerics.journeys import Walk, journey
from sojourn.numerics.lazy import lazy
from sojourn.numerics.shapes import DeferredCount, DeferredTime, count_like
from sojourn.result import Distribution, Metrics, Readings, Result
from sojourn_decomposition.borrowed import ALONE, borrowed_count, borrowed_time, fitted_time
from sojourn_decomposition.desks import Desk
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.stand_ins import Feed, StandIn, crowding, stand_ins

_TOL = 1e-5  # far below the error of the decomposition, and it spares the stations' methods their refinements
_SECONDS = 0.5  # a simpler stand-in is preferred to one that would take longer
_COSTLY_SHAPES = {"ctmc": 0.0, "priority": 0.05}  # above this cost of their means, their shapes take seconds


def _quick_first(candidates: Iterator[StandIn]) -> Iterator[StandIn]:
    slow = []
    for stand_in in candidates:
        if selector.methods(stand_in.queue, tol=_TOL)[0].cost <= _SECONDS:
            yield stand_in
        else:
            slow.append(stand_in)
    yield from slow


def _solved(desk: Desk, candidates: Iterator[StandIn], solve: Callable[[Model], Result]) -> tuple[StandIn, Result]:
    failures = []
    for stand_in in candidates if desk.is_plain else _quick_first(candidates):
        try:
            return stand_in, solve(stand_in.queue)
        except NoMethodError as refusal:
            failures.append(refusal)
        except UnstableError as error:
            cause = str(error).removeprefix("the queue is unstable: ")
            raise UnstableError(f"station {desk.name!r} is unstable: {cause}", error.load) from None
        except AccuracyError as error:
            raise AccuracyError(f"station {desk.name!r}: {error}") from None
    raise NoMethodError(f"no method solves station {desk.name!r} alone; ask for method='simulate'", failures[0].reasons)


def _has_quick_shapes(stand_in: StandIn) -> bool:
    best = selector.methods(stand_in.queue, tol=_TOL)[0]
    return best.cost <= _COSTLY_SHAPES.get(best.method, _SECONDS)


def wait_and_service(wait: Variable, service: Law) -> Variable:
    def build() -> Variable:
        walk = Walk(np.array([1.0, 0.0]), np.eye(2, k=1), np.array([0.0, 1.0]), np.zeros(2), DOUBLE)
        return journey(walk, [wait, service.variable()], ALONE)

    return DeferredTime(wait.moment(1) + float(service.mean), build, DOUBLE, ALONE)


class Answer:
    """Arrays are by class. An admitted job stays for its `work` and its `delay`, which the engine may yet adjust.

    `rates` are those that the stand-in was offered, until the engine sets the true ones.
    """

    needs_shapes = False

    @classmethod
    def to_all(cls, traffic: Traffic, feeds: Mapping[int, Feed]) -> dict[int, Self]:
        """By desk. Each step is taken for all desks before the next, which keeps its code in the processor's cache."""
        candidates = {row: stand_ins(traffic, row, feed) for row, feed in feeds.items()}
        firsts = {row: next(own) for row, own in candidates.items()}
        for stand_in in firsts.values():
            stand_in.queue.arrival_rates()  # which the queue keeps for its solve
        desks, solve = traffic.layout.desks, selector.solver_of_alike(for_means=not cls.needs_shapes, tol=_TOL)
        solved = {row: _solved(desks[row], chain([firsts[row]], own), solve) for row, own in candidates.items()}
        return {row: cls(traffic, row, feed, *solved[row]) for row, feed in feeds.items()}

    def __init__(self, traffic: Traffic, row: int, feed: Feed, stand_in: StandIn, result: Result) -> None:
        self.desk = desk = traffic.layout.desks[row]
        self.stand_in, self.result = stand_in, result
        self._candidates = partial(stand_ins, traffic, row, feed)
        self.rates = self._seen = traffic.rates[desk.stops]
        self.is_split = self.stand_in.is_pooled and len(desk.classes) > 1
        is_whole = self.stand_in.is_pooled or len(desk.classes) == 1
        self._parts: list[Metrics] = [self.result if is_whole else self.result.of(job_class=c) for c in desk.classes]
        self.admitted = self.passing = DOUBLE.ones(len(desk.classes))
        self.work = self._means = traffic.layout.laws[desk.stops, 0]
        if desk.sheds:
            self.admitted = 1 - np.array([part.loss_probability for part in self._parts])
            self.passing = self.admitted - np.array([part.abandon_probability for part in self._parts])
            self.work = self._means * self.passing / self.admitted
        self.scv = traffic.laws[row].scv
        self.has_pace = desk.station.speeds is None and desk.services[0].max_batch == 1
        self.delay = self.own_delay = self._delays()
        stretch = self.stand_in.stretch
        if feed.trust and desk.is_plain:
            stretch *= math.exp(feed.trust * feed.disagreement(self.wait * stretch))
        factors = stretch * feed.correction if self.has_pace else 1
        if desk.sheds:  # the stretch is meant for a queue that can grow, so it fades as soon as jobs are shed
            factors = factors ** (self.passing.min() ** 50)
        self.delay = self.delay * factors

    def _delays(self) -> Vector:
        """Where speeds or batches set the pace, `work` is the stand-in's time in service."""
        flows, station = self._seen * self.admitted, self.desk.station
        if station.discipline == "delay" and self.has_pace:
            return np.zeros(len(flows))
        by_work = flows * self.work / (flows @ self.work) if self.is_split else 1
        jobs = np.array([part.jobs.mean() for part in self._parts])
        if not self.has_pace:
            self.work = by_work * (jobs - np.array([part.queued.mean() for part in self._parts])) / flows
        if not self.is_split:
            return np.maximum(jobs / flows - self.work * self.stand_in.shrink, 0.0)
        return np.maximum(jobs - flows @ self.work, 0) * (1 / flows.sum() if station.makes_wait else by_work / flows)

    @property
    def wait(self) -> float:
        """The mean delay of all classes."""
        return float(self.rates.dot(self.delay)) / sum(self.rates.tolist())

    def counts(self, index: int | None) -> Readings:
        """Of one class, or of all."""
        chosen = slice(None) if index is None else slice(index, index + 1)
        station, flows = self.desk.station, (self.rates * self.admitted)[chosen]
        queued = float(flows.dot(self.delay[chosen]))
        is_all = len(flows) == len(self.rates)
        jobs = queued + float(flows.dot(self.work[chosen]))

        def source(name: str) -> tuple[Result, Distribution]:
            return self._shapes[1], getattr(self._shaped(index), name)

        waiting = borrowed_count(partial(source, "queued"), queued if station.makes_wait else 0.0)

        def present() -> Variable:
            if self._shapes[0].shrink == 1:
                return borrowed_count(partial(source, "jobs"), jobs, station.servers if is_all else 0)
            # Merged servers hold one job, so the busy ones vary, and vary with the queue, as they do in M/M/c.
            busy, load = jobs - queued, float(self.rates @ self.work) / station.servers
            spread = busy * (1 - crowding(load, station.servers)) + 2 * queued * busy * (1 / load - 1)
            return count_like(jobs, spread + waiting.variance(), DOUBLE)

        return {"jobs": DeferredCount(jobs, present, DOUBLE, ALONE), "queued": waiting}

    def wait_probability(self, index: int) -> float:
        chance = float(self._shaped(index).wait_probability) if self.delay[index] else 0.0
        return chance if self._shapes[0].shrink == 1 else float(crowding(chance, self.desk.station.servers))

    def utilization(self, index: int) -> float:
        station = self.desk.station
        if self.has_pace:
            return float(self.rates[index] * self.passing[index] * self._means[index]) / station.servers
        whole = self._seen @ self._means if self.is_split else self._seen[index] * self._means[index]
        return float(self._parts[index].utilization * self.rates[index] * self._means[index] / whole)

    @lazy
    def _shapes(self) -> tuple[StandIn, Result]:
        """Whose shapes are borrowed: the stand-in's own, unless they would take seconds and a simpler one's do not."""
        if self.result.method in _COSTLY_SHAPES and not _has_quick_shapes(self.stand_in):
            for stand_in in self._candidates():
                with suppress(NoMethodError, AccuracyError, UnstableError):  # the next one may do
                    if _has_quick_shapes(stand_in):
                        return stand_in, selector.solve(stand_in.queue, tol=_TOL)
        return self.stand_in, self.result

    def _shaped(self, index: int | None) -> Metrics:
        result = self._shapes[1]
        if index is None or len(result.model.class_names) == 1:
            return result
        return result.of(job_class=self.desk.classes[index])

    @lazy
    def _is_fitted(self) -> bool:
        """Whether only the moments of times are borrowed. Tails are slow where later jobs change a job's pace."""
        station, result = self.desk.station, self._shapes[1]
        is_overtaken = station.discipline == "ps" or station.speeds is not None
        return result is not self.result or (result.method == "ldqbd" and is_overtaken)

    def _time(self, index: int, name: str, mean: float) -> Variable:
        """The stand-in's time in the unit that gives it this mean."""

        def build() -> Variable:
            result, part, is_wait = self._shapes[1], self._shaped(index), name != "sojourn_time"
            if not self._is_fitted:
                return borrowed_time(result, getattr(part, name), mean, lambda: part.wait_probability if is_wait else 1)
            chances = (float(part.wait_probability), self.wait_probability(index)) if is_wait else (1.0, 1.0)
            return fitted_time(result, getattr(part, name), mean, *chances)

        return DeferredTime(mean, build, DOUBLE, ALONE) if mean else Atoms.at(0, DOUBLE)

    def waiting_time(self, index: int, name: str) -> Variable:
        part, own = self._parts[index], self.own_delay[index]
        mean = getattr(part, name).mean() * (self.delay[index] / own if 0 < own < np.inf else 1)
        return self._time(index, name, mean)

    def sojourn_time(self, index: int) -> Variable:
        station, mean = self.desk.station, float(self.work[index] + self.delay[index])
        service = self.desk.services[index]
        if isinstance(service, Law) and self.has_pace:
            if station.discipline == "delay":
                return DeferredTime(mean, service.variable, DOUBLE)
            is_changed = not self.stand_in.has_own_laws or self.delay[index] != self.own_delay[index]
            is_changed = is_changed or self._shapes[1] is not self.result
            if is_changed and station.discipline in ("fcfs", "priority") and self.work[index] == self._means[index]:
                wait = partial(self.waiting_time, index, "waiting_time")
                return DeferredTime(mean, lambda: wait_and_service(wait(), service), DOUBLE, ALONE)
        return self._time(index, "sojourn_time", mean)

    def readings(self, index: int) -> Readings:
        part = self._parts[index]
        return self.counts(index) | {
            "throughput": self.rates.item(index) * self.passing.item(index),
            "utilization": lambda: self.utilization(index),
            "loss_probability": lambda: part.loss_probability,
            "abandon_probability": lambda: part.abandon_probability,
            "wait_probability": lambda: self.wait_probability(index),
            "waiting_time": lambda: self.waiting_time(index, "waiting_time"),
            "served_waiting_time": lambda: self.waiting_time(index, "served_waiting_time"),
            "sojourn_time": lambda: self.sojourn_time(index),
        }
