"""Moves the rates of one process until its queue behaves like the replay."""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn.planning.fitting.response import Rates, Response

LEVELS = np.array([0.9, 0.99])
_FASTEST, _SLOWEST = 7.0, -20.0  # log rates beside the mean rate, so that the fit is not too stiff to solve
_CLOSE = 0.02  # the noise of the replay


class Replay(NamedTuple):
    """By load, the mean sojourn time and its quantiles at `LEVELS` to aim for, for arrivals at rate 1.

    `values[0]` is the replay at an exponential server. `values[1]`, if there, stands for a steadier server.
    """

    loads: Vector
    values: Matrix

    @property
    def weights(self) -> Matrix:
        """The mean and p99 at an exponential server, from load 0.2 on, count in full."""
        by_server = np.array([[[1.0, 0.3, 1.0]], [[0.6, 0.0, 0.6]]])[: len(self.values)]
        return np.where(self.loads < 0.199, 0.5, 1.0)[:, None] * by_server

    def at(self, rows: Vector) -> "Replay":
        return Replay(self.loads[rows], self.values[:, rows])


class Trial(NamedTuple):
    """A process at rate 1 with its weighted log errors, and the damping that its descent has reached."""

    process: Rates
    response: Response | None
    errors: Vector
    damping: float = 0.1

    def loss(self, power: int = 4) -> float:
        """A high power makes least squares work on the worst of the errors."""
        return float((self.errors ** (2 * power)).mean() ** (0.5 / power))

    @property
    def worst(self) -> float:
        return float(abs(self.errors).max())


def tried(process: Rates, replay: Replay) -> Trial:
    """The errors are infinite where the decomposition breaks down, so that no descent goes there."""
    failed = Trial(process, None, np.full(replay.values.size, np.inf))
    with np.errstate(all="ignore"):
        try:
            process = process.at_unit_rate()
            response = Response(process, replay.loads, LEVELS)
        except np.linalg.LinAlgError:
            return failed
        errors = (np.log(response.values / replay.values) * replay.weights).ravel()
        weights = response.alpha * response.beta
    is_sound = np.isfinite(errors).all() and abs(weights).max() < 1e8 and abs(weights.sum(axis=1) - 1).max() < 1e-5
    return Trial(process, response, errors) if is_sound else failed


def descend(trial: Trial, replay: Replay, steps: int, largest_batch: float, power: int = 4) -> Trial:
    """Levenberg-Marquardt on the logs of the rates that are not 0. No mean batch grows past `largest_batch`."""
    damping, jacobian = trial.damping, None
    used = [part > 0 for part in trial.process[:3]]
    counts = [mask.sum() for mask in used]
    top = np.repeat([_FASTEST, _FASTEST, np.log(max(largest_batch / trial.process.stages - 1, 0.5))], counts)
    for _ in range(steps):
        if trial.response is None or trial.worst < _CLOSE or damping > 1e4:
            break
        logs = np.log(_packed(trial.process, used))
        if jacobian is None:
            with np.errstate(all="ignore"):
                jacobian = (_packed(trial.response.derivatives(), used) * replay.weights[..., None]).reshape(
                    -1, len(logs)
                )
                gradient = trial.errors ** (2 * power - 1) @ jacobian
            if not np.isfinite(gradient).all():
                break
            jacobian = jacobian * np.where(gradient < 0, logs < top - 0.01, logs > _SLOWEST + 0.01)
        emphasis = (abs(trial.errors) / trial.worst) ** (power - 1) + 0.03
        rows = jacobian * emphasis[:, None]
        pull = np.linalg.solve(rows @ rows.T + damping * trial.worst * np.eye(len(rows)), emphasis * trial.errors)
        step = -(pull @ rows) / 3
        moved = np.exp(np.clip(logs + step / max(1, abs(step).max()), _SLOWEST, top))
        moves, events, extra = parts = [part.copy() for part in trial.process[:3]]
        for part, mask, values in zip(parts, used, np.split(moved, np.cumsum(counts)[:-1]), strict=True):
            part[mask] = values
        candidate = tried(Rates(moves, events, extra, trial.process.stages), replay)
        if candidate.loss(power) < trial.loss(power):
            trial, jacobian, damping = candidate, None, max(damping / 2, 1e-5)
        else:
            damping *= 4
    return trial._replace(damping=min(damping, 1.0))


def _packed(parts: Rates, used: list[Matrix]) -> Matrix:
    return np.concatenate([part[..., mask] for part, mask in zip(parts[:3], used, strict=True)], axis=-1)
