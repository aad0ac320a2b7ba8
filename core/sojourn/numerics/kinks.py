"""The jumps and corners that laws with atoms or edges put into a waiting time, to take them out before inversion.

For large s such a law's transform is a sum of delays exp(-sa) times series in y = rate / (s + rate). Sums and
products of these have the same form, and each term has an elementary inverse. Whatever is subtracted from a transform
is added back exactly, so dropping terms only slows the inversion and never biases it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.general import ParetoTime, ScipyTime, UniformTime
from sojourn.numerics.law_integrals import poisson_table
from sojourn.numerics.lazy import lazy
from sojourn.numerics.powers import powers
from sojourn.numerics.transforms import exponential_sums

_PAIRS = 20_000
_ENTRIES = 2**19
_MAX_TICKS, _MAX_TICK_PAIRS = 2**17, 10**8
_OFF_GRID = 3e-11  # samples in another unit may have been rounded to twelve digits
_ROUNDINGS = 64  # sums of delays that are this near each other are the same sum


class Delayed(NamedTuple):
    """Σ exp(-s delays[i]) terms[i, j] yʲ, where each term is a row vector."""

    delays: Vector
    terms: Matrix

    @classmethod
    def at(cls, delay: Number, row: Vector, orders: int, arith: Arith) -> "Delayed":
        terms = arith.zeros((1, orders, len(row)))
        terms[0, 0] = row
        return cls(arith.zeros(1) + delay, terms)

    @classmethod
    def total(cls, parts: Sequence["Delayed"]) -> "Delayed":
        delays, terms = (np.concatenate(column) for column in zip(*parts, strict=True))
        kept = np.flatnonzero((terms != 0).any(axis=(1, 2)))
        kept = kept[delays[kept].argsort(kind="stable")]
        delays, terms = delays[kept], terms[kept]
        slack = 0 if delays.dtype == object else _ROUNDINGS / 4 * DOUBLE.eps * delays[1:]
        firsts = np.flatnonzero(np.concatenate([[True], delays[1:] - delays[:-1] > slack]))
        return cls(delays[firsts], np.add.reduceat(terms, firsts)) if len(kept) else cls(delays, terms)

    def by(self, matrix: Matrix) -> "Delayed":
        return Delayed(self.delays, self.terms @ matrix)

    def raised(self) -> "Delayed":
        """Times y."""
        return Delayed(self.delays, np.concatenate([0 * self.terms[:, :1], self.terms[:, :-1]], axis=1))

    def _heaviest(self, count: int) -> Vector:
        falling = 0.01 ** np.arange(self.terms.shape[1])
        return (abs(self.terms).sum(axis=2).astype(float) @ falling).argsort()[::-1][:count]

    def _on_grid(self, tick: float) -> Matrix:
        places = np.rint(self.delays / tick).astype(int)
        grid = np.zeros((places[-1] + 1, *self.terms.shape[1:]))
        np.add.at(grid, places, self.terms)
        return grid

    def _convolved(self, factor: "Delayed", tick: float) -> "Delayed":
        first, second = self._on_grid(tick), factor._on_grid(tick)[:, :, 0]
        terms = np.zeros((len(first) + len(second) - 1, *first.shape[1:]))
        for order in np.flatnonzero(second.any(axis=0)):
            for own, column in np.argwhere(first[:, : first.shape[1] - order].any(axis=0)):
                terms[:, own + order, column] += np.convolve(first[:, own, column], second[:, order])
        return Delayed.total([Delayed(tick * np.arange(len(terms)), terms)])

    def times(self, factor: "Delayed", pairs: int = _PAIRS) -> "Delayed":
        """The product with a series of scalars. Beyond so many `pairs` of delays, only the heavy ones are kept."""
        mine, theirs = len(self.delays), len(factor.delays)
        if mine * theirs > _PAIRS and (tick := _tick(self, factor)):
            return self._convolved(factor, tick)
        if keeps_all_pairs(self, factor) or mine * theirs <= pairs:
            left, right = np.divmod(np.arange(mine * theirs), max(theirs, 1))
        else:
            rows, columns = self._heaviest(max(1, pairs // 8 // theirs)), factor._heaviest(pairs // 8 // mine)
            kept = np.union1d(rows[:, None] * theirs + np.arange(theirs), np.arange(mine)[:, None] * theirs + columns)
            left, right = np.divmod(kept, theirs)
        first, second = self.terms[left], factor.terms[right]
        terms, orders = first * second[:, :1], self.terms.shape[1]
        for order in np.flatnonzero((factor.terms[:, 1:] != 0).any(axis=(0, 2))) + 1:
            terms[:, order:] += first[:, : orders - order] * second[:, order, None]
        return Delayed.total([Delayed(self.delays[left] + factor.delays[right], terms)])


def _tick(first: Delayed, second: Delayed) -> float:
    """The step of an affordable grid that holds all delays, as measured times have; 0 if there is none."""
    if first.delays.dtype == object:
        return 0
    delays = np.concatenate([first.delays, second.delays])
    top, gap = delays.max(), min(np.diff(part.delays).min(initial=math.inf) for part in (first, second))
    for parts in range(1, 25):
        ticks = round(min(top * parts / gap, 2 * _MAX_TICKS))
        entries = first.delays[-1] * second.delays[-1] * (ticks / top) ** 2 * first.terms.shape[2]
        if ticks > _MAX_TICKS or entries > _MAX_TICK_PAIRS:
            break
        places = delays * (ticks / top)
        if ticks and (abs(places - (whole := np.rint(places))) <= _OFF_GRID * places).all():
            # No atom may move later, or a point that is asked for at it would miss it.
            return float((delays[whole > 0] / whole[whole > 0]).min() * (1 - 2 * DOUBLE.eps))
    return 0


def keeps_all_pairs(first: Delayed, second: Delayed) -> bool:
    fewer, more = sorted((len(first.delays), len(second.delays)))
    return fewer == 1 or fewer * more <= _PAIRS or (fewer == 2 and more <= 4 * _PAIRS)


def orders_for(laws: Sequence[Time], tol: float) -> int:
    """How many powers of y are worth carrying: each gains about two digits, and multiplies the delays."""
    delays = sum(
        len(law.values) if isinstance(law, Atoms) else (law.lower > 0) + (law.upper < math.inf) for law in laws
    )
    digits = round(-math.log10(tol))
    return max(5, digits * 3 // 5 if delays == 1 else digits // 2) if delays <= 2 else max(4, digits // 3 + 2)


def has_kinks(law: Time) -> bool:
    return bool(law.lower > 0 or law.upper < math.inf)


def kink_rate(law: Time, orders: int) -> Number:
    """The least rate at which the law's terms stay moderate."""
    if isinstance(law, ParetoTime):
        return (law.shape + orders // 2) / law.unit
    width = law.upper - law.lower
    return max(1 / law.moment(1), 1 / (1000 * width) if 0 < width < math.inf and not isinstance(law, Atoms) else 0)


def edges(law: Time, rate: Number, orders: int) -> Delayed:
    """The law's atoms, and the jumps of its density and their derivatives at the ends of its support."""
    arith = law.arith
    if isinstance(law, Atoms):
        terms = arith.zeros((len(law.values), orders, 1))
        terms[:, 0, 0] = law.weights
        return Delayed(law.values, terms)
    ends = arith.array([law.lower, law.upper] if law.upper < math.inf else [law.lower])
    steps = arith.zeros((len(ends), orders - 1))  # derivative j, over rate^(j + 1)
    if isinstance(law, UniformTime):
        steps[:, 0] = arith.array([1, -1]) / (rate * (law.upper - law.lower))
    elif isinstance(law, ParetoTime):
        steps[0] = -np.cumprod(-(law.shape + arith.array(np.arange(orders - 1))) / (rate * law.unit))
    elif isinstance(law, ScipyTime):
        inward = np.array([1, -1])[: len(ends)]
        near, far = (law.pdf(ends + inward * step * law.scale()) for step in (1e-11, 1e-9))
        steps[:, 0] = np.where(abs(near - far) < 1e-3 * near, inward * near / rate, 0)
    binomials = arith.array([[math.comb(j - 1, i) if j else 0 for j in range(orders)] for i in range(orders - 1)])
    return Delayed.total([Delayed(ends, (steps @ binomials)[:, :, None])])


class Kinks:
    """The function whose transform is y / rate times a series of scalars: a `Rough` part for `InvertedTime`.

    A term yʲ after a delay a is the probability of j Poisson events between a and x. With `spread`, the function is
    averaged over those further delays, which costs a pass over them for every point. `shift` has been taken from the
    delays already, and adds to their rounding.
    """

    def __init__(
        self, series: Delayed, rate: Number, arith: Arith, spread: Atoms | None = None, shift: Number = 0
    ) -> None:
        self.delays, self.terms = series.delays, series.terms[:, :, 0]
        self.rate, self.arith, self.spread, self.shift = rate, arith, spread, shift
        self.onset = next((delay for delay in self.delays[:2] if delay > 0), 0)

    def transform(self, s: Vector) -> Vector:
        y = self.rate / (s + self.rate)
        sums = exponential_sums(self.delays, self.terms.T, s, self.arith)
        values = (sums * powers(y, len(sums), self.arith)).sum(axis=0) * y / self.rate
        if self.spread is None:
            return values
        return values * exponential_sums(self.spread.values, self.spread.weights[None], s, self.arith)[0]

    @lazy
    def _states(self) -> Matrix:
        """At each delay, all terms so far as one series that starts there; by a scan of doubling strides."""
        states, orders, stride = self.terms.copy(), self.terms.shape[1], 1
        while stride < len(states):
            passed = poisson_table(self.rate * (self.delays[stride:] - self.delays[:-stride]), orders, self.arith)
            earlier = states[:-stride].copy()
            for events in range(orders):
                states[stride:, : orders - events] += passed[:, events, None] * earlier[:, events:]
            stride *= 2
        return np.concatenate([self.arith.zeros((1, orders)), states])

    def _sum(self, states: Matrix, x: Vector) -> Vector:
        # Sums of delays are rounded, and a point that is asked for at an atom must fall after it.
        index = np.searchsorted(self.delays, x + (x + self.shift) * (_ROUNDINGS * self.arith.eps), side="right")
        since = np.maximum(x - self.delays[index - 1], self.arith.zero)
        return (states[index] * poisson_table(self.rate * since, states.shape[1], self.arith)).sum(axis=1)

    def _read(self, states: Matrix, x: Vector) -> Vector:
        if self.spread is None:
            return self._sum(states, x)
        values, weights = self.spread.values, self.spread.weights
        parts = np.array_split(x, 1 + len(x) * len(values) // _ENTRIES)
        tables = (self._sum(states, (part[:, None] - values).reshape(-1)) for part in parts if len(part))
        return np.concatenate([table.reshape(-1, len(values)) @ weights for table in tables])

    def value(self, x: Vector) -> Vector:
        return self._read(self._states, x)

    def slope(self, x: Vector) -> Vector:
        later = np.concatenate([self._states[:, 1:], 0 * self._states[:, :1]], axis=1)
        return self.rate * self._read(later - self._states, x)


def rough_parts(series: Delayed, rate: Number, arith: Arith, shift: Number = 0) -> list[Kinks]:
    """The kinks, after 0, of the tail of X - `shift`, from the series of -E exp(-sX) / (1 - y)."""
    later = series.delays > shift
    return (
        [Kinks(Delayed(series.delays[later] - shift, series.terms[later]), rate, arith, shift=shift)]
        if later.any()
        else []
    )


def jumps(parts: Sequence[Kinks]) -> list[Number]:
    return [delay for part in parts for delay in part.delays[part.terms[:, 0] != 0]]
