"""Where the jobs of a network can go, checked once, and the traffic equations."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

from sojourn.errors import ModelError, unknown
from sojourn.model.network_parts import Fork, JobClass, Join, Node, RoundRobin, Route, Station
from sojourn.model.values import SLACK, Written
from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.traffic import Links, mean_visits

Stop: TypeAlias = tuple[str, str]
"""A station and the class that a job has there."""

MAX_STOPS = 10_000
MAX_FORK_DEPTH = 50
_DEALERS = (Fork, RoundRobin)  # their routes take no probability


def _closure(start: Iterable[Stop], neighbours: Mapping[Stop, Iterable[Stop]]) -> dict[Stop, None]:
    seen = dict.fromkeys(start)
    pending = list(seen)
    for stop in pending:
        for other in neighbours.get(stop, ()):
            if other not in seen:
                seen[other] = None
                pending.append(other)
    return seen


def _where(stop: Stop) -> str:
    return f"class {stop[1]!r} out of station {stop[0]!r}"


def _over_one_denominator(chances: Iterable[Written]) -> tuple[list[int], int]:
    """The numbers that they spell. Whole numbers add up many times faster than fractions."""
    ratios = [(Decimal(repr(chance)) if type(chance) is float else chance).as_integer_ratio() for chance in chances]
    common = math.lcm(*[below for _, below in ratios])
    return [above * (common // below) for above, below in ratios], common


class Routing:
    """The graph of the stops that jobs reach.

    `links[stop]` lists (next stop, probability) in the order written: each is 1 at a fork, and an equal share at
    a round robin. `leaving[stop]` is the probability of leaving the network. Probabilities are as written, so read
    them with `arith.number`. `visitors[station]` are the classes that come there, `reach[origin]` the stops of an
    origin's jobs, and `chains` groups the closed origins whose jobs mix. `routers` are the kinds of the stations
    that jobs reach and that only route.
    """

    def __init__(self, classes: Mapping[str, JobClass], stations: Mapping[str, Node], routes: Sequence[Route]) -> None:
        self.classes, self.stations = classes, stations
        self._check_names()
        written = self._written(routes)
        shares = {stop: self._shares(stop, *links) for stop, links in written.items()}
        self._next = {stop: targets for stop, (targets, _) in written.items()}
        self.entries = {
            name: (str(c.entry), name) for name, c in classes.items() if c.arrival is not None or c.population
        }
        if not self.entries:
            raise ModelError("no class has an arrival or a population", "classes")
        self.reach: dict[str, dict[Stop, None]] = {}
        stops: dict[Stop, None] = {}
        for origin, entry in self.entries.items():
            self.reach[origin] = _closure([entry], self._next)
            stops |= self.reach[origin]
        if len(stops) > MAX_STOPS:
            raise ModelError(
                f"jobs reach {len(stops):,} pairs of station and class, and the limit is {MAX_STOPS:,}; merge some",
                "routes",
            )
        self.links: dict[Stop, list[tuple[Stop, Written]]] = {}
        self.leaving: dict[Stop, Written] = {}
        self.routers: set[type] = set()
        by_class: dict[str, list[str]] = {name: [] for name in classes}
        for stop in stops:
            self.links[stop], self.leaving[stop] = shares.get(stop) or ([], 1)
            by_class[stop[1]].append(stop[0])
            if not isinstance(stations[stop[0]], Station):
                self.routers.add(type(stations[stop[0]]))
        self.visitors: dict[str, tuple[str, ...]] = dict.fromkeys(stations, ())
        for job_class, visited in by_class.items():
            for station in visited:
                self.visitors[station] += (job_class,)
        self.switches_class = not self._switching.isdisjoint(stops)
        self._find_chains()
        self._check_paths()
        self._check_forks()

    def _check_names(self) -> None:
        for name, job_class in self.classes.items():
            if job_class.entry is not None and job_class.entry not in self.stations:
                raise unknown("station", job_class.entry, self.stations, f"classes.{name}.entry")
        for name, station in self.stations.items():
            if isinstance(station, Fork) and not isinstance(self.stations.get(station.join), Join):
                joins = [other for other, node in self.stations.items() if isinstance(node, Join)]
                raise unknown("join station", station.join, joins, f"stations.{name}.join")

    def _written(self, routes: Sequence[Route]) -> dict[Stop, tuple[list[Stop], list[Written]]]:
        """By stop, the targets of its routes and their probabilities."""
        classes, stations = self.classes, self.stations
        written: dict[Stop, tuple[list[Stop], list[Written]]] = {}
        self._switching: set[Stop] = set()
        for index, route in enumerate(routes):
            job_class, source, target = route.job_class, route.source, route.target
            becomes = route.becomes or job_class
            if not (job_class in classes and source in stations and target in stations and becomes in classes):
                raise self._misnamed(route, index)
            if route.probability != 1 and isinstance(stations[source], _DEALERS):
                kind = stations[source].kind
                raise ModelError(f"routes out of the {kind} {source!r} take no probability", f"routes[{index}]")
            if route.probability:
                targets, chances = written.setdefault((source, job_class), ([], []))
                targets.append((target, becomes))
                chances.append(route.probability)
                if becomes != job_class:
                    self._switching.add((source, job_class))
        return written

    def _misnamed(self, route: Route, index: int) -> ModelError:
        for key in ("job_class", "source", "target", "becomes"):
            what, known = ("station", self.stations) if key in ("source", "target") else ("class", self.classes)
            if getattr(route, key) not in known:
                break
        return unknown(what, getattr(route, key), known, f"routes[{index}].{key}")

    def _shares(
        self, stop: Stop, targets: list[Stop], chances: list[Written]
    ) -> tuple[list[tuple[Stop, Written]], Written]:
        """The links with their probabilities, and the probability of leaving."""
        leaving: Written = 0
        if isinstance(self.stations[stop[0]], RoundRobin) and len(targets) > 1:
            chances = [Fraction(1, len(targets))] * len(targets)
        elif chances != [1] and not isinstance(self.stations[stop[0]], Fork):
            parts, whole = _over_one_denominator(chances)
            total = sum(parts)
            if total / whole > 1 + SLACK:
                raise ModelError(f"the routes of {_where(stop)} sum to {total / whole:.12g}, above 1", "routes")
            if total / whole < 1 - SLACK:
                leaving = Fraction(whole - total, whole)
            elif total != whole:
                chances = [Fraction(part, total) for part in parts]
        return list(zip(targets, chances, strict=True)), leaving

    def _find_chains(self) -> None:
        closed = [origin for origin in self.entries if self.classes[origin].population]
        self.chains: list[tuple[str, ...]] = []
        self.closed_stops: frozenset[Stop] = frozenset().union(*map(self.reach.__getitem__, closed))
        for origin in closed:
            chain = tuple([other for other in closed if self.entries[other] in self.reach[origin]])
            if chain not in self.chains:
                self.chains.append(chain)

    def _check_paths(self) -> None:
        previous: dict[Stop, list[Stop]] = {}
        exits = []
        for stop, links in self.links.items():
            if not links and isinstance(self.stations[stop[0]], _DEALERS):
                raise ModelError(f"there is no route for {_where(stop)}", "routes")
            if self.leaving[stop]:
                exits.append(stop)
            for target, _ in links:
                previous.setdefault(target, []).append(stop)
        can_leave = _closure(exits, previous)
        for origin, reach in self.reach.items():
            if self.classes[origin].population:
                self._check_cycle(origin, previous)
            elif not reach.keys() <= can_leave.keys():
                station, job_class = next(stop for stop in reach if stop not in can_leave)
                raise ModelError(
                    f"open jobs of class {job_class!r} can never leave once at station {station!r}", "routes"
                )

    def _check_cycle(self, origin: str, previous: Mapping[Stop, list[Stop]]) -> None:
        reach, returns = self.reach[origin], _closure([self.entries[origin]], previous)
        for stop in filter(self.leaving.get, reach):
            total = float(1 - self.leaving[stop])
            raise ModelError(
                f"closed jobs can leave: the routes of {_where(stop)} sum to {total:.12g}, not 1", "routes"
            )
        for stop in reach:
            if stop not in returns:
                raise ModelError(f"no route leads {_where(stop)} back to the entry of class {origin!r}", "routes")
        if self.routers and not any(isinstance(self.stations[station], Station) for station, _ in reach):
            raise ModelError(f"the closed class {origin!r} never comes to a station that serves", "routes")

    def _check_forks(self) -> None:
        self.inside_forks: set[Stop] = set()
        """The stops that tasks visit between a fork and its join."""
        if Fork in self.routers or Join in self.routers:
            self._checked: set[Stop] = set()
            self._walk(list(self.entries.values()), ())

    def _walk(self, pending: list[Stop], forks: tuple[Stop, ...]) -> None:
        """Follows whole jobs, or the tasks of the innermost of `forks`, stepping over the forks that they meet."""
        seen = set(pending)
        arrived = [(stop, False) for stop in pending]
        for stop, has_joined in arrived:
            node = self.stations[stop[0]]
            if isinstance(node, Join) and not has_joined:
                if not forks or stop != self._join_of(forks[-1]):
                    rule = "without coming from its fork, or in another class than they forked in"
                    raise ModelError(f"jobs of class {stop[1]!r} reach the join {stop[0]!r} {rule}", "routes")
                continue
            if forks:
                self.inside_forks.add(stop)
                if self.leaving[stop]:
                    raise ModelError(
                        f"tasks of the fork {forks[-1][0]!r} can miss their join: see {_where(stop)}", "routes"
                    )
            if isinstance(node, Fork):
                if stop in forks or len(forks) >= MAX_FORK_DEPTH:
                    raise ModelError(
                        f"tasks come to the fork {stop[0]!r} again, or forks nest over {MAX_FORK_DEPTH} deep", "routes"
                    )
                if stop not in self._checked:
                    self._walk(self._next[stop], (*forks, stop))
                    self._checked.add(stop)
                if self._join_of(stop) not in self.links:
                    raise ModelError(f"the tasks of the fork {stop[0]!r} never reach its join", "routes")
                arrived.append((self._join_of(stop), True))
                continue
            fresh = [target for target in dict.fromkeys(self._next.get(stop, ())) if target not in seen]
            seen.update(fresh)
            arrived += [(target, False) for target in fresh]

    def _join_of(self, fork: Stop) -> Stop:
        return getattr(self.stations[fork[0]], "join", ""), fork[1]

    def is_closed(self, station: str) -> bool:
        """Whether no open job comes to a station."""
        return self.closed_stops.issuperset([(station, job_class) for job_class in self.visitors[station]])

    def most_closed_jobs(self, station: str) -> float:
        """A bound on the closed jobs at a station; infinite inside a fork, where one job has several tasks."""
        stops = [(station, job_class) for job_class in self.visitors[station]]
        if self.inside_forks and self.inside_forks.intersection(stops, self.closed_stops):
            return math.inf
        most = 0
        for origin, reach in self.reach.items():
            if not reach.keys().isdisjoint(stops):
                most += self.classes[origin].population or 0
        return most

    def flows(
        self, inflow: Mapping[Stop, Number], arith: Arith, *, ends: Collection[Stop] = (), cut: Stop | None = None
    ) -> dict[Stop, Number]:
        """The flow through each stop. Jobs vanish after the stops in `ends`, and on their way into `cut`."""
        stops = _closure(inflow, self._next)
        index = dict(zip(stops, range(len(stops)), strict=True))
        links, exits = self.numbered(index, arith), [arith.number(self.leaving[stop]) for stop in stops]
        if Fork in self.routers:
            self._skip_tasks(index, links, exits, arith.number(int(self.inside_forks.isdisjoint(ends))))
        for stop in filter(index.__contains__, ends):
            links[index[stop]], exits[index[stop]] = {}, arith.one
        if cut:
            exits = [chance + onward.pop(index[cut], 0) for chance, onward in zip(exits, links, strict=True)]
        start = [inflow.get(stop, arith.zero) for stop in stops]
        return dict(zip(stops, mean_visits(start, links, exits, arith), strict=True))

    def numbered(self, index: Mapping[Stop, int], arith: Arith) -> Links:
        """The links of these stops, which lead to no other, by their numbers."""
        links: Links = []
        for stop in index:
            onward: dict[int, Number] = {}
            links.append(onward)
            for target, probability in self.links[stop]:
                column = index[target]
                onward[column] = onward.get(column, 0) + arith.number(probability)
        return links

    def _skip_tasks(self, index: Mapping[Stop, int], links: Links, exits: list[Number], joining: Number) -> None:
        """A join passes on one job for each that forked, so it is fed by its fork and not by the tasks."""
        joins = {row for stop, row in index.items() if isinstance(self.stations[stop[0]], Join)}
        for stop, row in index.items():
            exits[row] += sum(links[row].pop(join) for join in joins.intersection(links[row]))
            if isinstance(self.stations[stop[0]], Fork):
                links[row][index[self._join_of(stop)]] = joining
                exits[row] = 1 - sum(links[row].values())

    def visits(self, arith: Arith) -> dict[str, dict[Stop, Number]]:
        found = {}
        for origin, entry in self.entries.items():
            is_closed = bool(self.classes[origin].population)
            found[origin] = flows = self.flows({entry: arith.one}, arith, cut=entry if is_closed else None)
            if is_closed and self.switches_class:
                at_entry = sum(flow for stop, flow in flows.items() if stop[0] == entry[0])
                found[origin] = {stop: flow / at_entry for stop, flow in flows.items()}
        return found
