"""The first two moments of the sojourn time in M/G/1 under processor sharing.

A job of size x stays x / (1 - ρ) on average, with the variance 2 / (1 - ρ)² ∫₀ˣ (x - u) P(W > u) du, where W is the
wait in the same queue served in order (Ott; Yashkov).
"""

import math

import numpy as np

from sojourn.model import Deterministic, Queue
from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.distributions import TimeMoments
from sojourn.numerics.linalg import kron, kron_sum, taylor_terms

_MAX_UNKNOWNS = 2500


class SharedTime(TimeMoments):
    """Of one class. It has a second moment where all laws have phases or are one constant, or where that diverges."""

    def __init__(self, queue: Queue, job_class: int, idle: Number, arith: Arith) -> None:
        self.queue, self.law, self.idle = queue, queue.services[job_class], idle
        super().__init__([self.law.moment(1, arith) / idle], arith)

    def moment(self, order: int) -> Number:
        if order > 1 and self.law.moment(order, self.arith) == math.inf:
            return self.arith.inf
        if order == 2 == len(self.moments) + 1 and (spread := self._spread()) is not None:
            self.moments = [*self.moments, (self.law.moment(2, self.arith) + 2 * spread) / self.idle**2]
        return super().moment(order)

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
        forms, rates = [law.phase_form(arith) for law in laws], self.queue.arrival_rates(arith)
        ladder = np.concatenate(
            [rate * arith.solve_left(form.initial, -form.generator) for rate, form in zip(rates, forms, strict=True)]
        )
        waiting = np.concatenate([form.exits for form in forms])[:, None] * ladder
        for end, form in zip(np.cumsum(orders), forms, strict=True):
            waiting[end - len(form.exits) : end, end - len(form.exits) : end] += form.generator
        initial, generator, _ = self.law.phase_form(arith)
        remaining = kron(arith.ones(len(ladder)), arith.solve(-generator, arith.ones(len(initial))))
        return kron(ladder, initial) @ arith.solve(-kron_sum(waiting, generator, arith), remaining)
