"""The moves of a model while one job is followed through a station, or from end to end."""

from collections.abc import Callable, Mapping
from functools import cache, partial

from sojourn.model import Queue
from sojourn_ctmc.census import Place
from sojourn_ctmc.layout import Group
from sojourn_ctmc.parts import FIELD, Halt, Moves, Parts
from sojourn_ctmc.station import Local
from sojourn_ctmc.system import System

FATES = ("served", "abandons", "lost")


class Follower(System):
    """Moves that end the tagged job's stay note its fate."""

    def __init__(self, parts: Parts, limits: Mapping[Group, int], place: Place) -> None:
        super().__init__(parts, limits)
        self.station, self.name = place
        self.notes = {fate: parts.note("fate", fate) for fate in FATES}
        self._pruned = cache(self._prune)
        self.is_isolated = self.prunes = False
        """Whether only the tagged job's station matters to it, and whether the jobs behind it do not."""
        if self.station is not None and not parts.blocks:
            facility = parts.stations[self.station].facility
            is_plain = facility.speeds is None and facility.retrial is None
            self.is_isolated = is_plain and facility.discipline in ("fcfs", "delay")
            is_ranked = isinstance(parts.model, Queue) and bool(facility.priorities)
            self.prunes = self.is_isolated or (is_plain and is_ranked and not isinstance(facility.capacity, int))

    def is_home(self, halt: Halt) -> bool:
        origin = self.parts.origin(halt[1])
        return (
            self.station is None
            and origin in self.parts.layout.populations
            and self.parts.entries[origin][0] == halt[0]
        )

    def arrived(self, state: int, halt: Halt) -> list[tuple[int, int | None]]:
        if halt[1] >= self.parts.twin and self.is_home(halt):
            return [(state + self.notes["served"], None)]
        return [(state, halt[1])]

    def left(self, state: int, halt: Halt, fate: str) -> tuple[int, bool]:
        if halt[1] < self.parts.twin or (fate == "served" and self.station is None):
            return state, True
        return state + self.notes["served" if fate == "gone" else fate], False

    def movers(self) -> list[tuple[int, Callable[[int], Moves]]]:
        if not self.prunes:
            return super().movers()
        movers = super().movers()
        if self.is_isolated:
            movers = [movers[len(self.parts.streams) + list(self.parts.stations).index(str(self.station))]]
        return [(mask, partial(self._pruned_moves, moves)) for mask, moves in movers]

    def _pruned_moves(self, moves: Callable[[int], Moves], state: int) -> Moves:
        return [(self.prune(target), rate) for target, rate in moves(state)]

    def send(self, state: int, halt: Halt, luck: object, held: Halt | None) -> Moves:
        if self.is_isolated:
            return [(state, self.parts.arith.one)]
        return super().send(state, halt, luck, held)

    def prune(self, state: int) -> int:
        """Without what can no longer affect the tagged job."""
        if not self.prunes:
            return state
        shift = self.parts.shift[self.station]
        number = state >> shift & FIELD
        rest = state >> self.parts.top << self.parts.top if self.is_isolated else state - (number << shift)
        return rest + (self._pruned(number) << shift)

    def _prune(self, number: int) -> int:
        station = self.parts.stations[str(self.station)]
        lines, serving, *_ = state = station.states[number]
        for tag in station.tags:
            if (index := serving.find(tag)) >= 0:
                return station.number(Local(("",) * len(lines), serving[0 if station.preempts else index : index + 1]))
            level = station.level[tag]
            if (index := lines[level].find(tag)) >= 0:
                ahead = (*lines[:level], lines[level][: index + 1], *[""] * (len(lines) - level - 1))
                return station.number(state._replace(lines=ahead))
        return number


class Tagger(Follower):
    """Besides every move in which a job comes to the place, it gives that move with the job tagged."""

    def __init__(self, parts: Parts, limits: Mapping[Group, int], place: Place) -> None:
        super().__init__(parts, limits, place)
        self.tagged = parts.note("tagged")
        self.is_isolated = self.prunes = False

    def entered(self, state: int, halt: Halt) -> list[tuple[int, Halt]]:
        if state & self.tagged or self.station is not None or self.name not in (None, self.parts.origin(halt[1])):
            return [(state, halt)]
        return [(state, halt), (state + self.tagged, (halt[0], halt[1] + self.parts.twin))]

    def arrived(self, state: int, halt: Halt) -> list[tuple[int, int | None]]:
        node, kind = halt
        name = self.parts.origin(kind) if self.station is None else self.parts.job_class(kind)
        if state & self.tagged or self.name not in (None, name) or not (node == self.station or self.is_home(halt)):
            return [(state, kind)]
        return [(state, kind), (state + self.tagged, kind + self.parts.twin)]
