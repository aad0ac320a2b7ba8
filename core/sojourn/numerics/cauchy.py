"""Taylor coefficients of an analytic function from its values on a circle."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.powers import powers

_WITNESSES = 6  # the last coefficients on the circle, which should all vanish


class Taylor(NamedTuple):
    """By function and power: the coefficients, and estimates of their errors."""

    terms: Matrix
    errors: Matrix
    is_rounding: bool
    """Whether the errors are so near the rounding of the values that a smaller circle would only magnify them."""


def aim(arith: Arith, tol: float) -> float:
    """The error to ask of a coefficient. A result in software numbers is never credited with less than a double."""
    return tol if arith.native else min(tol, 1e-17)


def taylor(function: Callable[[Vector], Matrix], radius: float, order: int, arith: Arith) -> Taylor:
    """The coefficients about 0, up to `order`, of the rows of `function`, which are real on the real axis.

    They must be analytic within `radius`. The errors are measured, so they include whatever the function loses.
    """
    # Spare digits buy a smaller circle, which needs fewer points. Double precision has none to spare.
    spare = 0 if arith.native else math.log(arith.tol / arith.eps)
    shrink = max(math.log(2.5), spare / (5 * max(order, 1)))
    half = math.ceil((order + _WITNESSES + 1 - math.log(arith.eps if arith.native else arith.tol / 1e6) / shrink) / 2)
    turns = arith.exp(arith.complex(0, arith.pi * arith.array(2 * np.arange(half) + 1) / (2 * half)))
    size = arith.number(radius * math.exp(-shrink))
    values = function(size * turns)
    terms, witnesses = (
        arith.real(values @ powers(base, count + 1, arith).T) / half
        for base, count in ((1 / turns, order), (turns, _WITNESSES))
    )
    rounding = arith.eps * abs(values).max(axis=1)
    noise, scales = 4 * abs(witnesses[:, 1:]).max(axis=1) + rounding, size ** np.arange(order + 1)
    return Taylor(terms / scales, noise[:, None] / scales, bool((noise <= 4000 * rounding).all()))
