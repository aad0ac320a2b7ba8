"""GI/M/c with any interarrival law, from the chain that arrivals see."""

import math

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.model.blocks import service_phases
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.averages import StagedTime
from sojourn.numerics.distributions import Count, Table, Time, Unavailable
from sojourn.numerics.law_integrals import Chain, integrate
from sojourn.numerics.levels import scaled_products, stationary_near
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.quadrature import digits_of, quadrature
from sojourn.numerics.shapes import DeferredCount
from sojourn.numerics.transforms import spectrum
from sojourn.result.admission import Split
from sojourn.result.solution import Readings
from sojourn_ldqbd.levelled import beyond_servers, followed_by
from sojourn_ldqbd.plan import MAX_EMBEDDED
from sojourn_ldqbd.stages import exponential_wait, then_served
from sojourn_ldqbd.steady import Steady

_MAX_STEPS = 200
_RARE = 70  # probabilities down to exp(-70) keep their digits


class _Renewal(Steady):
    def __init__(self, queue: Queue, options: Options) -> None:
        super().__init__(queue, options)
        self.gap: Time = queue.sources[0].variable(self.arith)  # type: ignore[attr-defined]
        self.rate, self.service_rate = self.rates[0], 1 / self.mean_work

    def embedded(self, deaths: Vector, *, lumped: bool) -> tuple[Vector, Number]:
        """What arrivals find, and the fraction of time that the station is empty.

        n jobs fall to n - 1 at rate `deaths[n - 1]`, and the last state cannot rise. With `lumped`, the last two
        states are found as one.
        """
        arith, last = self.arith, len(deaths)
        generator = arith.zeros((last + 1, last + 1))
        generator.flat[last + 1 :: last + 2], generator.flat[last + 2 :: last + 2] = deaths, -deaths
        depth = digits_of(arith) + _RARE
        rule = quadrature(self.gap, 2 * float(deaths.max()), steps=last, depth=depth)
        moves, times = integrate(Chain.of(generator, arith), rule, 32, depth, with_time=True)[
            :, [*range(1, last + 1), last]
        ]
        if lumped:
            moves[:, -2] += moves[:, -1]
            moves = moves[:-1, :-1]
        found = stationary_near(moves, min(int(np.count_nonzero(deaths < self.rate)), len(moves) - 1), arith)
        return found, self.rate * (found @ times[: len(found), 0])

    def time_averages(self, empty: Number, found: Vector, deaths: Vector) -> Vector:
        """Each level is left downwards as often as it is entered from below."""
        return np.concatenate([[empty], self.rate * found / deaths])


class Unlimited(_Renewal):
    """Arrivals find c + k jobs in proportion to σᵏ, and a wait is exponential with the rate `decay` = cμ (1 - σ)."""

    def __init__(self, queue: Queue, options: Options) -> None:
        super().__init__(queue, options)
        self.full_rate = queue.servers * self.service_rate
        self.decay, slope = self._root()
        self.sigma, self.rest = self._spectrum(self.arith.array([self.decay]))[0][0], self.decay / self.full_rate
        self.odds, noise = self._odds_of_no_wait()
        sensitivity = float(self.full_rate / (self.full_rate - self.rate)) / slope - math.log(max(self.sigma, 1e-300))
        self.error = self.arith.eps * (32 * sensitivity + 8 * queue.servers) + noise

    def _spectrum(self, s: Vector) -> list[Vector]:
        return [self.arith.real(part) for part in spectrum(self.gap, self.arith.complex(s, 0))[:3]]

    def _root(self) -> tuple[Number, float]:
        """The s at which the transform of the gap's tail is 1 / cμ, by secants in log s, and their last slope."""
        arith, slack = self.arith, 1 / self.rate - 1 / self.full_rate
        if not slack > 0:
            raise AccuracyError("the load rounds to 1; try arith='real:30'")

        def miss(s: Number) -> Number:
            _, tail, excess = (part[0] for part in self._spectrum(arith.array([s])))
            return (
                arith.log(s * excess / slack) if 2 * self.rate > self.full_rate else -arith.log(tail * self.full_rate)
            )

        s, slope = self.full_rate, arith.one
        off = miss(s)
        for _ in range(_MAX_STEPS):
            if abs(off) <= 8 * arith.eps:
                return s, float(slope)
            step = max(-off / slope, -20 * arith.one)
            s = s * arith.exp(step)
            before, off = off, miss(s)
            if abs(before) < arith.eps**0.75:
                return s, float(slope)
            slope = (off - before) / step if abs(before) > arith.eps**0.5 else slope
            if not (slope > 0 and s > 1e-290):
                break
        raise AccuracyError("the root of the GI/M/c equation did not settle")

    def _odds_of_no_wait(self) -> tuple[Number, float]:
        """Takács's sum and its relative error. Each term is positive, and holds a divided difference of the tail."""
        arith, servers = self.arith, self.queue.servers
        counts = np.arange(1, servers + 1)
        s = self.service_rate * arith.array(counts)
        value, tail, _ = self._spectrum(s)
        value = np.maximum(value, arith.number(1e-280)) if arith.native else value
        excess, step = tail - 1 / self.full_rate, arith.number(arith.eps ** (1 / 3))
        near = abs(s - self.decay) < step * s
        near[-1] = True
        slopes = excess / np.where(near, arith.one, self.decay - s)
        noise = np.where(near, 0, 8 * arith.eps * tail / np.where(near, arith.one, abs(excess))).astype(float)
        for index in np.flatnonzero(near[:-1]):
            middle = (s[index] + self.decay) / 2
            left, right = self._spectrum(middle * (1 + step * arith.array([-1, 1])))[1]
            slopes[index], noise[index] = (left - right) / (2 * step * middle), 8 * servers * float(step) ** 2
        slopes[-1] = value[-1] / max(self.sigma, value[-1]) / self.full_rate**2
        products = scaled_products(counts[::-1] * s * tail / (value * counts), arith)
        terms = products[1:] * slopes / tail
        if not products[0] > 1e-290 * terms.sum():
            return arith.number(1e300), 0.0
        return self.decay * terms.sum() / products[0], float(terms.astype(float) @ noise / terms.sum())

    def find_split(self, job_class: int | None) -> Split:
        waiting = self.rate / (1 + self.odds) if self.odds < 1e300 or not self.arith.native else self.arith.zero
        return Split(self.rate * (self.odds / (1 + self.odds)), waiting, self.arith.zero)

    def _with_tail(self, head: Vector) -> MatrixGeometricCount:
        """The levels after `head` are those with a queue."""
        first = self.split(None).waiting / self.full_rate * self.rest
        rate, total = self.arith.array([[self.sigma]]), self.arith.array([[1 / self.rest]])
        return MatrixGeometricCount(head, self.arith.array([first]), rate, self.arith, total=total)

    def count_queued(self) -> Count:
        return self._with_tail(self.arith.array([1 - self.split(None).waiting / self.full_rate]))

    def count_jobs(self) -> Count:
        return DeferredCount(self.queued.moment(1) + self.busy(), self._jobs, self.arith)

    def _jobs(self) -> Count:
        """After an arrival that finds c - 1 or more, the number from c on is geometric, so it lasts as one state."""
        servers = self.queue.servers
        if servers > MAX_EMBEDDED:
            raise Unavailable(f"gives only its mean with more than {MAX_EMBEDDED} servers")
        deaths = self.service_rate * self.arith.array(np.arange(1, servers + 1))
        found, empty = self.embedded(np.append(deaths[:-1], self.decay), lumped=True)
        head = self.time_averages(empty, found, deaths)
        head[-1] *= self.rest
        return self._with_tail(head)

    def waiting(self, job_class: int | None) -> MatrixExponentialTime:
        return exponential_wait(*self.split(None)[:2], self.decay, self.arith)

    def sojourn(self, job_class: int | None) -> Time:
        return followed_by(self.waiting(None), service_phases(self.queue.services[0], self.arith))

    def details(self) -> Readings:
        return {"sigma": self.sigma, "wait_rate": self.decay}


class Limited(_Renewal):
    def __init__(self, queue: Queue, options: Options) -> None:
        super().__init__(queue, options)
        assert self.top is not None
        self.deaths = self.service_rate * self.arith.array([queue.busy(jobs) for jobs in range(1, self.top + 1)])
        self.found, self.empty = self.embedded(self.deaths, lumped=False)
        self.error = self.arith.eps * (64 + 32 * self.top)

    def count_jobs(self) -> Count:
        return Table(self.time_averages(self.empty, self.found[:-1], self.deaths), self.arith)

    def count_queued(self) -> Count:
        return beyond_servers(self.jobs, self.queue.servers if self.waits else len(self.found))

    def _stages(self) -> Vector:
        at_once, waiting = np.split(self.found[:-1], [self.queue.servers if self.waits else len(self.found)])
        return np.concatenate([at_once.sum(keepdims=True), waiting])

    def find_split(self, job_class: int | None) -> Split:
        stages = self.rate * self._stages()
        return Split(stages[0], stages[1:].sum() + self.arith.zero, self.rate * self.found[-1])

    def waiting(self, job_class: int | None) -> Time:
        return StagedTime(Table(self._stages() / self.found[:-1].sum(), self.arith), self.deaths[-1])

    def sojourn(self, job_class: int | None) -> Time:
        return then_served(self._stages() / self.found[:-1].sum(), self.deaths[-1], self.queue.servers, self.arith)

    def details(self) -> Readings:
        return {"found_by_arrivals": self.found}
