"""The arrival phase while the server idles. At order 2, plain floats are many times quicker than arrays."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.model import Erlang, Exponential, Gamma, Hyperexponential, Law
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.markov import occupancy
from sojourn.numerics.quadrature import quadrature

_MAX_STEPS = 200
_NOISE = 32 * DOUBLE.eps  # of a transform, and of the sums that it enters


class Load(NamedTuple):
    """One class: its service, and the rates at which it arrives from phase 0 or 1 into phase 0 or 1."""

    law: Law
    moves: Sequence[float]


class Idle(NamedTuple):
    """The `share` of the idle time that is spent in phase 1, a bound on its absolute error, and the root behind it."""

    share: float
    error: float
    root: float


def _interrupted(law: Law, most: float) -> Callable[[float], float]:
    """1 - E exp(-sX) for s up to `most`, with its digits near 0."""
    if isinstance(law, Exponential | Erlang | Gamma):
        shape = float(law.shape) if isinstance(law, Gamma) else law.order
        stage = float(law.mean) / shape
        return lambda s: -math.expm1(-shape * math.log1p(s * stage))
    if isinstance(law, Hyperexponential):
        branches = law.branches()
        return lambda s: s * sum([chance / (rate + s) for chance, rate in branches])
    if law.order:
        initial, generator, exits = law.phase_form()
        return lambda s: s * sum(initial.dot(occupancy(generator, exits + s, DOUBLE)).tolist())
    nodes, weights = quadrature(law.variable(), most)
    return lambda s: -float(weights.dot(np.expm1(nodes * -s)))


def idle_phase(rising: float, falling: float, loads: Sequence[Load]) -> Idle:
    """For phases that change from 0 to 1 and back at these rates, with or without an arrival.

    D(s) = D0 + Σ Dₖ E exp(-s Xₖ) has one s > 0 among the negatives of its own eigenvalues, and its dominant left
    eigenvector there is the idle phase. The secant finds that s, and bisection guards it.
    """
    switching = rising + falling
    low, high = 0.0, switching + sum([load.moves[0] + load.moves[3] for load in loads])
    parts = [(_interrupted(law, high), moves) for law, moves in loads]
    s, last, last_miss = high, 0.0, 0.0
    for _ in range(_MAX_STEPS):
        out0, up, down, out1 = rising, rising, falling, falling
        for interrupted, (stay0, rise, fall, stay1) in parts:
            chance = interrupted(s)
            out0, out1 = out0 + stay0 * chance, out1 + stay1 * chance
            up, down = up - rise * chance, down - fall * chance
        gap = out1 - out0
        spread = math.hypot(gap, 2 * math.sqrt(abs(up)) * math.sqrt(abs(down)))
        miss = s - (out0 + out1 + spread) / 2
        if abs(miss) <= _NOISE * s / 8 or high - low <= DOUBLE.eps * high:
            break
        low, high = (low, s) if miss > 0 else (s, high)
        guess = s - miss * ((s - last) / (miss - last_miss) if last and miss != last_miss else 1)
        s, last, last_miss = guess if low < guess < high else (low + high) / 2, s, miss
    else:
        raise AccuracyError("the root that gives the idle phase was not found")
    if not spread:
        raise AccuracyError("the two phases cannot be told apart in double precision")
    share = up / (up + (spread + gap) / 2) if gap >= 0 else 1 / (1 + 2 * down / (spread - gap))
    # The miss rises about as fast as its chord from 0, and an eigenvector moves as its matrix over the spread.
    doubt = (abs(miss) / s + _NOISE) * (1 + s / switching)
    return Idle(share, 2 * doubt * s / spread, s)
