"""Service processes by class in the general chain and in the simulator."""

import numpy as np
import pytest

import sojourn as sj
from simulated import assert_agrees

MOODY = sj.MAP([[-4, 0], [0, -0.5]], [[3.8, 0.2], [0.1, 0.4]])
DRIFTING = sj.MAP([[-3, 0.1, 0], [0, -1, 0.2], [0.1, 0, -6]], [[2.9, 0, 0], [0, 0.8, 0], [0, 0.4, 5.5]])
ARRIVAL = {"a": sj.Poisson(0.5), "b": sj.Poisson(0.6)}


def solve(model):
    return sj.solve(model, method="ctmc")


def test_each_class_keeps_its_own_phase():
    """With no room to wait, the state is who is served and both phases."""
    first, second = MOODY.stream(), DRIFTING.stream()
    (a0, a1), (b0, b1) = (
        [np.kron(d, np.eye(3)) for d in (first.d0, first.d1)],
        [np.kron(np.eye(2), d) for d in (second.d0, second.d1)],
    )
    one = np.eye(6)
    generator = np.block([[-1.1 * one, 0.5 * one, 0.6 * one], [a1, a0, 0 * one], [b1, 0 * one, b0]])
    expected = np.linalg.solve(np.vstack([generator.T[1:], np.ones(18)]), np.eye(18)[-1])
    result = solve(sj.Queue(ARRIVAL, {"a": MOODY, "b": DRIFTING}, capacity=1))
    assert np.sort(result.details["probabilities"]) == pytest.approx(np.sort(expected), rel=1e-10)


@pytest.mark.parametrize(
    ("other", "keys"),
    [
        (DRIFTING, {"capacity": 5}),
        (MOODY, {"capacity": 5}),
        (sj.Erlang(2, 1), {"capacity": 4, "servers": 2}),
        (DRIFTING, {"capacity": 3, "servers": 2, "discipline": "priority", "priorities": ["b", "a"]}),
    ],
)
def test_chain_and_simulation_agree(other, keys):
    assert_agrees(solve(sj.Queue(ARRIVAL, {"a": MOODY, "b": other}, **keys)), jobs=200_000)


def test_unlimited_priority_lines_are_solved_by_default():
    arrival = {"a": sj.Poisson(0.1), "b": sj.Poisson(0.1)}
    result = sj.solve(
        sj.Queue(arrival, {"a": MOODY, "b": sj.Erlang(2, 1)}, discipline="priority", priorities=["a", "b"])
    )
    assert result.exact
    assert result.utilization == pytest.approx(0.1 / MOODY.rate + 0.1, rel=1e-8)


@pytest.mark.parametrize("keys", [{"discipline": "preemptive", "priorities": ["a", "b"]}, {"discipline": "ps"}])
def test_the_simulator_gives_each_class_its_own_work(keys):
    arrival = {"a": sj.Poisson(0.3), "b": sj.Poisson(0.6)}
    result = sj.solve(sj.Queue(arrival, {"a": MOODY, "b": DRIFTING}, **keys), method="simulate", tol=0.02)
    assert result.of(job_class="a").throughput == pytest.approx(0.3, rel=0.02)
    assert result.utilization == pytest.approx(0.3 / MOODY.rate + 0.6 / DRIFTING.rate, rel=0.02)
    if "priorities" in keys:
        alone = sj.solve(sj.Queue(arrival["a"], MOODY))
        assert result.of(job_class="a").jobs.mean() == pytest.approx(alone.jobs.mean(), rel=0.05)
