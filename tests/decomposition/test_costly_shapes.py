"""The table of an approximate network needs neither many digits nor a station's costliest distributions."""

import numpy as np
import pytest

import sojourn as sj
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.journeys import longest
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.result.attempts import Attempt
from sojourn.result.summary import Summary

BURSTS = sj.MAP([[-1.3, 0.1], [0.1, -0.5]], [[1.2, 0], [0, 0.4]])
STATIONS = {
    "heavy tail": {"service": sj.Lognormal(-1.2, 1.18)},
    "shared servers": {"service": sj.Exponential(1), "servers": 2, "discipline": "ps"},
    "ranked servers": {
        "service": {"a": sj.Exponential(1), "b": sj.Exponential(0.7)},
        "servers": 3,
        "discipline": "priority",
        "priorities": ["a", "b"],
    },
}


@pytest.mark.parametrize("name", STATIONS)
def test_the_table_is_filled_in_double_precision(name, monkeypatch):
    classes = {"a": {"entry": "front", "arrival": BURSTS}, "b": {"entry": "back", "arrival": sj.Poisson(0.3)}}
    stations = {"front": {"service": sj.Exponential(3)}, "back": STATIONS[name]}
    network = sj.Network(classes, stations, [sj.Route("a", "front", "back")])
    result = sj.solve(network, method="dec.spectral")
    simulated = sj.solve(network, method="simulate", settings={"jobs": 300_000}).of("back")
    monkeypatch.setattr(Attempt, "finer", lambda _: pytest.fail("the precision was raised"))
    summary = Summary(result)
    summary.text()
    assert not summary.gaps
    assert result.of("back").sojourn_time.ppf(0.95) == pytest.approx(simulated.sojourn_time.ppf(0.95), rel=0.15)
    assert result.of("back").jobs.sf(2) == pytest.approx(simulated.jobs.sf(2), rel=0.15)


def test_a_join_does_not_read_far_tails():
    class Near(MatrixExponentialTime):
        def sf(self, x):
            assert x.max() < 25
            return super().sf(x)

    task = Near(np.ones(1), -np.eye(1), DOUBLE)
    assert longest([task, task], "fitted").moment(1) == pytest.approx(1.5, rel=1e-6)


@pytest.mark.parametrize("mean", [0.4, 0.7, 0.8, 1.1])
def test_closed_jobs_with_a_server_each_do_not_wait(mean):
    stations = {"a": {"service": sj.Lognormal(0, 1).scaled(mean), "servers": 3}, "b": {"service": sj.Erlang(2, 3)}}
    routes = [sj.Route("c", "a", "b"), sj.Route("c", "b", "a")]
    network = sj.Network({"c": {"entry": "a", "population": 3}}, stations, routes)
    assert sj.solve(network, method="dec.spectral").of("a").waiting_time.ppf(0.99) == pytest.approx(0, abs=1e-12)
