"""Lays a plan out as the kernel's tables."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from sojourn.model import Chain, Fork, Join, Law, RoundRobin, Router
from sojourn.model.routing import Stop
from sojourn.model.station import Facility
from sojourn.numerics.arith import DOUBLE, Vector
from sojourn_simulate import sources
from sojourn_simulate.kernel import records
from sojourn_simulate.kernel.records import FIRST_FEED, LINK, NONE, UNLIMITED
from sojourn_simulate.levels import chain_walk
from sojourn_simulate.plan import Place, Plan
from sojourn_simulate.sources import Supply

Row = dict[str, Any]
"""The fields of one record that are not 0. An array stands for its address."""

PASSAGE: Place = ("", "")
_ROUTERS = {Fork: records.FORK, Join: records.JOIN, RoundRobin: records.ROUND_ROBIN, Router: records.ROUTER}


class Trace(NamedTuple):
    """Recorded durations by class, which stand in for the model's laws."""

    gaps: Mapping[str, Vector]
    services: Mapping[str, Vector]

    def length(self, job_class: str) -> int:
        return min((len(times[job_class]) for times in self if job_class in times), default=UNLIMITED)


class Layout:
    """The rows of every table. `tally_of` finds a place's tally; a station's only class shares the station's."""

    def __init__(self, plan: Plan, trace: Trace, *, starts_afresh: bool, initial_jobs: int) -> None:
        self.plan, self._trace, self.initial_jobs = plan, trace, initial_jobs
        self.chain = next((source for source, _ in plan.feeds if isinstance(source, Chain)), None)
        self.supplies: list[Supply] = [Supply({}, np.inf, 0)]
        self.tallies: list[Row] = [{}]
        self.tally_of: dict[Place, int] = {}
        self.place_of: list[Place] = [PASSAGE]
        self.fixtures: list[Row] = [{} for _ in range(FIRST_FEED + len(plan.feeds))]
        self.visitors: dict[str, list[str]] = {}
        for name, job_class in plan.links:
            self.visitors.setdefault(name, []).append(job_class)
        self.facilities = {n: plan.nodes[n] for n in self.visitors if isinstance(plan.nodes[n], Facility)}
        self._station_of = {name: index for index, name in enumerate(self.facilities, 1)}
        self._stop_of = {stop: index for index, stop in enumerate(plan.links)}
        self._node_of = {name: index for index, name in enumerate(plan.nodes)}
        self._shared: dict[int, tuple[Any, int]] = {}
        self._processes: dict[Stop, Row] = {}
        self.stations = [{}, *map(self._station, self.facilities)]
        self.stops = [self._stop(stop) for stop in plan.links]
        self.origins = self._origins()
        self.whole = self.tally_of[None if plan.is_network else next(iter(self.facilities)), None]
        self.passages = self._tally(PASSAGE)
        self._feeds(starts_afresh)

    def _supply(self, supply: Supply) -> int:
        self.supplies.append(supply)
        return len(self.supplies) - 1

    def _law(self, law: Law | None) -> int:
        """Draws are independent, so all stops with one law take them from one source."""
        if law is None:
            return NONE
        if id(law) not in self._shared:
            self._shared[id(law)] = law, self._supply(sources.supply(law))
        return self._shared[id(law)][1]

    def _fixtures(self, count: int = 1, **fields: int) -> int:
        self.fixtures += [fields] * count
        return len(self.fixtures) - count

    def _tally(self, place: Place, whole: int = NONE) -> int:
        self.tally_of[place] = len(self.tallies)
        self.tallies.append({"whole": whole})
        self.place_of.append(place)
        return self.tally_of[place]

    def _tallies(self, station: str | None, classes: list[str]) -> int:
        whole = self._tally((station, None))
        for job_class in classes:
            self.tally_of[station, job_class] = self._tally((station, job_class), whole) if len(classes) > 1 else whole
        return whole

    def _station(self, name: str) -> Row:
        facility, index = self.facilities[name], self._station_of[name]
        is_delay, levels = facility.discipline == "delay", len(facility.priorities or [None])
        room = facility.capacity if isinstance(facility.capacity, int) else UNLIMITED
        row = {
            "tally": self._tallies(name, self.visitors[name]),
            "servers": UNLIMITED if is_delay else facility.servers,
            "places": facility.servers if facility.makes_wait else UNLIMITED,
            "room": facility.room if facility.retrial and not is_delay else room,
            "shares": not facility.makes_wait,
            "paced": facility.discipline == "ps" or facility.speeds is not None,
            "preempts": facility.discipline == "preemptive",
            "is_delay": is_delay,
            "levels": levels,
        }
        row |= {key: self._fixtures(levels) for key in ("lines", "serving")}
        row |= {key: self._fixtures(stop=index) for key in ("blocked", "orbit_line", "heap", "waker", "retrier")}
        if facility.speeds is not None:
            row |= {"speeds": DOUBLE.array(facility.speeds).copy(), "speed_count": len(facility.speeds)}
        return row | self._copies(name, facility) | _orbit(facility, row["room"])

    def _copies(self, name: str, facility: Facility) -> Row:
        """Gives each server its own copy of each service process. Where nobody waits, one copy deals out the work."""
        visitors, runs_idle = self.visitors[name], facility.idle_service == "running"
        row: Row = {}
        for classes in [[c] for c in visitors] if isinstance(facility.service, Mapping) else [visitors]:
            service = facility.service_of(classes[0], self.plan.time)
            if isinstance(service, Law) or self._trace.services:
                continue
            supply = sources.supply(service, stationary=runs_idle and not self.initial_jobs)
            if facility.makes_wait:
                copies = [self._supply(supply) for _ in range(facility.servers)]
                fields = {"copies": copies[0]}
                row = fields | {"runs_idle": sources.forgetting(service) if runs_idle else 0}
            else:
                fields = {"service": self._supply(supply)}
            self._processes |= {(name, job_class): fields for job_class in classes}
        return row

    def _stop(self, stop: Stop) -> Row:
        name, job_class = stop
        node, onward = self.plan.nodes[name], self.plan.links[stop]
        thresholds = accumulate(chance for _, chance in onward)
        links = np.array(list(zip([self._stop_of[target] for target, _ in onward], thresholds, strict=True)), LINK)
        if stop in self.plan.closed_exits:
            links["threshold"][-1] = 1
        row = {"node": self._node_of[name], "links": links, "link_count": len(links)}
        if not isinstance(node, Facility):
            join = self._stop_of[node.join, job_class] if isinstance(node, Fork) else 0
            return row | {"kind": _ROUTERS[type(node)], "join": join}
        if job_class in self._trace.services:
            row["service"] = self._supply(sources.recorded(self._trace.services[job_class]))
        elif stop in self._processes:
            row |= self._processes[stop]
        elif not self.chain:
            row["service"] = self._law(node.service_of(job_class, self.plan.time))  # type: ignore[arg-type]
        return row | {
            "station": self._station_of[name],
            "tally": self.tally_of[stop],
            "level": node.priorities.index(job_class) if node.priorities else 0,
            "room": node.capacity_of(job_class) or UNLIMITED,
            "patience": self._law(node.patience_of(job_class, self.plan.time)),
        }

    def _origins(self) -> list[Row]:
        origins = self.plan.origins
        if self.plan.is_network:
            self._tallies(None, [origin.name for origin in origins])
        rates = np.cumsum([origin.rate for origin in origins])
        return [
            {
                "entry": self._stop_of[origin.entry],
                "tally": self.tally_of.get((None, origin.name), NONE),
                "population": origin.population,
                "threshold": rate / rates[-1] if rate else 0,
            }
            for origin, rate in zip(origins, rates, strict=True)
        ]

    def _feeds(self, starts_afresh: bool) -> None:
        stepwise = any(row.get("threshold_count", 0) > 1 for row in self.stations)
        stride = 1
        for feed, (source, origin) in reversed(list(enumerate(self.plan.feeds, FIRST_FEED))):
            name = self.plan.origins[origin].name
            if isinstance(source, Chain):
                supply = chain_walk(source, self.initial_jobs, self.initial_jobs + 1)
            elif name in self._trace.gaps:
                supply = sources.recorded(self._trace.gaps[name])
            else:
                supply = sources.supply(source, stationary=True, stepwise=stepwise)
            index = opening = self._supply(supply)
            if starts_afresh and supply.sampler and isinstance(source, Law) and source.order != 1:
                opening = self._supply(sources.residual(source))
            supply.fields.update(opening=opening, stride=stride, left=self._trace.length(name))
            self.fixtures[feed] = {"server": index, "origin": origin}
            stride *= getattr(source, "order", 1)


def _orbit(facility: Facility, room: int) -> Row:
    if not (retrial := facility.retrial):
        return {}
    thresholds = np.atleast_1d(room - 1 if retrial.threshold is None else retrial.threshold).astype(float)
    return {
        "retry_rate": float(retrial.rate),
        "retries_each": retrial.policy == "linear",
        "abandon_rate": float(retrial.abandon_rate),
        "balk": float(retrial.balk),
        "thresholds": np.append(thresholds, thresholds.max()),
        "threshold_count": len(thresholds),
    }
