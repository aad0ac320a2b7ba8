"""M/M/c with priorities against the general chain, the one-server method, higher precision and the simulator."""

from fractions import Fraction

import numpy as np
import pytest

import sojourn as sj
from simulated import assert_agrees
from sojourn.result.solution import COUNTS, METRICS, NUMBERS

DISCIPLINES = pytest.mark.parametrize("discipline", ["priority", "preemptive"])


def centre(servers, loads, discipline="priority", mean=2):
    """The classes are written lowest first."""
    names = "abc"[: len(loads)]
    arrival = {name: sj.Poisson(load * servers / mean) for name, load in zip(names[::-1], loads[::-1], strict=True)}
    return sj.Queue(arrival, sj.Exponential(mean=mean), servers=servers, discipline=discipline, priorities=list(names))


def has_shape(discipline, job_class, metric):
    if metric in ("waiting_time", "sojourn_time") or (job_class is None and metric in COUNTS):
        return True
    return metric != "jobs" if discipline == "priority" else job_class == "a"


def readings(result):
    model = result.model
    for job_class in (None, *model.class_names):
        for metric in METRICS:
            if metric != "served_waiting_time":
                shape = metric not in NUMBERS and has_shape(model.discipline, job_class, metric)
                yield job_class, metric, getattr(result.of(job_class=job_class), metric), shape


@DISCIPLINES
def test_against_the_general_chain(discipline):
    model = centre(2, [0.1, 0.15], discipline)
    ours, chain = sj.solve(model), sj.solve(model, method="ctmc")
    assert ours.method == "priority"
    for job_class, metric, value, shape in readings(ours):
        other = getattr(chain.of(job_class=job_class), metric)
        if metric in NUMBERS:
            assert value == pytest.approx(other, rel=1e-7)
            continue
        assert value.mean() == pytest.approx(other.mean(), rel=1e-7)
        if shape:
            assert value.moment(3) == pytest.approx(other.moment(3), rel=1e-6)
            assert value.sf([0, 1, 2, 5]) == pytest.approx(other.sf([0, 1, 2, 5]), rel=1e-6)


@pytest.mark.parametrize("servers", [2, 100, 100_000])
def test_those_who_wait_see_one_fast_server(servers):
    loads = [0.5, 0.3, 0.199]
    many, one = sj.solve(centre(servers, loads)), sj.solve(centre(1, loads, mean=2 / servers))
    plain = sj.solve(sj.Queue(sj.Poisson(0.999 * servers / 2), sj.Exponential(mean=2), servers=servers))
    assert many.wait_probability == pytest.approx(plain.wait_probability, rel=1e-9)
    assert many.jobs.var() == pytest.approx(plain.jobs.var(), rel=1e-9)
    share = many.wait_probability / 0.999
    for name in "abc":
        for metric in ("waiting_time", "queued"):
            ours, theirs = (getattr(result.of(job_class=name), metric) for result in (many, one))
            points = theirs.isf([0.5, 1e-3, 1e-12])
            assert ours.sf(points) == pytest.approx(share * theirs.sf(points), rel=1e-6, abs=0)
            assert ours.moment(4) == pytest.approx(share * theirs.moment(4), rel=1e-8, abs=0)


@DISCIPLINES
@pytest.mark.parametrize(("servers", "loads"), [(2, [1e-6, 0.9999]), (50, [0.9, 1e-5]), (3000, [0.97, 0.02])])
def test_error_bounds_the_truth(discipline, servers, loads):
    model = centre(servers, loads, discipline)
    rough, fine = sj.solve(model), sj.solve(model, arith="real:40")
    for job_class, metric, value, _ in readings(rough):
        if metric not in NUMBERS:
            truth = getattr(fine.of(job_class=job_class), metric).mean()
            assert value.mean() == pytest.approx(float(truth), rel=rough.error, abs=0)
    ours, truth = (result.of(job_class="b").waiting_time for result in (rough, fine))
    point = ours.isf(1e-12)
    assert float(truth.sf(point)) == pytest.approx(1e-12, rel=1e-6, abs=0)


def test_rational_means():
    loads = [Fraction(1, 4), Fraction(1, 4)]
    assert sj.solve(centre(2, loads), arith="exact").of(job_class="b").waiting_time.mean() == Fraction(8, 9)
    cut = sj.solve(centre(2, loads, "preemptive"), arith="exact").of(job_class="b")
    assert cut.jobs.mean() == Fraction(4, 3) - Fraction(8, 15)


@DISCIPLINES
def test_so_many_servers_that_nobody_waits(discipline):
    result = sj.solve(centre(100_000, [0.2, 0.3], discipline)).of(job_class="a")
    assert result.waiting_time.ppf(0.99) == result.queued.ppf(0.99) == 0
    assert result.sojourn_time.sf([1, 40]) == pytest.approx(np.exp([-0.5, -20]), rel=1e-7, abs=0)


@DISCIPLINES
def test_against_the_simulator(discipline):
    assert_agrees(sj.solve(centre(20, [0.4, 0.25, 0.2], discipline)), shapes=False)


@DISCIPLINES
def test_other_laws_are_left_to_other_methods(discipline):
    laws = {"a": sj.Exponential(mean=1), "b": sj.Exponential(mean=2)}
    for service in (laws, sj.Erlang(2, 1)):
        with pytest.raises(sj.NoMethodError, match="one exponential service"):
            sj.solve(centre(3, [0.2, 0.2], discipline).replace(service=service), method="priority")
