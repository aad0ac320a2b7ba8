"""Distributions of which the mean is at hand and the rest is costly, or known only by a few moments."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics import moment_match
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Atoms, Count, Table, Time, Unavailable, Variable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import scaled_products
from sojourn.numerics.matrix_exponential import MatrixExponentialTime

_LONGEST_TABLE = 30_000_000


class _Deferred(Variable):
    """An `approximation` of None stands for that of the variable built."""

    def __init__(self, mean: Number, build: Callable[[], Any], arith: Arith, approximation: str | None = "") -> None:
        self.mean, self._build, self.arith, self._approximation = mean, build, arith, approximation

    @property
    def approximation(self) -> str:  # type: ignore[override]
        return self.built.approximation if self._approximation is None else self._approximation

    @lazy
    def built(self) -> Any:
        return self._build()

    @property
    def lower(self) -> Number:
        return self.built.lower

    @property
    def upper(self) -> Number:
        return self.built.upper

    def moment(self, order: int) -> Number:
        return self.mean if order == 1 else self.built.moment(order)

    def variance(self) -> Number:
        return self.built.variance()

    def sf(self, x: Vector) -> Vector:
        return self.built.sf(x)

    def cdf(self, x: Vector) -> Vector:
        return self.built.cdf(x)

    def beside(self, name: str, x: Vector, others: Callable[[Vector], Vector]) -> Vector:
        return self.built.beside(name, x, others)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self.built.quantile(below, above)


class DeferredTime(_Deferred, Time):
    """A time with this mean, for which `build` is called when anything else is read."""

    def pdf(self, x: Vector) -> Vector:
        return self.built.pdf(x)

    def atoms(self) -> Sequence[Number]:
        return self.built.atoms()


class DeferredCount(_Deferred, Count):
    """A count with this mean, for which `build` is called when anything else is read."""

    def pmf(self, n: Vector) -> Vector:
        return self.built.pmf(n)


def undeferred(variable: Variable) -> Any:
    return undeferred(variable.built) if isinstance(variable, _Deferred) else variable


class RelayedTime(Time):
    """A time that hands each question about its shape to some other time, chosen anew for the points asked."""

    @abstractmethod
    def relay(self, function: str, *points: Vector) -> Vector:
        """The value of the method of `Time` with this name."""

    def sf(self, x: Vector) -> Vector:
        return self.relay("sf", x)

    def cdf(self, x: Vector) -> Vector:
        return self.relay("cdf", x)

    def pdf(self, x: Vector) -> Vector:
        return self.relay("pdf", x)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self.relay("quantile", below, above)


class ShiftedTime(Time):
    """A time plus a constant."""

    def __init__(self, time: Time, shift: Number) -> None:
        self.time, self.shift, self.arith, self.approximation = time, shift, time.arith, time.approximation
        self.lower, self.upper = time.lower + shift, time.upper + shift

    def moment(self, order: int) -> Number:
        terms = (math.comb(order, j) * self.shift ** (order - j) * self.time.moment(j) for j in range(1, order + 1))
        return self.shift**order + sum(terms)

    def variance(self) -> Number:
        return self.time.variance()

    def beside(self, name: str, x: Vector, others: Callable[[Vector], Vector]) -> Vector:
        later = partial(self.time.beside, name, others=lambda points: others(points + self.shift))
        return self._read(later, int(name == "sf"), x)

    def _read(self, function: Callable[[Vector], Vector], before: Number, x: Vector) -> Vector:
        return np.where(x < self.shift, before, function(np.maximum(x - self.shift, self.arith.zero)))

    def sf(self, x: Vector) -> Vector:
        return self._read(self.time.sf, self.arith.one, x)

    def cdf(self, x: Vector) -> Vector:
        return self._read(self.time.cdf, self.arith.zero, x)

    def pdf(self, x: Vector) -> Vector:
        return self._read(self.time.pdf, self.arith.zero, x)

    def atoms(self) -> Sequence[Number]:
        return [self.shift, *(self.shift + atom for atom in self.time.atoms())]

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self.shift + self.time.quantile(below, above)


def known_moments(variable: Variable, count: int) -> list[Number]:
    """The mean and the next moments, up to the first that is infinite or that the method does not give."""
    moments = [variable.moment(1)]
    try:
        while len(moments) < count and (moment := variable.moment(len(moments) + 1)) < math.inf:
            moments.append(moment)
    except Unavailable:
        pass  # the caller assumes a shape for the rest
    return moments


def time_like(moments: Sequence[Number], arith: Arith, *, at_zero: Number = 0, phases: int = 32) -> Time:
    """A phase-type time with this mean and atom at 0, and with the second and third moments as `phases` allows."""
    positive = arith.one - at_zero
    if not (moments[0] > 0 and positive > 0):
        return Atoms.at(0, arith)
    mean = moments[0] / positive
    scv = moments[1] / positive / mean**2 - 1 if len(moments) > 1 else arith.one
    third = moments[2] / positive / mean**3 if len(moments) > 2 else 0
    is_skewed = scv * phases > 1 and third > (1 + scv) ** 2 * 1.000001
    if is_skewed and 2 * (stages := moment_match.stages_for_three(float(scv), float(third))) <= phases:
        branches = moment_match.match_three(mean, scv, third, stages, arith)
    else:
        branches = moment_match.match_two(mean, max(scv, arith.one / phases), arith)
    initial, generator, exits = moment_match.erlang_mixture(branches, arith)
    return MatrixExponentialTime(initial * positive, generator, arith, exits=exits, at_zero=at_zero * arith.one)


def count_like(mean: Number, variance: Number, arith: Arith, *, first: int = 0, most: float = math.inf) -> Count:
    """A count from `first` to `most` with this mean and about this variance.

    It is negative binomial or beta-binomial if it spreads more than a Poisson or binomial count, and else a mixture of
    the narrowest count with that one.
    """
    mean, room = mean - first, most - first
    if not 0 < mean < room:
        return Table(arith.ones(1), arith, first + (int(room) if mean > 0 else 0))
    plain, whole = mean * (room - mean) / room if room < math.inf else mean, int(mean)
    if room < math.inf:
        n = arith.array(np.arange(int(room)))
        link = min(max(variance / plain - 1, 0) / max(room - 1, 1), arith.one * 99 / 100)
        step = link / (1 - link)
        ratios = (room - n) / (n + 1) * (mean / room + n * step) / ((room - mean) / room + (room - n - 1) * step)
    else:
        spread = max(variance / mean, arith.one) if variance < math.inf else 1 + mean
        length = int(mean + 12 * math.sqrt(mean * spread) + 40 * spread)  # the mass beyond is below 1e-16
        if length > _LONGEST_TABLE:
            raise AccuracyError(f"a count with mean {float(mean):.3g} spreads too far to tabulate; read its mean")
        n = arith.array(np.arange(length))
        ratios = (mean + n * (spread - 1)) / (spread * (n + 1))
    weights = scaled_products(ratios, arith)
    weights = weights / weights.sum()
    least = (mean - whole) * (whole + 1 - mean)
    if least < plain and variance < plain:
        narrow = (plain - max(variance, least)) / (plain - least)
        weights = weights * (1 - narrow)
        weights[whole : whole + 2] += narrow * arith.array([whole + 1 - mean, mean - whole])
    return Table(weights, arith, first)


def thinned(table: Matrix, share: Number) -> Matrix:
    """The first axis counts jobs, of which each is kept with probability `share`."""
    if share >= 1:
        return table
    kept = 0 * table
    for done, row in enumerate(table[::-1]):
        kept[1 : done + 1] = kept[1 : done + 1] * (1 - share) + kept[:done] * share
        kept[0] = kept[0] * (1 - share) + row
    return kept
