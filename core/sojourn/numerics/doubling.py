"""The chances of leaving a band of levels, as the band doubles until nothing crosses it.

In a matrix of `passages`, the first `small` states enter the band at one edge and the others at the opposite one.
The diagonal blocks cross it and the other two come back. A last column, if any, is killed. Rows sum to 1, and are kept
so (after Nguyen and Poloni 2015). That does the work of a shift at loads near 1, and leaves small entries their digits.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix
from sojourn.numerics.linalg import least, row_sums
from sojourn.numerics.markov import occupancy

MAX_DOUBLINGS = 1200  # each halves the distance to a null drift, so this is beyond the digits of any arithmetic
FEW_STATES = 24  # up to here a doubling spends its time in calls
_HUGE = 1e60


class Settled(NamedTuple):
    """`error` estimates the relative error: of each entry for a Markov chain, else of the largest in a row."""

    passages: Matrix
    iterations: int
    error: float


def conserved(rows: Matrix) -> Matrix:
    """Rows of any sign that should sum to 1, with each entry giving way in proportion to its size."""
    sizes = abs(rows)
    return rows - sizes * ((rows.sum(axis=-1, keepdims=True) - 1) / sizes.sum(axis=-1, keepdims=True))


def absorbed(inner: Matrix, outer: Matrix, is_chain: bool, arith: Arith) -> Matrix:
    """(I - inner)⁻¹ outer, whose rows sum to 1."""
    if not is_chain:
        return arith.solve(arith.eye(inner.shape[-1]) - inner, outer)
    return occupancy(inner, row_sums(outer), arith).dot(outer)


class _Masks:
    """`settled` marks the passages that come back or are killed; the rest serve a chain of few states."""

    def __init__(self, small: int, order: int) -> None:
        is_small = np.arange(order) < small
        self.sides, self.is_back = (1.0 * is_small, 1.0 - is_small), is_small[:, None] != is_small
        self.settled = np.column_stack([self.is_back, np.ones(order, dtype=bool)])
        if order <= FEW_STATES:
            self.back, self.eye, units = self.is_back.astype(float), np.eye(order), np.where(is_small, 2.0, 1.0)
            self.units = units / units[:, None]  # exact, and keeps a certain return from tying with the pivot
            self.in_order = lapack.dgetrf(self.eye)[1].tobytes()


_kept_masks = lru_cache(maxsize=64)(_Masks)


class Band:
    """Unless `is_chain`, entries may have either sign or be complex, and passages may be stacks."""

    def __init__(self, small: int, order: int, is_chain: bool, arith: Arith) -> None:
        self.small, self.order, self.is_chain, self.arith = small, order, is_chain, arith
        self.masks = (_kept_masks if order <= FEW_STATES else _Masks)(small, order)

    def settled(self, passages: Matrix) -> Settled:
        """Only the first `small` states are ever inverted, and a chain without subtraction."""
        if (found := self._repeated(self._doubled, passages, MAX_DOUBLINGS)) is None:
            raise AccuracyError("the doubling for a fluid queue did not converge")
        return found

    def settled_unchecked(self, passages: Matrix, most: int) -> Settled | None:
        """For `FEW_STATES` of a chain in doubles: the row sums are left to drift, and then measure the error.

        None if `most` doublings are too few.
        """
        if (found := self._repeated(self._doubled_whole, passages * self.masks.units, most)) is None:
            return None
        sums = row_sums(passages := found.passages / self.masks.units)
        drift = max(1 - min(each := sums.tolist()), max(each) - 1)
        return Settled(passages / sums[:, None], found.iterations, found.error + 8 * drift)

    def _repeated(self, step: Callable[[Matrix], Matrix | None], passages: Matrix, most: int) -> Settled | None:
        for iteration in range(1, most):
            if (doubled := step(passages)) is None:
                break
            passages = doubled
            if (iteration > 4 and self._has_crossed(passages)) if self.is_chain else self._has_faded(passages):
                # Errors add up over the range that a state without drift wanders: the root of the steps.
                wander = 2.0 ** (iteration / 2 if self.is_chain else min(iteration, 1000))
                return Settled(passages, iteration, self.arith.eps * (self.order + 4 * iteration + 4 * wander))
        return None

    def _doubled_whole(self, passages: Matrix) -> Matrix | None:
        """None if LAPACK exchanged rows, which would cost small entries their digits."""
        masks = self.masks
        back = passages * masks.back
        across = passages - back
        _, exchanges, visits, info = lapack.dgesv((masks.eye - back).T, across.T, True)
        back += visits.T.dot(across)
        return None if info or exchanges.tobytes() != masks.in_order else back

    def _doubled(self, passages: Matrix) -> Matrix:
        small, order = self.small, self.order
        paths = passages[..., small:order] @ passages[..., small:, :]
        loops = paths[..., :small, :small].copy()
        paths[..., :small, :small] = passages[..., :small, :small]
        if passages.shape[-1] > order:
            paths[..., :small, order] += passages[..., :small, order]
        doubled = paths[..., :small] @ absorbed(loops, paths[..., :small, :], self.is_chain, self.arith)
        doubled[..., small:, small:] += paths[..., small:, small:]
        np.add(doubled, passages, out=doubled, where=self.masks.settled[:, : passages.shape[-1]])
        return doubled / row_sums(doubled)[:, None] if self.is_chain else conserved(doubled)

    def _has_crossed(self, passages: Matrix) -> bool:
        """Whether what is still missing from a chain's returns is below the rounding of the smallest."""
        small, order, eps = self.small, self.order, self.arith.eps
        if min(passages.item(0), passages.item(small, small)) > eps:
            return False
        square, (first, second) = passages[:, :order], self.masks.sides
        missing, back = min(first.dot(square).dot(first), second.dot(square).dot(second)), square[self.masks.is_back]
        return bool(missing <= eps * (lowest if (lowest := least(back)) > 0 else back[back > 0].min(initial=1)))

    def _has_faded(self, passages: Matrix) -> bool:
        """Whether the crossings are negligible. Left of the imaginary axis one grows, and only their product fades."""
        stack, small, order = passages.reshape(-1, self.order, self.order + 1), self.small, self.order
        one, other = abs(stack[:, :small, :small]).sum(axis=(1, 2)), abs(stack[:, small:, small:order]).sum(axis=(1, 2))
        if not (one * other).max() < _HUGE:
            raise AccuracyError("the doubling for a fluid queue diverges")
        larger = np.maximum(one, other)
        done = np.minimum(one, other) * np.maximum(larger, 1) <= self.arith.eps
        if done.all():
            return True
        # Before it can overflow, the growing crossing passes its size to the other. The last column balances the rows.
        for member in np.flatnonzero(larger > _HUGE):
            factor = 1 / one[member] if one[member] > other[member] else other[member]
            stack[member, :small, :small] *= factor
            stack[member, small:, small:order] /= factor
            stack[member, :, order] = 1 - stack[member, :, :order].sum(axis=1)
        return False
