"""Networks of stations."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

from attrs import field, frozen

from sojourn.errors import ModelError
from sojourn.model import base, stability, values
from sojourn.model.base import Model, Rewrite
from sojourn.model.features import Feature
from sojourn.model.general_laws import Deterministic, in_slots
from sojourn.model.network_parts import Fork, JobClass, Join, Node, RoundRobin, Route, Router, Station
from sojourn.model.queue import Queue
from sojourn.model.routing import Routing, Stop
from sojourn.model.source import Source
from sojourn.model.struct import build, keyed, per_arith
from sojourn.model.values import Written
from sojourn.numerics.arith import DOUBLE, Arith, Number
from sojourn.numerics.lazy import lazy

_ROUTING = {Fork: Feature.FORKS, RoundRobin: Feature.ROUND_ROBIN, Router: Feature.ROUTERS}


def _classes(value: Any) -> Mapping[str, JobClass]:
    return values.named(lambda entry: build(entry, (JobClass,), "a job class", JobClass), value)


def _stations(value: Any) -> Mapping[str, Node]:
    return values.named(
        lambda entry: build(entry, (Station, Fork, Join, RoundRobin, Router), "a station", Station), value
    )


def _routes(value: Any) -> tuple[Route, ...]:
    return values.listed(lambda entry: build(entry, (Route,), "a route", Route), value)


@frozen(field_transformer=keyed)
class Network(Model):
    """Stations joined by routes, with open and closed classes of jobs.

    A class with an arrival or a population is an *origin*; its jobs keep that origin when they switch class.
    """

    kind: ClassVar[str] = "network"
    classes: Mapping[str, JobClass] = field(converter=_classes)
    stations: Mapping[str, Node] = field(converter=_stations)
    routes: tuple[Route, ...] = field(default=(), converter=_routes)
    time: str = field(default="continuous", converter=base.clock, kw_only=True)
    slot_length: Written = field(default=None, converter=values.positive, kw_only=True)

    def __attrs_post_init__(self) -> None:
        visitors = self.routing.visitors
        for name, station in self.queues.items():
            try:
                station._check_classes(visitors[name], self.classes)
                if station.patience or station.retrial:
                    self._check_closed_stay(name, station)
            except ModelError as error:
                raise error.within(f"stations.{name}") from None
        if not any(map(visitors.get, self.queues)):
            raise ModelError("no job ever comes to a station that serves", "stations")
        base.check_clock(self.time, self.slot_length, self._sources())

    def _sources(self) -> list[tuple[str, Any]]:
        sources = [(f"classes.{name}.arrival", self.classes[name].arrival) for name in self.open_classes]
        for name, station in self.queues.items():
            for path, source in station._sources():
                sources.append((f"stations.{name}.{path}", source))
        return sources

    def _check_closed_stay(self, name: str, station: Station) -> None:
        for job_class in self.routing.visitors[name]:
            leaves = station.patience_of(job_class) or (station.retrial and station.sheds(job_class))
            if leaves and (name, job_class) in self.routing.closed_stops:
                raise ModelError(f"jobs of the closed class {job_class!r} could leave the network by giving up here")

    @lazy
    def routing(self) -> Routing:
        return Routing(self.classes, self.stations, self.routes)

    @lazy
    def queues(self) -> Mapping[str, Station]:
        """The stations that serve."""
        return {name: station for name, station in self.stations.items() if isinstance(station, Station)}

    @lazy
    def open_classes(self) -> tuple[str, ...]:
        return tuple(name for name, job_class in self.classes.items() if job_class.arrival is not None)

    @lazy
    def closed_classes(self) -> tuple[str, ...]:
        return tuple(name for name, job_class in self.classes.items() if job_class.population)

    @lazy
    def class_names(self) -> tuple[str, ...]:
        return tuple(self.classes)

    @lazy
    def station_names(self) -> tuple[str, ...]:
        return tuple(self.queues)

    @lazy
    def chain_populations(self) -> tuple[int, ...]:
        """The jobs of each of `routing.chains`."""
        return tuple(sum(self.classes[origin].population or 0 for origin in chain) for chain in self.routing.chains)

    def never_waits(self, name: str) -> bool:
        """Whether every job at a serving station has a server to itself, at full speed."""
        return name in self._calm

    @lazy
    def _calm(self) -> set[str]:
        routing, calm = self.routing, set()
        for name, station in self.queues.items():
            if station.speeds is None and (
                station.discipline == "delay"
                or (routing.is_closed(name) and routing.most_closed_jobs(name) <= station.servers)
            ):
                calm.add(name)
        return calm

    def arrival_of(self, job_class: str) -> Source:
        arrival: Any = self.classes[job_class].arrival
        source: Source = in_slots(arrival) if self.time == "slotted" else arrival
        return source

    @per_arith
    def visits(self, arith: Arith) -> Mapping[str, Mapping[Stop, Number]]:
        """By origin, the mean visits to each (station, class) if no job is lost.

        They are per arrival for an open origin, and per visit to the entry station for a closed one.
        """
        return self.routing.visits(arith)

    @per_arith
    def mean_services(self, arith: Arith) -> Mapping[Stop, Number]:
        """The work that a job brings to each (serving station, class) that jobs reach."""
        return {
            (name, job_class): stability.work_per_job(station.service_of(job_class, self.time), arith)
            for name, station in self.queues.items()
            for job_class in self.routing.visitors[name]
        }

    def offered_rates(self, arith: Arith = DOUBLE) -> dict[Stop, Number]:
        """The rate of open jobs at each (station, class) if none is lost."""
        rates: dict[Stop, Number] = {}
        with arith.active():
            for origin in self.open_classes:
                rate = self.arrival_of(origin).job_rate(arith)
                for stop, visits in self.visits(arith)[origin].items():
                    rates[stop] = rates.get(stop, 0) + rate * visits
        return rates

    @lazy
    def station_features(self) -> Mapping[str, frozenset[Feature]]:
        """By serving station. A capacity that its closed jobs can never exceed is no feature."""
        found = {}
        for name, station in self.queues.items():
            visiting = self.routing.visitors[name]
            features = station.features_for(visiting, self.time) if visiting else set()
            if station.capacity and Feature.CAPACITY in features and not station.retrial:
                closed = [job_class for job_class in visiting if (name, job_class) in self.routing.closed_stops]
                has_open = any(station.capacity_of(job_class) for job_class in visiting if job_class not in closed)
                most = self.routing.most_closed_jobs(name)
                shares_room = has_open and isinstance(station.capacity, int)
                if any(shares_room or (station.capacity_of(job_class) or most) < most for job_class in closed):
                    features.add(Feature.BLOCKING)
                elif not has_open:
                    features -= {Feature.CAPACITY, Feature.CLASS_CAPACITY}
            found[name] = frozenset(features)
        return found

    @lazy
    def features(self) -> frozenset[Feature]:
        routing = self.routing
        found = set().union(*self.station_features.values())
        for name in self.open_classes:
            found |= base.arrival_features(self.arrival_of(name)) | {Feature.OPEN}
        for kind in routing.routers:
            found.update(feature for router, feature in _ROUTING.items() if issubclass(kind, router))
        if routing.chains:
            found.add(Feature.CLOSED)
        if len(routing.entries) > 1 or routing.switches_class:
            found.add(Feature.CLASSES)
        if routing.switches_class:
            found.add(Feature.CLASS_SWITCHING)
        if self.time == "slotted":
            found.add(Feature.SLOTS)
        return frozenset(found)

    def simplified(self) -> Model:
        if len(self.stations) > 1 or self.routes or self.open_classes != self.class_names:
            return self
        (station,) = self.queues.values()
        arrival = {name: job_class.arrival for name, job_class in self.classes.items()}
        return Queue(arrival=arrival, time=self.time, slot_length=self.slot_length, **station.given()).simplified()

    def check_stable(self) -> None:
        """Tests each station against the open traffic that cannot be lost on its way there."""
        if not self.open_classes and math.inf not in self.mean_services().values():
            return
        is_clockwork = all(route.probability == 1 for route in self.routes) and all(
            isinstance(source, Deterministic) for _, source in self._sources()
        )
        for name, station in self.queues.items():
            work = partial(self._certain_work, name)
            stability.check_station(station, work, f"station {name!r}", steady_at_one=is_clockwork)

    def _certain_work(self, name: str, arith: Arith) -> dict[str, Number]:
        station, rates, offered = self.queues[name], self._certain_rates(arith), {}
        for job_class in self.routing.visitors[name]:
            each = stability.work_per_job(station.service_of(job_class, self.time), arith)
            offered[job_class] = each if each == arith.inf else each * rates.get((name, job_class), 0)
        return offered

    @per_arith
    def _certain_rates(self, arith: Arith) -> dict[Stop, Number]:
        shedding = {
            (name, job_class)
            for name, queue in self.queues.items()
            if queue.capacity or queue.patience or queue.retrial
            for job_class in self.routing.visitors[name]
            if queue.sheds(job_class)
        }
        if not (shedding and self.open_classes):
            return self.offered_rates(arith)
        inflow = {self.routing.entries[name]: self.arrival_of(name).job_rate(arith) for name in self.open_classes}
        return self.routing.flows(inflow, arith, ends=shedding)

    def rewritten(self, rewrite: Rewrite) -> Self:
        classes = dict(self.classes)
        for name in self.open_classes:
            classes[name] = classes[name].replace(
                arrival=rewrite("arrival", f"classes.{name}.arrival", classes[name].arrival)
            )
        queues = {
            name: queue.replace(**queue._rewritten_keys(rewrite, f"stations.{name}."))
            for name, queue in self.queues.items()
        }
        return self.replace(classes=classes, stations={**self.stations, **queues})
