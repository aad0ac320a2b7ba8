"""A sample of the networks of the accuracy study."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import sojourn as sj
from decomposed_networks import station_jobs


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("random_networks")


def test_the_default_is_accurate_on_networks_that_the_fit_never_saw(study):
    errors = []
    for seed in range(500, 512):
        model = study.open_network(seed)
        truth = np.sum(study.simulate(model, 400_000)["jobs"], axis=1)
        errors += list(abs(station_jobs(sj.solve(sj.from_dict(model), method="dec.spectral")) / truth - 1))
    assert np.mean(errors) < 0.035  # these short runs add about 1% of their own
