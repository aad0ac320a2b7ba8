"""Against closed forms, and against the matrix methods at a higher precision."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import sojourn as sj

BURSTS = sj.MMPP([[-0.1, 0.1], [0.3, -0.3]], [0.4, 1.6])
LAWS = [
    sj.Exponential(1),
    sj.Erlang(4, 1),
    sj.Hyperexponential([0.9, 0, 0.1], [30, 1, 0.2]),
    sj.Coxian([5, 1, 0.3], [0.7, 0.2]),
    sj.Gamma(0.3, 1),
    sj.Deterministic(1),
    sj.Uniform(0.5, 2),
    sj.Lognormal(0, 1.2),
    sj.Weibull(0.6, 1),
    sj.Pareto(2.5, 1),
    sj.Empirical([0, 0.3, 0.3, 4]),
]


def means(metrics):
    names = ("jobs", "queued", "waiting_time", "sojourn_time")
    found = [*(getattr(metrics, name).mean() for name in names), metrics.wait_probability, metrics.utilization]
    return list(map(float, found))


def random_queue(seed, laws):
    rng = np.random.default_rng(seed)
    marks = {name: 10 ** rng.uniform(-2, 0, (2, 2)) for name in "abc"[: 1 + seed % 3]}
    d0 = 10 ** rng.uniform(-4, 1, (2, 2)) * (1 - np.eye(2))
    arrival = sj.MMAP(d0 - np.diag((d0 + sum(marks.values())).sum(axis=1)), marks)
    queue = sj.Queue(arrival, {name: laws[rng.integers(len(laws))] for name in marks})
    load = rng.choice([0.03, rng.uniform(0.2, 0.9), 1 - 10 ** rng.uniform(-5, -2)])
    return queue.replace(arrival=arrival.scaled(queue.load() / load))


@pytest.mark.parametrize("seed", range(30))
def test_the_error_covers_the_distance_to_the_fluid_queue_at_25_digits(seed):
    queue = random_queue(seed, LAWS[:4])
    ours, true = sj.solve(queue, method="twophase", tol=1e-6), sj.solve(queue, method="qbd", arith="real:25")
    for name in (None, *queue.class_names):
        assert means(ours.of(None, name)) == pytest.approx(means(true.of(None, name)), rel=ours.error, abs=0)


@pytest.mark.parametrize("law", LAWS, ids=lambda law: law.kind)
def test_every_law_agrees_with_the_ladder(law):
    queue = sj.Queue(BURSTS, law.scaled(1.2 / law.mean))
    ours, theirs = sj.solve(queue, method="twophase"), sj.solve(queue, method="mmapgk1")
    assert means(ours) == pytest.approx(means(theirs), rel=1e-10)


def test_renewal_arrivals_at_an_exponential_server():
    busy = optimize.brentq(lambda x: (1.6 / (1.6 + 1 - x)) ** 2 - x, 0, 0.99, xtol=1e-15)
    result = sj.solve(sj.Queue(sj.Erlang(2, 1.25), sj.Exponential(1)), method="twophase")
    assert result.wait_probability == pytest.approx(busy, rel=1e-12)
    assert result.sojourn_time.mean() == pytest.approx(1 / (1 - busy), rel=1e-12)
    root = result.details["root"]
    assert (1.6 / (1.6 - root)) ** 2 / (1 + root) == pytest.approx(1, rel=1e-12)  # Lindley's equation
    assert result.details["idle"].sum() == pytest.approx(0.2, rel=1e-12)


def test_poisson_arrivals_wait_as_pollaczek_and_khinchine_say():
    result = sj.solve(sj.Queue(sj.Poisson(0.4), sj.Deterministic(2)), method="twophase")
    assert result.waiting_time.mean() == pytest.approx(0.4 * 4 / 2 / 0.2, rel=1e-14)


def test_a_service_process_of_one_phase_is_an_exponential_law():
    ours = sj.solve(sj.Queue(BURSTS, sj.MAP([[-2]], [[2]])), method="twophase")
    assert means(ours) == pytest.approx(means(sj.solve(sj.Queue(BURSTS, sj.Exponential(2)))), rel=1e-11)


def test_an_infinite_variance_gives_an_infinite_wait():
    result = sj.solve(sj.Queue(BURSTS, sj.Pareto(1.5, 0.3)), method="twophase")
    assert result.waiting_time.mean() == math.inf
    assert result.wait_probability == pytest.approx(sj.solve(result.model).wait_probability, rel=1e-9)


def test_very_light_traffic_is_refused_and_not_rounded_away():
    with pytest.raises(sj.AccuracyError, match="above tol"):
        sj.solve(sj.Queue(BURSTS, sj.Erlang(2, 1e-7)), method="twophase")


@pytest.mark.parametrize(
    ("queue", "reason"),
    [
        (sj.Queue(sj.Erlang(3, 2), sj.Exponential(1)), "at most 2 arrival phases"),
        (sj.Queue(BURSTS, stats.invgauss(0.8)), "scipy.stats"),
    ],
)
def test_refusals(queue, reason):
    (verdict,) = sj.methods(queue, method="twophase")
    assert not verdict.applicable
    assert reason in verdict.reason


def test_a_lone_queue_keeps_a_complete_method_and_a_station_still_has_its_tails():
    service = sj.Lognormal(-0.5, 0.8)
    alone = sj.solve(sj.Queue(BURSTS, service))
    stations = {"first": {"service": service}, "second": {"service": sj.Erlang(2, 0.9)}}
    network = sj.Network({"job": {"entry": "first", "arrival": BURSTS}}, stations, [sj.Route("job", "first", "second")])
    result = sj.solve(network, method="dec.spectral")
    assert (alone.method, result.details["station_methods"]["first"]) == ("mmapgk1", "twophase")
    assert result.of("first").waiting_time.sf(20) == pytest.approx(alone.waiting_time.sf(20), rel=1e-3)
