"""Waiting and sojourn times at exponential servers."""

import numpy as np

from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.averages import StagedTime
from sojourn.numerics.distributions import Time
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.matrix_geometric import MatrixGeometricCount


def exponential_wait(at_once: Number, waiting: Number, rate: Number, arith: Arith) -> MatrixExponentialTime:
    """No wait or an exponential one, in these proportions."""
    total, exits = at_once + waiting, arith.array([rate])
    return MatrixExponentialTime(
        arith.array([waiting / total]), -exits[:, None], arith, exits=exits, at_zero=at_once / total
    )


def then_served(stages: Vector, rate: Number, servers: int, arith: Arith) -> Time:
    """k completions at `rate` with probability `stages[k]`, then the job's own: each further one with 1 / `servers`."""
    from sojourn.numerics.product_form import geometric_sums

    stays = arith.array([[servers - 1]]) / servers
    total = geometric_sums(np.concatenate([arith.zeros(1), stages]), stays[0, 0]) / servers
    return StagedTime(MatrixGeometricCount(total[:-1], total[-1:], stays, arith, total=arith.array([[servers]])), rate)
