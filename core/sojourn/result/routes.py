"""The routes of one origin's jobs through a network, as walks over its stops."""

import math
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from sojourn.model import Fork, Join, Network, Station
from sojourn.model.routing import Stop
from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.distributions import Atoms, Table, Variable
from sojourn.numerics.journeys import Walk, journey, longest
from sojourn.numerics.lazy import lazy
from sojourn.result.solution import Readings, read

INDEPENDENT_VISITS = "the times of a job's visits are taken as independent"
INDEPENDENT_TASKS = "the times of a fork's tasks are taken as independent"

Joiner: TypeAlias = Callable[[Stop, list[Variable]], Variable]
"""From a fork's stop and the sojourn times of its tasks, in the order of its routes, to the time until the join."""
Outcome: TypeAlias = Literal["kept", "served", "prompt"]
"""Which jobs finish a walk: all but the lost, those that never abandon either, or those that never wait."""


class Trip:
    """From `start` until the job leaves, comes to the station `home` again or, if it is a task, comes to its join.

    A fork with all that lies before its join is one stop, which is lost or abandoned if any of its tasks is.
    """

    def __init__(
        self,
        model: Network,
        arith: Arith,
        at: Callable[[str, str], Readings],
        start: Mapping[Stop, Number],
        home: str | None = None,
        joiner: Joiner | None = None,
    ) -> None:
        self.model, self.arith, self.at, self.joiner = model, arith, at, joiner
        self.stops = [stop for stop in start if not isinstance(model.stations[stop[0]], Join)]
        self.tasks: dict[Stop, list[Trip]] = {}
        index = {stop: row for row, stop in enumerate(self.stops)}
        links: list[tuple[int, int, Number]] = []
        ends = []
        for row, stop in enumerate(self.stops):
            if isinstance(node := model.stations[stop[0]], Fork):
                firsts = [{first: arith.one} for first, _ in model.routing.links[stop]]
                self.tasks[stop] = [Trip(model, arith, at, first, joiner=joiner) for first in firsts]
                stop = (node.join, stop[1])
            ends.append(arith.number(model.routing.leaving[stop]))
            for target, probability in model.routing.links[stop]:
                if target[0] == home or isinstance(model.stations[target[0]], Join):
                    ends[row] += arith.number(probability)
                    continue
                if target not in index:
                    index[target] = len(self.stops)
                    self.stops.append(target)
                links.append((row, index[target], arith.number(probability)))
        self._start = arith.array([start.get(stop, 0) for stop in self.stops])
        self._moves, self._ends = arith.zeros((len(ends), len(ends))), arith.array(ends)
        for row, column, probability in links:
            self._moves[row, column] += probability
        self._walks: dict[Outcome, Walk] = {}

    def _chance(self, stop: Stop, name: str) -> Number:
        """The probability of a loss, an abandonment or a wait at one stop."""
        if stop in self.tasks:
            tasks = [task for task in self.tasks[stop] if task.stops]
            unharmed = math.prod(1 - task.probability(name) for task in tasks)
            if name != "abandon_probability":
                return 1 - unharmed
            served = math.prod(1 - task.probability(name) - task.probability("loss_probability") for task in tasks)
            return max(1 - served - self._chance(stop, "loss_probability"), 0)
        if stop[0] not in self.model.queues:
            return 0
        readings = self.at(*stop)
        return read(readings, name) if name in readings or name == "wait_probability" else 0

    @lazy
    def _harm(self) -> list[Number]:
        names = ("loss_probability", "abandon_probability")
        return [self.arith.array([self._chance(stop, name) for stop in self.stops]) for name in names]

    def walk(self, outcome: Outcome = "kept") -> Walk:
        lost, left = self._harm
        outcome = "kept" if outcome == "served" and not left.any() else outcome
        if outcome not in self._walks:
            on, stopped, failed = 1 - lost - left, left, lost
            if outcome == "served":
                stopped, failed = 0 * left, lost + left
            if outcome == "prompt":
                waits = (1 - lost) * self.arith.array([self._chance(stop, "wait_probability") for stop in self.stops])
                on, stopped, failed = 1 - lost - waits, 0 * left, lost + waits
            moves, ends = on[:, None] * self._moves, on * self._ends + stopped
            self._walks[outcome] = Walk(self._start, moves, ends, failed, self.arith)
        return self._walks[outcome]

    def probability(self, name: str) -> Number:
        """The probability of a loss, an abandonment or a wait anywhere on the way."""
        if name != "wait_probability":
            harm = self._harm[name == "abandon_probability"]
            return self.walk().visits @ harm if harm.any() else self.arith.zero
        prompt = self.walk("prompt")
        if self._harm[0].any():
            return max(1 - prompt.chance / self.walk().chance, self.arith.zero)
        return prompt.visits @ prompt.fails

    @lazy
    def visits(self) -> dict[Stop, Number]:
        """The mean arrivals at each stop, inside forks too."""
        found = dict(zip(self.stops, self.walk().visits.tolist(), strict=True)) if self.stops else {}
        for fork, tasks in self.tasks.items():
            for task in tasks:
                for stop, visits in task.visits.items():
                    found[stop] = found.get(stop, 0) + found[fork] * visits
        return found

    def time_at(self, stop: Stop, name: str) -> Variable:
        if stop in self.tasks:
            times = [task.time(name) for task in self.tasks[stop]]
            is_own = self.joiner and name == "sojourn_time"
            return self.joiner(stop, times) if self.joiner and is_own else longest(times, INDEPENDENT_TASKS)
        if not isinstance(self.model.stations[stop[0]], Station):
            return self._instant()
        readings = self.at(*stop)
        time: Variable = read(readings, name if name in readings or name != "served_waiting_time" else "waiting_time")
        return time

    def _instant(self) -> Variable:
        return Table(self.arith.ones(1), self.arith) if self.model.time == "slotted" else Atoms.at(0, self.arith)

    def time(self, name: str, approximation: str = INDEPENDENT_VISITS) -> Variable:
        """The total of a time metric over the trip."""
        if not self.stops:
            return self._instant()
        walk = self.walk("served" if name == "served_waiting_time" else "kept")
        return journey(walk, [self.time_at(stop, name) for stop in self.stops], approximation)
