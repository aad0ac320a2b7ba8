"""Distributions that are averages of a count's own: a random number of exponential stages, and a thinned count."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Time

_CELLS = 2**15
_WIDEST = 10**7
_UNDERFLOW = 745.0
_NODES = 24
_PANEL = 2
_POINTS = (chebyshev.chebpts1(_NODES) + 1) / 2
_TO_SERIES = chebyshev.chebvander(2 * _POINTS - 1, _NODES - 1) * np.append(1, [2] * (_NODES - 1)) / _NODES

_Values = Callable[[Vector], Vector]
_Ratio = Callable[[Matrix], tuple[Matrix, Matrix]]


def _window_mean(peaks: Vector, left: int, right: int, ratio: _Ratio, values: _Values) -> Vector:
    """By row, the mean of `values` from `left` below its peak to `right` above, under weights with this `ratio`."""
    below, above = peaks[:, None] - np.arange(1, left + 1), peaks[:, None] + np.arange(right)
    over, under = ratio(np.maximum(below, -1))
    falling = np.cumprod(under / np.where(over > 0, over, 1), axis=1)
    over, under = ratio(above)
    rising = np.cumprod(over / under, axis=1)
    low, high = int(peaks.min()) - left, int(peaks.max()) + right
    if high - low < below.size + above.size:
        line = values(np.maximum(np.arange(low, high + 1), 0))
        found = sliding_window_view(line, left + right + 1)[peaks - low - left]
    else:
        points = np.maximum(peaks[:, None] + np.arange(-left, right + 1), 0)
        found = values(points.reshape(-1)).reshape(points.shape)
    total = (falling * found[:, :left][:, ::-1]).sum(axis=1) + (rising * found[:, left + 1 :]).sum(axis=1)
    return (total + found[:, left]) / (1 + falling.sum(axis=1) + rising.sum(axis=1))


def _average(
    centres: Vector,
    variances: Vector,
    ratios: Callable[[Vector, Matrix], tuple[Matrix, Matrix]],
    values: _Values,
    arith: Arith,
    *,
    skew: float = 1,
) -> Vector:
    """Means of `values`, which lie in [0, 1], under Poisson or negative binomial laws with modes near `centres`.

    `ratios(rows, k)` is P(k + 1) / P(k) as a numerator and a denominator, which is 0 where P(k) is.
    Bernstein's bound sets each window, which widens for a small result.
    """
    if arith.rational:
        arith.exp(arith.one)  # refuses
    digits = 4 - math.log(arith.tol / 1e4)
    found, depth, todo = arith.zeros(len(centres)), digits + 8, np.argsort(centres)
    while todo.size:
        for rows in np.array_split(todo, 1 + int((np.sqrt(8 * depth * variances[todo]) + depth).sum()) // _CELLS):
            if not rows.size:
                continue
            spread = np.sqrt(2 * depth * variances[rows])
            left, right = np.minimum(spread + 1, centres[rows]).max(), spread.max() + skew * depth
            if (width := left + right) > _WIDEST:
                raise AccuracyError(f"this value needs a sum of {width:.3g} terms, and the limit is {_WIDEST:,}")
            peaks = centres[rows].astype(np.int64)
            found[rows] = _window_mean(peaks, int(left), int(right), partial(ratios, rows), values)
        todo = todo[found[todo] < math.exp(digits - depth)] if depth < _UNDERFLOW + digits else todo[:0]
        depth *= 2
    return found


def from_factorial_moments(order: int, factorial_moment: Callable[[int], Number]) -> Number:
    """A raw moment from E[X (X - 1) ... (X - j + 1)] for j = 1 to `order`, by Stirling's numbers."""
    row = [1]
    for _ in range(order):
        row = [j * same + lower for j, (same, lower) in enumerate(zip([*row, 0], [0, *row], strict=True))]
    return sum(weight * factorial_moment(j) for j, weight in enumerate(row) if j)


def _product_moment(count: Count, order: int, step: int) -> Number:
    """E[X (X + step) (X + 2 step) ...], with `order` factors."""
    row = [1]
    for factor in range(order):
        row = [factor * step * same + lower for same, lower in zip([*row, 0], [0, *row], strict=True)]
    return sum(weight * count.moment(j) for j, weight in enumerate(row) if j)


class StagedTime(Time):
    """The sum of a random number of `stages`, each exponential with this `rate`: any uniformized chain's time."""

    def __init__(self, stages: Count, rate: Number) -> None:
        self.stages, self.rate, self.arith = stages, rate, stages.arith
        self._panels: dict[tuple[_Values, int], Vector] = {}

    def moment(self, order: int) -> Number:
        return _product_moment(self.stages, order, 1) / self.rate**order

    def variance(self) -> Number:
        return (self.stages.variance() + self.stages.moment(1)) / self.rate**2

    def scale(self) -> Number:
        return super().scale() / (self.stages.sf(np.array([0]))[0] or 1)

    def _mean_of(self, values: _Values, x: Vector) -> Vector:
        with np.errstate(over="ignore"):
            means, reach = x * self.rate, 4096
        while 4 * reach < means.max() and self.stages.sf(np.array([reach]))[0] > 1e-320:
            reach *= 2
        means = np.minimum(means, 4 * reach * self.arith.one)  # beyond, every stage has ended
        found, todo = self.arith.zeros(len(x)), np.ones(len(x), dtype=bool)
        if self.arith.native and len(x) > _NODES:
            found = self._interpolated(values, means)
            todo = np.isnan(found)
        if todo.any():
            found[todo] = self._poisson_mean(values, means[todo])
        return np.minimum(found, self.arith.one)

    def _poisson_mean(self, values: _Values, means: Vector) -> Vector:
        centres = means.astype(float)
        return _average(centres, centres, lambda rows, k: (means[rows, None], k + 1), values, self.arith)

    def _interpolated(self, values: _Values, means: Vector) -> Vector:
        """For many points: Chebyshev series of the logarithm over stretches of √mean. NaN where there is none."""
        places = np.sqrt(means) / _PANEL
        panels, which, counts = np.unique(places.astype(np.int64), return_inverse=True, return_counts=True)
        if new := [panel for panel in panels[counts > _NODES // 2].tolist() if (values, panel) not in self._panels]:
            nodes = (_PANEL * (np.array(new)[:, None] + _POINTS)) ** 2
            logs = np.log(np.maximum(self._poisson_mean(values, nodes.reshape(-1)), 1e-300)).reshape(nodes.shape)
            series = logs @ _TO_SERIES
            series[(logs.min(axis=1) <= -690) | (abs(series[:, -3:]).max(axis=1) >= 1e-11)] = np.nan
            self._panels.update(((values, panel), row) for panel, row in zip(new, series, strict=True))
        unknown = np.full(_NODES, np.nan)
        table = np.array([self._panels.get((values, panel), unknown) for panel in panels.tolist()])
        return np.exp(chebyshev.chebval(2 * (places - panels[which]) - 1, table.T[:, which], tensor=False))

    def _read(self, values: _Values, x: Vector) -> Vector:
        if x.all():
            return self._mean_of(values, x)
        found = np.repeat(values(np.array([0])), len(x))
        if x.any():
            found[x > 0] = self._mean_of(values, x[x > 0])
        return found

    def sf(self, x: Vector) -> Vector:
        return self._read(self.stages.sf, x)

    def cdf(self, x: Vector) -> Vector:
        return self._read(self.stages.cdf, x)

    def pdf(self, x: Vector) -> Vector:
        return self.rate * self._read(self._is_last, x)

    def _is_last(self, ended: Vector) -> Vector:
        return self.stages.pmf(ended + 1)


class Thinned(Count):
    """How many of a count's jobs are marked, each independently with probability `share`.

    Job j + 1 of the marked ones stands at a negative binomial place, which the count must reach.
    """

    def __init__(self, count: Count, share: Number) -> None:
        self.count, self.share, self.arith = count, share, count.arith

    @property
    def upper(self) -> Number:
        return self.count.upper

    def moment(self, order: int) -> Number:
        return from_factorial_moments(order, lambda j: self.share**j * _product_moment(self.count, j, -1))

    def variance(self) -> Number:
        return self.share**2 * self.count.variance() + self.share * (1 - self.share) * self.count.moment(1)

    def _read(self, values: _Values, marked: Vector) -> Vector:
        """The mean of `values` at the number of jobs before marked job `marked` + 1."""
        share, rest = float(self.share), 1 - self.share
        reach = 4096
        while 8 * reach < marked.max() and self.count.sf(np.array([reach]))[0] > 1e-320:
            reach *= 2
        marked = np.minimum(marked, 8 * reach)

        def ratios(rows: Vector, before: Matrix) -> tuple[Matrix, Matrix]:
            unmarked = before + 1 - marked[rows, None]
            return np.where(unmarked > 0, rest * self.arith.array(before + 1), self.arith.one), np.maximum(unmarked, 0)

        variances = (marked + 1) * float(rest) / share**2
        return _average(marked / share, variances, ratios, values, self.arith, skew=2 / share)

    def pmf(self, n: Vector) -> Vector:
        return self._read(self.count.pmf, n) / self.share

    def sf(self, x: Vector) -> Vector:
        return self._read(self.count.sf, x)

    def cdf(self, x: Vector) -> Vector:
        return self._read(self.count.cdf, x)
