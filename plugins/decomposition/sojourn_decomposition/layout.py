"""A network as arrays over its stops, and the traffic that it carries in one round of the fixed point."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sojourn.model import Fork, Join, Network, Source, Station
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn_decomposition.bursts import Moments, moments_of, pooled


class Desk(NamedTuple):
    """A serving station that jobs come to. Its `classes` are at consecutive `stops`."""

    name: str
    station: Station
    classes: tuple[str, ...]
    stops: slice
    sheds: bool

    @property
    def speed(self) -> float:
        """The work that it does per time unit when crowded."""
        station = self.station
        if station.speeds is not None:
            return float(station.speeds[-1])
        return np.inf if station.discipline == "delay" else station.servers


class Origin(NamedTuple):
    """An open class."""

    name: str
    stop: int
    arrival: Source


def _for_open_jobs(station: Station, open_classes: list[str]) -> Station:
    """Without the capacities of closed classes, which they never fill but the stream that stands for them would."""
    if isinstance(station.capacity, Mapping):
        return station.replace(capacity={c: room for c, room in station.capacity.items() if c in open_classes} or None)
    return station if open_classes or station.capacity is None else station.replace(capacity=None)


class Layout:
    """The stops of desks come first, then those of forks, joins and round robins.

    `links` holds the chance that a job or task goes from stop to stop; a task that reaches a join counts for
    about its chance of being the last. `members` marks each desk's stops, and `visits` has a row for each closed chain.
    """

    def __init__(self, model: Network) -> None:
        self.model, routing = model, model.routing
        self.desks: list[Desk] = []
        self.stops: list[tuple[str, str]] = []
        for name, station in model.queues.items():
            if classes := routing.visitors[name]:
                station = _for_open_jobs(station, [c for c in classes if (name, c) not in routing.closed_stops])
                own = slice(len(self.stops), len(self.stops) + len(classes))
                self.desks.append(Desk(name, station, classes, own, any(map(station.sheds, classes))))
                self.stops += [(name, job_class) for job_class in classes]
        self.served = len(self.stops)
        self.stops += [stop for stop in routing.links if stop[0] not in model.queues]
        self.index = {stop: row for row, stop in enumerate(self.stops)}
        self.desk_of = np.array([row for row, desk in enumerate(self.desks) for _ in desk.classes])
        self.members = np.zeros((len(self.desks), len(self.stops)))
        self.members[self.desk_of, np.arange(self.served)] = 1
        self.origins = [
            Origin(name, self.index[routing.entries[name]], model.arrival_of(name)) for name in model.open_classes
        ]
        self.entering = np.zeros(len(self.stops))
        for origin in self.origins:
            self.entering[origin.stop] = float(origin.arrival.rate)
        self.visits = np.array([self._by_stop(chain[0]) for chain in routing.chains]).reshape(-1, len(self.stops))
        self.populations = np.array([sum(model.classes[c].population or 0 for c in chain) for chain in routing.chains])
        self.speeds = np.array([desk.speed for desk in self.desks])
        self.links, self._moves = self._routes()

    def _by_stop(self, origin: str) -> Vector:
        visits = self.model.visits(DOUBLE)[origin]
        return np.array([visits.get(stop, 0.0) for stop in self.stops])

    def _routes(self) -> tuple[Matrix, Matrix]:
        links = np.zeros((len(self.stops), len(self.stops)))
        for stop, targets in self.model.routing.links.items():
            for target, probability in targets:
                links[self.index[stop], self.index[target]] += float(probability)
        if not self.forks:
            return links, links
        moves, joins = links.copy(), self.stops_of(Join)
        moves[:, joins] = 0
        for fork in self.forks:
            name, job_class = self.stops[fork]
            moves[fork, self.index[getattr(self.model.stations[name], "join", ""), job_class]] = 1
        offered = self.model.offered_rates()
        rates = np.array([offered.get(stop, 0.0) for stop in self.stops])
        stays = self.laws[:, 0] / np.maximum(1 - self.loads(rates), 0.05)[self.desk_of]
        links[:, joins] *= np.square(np.append(stays, np.full(len(links) - self.served, stays.mean())))[:, None]
        rates += self.visits.sum(axis=0)
        links[:, joins] *= rates[joins] / (rates @ links[:, joins])
        return links, moves

    def loads(self, rates: Vector) -> Vector:
        """By desk, with these rates at the stops."""
        return np.bincount(self.desk_of, rates[: self.served] * self.laws[:, 0]) / self.speeds

    @lazy
    def forks(self) -> list[int]:
        return self.stops_of(Fork)

    def stops_of(self, kind: type) -> list[int]:
        """The stops at stations of one kind that only routes."""
        routing = range(self.served, len(self.stops))
        return [row for row in routing if isinstance(self.model.stations[self.stops[row][0]], kind)]

    @lazy
    def laws(self) -> Matrix:
        """The `Moments` of the service at each serving stop."""
        known: dict[int, Moments] = {}
        services = [desk.station.service_of(job_class) for desk in self.desks for job_class in desk.classes]
        for service in services:
            if id(service) not in known:
                known[id(service)] = moments_of(service)
        return np.array([known[id(service)] for service in services])

    def open_rates(self, passing: Vector, only: Origin | None = None) -> Vector:
        """The open jobs offered to each stop, if these fractions go on from it."""
        rates = np.zeros(len(self.stops))
        entering = self.entering if only is None else self.entering * (np.arange(len(rates)) == only.stop)
        if self.origins:
            kept = np.flatnonzero(~self.visits.any(axis=0))
            moves = (passing[:, None] * self._moves)[kept][:, kept]
            rates[kept] = DOUBLE.solve_left(entering[kept], np.eye(len(kept)) - moves)
        return rates


class Traffic:
    """The `rates` offered to the stops and the fractions `passing` on.

    `waits` holds each desk's mean wait in the round before; it is NaN where a desk waits as an unlimited queue would.
    """

    def __init__(self, layout: Layout, rates: Vector, passing: Vector, waits: Vector | None = None) -> None:
        self.layout, self.rates, self.passing = layout, rates, passing
        self.waits = np.full(len(layout.desks), np.nan) if waits is None else waits
        self.totals = layout.members @ rates
        self.shares = rates[: layout.served] / self.totals[layout.desk_of]
        self.laws = [
            pooled(self.shares[desk.stops], layout.laws[desk.stops])
            if len(desk.classes) > 1
            else Moments(*layout.laws[desk.stops.start].tolist())
            for desk in layout.desks
        ]
        self.means, self.scvs, self.skews = np.array(self.laws).T
        self.offered = self.totals * self.means / layout.speeds
        self.loads = layout.loads(rates * passing)

    @lazy
    def onward(self) -> Matrix:
        """The rates from each desk to each serving stop, through whatever only routes."""
        layout, served = self.layout, self.layout.served
        links = layout.links[:served, :served]
        if served < len(layout.stops):
            inner = np.eye(len(layout.stops) - served) - layout.links[served:, served:]
            links = links + layout.links[:served, served:] @ DOUBLE.solve(inner, layout.links[served:, :served])
        members = layout.members[:, :served]
        return (members * (self.rates * self.passing)[:served]) @ links
