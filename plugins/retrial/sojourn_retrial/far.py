"""The far levels of an orbit that nobody abandons, at a cost that hardly depends on the load.

The law of the state within level n, and the ratio of its mass to that of the next, are smooth functions of 1 / n.
Both forget a cut within a few levels, however heavy the load. So a short stretch of elimination gives them at any one
level, and a polynomial through a dozen such levels gives them at all.
"""

import math

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.powers import powers
from sojourn_retrial.orbit import Orbit

_FARTHEST = 10**9
_DENSE_STACKS = 8  # states; in a stack the band pays sooner than alone


class Fit:
    """`head` holds the levels up to `start` in proportion. Beyond, `states` and `masses` are series in `powers`.

    `error` bounds the error of a state or of a ratio of masses, as measured at levels that were not fitted to.
    """

    def __init__(self, orbit: Orbit, start: int, count: int, stretches: "_Stretches") -> None:
        self.arith, self.start, self.count = orbit.arith, start, count
        # Singularities lie at levels from -`reach` to 0, and this offset keeps both ends equally far away.
        self.offset = math.isqrt(start * (start + _reach(orbit))) - start
        shares = (1 + np.cos(np.pi * np.arange(2 * count - 1) / (2 * count - 2))) / 2
        levels = np.rint((start + self.offset) / np.maximum(shares, start / _FARTHEST)).astype(np.int64) - self.offset
        levels = np.concatenate([levels[::2], levels[[1, 3, count | 1, -2]]])
        is_far, self.error = levels > 2 * start, math.inf
        if (far := stretches.settled(levels[is_far], 2 * start)) is None:
            return
        solved = orbit.from_empty(2 * start + stretches.margin + 1)
        self.head = solved[: start + 1]
        readings = self.arith.zeros((len(levels), far.shape[1]))
        readings[is_far], readings[~is_far] = far, _readings(solved[levels[~is_far, None] + np.arange(2)])
        if not (readings[:, -1] > 0).all():  # levels before the peak have underflowed
            return
        points = self.arith.array(levels)
        self.states, state_error = self._through(self.powers(points), readings[:, :-1])
        self.masses, mass_error = self._through(self._steps(points), self.arith.log(readings[:, -1]))
        self.error = max(state_error, mass_error)

    def _through(self, basis: Matrix, values: Matrix) -> tuple[Matrix, float]:
        """The series through the first points, and its error at the others."""
        series = self.arith.solve(basis.T[: self.count], values[: self.count])
        return series, float(abs(basis.T[self.count :] @ series - values[self.count :]).max())

    def powers(self, levels: Vector) -> Matrix:
        return powers((self.start + self.offset) / (levels + self.offset), self.count, self.arith)

    def _steps(self, levels: Vector) -> Matrix:
        """What each term of `log_masses` gains from these levels to the next."""
        arith, growth = self.arith, self.arith.log1p(1 / (levels + self.offset))
        falls = self.powers(levels)[1:-1] * arith.expm1(-np.arange(1, self.count - 1)[:, None] * growth)
        return np.concatenate([arith.ones((1, len(levels))), (self.start + self.offset) * np.array([growth, *falls])])

    def log_masses(self, levels: Vector, powers: Matrix) -> Vector:
        """Of levels that need not be whole, over the mass at `start`: a line, a logarithm and a polynomial."""
        bend = self.masses[2:] @ powers[1:-1] - self.masses[2:].sum() - self.masses[1] * self.arith.log(powers[1])
        return self.masses[0] * (levels - self.start) + (self.start + self.offset) * bend


def _reach(orbit: Orbit) -> int:
    """The size of orbit whose retrials are as frequent as the events inside the station."""
    return int(orbit.blocks.completions(0).max() / orbit.blocks.rate)


def _readings(pairs: Matrix) -> Matrix:
    """From a level and the next, the law of the state and the ratio of the masses."""
    masses = pairs.sum(axis=2)
    return np.concatenate([pairs[:, 0], masses[:, 1:]], axis=1) / masses[:, :1]


class _Stretches:
    """`margin` is the distance from a level to the cuts on either side. It grows until they leave only `noise`."""

    def __init__(self, orbit: Orbit, most: int, noise: float) -> None:
        self.orbit = orbit if orbit.inner else Orbit(orbit.blocks, dense_states=_DENSE_STACKS)
        self.most, self.noise, self.margin = most, noise, 8 * len(orbit.ups)
        self._last, self._is_near = (0, 0.0), False

    def _tried(self, levels: Vector, nearest: int) -> Matrix | None:
        """Both ends of the range are read twice more, with one cut and then the other moved closer."""
        margin, closer = self.margin, len(self.orbit.ups) + self.margin // 12
        below = margin + np.append(0 * levels, [-closer, closer] * 2)
        found = _readings(self.orbit.near(np.append(levels, [nearest] * 2 + [_FARTHEST] * 2), below, 2 * margin + 1))
        if (error := float(abs(found[-4::2] - found[-3::2]).max())) <= self.noise:
            return found[:-4]
        (before, last), self._last = self._last, (margin, math.log(error))
        fall = (last - math.log(error)) / (margin - before)  # a cut is forgotten at a geometric rate
        more = math.log(10 * error / self.noise) / fall if fall > 0 else math.inf
        self.margin += math.ceil(min(max(more, margin / 8), 2 * margin))
        return None

    def settled(self, levels: Vector, nearest: int) -> Matrix | None:
        """The readings at levels beyond `nearest`; None if they need too wide a margin.

        Until the margin is near enough, only the ends are read.
        """
        while self.margin <= min(self.most, nearest // 2):
            found = self._tried(levels if self._is_near else levels[:0], nearest)
            if found is not None and self._is_near:
                return found
            self._is_near |= found is not None or self._last[1] < math.log(self.noise) / 3
        return None


def fit_far_levels(orbit: Orbit, budget: int) -> Fit | None:
    """None unless it reaches the rounding error with fewer than about `budget` levels eliminated."""
    arith, reach = orbit.arith, _reach(orbit)
    noise = 128 * arith.eps if arith.native else arith.tol / 1e10
    count = (13 if reach < 40 else 19) if arith.native else arith.digits + 10
    stretches, start = _Stretches(orbit, budget // (3 * count), noise), max(count**2 // 2, reach)
    while 4 * start + 2 * count * stretches.margin < budget and stretches.margin <= stretches.most:
        with np.errstate(invalid="ignore", divide="ignore"):  # levels before the peak may have underflowed
            if (fit := Fit(orbit, start, count, stretches)).error <= noise:
                return fit
        start = max(2 * start if fit.error < math.inf else start + start // 4, stretches.margin)
    return None
