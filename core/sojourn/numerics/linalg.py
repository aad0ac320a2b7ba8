"""Dense matrix basics, subtraction-free where the matrix belongs to a Markov chain."""

import math
from functools import cache, lru_cache
from operator import mul

import numpy as np
from scipy.linalg import lapack

from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number, SingularError, Vector

_SCALAR_ORDER = 5
_SPLIT_ORDER = 96  # beyond it the split, which is all matrix products, is faster than LAPACK's inverse
_IN_ORDER = np.arange(_SPLIT_ORDER)
_TIE_BREAKS = 1 - _IN_ORDER / 2**30
_ONES = np.ones(4096)


# At small orders the time goes into calls, and numpy's reductions are among the dearest. These three avoid them.


def row_sums(a: Matrix) -> Vector:
    """The sums over the last axis."""
    if a.ndim == 2 and a.dtype is _ONES.dtype and a.shape[1] <= len(_ONES):
        return a.dot(_ONES[: a.shape[1]])
    return np.add.reduce(a, -1)


def least(a: Matrix) -> Number:
    """The least entry."""
    return a.flat[a.argmin()]


def largest(a: Matrix) -> Number:
    """The largest entry."""
    return a.flat[a.argmax()]


def kron(a: Matrix, b: Matrix) -> Matrix:
    """The Kronecker product of two matrices or of two vectors, at a fraction of `np.kron`'s overhead."""
    if a.ndim == 1:
        return a[:, None].dot(b[None]).ravel()
    return (a[:, None, :, None] * b[:, None]).reshape(len(a) * len(b), a.shape[1] * b.shape[1])


def kron_sum(a: Matrix, b: Matrix, arith: Arith) -> Matrix:
    """a ⊗ I + I ⊗ b."""
    return kron(a, arith.eye(len(b))) + kron(arith.eye(len(a)), b)


def norm(a: Matrix) -> float:
    """The largest absolute row sum of a matrix, or the largest absolute entry of a vector."""
    return float(largest(row_sums(abs(a)) if a.ndim == 2 else abs(a))) if a.size else 0.0


def off_diagonal(a: Matrix) -> Matrix:
    """A copy with zeros on the diagonal."""
    rest = a.copy()
    rest.flat[:: len(a) + 1] = rest.diagonal() * 0 if a.dtype.hasobject else 0
    return rest


def with_diagonal(rates: Matrix, exits: Vector | int = 0) -> Matrix:
    """`rates` with its diagonal rebuilt so that each row sums to minus `exits`."""
    generator = off_diagonal(rates)
    generator.flat[:: len(rates) + 1] = -exits - row_sums(generator)
    return generator


def is_markovian(generator: Matrix) -> bool:
    """Whether no entry off the diagonal is negative."""
    return len(generator) < 2 or not least(off_diagonal(generator)) < 0


def occupancy(rates: Matrix, exits: Vector, arith: Arith) -> Matrix:
    """(-T)⁻¹ for the transient chain T with these rates between states and out; every entry keeps its digits.

    The diagonal of `rates` is not read, so a matrix of probabilities P gives (I - P)⁻¹. A plain inverse is kept
    when it sends the chain out with probability 1 to rounding. Otherwise the states are split, and the second half
    gets its pivots from sums, as in the elimination of Grassmann, Taksar and Heyman.
    """
    order = len(rates)
    if 0 < order <= _SCALAR_ORDER:
        return np.array(_few_states(rates.tolist(), exits.tolist(), arith.one))
    if not order:
        return arith.zeros((0, 0))
    if arith.native and order <= _SPLIT_ORDER and (times := _plain_occupancy(rates, exits)) is not None:
        return times
    half = order // 2
    across, back = rates[:half, half:], rates[half:, :half]
    first = occupancy(rates[:half, :half], exits[:half] + row_sums(across), arith)
    enter, stay = first @ across, back @ first
    second = occupancy(rates[half:, half:] + back @ enter, exits[half:] + stay @ exits[:half], arith)
    times = arith.zeros((order, order))
    times[half:, half:], times[half:, :half], times[:half, half:] = second, second @ stay, enter @ second
    times[:half, :half] = first + enter @ times[half:, :half]
    return times


def _plain_occupancy(rates: Matrix, exits: Vector) -> Matrix | None:
    """LAPACK's inverse, unless its pivots have lost digits.

    The transpose is dominant by columns, so elimination subtracts on the diagonal alone, and wrong pivots show in the
    chance of leaving. An exchange of rows would hide them. The falling weights keep a mere tie from causing one.
    """
    order = len(rates)
    weights = _TIE_BREAKS[:order]
    _, exchanges, inverse, info = lapack.dgesv((with_diagonal(rates, exits) * -weights).T, np.diag(weights))
    if info or np.count_nonzero(exchanges != _IN_ORDER[:order]):
        return None
    times: Matrix = inverse.T
    return times if largest(abs(times.dot(exits) - 1)) <= (16 + order) * DOUBLE.eps and least(times) >= 0 else None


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
    if order <= _SCALAR_ORDER and (found := _few_stationary(generator.tolist(), arith.one)):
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


@cache
def reciprocal_factorials(count: int, arith: Arith) -> Vector:
    with arith.active():
        return arith.array([arith.one / math.factorial(k) for k in range(count)])


@lru_cache(maxsize=64)
def taylor_terms(size: float, eps: float) -> int:
    """How many terms of the exponential series reach `eps` for an argument of this size."""
    count, term = 1, 1.0
    while term > eps:
        term *= size / count
        count += 1
    return count


def expm(a: Matrix, arith: Arith) -> Matrix:
    """The matrix exponential: a Taylor polynomial in the order of Paterson and Stockmeyer, then squaring."""
    if arith.rational:
        arith.exp(arith.one)  # refuses
    size = norm(a)
    squarings = max(0, math.frexp(size)[1] + 1) if size > 0.5 else 0
    small = a / arith.number(2**squarings)
    terms = taylor_terms(0.5 if size > 0.125 else size, arith.eps)
    width = max(2, math.isqrt(terms))
    powers = [arith.eye(len(a)), small]
    while len(powers) <= width:
        powers.append(powers[-1].dot(small))
    weights = reciprocal_factorials(-(-terms // width) * width, arith)
    pieces = weights.reshape(-1, width).dot(np.array(powers[:width]).reshape(width, -1)).reshape(-1, *a.shape)
    total = pieces[-1]
    for piece in pieces[-2::-1]:
        total = total.dot(powers[width]) + piece
    for _ in range(squarings):
        total = total.dot(total)
    return total
