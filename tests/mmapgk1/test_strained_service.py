"""Light traffic and hard models, against the QBD solver and higher precision."""

import numpy as np
import pytest
from scipy import stats

import sojourn as sj
from hard_models import hard_model, reported_and_true_error

ARRIVALS = {
    "bursts": sj.MMPP([[-0.1, 0.1], [0.1, -0.1]], [1.5, 0.5]),
    "cycle": sj.MMPP(np.roll(np.eye(3), 1, 1) - np.eye(3), [2, 0, 0.5]),
    "batches": sj.BMAP([[-1.1, 0.1], [0.001, -0.301]], [np.diag([0.5, 0.1]), [[0.2, 0.3], [0.1, 0.1]]]),
}


def at_load(arrival, service, load):
    return sj.Queue(arrival.scaled(sj.Queue(arrival, service).load() / load), service)


@pytest.mark.parametrize("arrival", ARRIVALS)
@pytest.mark.parametrize("load", [1e-2, 1e-5])
def test_light_traffic_keeps_its_digits_in_double(arrival, load):
    ours = sj.solve(at_load(ARRIVALS[arrival], sj.Gamma(2, 0.5), load), method="mmapgk1")
    theirs = sj.solve(at_load(ARRIVALS[arrival], sj.Erlang(2, 1), load))
    assert theirs.method != "mmapgk1"
    assert 1e-15 < ours.error < 1e-10
    for order in (1, 2, 3):
        assert ours.waiting_time.moment(order) == pytest.approx(theirs.waiting_time.moment(order), rel=1e-11, abs=0)


@pytest.mark.parametrize("law", [sj.Erlang(3, 1e-4), sj.Hyperexponential([0.8, 0.2], [1e6, 40])], ids=str)
def test_phases_much_quicker_than_the_time_unit(law):
    model = sj.Queue(ARRIVALS["bursts"], law)
    ours, theirs = sj.solve(model, method="mmapgk1"), sj.solve(model, method="qbd")
    assert ours.waiting_time.mean() == pytest.approx(theirs.waiting_time.mean(), rel=1e-10, abs=0)


def test_light_traffic_with_a_heavy_tail():
    model = at_load(ARRIVALS["bursts"], sj.Pareto(4.2, 0.7), 1e-3)
    found, true = sj.solve(model), sj.solve(model, arith="real:20")
    assert found.error > 1e-15
    assert found.waiting_time.moment(3) == pytest.approx(float(true.waiting_time.moment(3)), rel=found.error, abs=0)


@pytest.mark.parametrize("seed", [4, 81, 279])
def test_the_error_covers_the_second_moment_of_a_long_tailed_count(seed):
    reported, true = reported_and_true_error(hard_model(seed), digits=20)
    assert true <= reported


def test_a_point_at_a_sum_of_decimal_services_includes_its_atom():
    fives = sj.BMAP([[-1]], [[[0]]] * 4 + [[[1]]])
    wait = sj.solve(sj.Queue(fives, sj.Deterministic(0.1)), method="mmapgk1").waiting_time
    assert wait.cdf(0.3) - wait.cdf(0.3 - 1e-9) == pytest.approx(0.5 / 5, rel=1e-6)


def test_the_far_tail_of_a_scipy_law_in_light_traffic():
    law, arrival = stats.invgauss(0.5, scale=2), ARRIVALS["bursts"].scaled(1e9)
    x = sj.solve(sj.Queue(arrival, law)).sojourn_time.isf(1e-12)
    assert law.sf(x) == pytest.approx(1e-12, rel=1e-5, abs=0)  # hardly anybody waits
