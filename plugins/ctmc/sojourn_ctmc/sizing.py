"""The size of a chain before it is built, and the time that it takes. Counts are logarithms, and rather too large."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sojourn.model import Feature, Network, Queue, RoundRobin, Source
from sojourn.numerics.arith import Arith
from sojourn_ctmc import counting
from sojourn_ctmc.layout import Group, Kind, Layout, Site, has_orbit, room_of

MOST_SECONDS = 40
"""What a solve may take in the end, when a cut had to be moved or a deeper tail is read."""
MOST_STATES = 1_200_000
LONGEST_LINE = 20_000
_MOST_INSPECTED = 300  # phases
_HOPELESS = math.log(1e13)  # a bound so high that counting would not bring it within reach

_Queued = list[tuple[set[str], float]]
"""Numbers of jobs, each with the stations in whose lines they may stand."""


class Size(NamedTuple):
    """`local` are the states of the stations alone, and `longest` the most jobs at one of them."""

    states: float
    local: float
    longest: float
    tagged: float
    """The states in which a job is followed from end to end."""
    moves: float
    fresh_moves: float
    """Those that the search must work out, since it has not met the stations that they touch in these states."""

    @property
    def seconds(self) -> float:
        if self.states > 1e30:
            return math.inf
        cut = self.states / (self.longest + 1)
        solving = min(direct_seconds(self.states, cut), iterative_seconds(self.states, self.moves))
        searching = 6e-6 * self.states + 1e-6 * self.moves + 3e-6 * self.fresh_moves
        return 2e-3 + searching + (2e-5 + 1e-8 * self.longest) * self.local + solving

    def is_over(self, seconds: float, arith: Arith) -> bool:
        if self.longest > LONGEST_LINE or self.seconds > seconds:
            return True
        # Other arithmetics eliminate in plain Python, and fractions grow as they go.
        work = self.states * (500 + (self.states / (self.longest + 1)) ** 2)
        return (
            not arith.native
            and 1.2e-7 * work * (1 + arith.digits / 50 if arith.eps else 1 + self.states / 40) > seconds
        )

    def __str__(self) -> str:
        if self.states > 1e300:
            return "over 1e300 states"
        return f"about {self.states:.2g} states, with up to {self.longest:,.0f} jobs at a station"


def most_tagged(is_native: bool) -> int:
    """The states that the chain of a tagged job may have."""
    return 300_000 if is_native else 3000


def depth_of(arith: Arith) -> float:
    """Uniformization leaves out Poisson weights below exp(-depth), which is at most the smallest double."""
    return max(690, 2.4 * arith.digits + 50)


def direct_seconds(states: float, cut: float) -> float:
    return 3e-6 * states + 1e-9 * cut**3 + 3e-8 * states * cut


def iterative_seconds(states: float, moves: float) -> float:
    return 0.03 + 2e-5 * states + 1e-6 * moves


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
    facility, lots = layout.sites[name].facility, dict[object, _Lot]()
    for kind in layout.sites[name].kinds:
        key, bound = _bound(layout, name, kind, limits)
        patience = facility.patience_of(kind[1])
        _, kinds, phases, moods = lots.get(key, (0, 0, 0, 0))
        order = layout.sites[name].phases(kind[1])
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
    not_full += _choose(facility.servers, layout.sites[name].memories() - 1)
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


def _open_placings(layout: Layout, limits: Mapping[Group, float]) -> tuple[float, _Queued]:
    """The states of the open jobs alone, and the longest lines that they form."""
    total, queued = 0.0, []
    for name, (facility, kinds) in layout.sites.items():
        if open_kinds := [kind for kind in kinds if kind[0] not in layout.populations]:
            alone = layout._replace(sites={name: Site(facility, open_kinds)})
            lots, (orbit, length) = _lots(alone, name, limits), _orbit(alone, name, limits)
            total += _inside(alone, name, lots) + orbit
            if facility.discipline == "fcfs" or facility.retrial:
                queued.append(({name}, length + sum(lot.bound for lot in lots)))
    return total, queued


def _closed_placings(layout: Layout, queued: _Queued, *, with_phases: bool) -> float:
    """The ways to place each closed origin's jobs at its stations, and between the jobs placed before.

    `with_phases` gives waiting jobs a phase of service too, which is the better bound where jobs are few.
    """
    total, queued = 0.0, list(queued)
    for origin, population in layout.populations.items():
        places, letters, lines = 0, 1, set[str]()
        for name, (facility, kinds) in layout.sites.items():
            has_phase = with_phases or not facility.makes_wait
            own = [layout.sites[name].phases(c) if has_phase else 1 for other, c in kinds if other == origin]
            places += bool(own and facility.retrial)
            if own and (facility.discipline == "fcfs" or (facility.makes_wait and with_phases)):
                places, letters, lines = places + 1, max(letters, sum(own)), lines | {name}
            else:
                places += sum(own)
        others = sum(count for names, count in queued if names & lines)
        total += _choose(places - 1 + others, population) + population * math.log(letters)
        queued.append((lines, population))
    return total


def _closed_states(layout: Layout, limits: Mapping[Group, float]) -> float:
    total, queued = _open_placings(layout, limits)
    serving = 0.0
    for name, (facility, kinds) in layout.sites.items():
        total += _choose(facility.servers, layout.sites[name].memories() - 1)
        if facility.makes_wait and any(origin in layout.populations for origin, _ in kinds):
            lots = _lots(layout, name, limits)
            if facility.discipline == "fcfs":
                busy = min(facility.servers, sum(lot.bound for lot in lots))
                serving += _choose(busy, max(lot.phases / lot.kinds for lot in lots) - 1)
            else:
                serving += _inside(layout, name, lots, service_only=True)
    placings = serving + _closed_placings(layout, queued, with_phases=False)
    return total + (min(placings, _closed_placings(layout, queued, with_phases=True)) if serving else placings)


def _turns(model: Queue | Network) -> float:
    """The states of the round-robin counters."""
    if isinstance(model, Queue) or Feature.ROUND_ROBIN not in model.features:
        return 0
    links = model.routing.links
    return sum(math.log(len(links[stop])) for stop in links if isinstance(model.stations[stop[0]], RoundRobin))


def _branching(source: Source) -> tuple[float, float]:
    """The mean number of hidden and of marked moves from a phase. Laws of high order are taken to be chains."""
    if source.order == 1 or source.order > _MOST_INSPECTED:
        return source.order > 1, source.max_batch / source.order
    stream = source.stream()
    marked = sum(np.count_nonzero(d) for sizes in stream.marks for d in sizes)
    return np.count_nonzero(stream.d0) / source.order - 1, marked / source.order


def _moves(model: Queue | Network, layout: Layout, lengths: Sequence[float]) -> tuple[float, float]:
    """About how many moves leave a state, and how many of them are fresh."""
    moves, fresh = sum(sum(_branching(source)) for source, _ in layout.feeds), 0.0
    for (name, site), length in zip(layout.sites.items(), lengths, strict=True):
        facility, kinds = site
        links = [model.routing.links[name, c] if isinstance(model, Network) else [] for _, c in kinds]
        branching = (_branching(facility.service_of(job_class)) for _, job_class in kinds)
        each = sum(hidden + ends * max(len(to), 1) for (hidden, ends), to in zip(branching, links, strict=True))
        unlike = min(sum(site.phases(c) for _, c in kinds), facility.servers if facility.makes_wait else math.inf)
        present = length / (2 if layout.feeds else len(layout.sites))
        own = each / len(kinds) * unlike * present / (present + unlike)
        touched = {name, *(target[0] for onward in links for target, _ in onward)}
        share = 1 if Feature.BLOCKING in model.features else min(len(touched) / len(layout.sites), 1) ** 2
        moves, fresh = moves + own, fresh + own * share
    return moves, fresh


def size_of(model: Queue | Network, layout: Layout, limits: Mapping[Group, float]) -> Size:
    locals_, lengths = [], []
    for name, (facility, _) in layout.sites.items():
        lots, (orbit, length) = _lots(layout, name, limits), _orbit(layout, name, limits)
        locals_.append(_inside(layout, name, lots) + orbit)
        lengths.append(length + min(sum(lot.bound for lot in lots), room_of(facility)))
    total = sum(locals_)
    if layout.populations:
        total = min(total - math.log(max(lengths) + 1) * (not layout.feeds), _closed_states(layout, limits))
    if Feature.BLOCKING in model.features:
        holding = (min(facility.servers, 3) if facility.makes_wait else 3 for facility, _ in layout.sites.values())
        total += min(sum(map(math.log1p, holding)), sum(layout.populations.values()) * math.log(2))
    if isinstance(model, Network) and not layout.feeds and total < _HOPELESS and counting.is_quick(layout):
        total, locals_ = counting.closed_states(model, layout)
    others = _turns(model) + sum(math.log(source.order) for source, _ in layout.feeds)
    local = sum(math.exp(min(count, total, 700)) for count in locals_)
    states = math.exp(min(total + others, 700))
    moves, fresh = _moves(model, layout, lengths) if states <= MOST_STATES else (4, 0)
    tagged = states * (sum(lengths) + len(lengths)) * 0.6
    return Size(states, local, max(lengths), tagged, states * moves, states * fresh)


def fastest_rate(layout: Layout, size: Size) -> float:
    """A bound on the rate at which a state is left."""

    def pace(source: Source | None) -> float:
        return -float(source.stream().d0.min()) if source else 0.0

    total = sum(pace(source) for source, _ in layout.feeds)
    for facility, kinds in layout.sites.values():
        speed = facility.busy(int(size.longest)) if facility.speeds is None else float(max(facility.speeds))
        total += speed * max(pace(facility.service_of(job_class)) for _, job_class in kinds)
        total += size.longest * max(pace(facility.patience_of(job_class)) for _, job_class in kinds)
        total += size.longest * float(facility.retrial.rate + facility.retrial.abandon_rate) if facility.retrial else 0
    return total
