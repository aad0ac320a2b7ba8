"""The simulator against closed forms. The general chain's tests compare it where features combine."""

import math

import numpy as np
import pytest
from scipy import stats

import sojourn as sj

EXP = sj.Exponential(mean=1)


def simulate(model, jobs=200_000, seed=0):
    return sj.solve(model, method="simulate", seed=seed, settings={"jobs": jobs})


def assert_covers(result, metric, value, place=(None, None)):
    found = getattr(result.of(*place), metric)
    found = found.mean() if hasattr(found, "mean") and not isinstance(found, float) else found
    half_width = result.details["half_widths"][place][metric]
    assert abs(found - value) <= 2 * half_width < 0.3 * value


@pytest.mark.parametrize(
    "law",
    [
        sj.Erlang(3, 1),
        sj.Hyperexponential([0.8, 0.2], [2, 0.4]),
        sj.Coxian([2, 1], [0.5]),
        sj.PhaseType([1, 0], [[-1001, 1000], [1000, -1000.5]]),
        sj.MatrixExponential([2, 0, -1], [[-1, 0, 0], [0, -1, 1], [0, -1, -1]]),
        sj.Deterministic(1),
        sj.Uniform(0.5, 2),
        sj.Gamma(0.7, 1.5),
        sj.Weibull(1.5, 1),
        sj.Pareto(6, 1),
        sj.Lognormal(0, 0.5),
        sj.Moments(1, 0.3),
        sj.Empirical([0, 1, 1, 2.5]),
        stats.rayleigh(),
    ],
    ids=lambda law: type(law).__name__,
)
def test_every_law_gives_the_pollaczek_khinchine_wait(law):
    law = sj.Queue(sj.Poisson(1), law).service
    rate = 0.5 / law.mean
    assert_covers(simulate(sj.Queue(sj.Poisson(rate), law), 60_000), "waiting_time", rate * law.moment(2))


def test_a_rap_is_the_map_that_it_is_similar_to():
    d0, d1 = np.array([[-3.2, 0.1], [0.05, -0.6]]), np.array([[2.9, 0.2], [0.05, 0.5]])
    change = np.array([[1.5, -0.5], [0.3, 0.7]])
    rap = sj.RAP(*(np.linalg.solve(change, d @ change) for d in (d0, d1)))
    exact = sj.solve(sj.Queue(sj.MAP(d0, d1), sj.Exponential(mean=0.25)))
    assert_covers(simulate(sj.Queue(rap, sj.Exponential(mean=0.25))), "jobs", exact.jobs.mean())


def test_distributions_of_mm1():
    result = simulate(sj.Queue(sj.Poisson(0.5), EXP), 500_000)
    assert result.jobs.pmf([0, 1, 2]) == pytest.approx([0.5, 0.25, 0.125], rel=0.02)
    assert result.sojourn_time.ppf([0.1, 0.5, 0.9]) == pytest.approx(-2 * np.log([0.9, 0.5, 0.1]), rel=0.02)
    assert result.sojourn_time.var() == pytest.approx(4, rel=0.05)
    assert result.sojourn_time.pdf(np.linspace(0.9, 1.1, 50)).mean() == pytest.approx(math.exp(-0.5) / 2, rel=0.03)
    assert result.waiting_time.sf(0) == pytest.approx(result.wait_probability, rel=1e-12)
    assert result.waiting_time.ppf(0.4) == 0


def test_an_atom_stays_an_atom():
    time = simulate(sj.Queue(sj.Poisson(1), sj.Deterministic(0.3))).sojourn_time
    assert time.ppf(0.5) == pytest.approx(0.3, rel=1e-12)
    assert time.cdf([0.2999, 0.3]) == pytest.approx([0, 0.7], abs=0.01)


def test_clockwork_never_waits():
    result = sj.solve(sj.Queue(sj.Deterministic(0.1), sj.Deterministic(0.3), servers=3), method="simulate")
    assert (result.wait_probability, result.jobs.var()) == (0, 0)
    assert result.utilization == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(("rate", "mean"), [(5e8, 1e-9), (5e-10, 1e9), (1e-9, 1), (1e-6, 1e-6)])
def test_any_time_scale(rate, mean):
    result = simulate(sj.Queue(sj.Poisson(rate), sj.Exponential(mean=mean)), 50_000)
    assert_covers(result, "sojourn_time", mean / (1 - rate * mean))
    assert_covers(result, "utilization", rate * mean)


def test_slots():
    result = simulate(sj.Queue(sj.Geometric(0.3), sj.Geometric(0.5), time="slotted", slot_length=0.1))
    ends = (0.5 - 0.3) / (1 - 0.3)  # the sojourn is geometric
    assert_covers(result, "sojourn_time", 0.1 / ends)
    assert_covers(result, "throughput", 3)
    assert result.sojourn_time.pmf([0, 0.1, 0.2]) == pytest.approx([0, ends, ends * (1 - ends)], abs=0.01)


def test_two_branches():
    result = simulate(sj.ForkJoin(sj.Poisson(0.5), EXP, 2))
    assert_covers(result, "sojourn_time", (12 - 0.5) / 8 * 2)
    assert_covers(result, "jobs", (12 - 0.5) / 8)
    assert_covers(result, "utilization", 0.5)
    assert_covers(result, "wait_probability", 1 - 0.5**1.5)  # both branches are empty with (1 - load)^(3/2)
    assert_covers(result, "queued", 0.5 * result.waiting_time.mean())


def test_a_job_that_loses_a_task_is_lost_whole():
    stations = {
        "fork": sj.Fork("join"),
        "join": sj.Join(),
        "small": {"service": EXP, "capacity": 1},
        "wide": {"service": EXP, "discipline": "delay"},
    }
    routes = [sj.Route("a", *ends) for name in ("small", "wide") for ends in (("fork", name), (name, "join"))]
    result = simulate(sj.Network({"a": {"entry": "fork", "arrival": sj.Poisson(1)}}, stations, routes))
    assert_covers(result, "loss_probability", 0.5)
    assert_covers(result, "sojourn_time", 1.5)
    assert_covers(result, "throughput", 1, ("wide", None))


def test_a_chain():
    chain = sj.Chain(repeating={"down": [[2]], "local": [[-3]], "up": [[1]]})
    assert_covers(simulate(chain), "jobs", 1)
    slow = sj.Chain(
        repeating={"down": [[1]], "local": [[-301]], "up": [[300]]}, growth={"down": [[1]], "local": [[-1]]}
    )
    assert_covers(simulate(slow), "jobs", 299)


def test_intervals_cover_the_truth():
    model = sj.Queue(sj.Poisson(0.7), EXP)
    results = [sj.solve(model, method="simulate", seed=seed, tol=0.05) for seed in range(40)]
    assert max(result.error for result in results) <= 0.05
    assert sum(abs(result.jobs.mean() / (0.7 / 0.3) - 1) <= result.error for result in results) >= 35


def test_a_long_warm_up_is_found():
    result = sj.solve(sj.Queue(sj.Poisson(5000), sj.Exponential(mean=2), discipline="delay"), method="simulate")
    assert result.details["warmup"] > 30_000
    assert_covers(result, "jobs", 10_000)


def test_a_run_outlasts_a_slow_mood():
    arrival = sj.MMPP([[-1e-5, 1e-5], [1e-5, -1e-5]], [0.2, 0.6])
    with pytest.raises(sj.AccuracyError, match="rare events"):
        sj.solve(sj.Queue(arrival, EXP), method="simulate", tol=0.2, settings={"max_jobs": 200_000})
