import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import integrate, special, stats

import random_models
import sojourn as sj


def mm1(rate, **keys):
    return sj.Queue(sj.Poisson(rate), sj.Exponential(1), **keys)


def two_phases(rate, **keys):
    """The same queue, written so that it is no M/G/1 queue."""
    return sj.Queue(sj.MMPP([[-1, 1], [2, -2]], [rate, rate]), sj.Exponential(1), **keys)


def fall_density(rate, jobs, t):
    return jobs / t * rate ** (-jobs / 2) * special.ive(jobs, 2 * t * rate**0.5) * np.exp(-t * (1 - rate**0.5) ** 2)


@pytest.mark.parametrize("build", [mm1, two_phases])
@pytest.mark.parametrize(("rate", "jobs"), [(0.01, 1), (0.5, 1), (0.99, 1), (0.8, 40)])
def test_the_fall_of_mm1_has_the_bessel_density(build, rate, jobs):
    time = sj.time_to_reach(build(rate), 2, initial_jobs=2 + jobs)
    assert [time.mean(), time.var()] == pytest.approx(
        [jobs / (1 - rate), jobs * (1 + rate) / (1 - rate) ** 3], rel=1e-9
    )
    points = np.append(time.ppf([1e-3, 0.5]), time.isf(1e-12))
    assert time.pdf(points) == pytest.approx(fall_density(rate, jobs, points), rel=1e-6, abs=0)
    tail = integrate.quad(lambda t: fall_density(rate, jobs, t), points[-1], 5 * points[-1], epsabs=0)[0]
    assert tail == pytest.approx(1e-12, rel=1e-6, abs=0)


def test_a_busy_period_at_load_9999():
    period = sj.busy_period(mm1(0.9999))
    assert period.moment(2) == pytest.approx(2e12, rel=1e-9)
    assert period.pdf([1, 1e8]) == pytest.approx(fall_density(0.9999, 1, np.array([1, 1e8])), rel=1e-6, abs=0)


def test_gamma_service_by_the_series_of_takacs():
    period, n = sj.busy_period(sj.Queue(sj.Poisson(0.7), sj.Gamma(2.5, 0.4), discipline="ps")), np.arange(1, 3000)
    for t in (0.3, 4, 200):
        terms = stats.poisson.pmf(n - 1, 0.7 * t) / n * stats.gamma.pdf(t, 2.5 * n, scale=0.4)
        assert period.pdf(t) == pytest.approx(terms.sum(), rel=1e-6, abs=0)


def test_constant_service_gives_the_law_of_borel():
    period, n = sj.busy_period(sj.Queue(sj.Poisson(8), sj.Deterministic(0.1))), np.arange(1, 4000)
    masses = stats.poisson.pmf(n - 1, 0.8 * n) / n
    assert period.sf([0.05, 0.3, 0.35, 80]) == pytest.approx(
        [1, *[masses[3:].sum()] * 2, masses[800:].sum()], rel=1e-6, abs=0
    )
    assert period.ppf(0.9) == pytest.approx(0.1 * n[np.cumsum(masses) >= 0.9][0])


@pytest.mark.parametrize("law", [sj.Lognormal(0, 1), sj.Weibull(0.7, 1), sj.Uniform(0, 2)])
def test_the_tail_integrates_to_the_mean(law):
    period = sj.busy_period(sj.Queue(sj.Poisson(0.5 / law.mean), law))
    assert period.moment(2) == pytest.approx(8 * law.moment(2), rel=1e-12)
    x = np.geomspace(1e-5, period.isf(1e-7), 600)
    assert integrate.simpson(period.sf(x) * x, x=np.log(x)) == pytest.approx(2 * law.mean, rel=1e-4)


def test_heavy_tails_and_samples_keep_their_moments():
    assert sj.busy_period(sj.Queue(sj.Poisson(0.1), sj.Pareto(1.5, 1))).moment(2) == math.inf
    period = sj.busy_period(sj.Queue(sj.Poisson("1/4"), sj.Empirical([1, 3])), arith="exact")
    assert period.moment(2) == 40
    with pytest.raises(sj.NoMethodError, match="atoms"):
        sj.busy_period(sj.Queue(sj.Poisson(0.25), sj.Empirical([1, 3]))).sf(2)


@pytest.mark.parametrize(("rate", "jobs"), [("1/2", 50), ("49/50", 1400), ("3/2", 30)])
def test_the_time_to_overflow(rate, jobs):
    time, ratio = sj.time_to_reach(mm1(rate), jobs), 1 / Fraction(rate)
    mean = float(sum(ratio * (ratio**n - 1) / (ratio - 1) for n in range(1, jobs + 1)))
    assert time.mean() == pytest.approx(mean, rel=1e-11)
    if mean > 1e15:
        assert time.sf([mean / 100, 25 * mean]) == pytest.approx(np.exp([-0.01, -25]), rel=1e-6, abs=0)


def test_reaching_a_level_is_being_there_once_it_absorbs():
    top = [{"local": [[-2]], "up": [[2]]}] + [{"down": [[1]], "local": [[-3]], "up": [[2]]}] * 4 + [{"local": [[0]]}]
    there = sj.solve(sj.Chain(levels=top), times=[3], initial_jobs=1).at(3).jobs.pmf(5)
    assert sj.time_to_reach(mm1(2), 5, initial_jobs=1).cdf(3) == pytest.approx(there, rel=1e-10)
    assert sj.time_to_reach(mm1(2), 2, arith="exact").mean() == Fraction(5, 4)
    assert sj.time_to_reach(mm1(2), 4, initial_jobs=4).cdf(0) == 1


def queues():
    rng = np.random.default_rng(2)
    law, bursts = random_models.phase_type(rng, 2), random_models.markovian(rng, 2, 0.6)
    yield sj.Queue(random_models.batched(rng, 2, 3, 1.2), law, servers=3)
    yield sj.Queue(bursts, random_models.batched(rng, 2, 3, 2))
    yield sj.Queue(bursts, law, speeds=[0.2, 0.3, 2])
    yield mm1(30, servers=40)


@pytest.mark.parametrize("queue", list(queues()))
@pytest.mark.parametrize("ask", [sj.busy_period, lambda queue: sj.time_to_reach(queue, 1, initial_jobs=9)])
def test_unlimited_room_is_like_a_large_capacity(queue, ask):
    unlimited, finite = ask(queue), ask(queue.replace(capacity=260))
    assert [unlimited.moment(k) for k in (1, 2, 3)] == pytest.approx([finite.moment(k) for k in (1, 2, 3)], rel=1e-8)
    points = finite.isf([0.9, 0.1, 1e-9])
    assert unlimited.sf(points) == pytest.approx([0.9, 0.1, 1e-9], rel=1e-6, abs=0)


@pytest.mark.parametrize(
    "keys",
    [{"patience": sj.Exponential(0.1)}, {"discipline": "delay"}, {"servers": 3, "retrial": {"rate": 2}}],
)
def test_busy_and_idle_periods_share_the_time(keys):
    queue = sj.Queue(sj.Poisson(1.3), sj.Erlang(2, 1), **keys)
    empty = sj.solve(queue).jobs.pmf(0)
    assert sj.busy_period(queue).mean() == pytest.approx((1 / empty - 1) / 1.3, rel=1e-8)


def test_slots():
    queue = sj.Queue(sj.Geometric("1/3"), sj.Geometric("1/2"), time="slotted")
    period, n = sj.busy_period(queue), np.arange(2000)
    assert period.pmf([0, 1]) == pytest.approx([0, 1 / 3])
    assert [period.mean(), period.moment(3)] == pytest.approx([6, period.pmf(n) @ n**3], rel=1e-10)
    assert sj.time_to_reach(queue, 1, arith="exact").var() == 6


@pytest.mark.parametrize("build", [mm1, two_phases])
def test_forty_digits(build):
    period = sj.busy_period(build("1/2"), arith="real:40")
    assert abs(Fraction(period.moment(3)) / 288 - 1) < 1e-40


def test_an_overloaded_queue_has_no_busy_period():
    with pytest.raises(sj.UnstableError):
        sj.busy_period(mm1(1.1))
