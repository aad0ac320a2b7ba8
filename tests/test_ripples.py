"""Sums of many nearly constant services have tails that ripple, at a frequency that an inversion may not reach."""

import numpy as np
import pytest
from scipy import special, stats

import sojourn as sj
from sojourn.numerics.absorption import AbsorptionTime

POINTS = np.array([3.3, 12.6, 17.5, 24.3, 70.6])
RATE = 0.3


def busy_tail(shape, points=POINTS):
    """Takács: a busy period of n services has the density of their sum, times P(n - 1 arrivals in it) / n."""
    served = np.arange(1, 400)
    order, pace = served * (shape + 1) - 1, shape + RATE
    logs = (served - 1) * np.log(RATE) + served * shape * np.log(shape) - order * np.log(pace)
    chances = np.exp(logs + special.gammaln(order) - special.gammaln(served * shape) - special.gammaln(served + 1))
    return special.gammaincc(order, pace * points[:, None]) @ chances


def rare_low_wait(law):
    """It is the rest of a busy period."""
    arrival = {"high": sj.Poisson(RATE), "low": sj.Poisson(1e-13)}
    queue = sj.Queue(arrival, law, discipline="priority", priorities=["high", "low"])
    return sj.solve(queue).of(job_class="low").waiting_time


def test_constant_services_give_the_rest_of_a_borel_time():
    served = np.arange(1, 400)
    chances = stats.poisson.pmf(served - 1, RATE * served) / served
    expected = RATE * (1 - RATE) * np.maximum(served - POINTS[:, None], 0) @ chances
    np.testing.assert_allclose(rare_low_wait(sj.Deterministic(1)).sf(POINTS), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [50, 500])
def test_a_low_class_behind_narrow_gamma_services(shape):
    expected = RATE * (1 - RATE) * busy_tail(shape)
    np.testing.assert_allclose(rare_low_wait(sj.Gamma(shape, 1 / shape)).pdf(POINTS), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [30, 100, 500])
def test_a_busy_period_of_narrow_gamma_services(shape):
    busy = sj.busy_period(sj.Queue(sj.Poisson(RATE), sj.Gamma(shape, 1 / shape)))
    np.testing.assert_allclose(busy.sf(POINTS), busy_tail(shape), rtol=1e-6)


@pytest.mark.parametrize("capacity", [None, 40])
def test_a_busy_period_of_a_chain_with_many_stages(capacity, monkeypatch):
    monkeypatch.setattr(AbsorptionTime, "_cheapest", lambda *_: ("_inverted", 0))  # as a stiff chain would choose
    queue, points = sj.Queue(sj.Poisson(RATE), sj.Erlang(30, 1), capacity=capacity), np.array([17.5, 24.3])
    busy = sj.busy_period(queue) if capacity else sj.time_to_reach(sj.chain(queue), 0, initial_jobs=1)
    np.testing.assert_allclose(busy.sf(points), busy_tail(30, points), rtol=1e-6)


@pytest.mark.parametrize(
    ("law", "batch", "keys"),
    [(sj.Gamma(500, 1 / 500), 100, {}), (sj.Gamma(100, 1 / 100), 100, {"capacity": 200}), (sj.Erlang(40, 1), 30, {})],
)
def test_a_wait_within_a_rare_long_batch(law, batch, keys):
    arrival, shape = sj.BMAP([[-1e-12]], [[[0]]] * (batch - 1) + [[[1e-12]]]), round(1 / law.scv)
    result = sj.solve(sj.Queue(arrival, law, **keys), method="bmap" if law.order else None)
    points = POINTS[(POINTS > 16) & (batch > POINTS)]
    expected = stats.gamma.pdf(points[:, None], shape * np.arange(1, batch), scale=1 / shape).sum(axis=1) / batch
    np.testing.assert_allclose(result.waiting_time.pdf(points), expected, rtol=1e-6)


@pytest.mark.parametrize("rate", [1e-12, 1e-10])
def test_a_tail_that_falls_in_long_steps(rate):
    """Only the first step matters here, but the later ones would wrap around in the Fourier series."""
    queue = sj.Queue(sj.BMAP([[-rate]], [[[0]]] * 99 + [[[rate]]]), sj.Gamma(10, 0.1))
    points = np.linspace(2, 90, 23)
    expected = special.gammaincc(10 * np.arange(1, 100), 10 * points[:, None]).sum(axis=1) / 100
    waits = [sj.solve(queue, method="mmapgk1").waiting_time.sf(x) for x in points]
    np.testing.assert_allclose(waits, expected, rtol=1e-6)
