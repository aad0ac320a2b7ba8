import numpy as np
import pytest

import sojourn as sj
from sojourn.model.phase_fit import _LEAST_ERROR, GOOD_ERROR, _Fitter
from sojourn.numerics.wait_and_service import WaitAndService

LAWS = [sj.Lognormal(-0.5, 1), sj.Weibull(0.5, 0.5), sj.Gamma(2.5, 0.4), sj.Uniform(0, 2), sj.Empirical([0.3, 1, 1.7])]


@pytest.mark.parametrize("law", LAWS, ids=str)
@pytest.mark.parametrize("budget", [2, 8])
def test_a_fit_moves_the_wait_by_about_its_error(law, budget):
    fit, misfit = _Fitter(law).within(budget, GOOD_ERROR / 2)
    error = np.hypot(misfit, _LEAST_ERROR)
    true, fitted = (sj.solve(sj.Queue(sj.Poisson(0.7), each), method="mmapgk1").waiting_time for each in (law, fit))
    assert fit.order <= budget
    assert fit.mean == pytest.approx(law.mean, rel=1e-12)
    assert fitted.mean() == pytest.approx(true.mean(), rel=1.1 * error)
    if budget == 8:
        assert error < 0.02
        assert fitted.ppf(0.99) == pytest.approx(true.ppf(0.99), rel=0.02)


def test_an_infinite_variance_is_fitted_only_where_jobs_can_be_turned_away():
    law = sj.Pareto(1.8, 0.4)
    with pytest.raises(sj.NoMethodError):
        sj.solve(sj.Queue(sj.Poisson(1), law, servers=2))
    assert not sj.solve(sj.Queue(sj.Poisson(1), law, servers=2, capacity=5)).exact


@pytest.mark.parametrize("arrival", [sj.Deterministic(1.4), sj.Lognormal(0, 0.8)], ids=str)
def test_two_general_laws_match_lindleys_recursion(arrival):
    rng, size = np.random.default_rng(0), 1_000_000
    gaps = np.full(size, 1.4) if arrival.kind == "deterministic" else rng.lognormal(0, 0.8, size)
    services = rng.gamma(1.5, 0.6, size)
    walk = np.cumsum(services * (0.9 / services.mean()) - gaps * (arrival.mean / gaps.mean()))
    waits = walk - np.minimum.accumulate(walk)
    result = sj.solve(sj.Queue(arrival, sj.Gamma(1.5, 0.6)))
    assert result.error < 0.015
    assert result.waiting_time.mean() == pytest.approx(waits.mean(), rel=0.02)
    assert result.waiting_time.ppf(0.99) == pytest.approx(np.quantile(waits, 0.99), rel=0.03)


def test_the_sojourn_time_keeps_the_true_service():
    law = sj.Lognormal(-0.5, 1)
    result = sj.solve(sj.Queue(sj.Poisson(8), law, servers=40))
    np.testing.assert_allclose(
        result.sojourn_time.sf([0.1, 1, 100]), law.variable().sf(np.array([0.1, 1, 100])), rtol=1e-4
    )


@pytest.mark.parametrize("law", LAWS, ids=str)
def test_a_wait_and_a_service_add_up(law):
    result = sj.solve(sj.Queue(sj.Poisson(0.7), law), method="mmapgk1")
    wait = result.waiting_time._reader.mean(lambda variable, _: variable)
    total, x = WaitAndService(wait, law.variable()), np.array([0.2, 1, 5, 20])
    np.testing.assert_allclose(total.sf(x), result.sojourn_time.sf(x), rtol=1e-3)
    np.testing.assert_allclose(total.pdf(x), result.sojourn_time.pdf(x), rtol=2e-2)
    assert total.moment(2) == pytest.approx(result.sojourn_time.moment(2))
