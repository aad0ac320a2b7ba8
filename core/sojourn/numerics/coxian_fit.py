"""A Coxian law fitted to another law where a queue feels the difference. Double precision only.

Waiting times depend on a law through E(exp(-sX) - 1 + sX) / s² near the imaginary axis. At s = 0 that is the second
moment and its slope the third; further out it holds the tail and then the body. The fit minimises its relative
error over those scales, by Levenberg and Marquardt's method from several starts at once.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.transforms import spectrum

_POINTS = 20
_DIRECTION = np.exp(1.2j)  # a little off the axis, where the atoms of a law do not echo
_MEAN_WEIGHT = 30
_SECOND_WEIGHT = 3
_TAIL_WEIGHT = 0.3
_SHORTEST = -5.5  # the logarithm of a stage too short to tell from none; a shorter one only adds stiffness
_MAX_STEPS = 24


class CoxianFit(NamedTuple):
    """`misfit` is the typical relative error of the fitted function."""

    rates: Vector
    proceed: Vector
    misfit: float


def _from_end(values: Matrix) -> Matrix:
    return values[..., ::-1].cumsum(axis=-1)[..., ::-1]


class Target:
    """A law of finite mean, in units of that mean."""

    def __init__(self, law: Time) -> None:
        self.mean = float(law.moment(1))
        second = float(law.moment(2)) / self.mean**2
        self.scv = min(second - 1, 1e3)
        self.span = min(40 * second**1.5, 1e7) if second < math.inf else 300.0
        sizes = np.geomspace(1 / self.span, 12, _POINTS)
        self.s = np.append(sizes * _DIRECTION, 0)
        self.values = np.append(spectrum(law, self.s[:-1] / self.mean).excess / self.mean**2, min(second / 2, 1e300))
        weights = np.full(_POINTS, _POINTS**-0.5)
        self.rows = np.diag(np.append(weights, _SECOND_WEIGHT * (second < math.inf)) / self.values)
        if second < math.inf:  # the far tail shows only in how the function first leaves its value at 0
            near = np.flatnonzero(sizes * second < 1)[::2]
            changes = np.eye(_POINTS + 1)[near] - np.eye(_POINTS + 1)[-1]
            self.rows = np.concatenate(
                [self.rows, changes * (_TAIL_WEIGHT * weights[near] / (changes @ self.values))[:, None]]
            )

    def _residuals(self, parameters: Matrix) -> tuple[Matrix, Matrix]:
        """By start. The parameters are the logarithms of the stages' means, and the log-odds of going on."""
        order = (parameters.shape[1] + 1) // 2
        means, proceed = np.exp(parameters[:, :order]), 1 / (1 + np.exp(-parameters[:, order:]))
        times = means.copy()
        times[:, 1:] *= proceed.cumprod(axis=1)
        rests = _from_end(times)
        passes = 1 / (1 + self.s[:, None] * means[:, None])
        visits = passes.cumprod(axis=2) * means[:, None]
        terms = visits * rests[:, None]
        later, by_time = _from_end(terms), visits.cumsum(axis=2) * times[:, None]
        slopes = [terms + by_time - (1 - passes) * later, _from_end(by_time)[:, :, 1:] * (1 - proceed[:, None])]
        gaps, jacobian = (later[:, :, 0] - self.values) @ self.rows.T, self.rows @ np.concatenate(slopes, axis=2)
        mean_slopes = _MEAN_WEIGHT * np.concatenate([times, rests[:, 1:] * (1 - proceed)], axis=1)[:, None]
        residuals = np.concatenate([gaps.real, gaps.imag, _MEAN_WEIGHT * (rests[:, :1] - 1)], axis=1)
        return residuals, np.concatenate([jacobian.real, jacobian.imag, mean_slopes], axis=1)

    def _starts(self, order: int) -> Matrix:
        """Some equal stages for the body, then ever slower and rarer ones for the tail."""
        starts, stage = [], np.arange(order)
        least = min(order, math.ceil(1 / max(self.scv, 1e-9)))
        for body, reach in ((least, 1), (min(order, max(least, 2)), 0.2), ((order + least + 1) // 2, 0.2)):
            steps = np.maximum(stage + 1 - body, 0)
            growth = math.log(max(reach * self.span / 8, 1.2) * body) / max(order - body, 1) * min(1, self.scv * 2)
            odds = np.where(steps[1:] > 0, 1 - 1.6 * growth, 3.0)
            means = np.exp(growth * steps)
            mean = means @ np.append(1, np.cumprod(1 / (1 + np.exp(-odds))))
            starts.append(np.concatenate([np.log(means / mean), odds]))
        return np.array(starts)

    def fit(self, order: int, enough: float = 0) -> CoxianFit:
        """The best law found with this many phases, and with exactly the mean; it stops at a misfit of `enough`."""
        parameters = self._starts(order)
        residuals, jacobian = self._residuals(parameters)
        losses, damping, eye = (residuals**2).sum(axis=1), np.full(len(parameters), 1e-2), np.eye(parameters.shape[1])
        for _ in range(_MAX_STEPS):
            across = jacobian.swapaxes(1, 2)
            step = np.linalg.solve(across @ jacobian + damping[:, None, None] * eye, across @ residuals[:, :, None])
            trial = np.clip(parameters - np.clip(step[:, :, 0], -2, 2), -30, 30)
            trial[:, :order] = np.clip(trial[:, :order], _SHORTEST, math.log(4 * self.span))
            # The mean is stiff, so a step is judged after the change of scale that restores it.
            chances = np.cumprod(1 / (1 + np.exp(-trial[:, order:])), axis=1)
            trial[:, :order] -= np.log(np.exp(trial[:, 0]) + (np.exp(trial[:, 1:order]) * chances).sum(axis=1))[:, None]
            found, slopes = self._residuals(trial)
            loss = (found**2).sum(axis=1)
            better = loss < losses
            is_stuck = (better & (loss > 0.995 * losses) & (damping < loss)).all()
            parameters[better], residuals[better], jacobian[better] = trial[better], found[better], slopes[better]
            losses, damping = np.minimum(loss, losses), np.maximum(np.where(better, damping / 5, damping * 6), 1e-11)
            if is_stuck or losses.min() <= enough**2:
                break
        best = parameters[losses.argmin()]
        rates, proceed = np.exp(-best[:order]) / self.mean, 1 / (1 + np.exp(-best[order:]))
        gaps = residuals[losses.argmin()]
        gaps[_POINTS] /= _SECOND_WEIGHT
        return CoxianFit(rates, proceed, math.sqrt(gaps @ gaps))
