"""The frequencies at which a sum of many nearly constant times ripples, as a busy period or a long batch does."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.numerics.arith import Matrix, Number
from sojourn.numerics.bromwich import Tone
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.transforms import spectrum

_STEP, _POINTS = 0.25, 420  # in units of the mean, this covers sixteen harmonics
_SEEN_PERIODS = 10  # an inversion sees these by itself
_FAINT = 0.2  # a peak below this has faded by then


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


def batch_tones(rates: Sequence[Number], laws: Sequence[Time], longest: int, tol: float) -> list[Tone]:
    """Those of a job's wait for the others of a batch of up to `longest`. The rest of a service smooths all else."""
    found = tones(rates, laws, 0, tol) if longest > _SEEN_PERIODS / 2 else []
    end = 2.0 * longest * max(float(law.moment(1)) for law in laws) if found else 0
    return [tone._replace(until=min(tone.until, end)) for tone in found]


def cycle_tones(generator: Matrix, tol: float) -> list[Tone]:
    """Those of a chain of phases that goes round nearly like a clock: its eigenvalues near the imaginary axis."""
    values = np.linalg.eigvals(generator.astype(float))
    fadings, frequencies = np.maximum(values.real.max() - values.real, 1e-300), values.imag
    lasting = np.flatnonzero(fadings * 2 * math.pi * _SEEN_PERIODS < -math.log(tol) * frequencies)
    found: dict[int, Tone] = {}
    for at in lasting[fadings[lasting].argsort()]:  # of frequencies within 1%, the longest lasting
        tone = Tone(float(frequencies[at]), -2 * math.log(tol) / float(fadings[at]))
        found.setdefault(round(100 * math.log(tone.frequency)), tone)
    return list(found.values())
