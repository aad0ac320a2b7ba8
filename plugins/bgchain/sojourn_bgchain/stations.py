"""Each station in the background of the others, iterated until the two agree (after Marie 1979)."""

import math
from enum import IntEnum

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.two_phases import two_phases
from sojourn_bgchain.automata import Automaton, Pool, Resolution, Servers, open_nodes
from sojourn_bgchain.background import NEVER, Background
from sojourn_bgchain.balance import Elimination, iterate
from sojourn_bgchain.cluster import Cluster, closed_points, felt_sources
from sojourn_bgchain.feeds import feeds_of
from sojourn_bgchain.measures import Measures, measure
from sojourn_bgchain.traffic import Traffic

FINE = Resolution(growth=0.7, cells=5)
MAX_CREWS = 130
MAX_STATES = 60_000
_DIRECT_WORK, _MOST_WORK = 3e7, 2e10
_IMBALANCE = 1e-5
SETTLED = 3e-3
MAX_SWEEPS = 100


def first_tops(traffic: Traffic, stays: Vector) -> Matrix:
    """By counter and station, a count of open jobs that is seldom exceeded."""
    return 4 + 7 * traffic.by_counter(traffic.flows) * stays * (1 + bool(traffic.sources))


class Detail(IntEnum):
    """How much a chain knows of its servers."""

    FULL = 0
    FOLDED = 1
    """Only one counter's service has phases."""
    POOLED = 2


def _folded(moments: Matrix, flows: Vector) -> Matrix:
    """Exponential laws, of which one takes on all that the work's second moment has beyond theirs."""
    folded = moments[:, :1] ** np.arange(1, 4) * [1, 2, 6]
    excess = flows[:, None] * (moments - folded)
    carrier = int((excess[:, 1] * np.sign(excess[:, 1].sum())).argmax())
    folded[carrier] += excess.sum(axis=0) / (flows[carrier] or 1)
    return folded


class Layout:
    """The shape of a station's chain, known before it is built. `crews` is 1 if the servers' phases are left out."""

    def __init__(self, traffic: Traffic, station: int, tops: Vector, resolution: Resolution, detail: Detail) -> None:
        self.traffic, self.station, self.tops, self.keys = traffic, station, tops, traffic.stations[station]
        flows, servers = traffic.by_counter(traffic.flows[:, station]), self.keys.servers
        self.moments = traffic.by_counter(traffic.work[:, station]) / np.where(flows > 0, flows, 1)[:, None]
        if detail == Detail.FOLDED:
            self.moments = _folded(self.moments, flows)
        phases = sum(len(two_phases(own).exits) for own in self.moments[flows > 0])
        self.crews = math.comb(min(servers, MAX_CREWS) + phases - 1, phases - 1)
        self.is_phased = detail != Detail.POOLED and self.keys.makes_wait and max(self.crews, servers) < MAX_CREWS
        self.crews = self.crews if self.is_phased else 1
        self.nodes = [np.arange(size + 1.0) for size in traffic.populations]
        hump = 0 if self.is_phased else servers - 1
        self.nodes += [open_nodes(top, hump, resolution) for top in tops[traffic.chains :]]
        self.nodes = [own if flow else own[:1] for own, flow in zip(self.nodes, flows, strict=True)]
        sources = (stream for k, stream in traffic.sources.items() if traffic.flows[traffic.chains + k, station])
        self.size = math.prod(map(len, self.nodes)) * self.crews * math.prod(stream.order for stream in sources)

    @property
    def fits(self) -> bool:
        """Whether the chain is affordable and has the phases that it needs."""
        return self.size <= MAX_STATES and (self.is_phased or not self.keys.makes_wait)

    def automaton(self) -> Automaton:
        return (Servers if self.is_phased else Pool)(self.keys, self.moments, self.nodes, self.traffic.chains)


class StationChain:
    """One station with the sources that it feels. `chances` is its last solution."""

    def __init__(self, layout: Layout, background: Background, stays: Vector, outside: Vector) -> None:
        self.layout, self.station, self.background = layout, layout.station, background
        self.automaton, traffic = layout.automaton(), layout.traffic
        feeds = feeds_of(traffic, [self.station], stays)
        self.phases = math.prod(traffic.sources[stream].order for stream in felt_sources(traffic, feeds))
        is_possible = outside[closed_points(self.automaton, background.strides)] > NEVER / 2
        allowed = np.repeat(is_possible[:, None], self.phases, axis=1)
        self.cluster = Cluster(traffic, [self.station], [self.automaton], feeds, background.strides, allowed)
        self._elimination = Elimination()
        longest = max(map(len, layout.nodes))
        self._work = self.cluster.size * (self.cluster.size / longest) ** 2  # of elimination, roughly
        self._is_direct = self._work < _DIRECT_WORK
        opens = self.automaton.present[traffic.chains :, self.cluster.states[0]]
        shape = np.exp(-(6 / layout.tops[traffic.chains :]) @ opens)
        shape /= np.bincount(self.cluster.closed, shape)[self.cluster.closed]
        self.chances = shape * background.marginal(self.station, outside)[self.cluster.closed]

    def solve(self, outside: Vector, bias: Vector) -> tuple[Measures, Vector]:
        table = self.cluster.table([bias], self.background.inflow(outside))
        balance = self.cluster.balance(table)
        chances = None if self._is_direct else iterate(balance, self.chances, _IMBALANCE * self.ease)
        if chances is None and self._work > _MOST_WORK:
            chances = iterate(balance, self.chances, _IMBALANCE * self.ease, patient=True)
            if chances is None:
                raise AccuracyError("a station's chain did not settle; merge more with the setting groups")
        self._is_direct = chances is None
        self.chances = self._elimination.solve(balance, self.chances) if chances is None else chances
        return measure(self.cluster, 0, self.chances, table, bias)

    @property
    def ease(self) -> float:
        """The slowest relaxation of a long queue shows in the imbalance only by this factor."""
        opens = self.layout.nodes[self.automaton.chains :]
        return 1 / (1 + max((own[-1] for own in opens), default=0) / 100) ** 2

    def tail(self, counter: int) -> Vector:
        """For each node of an open count, the share of its mean at or beyond it. Averaging cancels any zigzag."""
        lattice = self.automaton.lattice
        places = lattice.places[counter, self.automaton.point[self.cluster.states[0]]]
        parts = np.bincount(places, self.chances, len(lattice.nodes[counter])) * (lattice.nodes[counter] + 1)
        sums = np.cumsum(parts[::-1])[::-1] / parts.sum()
        return np.maximum.accumulate(abs(sums + np.append(1, sums[:-1]))[::-1])[::-1] / 2


class Stations:
    """The fixed point: `chains`, `measures` and `biases` by station, in a `background` that has their marginals."""

    def __init__(self, traffic: Traffic, stays: Vector) -> None:
        self.traffic, self.stays, self.background = traffic, stays, Background(traffic)
        self._tops = first_tops(traffic, stays)
        self.chains: dict[int, StationChain] = {}
        self.biases = {station: np.ones(len(self._tops)) for station in traffic.queues}
        self.measures: dict[int, Measures] = {}
        self.sweeps, self.residual, self._stride = 0, math.inf, 1.0
        while not self.residual < SETTLED:
            if self.sweeps == MAX_SWEEPS:
                raise AccuracyError(f"the stations still moved by {self.residual:.1e} after {MAX_SWEEPS} sweeps")
            residual = max(map(self._update, traffic.queues), default=0) / self._stride
            if residual > 0.9 * self.residual:  # the updates overshoot, so they are taken in part
                self._stride = max(0.6 * self._stride, 0.1)
            self.sweeps, self.residual = self.sweeps + 1, residual

    def _widened(self, station: int, outside: Vector) -> tuple[Measures, Vector]:
        """Builds the station's chain, with room for more open jobs until that changes nothing."""
        tops, before = self._tops[:, station], None
        fitting = (own for own in Detail if Layout(self.traffic, station, tops, FINE, own).fits)
        detail = next(fitting, Detail.POOLED)
        while tops.max() < 1e15:
            layout = Layout(self.traffic, station, tops, FINE, detail)
            chain = self.chains[station] = StationChain(layout, self.background, self.stays, outside)
            measures, bias = chain.solve(outside, self.biases[station])
            ends = np.zeros(len(tops))
            for counter in (counter for counter in chain.automaton.counters if counter >= self.traffic.chains):
                ends[counter] = chain.tail(counter)[-1]
            if ends.max() < 0.015 or (before and np.allclose(measures.delay, before.delay, rtol=0.02, atol=0)):
                return measures, bias
            tops, before = tops * np.where(ends > 0.1, 4, np.where(ends > 0.015, 2, 1)), measures
        raise AccuracyError("the open jobs of a station have no bound in its chain")

    def _update(self, station: int) -> float:
        """Solves one station again, and returns the relative change."""
        outside, before = self.background.outside([station]), self.measures.get(station)
        found = self.chains[station].solve(outside, self.biases[station]) if before else self._widened(station, outside)
        chain, measures = self.chains[station], found[0]
        self.measures[station] = measures
        self.biases[station] = self.biases[station] * (found[1] / self.biases[station]) ** self._stride
        closed = np.bincount(chain.cluster.closed, chain.chances, len(outside))
        self.background.fit(station, outside, closed, self._stride)
        if before is None:
            return math.inf
        unit = self.traffic.means[:, station] if chain.automaton.station.makes_wait else 1
        times = np.maximum(measures.stretch * unit + measures.delay, 1e-300)
        return float((abs(measures.delay - before.delay) / times).max())
