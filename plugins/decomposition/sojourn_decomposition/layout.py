"""A network as arrays over its stops, and the traffic that it carries in one round of the fixed point."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sojourn.model import Fork, Join, Network, Source, Station
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.traffic import as_matrix
from sojourn_decomposition.bursts import Moments, moments_of, pooled
from sojourn_decomposition.desks import Desk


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
    The layout `has_classes` if some desk serves several, and `sheds` if some desk does.
    """

    def __init__(self, model: Network) -> None:
        self.model, routing = model, model.routing
        self.desks: list[Desk] = []
        self.stops: list[tuple[str, str]] = []
        for name, station in model.queues.items():
            if classes := routing.visitors[name]:
                if station.capacity:
                    station = _for_open_jobs(station, [c for c in classes if (name, c) not in routing.closed_stops])
                self.desks.append(Desk(name, station, classes, len(self.stops)))
                self.stops += [(name, job_class) for job_class in classes]
        self.served = len(self.stops)
        self.has_classes, self.sheds = self.served > len(self.desks), any(desk.sheds for desk in self.desks)
        self.stops += [stop for stop in routing.links if stop[0] not in model.queues]
        self.index = {stop: row for row, stop in enumerate(self.stops)}
        self.desk_of = np.array([row for row, desk in enumerate(self.desks) for _ in desk.classes])
        self.members = np.zeros((len(self.desks), len(self.stops)))
        self.members[:, : self.served] = DOUBLE.eye(len(self.desks)).take(self.desk_of, 1)
        self.origins = [
            Origin(name, self.index[routing.entries[name]], model.arrival_of(name)) for name in model.open_classes
        ]
        self.entering = np.zeros(len(self.stops))
        for origin in self.origins:
            self.entering[origin.stop] = origin.arrival.rate
        visits = [self._by_stop(model.visits(DOUBLE)[chain[0]]) for chain in routing.chains]
        self.visits = np.array(visits).reshape(-1, len(self.stops))
        self.offered = self._by_stop(model.offered_rates())
        """The open jobs at each stop if none is shed."""
        self.populations = np.array(model.chain_populations)
        self.speeds = np.array([desk.speed for desk in self.desks])
        self.is_delay = np.isinf(self.speeds)
        self.makes_wait = np.array([desk.station.makes_wait for desk in self.desks])
        self.forks = self.stops_of(Fork)
        self.links, self._moves = self._routes()

    def _by_stop(self, amounts: Mapping[tuple[str, str], float]) -> Vector:
        return np.array([amounts.get(stop, 0.0) for stop in self.stops])

    def _routes(self) -> tuple[Matrix, Matrix]:
        links = as_matrix(self.model.routing.numbered(self.index, DOUBLE), DOUBLE)
        if not self.forks:
            return links, links
        moves, joins = links.copy(), self.stops_of(Join)
        moves[:, joins] = 0
        for fork in self.forks:
            name, job_class = self.stops[fork]
            moves[fork, self.index[getattr(self.model.stations[name], "join", ""), job_class]] = 1
        stays = self.laws[:, 0] / np.maximum(1 - self.loads(self.offered), 0.05)[self.desk_of]
        links[:, joins] *= np.square(np.append(stays, np.full(len(links) - self.served, stays.mean())))[:, None]
        rates = self.offered + self.visits.sum(axis=0)
        links[:, joins] *= rates[joins] / (rates @ links[:, joins])
        return links, moves

    def loads(self, rates: Vector) -> Vector:
        """By desk, with these rates at the stops."""
        return np.bincount(self.desk_of, rates[: self.served] * self.laws[:, 0]) / self.speeds

    def stops_of(self, kind: type) -> list[int]:
        """The stops at stations of one kind that only routes."""
        stations = self.model.stations
        return [row for row in range(self.served, len(self.stops)) if isinstance(stations[self.stops[row][0]], kind)]

    @lazy
    def moments(self) -> list[Moments]:
        """Of the service at each serving stop."""
        services = [service for desk in self.desks for service in desk.services]
        distinct = {id(service): service for service in services}
        known = {key: moments_of(service) for key, service in distinct.items()}
        return [known[id(service)] for service in services]

    @lazy
    def laws(self) -> Matrix:
        """The `moments` as rows."""
        return np.array(list(zip(*self.moments, strict=True))).T

    def open_rates(self, passing: Vector, only: Origin | None = None) -> Vector:
        """The open jobs offered to each stop, if these fractions go on from it."""
        if only is None and not self.sheds:
            return self.offered
        rates = np.zeros(len(self.stops))
        entering = self.entering if only is None else self.entering * (np.arange(len(rates)) == only.stop)
        if self.origins:
            kept = np.flatnonzero(~self.visits.any(axis=0))
            moves = (passing[:, None] * self._moves)[kept][:, kept]
            rates[kept] = DOUBLE.solve_left(entering[kept], np.eye(len(kept)) - moves)
        return rates


class Traffic:
    """The `rates` offered to the stops, the fractions `passing` on, and so the rates `carried`.

    `waits` holds each desk's mean wait in the round before; it is NaN where a desk waits as an unlimited queue would,
    and None if all do.
    """

    def __init__(self, layout: Layout, rates: Vector, passing: Vector, waits: Vector | None = None) -> None:
        self.layout, self.rates, self.passing, self.waits = layout, rates, passing, waits
        self.carried, self.totals = rates * passing, layout.members.dot(rates)
        self.shares = rates[: layout.served] / self.totals[layout.desk_of]
        self.laws, table = layout.moments, layout.laws.T
        if layout.has_classes:
            shares = self.shares.tolist()
            self.laws = [pooled(shares[desk.stops], layout.moments[desk.stops]) for desk in layout.desks]
            table = np.array(list(zip(*self.laws, strict=True)))
        self.means, self.scvs, self.skews = table
        self.loads = layout.loads(self.carried)

    @lazy
    def onward(self) -> Matrix:
        """The rates from each desk to each serving stop, through whatever only routes."""
        layout, served = self.layout, self.layout.served
        links = layout.links[:served, :served]
        if served < len(layout.stops):
            inner = np.eye(len(layout.stops) - served) - layout.links[served:, served:]
            links = links + layout.links[:served, served:] @ DOUBLE.solve(inner, layout.links[served:, :served])
        members = layout.members[:, :served]
        return (members * self.carried[:served]).dot(links)
