"""Two branches against closed forms and a brute-force chain; more against limits and simulation."""

from decimal import Decimal

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import sojourn as sj
from random_models import markovian, phase_type
from sojourn_forkjoin.extended import EXTENDED, wide_product


def forked(load, branches=2, unit=1):
    return sj.ForkJoin(sj.Poisson(1 / unit), sj.Exponential(mean=load * unit), branches)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("load", [1e-6, 0.3, 0.95, 0.9999])
def test_the_mean_of_nelson_and_tantawi(load, unit):
    result = sj.solve(forked(load, unit=unit))
    assert (result.method, result.exact) == ("forkjoin", True)
    assert result.sojourn_time.mean() == pytest.approx(unit * (12 - load) / 8 * load / (1 - load), rel=result.error)


def test_many_digits():
    result = sj.solve(forked(0.25), arith="real:25")
    assert abs(result.sojourn_time.mean() * 96 - Decimal(47)) < Decimal("47e-25")


def both_queues(arrival, service, top):
    """The joint law of the two queue lengths up to `top`, and the mean jobs of the longer."""
    (initial, generator, exits), stream = service.phase_form(), arrival.stream()
    order, restart = len(exits), np.outer(exits, initial)
    serve = np.zeros((1 + top * order,) * 2)
    serve[1:, 1:] = np.kron(np.eye(top), generator) + np.kron(np.eye(top, k=-1), restart)
    serve[1 : 1 + order, 0] = exits
    join = np.eye(len(serve), k=order)
    join[0] = np.concatenate([[0], initial, np.zeros(len(serve) - 1 - order)])
    join[-order:, -order:] = np.eye(order)
    chain = sparse.kronsum(sparse.kronsum(serve, serve), stream.d0) + sparse.kron(stream.d1, sparse.kron(join, join))
    balance = sparse.csc_array(chain.T)
    chances = np.append(1, spsolve(balance[1:, 1:], -balance[1:, [0]].toarray().ravel()))
    lengths = np.append(0, np.repeat(np.arange(1, top + 1), order))
    longer = np.tile(np.maximum.outer(lengths, lengths).ravel(), stream.order)
    return np.bincount(longer, chances / chances.sum())


@pytest.mark.parametrize("seed", range(3))
def test_two_branches_match_the_chain_of_both_queues(seed):
    rng = np.random.default_rng(seed)
    arrival, service = markovian(rng, 2), phase_type(rng, 2, mean=0.25)
    want, result = both_queues(arrival, service, 36), sj.solve(sj.ForkJoin(arrival, service, 2), method="forkjoin")
    jobs = np.arange(len(want))
    assert result.jobs.pmf(jobs[:6]) == pytest.approx(want[:6], rel=1e-6)
    assert result.jobs.moment(2) == pytest.approx(want @ jobs**2, rel=1e-6)
    assert result.sojourn_time.mean() == pytest.approx(want @ jobs, rel=1e-7)
    assert result.waiting_time.mean() == pytest.approx(want[1:] @ jobs[:-1], rel=1e-6)
    assert result.queued.sf(1) == pytest.approx(want[3:].sum(), rel=1e-6)


def test_poisson_jobs_are_the_arrivals_during_a_sojourn():
    result = sj.solve(sj.ForkJoin(sj.Poisson(0.8), sj.Erlang(3, 1), 2))
    assert result.jobs.moment(2) - result.jobs.mean() == pytest.approx(0.64 * result.sojourn_time.moment(2), rel=1e-7)
    assert result.wait_probability == pytest.approx(result.jobs.sf(0), rel=1e-7)
    assert result.sojourn_time.sf(result.sojourn_time.isf(1e-12)) == pytest.approx(1e-12, rel=1e-6)


@pytest.mark.parametrize("branches", [3, 50, 10**6])
def test_in_light_load_the_branches_are_independent(branches):
    time = sj.solve(forked(1e-5, branches)).sojourn_time
    assert time.mean() == pytest.approx(1e-5 * (1 / np.arange(1, branches + 1)).sum(), rel=3e-3)
    levels = np.array([0.01, 0.5, 0.999])
    assert time.ppf(levels) == pytest.approx(-1e-5 * np.log(-np.expm1(np.log(levels) / branches)), rel=3e-3)


@pytest.mark.parametrize("load", [0.2, 0.9, 0.9999])
@pytest.mark.parametrize("branches", [3, 1000])
def test_an_approximation_is_one_consistent_distribution(load, branches):
    result = sj.solve(sj.ForkJoin(markovian(np.random.default_rng(1), 2), sj.Erlang(6, load), branches))
    assert not result.exact
    for time in (result.sojourn_time, result.waiting_time):
        points = np.linspace(0, time.isf(1e-9), 4000)
        assert np.trapezoid(time.sf(points), points) == pytest.approx(time.mean(), rel=2e-3)
        assert time.cdf(time.ppf([0.97, 0.999])) == pytest.approx([0.97, 0.999], rel=1e-6)
        assert np.trapezoid(time.pdf(points), points) == pytest.approx(time.sf(0), rel=2e-2)
    if load < 0.99:
        assert result.jobs.sf(np.arange(20_000)).sum() == pytest.approx(result.sojourn_time.mean(), rel=1e-6)


@pytest.mark.parametrize("branches", [2, 5, 20])
def test_sojourn_times_agree_with_simulation(branches):
    rng = np.random.default_rng(branches)
    model = sj.ForkJoin(markovian(rng, 2), phase_type(rng, 3, mean=0.45), branches)
    ours, simulated = sj.solve(model), sj.solve(model, method="simulate", settings={"jobs": 2_000_000 // branches})
    slack = 2 * (simulated.error + ours.error)
    assert ours.sojourn_time.mean() == pytest.approx(simulated.sojourn_time.mean(), rel=slack)
    assert ours.sojourn_time.ppf([0.5, 0.9]) == pytest.approx(simulated.sojourn_time.ppf([0.5, 0.9]), rel=2 * slack)


def test_constant_service_makes_the_branches_one_queue():
    result = sj.solve(sj.ForkJoin(sj.Poisson(0.5), sj.Deterministic(1), 100))
    assert result.exact
    assert result.sojourn_time.mean() == pytest.approx(1.5)


def test_too_many_phases_are_refused_with_the_size():
    (verdict,) = sj.methods(sj.ForkJoin(sj.Erlang(200, 2), sj.Erlang(2, 1), 2), method="forkjoin")
    assert not verdict.applicable
    assert "200 arrival" in verdict.reason


def test_a_wide_product_has_the_digits_of_the_widest_floats():
    rng = np.random.default_rng(0)
    left, right = EXTENDED.array(rng.normal(size=(7, 300))) / 3, EXTENDED.array(rng.normal(size=(300, 5))) / 7
    assert abs(wide_product(left, right) - left @ right).max() < 100 * EXTENDED.eps


@pytest.mark.parametrize(
    ("law", "load"),
    [(sj.Coxian([0.00692, 4.29e-05], [0.513]), 0.9992), (sj.Hyperexponential([0.016, 0.984], [0.84, 0.228]), 0.9998)],
)
def test_jobs_in_heavy_load_follow_the_distributional_form_of_littles_law(law, load):
    rate = load / law.mean
    result = sj.solve(sj.ForkJoin(sj.Poisson(rate), law, 2))
    pairs = result.jobs.moment(2) - result.jobs.mean()
    assert pairs == pytest.approx(rate**2 * result.sojourn_time.moment(2), rel=1e-9)
