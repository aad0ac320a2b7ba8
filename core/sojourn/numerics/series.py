"""Power series cut off after a fixed number of terms."""

from typing import Any

import numpy as np

from sojourn.numerics.arith import Vector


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
