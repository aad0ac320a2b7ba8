"""Which route solves a model, and what that costs. Nothing here does linear algebra."""

import math
from typing import Any, NamedTuple

from sojourn.model import Feature, Network, Queue
from sojourn.model.blocks import max_up, top_level
from sojourn.model.general_laws import Deterministic
from sojourn.model.laws import Law
from sojourn.model.processes import Poisson
from sojourn.model.struct import per_arith, per_struct
from sojourn.numerics import skip_free
from sojourn.numerics.arith import Arith
from sojourn.numerics.multiset import multiset_count

MAX_SECONDS = 600
MAX_EMBEDDED = 300
_LONG_TABLE = 10**6
_POOLED_SECONDS = 0.05

_NOT_POISSON = frozenset({Feature.NON_POISSON, Feature.BATCH_ARRIVALS})
_ODD_ARRIVALS = frozenset({Feature.GENERAL_ARRIVALS, Feature.RATIONAL_ARRIVALS})
_ODD_SERVICE = frozenset({Feature.GENERAL_SERVICE, Feature.RATIONAL_SERVICE})
_NOT_EXPONENTIAL = frozenset({Feature.NON_EXPONENTIAL, Feature.CLASS_SERVICE})
_UNSHARED = _ODD_ARRIVALS | _ODD_SERVICE | {Feature.CLASS_SERVICE}


class Plan(NamedTuple):
    """`size` names what is large, and `phases` counts those of a pooled law."""

    route: str
    seconds: float
    bytes: float = 0.0
    size: str = ""
    means_only: tuple[str, ...] = ()
    phases: int = 0


class Pair(NamedTuple):
    """A closed delay and queue. `queue` is the station alone, with arrivals at unit rate."""

    delay: str
    station: str
    population: int
    thinking: Law
    queue: Queue


def is_poisson(queue: Queue) -> bool:
    return queue.features.isdisjoint(_NOT_POISSON)


def has_shared_phases(queue: Queue) -> bool:
    return queue.features.isdisjoint(_UNSHARED)


def has_phases(service: Any) -> bool:
    return bool(service.order and not service.is_rational)


def _speed_count(queue: Queue) -> int:
    return 0 if queue.speeds is None else len(queue.speeds)


def table_length(queue: Queue) -> int:
    """The last level that a birth-death table holds: where levels become alike, or end, or have long underflowed."""
    top, alike = top_level(queue), max(queue.servers, _speed_count(queue))
    last = alike if top is None else top
    if last <= _LONG_TABLE:
        return last
    work = float(sum(queue.offered_work().values()))
    peak = max(int(work + 50 * math.sqrt(work)) + 1500, _speed_count(queue))
    if queue.speeds is None and (queue.discipline == "delay" or peak < queue.servers):
        return min(last, peak)
    load = float(queue.load())
    return min(last, alike + 1 + int(-1400 / math.log(load))) if load < 1 else last


def first_cut(queue: Queue) -> int:
    """Where to cut first when every job is in service: a guess from the load, which the solution then corrects."""
    work = float(sum(queue.offered_work().values()))
    spread = 8 * math.sqrt(work) + 4 * max_up(queue) + 8
    return int(min(work, queue.servers if queue.discipline == "ps" else work) + spread) + _speed_count(queue)


def elimination(queue: Queue, top: int, phases: int, levels: int | None = None) -> tuple[float, float]:
    """The seconds and bytes that block elimination takes up to `top`, or for `levels` levels like the last."""
    growing = min(top, queue.servers) if queue.makes_wait else top
    size = min(float(queue.arrival_order * multiset_count(growing, phases)), 1e90)
    alike, jumps = (top - growing if levels is None else levels) + 1, max_up(queue)
    squares, cubes = (size**power * (alike + growing / (power * (phases - 1) + 1)) for power in (2, 3))
    seconds = (growing + alike) * (3e-5 + 2e-5 * jumps) + 1e-8 * squares + (1.5e-10 + 1e-10 * jumps) * cubes
    return seconds, 8 * jumps * squares + 16 * (jumps + 2) ** 2 * size**2 + 300.0 * (growing + alike) * (jumps + 2)


def _phased(queue: Queue, phases: int, route: str, digits: int = 16) -> Plan:
    top, jumps = top_level(queue), max_up(queue)
    has_tail = top is None and (
        queue.makes_wait or (phases == 1 and (queue.discipline == "ps" or _speed_count(queue) > 0))
    )
    if has_tail:
        top = max(queue.servers, _speed_count(queue))
    elif top is None:
        load = min(float(queue.load()), 1 - 1e-9) if queue.discipline == "ps" or _speed_count(queue) else 1e-9
        top = first_cut(queue) + int(-max(45, 4 * digits - 20) * jumps / math.log(load))
    seconds, needed = elimination(queue, top, phases)
    busy = min(top, queue.servers) if queue.makes_wait else top
    states = queue.arrival_order * multiset_count(busy, phases)
    if has_tail:
        order = min(float(states), 1e90)
        seconds += skip_free.seconds(1, jumps, int(min(order, 1e60))) + 2e-10 * (jumps * order) ** 3
        needed += 200 * order**2 + 100 * (jumps * order) ** 2
    each = f"{states:,}" if states < 1e15 else f"{float(states):.2g}" if states < 1e299 else "countless"
    size = f"{busy:,} jobs in service with {phases:,} phases ({top + 1:,} levels of up to {each} states)"
    return Plan(route, 3e-4 + seconds, needed, size, phases=phases)


def _birth_death(queue: Queue, levels: int) -> Plan:
    is_followed = has_shared_phases(queue) or (queue.speeds is None and queue.discipline != "ps")
    return Plan(
        "birth_death",
        1e-4 + 5e-8 * levels,
        64.0 * levels,
        f"{levels:,} levels",
        () if is_followed else ("sojourn_time",),
    )


def _renewal(queue: Queue) -> Plan | str:
    top, source = top_level(queue), queue.sources[0]
    if len(queue.sources) > 1 or not isinstance(source, Law) or not queue.features.isdisjoint(_NOT_EXPONENTIAL):
        return "takes arrivals without phases only as one renewal stream, at exponential servers"
    if queue.speeds is not None or queue.discipline == "ps":
        return "takes arrivals without phases only in order of arrival, without speeds"
    if top is None:
        return Plan("renewal", 1e-3 + 2e-6 * queue.servers, 200.0 * queue.servers, f"{queue.servers:,} servers")
    if top > MAX_EMBEDDED:
        return f"takes arrivals without phases with a capacity of at most {MAX_EMBEDDED}; this one is {top:,}"
    return Plan("embedded", 2e-3 + 3e-8 * top**3)


def _constant(queue: Queue, digits: int) -> Plan | str:
    if not queue.makes_wait or queue.speeds is not None or top_level(queue):
        return "takes a constant service time only in order of arrival, without speeds or a capacity"
    fastest = sum(-float(source.stream().d0.diagonal().min()) for source in queue.sources)
    steps = fastest * float(queue.services[0].mean)
    depth = digits if digits == 16 else digits + 40  # other arithmetics carry guard digits
    most = max(steps * max_up(queue), queue.servers) + (math.sqrt(6 * depth * steps) + 1.5 * depth) * max_up(queue)
    order = queue.arrival_order * most
    seconds = 2e-3 + 2e-6 * depth * most + 1.5e-9 * order**3
    return Plan("constant", seconds, 100 * order**2, f"{most:,.0f} arrivals in one service time")


@per_arith
def plan_queue(queue: Queue, arith: Arith) -> Plan | str:
    """The exact route, or the reason why there is none."""
    features = queue.features
    if Feature.GENERAL_ARRIVALS in features and not all(source.rate for source in queue.sources):
        return "needs interarrival times with a finite mean"
    if queue.discipline == "delay" and queue.speeds is None and queue.capacity is None:
        return Plan("delay", 1e-4, means_only=() if is_poisson(queue) or has_shared_phases(queue) else ("jobs",))
    waits = queue.makes_wait and queue.capacity != queue.servers
    if is_poisson(queue) and (not waits or features.isdisjoint(_NOT_EXPONENTIAL)):
        return _birth_death(queue, table_length(queue))
    if not features.isdisjoint(_ODD_ARRIVALS):
        return _renewal(queue)
    if Feature.CLASS_SERVICE in features:
        if not is_poisson(queue) or queue.speeds is not None or not features.isdisjoint(_ODD_SERVICE):
            return "is exact for service by class only with Poisson arrivals and phase-type laws, without speeds"
        return _phased(queue, sum(service.order for service in queue.services), "mixture")
    if isinstance(queue.services[0], Deterministic):
        return _constant(queue, arith.digits)
    if not features.isdisjoint(_ODD_SERVICE):
        return "needs a phase-type or constant service time, unless Poisson arrivals never wait"
    return _phased(queue, queue.services[0].order, "phased", arith.digits)


def plan_pooled(queue: Queue) -> Plan | str:
    """The richest law that is quick to solve with."""
    features = queue.features
    if not features.isdisjoint(_ODD_ARRIVALS):
        return "needs Markovian arrivals"
    if not queue.makes_wait:
        if Feature.CLASS_SERVICE not in features and Feature.NON_EXPONENTIAL not in features:
            return "has nothing to pool: the service is exponential and the same for all"
        return _phased(queue, 1, "pooled") if queue.discipline == "ps" else "does not handle a delay station"
    if Feature.CLASS_SERVICE not in features:
        return "has nothing to pool: all classes share a law"
    if Feature.GENERAL_SERVICE in features and any(getattr(law, "scv", 1) == math.inf for law in queue.services):
        return "needs service laws with a finite variance"
    whole = sum(service.order for service in queue.services) if features.isdisjoint(_ODD_SERVICE) else math.inf
    for phases in (whole, 8, 4, 3):
        if phases <= min(whole, 64) and (plan := _phased(queue, int(phases), "pooled")).seconds <= _POOLED_SECONDS:
            return plan
    return _phased(queue, 2, "pooled")


def pooled_error(queue: Queue) -> float:
    """A typical error in a class's mean jobs, for ranking. The solution has an estimate for its own model."""
    return 0.15 if queue.makes_wait else 0.3


@per_struct
def find_pair(model: Network) -> Pair | str:
    """The closed pair that this network is, or the reason why it is none."""
    if len(model.stations) != 2 or len(model.classes) != 1 or len(model.queues) != 2 or not model.closed_classes:
        return "takes a network only if it is one closed class between a delay and a queue"
    (job_class,) = model.closed_classes
    delay, station = sorted(
        model.queues, key=lambda name: model.station_features[name] & {Feature.DELAY, Feature.SPEEDS} != {Feature.DELAY}
    )
    thinking, links = model.queues[delay].service_of(job_class), model.routing.links
    if (
        model.queues[delay].discipline != "delay"
        or model.queues[delay].speeds is not None
        or not isinstance(thinking, Law)
    ):
        return "needs one of the two stations to be a delay, with a law and without speeds"
    if len(links) != 2 or any(target[0] == stop[0] for stop, onward in links.items() for target, _ in onward):
        return "needs every job to go from each station to the other"
    facility = model.queues[station]
    queue = Queue(
        Poisson(1),
        facility.service_of(job_class),
        servers=facility.servers,
        discipline="fcfs" if facility.makes_wait else facility.discipline,
        speeds=facility.speeds,
    )
    return Pair(delay, station, model.classes[job_class].population or 0, thinking, queue)


def has_product_form(pair: Pair) -> bool:
    queue = pair.queue
    return not queue.makes_wait or pair.population <= queue.servers or Feature.NON_EXPONENTIAL not in queue.features


def plan_pair(pair: Pair) -> Plan | str:
    queue, population = pair.queue, pair.population
    if has_product_form(pair):
        return _birth_death(queue, population)
    if not has_shared_phases(queue) or pair.thinking.order != 1:
        return "needs an exponential delay and a phase-type service time, unless the network has product form"
    phases, held = queue.services[0].order, min(population - queue.servers, 100 + 20 * math.isqrt(population))
    seconds, needed = elimination(queue, population, phases, held)
    size = f"{population:,} jobs at {queue.servers:,} servers with {phases:,} phases"
    return Plan("closed", 5e-4 + seconds, needed + 64.0 * population, size)
