"""Plain arrays for stations with several servers. Every service law has mean 1."""

import numpy as np


def bursty_map(rng, order, rate):
    """d0 and d1 of a process whose phases each last several arrivals, at paces up to three times apart."""
    d1 = np.linspace(1, 3, order)[:, None] * (np.eye(order) + 0.1 * rng.random((order, order)))
    moves = 0.1 * rng.random((order, order)) * (1 - np.eye(order))
    d0 = moves - np.diag((moves + d1).sum(axis=1))
    phase = np.linalg.lstsq(np.vstack([(d0 + d1).T, np.ones(order)]), np.eye(order + 1)[-1])[0]
    scale = rate / (phase @ d1).sum()
    return d0 * scale, d1 * scale


def random_law(rng, order):
    moves, initial = rng.random((order, order)) * (1 - np.eye(order)), rng.dirichlet(np.ones(order))
    generator = moves - np.diag(moves.sum(axis=1) + 0.2 + 2 * rng.random(order))
    return initial, generator * (initial @ np.linalg.inv(-generator)).sum()


def erlang(phases):
    return np.eye(phases)[0], phases * (np.eye(phases, k=1) - np.eye(phases))
