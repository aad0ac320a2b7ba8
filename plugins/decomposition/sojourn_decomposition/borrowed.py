"""A stand-in queue's distributions, taken over by the network and reshaped to the means that it has found."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError, ApproximationWarning, NoMethodError
from sojourn.numerics.arith import DOUBLE, Number, Vector
from sojourn.numerics.distributions import Atoms, Count, Table, Time, Unavailable, Variable
from sojourn.numerics.shapes import DeferredCount, DeferredTime, count_like, known_moments, time_like
from sojourn.result import Distribution, Result

ALONE = "each station is solved alone, with a fitted stream of arrivals"
_LONGEST_TABLE = 2**17
_STAND_IN_SECONDS = 0.02  # a fitted shape is preferred to one from a second method that costs more
_FAINT = 1e-6  # a tail below this is continued geometrically


class _Borrowed(Variable):
    arith, approximation = DOUBLE, ALONE

    def __init__(self, result: Result, distribution: Distribution, unit: float = 1) -> None:
        self._result, self._distribution, self._unit = result, distribution, unit

    def _read(self, name: str, *arguments: Any, refine: bool = True) -> Any:
        try:
            with self._result.limited(_STAND_IN_SECONDS, refine=refine), warnings.catch_warnings():
                warnings.simplefilter("ignore", ApproximationWarning)  # the network's result says so of all its shapes
                return getattr(self._distribution, name)(*arguments)
        except NoMethodError as error:
            raise Unavailable(str(error)) from None

    def moment(self, order: int) -> Number:
        return self._read("moment", order) * self._unit**order

    def sf(self, x: Vector) -> Vector:
        return self._read("sf", x / self._unit)

    def cdf(self, x: Vector) -> Vector:
        return self._read("cdf", x / self._unit)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        found, is_low = np.zeros(len(below)), below < above
        for side, name, chances in ((is_low, "ppf", below), (~is_low, "isf", above)):
            if side.any():
                found[side] = self._read(name, chances[side])
        return found * self._unit

    def has_shape(self) -> bool:
        try:
            self.sf(np.zeros(1))
            self.lower, self.upper = self._read("ppf", [0, 1]) * self._unit
        except Unavailable:
            return False
        return True


class _BorrowedTime(_Borrowed, Time):
    def pdf(self, x: Vector) -> Vector:
        return self._read("pdf", x / self._unit) / self._unit


class _BorrowedCount(_Borrowed, Count):
    def pmf(self, n: Vector) -> Vector:
        return self._read("pmf", n)

    def tail(self, length: int) -> Vector:
        """P(N ≥ n) for n up to `length`. It goes on geometrically once it is faint, or too hard for doubles."""
        tail = np.ones(1)
        while len(tail) <= length and (len(tail) < 3 or tail[-1] > _FAINT):
            block = np.arange(len(tail) - 1, min(2 * len(tail) + 6, length))
            try:
                tail = np.append(tail, self._read("sf", block, refine=len(tail) == 1))
            except (AccuracyError, Unavailable):
                if len(tail) == 1:
                    raise
                break
        half = len(tail) // 2  # a ratio over many steps evens out batches
        ratio = (tail[-1] / tail[half - 1]) ** (1 / (len(tail) - half)) if tail[-1] else 0.0
        onward = np.arange(len(tail), length + 1)
        return np.append(tail, np.where(onward <= self.upper, tail[-1] * ratio ** (onward - len(tail) + 1), 0))


def borrowed_time(result: Result, distribution: Distribution, mean: float, positive: Callable[[], float]) -> Time:
    """The time in the unit that gives it this mean. Where its shape is unknown, it is `positive` with some chance."""
    own = distribution.mean()
    unit = mean / own if 0 < own < math.inf else 1
    if not own * unit > 0:
        return Atoms.at(0, DOUBLE)

    def build() -> Time:
        time = _BorrowedTime(result, distribution, unit)
        return time if time.has_shape() else time_like(known_moments(time, 3), DOUBLE, at_zero=1 - positive())

    return DeferredTime(own * unit, build, DOUBLE, ALONE)


def fitted_time(result: Result, distribution: Distribution, mean: float, own_chance: float, chance: float) -> Time:
    """A time that is positive with this `chance`, and then has the distribution's moments in another unit.

    The distribution itself is positive with `own_chance`.
    """
    moments = known_moments(_BorrowedTime(result, distribution), 3)
    if not (own_chance > 0 and chance > 0 and 0 < moments[0] < math.inf):
        return time_like([mean], DOUBLE)
    weight = chance / own_chance
    unit = mean / (weight * moments[0])
    return time_like([weight * m * unit**k for k, m in enumerate(moments, 1)], DOUBLE, at_zero=1 - chance)


def borrowed_count(source: Callable[[], tuple[Result, Distribution]], mean: float, kept: int = 0) -> Count:
    """The count with its tail beyond `kept` jobs raised to the power that gives it this mean.

    A geometric tail stays geometric, as it does when a queue's variability changes or its jobs are thinned.
    """

    def build() -> Count:
        if not mean:
            return Table(np.ones(1), DOUBLE)
        count = _BorrowedCount(*source())
        own, *second = known_moments(count, 2)
        if not count.has_shape():
            spread = second[0] / own - own - 1 if second and own else own
            return count_like(mean, mean * (1 + spread * mean / (own or 1)), DOUBLE)
        return count if math.isclose(own, mean, rel_tol=1e-9) or own == math.inf else _reshaped(count, mean, kept)

    return DeferredCount(mean, build, DOUBLE, ALONE)


def _reshaped(count: _BorrowedCount, mean: float, kept: int) -> Count:
    length = 4 * (kept + 16)
    while True:
        tail = count.tail(length)
        if math.isclose(tail[1 : kept + 1].sum(), mean, rel_tol=1e-7):
            return Table(-np.diff(tail[: kept + 1], append=0), DOUBLE)
        kept = kept if tail[1 : kept + 1].sum() < mean and tail[kept + 1] > 0 else 0
        tail = tail[: kept + 1 + np.count_nonzero(tail[kept + 1 :])]
        goal = (mean - tail[1 : kept + 1].sum()) / tail[kept]
        logs = np.log(np.minimum(tail[kept + 1 :] / tail[kept], 1 - 1e-12))
        if len(tail) <= length and not 0 < goal < len(logs):
            return count_like(mean, mean, DOUBLE)
        if 2 * goal < len(logs) or len(tail) <= length:
            tail[kept + 1 :] = tail[kept] * np.exp(_power(logs, goal) * logs)
            if len(tail) <= length or tail[-1] < 1e-13:
                return Table(np.maximum(-np.diff(tail, append=0), 0), DOUBLE)
        if (length := 4 * length) > _LONGEST_TABLE:
            variance = count.variance() * (mean / count.moment(1)) ** 2
            return count_like(mean, variance, DOUBLE)


def _power(logs: Vector, goal: float) -> float:
    """The p with Σ exp(p logs) = goal. The logarithm of the sum is convex, so Newton's method rises to it from 0."""
    power = 0.0
    for _ in range(200):
        terms = np.exp(power * logs)
        gap = math.log(terms.sum() / goal)
        if abs(gap) < 1e-12:
            return power
        power -= gap * terms.sum() / (terms @ logs)
    raise AccuracyError("the tail of a count could not be fitted to its mean; read the mean")
