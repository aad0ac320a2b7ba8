"""The closed jobs as a product of one free weight function for each station, held as logarithms."""

from collections.abc import Collection
from functools import reduce

import numpy as np
from scipy.special import gammaln

from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.product_form import SharedStation
from sojourn_bgchain.traffic import Traffic, speeds_of

NEVER = -1e9
"""The logarithm of a weight of zero."""
_RARE = 1e-6  # a chain's probabilities below this are not trusted


class Background:
    """Population vectors are numbered in C order, so reversing an array over them takes n to N - n."""

    def __init__(self, traffic: Traffic) -> None:
        self.shape = tuple(size + 1 for size in traffic.populations)
        self.counts = np.indices(self.shape).reshape(traffic.chains, -1)
        self.strides = np.array([np.prod(self.shape[chain + 1 :], dtype=int) for chain in range(traffic.chains)])
        targets, self._parts = np.nonzero((self.counts[:, :, None] >= self.counts[:, None, :]).all(axis=0))
        self._targets, self._others = targets, targets - self._parts
        self._starts = np.searchsorted(targets, np.arange(self.counts.shape[1]))
        demands = traffic.work[: traffic.chains, :, 0]
        self._delays = self._spread(np.delete(demands, traffic.queues, axis=1).sum(axis=1))
        self.weights = {station: self._shared(traffic, station) for station in traffic.queues}
        self._visited = tuple(station for station in traffic.queues if demands[:, station].any())
        self._products: dict[tuple[int, ...], Vector] = {}

    def _spread(self, demands: Vector) -> Vector:
        logs = np.log(demands, where=demands > 0, out=np.full(len(demands), NEVER))
        return np.maximum(logs @ self.counts - gammaln(self.counts + 1).sum(axis=0), NEVER)

    def _shared(self, traffic: Traffic, station: int) -> Vector:
        """The weights if the station shared its processor, where the product is exact."""
        work, most = traffic.work[:, station, 0], sum(traffic.populations)
        speeds = SharedStation(
            speeds_of(traffic.stations[station]), work[traffic.chains :].sum(), most, DOUBLE
        ).closed_speeds
        jobs = np.arange(most)
        paces = np.concatenate([[0], np.cumsum(np.log((jobs + 1) / speeds[np.minimum(jobs, len(speeds) - 1)]))])
        return self._spread(work[: traffic.chains]) + paces[self.counts.sum(axis=0)]

    def _convolved(self, first: Vector, second: Vector) -> Vector:
        terms = first[self._parts] + second[self._others]
        top = np.maximum.reduceat(terms, self._starts)
        return top + np.log(np.add.reduceat(np.exp(np.maximum(terms - top[self._targets], -50)), self._starts))

    def outside(self, members: Collection[int]) -> Vector:
        """By the closed jobs at these stations, the weight of the rest of the network."""
        return reduce(self._convolved, self._parts_without(self._visited, members), self._delays)[::-1]

    def _parts_without(self, stations: tuple[int, ...], members: Collection[int]) -> list[Vector]:
        """The stations are halved until the members are cut out, and the product of each whole part is kept."""
        halves = stations[: len(stations) // 2], stations[len(stations) // 2 :]
        if len(stations) < 2:
            return [self.weights[station] for station in stations if station not in members]
        if not set(stations).isdisjoint(members):
            return [part for half in halves for part in self._parts_without(half, members)]
        if stations not in self._products:
            self._products[stations] = self._convolved(*(self._parts_without(half, ())[0] for half in halves))
        return [self._products[stations]]

    def inflow(self, outside: Vector) -> Matrix:
        """By chain and closed jobs present, the rate of arrivals from outside over that of the traffic (Norton)."""
        fuller = np.minimum(np.arange(len(outside)) + self.strides[:, None], len(outside) - 1)
        has_room = self.counts < np.array(self.shape)[:, None] - 1
        return np.where(has_room, np.exp(np.minimum(outside[fuller] - outside, 20)), 0)

    def marginal(self, station: int, outside: Vector) -> Vector:
        logs = self.weights[station] + outside
        weights = np.exp(logs - logs.max())
        return weights / weights.sum()

    def fit(self, station: int, outside: Vector, chances: Vector, stride: float) -> None:
        """Moves the station to the marginal that its own chain found, or this part of the way."""
        before = self.marginal(station, outside)
        step = np.log((np.maximum(chances, 0) + _RARE) / (before + _RARE))
        self.weights[station] = self.weights[station] + stride * step
        self._products = {stations: kept for stations, kept in self._products.items() if station not in stations}
