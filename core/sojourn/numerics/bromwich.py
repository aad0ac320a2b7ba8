"""A function from its Laplace transform or generating function, by a filtered Fourier series.

The trapezoid rule on a vertical line gives the Fourier series of the damped function. A smooth low-pass filter
makes it converge geometrically wherever the function is smooth, and the filter does not depend on the point. So one
set of transform values serves a whole band of points, and doubling the terms reuses those already known.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.powers import powers

Transform: TypeAlias = Callable[[Vector], Any]
"""Maps a vector of complex points to the values there, or to a pair: the values and bounds on their errors."""

MAX_TERMS = 2**17
_MAX_SOFTWARE_TERMS = 2**13
_BATCH = 4096  # points in one call of a transform, which bounds its memory
_FIRST_LATTICE_BAND = 16
_MOVES_RIGHT, _MOVES_LEFT = 2, 6
_LATE = np.arange(13, 29)  # 32nds of the period
_CHECK = 0.75  # the series is compared with one filtered at this share of its terms


def shared(transform: Transform) -> Transform:
    """`transform` with a memory, for inversions of several functions that ask for the same points."""
    known: dict[tuple[Any, ...], Any] = {}

    def remembered(s: Vector) -> Any:
        key = (s[0], s[-1], len(s))
        if key not in known:
            known[key] = transform(s)
        return known[key]

    return remembered


def with_errors(found: Any, arith: Arith) -> tuple[Vector, Vector]:
    """What a `Transform` returned, as values and bounds on their errors."""
    return found if isinstance(found, tuple) else (found, 4 * arith.eps * abs(found))


def _steepness(arith: Arith) -> Number:
    return arith.number(math.sqrt(-math.log(arith.eps) - 2))


@lru_cache(maxsize=64)
def _filters(terms: int, arith: Arith) -> Matrix:
    """The weights of the series, and their excess over those of a shorter series."""
    steepness, index = _steepness(arith), 2 * arith.array(np.arange(terms)) + 1
    bells = (arith.exp(-((steepness * (index / length - 1)) ** 2)) for length in (terms, int(terms * _CHECK)))
    fine, coarse = (sums / sums[0] for sums in map(tail_sums, bells))
    return np.array([fine, fine - coarse])


class Estimate(NamedTuple):
    values: Vector
    errors: Vector


class Tone(NamedTuple):
    """A function may ripple at about this angular `frequency`, for x up to `until`; if `is_bound`, at any below it."""

    frequency: float
    until: float
    is_bound: bool = False


def _tabled(rows: Matrix) -> Matrix:
    """Each row of coefficients as a square, for `_Band._sums`."""
    width = math.isqrt(rows.shape[1]) + 1
    padded = np.zeros((len(rows), width**2), dtype=rows.dtype)
    padded[:, : rows.shape[1]] = rows
    return padded.reshape(-1, width)


class _Line(NamedTuple):
    """Each `move` shifts the line right, or if negative left, by a distance that doubles. `stretch` is the period's."""

    move: int = 0
    stretch: int = 1


def abscissa(damping: Number, decay: Number) -> Number:
    """Where a line of inversion lies. It avoids the origin, where transforms of tails are 0 / 0."""
    return damping / 16 if abs(damping - decay) < damping / 16 else damping - decay


class _Band:
    """The series on one line. `damping` is how far the line lies to the right of the function's own decay."""

    def __init__(self, inverse: "Inverse", period: Number, damping: Number, decay: Number) -> None:
        self.inverse, self.period, self.damping, self.decay = inverse, period, damping, decay
        self.abscissa = abscissa(damping, decay)
        self.spacing = 2 * inverse.arith.pi / period
        self.complete = int(period) // 2 + 1 if inverse.lattice else math.inf
        self.terms = self._first_terms = 0
        self._windows: dict[Tone, Matrix] = {}
        self._found: list[tuple[Vector, Vector]] = []

    def extend(self, terms: int) -> None:
        arith = self.inverse.arith
        terms = int(self.complete if terms > _CHECK * self.complete else terms)
        found = self._found.copy()  # an interrupt in the transform must leave the band as it was
        for first in range(self.terms, terms, _BATCH):
            s = arith.complex(self.abscissa, self.spacing * arith.array(np.arange(first, min(first + _BATCH, terms))))
            found.append(with_errors(self.inverse.transform(s), arith))
        self.terms, self._found = terms, found
        values, errors = (np.concatenate(column) * (2 / self.period) for column in zip(*self._found, strict=True))
        values[0] /= 2
        if terms == self.complete:
            values[-1] /= 2
            weights = np.array([arith.ones(terms), arith.zeros(terms)])
        else:
            weights = _filters(terms, arith)
        self._table, self._first_terms = _tabled(weights * values), self._first_terms or terms
        noise = errors * weights[0]
        self._noise = noise.max() + noise.sum() / self._table.shape[1]
        self._wrapped, self._is_settled = self._wrapping()

    def _wrapping(self) -> tuple[Number, bool]:
        """How much of the function wraps around, from the series late in the period, and whether that has converged.

        A tail that falls in long steps is far from level once its decay is taken out, so one point would not do.
        """
        arith = self.inverse.arith
        late = arith.array(_LATE) * self.period / 32
        seen, unsettled = self._sums(self._table, late)
        seen, doubt = abs(arith.real(seen)), abs(unsettled)
        fading = arith.exp(self.damping * (late - self.period))
        clear = np.maximum(seen - 3 * doubt - 8 * self._noise, arith.zero) * fading
        before, after = clear[: len(late) // 2].max(), clear[len(late) // 2 :].max()
        rise = min(after / before, arith.exp(min(self.decay * self.period / 4, 30))) if after > before > 0 else 1
        level = max(seen[-1] * fading[-1], max(before, after) * rise * arith.sqrt(rise))
        return 4 * level, doubt[-1] <= seen[-1] + 8 * self._noise

    def _sums(self, table: Matrix, x: Vector) -> Matrix:
        arith, width = self.inverse.arith, table.shape[1]
        turn = arith.exp(arith.complex(0, self.spacing * x))
        small = powers(turn, width, arith)
        large = powers(small[-1] * turn, width, arith)
        return ((table @ small).reshape(-1, width, len(x)) * large).sum(axis=1)

    def _ripple(self, tone: Tone, x: Vector) -> Vector:
        """The size of the terms around a tone, through a window as smooth as the filter."""
        if tone not in self._windows:
            arith, half = self.inverse.arith, self._first_terms // 2
            offsets = arith.array(np.arange(-half, half + 1))
            s = arith.complex(self.abscissa, self.spacing * (offsets + round(tone.frequency / float(self.spacing))))
            bell = arith.exp(-((_steepness(arith) * offsets / half) ** 2)) * (2 / self.period)
            self._windows[tone] = _tabled((with_errors(self.inverse.transform(s), arith)[0] * bell)[None])
        return abs(self._sums(self._windows[tone], x)[0])

    def read(self, x: Vector) -> tuple[Vector, Vector, Vector, Vector]:
        """The values, and their errors from truncation, from rounding and from wrapping around."""
        arith = self.inverse.arith
        sums, growth = self._sums(self._table, x), arith.exp(self.abscissa * x)
        wrapped = self._wrapped * arith.exp(-self.decay * x)
        # The modulus has no accidental zeros. At a corner the error falls only as 1 / terms, hence the factor.
        cut = 3 * abs(sums[1]) * growth
        for tone in self.inverse.tones:  # both filters remove a high one, so their difference cannot show it
            if 2 * tone.frequency > self.terms * self.spacing and x.min() < tone.until:
                unseen = np.where(x < tone.until, math.inf, 0) if tone.is_bound else 3 * self._ripple(tone, x) * growth
                cut = cut + unseen
        if not self._is_settled:  # what seems to wrap around may only be truncation
            cut, wrapped = cut + wrapped, 0 * wrapped
        return arith.real(sums[0]) * growth, cut, self._noise * growth, wrapped


class Inverse:
    """The function f on x > 0 whose Laplace transform is given, with an estimate of each value's error.

    The transform is called with evenly spaced points on a vertical line, with Im s ≥ 0 and Re s > -`decay`.
    If f(x) exp(`decay` x) stays level, far values keep their relative accuracy. Where f falls ever faster, give
    `reach`: values drowned in rounding are tried again on lines as far left as that. The aim is a relative error of
    30 `tol`. Each band spans a factor `span` of x and takes about 80 `span` transform values in double precision,
    more near a kink. A ripple that lasts for over ten of its periods goes unseen, unless it is among the `tones`.

    With `lattice_until`, f lives on 0, 1, 2, ... and the transform is Σ f(n) exp(-sn). Up to that n the whole circle
    is used, which is right for any sequence; beyond it f must be free of periodic parts.
    """

    def __init__(
        self,
        transform: Transform,
        arith: Arith,
        tol: float,
        *,
        decay: Number = 0,
        reach: Number = 0,
        span: int = 4,
        max_terms: int = MAX_TERMS,
        lattice_until: int = 0,
        tones: Sequence[Tone] = (),
    ) -> None:
        if arith.rational:
            arith.exp(arith.one)  # refuses
        self.transform, self.arith, self.decay, self.span, self.lattice = transform, arith, decay, span, lattice_until
        self.reach, self.tones = reach, tones
        self.aim = 30 * tol
        working, wanted = -math.log(arith.eps), -math.log(min(self.aim, 1e-6))
        self._depth = max(0.62 * working, wanted + 7)
        # A longer period needs less damping, which magnifies rounding less.
        self._stretch = 4 * math.ceil(self._depth / max(working - wanted - 10, 2) / 4)
        self._terms_at_top = 3.2 * self._stretch * math.sqrt(working * max(wanted + 4, working - 18)) / 4
        self._max_terms = max_terms if arith.native else min(max_terms, max(_MAX_SOFTWARE_TERMS, 400 * arith.digits))
        self._bands: dict[tuple[int, _Line], _Band] = {}

    def __call__(self, x: Vector, known: Vector | None = None, floor: Number = 0) -> Estimate:
        """f(x) + `known`, refined until it meets the aim, or the absolute error `floor`, or can get no better."""
        values = self.arith.zeros(len(x)) if known is None else known.copy()
        errors = self.arith.zeros(len(x))
        sizes = np.maximum(x.astype(float), _FIRST_LATTICE_BAND if self.lattice else 1e-290)
        heights = np.ceil(np.log2(sizes) / math.log2(self.span)).astype(int)
        for height in set(heights.tolist()):
            inside = heights == height
            values[inside], errors[inside] = self._in_band(height, _Line(), x[inside], values[inside], floor)
        return Estimate(values, errors)

    def _band(self, height: int, line: _Line, nearest: float) -> _Band:
        band, move = self._bands.get((height, line)), line.move
        if band is None:
            top = self.arith.number(self.span) ** height
            period = self._stretch * line.stretch * top
            damping = self.arith.number(self._depth) / period
            decay = min(self.decay + damping * 2**-move, self.reach) if move < 0 else self.decay
            band = _Band(self, period, damping * 2 ** max(move, 0), decay)
            terms = self._terms_at_top * line.stretch * min(float(top) / max(nearest, 1e-290), self.span)
            if top <= self.lattice and band.complete > 2 * self._max_terms:
                raise AccuracyError(f"the probabilities are periodic, and too many to compute as far as {nearest:.0f}")
            band.extend(int(band.complete) if top <= self.lattice else 32 * math.ceil(terms / 32))
            self._bands[height, line] = band
        return band

    def _in_band(self, height: int, line: _Line, x: Vector, known: Vector, floor: Number) -> Estimate:
        band = self._band(height, line, float(x.min()))
        while True:
            values, cut, noise, wrapped = band.read(x)
            values = values + known
            aim = self.aim * abs(values)
            is_final = band.terms >= min(band.complete, self._max_terms)
            if is_final or not (cut > np.maximum(np.maximum(aim, floor), 8 * noise + wrapped)).any():
                break
            band.extend(2 * band.terms)
        errors = cut + noise + wrapped
        retries, move = [], line.move
        drowned = (errors > np.maximum(aim, floor)) & (cut <= 8 * noise + wrapped)
        if 0 <= move < _MOVES_RIGHT and line.stretch == 1:
            retries.append((_Line(move + 1), (wrapped > aim) & (wrapped > noise)))
        if -_MOVES_LEFT < move <= 0 and band.decay < self.reach and -band.abscissa * x.max() < 300:
            retries.append((_Line(move - 1, line.stretch), drowned))
        elif line == _Line() and self.arith.native and 8 * band.terms <= self._max_terms:
            retries.append((_Line(0, 4), drowned & (errors < 300 * aim)))  # less damping gains two digits
        for moved, poor in retries:
            if poor.any():
                with np.errstate(all="ignore"):  # a line too far out overflows, and is then simply no better
                    again = self._in_band(height, moved, x[poor], known[poor], floor)
                better = again.errors < errors[poor]
                poor[poor] = better
                values[poor], errors[poor] = again.values[better], again.errors[better]
        return Estimate(values, errors)
