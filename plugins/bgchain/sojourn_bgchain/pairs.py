"""What two stations that feed each other do together, beyond what each does in the background."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.linalg import kron
from sojourn_bgchain.automata import Resolution
from sojourn_bgchain.background import NEVER, Background
from sojourn_bgchain.balance import iterate
from sojourn_bgchain.cluster import Cluster, closed_points, felt_sources
from sojourn_bgchain.feeds import feeds_of
from sojourn_bgchain.measures import Measures, measure, ratio
from sojourn_bgchain.stations import Detail, Layout, StationChain, Stations

COARSE = Resolution(growth=1.0, cells=3)
_TAIL = 0.02  # the share of a station's open jobs that lies beyond the top node
_DROPPED, _MOST_DROPPED = 1e-3, 2e-2  # the weight of the states left out: always, and at most
_IMBALANCE = 2e-4
_LEAST_EASE = 1e-4  # some 10,000 open jobs; with more, the iteration stalls before it sees the slowest relaxation
_MAX_CELLS = 4_000_000


class Pairs:
    """Chains of two stations, on a coarse lattice whose error cancels against that of each station alone."""

    def __init__(self, stations: Stations) -> None:
        self.stations, self.traffic, self.background = stations, stations.traffic, stations.background
        self._alone: dict[tuple[int, Detail], tuple[StationChain, Measures]] = {}

    def alone(self, station: int, detail: Detail) -> tuple[StationChain, Measures]:
        if (station, detail) not in self._alone:
            fine, outside = self.stations.chains[station], self.background.outside([station])
            tops = fine.layout.tops.copy()
            for counter in (counter for counter in fine.automaton.counters if counter >= self.traffic.chains):
                depths = -np.log(np.maximum(fine.tail(counter), 1e-300))
                tops[counter] = np.interp(-math.log(_TAIL), depths, fine.layout.nodes[counter])
            layout = Layout(self.traffic, station, tops, COARSE, detail)
            chain = StationChain(layout, self.background, self.stations.stays, outside)
            self._alone[station, detail] = chain, chain.solve(outside, self.stations.biases[station])[0]
        return self._alone[station, detail]

    def factors(
        self, pair: Sequence[int], details: Sequence[Detail], most_states: float
    ) -> tuple[Matrix, Vector] | None:
        """The factors on the delays by member and stream, and on the throughputs; None if the chain is out of reach."""
        chains, before = zip(*map(self.alone, pair, details), strict=True)
        if (ease := min(chain.ease for chain in chains)) < _LEAST_EASE:
            return None
        feeds, outside = feeds_of(self.traffic, pair, self.stations.stays), self.background.outside(pair)
        guess = self._guess(chains, felt_sources(self.traffic, feeds), outside, most_states)
        if guess is None:
            return None
        automata, biases = [chain.automaton for chain in chains], [self.stations.biases[station] for station in pair]
        cluster = Cluster(self.traffic, pair, automata, feeds, self.background.strides, guess[0])
        table = cluster.table(biases, self.background.inflow(outside))
        chances = iterate(cluster.balance(table), guess[1], _IMBALANCE * ease)
        if chances is None:
            return None
        after = [measure(cluster, member, chances, table, biases[member])[0] for member in range(2)]
        fine = [self.stations.measures[station] for station in pair]
        new, old, best = (np.array([own.delay for own in measures]) for measures in (after, before, fine))
        # A coarser station has another delay of its own, so what the pair adds to it carries over as a sum.
        delays = np.where(new > old, 1 + ratio(new - old, best), ratio(new, old, 1))
        paces = ratio(after[0].pace + after[1].pace, before[0].pace + before[1].pace, 1)
        is_sound = min(delays.min(), paces.min()) > 0 and (abs(paces[self.traffic.chains :] - 1) < _MOST_DROPPED).all()
        return (delays, paces) if is_sound else None

    def _guess(
        self, chains: Sequence[StationChain], sources: Sequence[int], outside: Vector, most_states: float
    ) -> tuple[Matrix, Vector] | None:
        """The states worth keeping, and their chances if only the populations and the sources tied the stations."""
        streams = [self.traffic.sources[stream] for stream in sources]
        phase = reduce(kron, [stream.phase for stream in streams], np.ones(1))
        if chains[0].automaton.size * chains[1].automaton.size > _MAX_CELLS:
            return None
        given = [_given_phase(chain, sources, [stream.order for stream in streams]) for chain in chains]
        closed = [closed_points(chain.automaton, self.background.strides) for chain in chains]
        tie = _tie(self.background, [chain.station for chain in chains], outside)[np.ix_(*closed)]
        kept = _kept(chains, [own * phase**0.5 for own in given], tie, most_states / len(phase))
        if kept is None:
            return None
        first, second = np.nonzero(kept)
        chances = (given[0][first] * given[1][second] * phase * tie[kept][:, None]).reshape(-1)
        return np.repeat(kept[..., None], len(phase), axis=2), chances / chances.sum()


def _given_phase(chain: StationChain, sources: Sequence[int], orders: Sequence[int]) -> Matrix:
    """By the station's state and the phase of these sources, the chance of the first given the second."""
    own = np.zeros((chain.automaton.size, chain.phases))
    own[tuple(chain.cluster.states)] = chain.chances
    felt = [order if stream in chain.cluster.sources else 1 for stream, order in zip(sources, orders, strict=True)]
    own = (own / own.sum(axis=0)).reshape(-1, *felt)
    return np.broadcast_to(own, (len(own), *orders)).reshape(len(own), -1)


def _kept(chains: Sequence[StationChain], parts: Sequence[Matrix], tie: Matrix, most: float) -> Matrix | None:
    """The mask of the pairs of states to keep: all but the lightest, and with each all those that it drains to."""
    first, second = (chain.automaton for chain in chains)
    sizes = [
        abs(part) * (1 + own.present.sum(axis=0))[:, None] for part, own in zip(parts, (first, second), strict=True)
    ]
    points, count = (
        (first.point[:, None] * second.lattice.size + second.point),
        first.lattice.size * second.lattice.size,
    )
    weights = np.bincount(points.reshape(-1), (sizes[0] @ sizes[1].T * tie).reshape(-1), count)
    states = np.bincount(points[tie > 0], minlength=count)
    ranks = (weights / np.maximum(states, 1) ** 0.5).reshape(*first.lattice.shape, *second.lattice.shape)
    for axis in range(ranks.ndim):
        ranks = np.flip(np.maximum.accumulate(np.flip(ranks, axis), axis), axis)
    order = np.argsort(ranks.reshape(-1))
    lost, left = np.cumsum(weights[order]) / weights.sum(), states.sum() - np.cumsum(states[order])
    cut = max(int(np.searchsorted(lost, _DROPPED * (left[0] > 1500))), int((left <= most).argmax()))
    if cut and lost[cut - 1] > _MOST_DROPPED:
        return None
    return (ranks.reshape(-1) >= ranks.reshape(-1)[order[cut]])[points] & (tie > 0)


def _tie(background: Background, pair: Sequence[int], outside: Vector) -> Matrix:
    """By the closed jobs at each of two stations, their joint chance over the product of their own."""
    counts, points = background.counts, np.arange(len(outside))
    fits = (counts[:, :, None] + counts[:, None, :] < np.array(background.shape)[:, None, None]).all(axis=0)
    both = np.where(fits, outside[np.where(fits, points[:, None] + points, 0)], NEVER)
    logs = background.weights[pair[0]][:, None] + background.weights[pair[1]] + both
    joint = np.exp(np.maximum(logs - logs.max(), -30)) * (both > NEVER / 2)
    joint /= joint.sum()
    return joint / np.outer(joint.sum(axis=1) + 1e-7, joint.sum(axis=0) + 1e-7)
