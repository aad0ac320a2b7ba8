"""How a law or a process departs from a Poisson stream, by frequency.

The *excess* of a stream is its power spectrum over its rate, less 1. It is 0 for a Poisson stream, and at frequency 0
it is the long-run index of dispersion less 1. Random splits scale it and independent merges average it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.model import Law, Source
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.streams import Stream

MAX_SCV = 1e4
"""Flows treat a law of a larger or infinite variance as if it had this one."""
SKEW_RANGE = (1.55, 8.0)
"""The skews that two exponential phases follow well; below 1.5 they cannot."""
_SUDDEN = 1e3  # the surge of a batch, whose rate has no bound


class Moments(NamedTuple):
    """`skew` is the first moment times the third over the squared second: 1 for a constant, 1.5 for an exponential."""

    mean: float
    scv: float
    skew: float


class Burst(NamedTuple):
    """An excess of `size` / (1 + (ω `memory`)²). Within a burst the rate is 1 + `surge` times its mean."""

    size: float
    memory: float
    surge: float


def moments_of(source: Source) -> Moments:
    """Of a process, those of a law that varies as much in the long run."""
    if not isinstance(source, Law):
        return Moments(1 / float(source.rate), max(1 + burst_of(source).size, 0.0), 3.0)
    mean = float(source.mean)
    if source.order == 1:
        return Moments(mean, 1.0, 1.5)
    second, third = source.moment(2) / mean / mean, source.moment(3) / mean / mean / mean
    scv = min(max(second - 1, 0.0), MAX_SCV)
    return Moments(mean, scv, min(third / (1 + scv) ** 2, MAX_SCV))


def pooled(shares: Sequence[float], parts: Sequence[Moments]) -> Moments:
    """The mixture of these laws."""
    if len(parts) == 1:
        return parts[0]
    mean = sum([share * part.mean for share, part in zip(shares, parts, strict=True)])
    second = third = 0.0
    for share, (own, scv, skew) in zip(shares, parts, strict=True):
        second += share * (own / mean) ** 2 * (1 + scv)
        third += share * (own / mean) ** 3 * skew * (1 + scv) ** 2
    return Moments(mean, max(second - 1, 0.0), third / second**2)


def two_phases(law: Moments) -> tuple[float, float, float]:
    """The chance of the slow phase and both means, over the mean, of two exponentials with an scv above 1."""
    second = (1 + law.scv) / 2
    third = min(max(law.skew, SKEW_RANGE[0]), SKEW_RANGE[1]) * second**2 * 2 / 3
    variance = second - 1
    tilt = (third - 3 * second + 2) / variance
    above = (tilt + math.sqrt(tilt * tilt + 4 * variance)) / 2
    below = variance / above
    return below / (above + below), 1 + above, 1 - below


def renewal_burst(law: Moments) -> Burst:
    """Exact for two exponential phases, which are an interrupted Poisson stream, and for two Erlang stages."""
    if law.scv <= 1 + 1e-9:
        return Burst(law.scv - 1, (1 - law.scv) * law.mean / 2, 0.0)
    chance, slow, fast = two_phases(law)
    peak = chance / slow + (1 - chance) / fast
    return Burst(law.scv - 1, law.mean / (1 / slow + 1 / fast - peak), peak - 1)


def _parts(stream: Stream) -> tuple[Matrix, Matrix, float]:
    """The generator made regular, the jobs that each move brings, and the excess of the batches themselves."""
    generator = stream.d0 + stream.d1
    jobs = sum(size * d for size, d in enumerate(stream.batches, 1))
    pairs = sum(size * (size - 1) * (stream.phase @ d).sum() for size, d in enumerate(stream.batches[1:], 2))
    return stream.rate * stream.phase - generator, np.asarray(jobs), pairs / stream.rate


def burst_of(source: Source) -> Burst:
    """Of a process, the two-state modulation with its long-run variance, memory and third cumulant."""
    if isinstance(source, Law):
        return renewal_burst(moments_of(source))
    if source.order == 1 == source.max_batch:
        return Burst(0.0, 0.0, 0.0)
    stream = source.stream()
    regular, jobs, of_batches = _parts(stream)
    rate, deviation = stream.rate, DOUBLE.inv(regular)
    before, after = (stream.phase @ jobs - rate * stream.phase) @ deviation, deviation @ (jobs.sum(axis=1) - rate)
    covariance = float(before @ (jobs.sum(axis=1) - rate))
    size, spread = 2 * covariance / rate + of_batches, float(before @ after)
    if of_batches > abs(size) / 2:
        return Burst(size, 0.0, _SUDDEN)
    if covariance <= 0 or spread <= 0:
        return Burst(size, abs(size) / rate / 2, 0.0)
    tilt = float(before @ jobs @ after - rate * spread) / spread
    return Burst(size, spread / covariance, (tilt + math.sqrt(tilt**2 + 4 * covariance**2 / spread)) / 2 / rate)


def excess(source: Source, burst: Burst, frequencies: Vector) -> Vector:
    """Exact for a process; a law's sharp peaks at multiples of its rate are smoothed away."""
    if isinstance(source, Law) or source.order == 1 == source.max_batch:
        return burst.size / (np.square(frequencies * burst.memory) + 1.0)
    stream = source.stream()
    regular, jobs, of_batches = _parts(stream)
    shifted = regular + 1j * frequencies[:, None, None] * np.eye(stream.order)
    later = np.linalg.solve(shifted, jobs.sum(axis=1) - stream.rate)
    return 2 * (later.real @ (stream.phase @ jobs)) / stream.rate + of_batches
