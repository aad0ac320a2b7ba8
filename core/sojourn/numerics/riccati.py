"""The Riccati equation of a Markov fluid queue, by alternating-directional doubling (Wang, Wang and Li 2012)."""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.doubling import FEW_STATES, Band, absorbed
from sojourn.numerics.linalg import is_markovian, row_sums

_UNCHECKED_DOUBLINGS, _UNCHECKED_ERROR = 16, 8e-12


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
    if exits is None and not is_chain:
        exits = generator[..., 0] * 0
    is_small = exits is None and order <= FEW_STATES and arith.native and not is_heavy
    is_flipped = 2 * rising > order and not is_small  # the side that is inverted goes first
    small = order - rising if is_flipped else rising
    if is_flipped:
        turn = np.arange(rising, rising + order) % order
        generator, exits = generator[..., turn[:, None], turn], None if exits is None else exits[..., turn]
    band = Band(small, order, is_chain, arith)
    first = _cayley(generator, exits, band, pace)
    found = band.settled_unchecked(first, _UNCHECKED_DOUBLINGS) if is_small else None
    passages, iterations, error = found if found and found.error <= _UNCHECKED_ERROR else band.settled(first)
    up, down = slice(small), slice(small, order)
    if is_flipped:
        up, down = down, up
    lost = row_sums(passages[..., up, up])
    return Returns(
        passages[..., up, down], lost if exits is None else lost + passages[..., up, order], error, iterations
    )


def _is_real(matrix: Matrix) -> bool:
    if matrix.dtype != object:
        return matrix.dtype.kind == "f"
    return all(type(entry.real) is type(entry) for entry in matrix.flat)


def _paces(generator: Matrix, small: int, pace: float) -> tuple[Vector, Vector]:
    """For the Cayley transform of a chain, which may step each side at its own pace. That saves doublings."""
    stays = generator.diagonal().tolist()
    first, second, large = min(stays[:small]), min(stays[small:]), len(stays) - small
    first, second = -8 / (pace * (first or second)), -8 / (pace * (second or first))
    return np.array([first] * small + [second] * large), np.array([second] * small + [first] * large)


def _cayley(generator: Matrix, exits: Vector | None, band: Band, pace: float) -> Matrix:
    """The passages of the first band."""
    if band.is_chain:
        own, other = _paces(generator, band.small, pace)
        both = own[0] + other[0]
    else:
        own = other = 8 / (pace * abs(generator).max(axis=(-2, -1), keepdims=True))
        both = 2 * own
    outer = band.arith.eye(band.order) + generator * own
    if exits is not None:
        outer = np.concatenate([outer, exits[..., None] * both], axis=-1)
    return absorbed(generator * other, outer, band.is_chain, band.arith)
