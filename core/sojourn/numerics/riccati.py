"""The Riccati equation of a Markov fluid queue, by alternating-directional doubling (Wang, Wang and Li 2012).

Every iterate is a matrix of probabilities, and its rows are kept summing to 1 (after Nguyen and Poloni 2015).
That does the work of a shift at loads near 1 and, unlike a shift, leaves small entries their digits.
"""

from typing import Any, NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, SingularError, Vector
from sojourn.numerics.linalg import is_markovian, occupancy

MAX_DOUBLINGS = 1200  # each halves the distance to a null drift, so this is beyond the digits of any arithmetic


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
    generator: Matrix, rising: int, arith: Arith, *, exits: Vector | None = None, pace: int = 9
) -> Returns:
    """The minimal Ψ with T₊₋ + T₊₊ Ψ + Ψ T₋₋ + Ψ T₋₊ Ψ = 0.

    The level climbs at rate 1 in the first `rising` states of `generator` T and falls at rate 1 in the others; for
    other speeds, divide each row by its own. The drift may have either sign. Rows sum to minus `exits` (default 0).
    Entries may have either sign (ME, RAP). For a transform at s, subtract s from the diagonal of the states whose time
    counts, and pass it in `exits`; s may be complex, and `generator` and `exits` may be stacks.

    The first step lasts 8 / `pace` of the shortest mean stay. Another `pace` above 8 changes only the rounding.
    """
    order = generator.shape[-1]
    is_chain = generator.ndim == 2 and _is_real(generator) and is_markovian(generator)
    is_chain = is_chain and (exits is None or bool(exits.min() >= 0))
    # Only the smaller side is ever inverted, so it goes first.
    is_flipped = 2 * rising > order
    small = order - rising if is_flipped else rising
    if is_flipped:
        turn = np.arange(rising, rising + order) % order
        generator, exits = generator[..., turn[:, None], turn], None if exits is None else exits[..., turn]
    doubling = _Doubling(small, order, is_chain, arith)
    passages, iterations = doubling.run(doubling.first(generator, exits, pace))
    up, down = slice(small), slice(small, order)
    if is_flipped:
        up, down = down, up
    lost = passages[..., up, order] + passages[..., up, up].sum(axis=-1)
    # A state with no drift of its own wanders over the square root of the steps, and errors add up over that range.
    error = arith.eps * (order + 4 * iterations + 2.0 ** (iterations / 2 if is_chain else min(iterations, 1000)))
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

    The diagonal blocks of `passages` cross the band, the other two come back, and a last column is killed.
    """

    def __init__(self, small: int, order: int, is_chain: bool, arith: Arith) -> None:
        self.small, self.order, self.is_chain, self.arith = small, order, is_chain, arith
        self.eye = arith.eye(small)
        self.settled = np.ones((order, order + 1), dtype=bool)
        self.settled[:small, :small] = self.settled[small:, small:order] = False

    def first(self, generator: Matrix, exits: Vector | None, pace: int) -> Matrix:
        """The Cayley transform. A chain may step each side at its own pace, which saves doublings."""
        small, order, arith = self.small, self.order, self.arith
        is_first = np.arange(order) < small
        if self.is_chain:
            stays = generator.diagonal()
            first, second = stays[:small].min(), stays[small:].min()
            first, second = -8 / (pace * (first or second)), -8 / (pace * (second or first))
        else:
            first = second = (8 / (pace * abs(generator).max(axis=(-2, -1), keepdims=True)))[..., 0]
        own, other = np.where(is_first, first, second), np.where(is_first, second, first)
        eye = arith.eye(order)
        killed = generator[..., 0] * 0 if exits is None else exits * (own + other)
        outer = np.concatenate([eye + generator * own[..., None, :], killed[..., None]], axis=-1)
        return self._absorbed(eye, generator * other[..., None, :], outer)

    def _absorbed(self, eye: Matrix, inner: Matrix, outer: Matrix) -> Matrix:
        """(I - inner)⁻¹ outer, whose rows sum to 1."""
        arith = self.arith
        if not self.is_chain:
            return arith.solve(eye - inner, outer)
        if len(eye) == 1:
            return outer / outer.sum()
        try:
            # The transpose needs no pivoting, so only the diagonal can lose digits, and the row sums show if it did.
            shares = arith.solve(eye - inner.T, eye).T @ outer
            if abs(shares.sum(axis=1) - 1).max() <= (16 + len(eye)) * arith.eps:
                return shares
        except SingularError:
            pass  # the pivots cancelled, which cannot happen below
        return occupancy(inner, outer.sum(axis=1), arith) @ outer

    def _doubled(self, passages: Matrix) -> Matrix:
        small, order = self.small, self.order
        paths = passages[..., small:order] @ passages[..., small:, :]
        loops = paths[..., :small, :small].copy()
        paths[..., :small, :small] = passages[..., :small, :small]
        paths[..., :small, order] += passages[..., :small, order]
        doubled = paths[..., :small] @ self._absorbed(self.eye, loops, paths[..., :small, :])
        doubled[..., small:, small:] += paths[..., small:, small:]
        np.add(doubled, passages, out=doubled, where=self.settled)
        if self.is_chain:
            doubled /= doubled.sum(axis=1, keepdims=True)
            return doubled
        return conserved(doubled)

    def _is_done(self, passages: Matrix) -> Any:
        small, order, eps = self.small, self.order, self.arith.eps
        first, second = passages[..., :small, :small], passages[..., small:, small:order]
        if self.is_chain:
            missing = min(first.sum(), second.sum())
            if missing > eps:
                return False
            back = passages[:, :order][self.settled[:, :order]]
            return missing <= eps * back[back > 0].min(initial=1)
        one, other = abs(first).sum(axis=(-2, -1)), abs(second).sum(axis=(-2, -1))
        if not np.max(one + other) < 1e150:
            raise AccuracyError("the doubling for a fluid queue diverges")
        done = np.asarray(np.minimum(one, other) * np.maximum(np.maximum(one, other), 1) <= eps, dtype=bool)
        if not done.all():
            # A finished member of a stack could overflow while the others go on, so its crossings count as killed.
            finished = passages[done] * self.settled
            finished[..., order] += (passages[done] * ~self.settled).sum(axis=-1)
            passages[done] = finished
        return done.all()

    def run(self, passages: Matrix) -> tuple[Matrix, int]:
        for iteration in range(1, MAX_DOUBLINGS):
            passages = self._doubled(passages)
            if (iteration > 3 or not self.is_chain) and self._is_done(passages):
                return passages, iteration
        raise AccuracyError("the doubling for a fluid queue did not converge")
