"""Erlang's formulas, insensitive stations, GI/M/c and constant service."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import stats

import sojourn as sj
from job_by_job import assert_consistent
from random_models import batched, marked
from simulated import assert_agrees


def solve(*parts, arith="double", **keys):
    return sj.solve(sj.Queue(*parts, **keys), method="ldqbd", arith=arith)


def erlang_b(load, servers):
    blocking = 1
    for count in range(1, servers + 1):
        blocking = load * blocking / (count + load * blocking)
    return blocking


@pytest.mark.parametrize(("load", "servers"), [(0.5, 1), (2, 40), (95, 100), (99_990, 100_000), (199_000, 200_000)])
def test_erlang_b_and_c(load, servers):
    blocking = erlang_b(load, servers)
    lost = solve(sj.Poisson(load), sj.Uniform(0, 2), servers=servers, capacity=servers)
    assert lost.loss_probability == pytest.approx(blocking, rel=1e-9)
    waiting = servers * blocking / (servers - load * (1 - blocking))
    wait = solve(sj.Poisson(load), sj.Exponential(1), servers=servers).waiting_time
    assert wait.sf(25 / (servers - load)) == pytest.approx(waiting * math.exp(-25), rel=1e-8)


def test_erlang_b_and_c_are_rational():
    blocking = erlang_b(Fraction(55, 2), 30)
    assert (
        solve(sj.Poisson(27.5), sj.Exponential(1), servers=30, capacity=30, arith="exact").loss_probability == blocking
    )
    waiting = 30 * blocking / (30 - Fraction(55, 2) * (1 - blocking))
    assert solve(sj.Poisson(27.5), sj.Exponential(1), servers=30, arith="exact").waiting_time.mean() == waiting * 2 / 5


def test_a_room_that_is_never_filled_acts_as_none():
    limited, unlimited = (solve(sj.Poisson(8), sj.Exponential(1), servers=10, capacity=k) for k in (10**9, None))
    points = [0.1, 3, 60]
    assert limited.jobs.ppf(1) == 10**9
    for name in ("waiting_time", "sojourn_time"):
        np.testing.assert_allclose(getattr(limited, name).sf(points), getattr(unlimited, name).sf(points), rtol=1e-8)


def test_a_deep_valley_between_two_modes_loses_neither():
    result = solve(sj.Poisson(1), sj.Exponential(1), capacity=1000, speeds=[10] * 500 + [0.1])
    assert result.jobs.pmf([0, 1000]) == pytest.approx([0.45, 0.45], rel=1e-10)


def test_poisson_classes_at_a_delay_are_poisson():
    laws = {"a": sj.Pareto(1.5, 1), "b": sj.Deterministic(2)}
    result, levels = solve({"a": sj.Poisson(1), "b": sj.Poisson(10)}, laws, discipline="delay"), [0, 3, 60]
    for name, mean in ((None, 23), ("a", 3), ("b", 20)):
        jobs, expected = result.of(job_class=name).jobs, stats.poisson(mean)
        np.testing.assert_allclose(jobs.pmf(levels), expected.pmf(levels), rtol=1e-8)
        np.testing.assert_allclose(jobs.sf(levels), expected.sf(levels), rtol=1e-8)
        assert jobs.moment(3) == pytest.approx(expected.moment(3))


@pytest.mark.parametrize(
    ("servers", "load", "capacity"), [(1, 0.7, None), (3, 0.1, None), (4, 0.999, None), (3, 1.2, 8), (3, 0.8, 3)]
)
def test_renewal_arrivals_match_their_phase_type_form(servers, load, capacity):
    """A gamma law of shape 51 counts as having no phases."""
    mean = 1 / (servers * load)
    ours, theirs = (
        solve(gap, sj.Exponential(1), servers=servers, capacity=capacity)
        for gap in (sj.Gamma(51, mean / 51), sj.Erlang(51, mean))
    )
    np.testing.assert_allclose(ours.jobs.pmf(range(8)), theirs.jobs.pmf(range(8)), rtol=1e-7)
    np.testing.assert_allclose(ours.sojourn_time.sf([1, 20]), theirs.sojourn_time.sf([1, 20]), rtol=1e-7)
    for name in ("wait_probability", "loss_probability", "utilization"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-8)


def test_takacs_sum_holds_at_its_removable_singularity():
    """With this gap σ = 1/2, so that the wait decays at exactly the rate of two of the four servers."""
    gap = math.log(2) / 2
    at, beside = (solve(sj.Deterministic(gap * k), sj.Exponential(1), servers=4) for k in (1, 1.0001))
    assert at.details["sigma"] == pytest.approx(0.5, rel=1e-12)
    assert at.wait_probability == pytest.approx(beside.wait_probability, rel=1e-3)
    assert at.jobs.sf(4) == pytest.approx(1 - at.jobs.pmf(range(5)).sum(), rel=1e-9)


def test_the_root_of_d_m_1_has_forty_digits():
    result = solve(sj.Deterministic(2), sj.Exponential(1), arith="real:40")
    with mpmath.workdps(60):
        assert abs(mpmath.mpf(str(result.wait_probability)) + mpmath.lambertw(-2 * mpmath.exp(-2)) / 2) < 1e-40


def test_heavy_tailed_gaps_agree_with_the_simulator():
    assert_agrees(solve(sj.Lognormal(-1.5, 1), sj.Exponential(1), servers=4), jobs=200_000)


@pytest.mark.parametrize("load", [0.01, 0.7, 0.9999])
def test_constant_service_on_one_server_has_takacs_moments(load):
    wait = solve(sj.Poisson(load), sj.Deterministic(1)).waiting_time
    mean = load / 2 / (1 - load)
    assert (wait.mean(), wait.moment(2)) == pytest.approx((mean, 2 * mean**2 + load / 3 / (1 - load)), rel=1e-9)


def test_constant_service_on_several_servers():
    rng = np.random.default_rng(4)
    assert_agrees(solve(marked(rng, 2, "ab", 2), sj.Deterministic(1), servers=3), jobs=200_000, shapes=False)
    result = solve(batched(rng, 2, 3, 1.5), sj.Deterministic(1), servers=4)
    assert result.waiting_time.sf(0) == pytest.approx(result.wait_probability, rel=1e-10)
    nodes, weights = np.polynomial.legendre.leggauss(12)  # the tail is smooth within each service time
    tails = result.waiting_time.sf(np.arange(int(result.waiting_time.isf(1e-13)))[:, None] + (nodes + 1) / 2)
    assert (tails @ weights).sum() / 2 == pytest.approx(result.waiting_time.mean(), rel=1e-9)
    assert result.jobs.pmf(range(2000)) @ np.arange(2000) == pytest.approx(result.jobs.mean(), rel=1e-9)


def test_a_long_room_has_consistent_times():
    result = solve(sj.Poisson(105), sj.Exponential(1), servers=100, capacity=400)
    assert_consistent(result.sojourn_time)


def test_gaps_without_a_mean_are_refused():
    queue = sj.Queue(sj.Pareto(0.9, 1), sj.Exponential(1), servers=2)
    assert "finite mean" in sj.methods(queue, method="ldqbd")[0].reason
