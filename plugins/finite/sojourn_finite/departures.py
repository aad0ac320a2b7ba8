"""The chain of the jobs that departures leave behind, and the time averages that follow from it.

The chain falls by one level at most, so levels are censored from the bottom up with a single running block row.
Only the last level feels the capacity. Nothing is subtracted, so the smallest probabilities keep their digits.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.markov import occupancy, stationary
from sojourn.numerics.quadrature import digits_of
from sojourn_finite.arrivals import Blocks, Counter, lumped, padded, tail_sums_by_level
from sojourn_finite.service import Service

_DEEPEST = 650  # exp(-650) is near the end of the doubles
_SETTLING = 16


class Levels(NamedTuple):
    """By jobs present and phase: the share of time, and the rate at which services start and end."""

    shares: Matrix
    starts: Matrix
    departures: Matrix
    blocks: Blocks
    depth: float
    rounding: float
    """How many roundings add up in an entry."""


def _flat(stack: Matrix) -> Matrix:
    return stack.transpose(1, 0, 2).reshape(stack.shape[1], -1)


def _censored(chances: Matrix, first: Matrix, top: int, arith: Arith) -> tuple[list[Matrix], Matrix, int]:
    """For each level n < top the matrix that takes π(n + 1) to π(n), and then the chain watched on `top` alone."""
    order, width = chances.shape[1], len(first)
    rises = padded(chances[1:], width, arith)
    ahead, beyond, row = _flat(rises), tail_sums_by_level(rises), _flat(lumped(first, top + 1))
    steps: list[Matrix] = []
    skipped = 0
    while (left := top - len(steps)) > 0:
        steps.append(chances[0] @ occupancy(row[:, :order], row[:, order:].sum(axis=1), arith))
        returned, previous = steps[-1] @ row[:, order:], row
        if left < width:
            row = returned
            row[:, :-order] += ahead[:, : (left - 1) * order]
            row[:, -order:] += beyond[left - 1]
            continue
        row = ahead.copy()
        row[:, :-order] += returned
        is_due = len(steps) % _SETTLING == 0 and len(steps) * left * arith.eps < arith.tol
        if is_due and (abs(row - previous) <= 2 * arith.eps * row).all():
            skipped += (left - width) * len(steps) // _SETTLING
            steps.extend([steps[-1]] * (left - width))
    return steps, row, skipped


def _descended(steps: list[Matrix], last: Vector, arith: Arith) -> Matrix:
    """The probabilities of all levels, in proportion. They are rescaled on the way, so that none overflows."""
    levels = arith.zeros((len(steps) + 1, len(last)))
    levels[-1], halvings = last, np.zeros(len(levels), dtype=int)
    for n in range(len(steps) - 1, -1, -1):
        last = last @ steps[n]
        if arith.native and not 1e-30 < (total := last.sum()) < 1e30:
            halvings[n] = math.frexp(total)[1]
            last = np.ldexp(last, -halvings[n])
        levels[n] = last
    exponents = np.cumsum(halvings[::-1])[::-1]
    return np.ldexp(levels, (exponents - exponents.max())[:, None]) if arith.native else levels


def _solved(counter: Counter, blocks: Blocks, room: int, depth: float) -> Levels:
    arith, stream, (chances, times, _) = counter.arith, counter.stream, blocks
    idle = occupancy(stream.d0, stream.d1.sum(axis=1), arith)
    entries = idle @ np.array(stream.batches)
    first = arith.zeros((len(chances) + len(entries) - 1, *idle.shape))
    for size, entry in enumerate(entries):
        first[size : size + len(chances)] += entry @ chances
    steps, top, skipped = _censored(chances, first, room - 1, arith)
    departures = _descended(steps, stationary(top, arith), arith)

    starts = padded(np.concatenate([0 * departures[:1], departures[0] @ entries]), room + 1, arith)
    starts[1:room] += departures[1:]
    shares = arith.zeros((room + len(times), counter.order))
    shares[0] = departures[0] @ idle
    for count, time in enumerate(times):
        shares[count : count + room + 1] += starts @ time
    shares = lumped(shares, room + 1)
    cycle = shares.sum()
    rounding = (room + 8) * (8 + counter.order + math.sqrt(blocks.steps)) + skipped + blocks.steps + 4 * depth
    return Levels(shares / cycle, starts / cycle, departures / cycle, blocks, depth, rounding)


def _depth_needed(levels: Levels, arith: Arith) -> float:
    """Where probabilities fall by z a level, a jump of n levels counts zⁿ times its chance."""
    totals = levels.shares.sum(axis=1).astype(float)
    peak, last = int(totals.argmax()), int(np.flatnonzero(totals > 1e-290)[-1])
    fall = math.log(totals[peak] / totals[last])
    return digits_of(arith) + fall * min(1, len(levels.blocks.chances) / max(last - peak, 1))


def solve_levels(counter: Counter, service: Service, room: int) -> Levels:
    depth = min(digits_of(counter.arith) + 40, _DEEPEST + 40)
    while True:
        levels = _solved(counter, counter.during(service, max(room - 1, 1), depth), room, depth)
        needed = _depth_needed(levels, counter.arith)
        if needed <= depth or depth >= _DEEPEST:
            return levels
        depth = min(2 * needed - depth + 10, _DEEPEST)
