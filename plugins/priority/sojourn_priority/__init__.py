"""One server with priorities, preemptive or not: MMAP[K]/PH[K]/1, and M/G/1 with any laws."""

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Empirical, Erlang, Feature, Lognormal, Model, Queue, Scipy, Weibull
from sojourn.model.laws import Law
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "priority": {
        "accepts": "one server with priorities, preemptive or not; Poisson arrivals with any laws, or MMAP with PH",
        "gives": "every metric and distribution, by class and in total",
        "costs": "closed forms for Poisson arrivals; else the cube of arrival phases times all service phases",
    }
}

RANKED = frozenset({Feature.PRIORITY, Feature.PREEMPTION})
NEED_POISSON = frozenset({Feature.GENERAL_SERVICE, Feature.RATIONAL_SERVICE})
HANDLES = (
    RANKED
    | NEED_POISSON
    | {
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.CLASSES,
        Feature.CLASS_SERVICE,
    }
)
_NO_PRIORITIES = Verdict.refuse("priority", "needs several classes under discipline 'priority' or 'preemptive'")


def _transform_seconds(law: Law) -> float:
    if isinstance(law, Empirical):
        return min(1e-4 * len(law.samples), 0.2)
    return 1e-4 if isinstance(law, Erlang) else 1e-4 + 1e-10 * law.order**3


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("priority", model, options, Queue, HANDLES):
        return refusal
    assert isinstance(model, Queue)
    features, classes = model.features, len(model.class_names)
    if features.isdisjoint(RANKED):
        return _NO_PRIORITIES
    if Feature.NON_POISSON not in features:
        cost = sum(map(_transform_seconds, model.services))
        return Verdict.accept("priority", "M/G/1 closed forms and transforms", exact=True, cost=cost)
    if not features.isdisjoint(NEED_POISSON):
        return Verdict.refuse("priority", "needs phase-type service unless the arrivals are Poisson")
    order = model.arrival_order * (1 + sum(service.order for service in model.services))
    # Each class keeps a ladder of squares of its age matrix.
    if refusal := too_large("priority", f"{classes} fluid queues of {order:,} phases", 200 * classes * order**2):
        return refusal
    cost = classes * (6e-4 + 1e-7 * order**2 + 1.5e-9 * order**3)
    return Verdict.accept("priority", "first passages of fluid queues", exact=True, cost=cost)


@hookimpl
def arith_supported(arith: Arith, model: Queue) -> bool | str:
    if arith.rational and Feature.NON_POISSON in model.features:
        return "the moments are rational only for Poisson arrivals"
    for law in model.services:
        if isinstance(law, Scipy) or (arith.rational and isinstance(law, Lognormal | Weibull)):
            return arith.native or f"a {law.kind} law has no moments in it"
    return True


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    from sojourn_priority.metrics import solution

    if Feature.NON_POISSON in model.features:
        from sojourn_priority.marked import MarkedTiers

        return solution(MarkedTiers(model, options))
    from sojourn_priority.poisson import PoissonTiers

    return solution(PoissonTiers(model, options))
