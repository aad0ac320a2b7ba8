"""Counts with a matrix-geometric tail."""

from abc import abstractmethod
from math import comb

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Count, power_mean, tail_sums
from sojourn.numerics.lazy import lazy
from sojourn.numerics.powers import Ladder


class GeometricTail(Count):
    """The moments of a count that has a `head` and then goes on as first · rateᵏ · closing, however `rate` is held."""

    head: Vector
    first: Vector
    closing: Vector
    _columns: list[Vector]

    @abstractmethod
    def _advanced(self, column: Vector) -> Vector:
        """rate · column."""

    @abstractmethod
    def _summed(self, column: Vector) -> Vector:
        """(I - rate)⁻¹ column."""

    def _power_sum(self, order: int) -> Vector:
        """Σ k^order rateᵏ closing, from the expansion of (k + 1)^order."""
        columns = self._columns
        while (known := len(columns)) <= order:
            lower = columns[0] if known else self.closing
            for j in range(1, known):
                lower = lower + comb(known, j) * columns[j]
            columns.append(self._summed(self._advanced(lower) if known else lower))
        return columns[order]

    def _about(self, centre: Number, order: int) -> Number:
        offset, total = len(self.head) - centre, power_mean(self.head, -centre, order, self.arith)
        self._power_sum(order)
        for j in range(order + 1):
            total += comb(order, j) * offset ** (order - j) * self.first.dot(self._columns[j])
        return total

    def moment(self, order: int) -> Number:
        return self._about(self.arith.zero, order)

    def variance(self) -> Number:
        return self._about(self.moment(1), 2)


class MatrixGeometricCount(GeometricTail):
    """P(X = n) is head[n] for n < len(head), and P(X = len(head) + k) = first · rateᵏ · closing.

    `closing` defaults to ones. Pass `total` = (I - rate)⁻¹ where it is known more accurately than by subtraction.
    """

    def __init__(
        self,
        head: Vector,
        first: Vector,
        rate: Matrix,
        arith: Arith,
        *,
        closing: Vector | None = None,
        total: Matrix | None = None,
    ) -> None:
        self.head, self.first, self.rate, self.arith = head, first, rate, arith
        self.closing = arith.ones(len(first)) if closing is None else closing
        self._given_total = total
        self._ladder = Ladder(rate)
        self._columns: list[Vector] = []

    @lazy
    def total(self) -> Matrix:
        given = self._given_total
        return self.arith.inv(self.arith.eye(len(self.rate)) - self.rate) if given is None else given

    def excess(self, threshold: int) -> "MatrixGeometricCount":
        """max(X - threshold, 0): the jobs waiting behind `threshold` servers."""
        if threshold < len(self.head):
            first, head = self.first, self.head[threshold:].copy()
            head[0] += sum(self.head[:threshold].tolist())
        else:
            first = self._ladder.rows(self.first, np.array([threshold + 1 - len(self.head)]))[0]
            head = self.cdf(np.array([threshold]))
        return MatrixGeometricCount(head, first, self.rate, self.arith, closing=self.closing, total=self.total)

    def _advanced(self, column: Vector) -> Vector:
        return self.rate.dot(column)

    def _summed(self, column: Vector) -> Vector:
        return self.total.dot(column)

    def _read(self, head: Vector, n: Vector, column: Vector) -> Vector:
        values = self.arith.zeros(len(n))
        inside = n < len(head)
        values[inside] = head[n[inside]]
        if not inside.all():
            values[~inside] = self._ladder.rows(self.first, n[~inside] - len(head)) @ column
        return values

    def pmf(self, n: Vector) -> Vector:
        return self._read(self.head, n, self.closing)

    def sf(self, x: Vector) -> Vector:
        beyond = self._power_sum(0)
        return self._read(tail_sums(np.append(self.head, self.first @ beyond))[1:], x, self.rate @ beyond)

    def cdf(self, x: Vector) -> Vector:
        values = 1 - self.sf(x)
        inside = x < len(self.head)
        values[inside] = np.cumsum(self.head)[x[inside]]
        return values
