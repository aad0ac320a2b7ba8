from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse, special
from scipy.sparse import linalg

import random_models
import sojourn as sj


def shared(arrival, service, **keywords):
    return sj.solve(sj.Queue(arrival, service, discipline="ps"), method="m1ps", **keywords)


class TaggedChain:
    """The others and the arrival phase while one job stays, cut at many levels, with a unit service rate."""

    def __init__(self, arrival, levels=600):
        stream, n = arrival.stream(), np.arange(levels)
        eye, up = np.eye(stream.order), sparse.eye(levels, k=1) + sparse.diags(1.0 * (n == levels - 1))
        rising = sparse.kron(up, stream.d1) + sparse.kron(sparse.eye(levels), stream.d0 - eye)
        self.generator = sparse.csc_array(rising + sparse.kron(sparse.diags((n / (n + 1))[1:], -1), eye))
        balance = sparse.lil_array(rising + sparse.kron(sparse.eye(levels, k=-1) + sparse.diags(1.0 * (n == 0)), eye)).T
        balance[0] = np.eye(1, balance.shape[0])
        self.levels = linalg.spsolve(balance.tocsc(), np.eye(1, balance.shape[0])[0]).reshape(levels, -1)

    def _start(self, marks, found):
        start = self.levels @ marks * (1 if found is None else (np.arange(len(self.levels)) == found)[:, None])
        return start.ravel() / start.sum()

    def sf(self, marks, x, found=None):
        return self._start(marks, found) @ linalg.expm_multiply(self.generator * x, np.ones(self.levels.size))

    def moment(self, marks, order, found=None):
        column = np.ones(self.levels.size)
        for k in range(1, order + 1):
            column = k * linalg.spsolve(-self.generator, column)
        return self._start(marks, found) @ column


@pytest.mark.parametrize(("order", "load"), [(1, 0.6), (2, 0.1), (3, 0.5), (4, 0.3)])
def test_the_sojourn_time_is_that_of_the_tagged_chain(order, load):
    arrival = random_models.markovian(np.random.default_rng(order), order, load)
    result, chain, d1 = shared(arrival, sj.Exponential(1)), TaggedChain(arrival), arrival.stream().d1
    for found in (None, 0, 25):
        time = result.sojourn_time if found is None else result.details["sojourn_time_given"](found)
        assert [time.moment(k) for k in (1, 2, 5)] == pytest.approx(
            [chain.moment(d1, k, found) for k in (1, 2, 5)], rel=1e-9
        )
        tails = [0.999, 0.3, 1e-12]
        assert [chain.sf(d1, x, found) for x in time.isf(tails)] == pytest.approx(tails, rel=1e-6, abs=0)


def test_a_bursty_class_stays_longer():
    arrival = random_models.marked(np.random.default_rng(4), 3, ["a", "b"], 0.5)
    result, chain = shared(arrival, sj.Exponential(1)), TaggedChain(arrival)
    for name, (marks,), rate in zip("ab", arrival.stream().marks, arrival.stream().rates, strict=True):
        own = result.of(job_class=name)
        assert own.sojourn_time.sf(7) == pytest.approx(chain.sf(marks, 7), rel=1e-7)
        assert own.jobs.mean() == pytest.approx(rate * chain.moment(marks, 1), rel=1e-9)


def test_heavy_load_tends_to_a_product_of_two_exponentials():
    time, x = shared(sj.Poisson(1 - 1e-7), sj.Exponential(1)).sojourn_time, np.array([0.01, 1, 200])
    assert time.sf(x * 1e7) == pytest.approx(2 * x**0.5 * special.k1(2 * x**0.5), rel=1e-5, abs=0)


@pytest.mark.parametrize("switching", [1e-6, 1e6])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_poisson_stream_in_disguise_at_load_9999(switching, unit):
    arrival = sj.MMPP(np.array([[-1, 1], [2, -2]]) * switching / unit, [0.9999 / unit] * 2)
    time, plain = shared(arrival, sj.Exponential(1 / unit)).sojourn_time, shared(sj.Poisson(0.9999), sj.Exponential(1))
    assert time.var() / unit**2 == pytest.approx(1e8 * 2.9999 / 1.0001, rel=1e-8)
    assert time.isf(1e-12) / unit == pytest.approx(plain.sojourn_time.isf(1e-12), rel=1e-6)


def test_poisson_moments_are_fractions():
    result = shared(sj.Poisson("1/2"), sj.Exponential(1), arith="exact")
    assert (result.sojourn_time.var(), result.jobs.pmf(2)) == (Fraction(20, 3), Fraction(1, 8))


def test_many_digits():
    time = shared(sj.MMPP([[-1, 1], [2, -2]], ["1/5", "1/5"]), sj.Exponential(1), arith="real:25").sojourn_time
    assert abs(Fraction(time.var()) / Fraction(275, 144) - 1) < 1e-25


def test_any_law_has_geometric_jobs_and_proportional_means():
    laws = {"a": sj.Pareto(1.5, 1), "b": sj.Deterministic(2)}
    result = shared({"a": sj.Poisson(0.1), "b": sj.Poisson(0.25)}, laws)
    assert result.jobs.sf(9) == pytest.approx(0.8**10)
    assert [result.of(job_class=name).sojourn_time.mean() for name in laws] == pytest.approx([15, 10])
    assert result.of(job_class="a").jobs.pmf(2) == pytest.approx(0.4 * 0.6**2)
    assert (result.wait_probability, result.queued.mean(), result.waiting_time.sf(0)) == (0, 0, 0)


@pytest.mark.parametrize("load", [0.01, 0.99])
def test_an_exponential_law_in_disguise(load):
    time, plain = (shared(sj.Poisson(load), law).sojourn_time for law in (sj.Coxian([2, 1], [0.5]), sj.Exponential(1)))
    assert time.sf(plain.isf([0.999, 0.5, 1e-5])) == pytest.approx([0.999, 0.5, 1e-5], rel=1e-6)
    assert time.pdf([0, 1]) == pytest.approx(plain.pdf([0, 1]), rel=1e-6)


def test_a_few_long_jobs_among_short_ones():
    result = shared(sj.Poisson(0.3), sj.Hyperexponential([0.99, 0.01], [2, 0.02]))
    simulated = sj.solve(result.model, method="simulate", seed=3, tol=0.02)
    assert simulated.sojourn_time.sf(result.sojourn_time.median()) == pytest.approx(0.5, rel=simulated.error)


def test_the_variance_under_other_laws():
    twin = sj.Hyperexponential(["1/3", "2/3"], [1, 1])
    both = shared({"a": sj.Poisson("1/5"), "b": sj.Poisson("3/10")}, {"a": twin, "b": sj.Exponential(1)}, arith="exact")
    assert both.sojourn_time.var() == both.of(job_class="a").sojourn_time.var() == Fraction(20, 3)
    few, many = (shared(sj.Poisson(0.7), sj.Erlang(k, 1)).sojourn_time.var() for k in (20, 40))
    assert shared(sj.Poisson(0.7), sj.Deterministic(1)).sojourn_time.var() == pytest.approx(2 * many - few, rel=1e-3)
    assert shared(sj.Poisson(0.1), sj.Pareto(1.5, 1)).sojourn_time.var() == np.inf


@pytest.mark.parametrize("seed", [0, 1])
def test_against_the_simulator(seed):
    queue = sj.Queue(random_models.markovian(np.random.default_rng(seed), 3, 0.5), sj.Exponential(1), discipline="ps")
    exact, simulated = sj.solve(queue, method="m1ps"), sj.solve(queue, method="simulate", seed=seed)
    assert simulated.sojourn_time.mean() == pytest.approx(exact.sojourn_time.mean(), rel=2 * simulated.error)
    assert simulated.sojourn_time.sf(exact.sojourn_time.ppf(0.8)) == pytest.approx(0.2, rel=2 * simulated.error)
