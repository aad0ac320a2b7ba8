"""The mean wait of Pollaczek and Khinchine, and each class's correction for the phases that it arrives in."""

from sojourn.hooks import Options
from sojourn.model import Exponential, Law, Queue
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.distributions import CountMoments, TimeMoments
from sojourn.numerics.workload import spare_capacity
from sojourn.result.solution import Readings, Solution
from sojourn_twophase.idle import Load, idle_phase


def analyze(model: Queue, options: Options) -> Solution:
    means = _Means(model, options.tol)
    return Solution(means.readings, means.error, means.details)


class _Means:
    """`waits` and `chances` of waiting are by class."""

    def __init__(self, model: Queue, tol: float) -> None:
        self.model, self.rates, self.works = model, model.arrival_rates(), list(model.offered_work().values())
        # A service process gets here only if it has one phase.
        self.laws = [law if isinstance(law, Law) else Exponential(rate=law.rate) for law in model.services]
        phases = max([law.order for law in self.laws])
        self.spare, load_error = spare_capacity(model.load, phases, DOUBLE, tol)
        self.rounding = DOUBLE.eps * (32 + 4 * phases)
        self.error = load_error + self.rounding
        residual = sum([rate * law.moment(2) for rate, law in zip(self.rates, self.laws, strict=True)]) / 2
        self.waits, self.chances = [residual / self.spare] * len(self.rates), [sum(self.works)] * len(self.rates)
        self.details: Readings = {}
        if model.arrival_order == 2:
            self._tell_phases_apart()

    def _tell_phases_apart(self) -> None:
        stream, spare = self.model.arrivals(), self.spare
        loads = [Load(law, mark[0].ravel().tolist()) for law, mark in zip(self.laws, stream.marks, strict=True)]
        (_, rising), (falling, _) = stream.d0.tolist()
        phase0, phase1 = stream.phase.tolist()
        work0 = work1 = into1 = 0.0
        for (_, (stay0, rise, fall, stay1)), work, rate in zip(loads, self.works, self.rates, strict=True):
            mean, rising, falling = work / rate, rising + rise, falling + fall
            work0, work1 = work0 + (stay0 + rise) * mean, work1 + (fall + stay1) * mean
            into1 += (phase0 * rise + phase1 * stay1) * mean
        idle = idle_phase(rising, falling, loads)
        self.details = {"root": idle.root, "idle": lambda: DOUBLE.array([1 - idle.share, idle.share]) * spare}
        # The net rate at which changes of phase carry work from phase 0 to phase 1, and its absolute error.
        carried, doubt = phase1 - into1 - spare * idle.share, spare * (idle.error + self.error) + self.rounding
        span, worst = (rising + falling) * spare, 0.0
        for k, (_, (stay0, rise, fall, stay1)) in enumerate(loads):
            seen0, seen1 = (stay0 + rise) / self.rates[k], (fall + stay1) / self.rates[k]
            tilt = (1 - work1) * seen0 - (1 - work0) * seen1
            self.waits[k] += carried * tilt / span
            self.chances[k] = 1 - spare * (seen0 + idle.share * (seen1 - seen0))
            slip = doubt * abs(tilt) + self.rounding * abs(carried) * ((1 + work1) * seen0 + (1 + work0) * seen1)
            worst = max(worst, _over(slip / span, self.waits[k]), _over(doubt * (seen0 + seen1), self.chances[k]))
        self.error += worst

    def readings(self, _: str | None, job_class: str | None) -> Readings:
        rate = work = queued = waiting = 0.0
        for k in range(len(self.rates)) if job_class is None else [self.model.class_names.index(job_class)]:
            rate, work = rate + self.rates[k], work + self.works[k]
            queued, waiting = queued + self.rates[k] * self.waits[k], waiting + self.rates[k] * self.chances[k]
        return {
            "jobs": CountMoments([queued + work], DOUBLE),
            "queued": lambda: CountMoments([queued], DOUBLE),
            "waiting_time": lambda: TimeMoments([queued / rate], DOUBLE),
            "sojourn_time": lambda: TimeMoments([(queued + work) / rate], DOUBLE),
            "throughput": rate,
            "utilization": work,
            "wait_probability": waiting / rate,
        }


def _over(doubt: float, value: float) -> float:
    """The relative error of a value that must be positive."""
    return doubt / value if value > 0 else 1.0
