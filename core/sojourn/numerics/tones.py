"""The frequencies at which a sum of many nearly constant services ripples, as a busy period does."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.numerics.arith import Number
from sojourn.numerics.bromwich import Tone
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.transforms import spectrum

_STEP, _POINTS = 0.25, 420  # in units of the mean, this covers sixteen harmonics
_FAINT = 0.2  # a peak below this fades within the ten periods that an inversion sees by itself


def tones(rates: Sequence[Number], laws: Sequence[Time], decay: float, tol: float) -> list[Tone]:
    """The first peak of the mixture's characteristic function, and any later one that is higher.

    A long stay is made of services weighted by about exp(`decay` x). Each service multiplies a ripple by its peak.
    """
    if not any(isinstance(law, Atoms) or 10 * law.variance() < law.moment(1) ** 2 for law in laws):
        return []
    arith, mean = laws[0].arith, sum(rate * law.moment(1) for rate, law in zip(rates, laws, strict=True)) / sum(rates)
    if not mean > 0:
        return []
    s = arith.complex(-arith.number(decay), arith.array(np.arange(_POINTS) * _STEP) / mean)
    mixed = arith.real(sum(rate * spectrum(law, s).value for rate, law in zip(rates, laws, strict=True)))
    heights, found, highest = (mixed / mixed[0]).astype(float), [], _FAINT
    for at in np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])):
        before, top, after = heights[at : at + 3]
        offset = (before - after) / (before - 2 * top + after) / 2
        if (peak := top + (after - before) * offset / 4) > highest:
            until = 2 * float(mean) * math.log(tol) / math.log(peak) if peak < 0.99 else math.inf
            found.append(Tone((at + 1 + offset) * _STEP / float(mean), until))
            highest = 1.01 * peak
    return found
