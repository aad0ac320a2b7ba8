"""A function without kinks from its Laplace transform, over many octaves of x at once. It needs doubles.

On the line s = abscissa + i σ sinh t, such a transform is analytic in a strip around real t. Evenly spaced t then
determine it, at seven values for each octave of frequency. The Bromwich integral of their interpolant is a fixed
linear map, from those values to a Chebyshev series for each octave of x. High differences of the values measure the
error of the interpolant, so a kink or a resonance shows as a large error, and the caller goes another way.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sojourn.numerics.arith import DOUBLE, Matrix, Number, Vector
from sojourn.numerics.bromwich import Estimate, Inverse, Transform, abscissa, with_errors
from sojourn.numerics.powers import powers

_DEPTH = 32  # octaves below the top that one line serves
_STEP = 0.1  # of t, before any halving
_HALVINGS = 1
_GAIN = 1e4  # the most that halving the step can be expected to win
_DAMPING = 4  # σ times the top
_WINDOW, _REACH = 4, 32  # the deviation and the half-width of the interpolating kernel, in steps
_NODES = 6  # of the integral, in each step
_TERMS = 16  # of a Chebyshev series, before any halving
_SPARE = 3  # octaves beyond those asked for, since a search asks again and a call costs more than a few values
_KINKED, _FEW_POINTS = 32, 16  # within so many onsets a line often fails, and so few points are not worth trying it
_SEEN = 100  # the differences reach frequencies of at least this over x
_HALF = 16  # half the order of the differences
_DIFFERENCE = np.array([(-1) ** k * math.comb(2 * _HALF, k) for k in range(2 * _HALF + 1)]) / 4.0**_HALF


def _needed(octave: int, halvings: int) -> int:
    """The values that an octave depends on. Far beyond them, exp(sx) turns too fast for any interpolant to matter."""
    step = _STEP / 2**halvings
    return math.ceil(math.asinh(math.pi / step * 2 ** (octave + 1) / _DAMPING) / step) + _REACH


@lru_cache(maxsize=(_HALVINGS + 1) * _DEPTH)
def _weights(octave: int, halvings: int) -> Matrix:
    """From the values, for σ = 1, to the series. One step off the real t, the integrand falls without oscillating."""
    step, terms = _STEP / 2**halvings, _TERMS << halvings
    angles = (np.arange(terms) + 0.5) * (math.pi / terms)
    x = _DAMPING * 2 ** ((np.cos(angles) - 1) / 2 - octave)
    places = np.arange(-_REACH * _NODES, (_needed(octave, halvings) - 1 + _REACH) * _NODES) / _NODES + 1j
    near = places[: 2 * _REACH * _NODES]
    kernel = np.sinc(near) * np.exp(-((near / _WINDOW) ** 2) / 2) * (step / _NODES / math.pi)
    waves = np.exp(1j * np.sinh(step * places)[:, None] * x) * np.cosh(step * places)[:, None]
    windows = sliding_window_view(waves, len(kernel), axis=0)[::_NODES]
    weights = (windows @ kernel).T
    weights[:, 0] /= 2
    series = np.cos(np.arange(terms)[:, None] * angles) @ weights * (2 / terms)
    series[0] /= 2
    return series


class _Line:
    """The inverse for x up to `top`."""

    def __init__(self, transform: Transform, top: float, decay: float) -> None:
        self.transform, self.top, self.damping = transform, top, _DAMPING / top
        self.abscissa = abscissa(self.damping, decay)
        self.halvings, self.octaves = 0, 0
        self._values, self._errors = np.zeros(0, dtype=complex), np.zeros(0)

    def _sample(self, octaves: int, halvings: int) -> None:
        """Keeps the values that are known already."""
        count, stride = _needed(octaves - 1, halvings), 2 ** (halvings - self.halvings)
        t = np.arange(count) * (_STEP / 2**halvings)
        values, errors, is_new = np.empty(count, dtype=complex), np.empty(count), np.ones(count, dtype=bool)
        is_new[: stride * len(self._values) : stride] = False
        kept = count - np.count_nonzero(is_new)
        values[~is_new], errors[~is_new] = self._values[:kept], self._errors[:kept]
        s = self.abscissa + 1j * self.damping * np.sinh(t[is_new])
        values[is_new], errors[is_new] = with_errors(self.transform(s), DOUBLE)

        counts = np.array([_needed(octave, halvings) for octave in range(octaves)])
        series = np.array([_weights(octave, halvings).dot(values[:n]).real for octave, n in enumerate(counts)]).T
        series *= self.damping
        widths = np.cosh(t) * (self.damping * t[1] / math.pi)
        jitter = abs(np.convolve(np.concatenate([values[_HALF:0:-1].conj(), values]), _DIFFERENCE, "valid"))
        self._cut = 8 * ((jitter * widths[:-_HALF]).cumsum()[counts - _HALF - 1] + abs(series[-2:]).sum(axis=0))
        self._noise = ((errors + 16 * DOUBLE.eps * abs(values)) * widths).cumsum()[counts - _REACH]
        self._series, self._values, self._errors, self.halvings, self.octaves = (
            series,
            values,
            errors,
            halvings,
            octaves,
        )

    def read(self, x: Vector) -> tuple[Vector, Vector, Vector]:
        """The values, and their errors from interpolation and from rounding."""
        depths = -np.log2(x / self.top)
        octaves = depths.astype(int)
        if (deepest := int(octaves.max())) >= self.octaves:
            self._sample(min(deepest + 1 + (_SPARE if self.octaves else 1), _DEPTH), self.halvings)
        cosines = 1 - 2 * (depths - octaves)
        turns = powers(cosines + 1j * np.sqrt(1 - cosines * cosines), len(self._series), DOUBLE)
        growth = np.exp(self.abscissa * x)
        values = np.einsum("ij,ij->j", turns.real, self._series.take(octaves, axis=1))
        return values * growth, self._cut[octaves] * growth, self._noise[octaves] * growth

    def refine(self) -> None:
        """Halves the step, which about squares the relative error of interpolation."""
        self._sample(self.octaves, self.halvings + 1)


class Octaves:
    """Called like `bands`, to which it leaves only the points that a line cannot vouch for.

    `onset` is where the first kink lies, if any is known. Points well before it get a line of their own, which is
    damped too strongly to feel the kink.
    """

    def __init__(self, bands: Inverse, onset: float = 0) -> None:
        self.bands, self.onset = bands, onset
        self._lines: dict[bool, _Line] = {}

    def __call__(self, x: Vector, known: Vector | None = None, floor: Number = 0) -> Estimate:
        values, errors = np.zeros(len(x)) if known is None else known.copy(), np.zeros(len(x))
        poor, early = np.ones(len(x), dtype=bool), x <= self.onset / _DAMPING
        late = ~early
        for frequency, until, _ in self.bands.tones:
            late &= (x * frequency < _SEEN) | (x > until)
        for is_early, side in ((True, early), (False, late)):
            if side.any() and (line := self._line(x[side], is_early=is_early)):
                side = side & (x > line.top * 2 ** (0.5 - _DEPTH))
                values[side], errors[side], poor[side] = self._on_line(line, x[side], values[side])
        if poor.any():
            values[poor], errors[poor] = self.bands(x[poor], None if known is None else known[poor], floor)
        return Estimate(values, errors)

    def _line(self, x: Vector, *, is_early: bool) -> _Line | None:
        farthest, line = float(x.max()), self._lines.get(is_early)
        if line and line.top * 2 ** (8 - _DEPTH) < farthest <= line.top:
            return line
        is_gamble = not is_early and farthest < _KINKED * self.onset and len(x) < _FEW_POINTS
        if is_gamble or not 1e-100 < farthest < 1e100:
            return None
        top = min(2.0 ** (math.frexp(farthest)[1] + _SPARE), self.onset / _DAMPING if is_early else math.inf)
        self._lines[is_early] = _Line(self.bands.transform, top, self.bands.decay)
        return self._lines[is_early]

    def _on_line(self, line: _Line, x: Vector, known: Vector) -> tuple[Vector, Vector, Vector]:
        """The values, their errors, and which miss the aim. No floor counts, since a band keeps digits below it."""
        while True:
            values, cut, noise = line.read(x)
            aim = self.bands.aim * abs(values + known)
            poor = ~(cut + noise <= aim)
            is_final = line.halvings == _HALVINGS or (self.onset and len(x) < _FEW_POINTS) or not poor.any()
            if is_final or not (poor & (2 * noise < aim) & (cut < _GAIN * aim)).any():
                return values + known, cut + noise, poor
            line.refine()
