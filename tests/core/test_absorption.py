import numpy as np
import pytest
from scipy import optimize

from sojourn.numerics.absorption import AbsorptionTime
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.sparse_chain import SparseChain


@pytest.mark.parametrize("is_reversed", [False, True])
def test_inversion_keeps_an_exit_that_is_rare_within_one_block(is_reversed):
    """Climbing 24 steps against odds of a million takes so long that the time is exponential to all digits."""
    states = np.arange(24)[:: -1 if is_reversed else 1]
    sources, targets = np.concatenate([states[:-1], states[1:]]), np.concatenate([states[1:], states[:-1]])
    start, end = np.eye(24)[states[[0, -1]]]
    rates = np.repeat([1e-6, 1.0], 23)
    time = AbsorptionTime(SparseChain(start, 0.0, sources, targets, rates, end * 1e-6, DOUBLE), 1e-8)
    assert time.moment(1) == pytest.approx(1e144, rel=1e-4)
    np.testing.assert_allclose(time._inverted.sf(time.moment(1) * np.array([0.5, 3])), np.exp([-0.5, -3]), 1e-6)


def test_the_projection_leaves_the_nearest_points_to_another_route():
    """States that never meet give a mixture of exponentials, here a stiff one."""
    exits, none = np.geomspace(0.05, 3000, 3000), np.zeros(0, dtype=int)
    start = np.full(len(exits), 1 / len(exits))
    time = AbsorptionTime(SparseChain(start, 0.0, none, none, np.zeros(0), exits, DOUBLE), 1e-8)
    above = np.array([0.9999, 0.99, 0.9, 0.5, 0.1, 1e-2, 1e-4])
    x = np.array([optimize.brentq(lambda x, q=q: start @ np.exp(-exits * x) - q, 0, 1e3, xtol=1e-20) for q in above])
    np.testing.assert_allclose(time.quantile(1 - above, above), x, rtol=1e-7)
    np.testing.assert_allclose(time.cdf(x), 1 - above, rtol=1e-7)
    assert time._projections
