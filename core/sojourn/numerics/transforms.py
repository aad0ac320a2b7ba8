"""Laplace transforms of any law at complex points, to the working precision."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.general import GammaTime, LognormalTime, ParetoTime, UniformTime, WeibullTime
from sojourn.numerics.linalg import taylor_terms
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.powers import powers
from sojourn.numerics.quadrature import UNDERFLOW, Profile, Rule, digits_of, profile, trapezoid

_ENTRIES = 2**20  # the largest table of exponentials held at once


class Spectrum(NamedTuple):
    """E exp(-sX), then (1 - value) / s and (mean - tail) / s without the cancellation near s = 0."""

    value: Vector
    tail: Vector
    excess: Vector
    mean: Number

    def plus(self, other: "Spectrum") -> "Spectrum":
        """Of the sum with an independent time."""
        excess = self.excess + other.mean * self.tail + self.value * other.excess
        return Spectrum(self.value * other.value, self.tail + self.value * other.tail, excess, self.mean + other.mean)

    def delayed(self, length: Number, s: Vector, arith: Arith) -> "Spectrum":
        """Of the sum with a constant."""
        return _constant(length, s, arith).plus(self) if length else self


def spectrum(law: Time, s: Vector) -> Spectrum:
    """The transforms of a law with a finite mean, at complex points with Re s > -`quadrature.light_tail_rate(law)`."""
    return spectrum_above(law, s).delayed(law.lower, s, law.arith)


def spectrum_above(law: Time, s: Vector) -> Spectrum:
    """The `spectrum` of X - `law.lower`."""
    arith = law.arith
    if isinstance(law, Atoms):
        return _of_rule(Rule(law.values - law.lower, law.weights), s, arith)
    if isinstance(law, MatrixExponentialTime):
        return _of_phases(law, s)
    if isinstance(law, GammaTime):
        return _gamma(law, s)
    if isinstance(law, UniformTime):
        width = law.upper - law.lower
        value = _constant(width, s, arith).tail / width
        return _by_series(value, s, width / 2, 1 / width, lambda k: width / (k + 1), arith)
    if not isinstance(law, ParetoTime | LognormalTime | WeibullTime):
        return _by_panels(law, s)
    below = arith.imag(s) < 0

    def mirrored(values: Vector) -> Vector:
        return (
            np.where(below, arith.complex(arith.real(values), -arith.imag(values)), values) if below.any() else values
        )

    found = _lomax(law, mirrored(s)) if isinstance(law, ParetoTime) else _on_ray(law, mirrored(s))
    return Spectrum(mirrored(found.value), mirrored(found.tail), mirrored(found.excess), found.mean)


def _by_series(
    value: Vector, s: Vector, mean: Number, radius: Number, ratio: Callable[[Vector], Vector], arith: Arith
) -> Spectrum:
    """From the value, or within `radius` from the Taylor coefficients, of which `ratio(k)` gives k over k - 1."""
    near = abs(s) < radius / 2
    divisor = np.where(near, arith.one, s)
    tail = (1 - value) / divisor
    excess = (mean - tail) / divisor
    if near.any():
        terms = math.ceil(digits_of(arith) / math.log(2))
        coefficients = mean / radius * np.cumprod(radius * ratio(arith.array(np.arange(2, terms + 2))))
        excess[near] = coefficients @ powers(-s[near] / radius, terms, arith)
        tail[near] = mean - s[near] * excess[near]
    return Spectrum(value, tail, excess, mean)


def _constant(length: Number, s: Vector, arith: Arith) -> Spectrum:
    return _by_series(arith.exp(-length * s), s, length, 1 / length, lambda k: length / k, arith)


def _gamma(law: GammaTime, s: Vector) -> Spectrum:
    arith, z = law.arith, law.unit * s
    logarithm = arith.log(1 + z)
    if arith.native and law.shape > 8:  # numpy's complex log1p loses the digits that a large shape magnifies
        near = abs(z) < 0.5
        logarithm.real[near] = np.log1p((z.real * (2 + z.real) + z.imag**2)[near]) / 2
    value, radius = arith.exp(-law.shape * logarithm), 1 / (law.unit * max(law.shape, 1))
    return _by_series(value, s, law.moment(1), radius, lambda k: law.unit * (law.shape + k - 1) / k, arith)


def _of_phases(law: MatrixExponentialTime, s: Vector) -> Spectrum:
    order = len(law.initial)
    columns = np.array([law.exits, law.closing, law.remaining()]).T
    if not np.tril(law.generator, -1).any():
        rows = np.empty((order, len(s)), dtype=s.dtype)
        for phase in range(order):
            sources = np.flatnonzero(law.generator[:phase, phase])
            inflow = law.initial[phase] + law.generator[sources, phase] @ rows[sources]
            rows[phase] = inflow / (s - law.generator[phase, phase])
        rows = rows.T
    else:
        parts = np.array_split(s, 1 + len(s) * order**2 // _ENTRIES)
        rows = np.concatenate([law.discounted_times(part) for part in parts if len(part)])
    value, tail, excess = (rows @ columns).T
    return Spectrum(value + law.at_zero, tail, excess, law.moment(1))


def _ray(shape: Profile, s: Vector, angle: float, arith: Arith) -> tuple[Vector, Vector]:
    """Points v - i · angle: on that ray exp(-sx) decays, and does not only oscillate, for all s with Im s ≥ 0."""
    v, spacing = trapezoid(shape, float(abs(s).max()), 0.95 * angle, 0, arith)
    return arith.complex(v, -arith.number(angle)), spacing


def _on_ray(law: LognormalTime | WeibullTime, s: Vector) -> Spectrum:
    arith = law.arith
    growth = max(0.0, -float(arith.real(s).min()))
    shape = profile(law, min(float(abs(s).max()), 1e3 / float(law.scale())), 2.5 * digits_of(arith))
    assert shape is not None
    if isinstance(law, LognormalTime):
        angle, constant = min(math.pi / 4, 1.5 * float(law.sigma)), 1 / (law.sigma * arith.sqrt(2 * arith.pi))
        shape = shape._replace(high=max(shape.high, math.sqrt(2 * UNDERFLOW) * float(law.sigma) * (growth > 0)))
    else:
        k, high = float(law.shape), shape.high
        angle, constant = min(math.pi / 4, math.pi / (6 * k)), law.shape
        rise = growth * float(law.unit) * math.cos(angle)
        while math.cos(k * angle) * math.exp(k * high) < rise * math.exp(high) + digits_of(arith) + 8:
            high += 0.05 / k
            if k * high > 12:
                raise AccuracyError("the transform of this Weibull law is out of reach so far to the left")
        shape = shape._replace(high=high, curvature=k * k * (1 + math.exp(k * high) * (growth > 0) / 4))
    v, spacing = _ray(shape, s, angle, arith)
    return _of_rule(Rule(shape.unit * arith.exp(v), constant * spacing * shape.density(v)), s, arith)


def _lomax(law: ParetoTime, s: Vector) -> Spectrum:
    """The density, the tail and its integral are all powers of 1 + x / unit, and each is transformed itself."""
    arith, z, mean = law.arith, law.unit * s, law.unit / (law.shape - 1)
    terms = math.ceil(digits_of(arith))
    # Far out, the first term left out of the asymptotic series bounds its error, and is below exp(-terms).
    is_far = abs(z) > math.exp(1 + np.log(float(law.shape) + 1 + np.arange(terms)).mean())
    found = np.empty((3, len(s)), dtype=s.dtype)
    if is_far.any():
        exponents = law.shape + arith.array(np.array([[1], [0], [-1]]) + np.arange(terms))
        far, unit = z[is_far], law.shape + terms
        found[:, is_far] = (1 + np.cumprod(exponents / unit, axis=1) @ powers(-unit / far, terms + 1, arith)[1:]) / far
    if not is_far.all():
        found[:, ~is_far] = _powers_on_ray(law.shape, z[~is_far], arith)
    return Spectrum(law.shape * found[0], law.unit * found[1], law.unit * mean * found[2], mean)


def _powers_on_ray(shape: Number, z: Vector, arith: Arith) -> Matrix:
    """The transforms of 1 + x to the powers -`shape` - 1, -`shape` and 1 - `shape`."""
    digits, sizes = digits_of(arith), abs(z).astype(float)
    low, high = -digits - math.log(float(shape) + sizes.max()), math.log(2 * digits / max(sizes.min(), 1e-60))
    v, spacing = _ray(Profile(arith.one, arith.exp, low, high, 1, min(float(shape), digits)), z, math.pi / 4, arith)
    x = arith.exp(v)
    tail = spacing * arith.exp(v - shape * arith.log(1 + x))
    return exponential_sums(x, np.array([tail / (1 + x), tail, tail * (1 + x)]), z, arith)


def _at_start(law: Time, s: Vector, width: float) -> Vector:
    """Where 1 / s is too fine for the doubles near `lower`, only the power with which the cdf starts matters."""
    points = law.lower + width * np.array([1, 2])
    masses, widths = law.cdf(points), points - law.lower
    if masses[0] == 0:
        return 0 * s
    power = round(math.log(masses[1] / masses[0]) / math.log(widths[1] / widths[0]), 5)
    return masses[0] * math.gamma(power + 1) * (s * widths[0]) ** -power


def _by_panels(law: Time, s: Vector) -> Spectrum:
    found = np.empty((3, len(s)), dtype=complex)
    bands = np.floor(np.log2(np.maximum(abs(s), 1e-300)) / 2)
    mean, finest = law.moment(1) - law.lower, 1e-10 * max(law.lower, 1e-3 * law.scale())
    for band in np.unique(bands):
        found[:, bands == band] = _panel_band(law, s[bands == band], mean, finest)
    return Spectrum(found[0], found[1], found[2], mean)


def _panel_band(law: Time, s: Vector, mean: float, finest: float) -> tuple[Vector, Vector, Vector]:
    from sojourn.numerics.panels import by_parts, panel_rule

    slowest, fastest, damping = abs(s).min(), abs(s).max(initial=1e-300), s.real.min()
    if slowest * mean < 10:
        reach = law.lower + 40 / damping if damping > 0 else math.inf
        rule = panel_rule(law, 40, lambda x: np.where(x > reach, math.inf, 14 / fastest), max(0, -damping))
        return _of_rule(Rule(rule.nodes - law.lower, rule.weights), s, law.arith)[:3]
    if fastest * finest > 14:
        value = _at_start(law, s, finest)
    else:
        rule, ends, weights = by_parts(law, slowest, fastest, max(0, -damping))
        value = exponential_sums(rule.nodes - law.lower, rule.weights[None], s, law.arith)[0]
        sums = exponential_sums(ends - law.lower, weights, s, law.arith)
        value = value + (sums * powers(slowest / s, len(sums) + 1, law.arith)[1:]).sum(axis=0)
    return value, (1 - value) / s, (mean - (1 - value) / s) / s


def _of_rule(rule: Rule, s: Vector, arith: Arith) -> Spectrum:
    """Where s is small, the nodes below 1 / |s| enter by their moments, and only the others by exponentials."""
    nodes, weights = rule
    mean = arith.real(weights @ nodes)
    value, tail, excess = (s * 0 for _ in range(3))
    if mean == 0:
        return Spectrum(value + 1, tail, excess, mean)
    sizes, lengths = abs(s), abs(nodes)
    todo, terms = np.ones(len(s), dtype=bool), taylor_terms(1, arith.eps)
    while todo.any():
        top = max(sizes[todo].max(), 1 / lengths[-1])
        near = 0 if 4 * top * mean > 1 else int(np.searchsorted(lengths, (1 + 1e-9) / top))
        group = todo & (4 * sizes * mean > 1 if not near else (8 * sizes >= top) | (near == len(nodes)))
        if not group.any():
            near, group = len(nodes), todo
        z, todo = s[group], todo & ~group
        parts = [z * 0, z * 0, z * 0]
        if near < len(nodes):
            parts[0] = exponential_sums(nodes[near:], weights[None, near:], z, arith)[0]
            parts[1] = (weights[near:].sum() - parts[0]) / z
            parts[2] = (weights[near:] @ nodes[near:] - parts[1]) / z
        if near:
            x, w = nodes[:near], weights[:near]
            moments = powers(x * top, terms, arith) @ (w * x * x) / np.cumprod(arith.array(np.arange(2, terms + 2)))
            second = moments @ powers(-z / top, terms, arith)
            first = w @ x - z * second
            parts = [parts[0] + w.sum() - z * first, parts[1] + first, parts[2] + second]
        value[group], tail[group], excess[group] = parts
    return Spectrum(value, tail, excess, mean)


def exponential_sums(nodes: Vector, weights: Matrix, s: Vector, arith: Arith) -> Matrix:
    """Σ weights[r, i] exp(-s nodes[i]) by row r and point, for nodes that rise along a ray."""
    count = len(s)
    if not len(nodes):
        return np.zeros((len(weights), 1)) * s
    if arith.native and nodes.dtype.kind == "f" and len(nodes) > 200 and count > 16:
        width = 2 / abs(s).max(initial=1e-300)
        cells, starts = np.unique(nodes // width, return_index=True)
        if 8 * len(cells) < len(nodes):
            return _in_cells(nodes, weights, s, starts, width, arith)
    step = (s[-1] - s[0]) / max(count - 1, 1)
    if count >= 16 and abs(s[0] + step * np.arange(count) - s).max() <= 8 * arith.eps * abs(s[[0, -1]]).max():
        chunk = _ENTRIES // (math.isqrt(count) * len(weights))
        pieces = (slice(first, first + chunk) for first in range(0, len(nodes), chunk))
        return sum(_along_line(nodes[piece], weights[:, piece], s, step, arith) for piece in pieces)  # type: ignore[return-value]
    parts = np.array_split(s, 1 + count * len(nodes) // _ENTRIES)
    return np.concatenate([weights @ arith.exp(-nodes[:, None] * part) for part in parts], axis=1)


def _along_line(nodes: Vector, weights: Matrix, s: Vector, step: Number, arith: Arith) -> Matrix:
    """For evenly spaced points the table of exponentials is a product of two thin ones."""
    width = math.isqrt(len(s)) + 1
    if arith.native:
        coarse, fine = np.exp(-s[::width, None] * nodes), np.exp(-(step * np.arange(width))[:, None] * nodes)
    else:  # here products are much cheaper than exponentials, and there are digits to spare
        turn = arith.exp(-step * nodes)
        fine = powers(turn, width, arith)
        coarse = powers(fine[-1] * turn, -(-len(s) // width), arith) * arith.exp(-s[0] * nodes)
    return ((weights[:, None, :] * coarse).reshape(-1, len(nodes)) @ fine.T).reshape(len(weights), -1)[:, : len(s)]


def _in_cells(nodes: Vector, weights: Matrix, s: Vector, starts: Vector, width: float, arith: Arith) -> Matrix:
    """Many nodes within 1 / |s| of each other share one exponential and a Taylor polynomial."""
    ends = np.append(starts[1:], len(nodes))
    centres, terms = (nodes[starts] + nodes[ends - 1]) / 2, taylor_terms(1, arith.eps)
    offsets = powers((nodes - np.repeat(centres, ends - starts)) / width, terms, arith)
    offsets[1:] /= np.cumprod(np.arange(1.0, terms))[:, None]
    moments = np.concatenate([np.add.reduceat(offsets * row, starts, axis=1) for row in weights])
    sums = exponential_sums(centres, moments, s, arith).reshape(len(weights), terms, -1)
    return (sums * powers(-s * width, terms, arith)).sum(axis=1)
