"""The generator U of the arrival phase with busy periods cut out: U = D0 + Σ Dk ∫ exp(Ux) dFk(x).

Newton's equation separates in the eigenvectors of U, into one small system for each. It is solved in double
precision, which only affects the speed. The last residuals come from the integrals in the working arithmetic.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, Matrix, SingularError, Vector
from sojourn.numerics.law_integrals import oscillation, rule_integral
from sojourn.numerics.linalg import norm, with_diagonal
from sojourn.numerics.markov import stationary
from sojourn.numerics.quadrature import Rule, quadrature
from sojourn_mmapgk1.inputs import Inputs

MAX_STEPS = 200
_ROUGH_STEPS = 40


class Ladder(NamedTuple):
    """U, its stationary vector, and an estimate of the error in each entry of that."""

    generator: Matrix
    phase: Vector
    errors: Vector
    iterations: int
    residual: float


class _Rules:
    """A rule for each law, made finer whenever the eigenvalues turn further from the real axis."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.angle = inputs, -1.0
        self.rules: list[Rule] = []

    def covering(self, angle: float) -> list[Rule]:
        if angle > self.angle:
            self.angle = angle and angle + (math.pi / 2 - angle) / 4
            rate = norm(self.inputs.d0) + norm(self.inputs.d1)
            self.rules = [quadrature(law, rate, angle=self.angle) for law in self.inputs.laws]
        return self.rules


class _Tangent:
    """The equation near one U, in double precision."""

    def __init__(self, generator: Matrix, inputs: Inputs, rules: _Rules) -> None:
        values, self.vectors = np.linalg.eig(generator)
        self.zero = abs(values).argmin()
        values[self.zero] = 0
        self.is_stable = bool(values.real.max() <= 1e-9 * abs(values).max())
        self.values = values - 2 * np.maximum(values.real, 0)  # an early iterate of a RAP may stray to the right
        self.angle = oscillation(values)
        self.inverse = DOUBLE.inv(self.vectors)
        self.marked = inputs.stacked.astype(float) @ self.vectors
        self.scale = float(max(inputs.means))
        transforms, slopes = [], []
        for (nodes, weights), marks in zip(rules.covering(self.angle), inputs.marks, strict=True):
            x, w = nodes.astype(float), weights.astype(float)
            value, slope = np.array([w, w * x]) @ np.exp(x[:, None] * self.values)
            for size in range(1, len(marks) + 1):
                transforms.append(value**size)
                slopes.append(size * value ** (size - 1) * slope)
        self.transforms, self.slopes = np.array(transforms), np.array(slopes)

    def returns(self) -> Matrix:
        return ((self.marked * self.transforms[:, None]).sum(axis=0) @ self.inverse).real

    def step(self, residual: Matrix) -> Matrix:
        gaps = self.values[:, None] - self.values
        apart = abs(gaps) > np.maximum(1e-6 * abs(self.values), 1e-10 / self.scale)
        chords = (self.transforms[:, :, None] - self.transforms[:, None]) / np.where(apart, gaps, 1)
        chords = np.where(apart, chords, (self.slopes[:, :, None] + self.slopes[:, None]) / 2)
        systems = self.vectors - (self.marked.transpose(2, 1, 0) @ chords.transpose(1, 0, 2)).transpose(2, 1, 0)
        systems[self.zero] = self.vectors  # rows keep summing to 0; at full load this system would be singular
        columns = DOUBLE.solve(systems, (residual @ self.vectors).T[:, :, None])[:, :, 0].T
        return (self.vectors @ columns @ self.inverse).real


def _returns(generator: Matrix, inputs: Inputs, rules: list[Rule]) -> Matrix:
    total = inputs.arith.zeros(generator.shape)
    for rule, marks in zip(rules, inputs.marks, strict=True):
        service = rule_integral(rule, generator, inputs.arith)
        batches = marks[-1] @ service
        for mark in marks[-2::-1]:
            batches = (batches + mark) @ service
        total = total + batches
    return total


def _moved(generator: Matrix, step: Matrix, image: Matrix, inputs: Inputs) -> Matrix:
    """In a Markov chain a rate stays positive, and exactly zero where no path gives one."""
    moved = generator + step
    return with_diagonal(np.where((moved > 0) & (image > 0), moved, abs(image)) if inputs.is_markovian else moved)


def _rough(inputs: Inputs, rules: _Rules) -> tuple[Matrix, int, _Tangent | None]:
    """Newton's method with the integrals taken from the eigenvalues too, as far as that goes.

    It gives its last tangent if it has settled, since that then serves for one more step.
    """
    d0 = inputs.d0.astype(float)
    generator = with_diagonal(d0 + inputs.d1.astype(float).sum(axis=1)[:, None] * inputs.phase.astype(float))
    for count in range(1, _ROUGH_STEPS):
        try:
            tangent = _Tangent(generator, inputs, rules)
            if abs(tangent.inverse).max() > 1e9:
                return generator, count, None
            image = with_diagonal(d0 + tangent.returns())
            step = tangent.step(image - generator)
        except SingularError:  # U has too few eigenvectors
            return generator, count, None
        previous, generator = generator, _moved(generator, step, image + 1e-300, inputs)
        if (abs(generator - previous).sum(axis=1) <= 1e-7 * abs(generator).max(axis=1)).all():
            return generator, count, tangent
    return generator, count, None


def solve_ladder(inputs: Inputs) -> Ladder:
    arith, order = inputs.arith, inputs.order
    if order == 1:
        return Ladder(arith.zeros((1, 1)), arith.ones(1), arith.zeros(1), 0, 0.0)
    rules = _Rules(inputs)
    start, count, settled = _rough(inputs, rules)
    generator = with_diagonal(arith.array(start))
    noise, last, slowness, is_newton = 16 * order * arith.eps, math.inf, 1.0, True
    for iteration in range(count + 1, count + MAX_STEPS):
        near = generator.astype(float)
        try:
            tangent, settled = settled or (_Tangent(near, inputs, rules) if is_newton else None), None
        except SingularError:
            tangent = None
        covering = rules.rules if tangent else rules.covering(oscillation(np.linalg.eigvals(near)))
        image = with_diagonal(inputs.d0 + _returns(generator, inputs, covering))
        step = image - generator
        residual = float((abs(step).sum(axis=1) / abs(generator).max(axis=1)).max())
        if tangent and abs(tangent.inverse).max() < 1e12:
            step = arith.array(tangent.step(step.astype(float)))
        elif noise < residual < last:
            slowness = 1 / (1 - residual / last)
        previous, generator = generator, _moved(generator, step, image, inputs)
        if residual <= noise or (last / 2 < residual <= 1000 * noise):
            if tangent and not tangent.is_stable:
                raise AccuracyError("the iteration for U found a solution that is not the stable one")
            phase = stationary(generator, arith)
            errors = 4 * slowness * abs(phase - stationary(previous, arith)) + noise / 4 * abs(phase)
            return Ladder(generator, phase, errors, iteration, residual)
        is_newton, last = residual < last or not tangent, residual
    raise AccuracyError(f"U still has a residual of {last:.1e} after {MAX_STEPS} steps")
