"""Seeded random mixed networks against the simulator."""

import numpy as np
import pytest

import sojourn as sj
from network_builder import exp, path, route


@pytest.mark.parametrize("seed", range(3))
def test_means_agree_with_simulation(seed):
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.uniform(0.2, 0.5, 4)
    classes = {"x": {"entry": "cpu", "arrival": sj.Poisson(0.6)}, "user": {"entry": "think", "population": 3 + seed}}
    stations = {
        "think": {"discipline": "delay", "service": sj.Deterministic(4)},
        "cpu": {"discipline": "ps", "service": {"x": sj.Erlang(3, a), "user": sj.Uniform(0, 2 * b)}},
        "disk": {"servers": 2, "speeds": [1, 1.5, 2.2], "service": exp(c + d)},
    }
    routes = [*path("user", "think", "cpu", "disk", "think"), *path("x", "cpu", "disk"), route("x", "disk", "cpu", 0.2)]
    model = sj.Network(classes, stations, routes)
    ours, simulated = sj.solve(model, method="mva"), sj.solve(model, method="simulate", tol=0.01)
    for place in [("cpu", "x"), ("disk", "user"), ("disk", None), (None, "x"), (None, "user")]:
        got, want = ours.of(*place), simulated.of(*place)
        assert got.sojourn_time.mean() == pytest.approx(want.sojourn_time.mean(), rel=0.03)
        assert got.utilization == pytest.approx(want.utilization, rel=0.03)
        assert got.jobs.var() == pytest.approx(want.jobs.var(), rel=0.08, abs=1e-9)
