"""Priority queues against closed forms, a brute-force chain, higher precision and the simulator."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import random_models
import sojourn as sj
from simulated import assert_agrees
from word_chain import assert_same_counts

DISCIPLINES = pytest.mark.parametrize("discipline", ["priority", "preemptive"])


def solved(arrival, service, discipline, **keywords):
    model = sj.Queue(arrival, service, discipline=discipline, priorities=sorted(service))
    return sj.solve(model, method="priority", **keywords)


def poisson(**rates):
    return {name: sj.Poisson(rate) for name, rate in rates.items()}


def disguised(**rates):
    """Poisson streams with two phases that make no difference."""
    total = sum(rates.values())
    return sj.MMAP([[-total - 1, 1], [2, -total - 2]], {name: rate * np.eye(2) for name, rate in rates.items()})


def random_marked(seed, names, load):
    rng = np.random.default_rng(seed)
    laws = {name: random_models.phase_type(rng, 2, 0.5 + rng.random()) for name in names}
    arrival = random_models.marked(rng, 2, names[::-1])
    return arrival.scaled(sj.Queue(arrival, laws).load() / load), laws


@DISCIPLINES
@pytest.mark.parametrize(("names", "load", "most", "rtol"), [("ab", 0.25, 32, 1e-7), ("abc", 0.04, 10, 1e-5)])
def test_counts_under_marked_arrivals(discipline, names, load, most, rtol):
    assert_same_counts(solved(*random_marked(1, names, load), discipline), most, rtol)


@DISCIPLINES
def test_counts_under_poisson_arrivals(discipline):
    laws = {"a": sj.Erlang(2, 1), "b": sj.Exponential(mean=0.5), "c": sj.Exponential(mean=2)}
    assert_same_counts(solved(poisson(a=0.06, b=0.1, c=0.03), laws, discipline), 17, 1e-6)


@DISCIPLINES
@pytest.mark.parametrize("last", [0.05, 0.24995])
def test_fluid_queues_agree_with_closed_forms_into_the_far_tail(discipline, last):
    rates = {"a": 0.2, "b": 0.6, "c": last}
    laws = {"a": sj.Erlang(3, 1), "b": sj.Hyperexponential([0.9, 0.1], [3.6, 0.4]), "c": sj.Erlang(2, 2)}
    closed, fluid = (solved(arrival(**rates), laws, discipline) for arrival in (poisson, disguised))
    for name in rates:
        for metric in ("waiting_time", "sojourn_time", "queued"):
            one, other = (getattr(result.of(job_class=name), metric) for result in (closed, fluid))
            assert [other.moment(k) for k in (1, 2, 5)] == pytest.approx([one.moment(k) for k in (1, 2, 5)], rel=1e-9)
            far = one.isf(1e-12)
            assert other.sf(far) == pytest.approx(one.sf(far), rel=1e-6, abs=0)


def test_the_top_class_under_preemption_is_alone():
    result = solved(poisson(a=0.5, b=0.1), {"a": sj.Exponential(1), "b": sj.Pareto(1.5, 1)}, "preemptive")
    top, x = result.of(job_class="a"), np.array([1e-6, 1, 60])
    assert top.sojourn_time.sf(x) == pytest.approx(np.exp(-x / 2), rel=1e-7, abs=0)
    assert top.sojourn_time.cdf(x) == pytest.approx(-np.expm1(-x / 2), rel=1e-7, abs=0)
    assert top.sojourn_time.pdf([0, 2]) == pytest.approx([0.5, 0.5 / np.e], rel=1e-7)
    assert top.jobs.pmf([0, 3, 45]) == pytest.approx(0.5 ** np.array([1, 4, 46]), rel=1e-7, abs=0)
    assert result.of(job_class="b").waiting_time.mean() == result.jobs.mean() == np.inf


def test_moments_are_rational():
    laws = {"a": sj.Deterministic("1/3"), "b": sj.Uniform(0, 2)}
    wait = solved(poisson(a=1, b="1/2"), laws, "priority", arith="exact").of(job_class="b").waiting_time
    above, both = Fraction(2, 3), Fraction(1, 6)
    second, third = Fraction(1, 9) + Fraction(2, 3), Fraction(1, 27) + 1
    assert wait.mean() == second / (2 * above * both)
    # Kesten and Runnenburg's second moment.
    terms = third / (3 * above**2 * both), second**2 / (2 * above**2 * both**2), second / 9 / (2 * above**3 * both)
    assert wait.moment(2) == sum(terms)


@DISCIPLINES
def test_many_digits(discipline):
    laws = {"a": sj.Erlang(2, "1/3"), "b": sj.Exponential(1)}
    closed, fluid = (solved(make(a=1, b=0.5), laws, discipline, arith="real:50") for make in (poisson, disguised))
    one, other = (result.of(job_class="b") for result in (closed, fluid))
    for read in (lambda m: m.sojourn_time.moment(3), lambda m: m.queued.moment(2), lambda m: m.jobs.pmf(0)):
        assert abs(read(one) / read(other) - 1) < Decimal("1e-50")


@DISCIPLINES
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_time_unit_does_not_matter(discipline, unit):
    arrival, laws = random_marked(2, "ab", 0.9)
    plain = solved(arrival, laws, discipline).of(job_class="b").sojourn_time
    scaled = {name: law.scaled(unit) for name, law in laws.items()}
    other = solved(arrival.scaled(unit), scaled, discipline).of(job_class="b").sojourn_time
    assert other.moment(2) == pytest.approx(plain.moment(2) * unit**2, rel=1e-11, abs=0)
    assert other.sf(30 * unit) == pytest.approx(plain.sf(30), rel=1e-7)


@DISCIPLINES
def test_marked_arrivals_against_the_simulator(discipline):
    assert_agrees(solved(*random_marked(3, "abc", 0.6), discipline))


@DISCIPLINES
def test_general_laws_against_the_simulator(discipline):
    laws = {"a": sj.Gamma(2.5, 0.2), "b": sj.Lognormal(-0.5, 0.6), "c": sj.Uniform(0.5, 1.5)}
    assert_agrees(solved(poisson(a=0.4, b=0.3, c=0.2), laws, discipline))


def test_refusals_say_why():
    def reason(model):
        return sj.methods(model, method="priority")[0].reason

    assert "needs several classes" in reason(sj.Queue(sj.Poisson(1), sj.Exponential(2)))
    huge = sj.Queue(disguised(a=0.1, b=0.1), sj.Erlang(3000, 1), discipline="priority", priorities=["a", "b"])
    assert "12,002 phases" in reason(huge)


@DISCIPLINES
def test_one_exponential_law_makes_the_total_geometric(discipline):
    arrival, laws = poisson(a="1/4", b="1/8", c="1/2"), dict.fromkeys("abc", sj.Exponential(1))
    assert solved(arrival, laws, discipline, arith="exact").jobs.var() == 56
    jobs = solved(arrival, laws, discipline).jobs
    assert jobs.sf([0, 5, 200]) == pytest.approx(0.875 ** np.array([1, 6, 201]), rel=1e-7, abs=0)


@DISCIPLINES
def test_the_total_where_its_formula_is_zero_over_zero(discipline):
    laws = {"a": sj.Exponential(1), "b": sj.Exponential(4)}
    closed, fluid = (solved(make(a=0.25, b=0.75), laws, discipline).jobs for make in (poisson, disguised))
    assert closed.moment(3) == pytest.approx(fluid.moment(3), rel=1e-10)
    assert closed.moment(3) == pytest.approx(closed.pmf(np.arange(99)) @ np.arange(99) ** 3, rel=1e-8)


def test_constant_services_give_atoms_and_corners():
    laws = {"a": sj.Deterministic(0.1), "b": sj.Deterministic(0.7)}
    result = solved(poisson(a=2, b=0.5), laws, "preemptive")
    time = result.of(job_class="b").sojourn_time
    # A job that finds the server idle ends after n interruptions with the Borel-Tanner probability.
    atoms = 0.45 * np.array([np.exp(-1.4), 1.4 * np.exp(-1.6), 0.7 * 0.9 * 2 * np.exp(-1.8)])
    points = np.array([0.7, 0.8, 0.9])
    assert time.cdf(points) - time.cdf(points - 1e-9) == pytest.approx(atoms, rel=1e-6)
    assert time.ppf(time.cdf(0.8) - 0.01) == pytest.approx(0.8, rel=1e-12)
    # Erlang's formula for M/D/1, at the corner after two services.
    below = 0.8 * (np.exp(0.4) - 0.2 * np.exp(0.2))
    assert result.of(job_class="a").waiting_time.sf(0.2) == pytest.approx(1 - below, rel=1e-6)


@DISCIPLINES
def test_light_regular_traffic_keeps_its_digits(discipline):
    """Its tails fall so fast that the generating function could be read at |z| of 1e12."""
    arrival = {"a": sj.Erlang(2, 1), "b": sj.Erlang(3, 1)}
    result = solved(arrival, {"a": sj.Exponential(2e4), "b": sj.Exponential(1e4)}, discipline)
    for jobs in (result.jobs, result.of(job_class="b").jobs):
        assert jobs.sf([0, 1]).sum() == pytest.approx(jobs.mean(), rel=1e-9, abs=0)


def test_a_long_erlang_law_needs_no_matrix():
    waits = [
        solved(poisson(a=0.3, b=0.4), {"a": law, "b": sj.Exponential(1)}, "priority").of(job_class="b").waiting_time
        for law in (sj.Erlang(5000, 1), sj.Deterministic(1))
    ]
    assert waits[0].sf(7.5) == pytest.approx(waits[1].sf(7.5), rel=1e-3)


@pytest.mark.parametrize("discipline", ["priority", "preemptive"])
def test_many_service_phases_behind_a_process_that_is_poisson(discipline):
    """The phases change nothing, but take the model from the scalar root of M/G/1 to Newton's steps."""
    rates, service = {"a": 0.5, "b": 0.35}, {"a": sj.Erlang(12, 1), "b": sj.Hyperexponential([0.9, 0.1], [2, 0.2])}
    marks = {name: rate * np.array([[0.7, 0.3], [0.1, 0.9]]) for name, rate in rates.items()}
    arrivals = sj.MMAP([[-1.05, 0.2], [0.4, -1.25]], marks), {name: sj.Poisson(rate) for name, rate in rates.items()}
    marked, plain = (
        sj.solve(sj.Queue(arrival, service, discipline=discipline, priorities=["a", "b"])) for arrival in arrivals
    )
    for job_class, metric in (("b", "sojourn_time"), ("b", "queued"), (None, "jobs")):
        ours, expected = (getattr(result.of(job_class=job_class), metric) for result in (marked, plain))
        points = expected.isf([0.5, 1e-3, 1e-10])
        np.testing.assert_allclose(ours.sf(points), expected.sf(points), rtol=1e-6)
