import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from scipy import stats

import random_models
import sojourn as sj

DISTRIBUTIONS = ("waiting_time", "sojourn_time", "jobs", "queued")


def solve(arrival, service, **keywords):
    return sj.solve(sj.Queue(arrival, service), method="mmapgk1", **keywords)


def atomic_wait_cdf(rate, values, x):
    """M/G/1 with equally likely atoms: the finite sum that expanding 1 / (s - λ + λ g) in powers of g gives."""
    rate, x, values = mpmath.mpf(str(rate)), mpmath.mpf(str(x)), [Fraction(str(value)) for value in values]
    total, sums, count = 0, {Fraction(0): mpmath.mpf(1)}, 0
    while sums:
        for at, chance in sums.items():
            span = rate * (x - mpmath.mpf(at.numerator) / at.denominator)
            total += chance * (-span) ** count * mpmath.exp(span) / math.factorial(count)
        longer = {}
        for at, chance in sums.items():
            for value in values:
                if at + value <= Fraction(str(x)):
                    longer[at + value] = longer.get(at + value, 0) + chance / len(values)
        sums, count = longer, count + 1
    mean = sum(values) / len(values)
    return (1 - rate * mean.numerator / mean.denominator) * total


@pytest.mark.parametrize("values", [[1], [0.3, 1, 1.7], [0.25, 0.5, 0.5, 0.75, 3]])
def test_atoms_keep_their_digits_at_the_kinks(values):
    result = solve(sj.Poisson(0.7), sj.Empirical(values))
    points = [0.25, 0.3, 0.6, 0.999, 1, 1.001, 1.3, 2, 3, 3.25, 6]
    with mpmath.workdps(40):
        waits = [float(1 - atomic_wait_cdf(0.7, values, x)) for x in points]
        stays = [
            np.mean([float(1 - atomic_wait_cdf(0.7, values, round(x - v, 9))) if x >= v else 1 for v in values])
            for x in points
        ]
    np.testing.assert_allclose(result.waiting_time.sf(points), waits, rtol=3e-7)
    np.testing.assert_allclose(result.sojourn_time.sf(points), stays, rtol=3e-7)


def test_a_quantile_lands_on_an_atom():
    stay = solve(sj.Poisson(0.1), sj.Empirical([0.1, 0.3, 0.7])).sojourn_time
    assert list(stay.ppf([0.2, 0.5, 0.9])) == [0.1, 0.3, 0.7]


def test_a_kink_at_twenty_five_digits():
    found = solve(sj.Poisson(0.8), sj.Deterministic(1), arith="real:25").waiting_time.cdf(1)
    with mpmath.workdps(50):
        assert abs(mpmath.mpf(str(found)) / atomic_wait_cdf(0.8, [1], 1) - 1) < 1e-23


def test_poisson_moments_are_rational():
    result = solve(sj.Poisson("1/2"), sj.Uniform(0, 2), arith="exact")
    # Takács: E W = λ m2 / 2(1 - ρ), E W² = 2 (E W)² + λ m3 / 3(1 - ρ), and E Q(Q - 1) = λ² E W².
    assert result.waiting_time.mean() == Fraction(2, 3)
    assert result.waiting_time.moment(2) == Fraction(14, 9)
    assert result.queued.moment(2) == Fraction(14, 36) + Fraction(1, 3)


def test_a_heavy_tail_follows_its_asymptote():
    result = solve(sj.Poisson(0.7), sj.Pareto(2.5, 0.6))
    assert result.waiting_time.sf(1e8) == pytest.approx(0.7 / 0.3 * 0.6**2.5 / 1.5 * 1e8**-1.5, rel=1e-6)
    assert result.waiting_time.var() == result.jobs.var() == math.inf


def assert_same(ours, theirs):
    for name in DISTRIBUTIONS:
        mine, other = getattr(ours, name), getattr(theirs, name)
        x = other.isf([0.9, 0.3, 1e-3, 1e-12])
        for function in ("sf", "cdf", "pdf" if name.endswith("time") else "pmf"):
            np.testing.assert_allclose(getattr(mine, function)(x), getattr(other, function)(x), rtol=1e-6)
        np.testing.assert_allclose([mine.mean(), mine.moment(3)], [other.mean(), other.moment(3)], rtol=2e-8)


@pytest.mark.parametrize(("seed", "load"), [(0, 0.5), (1, 0.9999)])
def test_classes_agree_with_the_phase_type_method(seed, load):
    rng = np.random.default_rng(seed)
    laws = {name: random_models.phase_type(rng, 2) for name in "ab"}
    model = sj.Queue(random_models.marked(rng, 3, "ab", load), laws)
    ours, theirs = (sj.solve(model, method=method) for method in ("mmapgk1", "qbd"))
    assert_same(ours, theirs)
    assert_same(ours.of(job_class="b"), theirs.of(job_class="b"))


def test_batches_agree_with_the_batch_method():
    rng = np.random.default_rng(2)
    model = sj.Queue(random_models.batched(rng, 2, 4, 0.8), sj.Erlang(3, 1))
    assert_same(*(sj.solve(model, method=method) for method in ("mmapgk1", "bmap")))


def test_rational_arrivals_and_service_agree_with_their_markovian_forms():
    rng = np.random.default_rng(3)
    arrival, service = random_models.markovian(rng, 3, 0.7), random_models.phase_type(rng, 3)
    basis = np.array([[1.6, -0.6, 0], [0, 1.3, -0.3], [-0.2, 0, 1.2]])
    inverse = np.linalg.inv(basis)
    rap = sj.RAP(*(inverse @ np.array(block, dtype=float) @ basis for block in (arrival.d0, arrival.d1)))
    law = sj.MatrixExponential(service.initial @ basis, inverse @ np.array(service.generator, dtype=float) @ basis)
    assert_same(solve(rap, law), sj.solve(sj.Queue(arrival, service), method="qbd"))


def test_count_variance_with_a_heavy_tail_matches_the_sum_of_the_probabilities():
    jobs = solve(random_models.markovian(np.random.default_rng(4), 2, 0.6), sj.Weibull(0.8, 0.9)).jobs
    n = np.arange(jobs.isf(1e-7))
    assert jobs.moment(2) == pytest.approx((2 * n + 1) @ jobs.sf(n), rel=1e-4)


def test_a_scipy_law_agrees_with_ours():
    arrival = random_models.markovian(np.random.default_rng(5), 2, 0.6)
    assert_same(solve(arrival, stats.gengamma(2.5, 1, scale=0.4)), solve(arrival, sj.Gamma(2.5, 0.4)))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_time_unit_does_not_matter(unit):
    arrival = random_models.marked(np.random.default_rng(6), 2, "ab", 0.6)
    laws = {"a": sj.Uniform(0.5, 1), "b": sj.Pareto(3.5, 1)}
    plain = solve(arrival, laws)
    scaled = solve(arrival.scaled(unit), {name: law.scaled(unit) for name, law in laws.items()})
    x = np.array([0.5, 1, 1.5, 30])
    np.testing.assert_allclose(scaled.sojourn_time.sf(x * unit), plain.sojourn_time.sf(x), rtol=1e-6)
    np.testing.assert_allclose(scaled.jobs.pmf([1, 30]), plain.jobs.pmf([1, 30]), rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_the_error_bounds_the_true_one(seed):
    rng = np.random.default_rng(seed)
    moves = 10 ** rng.uniform(-6, 3, (3, 3)) * (1 - np.eye(3))
    process = sj.MMPP(moves - np.diag(moves.sum(axis=1)), 10 ** rng.uniform(-1, 1, 3))
    law = [sj.Deterministic(1), sj.Gamma(0.5, 2), sj.Lognormal(-0.5, 1), sj.Pareto(5, 0.8)][seed % 4]
    arrival = random_models.at_rate(process, [0.3, 0.9, 0.9999][seed % 3])
    found, true = solve(arrival, law), solve(arrival, law, arith="real:25")
    for read in (lambda result: result.waiting_time.mean(), lambda result: result.wait_probability):
        assert abs(read(found) / float(read(true)) - 1) <= found.error


@pytest.mark.parametrize("seed", range(2))
def test_the_simulator_agrees(seed):
    arrival = random_models.marked(np.random.default_rng(seed), 2, "ab", 0.6)
    model = sj.Queue(arrival, {"a": sj.Lognormal(-0.3, 0.7), "b": sj.Empirical([0, 0.5, 2])})
    exact, simulated = sj.solve(model, method="mmapgk1"), sj.solve(model, method="simulate", seed=seed)
    assert simulated.jobs.mean() == pytest.approx(exact.jobs.mean(), rel=2 * simulated.error)
    assert simulated.of(job_class="a").jobs.sf(1) == pytest.approx(exact.of(job_class="a").jobs.sf(1), rel=0.04)
    assert simulated.sojourn_time.cdf(0.5) == pytest.approx(exact.sojourn_time.cdf(0.5), rel=0.04)


def test_nobody_waits_when_services_fit_the_gaps():
    clock = sj.solve(sj.Queue(sj.Deterministic(0.1), sj.Deterministic(0.25), servers=3), arith="exact")
    assert (clock.method, clock.wait_probability, clock.utilization) == ("nowait", 0, Fraction(5, 6))
    assert list(clock.jobs.pmf([1, 2, 3])) == [0, Fraction(1, 2), Fraction(1, 2)]
    full = sj.solve(sj.Queue(sj.Deterministic(0.1), sj.Deterministic(0.3), servers=3))
    assert (full.method, full.jobs.pmf(3), full.sojourn_time.ppf(0.99)) == ("nowait", pytest.approx(1), 0.3)
    spread = sj.solve(sj.Queue(sj.Uniform(1, 3), sj.Uniform(0, 1)))
    assert (spread.exact, spread.waiting_time.mean(), spread.jobs.pmf(1)) == (True, 0, 0.25)
    assert sj.solve(sj.Queue(sj.Uniform(1, 3), sj.Uniform(0, 1.5))).method != "nowait"


def test_identical_streams():
    model = sj.Queue({name: sj.Erlang(2, 3) for name in "ab"}, sj.Erlang(2, 1))
    assert_same(*(sj.solve(model, method=method) for method in ("mmapgk1", "qbd")))


@pytest.mark.parametrize("keys", [{}, {"capacity": 5}])
def test_a_tiny_variance_keeps_its_digits(keys):
    result = sj.solve(sj.Queue(sj.Poisson(1e-10), sj.Deterministic(1), **keys), method="finite" if keys else "mmapgk1")
    assert result.sojourn_time.var() == pytest.approx(1e-10 / 3, rel=1e-8, abs=0)
