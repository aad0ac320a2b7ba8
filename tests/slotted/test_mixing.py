"""Large slotted queues whose phases mix quickly, against the ladder factors and a product form."""

import numpy as np
import pytest

import sojourn as sj
from sojourn_slotted.mixing import mixed_jobs


def process(rng, order, rate, memory, spread=0.5):
    moves = memory * np.eye(order) + (1 - memory) * rng.dirichlet(np.ones(order), order)
    chances = (1 - spread * rng.random(order))[:, None] / 2
    chances *= rate / sj.DMAP((1 - chances) * moves, chances * moves).rate
    return sj.DMAP((1 - chances) * moves, chances * moves)


@pytest.mark.parametrize("idle", ["frozen", "running"])
@pytest.mark.parametrize(("load", "speed"), [(0.6, 0.5), (0.999, 0.5), (0.01, 1e-5)])
def test_agrees_with_the_ladder_factors(load, speed, idle):
    rng = np.random.default_rng(1)
    arrival, service = process(rng, 15, load * speed, 0.2), process(rng, 14, speed, 0.2)
    assert mixed_jobs(arrival.stream(), service.stream(), 1e-8, is_running=idle == "running")
    result = sj.solve(sj.Queue(arrival, service, time="slotted", idle_service=idle))
    for level in (0, 1, 2, 60):
        assert result.jobs.pmf(level) == pytest.approx(result.details["level"](level).sum(), rel=1e-9, abs=0)
    assert result.waiting_time.sf(0) == pytest.approx(result.wait_probability, rel=1e-9)
    if idle == "frozen":
        assert result.utilization == pytest.approx(load, rel=1e-9)


def test_phases_without_effect_leave_a_geometric_queue():
    rng = np.random.default_rng(2)
    arrival, service = process(rng, 16, 0.495, 0.3, spread=0), process(rng, 16, 0.5, 0.3, spread=0)
    jobs, error = mixed_jobs(arrival.stream(), service.stream(), 1e-8, is_running=False)
    assert jobs.moment(1) == pytest.approx(0.495 * 0.505 / 0.005, rel=error)
    assert error < 1e-10


@pytest.mark.parametrize("memory", [0.99, 1 - 1e-12])
def test_slow_phases_are_left_to_the_ladder_factors(memory):
    rng = np.random.default_rng(3)
    streams = process(rng, 12, 0.3, memory).stream(), process(rng, 12, 0.5, 0.2).stream()
    assert mixed_jobs(*streams, 1e-8, is_running=False) is None
