import math

import numpy as np
import pytest
from scipy import stats

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, arithmetic
from sojourn.numerics.inversion import InvertedCount, InvertedTime, invert


def gamma_time(shape, unit=1.0, **keywords):
    law = stats.gamma(shape, scale=unit)
    return law, InvertedTime(law.moment, DOUBLE, density=lambda s: (1 + s * unit) ** -shape, **keywords)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 3e8])
@pytest.mark.parametrize("shape", [0.4, 1, 3.5])
def test_a_damped_time_keeps_its_digits_at_both_ends(shape, unit):
    law, time = gamma_time(shape, unit, decay=1 / unit)
    x = np.geomspace(1e-3, 60, 200) * unit
    for name in ("sf", "cdf", "pdf"):
        np.testing.assert_allclose(getattr(time, name)(x), getattr(law, name)(x), rtol=1e-6)
    above = np.geomspace(1e-12, 0.9999, 50)
    np.testing.assert_allclose(time.quantile(1 - above, above), law.isf(above), rtol=1e-6)


@pytest.mark.parametrize(("shape", "expected"), [(0.5, math.inf), (1, 1), (2, 0)])
def test_the_density_at_zero(shape, expected):
    assert gamma_time(shape)[1].pdf(np.zeros(1))[0] == pytest.approx(expected)


def test_an_undamped_far_tail_is_refused():
    with pytest.raises(AccuracyError):
        gamma_time(2)[1].sf(np.array([40.0]))


def test_a_corner_is_refused_and_its_neighbourhood_is_not():
    def ramp(s):
        return (1 - np.exp(-s)) / s**2

    np.testing.assert_allclose(invert(ramp, np.array([0.9, 1.05]), DOUBLE, 1e-8), [0.9, 1], rtol=1e-6)
    with pytest.raises(AccuracyError):
        invert(ramp, np.array([1.0]), DOUBLE, 1e-8)


def test_fifty_digits():
    arith = arithmetic("real:50")
    with arith.active():
        x = arith.array([0.9, 200])
        time = InvertedTime(math.factorial, arith, tail=lambda s: 1 / (1 + s), decay=1)
        assert abs(time.sf(x) * arith.exp(x) - 1).max() < 1e-48


@pytest.mark.parametrize("p", [0.9, 0.2, 1e-5])
def test_a_negative_binomial_count(p):
    law = stats.nbinom(2.5, p)
    count = InvertedCount(
        law.moment,
        DOUBLE,
        generating=lambda z: (p / (1 - (1 - p) * z)) ** 2.5 - p**2.5,
        at_zero=p**2.5,
        radius=1 / (1 - p),
    )
    above = np.geomspace(1e-12, 0.99, 40)
    n = law.isf(above).astype(int)
    for name in ("sf", "cdf", "pmf"):
        np.testing.assert_allclose(getattr(count, name)(n), getattr(law, name)(n), rtol=1e-6)
    assert abs(count.quantile(1 - above, above) - n).max() <= 1e-6 * n.max()
