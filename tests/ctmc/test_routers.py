"""Routers in the general chain and in the simulator."""

import math
from fractions import Fraction

import pytest

import sojourn as sj
from simulated import assert_agrees

EXP = sj.Exponential(mean=1)


def solve(model, **keywords):
    return sj.solve(model, method="ctmc", **keywords)


def routed(job_class, stations, *routes):
    names = {name for route in routes for name in route[:2]} - stations.keys()
    nodes = stations | {name: sj.RoundRobin() if name == "turn" else sj.Router() for name in sorted(names)}
    return sj.Network({"a": job_class}, nodes, [sj.Route("a", *route) for route in routes])


def test_an_entry_router_thins_the_arrivals():
    model = routed({"entry": "door", "arrival": sj.Poisson(1)}, {"x": {"service": EXP}}, ("door", "x", 0.4))
    result = solve(model)
    assert result.of("x").jobs.mean() == pytest.approx(0.4 / 0.6, rel=1e-8)
    assert (result.throughput, result.wait_probability) == pytest.approx((1, 0.4 * 0.4), rel=1e-8)
    assert result.sojourn_time.mean() == pytest.approx(0.4 / 0.6, rel=1e-8)
    assert result.sojourn_time.sf([0, 2]) == pytest.approx([0.4, 0.4 * math.exp(-1.2)], rel=1e-7)
    assert solve(model, times=[0]).at(0).throughput == pytest.approx(0.6)
    assert_agrees(result, jobs=100_000)


def test_routers_equal_the_routes_that_they_stand_for():
    stations = {"x": {"service": sj.Erlang(2, 1)}, "y": {"service": EXP, "capacity": 1}, "z": {"service": EXP}}
    start, back = {"entry": "x", "population": 3}, [("y", "x"), ("z", "x")]
    through = [("x", "r"), ("r", "y", "1/2"), ("r", "s", "1/2"), ("s", "y", "1/2"), ("s", "z", "1/2")]
    result = solve(routed(start, stations, *through, *back), arith="exact")
    direct = solve(routed(start, stations, ("x", "y", "3/4"), ("x", "z", "1/4"), *back), arith="exact")
    assert isinstance(result.throughput, Fraction)
    assert result.throughput == direct.throughput
    assert result.of("x").jobs.mean() == direct.of("x").jobs.mean()
    assert result.sojourn_time.moment(2) == direct.sojourn_time.moment(2)
    assert_agrees(solve(result.model), jobs=100_000)


def test_cycles_count_at_a_router():
    stations = {"x": {"service": sj.Erlang(2, 1)}, "y": {"service": EXP, "discipline": "ps"}}
    routes = ("r", "x", 0.3), ("r", "y", 0.7), ("x", "y"), ("y", "r")
    result = solve(routed({"entry": "r", "population": 3}, stations, *routes))
    assert result.throughput == pytest.approx(result.of("y").throughput, rel=1e-10)
    assert_agrees(result, jobs=100_000)


def test_jobs_leave_at_a_router_behind_a_round_robin():
    stations = {name: {"service": sj.Erlang(2, 0.7), "capacity": 2} for name in "xy"}
    routes = ("turn", "x"), ("turn", "r"), ("x", "r"), ("r", "y", 0.6), ("y", "turn", 0.2)
    assert_agrees(solve(routed({"entry": "turn", "arrival": sj.Poisson(1)}, stations, *routes)), jobs=100_000)


def test_a_loop_of_routers_is_left_to_other_methods():
    routes = ("r", "s"), ("s", "r", 0.5), ("s", "x", 0.5)
    model = routed({"entry": "r", "arrival": sj.Poisson(0.5)}, {"x": {"service": EXP}}, *routes)
    with pytest.raises(sj.NoMethodError, match="come back to 'r' at once"):
        solve(model)
    assert sj.solve(model, method="simulate", tol=0.02).jobs.mean() == pytest.approx(1, rel=0.04)
