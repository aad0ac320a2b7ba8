"""A count from the generating function of its tail, Σ P(N > n) zⁿ.

Where jobs leave in the order that they came, that is their rate times the mean, over one job's stay,
of the integral of z to the power of the arrivals so far.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.bromwich import Estimate, Transform, with_errors
from sojourn.numerics.distributions import Variable
from sojourn.numerics.inversion import InvertedCount, checked
from sojourn.numerics.lazy import lazy
from sojourn.numerics.shapes import DeferredCount

_ENTRIES = 2**17  # a stack of this many complex numbers stays in the cache
_MOST_WEIGHT = 100
_SMOOTH_FROM = 16  # arrivals in continuous time have no period


def in_stacks(transform: Callable[[Vector], Sequence[Vector]], entries: int) -> Transform:
    """`transform`, which gives several vectors, on a few points at a time where each needs this many entries."""
    count = max(1, _ENTRIES // entries)

    def joined(s: Vector) -> tuple[Vector, ...]:
        pieces = [transform(s[first : first + count]) for first in range(0, len(s), count)]
        return tuple(map(np.concatenate, zip(*pieces, strict=True)))

    return joined


def weight_limits(generators: Matrix, marks: Matrix, arith: Arith) -> Vector:
    """For each of a stack of stable generators, the u at which the generator plus u `marks` stops being stable.

    Regular arrivals in light traffic allow a u so large that `marks` would drown all else, which bounds it too.
    """
    spread = arith.solve(-generators, np.broadcast_to(marks, generators.shape)).astype(float)
    drowning = (_MOST_WEIGHT * abs(generators).max(axis=(1, 2)) / abs(marks).max()).astype(float)
    return 1 / np.maximum(abs(np.linalg.eigvals(spread)).max(axis=-1), 1 / drowning)


class _FromTail(InvertedCount):
    """P(N > 0) is the value of `tail` at 1. That point joins the first others, since a call is costly."""

    def __init__(
        self, moment: Callable[[int], Number], tail: Transform, radius: Number, arith: Arith, tol: float
    ) -> None:
        super().__init__(
            moment, arith, generating=self._from_tail, at_zero=0, radius=radius, tol=tol, smooth_from=_SMOOTH_FROM
        )
        self._given = tail

    def _with_origin(self, t: Vector) -> tuple[Vector, Vector]:
        arith = self.arith
        values, errors = with_errors(self._given(np.concatenate([t, arith.complex(arith.ones(1), 0)])), arith)
        self.positive = checked(Estimate(arith.real(values[-1:]), errors[-1:]), arith.zeros(1), self.tol)[0]
        return values[:-1], errors[:-1]

    @lazy
    def positive(self) -> Number:
        self._with_origin(self.arith.zeros(0))
        return self.positive

    @lazy
    def at_zero(self) -> Number:
        return 1 - self.positive

    def _from_tail(self, z: Vector) -> tuple[Vector, Vector]:
        is_first = "positive" not in self.__dict__
        values, errors = self._with_origin(1 - z) if is_first else with_errors(self._given(1 - z), self.arith)
        return self.positive - (1 - z) * values, abs(1 - z) * errors + self.arith.eps * self.positive


class TailCount(DeferredCount):
    """`tail` takes points 1 - z, and `binomial(r)` is the mean of N choose r. `limit` is the radius minus 1."""

    lower, upper = 0, math.inf

    def __init__(
        self,
        mean: Number,
        binomial: Callable[[int], Number],
        tail: Transform,
        limit: Callable[[], float],
        arith: Arith,
        tol: float,
    ) -> None:
        def build() -> InvertedCount:
            return _FromTail(self.moment, tail, 1 + arith.number(limit()), arith, tol)

        super().__init__(mean, build, arith)
        self._binomial = binomial

    def moment(self, order: int) -> Number:
        onto = [1]  # the maps from `order` things onto 0, 1, 2, ... things
        for _ in range(order):
            onto = [r * (fewer + same) for r, (fewer, same) in enumerate(zip([0, *onto], [*onto, 0], strict=True))]
        return self.mean + sum(onto[r] * self._binomial(r) for r in range(2, order + 1))

    variance = Variable.variance
