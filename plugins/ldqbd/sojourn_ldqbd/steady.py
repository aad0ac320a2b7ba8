"""What every solved station offers, and the ten metrics that follow from it."""

import math
from typing import Any, NamedTuple

from sojourn.hooks import Options
from sojourn.model import Feature, Queue
from sojourn.model.blocks import top_level
from sojourn.model.laws import Law
from sojourn.numerics.arith import Number
from sojourn.numerics.averages import Thinned
from sojourn.numerics.distributions import Atoms, Count, CountMoments, Time, Unavailable, mixture
from sojourn.numerics.general import GammaTime
from sojourn.numerics.lazy import lazy
from sojourn.numerics.shapes import DeferredTime
from sojourn.result.admission import Split
from sojourn.result.solution import Readings, Solution
from sojourn_ldqbd.plan import is_poisson


class Crowd(NamedTuple):
    """A finite source: each of `population` jobs that is not at the station comes at this rate."""

    population: int
    rate: Number


class Steady:
    """A station in its steady state. A `job_class` is an index, or None for all classes together."""

    error: float
    notes: tuple[str, ...] = ()

    def __init__(self, queue: Queue, options: Options, crowd: Crowd | None = None) -> None:
        self.queue, self.arith, self.tol, self.crowd = queue, options.arith, options.tol, crowd
        self.top = crowd.population if crowd else top_level(queue)
        self.waits = queue.makes_wait and (self.top is None or self.top > queue.servers)
        self._splits: dict[int | None, Split] = {}

    def count_jobs(self) -> Count:
        raise NotImplementedError

    def count_queued(self) -> Count:
        raise NotImplementedError

    def find_split(self, job_class: int | None) -> Split:
        raise NotImplementedError

    def waiting(self, job_class: int | None) -> Time:
        """Asked for only where jobs can wait."""
        raise NotImplementedError

    def sojourn(self, job_class: int | None) -> Time:
        """Asked for only where other jobs can delay a job."""
        raise NotImplementedError

    def details(self) -> Readings:
        return {}

    def busy(self) -> Number:
        """The mean number of busy servers."""
        return self.admitted(None) * self.mean_work

    @lazy
    def jobs(self) -> Count:
        return self.count_jobs()

    @lazy
    def queued(self) -> Count:
        return self.count_queued()

    def split(self, job_class: int | None) -> Split:
        if job_class not in self._splits:
            self._splits[job_class] = self.find_split(job_class)
        return self._splits[job_class]

    def admitted(self, job_class: int | None) -> Number:
        """The rate of jobs that come in."""
        return self.split(job_class).admitted

    @lazy
    def rates(self) -> list[Number]:
        return self.queue.arrival_rates(self.arith)

    @lazy
    def works(self) -> list[Number]:
        """The mean service time of each class."""
        return [1 / service.job_rate(self.arith) for service in self.queue.services]

    @lazy
    def mean_work(self) -> Number:
        if Feature.CLASS_SERVICE not in self.queue.features:
            return self.works[0]
        return sum(rate * work for rate, work in zip(self.rates, self.works, strict=True)) / sum(self.rates)

    @property
    def runs_alone(self) -> bool:
        """Whether every admitted job is served at once and at unit speed."""
        queue = self.queue
        return queue.speeds is None and (queue.discipline == "delay" or (self.top or math.inf) <= queue.servers)

    def solution(self) -> Solution:
        names = self.queue.class_names

        def metrics(_: str | None, name: str | None) -> Readings:
            return self.readings(None if name is None else names.index(name))

        return Solution(metrics, self.error, self.details(), self.notes)

    def readings(self, job_class: int | None) -> Readings:
        split = self.split
        return {
            "jobs": lambda: self._jobs_of(job_class),
            "queued": lambda: self._queued_of(job_class),
            "waiting_time": lambda: self.waiting_time(job_class),
            "sojourn_time": lambda: self.sojourn_time(job_class),
            "throughput": lambda: self.admitted(job_class),
            "utilization": lambda: self._busy_with(job_class) / self.queue.servers,
            "loss_probability": lambda: split(job_class).loss_probability,
            "wait_probability": lambda: split(job_class).wait_probability,
        }

    def waiting_time(self, job_class: int | None) -> Time:
        if not self.waits:
            return Atoms.at(0, self.arith)
        if job_class is not None and not is_poisson(self.queue):
            return self.waiting(job_class)
        return DeferredTime(self.queued.moment(1) / self.admitted(None), lambda: self.waiting(None), self.arith)

    def sojourn_time(self, job_class: int | None) -> Time:
        if self.runs_alone:
            return self._service_time(job_class)
        if job_class is None:
            mean = self.jobs.moment(1) / self.admitted(None)
        elif self.queue.makes_wait and self.queue.speeds is None:
            mean = self.waiting_time(job_class).moment(1) + self.works[job_class]
        elif is_poisson(self.queue) or Feature.CLASS_SERVICE in self.queue.features:
            served = self.sojourn_time(None).moment(1) - self.waiting_time(None).moment(1)
            mean = self.waiting_time(job_class).moment(1) + served * self.works[job_class] / self.mean_work
        else:
            return self.sojourn(job_class)
        return DeferredTime(mean, lambda: self.sojourn(job_class), self.arith)

    def _service_time(self, job_class: int | None) -> Any:
        if job_class is None and Feature.CLASS_SERVICE in self.queue.features:
            classes = range(len(self.rates))
            return mixture([self.admitted(k) for k in classes], list(map(self._service_time, classes)))
        service = self.queue.services[job_class or 0]
        if isinstance(service, Law):
            return service.variable(self.arith)
        return GammaTime(self.arith.one, self.works[0], self.arith)

    def _work_share(self, job_class: int) -> Number:
        works = [self.admitted(k) * work for k, work in enumerate(self.works)]
        return works[job_class] / sum(works)

    def _jobs_of(self, job_class: int | None) -> Count:
        if job_class is None:
            return self.jobs
        if is_poisson(self.queue) and not (self.waits and Feature.CLASS_SERVICE in self.queue.features):
            return Thinned(self.jobs, self._work_share(job_class))
        return CountMoments([self.admitted(job_class) * self.sojourn_time(job_class).moment(1)], self.arith)

    def _queued_of(self, job_class: int | None) -> Count:
        if job_class is None or not self.waits:
            return self.queued
        if is_poisson(self.queue):
            return Thinned(self.queued, self.rates[job_class] / sum(self.rates))
        return CountMoments([self.admitted(job_class) * self.waiting_time(job_class).moment(1)], self.arith)

    def _busy_with(self, job_class: int | None) -> Number:
        queue = self.queue
        if job_class is None:
            return self.busy()
        if queue.speeds is None or is_poisson(queue) or Feature.CLASS_SERVICE in queue.features:
            return self.busy() * self._work_share(job_class)
        if queue.discipline == "ps":
            raise Unavailable("does not split the busy time of a shared station with speeds by class")
        served = self.sojourn_time(job_class).moment(1) - self.waiting_time(job_class).moment(1)
        return self.admitted(job_class) * served
