"""Quadrature rules against a law, to the working precision: E f(X) = Σ weights · f(nodes).

A density is sampled evenly in the logarithm of X - lower, where it is analytic and the trapezoid rule converges
geometrically. A `scipy.stats` law, of which nothing is known, gets adaptive Gauss panels.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.general import GammaTime, LognormalTime, ParetoTime, UniformTime, WeibullTime
from sojourn.numerics.matrix_exponential import MatrixExponentialTime

MAX_NODES = 2_000_000
UNDERFLOW = 690
"""exp(-UNDERFLOW) is about the smallest double."""


class Rule(NamedTuple):
    """Nodes in rising order, and their weights."""

    nodes: Vector
    weights: Vector


class Profile(NamedTuple):
    """The law of v, where X - lower = unit · exp(v).

    `density` lacks its constant factor. It is analytic within `strip` of the real line, its logarithm has about this
    `curvature`, and it is negligible outside `low` to `high`. `is_power` says that it falls as a power towards X = 0.
    """

    unit: Number
    density: Callable[[Vector], Vector]
    low: float
    high: float
    strip: float
    curvature: float = 0
    is_power: bool = True


def digits_of(arith: Arith) -> float:
    """The natural logarithm of the working precision, with a margin."""
    if arith.rational:
        arith.exp(arith.one)  # refuses
    return 2 - math.log(arith.eps)


def _gamma_ends(shape: float, depth: float) -> tuple[float, float]:
    """Where shape · (exp(v) - 1 - v) has passed `depth`, on either side."""
    ratio = depth / shape
    return -ratio - math.sqrt(2 * ratio), math.log1p(ratio + math.sqrt(2 * ratio))


def profile(law: Time, rate: float, depth: float) -> Profile | None:
    """Covers the law weighted by x² down to exp(-depth), and weighted by exp(-rate · x) to the working precision."""
    arith, digits = law.arith, digits_of(law.arith)
    if isinstance(law, LognormalTime):
        sigma, unit = float(law.sigma), arith.exp(law.mu)
        shift = math.log1p(rate * float(unit) * sigma**2)
        low, high = -shift - sigma * math.sqrt(2 * digits), sigma * (2 * sigma + math.sqrt(2 * depth))
        return Profile(
            unit, lambda v: arith.exp(-((v / law.sigma) ** 2) / 2), low, high, 2, (1 + shift) / sigma**2, False
        )
    if isinstance(law, GammaTime):
        shape = float(law.shape)
        low = _gamma_ends(shape, digits)[0] - math.log1p(rate * float(law.unit))
        high = _gamma_ends(shape + 2, depth)[1] + math.log1p(2 / shape)
        unit, curvature = law.shape * law.unit, shape + depth - digits
        return Profile(unit, lambda v: arith.exp(law.shape * (v - arith.expm1(v))), low, high, 1.5, curvature)
    if isinstance(law, WeibullTime):
        k = float(law.shape)
        low = -digits / k - math.log1p(rate * float(law.unit) / k)
        high = (_gamma_ends(1 + 2 / k, depth)[1] + math.log1p(2 / k)) / k
        curvature = k * k * (1 + depth - digits) + 2 * k
        return Profile(
            law.unit, lambda v: arith.exp(law.shape * v - arith.exp(law.shape * v)), low, high, 1.5 / k, curvature
        )
    if isinstance(law, ParetoTime):
        shape = float(law.shape)
        low = -digits - math.log(shape + rate * float(law.unit))
        high = math.log(math.expm1(min((depth + 4) / max(shape - 1, 1e-9), max(2 * digits, depth))))
        curvature = min(shape, depth) + min(shape, depth - digits)
        return Profile(
            law.unit, lambda v: arith.exp(v - (law.shape + 1) * arith.log1p(arith.exp(v))), low, high, 1.5, curvature
        )
    if isinstance(law, UniformTime):
        width = law.upper - law.lower
        low = -digits - math.log1p(rate * float(width))
        return Profile(width, lambda v: 1 / (2 + arith.exp(v) + arith.exp(-v)), low, digits + math.log(depth), 1.5)
    return _phase_profile(law, rate, depth) if isinstance(law, MatrixExponentialTime) else None


def _phase_profile(law: MatrixExponentialTime, rate: float, depth: float) -> Profile:
    arith, order, digits = law.arith, len(law.initial), digits_of(law.arith)
    poles = -np.linalg.eigvals(law.generator.astype(float))
    fastest = float(abs(law.generator).sum(axis=1).max())
    # Rounding scatters a repeated eigenvalue, and loses one that is tiny; the moments bound the slowest as well.
    slowest = min(max(poles.real.min(), 1e-15 * fastest), float(3 * law.moment(2) / law.moment(3)))
    high = math.log((order + 2) * fastest / slowest) + _gamma_ends(order + 2, depth)[1]
    strip = 1.5 - min(float(abs(np.angle(poles)).max()), 1.5 - 1 / (order + 20))
    unit = 1 / arith.number(fastest)  # only below its quickest phase is the density a plain power

    def density(v: Vector) -> Vector:
        x = unit * arith.exp(v)
        return x * law.pdf(x)

    return Profile(unit, density, -digits - math.log1p(rate / fastest), high, strip, order + depth - digits)


def trapezoid(shape: Profile, rate: float, strip: float, curvature: float, arith: Arith) -> tuple[Vector, Vector]:
    """Points v and their spacings. Where the integrand is a plain power, they thin out doubly exponentially."""
    digits = digits_of(arith)
    step = 2 * math.pi / math.hypot(digits / strip, math.sqrt(2 * digits * (curvature + shape.curvature)))
    bend = -4 - math.log1p(rate * float(shape.unit) + shape.curvature)
    is_bent = shape.is_power and shape.low < bend - 2
    low = bend - math.log(bend - shape.low) if is_bent else shape.low
    count = math.ceil((shape.high - low) / step) + 2
    if count > MAX_NODES:
        raise AccuracyError(f"integrating against this law would take {count:,} nodes")
    even = arith.number(low) + arith.number(step) * arith.array(np.arange(count))
    pull = arith.exp(arith.number(bend) - even) if is_bent else arith.zeros(count)
    return even - pull, arith.number(step) * (1 + pull)


def quadrature(law: Time, rate: float, *, steps: float = 0, angle: float = 0, depth: float = 0) -> Rule:
    """A rule for functions like exp(-sx) with |s| ≤ `rate` and |arg s| ≤ `angle` < π/2, and x times them.

    With `steps`, it also serves the Poisson probabilities of up to that many events, and keeps the digits of
    integrals as small as exp(-`depth`).
    """
    arith = law.arith
    if isinstance(law, Atoms):
        return Rule(law.values, law.weights)
    depth = max(depth, digits_of(arith))
    shape = profile(law, rate, depth)
    if shape is None:
        from sojourn.numerics.panels import panel_rule

        sharpness = math.sqrt(steps + 1) + 6 * math.tan(angle)
        return panel_rule(law, depth, lambda x: np.maximum(4 / (rate + 1e-300), x * min(1, 4 / sharpness)))
    steps = min(steps, 2 * rate * min(float(law.upper), float(law.lower + shape.unit * math.exp(min(shape.high, 600)))))
    v, spacing = trapezoid(shape, rate, min(shape.strip, 0.95 * (math.pi / 2 - angle)), steps, arith)
    weights = spacing * shape.density(v)
    excess = shape.unit / (1 + arith.exp(-v)) if isinstance(law, UniformTime) else shape.unit * arith.exp(v)
    nodes, weights = law.lower + excess, weights / weights.sum()
    if isinstance(law, ParetoTime) and law.shape < 2 + depth / digits_of(arith) / 2:
        return with_far_mean(Rule(nodes, weights), law.moment(1), arith)
    return Rule(nodes, weights)


def with_far_mean(rule: Rule, mean: Number, arith: Arith) -> Rule:
    """A tail can hold part of the mean beyond any range. There an integrand is linear, so the last node stands in."""
    missing = mean - rule.weights @ rule.nodes
    if 8 * arith.eps * mean < missing < math.inf:
        rule.weights[-1] += missing / rule.nodes[-1]
    return rule


def light_tail_rate(law: Time) -> float:
    """An r, as large as is safe, for which transforms of the law may be asked for at Re s > -r; 0 for a heavy tail."""
    if isinstance(law, GammaTime):
        return float(1 / law.unit)
    if isinstance(law, MatrixExponentialTime):
        return law.slowest_rate()
    if isinstance(law, WeibullTime):
        k = float(law.shape)
        return (
            min(k * 12 ** (1 - 1 / k), 0.88 * 400 ** (1 - 1 / k), 100) / float(law.unit)
            if k > 1
            else float(k == 1) / float(law.unit)
        )
    if law.upper < math.inf:
        return 300 / float(law.upper)
    if isinstance(law, LognormalTime) and law.sigma < 0.25:  # it turns heavy only where its density has underflowed
        return 300 * math.exp(-float(law.mu + math.sqrt(2 * UNDERFLOW) * law.sigma))
    if isinstance(law, ParetoTime | LognormalTime):
        return 0.0
    from sojourn.numerics.panels import far_hazard

    return far_hazard(law)
