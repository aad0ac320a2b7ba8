"""The queue that stands for a station: the station itself where that is quick to solve, else a simpler one."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.model import BMAP, MAP, MMAP, Exponential, Hyperexponential, Law, Poisson, Queue, Source
from sojourn.model import Moments as MomentsLaw
from sojourn.model.values import TABLE
from sojourn.numerics.arith import Matrix, Vector
from sojourn_decomposition.bursts import Moments, two_phases
from sojourn_decomposition.desks import Desk
from sojourn_decomposition.layout import Traffic

Arrival: TypeAlias = Source | Mapping[str, Source]

_BEND = 0.04
_UNBENT = 2 + 2 * math.sqrt(1 + _BEND)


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


class Variability:
    """From the excess felt to the mean wait over that with Poisson arrivals and exponential service.

    The line is bent so that it stays positive. `scv` and `load` are numbers, or arrays by desk.
    """

    def __init__(self, scv: Any, load: Any) -> None:
        self._calm, self._slope = (scv + 1.0) / _UNBENT, 1 / _UNBENT / load
        self._bend = self._calm * self._calm * _BEND

    def __call__(self, felt: Any) -> Any:
        linear = felt * self._slope + self._calm
        size = abs(linear)  # √(linear² + bend) + linear, in a form that cannot round to 0
        return self._bend / ((linear * linear + self._bend) ** 0.5 + size) + (size + linear)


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


def _keys(desk: Desk) -> dict[str, Any]:
    """A station's keys without the classes that never come, which a queue would not know."""
    keys = desk.station.given()
    for key, value in keys.items():
        if isinstance(value, TABLE):
            keys[key] = {name: entry for name, entry in value.items() if name in desk.classes} or None
        elif key == "priorities":
            keys[key] = [name for name in value if name in desk.classes]
    return keys


def _by_class(desk: Desk, arrival: Arrival, **changes: Any) -> Queue:
    is_named = len(desk.classes) > 1 or isinstance(arrival, TABLE)
    return Queue(arrival if is_named else {desk.classes[0]: arrival}, **(_keys(desk) | changes))


def _pooled(desk: Desk, arrival: Arrival, service: Law) -> Queue:
    if isinstance(arrival, (*TABLE, MMAP)):
        stream = Queue(arrival, service).arrivals()
        if len(stream.batches) > 1:
            arrival = BMAP(stream.d0, stream.batches)
        else:
            arrival = Poisson(stream.rate) if stream.order == 1 else MAP(stream.d0, stream.d1)
    keys = {key: next(iter(value.values())) if isinstance(value, dict) else value for key, value in _keys(desk).items()}
    if keys.pop("priorities", None):
        del keys["discipline"]
    return Queue(arrival, **(keys | {"service": service}))


def _is_poisson(arrival: Arrival) -> bool:
    return all(s.order == 1 == s.max_batch for s in (arrival.values() if isinstance(arrival, Mapping) else [arrival]))


def stand_ins(traffic: Traffic, row: int, feed: Feed) -> Iterator[StandIn]:
    """Best first. Later ones merge the servers, or give up the arrivals' excess and at last the service's shape."""
    desk, law, phases = traffic.layout.desks[row], traffic.laws[row], traffic.layout.desks[row].phases
    station, load = desk.station, min(max(float(traffic.loads[row]), 1e-6), 1.0)

    wanted = Variability(law.scv if station.makes_wait else 1, load)(feed.felt if feed.wanted is None else feed.wanted)

    def stretch(felt: float, scv: float) -> float:
        return float(wanted / Variability(scv if station.makes_wait else 1, load)(felt))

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
