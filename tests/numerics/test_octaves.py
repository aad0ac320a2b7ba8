import math

import numpy as np
import pytest
from scipy import special

from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.bromwich import Inverse
from sojourn.numerics.octaves import Octaves

X = np.geomspace(0.01, 20, 500)
SMOOTH = {
    "pole": (lambda s: 1 / (s + 1), lambda x: np.exp(-x), 1),
    "branch point": (lambda s: s**-0.5, lambda x: (np.pi * x) ** -0.5, 0),
    "power tail": (lambda s: 1 / (s + np.sqrt(s)), lambda x: special.erfcx(np.sqrt(x)), 0),
    "damped power": (lambda s: (s + 30) ** -0.5, lambda x: np.exp(-30 * x) * (np.pi * x) ** -0.5, 30),
}


def inverted(transform, x, decay=0, onset=0):
    """The estimate, and how many values of the transform it took."""
    counts = []

    def counted(s):
        counts.append(len(s))
        return transform(s)

    return Octaves(Inverse(counted, DOUBLE, 1e-8, decay=decay), onset)(x), sum(counts)


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_function_takes_few_values_however_wide_the_range(name):
    transform, function, decay = SMOOTH[name]
    found, count = inverted(transform, X, decay)
    np.testing.assert_allclose(found.values, function(X), rtol=1e-10)
    assert count < 200


@pytest.mark.parametrize("frequency", [0.5, 1, 3, 6])
def test_a_resonance_is_noticed(frequency):
    found, _ = inverted(lambda s: 1 / s + (s + 1) / ((s + 1) ** 2 + frequency**2) / 2, X)
    np.testing.assert_allclose(found.values, 1 + np.exp(-X) * np.cos(frequency * X) / 2, rtol=1e-7)


@pytest.mark.parametrize("onset", [0, 1, 5])
@pytest.mark.parametrize("order", [3, 4, 6, 8])
def test_the_errors_cover_a_kink_wherever_it_is_expected(order, onset):
    found, _ = inverted(lambda s: 1 / s + np.exp(-s) / (s + 1) ** order, X, onset=onset)
    expected = 1 + np.maximum(X - 1, 0) ** (order - 1) * np.exp(1 - X) / math.gamma(order)
    assert (abs(found.values - expected) <= found.errors + 1e-12).all()
    assert found.errors.max() < 1e-6


def test_points_asked_for_later_may_lie_anywhere():
    transform, function, _ = SMOOTH["power tail"]
    inverse = Octaves(Inverse(transform, DOUBLE, 1e-8))
    for x in map(np.array, ([1.0], [1e-4, 3], [1e3], [1e-30, 1e-9, 1e3], [1e-120], [0.5])):
        np.testing.assert_allclose(inverse(x).values, function(x), rtol=1e-7)
