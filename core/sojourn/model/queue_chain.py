"""A Markovian queue as a `Chain` whose level is its number of jobs."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from sojourn.errors import ModelError, NoMethodError, brief
from sojourn.model import blocks, slot_blocks, values
from sojourn.model.base import Model
from sojourn.model.chain import MAX_ENTRIES, Chain, Level, Row
from sojourn.model.orbit_blocks import OrbitBlocks
from sojourn.model.queue import Queue
from sojourn.numerics.arith import Arith, Matrix
from sojourn.numerics.linalg import with_diagonal


def queue_chain(model: Model, top: int | None, arith: Arith) -> Chain:
    if not isinstance(model, Model):
        raise ModelError(f"must be a queue, not {brief(model)}", "model")
    queue = model.simplified()
    if isinstance(queue, Chain) and top is None:
        return queue
    if not isinstance(queue, Queue):
        raise NoMethodError(f"a chain on the number of jobs needs a single queue; this is a {queue.kind}")
    if reason := (slot_blocks if queue.time == "slotted" else blocks).refusal(queue):
        raise NoMethodError(f"this queue has no chain of blocks on its number of jobs: the builder {reason}")
    if top is not None:
        least = queue.room if queue.retrial else queue.servers
        top = values.inside("top", lambda value: values.whole(value, least), top)
        if not queue.retrial:
            queue = queue.replace(capacity=min(top, queue.capacity if isinstance(queue.capacity, int) else top))
    with arith.active():
        return _slotted(queue, arith) if queue.time == "slotted" else _continuous(queue, top, arith)


def _check_size(levels: int, jumps: int, order: int) -> None:
    if (levels + 2) * jumps * (order**2 + 200) > MAX_ENTRIES or order > values.MAX_ORDER:
        raise NoMethodError(
            f"the blocks of {levels + 1:,} levels of up to {order:,} phases are too large to list; "
            "use fewer servers or phases, or cut the chain with top"
        )


def _slotted(queue: Queue, arith: Arith) -> Chain:
    top = queue.capacity if isinstance(queue.capacity, int) else None
    listed = slot_blocks.repeats_from(queue)
    jumps = slot_blocks.max_down(queue) + queue.sources[0].max_batch + 1
    _check_size(listed, jumps, queue.arrival_order * slot_blocks.service_size(queue))
    return _assembled(slot_blocks.SlotBlocks(queue, arith).rates, listed, top, "slotted", arith)


def _continuous(queue: Queue, top: int | None, arith: Arith) -> Chain:
    service, jumps = queue.services[0], blocks.max_up(queue) + blocks.max_down(queue) + 1
    top = top if queue.retrial else blocks.top_level(queue)
    listed = max(queue.servers + 1, service.max_batch, 0 if queue.speeds is None else len(queue.speeds))
    if queue.retrial:
        listed = queue.room + service.max_batch
    elif not queue.makes_wait and service.order > 1:
        if top is None:
            raise NoMethodError(
                f"under discipline {queue.discipline!r} every job has a phase, so the blocks grow with the level "
                "and never repeat; cut the chain with top"
            )
        listed = top + 1
    listed = listed if top is None else min(listed, top + 1)
    _check_size(listed, jumps, blocks.level_size(queue, listed if top is None else min(listed, top)))
    if queue.retrial:
        rates = _by_jobs(OrbitBlocks(queue, arith))
    else:
        # Without its capacity the queue's rows repeat; the chain's top then cuts the jumps in the same way.
        rates = blocks.RoomBlocks(queue.replace(capacity=None) if top is None or listed <= top else queue, arith).rates
    grows = blocks.repeats_from(queue) is None and (top is None or listed <= top)
    # Over very many levels, the rates that do not grow cost those that do no digits. A delay station has none.
    growth = _growth(rates, listed, 1 if queue.discipline == "delay" else 2**80) if grows else None
    return _assembled(rates, listed, top, "continuous", arith, growth)


def _growth(rates: Callable[[int], Row], listed: int, span: int) -> Row:
    """What each further job adds to the rates: it abandons, retries or has a server of its own."""
    low, high = rates(listed), rates(listed + span)
    return {jump: (high[jump] - low[jump]) / span for jump in high if jump <= 0}


def _by_jobs(orbit: OrbitBlocks) -> Callable[[int], Row]:
    """The rows of a retrial queue when the level counts the jobs inside as well as those in orbit."""
    offsets, room = orbit.offsets, orbit.queue.room

    def rates(jobs: int) -> Row:
        def empty(jump: int) -> Matrix:
            return orbit.arith.zeros((offsets[min(jobs, room) + 1], offsets[min(jobs + jump, room) + 1]))

        row = {jump: empty(jump) for jump in range(-min(jobs, orbit.room.service.max_batch), orbit.max_up + 1)}
        for inside in range(min(jobs, room) + 1):
            source, orbiting = orbit.part(inside), jobs - inside
            for joining, after, block in orbit.moves(inside):
                row[joining + after - inside][source, orbit.part(after)] += block
            if orbiting:
                row[-1][source, source] += orbit.arith.eye(orbit.room.size(inside)) * (orbit.abandon_rate * orbiting)
            if orbiting and inside < orbit.open_below:
                row[0][source, orbit.part(inside + 1)] += orbit.success(inside) * orbit.retrying(orbiting)
        return row

    return rates


def _assembled(
    rates: Callable[[int], Row],
    listed: int,
    top: int | None,
    time: str,
    arith: Arith,
    growth: Row | None = None,
) -> Chain:
    def level(row: Row) -> Level:
        row = dict(row)
        if time == "continuous":
            row[0] = with_diagonal(row[0], sum(block.sum(axis=1) for jump, block in row.items() if jump))
        written = {jump: _written(block, arith) for jump, block in row.items()}
        down, up = range(-1, min(row) - 1, -1), range(1, max(row) + 1)
        return Level(down=[written[jump] for jump in down], local=written[0], up=[written[jump] for jump in up])

    if top is not None and top < listed:
        return Chain(levels=[level(rates(number)) for number in range(top + 1)], time=time)
    levels = [level(rates(number)) for number in range(listed)]
    return Chain(
        levels=levels, repeating=level(rates(listed)), growth=level(growth) if growth else None, top=top, time=time
    )


def _written(block: Matrix, arith: Arith) -> Any:
    return block if arith.native else np.frompyfunc(lambda entry: Fraction(arith.export(entry)), 1, 1)(block)
