"""Distributions as users see them."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from sojourn.errors import AccuracyError, ModelError, brief
from sojourn.model import values
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Count, Time, Variable
from sojourn.numerics.linalg import largest, least

MAX_MOMENT = 100
Use = Callable[[Any, Arith], Any]


class Reader(Protocol):
    """Runs a function on the solver's variable and its arithmetic."""

    arith: Arith
    unit: Any

    def mean(self, use: Use) -> Any: ...
    def shape(self, use: Use) -> Any: ...
    def approximation(self) -> str: ...


def export(numbers: Any, arith: Arith) -> Any:
    """A number or an array from any working arithmetic, as users of `arith` get it."""
    if not isinstance(numbers, np.ndarray):
        return arith.export(numbers)
    if not numbers.ndim:
        return arith.export(numbers.item())
    return numbers.astype(float) if arith.native else np.frompyfunc(arith.export, 1, 1)(numbers)


def _is_within(numbers: Vector, low: Number, high: Number) -> bool:
    """Whether all lie in the closed range. Only doubles are sure to show a nan as their least."""
    if numbers.dtype.hasobject or not numbers.size:
        return bool(np.count_nonzero((numbers >= low) & (numbers <= high)) == numbers.size)
    return bool(low <= least(numbers) and largest(numbers) <= high)


def in_range(numbers: Vector, arith: Arith, top: Number = 1) -> Vector:
    """Values between 0 and `top`. Rounding may overshoot; more than that is a failure."""
    if _is_within(numbers, 0, top):
        return numbers
    low, high = numbers.min(), numbers.max()
    if not (low >= -arith.tol and high <= top + arith.tol):
        raise AccuracyError(f"a value came out as {float(low if low < 0 else high):.3g}, which is out of range")
    return np.minimum(np.maximum(numbers, arith.zero), top * arith.one)


def _points(given: Any, field: str) -> Vector:
    """The argument as an array of doubles, or of the exact numbers that were written."""

    def exactly(point: Any) -> Any:
        return float(point) if point in (math.inf, -math.inf) else values.inside(field, values.number, point)

    try:
        points = np.asarray(given)
    except ValueError:
        raise ModelError(f"must be a number or a regular array, not {brief(given)}", field) from None
    if points.dtype.kind not in "fiu":
        return np.asarray(np.frompyfunc(exactly, 1, 1)(points.astype(object)), dtype=object)
    if points.dtype.kind == "f" and points.size and math.isnan(least(points)):
        raise ModelError("must be a number, not nan", field)
    return points


class Distribution:
    """A count or a time, with the methods of `scipy.stats`. They take arrays, and compute on first use."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    @property
    def approximation(self) -> str:
        """Why the shape is approximate; empty if it is exact."""
        return self._reader.approximation()

    @property
    def exact(self) -> bool:
        """Whether the whole distribution, and not only its mean, is free of modelling error."""
        return not self.approximation

    def _unit(self, arith: Arith) -> Number:
        return arith.number(self._reader.unit)

    def _number(self, value: Number) -> Any:
        if not value >= 0:
            raise AccuracyError(f"a moment came out as {float(value):.3g}")
        return export(value, self._reader.arith)

    def mean(self) -> Any:
        return self._reader.mean(self._moment(1))

    def _moment(self, power: int) -> Use:
        unit = self._reader.unit
        if unit == 1:
            return lambda variable, _: self._number(variable.moment(power))
        return lambda variable, arith: self._number(variable.moment(power) * arith.number(unit) ** power)

    def moment(self, order: int) -> Any:
        """The raw moment E[X^order]; `inf` if it diverges."""
        power = values.inside("order", lambda value: values.whole(value, 0, MAX_MOMENT), order)
        if not power:
            return self._reader.arith.export(1)
        return (self._reader.mean if power == 1 else self._reader.shape)(self._moment(power))

    def var(self) -> Any:
        return self._reader.shape(lambda variable, arith: self._number(self._variance(variable, arith)))

    def std(self) -> Any:
        return self._reader.shape(lambda variable, arith: self._number(arith.sqrt(self._variance(variable, arith))))

    def _variance(self, variable: Variable, arith: Arith) -> Number:
        variance = variable.variance()
        is_rounding = variance < 0 and -variance <= 64 * arith.eps * variable.moment(2)
        return arith.zero if is_rounding else variance * self._unit(arith) ** 2

    def sf(self, x: Any) -> Any:
        """P(X > x)."""
        return self._reader.shape(self._at("sf", _points(x, "x"), before=1, after=0))

    def cdf(self, x: Any) -> Any:
        """P(X ≤ x)."""
        return self._reader.shape(self._at("cdf", _points(x, "x"), before=0, after=1))

    def pdf(self, x: Any) -> Any:
        """The density of a time, without its atoms."""
        return self._reader.shape(self._at("pdf", _points(x, "x"), before=0, after=0))

    def pmf(self, n: Any) -> Any:
        """P(X = n), for a count or a time in slots."""
        return self._reader.shape(self._at("pmf", _points(n, "n"), before=0, after=0))

    def _at(self, function: str, given: Vector, *, before: int, after: int) -> Use:
        def use(variable: Variable, arith: Arith) -> Any:
            if function == ("pmf" if isinstance(variable, Time) else "pdf"):
                kind, other = ("continuous", "pdf") if function == "pmf" else ("discrete", "pmf")
                raise ModelError(f"this distribution is {kind}; use {other}", function)
            points = arith.array(given).reshape(-1)
            is_count, is_inside = isinstance(variable, Count), len(points) and _is_within(points, 0, 2.0**61)
            if is_inside and not is_count:
                found = getattr(variable, function)(points.copy())
            elif is_inside and given.dtype.kind in "iu" and self._reader.unit == 1:
                found = getattr(variable, function)(given.reshape(-1).astype(np.int64))
            else:
                if is_count:
                    inside, arguments = self._steps(points, arith, whole_only=function == "pmf")
                else:
                    inside = (points >= 0) & (points < math.inf)
                    arguments = points[inside]
                found = arith.array(np.where(points < 0, before, after))
                if len(arguments):
                    found[inside] = getattr(variable, function)(arguments)
            top = math.inf if function == "pdf" else 1
            return export(in_range(found, arith, top).reshape(given.shape), self._reader.arith)

        return use

    def _steps(self, points: Vector, arith: Arith, *, whole_only: bool) -> tuple[Vector, Vector]:
        """Which points a count has to be asked about, and the whole numbers at or below them."""
        steps = points / self._unit(arith)
        slack = 0 if self._reader.unit == 1 or arith.rational else 4 * arith.eps  # 0.3 / 0.1 is three slots
        inside = (steps >= 0) & (steps < 2**62)
        steps = steps[inside]
        whole = ((steps + steps * slack) // 1).astype(np.int64)
        if whole_only:
            on_step = abs(steps - whole) <= steps * slack
            inside[inside], whole = on_step, whole[on_step]
        return inside, whole

    def ppf(self, q: Any) -> Any:
        """The least x with cdf(x) ≥ q."""
        return self._reader.shape(self._quantile(_points(q, "q"), is_tail=False))

    def isf(self, q: Any) -> Any:
        """The least x with sf(x) ≤ q."""
        return self._reader.shape(self._quantile(_points(q, "q"), is_tail=True))

    def median(self) -> Any:
        return self.ppf(0.5)

    def _quantile(self, given: Vector, *, is_tail: bool) -> Use:
        if not _is_within(given, 0, 1):
            raise ModelError(f"must lie between 0 and 1 (p99 is 0.99), not {brief(given.tolist())}", "q")

        def use(variable: Variable, arith: Arith) -> Any:
            q = arith.array(given).reshape(-1)
            rest = 1 - q
            for index in (rest < 1e-6).nonzero()[0]:  # subtraction in double would not give what was spelled
                rest[index] = arith.number(1 - values.exact(values.number(given.flat[index])))
            below, above = (rest, q) if is_tail else (q, rest)
            if len(q) and least(below * above) > 0:
                found = arith.array(variable.quantile(below, above))
            else:
                inside = below * above > 0
                found = arith.array(np.where(below == 0, arith.number(variable.lower), arith.number(variable.upper)))
                if inside.any():
                    found[inside] = arith.array(variable.quantile(below[inside], above[inside]))
            found = in_range(found, arith, math.inf) * self._unit(arith)
            return export(found.reshape(given.shape), self._reader.arith)

        return use

    def __repr__(self) -> str:
        return f"<Distribution with mean {float(self.mean()):.6g}>"
