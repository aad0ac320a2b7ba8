"""Moments from sampled levels, at loads where no whole chain fits, against closed forms and other methods."""

import math

import numpy as np
import pytest

import sojourn as sj
from random_models import batched, markovian
from sojourn_ldqbd.phased import Phased

HEAVY = pytest.mark.parametrize("load", [0.99, 0.9999])


@HEAVY
def test_sharing_has_its_closed_form(load):
    result = sj.solve(sj.Queue(sj.Poisson(load), sj.Exponential(1), discipline="ps"), method="ldqbd")
    assert result.sojourn_time.var() == pytest.approx((2 + load) / (2 - load) / (1 - load) ** 2, rel=1e-8)


@HEAVY
def test_sharing_of_bursts_matches_the_projection(load):
    queue = sj.Queue(markovian(np.random.default_rng(3), 3, load), sj.Exponential(1), discipline="ps")
    sampled, projected = (sj.solve(queue, method=method).sojourn_time for method in ("ldqbd", "m1ps"))
    for order in (2, 3, 6):
        assert sampled.moment(order) == pytest.approx(projected.moment(order), rel=1e-8)


@HEAVY
@pytest.mark.parametrize(("servers", "speeds"), [(1, [1, 1, 1, 1]), (2, [1, 2, 2, 2, 2])])
def test_speeds_that_change_nothing(load, servers, speeds):
    arrival = batched(np.random.default_rng(1), 2, 2, servers * load)
    plain = sj.Queue(arrival, sj.Exponential(1), servers=servers)
    followed, expected = (sj.solve(queue, method="ldqbd") for queue in (plain.replace(speeds=speeds), plain))
    assert followed.sojourn_time.moment(3) == pytest.approx(expected.sojourn_time.moment(3), rel=1e-8)
    assert followed.waiting_time.var() == pytest.approx(expected.waiting_time.var(), rel=1e-8)


@pytest.mark.parametrize("law", [sj.Exponential(1), sj.Erlang(2, 1)], ids=["exponential", "erlang"])
def test_far_followers_are_not_counted_in_an_open_queue(law):
    """A capacity that is never reached makes the chain count them behind every job."""
    queue = sj.Queue(markovian(np.random.default_rng(2), 2, 1.2), law, servers=2, speeds=[0.1, 0.3, 0.2, 3])
    counted, spared = (sj.solve(model).sojourn_time for model in (queue.replace(capacity=60), queue))
    assert spared.moment(3) == pytest.approx(counted.moment(3), rel=1e-9)
    assert spared.sf([1, 30]) == pytest.approx(counted.sf([1, 30]), rel=1e-7)


def test_followers_in_heavy_load_keep_littles_law():
    queue = sj.Queue(markovian(np.random.default_rng(2), 2, 2.97), sj.Exponential(1), servers=2, speeds=[0.1, 0.3, 3])
    followed = Phased(queue, sj.Options()).sojourn(None)
    assert followed.moment(1) == pytest.approx(sj.solve(queue).jobs.mean() / 2.97, rel=1e-9)


@pytest.mark.parametrize(("load", "rate"), [(0.9999, 1), (0.999, 0.02)])
def test_a_long_orbit_has_the_variance_of_m_g_1(load, rate):
    """A `speeds` of 1 changes nothing, but takes the model through the chain."""
    queue = sj.Queue(sj.Poisson(load), sj.Exponential(1), retrial={"rate": rate})
    followed, expected = (sj.solve(model).waiting_time for model in (queue.replace(speeds=[1]), queue))
    assert followed.var() == pytest.approx(expected.var(), rel=1e-8)


def test_the_lowest_class_behind_a_tiny_one_waits_as_in_m_m_c():
    arrival, service = {"a": sj.Poisson(1e-14), "b": sj.Poisson(2.9997)}, sj.Exponential(1)
    ranked = sj.solve(sj.Queue(arrival, service, servers=3, discipline="preemptive", priorities=["a", "b"]))
    plain = sj.solve(sj.Queue(arrival["b"], service, servers=3))
    time, points = ranked.of(job_class="b").sojourn_time, plain.sojourn_time.isf([0.5, 1e-9])
    assert time.moment(4) == pytest.approx(plain.sojourn_time.moment(4), rel=1e-8)
    np.testing.assert_allclose(time.sf(points), [0.5, 1e-9], rtol=1e-6)


def test_the_shape_of_a_preempted_sojourn_has_its_mean():
    arrival = {"a": sj.Poisson(2), "b": sj.Poisson(1.5)}
    queue = sj.Queue(arrival, sj.Exponential(1), servers=4, discipline="preemptive", priorities=["a", "b"])
    time = sj.solve(queue, method="priority").of(job_class="b").sojourn_time
    logs, step = np.linspace(-30, math.log(time.isf(1e-14)), 400, retstep=True)
    assert step * np.exp(logs) @ time.sf(np.exp(logs)) == pytest.approx(time.mean(), rel=1e-7)
