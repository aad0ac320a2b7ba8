"""A queue or a network as stations and the kinds of job that come to them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from sojourn.model import Feature, Law, Network, Queue, Source
from sojourn.model.station import Facility

QUEUE = "the queue"

Kind: TypeAlias = tuple[str, str]
"""A job's origin and its current class."""
Group: TypeAlias = tuple[str, str | None]
"""A station and the class whose jobs are counted against one cut; None for all classes that nothing bounds."""


class Site(NamedTuple):
    facility: Facility
    kinds: Sequence[Kind]

    def processes(self) -> dict[str | None, Source]:
        """The service processes whose phases a server keeps between jobs: by class, or under None for all classes."""
        if isinstance(self.facility.service, Law):
            return {}
        is_by_class = isinstance(self.facility.service, Mapping)
        services = {c if is_by_class else None: self.facility.service_of(c) for _, c in self.kinds}
        return {key: s for key, s in services.items() if not isinstance(s, Law) and s.order * s.max_batch > 1}

    def memories(self) -> int:
        """The states of one idle server."""
        return math.prod(process.order for process in self.processes().values())

    def phases(self, job_class: str) -> int:
        """The states of one server that is busy with this class."""
        service = self.facility.service_of(job_class)
        return self.memories() * (service.order if isinstance(service, Law) else 1)


class Layout(NamedTuple):
    sites: Mapping[str, Site]
    populations: Mapping[str, int]
    """Of the closed origins."""
    feeds: Sequence[tuple[Source, Sequence[str]]]
    """The arrival streams, each with the origins of its marks."""

    def group(self, station: str, kind: Kind) -> Group | None:
        """The cut that a kind needs at a station, if any."""
        facility = self.sites[station].facility
        if kind[0] in self.populations or (facility.retrial and facility.retrial.balk == 1 and has_orbit(facility)):
            return None
        if has_orbit(facility):
            return station, None
        return None if facility.capacity_of(kind[1]) else (station, kind[1] if facility.priorities else None)


def has_orbit(facility: Facility) -> bool:
    return facility.retrial is not None and (facility.discipline != "delay" or facility.capacity is not None)


def room_of(facility: Facility) -> float:
    """The places inside a station."""
    if isinstance(facility.capacity, int):
        return facility.capacity
    return facility.servers if facility.retrial and facility.discipline != "delay" else float("inf")


def layout_of(model: Queue | Network) -> Layout:
    if isinstance(model, Queue):
        names = model.class_names
        marks = [names] if len(model.sources) == 1 else [[name] for name in names]
        return Layout(
            {QUEUE: Site(model, [(name, name) for name in names])}, {}, list(zip(model.sources, marks, strict=True))
        )
    kinds: dict[str, list[Kind]] = {}
    for origin, reach in model.routing.reach.items():
        for station, job_class in reach:
            kinds.setdefault(station, []).append((origin, job_class))
    return Layout(
        {name: Site(station, kinds[name]) for name, station in model.queues.items() if name in kinds},
        {name: model.classes[name].population or 0 for name in model.closed_classes},
        [(model.arrival_of(name), [name]) for name in model.open_classes],
    )


def loses_under_way(model: Queue | Network) -> bool:
    """Whether a job can be lost after it has spent time in the network, which Little's law cannot leave out."""
    if isinstance(model, Queue) or not model.features & {Feature.CAPACITY, Feature.RETRIAL}:
        return False
    routing = model.routing
    onward = {
        target for stop, links in routing.links.items() if stop not in routing.closed_stops for target, _ in links
    }
    return any(
        bool(queue.retrial.balk if queue.retrial else queue.capacity_of(job_class))
        for name, job_class in onward
        if (queue := model.queues.get(name))
    )
