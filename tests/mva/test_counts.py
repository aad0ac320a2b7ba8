"""Every count of a mixed network against the product form summed state by state."""

import math
from collections import defaultdict
from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.special import comb

import sojourn as sj
from network_builder import exp, line, path, ring, route

OPEN_CUT, POINTS = 24, np.arange(7)
STATIONS = {
    "one server": {},
    "three servers": {"servers": 3},
    "many servers": {"servers": 6},
    "sharing": {"discipline": "ps", "servers": 2},
    "speeds": {"servers": 2, "speeds": [1, 1.5, 2.5, 2]},
    "delay": {"discipline": "delay"},
    "slowed delay": {"discipline": "delay", "speeds": [1, 1.8]},
}


def mixed(keys, rate=0.1):
    classes = {
        "a": {"entry": "think", "population": 3},
        "b": {"entry": "cpu", "population": 2},
        "again": {},
        "x": {"entry": "cpu", "arrival": sj.Poisson(rate)},
        "y": {"entry": "cpu", "arrival": sj.Poisson(rate / 2)},
    }
    stations = {
        "think": {"discipline": "delay", "service": sj.Uniform(1, 2)},
        "cpu": {"service": exp(1), **keys},
        "disk": {"service": exp(0.5), "servers": 2},
    }
    routes = [*path("a", "think", "cpu"), route("a", "cpu", "think", 0.5), route("a", "cpu", "cpu", 0.5, "again")]
    routes += [route("again", "cpu", "think", 1, "a"), *path("b", "cpu", "disk", "cpu"), *path("x", "cpu", "disk")]
    return sj.Network(classes, stations, routes)


WORK = {"think": {"a": 1.5}, "cpu": {"a": 1, "again": 0.5, "b": 1, "x": 0.1, "y": 0.05}, "disk": {"b": 0.5, "x": 0.05}}
MOST = {"a": 3, "again": 3, "b": 2, "x": OPEN_CUT, "y": OPEN_CUT}


@cache
def states(kind, name):
    """The counts by class at a station, their weights, and how many of them wait."""
    station, work = mixed(STATIONS[kind]).queues[name], WORK[name]
    counts = np.array([c for c in product(*(range(MOST[k] + 1) for k in work)) if sum(c) <= OPEN_CUT])
    factorials = np.array([math.factorial(n) for n in range(OPEN_CUT + 1)], dtype=float)
    paces = np.cumprod([1] + [station.speed(n) for n in range(1, OPEN_CUT + 1)])
    totals = counts.sum(axis=1)
    weights = (factorials / paces)[totals] * (np.array(list(work.values())) ** counts / factorials[counts]).prod(axis=1)
    return dict(zip(work, counts.T, strict=True)), weights, np.maximum(totals - station.servers, 0) * station.makes_wait


def summed(kind, metric, marked):
    network, values = {(0, 0): np.ones(1)}, np.arange(OPEN_CUT + 1)
    for name in WORK:
        counts, weights, waiting = states(kind, name)
        total = sum(counts.values())[:, None]
        own = sum(count * marked(name, job_class) for job_class, count in counts.items())[:, None]
        drawn = waiting[:, None] if metric == "queued" else total
        chances = comb(own, values) * comb(total - own, drawn - values) / comb(total, drawn) * weights[:, None]
        first, second, joined = counts.get("a", 0) + counts.get("again", 0), counts.get("b", 0), defaultdict(float)
        for i, j in product(range(4), range(3)):
            series = chances[(first == i) & (second == j)].sum(axis=0)
            for (k, m), other in network.items():
                joined[i + k, j + m] = joined[i + k, j + m] + np.convolve(series, other)
        network = joined
    return network[3, 2] / network[3, 2].sum()


@pytest.mark.parametrize("metric", ["jobs", "queued"])
@pytest.mark.parametrize("kind", STATIONS)
def test_counts_match_the_sum_over_states(kind, metric):
    result = sj.solve(mixed(STATIONS[kind]), method="mva")
    places = [("cpu", c) for c in (None, "a", "again", "b", "x")] + [("disk", None), ("think", "a")]
    for station, job_class in [*places, (None, None), (None, "x"), (None, "y"), (None, "a")]:
        classes = ("a", "again") if (station, job_class) == (None, "a") else (job_class,)
        want = summed(kind, metric, lambda s, c: station in (None, s) and (job_class is None or c in classes))  # noqa: B023
        got, values = getattr(result.of(station, job_class), metric), np.arange(len(want))
        assert got.mean() == pytest.approx(want @ values, rel=1e-8)
        if kind == "speeds" and metric == "queued" and job_class in ("a", "again", "b") and not got.exact:
            continue
        assert got.exact
        assert got.moment(2) == pytest.approx(want @ values**2, rel=1e-8)
        assert got.pmf(POINTS) == pytest.approx(want[POINTS], rel=1e-6, abs=1e-16)
        assert got.sf(3) == pytest.approx(want[4:].sum(), rel=1e-6, abs=1e-16)


@pytest.mark.parametrize("kind", STATIONS)
def test_double_is_within_its_error_of_the_fractions(kind):
    model = mixed(STATIONS[kind], rate=0.6666 if kind == "one server" else 0.5)
    fast, fine, exact = (sj.solve(model, method="mva", arith=arith) for arith in ("double", "real:40", "exact"))
    for place in [("cpu", "again"), ("cpu", None), ("disk", "x"), (None, "x")]:
        want = exact.of(*place).jobs.mean()
        assert abs(Fraction(fast.of(*place).jobs.mean()) / want - 1) <= fast.error
        assert abs(Fraction(fine.of(*place).jobs.mean()) / want - 1) < 1e-40
    assert abs(Fraction(fine.of("cpu", "x").jobs.var()) / exact.of("cpu", "x").jobs.var() - 1) < 1e-39


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_thousands_of_jobs_keep_their_digits(unit):
    model = ring(
        3000,
        think={"discipline": "delay", "service": exp(1500 * unit)},
        pool={"servers": 900, "service": exp(890 * unit)},
        disk={"service": exp(unit)},
        tiny={"service": exp(1e-9 * unit)},
    )
    fast = sj.solve(model, method="mva")
    means = [fast.of(name).jobs.mean() for name in model.station_names]
    assert sum(means) == pytest.approx(3000, rel=1e-12)
    assert means[0] == pytest.approx(fast.throughput * 1500 * unit, rel=1e-12)
    assert means[2] == pytest.approx(fast.of("disk").jobs.sf(np.arange(3000)).sum(), rel=1e-10)
    assert means[3] == pytest.approx(1e-9 * fast.throughput * unit, rel=1e-8)


def test_a_balanced_ring_spreads_its_jobs_evenly():
    result = sj.solve(ring(100_000, **{name: {"service": exp(2)} for name in "abc"}), method="mva")
    assert result.throughput == pytest.approx(100_000 / 100_002 / 2, rel=1e-10)
    assert result.of("b").jobs.pmf(100_000) == pytest.approx(1 / math.comb(100_002, 2), rel=1e-8)


def test_two_large_chains_fill_their_populations():
    classes = {"a": {"entry": "think", "population": 900}, "b": {"entry": "cpu", "population": 40}}
    stations = {
        "think": {"discipline": "delay", "service": exp(1000)},
        "cpu": {"discipline": "ps", "service": {"a": exp(1), "b": exp(1e-6)}},
        "disk": {"servers": 4, "service": exp(1e3)},
    }
    model = sj.Network(classes, stations, path("a", "think", "cpu", "think") + path("b", "cpu", "disk", "cpu"))
    result = sj.solve(model, method="mva")
    for name, population in (("a", 900), ("b", 40)):
        assert sum(result.of(s, name).jobs.mean() for s in stations) == pytest.approx(population, rel=1e-12)


def test_the_total_of_a_heavy_tandem_is_negative_binomial():
    result = sj.solve(line(sj.Poisson(0.9999), a={"service": exp(1)}, b={"service": exp(1)}), method="mva")
    n = 300_000
    assert result.jobs.sf(n) == pytest.approx(0.9999 ** (n + 1) * (1 + (n + 1) * 1e-4), rel=1e-6)


def test_a_station_without_product_form_is_named():
    (verdict,) = sj.methods(mixed({"service": sj.Erlang(2, 1)}), method="mva")
    assert not verdict.applicable
    assert "'cpu'" in verdict.reason


def test_any_law_is_taken_where_nobody_can_wait():
    model = ring(2, a={"servers": 2, "service": sj.Deterministic(3)}, b={"service": exp(1)})
    assert sj.solve(model, method="mva", arith="exact").throughput == Fraction(8, 17)
