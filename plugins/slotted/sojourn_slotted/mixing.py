"""The number of jobs at one server whose many phases mix quickly, with no matrix of the order of a level.

The law of the phase, given the level, then stops changing a few dozen levels up, and from there the levels are
geometric. Those laws are iterated a slot at a time, while the levels' own probabilities follow from the balance of the
flows between neighbours (aggregation, after Takahashi 1975). So the pace depends on the phases and not on the load.
"""

import math

import numpy as np

from sojourn.numerics import contour, qbd
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.linalg import kron
from sojourn.numerics.markov import occupancy
from sojourn.numerics.recurrence import Recurrence, RecurrentCount
from sojourn.numerics.streams import Stream

_LEAST_ORDER = 100
_ROUND = 8  # slots between two looks at the progress
_NOISE = 16 * DOUBLE.eps
_TINY = 1e-280


class _Profile:
    """`laws[arrival phase, service phase, level]` sums to 1 in each level. The last stands for all higher ones."""

    def __init__(self, arrivals: Stream, service: Stream, *, is_running: bool) -> None:
        self.quiet, self.arriving = arrivals.d0.T.copy(), arrivals.d1.T.copy()
        self.serving, self.ending = service.d0.T.copy(), service.d1.T.copy()
        self.resting = self.serving + self.ending if is_running else None
        comes, ends = arrivals.d1.sum(axis=1), service.d1.sum(axis=1)
        self.staying_empty = occupancy(arrivals.d0, comes, DOUBLE).T @ self.quiet
        self.flows = np.array([kron(comes, service.d0.sum(axis=1)), kron(arrivals.d0.sum(axis=1), ends)])
        self.comes = comes
        self.laws = np.outer(arrivals.phase, service.phase)[:, :, None].repeat(_ROUND, axis=2)

    def ratios(self) -> Vector:
        """P(n + 1 jobs) / P(n jobs) for every level."""
        rising, falling = self.flows @ self.laws.reshape(-1, self.laws.shape[2])
        rising[0] = self.comes @ self.laws[:, :, 0].sum(axis=1)
        return rising / np.append(falling[1:], falling[-1])

    def advance(self) -> None:
        """One slot: service, then arrivals."""
        laws, ratios = self.laws, self.ratios()
        ended, served = self.ending @ laws, self.serving @ laws
        emptied = ended[:, :, 1] * ratios[0]
        if self.resting is None:  # frozen phases do not mix, so a whole idle period passes in one step
            served[:, :, 0] = self.staying_empty @ emptied
        else:
            served[:, :, 0] = laws[:, :, 0] @ self.resting.T
        served += _moved(ended, -1) * ratios
        flat = served.reshape(len(laws), -1)
        joined = _moved((self.arriving @ flat).reshape(laws.shape), 1)
        joined *= np.append(0, 1 / ratios[:-1])
        joined += (self.quiet @ flat).reshape(laws.shape)
        joined /= np.ones(self.flows.shape[1]) @ joined.reshape(-1, len(ratios))
        self.laws = joined

    def widen(self) -> None:
        more = self.laws[:, :, -1:].repeat(max(self.laws.shape[2] // 4, 4), axis=2)
        self.laws = np.concatenate([self.laws, more], axis=2)


def _moved(levels: Matrix, by: int) -> Matrix:
    """Every level one up or one down. The level that this vacates keeps its values."""
    moved, vacated = np.empty_like(levels), 0 if by > 0 else -1
    later, earlier = slice(1, None), slice(-1)
    moved.reshape(-1)[later if by > 0 else earlier] = levels.reshape(-1)[earlier if by > 0 else later]
    moved[:, :, vacated] = levels[:, :, vacated]
    return moved


def _gap(one: Matrix, other: Matrix) -> float:
    return float((abs(one - other) / (one + other + _TINY)).max()) * 2


def _memory(stream: Stream) -> float:
    """The factor by which a slot shrinks what the phase remembers."""
    return float(abs(np.linalg.eigvals(stream.d0 + stream.d1 - stream.phase)).max())


def _seconds(arrivals: Stream, service: Stream, slots: float, levels: float) -> float:
    entries = arrivals.order * service.order * levels
    return slots * (6e-5 + entries * (5e-9 + 1e-10 * (arrivals.order + service.order)))


def _settled(arrivals: Stream, service: Stream, budget: float, *, is_running: bool) -> tuple[_Profile, float] | None:
    """The laws and their relative error; None once the work done, or the work left, exceeds `budget` seconds."""
    profile, memory = _Profile(arrivals, service, is_running=is_running), max(_memory(arrivals), _memory(service), 0.1)
    rate, gap, spent = memory, 1.0, 0.0
    gaps: list[float] = []
    while rate < 1:
        slots, levels = math.log(_NOISE / gap) / math.log(rate), profile.laws.shape[2]
        spent += _seconds(arrivals, service, _ROUND, levels)
        if max(spent, _seconds(arrivals, service, slots, levels + slots / 6)) > budget:
            break
        for _ in range(_ROUND):
            before = profile.laws
            profile.advance()
        change, slope = _gap(before, profile.laws), _gap(profile.laws[:, :, -3], profile.laws[:, :, -1])
        if not change + slope < math.inf:  # some level is never reached
            break
        gaps.append(gap := max(change, slope, _NOISE))
        if span := len(gaps) // 2 * (len(gaps) > 3):
            rate = max(memory, (gap / gaps[-1 - span]) ** (1 / (span * _ROUND)))
        if gap == _NOISE:
            return profile, _NOISE / (1 - rate)
        if slope > change:
            profile.widen()
    return None


def mixed_jobs(
    arrivals: Stream, service: Stream, tol: float, *, is_running: bool
) -> tuple[RecurrentCount, float] | None:
    """The jobs of a stable queue and the error of their first moments; None where ladder factors do better."""
    order = arrivals.order * service.order
    has_batches = len(arrivals.batches) + len(service.batches) > 2
    if order < _LEAST_ORDER or min(arrivals.order, service.order) < 4 or has_batches or not arrivals.arith.native:
        return None
    with np.errstate(all="ignore"):
        found = _settled(
            arrivals,
            service,
            min(contour.seconds(arrivals.order, service.order, service.order), qbd.seconds(order)),
            is_running=is_running,
        )
    if found is None:
        return None
    ratios = found[0].ratios()
    decay, levels = ratios[-1], np.append(1, ratios[:-1].cumprod())
    if not decay < 1 or (error := found[1] * (len(levels) + 8 / (1 - decay))) > tol:
        return None
    levels /= levels[:-1].sum() + levels[-1] / (1 - decay)
    return RecurrentCount(levels[:-1], levels[-1:], Recurrence(decay.reshape(1, 1, 1), DOUBLE), tol), float(error)
