"""Dense matrix basics, for any arithmetic and with little overhead at small orders."""

import math
from functools import cache, lru_cache

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector

_GATHERED_ENTRIES = 1500  # up to here, gathering the factors of a Kronecker product beats broadcasting them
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


@lru_cache(maxsize=256)
def _kron_sources(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[Matrix, Matrix]:
    """For each entry of a Kronecker product of these shapes, the flat places of its two factors."""
    rows, columns = np.indices((left[0] * right[0], left[1] * right[1]))
    return rows // right[0] * left[1] + columns // right[1], rows % right[0] * right[1] + columns % right[1]


def kron(a: Matrix, b: Matrix) -> Matrix:
    """The Kronecker product of two matrices or of two vectors, at a fraction of `np.kron`'s overhead."""
    if a.ndim == 1:
        return a[:, None].dot(b[None]).ravel()
    if 0 < a.size * b.size <= _GATHERED_ENTRIES:
        left, right = _kron_sources(a.shape, b.shape)
        return a.take(left) * b.take(right)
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
    rest.ravel()[:: len(a) + 1] = rest.diagonal() * 0 if a.dtype.hasobject else 0.0
    return rest


def with_diagonal(rates: Matrix, exits: Vector | int = 0) -> Matrix:
    """`rates` with its diagonal rebuilt so that each row sums to minus `exits`."""
    generator = off_diagonal(rates)
    generator.ravel()[:: len(rates) + 1] = -exits - row_sums(generator)
    return generator


def is_markovian(generator: Matrix) -> bool:
    """Whether no entry off the diagonal is negative."""
    return len(generator) < 2 or not least(off_diagonal(generator)) < 0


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
