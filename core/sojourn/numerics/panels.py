"""Gauss panels for a law of which only the density and the quantiles can be called, in double precision."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.quadrature import MAX_NODES, Rule, with_far_mean

_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_LEGENDRE = np.polynomial.legendre.legvander(_POINTS, 15)[:, -3:]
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
    """Most of the rate at which the density falls far out, if that rate does not dwindle; else 0."""
    x = _bulk(law)[-1] * np.array([1, 1.5, 2.25, 3.375])
    hazards = -np.diff(np.log(np.maximum(_pdf(law, x), 1e-300))) / np.diff(x)
    return 0.7 * float(hazards[0]) if hazards[2] > 0.97 * hazards[0] or _pdf(law, x[-1:])[0] < 1e-290 else 0.0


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


def panel_rule(law: Time, depth: float, widest: Callable[[Vector], Vector], growth: float = 0) -> Rule:
    """A rule for exp(growth · x) down to exp(-depth), with no panel that starts at x wider than `widest(x)`."""
    left, right, singular = _panels(law)
    with np.errstate(divide="ignore"):
        size = np.log(_gauss(law, left, right)[1].sum(axis=1) * right / law.scale()) + growth * right
    kept = np.arange(len(left)) <= np.flatnonzero(singular | (size > -depth))[-1]
    points = left[singular], right[singular]
    left, right = left[kept & ~singular], right[kept & ~singular]
    while (wide := right - left > widest(left)).any():
        if 16 * len(left) > MAX_NODES:
            raise AccuracyError("integrating against this law would take too many nodes")
        middle = (left[wide] + right[wide]) / 2
        left, right = np.sort(np.concatenate([left, middle])), np.sort(np.concatenate([right, middle]))
    nodes, weights = _gauss(law, left, right)
    nodes = np.append(nodes, (points[0] + points[1]) / 2)
    weights = np.append(weights, law.cdf(points[1]) - law.cdf(points[0]))
    if abs(weights.sum() - 1) > 1e-10:
        raise AccuracyError(f"the density of this law integrates to {weights.sum():.12g}")
    order = nodes.argsort()
    rule = Rule(nodes[order], weights[order] / weights.sum())
    return with_far_mean(rule, law.moment(1), DOUBLE) if kept.all() and law.upper == math.inf else rule
