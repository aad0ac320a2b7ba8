"""What the shape of a slotted network says before anything is solved."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from sojourn.model import Deterministic, Geometric, Network, Station
from sojourn.model.values import Written, exact

MAX_PHASES = 250
MAX_BATCH = 16
_USUAL_LOAD = 0.75


def job_class(network: Network) -> str:
    return network.open_classes[0]


def sources(network: Network) -> dict[str, dict[str, Written]]:
    """For each station that jobs reach, nearest first: the stations that send to it, with their probabilities."""
    found: dict[str, dict[str, Written]] = {name: {} for name, _ in network.routing.reach[job_class(network)]}
    for (source, _), links in network.routing.links.items():
        for (target, _), probability in links:
            found[target][source] = exact(found[target].get(source, 0)) + exact(probability)
    return found


def upstream_first(senders: Mapping[str, Collection[str]]) -> tuple[list[str], bool]:
    """The stations, each after all its senders unless a cycle forbids that, and whether there is such a cycle."""
    done: dict[str, None] = {}
    has_cycle = False
    while left := [name for name in senders if name not in done]:
        ready = [name for name in left if all(sender in done for sender in senders[name])]
        done |= dict.fromkeys(ready or left[:1])
        has_cycle = has_cycle or not ready
    return list(done), has_cycle


def expected_error(network: Network, loads: Mapping[str, float] | None = None) -> float:
    """The typical relative error of the mean jobs at the worst station, from simulations of random networks.

    Lumping levels blurs bursts a little more at each station, and a cycle makes a station's flows depend on each other.
    """
    senders = {name: sent.keys() - {name} for name, sent in sources(network).items()}
    arrival = network.arrival_of(job_class(network))
    is_deep = any(senders[sender] for sent in senders.values() for sender in sent)
    is_bursty = not arrival.is_renewal or arrival.max_batch > 1
    causes = 0.05 if is_deep else 0.03, 0.11 * (is_deep and is_bursty), 0.11 * upstream_first(senders)[1]
    load = max((loads[name] for name in senders if senders[name]), default=_USUAL_LOAD) if loads else _USUAL_LOAD
    return math.hypot(*causes) * max(load / _USUAL_LOAD, 0.7) ** 2


def written_service(network: Network, station: Station) -> Any:
    """Its service as it was given: a constant is still a `Deterministic`."""
    return station.service_of(job_class(network))


def exact_arrivals(network: Network) -> dict[str, Any] | None:
    """The arrivals of every station, if all are known exactly.

    That needs a tree, in which each station that sends jobs on has unlimited room and either turns a Bernoulli stream
    into another (Hsu and Burke 1976) or only delays a periodic one.
    """
    (entry, feedback), *others = sources(network).items()
    found = {entry: network.classes[job_class(network)].arrival}
    if feedback or any(len(senders) > 1 for _, senders in others):
        return None
    for name, senders in others:
        ((sender, probability),) = senders.items()
        arrival: Any = found[sender]
        service = written_service(network, network.queues[sender])
        if network.queues[sender].capacity is not None:
            return None
        if isinstance(arrival, Geometric) and isinstance(service, Geometric):
            found[name] = Geometric(exact(arrival.p) * probability)
        elif isinstance(arrival, Deterministic) and isinstance(service, Deterministic) and probability == 1:
            found[name] = arrival
        else:
            return None
    return found


def oversize(network: Network) -> str:
    """Why the decomposition cannot take this network; empty if it can."""
    name = job_class(network)
    used = {f"station {place!r}": network.queues[place].service_of(name, "slotted") for place in sources(network)}
    for what, source in (used | {"the arrival": network.arrival_of(name)}).items():
        if source.order > MAX_PHASES or source.max_batch > MAX_BATCH:
            return (
                f"in a network takes up to {MAX_PHASES} phases and batches of {MAX_BATCH}, but {what} has "
                f"{source.order:,} and {source.max_batch:,}; use longer slots, or simulate it"
            )
    return ""
