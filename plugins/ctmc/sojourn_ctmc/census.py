"""Who is where in each state of a chain, and the flows that follow."""

from collections.abc import Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from sojourn.model import Network
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Table
from sojourn_ctmc.explore import Graph
from sojourn_ctmc.layout import QUEUE
from sojourn_ctmc.parts import Parts
from sojourn_ctmc.station import DONE, QUIT

Place: TypeAlias = tuple[str | None, str | None]
"""A station and a current class, or no station and an origin. None is all."""


class Census:
    """Values by state of the chain, for the jobs of a place. Each is worked out on a station's own states."""

    def __init__(self, parts: Parts, graph: Graph) -> None:
        self.parts, self.graph, self.arith = parts, graph, parts.arith
        self._locals, self._counts, self._rates = cache(self._locals_of), cache(self._counts_of), cache(self._rates_of)

    def kinds(self, place: Place) -> dict[str, list[int]]:
        """By station, the kinds that belong to a place."""
        parts, (station, name) = self.parts, place
        named = parts.origin if station is None else parts.job_class
        found = {
            key: [kind for kind in parts.stations[key].classes if kind < parts.twin and name in (None, named(kind))]
            for key in parts.stations
            if station in (None, key)
        }
        return {key: kinds for key, kinds in found.items() if kinds}

    def is_cut(self, place: Place) -> bool:
        parts, kinds = self.parts, self.kinds(place)
        return any(parts.layout.group(name, parts.kinds[kind]) for name in kinds for kind in kinds[name])

    def _locals_of(self, name: str) -> tuple[list[int], Vector]:
        numbers, which = np.unique(self.graph.field(self.parts.shift[name]), return_inverse=True)
        return numbers.tolist(), which

    def _counts_of(self, name: str) -> dict[str, Matrix]:
        """By metric, local state and kind. `waiting` are the queued jobs that have not begun service."""
        station = self.parts.stations[name]
        states = [station.states[number] for number in self._locals(name)[0]]
        groups = {
            "queued": ["".join(state.lines) + state.orbit for state in states],
            "busy": [state.serving + state.held for state in states],
        }
        found = {key: np.zeros((len(states), self.parts.twin), int) for key in ("queued", "busy", "waiting")}
        for letter, (kind, _, is_begun) in station.jobs.items():
            for key in ("queued", "busy")[not station.preempts :] if is_begun else ("queued",):
                if kind < self.parts.twin:
                    found[key][:, kind] += (counts := np.array([jobs.count(letter) for jobs in groups[key]]))
                    found["waiting"][:, kind] += counts * (not is_begun)
        return found | {"jobs": found["queued"] + found["busy"]}

    def _rates_of(self, name: str) -> dict[int, Matrix]:
        station, numbers = self.parts.stations[name], self._locals(name)[0]
        found = {outcome: [[self.arith.zero] * self.parts.twin for _ in numbers] for outcome in (DONE, QUIT)}
        for row, number in enumerate(numbers):
            for _, rate, outcome, kinds in station.events(number):
                for kind in kinds if outcome in found else ():
                    found[outcome][row][kind] += rate
        return {outcome: np.array(rows, dtype=self.arith.dtype) for outcome, rows in found.items()}

    def count(self, place: Place, metric: str) -> Vector:
        total = np.zeros(len(self.graph.states), int)
        for name, kinds in self.kinds(place).items():
            total += self._counts(name)[metric][:, kinds].sum(axis=1)[self._locals(name)[1]]
        return total

    def most_taggable(self, place: Place) -> int:
        """A bound on the states of the chain in which one job of this place is tagged."""
        total = self.count(place, "queued").sum()
        for name in self.kinds(place):
            numbers, which = self._locals(name)
            states = (self.parts.stations[name].states[number] for number in numbers)
            total += np.array([len(set(state.serving)) + len(state.held) for state in states])[which].sum()
        return int(total)

    def rate(self, name: str, kinds: Sequence[int], outcome: int, weights: Sequence[Number] | None = None) -> Vector:
        """Of completions or of abandonments at a station."""
        rates = self._rates(name)[outcome][:, kinds]
        return (rates.sum(axis=1) if weights is None else rates @ self.arith.array(weights))[self._locals(name)[1]]

    def throughput(self, place: Place) -> Vector:
        """At a station, completions; else the jobs that leave the network and the cycles of closed jobs."""
        total = self.arith.zeros(len(self.graph.states))
        for name, kinds in self.kinds(place).items():
            shares = [self._finishing(name, kind) for kind in kinds] if place[0] is None else None
            total += self.rate(name, kinds, DONE, shares)
        noted = self.graph.noted
        for origin in self.parts.entries if place[0] is None and len(noted.rates) else ():
            if place[1] in (None, origin) and (shift := self.parts.notes.get(("routed out", origin))) is not None:
                np.add.at(total, noted.sources, noted.rates * self.arith.array(noted.counts(shift)))
        return total

    def _finishing(self, name: str, kind: int) -> Number:
        """The part of a kind's completions at a station that ends a cycle, or leaves without passing a router."""
        parts = self.parts
        if parts.origin(kind) not in parts.layout.populations:
            return sum(chance for target, chance in parts.links[name, kind] if target is None)
        home = parts.entries[parts.origin(kind)][0]

        def onward(halt: tuple[str, int]) -> Number:
            return sum(
                chance * (1 if target[0] == home else 0 if target[0] in parts.stations else onward(target))
                for target, chance in parts.links[halt]
                if target
            )

        return onward((name, kind))

    def utilization(self, place: Place) -> Vector:
        """Of the servers outside delay stations; if there are none, the number busy."""
        model = self.parts.model
        everywhere = model.queues if isinstance(model, Network) else {QUEUE: model}
        facilities = {name: facility for name, facility in everywhere.items() if place[0] in (None, name)}
        servers = {name: facility.servers for name, facility in facilities.items() if facility.discipline != "delay"}
        total = self.arith.zeros(len(self.graph.states))
        for name, kinds in self.kinds(place).items():
            if name in servers or not servers:
                busy = self._counts(name)["busy"]
                everyone = np.maximum(busy.sum(axis=1), 1)
                used = self.arith.array(busy[:, kinds].sum(axis=1) * np.minimum(everyone, servers.get(name, everyone)))
                total += (used / self.arith.array(everyone))[self._locals(name)[1]]
        return total / (sum(servers.values()) or 1)

    def noted(self, probabilities: Vector, *what: object) -> Number:
        """The rate of a kind of event that moves take note of."""
        noted = self.graph.noted
        if what not in self.parts.notes or not len(noted.rates):
            return self.arith.zero
        return (probabilities[noted.sources] * noted.rates) @ self.arith.array(noted.counts(self.parts.notes[what]))

    def table(self, probabilities: Vector, place: Place, metric: str) -> Table:
        counts = self.count(place, metric)
        possible = probabilities != 0
        counts, first = counts[possible], int(counts[possible].min())
        weights = self.arith.zeros(counts.max() - first + 1)
        np.add.at(weights, counts - first, probabilities[possible])
        return Table(weights, self.arith, first)
