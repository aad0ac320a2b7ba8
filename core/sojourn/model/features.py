"""What a model has beyond a plain M/M/1 queue. A method lists what it handles, so nothing is ever ignored."""

from enum import StrEnum


class Feature(StrEnum):
    """Each value completes the sentence "does not handle ..."."""

    NON_POISSON = "non-Poisson arrivals"
    CORRELATED_ARRIVALS = "correlated arrivals"
    BATCH_ARRIVALS = "batch arrivals"
    GENERAL_ARRIVALS = "interarrival laws without phases"
    RATIONAL_ARRIVALS = "ME or RAP arrivals"

    NON_EXPONENTIAL = "non-exponential service"
    CORRELATED_SERVICE = "a service process"
    BATCH_SERVICE = "batch service"
    GENERAL_SERVICE = "service laws without phases"
    RATIONAL_SERVICE = "ME or RAP service"
    RUNNING_SERVICE = "service that runs while idle"

    CLASSES = "several classes"
    CLASS_SERVICE = "service by class"
    CLASS_PROCESS = "a service process by class"

    SERVERS = "several servers"
    SPEEDS = "speeds"
    CAPACITY = "a capacity"
    CLASS_CAPACITY = "capacity by class"
    SHARING = "processor sharing"
    DELAY = "a delay station"
    PRIORITY = "non-preemptive priorities"
    PREEMPTION = "preemptive priorities"

    PATIENCE = "patience"
    NON_EXPONENTIAL_PATIENCE = "non-exponential patience"
    GENERAL_PATIENCE = "patience that is not phase-type"
    CLASS_PATIENCE = "patience by class"
    RETRIAL = "retrials"
    SLOTS = "slotted time"

    OPEN = "open classes"
    CLOSED = "closed classes"
    CLASS_SWITCHING = "class switching"
    FORKS = "fork and join stations"
    ROUND_ROBIN = "round robin"
    ROUTERS = "router stations"
    BLOCKING = "a capacity that closed jobs can meet"

    TRANSIENT = "transient analysis"
    PASSAGE = "first-passage times"


MARKOVIAN = frozenset(
    {
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.BATCH_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.CORRELATED_SERVICE,
        Feature.BATCH_SERVICE,
        Feature.RUNNING_SERVICE,
    }
)
"""Arrivals and service that a BMAP can describe. A new feature stays out of it, so that each method has to opt in."""

SERVICE_PROCESS = frozenset({Feature.CORRELATED_SERVICE, Feature.BATCH_SERVICE})
"""Service that no single law describes."""


def unhandled(extra: frozenset[Feature]) -> str:
    """The reason for refusing these features."""
    return f"does not handle {', '.join(feature for feature in Feature if feature in extra)}"
