import math

import numpy as np
import pytest
from scipy import stats

import random_models
import sojourn as sj


def solve(arrival, service, capacity, **keywords):
    return sj.solve(sj.Queue(arrival, service, capacity=capacity), method="finite", **keywords)


def assert_same_times(ours, theirs, tails=(0.9, 0.3, 1e-3, 1e-10)):
    for name in ("waiting_time", "sojourn_time"):
        mine, other = getattr(ours, name), getattr(theirs, name)
        x = np.append(other.isf(tails), [0.5, 1, 1.5, 2])
        for function in ("sf", "cdf", "pdf"):
            np.testing.assert_allclose(
                getattr(mine, function)(x), getattr(other, function)(x), rtol=2e-6, atol=1e-15 * (function != "sf")
            )
        np.testing.assert_allclose([mine.mean(), mine.moment(3)], [other.mean(), other.moment(3)], rtol=2e-8)


@pytest.mark.parametrize(("load", "capacity"), [(0.01, 2), (0.4, 25), (1, 3), (3, 40)])
def test_batches_agree_with_the_level_method(load, capacity):
    rng = np.random.default_rng(capacity)
    model = sj.Queue(random_models.batched(rng, 3, 3, load), random_models.phase_type(rng, 2), capacity=capacity)
    ours, theirs = (sj.solve(model, method=method) for method in ("finite", "ldqbd"))
    levels = np.arange(capacity + 1)
    np.testing.assert_allclose(ours.jobs.pmf(levels), theirs.jobs.pmf(levels), rtol=1e-10)
    assert ours.loss_probability == pytest.approx(theirs.loss_probability, rel=1e-10, abs=0)
    assert_same_times(ours, theirs)


@pytest.mark.parametrize(
    "law", [sj.Deterministic(1), sj.Uniform(0.5, 1.5), sj.Empirical([0, 0.5, 2]), sj.Weibull(2, 1)], ids=str
)
def test_ample_room_is_the_unlimited_queue(law):
    arrival = random_models.batched(np.random.default_rng(1), 2, 2, 0.4)
    ours, theirs = solve(arrival, law, 200), sj.solve(sj.Queue(arrival, law), method="mmapgk1")
    np.testing.assert_allclose(ours.jobs.pmf(np.arange(40)), theirs.jobs.pmf(np.arange(40)), rtol=1e-6)
    assert ours.wait_probability == pytest.approx(theirs.wait_probability, rel=1e-10)
    assert_same_times(ours, theirs, (0.3, 1e-3, 1e-10))


@pytest.mark.parametrize(
    "law", [sj.Pareto(1.01, 0.02), sj.Lognormal(-1, 2), stats.fisk(2.5)], ids=lambda law: type(law).__name__
)
def test_without_a_waiting_room_only_the_mean_matters(law):
    model = sj.Queue(sj.Poisson(2), law, capacity=1)
    offered = model.load()
    assert sj.solve(model, method="finite").loss_probability == pytest.approx(offered / (1 + offered), rel=1e-11)


def test_two_places_with_constant_service():
    # The second place is taken at the first arrival of a service, and that job waits for the rest of it.
    result, x = solve(sj.Poisson(3), sj.Deterministic(1), 2), np.array([0, 0.4, 0.999])
    np.testing.assert_allclose(result.waiting_time.sf(x), 1 - np.exp(-3 * (1 - x)), rtol=1e-12)
    assert result.throughput == pytest.approx(1 / (1 + math.exp(-3) / 3), rel=1e-13)
    assert result.sojourn_time.sf(2) == 0


def test_a_heavy_tail_with_two_places():
    # The wait is (S - A)+ for an exponential gap A.
    result, law = solve(sj.Poisson(1), sj.Pareto(2.5, 1), 2), stats.pareto(2.5)
    for x in (0.5, 1, 30):
        expected = law.expect(lambda s, x=x: -math.expm1(x - s), lb=max(x, 1), epsabs=0)
        assert result.waiting_time.sf(x) == pytest.approx(expected, rel=1e-6)
    second = law.expect(lambda s: -2 * math.expm1(-s) - 2 * s) + law.moment(2)
    assert result.waiting_time.moment(2) == pytest.approx(second, rel=1e-7)
    assert result.waiting_time.moment(3) == math.inf


@pytest.mark.parametrize(("load", "capacity"), [(0.5, 300), (0.9, 5000), (5, 300)])
def test_tiny_probabilities_keep_their_digits(load, capacity):
    result = solve(sj.Poisson(load), sj.Exponential(1), capacity)
    rarest = load**capacity * (1 - load) if load < 1 else (load - 1) * load ** -(capacity + 1.0)
    found = result.loss_probability if load < 1 else result.jobs.pmf(0)
    assert abs(found / rarest - 1) <= result.error


@pytest.mark.parametrize("seed", range(4))
def test_rates_far_apart(seed):
    rng = np.random.default_rng(seed)
    process = sj.MMPP([[-1e6, 1e6, 0], [2e6, -2e6 - 1e-3, 1e-3], [1e-3, 0, -1e-3]], 10 ** rng.uniform(-1, 0.5, 3))
    model = sj.Queue(process, sj.Erlang(2, 1), capacity=12)
    ours, theirs = (sj.solve(model, method=method) for method in ("finite", "ldqbd"))
    np.testing.assert_allclose(ours.jobs.pmf(np.arange(13)), theirs.jobs.pmf(np.arange(13)), rtol=1e-9)


def test_poisson_classes_with_their_own_laws_are_exact():
    arrival, laws = {"a": sj.Poisson(0.5), "b": sj.Poisson(0.3)}, {"a": sj.Erlang(2, 0.5), "b": sj.Exponential(mean=2)}
    ours, theirs = (sj.solve(sj.Queue(arrival, laws, capacity=4), method=method) for method in ("finite", "ctmc"))
    assert ours.exact
    assert_same_times(ours, theirs, (0.3, 1e-3))
    assert_same_times(ours.of(job_class="a"), theirs.of(job_class="a"), (0.3, 1e-3))


def test_classes_that_share_a_law_match_the_full_chain():
    for arrival in (
        random_models.marked(np.random.default_rng(0), 2, "ab", 0.9),
        {"a": sj.Poisson(1), "b": sj.Poisson(2)},
    ):
        model = sj.Queue(arrival, sj.Erlang(2, 1), capacity=5)
        ours, theirs = (sj.solve(model, method=method).of(job_class="b") for method in ("finite", "ctmc"))
        assert ours.loss_probability == pytest.approx(theirs.loss_probability, rel=1e-9)
        assert ours.jobs.mean() == pytest.approx(theirs.jobs.mean(), rel=1e-9)
    np.testing.assert_allclose(ours.queued.pmf(np.arange(5)), theirs.queued.pmf(np.arange(5)), rtol=1e-9)


def test_bursty_classes_with_their_own_laws_are_labelled():
    arrival = random_models.marked(np.random.default_rng(0), 2, "ab", 0.8)
    model = sj.Queue(arrival, {"a": sj.Erlang(2, 0.7), "b": sj.Exponential(mean=1.3)}, capacity=5)
    ours, theirs = (sj.solve(model, method=method) for method in ("finite", "ctmc"))
    assert not ours.exact
    assert ours.jobs.mean() == pytest.approx(theirs.jobs.mean(), rel=ours.error)


@pytest.mark.parametrize("law", [sj.Gamma(0.5, 2), sj.Pareto(1.5, 0.3), sj.Uniform(0, 2)], ids=str)
def test_the_error_bounds_the_true_one(law):
    arrival = sj.MMPP([[-0.1, 0.1], [0.2, -0.2]], [0.5, 1.5])
    found, true = solve(arrival, law, 6), solve(arrival, law, 6, arith="real:20")
    assert abs(found.loss_probability / float(true.loss_probability) - 1) <= found.error


@pytest.mark.parametrize("seed", range(2))
def test_the_simulator_agrees(seed):
    model = sj.Queue(random_models.batched(np.random.default_rng(seed), 2, 3, 0.9), sj.Lognormal(-0.3, 0.8), capacity=8)
    exact, simulated = sj.solve(model, method="finite"), sj.solve(model, method="simulate", seed=seed, tol=0.004)
    assert simulated.jobs.mean() == pytest.approx(exact.jobs.mean(), rel=2 * simulated.error)
    assert simulated.loss_probability == pytest.approx(exact.loss_probability, rel=0.03)
    assert simulated.waiting_time.sf(4) == pytest.approx(exact.waiting_time.sf(4), rel=0.03)


def test_the_wait_when_the_phase_flickers():
    # A million changes of phase in a service make the arrivals Poisson to about six digits.
    flickering = sj.MMPP([[-1e6, 1e6], [1e6, -1e6]], [0.4, 1.2])
    for law in (sj.Gamma(2.5, 0.4), sj.Deterministic(1)):
        stiff, plain = (solve(arrival, law, 6).waiting_time for arrival in (flickering, sj.Poisson(0.8)))
        np.testing.assert_allclose(stiff.sf([0.3, 1.5, 4.5]), plain.sf([0.3, 1.5, 4.5]), rtol=1e-5)
        assert stiff.moment(2) == pytest.approx(plain.moment(2), rel=1e-5)
