"""The chain of one station or of two, with the phases of the open sources that reach them."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.linalg import off_diagonal
from sojourn.numerics.streams import Stream
from sojourn_bgchain.automata import Automaton, Moves
from sojourn_bgchain.feeds import Feeds
from sojourn_bgchain.traffic import Traffic


class Paths(NamedTuple):
    """Moves under construction: where each began, the coordinates that it has reached, and its rate as in `Moves`."""

    source: Vector
    reached: Matrix
    value: Vector
    pick: Vector

    def then(self, axis: int, moves: Moves, offset: int = 0) -> "Paths":
        origin, move = moves.out_of(self.reached[axis])
        reached, pick = self.reached.take(origin, axis=1), moves.pick[move]
        reached[axis] = moves.target[move]
        pick = np.where(pick > 0, pick + offset, self.pick[origin])
        return Paths(self.source[origin], reached, self.value[origin] * moves.value[move], pick)

    def times(self, factor: float) -> "Paths":
        return self._replace(value=self.value * factor)


def _matrix_moves(matrix: Matrix) -> Moves:
    rows, columns = np.indices(matrix.shape)
    return Moves(len(matrix), [(rows, columns, matrix, 0)])


def felt_sources(traffic: Traffic, feeds: Feeds) -> list[int]:
    return [stream for stream in traffic.sources if feeds.outer[traffic.chains + stream].any()]


class Cluster:
    """The axes of a state are the members' own states, and last the phase of the sources.

    `allowed` masks the states that are kept. `views[member, stream]` lists the ways in of a stream's jobs, each with
    its flow and the paths that lead up to the admission.
    """

    def __init__(
        self,
        traffic: Traffic,
        members: Sequence[int],
        automata: Sequence[Automaton],
        feeds: Feeds,
        strides: Vector,
        allowed: Matrix,
    ) -> None:
        self.traffic, self.members, self.automata, self.feeds = traffic, list(members), automata, feeds
        self.sources = felt_sources(traffic, feeds)
        self.states = np.array(np.nonzero(allowed), dtype=np.int32)
        self.size = self.states.shape[1]
        self._index = np.full(allowed.shape, -1, dtype=np.int32)
        self._index[allowed] = np.arange(self.size)
        closed = (closed_points(own, strides)[states] for own, states in zip(automata, self.states, strict=False))
        self.closed = sum(closed)
        self._offsets = np.cumsum([0] + [1 + own.lattice.counts.size for own in automata])
        numbers = np.arange(self.size, dtype=np.int32)
        self._here = Paths(numbers, self.states, np.ones(self.size), 0 * numbers)
        self.views: dict[tuple[int, int], list[tuple[float, Paths]]] = {}
        self._moves: list[tuple[Vector, ...]] = []
        # Where streams share a counter, each job counts by its size, so that a burst brings its true work.
        means, flows = traffic.means[:, self.members], traffic.flows[:, self.members]
        self._unfed = traffic.by_counter(flows)
        self._sizes = means * (self._unfed / np.maximum(traffic.by_counter(means * flows), 1e-300))[traffic.counters]
        self._add_sources()
        for member in range(len(members)):
            self._add_service(member)
        for member in range(len(members)):
            self._add_outer(member)
        self._source, self._target, self._value, self._pick = map(np.concatenate, zip(*self._moves, strict=True))
        del self._moves, self._index

    def _add(self, paths: Paths) -> None:
        target = self._index[tuple(paths.reached)]
        kept = np.flatnonzero((target >= 0) & (target != paths.source))
        self._moves.append((paths.source[kept], target[kept], paths.value[kept], paths.pick[kept]))

    def _admit(self, paths: Paths, member: int, counter: int) -> None:
        """A job that would lead to a state left out is lost. To hold it back could lock the stations."""
        join = self.automata[member].join[counter]
        origin, move = join.out_of(paths.reached[member])
        reached = paths.reached.take(origin, axis=1)
        before, reached[member] = reached[member].copy(), join.target[move]
        reached[member] = np.where(self._index[tuple(reached)] < 0, before, reached[member])
        self._add(Paths(paths.source[origin], reached, paths.value[origin] * join.value[move], paths.pick[origin]))

    def _route(
        self, paths: Paths, counter: int, rate: float, streams: Sequence[int], flows: Matrix, most: float
    ) -> None:
        """Events at this rate bring these flows, by stream and member, but at most `most` jobs each on average."""
        wanted = (flows * self._sizes[streams]).sum(axis=0) / rate
        chances = wanted / max(1, wanted.sum() / most)
        for member in np.flatnonzero(chances).tolist():
            self._admit(paths.times(chances[member]), member, counter)
            self._unfed[counter, member] -= chances[member] * rate
            for stream, flow in zip(streams, flows[:, member], strict=True):
                self.views.setdefault((member, stream), []).append((flow, paths))
        if abs(chances.sum() - 1) > 1e-12:
            self._add(paths.times(1 - chances.sum()))

    def _add_sources(self) -> None:
        if not self.sources:
            return
        chains, stream = self.traffic.chains, reduce(Stream.beside, [self.traffic.sources[k] for k in self.sources])
        hidden = off_diagonal(stream.d0)
        for source, (mark,), rate in zip(self.sources, stream.marks, stream.rates, strict=True):
            arrivals = self._here.then(-1, _matrix_moves(mark))
            self._route(
                arrivals,
                self.traffic.counters[chains + source],
                rate,
                [chains + source],
                self.feeds.outer[chains + source, None],
                np.inf,
            )
        self._add(self._here.then(-1, _matrix_moves(hidden)))

    def _add_service(self, member: int) -> None:
        own, traffic, offset = self.automata[member], self.traffic, self._offsets[member]
        self._add(self._here.then(member, own.hidden, offset))
        for counter in own.counters:
            streams = np.flatnonzero(traffic.counters == counter).tolist()
            rate = traffic.flows[streams, self.members[member]].sum()
            done = self._here.then(member, own.done[counter], offset)
            self._route(done, counter, rate, streams, self.feeds.passed[streams, member], 1)

    def _add_outer(self, member: int) -> None:
        own, chains, feeds = self.automata[member], self.traffic.chains, self.feeds
        for chain in np.flatnonzero(feeds.outer[:chains, member]).tolist():
            paths = self._here._replace(pick=self._offsets[-1] + self.closed * chains + chain)
            self._add(paths.then(member, own.join[chain]).times(feeds.outer[chain, member]))
            self.views.setdefault((member, chain), []).append((feeds.outer[chain, member], paths))
        for stream, flow in enumerate(feeds.outer[chains:, member]):
            if stream not in self.sources:
                self.views.setdefault((member, chains + stream), []).append((flow, self._here))
        for counter, rate in enumerate(self._unfed[chains:, member], chains):
            if rate > 1e-9 * self.traffic.by_counter(self.traffic.flows)[counter, self.members[member]]:
                self._add(self._here.then(member, own.join[counter]).times(rate))

    def table(self, biases: Sequence[Vector], inflow: Matrix) -> Vector:
        own = [automaton.table(bias) for automaton, bias in zip(self.automata, biases, strict=True)]
        return np.concatenate([*own, inflow.T.reshape(-1)])

    def balance(self, table: Vector) -> sparse.coo_array:
        """The transpose of the generator, with repeated entries not yet summed."""
        rates, states = self._value * table[self._pick], self._here.source
        entries = np.concatenate([rates, -np.bincount(self._source, rates, self.size)])
        places = np.concatenate([self._target, states]), np.concatenate([self._source, states])
        return sparse.coo_array((entries, places), shape=(self.size, self.size))

    def found(self, member: int, stream: int, chances: Vector, table: Vector) -> Vector:
        """The distribution of the member's state that the stream's jobs find."""
        size, total = self.automata[member].size, np.zeros(self.automata[member].size)
        for flow, paths in self.views[member, stream]:
            if flow > 0:
                seen = np.bincount(paths.reached[member], chances[paths.source] * paths.value * table[paths.pick], size)
                total += seen * (flow / seen.sum())
        return total / total.sum()


def closed_points(automaton: Automaton, strides: Vector) -> Vector:
    """For each state, the background's number for its closed jobs."""
    return strides @ automaton.present[: automaton.chains].astype(int)
