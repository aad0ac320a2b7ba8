"""The qbd plugin against closed forms, a brute-force chain, higher precision and the simulator."""

from decimal import Decimal, localcontext

import numpy as np
import pytest

import random_models
import sojourn as sj
from simulated import assert_agrees
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from word_chain import assert_same_counts


def solved(arrival, service, *, idle_service="frozen", **keywords):
    return sj.solve(sj.Queue(arrival, service, idle_service=idle_service), method="qbd", **keywords)


def random_queue(kind, load):
    rng = np.random.default_rng(5)
    law, process = random_models.phase_type(rng, 3), random_models.markovian(rng, 2)
    bursts, marked = random_models.markovian(rng, 3, load), random_models.marked(rng, 2, "ab", load)
    arrival, service = {
        "ph/ph": (random_models.phase_type(rng, 4, 1 / load), law),
        "map/ph": (bursts, law),
        "frozen": (bursts, process),
        "running": (bursts, process),
        "marked": (marked, {"a": sj.Erlang(2, 1.2), "b": sj.Exponential(mean=0.7)}),
        "marked, one law": (marked, sj.Erlang(2, 1)),
        "marked, running": (marked, process),
        "streams": ({"a": sj.Erlang(2, 2 / load), "b": sj.Poisson(load / 2)}, {"a": law, "b": sj.Exponential(1)}),
    }[kind]
    return solved(arrival, service, idle_service="running" if "running" in kind else "frozen")


SINGLE, MARKED = ["ph/ph", "map/ph", "frozen", "running"], ["marked", "marked, one law", "marked, running", "streams"]


@pytest.mark.parametrize("kind", SINGLE)
def test_counts_of_one_class(kind):
    assert_same_counts(random_queue(kind, 0.3), 220, 1e-9)


@pytest.mark.parametrize("kind", MARKED)
def test_counts_by_class(kind):
    assert_same_counts(random_queue(kind, 0.02), 8, 2e-5)


@pytest.mark.parametrize("kind", SINGLE + MARKED)
def test_against_the_simulator(kind):
    assert_agrees(random_queue(kind, 0.6), jobs=150_000)


def test_fifty_digits():
    result = solved(sj.Erlang(2, 1), sj.Exponential(2), arith="real:50")
    with localcontext(prec=70):
        root = (3 - Decimal(5).sqrt()) / 2  # of the GI/M/1 equation
        decay = 2 * (1 - root)
        pairs = [
            (result.wait_probability, root),
            (result.sojourn_time.sf(40), (-40 * decay).exp()),
            (result.sojourn_time.ppf(0.99), Decimal(100).ln() / decay),
            (result.jobs.pmf(30), (1 - root) * root**29 / 2),
        ]
        assert max(abs(found / wanted - 1) for found, wanted in pairs) < Decimal("1e-50")


def test_a_load_within_1e_12_of_one_keeps_its_digits():
    result = solved(sj.MMPP([[-1, 1], [2, -2]], ["0.999999999999"] * 2), sj.Exponential(1))
    assert result.jobs.mean() == pytest.approx(1e12 - 1, rel=1e-8)
    assert result.jobs.cdf(4) == pytest.approx(5e-12, rel=1e-7, abs=0)
    assert result.jobs.sf(2e13) == pytest.approx(np.exp(-20), rel=1e-7, abs=0)
    assert result.sojourn_time.sf(2e13) == pytest.approx(np.exp(-20), rel=1e-7, abs=0)


@pytest.mark.parametrize("seed", range(20))
def test_the_error_bounds_the_truth_on_stiff_models(seed):
    rng = np.random.default_rng(seed)
    switches = 10 ** rng.uniform(-9, 0, (3, 3)) * (1 - np.eye(3))
    arrival = sj.MMPP(switches - np.diag(switches.sum(axis=1)), 10 ** rng.uniform(-2, 1, 3))
    service = sj.Hyperexponential([0.999, 0.001], 10 ** rng.uniform(-4, 5, 2))
    service = service.scaled((1 - 10 ** rng.uniform(-8, 0)) / arrival.rate / service.mean)
    coarse, fine = (solved(arrival, service, arith=arith) for arith in ("double", "real:50"))
    for read in (lambda r: r.wait_probability, lambda r: r.waiting_time.moment(3), lambda r: r.jobs.moment(2)):
        assert abs(read(coarse) / float(read(fine)) - 1) <= coarse.error <= 1e-8


def test_the_details_solve_their_equations():
    result = random_queue("frozen", 0.8)
    arrivals, service, details = result.model.arrivals(), result.model.service.stream(), result.details
    up, down = np.kron(arrivals.d1, np.eye(2)), np.kron(np.eye(3), service.d1)
    local = np.kron(arrivals.d0, np.eye(2)) + np.kron(np.eye(3), service.d0)
    g, r, level = details["G"], details["R"], details["level_probabilities"]
    assert abs(down + local @ g + up @ g @ g).max() < 1e-13
    assert abs(up + r @ local + r @ r @ down).max() < 1e-13
    assert abs(level(0) @ up + level(1) @ local + level(2) @ down).max() < 1e-13
    assert level(7).sum() == pytest.approx(result.jobs.pmf(7))
    assert details["drift"] == pytest.approx(-0.2)
    assert details["residual"] < 1e-13


def test_a_change_of_basis_changes_nothing():
    markovian = random_queue("running", 0.7)

    def rational(process):
        stream = process.stream()
        basis = np.eye(stream.order) + 0.8 * (np.eye(stream.order) - np.roll(np.eye(stream.order), 1, axis=1))
        return sj.RAP(*(np.linalg.solve(basis, d @ basis) for d in (stream.d0, stream.d1)))

    other = solved(rational(markovian.model.arrival), rational(markovian.model.service), idle_service="running")
    for metric in ("jobs", "waiting_time", "sojourn_time"):
        one, same = getattr(markovian, metric), getattr(other, metric)
        assert [same.moment(2), same.sf(40)] == pytest.approx([one.moment(2), one.sf(40)], rel=1e-9)


def test_arrivals_and_services_that_both_alternate_mix_their_offsets():
    arrival, service = sj.MAP([[-1, 0], [0, -0.25]], [[0, 1], [0.25, 0]]), sj.MAP([[-2, 0], [0, -1]], [[0, 2], [1, 0]])
    marked = sj.MMAP(arrival.d0, {"a": [[0, 1], [0, 0]], "b": [[0, 0], [0.25, 0]]})
    offsets = [solved(marked, {"a": sj.Exponential(a), "b": sj.Exponential(3 - a)}) for a in (1, 2)]
    result = solved(arrival, service)
    assert result.waiting_time.mean() == pytest.approx(np.mean([one.waiting_time.mean() for one in offsets]))
    assert result.jobs.pmf(2) == pytest.approx(np.mean([one.jobs.pmf(2) for one in offsets]))


@pytest.mark.parametrize("service", ["random", "erlang"])
def test_a_large_model_agrees_with_its_whole_matrix(service):
    rng = np.random.default_rng(2)
    law = random_models.phase_type(rng, 18) if service == "random" else sj.Erlang(18, 1)
    result = solved(random_models.markovian(rng, 12, 0.999), law)
    details, time = result.details, result.sojourn_time
    assert details["residual"] < 1e-12
    assert details["psi"].min() >= 0
    age, exits = details["age_generator"], np.repeat(law.phase_form().exits, 12) / 0.999
    entering = np.kron(law.phase_form().initial, details["idle"] @ result.model.arrivals().d1)
    whole = MatrixExponentialTime(np.linalg.solve(-age.T, entering), age, sj.numerics.arith.DOUBLE, closing=exits)
    x = np.array([0.5, 20, time.mean(), 28 * time.mean()])
    assert time.sf(x) == pytest.approx(whole.sf(x), rel=1e-7, abs=0)
    assert time.pdf(x) == pytest.approx(whole.pdf(x), rel=1e-7, abs=0)
    assert whole.sf(time.isf([0.5, 1e-12])) == pytest.approx([0.5, 1e-12], rel=1e-6, abs=0)
    assert result.jobs.sf([0, 9]) == pytest.approx([0.999, 1 - sum(result.jobs.pmf(range(10)))], rel=1e-10)


def test_two_long_erlang_laws_need_no_qbd():
    result = solved(sj.Erlang(30, 1), sj.Erlang(30, 0.9))
    assert result.jobs.pmf(0) == pytest.approx(0.1)
    assert result.jobs.sf(np.arange(16)).sum() == pytest.approx(result.jobs.mean(), rel=1e-8)
    assert result.jobs.pmf(3) == pytest.approx(result.details["level_probabilities"](3).sum(), rel=1e-8)


def test_a_model_past_the_limit_is_refused_with_its_size():
    model = sj.Queue(sj.MMPP([[-1, 1], [1, -1]], [0.1, 0.9]), sj.Erlang(5000, 1))
    with pytest.raises(sj.NoMethodError, match="10,002 phases"):
        sj.solve(model, method="qbd")


def test_the_error_covers_a_quick_running_service_beside_rational_arrivals():
    arrival = sj.RAP([[-0.764, 1.177], [0.097, -0.622]], [[0.204, -0.617], [-0.224, 0.749]])
    service = sj.RAP([[-301089.3, 8222.2], [380649.3, -466808.5]], [[289300.9, 3566.2], [44506.4, 41652.8]])
    model = sj.Queue(arrival, service, idle_service="running")
    result, precise = (sj.solve(model, method="qbd", arith=arith) for arith in ("double", "real:30"))
    assert result.wait_probability == pytest.approx(float(precise.wait_probability), rel=result.error, abs=0)
