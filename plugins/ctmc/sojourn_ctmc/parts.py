"""How the state of a whole model is written.

A state is one integer, with a field for each arrival phase, station, round-robin counter and line of blocked jobs.
Above them a move counts what it did that is worth noting, such as a loss.
"""

from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import TypeAlias

from sojourn.model import Feature, Network, Queue, RoundRobin
from sojourn.numerics.arith import Arith, Number
from sojourn_ctmc.layout import QUEUE, Layout
from sojourn_ctmc.station import Station

WIDTH = 23
FIELD = 2**WIDTH - 1

Moves: TypeAlias = list[tuple[int, Number]]
"""Target states with their rates or probabilities."""
Halt: TypeAlias = tuple[str, int]
"""A node and the kind of a job there."""
Blocked: TypeAlias = tuple[tuple[Halt | None, int], ...]
"""In order of blocking: where each job is held, and its kind once it is let in."""


class Parts:
    """What all chains of one model share: the stations, the routes and the fields of a state."""

    def __init__(self, model: Queue | Network, layout: Layout, arith: Arith) -> None:
        self.model, self.layout, self.arith = model, layout, arith
        reach = model.routing.reach if isinstance(model, Network) else {c: [(QUEUE, c)] for c in model.class_names}
        self.kinds = list(dict.fromkeys((origin, stop[1]) for origin, stops in reach.items() for stop in stops))
        self.twin, number = len(self.kinds), {kind: index for index, kind in enumerate(self.kinds)}
        self.stations = {name: Station(site, self.kinds, arith) for name, site in layout.sites.items()}
        self.entries = {origin: (next(iter(stops))[0], number[origin, origin]) for origin, stops in reach.items()}
        self.blocks = Feature.BLOCKING in model.features
        self.links: dict[Halt, list[tuple[Halt | None, Number]]] = {}
        """None is the way out."""
        for origin, stops in reach.items():
            for stop in stops:
                onward, leaving = (
                    ([], 1) if isinstance(model, Queue) else (model.routing.links[stop], model.routing.leaving[stop])
                )
                for tag in (0, self.twin):
                    links = [((node, number[origin, c] + tag), arith.number(p)) for (node, c), p in onward]
                    self.links[stop[0], number[origin, stop[1]] + tag] = [
                        *links,
                        *[(None, arith.number(leaving))] * bool(leaving),
                    ]
        self.streams = [(source.stream(arith), origins) for source, origins in layout.feeds]
        rotas = [name for name, node in getattr(model, "stations", {}).items() if isinstance(node, RoundRobin)]
        fields: list[Hashable] = [*range(len(self.streams)), *self.stations]
        fields += dict.fromkeys(stop for stops in reach.values() for stop in stops if stop[0] in rotas)
        fields += [("blocked", name, None) for name in self.stations if self.blocks]
        self.shift = {field: WIDTH * index for index, field in enumerate(fields)}
        self.top = WIDTH * len(fields)
        self.lines: list[Blocked] = [()]
        self._line_numbers: dict[Blocked, int] = {(): 0}
        self.notes: dict[Hashable, int] = {}
        balks = {arith.number(s.facility.retrial.balk) for s in self.stations.values() if s.facility.retrial}
        self.lucks = [(low, high - low) for low, high in pairwise(sorted({arith.zero, arith.one, *balks}))]
        """Jobs that move together balk together, so they share a uniform draw; these are its ranges that matter."""

    def note(self, *what: Hashable) -> int:
        """What a move adds to its target to count one such event."""
        return 1 << (self.top + self.notes.setdefault(what, WIDTH * len(self.notes)))

    def line_number(self, line: Blocked) -> int:
        if line not in self._line_numbers:
            self._line_numbers[line] = len(self.lines)
            self.lines.append(line)
        return self._line_numbers[line]

    def origin(self, kind: int) -> str:
        return self.kinds[kind % self.twin][0]

    def job_class(self, kind: int) -> str:
        return self.kinds[kind % self.twin][1]

    def touched(self, halts: Iterable[Halt | None]) -> int:
        """The mask of the fields that a job may meet on its way into these."""
        mask, pending = 0, [halt for halt in set(halts) if halt]
        for node, kind in pending:
            is_station = node in self.stations
            if (field := node if is_station else (node, self.job_class(kind))) in self.shift:
                mask |= FIELD << self.shift[field]
            pending += (
                [] if is_station else [halt for halt, _ in self.links[node, kind] if halt and halt not in pending]
            )
        return mask
