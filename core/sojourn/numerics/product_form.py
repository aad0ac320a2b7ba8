"""Product-form networks by convolution, without a subtraction and with every number a probability.

The demands are first tilted so that the stations, taken as independent, would hold the populations on average. Their
weights are then distributions whose convolution is near its mode at the populations, so nothing overflows, and what
underflows is negligible. A station's `speeds` are its rates of work with 1, 2, ... jobs, of which the last repeats.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import scaled_products
from sojourn.numerics.linalg import kron

_SMALLEST_CONSTANT = 1e-250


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

    def by_total(self, values: Vector) -> Vector:
        return np.add.reduceat(values, self.starts[:-1])

    def padded(self, values: Matrix) -> Matrix:
        return np.concatenate([values, 0 * values[:1]])

    def step(self, values: Vector, shares: Vector) -> Vector:
        """Adds one job, of each chain with these probabilities."""
        return shares @ self.padded(values)[self.below]

    def repeat(self, values: Vector, shares: Vector) -> Vector:
        """The sum of 0, 1, 2, ... steps."""
        if len(shares) == 1:
            return geometric_sums(values, shares[0])
        sums = self.padded(values)
        for points, below in self.levels:
            sums[points] += shares @ sums[below]
        return sums[:-1]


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
    jobs = np.arange(most)
    weights = scaled_products(
        load / (arith.array(jobs + 1) if speeds is None else speeds[np.minimum(jobs, len(speeds) - 1)]), arith
    )
    return weights / weights.sum()


class ClosedNetwork:
    """Stations (rows of `demands`) that the closed chains (columns) share. Speeds of None make a delay station."""

    def __init__(self, demands: Matrix, speeds: Sequence[Vector | None], grid: Grid, arith: Arith) -> None:
        self.grid, self.arith = grid, arith
        self.speeds = [None if own is None else own[: grid.total] for own in speeds]
        self.tilt = _tilt(demands, self.speeds, grid) if arith.native else arith.ones(demands.shape[1])
        self.demands = demands * self.tilt
        """The tilted demands."""
        self.loads = self.demands.sum(axis=1)
        self.delays = [station for station, own in enumerate(speeds) if own is None]
        self.queues = [station for station, own in enumerate(speeds) if own is not None]
        self._weights = {i: weights_of(self.loads[i], self.speeds[i], grid.total, arith) for i in self.queues}
        self._outside: dict[tuple[int, int], Vector] = {}
        self._own: dict[int, Vector] = {}

    def at_delays(self, stations: Sequence[int]) -> Vector:
        """The weights of these delay stations together."""
        loads = self.demands[list(stations)].sum(axis=0)
        each = [
            weights_of(load, None, size, self.arith) for load, size in zip(loads, self.grid.populations, strict=True)
        ]
        return reduce(kron, each)[self.grid.order]

    def convolve(self, values: Vector, station: int) -> Vector:
        """The weights of a subnetwork after this queueing station is added to it."""
        grid, weights, speeds = self.grid, self._weights[station], self.speeds[station]
        assert speeds is not None
        shares, steps = self.demands[station] / self.loads[station], len(speeds) - 1
        # From `steps` jobs on, each job more multiplies the weight by one ratio.
        if steps + 1 == grid.total:
            steps, found = grid.total, weights[-1] * values
        else:
            found = grid.repeat(weights[steps] * values, self.demands[station] / speeds[-1])
        if len(shares) == 1 and steps:
            total = np.convolve(values, weights[:steps])[: grid.size]
            total[steps:] += found[: grid.size - steps]
            return total
        for weight in weights[:steps][::-1]:
            found = weight * values + grid.step(found, shares)
        return found

    def _without(self, position: int) -> Vector:
        """The weights of all stations but one of `queues`; halving shares the work among them."""
        span = 0, len(self.queues)
        if span not in self._outside:
            self._outside[span] = self.at_delays(self.delays)
        while span[1] - span[0] > 1:
            known, middle = self._outside[span], sum(span) // 2
            halves = (span[0], middle), (middle, span[1])
            span, other = halves if position < middle else halves[::-1]
            if span not in self._outside:
                self._outside[span] = reduce(self.convolve, self.queues[slice(*other)], known)
        return self._outside[span]

    def rest(self, station: int) -> Vector:
        """The weights of all the other stations together."""
        if self.speeds[station] is not None:
            return self._without(self.queues.index(station))
        if (station, -1) not in self._outside:
            others = self.at_delays([other for other in self.delays if other != station])
            self._outside[station, -1] = reduce(self.convolve, self.queues, others)
        return self._outside[station, -1]

    def _alone(self, station: int) -> Vector:
        if station not in self._own:
            if self.speeds[station] is None:
                self._own[station] = self.at_delays([station])
            else:
                orders = self.grid.repeat(self.at_delays([]), self.demands[station] / self.loads[station])
                self._own[station] = self._weights[station][self.grid.totals] * orders
        return self._own[station]

    def _joint(self, station: int, arriving: int | None) -> Vector:
        rest = self.rest(station)
        rest = rest if arriving is None else self.grid.padded(rest)[self.grid.below[arriving]]
        weights = self._alone(station) * rest[::-1]
        if self.arith.native and not weights.sum() > _SMALLEST_CONSTANT:
            raise AccuracyError("the weights of this network span more than doubles hold; try arith='real:20'")
        return weights

    def joint(self, station: int, arriving: int | None = None) -> Vector:
        """The distribution of a station's population vector on the grid: over time, or as a chain's jobs find it."""
        weights = self._joint(station, arriving)
        return weights / weights.sum()

    @lazy
    def throughputs(self) -> Vector:
        """By chain, the rate at which its demands are served."""
        station = (self.queues or self.delays)[0]
        fewer = [self._joint(station, chain).sum() for chain in range(len(self.tilt))]
        return self.tilt * self.arith.array(fewer) / self._joint(station, None).sum()


def _tilt(demands: Matrix, speeds: Sequence[Vector | None], grid: Grid) -> Vector:
    """The chains' rates near the saddle point, by Newton's method on the convex logarithm of the weights."""
    populations = np.array(grid.populations, dtype=float)
    fastest = np.array([1 if own is None else own.max() for own in speeds])
    last = np.array([np.inf if own is None or len(own) == grid.total else own[-1] for own in speeds])
    rates = populations / (demands / fastest[:, None]).sum(axis=0)
    rates /= max(1, (demands @ rates / last).max() * (1 + 1 / grid.total))
    if grid.total <= 50 and all(own is None or own.max() <= 100 * own.min() for own in speeds):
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


class SharedStation:
    """A queueing station with an open `load` (arrival rate times mean service), beside up to `most` closed jobs.

    Its first `places` = len(speeds) places form a head. Behind it every job is open with probability `ratio`, until the
    closed jobs run out: r closed jobs there come with the sum of r + 1 geometric counts of open ones.
    """

    def __init__(self, speeds: Vector, load: Number, most: int, arith: Arith) -> None:
        self.speeds, self.load, self.most, self.arith = speeds, load, most, arith
        self.places, self.ratio, self.spare = len(speeds), load / speeds[-1], speeds[-1] - load

    @lazy
    def open_in_head(self) -> Matrix:
        """For m closed jobs, the distribution of the open jobs in the head. The last row holds for every larger m."""
        places, arith = self.places, self.arith
        if not self.load > 0:
            return arith.ones((1, 1))
        rows, opens = [], np.arange(1, places + 1)
        for closed in range(min(self.most, places) + 1):
            jobs = closed + opens
            paces = np.where(jobs < places, self.speeds[np.minimum(jobs, places) - 1], self.spare)
            ways = np.where(jobs <= places, jobs, places + 1 - opens)
            weights = scaled_products(self.load * ways / (paces * opens), arith)
            rows.append(weights / weights.sum())
        return np.array(rows)

    def joint(self, closed: Vector) -> Matrix:
        """From the distribution of the closed jobs, that of (open jobs in the head, those plus the closed jobs)."""
        given = self.open_in_head
        table = closed[:, None] * given[np.minimum(np.arange(len(closed)), len(given) - 1)]
        opens = np.arange(given.shape[1])
        sheared = self.arith.zeros((len(opens), max(len(closed) + len(opens) - 1, self.places + 1)))
        sheared[opens, np.arange(len(closed))[:, None] + opens] = table
        return sheared

    @lazy
    def closed_speeds(self) -> Vector:
        """The speeds that the closed jobs get when the open ones are summed out."""
        if not self.load > 0:
            return self.speeds
        given = self.open_in_head[: self.places]
        closed, opens = np.arange(len(given)), np.arange(self.places + 1)
        runs = np.maximum(closed[:, None] + opens - self.places + 1, 0)
        return self.load * (closed + 1) / (given * (opens + runs * (self.load / self.spare))).sum(axis=1)
