"""Times and counts known by their transforms, in any arithmetic.

A transform takes a vector of complex points (see `bromwich.Transform`). Many points or quantiles share its values.
Every value is checked to 100 `tol`, relatively, and raises `AccuracyError` otherwise. Left of the mean, a cdf or
density too small to register beside 1 is only right to that absolute size; so is a value `beside` larger ones.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.bromwich import MAX_TERMS, Estimate, Inverse, Tone, Transform, shared, with_errors
from sojourn.numerics.distributions import Count, Time, Unavailable, Variable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.octaves import Octaves
from sojourn.numerics.quantiles import precision

__all__ = [
    "Inverse",
    "InvertedCount",
    "InvertedTime",
    "Rough",
    "Transform",
    "check_moment",
    "checked",
    "invert",
    "shared",
]

Inverter: TypeAlias = Inverse | Octaves

_SMALL = 1e-2  # below this a cdf is inverted itself, unless 1 - sf has digits to spare
_UNDERFLOW = 1e-290
_FEW_ATOMS = 100  # trying more than these would cost a search more than bisecting to one


def _fails(found: Estimate, tol: float, floor: Any) -> Vector:
    return ~(found.errors <= np.maximum(100 * tol * abs(found.values), floor + _UNDERFLOW))


def checked(found: Estimate, x: Vector, tol: float, floor: Any = 0) -> Vector:
    """The values, if each is within 100 `tol` relatively or within `floor` absolutely."""
    failed = _fails(found, tol, floor)
    if failed.any():
        at = int(failed.argmax())
        value, error = float(found.values[at]), float(found.errors[at])
        raise AccuracyError(
            f"inverting the transform at {float(x[at]):.6g} gives {value:.6g} ± {error:.1e}; loosen tol or add digits"
        )
    return found.values


def check_moment(value: Number, error: Number, tol: float) -> None:
    if not error <= tol * abs(value):
        raise AccuracyError("rounding spoils this moment; loosen tol or add digits")


def invert(transform: Transform, x: Vector, arith: Arith, tol: float, *, decay: Number = 0, floor: Any = 0) -> Vector:
    """The function with this Laplace transform at the points x > 0. Keep an `Inverse` to ask more than once."""
    return checked(Inverse(transform, arith, tol, decay=decay)(x, floor=floor), x, tol, floor)


class Rough(Protocol):
    """A function, zero near 0, with the same jumps and kinks as a tail. Only the difference is then inverted."""

    onset: Number
    """About where it starts."""

    def transform(self, s: Vector) -> Vector: ...
    def value(self, x: Vector) -> Vector: ...
    def slope(self, x: Vector) -> Vector: ...


class _Inverted(Variable):
    """What both kinds share. `_tail` and `_head` invert the sf and the cdf."""

    _tail: Inverter
    _head: Inverter
    _has_more_zeros = False
    _others: Callable[[Vector], Vector] | None = None

    def __init__(
        self, moment: Callable[[int], Number], arith: Arith, tol: float | None, at_zero: Number, positive: Number | None
    ) -> None:
        self._moment, self.arith, self.tol = moment, arith, arith.tol if tol is None else tol
        self._at_zero, self._positive = at_zero, positive
        self._negligible = min(self.tol, arith.tol) * 1e-7
        self._is_searching = self._has_strayed = False

    @lazy
    def at_zero(self) -> Number:
        return self._at_zero * self.arith.one

    @lazy
    def positive(self) -> Number:
        return self.arith.one - self._at_zero if self._positive is None else self._positive

    def moment(self, order: int) -> Number:
        return self._moment(order)

    def _rough_value(self, x: Vector) -> Vector:
        return self.arith.zeros(len(x))

    def _vouched(self, found: Estimate, x: Vector, floor: Any = 0) -> Vector:
        if self._others:
            floor = floor + 50 * self.tol * self._others(x)
        self._has_strayed |= self._is_searching and bool(_fails(found, self.tol, floor).any())
        values = found.values if self._is_searching else checked(found, x, self.tol, floor)
        return np.maximum(values, self.arith.zero)  # what passes the check is negative only within its error

    def _anywhere(
        self, x: Vector, read: Callable[[Vector], Vector], at_zero: Callable[[], Number], after: int
    ) -> Vector:
        """`read` inside the support, where there is something to invert."""
        inside = (x < self.upper) & ((x > 0) | self._has_more_zeros)
        if inside.all():
            return read(x)
        values = self.arith.zeros(len(x)) + after
        if inside.any():
            values[inside] = read(x[inside])
        if (is_zero := ~inside & (x == 0)).any():
            values[is_zero] = at_zero()
        return values

    def _sf(self, x: Vector) -> Vector:
        return np.minimum(self._vouched(self._tail(x, self._rough_value(x)), x), self.positive)

    def _cdf(self, x: Vector) -> Vector:
        rough = self._rough_value(x)
        tail, errors = self._tail(x, rough, floor=_SMALL * self.tol)
        found = Estimate(1 - tail, errors + self.arith.eps)
        small = np.where(found.values < _SMALL, _fails(found, self.tol / 100, 0), _fails(found, self.tol, 0))
        if small.any():
            found.values[small], found.errors[small] = self._head(x[small], -rough[small], self._negligible)
        return np.minimum(np.maximum(self._vouched(found, x, self._negligible), self.at_zero), self.arith.one)

    def sf(self, x: Vector) -> Vector:
        return self._anywhere(x, self._sf, lambda: self.positive, 0)

    def cdf(self, x: Vector) -> Vector:
        return self._anywhere(x, self._cdf, lambda: self.at_zero, 1)

    def beside(self, name: str, x: Vector, others: Callable[[Vector], Vector]) -> Vector:
        self._others = others
        try:
            return super().beside(name, x, others)
        finally:
            self._others = None

    def _searched(self, search: Callable[[Vector, Vector], Vector], below: Vector, above: Vector) -> Vector:
        """Quantiles. The search may stray where the inversion fails, so only both sides of each answer are checked."""
        self._is_searching, self._has_strayed = True, False
        try:
            found = search(below, above)
        finally:
            self._is_searching = False
        before = found - 1 if isinstance(self, Count) else found - found * self.arith.number(4 * precision(self.arith))
        sides, left = np.concatenate([found, np.maximum(before, 0)]), np.tile(below < _SMALL, 2)
        if left.any():
            if self.at_zero < below.min() < self._negligible / (100 * self.tol):
                points = found[(below < _SMALL) & (found > 0)]
                checked(self._head(points, -self._rough_value(points)), points, self.tol)
            self.cdf(sides[left])
        if self._has_strayed and not left.all():
            self.sf(sides[~left])
        return found


class InvertedTime(_Inverted, Time):
    """A time from `tail`, the Laplace transform of P(X > x), or from `density` = E[exp(-sX); X > 0], or both.

    Either gives the other by a subtraction, which costs `tail` the values near 0 and `density` the far tail where
    there is no `decay`. `decay` is the rate at which the tail falls: the transforms are called for Re s > -decay.
    It needs few digits, but must not be too large. `moment` gives the raw moments. `at_zero` is P(X = 0), and
    `positive` its complement where that has digits of its own. Other `atoms`, and kinks, need
    `rough` parts; `density_rough` gives finer ones for the density. `reach`, `span`, `max_terms` and `tones` go to
    `Inverse`.
    """

    def __init__(
        self,
        moment: Callable[[int], Number],
        arith: Arith,
        *,
        tail: Transform | None = None,
        density: Transform | None = None,
        at_zero: Number = 0,
        positive: Number | None = None,
        decay: Number = 0,
        tol: float | None = None,
        rough: Sequence[Rough] = (),
        density_rough: Callable[[], Sequence[Rough]] | None = None,
        reach: Number = 0,
        atoms: Sequence[Number] = (),
        span: int = 4,
        max_terms: int = MAX_TERMS,
        tones: Sequence[Tone] = (),
    ) -> None:
        super().__init__(moment, arith, tol, at_zero, positive)
        self._given_tail, self._given_density = tail and shared(tail), density and shared(density)
        self._decay, self._reach, self._atoms = decay, reach, atoms
        self._rough, self._make_density_rough = rough, density_rough
        self._limits: dict[str, Any] = {"span": span, "max_terms": max_terms, "tones": tones}

    def _tail_transform(self, s: Vector) -> tuple[Vector, Vector]:
        if self._given_tail:
            return with_errors(self._given_tail(s), self.arith)
        values, errors = self._density_transform(s)
        return (self.positive - values) / s, (errors + self.arith.eps * self.positive) / abs(s)

    def _density_transform(self, s: Vector) -> tuple[Vector, Vector]:
        if self._given_density:
            return with_errors(self._given_density(s), self.arith)
        values, errors = self._tail_transform(s)
        return self.positive - s * values, errors * abs(s)

    def _head_transform(self, s: Vector) -> tuple[Vector, Vector]:
        values, errors = self._density_transform(s)
        return (self.at_zero + values) / s, (errors + self.arith.eps * self.at_zero) / abs(s)

    def _inverse(
        self, transform: Transform, parts: Sequence[Rough], factor: Callable[[Vector], Any], *, falls: bool
    ) -> Inverter:
        """The inverse of `transform` plus `factor` times those of the rough parts."""

        def smoothed(s: Vector) -> tuple[Vector, Vector]:
            values, errors = transform(s)
            for part in parts:
                rough = factor(s) * part.transform(s)
                values, errors = values + rough, errors + 4 * self.arith.eps * abs(rough)
            return values, errors

        decay, reach = (self._decay, self._reach) if falls else (0, 0)
        bands = Inverse(smoothed, self.arith, self.tol, decay=decay, reach=reach, **self._limits)
        return Octaves(bands, min((part.onset for part in parts), default=0)) if self.arith.native else bands

    @lazy
    def _density_rough(self) -> Sequence[Rough]:
        return self._make_density_rough() if self._make_density_rough else self._rough

    @lazy
    def _tail(self) -> Inverter:
        return self._inverse(self._tail_transform, self._rough, lambda _: -1, falls=True)

    @lazy
    def _head(self) -> Inverter:
        return self._inverse(self._head_transform, self._rough, lambda _: 1, falls=False)

    @lazy
    def _density(self) -> Inverter:
        return self._inverse(self._density_transform, self._density_rough, lambda s: s, falls=True)

    def _rough_value(self, x: Vector) -> Vector:
        return sum((part.value(x) for part in self._rough), self.arith.zeros(len(x)))

    def atoms(self) -> Sequence[Number]:
        return () if self._is_searching and len(self._atoms) > _FEW_ATOMS else self._atoms

    def _pdf(self, x: Vector) -> Vector:
        values, scale = self.arith.zeros(len(x)), self.scale()
        for side, floor in ((x < scale, self._negligible / scale), (x >= scale, 0)):
            if side.any():
                known = -sum((part.slope(x[side]) for part in self._density_rough), values[side])
                values[side] = self._vouched(self._density(x[side], known, floor), x[side], floor)
        return values

    def _pdf_at_zero(self) -> Number:
        """The limit of s times the transform, by Richardson's rule from s as large as rounding allows."""
        arith, scale = self.arith, self.scale()
        start = arith.eps**-2 if self._given_density else arith.eps ** (-1 / 3)
        s = arith.array([1, 2, 4]) * arith.number(start) / scale
        limits = s * arith.real(self._density_transform(arith.complex(s, 0))[0])
        if self._given_density and not abs(limits[2] - limits[0]) <= self.tol * limits[0]:
            return arith.inf if limits[2] > limits[0] else arith.zero
        near, far = 2 * limits[1:] - limits[:-1]
        found = Estimate(arith.array([far]), arith.array([abs(far - near)]))
        return self._vouched(found, arith.zeros(1), self.tol / scale)[0]

    def pdf(self, x: Vector) -> Vector:
        return self._anywhere(x, self._pdf, self._pdf_at_zero, 0)

    def scale(self) -> Number:
        try:
            return super().scale() / self.positive
        except Unavailable:
            return 1 / self._decay if self._decay else self.arith.one

    def quantile(self, below: Vector, above: Vector) -> Vector:
        found = self._searched(super().quantile, below, above)
        if not len(self._atoms):
            return found
        atoms = np.concatenate([[self.arith.zero], np.sort(self._atoms)])
        before = atoms[np.searchsorted(atoms, found, side="right") - 1]
        return np.where(found - before <= 4 * precision(self.arith) * found, before, found)


class InvertedCount(_Inverted, Count):
    """A count from `generating` = E[z^N] - `at_zero`, which is called for |z| < `radius`.

    `at_zero` is P(N = 0), or only a part of it if `has_more_zeros`; `positive` is 1 - `at_zero`.
    `radius` is the limit of P(n) / P(n + 1); it needs few digits, but must not be too large. Beyond `smooth_from`
    the probabilities must be free of periodic parts, and then cost no more however large n is.
    """

    def __init__(
        self,
        moment: Callable[[int], Number],
        arith: Arith,
        *,
        generating: Transform,
        at_zero: Number,
        positive: Number | None = None,
        radius: Number = 1,
        tol: float | None = None,
        smooth_from: int = 4096,
        has_more_zeros: bool = False,
    ) -> None:
        super().__init__(moment, arith, tol, at_zero, positive)
        self._generating, self._radius, self._smooth_from = shared(generating), radius, smooth_from
        self._has_more_zeros = has_more_zeros

    def _inverse(self, combine: Callable[[Vector, Vector], tuple[Vector, Any]], *, falls: bool) -> Inverse:
        """`combine` maps the generating function and z to a numerator and a denominator."""
        arith = self.arith

        def transform(s: Vector) -> tuple[Vector, Vector]:
            z = arith.exp(-s)
            if abs(z[0] - 1) < 1000 * arith.eps:
                raise AccuracyError("so large a count is beyond the working precision; add digits")
            values, errors = with_errors(self._generating(z), arith)
            above, below = combine(values, z)
            errors = errors + arith.eps * (abs(above - values) + abs(above / (s + decay)))  # z itself is rounded
            return above / below, errors / abs(below)

        decay = arith.log(arith.number(self._radius)) if falls else 0
        return Inverse(transform, arith, self.tol, decay=decay, lattice_until=self._smooth_from)

    @lazy
    def _tail(self) -> Inverter:
        return self._inverse(lambda values, z: (values - self.positive, z - 1), falls=True)

    @lazy
    def _head(self) -> Inverter:
        return self._inverse(lambda values, z: (values + self.at_zero, 1 - z), falls=False)

    @lazy
    def _mass(self) -> Inverter:
        return self._inverse(lambda values, _: (values, 1), falls=True)

    def _pmf(self, n: Vector) -> Vector:
        floor = np.where(n < self.moment(1), self._negligible, 0)
        known = None if n.all() else np.where(n == 0, self.at_zero, self.arith.zero)
        return self._vouched(self._mass(n, known), n, floor)

    def pmf(self, n: Vector) -> Vector:
        return self._anywhere(n, self._pmf, lambda: self.at_zero, 0)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self._searched(super().quantile, below, above)
