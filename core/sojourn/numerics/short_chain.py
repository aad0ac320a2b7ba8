"""The stationary law of a few small levels from one banded factorisation, where its rounding is provably harmless.

LAPACK subtracts on the diagonal, which acts as if every jump lost or gained a rounding error of probability. So the
relative error of a state is that much for each jump on the way to it from an anchor, and a second solve counts those.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate

import numpy as np
from scipy.linalg import lapack

from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.linalg import largest, least, row_sums

MAX_LEVELS, MAX_PHASES = 48, 16
_MAX_BAND = 100
_ROUNDING_PER_JUMP = 4 * DOUBLE.eps
_TIE_BREAK = 2.0**-30  # each state weighs this much less than the one before, so that no tie exchanges two rows
_UNWEIGHTED = np.exp(_TIE_BREAK * np.arange(MAX_LEVELS * MAX_PHASES))


@cache
def _weights(width: int, middle: int) -> Vector:
    return -np.exp(_TIE_BREAK * (middle - np.arange(width)))


def solved_whole(rows: Sequence[Mapping[int, Matrix]], allowed: float) -> tuple[Vector, list[int], float] | None:
    """The probabilities in proportion, where each level begins, and their relative error; None if above `allowed`.

    A row maps each jump in level, 0 among them, to its block of rates. None leaves the chain.
    """
    sizes, jumps = [len(row[0]) for row in rows], set[int]().union(*rows)
    edges, widest = list(accumulate(sizes, initial=0)), max(sizes)
    behind, ahead = (1 - min(jumps)) * widest - 1, (1 + max(jumps)) * widest - 1
    order, middle = edges[-1], behind + ahead
    if widest > MAX_PHASES or middle > _MAX_BAND:
        return None
    band = np.zeros((order, middle + ahead + 1))
    rates = np.ndarray((order, order), float, band, 8 * middle, (8 * (middle + ahead), 8))  # valid within the band
    spans = list(map(slice, edges, edges[1:]))
    for level, row in enumerate(rows):
        out = rates[spans[level]]
        for jump, block in row.items():
            out[:, spans[level + jump]] = block
    band[:, middle] = 0
    outflow = row_sums(band)
    band *= _weights(band.shape[1], middle)
    band[:, middle] = outflow
    found, error = _from_anchor(band, behind, ahead, outflow, 0)
    if error > allowed and (likeliest := int(abs(found).argmax())):
        found, error = _from_anchor(band, behind, ahead, outflow, likeliest)
    return (found * _UNWEIGHTED[:order], edges, error) if error <= allowed else None


def _from_anchor(band: Matrix, behind: int, ahead: int, outflow: Vector, anchor: int) -> tuple[Vector, float]:
    """The time in each state of the chain that starts at `anchor` and may end there, and its relative error."""
    factors, start = band.copy(), np.zeros(len(band))
    factors[anchor, behind + ahead] *= 2
    start[anchor] = outflow[anchor]
    factors, exchanges, times, info = lapack.dgbsv(ahead, behind, factors.T, start, True, True)
    if info or not least(times) > 1e-250 or largest(times) > 1e100 or exchanges.tolist() != list(range(len(band))):
        return times, math.inf
    jumps = lapack.dgbtrs(factors, ahead, behind, times * outflow, exchanges)[0] / times
    return times, _ROUNDING_PER_JUMP * float(largest(jumps)) if least(jumps) > 0 else math.inf
