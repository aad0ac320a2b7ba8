"""Mixed and closed networks without product form: station chains in a background of closed jobs."""

import math
from collections.abc import Iterator

from sojourn.hooks import Options, Verdict, hookimpl, screen
from sojourn.model import Feature, Law, Model, Network, values
from sojourn.result import Solution

ABOUT = {
    "bgchain": {
        "accepts": "mixed and closed networks of FCFS, ps and delay stations, with any laws and MAP arrivals",
        "gives": "all metrics approximately, with shapes fitted to moments",
        "costs": "a sparse chain for each station and for each pair of stations that feed each other",
    }
}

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


MAX_VECTORS = 2001
"""The population vectors of the largest background."""
MAX_STATIONS = 150
MAX_SOURCE_STATES = 60_000
"""The closed population times the joint phases of the sources."""
MERGED_ERROR = 0.05
"""With all closed chains merged into one."""
_SHAPED = frozenset({Feature.SHARING, Feature.NON_EXPONENTIAL})


def _obstacles(model: Network, groups: int | None) -> Iterator[str]:
    sizes, total = model.chain_populations, sum(model.chain_populations)
    if not sizes:
        yield "needs a closed class; this network is open"
    if total >= MAX_VECTORS:
        yield f"takes up to {MAX_VECTORS - 1:,} closed jobs; this network has {total:,}"
    if len(model.queues) > MAX_STATIONS:
        yield f"takes up to {MAX_STATIONS} stations; this network has {len(model.queues):,}"
    if groups and groups >= len(sizes) - 1:
        vectors = math.prod(size + 1.0 for size in sizes[:100])
    else:
        vectors = max((size + 1) * ((total - size) / groups + 1) ** min(groups, 50) for size in sizes) if groups else 0
    if vectors > MAX_VECTORS:
        yield f"groups = {groups} needs {vectors:.3g} population vectors, and the limit is {MAX_VECTORS:,}; lower it"
    sources, phases = list(map(model.arrival_of, model.open_classes)), 1
    for source in sources:
        phases *= min(source.order or 2, 2) if isinstance(source, Law) else source.order
    if phases > 200 or phases * total > MAX_SOURCE_STATES:
        yield f"the sources have {phases:,} joint phases beside {total:,} closed jobs, which is too many; use fewer"
    for name, features in model.station_features.items() if Feature.GENERAL_SERVICE in model.features else ():
        if Feature.GENERAL_SERVICE in features and model.queues[name].makes_wait and not model.never_waits(name):
            sources += [model.queues[name].service_of(job_class) for job_class in model.routing.visitors[name]]
    for law in sources:
        if isinstance(law, Law) and not law.order and law.scv == math.inf:
            yield "needs a finite variance of the interarrival times and of FCFS service"


def expected_error(model: Network) -> float:
    """The mean error in the jobs by station and class, as `benchmarks/mixed_accuracy.py` measures it."""
    queues, sizes = 0, model.chain_populations
    is_shaped = is_general = is_wide = False
    for name, features in model.station_features.items():
        if model.routing.visitors[name] and not model.never_waits(name):
            queues += 1
            is_shaped |= features >= _SHAPED
            is_general |= Feature.GENERAL_SERVICE in features
            is_wide |= model.queues[name].servers > 4 and model.queues[name].makes_wait
    errors = [(0.004, 0.004, 0.012, 0.018, 0.04 if model.open_classes else 0.02)[min(queues, 4)]]
    errors += [0.02] * (is_shaped + (is_general and bool(model.open_classes) and queues > 1) + is_wide)
    if len(sizes) > 1 and (max(sizes) + 1) * (sum(sizes) - max(sizes) + 1) > (
        400 if model.open_classes else MAX_VECTORS
    ):
        errors.append(MERGED_ERROR)
    return math.hypot(*errors)


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("bgchain", model, options, Network, HANDLES):
        return refusal
    assert isinstance(model, Network)
    asked = options.settings.get("groups")
    for reason in _obstacles(model, asked if isinstance(asked, int) and asked > 0 else None):
        return Verdict.refuse("bgchain", reason)
    reason, cost = "station chains in a background of closed jobs", 0.02 * len(model.queues) ** 1.5
    return Verdict.accept("bgchain", reason, exact=False, error=expected_error(model), cost=cost, settings=["groups"])


@hookimpl
def solve(model: Network, options: Options) -> Solution:
    from sojourn_bgchain.analysis import analyze

    asked = options.settings.get("groups")
    groups = None if asked is None else values.inside("settings.groups", values.whole, asked)
    return analyze(model, groups, expected_error(model))
