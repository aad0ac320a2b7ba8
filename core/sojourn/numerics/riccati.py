"""The Riccati equation of a Markov fluid queue, by alternating-directional doubling (Wang, Wang and Li 2012).

Every iterate is a matrix of probabilities, and its rows are kept summing to 1 (after Nguyen and Poloni 2015).
That does the work of a shift at loads near 1 and, unlike a shift, leaves small entries their digits.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Vector
from sojourn.numerics.linalg import is_markovian, largest, least, row_sums
from sojourn.numerics.markov import occupancy

MAX_DOUBLINGS = 1200  # each halves the distance to a null drift, so this is beyond the digits of any arithmetic
_HUGE = 1e60
_HASTY_ORDER, _HASTY_DOUBLINGS, _HASTY_DRIFT = 24, 16, 4096


class Returns(NamedTuple):
    """Where a fluid first comes back to the level that it left."""

    psi: Matrix
    """Ψ: from each rising state to each falling one."""
    lost: Vector
    """1 - Ψe, without subtraction: the chance of being killed or of never coming back."""
    error: float
    """An estimate of the relative error: of each entry for a Markov chain, else of the largest in a row."""
    iterations: int


def first_returns(
    generator: Matrix,
    rising: int,
    arith: Arith,
    *,
    exits: Vector | None = None,
    pace: float = 9,
    is_heavy: bool = False,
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
    found = _hastily(generator, rising, pace) if is_small else None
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
    return Returns(passages[..., up, down], lost, error, iterations)


def conserved(rows: Matrix) -> Matrix:
    """Rows of any sign that should sum to 1, with each entry giving way in proportion to its size."""
    sizes = abs(rows)
    return rows - sizes * ((rows.sum(axis=-1, keepdims=True) - 1) / sizes.sum(axis=-1, keepdims=True))


def _is_real(matrix: Matrix) -> bool:
    if matrix.dtype != object:
        return matrix.dtype.kind == "f"
    return all(type(entry.real) is type(entry) for entry in matrix.flat)


@lru_cache(maxsize=64)
def _masks(small: int, order: int) -> tuple[Matrix, Matrix, Matrix]:
    """The identity, 1 where passages come back, and the sums of either crossing as rows over flat passages."""
    is_small = np.arange(order) < small
    crossings = [np.outer(side, side).ravel() for side in (is_small, ~is_small)]
    return np.eye(order), (is_small[:, None] != is_small).astype(float), np.array(crossings, dtype=float)


def _paces(generator: Matrix, small: int, pace: float) -> tuple[Vector, Vector]:
    """For the Cayley transform of a chain, which may step each side at its own pace. That saves doublings."""
    stays = generator.diagonal().tolist()
    first, second, large = min(stays[:small]), min(stays[small:]), len(stays) - small
    first, second = -8 / (pace * (first or second)), -8 / (pace * (second or first))
    return np.array([first] * small + [second] * large), np.array([second] * small + [first] * large)


def _hastily(generator: Matrix, small: int, pace: float) -> tuple[Matrix, int, float] | None:
    """The doubling as it is defined, without checks on the way. A small chain spends its time in calls."""
    (eye, returning, crossings), (own, other) = _masks(small, len(generator)), _paces(generator, small, pace)
    # The transpose needs no pivoting, which would mix rows.
    inner, outer, back, across = generator * other, eye + generator * own, 0.0, eye
    for iteration in range(_HASTY_DOUBLINGS):
        _, _, visits, info = lapack.dgesv((eye - inner).T, across.T, True)
        if info:
            return None
        passages = visits.T.dot(outer)
        passages += back
        inner = back = passages * returning
        outer = across = passages - back
        if min(passages.item(0), passages.item(small, small)) <= DOUBLE.eps:
            returns = back[back > 0]
            if len(returns) and min(crossings.dot(across.ravel()).tolist()) <= DOUBLE.eps * least(returns):
                sums = row_sums(passages)
                drift = float(largest(abs(sums - 1)))
                return (passages / sums[:, None], iteration, drift) if drift <= _HASTY_DRIFT * DOUBLE.eps else None
    return None


class _Doubling:
    """The chances of leaving a band of levels, as the band doubles.

    The diagonal blocks of `passages` cross the band and the other two come back. A last column, if any, is killed.
    """

    def __init__(self, small: int, order: int, is_chain: bool, arith: Arith) -> None:
        self.small, self.order, self.is_chain, self.arith = small, order, is_chain, arith
        self.whole_eye = arith.eye(order)
        self.eye = self.whole_eye[:small, :small]
        self.returning = self.settled = np.zeros((order, order), dtype=bool)
        self.returning[:small, small:] = self.returning[small:, :small] = True

    def run(self, generator: Matrix, exits: Vector | None, pace: float) -> tuple[Matrix, int, float]:
        """The last passages, the doublings, and how far the rows had drifted from a sum of 1."""
        if exits is not None or not self.is_chain:
            self.settled = np.concatenate([self.returning, np.ones((self.order, 1), dtype=bool)], axis=1)
            exits = generator[..., 0] * 0 if exits is None else exits
        passages = self._first(generator, exits, pace)
        for iteration in range(1, MAX_DOUBLINGS):
            passages = self._doubled(passages)
            passages = passages / row_sums(passages)[:, None] if self.is_chain else conserved(passages)
            if (iteration > 4 and self._has_crossed(passages)) if self.is_chain else self._has_faded(passages):
                return passages, iteration, 0.0
        raise AccuracyError("the doubling for a fluid queue did not converge")

    def _first(self, generator: Matrix, exits: Vector | None, pace: float) -> Matrix:
        """The Cayley transform."""
        if self.is_chain:
            own, other = _paces(generator, self.small, pace)
            both = own[0] + other[0]
        else:
            own = other = 8 / (pace * abs(generator).max(axis=(-2, -1), keepdims=True))
            both = 2 * own
        outer = self.whole_eye + generator * own
        if exits is not None:
            outer = np.concatenate([outer, exits[..., None] * both], axis=-1)
        return self._absorbed(self.whole_eye, generator * other, outer)

    def _absorbed(self, eye: Matrix, inner: Matrix, outer: Matrix) -> Matrix:
        """(I - inner)⁻¹ outer, whose rows sum to 1."""
        if not self.is_chain:
            return self.arith.solve(eye - inner, outer)
        return occupancy(inner, row_sums(outer), self.arith) @ outer

    def _doubled(self, passages: Matrix) -> Matrix:
        small, order = self.small, self.order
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
