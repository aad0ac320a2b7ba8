"""The queue that stands for a station: the station itself where that is quick to solve, else a simpler one."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sojourn.model import MAP, MMAP, Exponential, Hyperexponential, Law, Poisson, Queue, Source
from sojourn.model import Moments as MomentsLaw
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.streams import Stream
from sojourn_decomposition.bursts import Moments, two_phases
from sojourn_decomposition.layout import Desk, Traffic

_SERVICE_STATES = 24  # of the busy servers together, so that a station takes milliseconds
_SMOOTHEST = 6  # stages in place of a constant service time


class Feed(NamedTuple):
    """What a method offers a desk: an `arrival` for its classes, which it feels as the excess `felt`.

    Where no small process has the excess that the method has found, `wanted` holds that. `correction` is a further
    factor on each class's delay.
    """

    arrival: Source | Mapping[str, Source]
    felt: float = 0.0
    wanted: float | None = None
    correction: Vector | float = 1.0


class StandIn(NamedTuple):
    """`stretch` takes the queue's mean delay to the station's. If `is_pooled`, one class stands for all."""

    queue: Queue
    stretch: float
    is_pooled: bool
    has_own_laws: bool


def variability(felt: Any, scv: Any, load: Any) -> Any:
    """The mean wait over that with Poisson arrivals and exponential service; bent so that it stays positive."""
    linear = 1 + felt / (load * (1 + scv))
    return (1 + scv) * (linear + (linear * linear + 0.04) ** 0.5) / (2 + 2 * math.sqrt(1.04))


def marked(d0: Matrix, marks: list[Matrix], classes: tuple[str, ...]) -> Source:
    return MAP(d0, marks[0]) if len(classes) == 1 else MMAP(d0, dict(zip(classes, marks, strict=True)))


def shared(stream: Stream, classes: tuple[str, ...], shares: Vector) -> Source:
    """The stream with each job's class drawn at random."""
    return marked(stream.d0, [share * stream.d1 for share in shares], classes)


def poisson(desk: Desk, rates: Vector) -> Source | Mapping[str, Source]:
    streams = {name: Poisson(rate) for name, rate in zip(desk.classes, rates[desk.stops].tolist(), strict=True)}
    return streams if len(streams) > 1 else streams[desk.classes[0]]


def small_law(law: Moments, phases: int) -> Law:
    """Two exponentials with three moments, or Erlang stages with two, as far as this many phases reach."""
    if phases < 2 or abs(law.scv - 1) < 1e-6:
        return Exponential(mean=law.mean)
    if law.scv < 1:
        return MomentsLaw(law.mean, max(law.scv, 1 / phases))
    chance, slow, fast = two_phases(law)
    return Hyperexponential([chance, 1 - chance], [1 / (slow * law.mean), 1 / (fast * law.mean)])


def service_phases(desk: Desk) -> int | None:
    """The phases of the one law that replaces a desk's service; None if it keeps its laws."""
    station = desk.station
    services = [station.service_of(name) for name in desk.classes]
    by_class = isinstance(station.capacity, Mapping) or isinstance(station.patience, Mapping) or station.priorities
    is_plain = station.speeds is None and station.patience is None and station.retrial is None
    if (by_class and len(services) > 1) or not isinstance(services[0], Law):
        return None
    if is_plain and station.makes_wait and station.servers == 1:
        return None
    phases = 1
    while phases < _SMOOTHEST and math.comb(station.servers + phases, phases) <= _SERVICE_STATES * (
        2 if phases == 1 else 1
    ):
        phases += 1
    phases = phases if station.makes_wait else 1
    return None if len(services) == 1 and 0 < services[0].order <= phases and not services[0].is_rational else phases


def _unmarked(arrival: Source | Mapping[str, Source], service: Law) -> Source:
    if isinstance(arrival, Source) and not isinstance(arrival, MMAP):
        return arrival
    stream = Queue(arrival, service).arrivals()
    if len(stream.batches) > 1:
        from sojourn.model import BMAP

        return BMAP(stream.d0, stream.batches)
    return MAP(stream.d0, stream.d1) if stream.order > 1 else Poisson(stream.rate)


def stand_ins(traffic: Traffic, row: int, feed: Feed) -> Iterator[StandIn]:
    """Best first. Those after the first give up the arrivals' excess, the service's shape, and then the servers."""
    desk, law = traffic.layout.desks[row], traffic.laws[row]
    station, keys = desk.station, desk.station.given()
    load = min(max(float(traffic.loads[row]), 1e-6), 1.0)

    def stretch(felt: float, scv: float) -> float:
        wanted = feed.felt if feed.wanted is None else feed.wanted
        if not station.makes_wait:
            return float(variability(wanted, 1, load) / variability(felt, 1, load))
        return float(variability(wanted, law.scv, load) / variability(felt, scv, load))

    def own(arrival: Any, service: Any = None, **changes: Any) -> Queue:
        if len(desk.classes) == 1 and not isinstance(arrival, Mapping):
            arrival = {desk.classes[0]: arrival}
        return Queue(arrival, **(_visitors_only(keys, desk) | changes | ({"service": service} if service else {})))

    phases = service_phases(desk)
    is_insensitive = not station.makes_wait and _is_poisson(feed.arrival) and station.speeds is None
    arrivals = [(feed.arrival, feed.felt)]
    for attempt in range(2):
        if attempt:
            arrivals.append((poisson(desk, traffic.rates), 0.0))
        arrival, felt = arrivals[attempt]
        if phases is None or (is_insensitive and not attempt):
            yield StandIn(own(arrival), stretch(felt, law.scv), False, True)
        if phases is not None:
            service = small_law(law, phases)
            plain = {key: _only(value) for key, value in _visitors_only(keys, desk).items() if key != "priorities"}
            plain |= {"service": service} | ({"discipline": "fcfs"} if station.priorities else {})
            queue = Queue(_unmarked(arrival, service), **plain)
            yield StandIn(queue, stretch(felt, float(service.scv)), True, False)
    means = traffic.layout.laws[desk.stops, 0].tolist()
    exponentials = {name: Exponential(mean=mean) for name, mean in zip(desk.classes, means, strict=True)}
    second = 2 * float(traffic.shares[desk.stops] @ np.square(means)) / law.mean**2
    yield StandIn(own(arrival, exponentials, idle_service="frozen"), stretch(0, second - 1), False, False)


def _is_poisson(arrival: Source | Mapping[str, Source]) -> bool:
    return all(s.order == 1 == s.max_batch for s in (arrival.values() if isinstance(arrival, Mapping) else [arrival]))


def _only(value: Any) -> Any:
    return next(iter(value.values())) if isinstance(value, Mapping) else value


def _visitors_only(keys: dict[str, Any], desk: Desk) -> dict[str, Any]:
    """A station's keys without the classes that never come, which a queue would not know."""
    kept = dict(keys)
    for key, value in keys.items():
        if isinstance(value, Mapping):
            kept[key] = {name: entry for name, entry in value.items() if name in desk.classes} or None
        elif key == "priorities":
            kept[key] = [name for name in value if name in desk.classes]
    return {key: value for key, value in kept.items() if value is not None}
