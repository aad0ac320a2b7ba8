"""Power series cut off after a fixed number of terms."""

import math
from typing import Any

import numpy as np

from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Time


class Series:
    """It adds and multiplies, with numbers too, so that a formula for transforms also gives their moments."""

    __array_ufunc__ = None

    def __init__(self, terms: Vector) -> None:
        self.terms = terms

    def __add__(self, other: Any) -> "Series":
        if isinstance(other, Series):
            return Series(self.terms + other.terms)
        terms = self.terms.copy()
        terms[0] += other
        return Series(terms)

    def __mul__(self, other: Any) -> "Series":
        if isinstance(other, Series):
            return Series(np.convolve(self.terms, other.terms)[: len(self.terms)])
        return Series(self.terms * other)

    __radd__, __rmul__ = __add__, __mul__


def polynomial(coefficients: Any, x: Any) -> Any:
    """Σ coefficients[j] xʲ, for a number, an array or a series."""
    total = x * 0 + coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def moment_series(law: Time, order: int, shift: Number = 0) -> Series:
    """The expansion of E exp(u (X - shift)). The variance of a narrow law keeps its digits."""
    mean = law.moment(1) - shift
    moments = [law.arith.one, mean, law.variance() + mean**2] if order > 1 else [law.arith.one, mean]
    for n in range(3, order + 1):
        moments.append(
            (-shift) ** n + sum(math.comb(n, j) * (-shift) ** (n - j) * law.moment(j) for j in range(1, n + 1))
        )
    return Series(law.arith.array([moment / math.factorial(n) for n, moment in enumerate(moments)]))
