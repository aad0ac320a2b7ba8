"""Every kind of model as one graph of stops."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from sojourn.model import Chain, Exponential, Fork, ForkJoin, Join, Model, Network, Queue, Source, Station
from sojourn.model.routing import Stop

Place: TypeAlias = tuple[str | None, str | None]
"""A station and a class, where None means all."""

QUEUE = "the queue"


class Origin(NamedTuple):
    name: str
    entry: Stop
    population: int
    rate: float


class Plan(NamedTuple):
    """`feeds` are the arrival streams, each with the index of its first origin."""

    nodes: Mapping[str, Any]
    links: Mapping[Stop, Sequence[tuple[Stop, float]]]
    closed_exits: frozenset[Stop]
    """The stops that nobody leaves the network from."""
    origins: Sequence[Origin]
    feeds: Sequence[tuple[Source | Chain, int]]
    time: str
    is_network: bool
    """Whether the whole differs from its one station."""
    hides_stations: bool = False
    """A fork-join queue is read as a whole: its branches have no names, and its tasks are not counted."""


def plan_of(model: Model) -> Plan:
    if isinstance(model, Chain):
        stop, unused = (QUEUE, "job"), Station(service=Exponential(rate=1))
        return Plan(
            {QUEUE: unused}, {stop: []}, frozenset(), [Origin("job", stop, 0, 1)], [(model, 0)], model.time, False
        )
    if isinstance(model, Network):
        return _network(model)
    assert isinstance(model, Queue | ForkJoin)
    queue = model.branch if isinstance(model, ForkJoin) else model
    names, entry = queue.class_names, QUEUE if queue is model else "fork"
    origins = [Origin(name, (entry, name), 0, rate) for name, rate in zip(names, queue.arrival_rates(), strict=True)]
    feeds = [(source, index) for index, source in enumerate(queue.sources)]
    if not isinstance(model, ForkJoin):
        return Plan(
            {QUEUE: queue}, {(QUEUE, name): [] for name in names}, frozenset(), origins, feeds, queue.time, False
        )
    branches = [f"branch {number}" for number in range(1, model.branches + 1)]
    links = {("fork", name): [((branch, name), 1.0) for branch in branches] for name in names}
    links |= {(branch, name): [(("join", name), 1.0)] for branch in branches for name in names}
    nodes = {"fork": Fork("join"), "join": Join(), **dict.fromkeys(branches, queue)}
    exits: dict[Stop, list[tuple[Stop, float]]] = {("join", name): [] for name in names}
    return Plan(nodes, links | exits, frozenset(links), origins, feeds, queue.time, True, hides_stations=True)


def _network(network: Network) -> Plan:
    routing = network.routing
    origins, feeds = [], []
    for index, (name, entry) in enumerate(routing.entries.items()):
        population = network.classes[name].population or 0
        origins.append(Origin(name, entry, population, 0.0 if population else network.arrival_of(name).rate))
        if not population:
            feeds.append((network.arrival_of(name), index))
    links = {stop: [(target, float(chance)) for target, chance in onward] for stop, onward in routing.links.items()}
    closed_exits = frozenset(stop for stop, chance in routing.leaving.items() if not chance)
    return Plan(network.stations, links, closed_exits, origins, feeds, network.time, True)
