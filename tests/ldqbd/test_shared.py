"""Sharing with phases on polynomials, against every multiset, closed forms and other methods."""

import numpy as np
import pytest

import sojourn as sj
from random_models import batched, marked, markovian, phase_type
from sojourn_ldqbd import projector

MIXED = sj.Hyperexponential([0.8, 0.2], [1.6, 0.4])
RNG = np.random.default_rng(5)
BY_NAME = {
    "bursts": sj.Queue(markovian(RNG, 2, 0.55), MIXED, discipline="ps"),
    "batches": sj.Queue(batched(RNG, 1, 3, 1.1), sj.Erlang(2, 1), servers=2, discipline="ps"),
    "speeds": sj.Queue(sj.Erlang(2, 0.6), phase_type(RNG, 2), speeds=[0.5, 3, 2], discipline="delay"),
    "needless phase": sj.Queue(markovian(RNG, 2, 0.6), sj.Hyperexponential([0.5, 0.5], [1, 1]), discipline="ps"),
    "classes": sj.Queue(marked(RNG, 2, ["a", "b"], 0.6), MIXED, discipline="ps"),
}


def readings(queue):
    result = sj.solve(queue, method="ldqbd")
    jobs, time = result.jobs, result.of(job_class=queue.class_names[0]).sojourn_time
    return [jobs.mean(), jobs.var(), time.mean(), time.var()], [*jobs.sf([0, 40]), *time.ppf([0.01, 0.99]), time.sf(30)]


@pytest.mark.parametrize("name", BY_NAME)
def test_polynomials_match_every_multiset(name, monkeypatch):
    monkeypatch.setattr("sojourn_ldqbd.shared_time._WORTH", 2)
    moments, values = readings(BY_NAME[name])
    monkeypatch.setattr(projector, "_DEGREES", ())
    whole_moments, whole_values = readings(BY_NAME[name])
    assert moments != whole_moments
    assert moments == pytest.approx(whole_moments, rel=1e-8)
    assert values == pytest.approx(whole_values, rel=1e-6)


@pytest.mark.parametrize(("law", "load"), [(MIXED, 0.88), (sj.Erlang(3, 1), 0.25)])
def test_a_disguised_poisson_stream_is_insensitive(law, load):
    result = sj.solve(sj.Queue(sj.MMPP([[-1, 1], [1, -1]], [load, load]), law, discipline="ps"), method="ldqbd")
    assert result.jobs.mean() == pytest.approx(load / (1 - load), rel=max(result.error, 1e-12))
    assert result.jobs.sf([0, 25]) == pytest.approx(load ** np.array([1, 26]), rel=1e-7)


def test_the_sojourn_under_poisson_arrivals_matches_m1ps():
    queue = sj.Queue(sj.Poisson(0.9), MIXED, discipline="ps")
    followed, expected = (sj.solve(queue, method=method).sojourn_time for method in ("ldqbd", "m1ps"))
    assert followed.var() == pytest.approx(expected.var(), rel=1e-8)
    assert followed.sf([0.01, 10, 300]) == pytest.approx(expected.sf([0.01, 10, 300]), rel=1e-6)


def test_long_bursts_are_solved_by_default():
    """They spread over a thousand levels, where the multisets would need many gigabytes."""
    queue = sj.Queue(sj.MMPP([[-0.014, 0.014], [0.042, -0.042]], [0.35, 1.75]), sj.Erlang(2, 1), discipline="ps")
    result, simulated = sj.solve(queue), sj.solve(queue, method="simulate", tol=0.02)
    assert result.exact
    assert result.jobs.cdf(0) == pytest.approx(0.3, rel=1e-8)
    assert result.jobs.mean() == pytest.approx(simulated.jobs.mean(), rel=0.04)


def test_where_no_two_degrees_agree_the_multisets_answer(monkeypatch):
    expected = readings(BY_NAME["bursts"])[0]
    monkeypatch.setattr(projector.Projector, "degrees", lambda *_: [1, 2])
    assert readings(BY_NAME["bursts"])[0] == pytest.approx(expected, rel=1e-8)


def test_level_probabilities_are_by_multiset():
    result = sj.solve(BY_NAME["bursts"])
    levels = result.details["level_probabilities"]
    assert [len(level) for level in levels] == [2 * (n + 1) for n in range(result.details["last_level"] + 1)]
    assert levels[50].sum() == pytest.approx(result.jobs.pmf(50), rel=1e-6)


def test_a_stiff_law_is_followed_by_its_multisets():
    """On polynomials this tail is noisy in the fifth digit, and two degrees agree by chance."""
    load = 0.7403101107035167
    plain = sj.Queue(sj.Poisson(load), sj.Exponential(1), discipline="ps")
    stiff = plain.replace(service=sj.Coxian([1.0000000008305567, 722406984.7354851], [0.6]))
    tail = sj.solve(stiff, method="ldqbd").sojourn_time.sf(10)
    assert tail == pytest.approx(sj.solve(plain).sojourn_time.sf(10), rel=1e-7)
