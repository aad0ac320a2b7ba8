"""Markovian stations against a flat chain, Little's law, higher precision and the simulator."""

from fractions import Fraction

import numpy as np
import pytest

import sojourn as sj
from job_by_job import assert_consistent, assert_same_counts
from random_models import batched, marked, markovian, phase_type
from simulated import assert_agrees

STATIONS = {
    "unlimited": {"servers": 3},
    "limited": {"servers": 2, "capacity": 7},
    "no room": {"servers": 3, "capacity": 3},
    "speeds": {"speeds": [1, 3, 2.5]},
    "speeds and servers": {"servers": 2, "capacity": 8, "speeds": [1, 1.5, 3, 2]},
    "shared": {"servers": 2, "capacity": 7, "discipline": "ps"},
    "delay": {"capacity": 4, "discipline": "delay"},
}
ARRIVALS = {
    "poisson": lambda rng: sj.Poisson(0.8),
    "map": lambda rng: markovian(rng, 2, 0.8),
    "batches": lambda rng: batched(rng, 2, 3, 0.7),
}


def solve(model, **keywords):
    return sj.solve(model, method="ldqbd", **keywords)


@pytest.mark.parametrize("phases", [1, 2])
@pytest.mark.parametrize("arrival", ARRIVALS)
@pytest.mark.parametrize("station", STATIONS)
def test_counts_and_times(station, arrival, phases):
    rng = np.random.default_rng(5)
    result = solve(sj.Queue(ARRIVALS[arrival](rng), phase_type(rng, phases), **STATIONS[station]))
    assert_same_counts(result, limit=110)
    assert_consistent(result.sojourn_time)
    if result.wait_probability:
        assert result.waiting_time.sf(0) == pytest.approx(result.wait_probability, rel=1e-9)
        assert_consistent(result.waiting_time)


@pytest.mark.parametrize("discipline", ["ps", "delay"])
def test_every_job_in_service_without_a_limit(discipline):
    servers = 4 if discipline == "ps" else 1
    arrival = batched(np.random.default_rng(1), 2, 2, 0.6)
    result = solve(sj.Queue(arrival, sj.Erlang(2, 1), servers=servers, discipline=discipline))
    assert_same_counts(result, limit=24)
    assert_consistent(result.sojourn_time)


@pytest.mark.parametrize("seed", range(len(STATIONS)))
def test_classes_agree_with_the_simulator(seed):
    rng = np.random.default_rng(seed)
    queue = sj.Queue(marked(rng, 2, "ab", 1.3), phase_type(rng, 2), **list(STATIONS.values())[seed])
    assert_agrees(solve(queue), jobs=100_000, shapes=False)


@pytest.mark.parametrize("seed", range(12))
def test_error_bounds_the_true_error(seed):
    rng = np.random.default_rng(seed)
    load, slow, spread = 1 - 10 ** -rng.uniform(1, 5), 10 ** -rng.uniform(0, 8), 10 ** rng.uniform(0, 6)
    arrival = sj.MMPP([[-slow, slow], [slow, -slow]], [2 * load * (1 - slow / 2), 2 * load * (1 + slow / 2)])
    service = sj.Hyperexponential([0.5, 0.5], [(1 + spread) / 2, (1 + spread) / 2 / spread])
    queue = sj.Queue(arrival, service, servers=2, capacity=30 if seed % 3 == 0 else None)
    result, precise = solve(queue), solve(queue, arith="real:30")
    for metric in ("jobs", "waiting_time"):
        for order in (1, 2):
            true = float(getattr(precise, metric).moment(order))
            assert getattr(result, metric).moment(order) == pytest.approx(true, rel=result.error)


def test_fifty_digits_match_pollaczek_and_khinchine():
    result = solve(sj.Queue(sj.Poisson("1/3"), sj.Erlang(3, 2)), arith="real:50")
    assert abs(Fraction(result.waiting_time.mean()) - Fraction(8, 3)) < Fraction(1, 10**49)


def test_a_finite_chain_is_rational():
    queue = sj.Queue(sj.Poisson(1), sj.Erlang(2, 1), capacity=2)
    # A service sees no arrival with probability 4/9, so the loss is 1 - 1 / (4/9 + load).
    assert solve(queue, arith="exact").loss_probability == Fraction(4, 13)
    assert "rational" in sj.methods(queue.replace(capacity=None), method="ldqbd", arith="exact")[0].reason


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_time_unit_does_not_matter(unit):
    rng = np.random.default_rng(2)
    arrival, service = batched(rng, 2, 2, 2.5), phase_type(rng, 2)
    plain, scaled = (solve(sj.Queue(arrival.scaled(u), service.scaled(u), servers=3)) for u in (1, unit))
    assert scaled.sojourn_time.isf(1e-12) == pytest.approx(plain.sojourn_time.isf(1e-12) * unit, rel=1e-9)


def test_an_overloaded_long_room_does_not_overflow():
    result = solve(sj.Queue(sj.Erlang(2, 0.01), sj.Exponential(1), servers=2, capacity=600))
    assert result.throughput == pytest.approx(2, rel=1e-12)
    assert result.loss_probability == pytest.approx(0.98, rel=1e-12)


def test_too_many_multisets_are_refused_with_their_number():
    (verdict,) = sj.methods(sj.Queue(sj.Poisson(400), sj.Erlang(20, 1), servers=500), method="ldqbd")
    assert not verdict.applicable
    assert "2.3e+34 states" in verdict.reason


def test_poisson_classes_with_their_own_laws_are_exact():
    arrival = {"short": sj.Poisson(1.5), "long": sj.Poisson(0.3)}
    queue = sj.Queue(arrival, {"short": sj.Exponential(mean=0.5), "long": sj.Erlang(2, 4)}, servers=3)
    assert solve(queue).exact
    assert_agrees(solve(queue), jobs=200_000, shapes=False)
    assert_consistent(solve(queue).of(job_class="long").sojourn_time)


@pytest.mark.parametrize("discipline", ["fcfs", "ps"])
def test_pooling_says_that_it_approximates(discipline):
    laws = {"a": sj.Lognormal(-1, 0.6), "b": sj.Erlang(2, 1.5)}
    queue = sj.Queue(marked(np.random.default_rng(3), 2, "ab", 1.8), laws, servers=3, discipline=discipline)
    result = sj.solve(queue, method="ldqbd.pooled")
    assert not result.exact
    assert_agrees(result, metrics=["jobs", "sojourn_time", "utilization"], shapes=False, rtol=result.error)


@pytest.mark.parametrize("discipline", ["fcfs", "ps"])
def test_pooling_owns_up_to_long_bursts_of_short_jobs(discipline):
    bursts = sj.MAP([[-4.02, 0.02], [0.02, -0.02]], [[4, 0], [0, 0]])
    laws = {"a": sj.Exponential(mean=0.15), "b": sj.Erlang(2, 3)}
    queue = sj.Queue({"a": bursts, "b": sj.Poisson(0.1)}, laws, discipline=discipline)
    result, simulated = (
        sj.solve(queue, method="ldqbd.pooled"),
        sj.solve(queue, method="simulate", settings={"jobs": 200_000}),
    )
    assert 0.3 < abs(result.jobs.mean() / simulated.jobs.mean() - 1) < result.error


def test_a_supplied_distribution_gives_its_own_metrics():
    queue = sj.Queue(sj.Poisson(1), sj.Erlang(2, 1), capacity=2)
    result = solve(queue, settings={"distribution": [0.5, [0.1, 0.2], [0.15, 0.05]]})
    assert not result.exact
    assert (result.jobs.mean(), result.loss_probability, result.throughput) == pytest.approx((0.7, 0.2, 0.5))
    stationary = solve(queue)
    again = solve(queue, settings={"distribution": stationary.details["level_probabilities"]})
    assert again.sojourn_time.mean() == pytest.approx(stationary.sojourn_time.mean())


@pytest.mark.parametrize(
    ("given", "message"),
    [([0.5, 0.5], "level 1 has 2 states"), ([0.5, [0.1, 0.1]], "sums to"), ([1, [0, 0], [0, 0], [0, 0]], "capacity")],
)
def test_a_malformed_distribution_is_named(given, message):
    with pytest.raises(sj.ModelError, match=message):
        solve(sj.Queue(sj.Poisson(1), sj.Erlang(2, 1), capacity=2), settings={"distribution": given})
