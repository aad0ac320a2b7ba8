"""The levels of an unlimited station that serves every job at once, on `Mixes` of rising degree."""

from functools import cache

from sojourn.errors import AccuracyError
from sojourn.hooks import MAX_BYTES
from sojourn.model import Queue
from sojourn.model.blocks import RoomBlocks, service_phases, service_size
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Vector
from sojourn.numerics.levels import Levels, stationary_levels
from sojourn.numerics.linalg import with_diagonal
from sojourn_ldqbd.mixes import Mixes

_DEGREES = (3, 5, 7, 10, 14, 20, 28, 40)
_MOST_TERMS, _MAX_LEVELS = 300, 100_000


def _signed_times(rates: Matrix, exits: Vector, arith: Arith) -> Matrix:
    return arith.inv(-with_diagonal(rates, exits))


class Projector:
    def __init__(self, queue: Queue) -> None:
        self.queue, self._mixes = queue, cache(lambda degree: Mixes(service_phases(queue.services[0], DOUBLE), degree))

    def degrees(self, fewest_terms: int) -> list[int]:
        return [degree for degree in _DEGREES if fewest_terms <= service_size(self.queue, degree) <= _MOST_TERMS]

    def shrinks(self, degree: int, top: int) -> float:
        """The factor by which this degree cuts the states of level `top`."""
        return service_size(self.queue, top) / service_size(self.queue, degree)

    def blocks(self, degree: int) -> RoomBlocks:
        blocks = RoomBlocks(self.queue, DOUBLE)
        blocks.servers = self._mixes(degree)
        return blocks

    def levels(self, degree: int, top: int) -> Levels:
        """With `top` as a capacity. The weights in a level have either sign, and sum to its probability."""
        blocks = self.blocks(degree)
        if top > _MAX_LEVELS or 8 * top * blocks.max_up * blocks.size(top) ** 2 > MAX_BYTES:
            raise AccuracyError(f"the cut must lie beyond {top:,} jobs; ask by name for method='ldqbd.pooled'")
        blocks.top = top
        return stationary_levels(blocks.rates, top, DOUBLE, max_up=blocks.max_up, invert=_signed_times)
