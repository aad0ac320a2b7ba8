"""Closed networks: each desk's distribution in an open network, conditioned on the populations.

The open distribution gives the speeds of an exponential station that would have it, as in Marie's method, and those
stations form a product-form network. Each desk's speeds are then scaled until its servers are as busy as its
throughput demands (Kouvatsos 1986). That is exact under product form and for one job, and tends to the open network's
answer behind a bottleneck that is always busy.
"""

import math

import numpy as np

from sojourn.numerics.arith import DOUBLE, Vector
from sojourn.numerics.distributions import Atoms, Table, Variable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.product_form import ClosedNetwork, grid_of
from sojourn.numerics.settle import settle
from sojourn.numerics.shapes import DeferredCount, DeferredTime, count_like, time_like
from sojourn.result import Readings
from sojourn_decomposition.answers import Answer
from sojourn_decomposition.borrowed import ALONE
from sojourn_decomposition.fits import Fits
from sojourn_decomposition.layout import Layout, Traffic

_DEPTH = 40  # waiting jobs, after which a queue's tail is taken as geometric
_TOP_LOAD = 0.97  # a bottleneck's open distribution is taken at this load
_TOLS = (1e-2, 1e-5)  # a rough pass finds the loads at which the second takes the distributions


class _Surrogate:
    """The product-form network. Its unknowns are a factor on the demand at each stop."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.grid = layout, grid_of(layout.model.chain_populations)
        self.visits, self.means = layout.visits[:, : layout.served], layout.laws[:, 0]
        self.chain_of = self.visits.argmax(axis=0)
        self.members = layout.members[:, : layout.served]
        jobs = range(self.grid.total + 1)
        self.paces = np.array([[desk.station.speed(n) for n in jobs] for desk in layout.desks])
        self.shapes = [
            None
            if np.isinf(desk.speed)
            else pace[
                1 : 1 + max(desk.station.servers, len(() if desk.station.speeds is None else desk.station.speeds))
            ]
            for desk, pace in zip(layout.desks, self.paces, strict=True)
        ]
        self.ranked: dict[int, Vector] = {}

    def solve(self, factors: Vector) -> None:
        weights = self.visits * (self.means * factors)
        demands = self.members @ weights.T
        self.network = ClosedNetwork(demands, self.shapes, self.grid, DOUBLE)
        self.joints = np.array([self.network.joint(row) for row in range(len(demands))])
        self.rates = self.network.throughputs @ self.layout.visits
        self.portions = weights.sum(axis=0) / demands[self.layout.desk_of, self.chain_of]
        self.jobs = (self.joints @ self.grid.counts.T)[self.layout.desk_of, self.chain_of] * self.portions

    def found(self, row: int, chain: int) -> tuple[Vector, Vector]:
        """The distribution of the population vector that a job finds, and the completions that it has to wait for."""
        return self.network.joint(row, chain), np.maximum(
            self.grid.totals - self.layout.desks[row].station.servers + 1, 0
        )

    def _wait_shares(self, row: int) -> Vector:
        """By class, about how long a job waits at a FCFS desk, from the work that it finds."""
        own = self.layout.desks[row].stops
        sizes = np.bincount(self.chain_of[own], (self.portions * self.means)[own], len(self.visits))
        each = sizes @ self.grid.counts / np.maximum(self.grid.totals, 1)
        found = {chain: self.found(row, chain) for chain in set(self.chain_of[own].tolist())}
        return np.array([found[chain][0] @ (found[chain][1] * each) for chain in self.chain_of[own]])

    def step(self, logs: Vector) -> tuple[Vector, None]:
        self.solve(np.exp(logs))
        rates = self.rates[: self.layout.served]
        working = (self.joints * self.paces[:, self.grid.totals]).sum(axis=1)
        moves = np.log(self.members @ (rates * self.means) / working)[self.layout.desk_of]
        for row, desk in enumerate(self.layout.desks):
            if len(desk.classes) > 1 and desk.station.makes_wait and desk.station.speeds is None:
                own = desk.stops
                waits = self.ranked[row] if row in self.ranked else self._wait_shares(row)
                work, total = rates[own] * self.means[own], self.jobs[own].sum()
                queued = rates[own] * waits * (max(total - working[row], 0) / max(rates[own] @ waits, 1e-300))
                moves[own] += np.log((work * working[row] / work.sum() + queued) / self.jobs[own]) / 2
        return logs + moves, None


def _speeds(answer: Answer, traffic: Traffic, row: int, most: int) -> Vector:
    """Those of an exponential station with the desk's open distribution."""
    station = answer.desk.station
    servers = min(station.servers if station.speeds is None else len(station.speeds), most)
    jobs = answer.result.jobs
    tail = np.append(1, jobs.sf(np.arange(min(most, servers + _DEPTH) + 1)))
    below = jobs.pmf(np.arange(servers))
    stretch = answer.wait / max(float(answer.rates @ answer.own_delay / answer.rates.sum()), 1e-300)
    offered, plain = traffic.totals[row] * traffic.means[row], np.array([station.speed(n + 1) for n in range(servers)])
    if not (tail[servers] > 1e-12 and below.min() > 1e-200 and stretch > 0):
        return plain
    odds = tail[servers + 1 :] / tail[servers:-1].clip(1e-300)
    odds = np.clip(odds[: max(np.count_nonzero(tail[servers + 1 :] > 1e-12), 1)], 1e-6, 1 - 1e-9)
    odds = stretch * odds / (1 - odds + stretch * odds)
    beyond = tail[servers] * np.append(1, np.cumprod(odds[:-1])) * (1 - odds)
    chances = np.concatenate([below, beyond])
    return offered * chances[:-1] / chances[1:]


class _Conditioned(Answer):
    """An answer whose counts and waits are those of the product-form network."""

    needs_shapes = True

    def condition(self, surrogate: _Surrogate, row: int) -> None:
        own = self.desk.stops
        self._surrogate, self._row, self.rates = surrogate, row, surrogate.rates[own]
        stays = surrogate.jobs[own] / self.rates
        if not self.has_pace:
            busy = surrogate.joints[row] @ np.minimum(surrogate.grid.totals, self.desk.station.servers)
            self.work = stays * busy / surrogate.jobs[own].sum() if self.desk.station.makes_wait else stays
        self.work = np.minimum(self.work, stays)
        self.delay = stays - self.work

    @lazy
    def _total(self) -> Vector:
        return self._surrogate.grid.by_total(self._surrogate.joints[self._row])

    def counts(self, index: int | None) -> Readings:
        chosen, station = slice(None) if index is None else slice(index, index + 1), self.desk.station
        surrogate, own = self._surrogate, self.desk.stops
        queued = float(self.rates[chosen] @ self.delay[chosen]) if station.makes_wait else 0.0
        jobs = float(surrogate.jobs[own][chosen].sum())

        def table(is_queued: bool) -> Variable:
            chances = self._total
            if is_queued:
                chances = np.append(chances[: station.servers + 1].sum(), chances[station.servers + 1 :])
            if index is not None and len(self.rates) > 1:
                chain = surrogate.chain_of[own][index]
                if not is_queued:
                    chances = np.bincount(surrogate.grid.counts[chain], surrogate.joints[self._row])
                return _thinned(chances, queued if is_queued else jobs, surrogate.grid.populations[chain])
            return _thinned(chances, queued if is_queued else jobs, len(chances) - 1)

        return {
            "jobs": DeferredCount(jobs, lambda: table(False), DOUBLE, ALONE),
            "queued": DeferredCount(queued, lambda: table(True), DOUBLE, ALONE),
        }

    def _ahead(self, index: int) -> Vector:
        """The distribution of the completions that an arriving job waits for."""
        chances, ahead = self._surrogate.found(self._row, self._surrogate.chain_of[self.desk.stops][index])
        return np.bincount(ahead * self.desk.station.makes_wait, chances)

    def wait_probability(self, index: int) -> float:
        return float(self._ahead(index)[1:].sum())

    def utilization(self, index: int) -> float:
        if self.has_pace:
            return super().utilization(index)
        busy = self._total @ [self.desk.station.busy(n) for n in range(len(self._total))]
        return float(busy * (self.rates * self.work)[index] / (self.rates @ self.work)) / self.desk.station.servers

    def waiting_time(self, index: int, name: str) -> Variable:
        chances, mean = self._ahead(index), float(self.delay[index])
        if not chances[1:].any():  # any delay is then the residue of the fixed point
            return Atoms.at(0, DOUBLE)

        def build() -> Variable:
            ahead = np.arange(len(chances))
            first = float(chances @ ahead)
            scv = 1 + (self.scv - 1) / math.sqrt(self.desk.station.servers)
            second = (chances @ ahead**2 / first + scv) * mean * (mean / first)
            return time_like([mean, second], DOUBLE, at_zero=float(chances[0]))

        return DeferredTime(mean, build, DOUBLE, ALONE)


def _thinned(chances: Vector, mean: float, most: int) -> Variable:
    """The table itself if it has this mean; else a count that varies as a random part of it does."""
    jobs = np.arange(len(chances))
    whole = float(chances @ jobs)
    if math.isclose(whole, mean, rel_tol=1e-4):
        return Table(chances, DOUBLE)
    part = mean / whole if whole else 0.0
    return count_like(mean, part**2 * (chances @ jobs**2 - whole**2) + (1 - part) * mean, DOUBLE, most=most)


def conditioned(layout: Layout) -> tuple[dict[int, Answer], int]:
    surrogate, logs, passing, rounds = _Surrogate(layout), np.zeros(layout.served), np.ones(len(layout.stops)), 0
    surrogate.solve(np.exp(logs))
    for tol in _TOLS:
        traffic = Traffic(layout, surrogate.rates, passing)
        waits = np.maximum(surrogate.members @ surrogate.jobs / traffic.totals - traffic.means, 0)
        traffic = Traffic(layout, surrogate.rates / max(1, traffic.loads.max() / _TOP_LOAD), passing, waits)
        fits = Fits(traffic)  # the correction is for open networks, and measures worse here
        answers = _Conditioned.to_all(traffic, {row: fits.feed(row) for row in range(len(layout.desks))})
        for row, answer in answers.items():
            if surrogate.shapes[row] is not None:
                surrogate.shapes[row] = _speeds(answer, traffic, row, surrogate.grid.total)
            if answer.desk.station.priorities:
                surrogate.ranked[row] = answer.delay
        logs, _, taken = settle(surrogate.step, logs, tol, "the speeds of the stations")
        rounds += taken
    for row, answer in answers.items():
        answer.condition(surrogate, row)
    return dict(answers), rounds
