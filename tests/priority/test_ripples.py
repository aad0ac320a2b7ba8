"""A rare low class waits out the rest of a busy period, whose tail ripples if the services are nearly constant."""

import numpy as np
import pytest
from scipy import special, stats

import sojourn as sj

POINTS = np.array([3.3, 12.6, 17.5, 24.3, 70.6])
RATE = 0.3


def waiting_time(law):
    arrival = {"high": sj.Poisson(RATE), "low": sj.Poisson(1e-13)}
    queue = sj.Queue(arrival, law, discipline="priority", priorities=["high", "low"])
    return sj.solve(queue).of(job_class="low").waiting_time


def test_constant_services_give_the_rest_of_a_borel_time():
    served = np.arange(1, 400)
    chances = stats.poisson.pmf(served - 1, RATE * served) / served
    expected = RATE * (1 - RATE) * np.maximum(served - POINTS[:, None], 0) @ chances
    np.testing.assert_allclose(waiting_time(sj.Deterministic(1)).sf(POINTS), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [50, 500])
def test_narrow_gamma_services_give_the_sum_of_takacs(shape):
    """A busy period of n services has the density of their sum, times P(n - 1 arrivals in it) / n."""
    served = np.arange(1, 400)
    order, pace = served * (shape + 1) - 1, shape + RATE
    logs = (served - 1) * np.log(RATE) + served * shape * np.log(shape) - order * np.log(pace)
    chances = np.exp(logs + special.gammaln(order) - special.gammaln(served * shape) - special.gammaln(served + 1))
    expected = RATE * (1 - RATE) * special.gammaincc(order, pace * POINTS[:, None]) @ chances
    np.testing.assert_allclose(waiting_time(sj.Gamma(shape, 1 / shape)).pdf(POINTS), expected, rtol=1e-6)
