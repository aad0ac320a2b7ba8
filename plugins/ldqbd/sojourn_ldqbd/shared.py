"""An unlimited station where every job is in service, with phases. Long queues are solved on `Mixes`."""

from functools import partial

import numpy as np

from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import Levels
from sojourn.numerics.truncation import Cut, Deepest
from sojourn.result.solution import Readings
from sojourn_ldqbd.phased import Phased

_FEWEST_TERMS = 11
_WORTH = 4  # times fewer states; it takes a few degrees to find the right one


class Shared(Phased):
    """The degree rises until two in a row agree in every level. If none do, the chain of all multisets answers."""

    @lazy
    def _whole(self) -> Deepest[Cut]:
        return Deepest(lambda missing: self.cut_off(missing, self._whole.best, self.every_state, 2))

    def finite_levels(self, missing: float) -> Cut:
        cut = self.levels(missing)
        return cut if self._is_whole(cut) else self._whole(missing)

    def _is_whole(self, cut: Cut) -> bool:
        return len(cut.value.vectors[-1]) == self.blocks.size(len(cut.value.vectors) - 1)

    def _up_to(self, degree: int, top: int) -> Levels:
        is_worth = self.projector.shrinks(degree, top) > _WORTH
        return self.projector.levels(degree, top) if is_worth else self.every_state(top)

    def solve_levels(self, missing: float) -> Cut:
        coarse = None
        for degree in self.projector.degrees(_FEWEST_TERMS):
            cut = self.cut_off(missing / 2, coarse or self._within.best, partial(self._up_to, degree), 4)
            if self._is_whole(cut):
                return cut
            if coarse:
                checked, error = self._checked(coarse, cut)
                if checked.above <= missing and checked.below <= missing:
                    self.error = max(self.error, error)
                    return checked
            coarse = cut
        return self._whole(missing)

    def _checked(self, coarse: Cut, fine: Cut) -> tuple[Cut, float]:
        """`fine`, where what differs by more than a part of `tol` counts as missing; and the error of its moments."""
        both = coarse.value.masses(), fine.value.masses()
        length = max(map(len, both))
        rough, masses = (np.pad(part, (0, length - len(part))) for part in both)
        gaps, mode, weights = abs(masses - rough), masses.argmax(), 1 + np.arange(length) ** 2
        tolerated = np.minimum(gaps, self.tol / 4 * abs(masses))
        below, above = (float(part.sum()) for part in np.split(gaps - tolerated, [mode]))
        return Cut(fine.value, fine.above + above, below), float(tolerated @ weights / (masses @ weights))

    def details(self) -> Readings:
        last = len(self.cut.value.vectors) - 1
        return super().details() | {"level_probabilities": lambda: self.every_state(last).vectors}
