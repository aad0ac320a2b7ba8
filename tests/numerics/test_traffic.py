"""The traffic equations against a plain inverse in fractions."""

from fractions import Fraction

import numpy as np
import pytest

from sojourn.numerics.arith import DOUBLE, arithmetic
from sojourn.numerics.traffic import mean_visits


@pytest.mark.parametrize("density", [0, 0.05, 0.15, 1])
@pytest.mark.parametrize("leak", [Fraction(1, 3), Fraction(1, 10**14)])
def test_visits_keep_their_digits_however_rarely_jobs_leave(density, leak):
    rng, size, exact = np.random.default_rng(1), 24, arithmetic("exact")
    is_link = (rng.random((size, size)) < density) | np.roll(np.eye(size, dtype=bool), 1, axis=1)
    weights = (is_link * rng.integers(1, 5, (size, size))).tolist()
    exits, start = [leak * (row % 7 == 3) for row in range(size)], [row % 5 // 4 for row in range(size)]
    moves = [[(1 - out) * Fraction(own, sum(row)) for own in row] for row, out in zip(weights, exits, strict=True)]
    expected = exact.solve_left(exact.array(start), exact.eye(size) - exact.array(moves))

    def visits(arith):
        links = [{column: arith.number(chance) for column, chance in enumerate(row) if chance} for row in moves]
        return mean_visits(arith.array(start).tolist(), links, arith.array(exits).tolist(), arith)

    assert visits(exact) == expected.tolist()
    assert visits(DOUBLE) == pytest.approx(expected.astype(float), rel=1e-14)
