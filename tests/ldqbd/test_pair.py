"""One closed class between a delay and a queue."""

from fractions import Fraction

import numpy as np
import pytest

import sojourn as sj
from job_by_job import assert_consistent
from simulated import assert_agrees

STATIONS = [
    {"service": sj.Exponential(1), "servers": 2},
    {"service": sj.Erlang(3, 1), "servers": 2},
    {"service": sj.Hyperexponential([0.8, 0.2], [2, 0.5]), "speeds": [1, 2, 1.5]},
    {"service": sj.Erlang(2, 1), "servers": 2, "discipline": "ps"},
]


def pair(population, think, station, entry="think"):
    return sj.Network(
        classes={"user": {"entry": entry, "population": population}},
        stations={"think": {"discipline": "delay", "service": think}, "pool": station},
        routes=[
            {"job_class": "user", "source": "think", "target": "pool"},
            {"job_class": "user", "source": "pool", "target": "think"},
        ],
    )


@pytest.mark.parametrize("entry", ["think", "pool"])
@pytest.mark.parametrize("station", STATIONS)
def test_every_metric(station, entry):
    result = sj.solve(pair(7, sj.Exponential(mean=3), station, entry), method="ldqbd")
    assert_agrees(result, jobs=100_000)
    assert_consistent(result.sojourn_time)
    assert_consistent(result.of("pool").sojourn_time)


def test_engset_is_rational_for_any_think_time():
    model = pair(3, sj.Deterministic(2), {"service": sj.Exponential(1)})
    # The weights of 0 to 3 jobs at the pool are 1, 3/2, 3/2 and 3/4.
    assert sj.solve(model, method="ldqbd", arith="exact").of("pool").utilization == Fraction(15, 19)


@pytest.mark.parametrize("think", [60, 200, 400])
def test_values_near_a_cut_come_from_a_wider_window(think):
    model = pair(400, sj.Exponential(mean=think), {"service": sj.Erlang(2, 1), "servers": 2})
    windowed = sj.solve(model, method="ldqbd")
    assert len(windowed.details["level_probabilities"]) < 400
    mean, levels = windowed.of("pool").jobs.mean(), np.arange(401)
    tails = [windowed.of("pool").jobs.sf(n) for n in (20, 150, 350)]
    whole = sj.solve(model, method="ldqbd").of("pool").jobs.pmf(levels)
    assert mean == pytest.approx(whole @ levels, rel=windowed.error)
    np.testing.assert_allclose(tails, [whole[n + 1 :].sum() for n in (20, 150, 350)], rtol=1e-7)
    assert windowed.of("think").jobs.mean() == pytest.approx(400 - mean, rel=1e-9)


def test_other_networks_are_refused():
    model = pair(5, sj.Erlang(2, 3), STATIONS[1])
    assert "exponential delay" in sj.methods(model, method="ldqbd")[0].reason
