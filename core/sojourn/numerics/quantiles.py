"""Quantiles of any distribution by bracketing, all targets in each call of its tail."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Number, Vector

if TYPE_CHECKING:
    from sojourn.numerics.distributions import Count, Time, Variable

_MAX_STEPS = 2000
_CELLS = 64
_SMALL = 1e-3  # below this a probability is read from the cdf, whose digits 1 - sf would lose


def precision(arith: Arith) -> float:
    """The relative width to which a quantile is narrowed."""
    if arith.rational:
        arith.exp(arith.one)  # refuses
    return arith.tol / 1000


def _cover(variable: Variable, x: Vector, left: Vector) -> Vector:
    """The cdf where `left` is set and minus the tail elsewhere; either rises with x."""
    values = variable.arith.zeros(len(x))
    if left.any():
        values[left] = variable.cdf(x[left])
    if not left.all():
        values[~left] = -variable.sf(x[~left])
    return values


def count_quantiles(count: Count, below: Vector, above: Vector) -> Vector:
    left = below < _SMALL
    goal = np.where(left, below, -above)
    if not count.arith.rational:
        goal = goal - abs(goal) * (64 * count.arith.eps)  # a step of exactly q counts as reaching q
    low = np.full(len(goal), int(count.lower) - 1)
    reach = int(count.lower) + 16
    while reach < count.upper and count.sf(np.array([reach]))[0] > above.min():
        reach *= 2
        if reach > 2**61:
            raise AccuracyError("the quantile lies beyond 2e18")
    high = np.full(len(goal), int(min(reach, count.upper)))
    while (todo := np.flatnonzero(high - low > 1)).size:
        middle = (low[todo] + high[todo]) // 2
        keys, where = np.unique(2 * middle + left[todo], return_inverse=True)
        reached = _cover(count, keys // 2, keys % 2 == 1)[where] >= goal[todo]
        high[todo[reached]], low[todo[~reached]] = middle[reached], middle[~reached]
    return high


def time_quantiles(time: Time, below: Vector, above: Vector, *, scale: Number | None = None) -> Vector:
    """The search starts from `scale`, by default the time's own."""
    found = time.arith.zeros(len(below))
    left = below < _SMALL
    for side, goal, from_left in ((left, below, True), (~left, -above, False)):
        if side.any():
            found[side] = _Search(time, goal[side], from_left).run(time.scale() if scale is None else scale)
    return found


class _Search:
    """Goals for the cdf or, unless `from_left`, for minus the tail. All goals share the points tried at first."""

    def __init__(self, time: Time, goal: Vector, from_left: bool) -> None:
        self.time, self.goal, self.from_left, self.arith = time, goal, from_left, time.arith
        self.width = self.arith.number(precision(self.arith))
        self.points = self.values = self.arith.zeros(0)

    def _cover(self, x: Vector) -> Vector:
        return self.time.cdf(x) if self.from_left else -self.time.sf(x)

    def _gap(self, height: Vector, target: Vector) -> Vector:
        """Nearly linear in x for an exponential tail, and finite where the tail is 0."""
        ratio = self.arith.log(np.maximum(height / target, self.arith.number(1e-30)))
        return ratio if self.from_left else -ratio

    def _try(self, x: Vector) -> None:
        self.points, self.values = np.concatenate([self.points, x]), np.concatenate([self.values, self._cover(x)])

    def _brackets(self) -> tuple[Vector, Vector, Vector, Vector]:
        """The nearest points tried on either side of each goal, and their gaps."""
        grid, first = np.unique(self.points, return_index=True)
        heights, goal = np.maximum.accumulate(self.values[first]), self.goal
        upper = np.searchsorted(heights, goal - abs(goal) * (4 * self.arith.eps))
        lower = np.maximum(upper - 1, 0)
        return grid[lower], grid[upper], self._gap(heights[lower], goal), self._gap(heights[upper], goal)

    def _survey(self, scale: Number) -> None:
        arith, start = self.arith, self.arith.number(self.time.lower)
        self._try(arith.array([start, start + scale]))
        while self.values[-1] < self.goal.max():
            if len(self.points) > _MAX_STEPS or self.points[-1] > 1e300:
                raise AccuracyError("the quantile lies beyond the range of the arithmetic")
            self._try(start + (self.points[-1:] - start) * 2 ** (1 + len(self.points) // 8))
        if len(self.goal) > 16:
            self._try(start + (self.points[-1] - start) * arith.array(np.arange(1, _CELLS)) / _CELLS)
        if len(atoms := arith.array(self.time.atoms())):
            low, high = map(np.sort, self._brackets()[:2])
            if len(atoms := atoms[np.searchsorted(low, atoms) > np.searchsorted(high, atoms)]):
                self._try(np.concatenate([atoms * (1 - self.width), atoms]))
        if len(self.goal) > _CELLS:  # guesses at some goals make a grid that is fine wherever the goals are
            low, high, short, over = (part[::4] for part in self._brackets())
            self._try(np.clip(low + (high - low) * self._share(short, over), low, high))

    def _share(self, short: Vector, over: Vector) -> Vector:
        return short / np.minimum(short - over, -self.width * self.width)

    def run(self, scale: Number) -> Vector:
        """False position with the Anderson-Björck weight. If that drags on, every fourth step halves."""
        self._survey(scale)
        arith, width, goal = self.arith, self.width, self.goal
        low, high, short, over = self._brackets()
        found, todo, moved_high = high.copy(), np.arange(len(goal)), np.zeros(len(goal), dtype=bool)
        for step in range(_MAX_STEPS):
            if not (is_open := high - low > 2 * width * high).all():
                found[todo] = high
                if not is_open.any():
                    return found
                state = todo, goal, low, high, short, over, moved_high
                todo, goal, low, high, short, over, moved_high = (part[is_open] for part in state)
            share = arith.one / 2 if step > 4 and step % 4 == 3 else self._share(short, over)
            x = np.minimum(np.maximum(low + (high - low) * share, low + width * high), high - width * high)
            gap = self._gap(self._cover(x), goal)
            reached = gap >= 0
            replaced = np.where(reached, over, short)
            weight = 1 - gap / np.where(replaced == 0, arith.one, replaced)
            weight = np.where((reached == moved_high) | (step == 0), np.where(weight > 0, weight, arith.one / 2), 1)
            low, high = np.where(reached, low, x), np.where(reached, x, high)
            short, over = np.where(reached, short * weight, gap), np.where(reached, gap, over * weight)
            moved_high = reached
        raise AccuracyError("the search for a quantile did not settle")
