"""The sojourn time that a batch Markovian process causes at one exponential server, with its derivatives.

A batch is the sum of a few geometric numbers of jobs, so its work is an Erlang law, and the workload is a fluid
queue that rises through its stages. Then P(T > t) = a exp(Kt) e, where a is the stage that a job is in, and K is
the stable half of H = [[stages, -exits], [events, -D0]]. One eigendecomposition for each load gives the values and,
by perturbing that invariant subspace, the derivatives by every rate at once.
"""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector


class Rates(NamedTuple):
    """From phase i to j at rate `moves[i, j]`, or at rate `events[i, j]` with a batch.

    Each of the `stages` of that batch holds a mean of 1 + `extra[j]` jobs.
    """

    moves: Matrix
    events: Matrix
    extra: Vector
    stages: int = 1

    @property
    def jobs(self) -> Vector:
        """The rate of jobs in each phase."""
        return self.stages * self.events @ (1 + self.extra)

    def deviation(self) -> tuple[Vector, Matrix]:
        """The stationary phase θ, and Z with dθ = θ dQ Z."""
        every = self.moves + self.events
        generator = every - np.diag(every.sum(axis=1))
        shift = -generator.diagonal().mean() or 1.0
        inverse = np.linalg.inv(shift / len(generator) - generator)
        phase = inverse.sum(axis=0) / inverse.sum()
        return phase, inverse - inverse.sum(axis=1)[:, None] * phase

    def at_unit_rate(self) -> "Rates":
        rate = self.deviation()[0] @ self.jobs
        return self._replace(moves=self.moves / rate, events=self.events / rate)


class Response:
    """`values[load, k]` is the mean sojourn time for k = 0, and then the quantiles at `levels`. The rate must be 1."""

    def __init__(self, process: Rates, loads: Vector, levels: Vector) -> None:
        moves, events, extra, stages = self.process = process
        self.stages, self.landings = stages, np.flatnonzero(events.any(axis=0))
        self.phase, self.deviation = process.deviation()
        self.rising = rising = len(self.landings) * stages
        self.own = np.arange(rising).reshape(-1, stages)
        self.next = np.column_stack([self.own[:, 1:], rising + self.landings])
        self.signs = np.append(np.ones(stages - 1), -1)
        self.drains = 1 / (loads[:, None, None] * (1 + extra[self.landings, None]))
        h = np.zeros((len(loads), rising + len(extra), rising + len(extra)))
        h[:, self.own, self.own], h[:, self.own, self.next] = -self.drains, self.drains * self.signs
        h[:, rising:, :rising:stages] = events[:, self.landings]
        h[:, rising:, rising:] = np.diag((moves + events).sum(axis=1)) - moves
        roots, right = np.linalg.eig(h)
        ranks = np.argsort(roots.real, axis=1)
        self.roots = np.take_along_axis(roots, ranks, axis=1)
        self.right = np.take_along_axis(right, ranks[:, None, :], axis=2)
        self.left = np.linalg.inv(self.right)
        self.basis = np.linalg.inv(self.left[:, :rising, :rising])
        self.alpha = np.repeat((self.phase @ events * (1 + extra))[self.landings], stages) @ self.basis
        self.beta = self.left[:, :rising, :rising].sum(axis=2)
        decays, weights = self.roots[:, :rising], self.alpha * self.beta
        mean = -(weights / decays).sum(axis=1).real
        quantiles, self.density = _quantiles(weights[:, None], decays[:, None], mean[:, None], 1 - levels)
        self.values = np.column_stack([mean, quantiles])

    def derivatives(self) -> Rates:
        """Of log `values` by the log of each parameter, with the rate held at 1. Each has two leading axes."""
        (moves, events, extra, _), phase, rising = self.process, self.phase, self.rising
        by_h, by_stage = self._by_matrix()
        by_seen, by_extra = np.zeros((2, *self.values.shape, len(phase)))
        by_seen[..., self.landings] = by_stage[..., self.own].sum(axis=-1)
        through_phase = self._through_phase((by_seen * (1 + extra)) @ events.T)
        by_leaving = through_phase + by_h[..., rising:, rising:].diagonal(axis1=-2, axis2=-1)[..., None]
        by_moves = by_leaving - by_h[..., rising:, rising:]
        by_events = by_leaving + phase[:, None] * (by_seen * (1 + extra))[..., None, :]
        by_events[..., self.landings] += by_h[..., rising:, : rising : self.stages]
        by_drains = by_h[:, :, self.own, self.next] * self.signs - by_h[:, :, self.own, self.own]
        by_extra[..., self.landings] = -(by_drains * self.drains[:, None]).sum(axis=-1)
        by_extra = by_extra / (1 + extra) + by_seen * (phase @ events)
        # Holding the rate at 1 divides every rate by the one that the parameters would give.
        together = (by_moves * moves + by_events * events).sum(axis=(-1, -2))[..., None, None]
        rate_by_moves = self._through_phase(self.process.jobs)
        return Rates(
            (by_moves - together * rate_by_moves) * moves,
            (by_events - together * (rate_by_moves + self.stages * phase[:, None] * (1 + extra))) * events,
            (by_extra - together[..., 0] * self.stages * (phase @ events)) * extra,
        )

    def _through_phase(self, by_phase: Matrix) -> Matrix:
        """A derivative by θ as one by the rate from i to j."""
        pull = by_phase @ self.deviation.T
        return self.phase[:, None] * (pull[..., None, :] - pull[..., :, None])

    def _by_matrix(self) -> tuple[Matrix, Matrix]:
        """The derivatives of log `values` by H and by a. Each value depends on a φ(K) e for its own function φ."""
        order = self.rising
        stable, others = self.roots[:, None, :order], self.roots[:, None, order:]
        times = self.values[:, 1:, None]
        tails = np.exp(stable * times)
        phi = np.concatenate([-1 / stable, tails], axis=1)
        slope = np.concatenate([1 / stable**2, times * tails], axis=1)
        apart = stable[..., None] - stable[..., None, :]
        alike = abs(apart) <= 1e-7 * abs(stable[..., None])
        divided = np.where(alike, slope[..., None], (phi[..., None] - phi[..., None, :]) / np.where(alike, 1, apart))
        by_seen = (phi * self.beta[:, None]) @ self.basis.swapaxes(1, 2)
        rest = self.left[:, order:, :order]
        leak = phi[..., None] * rest.sum(axis=2)[:, None, None] - (by_seen @ rest.swapaxes(1, 2))[..., None, :]
        blocks = [divided * self.beta[:, None, None], leak / (stable[..., None] - others[..., None, :])]
        in_basis = self.alpha[:, None, :, None] * np.concatenate(blocks, axis=-1)
        by_h = (self.left[:, None, :order].swapaxes(2, 3) @ (in_basis @ self.right[:, None].swapaxes(2, 3))).real
        scale = 1 / (self.values * np.column_stack([np.ones(len(self.values)), self.density]))
        return by_h * scale[..., None, None], by_seen.real * scale[..., None]


def _quantiles(weights: Matrix, decays: Matrix, mean: Matrix, tails: Vector) -> tuple[Matrix, Matrix]:
    """Where Σ weights exp(decays t) meets each of `tails`, and the density there: Newton's method on its logarithm."""
    low, high = np.zeros_like(mean * tails), mean / tails  # Markov's inequality
    times = -mean * np.log(tails)
    for _ in range(60):
        terms = weights * np.exp(decays * times[..., None])
        tail, density = terms.sum(axis=-1).real, -(terms * decays).sum(axis=-1).real
        gap = np.log(np.maximum(tail, 1e-300) / tails)
        if abs(gap).max() < 1e-7:
            return times, density
        low, high = np.where(gap > 0, times, low), np.where(gap > 0, high, times)
        newton = times + gap * tail / np.maximum(density, 1e-300)
        times = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
    return np.full_like(times, np.nan), density
