"""Slotted queues against a brute-force chain, closed forms, higher precision and the simulator."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import sojourn as sj
from batch_oracle import Oracle
from slot_models import discrete_law, discrete_process


def queue(arrival, service, **keys):
    return sj.Queue(arrival, service, time="slotted", **keys)


def solve(model, **keywords):
    return sj.solve(model, method="slotted", **keywords)


@pytest.mark.parametrize("capacity", [None, 1, 7])
@pytest.mark.parametrize("idle", ["frozen", "running"])
@pytest.mark.parametrize(("up", "down"), [(1, 1), (3, 1), (1, 3), (3, 2), (10, 1)])
def test_brute_force(up, down, idle, capacity):
    rng = np.random.default_rng(up + down)
    sources = discrete_process(rng, 2, 0.2, up), discrete_process(rng, 2, 0.5, down)
    model = queue(*sources, idle_service=idle, capacity=capacity)
    result, oracle = solve(model), Oracle(model, capacity or 600)
    masses, admitted = oracle.levels.sum(axis=1), oracle.admitted().sum()
    assert result.jobs.pmf(np.arange(len(masses))[:25]) == pytest.approx(masses[:25], rel=1e-8, abs=1e-15)
    assert result.details["level"](1) == pytest.approx(oracle.levels[1], rel=1e-9)
    assert result.throughput == pytest.approx(admitted, rel=1e-9)
    assert result.loss_probability == pytest.approx(1 - admitted / model.arrival.rate, abs=1e-10)
    assert result.wait_probability == pytest.approx(oracle.tail(0, 1), rel=1e-9)
    for x in (0, 1, 2, 17):
        assert result.waiting_time.sf(x) == pytest.approx(oracle.tail(x, 1), rel=1e-8)
        assert result.sojourn_time.sf(x) == pytest.approx(oracle.tail(x, 0), rel=1e-8)


@pytest.mark.parametrize("capacity", [None, 3, 8])
def test_several_servers_match_the_simulator(capacity):
    rng = np.random.default_rng(3)
    model = queue(discrete_process(rng, 2, 0.6, 3), discrete_law(rng, 2, 3.5), servers=3, capacity=capacity)
    result, seen = solve(model), sj.solve(model, method="simulate", tol=0.01)
    assert result.jobs.mean() == pytest.approx(seen.jobs.mean(), rel=3 * seen.error)
    assert result.loss_probability == pytest.approx(seen.loss_probability, abs=0.01)
    assert result.utilization == pytest.approx(seen.utilization, abs=0.01)
    for name in ("waiting_time", "sojourn_time"):
        time, slots = getattr(result, name), np.arange(3000)
        assert time.sf(slots[:12]) == pytest.approx(getattr(seen, name).sf(slots[:12]), abs=0.01)
        assert time.sf(slots).sum() == pytest.approx(time.mean(), rel=1e-9)  # the mean is from Little's law


def test_unlimited_servers_are_the_limit_of_a_large_room():
    rng = np.random.default_rng(4)
    model = queue(discrete_process(rng, 2, 0.4, 2), discrete_law(rng, 3, 3), servers=2)
    result, limited = solve(model), solve(model.replace(capacity=120))
    assert result.sojourn_time.sf([1, 5, 40]) == pytest.approx(limited.sojourn_time.sf([1, 5, 40]), rel=1e-8)
    assert result.queued.var() == pytest.approx(limited.queued.var(), rel=1e-8)


@pytest.mark.parametrize(("p", "mu"), [("0.3", "0.5"), ("0.49995", "0.5"), ("0.0000005", "0.000001"), ("0.7", "1")])
def test_geometric_closed_form(p, mu):
    result, p, mu = solve(queue(sj.Geometric(p), sj.Geometric(mu))), Fraction(p), Fraction(mu)
    stay = (1 - mu) / (1 - p)
    assert result.jobs.mean() == pytest.approx(float(p * (1 - p) / (mu - p)), rel=1e-9)
    slots = int(25 / (1 - stay))
    tail = np.exp(slots * np.log1p(-float(1 - stay))) if stay else 0
    assert result.sojourn_time.sf(slots) == pytest.approx(tail, rel=1e-6)


@pytest.mark.parametrize(
    ("gap", "length", "servers", "capacity"),
    [(4, 2, 1, None), (3, 3, 1, None), (2, 3, 2, None), (2, 4, 2, 9), (1, 1, 1, 2)],
)
def test_constant_times_never_wait(gap, length, servers, capacity):
    result = solve(queue(sj.Deterministic(gap), sj.Deterministic(length), servers=servers, capacity=capacity))
    assert result.jobs.mean() == pytest.approx(length / gap)
    assert result.sojourn_time.pmf(length) == pytest.approx(1)
    assert result.waiting_time.ppf(0.99) == result.wait_probability == 0


def test_a_room_that_never_empties():
    result = solve(queue(sj.Deterministic(1), sj.Deterministic(2), capacity=4))
    assert result.jobs.pmf(4) == pytest.approx(1)
    assert result.loss_probability == pytest.approx(0.5)
    assert result.sojourn_time.pmf(8) == pytest.approx(1)


def test_a_capacity_is_rational():
    result = solve(queue(sj.Geometric("1/3"), sj.Geometric("1/2"), capacity=2), arith="exact")
    assert list(result.jobs.pmf([0, 1, 2])) == [Fraction(2, 5), Fraction(2, 5), Fraction(1, 5)]
    assert result.loss_probability == Fraction(1, 10)
    assert result.sojourn_time.sf(1) == Fraction(2, 3)


@pytest.mark.parametrize("servers", [1, 2])
def test_error_is_a_bound(servers):
    rng = np.random.default_rng(6)
    model = queue(discrete_process(rng, 2, 0.19998 * servers, 2, 0.99), sj.Geometric(0.2), servers=servers)
    rough, fine = solve(model, tol=1e-6), solve(model, arith="real:40")
    assert abs(Decimal(rough.jobs.moment(2)) / fine.jobs.moment(2) - 1) <= rough.error
    assert abs(Decimal(rough.sojourn_time.var()) / fine.sojourn_time.var() - 1) <= rough.error


def test_slot_length_scales_the_times():
    model = queue(sj.Geometric(0.3), sj.Geometric(0.5), slot_length=0.1)
    assert solve(model).sojourn_time.mean() == pytest.approx(0.35)


def test_classes_are_refused_with_the_reason():
    model = queue({"a": sj.Geometric(0.1), "b": sj.Geometric(0.1)}, sj.Geometric(0.5))
    with pytest.raises(sj.NoMethodError, match="needs one class"):
        solve(model)
