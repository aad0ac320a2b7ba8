"""The time until a large chain ends, as a sum of a few exponentials. It needs doubles.

Arnoldi's process on (shift - T)⁻¹ converges at a rate that stiffness does not affect (van den Eshof and Hochbruck
2006). Its error is absolute, so it serves the body of a distribution, and declines wherever it has not settled.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.sparse_chain import SparseChain

ORDERS = (24, 32, 42, 54, 68, 84)


class Reading(NamedTuple):
    """By point: the value, whether two orders agree on it to `tol`, and a time that it does not lie beyond."""

    values: Vector
    is_settled: Vector
    reach: Vector


class _Exponentials(Time):
    """The tail is Σ weights · exp(-rates x), in complex pairs."""

    def __init__(self, weights: Vector, rates: Vector, total: float) -> None:
        self.weights, self.rates, self.total, self.arith = weights, rates, total, DOUBLE

    def moment(self, order: int) -> Number:
        assert order == 1, "only the search for a quantile asks, for its scale"
        return abs(self.weights @ (1 / self.rates))

    def terms(self, x: Vector) -> Matrix:
        return np.exp(-np.minimum(x, 1e4 / self.rates.real.min())[:, None] * self.rates)

    def sf(self, x: Vector) -> Vector:
        return (self.terms(x) @ self.weights).real

    def cdf(self, x: Vector) -> Vector:
        return self.total - self.sf(x)

    def pdf(self, x: Vector) -> Vector:
        return (self.terms(x) @ (self.weights * self.rates)).real


class Projection:
    """`resolve` multiplies a column by (shift - T)⁻¹."""

    def __init__(self, chain: SparseChain, resolve: Callable[[Vector], Vector], shift: float, tol: float) -> None:
        self.chain, self.resolve, self.shift, self.allowed = chain, resolve, shift, tol
        self.length = len(chain.exits) ** 0.5
        self.basis, self.hessenberg = np.zeros((ORDERS[-1] + 1, len(chain.exits))), np.zeros((ORDERS[-1] + 1,) * 2)
        self.basis[0], self.order = 1 / self.length, 0
        self.sums: list[_Exponentials] = []

    def _grow(self, order: int) -> None:
        for known in range(self.order + 1, order + 1):
            column, basis = self.resolve(self.basis[known - 1]), self.basis[:known]
            for _ in range(2):
                parts = basis @ column
                column = column - parts @ basis
                self.hessenberg[:known, known - 1] += parts
            self.hessenberg[known, known - 1] = size = np.linalg.norm(column)
            self.basis[known] = column / (size or 1)
        self.order = order
        values, vectors = np.linalg.eig(self.hessenberg[:order, :order])
        weights = self.basis[:order] @ self.chain.initial @ vectors * np.linalg.pinv(vectors)[:, 0] * self.length
        kept = (
            values.real > self.shift * abs(values) ** 2
        )  # a term that grows is spurious, and weighs nothing if settled
        if kept.any():
            total = self.chain.at_zero + self.chain.initial.sum()
            self.sums.append(_Exponentials(weights[kept], 1 / values[kept] - self.shift, total))

    def _pairs(self) -> Iterator[tuple[_Exponentials, _Exponentials]]:
        if len(self.sums) > 1:
            yield self.sums[-2], self.sums[-1]
        for order in ORDERS:
            if order > self.order:
                self._grow(order)
                if len(self.sums) > 1:
                    yield self.sums[-2], self.sums[-1]

    def _rounding(self, time: _Exponentials, x: Vector) -> Vector:
        sizes = abs(time.terms(x)) @ abs(time.weights) * (1 + self.shift * x)
        return 16 * DOUBLE.eps * (sizes + self.chain.initial.sum())

    def _values(self, name: str, coarse: _Exponentials, fine: _Exponentials, x: Vector) -> Reading:
        """`sf`, `cdf` or `pdf`."""
        inside = np.where(x > 0, x, x.max())
        values, rounding = getattr(fine, name)(inside), self._rounding(fine, inside)
        if name == "pdf":
            rounding = rounding * (self.shift + 1 / inside)
        is_settled = abs(values - getattr(coarse, name)(inside)) + rounding <= self.allowed * values
        return Reading(np.where(x > 0, values, self.chain.at_start(name)), is_settled | (x == 0), x)

    def _quantiles(self, coarse: _Exponentials, fine: _Exponentials, below: Vector, above: Vector) -> Reading:
        try:
            x = fine.quantile(below, above)
        except AccuracyError:  # this order is still far from a distribution
            return Reading(0 * below, below < 0, below + np.inf)
        tail = fine.sf(x)
        error = abs(tail - coarse.sf(x)) + abs(tail - above) + self._rounding(fine, x)
        sensitivity, is_zero = np.minimum(x * fine.pdf(x), above), above >= self.chain.initial.sum()
        is_settled = (error <= self.allowed * sensitivity) | is_zero
        return Reading(np.where(is_zero, 0, x), is_settled, np.where(error <= sensitivity / 10, 1.25 * x, np.inf))

    def read(self, name: str, points: Sequence[Vector], is_near: Callable[[float], bool]) -> Reading:
        """The method of `Time` with this name. It stops once all that is unsettled `is_near` enough for another way."""
        count = len(points[0])
        found = Reading(np.zeros(count), np.zeros(count, dtype=bool), np.full(count, np.inf))
        for pair in self._pairs():
            todo = ~found.is_settled
            rest = (part[todo] for part in points)
            reading = self._quantiles(*pair, *rest) if name == "quantile" else self._values(name, *pair, *rest)
            for whole, part in zip(found, reading, strict=True):
                whole[todo] = part
            if found.is_settled.all() or is_near(found.reach[~found.is_settled].max()):
                break
        return found
