"""Product-form networks by convolution, without a subtraction and with every number a probability.

The demands are first tilted so that the stations, taken as independent, would hold the populations on average. Their
weights are then distributions whose convolution is near its mode at the populations, so nothing overflows, and what
underflows is negligible. A station's `speeds` are its rates of work with 1, 2, ... jobs, of which the last repeats.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import pairwise

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import scaled_products
from sojourn.numerics.linalg import kron, largest, least, row_sums

_SMALLEST_CONSTANT = 1e-250
_SWEPT = 16  # stations at once: few enough that their weights stay in range until they are scaled
_KEPT_POINTS = 20_000


class Grid:
    """The population vectors up to `populations`, by rising total. Reversing an array over it takes n to N - n."""

    def __init__(self, populations: Sequence[int]) -> None:
        shape = [size + 1 for size in populations]
        self.populations, self.size, self.total = tuple(populations), math.prod(shape), sum(populations)
        counts = np.indices(shape).reshape(len(shape), -1)
        self.order = np.argsort(counts.sum(axis=0), kind="stable")
        self.counts = counts[:, self.order]
        """By chain, the jobs at each point."""
        self.totals = self.counts.sum(axis=0)
        self.starts = np.searchsorted(self.totals, np.arange(self.total + 2))
        place = np.empty(self.size, dtype=int)
        place[self.order] = np.arange(self.size)
        strides = np.array([math.prod(shape[chain + 1 :]) for chain in range(len(shape))])
        self.below = np.where(self.counts > 0, place[self.order - strides[:, None]], self.size)
        """By chain, the point with one job fewer; `size` where there is none."""

    @lazy
    def levels(self) -> list[tuple[slice, Matrix]]:
        """For each total from 1 up, its points and their part of `below`."""
        return [(slice(a, b), self.below[:, a:b].copy()) for a, b in pairwise(self.starts[1:].tolist())]

    @lazy
    def left(self) -> Matrix:
        """The point N - n for each point n, or `size`: with a job of each chain taken from N, and last with none."""
        return np.concatenate([self.below, np.arange(self.size)[None]])[:, ::-1].copy()

    def by_total(self, values: Matrix) -> Matrix:
        return np.add.reduceat(values, self.starts[:-1], -1)

    def padded(self, values: Matrix) -> Matrix:
        longer = np.concatenate([values, values[:1]])
        longer[-1] *= 0
        return longer

    def step(self, values: Vector, shares: Vector) -> Vector:
        """Adds one job, of each chain with these probabilities."""
        return shares.dot(self.padded(values).take(self.below))

    def repeat(self, values: Vector, shares: Matrix, *, in_turn: bool = False) -> Matrix:
        """For each row of `shares`, the sum of 0, 1, 2, ... steps: from `values`, or `in_turn` from the row before."""
        if len(self.populations) == 1:
            found = [values]
            for share in shares[:, 0].tolist():
                found.append(geometric_sums(found[-1] if in_turn else values, share))
            return np.array(found[1:])
        sums, rows = self.padded(values)[None].repeat(len(shares), 0), shares[:, None]
        for points, below in self.levels:
            added, level = (rows @ sums.take(below, 1))[:, 0], sums[:, points]
            level += np.add.accumulate(added) if in_turn else added
        return sums[:, :-1]


_kept_grid = lru_cache(maxsize=16)(Grid)


def grid_of(populations: tuple[int, ...]) -> Grid:
    """Small grids are shared, so their tables are only to be read."""
    return (_kept_grid if math.prod([size + 1 for size in populations]) <= _KEPT_POINTS else Grid)(populations)


def geometric_sums(values: Matrix, ratio: Number) -> Matrix:
    """y[n] = values[n] + ratio · y[n - 1] along the last axis, by doubling."""
    sums, reach = values.copy(), 1
    while reach < sums.shape[-1] and ratio > 0:
        sums[..., reach:] += ratio * sums[..., :-reach]
        ratio, reach = ratio * ratio, 2 * reach
    return sums


def weights_of(load: Number, speeds: Vector | None, most: int, arith: Arith) -> Vector:
    """The distribution of 0 to `most` jobs at a lone station that is offered this work. No speeds means a delay."""
    if not load > 0:
        return arith.array(np.arange(most + 1) == 0)
    jobs = np.arange(1, most + 1)
    weights = scaled_products(
        load / (arith.array(jobs) if speeds is None else speeds.take(jobs - 1, mode="clip")), arith
    )
    return weights / np.add.reduce(weights)


class ClosedNetwork:
    """Stations (rows of `demands`) that the closed chains (columns) share. Speeds of None make a delay station."""

    def __init__(self, demands: Matrix, speeds: Sequence[Vector | None], grid: Grid, arith: Arith) -> None:
        self.grid, self.arith = grid, arith
        self.speeds = [None if own is None else own[: grid.total] for own in speeds]
        self.tilt = _tilt(demands, self.speeds, grid) if arith.native else arith.ones(demands.shape[1])
        self.demands = demands * self.tilt
        """The tilted demands."""
        self.loads = row_sums(self.demands)
        self.delays = [station for station, own in enumerate(speeds) if own is None]
        self.queues = [station for station, own in enumerate(speeds) if own is not None]
        self._ratios = {
            station: self.demands[station] / own[0]
            for station, own in enumerate(self.speeds)
            if own is not None and len(own) == 1 < grid.total
        }
        """By station of one speed, the factor on its weight for a job more of each chain."""
        self._known_weights: dict[int, Vector] = {}
        self._outside: dict[tuple[int, int], Vector] = {}
        self._own: dict[int, Vector] = {}

    def _weights(self, station: int) -> Vector:
        if station not in self._known_weights:
            self._known_weights[station] = weights_of(
                self.loads[station], self.speeds[station], self.grid.total, self.arith
            )
        return self._known_weights[station]

    def at_delays(self, stations: Sequence[int]) -> Vector:
        """The weights of these delay stations together."""
        if not stations:
            return self.arith.array(self.grid.totals == 0)
        loads = np.add.reduce(self.demands.take(stations, 0)).tolist()
        each = [
            weights_of(load, None, size, self.arith) for load, size in zip(loads, self.grid.populations, strict=True)
        ]
        return reduce(kron, each).take(self.grid.order)

    def _with(self, values: Vector, stations: Sequence[int]) -> Vector:
        """The weights of a subnetwork after these queueing stations are added to it."""
        steady = [self._ratios[station] for station in stations if station in self._ratios]
        for first in range(0, len(steady), _SWEPT):
            ratios = np.array(steady[first : first + _SWEPT])
            values = self.grid.repeat(values, ratios, in_turn=True)[-1]
            if self.arith.native:
                values = values * math.prod([1 - sum(own) for own in ratios.tolist()])
        return reduce(self._convolve, [station for station in stations if station not in self._ratios], values)

    def _convolve(self, values: Vector, station: int) -> Vector:
        grid, weights, speeds = self.grid, self._weights(station), self.speeds[station]
        assert speeds is not None
        shares, steps = self.demands[station] / self.loads[station], len(speeds) - 1
        # From `steps` jobs on, each job more multiplies the weight by one ratio.
        if steps + 1 == grid.total:
            steps, found = grid.total, weights[-1] * values
        else:
            found = grid.repeat(weights[steps] * values, self.demands[station, None] / speeds[-1])[0]
        if len(shares) == 1:
            total = np.convolve(values, weights[:steps])[: grid.size]
            total[steps:] += found[: grid.size - steps]
            return total
        for weight in weights[:steps][::-1]:
            found = weight * values + grid.step(found, shares)
        return found

    @lazy
    def _varied(self) -> list[int]:
        """The `queues` whose speed depends on their jobs."""
        return [station for station in self.queues if station not in self._ratios]

    @lazy
    def _base(self) -> Vector:
        return self.at_delays(self.delays)

    def _without(self, station: int) -> Vector:
        """The weights of all stations but one of `queues`; halving shares the work among those of its kind."""
        kinds = list(self._ratios), self._varied
        span, others = kinds if station in self._ratios else kinds[::-1]
        if (span[0], span[-1]) not in self._outside:
            self._outside[span[0], span[-1]] = self._with(self._base, others)
        while len(span) > 1:
            known, halves = self._outside[span[0], span[-1]], (span[: len(span) // 2], span[len(span) // 2 :])
            span, other = halves if station < halves[1][0] else halves[::-1]
            if (span[0], span[-1]) not in self._outside:
                self._outside[span[0], span[-1]] = self._with(known, other)
        return self._outside[station, station]

    def rest(self, station: int) -> Vector:
        """The weights of all the other stations together."""
        if (station, station) not in self._outside:
            if self.speeds[station] is not None:
                return self._without(station)
            others = self.at_delays([other for other in self.delays if other != station])
            self._outside[station, station] = self._with(others, self.queues)
        return self._outside[station, station]

    def _alone(self, station: int) -> Vector:
        if station not in self._own:
            if self.speeds[station] is None:
                self._own[station] = self.at_delays([station])
            else:
                self._own[station] = self._weights(station).take(self.grid.totals)
                if len(self.tilt) > 1:
                    shares = self.demands[station, None] / self.loads[station]
                    self._own[station] *= self.grid.repeat(self.at_delays([]), shares)[0]
        return self._own[station]

    def _checked(self, constants: Vector) -> Vector:
        if self.arith.native and not least(constants) > _SMALLEST_CONSTANT:
            raise AccuracyError("the weights of this network span more than doubles hold; try arith='real:20'")
        return constants

    def joints(self, station: int, arriving: slice = slice(None)) -> Matrix:
        """The distribution of a station's population vector: as each chain's jobs find it, and last over time."""
        weights = self.grid.padded(self.rest(station)).take(self.grid.left[arriving]) * self._alone(station)
        return weights / self._checked(row_sums(weights))[:, None]

    def joint(self, station: int, arriving: int | None = None) -> Vector:
        """One of the `joints`: that of a chain, or over time."""
        return self.joints(station, slice(-1, None) if arriving is None else slice(arriving, arriving + 1))[0]

    @lazy
    def _whole(self) -> Vector:
        if self._varied:
            return self._convolve(self.rest(self._varied[0]), self._varied[0])
        return self._with(self._base, self.queues)

    @lazy
    def _constants(self) -> Vector:
        """The network's weight with a job fewer of each chain, and last with all."""
        return self._checked(self._whole.take(self.grid.left[:, 0]))

    @lazy
    def throughputs(self) -> Vector:
        """By chain, the rate at which its demands are served."""
        return self.tilt * self._constants[:-1] / self._constants[-1]

    @lazy
    def mean_found(self) -> dict[int, list[Number]]:
        """By station of one speed, the mean of all its jobs under each of its `joints`.

        It needs no `rest`: a copy of the station, added to the whole, counts each state once for each job there.
        """
        if not self._ratios:
            return {}
        ratios, fewer = np.array(list(self._ratios.values())), self.grid.below[:, self.grid.left[:, 0]]
        doubled = self.grid.repeat(self._whole, ratios).take(fewer, 1, mode="clip") * (fewer < self.grid.size)
        means = (ratios[:, None] @ doubled)[:, 0] / self._constants
        return dict(zip(self._ratios, means.tolist(), strict=True))


def _tilt(demands: Matrix, speeds: Sequence[Vector | None], grid: Grid) -> Vector:
    """The chains' rates near the saddle point, by Newton's method on the convex logarithm of the weights."""
    populations = np.array(grid.populations, dtype=float)
    listed = [[1.0] if own is None else own.tolist() for own in speeds]
    pairs = zip(speeds, listed, strict=True)
    last = np.array([np.inf if own is None or len(own) == grid.total else paces[-1] for own, paces in pairs])
    rates = populations / np.array([1 / max(own) for own in listed]).dot(demands)
    rates /= max(1.0, largest(demands.dot(rates) / last) * (1 + 1 / grid.total))
    if grid.total <= 50 and all(max(own) <= 100 * min(own) for own in listed):
        return rates
    paces = np.full((len(speeds), 1 + max((len(own) for own in speeds if own is not None), default=0)), np.inf)
    is_delay, ends = np.array([own is None for own in speeds]), [0 if own is None else len(own) for own in speeds]
    paces[:, 0], jobs, rows = 0, np.arange(paces.shape[1]), np.arange(len(speeds))
    for row, own in enumerate(speeds):
        paces[row, 1 : ends[row] + 1] = 0 if own is None else np.cumsum(np.log(own))

    def cumulants(rates: Vector) -> tuple[float, Vector, Vector]:
        loads = demands @ rates
        if (ratio := loads / last).max() >= 1:
            return math.inf, loads, loads
        logs, counts = jobs * np.log(loads)[:, None] - paces, np.tile(jobs * 1.0, (len(rows), 1))
        logs[rows, ends] -= np.log1p(-ratio)
        counts[rows, ends] += ratio / (1 - ratio)
        weights = np.exp(logs - (top := logs.max(axis=1))[:, None])
        weights /= (total := weights.sum(axis=1))[:, None]
        mean = (weights * counts).sum(axis=1)
        spread = (weights * (counts - mean[:, None]) ** 2).sum(axis=1) + weights[rows, ends] * ratio / (1 - ratio) ** 2
        value = np.where(is_delay, loads, top + np.log(total)).sum() - populations @ np.log(rates)
        return value, np.where(is_delay, loads, mean), np.where(is_delay, loads, spread)

    value, mean, spread = cumulants(rates)
    for _ in range(200):  # a poor tilt costs no digits unless it underflows, and `joint` checks that
        shares = demands * rates / (demands @ rates)[:, None]
        curvature = (shares.T * (spread - mean)) @ shares + np.diag(mean @ shares * (1 + 1e-12) + 1e-9)
        gap = populations - mean @ shares
        move = np.linalg.solve(curvature, gap)
        if move @ gap < 1:
            break
        move /= max(1, abs(move).max() / 5)
        while not (trial := cumulants(rates * np.exp(move)))[0] <= value:
            move /= 2
        rates, (value, mean, spread) = rates * np.exp(move), trial
    return rates


def head_speeds(servers: int, speeds: Vector | None, arith: Arith) -> Vector:
    """A station's rates of work with 1, 2, ... jobs, at least as far as its last server."""
    if speeds is None:
        return arith.array(np.arange(1, servers + 1))
    return arith.array(speeds).take(np.arange(max(len(speeds), servers)), mode="clip")


class SharedStation:
    """A queueing station with an open `load` (arrival rate times mean service), beside up to `most` closed jobs.

    Its first `places` = len(speeds) places form a head. Behind it every job is open with probability `ratio`, until the
    closed jobs run out: r closed jobs there come with the sum of r + 1 geometric counts of open ones.
    """

    def __init__(self, speeds: Vector, load: Number, most: int, arith: Arith) -> None:
        self.speeds, self.load, self.most, self.arith = speeds, load, most, arith
        self.places, self.top = len(speeds), speeds.item(-1)
        self.ratio, self.spare = load / self.top, self.top - load

    @lazy
    def open_in_head(self) -> Matrix:
        """For m closed jobs, the distribution of the open jobs in the head. The last row holds for every larger m."""
        places, arith = self.places, self.arith
        if not self.load > 0:
            return arith.ones((1, 1))
        opens = np.arange(1, places + 1)
        jobs = np.arange(min(self.most, places) + 1)[:, None] + opens
        paces = np.concatenate([self.speeds[:-1], [self.spare]]).take(jobs - 1, mode="clip")
        ways = np.where(jobs <= places, jobs, places + 1 - opens)
        weights = np.array([scaled_products(ratios, arith) for ratios in self.load * ways / (paces * opens)])
        return weights / row_sums(weights)[:, None]

    def joint(self, closed: Vector) -> Matrix:
        """From the distribution of the closed jobs, that of (open jobs in the head, those plus the closed jobs)."""
        given = self.open_in_head
        table = closed[:, None] * given[np.minimum(np.arange(len(closed)), len(given) - 1)]
        opens = np.arange(given.shape[1])
        sheared = self.arith.zeros((len(opens), max(len(closed) + len(opens) - 1, self.places + 1)))
        sheared[opens, np.arange(len(closed))[:, None] + opens] = table
        return sheared

    def expected(self, values: Matrix, closed: int) -> Matrix:
        """For up to `closed` closed jobs, the means of functions of those plus the open jobs in the head."""
        given, jobs = self.open_in_head, np.arange(closed + 1)
        if given.shape[1] == 1:
            return values[:, : closed + 1]
        each = given.take(jobs, 0, mode="clip")
        return np.add.reduce(values.take(jobs[:, None] + np.arange(given.shape[1]), 1) * each, 2)

    @lazy
    def closed_speeds(self) -> Vector:
        """The speeds that the closed jobs get when the open ones are summed out."""
        if not self.load > 0:
            return self.speeds
        if self.places == 1:
            return self.speeds - self.load
        given = self.open_in_head[: self.places]
        closed, opens = np.arange(len(given)), np.arange(self.places + 1)
        runs = np.maximum(closed[:, None] + opens - self.places + 1, 0)
        return self.load * (closed + 1) / (given * (opens + runs * (self.load / self.spare))).sum(axis=1)
