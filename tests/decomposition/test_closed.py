"""Closed and mixed networks against closed forms and exact methods."""

import pytest

import sojourn as sj
from decomposed_networks import BACK, BY_CLASS, FRONT, THINK, line, varied
from sojourn_decomposition import ABOUT


def jobs(result):
    return [result.of(name, c).jobs.mean() for name in result.model.station_names for c in result.model.class_names]


def test_product_form_is_exact():
    pool = {"service": sj.Exponential(mean=1.0), "servers": 2}
    model = line(THINK, {"service": BY_CLASS, "discipline": "ps"}, pool, classes={"high": 5, "low": 3})
    ours, exact = sj.solve(model, method="dec.spectral"), sj.solve(model, method="mva")
    assert jobs(ours) == pytest.approx(jobs(exact), rel=1e-4)
    assert ours.of("s2").jobs.pmf(range(9)) == pytest.approx(exact.of("s2").jobs.pmf(range(9)), rel=1e-3)
    assert ours.of("s2").wait_probability == pytest.approx(exact.of("s2").wait_probability, rel=1e-3)


@pytest.mark.parametrize("method", ABOUT)
def test_a_lone_job_never_waits(method):
    result = sj.solve(line(FRONT, {"service": varied(0.9)}, BACK, classes={"job": 1}), method=method)
    assert jobs(result) == pytest.approx([0.25, 0.45, 0.3], rel=1e-4)
    assert result.waiting_time.mean() < 1e-4


@pytest.mark.parametrize("method", ABOUT)
@pytest.mark.parametrize("population", [40, 3000])
def test_a_smooth_bottleneck_is_full_but_no_more(method, population):
    result = sj.solve(line(FRONT, {"service": sj.Deterministic(1)}, BACK, classes={"job": population}), method=method)
    assert 0.97 < result.of("s1").utilization <= 1 + 1e-5
    assert sum(jobs(result)) == pytest.approx(population, rel=1e-9)


def test_it_is_near_the_whole_chain():
    model = line(FRONT, {"service": varied(0.55, 2)}, BACK, classes={"job": 7})
    ours, exact = sj.solve(model, method="dec.spectral"), sj.solve(model, method="ctmc")
    assert jobs(ours) == pytest.approx(jobs(exact), rel=3 * ours.error)
    assert ours.throughput == pytest.approx(exact.throughput, rel=0.03)


def test_many_chains_are_not_enumerated():
    sharing = {"service": sj.Erlang(2, 0.02), "discipline": "ps"}
    model = line(THINK, sharing, classes={f"c{index}": 12 for index in range(12)})
    alike = sj.solve(line(THINK, sharing, classes={"job": 144}), method="mva")
    assert sj.solve(model, method="dec.spectral").throughput == pytest.approx(alike.throughput, rel=0.01)


def test_open_jobs_meet_a_lone_closed_job():
    sharing = {"service": sj.Exponential(mean=0.5), "discipline": "ps"}
    model = line(THINK, sharing, classes={"open": sj.Poisson(1), "closed": 1})
    assert jobs(sj.solve(model, method="dec.spectral")) == pytest.approx(jobs(sj.solve(model, method="mva")), rel=1e-3)


@pytest.mark.parametrize("method", ["dec.spectral", "mna"])
def test_a_room_that_holds_every_job_changes_nothing(method):
    roomy, free = (line(FRONT, BACK | keys, classes={"job": 4}) for keys in ({"capacity": 4}, {}))
    assert jobs(sj.solve(roomy, method=method)) == jobs(sj.solve(free, method=method))
