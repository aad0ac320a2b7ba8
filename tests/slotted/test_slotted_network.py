"""Slotted networks against closed forms and the simulator."""

from decimal import Decimal

import numpy as np
import pytest

import sojourn as sj
from slot_models import discrete_law, discrete_process


def network(arrival, services, routes, capacities=None):
    stations = {name: {"service": law, "capacity": (capacities or {}).get(name)} for name, law in services.items()}
    return sj.Network(
        classes={"job": {"entry": "a", "arrival": arrival}},
        stations=stations,
        routes=[{"job_class": "job", "source": s, "target": t, "probability": p} for s, t, p in routes],
        time="slotted",
    )


def solve(model, **keywords):
    return sj.solve(model, method="slotted", **keywords)


GEOMETRIC = {"a": sj.Geometric(0.5), "b": sj.Geometric(0.4), "c": sj.Geometric(0.25)}


def test_a_bernoulli_tree_is_exact():
    model = network(sj.Geometric(0.3), GEOMETRIC, [("a", "b", "2/3"), ("a", "c", "1/3")])
    result = solve(model)
    assert result.exact
    assert [result.of(name).jobs.mean() for name in "abc"] == pytest.approx([1.05, 0.8, 0.6], rel=1e-12)
    assert result.sojourn_time.mean() == pytest.approx(2.45 / 0.3, rel=1e-12)
    assert result.of("b").sojourn_time.ppf([0.1, 0.99]).tolist() == [1, 17]
    assert abs(solve(model, arith="real:40").of("c").jobs.mean() - Decimal("0.6")) < Decimal("1e-40")


def test_immediate_feedback_is_a_longer_service():
    result = solve(network(sj.Geometric(0.2), {"a": sj.Geometric(0.8)}, [("a", "a", 0.5)]))
    assert result.jobs.mean() == pytest.approx(0.8, rel=1e-6)
    assert result.of("a").throughput == pytest.approx(0.4, rel=1e-6)
    assert result.of("a").sojourn_time.mean() == pytest.approx(2, rel=1e-6)


@pytest.mark.parametrize(
    ("routes", "capacities"),
    [
        ([("a", "b", 1), ("b", "c", 1)], None),
        ([("a", "b", 0.5), ("a", "c", 0.5), ("b", "c", 1)], {"a": 4}),
        ([("a", "b", 1), ("b", "c", 1), ("c", "a", 0.2)], None),
        ([("a", "b", 1), ("b", "c", 1), ("c", "a", 0.2)], {"b": 3}),
    ],
)
def test_decomposition_is_near_the_simulator(routes, capacities):
    rng = np.random.default_rng(1)
    services = {"a": discrete_law(rng, 2, 2.5), "b": sj.Deterministic(3), "c": discrete_law(rng, 2, 3)}
    model = network(discrete_process(rng, 2, 0.18, 2), services, routes, capacities)
    result, seen = solve(model), sj.solve(model, method="simulate", tol=0.025)
    assert not result.exact
    for name in "abc":
        assert result.of(name).jobs.mean() == pytest.approx(seen.of(name).jobs.mean(), rel=0.12)
        assert result.of(name).throughput == pytest.approx(seen.of(name).throughput, rel=0.03)
    assert result.sojourn_time.ppf(0.9) == pytest.approx(seen.sojourn_time.ppf(0.9), rel=0.2)


def test_overload_behind_a_loss_names_the_station():
    model = network(sj.Geometric(0.45), GEOMETRIC, [("a", "b", 0.1), ("a", "c", 0.9)], {"a": 5})
    with pytest.raises(sj.UnstableError, match="station 'c'"):
        solve(model)


def test_a_closed_network_is_refused_with_the_reason():
    model = network(sj.Geometric(0.1), GEOMETRIC, [("a", "b", 1), ("b", "c", 1)])
    routes = [*model.routes, {"job_class": "job", "source": "c", "target": "a"}]
    with pytest.raises(sj.NoMethodError, match="needs an open network"):
        solve(model.replace(classes={"job": {"entry": "a", "population": 3}}, routes=routes))


def test_the_error_follows_the_structure():
    bursts, line = discrete_process(np.random.default_rng(1), 2, 0.15, 2), [("a", "b", 1), ("b", "c", 1)]
    services = GEOMETRIC | {"a": sj.Deterministic(2)}
    fan = solve(network(bursts, services, [("a", "b", 0.1), ("a", "c", 0.9)])).error
    smooth = solve(network(sj.Geometric(0.15), services, line)).error
    assert fan < smooth < solve(network(bursts, services, line)).error / 2
    assert smooth < solve(network(sj.Geometric(0.15), services, [*line, ("c", "a", 0.2)])).error / 2
