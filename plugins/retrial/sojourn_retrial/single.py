"""M/G/1 with an orbit, for any service law.

Jobs come at rate λ and, while the server is busy, join the orbit at rate λ'. With α(z) = ∫ exp(-λ'(1 - z)t) P(S > t) dt
and H = λα / (1 - λ'α), the orbit has the generating function P₀ while the server is idle and P₁ = H P₀ while it is
busy. Retrials at rate θ balance the jobs that join: θ P₀' = λ' P₁ if each job retries, else θ (P₀ - P₀(0)) = λ' z P₁.
Series about z = 1 give the moments, and about z = 0 the probabilities; all their terms are positive.
"""

import math
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import Options
from sojourn.model import Queue, blocks
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.averages import from_factorial_moments
from sojourn.numerics.distributions import Count, Time, Unavailable, tail_sums
from sojourn.numerics.lazy import lazy
from sojourn.numerics.markov import occupancy
from sojourn.numerics.shapes import DeferredTime, time_like
from sojourn.result.admission import Split
from sojourn.result.solution import Readings
from sojourn_retrial.readings import Solved

_MAX_TERMS = 2**20
_MAX_HEAVY_TERMS = 2**12  # every term then needs its own integral
_FITTED = "its shape is a phase-type law with the known moments, since the service law has no phases"


class SingleServer(Solved):
    def __init__(self, queue: Queue, options: Options) -> None:
        super().__init__(queue, options)
        arith, self.law = self.arith, queue.services[0]
        self.rates, self.is_linear = queue.arrival_rates(arith), self.retrial.policy == "linear"
        self.rate, self.retry, self.balk = sum(self.rates), *map(arith.number, (self.retrial.rate, self.retrial.balk))
        self.joining, self.work = self.rate * (1 - self.balk), self.law.moment(1, arith)
        self.slack = 1 - self.joining * self.work
        self.odds = self.rate * self.work / self.slack if self.slack > 0 else arith.inf
        self.spare = self.slack if self.is_linear else 1 - self.joining * self.odds / self.retry
        if not self.spare > 0:
            raise AccuracyError("the load on the orbit rounds to 1; try arith='real:30'")
        self.idle = 1 / (1 + self.odds)
        self.jobs, self.queued = _OrbitCount(self, 1), _OrbitCount(self, 0)
        self.error = 16 * arith.eps / float(self.slack * (1 if self.is_linear else self.spare))
        self.approximation = _FITTED if blocks.refusal(queue) else ""
        self._table: Matrix = arith.zeros((2, 0))

    def flows(self, job_class: int | None) -> Split:
        rate, busy = self.rate if job_class is None else self.rates[job_class], self.idle * self.odds
        return Split(rate * self.idle, rate * busy * (1 - self.balk), rate * busy * self.balk)

    def outcomes(self) -> tuple[Number, Number, Number]:
        return self.idle * self.odds / self.work, self.arith.zero, self.idle * self.odds

    def binomial_moments(self, order: int) -> tuple[list[Number], list[Number]]:
        """The coefficients of P₀ and P₁ about z = 1."""
        alpha = [self.joining**j * self.law.moment(j + 1, self.arith) / math.factorial(j + 1) for j in range(order + 1)]
        ratio: list[Number] = []
        busy: list[Number] = []
        idle, pull = [self.idle], self.joining / self.retry
        for n in range(order + 1):
            earlier = sum(ratio[k] * alpha[n - k] for k in range(n))
            ratio.append((self.rate * alpha[n] + self.joining * earlier) / self.slack)
            known = sum(idle[k] * ratio[n - k] for k in range(n))
            if n:
                idle.append(pull * (busy[-1] / n if self.is_linear else (busy[-1] + known) / self.spare))
            busy.append(known + idle[n] * ratio[0])
        return idle, busy

    @lazy
    def _log_empty(self) -> Number:
        """log P₀(0). Its integral is done by the trapezoid rule after a logistic change of variable."""
        from sojourn.numerics.transforms import spectrum

        arith = self.arith
        if not self.is_linear:
            return arith.log(self.idle * self.spare)
        depth = 4 - math.log(arith.eps or 1)
        reach = int((depth - math.log(self.slack)) * depth / 8)
        step = 8 * arith.one / int(depth + 1)
        odds = arith.exp(step * arith.array(np.arange(-reach, reach + 1)))
        s = self.joining * odds / (1 + odds)
        tail, excess = map(arith.real, spectrum(self.law.variable(arith), arith.complex(s, 0))[1:3])
        integral = step * (tail / (self.slack + self.joining * s * excess) * s / (1 + odds)).sum()
        return arith.log(self.idle) - self.rate * integral / self.retry

    def _joining_tails(self, count: int) -> Vector:
        """Entry j is the probability that more than j jobs join during one service, up to where it underflows."""
        if blocks.refusal(self.queue):
            return self._by_quadrature(count)
        initial, generator, exits = self.law.phase_form(self.arith)
        step, rows = self.joining * occupancy(generator, exits + self.joining, self.arith), [initial]
        while len(rows) <= count and rows[-1].sum() > 1e-290:
            rows.append(rows[-1] @ step)
        return np.sum(rows[1:], axis=1)

    def _by_quadrature(self, count: int) -> Vector:
        from sojourn.numerics.law_integrals import mixed_poisson
        from sojourn.numerics.quadrature import quadrature

        arith, terms = self.arith, min(count, 256)
        while True:
            rule = quadrature(self.law.variable(arith), float(self.joining), steps=terms, depth=690)
            beyond = rule.weights @ arith.gamma_head(terms * arith.one, self.joining * rule.nodes)
            if terms == count or beyond < 1e-290:
                return tail_sums(np.append(mixed_poisson(rule, self.joining, terms, arith), beyond))[1:]
            terms = min(4 * terms, count)

    @lazy
    def is_heavy(self) -> bool:
        from sojourn.numerics.quadrature import light_tail_rate

        return not light_tail_rate(self.law.variable(self.arith))

    def table(self, count: int) -> Matrix:
        """At least `count` coefficients of P₀ and P₁ about z = 0."""
        if self.arith.rational:
            self.arith.exp(self.arith.one)  # refuses
        most = (_MAX_HEAVY_TERMS if self.is_heavy else _MAX_TERMS) // (1 if self.arith.native else 16)
        if count > most:
            raise AccuracyError(f"this value needs the first {count:,} probabilities, and the limit is {most:,}")
        if count > self._table.shape[1]:
            self._table = self._series(1 << (count - 1).bit_length())
        return self._table

    def _series(self, count: int) -> Matrix:
        arith, tails, scale = self.arith, self._joining_tails(count), self._log_empty
        reach, backwards = len(tails) - 1, tails[:0:-1] / self.joining
        table = arith.zeros((3, count))
        idle, busy, starting = table
        idle[0] = arith.one
        for n in range(count):
            if n:
                idle[n] = self.joining * busy[n - 1] / (self.retry * (n if self.is_linear else 1))
            earlier = starting[max(n - reach, 0) : n] @ backwards[max(reach - n, 0) :] if n else 0
            busy[n] = (self.rate * idle[n] * tails[0] / self.joining + earlier) / (1 - tails[0])
            starting[n] = self.rate * idle[n] + self.joining * busy[n]
            if busy[n] > 1e100:
                scale, table[:] = scale + arith.log(busy[n]), table / busy[n]
        return table[:2] * arith.exp(scale / 2) * arith.exp(scale / 2)

    def _second_wait(self) -> Number:
        """The second moment of the wait, if each job retries and none balks."""
        second, third = (self.rate * self.law.moment(order, self.arith) for order in (2, 3))
        load, slack, retry = self.rate * self.work, self.slack, self.retry
        slow = (second**2 + second * (2 + load * (1 + slack)) / retry + 2 * load * (1 + slack) / retry**2) / slack
        return (2 * third / 3 + slow) / (slack * (1 + slack))

    def time(self, name: str, job_class: int | None) -> Time:
        flows, arith = self.flows(None), self.arith
        moments = [self.queued.moment(1) / flows.admitted]
        moments += [self._second_wait()] if self.is_linear and not self.balk else []
        if name == "sojourn_time":
            own = [self.work, 2 * self.work * moments[0] + self.law.moment(2, arith)]
            moments = [wait + more for wait, more in zip(moments, own, strict=False)]
        if not self.approximation:
            return _KnownTime(moments, lambda: self._chain.time(name, None), arith)
        at_zero = flows.at_once / flows.admitted * (name != "sojourn_time")
        return _KnownTime(moments, lambda: _fitted(moments, at_zero, arith), arith, self.approximation)

    @lazy
    def _chain(self) -> Solved:
        from sojourn_retrial.chain import OrbitChain

        return OrbitChain(self.queue, self.options)

    def details(self) -> Readings:
        load = self.joining * self.work * (1 if self.is_linear else 1 + self.rate / self.retry)
        return {"orbit": self.queued, "jobs_inside": self.arith.array([1, self.odds]) * self.idle, "orbit_load": load}


def _fitted(moments: list[Number], at_zero: Number, arith: Any) -> Time:
    if math.inf in moments:
        raise Unavailable("gives only its moments, which diverge")
    return time_like(moments, arith, at_zero=at_zero)


class _KnownTime(DeferredTime):
    """Its first moments are at hand, and `build` gives the rest."""

    def __init__(self, moments: list[Number], *rest: Any) -> None:
        super().__init__(moments[0], *rest)
        self.moments = moments

    def moment(self, order: int) -> Number:
        return self.moments[order - 1] if order <= len(self.moments) else self.built.moment(order)

    def variance(self) -> Number:
        return Time.variance(self)


class _OrbitCount(Count):
    """The orbit, plus `served` while the server is busy."""

    def __init__(self, queue: SingleServer, served: int) -> None:
        self.queue, self.served, self.arith = queue, served, queue.arith

    def moment(self, order: int) -> Number:
        if self.queue.law.moment(order + 1, self.arith) == math.inf:
            return self.arith.inf
        idle, busy = self.queue.binomial_moments(order)
        return from_factorial_moments(
            order, lambda r: math.factorial(r) * (idle[r] + busy[r] + self.served * busy[r - 1])
        )

    def _masses(self, count: int) -> Vector:
        idle, busy = self.queue.table(max(count, 64))
        return idle + (np.concatenate([[0], busy[:-1]]) if self.served else busy)

    def _covering(self, last: int) -> Vector:
        """The probabilities up to `last`, or up to where they have underflowed past the peak."""
        masses = self._masses(last + 1 if self.queue.is_heavy else 0)
        while len(masses) <= last and (masses[-1] > 1e-300 or masses.sum() < 0.5):
            masses = self._masses(2 * len(masses))
        return np.append(masses, self.arith.zero)

    def pmf(self, n: Vector) -> Vector:
        masses = self._covering(int(n.max()))
        return masses[np.minimum(n, len(masses) - 1)]

    def cdf(self, x: Vector) -> Vector:
        masses = self._covering(int(x.max()))
        return np.minimum(np.cumsum(masses), self.arith.one)[np.minimum(x, len(masses) - 1)]

    def sf(self, x: Vector) -> Vector:
        """A tail that subtraction would spoil is summed instead, from a table so long that the rest is negligible."""
        tails, tol = 1 - self.cdf(x), self.queue.options.tol
        rounding = self.queue.error + self.arith.eps * (16 + 4 * np.minimum(x, float(self.moment(1))))
        small = tails * (100 * tol) < rounding
        last = int(x.max()) + 1
        while small.any():
            masses = self._covering(last)
            tails[small] = tail_sums(masses)[np.minimum(x[small] + 1, len(masses) - 1)]
            if masses[-2] * len(masses) <= max(tol * tails[small].min(), 1e-290):
                break
            last = len(masses)
        return tails
