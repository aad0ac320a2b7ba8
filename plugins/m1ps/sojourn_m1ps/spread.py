"""The sojourn time in M/G/1 under processor sharing.

A job of size x stays x / (1 - ρ) on average, with the variance 2 / (1 - ρ)² ∫₀ˣ (x - u) P(W > u) du, where W is the
wait in the same queue served in order (Ott; Yashkov).
"""

import math

import numpy as np
from scipy.linalg import block_diag

from sojourn.model import Deterministic, Queue
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Time, TimeMoments
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, kron_sum, row_sums, taylor_terms
from sojourn.numerics.markov import signed_occupancy
from sojourn.numerics.streams import Phases
from sojourn_m1ps import has_shape

_MAX_UNKNOWNS = 2500
_MAX_TERMS = 4096


class SharedTime(TimeMoments):
    """Of one class. It has a second moment where all laws have phases or are one constant, or where that diverges."""

    def __init__(self, queue: Queue, job_class: int, idle: Number, arith: Arith, tol: float) -> None:
        self.queue, self.law, self.idle, self.tol = queue, queue.services[job_class], idle, tol
        super().__init__([self.law.moment(1, arith) / idle], arith)

    def moment(self, order: int) -> Number:
        if order > 1 and self.law.moment(order, self.arith) == math.inf:
            return self.arith.inf
        if order == 2 == len(self.moments) + 1 and (spread := self._spread()) is not None:
            self.moments = [*self.moments, (self.law.moment(2, self.arith) + 2 * spread) / self.idle**2]
        return super().moment(order)

    @lazy
    def _work(self) -> Phases:
        """The laws side by side, with the arrival rates of their phases in place of probabilities."""
        forms = [law.phase_form(self.arith) for law in self.queue.services]
        rates = [rate * form.initial for rate, form in zip(self.queue.arrival_rates(self.arith), forms, strict=True)]
        return Phases(
            np.concatenate(rates),
            block_diag(*(form.generator for form in forms)),
            np.concatenate([form.exits for form in forms]),
        )

    @lazy
    def _shape(self) -> Time:
        if not has_shape(self.queue, self.arith):
            raise self._missing()
        from sojourn.numerics.inversion import InvertedTime
        from sojourn_m1ps.sizes import SizeTransform

        transform = SizeTransform(self._work, self.law.phase_form(), self.idle)
        return InvertedTime(self.moment, self.arith, density=transform, tol=self.tol, max_terms=_MAX_TERMS)

    def sf(self, x: Vector) -> Vector:
        return self._shape.sf(x)

    def cdf(self, x: Vector) -> Vector:
        return self._shape.cdf(x)

    def pdf(self, x: Vector) -> Vector:
        """At 0, the job shares with a geometric number of others."""
        shape, (initial, _, exits) = self._shape, self.law.phase_form(self.arith)
        values = np.full(len(x), -(initial @ exits) * self.idle * math.log(self.idle) / (1 - self.idle))
        if x.any():
            values[x > 0] = shape.pdf(x[x > 0])
        return values

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self._shape.quantile(below, above)

    def _spread(self) -> Number | None:
        """The integral, averaged over the job's size."""
        arith, laws = self.arith, self.queue.services
        if isinstance(self.law, Deterministic) and all(law == self.law for law in laws) and not arith.rational:
            terms = range(1, taylor_terms(1, arith.eps))
            return self.law.moment(2, arith) * sum(
                (1 - self.idle) ** k * (k + 1) / math.factorial(k + 2) for k in terms
            )
        orders = [law.order for law in laws]
        if not min(orders) or sum(orders) * self.law.order > _MAX_UNKNOWNS // (1 if arith.native else 10):
            return None
        work, (initial, generator, exits) = self._work, self.law.phase_form(arith)
        ladder = work.initial @ signed_occupancy(work.generator, work.exits[:, None], arith)
        waiting, ones = work.generator + work.exits[:, None] * ladder, arith.ones(len(ladder))
        ends = kron(work.exits * self.idle, arith.ones(len(exits))) + kron(ones, exits)
        times = signed_occupancy(kron_sum(waiting, generator, arith), ends[:, None], arith)
        return kron(ladder, initial) @ times @ kron(ones, row_sums(self.law.phase_times(arith)))
