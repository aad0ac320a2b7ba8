"""The rest of the service under way, level by level: rₙ(s) (sI + D0) = endsₙ - startsₙ g(s) - Σ rₙ₋ᵦ(s) Dᵦ.

Its cost does not depend on how far apart the rates are, but it subtracts, so every value comes with an error bound.
"""

import math

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.markov import occupancy
from sojourn_finite.steps import Services


def _climbed(sources: Matrix, onward: Matrix) -> Matrix:
    """xₙ = sourcesₙ + Σ xₙ₋ᵦ onward[b - 1] for the busy levels, where each x is a stack of rows."""
    found = sources.copy()
    found[0] *= 0
    for n in range(2, len(found)):
        for size, move in enumerate(onward[: n - 1], 1):
            found[n] += found[n - size] @ move
    return found


def rest_moments(services: Services, order: int) -> tuple[Matrix, Matrix]:
    """By power of -s, level and phase, the expansion of r; and bounds on its errors."""
    stream, arith, count = services.counter.stream, services.arith, services.reached
    idle = occupancy(stream.d0, stream.d1.sum(axis=1), arith)
    onward, eps = np.array(stream.batches) @ idle, 16 * arith.eps
    rests, errors = [services.levels.shares[:count]], [0 * services.levels.shares[:count]]
    for power in range(1, order + 1):
        fresh = services.levels.starts[:count] * (services.service.moment(power) / math.factorial(power))
        sources = np.stack([fresh - rests[-1], errors[-1] + eps * (fresh + abs(rests[-1]))], axis=1)
        found = _climbed(sources @ idle, onward)
        rests.append(found[:, 0])
        errors.append(found[:, 1])
    return np.array(rests), np.array(errors)


def rests(services: Services, s: Vector, value: Vector, tail: Vector) -> tuple[Matrix, Matrix]:
    """By level: r(s) and (r(0) - r(s)) / s, each by point and phase; and bounds on their errors."""
    stream, arith, levels, count = services.counter.stream, services.arith, services.levels, services.reached
    inverse = arith.inv(s[:, None, None] * arith.eye(stream.order) + stream.d0)
    batches, gain = np.array(stream.batches)[:, None], abs(inverse)
    ends = np.concatenate([0 * levels.starts[:1], levels.departures])
    gained = np.stack([ends, levels.shares], axis=1)[:count, None]
    lost = levels.starts[:count, None, None] * np.array([value, tail]).T[:, :, None]
    with np.errstate(over="ignore", invalid="ignore"):  # near an eigenvalue of -D0 the errors explode
        found = _climbed((gained - lost) @ inverse, -batches @ inverse)
        errors = _climbed(arith.eps * (8 * (gained + abs(lost)) + abs(found) @ abs(stream.d0)) @ gain, batches @ gain)
    # High levels count for little there, and in the right half-plane r is at most the level's probability.
    most = levels.shares[:count, None, None] * np.array([1 + 0 * abs(s), 2 / abs(s)]).T[:, :, None]
    is_lost = ~(errors <= most) & (arith.real(s) >= 0)[:, None, None]
    return np.where(is_lost, arith.zero, found).swapaxes(1, 2), np.where(is_lost, most, errors).swapaxes(1, 2)
