"""The queue that stands for a station: the station itself where that is quick to solve, else a simpler one."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.model import BMAP, MAP, MMAP, Exponential, Hyperexponential, Law, Poisson, Queue, Source
from sojourn.model import Moments as MomentsLaw
from sojourn.numerics.arith import Matrix, Vector
from sojourn_decomposition.bursts import Moments, two_phases
from sojourn_decomposition.layout import Desk, Traffic

Arrival: TypeAlias = Source | Mapping[str, Source]

_SERVICE_STATES = 24  # of the busy servers together, so that a station takes milliseconds
_TWO_PHASE_SERVERS = 47
_SMOOTHEST = 6  # stages in place of a constant service time


class Feed(NamedTuple):
    """What a method offers a desk: an `arrival` for its classes, which it feels as the excess `felt`.

    Where no small process has the excess that the method has found, `wanted` holds that. `correction` is a further
    factor on each class's delay. `is_true` says that these are the desk's very sources. A method with its own
    `estimate` of the mean delay draws the answer towards it by the fraction `trust`.
    """

    arrival: Arrival
    felt: float = 0.0
    wanted: float | None = None
    correction: Vector | float = 1.0
    is_true: bool = False
    estimate: float = 0.0
    trust: float = 0.0

    def disagreement(self, delay: float) -> float:
        """The logarithm of the estimate over a stand-in's mean delay, as far as a fitted stream can explain it."""
        return min(max(math.log((self.estimate + 1e-300) / (delay + 1e-300)), -1), 1) if 0 < delay < math.inf else 0.0


class StandIn(NamedTuple):
    """`stretch` takes the queue's mean delay to the station's. If `is_pooled`, one class stands for all.

    The queue's service times are the station's times `shrink`.
    """

    queue: Queue
    stretch: float
    is_pooled: bool = False
    has_own_laws: bool = False
    shrink: float = 1.0


def variability(felt: Any, scv: Any, load: Any) -> Any:
    """The mean wait over that with Poisson arrivals and exponential service; bent so that it stays positive."""
    linear = 1 + felt / (load * (1 + scv))
    return (1 + scv) * (linear + (linear * linear + 0.04) ** 0.5) / (2 + 2 * math.sqrt(1.04))


def crowding(load: Any, servers: Any) -> Any:
    """About the chance that every server is busy (Sakasegawa 1977)."""
    return load ** ((2 * servers + 2) ** 0.5 - 1)


def marked(d0: Matrix, marks: list[Matrix], classes: tuple[str, ...]) -> Source:
    return MAP(d0, marks[0]) if len(classes) == 1 else MMAP(d0, dict(zip(classes, marks, strict=True)))


def shared(gaps: Law, desk: Desk, traffic: Traffic) -> Source:
    """A renewal stream with each job's class drawn at random."""
    if len(desk.classes) == 1:
        return gaps
    return marked(gaps.stream().d0, [share * gaps.stream().d1 for share in traffic.shares[desk.stops]], desk.classes)


def poisson(desk: Desk, rates: Vector) -> Arrival:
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


def _tells_classes_apart(desk: Desk) -> bool:
    station = desk.station
    by_class = isinstance(station.capacity, Mapping) or isinstance(station.patience, Mapping) or station.priorities
    return len(desk.classes) > 1 and bool(by_class)


def is_plain(desk: Desk) -> bool:
    """Whether its first stand-in is sure to be quick to solve."""
    station = desk.station
    has_laws = isinstance(station.service_of(desk.classes[0]), Law)
    return has_laws and not (desk.sheds or station.retrial or station.speeds is not None or _tells_classes_apart(desk))


def service_phases(desk: Desk) -> int | None:
    """The phases of the one law that replaces a desk's service; None if it keeps its laws."""
    station, first = desk.station, desk.station.service_of(desk.classes[0])
    is_steady = station.speeds is None and station.patience is None and station.retrial is None
    if (
        (is_steady and station.makes_wait and station.servers == 1)
        or not isinstance(first, Law)
        or _tells_classes_apart(desk)
    ):
        return None
    phases = 2 if station.makes_wait and station.servers <= _TWO_PHASE_SERVERS else 1
    while 1 < phases < _SMOOTHEST and math.comb(station.servers + phases, phases) <= _SERVICE_STATES:
        phases += 1
    return None if len(desk.classes) == 1 and 0 < first.order <= phases and not first.is_rational else phases


def _keys(desk: Desk) -> dict[str, Any]:
    """A station's keys without the classes that never come, which a queue would not know."""
    keys = desk.station.given()
    for key, value in keys.items():
        if isinstance(value, Mapping):
            keys[key] = {name: entry for name, entry in value.items() if name in desk.classes} or None
        elif key == "priorities":
            keys[key] = [name for name in value if name in desk.classes]
    return keys


def _by_class(desk: Desk, arrival: Arrival, **changes: Any) -> Queue:
    is_named = len(desk.classes) > 1 or isinstance(arrival, Mapping)
    return Queue(arrival if is_named else {desk.classes[0]: arrival}, **(_keys(desk) | changes))


def _pooled(desk: Desk, arrival: Arrival, service: Law) -> Queue:
    if isinstance(arrival, Mapping | MMAP):
        stream = Queue(arrival, service).arrivals()
        is_batched, is_poisson = len(stream.batches) > 1, stream.order == 1
        arrival = (
            BMAP(stream.d0, stream.batches)
            if is_batched
            else Poisson(stream.rate)
            if is_poisson
            else MAP(stream.d0, stream.d1)
        )
    keys = {
        key: next(iter(value.values())) if isinstance(value, Mapping) else value for key, value in _keys(desk).items()
    }
    if keys.pop("priorities", None):
        del keys["discipline"]
    return Queue(arrival, **(keys | {"service": service}))


def _is_poisson(arrival: Arrival) -> bool:
    return all(s.order == 1 == s.max_batch for s in (arrival.values() if isinstance(arrival, Mapping) else [arrival]))


def stand_ins(traffic: Traffic, row: int, feed: Feed) -> Iterator[StandIn]:
    """Best first. Later ones merge the servers, or give up the arrivals' excess and at last the service's shape."""
    desk, law, phases = traffic.layout.desks[row], traffic.laws[row], service_phases(traffic.layout.desks[row])
    station, load = desk.station, min(max(float(traffic.loads[row]), 1e-6), 1.0)

    def stretch(felt: float, scv: float) -> float:
        wanted = variability(
            feed.felt if feed.wanted is None else feed.wanted, law.scv if station.makes_wait else 1, load
        )
        return float(wanted / variability(felt, scv if station.makes_wait else 1, load))

    def fed(arrival: Arrival, felt: float) -> Iterator[StandIn]:
        if phases is None or (not station.makes_wait and station.speeds is None and _is_poisson(arrival)):
            yield StandIn(_by_class(desk, arrival), stretch(felt, law.scv), has_own_laws=True)
        if phases is not None:
            service = small_law(law, phases)
            yield StandIn(_pooled(desk, arrival, service), stretch(felt, float(service.scv)), is_pooled=True)
        elif (
            station.servers > 1
            and station.priorities
            and not (desk.sheds or station.retrial or station.speeds is not None)
        ):
            faster = {name: station.service_of(name).scaled(1 / station.servers) for name in desk.classes}
            merged = stretch(felt, law.scv) * crowding(load, station.servers) / load  # Bondi and Buzen 1984
            yield StandIn(_by_class(desk, arrival, service=faster, servers=1), merged, shrink=1 / station.servers)

    yield from fed(feed.arrival, feed.felt)
    yield from fed(poisson(desk, traffic.rates), 0.0)
    means = traffic.layout.laws[desk.stops, 0].tolist()
    exponentials = {name: Exponential(mean=mean) for name, mean in zip(desk.classes, means, strict=True)}
    scv = 2 * float(traffic.shares[desk.stops] @ np.square(means)) / law.mean**2 - 1
    yield StandIn(
        _by_class(desk, poisson(desk, traffic.rates), service=exponentials, idle_service="frozen"), stretch(0, scv)
    )
