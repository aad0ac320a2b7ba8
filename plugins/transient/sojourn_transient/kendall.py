"""Busy periods of M/G/1 for any law, from Kendall's equation φ(s) = g(s + λ - λφ(s)).

With u = s + λ - λφ(s) it reads s = u (1 - ρ + λ u e(u)), where e is the `excess` of the law's `Spectrum`.
That form loses no digits near load 1.
"""

import math

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import Options
from sojourn.model import Queue
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Atoms, Count, Time, Unavailable
from sojourn.numerics.inversion import InvertedCount, InvertedTime, shared
from sojourn.numerics.known_moments import KnownMoments
from sojourn.numerics.lazy import lazy
from sojourn.numerics.quadrature import light_tail_rate
from sojourn.numerics.tones import tones
from sojourn.numerics.transforms import spectrum
from sojourn.result.solution import Solution

_MAX_STEPS = 200


class _BusyPeriods:
    """The sum of `count` independent busy periods."""

    def __init__(self, queue: Queue, count: int, options: Options) -> None:
        self.arith, self.count, self.tol, self.services = options.arith, count, options.tol, queue.services
        self.rates = queue.arrival_rates(self.arith)
        self.rate, self.load = sum(self.rates), sum(queue.offered_work(self.arith).values())

    @lazy
    def laws(self) -> list[Time]:
        return [service.variable(self.arith) for service in self.services]

    def _work(self, order: int) -> Number:
        """λ E Sᵏ / k!."""
        moments = (service.moment(order, self.arith) for service in self.services)
        return sum(rate * moment for rate, moment in zip(self.rates, moments, strict=True)) / math.factorial(order)

    def moment(self, order: int) -> Number:
        """By power series in -s, whose coefficients are all positive."""
        arith, works = self.arith, [self._work(k) for k in range(1, order + 1)]
        if works[-1] == math.inf:
            return arith.inf
        powers = arith.zeros((order + 1, order + 1))  # of -u
        powers[1, 1] = 1 / (1 - self.load)
        for k in range(2, order + 1):
            powers[2 : k + 1, k] = powers[1:k, 1:k] @ powers[1, k - 1 : 0 : -1]
            powers[1, k] = np.array(works[1:k]) @ powers[2 : k + 1, k] / (1 - self.load)
        one = np.array(works) @ powers[1:] / self.rate
        one[0], total = arith.one, arith.eye(order + 1)[0]
        for bit in range(self.count.bit_length()):
            total = np.convolve(total, one)[: order + 1] if self.count >> bit & 1 else total
            one = np.convolve(one, one)[: order + 1]
        return total[order] * math.factorial(order)

    def _spectrum(self, u: Vector) -> tuple[Vector, Vector, Vector]:
        """The s that belongs to u, and the transforms of the service's density and tail."""
        parts = np.array([spectrum(law, u)[:3] for law in self.laws])
        value, tail, excess = np.tensordot(np.array(self.rates), parts, 1)
        return u * (1 - self.load + u * excess), value / self.rate, tail / self.rate

    @lazy
    def _branch(self) -> tuple[Number, Number]:
        """The least s that a real u gives, and that u. A grid stops short of it, as the inversion needs."""
        arith, limit = self.arith, min(map(light_tail_rate, self.laws))
        if not limit:
            return arith.zero, arith.zero
        near = float((1 - self.load) / self._work(2))  # the parabola through 0 is back at 0 here
        points = min(limit * (1 - 1e-9), near) * np.linspace(0, 1, 33)
        for _ in range(4):
            with np.errstate(over="ignore", invalid="ignore"):
                found = arith.real(self._spectrum(arith.complex(arith.array(-points), 0))[0])
            best = int(np.nan_to_num(found.astype(float), nan=math.inf).argmin())
            least, at = found[best], arith.number(-points[best])
            points = np.linspace(points[max(best - 1, 0)], points[min(best + 1, 32)], 33)
        return least, at

    def _root(self, s: Vector) -> tuple[Vector, Vector, Vector]:
        """u with both transforms there, by secant steps from the root for an exponential law."""
        arith, idle, edge = self.arith, 1 - self.load, self._branch[1]
        scale = self._work(2) / self.load if self._work(2) < math.inf else self.load / self.rate
        half = (idle - s * scale) / 2
        root = arith.sqrt(half * half + s * scale)
        root = np.where(arith.real(root * (1 + s * scale + self.load).conjugate()) < 0, -root, root)
        u = np.where(abs(half + root) > abs(root - half), s / (half + root), (root - half) / scale)
        u = np.where(arith.real(u) > edge, u, s + self.rate)
        found, value, tail = self._spectrum(u)
        gap, slope, todo = found - s, 1 - self.load / (1 + u * scale) ** 2, np.arange(len(s))
        for _ in range(_MAX_STEPS):
            todo = todo[abs(gap[todo]) > 16 * arith.eps * (abs(s[todo]) + idle * abs(u[todo]))]
            if not len(todo):
                return u, value, tail
            # The plain iteration, with a slope of 1, contracts and stays where the transforms exist.
            moved = u[todo] - gap[todo] / slope[todo]
            moved = np.where(arith.real(moved) > edge, moved, u[todo] - gap[todo])
            found, value[todo], tail[todo] = self._spectrum(moved)
            step, change = moved - u[todo], found - s[todo] - gap[todo]
            is_small = (abs(step) <= arith.eps**0.75 * abs(moved)) | (change == 0)
            slope[todo] = np.where(is_small, 1, change / np.where(is_small, 1, step))
            u[todo], gap[todo] = moved, found - s[todo]
            todo = todo[~is_small]
        raise AccuracyError("Kendall's equation for the busy period did not settle")

    def transforms(self, s: Vector) -> tuple[tuple[Vector, Vector], tuple[Vector, Vector]]:
        """Of the tail and of the density, each with its errors."""
        u, power, gained = self._root(s)
        gained, density, tail = gained * u / s, 0 * s + 1, 0 * s
        for bit in range(self.count.bit_length()):
            if bit:
                power, gained = power * power, gained + power * gained
            if self.count >> bit & 1:
                density, tail = density * power, tail + density * gained
        noise = self.arith.eps * (16 + 4 * self.count)
        return (tail, noise * abs(tail)), (density, noise * abs(density))

    def shape(self) -> Time:
        arith, decay = self.arith, -self._branch[0]
        if any(isinstance(law, Atoms) for law in self.laws):
            length = min(law.lower for law in self.laws)
            if any(law.upper > length for law in self.laws):
                raise Unavailable("gives only its moments, since sums of the service times have atoms everywhere")
            served = InvertedCount(
                lambda order: self.moment(order) / length**order,
                arith,
                generating=lambda z: self.transforms(-arith.log(z) / length)[1],
                at_zero=0,
                radius=arith.exp(decay * length),
                tol=self.tol,
            )
            return _Lattice(served, length, self.count)
        both = shared(self.transforms)
        time = InvertedTime(
            self.moment,
            arith,
            tail=lambda s: both(s)[0],
            density=lambda s: both(s)[1],
            decay=decay,
            tol=self.tol,
            tones=tones(self.rates, self.laws, -float(self._branch[1]), self.tol),
        )
        time.lower = self.count * min(law.lower for law in self.laws)
        return time


class _Lattice(Time):
    """A whole number of constant services, at least `least`."""

    def __init__(self, served: Count, length: Number, least: int) -> None:
        self.served, self.length, self.arith, self.lower = served, length, served.arith, least * length

    def moment(self, order: int) -> Number:
        return self.served.moment(order) * self.length**order

    def _whole(self, x: Vector) -> Vector:
        return (np.minimum(x / self.length * (1 + 4 * self.arith.eps), 2**61) // 1).astype(np.int64)

    def sf(self, x: Vector) -> Vector:
        return self.served.sf(self._whole(x))

    def cdf(self, x: Vector) -> Vector:
        return np.where(x < self.lower, self.arith.zero, self.served.cdf(self._whole(x)))

    def pdf(self, x: Vector) -> Vector:
        return self.arith.zeros(len(x))

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self.arith.array(self.served.quantile(below, above)) * self.length


def busy_periods(queue: Queue, options: Options) -> Solution:
    count = options.initial_jobs - options.passage if isinstance(options.passage, int) else 1
    periods, arith = _BusyPeriods(queue, count, options), options.arith
    idle = float(1 - periods.load)
    error = arith.eps * (8 / idle + 4 * count.bit_length()) if idle > 0 else math.inf
    return Solution({"passage_time": KnownMoments(periods.moment, periods.shape, arith)}, error)
