"""Product-form networks: Jackson and BCMP, open, closed and mixed."""

import math

from sojourn.errors import NoMethodError
from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Feature, Model, Network
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "mva": {
        "accepts": "product-form networks: Poisson or closed classes; ps, delay, and FCFS with one exponential law",
        "gives": "all means and counts exactly; times exactly where no job overtakes, else an approximate shape",
        "costs": "stations × the product of the chains' populations",
    }
}

_NOT_ONE_EXPONENTIAL = frozenset({Feature.NON_EXPONENTIAL, Feature.CLASS_SERVICE})
HANDLES = _NOT_ONE_EXPONENTIAL | {
    Feature.OPEN,
    Feature.CLOSED,
    Feature.CLASSES,
    Feature.CLASS_SWITCHING,
    Feature.ROUTERS,
    Feature.SERVERS,
    Feature.SPEEDS,
    Feature.SHARING,
    Feature.DELAY,
    Feature.GENERAL_SERVICE,
    Feature.RATIONAL_SERVICE,
}


def _breaks_product_form(model: Network, name: str) -> bool:
    station, features = model.queues[name], model.station_features[name]
    if not station.makes_wait or features.isdisjoint(_NOT_ONE_EXPONENTIAL) or model.never_waits(name):
        return False
    if Feature.NON_EXPONENTIAL in features:
        return True
    return len({station.service_of(job_class).rate for job_class in model.routing.visitors[name]}) > 1


def _sized(model: Network) -> Verdict:
    sizes, stations = model.chain_populations, len(model.queues)
    total, points = sum(sizes), min(math.prod(size + 1 for size in sizes), 10**300)
    places = [
        max(queue.servers, 0 if queue.speeds is None else len(queue.speeds))
        for name, queue in model.queues.items()
        if not model.never_waits(name)
    ]
    tables = sum(places) * (total + 1) * 3 if model.open_classes else sum(places)
    cells = points * (3 * stations + 4 * len(sizes) + 4) + tables
    size = f"{points:.3g} population vectors at {stations} stations with {sum(places):,} servers"
    if refusal := too_large("mva", size, 8.0 * cells, "merge chains, or ask for method='bgchain'"):
        return refusal
    steps = sum(min(count, total) for count in places) * (1 + math.log2(stations))
    passes = points * 4e-9 * len(sizes) if len(sizes) > 1 else points * 3e-10
    cost = 2e-4 + 6e-5 * stations + 1e-8 * cells + steps * passes + 1e-10 * len(model.routing.links) ** 3
    return Verdict.accept("mva", "product form", exact=True, cost=cost, means_only=["sojourn_time"])


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("mva", model, options, Network, HANDLES):
        return refusal
    assert isinstance(model, Network)
    for name in model.queues:
        if _breaks_product_form(model, name):
            return Verdict.refuse("mva", f"needs one exponential law for all classes at the FCFS station {name!r}")
    return _sized(model)


@hookimpl
def arith_supported(arith: Arith, model: Network) -> bool | str:
    for name, station in () if arith.native else model.queues.items():
        for job_class in model.routing.visitors[name]:
            try:
                station.service_of(job_class).job_rate(arith)
            except NoMethodError:
                return f"the mean service at station {name!r} cannot be had in arith {arith.name!r}"
    return True


@hookimpl
def solve(model: Network, options: Options) -> Solution:
    from sojourn_mva.network import analyze

    return analyze(model, options.arith, options.tol)
