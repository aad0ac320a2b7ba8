import math

import mpmath
import numpy as np
import pytest
from scipy import linalg, stats

import sojourn as sj
from sojourn.numerics.arith import DOUBLE, arithmetic
from sojourn.numerics.distributions import Table, Time, mixture
from sojourn.numerics.linalg import expm, with_diagonal
from sojourn.numerics.markov import occupancy, stationary
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.shapes import DeferredTime
from sojourn.numerics.wait_and_service import WaitAndService

LAWS = [
    (sj.Erlang(4, 2), stats.gamma(4, scale=0.5)),
    (sj.Exponential(rate=1e-7), stats.expon(scale=1e7)),
    (sj.Gamma(0.4, 3), stats.gamma(0.4, scale=3)),
    (sj.Weibull(0.7, 2), stats.weibull_min(0.7, scale=2)),
    (sj.Pareto(3.5, 2), stats.pareto(3.5, scale=2)),
    (sj.Lognormal(0.3, 1.1), stats.lognorm(1.1, scale=math.exp(0.3))),
    (sj.Uniform(1, 3), stats.uniform(1, 2)),
]


@pytest.mark.parametrize("name", ["double", "real:30"])
@pytest.mark.parametrize(("law", "peer"), LAWS)
def test_laws_match_scipy(law, peer, name):
    arith = arithmetic(name)
    q = np.array([1e-6, 0.01, 0.5, 0.99, 1 - 2.0**-20])
    with arith.active():
        time, x = law.variable(arith), arith.array(peer.ppf(q))
        for function in ("sf", "cdf", "pdf"):
            np.testing.assert_allclose(
                getattr(time, function)(x).astype(float), getattr(peer, function)(peer.ppf(q)), 1e-8
            )
        np.testing.assert_allclose(time.quantile(arith.array(q), arith.array(1 - q)).astype(float), peer.ppf(q), 1e-9)
        assert [float(time.moment(k)) for k in (1, 2, 3)] == pytest.approx(
            [peer.moment(k) for k in (1, 2, 3)], rel=1e-8
        )


def test_stiff_chain_keeps_its_digits_far_out():
    law = sj.PhaseType([1, 0], [[-1e6, 1e6], [1e6, "-1000000.000001"]])
    with mpmath.workdps(60):
        generator = mpmath.matrix([[-(10**6), 10**6], [10**6, -mpmath.mpf("1000000.000001")]])
        exact = float(sum(mpmath.expm(generator * 6 * 10**7)[0, :]))
    assert exact < 1e-12
    assert law.variable().sf(np.array([6e7]))[0] == pytest.approx(exact, rel=1e-11, abs=0)


def test_signed_form_refuses_where_rounding_would_win():
    time = MatrixExponentialTime(np.array([2.0, -1.0]), np.diag([-1e-7, -1e7]), DOUBLE)
    with pytest.raises(sj.AccuracyError):
        time.sf(np.array([1e8]))


def test_many_quantiles_agree_with_the_general_search():
    time = sj.Hyperexponential([0.9, 0.1], [2, 0.01]).variable()
    q = np.linspace(1e-4, 1 - 1e-4, 500)
    np.testing.assert_allclose(time.quantile(q, 1 - q), Time.quantile(time, q, 1 - q), 1e-9)
    np.testing.assert_allclose(time.cdf(time.quantile(q, 1 - q)), q, 1e-10)


def test_quantile_lands_on_an_atom():
    time = mixture([1, 1], [sj.Deterministic(2).variable(), sj.Exponential(1).variable()])
    q = np.array([0.2, 0.6, 0.9])
    assert list(time.quantile(q, 1 - q)) == [pytest.approx(-math.log(0.6)), 2, 2]


def test_geometric_tail_matches_its_table():
    rate, first = np.array([[0.5, 0.2], [0.1, 0.6]]), np.array([0.1, 0.05])
    count = MatrixGeometricCount(np.array([0.3, 0.2]), first, rate, DOUBLE)
    table = Table(np.array([0.3, 0.2, *((first @ np.linalg.matrix_power(rate, k)).sum() for k in range(400))]), DOUBLE)
    n, q = np.arange(100), np.array([1e-4, 0.3, 0.5, 0.9, 0.999999])
    for function in ("pmf", "sf", "cdf"):
        np.testing.assert_allclose(getattr(count, function)(n), getattr(table, function)(n), 1e-12)
    assert [count.moment(3), count.variance()] == pytest.approx([table.moment(3), table.variance()])
    assert list(count.quantile(q, 1 - q)) == list(table.quantile(q, 1 - q)) == [0, 0, 1, 6, 38]
    np.testing.assert_allclose(count.excess(3).sf(n), table.sf(n + 3), 1e-12)


def test_stationary_vector_keeps_tiny_probabilities():
    for ratio in (1e-3, 1e3):
        generator = np.eye(40, k=1) * ratio + np.eye(40, k=-1)
        weights = ratio ** np.arange(40.0)
        np.testing.assert_allclose(stationary(generator, DOUBLE), weights / weights.sum(), 1e-12)


def test_occupancy_of_a_nearly_closed_chain_matches_rationals():
    rates, exits = np.random.default_rng(1).random((7, 7)), np.eye(7)[3] * 1e-13
    exact = arithmetic("exact")
    expected = occupancy(exact.array(rates), exact.array(exits), exact).astype(float)
    np.testing.assert_allclose(occupancy(rates, exits, DOUBLE), expected, 1e-13)


def test_expm_matches_scipy():
    a = np.random.default_rng(2).normal(size=(6, 6)) * 3
    np.testing.assert_allclose(expm(a, DOUBLE), linalg.expm(a), 1e-10)


@pytest.mark.parametrize(("scv", "skewness"), [(0.3, None), (1, None), (7, None), (4, 9), (0.5, 3), (0.25, 1), (2, 1)])
def test_moments_law_has_its_moments(scv, skewness):
    law = sj.Moments(3, scv, skewness)
    m1, m2, m3 = (law.variable().moment(k) for k in (1, 2, 3))
    assert (m1, m2 / m1**2 - 1) == pytest.approx((3, scv))
    assert len(law.phase_form().initial) == law.order
    if skewness:
        assert (m3 - 3 * m1 * m2 + 2 * m1**3) / (m2 - m1**2) ** 1.5 == pytest.approx(skewness)


@pytest.mark.parametrize("order", [5, 12, 24])
def test_occupancy_against_a_steep_drift_matches_rationals(order):
    exact = arithmetic("exact")
    for step in (1, -1):
        rates, exits = np.eye(order, k=step) + 1e-6 * np.eye(order, k=-step), np.eye(order)[0][::step] * 1e-6
        expected = exact.inv(-with_diagonal(exact.array(rates), exact.array(exits))).astype(float)
        np.testing.assert_allclose(occupancy(rates, exits, DOUBLE), expected, 1e-13)


def test_the_mean_of_a_wait_and_a_service_builds_no_shape():
    wait = DeferredTime(2.0, lambda: pytest.fail("the shape was built"), DOUBLE, None)
    assert WaitAndService(wait, sj.Deterministic(1).variable()).moment(1) == 3
