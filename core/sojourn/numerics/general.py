"""The laws that are not phase-type, as `Time`s."""

import math
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError, NoMethodError
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Time


class UniformTime(Time):
    def __init__(self, low: Number, high: Number, arith: Arith) -> None:
        self.lower, self.upper, self.arith = low, high, arith

    def moment(self, order: int) -> Number:
        return sum(self.lower**j * self.upper ** (order - j) for j in range(order + 1)) / (order + 1)

    def variance(self) -> Number:
        return (self.upper - self.lower) ** 2 / 12

    def _inside(self, x: Vector) -> Vector:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def sf(self, x: Vector) -> Vector:
        return (self.upper - self._inside(x)) / (self.upper - self.lower)

    def cdf(self, x: Vector) -> Vector:
        return (self._inside(x) - self.lower) / (self.upper - self.lower)

    def pdf(self, x: Vector) -> Vector:
        return self.arith.array((self.lower <= x) & (x < self.upper)) / (self.upper - self.lower)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self.lower + below * (self.upper - self.lower)


class _ShapeAndUnit(Time):
    def __init__(self, shape: Number, unit: Number, arith: Arith) -> None:
        self.shape, self.unit, self.arith = shape, unit, arith

    def scale(self) -> Number:
        return self.unit

    def _log_power(self, x: Vector, exponent: Number) -> Vector:
        """log (x / unit)^exponent, with 0⁰ = 1."""
        return x * 0 if exponent == 0 else exponent * self.arith.log(x / self.unit)


class GammaTime(_ShapeAndUnit):
    def scale(self) -> Number:
        return self.shape * self.unit

    def moment(self, order: int) -> Number:
        return math.prod((self.shape + j) * self.unit for j in range(order))

    def variance(self) -> Number:
        return self.shape * self.unit**2

    def sf(self, x: Vector) -> Vector:
        return self.arith.gamma_tail(self.shape, x / self.unit)

    def cdf(self, x: Vector) -> Vector:
        return self.arith.gamma_head(self.shape, x / self.unit)

    def pdf(self, x: Vector) -> Vector:
        exponent = self._log_power(x, self.shape - 1) - x / self.unit - self.arith.lgamma(self.shape)
        return self.arith.exp(exponent) / self.unit


class WeibullTime(_ShapeAndUnit):
    def moment(self, order: int) -> Number:
        return self.arith.exp(order * self.arith.log(self.unit) + self.arith.lgamma(1 + order / self.shape))

    def _hazard(self, x: Vector) -> Vector:
        with np.errstate(over="ignore"):
            return (x / self.unit) ** self.shape

    def sf(self, x: Vector) -> Vector:
        return self.arith.exp(-self._hazard(x))

    def cdf(self, x: Vector) -> Vector:
        return -self.arith.expm1(-self._hazard(x))

    def pdf(self, x: Vector) -> Vector:
        return self.shape / self.unit * self.arith.exp(self._log_power(x, self.shape - 1) - self._hazard(x))


class ParetoTime(_ShapeAndUnit):
    def __init__(self, shape: Number, unit: Number, arith: Arith) -> None:
        super().__init__(shape, unit, arith)
        self.lower = unit

    def moment(self, order: int) -> Number:
        return self.shape * self.unit**order / (self.shape - order) if order < self.shape else self.arith.inf

    def sf(self, x: Vector) -> Vector:
        return self.arith.exp(self._log_power(np.maximum(x, self.unit), -self.shape))

    def cdf(self, x: Vector) -> Vector:
        return -self.arith.expm1(self._log_power(np.maximum(x, self.unit), -self.shape))

    def pdf(self, x: Vector) -> Vector:
        return np.where(x < self.unit, self.arith.zero, self.shape * self.sf(x) / np.maximum(x, self.unit))


class LognormalTime(Time):
    def __init__(self, mu: Number, sigma: Number, arith: Arith) -> None:
        self.mu, self.sigma, self.arith = mu, sigma, arith

    def moment(self, order: int) -> Number:
        return self.arith.exp(order * self.mu + (order * self.sigma) ** 2 / 2)

    def _score(self, x: Vector) -> Vector:
        return (self.arith.log(x) - self.mu) / (self.sigma * self.arith.sqrt(2 * self.arith.one))

    def sf(self, x: Vector) -> Vector:
        return self.arith.erfc(self._score(x)) / 2

    def cdf(self, x: Vector) -> Vector:
        return self.arith.erfc(-self._score(x)) / 2

    def pdf(self, x: Vector) -> Vector:
        spread = np.where(x > 0, x, self.arith.one) * self.sigma * self.arith.sqrt(2 * self.arith.pi)
        return self.arith.exp(-(self._score(x) ** 2)) / spread


class ScipyTime(Time):
    """A frozen continuous `scipy.stats` distribution, its values multiplied by `unit`. Double precision only."""

    def __init__(self, frozen: Any, unit: float, arith: Arith) -> None:
        if not arith.native:
            raise NoMethodError(f"scipy.stats.{frozen.dist.name} exists only in double precision")
        self.frozen, self.unit, self.arith = frozen, unit, arith
        self.lower, self.upper = (float(end) * unit for end in frozen.support())

    def _diverges(self, order: int) -> bool:
        """Whether the tail falls no faster than x^-order. scipy's formulas give nan, or a finite value, there."""
        if self.upper < math.inf:
            return False
        near, far = self.frozen.isf([1e-9, 1e-12])
        return bool(order * math.log(far / near) >= math.log(1e3) * (1 - 1e-4))

    def moment(self, order: int) -> Number:
        if self._diverges(order):
            return math.inf
        value = float(self.frozen.moment(order))
        if not value > 0:
            raise AccuracyError(f"scipy.stats.{self.frozen.dist.name} gives {value} for moment {order}")
        return value * self.unit**order

    def scale(self) -> Number:
        return float(self.frozen.median()) * self.unit

    def sf(self, x: Vector) -> Vector:
        return self.frozen.sf(x / self.unit)

    def cdf(self, x: Vector) -> Vector:
        return self.frozen.cdf(x / self.unit)

    def pdf(self, x: Vector) -> Vector:
        return self.frozen.pdf(x / self.unit) / self.unit

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return np.where(below < above, self.frozen.ppf(below), self.frozen.isf(above)) * self.unit
