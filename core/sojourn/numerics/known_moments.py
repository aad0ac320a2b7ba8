"""A time whose moments are all at hand, while its shape is costly or out of reach."""

from collections.abc import Callable

from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.distributions import Time, Unavailable
from sojourn.numerics.shapes import DeferredTime


class KnownMoments(DeferredTime):
    """`build` is called when anything but a moment is read."""

    def __init__(self, moment: Callable[[int], Number], build: Callable[[], Time], arith: Arith) -> None:
        super().__init__(None, build, arith)
        self._moment = moment

    def moment(self, order: int) -> Number:
        return self._moment(order)

    def variance(self) -> Number:
        """The shape may know a small variance better than the subtraction does."""
        variance = Time.variance(self)
        if self.arith.native and 1000 * variance < self.moment(2):
            try:
                return self.built.variance()
            except Unavailable:
                return variance
        return variance

    def scale(self) -> Number:
        return self.built.scale()
