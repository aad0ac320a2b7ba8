"""Quantiles of any distribution by bracketing, all targets in each call of its tail."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Vector

if TYPE_CHECKING:
    from sojourn.numerics.distributions import Count, Time, Variable

_MAX_STEPS = 2000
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


def time_quantiles(time: Time, below: Vector, above: Vector) -> Vector:
    found = time.arith.zeros(len(below))
    left = below < _SMALL
    for side, goal, from_left in ((left, below, True), (~left, -above, False)):
        if side.any():
            found[side] = _one_side(time, goal[side], from_left)
    return found


def _one_side(time: Time, goal: Vector, from_left: bool) -> Vector:
    arith = time.arith
    width = arith.number(precision(arith))

    def cover(x: Vector) -> Vector:
        return time.cdf(x) if from_left else -time.sf(x)

    start = arith.number(time.lower)
    points = [start, start + time.scale()]
    values = list(cover(arith.array(points)))
    while values[-1] < goal.max():
        if len(points) > _MAX_STEPS or points[-1] > 1e300:
            raise AccuracyError("the quantile lies beyond the range of the arithmetic")
        points.append(start + (points[-1] - start) * 2 ** (1 + len(points) // 8))
        values.extend(cover(arith.array(points[-1:])))
    extra = [point for atom in time.atoms() if start < atom <= points[-1] for point in (atom * (1 - width), atom)]
    if len(goal) > 16:
        extra.extend(start + (points[-1] - start) * arith.array(np.arange(1, 64)) / 64)
    if extra:
        values.extend(cover(arith.array(extra)))
    grid, first = np.unique(arith.array(points + extra), return_index=True)
    heights = np.maximum.accumulate(arith.array(values)[first])
    upper = np.searchsorted(heights, goal - abs(goal) * (4 * arith.eps))
    lower = np.maximum(upper - 1, 0)

    def gap(height: Vector, target: Vector) -> Vector:
        """Nearly linear in x for an exponential tail, and finite where the tail is 0."""
        ratio = arith.log(np.maximum(height / target, arith.number(1e-30)))
        return ratio if from_left else -ratio

    low, high = grid[lower], grid[upper]
    short, over = gap(heights[lower], goal), gap(heights[upper], goal)
    moved_high = np.zeros(len(goal), dtype=bool)
    for step in range(_MAX_STEPS):
        todo = np.flatnonzero(high - low > 2 * width * high)
        if not todo.size:
            return high
        a, b, fa, fb = low[todo], high[todo], short[todo], over[todo]
        # False position with the Anderson-Björck weight; every fourth step halves, whatever the shape.
        share = arith.one / 2 if step % 4 == 3 else fa / np.minimum(fa - fb, -width * width)
        x = np.minimum(np.maximum(a + (b - a) * share, a + width * b), b - width * b)
        fx = gap(cover(x), goal[todo])
        reached = fx >= 0
        replaced = np.where(reached, fb, fa)
        weight = 1 - fx / np.where(replaced == 0, arith.one, replaced)
        weight = np.where((reached == moved_high[todo]) & (step > 0), np.where(weight > 0, weight, arith.one / 2), 1)
        low[todo], high[todo] = np.where(reached, a, x), np.where(reached, x, b)
        short[todo], over[todo] = np.where(reached, fa * weight, fx), np.where(reached, fx, fb * weight)
        moved_high[todo] = reached
    raise AccuracyError("the search for a quantile did not settle")
