"""What a retrial queue costs and what can be given for it, without any linear algebra."""

import math

from sojourn.hooks import MAX_BYTES
from sojourn.model import Queue, blocks
from sojourn.model.orbit_drift import is_single_server
from sojourn.numerics import skip_free

MAX_SECONDS = 600
MOST_COUNTED = 10**90
DENSE_STATES = 40
"""Up to this order a level is inverted whole."""
_FAR_LEVELS = 1000
_FITTED_LEVELS = 3000  # about as many are eliminated for a fit


def has_closed_form(queue: Queue) -> bool:
    retrial = queue.retrial
    return bool(retrial and not retrial.abandon_rate and retrial.balk < 1 and is_single_server(queue))


def unfollowed_times(queue: Queue) -> tuple[str, ...]:
    """The times that depend on later arrivals in a way that the tagged job's chain does not hold."""
    if queue.speeds is None:
        return ("sojourn_time",) if queue.discipline == "ps" and queue.room > queue.servers else ()
    if queue.makes_wait and queue.room > queue.servers:
        return ("waiting_time", "served_waiting_time", "sojourn_time")
    return ("sojourn_time",)


def expected_levels(queue: Queue) -> int:
    """A guess at the longest orbit that matters."""
    retrial = queue.retrial
    assert retrial is not None
    load, rate = float(queue.load()) * (1 - float(retrial.balk)), float(sum(queue.arrival_rates()))
    levels = math.inf
    if load < 1:
        blocked = rate * load ** math.sqrt(2 * queue.room + 2) / float(retrial.rate) / queue.servers**0.5
        levels = (30 * blocks.max_up(queue) + blocked + 8 * math.sqrt(blocked)) / (1 - load)
    if retrial.abandon_rate:
        most = rate / float(retrial.abandon_rate)
        levels = min(levels, most * max(1 - 1 / max(load, 1e-9), 0) + 8 * math.sqrt(most) + 30 * blocks.max_up(queue))
    return int(min(levels, 1e90)) if levels < math.inf else 100


def level_states(queue: Queue) -> int:
    """The states of one level, counted up to `MOST_COUNTED`, so that a cost fits in a float."""
    return min(blocks.level_size(queue, 0), MOST_COUNTED)


def _building_seconds(queue: Queue) -> float:
    return 5e-4 + 1e-4 * min(queue.room, 1e90)


def tail_cost(queue: Queue) -> tuple[float, float]:
    """The seconds and the bytes for a matrix-geometric tail; infinite where the levels do not repeat."""
    if not blocks.repeats_from(queue):
        return math.inf, math.inf
    states, jumps = float(level_states(queue)), blocks.max_up(queue)
    seconds = _building_seconds(queue) + 2e-10 * states**3 + skip_free.seconds(1, jumps, int(min(states, 1e60)))
    return seconds, (200 + 100 * jumps**2) * states**2


def orbit_cost(queue: Queue, levels: int) -> tuple[float, float]:
    """The seconds and the bytes for eliminating this many levels."""
    states, jumps = float(level_states(queue)), blocks.max_up(queue)
    full = queue.arrival_order * blocks.service_size(queue, queue.room)
    rows = states if states <= DENSE_STATES else min(states, jumps * float(min(full, MOST_COUNTED)))
    each = 6e-5 + states * jumps * rows * (3e-8 + 1e-9 * rows)
    blocks_bytes = 8 * (24 + jumps) * states * rows + 1500 * min(queue.room, 1e90)
    return _building_seconds(queue) + levels * each, blocks_bytes + levels * (
        8 * states * (jumps * rows + 3) + 600 * jumps
    )


def takes_tail(queue: Queue, levels: int) -> bool:
    """Whether the levels repeat, and their tail fits in memory and does better than eliminating this many."""
    (seconds, needed), (other_seconds, other_needed) = tail_cost(queue), orbit_cost(queue, levels)
    return needed <= MAX_BYTES and (seconds <= other_seconds or other_needed > MAX_BYTES)


def has_far_levels(queue: Queue) -> bool:
    """Whether the orbit is so long, and its levels so nearly alike, that fitting them beats eliminating them."""
    retrial = queue.retrial
    return bool(
        retrial and retrial.policy == "linear" and not retrial.abandon_rate and expected_levels(queue) > _FAR_LEVELS
    )


def far_cost(queue: Queue, levels: int) -> tuple[float, float]:
    """`orbit_cost` where the far levels are fitted."""
    seconds, needed = orbit_cost(queue, min(levels, _FITTED_LEVELS))
    return seconds + 2e-7 * levels, needed + 120.0 * levels
