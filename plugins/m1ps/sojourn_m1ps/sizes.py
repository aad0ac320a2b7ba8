"""The transform of the sojourn time in M/PH/1 under processor sharing, averaged over the job's size. Double only.

For a job of size x it is 1 / ψ(s, x) (Ott; Yashkov). With κ(q) = q - λ + λ g(q), where g is the transform of service,
ψ(s, x) = s² / (1 - ρ) Σ exp(qx) / (q² κ'(q)) over the roots of κ(q) = s, which are the eigenvalues of one matrix.
The sizes are integrated along a ray below the real axis, where the integrand decays instead of oscillating.
A second ray measures the error.
"""

import math

import numpy as np
from scipy.linalg import expm

from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.linalg import norm
from sojourn.numerics.streams import Phases

_WIDEST = 0.8
_CHECK = 0.7  # the second ray's share of the angle
_MAX_NODES = 20_000


class SizeTransform:
    """`work` holds the service laws side by side, with the arrival rates of their phases as `initial`."""

    def __init__(self, work: Phases, own: Phases, idle: float) -> None:
        self.own, self.idle = own, idle
        self.matrix = np.block([[work.initial.sum(), -work.initial], [work.exits[:, None], work.generator]])
        poles = -np.linalg.eigvals(own.generator)
        turn = (math.pi / 2 - abs(np.angle(poles)).max()) / 2
        self.angle = min(_WIDEST, 1.6 / math.sqrt(len(poles)), turn)
        self.longest = (60 + 4 * len(poles)) / (poles.real.min() * math.cos(self.angle))
        self._rays: dict[tuple[float, int], tuple[Vector, Vector]] = {}

    def _ray(self, angle: float, shortest: float) -> tuple[Vector, Vector]:
        """The trapezoid rule in log x, thinned doubly exponentially below the `shortest` scale."""
        bend = 4 * math.floor(math.log(shortest) / 4 - 0.25)
        if (angle, bend) not in self._rays:
            step = max(angle / 7, (math.log(self.longest) - bend + 4) / _MAX_NODES)
            v = bend + step * np.arange(-math.ceil(3.7 / step), math.ceil((math.log(self.longest) - bend) / step))
            x = np.exp(v - np.exp(bend - v) - 1j * angle)
            density = self.own.initial @ expm(self.own.generator * x[:, None, None]) @ self.own.exits
            self._rays[angle, bend] = x, step * (1 + np.exp(bend - v)) * x * density
        return self._rays[angle, bend]

    def _roots(self, s: Vector) -> tuple[Matrix, Matrix]:
        """The roots, the rightmost first, and their coefficients in ψ."""
        matrices = np.repeat(self.matrix[None].astype(complex), len(s), axis=0)
        matrices[:, 0, 0] += s
        roots, vectors = np.linalg.eig(matrices)
        residues = vectors[:, 0] * DOUBLE.inv(vectors)[:, :, 0]
        order = np.argsort(-roots.real, axis=1)
        roots, residues = np.take_along_axis(roots, order, 1), np.take_along_axis(residues, order, 1)
        return roots, residues * (s[:, None] / roots) ** 2 / self.idle

    def __call__(self, s: Vector) -> tuple[Vector, Vector]:
        """The values and their errors."""
        roots, weights = self._roots(s)
        gaps = roots[:, 1:] - roots[:, :1]
        angle = self.angle
        while ((gaps * np.exp(-1.5j * angle)).real > 0).any():  # there another root takes over, and ψ has zeros
            angle /= 2
        shortest = min(1 / norm(self.matrix), self.idle / abs(s).max())
        total, found = weights.sum(axis=1, keepdims=True), []
        for x, masses in (self._ray(angle, shortest), self._ray(_CHECK * angle, shortest)):
            # ψ exp(-q₀x) is 1 at x = 0, whatever rounding has done to the sum of its coefficients.
            scaled = total + sum(
                w[:, None] * np.expm1(gap[:, None] * x) for w, gap in zip(weights.T[1:], gaps.T, strict=True)
            )
            found.append((total * np.exp(-roots[:, :1] * x) / scaled) @ masses)
        errors = abs(found[0] - found[1]) + (abs(total[:, 0] - 1) + 8 * DOUBLE.eps) * np.minimum(
            abs(found[0]), 4 * abs(1 - found[0])
        )
        return found[0], errors + 4 * DOUBLE.eps * abs(found[0])
