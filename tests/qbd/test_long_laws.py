"""The number of jobs in PH/PH/1 queues with many phases on both sides."""

import numpy as np
import pytest

import sojourn as sj
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.sylvester import Clock, Race


def test_polynomial_gives_the_transform_of_an_erlang_law():
    rng, order, stages = np.random.default_rng(0), 60, 70
    moves, exits, units = rng.random((order, order)), 1 + rng.random(order), 1 + rng.random(order)
    generator = (moves - np.diag(moves.sum(axis=1) + exits)) * units[:, None] / units
    gap = stages * (np.eye(stages, k=1) - np.eye(stages))
    ends = -gap.sum(axis=1)
    race = Race(Clock(generator, exits * units, units, stages, DOUBLE), gap, ends)
    doubling, polynomial = race.costs()
    assert polynomial < doubling
    expected = np.linalg.matrix_power(np.linalg.inv(np.eye(order) - generator / stages), stages)
    assert race.from_each(np.eye(stages)[0], ends[:, None])[..., 0] == pytest.approx(expected, rel=1e-11, abs=0)


def test_long_erlang_laws_obey_littles_law():
    result = sj.solve(sj.Queue(sj.Erlang(120, 1), sj.Erlang(120, 0.97)), method="qbd")
    assert result.jobs.sf(np.arange(60)).sum() == pytest.approx(result.sojourn_time.mean(), rel=1e-10)
    assert result.jobs.pmf(0) == pytest.approx(0.03, rel=1e-10)


def test_a_count_past_the_limit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("sojourn_qbd.levels._MOST_PRODUCTS", 1e3)
    result = sj.solve(sj.Queue(sj.Erlang(30, 1), sj.Erlang(40, 0.9)), method="qbd")
    assert result.jobs.mean() == pytest.approx(result.sojourn_time.mean())
    with pytest.raises(sj.NoMethodError, match="30 arrival and 40 service phases"):
        result.jobs.ppf(0.5)
