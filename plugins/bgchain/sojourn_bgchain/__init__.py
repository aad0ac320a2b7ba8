"""Mixed and closed networks without product form: station chains in a background of closed jobs."""

from sojourn.hooks import Options, Verdict, hookimpl, screen
from sojourn.model import Feature, Model, Network
from sojourn.result import Solution

HANDLES = frozenset(
    {
        Feature.OPEN,
        Feature.CLOSED,
        Feature.CLASSES,
        Feature.CLASS_SWITCHING,
        Feature.CLASS_SERVICE,
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.GENERAL_ARRIVALS,
        Feature.RATIONAL_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.GENERAL_SERVICE,
        Feature.RATIONAL_SERVICE,
        Feature.SERVERS,
        Feature.SPEEDS,
        Feature.SHARING,
        Feature.DELAY,
    }
)


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("bgchain", model, options, Network, HANDLES):
        return refusal
    if Feature.CLOSED not in model.features:
        return Verdict.refuse("bgchain", "needs a closed class; this network is open")
    return Verdict.accept("bgchain", exact=False, error=0.02, cost=0.1, settings=["groups"])


@hookimpl
def solve(model: Network, options: Options) -> Solution:
    from sojourn_bgchain.analysis import analyze

    return analyze(model, options, options.settings.get("groups"), 0.02)
