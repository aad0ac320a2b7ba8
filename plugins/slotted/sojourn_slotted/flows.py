"""The flows between slotted stations, as small batch processes: departures, splits, merges and compression."""

import heapq
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sojourn.model import DBMAP, Queue, Source
from sojourn.model.slot_blocks import SlotBlocks
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.linalg import kron
from sojourn_slotted.station import steady_levels

_RESTART = 1e-7  # so rarely a flow forgets its phase, which keeps periodic flows irreducible together
_HORIZONS = 13
_LONGEST = 4096


class Flow(NamedTuple):
    """`moves[k]` brings k jobs in a slot, and `phase` is stationary."""

    moves: Matrix
    phase: Vector

    @classmethod
    def of(cls, source: Source) -> "Flow":
        stream = source.stream()
        return cls(np.array([stream.d0, *stream.batches]), stream.phase)

    @classmethod
    def steady(cls, rate: float) -> "Flow":
        """Independent slots, with as little spread as this rate allows."""
        chances = np.zeros(int(rate) + 2)
        chances[-2:] = 1 - rate % 1, rate % 1
        return cls(chances[:, None, None], np.ones(1))

    def counts(self) -> Vector:
        """By phase, the mean jobs in the next slot."""
        return np.arange(len(self.moves)) @ self.moves.sum(axis=2)

    @property
    def rate(self) -> float:
        return float(self.phase @ self.counts())

    def process(self) -> DBMAP:
        moves = (1 - _RESTART) * self.moves + _RESTART * self.moves.sum(axis=2)[:, :, None] * self.phase
        return DBMAP(moves[0], list(moves[1:]))

    def thinned(self, share: float) -> "Flow":
        """Each job is kept with this probability."""
        sizes = range(len(self.moves))
        kept = [[math.comb(n, k) * share**k * (1 - share) ** max(n - k, 0) for n in sizes] for k in sizes]
        return Flow(np.tensordot(kept, self.moves, 1), self.phase)

    def beside(self, other: "Flow") -> "Flow":
        """Both flows together, as if they were independent. Batches too rare to matter lose their last jobs."""
        phase = kron(self.phase, other.phase)
        moves = np.zeros((len(self.moves) + len(other.moves) - 1, len(phase), len(phase)))
        for size, mine in enumerate(self.moves):
            moves[size : size + len(other.moves)] += [kron(mine, theirs) for theirs in other.moves]
        chances = moves.sum(axis=2) @ phase
        largest = int(np.flatnonzero(chances > 1e-12 * chances[1:].max())[-1])
        moves[largest] += moves[largest + 1 :].sum(axis=0)
        return Flow(moves[: largest + 1], phase)

    def _silences(self, longest: int) -> Vector:
        """By phase, the slots that surely pass without a job, counted up to `longest`."""
        silent, slots = ~self.moves[1:].any(axis=(0, 2)), np.zeros(len(self.phase), dtype=int)
        for _ in range(longest):
            slots += silent
            silent = silent & ~(self.moves[0][:, ~silent] > 0).any(axis=1)
        return slots

    def compressed(self, order: int) -> "Flow":
        """Phases are lumped where they promise about as many jobs over every horizon. The rate stays exact.

        So does a least gap between jobs, as far as the order allows: a queue behind it may never have to wait.
        """
        if len(self.phase) <= order and self.phase.all():
            return self
        step, surplus, outlooks = self.moves.sum(axis=0), self.counts() - self.rate, []
        for doubling in range(_HORIZONS):
            outlooks.append(surplus / 2 ** (doubling / 2))
            surplus, step = surplus + step @ surplus, step @ step
        members = np.zeros((len(self.phase), order))
        for index, cluster in enumerate(_clusters(np.array(outlooks).T, self.phase, self._silences(order // 3), order)):
            members[cluster, index] = 1
        return _from_joint((members.T * self.phase) @ self.moves @ members)


def _from_joint(joint: Matrix) -> Flow:
    """From the probabilities of (jobs, phase before, phase after)."""
    kept = joint.sum(axis=(0, 2)) > 1e-30
    joint = joint[:, kept][:, :, kept]
    phase = joint.sum(axis=(0, 2))
    return Flow(joint / phase[:, None], phase / phase.sum())


def _clusters(points: Matrix, weights: Vector, labels: Vector, count: int) -> list[Vector]:
    """At most `count` sets of indices with one label each. The one with most spread is cut across its longest axis."""

    def entry(members: Vector) -> tuple[float, int, Vector, Vector]:
        shares = weights[members]
        centred = points[members] - shares @ points[members] / shares.sum()
        spreads, axes = np.linalg.eigh((centred.T * shares) @ centred)
        side = centred @ axes[:, -1] > 0
        can_cut = spreads[-1] > 1e-20 and side.any() and not side.all()
        return -spreads[-1] * can_cut, int(members[0]), members, side

    heap = sorted(entry(np.flatnonzero((weights > 0) & (labels == label))) for label in set(labels[weights > 0]))
    while len(heap) < count and heap[0][0] < 0:
        *_, members, side = heapq.heappop(heap)
        heapq.heappush(heap, entry(members[side]))
        heapq.heappush(heap, entry(members[~side]))
    return [members for *_, members, _ in heap]


def _level_vectors(blocks: SlotBlocks) -> Matrix:
    """By level and phase. With unlimited room, the last row stands for all higher levels too."""
    levels = steady_levels(blocks)
    if levels.beyond is None:
        return np.array(levels.vectors)
    first, walk, _ = levels.beyond
    count = min(int(levels.law(1).quantile(np.array([1 - 1e-4]), np.array([1e-4]))[0]), _LONGEST) + 4 * walk.length
    rest = walk.states(first, np.array([count]))[0].reshape(walk.length, -1).sum(axis=0) @ walk.total
    return np.concatenate([levels.vectors, walk.blocks(first, count), rest[None]])


def departures(queue: Queue, groups: int) -> tuple[Flow, float]:
    """The flow out of a single server, and its mean jobs. Its levels are lumped into groups of growing width."""
    blocks = SlotBlocks(queue, DOUBLE)
    vectors = _level_vectors(blocks)
    (count, order), shared = vectors.shape, min(blocks.repeats_from, len(vectors))
    highest = count - 1 if blocks.top else max(count - 1 - blocks.repeats_from, 1)
    starts = [0]
    while len(starts) < groups and starts[-1] < highest:
        starts.append(
            max(starts[-1] + 1, round(starts[-1] * (highest / max(starts[-1], 1)) ** (1 / (groups + 1 - len(starts)))))
        )
    group = np.searchsorted(starts, np.arange(count + blocks.max_up), side="right") - 1
    joint = np.zeros((len(blocks.service.batches) + 1, len(starts), order, len(starts), order))
    for low, high in pairwise([*range(shared + 1), count]):
        levels = np.arange(low, high)
        for done, served in enumerate(blocks.serving(low)):
            for size, arriving in enumerate(blocks.arriving):
                weights = np.zeros((len(starts), len(starts), order))
                np.add.at(weights, (group[levels], group[levels - done + size]), vectors[levels])
                joint[done] += weights.swapaxes(1, 2)[..., None] * kron(arriving, served)[:, None]
    return _from_joint(joint.reshape(len(joint), len(starts) * order, -1)), float(
        np.arange(count) @ vectors.sum(axis=1)
    )
