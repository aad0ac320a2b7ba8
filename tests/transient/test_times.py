from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from scipy import linalg, special, stats

import random_models
import sojourn as sj
from sojourn.numerics.evolution import Evolution


def solve(model, times, **keywords):
    return sj.solve(model, method="transient", times=times, **keywords)


def mm1(rate, **keys):
    return sj.Queue(sj.Poisson(rate), sj.Exponential(1), **keys)


def bessel_pmf(rate, start, n, t):
    def term(k):
        return special.ive(k, 2 * t * rate**0.5) * np.exp(-t * (1 - rate**0.5) ** 2)

    far = np.arange(n + start + 2, n + start + 20_000)
    far = far[term(far) > 0]
    rest = (1 - rate) * np.exp((n - far / 2) * np.log(rate) + np.log(term(far))).sum()
    return rate ** ((n - start) / 2) * (term(n - start) + term(n + start + 1) / rate**0.5) + rest


@pytest.fixture(params=["uniformization", "squaring", "implicit"])
def route(request, monkeypatch):
    costs = Evolution._costs
    monkeypatch.setattr(Evolution, "_costs", lambda self: costs(self) | {request.param: 1e-9})
    return request.param


def test_each_route_keeps_the_tails_of_mm1(route):
    times = [400, 0.01, 150.5, 0]
    result = solve(mm1(0.9), times, initial_jobs=7)
    assert result.details["route"] == route
    for t, levels in ((0.01, [0, 7, 12]), (150.5, [0, 30, 110]), (400, [0, 50, 160])):
        expected = [bessel_pmf(0.9, 7, n, t) for n in levels]
        assert min(expected) < 1e-11
        assert result.at(t).jobs.pmf(levels) == pytest.approx(expected, rel=1e-9, abs=0)
    assert result.at(0).jobs.pmf(7) == 1


def test_a_delay_station_holds_a_poisson_count_down_to_tiny_values():
    result = solve(mm1(300, discipline="delay"), [0.1, 2])
    for t in result.times:
        law, at = stats.poisson(300 * -np.expm1(-t)), result.at(t)
        assert at.jobs.pmf([0, 30, 250]) == pytest.approx(law.pmf([0, 30, 250]), rel=1e-9, abs=0)
        assert [at.utilization, at.throughput, at.jobs.var()] == pytest.approx([law.mean()] * 3, rel=1e-11)
        assert at.queued.mean() == 0


def queues():
    rng = np.random.default_rng(5)
    law, bursts = random_models.phase_type(rng, 2), random_models.markovian(rng, 2, 1.5)
    yield sj.Queue(random_models.batched(rng, 2, 3, 2.5), law, servers=3, capacity=9)
    yield sj.Queue(bursts, random_models.batched(rng, 2, 3, 2), idle_service="running")
    yield sj.Queue(bursts, law, discipline="ps", capacity=8, speeds=[1, 1.8, 2])
    yield sj.Queue(bursts, law, servers=2, patience=sj.Exponential(0.5))
    yield sj.Queue(bursts, sj.Exponential(1), servers=2, retrial={"rate": 0.7, "balk": 0.1})


@pytest.mark.parametrize("queue", list(queues()))
def test_the_jobs_follow_the_exponential_of_the_flat_generator(queue):
    chain, result = sj.chain(queue, top=60), solve(queue, [0, 3], initial_jobs=2)
    sizes = [chain.size(level) for level in range(chain.last_level + 1)]
    levels = np.repeat(np.arange(len(sizes)), sizes)
    start, law = np.zeros(len(levels)), np.concatenate(result.details["levels"][0])
    start[np.flatnonzero(levels == 2)[-1] - np.flatnonzero(law)[-1] + np.flatnonzero(law)] = law[law > 0]
    expected = np.bincount(levels, start @ linalg.expm(3 * chain.generator().toarray()))
    assert result.at(3).jobs.pmf(np.arange(9)) == pytest.approx(expected[:9], rel=1e-9)


@pytest.mark.parametrize("queue", list(queues()))
def test_a_long_horizon_ends_in_the_steady_state(queue):
    late, steady = solve(queue, [1e5]).at(1e5), sj.solve(queue)
    for read in (lambda r: r.jobs.mean(), lambda r: r.queued.var(), lambda r: r.utilization, lambda r: r.throughput):
        assert read(late) == pytest.approx(read(steady), rel=1e-8)


def test_any_horizon_is_within_reach():
    assert solve(mm1(0.6), [1e100]).at(1e100).jobs.sf(50) == pytest.approx(0.6**51, rel=1e-9, abs=0)


def test_the_mean_changes_by_arrivals_less_completions():
    queue = sj.Queue(sj.Poisson(3), sj.Erlang(3, 1), servers=2)
    result = solve(queue, [1.999, 2, 2.001], initial_jobs=1)
    slope = (result.at(2.001).jobs.mean() - result.at(1.999).jobs.mean()) / 0.002
    assert result.at(2).throughput == pytest.approx(3 - slope, rel=1e-5)


@pytest.mark.parametrize("route", ["squaring", "implicit"], indirect=True)
def test_rates_a_billion_apart(route):
    fast = sj.MMPP([[-1e9, 1e9], [3e9, -3e9]], [0.5, 1.7])
    stiff, plain = solve(sj.Queue(fast, sj.Exponential(1)), [30]), bessel_pmf(0.8, 0, 12, 30)
    assert stiff.at(30).jobs.pmf(12) == pytest.approx(plain, rel=1e-8)


def test_an_overloaded_queue_grows_at_its_drift():
    jobs = solve(mm1(1.5), [2000]).at(2000).jobs
    assert jobs.mean() == pytest.approx(0.5 * 2000 + 2, rel=1e-10)  # plus the mean idle time, 1 / 0.5


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_time_unit_changes_nothing(unit):
    queue = sj.Queue(sj.Poisson(0.9 / unit), sj.Exponential(1 / unit))
    assert solve(queue, [400 * unit]).at(400 * unit).jobs.pmf(3) == pytest.approx(bessel_pmf(0.9, 0, 3, 400), rel=1e-10)


def test_any_start():
    geometric = (0.5 ** np.arange(1, 120)).tolist()
    assert solve(mm1(0.5), [3], settings={"initial": geometric}).at(3).jobs.mean() == pytest.approx(1, rel=1e-11)
    erlang = sj.Queue(sj.Poisson(1e-12), sj.Erlang(2, 2))
    last_stage = solve(erlang, [0, 1], initial_jobs=1).details["levels"][0][1][::-1]
    assert solve(erlang, [1], settings={"initial": {1: last_stage}}).at(1).jobs.mean() == pytest.approx(np.exp(-1))


@pytest.mark.parametrize("initial", [{0: 0.5}, {1: [1]}, {-1: 1}, {9: 1}, {0: -1, 1: 2}, "full", 3])
def test_a_bad_start_is_named(initial):
    with pytest.raises(sj.ModelError, match="initial"):
        solve(sj.Queue(sj.Poisson(1), sj.Erlang(2, 1), capacity=5), [1], settings={"initial": initial})


def test_the_transform_between_levels():
    transform, s = solve(mm1(0.8), [1]).details["transform"], 0.3 + 0.2j
    fall = (1.8 + s - np.sqrt((1.8 + s) ** 2 - 3.2)) / 1.6
    assert transform(3, 0, s)[0, 0] == pytest.approx(fall**3 / (s + 0.8 - 0.8 * fall), rel=1e-12)


def test_a_users_chain():
    births = sj.Chain(repeating={"local": [[-2]], "up": [[2]]})
    assert solve(births, [5]).at(5).jobs.sf(30) == pytest.approx(stats.poisson(10).sf(30), rel=1e-10)


def test_slots_in_fractions():
    queue = sj.Queue(sj.Geometric("1/3"), sj.Geometric("1/2"), time="slotted")
    result = solve(queue, [1, 2], arith="exact")
    assert list(result.at(2).jobs.pmf([0, 1, 2])) == [Fraction(5, 9), Fraction(7, 18), Fraction(1, 18)]
    assert result.at(1).throughput == Fraction(1, 6)
    assert solve(queue, [10**9]).at(10**9).jobs.mean() == pytest.approx(sj.solve(queue).jobs.mean(), rel=1e-10)


@pytest.mark.parametrize("time", [2, 1000])
def test_fifty_digits(time):
    result = solve(mm1("1/300", capacity=1), [time], arith="real:50")
    with localcontext(prec=70):
        expected = (1 - (-Decimal(301) / 300 * time).exp()) / 301
        assert abs(result.at(time).jobs.mean() / expected - 1) < Decimal("1e-50")


def test_a_spread_past_the_limit_is_refused_at_once():
    with pytest.raises(sj.NoMethodError, match="states are within reach"):
        solve(mm1(2), [1e12])


@pytest.mark.parametrize("queue", list(queues())[:1])
def test_against_the_simulator(queue):
    exact, simulated = solve(queue, [1e6]).at(1e6), sj.solve(queue, method="simulate", seed=1)
    assert simulated.jobs.mean() == pytest.approx(exact.jobs.mean(), rel=2 * simulated.error)
