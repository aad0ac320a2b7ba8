"""How many jobs behind a tagged one can still change its speed.

On several servers those can overtake it, so no number is enough for certain. But the speed changes only if the station
all but empties during the job's stay, and a supermartingale bounds that chance by z^-behind w^-ahead.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.model.blocks import RoomBlocks
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.markov import occupancy
from sojourn.numerics.streams import Phases

_LOG_TILTS = np.geomspace(1e-6, 3, 100)


class Followers(NamedTuple):
    """With `most` behind the next job to start, its speed is settled. Each job ahead of it stands for `slope` more."""

    most: int
    slope: float = 0.0

    def enough(self, waiting_ahead: int) -> int:
        return max(self.most - math.floor(self.slope * waiting_ahead), 0)

    @property
    def reach(self) -> int:
        """The jobs waiting ahead from which `enough` no longer changes."""
        return math.ceil(self.most / self.slope) + 1 if self.slope else 0


def _growth(tilted: Matrix) -> tuple[Vector, Vector]:
    """For each of a stack, the dominant eigenvalue, and the logarithm of its vector's largest entry over its least."""
    values, vectors = np.linalg.eig(tilted.astype(float))
    members, dominant = np.arange(len(values)), values.real.argmax(axis=1)
    sizes = abs(vectors[members, :, dominant])
    return values.real[members, dominant], -np.log(sizes.min(axis=1) / sizes.max(axis=1) + 1e-300)


def overtaking(blocks: RoomBlocks, own: Phases, missing: float, *, is_open: bool) -> Followers | None:
    """Wrong with a chance of at most `missing`; None if no bound is found. Arrivals count only if none is held back."""
    queue, arrivals = blocks.queue, blocks.arrivals
    assert queue.speeds is not None
    crowded, tilts = max(len(queue.speeds), queue.servers), np.exp(_LOG_TILTS)[:, None, None]
    initial, generator, exits = (part.astype(float) for part in blocks.servers.law)
    serving, serving_spread = _growth(generator + tilts * np.outer(exits, initial))
    arriving = arriving_spread = np.zeros(len(tilts))
    if is_open:
        batches = (batch.astype(float) * (1 / tilts) ** size for size, batch in enumerate(arrivals.batches, 1))
        arriving, arriving_spread = _growth(sum(batches, arrivals.d0.astype(float)))
    spare = -arriving / float(blocks.pace(crowded))
    # E exp(0.9 X / longest) is at most 10, from any phase of the job's own service X.
    longest = float(occupancy(own.generator, own.exits, blocks.arith).sum(axis=1).max())
    constants = math.log(10 / missing) + arriving_spread + 2 * queue.servers * serving_spread
    needed = np.where((queue.servers - 1) * serving <= spare + 0.9 / longest, constants / _LOG_TILTS, math.inf)
    if needed[behind := needed.argmin()] == math.inf:
        return None
    ahead = _LOG_TILTS[queue.servers * serving <= spare[behind]].max(initial=0)
    return Followers(crowded + math.ceil(needed[behind]), float(ahead / _LOG_TILTS[behind]))
