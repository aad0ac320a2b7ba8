"""What laws and processes have in common: each is a source of events."""

from typing import Any, Self

from sojourn.errors import ModelError
from sojourn.model.struct import Struct
from sojourn.model.values import Written
from sojourn.numerics.arith import DOUBLE, Arith, Number
from sojourn.numerics.lazy import lazy
from sojourn.numerics.streams import Stream


class Source(Struct):
    """A process, or a law used as a renewal process.

    The attributes below cost no linear algebra, so a plugin's predicate may read them.
    """

    is_discrete = False
    """It counts slots."""
    is_rational = False
    """ME or RAP: its matrices may have negative entries."""

    @property
    def order(self) -> int:
        """The number of phases; 0 for a law without any."""
        raise NotImplementedError

    @property
    def is_renewal(self) -> bool:
        """Whether the times between events are independent."""
        return True

    @property
    def max_batch(self) -> int:
        return 1

    def stream(self, arith: Arith = DOUBLE) -> Stream:
        """Its matrices, with the diagonal rebuilt. Only for a source with phases."""
        raise NotImplementedError

    def job_rate(self, arith: Arith = DOUBLE) -> Number:
        """Jobs per time unit (per slot, in slotted time)."""
        with arith.active():
            return self.stream(arith).rate

    @lazy
    def rate(self) -> Any:
        """Jobs per time unit."""
        return float(self.job_rate())

    def scaled(self, factor: Written) -> Self:
        """The same source with every time multiplied by `factor`."""
        raise ModelError(f"a {self.kind} counts whole slots and cannot be rescaled")
