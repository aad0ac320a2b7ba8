"""Discrete-event simulation of any model: the independent check on every other method."""

from collections.abc import Iterator, Mapping
from typing import Any

from sojourn.hooks import Options, Verdict, hookimpl, screen
from sojourn.model import Chain, Feature, ForkJoin, Law, Model, Network, Queue
from sojourn.model.features import MARKOVIAN
from sojourn.numerics.arith import Arith
from sojourn.result import Solution
from sojourn.result.solution import METRICS

ABOUT = {
    "simulate": {
        "accepts": "any model, when asked for by name",
        "gives": "every metric with its distribution and a confidence interval; transients; first passages; replays",
        "costs": "in proportion to 1 / tol², and to 1 / (1 - load)²",
    }
}

BRUTE_FORCE = True
DEFAULT_TOL = 0.01
MAX_JOBS = 5 * 10**9
MAX_PRESENT = 2_000_000
MAX_BRANCHES = 10_000
MAX_COPIES = 100_000
MAX_SNAPSHOTS = 200_000

_HANDLES = MARKOVIAN | {
    Feature.GENERAL_ARRIVALS,
    Feature.RATIONAL_ARRIVALS,
    Feature.GENERAL_SERVICE,
    Feature.RATIONAL_SERVICE,
    Feature.CLASSES,
    Feature.CLASS_SERVICE,
    Feature.CLASS_PROCESS,
    Feature.SERVERS,
    Feature.SPEEDS,
    Feature.CAPACITY,
    Feature.CLASS_CAPACITY,
    Feature.SHARING,
    Feature.DELAY,
    Feature.PRIORITY,
    Feature.PREEMPTION,
    Feature.PATIENCE,
    Feature.NON_EXPONENTIAL_PATIENCE,
    Feature.GENERAL_PATIENCE,
    Feature.CLASS_PATIENCE,
    Feature.RETRIAL,
    Feature.SLOTS,
    Feature.OPEN,
    Feature.CLOSED,
    Feature.CLASS_SWITCHING,
    Feature.FORKS,
    Feature.ROUND_ROBIN,
    Feature.ROUTERS,
    Feature.BLOCKING,
    Feature.TRANSIENT,
    Feature.PASSAGE,
}


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("simulate", model, options, Model, _HANDLES):
        return refusal
    is_chain = isinstance(model, Chain)
    for reason in _obstacles(model, options):
        return Verdict.refuse("simulate", reason)
    tol = options.tol if options.tol_given else DEFAULT_TOL
    settings = ["max_jobs", "replications"] if options.times else ["max_jobs", "jobs", "warmup"]
    if not options.features and not is_chain:
        settings += ["gaps", "services"]
    lacks = frozenset(METRICS) - {"jobs"} if is_chain else ()
    cost = 2e-5 / max(tol, 1e-100) ** 2
    return Verdict.accept(
        "simulate",
        "discrete events",
        exact=False,
        error=tol,
        cost=cost,
        lacks=lacks,
        settings=settings,
        on_request=True,
    )


def _obstacles(model: Model, options: Options) -> Iterator[str]:
    features = model.features
    if Feature.SLOTS in features and not features.isdisjoint({Feature.SHARING, Feature.SPEEDS, Feature.RETRIAL}):
        yield "processor sharing, speeds and retrials have no meaning in slotted time"
    if isinstance(model, ForkJoin) and model.branches > MAX_BRANCHES:
        yield f"takes up to {MAX_BRANCHES:,} branches; this has {model.branches:,}"
    if Feature.CLOSED in features and options.passage is not None:
        yield "gives first-passage times only without closed classes"
    if options.initial_jobs and Feature.CLOSED in features and Feature.OPEN not in features:
        yield "a closed network starts with its populations, and takes no initial_jobs"
    if not features.isdisjoint({Feature.RETRIAL, Feature.CORRELATED_SERVICE, Feature.BATCH_SERVICE}):
        yield from _station_obstacles(model)
    present = options.initial_jobs + sum(c.population or 0 for c in getattr(model, "classes", {}).values())
    if present > MAX_PRESENT:
        yield f"holds up to {MAX_PRESENT:,} jobs at once; this model starts with {present:,}"
    if options.times and len(options.times) * _places(model) > MAX_SNAPSHOTS:
        yield f"looks at up to {MAX_SNAPSHOTS:,} pairs of time and place; ask for fewer times"
    if options.settings.get("gaps") is not None or options.settings.get("services") is not None:
        yield from _replay_obstacles(model, options)


def _places(model: Model) -> int:
    stops = len(model.routing.links) if isinstance(model, Network) else getattr(model, "branches", 1)
    return stops + len(model.class_names)


def _station_obstacles(model: Model) -> Iterator[str]:
    facilities: Any = model.queues.values() if isinstance(model, Network) else [getattr(model, "branch", model)]
    for facility in facilities:
        if facility.idle_service == "running" and not facility.makes_wait:
            yield "a service process runs while idle only on servers of its own, so not under ps or delay"
        services = facility.service.values() if isinstance(facility.service, Mapping) else [facility.service]
        copies = facility.servers * sum(not isinstance(service, Law) for service in services)
        if copies > MAX_COPIES and facility.makes_wait:
            yield f"keeps up to {MAX_COPIES:,} copies of service processes, one for each server; this needs {copies:,}"
        has_phases = isinstance(model, Queue) and Feature.RATIONAL_ARRIVALS not in model.features
        if facility.retrial and isinstance(facility.retrial.threshold, tuple) and not has_phases:
            yield "a threshold by arrival phase needs a single queue with Markovian arrivals"


def _replay_obstacles(model: Model, options: Options) -> Iterator[str]:
    if options.settings.get("services") is not None and not isinstance(model, Queue):
        yield "replays service times at a single queue only"
    if not model.features.isdisjoint({Feature.CLOSED, Feature.SLOTS}):
        yield "replays a trace only in continuous time and without closed classes"


@hookimpl
def arith_supported(arith: Arith) -> bool | str:
    return arith.native or "a simulation has few digits, so it runs in double precision"


@hookimpl
def solve(model: Model, options: Options) -> Solution:
    from sojourn_simulate import settings, snapshots, traffic

    return (snapshots if options.times else traffic).simulate(model, options, settings.checked(model, options))
