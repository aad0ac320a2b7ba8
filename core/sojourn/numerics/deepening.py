"""Values from a truncated solve, which is repeated with a far deeper truncation only when a tiny value is read.

A solve of depth d drops probabilities below exp(-d). The first depth serves the moments and all tails down to about
1e-13 `tol`; the second reaches the underflow of doubles.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Count, Time, Variable
from sojourn.numerics.lazy import lazy

T = TypeVar("T")

_MARGIN = 35  # between what is dropped and what is trusted
_SHALLOW_MOMENTS = 4


class Deepening(Generic[T]):
    """`solve` maps a depth to a solution. The methods take a function that picks one metric from a solution."""

    def __init__(self, solve: Callable[[float], T], arith: Arith, tol: float) -> None:
        self._solve, self.arith = solve, arith
        self.depth = 65 - math.log(tol) if tol else math.inf
        self.trusted = math.exp(_MARGIN - self.depth)

    @lazy
    def shallow(self) -> T:
        return self._solve(self.depth)

    @lazy
    def deep(self) -> T:
        return self._solve(680 if self.arith.native else self.depth + 600) if self.trusted else self.shallow

    def number(self, pick: Callable[[T], Number]) -> Number:
        value = pick(self.shallow)
        return pick(self.deep) if value < self.trusted else value

    def count(self, pick: Callable[[T], Count], upper: Number = math.inf) -> Count:
        return _DeepCount(self, pick, upper)

    def time(self, pick: Callable[[T], Time], upper: Number = math.inf) -> Time:
        return _DeepTime(self, pick, upper)


class _Deep(Variable):
    def __init__(self, source: Deepening[Any], pick: Callable[[Any], Any], upper: Number) -> None:
        self.arith, self.upper, self._trusted = source.arith, upper, source.trusted
        self._source, self._pick, self._picked = source, pick, [None, None]

    def _at(self, is_deep: bool) -> Any:
        if self._picked[is_deep] is None:
            self._picked[is_deep] = self._pick(self._source.deep if is_deep else self._source.shallow)
        return self._picked[is_deep]

    def _is_too_small(self, moment: Number) -> bool:
        raise NotImplementedError

    def moment(self, order: int) -> Number:
        value = self._at(order > _SHALLOW_MOMENTS).moment(order)
        return self._at(True).moment(order) if self._is_too_small(value) else value

    def variance(self) -> Number:
        value = self._at(False).variance()
        return self._at(True).variance() if self._is_too_small(value) else value

    def _read(self, name: str, x: Vector, can_be_positive: Vector, unit: Number = 1) -> Vector:
        values = getattr(self._at(False), name)(x)
        small = (values * unit < self._trusted) & can_be_positive
        if small.any():
            values[small] = getattr(self._at(True), name)(x[small])
        return values

    def sf(self, x: Vector) -> Vector:
        return self._read("sf", x, x < self.upper)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self._at(bool(min(below.min(), above.min()) < self._trusted)).quantile(below, above)


class _DeepCount(_Deep, Count):
    def _is_too_small(self, moment: Number) -> bool:
        return bool(moment < self._trusted and self.upper > 0)

    def cdf(self, x: Vector) -> Vector:
        return self._read("cdf", x, x >= 0)

    def pmf(self, n: Vector) -> Vector:
        return self._read("pmf", n, n <= self.upper)


class _DeepTime(_Deep, Time):
    def _is_too_small(self, moment: Number) -> bool:
        """A solve keeps the digits of a time given that it is positive, however rare that is."""
        return False

    def cdf(self, x: Vector) -> Vector:
        return self._read("cdf", x, np.asarray(x > 0, dtype=bool) | (self._at(False).cdf(x[:1] * 0)[0] > 0))

    def pdf(self, x: Vector) -> Vector:
        return self._read("pdf", x, (x > 0) & (x < self.upper), self._at(False).scale())

    def atoms(self) -> Sequence[Number]:
        return self._at(False).atoms()
