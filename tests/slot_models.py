"""Seeded random sources in slots."""

import numpy as np

import sojourn as sj


def discrete_law(rng, order, mean):
    """A discrete phase-type law with about this mean; slower ones only dawdle."""
    moves = rng.dirichlet([*np.ones(order), 2 * order], order)[:, :order]
    law = sj.DiscretePhaseType(rng.dirichlet(np.ones(order)), moves)
    pace = min(law.mean / mean, 1)
    return law.replace(transitions=pace * moves + (1 - pace) * np.eye(order))


def discrete_process(rng, order, rate, largest=1, memory=0.8):
    """A batch process at this rate whose phases last, each with its own chance of jobs."""
    moves = memory * np.eye(order) + (1 - memory) * rng.dirichlet(np.ones(order), order)
    sizes = rng.dirichlet(np.ones(largest), order)
    phase = np.linalg.matrix_power(moves, 2**20)[0]
    chances = (0.3 + rng.random(order)) / (sizes @ np.arange(1, largest + 1))
    chances *= rate / (phase @ (chances * (sizes @ np.arange(1, largest + 1))) / phase.sum())
    return sj.DBMAP((1 - chances)[:, None] * moves, [(chances * size)[:, None] * moves for size in sizes.T])
