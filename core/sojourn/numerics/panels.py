"""Gauss panels for a law of which only the density and the quantiles can be called, in double precision."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.quadrature import MAX_NODES, Rule, with_far_mean

_POINTS, _WEIGHTS = legendre.leggauss(16)
_LEGENDRE = legendre.legvander(_POINTS, 15)[:, -3:]
_MAX_PANELS = 20_000


def _pdf(law: Time, x: Vector) -> Vector:
    with np.errstate(all="ignore"):  # far out, scipy's formulas overflow on their way to 0
        return np.nan_to_num(law.pdf(x), nan=0, posinf=0)


def _gauss(law: Time, left: Vector, right: Vector) -> tuple[Matrix, Matrix]:
    half = (right - left)[:, None] / 2
    nodes = left[:, None] + half * (1 + _POINTS)
    return nodes, half * _WEIGHTS * _pdf(law, nodes.reshape(-1)).reshape(nodes.shape)


def _bulk(law: Time) -> Vector:
    below = np.array([1e-6, 0.01, 0.2, 0.5, 0.8, 0.99, 1 - 1e-4, 1 - 1e-8])
    return law.quantile(below, 1 - below)


@lru_cache(maxsize=16)
def far_hazard(law: Time) -> float:
    """Most of the mean rate at which the density falls until it underflows; 0 for a heavy tail."""
    bulk = _bulk(law)
    x = bulk[-1] * 1.2 ** np.arange(60)
    heights = _pdf(law, x) * bulk[3]
    last = max(int(np.logical_and.accumulate(heights > 1e-280).sum()) - 1, 0)
    rate = -0.8 * math.log(max(heights[last], 1e-280)) / x[last]
    return rate if rate * bulk[3] > 1e-2 and last < len(x) - 1 else 0.0


@lru_cache(maxsize=16)
def _panels(law: Time) -> tuple[Vector, Vector, Vector]:
    """Ends of panels on which the density is a polynomial to rounding, and a mask of those where it never was."""
    bulk = _bulk(law)
    far = [law.upper] if law.upper < math.inf else bulk[-1] * 2.0 ** np.arange(1, 120)
    edges = np.unique(np.concatenate([[law.lower], bulk, far]))
    left, right, done = edges[:-1], edges[1:], []
    while len(left):
        weights = _gauss(law, left, right)[1]
        roughness = abs(weights @ _LEGENDRE).max(axis=1)
        is_smooth = roughness <= np.maximum(1e-11 * weights.sum(axis=1), np.where(left < bulk[-1], 1e-16, 1e-100))
        is_point = right - left <= 1e-12 * np.maximum(right, 1e-12 * bulk[3])
        settled = is_smooth | is_point
        done.append((left[settled], right[settled], ~is_smooth[settled]))
        left, right = left[~settled], right[~settled]
        if len(left) > _MAX_PANELS:
            raise AccuracyError("the density of this law is too rough to integrate against")
        middle = (left + right) / 2
        left, right = np.concatenate([left, middle]), np.concatenate([middle, right])
    left, right, singular = (np.concatenate(column) for column in zip(*done, strict=True))
    order = left.argsort()
    return left[order], right[order], singular[order]


def _reaching(law: Time, depth: float, growth: float) -> tuple[Vector, Vector, Rule, bool]:
    """The smooth panels that matter to exp(growth · x), the others as atoms, and whether that is all of them."""
    left, right, singular = _panels(law)
    nodes, weights = _gauss(law, left, right)
    with np.errstate(divide="ignore"):  # node by node, since a far panel has all its mass at its left end
        size = np.logaddexp.reduce(np.log(weights) + growth * nodes, axis=1) + np.log(right / law.scale())
    kept = np.arange(len(left)) <= np.flatnonzero(singular | (size > -depth))[-1]
    atoms = Rule((left + right)[singular] / 2, law.cdf(right[singular]) - law.cdf(left[singular]))
    return left[kept & ~singular], right[kept & ~singular], atoms, bool(kept.all())


def _split(law: Time, left: Vector, right: Vector, widest: Callable[[Vector], Any], atoms: Rule) -> Rule:
    while (wide := right - left > widest(left)).any():
        if 16 * len(left) > MAX_NODES:
            raise AccuracyError("integrating against this law would take too many nodes")
        middle = (left[wide] + right[wide]) / 2
        left, right = np.sort(np.concatenate([left, middle])), np.sort(np.concatenate([right, middle]))
    nodes, weights = (np.append(*pair) for pair in zip(_gauss(law, left, right), atoms, strict=True))
    order = np.flatnonzero(weights)[nodes[weights != 0].argsort()]
    return Rule(nodes[order], weights[order])


def panel_rule(law: Time, depth: float, widest: Callable[[Vector], Vector], growth: float = 0) -> Rule:
    """A rule for exp(growth · x) down to exp(-depth), with no panel that starts at x wider than `widest(x)`."""
    left, right, atoms, is_whole = _reaching(law, depth, growth)
    nodes, weights = _split(law, left, right, widest, atoms)
    if abs(weights.sum() - 1) > 1e-10:
        raise AccuracyError(f"the density of this law integrates to {weights.sum():.12g}")
    rule = Rule(nodes, weights / weights.sum())
    return with_far_mean(rule, law.moment(1), DOUBLE) if is_whole and law.upper == math.inf else rule


def by_parts(law: Time, slowest: float, fastest: float, growth: float) -> tuple[Rule, Vector, Matrix]:
    """For |s| between two rates: a rule for the narrow panels, and the ends of the others with weights by power.

    Where exp(-sx) turns many times within a panel, its polynomial is integrated by parts: row k of the weights goes
    with (slowest / s)^(k + 1).
    """
    left, right, atoms, _ = _reaching(law, 40, growth)
    wide = (right - left) * slowest > 80
    rule = _split(law, left[~wide], right[~wide], lambda _: 14 / fastest, atoms)
    left, right = left[wide], right[wide]
    values = _gauss(law, left, right)[1] / ((right - left) / 2)[:, None]
    coefficients = (values @ legendre.legvander(_POINTS, 15) * (np.arange(16) + 0.5)).T
    derivatives = [legendre.legval([-1, 1], legendre.legder(coefficients, k)) for k in range(16)]
    scales = (2 / (slowest * (right - left))) ** np.arange(16)[:, None] / slowest
    weights = (np.array(derivatives) * scales[:, :, None] * [1, -1]).reshape(16, -1)
    return rule, np.array([left, right]).T.reshape(-1), weights
