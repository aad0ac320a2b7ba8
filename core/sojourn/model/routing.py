"""Where the jobs of a network can go, checked once, and the traffic equations."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import TypeAlias

from sojourn.errors import ModelError, unknown
from sojourn.model.network_parts import Fork, JobClass, Join, Node, RoundRobin, Route, Station
from sojourn.model.values import SLACK, Written, exact
from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.linalg import occupancy

Stop: TypeAlias = tuple[str, str]
"""A station and the class that a job has there."""

MAX_STOPS = 10_000
MAX_FORK_DEPTH = 50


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


class Routing:
    """The graph of the stops that jobs reach.

    `links[stop]` lists (next stop, probability) in the order written: each is 1 at a fork, and an equal share at
    a round robin. `leaving[stop]` is the probability of leaving the network. Probabilities are as written, so read
    them with `arith.number`. `visitors[station]` are the classes that come there, `reach[origin]` the stops of an
    origin's jobs, and `chains` groups the closed origins whose jobs mix.
    """

    def __init__(self, classes: Mapping[str, JobClass], stations: Mapping[str, Node], routes: Sequence[Route]) -> None:
        self.classes, self.stations = classes, stations
        self._check_names(routes)
        written: dict[Stop, list[tuple[Stop, Written]]] = {}
        for index, route in enumerate(routes):
            if isinstance(stations[route.source], Fork | RoundRobin) and route.probability != 1:
                kind = stations[route.source].kind
                raise ModelError(f"routes out of the {kind} {route.source!r} take no probability", f"routes[{index}]")
            if route.probability:
                target = (route.target, route.becomes or route.job_class)
                written.setdefault((route.source, route.job_class), []).append((target, route.probability))
        shares = {stop: self._shares(stop, links) for stop, links in written.items()}
        self._next = {stop: [target for target, _ in links] for stop, links in written.items()}
        self.entries = {
            name: (str(c.entry), name) for name, c in classes.items() if c.arrival is not None or c.population
        }
        if not self.entries:
            raise ModelError("no class has an arrival or a population", "classes")
        self.reach = {origin: _closure([entry], self._next) for origin, entry in self.entries.items()}
        stops = {stop: None for reach in self.reach.values() for stop in reach}
        if len(stops) > MAX_STOPS:
            raise ModelError(
                f"jobs reach {len(stops):,} pairs of station and class, and the limit is {MAX_STOPS:,}; merge some",
                "routes",
            )
        self.links = {stop: shares[stop][0] if stop in shares else [] for stop in stops}
        self.leaving = {stop: shares[stop][1] if stop in shares else 1 for stop in stops}
        self.visitors: dict[str, tuple[str, ...]] = dict.fromkeys(stations, ())
        rank = {name: index for index, name in enumerate(classes)}
        for station, job_class in sorted(stops, key=lambda stop: rank[stop[1]]):
            self.visitors[station] += (job_class,)
        closed = [origin for origin in self.entries if classes[origin].population]
        self.closed_stops = frozenset(stop for origin in closed for stop in self.reach[origin])
        self.chains = list(
            dict.fromkeys(tuple(o for o in closed if self.entries[o] in self.reach[origin]) for origin in closed)
        )
        self.switches_class = any(target[1] != stop[1] for stop, links in self.links.items() for target, _ in links)
        self._check_paths()
        self._check_forks()

    def _check_names(self, routes: Sequence[Route]) -> None:
        for name, job_class in self.classes.items():
            if job_class.entry is not None and job_class.entry not in self.stations:
                raise unknown("station", job_class.entry, self.stations, f"classes.{name}.entry")
        joins = [name for name, station in self.stations.items() if isinstance(station, Join)]
        for name, station in self.stations.items():
            if isinstance(station, Fork) and station.join not in joins:
                raise unknown("join station", station.join, joins, f"stations.{name}.join")
        for index, route in enumerate(routes):
            for key in ("job_class", "source", "target", "becomes"):
                what, known = ("station", self.stations) if key in ("source", "target") else ("class", self.classes)
                if (name := getattr(route, key)) is not None and name not in known:
                    raise unknown(what, name, known, f"routes[{index}].{key}")

    def _shares(self, stop: Stop, links: list[tuple[Stop, Written]]) -> tuple[list[tuple[Stop, Written]], Written]:
        """The links with their probabilities, and the probability of leaving."""
        if isinstance(self.stations[stop[0]], Fork) or (len(links) == 1 and links[0][1] == 1):
            return links, 0
        if isinstance(self.stations[stop[0]], RoundRobin):
            return [(target, Fraction(1, len(links))) for target, _ in links], 0
        total = sum(exact(probability) for _, probability in links)
        if total > 1 + SLACK:
            raise ModelError(f"the routes of {_where(stop)} sum to {float(total):.12g}, above 1", "routes")
        if total != 1 and total >= 1 - SLACK:
            return [(target, exact(probability) / total) for target, probability in links], 0
        return links, 1 - total

    def _check_paths(self) -> None:
        previous: dict[Stop, list[Stop]] = {}
        for stop, links in self.links.items():
            if not links and isinstance(self.stations[stop[0]], Fork | RoundRobin):
                raise ModelError(f"there is no route for {_where(stop)}", "routes")
            for target, _ in links:
                previous.setdefault(target, []).append(stop)
        can_leave = _closure((stop for stop, chance in self.leaving.items() if chance), previous)
        for origin, reach in self.reach.items():
            if not self.classes[origin].population:
                for station, job_class in (stop for stop in reach if stop not in can_leave):
                    raise ModelError(
                        f"open jobs of class {job_class!r} can never leave once at station {station!r}", "routes"
                    )
                continue
            for stop in (stop for stop in reach if self.leaving[stop]):
                total = float(1 - self.leaving[stop])
                raise ModelError(
                    f"closed jobs can leave: the routes of {_where(stop)} sum to {total:.12g}, not 1", "routes"
                )
            returns = _closure([self.entries[origin]], previous)
            for stop in (stop for stop in reach if stop not in returns):
                raise ModelError(f"no route leads {_where(stop)} back to the entry of class {origin!r}", "routes")
            if not any(isinstance(self.stations[station], Station) for station, _ in reach):
                raise ModelError(f"the closed class {origin!r} never comes to a station that serves", "routes")

    def _check_forks(self) -> None:
        self.inside_forks: set[Stop] = set()
        """The stops that tasks visit between a fork and its join."""
        if any(isinstance(self.stations[station], Fork | Join) for station, _ in self.links):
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

    def most_closed_jobs(self, station: str) -> float:
        """A bound on the closed jobs at a station; infinite inside a fork, where one job has several tasks."""
        stops = [(station, job_class) for job_class in self.visitors[station]]
        if any(stop in self.inside_forks and stop in self.closed_stops for stop in stops):
            return float("inf")
        visiting = (origin for origin, reach in self.reach.items() if any(stop in reach for stop in stops))
        return sum(self.classes[origin].population or 0 for origin in visiting)

    def flows(
        self, inflow: Mapping[Stop, Number], arith: Arith, *, ends: Collection[Stop] = (), cut: Stop | None = None
    ) -> dict[Stop, Number]:
        """The flow through each stop. Jobs vanish after the stops in `ends`, and on their way into `cut`."""
        index = {stop: position for position, stop in enumerate(_closure(inflow, self._next))}
        moves, exits, has_forks = arith.zeros((len(index), len(index))), arith.zeros(len(index)), False
        for stop, row in index.items():
            exits[row] = arith.number(1 if stop in ends else self.leaving[stop])
            # A join passes on one job for each that forked, so it is fed by its fork and not by the tasks.
            links = [
                link
                for link in self.links[stop]
                if stop not in ends and not isinstance(self.stations[link[0][0]], Join)
            ]
            if isinstance(self.stations[stop[0]], Fork):
                has_forks = True
                if self.inside_forks.isdisjoint(ends):
                    links.append((self._join_of(stop), 1))
            for target, probability in links:
                if target == cut:
                    exits[row] += arith.number(probability)
                else:
                    moves[row, index[target]] += arith.number(probability)
        start = arith.array([inflow.get(stop, 0) for stop in index])
        flows = (
            arith.solve_left(start, arith.eye(len(index)) - moves)
            if has_forks
            else start @ occupancy(moves, exits, arith)
        )
        return dict(zip(index, flows.tolist(), strict=True))

    def visits(self, arith: Arith) -> dict[str, dict[Stop, Number]]:
        found = {}
        for origin, entry in self.entries.items():
            is_closed = bool(self.classes[origin].population)
            flows = self.flows({entry: arith.one}, arith, cut=entry if is_closed else None)
            at_entry = sum(flow for stop, flow in flows.items() if stop[0] == entry[0]) if is_closed else 1
            found[origin] = {stop: flow / at_entry for stop, flow in flows.items()}
        return found
