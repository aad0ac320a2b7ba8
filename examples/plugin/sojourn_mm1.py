"""A complete plugin: the M/M/1 queue in closed form, at any precision."""

from sojourn import Model, Options, Queue, Solution, Verdict, hookimpl
from sojourn.hooks import screen
from sojourn.numerics.arith import Number
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.matrix_geometric import MatrixGeometricCount

HANDLES = frozenset()  # no feature beyond Poisson arrivals at one exponential server


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    return screen("mm1", model, options, Queue, HANDLES) or Verdict.accept("mm1", "closed form", exact=True, cost=1e-6)


@hookimpl
def arith_supported() -> bool:
    return True


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    arith = options.arith
    load, (rate,) = model.load(arith), model.arrival_rates(arith)
    decay = rate * (1 - load) / load

    def exponential(chance: Number) -> MatrixExponentialTime:
        return MatrixExponentialTime(arith.array([chance]), arith.array([[-decay]]), arith)

    jobs = MatrixGeometricCount(arith.zeros(0), arith.array([1 - load]), arith.array([[load]]), arith)
    metrics = {
        "jobs": jobs,
        "queued": lambda: jobs.excess(1),
        "waiting_time": lambda: exponential(load),
        "sojourn_time": lambda: exponential(1),
        "throughput": rate,
        "utilization": load,
        "wait_probability": load,
    }
    return Solution(metrics, error=8 * arith.eps / float(1 - load), details={"decay_rate": decay})
