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
        def generating(z: Vector, positive: Number) -> tuple[Vector, Vector]:
            values, errors = with_errors(tail(1 - z), arith)
            return positive - (1 - z) * values, abs(1 - z) * errors + arith.eps * positive

        def build() -> InvertedCount:
            values, errors = with_errors(tail(arith.complex(arith.ones(1), 0)), arith)
            positive = checked(Estimate(arith.real(values), errors), arith.zeros(1), tol)[0]
            return InvertedCount(
                self.moment,
                arith,
                generating=lambda z: generating(z, positive),
                at_zero=1 - positive,
                positive=positive,
                radius=1 + arith.number(limit()),
                tol=tol,
                smooth_from=_SMOOTH_FROM,
            )

        super().__init__(mean, build, arith)
        self._binomial = binomial

    def moment(self, order: int) -> Number:
        onto = [1]  # the maps from `order` things onto 0, 1, 2, ... things
        for _ in range(order):
            onto = [r * (fewer + same) for r, (fewer, same) in enumerate(zip([0, *onto], [*onto, 0], strict=True))]
        return self.mean + sum(onto[r] * self._binomial(r) for r in range(2, order + 1))

    variance = Variable.variance
