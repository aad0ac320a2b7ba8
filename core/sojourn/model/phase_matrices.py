"""Reads and checks the matrices of a law with phases."""

import math

import numpy as np

from sojourn.errors import ModelError
from sojourn.model.values import SLACK, exact
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Vector
from sojourn.numerics.linalg import largest, least, norm, row_sums
from sojourn.numerics.markov import reachable
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.streams import Phases


def _entered(initial: Vector, moves: Matrix) -> Vector:
    return reachable(moves != 0, initial != 0)


def order_of(initial: Vector, moves: Matrix) -> int:
    return (
        len(initial) if np.count_nonzero(initial) == len(initial) else int(np.count_nonzero(_entered(initial, moves)))
    )


def trimmed(order: int, initial: Vector, generator: Matrix, exits: Vector) -> Phases:
    if order < len(initial):
        kept = _entered(initial, generator)
        initial, generator, exits = initial[kept], generator[kept][:, kept], exits[kept]
    return Phases(initial / sum(initial.tolist()), generator, exits)


def _shortfall(rows: Matrix, total: int) -> Vector:
    """`total` minus each row's sum, as written. What is only the rounding of doubles counts as 0."""
    doubles = DOUBLE.array(rows)
    short, largest = total - doubles.sum(axis=1), abs(doubles).max(axis=1)
    noise = abs(short) <= largest * (len(rows) * DOUBLE.eps)
    shortfall = np.empty(len(rows), dtype=object)
    for index, row in enumerate(rows):
        is_zero = noise[index] and rows.dtype != object
        shortfall[index] = 0 if is_zero else total - sum(map(exact, row[row != 0]))
    return shortfall


def exits_of(rows: Matrix, total: int, arith: Arith) -> Vector:
    """The shortfall of each row, by plain subtraction where that loses under two digits."""
    if arith.native and rows.dtype != object:
        short, sizes = total - row_sums(rows), abs(rows)
        if least(short) * 100 > largest(sizes):
            return short
        if np.count_nonzero(abs(short) * 100 > sizes.max(axis=1)) == np.count_nonzero(short):
            return short
    return arith.array(_shortfall(rows, total))


def check_absorbing(field: str, initial: Vector, rows: Matrix, exits: Vector, total: int) -> None:
    if least(exits) > 0:
        return
    over = exits < -SLACK * abs(DOUBLE.array(rows)).max(axis=1)
    if over.any():
        row = int(over.argmax())
        raise ModelError(f"row {row} sums to {total - exits[row]:.12g}, and may not exceed {total}", field)
    stuck = ~reachable((rows != 0).T, exits > 0)
    if stuck.any() and (stuck := stuck & _entered(initial, rows)).any():
        raise ModelError(f"the law never ends once it is in phase {stuck.argmax()}", field)


def check_density(field: str, initial: Vector, generator: Matrix) -> None:
    """Refuses a matrix-exponential form that does not decay or whose density goes negative on a fine grid."""
    eigenvalues = np.linalg.eigvals(generator)
    slowest = -eigenvalues.real.max()
    if slowest <= 1e-14 * norm(generator):
        raise ModelError(f"every eigenvalue needs a negative real part, but one has {-slowest:.3g}", field)
    horizon = (len(initial) + 20) / slowest
    grid = np.concatenate([np.linspace(0, horizon, 512), np.geomspace(0.01 / norm(generator), horizon, 256)])
    density = MatrixExponentialTime(initial, generator, DOUBLE, tol=math.inf).pdf(grid)
    if density.min() < -SLACK * abs(initial).sum() * norm(generator):
        raise ModelError(f"this is no law: its density is {density.min():.3g} at {grid[density.argmin()]:.3g}", field)
