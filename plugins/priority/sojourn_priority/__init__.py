"""One server with priorities, preemptive or not: MMAP[K]/PH[K]/1, and M/G/1 with any laws. Also M/M/c."""

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Empirical, Erlang, Feature, Lognormal, Model, Queue, Scipy, Weibull
from sojourn.model.laws import Law
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "priority": {
        "accepts": "priorities, preemptive or not: M/G/1 with any laws, MMAP/PH/1, and M/M/c with one service law",
        "gives": "every metric and distribution, by class and in total; with several servers, some only as means",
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
        Feature.SERVERS,
    }
)
_NO_PRIORITIES = Verdict.refuse("priority", "needs several classes under discipline 'priority' or 'preemptive'")
_PLAIN = RANKED | {Feature.CLASSES, Feature.SERVERS}
_MAX_RATIONAL_SERVERS = 2000
MAX_FOLLOWED_SERVERS = 10_000
"""Beyond, the sojourn of a preempted job takes many seconds."""


def _several_servers(model: Queue) -> Verdict:
    if not model.features <= _PLAIN:
        return Verdict.refuse("priority", "with several servers, needs Poisson arrivals and one exponential service")
    is_preemptive = Feature.PREEMPTION in model.features
    entries = model.servers * (len(model.class_names) if is_preemptive else 1)
    means_only = ["jobs", "queued"] if is_preemptive else ["jobs"]
    means_only += ["sojourn_time"] * (is_preemptive and model.servers > MAX_FOLLOWED_SERVERS)
    return too_large("priority", f"{model.servers:,} servers", 64 * entries, "use a delay station") or Verdict.accept(
        "priority", "M/M/c closed forms and transforms", exact=True, cost=2e-4 + 3e-8 * entries, means_only=means_only
    )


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
    if Feature.SERVERS in features:
        return _several_servers(model)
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
    if arith.rational and model.servers > _MAX_RATIONAL_SERVERS:
        return f"the fractions grow too long above {_MAX_RATIONAL_SERVERS:,} servers"
    for law in model.services:
        if isinstance(law, Scipy) or (arith.rational and isinstance(law, Lognormal | Weibull)):
            return arith.native or f"a {law.kind} law has no moments in it"
    return True


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    if Feature.SERVERS in model.features:
        from sojourn_priority.servers import SeveralServers

        return SeveralServers(model, options).solution()
    from sojourn_priority.metrics import solution

    if Feature.NON_POISSON in model.features:
        from sojourn_priority.marked import MarkedTiers

        return solution(MarkedTiers(model, options))
    from sojourn_priority.poisson import PoissonTiers

    return solution(PoissonTiers(model, options))
