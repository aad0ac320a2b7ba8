"""The level of an unlimited chain whose blocks grow, from a cut that moves up until a value no longer feels it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import MAX_BYTES
from sojourn.model import Chain
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.banded import finite_levels
from sojourn.numerics.distributions import Count, Table
from sojourn_chain import level_bytes

_MAX_LEVELS = 2**19
_UNDERFLOW = 1e-305


class GrowingCount(Count):
    """`slack` is the share of any value that the cut may drop."""

    def __init__(self, model: Chain, arith: Arith, slack: float) -> None:
        self.model, self.arith, self.slack = model, arith, slack
        top = len(model.levels) + 8 * max(*model.longest_jumps, 4)
        while not model.drift_at(top // 2 + len(model.levels) // 2, arith) < 0:
            top = self._allowed(2 * top)
        self._cut(self._allowed(top))

    def _allowed(self, top: int) -> int:
        if top > _MAX_LEVELS or top * level_bytes(self.model, self.model.size(top)) > MAX_BYTES:
            raise AccuracyError(f"the chain would have to be cut above level {top:,}; set a top if that is meant")
        return top

    def _cut(self, top: int) -> None:
        model, arith = self.model, self.arith
        self.top, self.levels = (
            top,
            finite_levels(partial(model.rates, arith=arith), top, model.longest_jumps[1], arith),
        )
        self._table = Table(self.levels.masses(), arith)

    def dropped(self, order: int) -> Number:
        """What the levels above the cut would add to a moment, if they fell as fast as the last quarter does."""
        width = (self.top - len(self.model.levels)) // 8
        before, last = self._table.probabilities[-2 * width :].reshape(2, width).sum(axis=1)
        ratio = last / before * (1 + self.arith.one * width / self.top) ** order if before else 0
        return last / (1 - ratio) * self.arith.number(self.top) ** order if ratio < 1 else self.arith.inf

    def _enough(self, read: Callable[[Table], Any], size: Callable[[Any], Number], order: int = 0) -> Any:
        """`read` of the first cut that drops nothing beside the `size` of what is read."""
        while self.dropped(order) > max(self.slack * size(found := read(self._table)), _UNDERFLOW * self.arith.native):
            self._cut(self._allowed(2 * self.top))
        return found

    def moment(self, order: int) -> Number:
        return self._enough(lambda table: table.moment(order), abs, order)

    def variance(self) -> Number:
        return self._enough(Table.variance, abs, 2)

    def sf(self, x: Vector) -> Vector:
        if not self.arith.native:
            self._allowed(int(x.max()))  # these numbers never underflow, so the cut has to pass every point
        return self._enough(lambda table: table.sf(x), np.min)

    def cdf(self, x: Vector) -> Vector:
        return self._table.cdf(x)

    def pmf(self, n: Vector) -> Vector:
        self.sf(n)
        return self._table.pmf(n)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        return self._enough(lambda table: table.quantile(below, above), lambda _: above.min())

    def vector(self, level: int) -> Vector:
        self.sf(np.array([level]))
        return self.levels.vector(level)
