"""Seeded random laws and processes for tests."""

import numpy as np

import sojourn as sj


def phase_type(rng, order, mean=1.0):
    moves = rng.random((order, order)) * (1 - np.eye(order))
    generator = moves - np.diag(moves.sum(axis=1) + 0.1 + 2 * rng.random(order))
    initial = rng.dirichlet(np.ones(order))
    return sj.PhaseType(initial, generator * (sj.PhaseType(initial, generator).mean / mean))


def marked_blocks(rng, order, count):
    """d0 and `count` matrices of a bursty process: each phase has its own pace, and tends to last."""
    pace = np.exp(rng.normal(size=order))[:, None]
    marks = [pace * rng.random((order, order)) * (0.1 / order + np.eye(order)) for _ in range(count)]
    moves = 0.2 * rng.random((order, order)) * (1 - np.eye(order)) / order
    return moves - np.diag(moves.sum(axis=1) + sum(marks).sum(axis=1)), marks


def at_rate(process, rate):
    return process.scaled(float(process.rate) / rate)


def markovian(rng, order, rate=1.0):
    d0, (d1,) = marked_blocks(rng, order, 1)
    return at_rate(sj.MAP(d0, d1), rate)


def batched(rng, order, largest, rate=1.0):
    return at_rate(sj.BMAP(*marked_blocks(rng, order, largest)), rate)


def marked(rng, order, names, rate=1.0):
    d0, marks = marked_blocks(rng, order, len(names))
    return at_rate(sj.MMAP(d0, dict(zip(names, marks, strict=True))), rate)
