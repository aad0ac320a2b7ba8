"""MMAP[K]/G[K]/1 in order of arrival with the true service laws, and queues in which nobody ever waits."""

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Empirical, Feature, Lognormal, Model, Queue, Scipy, Weibull
from sojourn.numerics.arith import Arith
from sojourn.result import Solution
from sojourn_mmapgk1 import nowait

ABOUT = {
    "mmapgk1": {
        "accepts": "one server, unlimited room, Markovian arrivals with classes and batches, any law by class",
        "gives": "all metrics with their distributions, by class",
        "costs": "arrival phases⁴",
    },
    "nowait": {
        "accepts": "one class whose longest service fits within the shortest gaps, such as D/D/c",
        "gives": "all metrics; only the mean of jobs if services overlap and are not all constant",
        "costs": "nothing",
    },
}

HANDLES = frozenset(
    {
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.BATCH_ARRIVALS,
        Feature.RATIONAL_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.GENERAL_SERVICE,
        Feature.RATIONAL_SERVICE,
        Feature.CLASSES,
        Feature.CLASS_SERVICE,
    }
)

_MATRIX_ORDER = 600


def _verdict(model: Model, options: Options) -> Verdict:
    if refusal := screen("mmapgk1", model, options, Queue, HANDLES):
        return refusal
    assert isinstance(model, Queue)
    phases, batch = model.arrival_order, max(source.max_batch for source in model.sources)
    terms = batch * len(model.services)
    if refusal := too_large("mmapgk1", f"{phases:,} arrival phases", 48 * phases**2 * (phases + terms)):
        return refusal
    # This counts a first distribution too, which is where the methods for phase-type laws are quicker.
    laws = sum(2e-6 * len(law.samples) if isinstance(law, Empirical) else 2e-8 * law.order**3 for law in model.services)
    cost = 3e-3 + laws + 2e-4 * terms + 1e-6 * phases**3 + 2e-8 * phases**4
    if len(model.services) == 1 and 0 < model.services[0].order * phases <= _MATRIX_ORDER:
        cost += 1e-3 * phases  # the number of jobs is then matrix-geometric, but here it has to be inverted
    return Verdict.accept("mmapgk1", "the workload's transform, with the true service laws", exact=True, cost=cost)


@hookimpl
def applicable(model: Model, options: Options) -> list[Verdict]:
    return [_verdict(model, options), nowait.verdict(model, options)]


@hookimpl
def arith_supported(arith: Arith, model: Queue, options: Options) -> bool | str:
    laws = (*model.services, *model.sources)
    if not arith.native and any(isinstance(law, Scipy) for law in laws):
        return "a scipy.stats law exists only in double precision"
    if arith.rational and any(isinstance(law, Lognormal | Weibull) for law in laws):
        return "the moments of lognormal and Weibull laws are irrational"
    if arith.rational and options.method == "mmapgk1" and model.arrival_order > 1:
        return "the answer is rational only for Poisson arrivals"
    return True


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    if options.method == "nowait":
        return nowait.analyze(model, options.arith)
    from sojourn_mmapgk1.metrics import analyze

    return analyze(model, options)
