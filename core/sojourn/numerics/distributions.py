"""The two kinds of distribution that solvers build: a `Time` on [0, ∞) and a `Count` on 0, 1, 2, ...

Their methods take one-dimensional arrays of finite points that are not negative, and return arrays in their own
arithmetic. The core wraps them in `sojourn.Distribution`, which deals with scalars, shapes and points outside.
A method raises `AccuracyError` where it cannot vouch for a value, and `Unavailable` where it has none.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sojourn.errors import AccuracyError, NoMethodError
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.quantiles import count_quantiles, time_quantiles


class Unavailable(NoMethodError):
    """This method does not give that value; the core then tries the next exact method."""


class Variable(ABC):
    """What times and counts share. `lower` and `upper` are the ends of the support.

    `approximation` is empty if the shape is as exact as the result that holds it; else it says what was assumed.
    The mean is always as exact as the result.
    """

    arith: Arith
    lower: Number = 0
    upper: Number = math.inf
    approximation = ""

    @abstractmethod
    def moment(self, order: int) -> Number:
        """The raw moment of this order, at least 1; `arith.inf` if it diverges."""

    def variance(self) -> Number:
        second = self.moment(2)
        return second if second == math.inf else second - self.moment(1) ** 2

    @abstractmethod
    def sf(self, x: Vector) -> Vector:
        """P(X > x), computed as a tail."""

    def cdf(self, x: Vector) -> Vector:
        """P(X ≤ x). Override it where small values can keep their digits."""
        return 1 - self.sf(x)

    def beside(self, name: str, x: Vector, others: Callable[[Vector], Vector]) -> Vector:
        """The `sf`, `pdf` or `pmf`, with only the digits that matter once `others` of the same points are added."""
        values: Vector = getattr(self, name)(x)
        return values

    @abstractmethod
    def quantile(self, below: Vector, above: Vector) -> Vector:
        """The least x with cdf(x) ≥ below, for 0 < below < 1. `above` is 1 - below, with its own digits."""


class Time(Variable):
    """A duration. It may have atoms, most often at 0."""

    @abstractmethod
    def pdf(self, x: Vector) -> Vector:
        """The density, without the atoms."""

    def atoms(self) -> Sequence[Number]:
        """Positive points where the cdf jumps, so that quantiles can land on them exactly."""
        return ()

    def scale(self) -> Number:
        """A typical positive value, where the search for a quantile starts."""
        mean = self.moment(1)
        return mean if 0 < mean < math.inf else self.arith.one

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return time_quantiles(self, below, above)


class Count(Variable):
    """A number of jobs, or a time in slots. Points are arrays of int64."""

    @abstractmethod
    def pmf(self, n: Vector) -> Vector:
        """P(X = n)."""

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return count_quantiles(self, below, above)


class _Moments(Variable):
    def __init__(self, moments: Sequence[Number], arith: Arith) -> None:
        self.moments = moments
        self.arith = arith

    def moment(self, order: int) -> Number:
        if order > len(self.moments):
            raise self._missing()
        return self.moments[order - 1]

    def sf(self, x: Vector) -> Vector:
        raise self._missing()

    def _missing(self) -> Unavailable:
        return Unavailable(
            "gives only its " + ("mean" if len(self.moments) == 1 else f"first {len(self.moments)} moments")
        )


class TimeMoments(_Moments, Time):
    """A time of which only the first moments are known."""

    pdf = _Moments.sf


class CountMoments(_Moments, Count):
    """A count of which only the first moments are known."""

    def pmf(self, n: Vector) -> Vector:
        raise self._missing()


class Table(Count):
    """A count with these probabilities for `first`, `first` + 1, ..."""

    def __init__(self, probabilities: Vector, arith: Arith, first: int = 0) -> None:
        self.probabilities = probabilities
        self.arith = arith
        self.lower, self.upper = first, first + len(probabilities) - 1

    def moment(self, order: int) -> Number:
        return power_mean(self.probabilities, self.lower, order, self.arith)

    def variance(self) -> Number:
        return power_mean(self.probabilities, self.lower - self.moment(1), 2, self.arith)

    def _lookup(self, before: Number, column: Vector, after: Number, n: Vector) -> Vector:
        return np.concatenate([[before], column, [after]]).take(n - (self.lower - 1), mode="clip")

    def pmf(self, n: Vector) -> Vector:
        return self._lookup(self.arith.zero, self.probabilities, self.arith.zero, n)

    def sf(self, x: Vector) -> Vector:
        return self._lookup(self.arith.one, tail_sums(self.probabilities)[1:], self.arith.zero, x)

    def cdf(self, x: Vector) -> Vector:
        return self._lookup(self.arith.zero, np.cumsum(self.probabilities)[:-1], self.arith.one, x)


def power_mean(probabilities: Vector, first: Number, order: int, arith: Arith) -> Number:
    """Σ probabilities[k] (first + k)^order."""
    steps: Vector = np.arange(len(probabilities), dtype=arith.dtype)
    values = steps + first if first else steps
    return probabilities.dot(values if order == 1 else values**order)


def tail_sums(probabilities: Vector) -> Vector:
    """The sums from each index to the end, smallest terms first."""
    return np.add.accumulate(probabilities[::-1])[::-1]


class Atoms(Time):
    """A time that takes only these values; with equal weights if none are given."""

    def __init__(self, values: Vector, arith: Arith, weights: Vector | None = None) -> None:
        self.arith = arith
        self.values, where = np.unique(values, return_inverse=True)
        totals = arith.zeros(len(self.values))
        np.add.at(totals, where, 1 if weights is None else weights)
        total = totals.sum()
        self.weights = totals / total
        # Whole counts are summed before they are divided, so that a step of exactly q is found at q.
        self._heads = np.concatenate([[arith.zero], np.cumsum(totals) / total])
        self._tails = np.concatenate([tail_sums(totals) / total, [arith.zero]])
        self.lower, self.upper = self.values[0], self.values[-1]

    @classmethod
    def at(cls, value: Number, arith: Arith) -> "Atoms":
        """A constant."""
        return cls(arith.array([value]), arith)

    def moment(self, order: int) -> Number:
        return self.weights @ self.values**order

    def variance(self) -> Number:
        return self.weights @ (self.values - self.moment(1)) ** 2

    def sf(self, x: Vector) -> Vector:
        return self._tails[np.searchsorted(self.values, x, side="right")]

    def cdf(self, x: Vector) -> Vector:
        return self._heads[np.searchsorted(self.values, x, side="right")]

    def pdf(self, x: Vector) -> Vector:
        return self.arith.zeros(len(x))

    def atoms(self) -> Sequence[Number]:
        return list(self.values[self.values > 0])

    def quantile(self, below: Vector, above: Vector) -> Vector:
        by_head = np.searchsorted(self._heads[1:-1], below * (1 - 4 * self.arith.eps if self.arith.eps else 1))
        by_tail = np.searchsorted(-self._tails[1:-1], -above * (1 + 4 * self.arith.eps if self.arith.eps else 1))
        return self.values[np.where(below <= above, by_head, by_tail)]


class _Mixture(Variable):
    def __init__(self, weights: Sequence[Number], parts: Sequence[Variable]) -> None:
        total = sum(weights)
        self.parts = [(weight / total, part) for weight, part in zip(weights, parts, strict=True) if weight != 0]
        self.arith = parts[0].arith

    # These are read when asked for, so that a mean builds no part's shape.

    @property
    def lower(self) -> Number:
        return min(part.lower for _, part in self.parts)

    @property
    def upper(self) -> Number:
        return max(part.upper for _, part in self.parts)

    @property
    def approximation(self) -> str:  # type: ignore[override]
        return next((part.approximation for _, part in self.parts if part.approximation), "")

    def _mix(self, read: Callable[..., Number]) -> Number:
        return sum(weight * read(part) for weight, part in self.parts)

    def moment(self, order: int) -> Number:
        return self._mix(lambda part: part.moment(order))

    def beside(self, name: str, x: Vector, others: Callable[[Vector], Vector] = np.zeros_like) -> Vector:
        """A part whose tail has long been overtaken need not keep its own digits."""
        total, sure, unsure = self.arith.zeros(len(x)), [], []
        for weight, part in self.parts:
            try:
                total = total + weight * getattr(part, name)(x)
                sure.append((weight, part))
            except AccuracyError:
                unsure.append((weight, part))

        def rest(share: Number, points: Vector) -> Vector:
            return sum((weight * getattr(part, name)(points) for weight, part in sure), others(points)) / share

        for weight, part in unsure:
            total = total + weight * part.beside(name, x, partial(rest, weight * len(unsure)))
        return total

    def sf(self, x: Vector) -> Vector:
        return self.beside("sf", x)

    def cdf(self, x: Vector) -> Vector:
        return self._mix(lambda part: part.cdf(x))


class _TimeMixture(_Mixture, Time):
    def pdf(self, x: Vector) -> Vector:
        return self.beside("pdf", x)

    def atoms(self) -> Sequence[Number]:
        return [atom for _, part in self.parts if isinstance(part, Time) for atom in part.atoms()]


class _CountMixture(_Mixture, Count):
    def pmf(self, n: Vector) -> Vector:
        return self.beside("pmf", n)


def mixture(weights: Sequence[Number], parts: Sequence[Variable]) -> Variable:
    """The mixture of times, or of counts, in proportion to `weights`."""
    if len(parts) == 1:
        return parts[0]
    return (_TimeMixture if isinstance(parts[0], Time) else _CountMixture)(weights, parts)
