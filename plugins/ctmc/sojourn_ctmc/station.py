"""The states and moves of one station, worked out as they are first met.

A job is one character, which stands for its kind and its phase of patience or of service, so that lines are strings
and hash and slice quickly. The tagged job is a kind of its own: its twin's number plus the number of kinds.
A server's memory is the phases of all its service processes as one number, and is part of the phase of its job.
"""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from sojourn.model import Law
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.linalg import off_diagonal
from sojourn_ctmc.layout import Kind, Site, has_orbit, room_of

STEP, DONE, QUIT, RETRY = range(4)
Chances: TypeAlias = list[tuple[int, Number]]

_RUNS = re.compile(r"(.)\1*", re.DOTALL)


class Local(NamedTuple):
    """`lines` are by priority, and hold preempted jobs in front. `serving` is sorted; by age if it can be preempted.

    `held` are served jobs that are blocked, and `idle` the memories of idle servers that keep service processes.
    """

    lines: tuple[str, ...]
    serving: str = ""
    held: str = ""
    orbit: str = ""
    idle: str = ""


class Event(NamedTuple):
    """`kinds` are the jobs that it is about. After a `RETRY` the job has left the orbit, and has no place yet."""

    target: int
    rate: Number
    outcome: int = STEP
    kinds: tuple[int, ...] = ()


def nonzero(values: Vector) -> Chances:
    return [(index, value) for index, value in enumerate(values.tolist()) if value]


def _runs(jobs: str) -> list[tuple[int, int]]:
    if not jobs:
        return []
    return [(0, len(jobs))] if jobs.count(jobs[0]) == len(jobs) else [run.span() for run in _RUNS.finditer(jobs)]


def _without(jobs: str, index: int) -> str:
    return jobs[:index] + jobs[index + 1 :]


def _sorted(jobs: str) -> str:
    return "".join(sorted(jobs))


class Station:
    """Numbers its states as they come. State 0 is the empty station, without the phases of any service process."""

    def __init__(self, site: Site, kinds: Sequence[Kind], arith: Arith) -> None:
        facility = self.facility = site.facility
        self.arith, self.twin = arith, len(kinds)
        self.classes = {
            k + tag: kind[1] for k, kind in enumerate(kinds) if kind in site.kinds for tag in (0, len(kinds))
        }
        self.room, self.has_orbit = room_of(facility), has_orbit(facility)
        self.places = facility.servers if facility.makes_wait else np.inf
        self.preempts = facility.discipline == "preemptive"
        self.jobs: dict[str, tuple[int, int, bool]] = {}
        """By character: the kind, the phase, and whether service has begun."""
        self.level: dict[str, int] = {}
        self._names: dict[tuple[int, int, bool], str] = {}
        self._moves: dict[str, list[tuple[str, Number]]] = {}
        self._ends: dict[str, list[tuple[int, str, Number]]] = {}
        self._waits: dict[int, list[tuple[str, Number]]] = {}
        self._starts: dict[tuple[int, int], list[tuple[str, Number]]] = {}
        """By kind and by the memory of the server."""
        self._idling: list[Chances] = []
        self._processes = {key: process.stream(arith) for key, process in site.processes().items()}
        self._memories = site.memories()
        for kind in self.classes:
            self._add_patience(kind)
            self._add_service(kind)
        self.tags = self.names_of([kind for kind in self.classes if kind >= self.twin])
        self._paces: dict[int, Number] = {}
        self.states: list[Local] = []
        self.inside: list[int] = []
        self._numbers: dict[Local, int] = {}
        self._events: dict[int, list[Event]] = {}
        self._settled: dict[int, Chances] = {}
        self._seated: dict[tuple[int, int], Chances] = {}
        self.number(Local(("",) * len(facility.priorities or [None])))

    def _name(self, kind: int, phase: int, is_begun: bool) -> str:
        if (job := (kind, phase, is_begun)) not in self._names:
            name = self._names[job] = chr(len(self._names))
            ranks = self.facility.priorities
            self.jobs[name], self.level[name] = job, ranks.index(self.classes[kind]) if ranks else 0
        return self._names[job]

    def _add_law(self, kind: int, is_begun: bool, law: Law, memory: int = 0) -> list[tuple[str, Number]]:
        initial, generator, exits = law.phase_form(self.arith)
        names = [self._name(kind, memory * len(exits) + phase, is_begun) for phase in range(len(exits))]
        for name, row in zip(names, off_diagonal(generator), strict=True):
            self._moves[name] = [(names[phase], rate) for phase, rate in nonzero(row)]
        self._ends |= {names[phase]: [(1, self._kept(memory), rate)] for phase, rate in nonzero(exits)}
        return [(names[phase], chance) for phase, chance in nonzero(initial)]

    def _kept(self, memory: int) -> str:
        return chr(memory) if self._processes else ""

    def _add_patience(self, kind: int) -> None:
        law = self.facility.patience_of(self.classes[kind])
        self._waits[kind] = self._add_law(kind, False, law) if law else [(self._name(kind, 0, False), self.arith.one)]

    def _add_service(self, kind: int) -> None:
        service = self.facility.service_of(self.classes[kind])
        if isinstance(service, Law):
            self._starts |= {(kind, m): self._add_law(kind, True, service, m) for m in range(self._memories)}
            return
        stream, stride = service.stream(self.arith), 1
        for key, process in reversed(self._processes.items()):
            if key in (None, self.classes[kind]):
                break
            stride *= process.order
        names = [self._name(kind, memory, True) for memory in range(self._memories)]
        hidden = off_diagonal(stream.d0)
        for memory, name in enumerate(names):
            phase = memory // stride % stream.order
            after = range(memory - phase * stride, len(names), stride)
            self._starts[kind, memory] = [(name, self.arith.one)]
            self._moves[name] = [(names[after[p]], rate) for p, rate in nonzero(hidden[phase])]
            ends = ((size, nonzero(d[phase])) for size, d in enumerate(stream.batches, 1))
            self._ends[name] = [(size, self._kept(after[p]), rate) for size, row in ends for p, rate in row]
        if self.facility.idle_service == "running":
            self._idling = [nonzero(row) for row in off_diagonal(stream.d0 + stream.d1)]

    def number(self, state: Local) -> int:
        number = self._numbers.setdefault(state, len(self.states))
        if number == len(self.states):
            self.states.append(state)
            self.inside.append(sum(map(len, state.lines)) + len(state.serving) + len(state.held))
        return number

    def opening(self, *, is_busy: bool) -> Chances:
        """The empty station. A service process is as after a completion, unless it has been running idle."""
        if not self._processes:
            return [(0, self.arith.one)]
        is_running = self._idling and not is_busy
        phases = reduce(np.kron, (p.phase if is_running else p.phase @ p.d1 for p in self._processes.values()))
        found = {"": self.arith.one}
        for _ in range(self.facility.servers):
            found, earlier = {}, found
            for idle, weight in earlier.items():
                for phase, chance in nonzero(phases / phases.sum()):
                    key = _sorted(idle + chr(phase))
                    found[key] = found.get(key, 0) + weight * chance
        return [(self.number(self.states[0]._replace(idle=idle)), weight) for idle, weight in found.items()]

    def names_of(self, kinds: Sequence[int]) -> str:
        return "".join(name for name, job in self.jobs.items() if job[0] in kinds)

    def count(self, number: int, names: str) -> int:
        """The jobs with one of these characters that have a place."""
        lines, serving, held, _, _ = self.states[number]
        return sum(map("".join((*lines, serving, held)).count, names))

    # Changes that other stations bring about.

    def line_up(self, number: int, kind: int) -> Chances:
        """A job takes a place at the end of its line."""
        lines, serving, held, orbit, idle = self.states[number]
        found = []
        for name, chance in self._waits[kind]:
            level = self.level[name]
            longer = (*lines[:level], lines[level] + name, *lines[level + 1 :])
            found.append((self.number(Local(longer, serving, held, orbit, idle)), chance))
        return found

    def seat(self, number: int, kind: int) -> Chances:
        """A job takes a place, and a server if it can."""
        if (found := self._seated.get((number, kind))) is None:
            lined_up = self.line_up(number, kind)
            found = self._seated[number, kind] = [
                (end, p * q) for start, p in lined_up for end, q in self.settle(start)
            ]
        return found

    def to_orbit(self, number: int, kind: int) -> int:
        state, retrial = self.states[number], self.facility.retrial
        orbit = state.orbit + self._waits[kind][0][0]
        return self.number(state._replace(orbit=_sorted(orbit) if retrial and retrial.policy == "linear" else orbit))

    def hold(self, number: int, kind: int) -> int:
        state = self.states[number]
        return self.number(state._replace(held=_sorted(state.held + self._starts[kind, 0][0][0])))

    def release(self, number: int, kind: int) -> int:
        state = self.states[number]
        return self.number(state._replace(held=state.held.replace(self._starts[kind, 0][0][0], "", 1)))

    def settle(self, number: int) -> Chances:
        """Hands out the servers."""
        if (found := self._settled.get(number)) is None:
            totals: dict[int, Number] = {}
            pending = {self.states[number]: self.arith.one}
            while pending:
                pending, earlier = {}, pending
                for state, weight in earlier.items():
                    following = self._start_one(state)
                    for target, chance in following:
                        pending[target] = pending.get(target, 0) + weight * chance
                    if not following:
                        totals[self.number(state)] = weight
            found = self._settled[number] = list(totals.items())
        return found

    def _arranged(self, serving: str) -> str:
        if len(serving) < 2:
            return serving
        return "".join(sorted(serving, key=self.level.__getitem__) if self.preempts else sorted(serving))

    def _start_one(self, state: Local) -> list[tuple[Local, Number]]:
        is_full = len(state.serving) + len(state.held) >= self.places
        if (is_full and not (self.preempts and state.serving)) or not any(state.lines):
            return []
        lines, serving, held, orbit, idle = list(state.lines), *state[1:]
        level = next(level for level, line in enumerate(lines) if line)
        if is_full:
            if (lowest := self.level[serving[-1]]) <= level:
                return []
            lines[lowest], serving = serving[-1] + lines[lowest], serving[:-1]
        name, lines[level] = lines[level][0], lines[level][1:]
        kind, _, is_begun = self.jobs[name]
        if self._processes:
            picks = [(start, self.arith.one * (end - start) / len(idle)) for start, end in _runs(idle)]
            starts = [(n, _without(idle, i), p * q) for i, p in picks for n, q in self._starts[kind, ord(idle[i])]]
        else:
            starts = [(first, idle, chance) for first, chance in ([(name, 1)] if is_begun else self._starts[kind, 0])]
        return [(Local(tuple(lines), self._arranged(serving + n), held, orbit, rest), p) for n, rest, p in starts]

    # The station's own events.

    def events(self, number: int) -> list[Event]:
        if (found := self._events.get(number)) is None:
            state = self.states[number]
            found = self._events[number] = self._services(state, self.inside[number])
            if self.facility.patience is not None:
                found += self._impatience(state)
            if state.orbit or (state.idle and self._idling):
                found += self._others(state)
        return found

    def _pace(self, jobs: int) -> Number:
        if jobs not in self._paces:
            sharing = self.facility.busy(jobs) if self.facility.makes_wait else jobs
            self._paces[jobs] = self.facility.speed(jobs, self.arith) / sharing
        return self._paces[jobs]

    def _services(self, state: Local, inside: int) -> list[Event]:
        lines, serving, held, orbit, idle = state
        found: list[Event] = []
        for start, end in _runs(serving):
            name, pace = serving[start], self._pace(inside if self.facility.makes_wait else len(serving))
            for other, rate in self._moves[name]:
                for index in range(start, end if self.preempts else start + 1):
                    changed = self._arranged(serving[:index] + other + serving[index + 1 :])
                    many = 1 if self.preempts else end - start
                    found.append(Event(self.number(Local(lines, changed, held, orbit, idle)), rate * pace * many))
            for size, phase, rate in self._ends.get(name, ()):
                left, along = self._take(lines, size - 1) if size > 1 else (lines, ())
                after = Local(left, _without(serving, start), held, orbit, _sorted(idle + phase) if phase else idle)
                found.append(Event(self.number(after), rate * pace * (end - start), DONE, (self.jobs[name][0], *along)))
        return found

    def _take(self, lines: tuple[str, ...], count: int) -> tuple[tuple[str, ...], tuple[int, ...]]:
        left, taken = [], ""
        for line in lines:
            room = count - len(taken)
            left.append(line[room:])
            taken += line[:room]
        return tuple(left), tuple(self.jobs[name][0] for name in taken)

    def _impatience(self, state: Local) -> Iterator[Event]:
        lines, *rest = state
        for level, line in enumerate(lines):

            def with_line(changed: str, level: int = level) -> int:
                return self.number(Local((*lines[:level], changed, *lines[level + 1 :]), *rest))

            for start, end in _runs(line):
                kind, _, is_begun = self.jobs[name := line[start]]
                if is_begun:
                    continue
                for other, rate in self._moves.get(name, ()):
                    yield from (Event(with_line(line[:i] + other + line[i + 1 :]), rate) for i in range(start, end))
                for _, _, rate in self._ends.get(name, ()):
                    yield Event(with_line(_without(line, start)), rate * (end - start), QUIT, (kind,))

    def _others(self, state: Local) -> Iterator[Event]:
        if retrial := self.facility.retrial:
            rate, giving_up = self.arith.number(retrial.rate), self.arith.number(retrial.abandon_rate)
            for start, end in _runs(state.orbit):
                target = self.number(state._replace(orbit=_without(state.orbit, start)))
                kinds = (self.jobs[state.orbit[start]][0],)
                if retrial.policy == "linear" or not start:
                    yield Event(target, rate * (end - start if retrial.policy == "linear" else 1), RETRY, kinds)
                if giving_up:
                    yield Event(target, giving_up * (end - start), QUIT, kinds)
        for start, end in _runs(state.idle if self._idling else ""):
            for phase, rate in self._idling[ord(state.idle[start])]:
                idle = _sorted(_without(state.idle, start) + chr(phase))
                yield Event(self.number(state._replace(idle=idle)), rate * (end - start))
