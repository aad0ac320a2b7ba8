"""The Poisson distribution: the jobs at a station where nobody waits."""

import math

import numpy as np

from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.averages import from_factorial_moments
from sojourn.numerics.distributions import Count, Table


class PoissonCount(Count):
    def __init__(self, mean: Number, arith: Arith) -> None:
        self.mean, self.arith = mean, arith

    def moment(self, order: int) -> Number:
        return from_factorial_moments(order, lambda j: self.mean**j)

    def variance(self) -> Number:
        return self.mean

    def pmf(self, n: Vector) -> Vector:
        arith, jobs = self.arith, self.arith.array(n)
        return arith.exp(jobs * arith.log(self.mean) - self.mean - arith.lgamma(jobs + 1))

    def sf(self, x: Vector) -> Vector:
        return self.arith.gamma_head(self.arith.array(x + 1), self.mean)

    def cdf(self, x: Vector) -> Vector:
        return self.arith.gamma_tail(self.arith.array(x + 1), self.mean)

    def table(self) -> Table:
        """Cut where Bernstein's inequality puts the tail below the fourth power of the rounding."""
        depth = -4 * math.log(self.arith.eps or 1)
        length = float(self.mean) + math.sqrt(2 * depth * self.mean) + depth
        return Table(self.pmf(np.arange(int(length) + 1)), self.arith)
