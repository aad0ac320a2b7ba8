"""Random numbers, and the next duration from a source."""

import math

import numpy as np

from sojourn_simulate.kernel.records import (
    OPENING,
    TAPE,
    WALK,
    Record,
    compiled,
    row_at,
    rung_at,
    source_at,
    step_at,
    tape_at,
)

_STRIDE, _MIX_1, _MIX_2 = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
_BY_12, _BY_27, _BY_30, _BY_31 = map(np.uint64, (12, 27, 30, 31))


@compiled
def uniform(w: Record) -> float:
    """Strictly between 0 and 1, by SplitMix64."""
    bits = np.uint64(w.random) + _STRIDE
    w.random = np.int64(bits)
    bits = (bits ^ (bits >> _BY_30)) * _MIX_1
    bits = (bits ^ (bits >> _BY_27)) * _MIX_2
    return (np.int64((bits ^ (bits >> _BY_31)) >> _BY_12) + 0.5) * 2.0**-52


@compiled
def draw(w: Record, index: int) -> float:
    """The time to a source's next event. The event's batch size and class are left in `size` and `mark`."""
    source = source_at(w, index)
    source.draws += 1
    if source.kind == TAPE:
        source.cursor += 1
        if source.cursor == source.end:
            w.attention = 1
        return tape_at(source, source.cursor - 1).value
    if source.kind == WALK:
        return _walk(w, source)
    return _invert(w, source)


@compiled
def _walk(w: Record, source: Record) -> float:
    """Follows a Markov chain to its next marked move; a stepwise source stops after every move that takes time."""
    elapsed = 0.0
    while True:
        row = row_at(source, source.phase)
        source.shown = source.phase
        low, high = row.first, row.last
        if low < high:
            chance = uniform(w)
            while low < high:
                middle = (low + high) >> 1
                if chance < step_at(source, middle).threshold:
                    high = middle
                else:
                    low = middle + 1
        step = step_at(source, low)
        source.phase, source.size, source.mark = step.target, step.size, step.mark
        w.work += 1
        if row.hold:
            held = -math.log(uniform(w)) * row.hold
            elapsed += int(held) + 1.0 if source.in_slots else held
            if step.size or source.stepwise:
                return elapsed


@compiled
def _invert(w: Record, source: Record) -> float:
    """Solves v exp(D0 t) e = u for a rational process by bisection over the rungs exp(D0 step / 2^k).

    The rungs are followed by D1 and the opening vector. The tape holds v and room for a product.
    """
    order, chance, elapsed, step, rung = source.order, uniform(w), 0.0, source.step, 0
    if source.phase == OPENING:
        source.phase = 0
        for i in range(order):
            tape_at(source, i).value = rung_at(source, (source.rungs + 1) * order * order + i).value
    while rung <= source.rungs:
        mass = 0.0
        for j in range(order):
            entry = 0.0
            for i in range(order):
                entry += tape_at(source, i).value * rung_at(source, (rung * order + i) * order + j).value
            tape_at(source, order + j).value = entry
            mass += entry
        is_event = rung == source.rungs
        if is_event or mass > chance:
            for j in range(order):
                tape_at(source, j).value = tape_at(source, order + j).value / (mass if is_event else 1.0)
            elapsed += step
        if rung or mass <= chance:  # the longest step is taken as often as it fits
            rung += 1
            step *= 0.5
        w.work += order
    return elapsed
