"""Batch queues against a brute-force chain, closed forms and higher precision."""

from decimal import Decimal

import numpy as np
import pytest

import sojourn as sj
from batch_oracle import Oracle
from random_models import at_rate, batched, marked_blocks, markovian, phase_type


def solve(model, **keywords):
    return sj.solve(model, method="bmap", **keywords)


def random_queue(seed, arrival_batch, service_batch, load, order=2, idle="frozen"):
    rng = np.random.default_rng(seed)
    return sj.Queue(batched(rng, order, arrival_batch, load), batched(rng, order, service_batch), idle_service=idle)


def assert_matches(metrics, oracle, points, job_class=None):
    for x in points:
        assert metrics.waiting_time.sf(x) == pytest.approx(oracle.tail(x, 1, job_class), rel=1e-7)
        assert metrics.sojourn_time.sf(x) == pytest.approx(oracle.tail(x, 0, job_class), rel=1e-7)
    assert metrics.wait_probability == pytest.approx(oracle.tail(0, 1, job_class), rel=1e-8)


@pytest.mark.parametrize("idle", ["frozen", "running"])
@pytest.mark.parametrize(("up", "down"), [(1, 1), (3, 1), (1, 3), (3, 2), (2, 4), (12, 1), (1, 12)])
def test_brute_force(up, down, idle):
    model = random_queue(up + down, up, down, 0.35 if up < 10 else 0.01, idle=idle)
    result, oracle = solve(model), Oracle(model, 900)
    masses, n = oracle.levels.sum(axis=1), np.arange(901)
    assert result.jobs.pmf(n[:30]) == pytest.approx(masses[:30], rel=1e-7, abs=1e-14)
    assert result.jobs.moment(2) == pytest.approx(masses @ n**2, rel=1e-7)
    assert result.queued.cdf(3) == pytest.approx(masses[:5].sum(), rel=1e-9)
    assert result.utilization == pytest.approx(1 - masses[0], rel=1e-9)
    assert result.details["level"](5) == pytest.approx(oracle.levels[5], rel=1e-8)
    assert result.details["pi_rest"] == pytest.approx(oracle.levels[2:].sum(axis=0), rel=1e-8)
    assert result.details["residual"] < 1e-13
    assert_matches(result, oracle, [0.5, 6.0])


@pytest.mark.parametrize("longest", [2, 52])
@pytest.mark.parametrize("has_law", [True, False])
def test_classes(longest, has_law):
    rng = np.random.default_rng(5)
    d0, marks = marked_blocks(rng, 2, longest + 1)
    arrival = at_rate(sj.MMAP(d0, {"single": marks[0], "bulk": marks[1:]}), 0.05)
    model = sj.Queue(arrival, phase_type(rng, 2) if has_law else markovian(rng, 2))
    result, oracle = solve(model), Oracle(model, 40 * longest + 300)
    parts = [result.of(job_class=name) for name in ("single", "bulk")]
    for index, part in enumerate(parts):
        assert_matches(part, oracle, [2.0], index)
    assert sum(part.jobs.mean() for part in parts) == pytest.approx(result.jobs.mean(), rel=1e-10)
    assert sum(part.utilization for part in parts) == pytest.approx(result.utilization, rel=1e-10)


def poisson_batches(sizes, load):
    """Batches with these probabilities by size, for a server of rate 1."""
    rate = load / (sizes @ np.arange(1, len(sizes) + 1))
    return sj.BMAP([[-rate]], (rate * sizes)[:, None, None])


@pytest.mark.parametrize("load", [0.2, 0.9999])
def test_long_batches_have_the_closed_form(load):
    sizes, k = np.full(400, 1 / 400), np.arange(1, 401)
    result = solve(sj.Queue(poisson_batches(sizes, load), sj.Exponential(rate=1)))
    mean = load * (1 + (sizes @ k**2) / (sizes @ k)) / (2 * (1 - load))
    assert result.jobs.mean() == pytest.approx(mean, rel=1e-9)
    assert result.jobs.pmf(0) == pytest.approx(1 - load, rel=1e-9)
    far = result.jobs.isf(1e-12)
    assert result.jobs.sf(far) <= 1e-12 < result.jobs.sf(far - 1)
    assert result.jobs.pmf(far + 1) / result.jobs.pmf(far) == pytest.approx(result.details["decay_rate"], rel=1e-6)
    # A job that takes place n leaves after n exponential services, and places are spread as the jobs present.
    assert result.sojourn_time.moment(2) == pytest.approx((result.jobs.moment(2) + mean) / load, rel=1e-9)
    assert result.sojourn_time.sf(result.sojourn_time.isf(1e-12)) == pytest.approx(1e-12, rel=1e-6)


def test_fixed_batch_service_has_one_root():
    size, load = 300, 0.999
    service = sj.BMAP([[-1]], [[[0]]] * (size - 1) + [[[1]]])
    result = solve(sj.Queue(sj.Poisson(load * size), service))
    root = result.details["R"][0, 0]
    assert (root ** np.arange(1, size + 1)).sum() == pytest.approx(load * size, rel=1e-12)
    assert result.jobs.sf(10**6) == pytest.approx(root ** (10**6 + 1), rel=1e-8)
    assert result.sojourn_time.sf(50) == pytest.approx(np.exp(-50 * load * size * (1 - root) / root), rel=1e-8)


def test_quantiles_are_the_least_levels():
    jobs = solve(random_queue(2, 5, 1, 0.97)).jobs
    for q in (np.linspace(0.0001, 0.9999, 500), np.array([0.3, 0.99])):
        found = jobs.ppf(q)
        assert (jobs.cdf(found) >= q).all()
        assert (jobs.cdf(found - 1) < q).all()


def stiff_queue(seed, up, down, load, slowness):
    rng = np.random.default_rng(seed)
    pace = np.exp(rng.normal(size=2))
    batches = [np.diag(pace * rng.random(2)) for _ in range(up)]
    switches = slowness * rng.random((2, 2)) * (1 - np.eye(2))
    arrival = sj.BMAP(switches - np.diag((switches + sum(batches)).sum(axis=1)), batches)
    return sj.Queue(at_rate(arrival, load), batched(rng, 2, down))


@pytest.mark.parametrize(("up", "down"), [(2, 1), (10, 1), (1, 10), (2, 2)])
@pytest.mark.parametrize(("load", "slowness"), [(0.01, 1), (0.9999, 1), (0.9, 1e-4), (0.3, 1e-9)])
def test_error_is_a_bound(up, down, load, slowness):
    model = stiff_queue(up, up, down, load, slowness)
    rough, fine = solve(model, tol=1e-2), solve(model, arith="real:30")
    for read in (lambda r: r.jobs.moment(3), lambda r: r.jobs.pmf(0), lambda r: r.waiting_time.moment(2)):
        assert abs(Decimal(read(rough)) / read(fine) - 1) <= rough.error


def test_digits_are_delivered():
    arrival = sj.BMAP([["-1/3"]], [[["1/6"]], [["1/6"]]])
    result = solve(sj.Queue(arrival, sj.Exponential(rate=1)), arith="real:50")
    assert str(result.jobs.mean()).startswith("1." + "3" * 49)
    assert str(result.waiting_time.mean()).startswith("1." + "6" * 49)


def test_processes_in_lockstep_are_mixed():
    """Both processes alternate, so the parity of their phases never changes and the start decides it."""
    arrival = sj.MAP([[-1, 0], [0, -0.25]], [[0, 1], [0.25, 0]])
    service = sj.MAP([[-4, 0], [0, -1]], [[0, 4], [1, 0]])
    result = solve(sj.Queue(arrival, service))
    assert result.utilization == pytest.approx(0.25, rel=1e-12)
    assert result.jobs.pmf(np.arange(100)).sum() == pytest.approx(1, rel=1e-12)


TEXTBOOK = sj.Queue(
    sj.BMAP([[-2, 0.5], ["1/3", -3]], [[[0.25, 0.5], ["1/3", 1]], [[0.25, 0.5], [1, "1/3"]]]), sj.Exponential(rate=11)
)


@pytest.mark.parametrize("q", [None, 14, 20])
def test_textbook_intermediates(q):
    result = sj.solve(TEXTBOOK, settings={"q": q} if q else {})
    found = result.details
    g, (b1, b2) = found["G"], found["Bk"]
    assert result.method == "bmap"
    assert found["uniformization"] == (q or 14)
    assert found["A0"] + found["A1"] + b1 + b2 == pytest.approx(found["A"])
    assert found["A0"] + (found["A1"] + (b1 + b2 @ g) @ g) @ g == pytest.approx(g, rel=1e-14)
    assert found["alpha"] @ found["A"] == pytest.approx(found["theta"])
    assert found["pi0"] @ found["B0"] + found["pi1"] @ found["A0"] == pytest.approx(found["pi0"])
    assert found["pi0"] + found["pi1"] + found["pi_rest"] == pytest.approx(found["theta"])
    assert found["drift"] == pytest.approx((found["arrival_rate"] - 11) / (q or 14))
    assert found["load"] == pytest.approx(1 - found["pi0"].sum())
    assert found["decay_rate"] == pytest.approx(result.jobs.pmf(301) / result.jobs.pmf(300), rel=1e-12)


@pytest.mark.parametrize("q", [13.999, 0, "fast"])
def test_a_bad_q_is_refused(q):
    with pytest.raises(sj.ModelError, match=r"settings\.q"):
        sj.solve(TEXTBOOK, settings={"q": q})


def test_a_huge_model_is_refused_with_its_size():
    model = sj.Queue(sj.Erlang(phases=2000, mean=2), sj.Erlang(phases=2000, mean=1))
    with pytest.raises(sj.NoMethodError, match="4,000,000 phases"):
        solve(model)


@pytest.mark.parametrize(("up", "down", "idle"), [(3, 1, "frozen"), (1, 3, "running"), (2, 3, "frozen")])
def test_the_simulator_agrees(up, down, idle):
    model = random_queue(7, up, down, 0.3, idle=idle)
    result, seen = solve(model), sj.solve(model, method="simulate", tol=0.02)
    for name in ("jobs", "queued", "waiting_time", "sojourn_time"):
        assert getattr(result, name).mean() == pytest.approx(getattr(seen, name).mean(), rel=3 * seen.error)
    assert result.wait_probability == pytest.approx(seen.wait_probability, abs=0.01)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(("up", "down"), [(2, 2), (110, 1), (1, 20)])
def test_the_time_unit_changes_nothing(up, down, unit):
    model = random_queue(8, up, down, 0.8)
    scaled = solve(sj.Queue(model.arrival.scaled(unit), model.service.scaled(unit)))
    assert scaled.waiting_time.isf(1e-9) == pytest.approx(solve(model).waiting_time.isf(1e-9) * unit, rel=1e-7)


@pytest.mark.parametrize("switching", [1, 1e-3])
def test_far_levels_of_many_phases_follow_the_powers_of_r(switching):
    rng = np.random.default_rng(5)
    moves = switching * rng.random((6, 6)) * (1 - np.eye(6))
    arrival = at_rate(sj.MMPP(moves - np.diag(moves.sum(axis=1)), 1 + rng.random(6)), 0.98)
    result = sj.solve(sj.Queue(arrival, markovian(rng, 5)), method="bmap")
    levels, r = np.array([1, 40, 300, 301, 900, 5000]), result.details["R"]
    expected = [(result.details["pi1"] @ np.linalg.matrix_power(r, level - 1)).sum() for level in levels]
    assert result.jobs.pmf(levels) == pytest.approx(expected, rel=1e-9, abs=0)
    assert result.jobs.pmf(np.arange(1000))[levels[:-1]] == pytest.approx(expected[:-1], rel=1e-9, abs=0)
