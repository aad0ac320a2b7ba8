"""The far levels of an orbit that nobody abandons, at a cost that hardly depends on the load.

The law of the state within level n, and the ratio of its mass to that of the next, are smooth functions of 1 / n.
Both forget a cut within a few levels, however heavy the load. So a short stretch of elimination gives them at any one
level, and a polynomial through a dozen such levels gives them at all.
"""

import math
from collections.abc import Iterator

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Table
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import scaled_products
from sojourn_retrial.orbit import Orbit

_CHUNK = 8192
_FARTHEST = 10**9


class Fit:
    """`head` holds the levels up to `start` in proportion. Beyond, `series` gives (law of the state, ratio).

    `error` bounds the error of either, as measured at levels that the polynomial was not fitted to.
    """

    def __init__(self, orbit: Orbit, start: int, margin: int, count: int) -> None:
        self.arith, self.start, self.count = orbit.arith, start, count
        # Singularities lie at levels from -`reach` to 0, and this offset keeps both ends equally far away.
        self.offset = math.isqrt(start * (start + _reach(orbit))) - start
        solved = orbit.stretch(0, 2 * start + margin + 1)
        self.head = solved[: start + 1]
        shares = (1 + np.cos(np.pi * np.arange(2 * count - 1) / (2 * count - 2))) / 2
        levels = np.rint((start + self.offset) / np.maximum(shares, start / _FARTHEST)).astype(np.int64) - self.offset

        def readings(at: Vector) -> Matrix:
            near = [_reading(solved, level) for level in at if level <= 2 * start]
            return np.array(near + [_sample(orbit, int(level), margin) for level in at[len(near) :]])

        self.series = self.arith.solve(self.powers(levels[::2], count).T, readings(levels[::2]))
        checked = levels[[1, 3, count | 1, -2]]
        self.error = float(abs(self.powers(checked, count).T @ self.series - readings(checked)).max())

    def powers(self, levels: Vector, count: int) -> Matrix:
        powers = self.arith.ones((count, len(levels)))
        x = (self.start + self.offset) / self.arith.array(levels + self.offset)
        for degree in range(1, count):
            np.multiply(powers[degree - 1], x, out=powers[degree])
        return powers

    def chunks(self, top: int) -> Iterator[tuple[slice, Matrix]]:
        """The levels from `start` to `top` with the `powers` that matter there, in pieces that fit a cache."""
        sizes = abs(self.series).max(axis=1).astype(float)
        for first in range(self.start, top + 1, _CHUNK):
            last = min(first + _CHUNK, top + 1)
            terms = sizes * ((self.start + self.offset) / (first + self.offset)) ** np.arange(self.count)
            count = 1 + int(np.flatnonzero(terms > self.arith.eps / 16)[-1])
            yield slice(first, last), self.powers(np.arange(first, last), count)


def _reach(orbit: Orbit) -> int:
    """The size of orbit whose retrials are as frequent as the events inside the station."""
    return int(orbit.blocks.completions(0).max() / orbit.blocks.rate)


def _reading(vectors: Matrix, index: int) -> Vector:
    return np.append(vectors[index], vectors[index + 1].sum()) / vectors[index].sum()


def _sample(orbit: Orbit, level: int, margin: int) -> Vector:
    return _reading(orbit.stretch(level - margin, level + margin + 1), margin)


def _margin(orbit: Orbit, level: int, margin: int, most: int, noise: float) -> int:
    """A distance, from `margin` on, at which this level has forgotten a cut; or one beyond `most`."""
    before = _sample(orbit, level, margin)
    while (margin := margin + (margin + 1) // 2) <= most:
        if abs(before - (before := _sample(orbit, level, margin))).max() <= noise:
            break
    return margin


def fit_far_levels(orbit: Orbit, budget: int) -> Fit | None:
    """None unless it reaches the rounding error with fewer than about `budget` levels eliminated."""
    arith, reach = orbit.arith, _reach(orbit)
    noise = 128 * arith.eps if arith.native else arith.tol / 1e10
    count = (13 if reach < 40 else 19) if arith.native else arith.digits + 10
    most = budget // (3 * count)
    margin = _margin(orbit, _FARTHEST, 2 * len(orbit.ups), most, noise)
    start = max(count**2 // 2, reach, margin)
    while 4 * start + 2 * count * margin < budget and margin <= most:
        with np.errstate(invalid="ignore", divide="ignore"):  # levels before the peak may have underflowed
            needed = _margin(orbit, 2 * start, 2 * margin // 3, min(most, start), noise)
            if needed <= min(most, start) and (fit := Fit(orbit, start, max(margin, needed), count)).error <= noise:
                return fit
        start *= 2
    return None


class _LongTable(Table):
    """It keeps its moments, which the search for a cut reads again and again."""

    def __init__(self, probabilities: Vector, arith: Arith) -> None:
        super().__init__(probabilities, arith)
        self._points = self._values()
        self._moments: dict[int, Number] = {}

    def moment(self, order: int) -> Number:
        if order not in self._moments:
            self._moments[order] = self.probabilities @ self._points**order
        return self._moments[order]


class FarLevels:
    """The levels up to `top`. It holds one number for each, however many states a level has."""

    def __init__(self, fit: Fit, top: int) -> None:
        self.fit, self.top, arith = fit, top, fit.arith
        ratios = np.concatenate([fit.series[: len(powers), -1] @ powers for _, powers in fit.chunks(top - 1)])
        far, near = scaled_products(ratios, arith), fit.head[:-1].sum(axis=1)
        scale = far[0] / fit.head[-1].sum()
        total = far.sum() + scale * near.sum()
        self.head, self._masses = fit.head[:-1] * (scale / total), np.concatenate([near * scale, far]) / total

    def masses(self) -> Vector:
        return self._masses

    @lazy
    def phase(self) -> Vector:
        """The probabilities of the states, whatever the orbit."""
        series, chunks = self.fit.series[:, :-1], self.fit.chunks(self.top)
        far = sum(powers @ self._masses[part] @ series[: len(powers)] for part, powers in chunks)
        return self.head.sum(axis=0) + np.maximum(far, self.fit.arith.zero)

    def plus(self, added: Vector) -> Table:
        """The law of the level plus `added[state]`."""
        arith, amounts = self.fit.arith, np.unique(added)
        if not amounts.any():
            return _LongTable(self._masses, arith)
        groups = arith.array((added == amounts[:, None]).astype(int))
        table, series = arith.zeros(self.top + 1 + int(amounts[-1])), groups @ self.fit.series[:, :-1].T
        for more, masses in zip(amounts, groups @ self.head.T, strict=True):
            table[more : more + len(masses)] += masses
        for part, powers in self.fit.chunks(self.top):
            for more, masses in zip(amounts, series[:, : len(powers)] @ powers * self._masses[part], strict=True):
                table[part.start + more : part.stop + more] += masses
        return _LongTable(np.maximum(table, arith.zero, out=table), arith)
