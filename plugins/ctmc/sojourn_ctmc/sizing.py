"""The size of a chain in closed form, and the time that it takes. Counts are logarithms, and never too small."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sojourn.model import Feature, Law, Network, Queue, RoundRobin
from sojourn_ctmc.layout import Group, Kind, Layout, has_orbit, room_of

MOST_SECONDS = 40
"""What a solve may take in the end, when a cut had to be moved or a deeper tail is read."""
MOST_SOFTWARE_SECONDS = 0.6
"""As it would take in double precision."""
MOST_STATES = 1_200_000
LONGEST_LINE = 20_000


class Size(NamedTuple):
    """`local` are the states of the stations alone, and `longest` the most jobs at one of them."""

    states: float
    local: float
    longest: float
    tagged: float
    """The states in which a job is followed from end to end."""

    @property
    def seconds(self) -> float:
        if self.states > 1e30:
            return math.inf
        solving = min(direct_seconds(self.states, self.states / (self.longest + 1)), iterative_seconds(self.states))
        return 2e-3 + 1.2e-5 * self.states + (2e-5 + 1e-8 * self.longest) * self.local + solving

    def is_over(self, seconds: float) -> bool:
        return self.longest > LONGEST_LINE or self.seconds > seconds

    def __str__(self) -> str:
        if self.states > 1e300:
            return "over 1e300 states"
        return f"about {self.states:.2g} states, with up to {self.longest:,.0f} jobs at a station"


def most_tagged(is_native: bool) -> int:
    """The states that the chain of a tagged job may have."""
    return 300_000 if is_native else 5000


def direct_seconds(states: float, cut: float) -> float:
    return 3e-6 * states + 1e-9 * cut**3 + 1e-8 * states * cut


def iterative_seconds(states: float) -> float:
    return 0.05 + 6e-5 * states


def _choose(more: float, count: float) -> float:
    """The ways to mix `count` things among `more` others."""
    return math.lgamma(more + count + 1) - math.lgamma(more + 1) - math.lgamma(count + 1)


def _words(length: float, letters: float) -> float:
    """The strings of up to this length."""
    return math.log(length + 1) if letters <= 1 else length * math.log(letters) + math.log(letters / (letters - 1))


def _plus(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


class _Lot(NamedTuple):
    """Kinds of job that share one bound: their number, and their phases of service and of patience added up."""

    bound: float
    kinds: int
    phases: int
    moods: int


def _lots(layout: Layout, name: str, limits: Mapping[Group, float]) -> list[_Lot]:
    facility, lots = layout.sites[name].facility, {}
    for kind in layout.sites[name].kinds:
        key, bound = _bound(layout, name, kind, limits)
        patience = facility.patience_of(kind[1])
        _, kinds, phases, moods = lots.get(key, (0, 0, 0, 0))
        order = facility.service_of(kind[1]).order
        lots[key] = _Lot(bound, kinds + 1, phases + order, moods + (patience.order if patience else 1))
    return list(lots.values())


def _bound(layout: Layout, name: str, kind: Kind, limits: Mapping[Group, float]) -> tuple[object, float]:
    facility = layout.sites[name].facility
    room = min(facility.capacity_of(kind[1]) or math.inf, room_of(facility))
    if kind[0] in layout.populations:
        return kind[0], min(layout.populations[kind[0]], room_of(facility))
    if room < math.inf:
        return (None, kind[1] if isinstance(facility.capacity, Mapping) else None), room
    group = layout.group(name, kind)
    return group, limits[group] if group else 0


def _inside(layout: Layout, name: str, lots: Sequence[_Lot], *, service_only: bool = False) -> float:
    """The states of a station without its orbit."""
    facility = layout.sites[name].facility
    total = min(sum(lot.bound for lot in lots), room_of(facility))
    phases, moods = sum(lot.phases for lot in lots), sum(lot.moods for lot in lots)
    if not facility.makes_wait:
        return min(sum(_choose(lot.bound, lot.phases) for lot in lots), _choose(total, phases))
    busy = min(facility.servers, total)
    servers, not_full = _choose(busy, phases - 1), _choose(busy - 1, phases)
    service = facility.service_of(layout.sites[name].kinds[0][1])
    if not isinstance(service, Law):
        not_full += _choose(facility.servers, service.order - 1)
    if facility.discipline == "preemptive":
        # The oldest jobs of each class keep their phases in order, in service or not.
        orders = (facility.service_of(job_class).order for _, job_class in layout.sites[name].kinds)
        servers = sum(_words(busy, order) if order > 1 else 0 for order in orders) + math.log(busy + 1)
    if service_only:
        return servers
    waiting = total - busy
    if facility.priorities:
        kinds, deepest = sum(lot.kinds for lot in lots), max(_letters(layout, name))
        lines = min(sum(_choose(lot.bound, lot.kinds) for lot in lots), _choose(waiting, kinds))
        lines += waiting * math.log(deepest)
    else:
        mixed = math.lgamma(sum(lot.bound + 1 for lot in lots) + 1) - sum(math.lgamma(lot.bound + 2) for lot in lots)
        mixed = mixed + sum(lot.bound * math.log(lot.moods) for lot in lots) if len(lots) > 1 else math.inf
        lines = min(_words(waiting, moods), mixed)
    return _plus(servers + lines, not_full)


def _letters(layout: Layout, name: str) -> Iterable[int]:
    """By class, how many different jobs can wait in its line."""
    facility, kinds = layout.sites[name]
    for job_class in {job_class for _, job_class in kinds}:
        patience = facility.patience_of(job_class)
        yield sum(other == job_class for _, other in kinds) * (patience.order if patience else 1)


def _orbit(layout: Layout, name: str, limits: Mapping[Group, float]) -> tuple[float, float]:
    facility, kinds = layout.sites[name]
    if not (facility.retrial and has_orbit(facility)):
        return 0, 0
    length = limits.get((name, None), 0) + sum(layout.populations.get(o, 0) for o in {origin for origin, _ in kinds})
    return _choose(length, len(kinds)) if facility.retrial.policy == "linear" else _words(length, len(kinds)), length


def _closed_placings(layout: Layout, limits: Mapping[Group, float]) -> float:
    """The open jobs are placed first, and then each closed origin's, at its stations and between earlier jobs."""
    total, phases, earlier = 0.0, [], []
    for name, (facility, kinds) in layout.sites.items():
        is_line = facility.discipline == "fcfs" or facility.retrial is not None
        if open_kinds := [kind for kind in kinds if kind[0] not in layout.populations]:
            alone = layout._replace(sites={name: layout.sites[name]._replace(kinds=open_kinds)})
            lots, (orbit, length) = _lots(alone, name, limits), _orbit(alone, name, limits)
            total += _inside(alone, name, lots) + orbit
            earlier.append(({name}, (length + sum(lot.bound for lot in lots)) * is_line))
        if facility.makes_wait and len(open_kinds) < len(kinds):
            longest = max((lot.phases / lot.kinds for lot in _lots(layout, name, limits)), default=1)
            most = sum(layout.populations.get(origin, 0) for origin in {origin for origin, _ in kinds})
            busy = min(facility.servers, most)
            if facility.discipline == "preemptive" or not isinstance(facility.service_of(kinds[0][1]), Law):
                total += _inside(layout, name, _lots(layout, name, limits), service_only=True)
            else:
                phases.append(
                    (_choose(busy, longest - 1) + busy * math.log(len(kinds)) * (not is_line), math.log(longest))
                )
    everyone = sum(layout.populations.values())
    total += min(sum(ways for ways, _ in phases), everyone * max((each for _, each in phases), default=0))
    for origin, population in layout.populations.items():
        places, letters, lines = 0, 1, set()
        for name, (facility, kinds) in layout.sites.items():
            own = [job_class for other, job_class in kinds if other == origin]
            places += bool(own and facility.retrial)
            if facility.discipline == "fcfs" and own:
                places, letters, lines = places + 1, max(letters, len(own)), lines | {name}
            else:
                places += sum(1 if facility.makes_wait else facility.service_of(job_class).order for job_class in own)
        others = sum(count for names, count in earlier if names & lines)
        total += _choose(places - 1 + others, population) + population * math.log(letters)
        earlier.append((lines, population))
    return total


def _turns(model: Queue | Network) -> float:
    """The states of the round-robin counters."""
    if isinstance(model, Queue) or Feature.ROUND_ROBIN not in model.features:
        return 0
    links = model.routing.links
    return sum(math.log(len(links[stop])) for stop in links if isinstance(model.stations[stop[0]], RoundRobin))


def size_of(model: Queue | Network, layout: Layout, limits: Mapping[Group, float]) -> Size:
    locals_, lengths = [], []
    for name, (facility, _) in layout.sites.items():
        lots, (orbit, length) = _lots(layout, name, limits), _orbit(layout, name, limits)
        locals_.append(_inside(layout, name, lots) + orbit)
        lengths.append(length + min(sum(lot.bound for lot in lots), room_of(facility)))
    total = sum(locals_)
    if layout.populations:
        total = min(total - math.log(max(lengths) + 1) * (not layout.feeds), _closed_placings(layout, limits))
    if Feature.BLOCKING in model.features:
        total += sum(
            math.log1p(min(site.facility.servers, 3) if site.facility.makes_wait else 3)
            for site in layout.sites.values()
        )
    others = _turns(model) + sum(math.log(source.order) for source, _ in layout.feeds)
    local = sum(math.exp(min(count, total, 700)) for count in locals_)
    states = math.exp(min(total + others, 700))
    return Size(states, local, max(lengths), states * (sum(lengths) + len(lengths)) * 0.6)
