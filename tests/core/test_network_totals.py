"""Totals along routes, from readings that are given by hand."""

import numpy as np
import pytest

import sojourn as sj
from network_builder import exp, path, route
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.shapes import count_like, time_like
from sojourn.result import read
from sojourn.result.network import NetworkMetrics


def totals(routes, entry, **losses):
    stations = {name: {"service": exp(1)} for name in "abc"}
    stations |= {"fork": {"kind": "fork", "join": "join"}, "join": {"kind": "join"}}
    model = sj.Network({"job": {"entry": entry, "arrival": sj.Poisson(0.1)}}, stations, routes)

    def at(station, _):
        count = count_like(0.1, 0.11, DOUBLE)
        return {"throughput": 0.1, "sojourn_time": exp(1).variable(), "jobs": count} | {
            "loss_probability": losses.get(station, 0)
        }

    return NetworkMetrics(model, DOUBLE, at)(None, None)


def test_a_geometric_number_of_exponential_visits_is_exponential():
    time = read(totals([route("job", "a", "a", 0.75)], "a"), "sojourn_time")
    assert time.approximation
    assert time.sf(np.array([1.0, 80.0])) == pytest.approx(np.exp([-0.25, -20]))
    assert time.moment(3) == pytest.approx(6 * 4**3)


def test_lost_jobs_are_left_out_of_times():
    readings = totals([route("job", "a", "b", 0.5)], "a", b=0.5)
    assert read(readings, "loss_probability") == pytest.approx(0.25)
    assert read(readings, "throughput") == pytest.approx(0.075)
    assert read(readings, "sojourn_time").moment(1) == pytest.approx(4 / 3)


def test_a_fork_takes_its_longest_task_and_counts_one_job():
    readings = totals(path("job", "fork", "a", "join", "c") + path("job", "fork", "b", "join"), "fork")
    assert read(readings, "sojourn_time").moment(1) == pytest.approx(2.5)
    assert read(readings, "sojourn_time").variance() == pytest.approx(2.25)
    assert read(readings, "jobs").moment(1) == pytest.approx(0.25)


@pytest.mark.parametrize(("variance", "most"), [(0.3, np.inf), (2, np.inf), (40, np.inf), (1, 10), (9, 10)])
def test_a_fitted_count_has_its_moments(variance, most):
    count = count_like(3.4, variance, DOUBLE, first=1, most=most)
    assert (count.moment(1), count.variance()) == pytest.approx((3.4, variance))


def test_a_fitted_time_has_its_moments_and_atom():
    time = time_like([1, 5, 60], DOUBLE, at_zero=0.3)
    assert [time.moment(k) for k in (1, 2, 3)] == pytest.approx([1, 5, 60])
    assert time.sf(np.zeros(1)) == pytest.approx(0.7)
