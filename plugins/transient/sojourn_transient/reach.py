"""How far up a queue gets, judged as a birth-death chain. It sizes a first cut; the solve checks what the cut loses."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sojourn.model import Chain, Queue, blocks, slot_blocks
from sojourn.numerics.arith import DOUBLE

_HUGE = 1e15


class Outline(NamedTuple):
    """`rates` gives the mean rise and fall per time unit at a level. `states` counts those up to a level."""

    rates: Callable[[int], tuple[float, float]]
    top: int | None
    max_down: int
    max_up: int
    size: Callable[[int], int]
    states: Callable[[int], int]

    def reach(self, start: int, horizon: float, depth: float) -> int:
        """A level that is passed within the horizon with a probability of about exp(-depth)."""
        best, level = float(_HUGE if self.top is None else self.top), max(start, 1)
        while level < best:
            rise, fall = self.rates(level)
            spread = depth * self.max_up / 3 + math.sqrt(2 * depth * (self.max_up * rise + fall) * horizon)
            climb = max(rise - fall, 0) * horizon + spread
            if fall > rise:
                tries = math.log1p(min(rise * horizon, 1e30))
                climb = min(climb, (depth + tries) * (1 + self.max_up) / 2 / math.log(fall / max(rise, fall * 1e-30)))
            best, level = min(best, level + climb + self.max_up), level + 1 + level // 4
        return max(math.ceil(best), start)


def outline(model: Queue | Chain) -> Outline:
    if isinstance(model, Chain):
        return _of_chain(model)
    rise, service, orbit = sum(model.arrival_rates()), model.services[0].rate, model.retrial
    patience = model.patience_of(model.class_names[0])

    def rates(level: int) -> tuple[float, float]:
        if orbit:
            retrying = float(orbit.rate) * (level if orbit.policy == "linear" else 1)
            success = 1 / (1 / retrying + 1 / (service * model.speed(model.room)))
            return rise * (1 - float(orbit.balk) / 2), success + level * float(orbit.abandon_rate)
        return rise, service * model.speed(level) + (level - model.busy(level)) * (patience.rate if patience else 0)

    if model.time == "slotted":
        size = model.arrival_order * slot_blocks.service_size(model)
        shape = slot_blocks.max_down(model), blocks.max_up(model)
        return Outline(rates, blocks.top_level(model), *shape, lambda _: size, lambda top: size * (top + 1))
    shape = blocks.max_down(model), blocks.max_up(model)
    sizes = (lambda level: blocks.level_size(model, level)), (lambda top: blocks.state_count(model, top))
    return Outline(rates, blocks.top_level(model), *shape, *sizes)


def _of_chain(chain: Chain) -> Outline:
    def rates(level: int) -> tuple[float, float]:
        moves = [jump * float(block.sum()) / len(block) for jump, block in chain.rates(level, DOUBLE).items()]
        return sum(move for move in moves if move > 0), -sum(move for move in moves if move < 0)

    def states(top: int) -> int:
        listed = min(len(chain.levels), top + 1)
        return sum(map(chain.size, range(listed))) + (top + 1 - listed) * chain.size(top)

    return Outline(rates, chain.last_level, *chain.longest_jumps, chain.size, states)
