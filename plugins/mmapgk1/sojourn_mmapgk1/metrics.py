"""The solution's metrics, error and details."""

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.numerics.arith import Number
from sojourn.numerics.distributions import Count
from sojourn.result import Solution
from sojourn.result.solution import Readings
from sojourn_mmapgk1.counts import Census
from sojourn_mmapgk1.inputs import Inputs
from sojourn_mmapgk1.times import Corners, Delay
from sojourn_mmapgk1.workload import Workload

_CIRCLE_ROUNDINGS = 200


def _readings(corners: Corners, chosen: range) -> Readings:
    workload = corners.workload
    inputs = workload.inputs
    classes = [inputs.classes[k] for k in chosen]
    rate = sum(job.rate for job in classes)
    waiting, sojourn = Delay(corners, classes, with_service=False), Delay(corners, classes, with_service=True)
    census = Census(workload, chosen)

    def count(which: int, delay: Delay) -> Count:
        return census.count(which, rate * delay.moment(1))

    return {
        "jobs": lambda: count(0, sojourn),
        "queued": lambda: count(1, waiting),
        "waiting_time": waiting.time,
        "sojourn_time": sojourn.time,
        "throughput": rate,
        "utilization": sum(job.rate * inputs.means[job.law] for job in classes),
        "wait_probability": lambda: waiting.chances()[1],
    }


def _error(workload: Workload) -> float:
    """Of the chance of waiting and the first three moments. A higher moment that misses `tol` raises when read."""
    inputs = workload.inputs
    if workload.arith.rational:
        return 0.0
    columns = np.array([job.marks.sum(axis=(0, 2)) for job in inputs.classes]).T

    def worst(values: Number, errors: Number) -> float:
        return float(((errors @ abs(columns)) / (abs(values @ columns) + 1e-300)).max())

    error = higher = worst(workload.busy, workload.busy_errors)
    orders = (3, 2, 1) if inputs.order > 1 else (1,)
    if found := next(filter(None, map(workload.expansion, orders)), None):
        error, higher = max(error, worst(found.rows[1], found.errors[1])), worst(found.rows[-1], found.errors[-1])
        if inputs.order > 1:  # the counts' moments come from a circle whose radius is 1 over the jobs in a long queue
            longest = abs(found.rows[-1].sum() / found.rows[-2].sum()) * abs(columns).sum(axis=1).max()
            higher = max(higher, _CIRCLE_ROUNDINGS * workload.arith.eps * (1 + float(longest)))
    return max(error, min(max(4 * error, higher), workload.tol))


def analyze(model: Queue, options: Options) -> Solution:
    inputs = Inputs(model, options.arith)
    workload = Workload(inputs, options.tol)
    corners, ladder = Corners(workload), workload.ladder

    def metrics(_: str | None, job_class: str | None) -> Readings:
        first = 0 if job_class is None else model.class_names.index(job_class)
        return _readings(corners, range(first, len(inputs.classes) if job_class is None else first + 1))

    details = {
        "U": ladder.generator,
        "idle": workload.idle,
        "theta": inputs.phase,
        "load": inputs.load,
        "iterations": ladder.iterations,
        "residual": ladder.residual,
        "damping": lambda: workload.decay,
    }
    return Solution(metrics, _error(workload), details)
