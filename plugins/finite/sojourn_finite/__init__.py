"""MMAP[K]/G/1/K: one server with any service law and limited room."""

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Empirical, Feature, Model, Queue, Scipy
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "finite": {
        "accepts": "one server with a capacity, Markovian arrivals with classes and batches, any service law",
        "gives": "all metrics, and loss by class; approximate if laws differ by class and arrivals are not Poisson",
        "costs": "capacity × arrivals in the longest service × arrival phases³",
    }
}

HANDLES = frozenset(
    {
        Feature.CAPACITY,
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.BATCH_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.GENERAL_SERVICE,
        Feature.RATIONAL_SERVICE,
        Feature.CLASSES,
        Feature.CLASS_SERVICE,
    }
)
MIXTURE_ERROR = 0.06
MIXTURE = "the classes' service laws were replaced by their mixture, in proportion to the jobs admitted"
_HEAVY_KINDS = frozenset({"pareto", "lognormal", "weibull", "scipy"})
_MAX_SECONDS = 600
_NO_CAPACITY = Verdict.refuse("finite", "needs a capacity; this queue has unlimited room")


def is_exact(model: Queue) -> bool:
    """With single Poisson arrivals each admitted job draws its class independently, so the mixture is exact."""
    return Feature.CLASS_SERVICE not in model.features or model.features.isdisjoint(
        {Feature.NON_POISSON, Feature.BATCH_ARRIVALS}
    )


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("finite", model, options, Queue, HANDLES):
        return refusal
    assert isinstance(model, Queue)
    if not isinstance(model.capacity, int):
        return _NO_CAPACITY
    room, phases, batch = model.capacity, model.arrival_order, max(source.max_batch for source in model.sources)
    is_heavy = any(law.kind in _HEAVY_KINDS for law in model.services)
    band = room if is_heavy else min(room, 100 * batch)
    size, advice = f"room for {room:,} jobs with {phases:,} arrival phases", "use fewer, or unlimited room"
    if refusal := too_large("finite", size, 8 * phases**2 * (2 * room + 50 * band) + 100 * room * phases, advice):
        return refusal
    samples = sum(len(law.samples) for law in model.services if isinstance(law, Empirical))
    cost = 3e-3 + 2e-6 * samples + room * (3e-5 + band * (1e-8 + 2e-9 * phases**3))
    if cost > _MAX_SECONDS:
        return Verdict.refuse("finite", f"{size} would take about {cost / 60:,.0f} minutes; {advice}")
    if is_exact(model):
        return Verdict.accept("finite", "the chain at departures, with the true service law", exact=True, cost=cost)
    return Verdict.accept("finite", MIXTURE, exact=False, error=MIXTURE_ERROR, cost=4 * cost)


@hookimpl
def arith_supported(arith: Arith, model: Queue) -> bool | str:
    if arith.rational:
        return "the arrivals during a service have irrational probabilities in general"
    if not arith.native and any(isinstance(law, Scipy) for law in model.services):
        return "a scipy.stats law exists only in double precision"
    return True


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    from sojourn_finite.metrics import analyze

    return analyze(model, options)
