"""One station as states and moves. Its arrivals, and where its jobs go, are left to the chain that holds it."""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from sojourn.model import Station
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.two_phases import two_phases
from sojourn_bgchain.traffic import speeds_of


class Moves:
    """Moves sorted by source. The rate of each is its value times the entry `pick` of a table that can change."""

    def __init__(self, size: int, parts: Sequence[tuple[Any, Any, Any, Any]]) -> None:
        columns = zip(*(np.broadcast_arrays(*part) for part in parts or [(0, 0, 0.0, 0)]), strict=True)
        source, target, value, pick = (np.concatenate([part.reshape(-1) for part in column]) for column in columns)
        kept = np.flatnonzero((value != 0) & (target >= 0))
        kept = kept[np.argsort(source[kept], kind="stable")]
        self.target, self.value, self.pick = target[kept], value[kept], pick[kept]
        self.count = np.bincount(source[kept], minlength=size)
        self.first = np.cumsum(self.count) - self.count

    def out_of(self, states: Vector) -> tuple[Vector, Vector]:
        """For every move out of these states, the position of its state in the list, and its own number."""
        counts = self.count[states]
        origin = np.repeat(np.arange(len(states)), counts)
        return origin, np.arange(len(origin)) + (self.first[states] - np.cumsum(counts) + counts)[origin]


class Resolution(NamedTuple):
    growth: float
    """The widest step between nodes, over the count that it starts from."""
    cells: float
    """The top node over the widest step of all."""


def open_nodes(top: float, hump: int, resolution: Resolution) -> Vector:
    """The open counts that are states. Up to `hump` the steps stay below the spread of a Poisson count."""
    nodes = [0, 1, 2]
    while nodes[-1] < top:
        step = min(resolution.growth * max(nodes[-1] - hump, math.sqrt(nodes[-1])), top / resolution.cells)
        nodes.append(nodes[-1] + max(1, round(step)))
    return np.array(nodes, dtype=float)


class Lattice:
    """Vectors of counts. A count between nodes is spread over three of them, so that quadratics keep their means."""

    def __init__(self, nodes: Sequence[Vector]) -> None:
        self.nodes, self.shape = nodes, (shape := [len(own) for own in nodes])
        self.places = np.indices(shape).reshape(len(shape), -1)
        self.counts = np.array([own[places] for own, places in zip(nodes, self.places, strict=True)])
        self.size, self.strides = self.places.shape[1], [math.prod(shape[k + 1 :]) for k in range(len(shape))]

    def step(self, counter: int, by: int) -> tuple[Matrix, Matrix]:
        """The three points that stand for each point with one job more or less, and their weights."""
        nodes, places = self.nodes[counter], self.places[counter]
        gaps = np.diff(nodes)
        below, above = np.append(1, gaps), np.append(gaps, 1)
        lower, upper = (1 - by * above) / (below * (below + above)), (1 + by * below) / (above * (below + above))
        lower[0], lower[-1], upper[-1] = 0, (by < 0) / below[-1], 0
        weights = np.array([lower, 1 - lower - upper, upper]).T[places]
        offsets = np.clip(places[:, None] + np.arange(-1, 2), 0, len(nodes) - 1) - places[:, None]
        return np.arange(self.size)[:, None] + offsets * self.strides[counter], weights


class Automaton:
    """A station whose first `chains` counters hold closed jobs, and the others open ones.

    `present` counts the jobs of each state, and `point` is its place in the lattice. `hidden`, `done` and `join` are
    the moves inside the station, its completions and its admissions; `ahead` is the wait that a state promises.
    """

    present: Matrix
    point: Vector
    hidden: Moves
    done: list[Moves]
    join: list[Moves]
    ahead: Vector

    def __init__(self, station: Station, moments: Matrix, nodes: Sequence[Vector], chains: int) -> None:
        self.station, self.moments, self.lattice, self.chains = station, moments, Lattice(nodes), chains
        self.counters = [counter for counter, own in enumerate(nodes) if len(own) > 1]
        self.speeds = np.append(0, speeds_of(station))

    @lazy
    def size(self) -> int:
        return len(self.point)

    def speed(self, jobs: Vector) -> Vector:
        return self.speeds[np.minimum(jobs, len(self.speeds) - 1).astype(int)]

    def busy(self, jobs: Vector) -> Vector:
        return jobs if self.station.discipline == "delay" else np.minimum(jobs, self.station.servers)

    def shares(self, bias: Vector) -> Matrix:
        """By counter and point, its share of the jobs, each weighed by the counter's bias."""
        weighted = self.lattice.counts * bias[:, None]
        return weighted / np.maximum(weighted.sum(axis=0), 1e-300)

    def table(self, bias: Vector) -> Vector:
        return np.append(1, self.shares(bias))

    def _pick(self, counter: int, points: Vector) -> Vector:
        return 1 + counter * self.lattice.size + points

    def held(self, bias: Vector) -> Matrix:
        """By counter and state, the servers that it holds."""
        raise NotImplementedError


class Pool(Automaton):
    """Counts alone, served at exponential rates in proportion to them: sharing, or a crowd of FCFS servers.

    At an FCFS station with a queue, steps up and down at equal rates stand in for the variance of the service.
    """

    def __init__(self, station: Station, moments: Matrix, nodes: Sequence[Vector], chains: int) -> None:
        super().__init__(station, moments, nodes, chains)
        self.present, self.point = self.lattice.counts, np.arange(self.lattice.size)
        jobs, states = self.present.sum(axis=0), self.point[:, None]
        self._is_crowded = (jobs > station.servers) & station.makes_wait
        self.done, self.join, noise = [Moves(self.size, [])] * len(nodes), [Moves(self.size, [])] * len(nodes), []
        for counter in self.counters:
            (lower, down), (upper, up) = self.lattice.step(counter, -1), self.lattice.step(counter, 1)
            mean, second, _ = moments[counter]
            rates, pick = (self.speed(jobs) / mean)[:, None], self._pick(counter, states)
            self.done[counter] = Moves(self.size, [(states, lower, rates * down, pick)])
            self.join[counter] = Moves(self.size, [(states, upper, up, 0)])
            is_inner = self._is_crowded & (self.present[counter] < nodes[counter][-1])
            noise.append((states, lower, rates * (up + down) * is_inner[:, None] * (second / mean**2 / 2 - 1), pick))
        self.hidden = Moves(self.size, noise)
        self.ahead = (jobs + 1 - self.busy(jobs + 1)) / self.speed(jobs + 1)
        if station.makes_wait:
            self.ahead *= moments[:, 0] @ self.present / np.maximum(jobs, 1)

    def shares(self, bias: Vector) -> Matrix:
        return np.where(self._is_crowded, super().shares(bias), super().shares(np.ones(len(bias))))

    def held(self, bias: Vector) -> Matrix:
        return self.shares(bias) * self.busy(self.present.sum(axis=0))


class Servers(Automaton):
    """FCFS servers with their phases, and counts of the waiting jobs. The next job served is drawn from those."""

    def __init__(self, station: Station, moments: Matrix, nodes: Sequence[Vector], chains: int) -> None:
        super().__init__(station, moments, nodes, chains)
        self._laws = {counter: two_phases(moments[counter]) for counter in self.counters}
        owners = [counter for counter, law in self._laws.items() for _ in law.exits]
        self._first = {counter: owners.index(counter) for counter in self.counters}
        crews, self._with, self._without = _crews(len(owners), station.servers)
        holding, lattice = (np.arange(len(nodes))[:, None] == owners) @ crews.T, self.lattice
        most = np.array([own[-1] for own in nodes[:chains]])[:, None, None]
        fits = (lattice.counts[:chains, :, None] + holding[:chains, None, :] <= most).all(axis=0)
        is_full = crews.sum(axis=1) == station.servers
        self.point, self._crew = np.nonzero(fits & (is_full | (np.arange(lattice.size) == 0)[:, None]))
        self._index = np.full((lattice.size, len(crews) + 1), -1)
        self._index[self.point, self._crew] = np.arange(self.size)
        self._held, self._is_full = holding[:, self._crew], is_full[self._crew]
        self.present = lattice.counts[:, self.point] + self._held
        jobs = self.present.sum(axis=0)
        pace = self.speed(jobs) / np.maximum(self.busy(jobs), 1)
        self._running = crews[self._crew].T * pace
        self.hidden = Moves(self.size, [move for counter in self.counters for move in self._changes(counter)])
        self._down = {counter: lattice.step(counter, -1) for counter in self.counters}
        self.done = [Moves(self.size, self._completions(counter)) for counter in range(len(nodes))]
        self.join = [Moves(self.size, self._admissions(counter)) for counter in range(len(nodes))]
        left = np.concatenate([np.linalg.solve(-law.generator, np.ones(len(law.exits))) for law in self._laws.values()])
        full = self._is_full
        self.ahead = np.zeros(self.size)
        self.ahead[full] = 1 / (1 / left @ self._running[:, full])
        self.ahead += moments[:, 0] @ lattice.counts[:, self.point] / self.speed(jobs + 1)

    def _changes(self, counter: int) -> list[tuple[Any, ...]]:
        first, generator, states = self._first[counter], self._laws[counter].generator, np.arange(self.size)
        moves = []
        for old, new in ((0, 1), (1, 0)) if len(generator) == 2 else ():
            crew = self._with[self._without[self._crew, first + old], first + new]
            moves.append((states, self._index[self.point, crew], self._running[first + old] * generator[old, new], 0))
        return moves

    def _completions(self, counter: int) -> list[tuple[Any, ...]]:
        moves: list[tuple[Any, ...]] = []
        for phase, rate in enumerate(self._laws[counter].exits, self._first[counter]) if counter in self._laws else ():
            states = np.flatnonzero(self._running[phase])
            rates, points = rate * self._running[phase, states], self.point[states]
            crew = self._without[self._crew[states], phase]
            moves.append((states, self._index[0, crew], rates * (points == 0), 0))
            for other, (targets, weights) in self._down.items():
                target = self._index[targets[points], self._with[crew, self._first[other], None]]
                chosen = weights[points] * (rates * (self.lattice.counts[other, points] > 0))[:, None]
                moves.append((states[:, None], target, chosen, self._pick(other, points)[:, None]))
        return moves

    def _admissions(self, counter: int) -> list[tuple[Any, ...]]:
        if counter not in self._laws:
            return []
        (targets, weights), states = self.lattice.step(counter, 1), np.arange(self.size)
        queued = self._index[targets[self.point], self._crew[:, None]]
        return [
            (states, self._index[0, self._with[self._crew, self._first[counter]]], 1.0 * ~self._is_full, 0),
            (states[:, None], queued, weights[self.point] * self._is_full[:, None], 0),
        ]

    def held(self, bias: Vector) -> Matrix:
        return self._held


def _crews(phases: int, servers: int) -> tuple[Matrix, Matrix, Matrix]:
    """The servers in each phase, and the crew with one more and with one fewer in it; -1 where there is none."""
    crews = [crew for busy in range(servers + 1) for crew in combinations_with_replacement(range(phases), busy)]
    index = {crew: row for row, crew in enumerate(crews)}
    larger, smaller = np.full((len(crews) + 1, phases), -1), np.full((len(crews) + 1, phases), -1)
    for row, crew in enumerate(crews):
        for phase in range(phases) if len(crew) < servers else ():
            larger[row, phase] = grown = index[tuple(sorted((*crew, phase)))]
            smaller[grown, phase] = row
    return np.array([[crew.count(phase) for phase in range(phases)] for crew in crews]), larger, smaller
