"""One server under processor sharing: MAP/M/1 with its sojourn-time distribution, and M/G/1 for any law."""

from sojourn.hooks import Options, Verdict, hookimpl, screen
from sojourn.model import Feature, Model, Queue
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "m1ps": {
        "accepts": "MAP/M/1 and M/G/1 under processor sharing, with classes",
        "gives": "all metrics, but only mean sojourn times for laws without phases",
        "costs": "cubic in the arrival phases, logarithmic in 1 / (1 - load)",
    }
}

MAX_PHASES = 48

_ANY_SERVICE = frozenset(
    {Feature.NON_EXPONENTIAL, Feature.GENERAL_SERVICE, Feature.RATIONAL_SERVICE, Feature.CLASS_SERVICE}
)
_HANDLES = _ANY_SERVICE | {Feature.SHARING, Feature.NON_POISSON, Feature.CORRELATED_ARRIVALS, Feature.CLASSES}
_NOT_SHARED = Verdict.refuse("m1ps", "needs a queue with discipline 'ps'")


def has_shape(queue: Queue, arith: Arith) -> bool:
    """Whether M/G/1 with these laws has more than the first moments of its sojourn time."""
    orders = [law.order for law in queue.services]
    return arith.native and min(orders) > 0 and sum(orders) <= MAX_PHASES


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if not isinstance(model, Queue) or model.discipline != "ps":
        return _NOT_SHARED
    if refusal := screen("m1ps", model, options, Queue, _HANDLES):
        return refusal
    if Feature.NON_POISSON not in model.features:
        means_only = (
            () if model.features.isdisjoint(_ANY_SERVICE) or has_shape(model, options.arith) else ("sojourn_time",)
        )
        return Verdict.accept("m1ps", "M/G/1 under processor sharing", exact=True, cost=1e-4, means_only=means_only)
    if not model.features.isdisjoint(_ANY_SERVICE):
        return Verdict.refuse("m1ps", "needs Poisson arrivals, or else one exponential service law for all classes")
    if model.arrival_order > MAX_PHASES:
        return Verdict.refuse("m1ps", f"takes {MAX_PHASES} arrival phases at most, not {model.arrival_order:,}")
    return Verdict.accept(
        "m1ps", "MAP/M/1 under processor sharing", exact=True, cost=4e-4 + 1e-5 * model.arrival_order**3
    )


@hookimpl
def arith_supported(arith: Arith, model: Model) -> bool | str:
    return not (arith.rational and Feature.NON_POISSON in model.features) or "R is irrational in general"


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    if Feature.NON_POISSON in model.features:
        from sojourn_m1ps.markovian import analyze
    else:
        from sojourn_m1ps.poisson import analyze
    return analyze(model, options)
