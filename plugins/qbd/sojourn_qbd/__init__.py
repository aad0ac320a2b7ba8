"""MAP/MAP/1, PH/PH/1 and MMAP[K]/PH[K]/1 in order of arrival, with ME and RAP too."""

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Feature, Model, Queue
from sojourn.numerics.arith import Arith
from sojourn.result import Solution
from sojourn_qbd.sizes import doubling_seconds, newton_seconds, shape_of

ABOUT = {
    "qbd": {
        "accepts": "one FCFS server; MAP, MMAP, PH, ME or RAP arrivals; PH, ME, MAP or RAP service, by class too",
        "gives": "every metric and distribution, by class too",
        "costs": "at most the cube of arrival phases times service phases",
    }
}

HANDLES = frozenset(
    {
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.RATIONAL_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.CORRELATED_SERVICE,
        Feature.RATIONAL_SERVICE,
        Feature.RUNNING_SERVICE,
        Feature.CLASSES,
        Feature.CLASS_SERVICE,
    }
)


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("qbd", model, options, Queue, HANDLES):
        return refusal
    assert isinstance(model, Queue)
    shape = shape_of(model)
    order = shape.rising + shape.falling
    if order > 1000 and (refusal := too_large("qbd", f"a fluid queue of {order:,} phases", 64 * order**2)):
        return refusal
    cost = doubling_seconds(shape)
    if options.arith.native and not shape.is_signed:
        cost = min(cost, newton_seconds(shape))
    elif not options.arith.native:  # the number of jobs needs a whole level, which only doubles make light of
        cost += min(7e-10 * (model.arrival_order * sum(service.order for service in model.services)) ** 3, 0.1)
    return Verdict.accept("qbd", "solves the Riccati equation of the work present", exact=True, cost=cost)


@hookimpl
def arith_supported(arith: Arith) -> bool:
    return not arith.rational


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    from sojourn_qbd.analysis import Analysis

    return Analysis(model, options).solution()
