from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import random_models
import sojourn as sj

TIMES = ("waiting_time", "served_waiting_time", "sojourn_time")
NUMBERS = ("abandon_probability", "wait_probability", "loss_probability", "utilization", "throughput")


def solve(arrival, servers, patience, arith=None, service=1, **keys):
    queue = sj.Queue(arrival, sj.Exponential(service), servers=servers, patience=patience, **keys)
    return sj.solve(queue, method="impatient", arith=arith)


def disguised(rate):
    """Poisson arrivals that take the route of any MAP."""
    return sj.MMPP([[-1, 1], [2, -2]], [rate, rate])


def two_branches(mean):
    """Exponential patience that takes the route of any law."""
    return sj.Hyperexponential(["1/2", "1/2"], [1 / Fraction(mean)] * 2)


def assert_same(one, other, counts=("jobs", "queued")):
    for name in NUMBERS:
        assert getattr(one, name) == pytest.approx(getattr(other, name), rel=1e-9, abs=0), name
    for name in (*TIMES, *counts):
        a, b = getattr(one, name), getattr(other, name)
        assert [a.mean(), a.var(), a.moment(3)] == pytest.approx([b.mean(), b.var(), b.moment(3)], rel=1e-9, abs=0), (
            name
        )
        points = np.append(b.ppf([1e-6, 0.5]), b.isf(1e-12)) * (1 if name in counts else 0.999)
        for function in ("sf", "cdf", "pmf" if name in counts else "pdf"):
            expected = getattr(b, function)(points)
            assert getattr(a, function)(points) == pytest.approx(expected, rel=1e-6, abs=0), (name, function)


@pytest.mark.parametrize(
    ("servers", "rate", "mean"),
    [(1, 0.5, 1), (1, 3, 100), (10, 9, 1e-6), (10, 9, 1e6), (100, 20, 1), (100_000, 101_000, 1), (2, 1e4, 1)],
)
@pytest.mark.parametrize("is_limited", [False, True])
def test_erlang_a_by_levels_and_by_integrals(servers, rate, mean, is_limited):
    keys = {"capacity": 2 * servers + 3} if is_limited else {}
    laws = sj.Exponential(mean=mean), two_branches(mean)
    assert_same(*(solve(sj.Poisson(rate), servers, law, **keys) for law in laws))


@pytest.mark.parametrize(("servers", "rate", "mean"), [(1, 0.6, 2), (8, 12, 5), (40, 10, 1), (3, 3, 1e-5)])
def test_bursts_and_batches_by_levels_and_as_a_fluid(servers, rate, mean):
    rng, laws = np.random.default_rng(servers), (sj.Exponential(mean=mean), two_branches(mean))
    bursts, batches = random_models.markovian(rng, 3, rate), random_models.batched(rng, 2, 4, rate)
    assert_same(*(solve(bursts, servers, law) for law in laws))
    assert_same(*(solve(batches, servers, law) for law in laws), counts=())


@pytest.mark.parametrize(
    "law",
    [
        sj.Deterministic(2),
        sj.Uniform(0.5, 3),
        sj.Weibull(0.4, 1),
        sj.Lognormal(0, 0.001),
        sj.Pareto(0.5, 0.3),
        sj.Empirical([0, 0.2, 0.2, 1.5, 4]),
        stats.triang(0.3, scale=2),
    ],
)
@pytest.mark.parametrize(("servers", "rate"), [(2, 1.5), (30, 50)])
def test_any_law_by_integrals_and_as_a_fluid(law, servers, rate):
    assert_same(solve(sj.Poisson(rate), servers, law), solve(disguised(rate), servers, law))


def test_thousands_of_samples_of_patience():
    few = [0.1, 0.5, 2]
    many = np.add.outer(few, np.arange(1000) * 1e-15).ravel()
    assert_same(*(solve(sj.Poisson(12), 10, sj.Empirical(samples)) for samples in (many, few)))


@pytest.mark.parametrize("switching", [1e-9, 1e9])
def test_rates_a_billion_apart(switching):
    arrival = sj.MMPP(np.array([[-1, 1], [3, -3]]) * switching, [3, 9])
    assert_same(*(solve(arrival, 5, law) for law in (two_branches(2), sj.Exponential(mean=2))))


def test_patience_as_long_as_service_makes_the_jobs_poisson():
    jobs, law = solve(sj.Poisson(1000), 980, sj.Exponential(1)).jobs, stats.poisson(1000)
    assert jobs.sf([900, 1250, 2200]) == pytest.approx(law.sf([900, 1250, 2200]), rel=1e-9, abs=0)
    assert jobs.cdf(300) == pytest.approx(law.cdf(300), rel=1e-9, abs=0)
    assert solve(sj.Poisson(1e9), 10**9, sj.Exponential(1)).jobs.mean() == pytest.approx(1e9, rel=1e-10)


def test_a_far_deadline_is_missed_with_a_tiny_probability():
    tail = 0.5 * np.exp(-0.5 * 400)
    for arrival in (sj.Poisson(0.5), disguised(0.5)):
        assert solve(arrival, 1, sj.Deterministic(400)).abandon_probability == pytest.approx(tail / 2, rel=1e-9, abs=0)


def test_the_sojourn_time_is_the_wait_and_then_a_service():
    result = solve(sj.Poisson(5), 4, sj.Gamma(2.5, 0.4))
    served, share = result.served_waiting_time, 1 - result.abandon_probability
    later = integrate.quad(lambda x: served.pdf(x) * np.exp(x - 2), 0, 2)[0] + served.cdf(0) * np.exp(-2)
    assert result.sojourn_time.sf(2) == pytest.approx(result.waiting_time.sf(2) + share * later, rel=1e-8)
    assert result.service_level(0.3) == pytest.approx(share * served.cdf(0.3))


def test_classes_with_their_own_patience():
    patience = {"a": sj.Deterministic(0.5), "b": sj.Exponential(2)}
    plain = solve({"a": sj.Poisson(2), "b": sj.Poisson(3), "c": sj.Poisson(1)}, 5, patience)
    phased = solve({"a": disguised(2), "b": sj.Poisson(3), "c": sj.Poisson(1)}, 5, patience)
    assert_same(plain, phased)
    for name in "abc":
        assert_same(plain.of(job_class=name), phased.of(job_class=name), counts=())
    hasty = plain.of(job_class="b")
    assert 3 * hasty.abandon_probability == pytest.approx(2 * hasty.queued.pmf(np.arange(90)) @ np.arange(90))
    assert plain.of(job_class="c").abandon_probability == 0


def test_classes_that_are_alike_split_the_jobs_at_random():
    jobs = solve({"a": sj.Poisson(2), "b": sj.Poisson(3)}, 4, sj.Exponential(1)).of(job_class="a").jobs
    assert jobs.pmf([0, 3, 25]) == pytest.approx(stats.poisson(2).pmf([0, 3, 25]), rel=1e-9, abs=0)


def test_a_room_in_fractions():
    result = solve(sj.Poisson(1), 1, sj.Exponential(1), "exact", capacity=2)
    assert [result.loss_probability, result.abandon_probability] == [Fraction(1, 5), Fraction(1, 5)]
    assert [result.waiting_time.mean(), result.served_waiting_time.moment(2)] == [Fraction(1, 4), Fraction(1, 6)]


def test_without_a_waiting_room_nobody_abandons():
    result = solve(sj.Poisson(1), 2, sj.Deterministic(1), capacity=2)
    assert [result.loss_probability, result.abandon_probability] == pytest.approx([0.2, 0])
    assert [result.sojourn_time.sf(2), result.waiting_time.ppf(0.9)] == pytest.approx([np.exp(-2), 0])


def test_fifty_digits():
    result = solve(sj.Poisson(3), 1, sj.Uniform(0, 2), "real:50")
    with mpmath.workdps(60):
        delayed = 3 * mpmath.quad(lambda x: mpmath.exp(2 * x - 3 * x * x / 4), [0, 1, 2]) + 3 * mpmath.e
        assert abs(mpmath.mpf(str(result.wait_probability)) * (1 + 1 / delayed) - 1) < 1e-50


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_time_unit_changes_nothing(unit):
    arrival, law = random_models.markovian(np.random.default_rng(1), 2, 4), sj.Weibull(1.5, 1)
    plain, scaled = solve(arrival, 4, law), solve(arrival.scaled(unit), 4, law.scaled(unit), service=1 / unit)
    assert scaled.sojourn_time.isf(1e-12) == pytest.approx(unit * plain.sojourn_time.isf(1e-12), rel=1e-8)
    assert scaled.queued.var() == pytest.approx(plain.queued.var(), rel=1e-10)


def test_a_centre_past_the_limit_is_refused_at_once():
    with pytest.raises(sj.NoMethodError, match="exceed the limit"):
        solve(disguised(1e8), 10**8, sj.Exponential(1))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_against_the_simulator(seed):
    rng = np.random.default_rng(seed)
    arrival, patience = [
        (random_models.markovian(rng, 3, 5), sj.Lognormal(0, 1)),
        (random_models.batched(rng, 2, 5, 5), sj.Deterministic(1)),
        (random_models.marked(rng, 2, ["a", "b"], 5), {"a": sj.Uniform(0, 1), "b": sj.Erlang(2, 3)}),
    ][seed]
    exact = solve(arrival, 4, patience)
    simulated = sj.solve(exact.model, method="simulate", seed=seed, tol=0.005)
    assert simulated.jobs.mean() == pytest.approx(exact.jobs.mean(), rel=2 * simulated.error)
    for read in (lambda r: r.abandon_probability, lambda r: r.service_level(0.3), lambda r: r.sojourn_time.sf(2)):
        assert read(simulated) == pytest.approx(read(exact), rel=5 * simulated.error)
