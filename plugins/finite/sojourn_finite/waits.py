"""What an admitted job waits for: the rest of the service under way, and then some whole services.

A service that has run for j steps of the uniformized arrivals has a rest whose transform cⱼ(s) obeys
(s - q) cⱼ + q cⱼ₋₁ = P(j steps in a service), with q c₋₁ the service's transform.
"""

import math

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.bromwich import powers, shared
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.inversion import check_moment
from sojourn.numerics.kinks import Delayed, keeps_all_pairs
from sojourn.numerics.law_integrals import mixed_poisson, poisson_reach
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import occupancy
from sojourn.numerics.quadrature import digits_of
from sojourn.numerics.series import Series, polynomial
from sojourn_finite.arrivals import Counter, cut
from sojourn_finite.departures import Levels
from sojourn_finite.service import Service

MAX_STEPS = 30_000
MAX_ENTRIES = 40_000_000
_GROWTH = 7  # the forward recursion may magnify rounding by exp(7); beyond that it runs backwards
_ENTRIES = 2**20


class Services:
    """The service under way, by the steps that it has run."""

    def __init__(self, counter: Counter, service: Service, levels: Levels) -> None:
        self.counter, self.service, self.levels, self.arith = counter, service, levels, counter.arith
        self.room = len(levels.shares) - 1

    @lazy
    def steps(self) -> int:
        """After so many steps the service is over or the room is full."""
        rate, depth = float(self.counter.rate), self.levels.depth
        rule = self.service.rule(2 * rate, steps=0, depth=depth)
        horizon = self.counter.horizon(self.room, depth + self.counter.silence(rule))
        steps = poisson_reach(rate * float(cut(rule, self.arith.number(horizon), depth)[0].nodes[-1]), depth)
        if steps > MAX_STEPS or steps * self.reached > MAX_ENTRIES:
            raise AccuracyError(f"the shape of the wait would need {steps:,} steps at each of {self.reached:,} levels")
        return steps

    @lazy
    def reached(self) -> int:
        """The levels below the capacity whose probability has not underflowed."""
        return min(self.room, int(np.flatnonzero(self.levels.shares.sum(axis=1) > 0)[-1]) + 1)

    @lazy
    def lengths(self) -> tuple[Vector, Vector, bool]:
        """By j: the chance of j steps in a service, its time with j steps done, and whether that is all of them."""
        rate, depth = self.counter.rate, self.levels.depth
        rule = self.service.rule(2 * float(rate), steps=2 * self.steps, depth=depth)
        needed = math.ceil(self.steps * (1 + digits_of(self.arith) / _GROWTH))
        near, far = cut(rule, poisson_reach(needed, depth) / rate, depth)
        chances = mixed_poisson(near, rate, poisson_reach(float(rate * near.nodes[-1]), depth) + self.steps, self.arith)
        times = np.append(tail_sums(chances)[1:], self.arith.zero) / rate
        if len(far.nodes):
            return chances[:needed], times[:needed], False
        kept = max(2, int((times > math.exp(-depth) * times[0]).sum()) + 1)
        return chances[:kept], times[:kept], True

    @lazy
    def count(self) -> int:
        return min(self.steps, len(self.lengths[0]))

    @lazy
    def mean_rests(self) -> tuple[Matrix, Number]:
        """By level below the capacity and phase, the mean rest of the service there; and a bound on its rounding."""
        stream, levels = self.counter.stream, self.levels
        idle, batches = occupancy(stream.d0, stream.d1.sum(axis=1), self.arith), np.array(stream.batches)
        rests = (self.service.moment(1) * levels.starts - levels.shares)[: self.reached] @ idle
        rests[0], onward = 0 * rests[0], (batches @ idle)[::-1]
        for n in range(2, len(rests)):
            rests[n] += rests[max(n - len(onward), 0) : n].reshape(-1) @ onward[-n:].reshape(-1, stream.order)
        return rests, 4 * self.arith.eps * self.reached * levels.shares[1:].sum()

    def rest_moments(self, order: int) -> tuple[Matrix, Number]:
        """Row r holds the coefficients of (-s)ʳ in each cⱼ; then a bound on the error in the last row."""
        _, times, is_whole = self.lengths
        rate, rows, error = self.counter.rate, [times], 0
        for r in range(1, order + 1):
            whole = self.service.moment(r) / math.factorial(r)
            sums = np.append(tail_sums(rows[-1]), self.arith.zero)
            rows.append((sums[1:] + (0 if is_whole else max(whole - sums[0], 0))) / rate)
            error = 0 if is_whole else (error * len(times) + 4 * self.arith.eps * whole) / rate
        return np.array(rows)[:, : self.count], error

    def rests(self, s: Vector, value: Vector, tail: Vector) -> tuple[Matrix, Matrix]:
        """By j: cⱼ(s) and (cⱼ(0) - cⱼ(s)) / s, which obeys the same recursion; then how j magnifies a rounding."""
        arith, rate, count = self.arith, self.counter.rate, self.count
        sources = np.array(self.lengths[:2]).T[:, :, None]
        ratios = np.maximum(abs(s - rate) / rate, 1e-300)
        is_forward = ratios >= math.exp(-_GROWTH / count)
        found, gains = np.empty((count, 2, len(s)), dtype=s.dtype), arith.zeros((count, len(s)))
        if is_forward.any():
            last, gap = np.array([value, tail])[:, is_forward] / rate, 1 / (s[is_forward] - rate)
            table = np.empty((count, *last.shape), dtype=s.dtype)
            for j in range(count):
                table[j] = last = (sources[j] - rate * last) * gap
            found[:, :, is_forward] = table
            gains[:, is_forward] = powers(1 / ratios[is_forward], count, arith) * abs(gap)
        if not is_forward.all():
            factor = 1 - s[~is_forward] / rate
            start = min(len(sources), count + math.ceil(digits_of(arith) / -math.log(ratios[~is_forward].max())))
            last, table = 0 * factor, arith.zeros((count, 2, len(factor))) + 0 * factor
            for j in range(start - 1, 0, -1):
                last = sources[j] / rate + factor * last
                if j <= count:
                    table[j - 1] = last
            found[:, :, ~is_forward] = table
        return found, gains


class Wait:
    """The wait of the jobs that `places` weighs: its row p is, by phase, their rate with p of their batch ahead."""

    def __init__(self, services: Services, places: Matrix, tol: float) -> None:
        self.services, self.service, self.arith, self.tol = services, services.service, services.arith, tol
        self.places, room = places[: services.room], services.room
        shares = services.levels.shares
        self.idle = self.places @ shares[0]
        self.busy = self._by_ahead(shares[:room])
        self.rate = self.idle.sum() + self.busy.sum()
        self.lost = sum(shares[max(room - ahead, 0) :].sum(axis=0) @ place for ahead, place in enumerate(places))
        self.transforms = shared(self._transforms)

    def _by_ahead(self, levels: Matrix) -> Vector:
        """From a measure on the busy levels, that of admitted jobs by the whole services ahead of them."""
        flows, most = levels[1:] @ self.places.T, self.services.room - 1
        total = self.arith.zeros(len(flows) + len(self.places))
        for ahead, flow in enumerate(flows.T):
            total[ahead : ahead + len(flow)] += flow
        return total[: min(most, len(total) - 1)]

    @lazy
    def table(self) -> Matrix:
        """By the steps that the service has run and the whole services ahead."""
        services = self.services
        levels, rows = services.levels.starts[: services.reached + 1], []
        for _ in range(services.count):
            rows.append(self._by_ahead(levels[:-1]))
            levels = services.counter.advanced(levels, len(levels))
        return np.array(rows) / self.rate

    def chances(self) -> tuple[Number, Number]:
        """Of starting at once, and of waiting."""
        instant = self.service.at_zero ** np.arange(len(self.idle))
        return self.idle @ instant / self.rate, (self.idle @ (1 - instant) + self.busy.sum()) / self.rate

    def mean(self) -> Number:
        rests, error = self.services.mean_rests
        ahead = self.idle @ np.arange(len(self.idle)) + self.busy @ np.arange(len(self.busy))
        mean = (self.service.moment(1) * ahead + self._by_ahead(rests).sum()) / self.rate
        if len(self.busy):
            check_moment(mean, error / self.services.counter.stream.rate, self.tol)
        return mean

    def series(self, order: int) -> Series | None:
        """The transform's expansion in -s; None if the moment of this order diverges."""
        arith, terms = self.arith, self.arith.zeros(order + 1)
        if not len(self.busy):
            terms[0] += 1
            return Series(terms)
        if self.service.moment(order) == math.inf:
            return None
        rests, error = self.services.rest_moments(order)
        weights = np.concatenate([rests @ self.table, arith.zeros((order + 1, len(self.idle)))], axis=1)
        weights[0, : len(self.idle)] += self.idle / self.rate
        # A power of the service's transform expands binomially in that transform less 1.
        ahead, choices = arith.array(np.arange(weights.shape[1])), [arith.ones(weights.shape[1])]
        for k in range(1, order + 1):
            terms[k] = self.service.moment(k) / math.factorial(k)
            choices.append(choices[-1] * (ahead - k + 1) / k)
        total: Series = polynomial([Series(weights @ choice) for choice in choices], Series(terms))
        check_moment(total.terms[-1], error * self.table.sum(), self.tol)
        return total

    def _transforms(self, s: Vector) -> Matrix:
        """E[exp(-sW); the server was busy or a batch-mate is ahead], the tail's transform, and their errors."""
        size = max(1, _ENTRIES // (self.services.count + self.table.shape[1]))
        return np.concatenate([self._piece(s[first : first + size]) for first in range(0, len(s), size)], axis=1)

    def _piece(self, s: Vector) -> Matrix:
        arith, table, idle = self.arith, self.table, self.idle / self.rate
        value, tail = self.service.spectrum(s)[:2]
        ahead = powers(value, max(table.shape[1], len(idle)), arith)
        tails = (np.cumsum(ahead, axis=0) - ahead) * tail
        rests, gains = self.services.rests(s, value, tail)
        after, after_tails = _product(table, ahead[: table.shape[1]]), _product(table, tails[: table.shape[1]])
        density = (rests[:, 0] * after).sum(axis=0) + idle[1:] @ ahead[1 : len(idle)]
        survival = table.sum(axis=1) @ rests[:, 1] + (rests[:, 0] * after_tails).sum(axis=0) + idle @ tails[: len(idle)]
        noise, rounding = arith.eps * (abs(value) + self.services.lengths[0][0]), arith.eps * (8 + len(ahead) ** 0.5)
        density_error = noise * (gains * abs(after)).sum(axis=0) + rounding * abs(density)
        tail_error = noise * (gains * abs(after_tails)).sum(axis=0) + rounding * abs(survival)
        return np.array(
            [density, survival, density_error, tail_error + arith.eps * abs(tail) * (table.sum(axis=1) @ gains)]
        )

    def corners(self, rate: Number, orders: int) -> Delayed:
        """The series of -E exp(-sW) / (1 - y) for large s, where the forward recursion is a series in 1 / (s - q)."""
        arith, table, q = self.arith, self.table, self.services.counter.rate
        ratio = Series(np.append(arith.zero, (1 + q / rate) ** np.arange(orders - 1) / rate))
        weights = arith.zeros((max(table.shape[1] + 1, len(self.idle)), orders))
        weights[: len(self.idle), 0] = self.idle / self.rate
        power = ratio
        for k in range(min(orders - 1, len(table))):
            weights[: table.shape[1]] += (self.services.lengths[0][: len(table) - k] @ table[k:])[:, None] * power.terms
            weights[1 : table.shape[1] + 1] -= table[k][:, None] * power.terms
            power = power * ratio * -q
        edges, parts = self.service.edges(rate, orders), []
        delayed = Delayed.at(0, arith.ones(1), orders, arith)
        for ahead, terms in enumerate(-np.cumsum(weights, axis=1)):
            # Between the two ends, what leaves one level enters the next, and the terms cancel.
            if min(ahead, len(weights) - 1 - ahead) <= (orders + 1) * len(self.services.counter.moves):
                parts.append(delayed.times(Delayed(arith.zeros(1), terms[None, :, None])))
            if not keeps_all_pairs(delayed, edges):
                break  # so many atoms are each too light to matter
            delayed = delayed.times(edges)
            if abs(delayed.terms).max(initial=0) < self.tol / 1000:
                break
        return Delayed.total(parts)


def _product(real: Matrix, values: Matrix) -> Matrix:
    if values.dtype == object:
        return real @ values
    return (real @ np.ascontiguousarray(values).view(float)).view(complex)
