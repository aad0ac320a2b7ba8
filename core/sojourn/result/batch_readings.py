"""The readings of a `BatchQueue`, the same in continuous time and in slots, and the details of ladder factors."""

from collections.abc import Callable
from typing import Any, Protocol

from sojourn.model import values
from sojourn.numerics.ages import Ages
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.batch_queue import BatchQueue
from sojourn.numerics.distributions import CountMoments, Variable
from sojourn.numerics.recurrence import Recurrence
from sojourn.numerics.shapes import DeferredCount, DeferredTime
from sojourn.numerics.skip_free import Factors
from sojourn.result.solution import Readings, read

_CHEAP_ORDER = 400  # beyond it, inverting a transform of the order of the phases beats forming T


def _time(queue: BatchQueue, ages: Ages, *, is_wait: bool) -> Variable:
    classes, length, _ = ages.start.shape
    has_transform = not queue.is_slotted and len(queue.service.batches) == 1
    if has_transform and classes * length > 4 and ages.start.size > (_CHEAP_ORDER if queue.arith.native else 60):
        from sojourn.numerics.age_transform import LongBatchTime

        return LongBatchTime(queue, ages, is_wait=is_wait)
    return (ages.slots if queue.is_slotted else ages.time)(queue.tol, is_wait=is_wait)


def batch_readings(queue: BatchQueue, job_class: int | None = None, *, is_law: bool = False) -> Readings:
    """The metrics of all jobs, or of the class with this index. The counts of one class come as means.

    `is_law` says that the service times are independent.
    """
    arith, arrivals = queue.arith, queue.arrivals
    built: list[Ages] = []

    def ages() -> Ages:
        if not built:
            built.append(queue.ages(job_class))
        return built[0]

    readings: Readings = {"wait_probability": lambda: ages().wait_probability()}

    def by_little(mean_count: Number, *, is_wait: bool) -> Any:
        deferred = DeferredCount if queue.is_slotted else DeferredTime
        return deferred(mean_count / arrivals.rate, lambda: _time(queue, ages(), is_wait=is_wait), arith)

    if job_class is None:
        return readings | {
            "jobs": lambda: queue.jobs,
            "queued": lambda: queue.queued,
            "waiting_time": lambda: by_little(queue.queued.moment(1), is_wait=True),
            "sojourn_time": lambda: by_little(queue.jobs.moment(1), is_wait=False),
            "throughput": lambda: arrivals.rate,
            "utilization": queue.busy,
        }
    rate = arrivals.rates[job_class]
    readings |= {
        "jobs": lambda: CountMoments([rate * read(readings, "sojourn_time").moment(1)], arith),
        "queued": lambda: CountMoments([rate * read(readings, "waiting_time").moment(1)], arith),
        "waiting_time": lambda: _time(queue, ages(), is_wait=True),
        "sojourn_time": lambda: _time(queue, ages(), is_wait=False),
        "throughput": rate,
        "utilization": lambda: rate / queue.service.rate if is_law else ages().oldest_share(),
    }
    return readings


def level_reader(vector: Callable[[int], Vector]) -> Callable[[Any], Vector]:
    """`vector` for a level that a user names."""
    return lambda level: vector(values.inside("level", lambda value: values.whole(value, 0, 2**62), level))


class Factored(Protocol):
    @property
    def factors(self) -> Factors: ...
    @property
    def walk(self) -> Recurrence: ...


def factor_details(chain: Factored) -> Readings:
    """With long jumps that way, G or R is a stack with a matrix for each jump."""
    return {
        "G": lambda: stack[0] if len(stack := chain.factors.falls) == 1 else stack,
        "R": lambda: stack[0] if len(stack := chain.factors.rises) == 1 else stack,
        "decay_rate": lambda: chain.walk.decay,
        "iterations": lambda: chain.factors.iterations,
        "residual": lambda: chain.factors.residual(),
    }


def batch_details(queue: BatchQueue) -> Readings:
    arrivals = queue.arrivals
    return factor_details(queue) | {
        "theta": lambda: arrivals.phase,
        "arrival_rate": lambda: arrivals.rate,
        "load": lambda: arrivals.rate / queue.service.rate,
        "drift": lambda: arrivals.rate - queue.service.rate,
        "pi0": lambda: queue.level(0),
        "pi1": lambda: queue.level(1),
        "pi_rest": lambda: queue.from_level(2),
        "level": lambda: level_reader(queue.level),
    }
