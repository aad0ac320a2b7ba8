"""A short chain in one banded factorisation, against elimination in rationals."""

import numpy as np
import pytest

from sojourn.numerics.arith import DOUBLE, arithmetic
from sojourn.numerics.levels import stationary_levels


def random_rows(seed, levels, climb, jumps=(-1, 0, 1)):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, levels)

    def block(level, jump):
        return rng.integers(1, 9, (sizes[level], sizes[level + jump])) * climb ** max(jump, 0) / 8

    return [{jump: block(level, jump) for jump in jumps if 0 <= level + jump < levels} for level in range(levels)]


def solved(rows, arith, **keys):
    def row(level):
        return {jump: arith.array(block) for jump, block in rows[level].items()}

    with arith.active():
        return stationary_levels(row, len(rows) - 1, arith, max_up=max(rows[0]), **keys)


@pytest.mark.parametrize("jumps", [(-1, 0, 1), (-2, -1, 0, 1, 2, 3)])
@pytest.mark.parametrize("climb", [2.0**-10, 1.0, 8.0])
@pytest.mark.parametrize("seed", range(3))
def test_every_state_is_within_the_error(seed, climb, jumps):
    rows = random_rows(seed, 12, climb, jumps)
    found, exact = solved(rows, DOUBLE, tol=1e-8), solved(rows, arithmetic("exact"))
    assert 0 < found.error < 1e-11
    expected = np.concatenate(exact.vectors).astype(float)
    assert np.concatenate(found.vectors) == pytest.approx(expected, rel=found.error, abs=0)


def test_a_valley_between_two_modes_is_left_to_elimination():
    ratios = [2.0**-8] * 5 + [2.0**8] * 5
    rows = [{0: np.zeros((1, 1)), -1: np.ones((1, 1)), 1: np.array([[ratio]])} for ratio in [*ratios, 1]]
    found, weights = solved(rows, DOUBLE, tol=1e-8), np.cumprod([1, *ratios])
    assert found.error == 0
    assert found.masses() == pytest.approx(weights / weights.sum(), rel=1e-14, abs=0)
