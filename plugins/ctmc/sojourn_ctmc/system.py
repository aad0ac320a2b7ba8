"""The moves of a whole model: how jobs arrive, pass from station to station, are blocked and are lost."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import product

from sojourn.numerics.arith import Number
from sojourn.numerics.linalg import off_diagonal
from sojourn_ctmc.layout import Group
from sojourn_ctmc.parts import FIELD, Blocked, Halt, Moves, Parts
from sojourn_ctmc.station import DONE, QUIT, RETRY, Station, nonzero


def then(moves: Moves, step: Callable[..., Moves], *arguments: object) -> Moves:
    """Each move followed by a random step. Equal results are merged."""
    found = [(end, rate * chance) for state, rate in moves for end, chance in step(state, *arguments)]
    if len(found) < 8:
        return found
    merged: dict[int, Number] = {}
    for state, rate in found:
        merged[state] = merged.get(state, 0) + rate
    return list(merged.items())


class System:
    """The model cut at `limits`. A subclass follows a tagged job through `entered`, `left` and `arrived`."""

    def __init__(self, parts: Parts, limits: Mapping[Group, int]) -> None:
        self.parts, self._one = parts, parts.arith.one
        self._filling: list[str] = []
        """The stations that choose their first jobs by priority, once all have come."""
        self._rooms: dict[Halt, tuple[str, int]] = {}
        self._cuts: dict[Halt, tuple[str, int, Group]] = {}
        for name, station in parts.stations.items():
            groups = {kind: parts.layout.group(name, parts.kinds[kind % parts.twin]) for kind in station.classes}
            for kind, job_class in station.classes.items():
                if isinstance(station.facility.capacity, Mapping) and (room := station.facility.capacity_of(job_class)):
                    self._rooms[name, kind] = (
                        station.names_of([k for k, c in station.classes.items() if c == job_class]),
                        room,
                    )
                if group := groups[kind]:
                    self._cuts[name, kind] = (
                        station.names_of([k for k in groups if groups[k] == group]),
                        limits[group],
                        group,
                    )

    def movers(self) -> list[tuple[int, Callable[[int], Moves]]]:
        """Each part that has events, as the mask of the fields that they depend on and the function that gives them."""
        parts, found = self.parts, []
        everything = (1 << parts.top) - 1
        for index, (_, origins) in enumerate(parts.streams):
            mask = FIELD << parts.shift[index] | parts.touched(parts.entries[origin] for origin in origins)
            found.append((mask, self._feed(index)))
        for name, station in parts.stations.items():
            onward = parts.touched(halt for kind in station.classes for halt, _ in parts.links[name, kind])
            by_phase = station.facility.retrial and isinstance(station.facility.retrial.threshold, tuple)
            mask = everything if parts.blocks or by_phase else FIELD << parts.shift[name] | onward
            found.append((mask, partial(self._station_moves, name)))
        return found

    def opening(self, initial_jobs: int = 0) -> Moves:
        """Stationary arrival phases, and the first jobs in random order."""
        parts = self.parts
        moves: Moves = [(0, self._one)]
        self._filling = [name for name, site in parts.layout.sites.items() if site.facility.discipline == "priority"]
        fields: dict[Hashable, Moves] = {
            index: nonzero(stream.phase) for index, (stream, _) in enumerate(parts.streams)
        }
        fields |= {name: station.opening(is_busy=initial_jobs > 0) for name, station in parts.stations.items()}
        for field, values in fields.items():
            moves = [(state + (v << parts.shift[field]), p * chance) for state, p in moves for v, chance in values]
        waiting = {tuple(parts.layout.populations.values()): moves}
        for total in range(sum(parts.layout.populations.values()), 0, -1):
            waiting, earlier = {}, waiting
            for left, moves in earlier.items():
                for index, origin in enumerate(parts.layout.populations):
                    if left[index]:
                        picked = [(state, weight * left[index] / total) for state, weight in moves]
                        fewer = (*left[:index], left[index] - 1, *left[index + 1 :])
                        waiting.setdefault(fewer, []).extend(then(picked, self.send, parts.entries[origin], 1, None))
        (moves,) = waiting.values()
        rates = [(o, rate) for stream, origins in parts.streams for o, rate in zip(origins, stream.rates, strict=True)]
        shares = [(parts.entries[origin], rate / sum(rate for _, rate in rates)) for origin, rate in rates]
        for _ in range(initial_jobs):
            moves = then(moves, lambda state: [m for h, p in shares for m in then([(state, p)], self.send, h, 1, None)])
        while self._filling:
            moves = then(moves, self._freed, self._filling.pop())
        return moves

    def entered(self, state: int, halt: Halt) -> list[tuple[int, Halt]]:
        """The ways in which a job can come from outside."""
        return [(state, halt)]

    def arrived(self, state: int, halt: Halt) -> list[tuple[int, int | None]]:
        """The states and kinds with which a job that is taken in at a node can go on; None if it is not followed."""
        return [(state, halt[1])]

    def left(self, state: int, halt: Halt, fate: str) -> tuple[int, bool]:
        """A job is `served` or `abandons` at a station, is `lost` on its way in or is `gone`. Whether it goes on."""
        return state, True

    def _feed(self, index: int) -> Callable[[int], Moves]:
        parts = self.parts
        (stream, origins), shift = parts.streams[index], parts.shift[index]
        hidden = [nonzero(row) for row in off_diagonal(stream.d0)]
        marked = [
            (parts.entries[origin], size, [nonzero(row) for row in d])
            for origin, sizes in zip(origins, stream.marks, strict=True)
            for size, d in enumerate(sizes, 1)
        ]

        def enter(state: int, entry: Halt, luck: Number) -> Moves:
            return [move for start, halt in self.entered(state, entry) for move in self.send(start, halt, luck, None)]

        def moves(state: int) -> Moves:
            phase = state >> shift & FIELD
            found = [(state + (other - phase << shift), rate) for other, rate in hidden[phase]]
            for entry, size, rows in marked:
                for luck, chance in parts.lucks if rows[phase] else ():
                    batch = [(state, chance)]
                    for _ in range(size):
                        batch = then(batch, enter, entry, luck)
                    found += [(s + (other - phase << shift), p * rate) for s, p in batch for other, rate in rows[phase]]
            return found

        return moves

    def _station_moves(self, name: str, state: int) -> Moves:
        station, shift = self.parts.stations[name], self.parts.shift[name]
        number, found = state >> shift & FIELD, []
        for target, rate, outcome, kinds in station.events(number):
            after = state + (target - number << shift)
            if outcome == DONE:
                orders = self._orders(kinds)
                for (luck, chance), order in product(self.parts.lucks, orders):
                    moves = [(after, rate * chance / len(orders))]
                    for kind in order:
                        moves = then(moves, self._depart, (name, kind), luck)
                    found += then(moves, self._freed, name)
            elif outcome == QUIT:
                found += then([(self.left(after, (name, kinds[0]), "abandons")[0], rate)], self._freed, name)
            elif outcome != RETRY:
                found.append((after, rate))
            elif station.inside[target] <= self._threshold(state, station) and self._fits(after, (name, kinds[0])):
                found += [(after + (t - target << shift), rate * p) for t, p in station.seat(target, kinds[0])]
        return found

    def _orders(self, kinds: tuple[int, ...]) -> list[tuple[int, ...]]:
        """A batch goes on in random order. In a network its jobs are alike, so only the tagged one's place matters."""
        if len(kinds) == 1 or (tag := max(kinds)) < self.parts.twin:
            return [kinds]
        others = tuple(kind for kind in kinds if kind != tag)
        return [(*others[:place], tag, *others[place:]) for place in range(len(kinds))]

    def _threshold(self, state: int, station: Station) -> float:
        threshold = station.facility.retrial.threshold if station.facility.retrial else None
        if not isinstance(threshold, tuple):
            return station.room if threshold is None else threshold
        phase = 0
        for index, (stream, _) in enumerate(self.parts.streams):
            phase = phase * stream.order + (state >> self.parts.shift[index] & FIELD)
        return threshold[phase]

    def _change(self, state: int, halt: Halt, change: Callable[[Station, int, int], int]) -> int:
        shift = self.parts.shift[halt[0]]
        number = state >> shift & FIELD
        return state + (change(self.parts.stations[halt[0]], number, halt[1]) - number << shift)

    def _depart(self, state: int, halt: Halt, luck: Number) -> Moves:
        parts = self.parts
        if is_held := parts.blocks and parts.origin(halt[1]) in parts.layout.populations:
            state = self._change(state, halt, Station.hold)
        else:
            state, goes_on = self.left(state, halt, "served")
            if not goes_on:
                return [(state, self._one)]
        found = []
        for target, chance in parts.links[halt]:
            if target is None:
                found.append((self.left(state, halt, "gone")[0], chance))
            else:
                found += [(s, p * chance) for s, p in self.send(state, target, luck, halt if is_held else None)]
        return found

    def _fits(self, state: int, halt: Halt) -> bool:
        station, number = self.parts.stations[halt[0]], state >> self.parts.shift[halt[0]] & FIELD
        room = self._rooms.get(halt)
        return station.inside[number] < station.room and (not room or station.count(number, room[0]) < room[1])

    def send(self, state: int, halt: Halt, luck: Number, held: Halt | None) -> Moves:
        """A job comes to a node. `held` is where it keeps its place until it has another."""
        parts, (name, kind) = self.parts, halt
        if (station := parts.stations.get(name)) is None:
            return self._pass_on(state, halt, luck, held)
        free = self._change(state, held, Station.release) if held else state
        fits, retrial = self._fits(free, halt), station.facility.retrial
        if not fits and not retrial and parts.origin(kind) in parts.layout.populations:
            return [(self._with_line(state, name, (*self._line(state, name), (held, kind))), self._one)]
        if not fits and (not retrial or luck < parts.arith.number(retrial.balk)):
            return [(self.left(state + parts.note("lost", name, kind % parts.twin), halt, "lost")[0], self._one)]
        if (cut := self._cuts.get(halt)) and not (fits and station.has_orbit):
            number = state >> parts.shift[name] & FIELD
            if (len(station.states[number].orbit) if station.has_orbit else station.count(number, cut[0])) >= cut[1]:
                return [(self.left(state + parts.note("cut", cut[2]), halt, "lost")[0], self._one)]
        return self._admit(free, halt, held, fits)

    def _admit(self, state: int, halt: Halt, held: Halt | None, fits: bool) -> Moves:
        station, shift = self.parts.stations[halt[0]], self.parts.shift[halt[0]]
        if held:
            state, goes_on = self.left(state, held, "served")
            if not goes_on:
                return [(state, self._one)]
        number, found = state >> shift & FIELD, []
        for start, kind in self.arrived(state, halt):
            if kind is None:
                found.append((start, self._one))
            else:
                seat = station.line_up if halt[0] in self._filling else station.seat
                targets = seat(number, kind) if fits else [(station.to_orbit(number, kind), self._one)]
                found += [(start + (target - number << shift), chance) for target, chance in targets]
        return found

    def _pass_on(self, state: int, halt: Halt, luck: Number, held: Halt | None) -> Moves:
        """Through a round robin, which has a counter, or a router."""
        parts, found = self.parts, []
        shift = parts.shift.get((halt[0], parts.job_class(halt[1])))
        for start, kind in self.arrived(state, halt):
            if kind is None:
                found.append((start, self._one))
                continue
            links = parts.links[halt[0], kind]
            if shift is not None:
                turn = state >> shift & FIELD
                start, links = start + ((turn + 1) % len(links) - turn << shift), [(links[turn][0], self._one)]
            for target, chance in links:
                if target is None:
                    noted = start + parts.note("routed out", parts.origin(kind))
                    found.append((self.left(noted, (halt[0], kind), "gone")[0], chance))
                else:
                    found += [(s, p * chance) for s, p in self.send(start, target, luck, held)]
        return found

    def _line(self, state: int, name: str) -> Blocked:
        return self.parts.lines[state >> self.parts.shift["blocked", name, None] & FIELD]

    def _with_line(self, state: int, name: str, line: Blocked) -> int:
        shift = self.parts.shift["blocked", name, None]
        return state & ~(FIELD << shift) | self.parts.line_number(line) << shift

    def _freed(self, state: int, name: str) -> Moves:
        """After a job has left: lets in the blocked jobs that now fit, and hands out the servers."""
        line = self._line(state, name) if self.parts.blocks else ()
        for index, (held, kind) in enumerate(line):
            free = self._change(state, held, Station.release) if held else state
            if self._fits(free, (name, kind)):
                moves = self._admit(
                    self._with_line(free, name, line[:index] + line[index + 1 :]), (name, kind), held, True
                )
                return then(then(moves, self._freed, held[0]) if held else moves, self._freed, name)
        shift = self.parts.shift[name]
        number = state >> shift & FIELD
        return [(state + (target - number << shift), p) for target, p in self.parts.stations[name].settle(number)]
