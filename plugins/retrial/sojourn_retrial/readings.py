"""The ten metrics of a retrial queue from its counts, its flows and the times of one job."""

from sojourn.hooks import Options
from sojourn.model import Feature, Queue
from sojourn.numerics.arith import Number
from sojourn.numerics.averages import Thinned
from sojourn.numerics.distributions import Count, CountMoments, Time
from sojourn.numerics.lazy import lazy
from sojourn.numerics.shapes import DeferredTime
from sojourn.result.admission import Split
from sojourn.result.solution import TIMES, Readings, Solution, read


class Solved:
    """A `job_class` is an index, or None for all classes together."""

    error: float
    jobs: Count
    queued: Count
    approximation = ""
    """Why the shapes of the times are not exact, if they are not."""

    def __init__(self, queue: Queue, options: Options) -> None:
        assert queue.retrial is not None
        self.queue, self.retrial, self.options, self.arith = queue, queue.retrial, options, options.arith
        self.abandons = bool(self.retrial.abandon_rate) or Feature.PATIENCE in queue.features

    def flows(self, job_class: int | None) -> Split:
        raise NotImplementedError

    def outcomes(self) -> tuple[Number, Number, Number]:
        """The rates of completions and of abandonment, and the mean number of busy servers."""
        raise NotImplementedError

    def time(self, name: str, job_class: int | None) -> Time:
        raise NotImplementedError

    def served_share(self, job_class: int) -> Number:
        """The fraction of a class's admitted jobs that is served. It is asked for only if jobs can abandon."""
        raise NotImplementedError

    def details(self) -> Readings:
        raise NotImplementedError

    def solution(self) -> Solution:
        def metrics(_: str | None, name: str | None) -> Readings:
            return self.totals if name is None else self._of_class(self.queue.class_names.index(name))

        return Solution(metrics, self.error, self.details())

    def _chances(self, flows: Split) -> Readings:
        return {"loss_probability": flows.loss_probability, "wait_probability": flows.wait_probability}

    @lazy
    def totals(self) -> Readings:
        flows, (completing, abandoning, busy) = self.flows(None), self.outcomes()

        def by_little(count: Count, name: str) -> Time:
            return DeferredTime(
                count.moment(1) / flows.admitted, lambda: self.time(name, None), self.arith, self.approximation
            )

        readings = self._chances(flows) | {
            "jobs": self.jobs,
            "queued": self.queued,
            "waiting_time": lambda: by_little(self.queued, "waiting_time"),
            "sojourn_time": lambda: by_little(self.jobs, "sojourn_time"),
            "throughput": completing,
            "utilization": busy / self.queue.servers,
            "abandon_probability": abandoning / sum(flows),
        }
        if self.abandons:
            readings["served_waiting_time"] = lambda: self.time("served_waiting_time", None)
        return readings

    def _of_class(self, job_class: int) -> Readings:
        flows, totals = self.flows(job_class), self.totals
        if self.queue.features.isdisjoint({Feature.NON_POISSON, Feature.BATCH_ARRIVALS}):
            share = sum(flows) / sum(self.flows(None))
            alike = {name: lambda name=name: read(totals, name) for name in totals}
            counts = {name: Thinned(totals[name], share) for name in ("jobs", "queued")}
            return alike | counts | {name: totals[name] * share for name in ("throughput", "utilization")}
        readings = self._chances(flows)

        def by_little(name: str) -> Count:
            return CountMoments([flows.admitted * read(readings, name).moment(1)], self.arith)

        def served() -> Number:
            return self.served_share(job_class) if self.abandons else self.arith.one

        times = [name for name in TIMES if self.abandons or name != "served_waiting_time"]
        readings |= {name: lambda name=name: self.time(name, job_class) for name in times}
        readings |= {
            "jobs": lambda: by_little("sojourn_time"),
            "queued": lambda: by_little("waiting_time"),
            "throughput": lambda: flows.admitted * served(),
            "abandon_probability": lambda: flows.admitted * (1 - served()) / sum(flows),
        }
        if self.queue.speeds is None:
            readings["utilization"] = lambda: (
                totals["utilization"] * read(readings, "throughput") / totals["throughput"]
            )
        return readings
