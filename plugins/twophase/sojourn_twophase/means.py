"""The mean wait of Pollaczek and Khinchine, and each class's correction for the phases that it arrives in."""

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.distributions import CountMoments, TimeMoments
from sojourn.numerics.workload import spare_capacity
from sojourn.result.solution import Readings, Solution
from sojourn_twophase.idle import Load, idle_phase


def analyze(model: Queue, options: Options) -> Solution:
    rates, works = model.arrival_rates(), list(model.offered_work().values())
    phases = max([law.order for law in model.services])
    spare, error = spare_capacity(model.load, phases, DOUBLE, options.tol)
    rounding = DOUBLE.eps * (32 + 4 * phases)
    plain = sum([rate * law.moment(2) for rate, law in zip(rates, model.services, strict=True)]) / 2 / spare
    waits, chances, details = [plain] * len(rates), [sum(works)] * len(rates), {}
    if model.arrival_order == 2:
        stream = model.arrivals()
        loads = [Load(law, mark[0].ravel().tolist()) for law, mark in zip(model.services, stream.marks, strict=True)]
        (_, rising), (falling, _) = stream.d0.tolist()
        work0 = work1 = into1 = 0.0
        phase0, phase1 = stream.phase.tolist()
        for (_, (stay0, rise, fall, stay1)), work, rate in zip(loads, works, rates, strict=True):
            mean, rising, falling = work / rate, rising + rise, falling + fall
            work0, work1 = work0 + (stay0 + rise) * mean, work1 + (fall + stay1) * mean
            into1 += (phase0 * rise + phase1 * stay1) * mean
        idle = idle_phase(rising, falling, loads)
        # The net rate at which changes of phase carry work from phase 0 to phase 1.
        carried, doubt = phase1 - into1 - spare * idle.share, spare * idle.error + rounding + spare * error
        details, worst = {"root": idle.root, "idle": lambda: DOUBLE.array([1 - idle.share, idle.share]) * spare}, 0.0
        for index, (_, (stay0, rise, fall, stay1)) in enumerate(loads):
            seen0, seen1 = (stay0 + rise) / rates[index], (fall + stay1) / rates[index]
            tilt, span = (1 - work1) * seen0 - (1 - work0) * seen1, (rising + falling) * spare
            waits[index] += carried * tilt / span
            chances[index] = 1 - spare * (seen0 + idle.share * (seen1 - seen0))
            slip = doubt * abs(tilt) + rounding * abs(carried) * ((1 + work1) * seen0 + (1 + work0) * seen1)
            worst = max(worst, _over(slip / span, waits[index]), _over(doubt * (seen0 + seen1), chances[index]))
        error += worst

    def readings(_: str | None, job_class: str | None) -> Readings:
        chosen = range(len(rates)) if job_class is None else [model.class_names.index(job_class)]
        rate = work = queued = waiting = 0.0
        for k in chosen:
            rate, work = rate + rates[k], work + works[k]
            queued, waiting = queued + rates[k] * waits[k], waiting + rates[k] * chances[k]
        return {
            "jobs": CountMoments([queued + work], DOUBLE),
            "queued": lambda: CountMoments([queued], DOUBLE),
            "waiting_time": lambda: TimeMoments([queued / rate], DOUBLE),
            "sojourn_time": lambda: TimeMoments([(queued + work) / rate], DOUBLE),
            "throughput": rate,
            "utilization": work,
            "wait_probability": waiting / rate,
        }

    return Solution(readings, error + rounding, details)


def _over(doubt: float, value: float) -> float:
    """The relative error of a value that must be positive."""
    return doubt / value if value > 0 else 1.0
