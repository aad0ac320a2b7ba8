"""The accuracy study: its simulator against the library's, and a sample of its networks."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import sojourn as sj
from decomposed_networks import station_jobs


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("random_networks"), importlib.import_module("mean_simulation")


@pytest.mark.parametrize(("kind", "seed"), [("open_network", 0), ("open_network", 4), ("closed_network", 3)])
def test_the_two_simulators_agree(study, kind, seed):
    model = getattr(study[0], kind)(seed)
    quick = study[1].simulate(model, 2e6)
    full = sj.solve(sj.from_dict(model), method="simulate", settings={"jobs": 10**6})
    widths = np.array([full.details["half_widths"][name, None]["jobs"] for name in model["stations"]])
    means = np.sum(quick["jobs"], axis=1)
    assert (abs(means - station_jobs(full)) < 2 * widths + 3 * means * quick["error"]).all()


def test_the_default_is_accurate_on_networks_that_the_fit_never_saw(study):
    errors = []
    for seed in range(500, 512):
        model = study[0].open_network(seed)
        truth = np.sum(study[1].simulate(model, 400_000 * len(model["stations"]))["jobs"], axis=1)
        errors += list(abs(station_jobs(sj.solve(sj.from_dict(model), method="dec.spectral")) / truth - 1))
    assert np.mean(errors) < 0.035  # these short runs add about 1% of their own
