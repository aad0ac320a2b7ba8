"""Retrial queues against a flat chain, closed forms, higher precision and the simulator."""

import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import sojourn as sj
from job_by_job import assert_consistent, assert_same_counts
from random_models import batched, marked, markovian, phase_type
from simulated import assert_agrees

SYSTEMS = {
    "linear": ({"rate": 1.5}, {"servers": 2}),
    "constant": ({"rate": 6, "policy": "constant"}, {"servers": 2}),
    "constant, abandoning": ({"rate": 1, "policy": "constant", "abandon_rate": 0.4}, {}),
    "balking and abandoning": ({"rate": 1, "balk": 0.3, "abandon_rate": 0.2}, {"servers": 2}),
    "threshold by phase": ({"rate": 2, "threshold": [0, 2]}, {"servers": 3}),
    "waiting room": ({"rate": 1, "threshold": 2}, {"servers": 2, "capacity": 4, "patience": sj.Exponential(0.5)}),
    "banded": ({"rate": 1}, {"servers": 5}),
}


def solve(arrival, service, retrial, arith="double", **keys):
    return sj.solve(sj.Queue(arrival, service, retrial=retrial, **keys), method="retrial", arith=arith)


@pytest.mark.parametrize("has_batches", [False, True])
@pytest.mark.parametrize("system", SYSTEMS)
def test_counts_and_times(system, has_batches):
    rng, (retrial, keys) = np.random.default_rng(5), SYSTEMS[system]
    rate = 0.25 * keys.get("servers", 2)
    result = solve(
        batched(rng, 2, 2, rate) if has_batches else markovian(rng, 2, rate), sj.Erlang(2, 1), retrial, **keys
    )
    assert_same_counts(result, limit=45)
    assert result.waiting_time.sf(0) == pytest.approx(result.wait_probability, rel=1e-8)
    assert result.throughput == pytest.approx(rate * (1 - result.loss_probability - result.abandon_probability))
    assert_consistent(result.waiting_time)
    assert_consistent(result.sojourn_time)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5])
def test_classes_agree_with_the_simulator(seed):
    rng, (retrial, keys) = np.random.default_rng(seed), list(SYSTEMS.values())[seed]
    assert_agrees(solve(marked(rng, 2, "ab", 0.9), phase_type(rng, 2), retrial, **keys), jobs=100_000, shapes=False)


@pytest.mark.parametrize("retrial", [{"rate": 0.7}, {"rate": 1, "balk": 0.4}, {"rate": 3, "policy": "constant"}])
def test_one_server_closed_forms(retrial):
    result = solve(sj.Poisson(0.45), sj.Coxian([2, 1], [0.5]), retrial)
    assert_same_counts(result, limit=80)
    assert_consistent(result.waiting_time)
    assert_consistent(result.sojourn_time)


@pytest.mark.parametrize(("load", "rate"), [(0.5, 1), (0.5, 1e-4), (0.99, 2)])
def test_m_m_1_has_a_negative_binomial_number_of_jobs(load, rate):
    jobs, expected = (
        solve(sj.Poisson(load), sj.Exponential(1), {"rate": rate}).jobs,
        stats.nbinom(1 + load / rate, 1 - load),
    )
    levels = expected.isf([0.99, 0.5, 1e-14])
    np.testing.assert_allclose(jobs.pmf(levels), expected.pmf(levels), rtol=1e-8)
    np.testing.assert_allclose(jobs.sf(levels), expected.sf(levels), rtol=1e-7)
    assert jobs.moment(3) == pytest.approx(expected.moment(3), rel=1e-10)


def test_any_law_at_one_server():
    result = solve(sj.Poisson(0.5), sj.Deterministic(1), {"rate": "1/3"}, arith="exact")
    assert result.queued.mean() == Fraction(1, 4) + Fraction(3, 2)
    result = solve(sj.Poisson(0.4), sj.Lognormal(0, 0.5), {"rate": 1})
    assert_agrees(result, jobs=200_000)
    assert not result.waiting_time.exact
    heavy = solve(sj.Poisson(0.3), sj.Pareto(2.5, 1), {"rate": 1}).queued
    assert heavy.var() == math.inf
    assert heavy.sf(500) / heavy.sf(1000) == pytest.approx(2**1.5, rel=0.02)


def test_far_tails_move_the_cut():
    first = solve(sj.Poisson(1), sj.Exponential(1), {"rate": 1}, servers=2)
    precise = solve(sj.Poisson(1), sj.Exponential(1), {"rate": 1}, "real:40", servers=2)
    assert first.details["last_level"] < 100
    assert first.jobs.var() == pytest.approx(float(precise.jobs.var()), rel=first.error)
    assert first.queued.sf(100) == pytest.approx(float(precise.queued.sf(100)), rel=1e-7)


def test_many_servers_with_fast_retrials_act_as_a_queue():
    orbiting = solve(sj.Poisson(760), sj.Exponential(1), {"rate": 1e9}, servers=800)
    queueing = sj.solve(sj.Queue(sj.Poisson(760), sj.Exponential(1), servers=800), method="ldqbd")
    assert orbiting.queued.mean() == pytest.approx(queueing.queued.mean(), rel=1e-4)


def test_memory_is_linear_in_the_servers():
    def peak(servers):
        tracemalloc.start()
        solve(sj.Poisson(0.9 * servers), sj.Exponential(1), {"rate": 1}, servers=servers)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(300)  # loads the modules
    assert peak(3000) < 12 * peak(300)


def test_many_idle_servers_under_the_constant_policy():
    """A long orbit offers its whole rate, so the station is Erlang's loss system. Its idle states underflow."""
    result = solve(sj.Poisson(20), sj.Exponential(1), {"rate": 1200, "policy": "constant"}, servers=400)
    blocked = 1.0
    for servers in range(1, 401):
        blocked = 1220 * blocked / (servers + 1220 * blocked)
    assert result.details["orbit_load"] == pytest.approx(20 * blocked / (1200 * (1 - blocked)), rel=1e-12)
    assert result.jobs.var() == pytest.approx(20)


@pytest.mark.parametrize(
    "keys", [{"servers": 10, "capacity": 400, "patience": sj.Exponential(5)}, {"discipline": "delay", "capacity": 400}]
)
def test_a_room_that_never_fills_leaves_the_orbit_empty(keys):
    """A full room is too rare for a double here, although the servers alone could not take the load."""
    result = solve(sj.Poisson(12), sj.Exponential(1), {"rate": 1, "abandon_rate": 1}, **keys)
    plain = sj.solve(sj.Queue(sj.Poisson(12), sj.Exponential(1), **keys | {"capacity": None}))
    assert result.jobs.var() == pytest.approx(plain.jobs.var(), rel=1e-9)


def test_a_cut_orbit_under_the_constant_policy_matches_its_tail():
    result = solve(sj.Poisson(270), sj.Exponential(1), {"rate": 200, "policy": "constant"}, servers=300)
    levels = result.details["level_probabilities"]
    assert result.details["dropped_mass"] > 0
    np.testing.assert_allclose(levels[5], levels[0] @ np.linalg.matrix_power(result.details["R"], 5), rtol=1e-8)


@pytest.mark.parametrize(
    ("stable", "critical", "service", "retrial", "servers"),
    [
        # λ (λ + θ) E[S] = θ
        (0.499, 0.5, sj.Deterministic(1), {"rate": 0.5, "policy": "constant"}, 1),
        # Retrials enter only an idle station, whose busy period of mean 1 + λ / 2 turns λ² / 2 jobs away.
        (1.41, 1.415, sj.Exponential(1), {"rate": 1, "threshold": 0}, 2),
        # With λ = θ = 2, the two servers are offered 4 and both are busy 8/13 of the time: 16/13 join and 10/13 leave.
        (1, 2, sj.Exponential(1), {"rate": 2, "policy": "constant", "balk": "3/8"}, 2),
    ],
)
def test_stability_depends_on_policy_and_threshold(stable, critical, service, retrial, servers):
    def queue(rate):
        return sj.Queue(sj.Poisson(rate), service, servers=servers, retrial=retrial)

    queue(stable).check_stable()
    with pytest.raises(sj.UnstableError, match="load on its orbit"):
        sj.solve(queue(critical))
    assert not any(verdict.applicable for verdict in sj.methods(queue(critical)))


def test_a_delay_station_has_no_orbit():
    result = sj.solve(sj.Queue(sj.Poisson(3), sj.Exponential(1), discipline="delay", retrial={"rate": 1}))
    assert result.jobs.var() == pytest.approx(3)


def test_too_many_states_are_refused():
    queue = sj.Queue(sj.Poisson(400), sj.Erlang(20, 1), servers=500, retrial={"rate": 1})
    assert "GB" in sj.methods(queue, method="retrial")[0].reason


@pytest.mark.parametrize(("load", "arith", "rtol"), [("0.9999", "double", 1e-9), ("0.98", "real:20", 1e-20)])
def test_a_long_orbit_at_one_server_has_its_closed_form(load, arith, rtol):
    """A `speeds` of 1 changes nothing, but takes the model through the chain."""
    arrival, rho = sj.Poisson(load), Fraction(load)
    result = solve(arrival, sj.Exponential(1), {"rate": 2}, arith, speeds=[1])
    assert abs(Fraction(result.jobs.mean()) * (1 - rho) / (rho * (1 + rho / 2)) - 1) < rtol
    assert abs(Fraction(result.jobs.var()) * (1 - rho) ** 2 / (rho * (1 + rho / 2)) - 1) < rtol


@pytest.mark.parametrize(("load", "rate"), [(0.9995, 50), (0.999, 1), (0.99, 0.01)])
def test_a_long_orbit_at_one_server_is_negative_binomial(load, rate):
    jobs = solve(sj.Poisson(load), sj.Exponential(1), {"rate": rate}, speeds=[1]).jobs
    law = stats.nbinom(1 + load / rate, 1 - load)
    points = law.isf([0.999, 0.5, 1e-6, 1e-40])
    np.testing.assert_allclose(jobs.sf(points), law.sf(points), rtol=1e-7)
    levels = np.arange(points[-1])
    for order in (1, 3, 12):
        assert jobs.moment(order) == pytest.approx(law.pmf(levels) @ levels**order, rel=1e-8)


@pytest.mark.parametrize("has_batches", [False, True])
def test_fitted_far_levels_match_their_elimination(has_batches):
    rng = np.random.default_rng(2)
    arrival = batched(rng, 2, 2, 2.96) if has_batches else markovian(rng, 2, 2.96)
    result = solve(arrival, sj.Exponential(1), {"rate": 1.5}, servers=3, capacity=4)
    table = result.details["level_probabilities"]
    levels, inside = np.arange(len(table))[:, None], np.repeat(np.arange(5), 2)
    assert result.jobs.moment(2) == pytest.approx((table * (levels + inside) ** 2).sum(), rel=1e-9)
    assert result.queued.sf(700) == pytest.approx(table[levels + (inside == 4) > 700].sum(), rel=1e-7)
    np.testing.assert_allclose(result.details["jobs_inside"], table.sum(axis=0).reshape(5, 2).sum(axis=1), rtol=1e-9)
