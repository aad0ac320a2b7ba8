"""Counts the states of a closed network, by convolving its stations' counts over the jobs of each origin."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import reduce

import numpy as np

from sojourn.model import Feature, Network
from sojourn.numerics.arith import Matrix
from sojourn_ctmc.layout import Kind, Layout, Site, has_orbit, room_of

_MOST_WORK = 600_000  # entries of a padded table, times stations
_MANY = 1e14  # counts stop here, far beyond any chain that is solved


def is_quick(layout: Layout) -> bool:
    return len(layout.sites) * math.prod(2 * jobs + 1 for jobs in layout.populations.values()) <= _MOST_WORK


def closed_states(network: Network, layout: Layout) -> tuple[float, list[float]]:
    """The logarithms of the number of states, and of each station's own. Not all of them need be reachable."""
    lattice = _Lattice(layout)
    tables = [lattice.station(site, _ways_held(network, name, site)) for name, site in layout.sites.items()]
    return math.log(max(lattice.joined(tables).flat[-1], 1)), [math.log(table.sum()) for table in tables]


def _ways_held(network: Network, name: str, site: Site) -> dict[Kind, int]:
    """By kind, at how many stations a job served here can be blocked."""
    found = dict.fromkeys(site.kinds, 0)
    for kind in site.kinds if Feature.BLOCKING in network.features else ():
        passed = [(name, kind[1])]
        for stop in passed:
            for target, _ in network.routing.links[stop]:
                if target[0] in network.queues:
                    found[kind] += target[0] != name and Feature.BLOCKING in network.station_features[target[0]]
                elif target not in passed:
                    passed.append(target)
    return found


class _Lattice:
    """A table holds the ways to do something with n₁, n₂, ... jobs of the origins."""

    def __init__(self, layout: Layout) -> None:
        self._origins = list(layout.populations)
        self._shape = [jobs + 1 for jobs in layout.populations.values()]
        self._jobs = np.indices(self._shape, sparse=True)
        self._total: Matrix = sum(self._jobs, np.zeros(self._shape, int))
        self._log_factorials = np.append(0, np.log(np.arange(1, sum(self._shape))).cumsum())

    def joined(self, tables: Iterable[Matrix]) -> Matrix:
        return reduce(self._convolved, tables)

    def _convolved(self, first: Matrix, second: Matrix) -> Matrix:
        padded, axes = [2 * length - 1 for length in self._shape], range(len(self._shape))
        full = np.fft.irfftn(np.fft.rfftn(first, padded, axes) * np.fft.rfftn(second, padded, axes), padded, axes)
        return np.clip(np.rint(full[tuple(map(slice, self._shape))]), 0, _MANY)

    def _by_origin(self, letters: Collection[tuple[Kind, int]]) -> list[int]:
        return [sum(count for kind, count in letters if kind[0] == origin) for origin in self._origins]

    def _bags(self, letters: Collection[tuple[Kind, int]]) -> Matrix:
        """Without order, where a job of each kind is one of so many letters."""
        ways = np.ones(self._shape)
        for jobs, count in zip(self._jobs, self._by_origin(letters), strict=True):
            ways = ways * _multisets(count, jobs.size).reshape(jobs.shape)
        return np.minimum(ways, _MANY)

    def _lines(self, kinds: Sequence[Kind]) -> Matrix:
        logs = self._log_factorials[self._total]
        for jobs, count in zip(self._jobs, self._by_origin([(kind, 1) for kind in kinds]), strict=True):
            logs = logs - self._log_factorials[jobs] + (jobs * math.log(count) if count else np.where(jobs, -np.inf, 0))
        return np.exp(np.minimum(logs, math.log(_MANY)))

    def station(self, site: Site, held: dict[Kind, int]) -> Matrix:
        facility, kinds = site
        ways = self._bags([(kind, site.phases(kind[1]) + held[kind]) for kind in kinds])
        if facility.makes_wait:
            ranks = [[kind for kind in kinds if kind[1] == name] for name in facility.priorities or ()]
            ranks = [rank for rank in ranks if rank] or [list(kinds)]
            servers = min(facility.servers, sum(self._shape))
            if facility.discipline == "preemptive":
                ways = self.joined(self._resumable(site, rank, held, rank is ranks[0]) for rank in ranks)
            else:
                idle = _multisets(site.memories(), facility.servers + 1 if site.memories() > 1 else servers + 1)
                spare = ways * (self._total < servers) * idle[::-1][np.minimum(self._total, servers)]
                ways = spare + self.joined([ways * (self._total == servers), *map(self._lines, ranks)])
        ways = ways * (self._total <= room_of(facility))
        if facility.retrial and has_orbit(facility):
            is_linear = facility.retrial.policy == "linear"
            ways = self.joined([ways, self._bags([(kind, 1) for kind in kinds]) if is_linear else self._lines(kinds)])
        return np.minimum(ways, _MANY)

    def _resumable(self, site: Site, rank: Sequence[Kind], held: dict[Kind, int], is_top: bool) -> Matrix:
        """The line of one class, whose oldest jobs keep their phases. Below the top, any number may have begun."""
        phases = site.phases(rank[0][1]) + max(held[kind] for kind in rank)
        begun = np.minimum(self._total, min(site.facility.servers, sum(self._shape)))
        powers = np.exp(np.minimum(np.arange(begun.max() + 1) * math.log(phases), math.log(_MANY)))
        return np.minimum(self._lines(rank) * (powers if is_top else powers.cumsum())[begun], _MANY)


def _multisets(letters: int, length: int) -> Matrix:
    """Of 0, 1, ... items."""
    sizes = np.arange(1, length)
    with np.errstate(over="ignore"):
        return np.minimum(np.append(1, np.cumprod((letters - 1 + sizes) / sizes)), _MANY)
