"""The metrics of M/M/c with priorities and one service law for all classes."""

from functools import cache, partial

from sojourn.hooks import Options
from sojourn.model import Feature, Queue
from sojourn.numerics.distributions import CountMoments, Time, Unavailable
from sojourn.numerics.shapes import DeferredTime
from sojourn.result.solution import Readings, Solution, over_classes
from sojourn_priority import MAX_FOLLOWED_SERVERS
from sojourn_priority.shared_wait import Together, Wait


class SeveralServers:
    """Classes go by rank. `crowds[k]` holds the classes that can keep class k from a server."""

    def __init__(self, model: Queue, options: Options) -> None:
        self.arith, self.tol = options.arith, options.tol
        self.is_preemptive = Feature.PREEMPTION in model.features
        self.names = [name for name in model.priorities or () if name in model.class_names]
        rates = dict(zip(model.class_names, model.arrival_rates(self.arith), strict=True))
        self.rates, self.mean = [rates[name] for name in self.names], model.services[0].moment(1, self.arith)
        self.pace = model.servers / self.mean
        self.loads = [rate / self.pace for rate in self.rates]
        together = cache(lambda count: Together(sum(self.loads[:count]), model.servers, self.arith))
        self.crowds = [together(rank + 1 if self.is_preemptive else len(rates)) for rank in range(len(rates))]

    def _error(self) -> float:
        errors = [crowd.error for crowd in self.crowds]
        if self.is_preemptive and not self.arith.rational:
            for higher, crowd in zip(self.crowds, self.crowds[1:], strict=False):
                if crowd.mean_queued:  # a class's mean is a difference
                    kept = float(1 - higher.mean_queued / crowd.mean_queued)
                    errors.append((higher.error + crowd.error) / max(kept, self.arith.eps))
        return max(errors)

    def _of_class(self, rank: int) -> Readings:
        arith, crowd, rate = self.arith, self.crowds[rank], self.rates[rank]
        wait = Wait(crowd, sum(self.loads[:rank], arith.zero), self.loads[rank], self.pace, arith, self.tol)
        found: Readings = {
            "waiting_time": wait.time,
            "sojourn_time": partial(wait.then_served, self.mean),
            "jobs": lambda: CountMoments([rate * (wait.moment(1) + self.mean)], arith),
            "queued": wait.queued,
            "throughput": rate,
            "utilization": self.loads[rank],
            "wait_probability": crowd.waits,
        }
        if not self.is_preemptive:
            return found
        if not rank:
            return found | {"jobs": crowd.jobs, "queued": crowd.queued}
        queued = crowd.mean_queued - self.crowds[rank - 1].mean_queued
        return found | {
            "sojourn_time": DeferredTime(queued / rate + self.mean, partial(self._preempted, wait), arith),
            "jobs": CountMoments([queued + rate * self.mean], arith),
            "queued": CountMoments([queued], arith),
        }

    def _preempted(self, wait: Wait) -> Time:
        from sojourn_priority.preempted import Preempted

        if len(wait.crowd.head) > MAX_FOLLOWED_SERVERS:
            raise Unavailable(f"gives only its mean with over {MAX_FOLLOWED_SERVERS:,} servers")
        return Preempted(wait).time()

    def solution(self) -> Solution:
        of_class, everyone = cache(self._of_class), self.crowds[-1]

        def readings(_: str | None, job_class: str | None) -> Readings:
            if job_class is not None:
                return of_class(self.names.index(job_class))
            classes = [of_class(rank) for rank in range(len(self.names))]
            return over_classes(self.rates, classes) | {"jobs": everyone.jobs, "queued": everyone.queued}

        details = {"loads": dict(zip(self.names, self.loads, strict=True)), "idle": everyone.head[:1]}
        return Solution(readings, self._error(), details)
