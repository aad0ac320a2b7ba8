"""Queues in either clock and users' chains behind one face, and a range of their levels as a list of moves."""

import math
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.model import Chain, Queue, slot_blocks
from sojourn.model.orbit_blocks import queue_blocks
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, with_diagonal
from sojourn.numerics.sparse_chain import MAX_MOVES, MAX_STATES, SparseChain
from sojourn_transient.reach import outline


class Space:
    """`repeats_from` is the level from which rows are the same, but for jumps past `top`; None if there is none."""

    repeats_from: int | None
    is_orbit = False

    def __init__(self, model: Any, arith: Arith) -> None:
        self.model, self.arith, self.outline = model, arith, outline(model)
        self.top, self.is_slotted = self.outline.top, model.time == "slotted"

    def rates(self, level: int) -> dict[int, Matrix]:
        raise NotImplementedError

    def start(self, jobs: int) -> tuple[int, Vector]:
        """The level and the law of the phase with this many jobs."""
        raise NotImplementedError

    def completions(self, level: int) -> Vector:
        raise NotImplementedError

    def cycles(self) -> list[Matrix]:
        """The generators of the phases that drive the chain."""
        cycles: list[Matrix] = self.model.cycles()
        return cycles

    def reach(self, start: int, horizon: float, depth: float) -> int:
        """The outline's reach or, where a second try would be costly, Chernoff's bound for the repeating rows."""
        rough, level = self.outline.reach(start, horizon, depth), max(start, self.repeats_from or 0)
        events = sum(self.outline.rates(level + 1)) * horizon
        is_worth = self.repeats_from is not None and level < rough and 1 < self.outline.size(level) <= 64
        if not is_worth or events < 300 or (self.top is not None and self.top <= rough):
            return rough
        row = {jump: block.astype(float) for jump, block in self.rates(level).items() if jump}
        local = with_diagonal(self.rates(level)[0].astype(float), sum(block.sum(axis=1) for block in row.values()))
        low, high = 1e-7, 8 / self.outline.max_up
        for _ in range(3):
            tilts = np.geomspace(low, high, 9)
            tilted = local + sum(np.exp(jump * tilts)[:, None, None] * block for jump, block in row.items())
            growth = np.maximum(np.linalg.eigvals(tilted).real.max(axis=1), 0)
            climbs = (depth + math.log(events) + horizon * growth) / tilts
            low, high = tilts[max(climbs.argmin() - 1, 0)], tilts[min(climbs.argmin() + 1, 8)]
        return min(level + math.ceil(climbs.min()), self.top or 2**62)


class _ChainSpace(Space):
    def __init__(self, chain: Chain, arith: Arith) -> None:
        super().__init__(chain, arith)
        is_even = chain.repeating and not chain.growth
        self.repeats_from = len(chain.levels) + chain.longest_jumps[0] if is_even else None

    def rates(self, level: int) -> dict[int, Matrix]:
        return self.model.rates(level, self.arith)

    def start(self, jobs: int) -> tuple[int, Vector]:
        return jobs, self.arith.eye(self.model.size(jobs))[0]

    def cycles(self) -> list[Matrix]:
        """Those of a few levels, as if each held for ever."""
        last = len(self.model.levels) - (not self.model.repeating)
        rows = (self.model.rates(level, DOUBLE) for level in {0, last // 2, last})
        alike = ([block for block in row.values() if block.shape == row[0].shape] for row in rows)
        return [with_diagonal(np.sum(blocks, axis=0)) for blocks in alike]


class QueueSpace(Space):
    def __init__(self, queue: Queue, arith: Arith) -> None:
        super().__init__(queue, arith)
        self.blocks = queue_blocks(queue, arith)
        self.repeats_from, self.is_orbit = self.blocks.repeats_from, queue.retrial is not None

    def rates(self, level: int) -> dict[int, Matrix]:
        return self.blocks.rates(level)

    def start(self, jobs: int) -> tuple[int, Vector]:
        return self.blocks.start(jobs)

    def completions(self, level: int) -> Vector:
        return self.blocks.completions(level)


class _SlotSpace(Space):
    def __init__(self, queue: Queue, arith: Arith) -> None:
        super().__init__(queue, arith)
        self.blocks = slot_blocks.SlotBlocks(queue, arith)
        self.repeats_from = self.blocks.repeats_from

    def rates(self, level: int) -> dict[int, Matrix]:
        return self.blocks.rates(level)

    def start(self, jobs: int) -> tuple[int, Vector]:
        return jobs, self.blocks.start() @ kron(self.arith.eye(self.model.arrival_order), self.blocks.joined(0, jobs))

    def completions(self, level: int) -> Vector:
        done = sum(count * block.sum(axis=1) for count, block in enumerate(self.blocks.serving(level)))
        return np.tile(done, self.model.arrival_order)


def space_of(model: Any, arith: Arith) -> Space:
    if isinstance(model, Chain):
        return _ChainSpace(model, arith)
    return _SlotSpace(model, arith) if model.time == "slotted" else QueueSpace(model, arith)


class Window:
    """The levels 0 to `high`. A move that leaves them upwards ends the chain."""

    def __init__(self, space: Space, high: int) -> None:
        self.space, self.high, self.arith = space, high, space.arith
        if (states := space.outline.states(high)) > 2 * MAX_STATES // (1 if self.arith.native else 20):
            raise AccuracyError(f"the chain spreads over more than {states:,} states; set a capacity")
        self.distinct = high if space.repeats_from is None else min(space.repeats_from, high)
        self.rows = [space.rates(level) for level in range(self.distinct + 1)]
        self.sizes = np.array([len(row[0]) for row in self.rows])[np.minimum(np.arange(high + 1), self.distinct)]
        self.offsets = np.concatenate([[0], np.cumsum(self.sizes)])
        self.order = int(self.offsets[-1])

    def _runs(self) -> list[tuple[int, Matrix, Vector]]:
        """Each jump with its block and the levels that have it. Blocks of one shape are stacked."""
        groups: dict[tuple[int, ...], tuple[list[Matrix], list[int]]] = {}
        for level, row in enumerate(self.rows[:-1]):
            for jump, block in row.items():
                stack, levels = groups.setdefault((jump, *block.shape), ([], []))
                stack.append(block)
                levels.append(level)
        runs = []
        for (jump, rows, columns), (stack, levels) in groups.items():
            step = max(1, 1_000_000 // (rows * columns))
            runs += [
                (jump, np.array(stack[k : k + step]), np.array(levels[k : k + step]))
                for k in range(0, len(stack), step)
            ]
        return runs + [
            (jump, block[None], np.arange(self.distinct, self.high + 1)) for jump, block in self.rows[-1].items()
        ]

    @lazy
    def chain(self) -> SparseChain:
        """With no initial law."""
        parts, moves, top = [], 0, self.space.top
        ceiling = self.high + 1 if top is None else min(top, self.high + 1)
        for jump, stack, levels in self._runs():
            rows, columns = (stack[0] if len(stack) == 1 else (stack != 0).any(axis=0)).nonzero()
            if (moves := moves + len(rows) * len(levels)) > 2 * MAX_MOVES:
                raise AccuracyError(f"the chain has more than {moves:,} moves; set a capacity, or use fewer phases")
            landings = np.minimum(levels + jump, ceiling) if jump > 0 else np.maximum(levels + jump, 0)
            sources, targets = self.offsets[levels][:, None] + rows, self.offsets[landings][:, None] + columns
            parts.append((sources, targets, stack[:, rows, columns].repeat(len(levels) // len(stack), axis=0)))
        sources, targets, rates = (np.concatenate(part, axis=None) for part in zip(*parts, strict=True))
        exits, ends = self.arith.zeros(self.order), targets >= self.order
        np.add.at(exits, sources[ends], rates[ends])
        kept = ~ends & (sources != targets) & (rates != 0)
        nowhere = self.arith.zeros(self.order)
        return SparseChain(nowhere, self.arith.zero, sources[kept], targets[kept], rates[kept], exits, self.arith)

    def placed(self, laws: dict[int, Vector]) -> Vector:
        """A vector over the states from its parts by level."""
        vector = self.arith.zeros(self.order)
        for level, law in laws.items():
            vector[self.offsets[level] : self.offsets[level + 1]] = law
        return vector

    @lazy
    def levels(self) -> Vector:
        return np.repeat(np.arange(self.high + 1), self.sizes)

    def _inside(self, name: str) -> Vector:
        """A reading of a retrial queue's states that does not depend on the orbit."""
        assert isinstance(self.space, QueueSpace)
        return np.tile(getattr(self.space.blocks, name)(0), self.high + 1)

    @lazy
    def jobs(self) -> Vector:
        return self.levels + self._inside("jobs") if self.space.is_orbit else self.levels

    @lazy
    def queued(self) -> Vector:
        return self.jobs - self.busy if self.space.model.makes_wait else self.levels * self.space.is_orbit

    @lazy
    def busy(self) -> Vector:
        if self.space.is_orbit:
            return self._inside("busy")
        return np.minimum(self.levels, self.space.model.busy(self.high))

    @lazy
    def completions(self) -> Vector:
        parts = [self.space.completions(level) for level in range(self.distinct + 1)]
        return np.concatenate([*parts, np.tile(parts[-1], self.high - self.distinct)])
