"""Open, closed and mixed networks, one station at a time."""

import math
from collections.abc import Iterator
from functools import lru_cache

from sojourn.hooks import Options, Verdict, hookimpl, screen
from sojourn.model import Feature, Model, Network
from sojourn.model.features import MARKOVIAN
from sojourn.result import Solution

_ACCEPTS = "networks in continuous time whose closed jobs never block"
_GIVES = "every metric, by station and class and end to end; approximate"
_FLOWS = {
    "dec.spectral": "flows carry their variability over all time scales",
    "dec.mmap": "flows are compressed departure processes",
    "mna": "flows carry a rate and a variability, as in QNA",
    "dec.source": "flows are the sources, rescaled",
    "dec.source.mmap": "flows are the sources, rescaled",
    "dec.poisson": "flows carry only a rate",
}
ABOUT = {
    method: {
        "accepts": _ACCEPTS,
        "gives": f"{_GIVES}: {flows}",
        "costs": "one small queue for each station, and the cube of stations times classes",
    }
    for method, flows in _FLOWS.items()
}

ERRORS = {
    "dec.spectral": (0.022, 0.05, 0.1),
    "dec.mmap": (0.14, 0.11, 0.11),
    "mna": (0.14, 0.105, 0.105),
    "dec.source": (0.97, 0.13, 0.5),
    "dec.source.mmap": (0.97, 0.13, 0.5),
    "dec.poisson": (0.22, 0.13, 0.2),
}
"""The mean error in a station's jobs on random networks: open, closed and small enough to condition, and the rest.

The last column is an estimate from the other two and from a few mixed networks.
"""

MAX_STOPS = 4_000
MAX_SPECTRAL_STOPS = 1_000
_MAX_CONVOLUTION = 4e6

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
    Feature.OPEN,
    Feature.CLOSED,
    Feature.CLASS_SWITCHING,
    Feature.FORKS,
    Feature.ROUND_ROBIN,
    Feature.ROUTERS,
}
_UNCALIBRATED = frozenset(
    {
        Feature.CAPACITY,
        Feature.PATIENCE,
        Feature.RETRIAL,
        Feature.SPEEDS,
        Feature.PRIORITY,
        Feature.PREEMPTION,
        Feature.FORKS,
        Feature.CLASS_SWITCHING,
        Feature.BATCH_ARRIVALS,
        Feature.BATCH_SERVICE,
        Feature.CORRELATED_SERVICE,
    }
)
_UNCONDITIONED = frozenset({Feature.OPEN, Feature.FORKS, Feature.BATCH_SERVICE, Feature.RETRIAL})
_FURTHER_ERROR = 0.04  # an allowance: the random networks have none of these features


def can_condition(model: Network) -> bool:
    """Whether all jobs are closed and whole, and few enough to enumerate the chains' population vectors."""
    if not model.features.isdisjoint(_UNCONDITIONED):
        return False
    sizes = model.chain_populations
    depth = min(sum(sizes), 40 + max([queue.servers for queue in model.queues.values()]))
    return math.prod([size + 1 for size in sizes]) * len(sizes) * depth * len(model.queues) <= _MAX_CONVOLUTION


def _kind(model: Network) -> tuple[int, float]:
    """The column of `ERRORS`, and the error on top of it."""
    column = 0 if not model.routing.chains else 1 if can_condition(model) else 2
    return column, 0 if model.features.isdisjoint(_UNCALIBRATED) else _FURTHER_ERROR


def expected_error(model: Network, method: str) -> float:
    column, further = _kind(model)
    return math.hypot(ERRORS[method][column], further)


@lru_cache(maxsize=256)
def _verdicts(stations: int, stops: int, column: int, further: float) -> tuple[Verdict, ...]:
    def verdict(method: str) -> Verdict:
        limit, solves = (MAX_SPECTRAL_STOPS, 200) if method == "dec.spectral" else (MAX_STOPS, 1)
        if stops > limit:
            size = f"jobs reach {stops:,} pairs of station and class, and the limit is {limit:,}"
            return Verdict.refuse(method, f"{size}; merge classes, or choose another method")
        rounds, error = 8 if column else 1, math.hypot(ERRORS[method][column], further)
        cost = rounds * (stations * (1e-2 if method == "dec.mmap" else 1e-3) + solves * 5e-11 * stops**3)
        return Verdict.accept(method, _FLOWS[method], exact=False, error=error, cost=cost)

    return tuple(map(verdict, _FLOWS))


@lru_cache(maxsize=64)
def _refusals(reason: str) -> tuple[Verdict, ...]:
    return tuple(Verdict.refuse(method, reason) for method in _FLOWS)


def _obstacles(model: Network) -> Iterator[str]:
    for name in model.open_classes if Feature.GENERAL_ARRIVALS in model.features else ():
        if not model.arrival_of(name).rate:
            yield f"needs interarrival times with a finite mean; those of class {name!r} have none"
    for name, job_class in model.routing.inside_forks:
        if name in model.queues and model.queues[name].sheds(job_class):
            yield f"station {name!r} can shed tasks between a fork and its join; ask for method='simulate'"
    for name, features in model.station_features.items() if Feature.RETRIAL in model.features else ():
        if Feature.RETRIAL in features and isinstance(getattr(model.queues[name].retrial, "threshold", 0), tuple):
            yield f"station {name!r} has a threshold by arrival phase, which a flow between stations does not have"
        if Feature.RETRIAL in features and not model.routing.closed_stops.isdisjoint((name, c) for c in model.classes):
            yield f"closed jobs retry at station {name!r}; ask for method='simulate'"


@hookimpl
def applicable(model: Model, options: Options) -> tuple[Verdict, ...]:
    if refusal := screen("dec.spectral", model, options, Network, _HANDLES):
        return _refusals(refusal.reason)
    assert isinstance(model, Network)
    for reason in _obstacles(model):
        return _refusals(reason)
    return _verdicts(len(model.queues), len(model.routing.links), *_kind(model))


@hookimpl
def solve(model: Network, options: Options) -> Solution:
    from sojourn_decomposition.engine import decompose

    return decompose(model, str(options.method))
