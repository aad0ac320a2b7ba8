"""The times, stationary vector and classes of a dense Markov chain, without subtraction."""

from collections.abc import Callable
from functools import cache
from operator import mul
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number, SingularError, Vector
from sojourn.numerics.linalg import is_markovian, least, norm, row_sums, with_diagonal

_SCALAR_ORDER = 2  # up to here, lists are quicker than LAPACK
_FEW_STATES = 5  # and up to here, quicker than the split
_SPLIT_ORDER = 96  # beyond it the split, which is all matrix products, is faster than LAPACK's inverse
_FACTORED_ORDER = 150


def occupancy(rates: Matrix, exits: Vector, arith: Arith) -> Matrix:
    """(-T)⁻¹ for the transient chain T with these rates between states and out; every entry keeps its digits.

    The diagonal of `rates` is not read, so a matrix of probabilities P gives (I - P)⁻¹. A plain inverse is kept
    when it sends the chain out with probability 1 to rounding. Otherwise the states are split, and the second half
    gets its pivots from sums, as in the elimination of Grassmann, Taksar and Heyman.
    """
    order = len(rates)
    if _SCALAR_ORDER < order <= _SPLIT_ORDER and arith.native and (times := _plain_occupancy(rates, exits)) is not None:
        return times
    if 0 < order <= _FEW_STATES:
        return np.array(_few_states(rates.tolist(), exits.tolist(), arith.one))
    if not order:
        return arith.zeros((0, 0))
    return _joined(rates, *_halves(rates, exits, arith))


def signed_occupancy(generator: Matrix, ends: Matrix, arith: Arith) -> Matrix:
    """(-`generator`)⁻¹ where rates may have either sign (ME, RAP). `ends` holds those that leave."""
    is_chain = least(ends) >= 0 and is_markovian(generator)
    return occupancy(generator, row_sums(ends), arith) if is_chain else arith.inv(-generator)


def geometric_sum(rate: Matrix, arith: Arith) -> Matrix:
    """(I - rate)⁻¹ for a matrix that is not negative, and whose powers die out. It needs no exchange of rows."""
    if len(rate) <= _SPLIT_ORDER:
        # Solving the transpose keeps the pivots on the diagonal more often.
        return arith.inv((arith.eye(len(rate)) - rate).T).T
    half = len(rate) // 2
    first = geometric_sum(rate[:half, :half], arith)
    enter = first @ rate[:half, half:]
    return _joined(rate, first, enter, geometric_sum(rate[half:, half:] + rate[half:, :half] @ enter, arith))


def _joined(rates: Matrix, first: Matrix, enter: Matrix, second: Matrix) -> Matrix:
    """The whole inverse, from the parts that `_halves` names."""
    times, half = np.empty(rates.shape, first.dtype), len(first)
    times[half:, half:] = second
    np.matmul(enter, second, out=times[:half, half:])
    np.matmul(second, rates[half:, :half] @ first, out=times[half:, :half])
    np.add(first, enter @ times[half:, :half], out=times[:half, :half])
    return times


def _halves(rates: Matrix, exits: Vector, arith: Arith) -> tuple[Matrix, Matrix, Matrix]:
    """The times in the first half of the states alone, where they lead, and the times in the second half."""
    half = len(rates) // 2
    across, back = rates[:half, half:], rates[half:, :half]
    first = occupancy(rates[:half, :half], exits[:half] + row_sums(across), arith)
    enter = first @ across
    censored = back @ enter
    censored += rates[half:, half:]
    return first, enter, occupancy(censored, exits[half:] + back @ (first @ exits[:half]), arith)


def occupancy_times(rates: Matrix, exits: Vector, arith: Arith) -> Callable[[Matrix], Matrix]:
    """Multiplies a dense matrix or a column by `occupancy`. At large orders that is never put together."""
    if len(rates) < _FACTORED_ORDER:
        return occupancy(rates, exits, arith).dot
    first, enter, second = _halves(rates, exits, arith)
    half = len(first)

    def times(right: Matrix) -> Matrix:
        found: Matrix = np.empty(right.shape, arith.dtype)
        upper = np.matmul(first, right[:half], out=found[:half])
        inflow = rates[half:, :half] @ upper
        inflow += right[half:]
        upper += enter @ np.matmul(second, inflow, out=found[half:])
        return found

    return times


class _Weights(NamedTuple):
    """Falling weights by column, in the forms that `_plain_occupancy` needs."""

    columns: Vector
    off_diagonal: Matrix
    undone: Vector
    diagonal: Matrix
    in_order: bytes


@cache
def _weights(order: int) -> _Weights:
    columns = 1 - np.arange(order) / 2**30
    diagonal = np.diag(columns)
    return _Weights(columns, diagonal - columns, -1 / columns, diagonal.T, lapack.dgetrf(diagonal)[1].tobytes())


def _plain_occupancy(rates: Matrix, exits: Vector) -> Matrix | None:
    """LAPACK's inverse, unless its pivots have lost digits.

    The transpose is dominant by columns, so elimination subtracts on the diagonal alone, and wrong pivots show in the
    chance of leaving. An exchange of rows would hide them. The falling weights keep a mere tie from causing one.
    """
    order = len(rates)
    columns, weights, undone, diagonal, in_order = _weights(order)
    scaled = np.multiply(rates, weights, order="C")
    scaled.ravel()[:: order + 1] = (scaled.dot(undone) + exits) * columns
    _, exchanges, inverse, info = lapack.dgesv(scaled.T, diagonal, True)
    if info or exchanges.tobytes() != in_order:
        return None
    times: Matrix = inverse.T
    leaving, slack = times.dot(exits).tolist(), (16 + order) * DOUBLE.eps
    # A nan passes `min` and `max`, but not the sum.
    return times if 1 - slack <= min(leaving) and max(leaving) <= 1 + slack and sum(leaving) > 0 else None


def _few_states(rates: list[list[Number]], exits: list[Number], one: Number) -> list[list[Number]]:
    """`occupancy` one state at a time and in place, on lists: for a few states they are quicker than arrays."""
    states = range(len(rates))
    for k in states:
        row = rates[k]
        leaving = sum(row[k + 1 :], exits[k])
        if leaving == 0:
            raise SingularError
        row[k] = one
        for j in states:
            row[j] /= leaving
        out = exits[k] / leaving
        for i in states:
            if i != k:
                other = rates[i]
                into, other[k] = other[k], 0
                for j in states:
                    other[j] += into * row[j]
                exits[i] += into * out
    return rates


def _few_stationary(rates: list[list[Number]], one: Number) -> list[Number] | None:
    """`stationary` on lists, if this is a Markov chain in which every state leads straight to the first."""
    weights, (entering, *others) = [one], rates
    exits = [row.pop(0) for row in others]
    del entering[0]
    for state, row in enumerate(others):
        row[state] = 0
        if exits[state] <= 0 or entering[state] < 0 or min(row) < 0:
            return None
    for column in zip(*_few_states(others, exits, one), strict=True):
        weights.append(sum(map(mul, entering, column)))
    total = sum(weights)
    return [weight / total for weight in weights]


def stationary(generator: Matrix, arith: Arith) -> Vector:
    """The stationary vector of a generator or a stochastic matrix with one closed class. The diagonal is not read.

    Tiny probabilities keep their digits, unless negative entries show that this is no Markov chain (ME, RAP).
    """
    order = len(generator)
    if order <= _FEW_STATES and (found := _few_stationary(generator.tolist(), arith.one)):
        return np.array(found)
    vector = arith.ones(order)
    if not is_markovian(generator):
        balance = with_diagonal(generator)
        balance = balance / abs(balance).max()
        balance[:, 0] = vector
        return arith.solve_left(arith.eye(order)[0], balance)
    anchor = 0 if all(generator[1:, 0].tolist()) else recurrent_state(generator)
    rest = np.arange(order) != anchor if anchor else slice(1, None)
    others = generator[rest]
    vector[rest] = generator[anchor, rest].dot(occupancy(others[:, rest], others[:, anchor], arith))
    return vector / (sum(vector.tolist()) if order <= _SPLIT_ORDER else vector.sum())


def leads(generator: Matrix, law: Vector, rewards: Matrix) -> Matrix:
    """By first state, how much more of each column of `rewards` is earned in the long run, up to a constant."""
    return DOUBLE.solve(law * (norm(generator) or 1) - generator, rewards)


def reachable(links: Matrix, start: Vector) -> Vector:
    """The mask of states that the boolean matrix `links` leads to from the mask `start`, itself included."""
    seen = frontier = start
    while np.count_nonzero(seen) < len(seen) and np.count_nonzero(frontier := links[frontier].any(axis=0) & ~seen):
        seen = seen | frontier
    return seen


def recurrent_state(generator: Matrix) -> int:
    """A state in a closed class of the chain: the first one, if it is."""
    links, states, state = generator > 0, np.arange(len(generator)), 0
    while not (returns := reachable(links.T, states == state)).all():
        escapes = reachable(links, states == state) & ~returns
        if not escapes.any():
            break
        state = int(escapes.argmax())
    return state
