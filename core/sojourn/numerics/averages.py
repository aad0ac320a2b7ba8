"""Distributions that are averages of a count's own: a random number of exponential stages, and a thinned count."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Time

_CELLS = 2**18
_WIDEST = 10**7
_UNDERFLOW = 745.0
_NODES = 24
_PANEL = 2

_Values = Callable[[Vector], Vector]


def _window_mean(first: Vector, peak: Vector, ratios: Matrix, values: _Values) -> Vector:
    """By row, the mean of `values` from `first` on, under weights with these ratios that are largest at `peak`."""
    steps = np.arange(ratios.shape[1] + 1)
    rising, one = steps[:-1] < (peak - first)[:, None], ratios[0, 0] ** 0
    weights = np.concatenate([ratios[:, :1] ** 0, np.cumprod(np.where(rising, one, ratios), axis=1)], axis=1)
    weights[:, :-1] *= np.cumprod(1 / np.where(rising, ratios, one)[:, ::-1], axis=1)[:, ::-1]
    points, low = first[:, None] + steps, int(first.min())
    if first.max() - low < points.size:
        found = values(np.arange(low, first.max() + len(steps)))[points - low]
    else:
        found = values(points.reshape(-1)).reshape(points.shape)
    return (weights * found).sum(axis=1) / weights.sum(axis=1)


def _average(
    centres: Vector,
    variances: Vector,
    ratios: Callable[[Vector, Matrix], Matrix],
    values: _Values,
    arith: Arith,
    *,
    skew: float = 1,
) -> Vector:
    """Means of `values`, which lie in [0, 1], under Poisson or negative binomial laws with modes near `centres`.

    `ratios(rows, k)` is P(k + 1) / P(k). Bernstein's bound sets each window, which widens for a small result.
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
            first = np.maximum(centres[rows] - spread - 1, 0).astype(np.int64)
            width = (centres[rows] + spread - first).max() + skew * depth
            if width > _WIDEST:
                raise AccuracyError(f"this value needs a sum of {width:.3g} terms, and the limit is {_WIDEST:,}")
            table = ratios(rows, first[:, None] + np.arange(int(width)))
            found[rows] = _window_mean(first, centres[rows].astype(np.int64), table, values)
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
        self._panels: dict[tuple[_Values, int], Vector | None] = {}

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
            panels, within = np.divmod(np.sqrt(means) / _PANEL, 1)
            for panel, count in zip(*np.unique(panels, return_counts=True), strict=True):
                if count > _NODES and (series := self._panel(values, int(panel))) is not None:
                    inside = panels == panel
                    found[inside], todo[inside] = np.exp(chebyshev.chebval(2 * within[inside] - 1, series)), False
        if todo.any():
            found[todo] = self._poisson_mean(values, means[todo])
        return np.minimum(found, self.arith.one)

    def _poisson_mean(self, values: _Values, means: Vector) -> Vector:
        centres = means.astype(float)
        return _average(centres, centres, lambda rows, k: means[rows, None] / (k + 1), values, self.arith)

    def _panel(self, values: _Values, panel: int) -> Vector | None:
        """For many points: the Chebyshev series of the logarithm over a stretch of √mean, if it has converged."""
        if (values, panel) not in self._panels:
            nodes = chebyshev.chebpts1(_NODES)
            logs = np.log(np.maximum(self._poisson_mean(values, (_PANEL * (panel + (nodes + 1) / 2)) ** 2), 1e-300))
            series = logs @ chebyshev.chebvander(nodes, _NODES - 1) * np.append(1, [2] * (_NODES - 1)) / _NODES
            self._panels[values, panel] = series if logs.min() > -690 and abs(series[-3:]).max() < 1e-11 else None
        return self._panels[values, panel]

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
    def upper(self) -> Number:  # type: ignore[override]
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

        def ratios(rows: Vector, before: Matrix) -> Matrix:
            unmarked = before + 1 - marked[rows, None]
            possible = rest * self.arith.array(before + 1) / np.maximum(unmarked, 1)
            return np.where(unmarked > 0, possible, self.arith.inf)

        variances = (marked + 1) * float(rest) / share**2
        return _average(marked / share, variances, ratios, values, self.arith, skew=2 / share)

    def pmf(self, n: Vector) -> Vector:
        return self._read(self.count.pmf, n) / self.share

    def sf(self, x: Vector) -> Vector:
        return self._read(self.count.sf, x)

    def cdf(self, x: Vector) -> Vector:
        return self._read(self.count.cdf, x)
