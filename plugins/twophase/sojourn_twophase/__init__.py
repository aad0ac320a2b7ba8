"""The means of MMAP[K]/G[K]/1 with at most two arrival phases, from one real root."""

from sojourn.hooks import Options, Verdict, hookimpl, screen
from sojourn.model import Empirical, Feature, Model, Queue, Scipy
from sojourn.result import COUNTS, TIMES, Solution

ABOUT = {
    "twophase": {
        "accepts": "one FCFS server; arrivals of one or two phases, with classes; any law by class",
        "gives": "all numbers and means, by class too; networks use it for their stations",
        "costs": "one real root, whatever the load",
    }
}

HANDLES = frozenset(
    {
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.GENERAL_SERVICE,
        Feature.CLASSES,
        Feature.CLASS_SERVICE,
    }
)
_DISTRIBUTIONS = frozenset((*COUNTS, *TIMES))


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("twophase", model, options, Queue, HANDLES):
        return refusal
    assert isinstance(model, Queue)
    if model.arrival_order > 2:
        return Verdict.refuse("twophase", f"needs at most 2 arrival phases; this queue has {model.arrival_order:,}")
    cost = 9e-5
    for law in model.services:
        if isinstance(law, Scipy):
            return Verdict.refuse("twophase", "cannot bound the error in the moments of a scipy.stats law")
        cost += 2e-7 * len(law.samples) if isinstance(law, Empirical) else 1e-9 * law.order**3
    return Verdict.accept("twophase", "closed forms for the means", exact=True, cost=cost, means_only=_DISTRIBUTIONS)


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    from sojourn_twophase.means import analyze

    return analyze(model, options)
