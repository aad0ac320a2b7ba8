"""The Riccati equation of a Markov fluid queue, by alternating-directional doubling (Wang, Wang and Li 2012).

Every iterate is a matrix of probabilities, and its rows are kept summing to 1 (after Nguyen and Poloni 2015).
That does the work of a shift at loads near 1 and, unlike a shift, leaves small entries their digits.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, SingularError, Vector
from sojourn.numerics.linalg import is_markovian, least, norm, occupancy, row_sums

MAX_DOUBLINGS = 1200  # each halves the distance to a null drift, so this is beyond the digits of any arithmetic
_HUGE = 1e60
_HASTY_ORDER, _HASTY_DOUBLINGS, _HASTY_DRIFT = 24, 16, 4096


class Returns(NamedTuple):
    """Where a fluid first comes back to the level that it left."""

    psi: Matrix
    """Ψ: from each rising state to each falling one."""
    dual: Matrix
    """From each falling state to each rising one."""
    lost: Vector
    """1 - Ψe, without subtraction: the chance of being killed or of never coming back."""
    error: float
    """An estimate of the relative error: of each entry for a Markov chain, else of the largest in a row."""
    iterations: int


def first_returns(
    generator: Matrix, rising: int, arith: Arith, *, exits: Vector | None = None, pace: int = 9, is_heavy: bool = False
) -> Returns:
    """The minimal Ψ with T₊₋ + T₊₊ Ψ + Ψ T₋₋ + Ψ T₋₊ Ψ = 0.

    The level climbs at rate 1 in the first `rising` states of `generator` T and falls at rate 1 in the others; for
    other speeds, divide each row by its own. The drift may have either sign. Rows sum to minus `exits` (default 0).
    Entries may have either sign (ME, RAP). For a transform at s, subtract s from the diagonal of the states whose time
    counts, and pass it in `exits`; s may be complex, and `generator` and `exits` may be stacks.

    The first step lasts 8 / `pace` of the shortest mean stay. Another `pace` above 8 changes only the rounding.
    `is_heavy` says that the drift is nearly 0, which spares a quick try that would fail.
    """
    if arith.rational:
        arith.exp(arith.one)  # refuses
    order = generator.shape[-1]
    is_chain = generator.ndim == 2 and _is_real(generator) and is_markovian(generator)
    is_chain = is_chain and (exits is None or bool(exits.min() >= 0))
    is_small = is_chain and exits is None and order <= _HASTY_ORDER and arith.native and not is_heavy
    found = _Doubling(rising, order, True, arith, is_careful=False).hastily(generator, pace) if is_small else None
    # With care only the smaller side is ever inverted, so it goes first.
    is_flipped = 2 * rising > order and not found
    small = order - rising if is_flipped else rising
    if is_flipped:
        turn = np.arange(rising, rising + order) % order
        generator, exits = generator[..., turn[:, None], turn], None if exits is None else exits[..., turn]
    passages, iterations, drift = found or _Doubling(small, order, is_chain, arith).run(generator, exits, pace)
    up, down = slice(small), slice(small, order)
    if is_flipped:
        up, down = down, up
    lost = row_sums(passages[..., up, up])
    if exits is not None or not is_chain:
        lost = lost + passages[..., up, order]
    # A state with no drift of its own wanders over the square root of the steps, and errors add up over that range.
    wander = 2.0 ** (iterations / 2 if is_chain else min(iterations, 1000))
    error = 8 * drift + arith.eps * (order + 4 * iterations + 4 * wander)
    return Returns(passages[..., up, down], passages[..., down, up], lost, error, iterations)


def conserved(rows: Matrix) -> Matrix:
    """Rows of any sign that should sum to 1, with each entry giving way in proportion to its size."""
    sizes = abs(rows)
    return rows - sizes * ((rows.sum(axis=-1, keepdims=True) - 1) / sizes.sum(axis=-1, keepdims=True))


def _is_real(matrix: Matrix) -> bool:
    if matrix.dtype != object:
        return matrix.dtype.kind == "f"
    return all(type(entry.real) is type(entry) for entry in matrix.flat)


class _Doubling:
    """The chances of leaving a band of levels, as the band doubles.

    The diagonal blocks of `passages` cross the band and the other two come back. A last column, if any, is killed.
    """

    def __init__(self, small: int, order: int, is_chain: bool, arith: Arith, *, is_careful: bool = True) -> None:
        self.small, self.order, self.is_chain, self.arith = small, order, is_chain, arith
        self.whole_eye = arith.eye(order)
        self.eye = self.whole_eye[:small, :small]
        self.returning = self.settled = np.zeros((order, order), dtype=bool)
        self.returning[:small, small:] = self.returning[small:, :small] = True
        self.is_careful = is_careful
        if not is_careful:
            self.mask = self.returning.astype(float)

    def hastily(self, generator: Matrix, pace: int) -> tuple[Matrix, int, float] | None:
        """`run` without the checks, which most chains do not need. A small chain spends its time in calls."""
        with suppress(SingularError):
            if found := self._iterate(self._first(generator, None, pace), _HASTY_DOUBLINGS):
                sums = row_sums(found[0])
                if (drift := norm(sums - 1)) <= _HASTY_DRIFT * self.arith.eps:
                    return found[0] / sums[:, None], found[1], drift
        return None

    def run(self, generator: Matrix, exits: Vector | None, pace: int) -> tuple[Matrix, int, float]:
        """The last passages, the doublings, and how far the rows had drifted from a sum of 1."""
        if exits is not None or not self.is_chain:
            self.settled = np.concatenate([self.returning, np.ones((self.order, 1), dtype=bool)], axis=1)
            exits = generator[..., 0] * 0 if exits is None else exits
        if found := self._iterate(self._first(generator, exits, pace), MAX_DOUBLINGS):
            return *found, 0.0
        raise AccuracyError("the doubling for a fluid queue did not converge")

    def _iterate(self, passages: Matrix, most: int) -> tuple[Matrix, int] | None:
        for iteration in range(1, most):
            passages = self._doubled(passages)
            if self.is_careful:
                passages = passages / row_sums(passages)[:, None] if self.is_chain else conserved(passages)
            if (iteration > 4 and self._has_crossed(passages)) if self.is_chain else self._has_faded(passages):
                return passages, iteration
        return None

    def _first(self, generator: Matrix, exits: Vector | None, pace: int) -> Matrix:
        """The Cayley transform. A chain may step each side at its own pace, which saves doublings."""
        if self.is_chain:
            stays = generator.diagonal().tolist()
            first, second = min(stays[: self.small]), min(stays[self.small :])
            first, second = -8 / (pace * (first or second)), -8 / (pace * (second or first))
            small, large = self.small, self.order - self.small
            own, other = np.array([first] * small + [second] * large), np.array([second] * small + [first] * large)
        else:
            first = second = 8 / (pace * abs(generator).max(axis=(-2, -1), keepdims=True))
            own = other = first
        outer = self.whole_eye + generator * own
        if exits is not None:
            outer = np.concatenate([outer, exits[..., None] * (first + second)], axis=-1)
        return self._absorbed(self.whole_eye, generator * other, outer)

    def _absorbed(self, eye: Matrix, inner: Matrix, outer: Matrix) -> Matrix:
        """(I - inner)⁻¹ outer, whose rows sum to 1."""
        arith = self.arith
        if not self.is_chain:
            return arith.solve(eye - inner, outer)
        if self.is_careful:
            return occupancy(inner, row_sums(outer), arith) @ outer
        return arith.solve(eye - inner.T, eye).T.dot(outer)  # the transpose needs no pivoting, which mixes rows

    def _doubled(self, passages: Matrix) -> Matrix:
        small, order = self.small, self.order
        if not self.is_careful:
            # The step as it is defined. The rest of this function only spares the work on its blocks of zeros.
            back = passages * self.mask
            across = passages - back
            return back + across.dot(self._absorbed(self.whole_eye, back, across))
        paths = passages[..., small:order] @ passages[..., small:, :]
        loops = paths[..., :small, :small].copy()
        paths[..., :small, :small] = passages[..., :small, :small]
        if self.settled is not self.returning:
            paths[..., :small, order] += passages[..., :small, order]
        doubled = paths[..., :small] @ self._absorbed(self.eye, loops, paths[..., :small, :])
        doubled[..., small:, small:] += paths[..., small:, small:]
        return np.add(doubled, passages, out=doubled, where=self.settled)

    def _has_crossed(self, passages: Matrix) -> bool:
        """Whether what is still missing from a chain's returns is below the rounding of the smallest."""
        small, order, eps = self.small, self.order, self.arith.eps
        if min(passages.item(0, 0), passages.item(small, small)) > eps:
            return False
        missing = min(
            sum(row_sums(part).tolist()) for part in (passages[:small, :small], passages[small:, small:order])
        )
        back = passages[:, :order][self.returning]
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
