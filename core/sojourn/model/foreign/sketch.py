"""The network as LINE and JMT draw it, with sources, sinks and class switches, and its translation into ours."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from attrs import Factory, define

from sojourn.errors import ModelError
from sojourn.model import Feature, Fork, JobClass, Join, Network, RoundRobin, Route, Router, Station, values
from sojourn.model.routing import Stop

IMMEDIATE = "immediate"
Links = list[tuple[Stop, Fraction]]
_MAX_HOPS = 100


def unsupported(feature: str, place: str = "") -> ModelError:
    return ModelError(f"Sojourn cannot express {feature}", place)


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Names the place of a fault, and reports a part that is missing or of the wrong type as one."""
    try:
        yield
    except ModelError as error:
        raise error.within(place) from None
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        cause = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
        raise ModelError(cause, place) from None


def chance(value: Any) -> Fraction:
    return values.exact(values.non_negative(value))


@define
class Node:
    """`role` is source, sink, station, router, fork or join. `service` holds a source's arrivals too."""

    role: str
    service: dict[str, Any] = Factory(dict)
    keys: dict[str, Any] = Factory(dict)
    switches: dict[str, dict[str, Fraction]] | None = None
    when_full: dict[str, str] = Factory(dict)
    """By class: drop, block, retry, or what else the file says."""


@define
class Sketch:
    """`links` are the routes after any class switch at the node. A lower rank is a higher priority."""

    nodes: dict[str, Node] = Factory(dict)
    ranks: dict[str, float] = Factory(dict)
    populations: dict[str, tuple[str, Any]] = Factory(dict)
    links: dict[Stop, Links] = Factory(dict)
    in_turn: set[Stop] = Factory(set)
    refusals: dict[Stop, str] = Factory(dict)
    """What cannot be expressed at a stop, which matters only if jobs come there."""

    def network(self) -> Network:
        return _Translation(self).network()


class _Translation:
    """Follows the jobs from their entries. Nodes that take no time vanish, unless a choice has to be made there."""

    def __init__(self, sketch: Sketch) -> None:
        self.sketch = sketch
        self.extra: dict[str, Router | RoundRobin] = {}
        self.routes: dict[Stop, Links] = {}
        self.pending: dict[Stop, Stop] = {}  # our stop, and the sketch's whose routes it takes

    def _node(self, stop: Stop) -> Node:
        if stop[0] not in self.sketch.nodes or stop[1] not in self.sketch.ranks:
            raise ModelError(f"a route names the unknown node or class {stop!r}")
        if stop in self.sketch.refusals:
            raise unsupported(self.sketch.refusals[stop], stop[0])
        return self.sketch.nodes[stop[0]]

    def _takes_no_time(self, stop: Stop) -> bool:
        node = self._node(stop)
        if node.role != "station" or node.service.get(stop[1]) != IMMEDIATE:
            return node.role in ("source", "sink", "router")
        if node.keys.get("discipline") not in ("ps", "delay") and any(
            law != IMMEDIATE for law in node.service.values()
        ):
            raise unsupported("a service time of zero behind jobs that take time", stop[0])
        return True

    def _helper(self, stop: Stop, kind: type[Router | RoundRobin]) -> Stop:
        """A routing station of ours that stands for the sketch's stop."""
        name = stop[0] if self.sketch.nodes[stop[0]].role in ("source", "sink", "router") else f"{stop[0]} routing"
        while not isinstance(self.extra.get(name, kind()), kind) or (name != stop[0] and name in self.sketch.nodes):
            name += "'"
        self.extra[name] = kind()
        self.pending.setdefault((name, stop[1]), stop)
        return name, stop[1]

    def _written(self, stop: Stop) -> Links:
        node = self._node(stop)
        if node.role == "sink":
            return []
        if not self.sketch.links.get(stop):
            # LINE forgets the first source's route when a model is linked twice. With one station there is no choice.
            stations = [name for name, other in self.sketch.nodes.items() if other.role == "station"]
            if node.role == "source" and len(stations) == 1:
                return [((stations[0], stop[1]), Fraction(1))]
            raise ModelError(f"jobs of class {stop[1]!r} come here, but no route leads on", stop[0])
        return self.sketch.links[stop]

    def _leave(self, stop: Stop, hops: int = 0) -> Links:
        """Where a job goes on from a stop."""
        if stop in self.sketch.in_turn and len(self._written(stop)) > 1:
            return [(self._helper(stop, RoundRobin), Fraction(1))]
        merged: dict[Stop, Fraction] = {}
        for target, share in self._written(stop):
            for end, part in self._enter(target, hops + 1):
                merged[end] = merged.get(end, 0) + share * part
        return list(merged.items())

    def _enter(self, stop: Stop, hops: int = 0) -> Links:
        """Where a job ends up that is sent to a stop."""
        if not self._takes_no_time(stop):
            self.pending.setdefault(stop, stop)
            return [(stop, Fraction(1))]
        if hops > _MAX_HOPS:
            raise unsupported("a loop of nodes that take no time", stop[0])
        switches = self._node(stop).switches
        shares = {stop[1]: Fraction(1)} if switches is None else switches.get(stop[1], {})
        if abs(float(sum(shares.values())) - 1) > values.SLACK:
            raise ModelError(f"the switches of class {stop[1]!r} do not sum to 1", stop[0])
        return [
            (end, share * part)
            for name, share in shares.items()
            if share
            for end, part in self._leave((stop[0], name), hops)
        ]

    def _single(self, stop: Stop) -> Stop:
        """One stop for a job that is sent here, as an entry, a fork's branch and a turn of a round robin need."""
        links = self._enter(stop)
        if len(links) == 1 and links[0][1] == 1:
            return links[0][0]
        router = self._helper(stop, Router)
        self.routes[router] = links
        return router

    def _follow(self) -> None:
        while todo := [stop for stop in self.pending if stop not in self.routes]:
            for stop in todo:
                origin = self.pending[stop]
                is_fork = self.sketch.nodes[origin[0]].role == "fork"
                if is_fork and any(share != 1 for _, share in self._written(origin)):
                    raise unsupported("a fork that takes its branches by chance", stop[0])
                if is_fork or isinstance(self.extra.get(stop[0]), RoundRobin):
                    self.routes[stop] = [(self._single(target), Fraction(1)) for target, _ in self._written(origin)]
                elif stop not in self.routes:
                    self.routes[stop] = self._leave(origin)

    def _classes(self) -> dict[str, JobClass]:
        classes: dict[str, JobClass] = {}
        origins = [
            (name, entry, {"population": size}) for name, (entry, size) in self.sketch.populations.items() if size
        ]
        for source, node in self.sketch.nodes.items():
            origins += [
                (name, source, {"arrival": arrival}) for name, arrival in node.service.items() if node.role == "source"
            ]
        for name, start, keys in origins:
            if name in classes or keys.get("arrival") == IMMEDIATE:
                raise unsupported("a class with two sources, or with arrivals at no interval", name)
            entry = self._single((start, name))
            if entry[1] != name:
                self.routes[entry := self._helper((start, name), Router)] = self._enter((start, name))
            classes[name] = values.inside(name, lambda given: JobClass(**given), {"entry": entry[0], **keys})
        return classes

    def _station(self, node: Node, visiting: list[str]) -> Station:
        def for_visitors(table: Any) -> Any:
            return (
                {name: table[name] for name in visiting if name in table} or None
                if isinstance(table, Mapping)
                else table
            )

        if lacking := [name for name in visiting if name not in node.service]:
            raise ModelError(f"jobs of class {lacking[0]!r} come here, but their service is disabled")
        keys = {key: value if key == "retrial" else for_visitors(value) for key, value in node.keys.items()}
        service = for_visitors(node.service)
        ranks = [self.sketch.ranks[name] for name in visiting]
        if keys.get("discipline") in ("priority", "preemptive"):
            if len(set(ranks)) == 1:
                keys["discipline"] = "fcfs"
            elif len(set(ranks)) < len(ranks):
                raise unsupported("classes that share a priority beside others that do not")
            else:
                keys["priorities"] = sorted(visiting, key=self.sketch.ranks.__getitem__)
        station = Station(service=service[visiting[0]] if len(visiting) == 1 else service, **keys)
        for name in visiting:
            is_closed = name in self.sketch.populations
            rule = node.when_full.get(name, "waiting" if is_closed else "drop")
            if not is_closed and station.capacity_of(name) and rule != ("retry" if station.retrial else "drop"):
                raise unsupported(f"the rule {rule!r} for open jobs that find the station full")
        return station

    def network(self) -> Network:
        classes = self._classes()
        self._follow()
        stations: dict[str, Any] = {}
        for name, node in self.sketch.nodes.items():
            visiting = [job_class for job_class in self.sketch.ranks if (name, job_class) in self.routes]
            if visiting and node.role in ("station", "fork", "join"):
                with reading(name):
                    stations[name] = (
                        self._station(node, visiting) if node.role == "station" else self._junction(name, node)
                    )
        routes = [
            Route(stop[1], stop[0], target[0], share, target[1] if target[1] != stop[1] else None)
            for stop, links in self.routes.items()
            for target, share in links
        ]
        seen = {job_class for _, job_class in self.routes}
        known = {name: classes.get(name, JobClass()) for name in self.sketch.ranks if name in seen}
        network = Network(known, stations | self.extra, routes)
        for name, features in network.station_features.items():
            rules = {
                self.sketch.nodes[name].when_full.get(c)
                for c in network.routing.visitors[name]
                if c in self.sketch.populations
            }
            if Feature.BLOCKING in features and rules != {"block"}:
                raise unsupported("closed jobs that find a station full and do not block after service", name)
        return network

    def _junction(self, name: str, node: Node) -> Fork | Join:
        if node.role == "join":
            return Join()
        joins = [
            other for other, each in self.sketch.nodes.items() if each.keys.get("fork") == name
        ] or self._joins_after(name)
        if len(joins) != 1:
            raise unsupported("a fork without exactly one join")
        return Fork(joins[0])

    def _joins_after(self, fork: str) -> list[str]:
        """The joins that tasks meet at the fork's own depth."""
        pending = [(target, 0) for stop, links in self.routes.items() if stop[0] == fork for target, _ in links]
        seen, joins = {stop for stop, _ in pending}, dict[str, None]()
        for stop, depth in pending:
            role = self.sketch.nodes[stop[0]].role if stop[0] in self.sketch.nodes else ""
            if role == "join" and not depth:
                joins[stop[0]] = None
                continue
            fresh = [target for target, _ in self.routes[stop] if target not in seen]
            seen.update(fresh)
            pending += [(target, depth + (role == "fork") - (role == "join")) for target in fresh]
        return list(joins)
