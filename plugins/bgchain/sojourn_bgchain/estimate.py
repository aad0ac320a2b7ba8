"""The means of the whole network: the stations' fixed point, corrected pair by pair, and fitted to the populations."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.settle import settle
from sojourn_bgchain import MAX_VECTORS
from sojourn_bgchain.feeds import onward_moves
from sojourn_bgchain.measures import Measures, ratio
from sojourn_bgchain.pairs import COARSE, Pairs
from sojourn_bgchain.stations import FINE, MAX_STATES, Detail, Layout, StationChain, Stations, first_tops
from sojourn_bgchain.traffic import Traffic, first_guess

PAIR_STATES = 190_000
"""A budget of states, which the pairs share by the square root of their number."""

_LOSSES = {Detail.FULL: 0, Detail.FOLDED: 1, Detail.POOLED: 5}
_PRUNED = 8  # a pair's chain is about this many times smaller once its rare states are left out
_WEAKEST_LINK = 0.02
_MIXING_ROUNDS, _MIXING_STRIDE, _MIXED = 100, 0.8, 0.02
_REPEATED_SMOOTHING, _REPEATED_PACE, _SHARING_POWER = 0.6, 0.75, 0.45
"""Fitted to simulations of random networks; the error changes little around them."""
Groups = tuple[tuple[int, ...], ...]


def grouped(demands: Matrix, chains: Sequence[int], count: int) -> Groups:
    """Complete linkage on the relative distance between the chains' demands, with ties to the lowest indices."""
    gaps = abs(demands[:, None] - demands).sum(axis=2) / np.add.outer(demands.sum(axis=1), demands.sum(axis=1))
    groups: list[tuple[int, ...]] = [(chain,) for chain in chains]
    while len(groups) > count:
        first, second = min(combinations(groups, 2), key=lambda pair: gaps[np.ix_(*pair)].max())
        groups = sorted([*(group for group in groups if group not in (first, second)), tuple(sorted(first + second))])
    return tuple(groups)


class Estimate:
    """`measures` holds arrays by stream and station; `traffic` has the final throughputs."""

    def __init__(self, traffic: Traffic, groups: int | None) -> None:
        self._demands = traffic.work[: traffic.chains, :, 0]
        self.traffic, self.stays, self._rough = first_guess(traffic)
        self._solved: dict[tuple[Groups, bool], Pairs] = {}
        self.groups, self.pools_open = self._choose(groups)
        self.passes = self._passes(self.groups)
        self._solve_stations()
        if not self.groups and traffic.chains > 1:
            self._unmerge()
        self.pairs: dict[tuple[int, int], tuple[Matrix, Vector]] = {}
        self.missed: list[tuple[int, int]] = []
        self._find_pairs()
        self._correct_pairs()
        self._correct_sharing()
        self._fill_populations()

    def _passes(self, groups: int) -> list[Groups]:
        """Each pass carries its first chain alone and the others in `groups` groups; with 0, one pass merges all."""
        chains = range(self.traffic.chains)
        if groups >= len(chains) - 1:
            return [tuple((chain,) for chain in chains)]
        if not groups:
            return [(tuple(chains),)]
        return [((own,), *grouped(self._demands, [c for c in chains if c != own], groups)) for own in chains]

    def _layouts(self, groups: Groups, pools_open: bool) -> list[Layout]:
        traffic = self.traffic.merged(groups, pools_open)
        tops = first_tops(traffic, self.stays)
        return [Layout(traffic, station, tops[:, station], FINE, Detail.FULL) for station in traffic.queues]

    def _is_affordable(self, passes: list[Groups], pools_open: bool) -> bool:
        sizes = [[sum(self.traffic.populations[chain] for chain in group) + 1 for group in own] for own in passes]
        if max(map(math.prod, sizes)) > MAX_VECTORS:
            return False
        layouts = [layout for groups in passes for layout in self._layouts(groups, pools_open)]
        is_phased = all(own.is_phased or not own.keys.makes_wait or own.keys.servers > 4 for own in layouts)
        states = [layout.size for layout in layouts]
        return is_phased and max(states, default=0) <= MAX_STATES and sum(states) <= 2 * MAX_STATES

    def _choose(self, asked: int | None) -> tuple[int, bool]:
        """The finest form that is affordable."""
        chains, opens = self.traffic.chains, len(self.traffic.entries)
        counts = [asked] if asked is not None else dict.fromkeys([chains - 1, *range(min(chains - 2, 2), -1, -1)])
        forms = [(count, pools) for count in counts for pools in (False, True)[opens < 2 :]]
        return next((form for form in forms[:-1] if self._is_affordable(self._passes(form[0]), form[1])), forms[-1])

    def form(self, groups: Groups, pools_open: bool) -> Pairs:
        if (groups, pools_open) not in self._solved:
            self._solved[groups, pools_open] = Pairs(Stations(self.traffic.merged(groups, pools_open), self.stays))
        return self._solved[groups, pools_open]

    def _stations(self) -> Measures:
        """A chain's measures come from the pass that carries it, and the open streams' from the mean of all."""
        chains, shape = self.traffic.chains, self.traffic.flows.shape
        total = Measures._make([*np.zeros((5, *shape)), np.zeros((2, shape[1]))])
        for groups in self.passes:
            stations, weights = self.form(groups, self.pools_open).stations, np.full(shape[0], 1 / len(self.passes))
            if len(self.passes) > 1:
                weights[:chains] = np.arange(chains) == groups[0][0]
            for station, found in stations.measures.items():
                for whole, part in zip(total[:-1], found[:-1], strict=True):
                    whole[:, station] += weights * part[stations.traffic.streams] * (self.traffic.flows[:, station] > 0)
                total.scatter[:, station] += found.scatter / len(self.passes)
        total.stretch[total.stretch == 0] = 1
        return total

    def _solve_stations(self) -> None:
        self.measures = self._stations()
        self.paces = ratio(self.measures.pace.sum(axis=1), (self.measures.pace > 0).sum(axis=1), 1)

    def _unmerge(self) -> None:
        """Solves the merged chain again until the mix of its parts holds their populations."""
        chains, first = self.traffic.chains, self.traffic

        def step(logs: Vector) -> tuple[Vector, Vector]:
            if logs.any():
                self.traffic, self._solved = first.at_rates(np.exp(logs)), {}
                self._solve_stations()
            mix = self._share_out()
            return logs + _MIXING_STRIDE * np.log(mix), mix

        what = "the shares of the merged closed chains"
        _, mix, _ = settle(step, np.zeros(chains), _MIXING_STRIDE * _MIXED, what, _MIXING_ROUNDS)
        self.paces[:chains] *= mix

    def _share_out(self) -> Vector:
        """Shares the merged chain's delays among its parts, and returns the factors that their throughputs lack."""
        chains = self.traffic.chains
        flows, work = self.traffic.flows[:chains], self.traffic.work[:chains, :, 0]
        self.measures.delay[:chains] *= ratio(self._rough * flows.sum(axis=0), (self._rough * flows).sum(axis=0), 1)
        mix = np.array(self.traffic.populations) / np.add(*self._cycles())
        queueing = work[:, self.traffic.queues].sum(axis=1)
        return mix * ratio(queueing.sum(), mix @ queueing, 1)

    def _cycles(self) -> tuple[Vector, Vector]:
        """By chain, its jobs that hold a server and those that do not, at the traffic's throughputs."""
        traffic, measures = self.traffic, self.measures
        units = np.where([station.makes_wait for station in traffic.stations], traffic.flows, traffic.work[..., 0])
        parts = traffic.work[..., 0] * measures.stretch, units * measures.delay
        return parts[0][: traffic.chains].sum(axis=1), parts[1][: traffic.chains].sum(axis=1)

    def _links(self) -> list[tuple[int, int]]:
        """The pairs of stations of which one takes a fair part of its jobs from the other, the strongest few."""
        traffic, stays, chains = self.traffic, self.stays, self.traffic.chains
        passed, flows = traffic.transfers[:chains].sum(axis=0), traffic.flows.sum(axis=0)
        for station in traffic.queues if len(traffic.entries) else ():
            onward = onward_moves(traffic, stays, stays[station])
            onward[:, station] = 0
            steps = np.eye(len(flows)) - onward.swapaxes(1, 2)
            reached = np.linalg.solve(steps, traffic.transfers[chains:, station, :, None])[..., 0]
            passed[station] += np.minimum(reached, traffic.flows[chains:, station, None]).sum(axis=0)
        strengths = np.maximum(passed, passed.T) ** 2 / np.outer(flows, flows)
        pairs = sorted(combinations(traffic.queues, 2), key=lambda pair: -strengths[pair])
        return [pair for pair in pairs[: 2 * len(traffic.queues)] if strengths[pair] > _WEAKEST_LINK]

    def _ways(self, pair: Sequence[int], most: float) -> Iterator[tuple[Pairs, tuple[Detail, ...]]]:
        """The forms in which a pair may fit, those that lose least first."""
        everyone, ways = (tuple(range(self.traffic.chains)),), []
        finest = self.passes[0] if len(self.passes) == 1 else everyone
        for groups, pools_open in product(dict.fromkeys([finest, everyone]), {len(self.traffic.entries) < 2, True}):
            traffic = self.traffic.merged(groups, pools_open)
            tops, choices = first_tops(traffic, self.stays) / 2, []
            for station in pair:
                layouts = {own: Layout(traffic, station, tops[:, station], COARSE, own) for own in reversed(Detail)}
                choices.append({layout.size: own for own, layout in layouts.items()}.items())
            shared = (traffic.flows[: traffic.chains, list(pair)] > 0).all(axis=1).sum()
            repeats = 2.0**shared * math.prod(source.order for source in traffic.sources.values())
            for (first, one), (second, other) in product(*choices):
                loss = _LOSSES[one] + _LOSSES[other] + 1.5 * (groups != finest) + 2.5 * pools_open
                if first * second / repeats <= _PRUNED * most:
                    ways.append((loss, -first * second, groups, pools_open, (one, other)))
        for _, _, groups, pools_open, details in sorted(ways):
            if self._is_affordable([groups], pools_open) or (groups, pools_open) == (everyone, True):
                yield self.form(groups, pools_open), details

    def _find_pairs(self) -> None:
        links = self._links()
        most = PAIR_STATES / max(len(links) ** 0.5 * 1.5, 1)
        for pair in links:
            for form, details in self._ways(pair, most):
                if factors := form.factors(pair, details, most):
                    streams = form.traffic.streams
                    self.pairs[pair] = factors[0].T[streams], factors[1][streams]
                    break
            else:
                self.missed.append(pair)

    def _correct_pairs(self) -> None:
        """The factors multiply, but for what they share: pairs in series smooth the same bursts and the same cycle."""
        logs, deepest = np.zeros((2, *self.measures.delay.shape))
        for pair, (delays, paces) in self.pairs.items():
            own = np.log(delays)
            logs[:, pair] += np.where(own < 0, _REPEATED_SMOOTHING * own, own)
            deepest[:, pair] = np.minimum(deepest[:, pair], own)
            self.paces *= paces ** (_REPEATED_PACE if len(self.pairs) > 1 else 1)
        self.measures.delay[:] *= np.exp(logs + (1 - _REPEATED_SMOOTHING) * deepest)

    def _correct_sharing(self) -> None:
        """Under sharing, variable service takes the edge off variable arrivals: by 2 / (1 + scv) in heavy load."""
        traffic, delay = self.traffic, self.measures.delay
        for station in (station for station in traffic.queues if not traffic.stations[station].makes_wait):
            # Bursts pile up in the jobs of the streams that bring them, so those laws count if there are any.
            streams = [k + traffic.chains for k in traffic.sources if traffic.flows[k + traffic.chains, station]]
            work, means = (own[streams or slice(None), station] for own in (traffic.work, traffic.means))
            second = ratio(work[:, 1], means).sum() / work[:, 0].sum()
            is_driven = traffic.sources or any(station in pair for pair in self.pairs)
            if is_driven and abs(second - 2) > 0.01:
                calm = self._calm(station)
                delay[:, station] = calm * ratio(delay[:, station], calm) ** ((2 / second) ** _SHARING_POWER)

    def _calm(self, station: int) -> Vector:
        """The delays at a station if all its open jobs came as a Poisson stream."""
        stations = self.form(self.passes[0], self.pools_open).stations
        traffic, outside = stations.traffic._replace(sources={}), stations.background.outside([station])
        layout = Layout(traffic, station, stations.chains[station].layout.tops, FINE, Detail.POOLED)
        calm, _ = StationChain(layout, stations.background, self.stays, outside).solve(
            outside, stations.biases[station]
        )
        return calm.delay[traffic.streams] * (self.traffic.flows[:, station] > 0)

    def _fill_populations(self) -> None:
        """Each chain's throughput and delays share the gap to its population, the delays more as they weigh more."""
        traffic, chains, sizes = self.traffic, self.traffic.chains, np.array(self.traffic.populations)
        (serving, delayed), paces = self._cycles(), self.paces[:chains]
        paces = paces * (sizes / (paces * (serving + delayed))) ** (serving / (serving + delayed))
        for station in traffic.queues:
            busy = traffic.work[:, station, 0] * self.measures.stretch[:, station]
            free, used = traffic.stations[station].servers - busy[chains:].sum(), paces @ busy[:chains]
            if used > free and traffic.stations[station].discipline != "delay":
                paces = np.where(busy[:chains] > 0, paces * free / used, paces)
        self.measures.delay[:chains] *= np.maximum(ratio(sizes / paces - serving, delayed), 0)[:, None]
        self.traffic = traffic.at_rates(paces)
