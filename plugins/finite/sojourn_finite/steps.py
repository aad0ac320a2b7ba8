"""The rest of the service under way, by the steps that it has run.

A service that has run for j steps of the uniformized arrivals has a rest whose transform cⱼ(s) obeys
(s - q) cⱼ + q cⱼ₋₁ = P(j steps in a service), with q c₋₁ the service's transform.
"""

import math

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.law_integrals import mixed_poisson, poisson_reach
from sojourn.numerics.lazy import lazy
from sojourn.numerics.powers import powers
from sojourn.numerics.quadrature import digits_of
from sojourn_finite.arrivals import Counter, cut
from sojourn_finite.departures import Levels
from sojourn_finite.service import Service

MAX_STEPS = 10_000
MAX_ENTRIES = 40_000_000
_MAX_SOFTWARE_STEPS, _SPARE_DIGITS_ROOM = 200, 100  # guard digits pay for the subtractions in a room this small
_GROWTH = 7  # the forward recursion may magnify rounding by exp(7); beyond that it runs backwards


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
        return poisson_reach(rate * float(cut(rule, self.arith.number(horizon), depth)[0].nodes[-1]), depth)

    @lazy
    def is_stiff(self) -> bool:
        """Whether the steps are too many, so that the rest must be followed level by level."""
        if not (self.arith.native or self.service.is_constant) and self.room <= _SPARE_DIGITS_ROOM:
            return self.steps > _MAX_SOFTWARE_STEPS
        return self.steps > MAX_STEPS or self.steps * self.reached > MAX_ENTRIES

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

    def rest_moments(self, order: int) -> tuple[Matrix, Vector]:
        """Row r holds the coefficients of (-s)ʳ in each cⱼ; then a bound on the errors in each row."""
        _, times, is_whole = self.lengths
        rate, rows, errors = self.counter.rate, [times], [self.arith.zero]
        for r in range(1, order + 1):
            whole = self.service.moment(r) / math.factorial(r)
            sums = np.append(tail_sums(rows[-1]), self.arith.zero)
            rows.append((sums[1:] + (0 if is_whole else max(whole - sums[0], 0))) / rate)
            errors.append(0 if is_whole else (errors[-1] * len(times) + 4 * self.arith.eps * whole) / rate)
        return np.array(rows)[:, : self.count], self.arith.array(errors)

    def rests(self, s: Vector, value: Vector, tail: Vector) -> tuple[Matrix, Matrix]:
        """By j: cⱼ(s) and (cⱼ(0) - cⱼ(s)) / s, which obeys the same recursion; then bounds on their errors."""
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
        return found, gains[:, None] * (arith.eps * abs(np.array([value, tail])) + arith.eps * sources[0])
