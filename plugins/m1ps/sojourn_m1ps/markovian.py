"""MMAP/M/1 under processor sharing. The number of jobs is that of the same queue served in order."""

from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.numerics.distributions import CountMoments
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.qbd import first_descent, stationary_levels
from sojourn.result.solution import Readings, Solution
from sojourn_m1ps.readings import nobody_waits
from sojourn_m1ps.tagged import Tagged


def analyze(queue: Queue, options: Options) -> Solution:
    arith = options.arith
    arrivals, mu = queue.arrivals(arith), queue.services[0].job_rate(arith)
    down = arith.eye(arrivals.order) * mu
    descent = first_descent(down, arrivals.d0, arrivals.d1, arith, known_drift=arrivals.rate - mu)
    levels = stationary_levels(descent, arrivals.d0, arrivals.d1, down)
    tagged = Tagged(arrivals, mu, levels.boundary, levels.r, levels.total, options.tol)

    def metrics(_: str | None, job_class: str | None) -> Readings:
        if job_class is None:
            jobs: MatrixGeometricCount = levels.count(arith)
            time = tagged.of_arrivals(arrivals.d1, lambda k: jobs.moment(1) / arrivals.rate if k == 1 else None)
            return {**nobody_waits(arrivals.rate, arrivals.rate / mu, arith), "jobs": jobs, "sojourn_time": time}
        index = queue.class_names.index(job_class)
        rate, time = arrivals.rates[index], tagged.of_arrivals(arrivals.marks[index][0], lambda _: None)
        return {
            **nobody_waits(rate, rate / mu, arith),
            "jobs": lambda: CountMoments([rate * time.moment(1)], arith),
            "sojourn_time": time,
        }

    details = {
        "R": levels.r,
        "G": lambda: descent.g,
        "theta": arrivals.phase,
        "pi0": levels.boundary,
        "drift": descent.drift,
        "iterations": descent.iterations,
        "residual": lambda: descent.residual,
        "sojourn_time_given": lambda: tagged.given,
    }
    return Solution(metrics, max(levels.error, tagged.error), details)
