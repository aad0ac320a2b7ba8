"""Distributions from a chain that is cut off, and cut again further out whenever a value lies too near the cut."""

import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Count, Time, Variable

_FINEST = 1e-305


class Truncated(Protocol):
    """`above` and `below` bound the probability that the cuts at either end have moved or dropped."""

    @property
    def above(self) -> float: ...
    @property
    def below(self) -> float: ...


T = TypeVar("T", bound=Truncated)


class Cut(NamedTuple):
    """A value computed from a truncated chain, with the bounds of `Truncated`."""

    value: Any
    above: float = 0.0
    below: float = 0.0


class Deepest(Generic[T]):
    """Keeps the best result of `solve`, which takes the probability that it may miss."""

    def __init__(self, solve: Callable[[float], T]) -> None:
        self._solve = solve
        self.best: T | None = None

    def __call__(self, missing: float) -> T:
        missing = max(missing, _FINEST)
        if self.best is None or max(self.best.above, self.best.below) > missing:
            self.best = self._solve(missing)
        return self.best


def moment_error(cut: Cut, order: int) -> float:
    """The relative error that the cuts leave in one moment."""
    variable = cut.value
    if not cut.above > _FINEST or not (moment := variable.moment(order)) > 0:
        return cut.below
    if variable.upper < math.inf:
        reach = float(variable.upper)
    else:
        reach = -2 * math.log(cut.above) * float(variable.moment(order + 1) / moment) / (order + 1)
    return cut.below + math.exp(min(math.log(cut.above) + order * math.log(reach) - math.log(moment), 0))


class _Deepening(Variable):
    def __init__(self, build: Callable[[float], Cut], arith: Arith, tol: float, upper: Number = math.inf) -> None:
        self._within, self.arith, self.tol, self.upper = Deepest(build), arith, tol, upper

    def _settled(self, error: Callable[[Cut], float], allowed: float, start: float) -> Cut:
        """The first cut whose `error` is allowed. The error is in proportion to what is missing, or 1 if unknown."""
        cut = self._within(start)
        while (missing := max(cut.above, cut.below)) > _FINEST and (found := error(cut)) > allowed:
            cut = self._within(missing * (min(missing, allowed) if found > 0.1 else allowed / found / 100))
        if missing and not self.arith.native and error(cut) > allowed:
            raise AccuracyError(f"this value lies beyond probabilities of {_FINEST:g}")
        return cut

    def for_moments(self, order: int) -> Cut:
        """A cut that keeps the moments of this order."""
        return self._settled(lambda cut: moment_error(cut, order), self.tol / 10, self.tol / 1e3)

    def moment(self, order: int) -> Number:
        return self.for_moments(order).value.moment(order)

    def variance(self) -> Number:
        return self.for_moments(2).value.variance()

    def _covering(self, tail: Callable[[Any], Number], head: Callable[[Any], Number]) -> Any:
        def error(cut: Cut) -> float:
            sides = ((cut.above, tail), (cut.below, head))
            return max(min(lost / max(float(read(cut.value)), _FINEST), 1) if lost else 0 for lost, read in sides)

        return self._settled(error, self.tol, self.tol / 1e3).value

    def _at(self, x: Vector, *, tail: bool, head: bool) -> Any:
        last, first = x.max(keepdims=True), x.min(keepdims=True)
        return self._covering(
            lambda variable: variable.sf(last)[0] if tail else 1, lambda variable: variable.cdf(first)[0] if head else 1
        )

    def sf(self, x: Vector) -> Vector:
        return self._at(x, tail=True, head=False).sf(x)

    def cdf(self, x: Vector) -> Vector:
        return self._at(x, tail=False, head=True).cdf(x)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self._covering(lambda _: above.min(), lambda _: below.min()).quantile(below, above)


class DeepeningCount(_Deepening, Count):
    """`build(missing)` gives a `Cut` of the count that misses at most this probability at either end."""

    def pmf(self, n: Vector) -> Vector:
        return self._at(n, tail=True, head=True).pmf(n)


class DeepeningTime(_Deepening, Time):
    """`build(missing)` gives a `Cut` of the time that misses at most this probability at either end."""

    def pdf(self, x: Vector) -> Vector:
        return self._at(x, tail=True, head=True).pdf(x)


def cut_mass(masses: Vector) -> float:
    """A bound on what lies beyond the last of these levels: it is not spread over more levels than lie before."""
    return float(masses[-1]) * len(masses)


def next_cut(masses: Vector, missing: float, growth: int) -> int:
    """The level at which `cut_mass` should fall below `missing`, at most `growth` times the last of `masses`.

    It continues the ratios of successive levels as a + b / n, which is how orbits and shared servers thin out.
    """
    top = len(masses) - 1
    marks = np.array([top // 4, top // 2, 3 * top // 4])
    known = masses[marks].astype(float)
    if not (marks[0] > 0 and known.min() > 0):
        return growth * top
    near, far = np.exp(np.diff(np.log(known)) / np.diff(marks))
    stride = 1 + top // 256
    inverse, levels = 2 / (marks[:-1] + marks[1:]), np.arange(marks[2] + stride, growth * top + 1, stride)
    ratios = far + (near - far) * (1 / levels - inverse[1]) / (inverse[0] - inverse[1])
    logs = math.log(known[2]) + stride * np.cumsum(np.log(np.maximum(ratios, far / 8)))
    enough = logs + np.log(levels) - np.maximum(np.maximum.accumulate(logs), 0) < math.log(missing) - 5
    return max(int(levels[enough.argmax()]), top + top // 4) if enough.any() else growth * top
