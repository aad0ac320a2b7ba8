"""Times at stations and along routes, against closed forms and chains built by hand."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.linalg import expm

import sojourn as sj
from network_builder import exp, line, path, ring, route

POINTS = np.array([0, 0.3, 2, 9, 40])


def test_a_tandem_is_a_sum_of_exponentials():
    wire = {"discipline": "delay", "service": sj.Deterministic(2)}
    time = sj.solve(line(sj.Poisson(1), a={"service": exp(0.5)}, wire=wire, b={"service": exp(0.25)})).sojourn_time
    assert time.exact
    assert time.sf(2 + POINTS) == pytest.approx((3 * np.exp(-POINTS) - np.exp(-3 * POINTS)) / 2, rel=1e-9)
    assert time.cdf(1.9) == 0


def test_overtaking_is_labelled():
    queue = {"service": exp(0.5)}
    model = line(sj.Poisson(1), a=queue, b=queue | {"servers": 2}, c=queue)
    result = sj.solve(model, method="mva")
    assert not result.sojourn_time.exact
    assert not result.waiting_time.exact
    assert result.sojourn_time.mean() == pytest.approx(2 + 8 / 15)
    with pytest.warns(sj.errors.ApproximationWarning):
        result.sojourn_time.ppf(0.99)
    with pytest.raises(sj.NoMethodError):
        _ = result.wait_probability
    feedback = sj.Network(model.classes, {"a": queue}, [route("job", "a", "a", 0.25)])
    assert not sj.solve(feedback, method="mva").sojourn_time.exact


@pytest.mark.parametrize(("population", "servers"), [(6, 1), (6, 2), (400, 1), (400, 3)])
def test_an_arrival_finds_the_network_without_itself(population, servers):
    def repair(size):
        think = {"discipline": "delay", "service": exp(population / servers / 1.2)}
        return sj.solve(ring(size, think=think, cpu={"servers": servers, "service": exp(1)}), method="mva").of("cpu")

    found, cpu = repair(population - 1).jobs.pmf(np.arange(population)), repair(population)
    ahead = np.arange(1, population - servers + 1)

    def waits(x):
        return found[servers:] @ stats.poisson.cdf(ahead - 1, servers * x)

    x = 1.5 * cpu.sojourn_time.mean()
    assert cpu.wait_probability == pytest.approx(found[servers:].sum())
    assert cpu.waiting_time.sf(x) == pytest.approx(waits(x), rel=1e-9)
    stays = math.exp(-x) + integrate.quad(lambda y: waits(x - y) * math.exp(-y), 0, x, epsabs=0)[0]
    assert cpu.sojourn_time.sf(x) == pytest.approx(stays, rel=1e-7)
    assert cpu.sojourn_time.cdf(x) == pytest.approx(1 - stays, rel=1e-7)


def test_a_mixed_wait_is_a_stage_for_each_job_found():
    classes = {"x": {"entry": "cpu", "arrival": sj.Poisson(1.2)}, "a": {"entry": "think", "population": 4}}
    stations = {"think": {"discipline": "delay", "service": exp(3)}, "cpu": {"servers": 2, "service": exp(1)}}
    result = sj.solve(sj.Network(classes, stations, path("a", "think", "cpu", "think")), method="mva")
    found = result.of("cpu").jobs.pmf(np.arange(2, 400))
    want = [found @ stats.poisson.cdf(np.arange(398), 2 * x) for x in POINTS]
    assert result.of("cpu", "x").waiting_time.sf(POINTS) == pytest.approx(want, rel=1e-9)
    assert result.of(job_class="a").sojourn_time.exact


def test_a_cycle_matches_the_chain_of_a_tagged_job():
    """Two jobs go round think, a and b. A state is the place of the tagged job, of the other, and who is ahead."""
    rates = [0.7, 1.0, 1.6]
    states = [(mine, other, ahead) for mine in range(3) for other in range(3) for ahead in (False, True)]
    chain = np.zeros((18, 18))
    for row, (mine, other, ahead) in enumerate(states):
        is_shared = mine == other != 0
        if not is_shared or ahead:
            chain[row, row] -= rates[mine]
            if mine < 2:
                chain[row, states.index((mine + 1, other, False))] += rates[mine]
        if not is_shared or not ahead:
            chain[row, row] -= rates[other]
            chain[row, states.index((mine, (other + 1) % 3, True))] += rates[other]
    start = np.array([(mine == 0 and ahead) / rates[other] for mine, other, ahead in states])
    want = [start @ expm(chain * x).sum(axis=1) / start.sum() for x in POINTS]
    think = {"discipline": "delay", "service": sj.Exponential(rate=0.7)}
    model = ring(2, think=think, a={"service": exp(1)}, b={"service": sj.Exponential(rate=1.6)})
    time = sj.solve(model, method="mva").sojourn_time
    assert time.exact
    assert time.sf(POINTS) == pytest.approx(want, rel=1e-9)


def test_sharing_has_its_known_second_moment_under_a_label():
    model = line(sj.Poisson(0.6), a={"discipline": "ps", "service": exp(1)}, b={"service": exp(1)})
    time = sj.solve(model, method="mva").of("a").sojourn_time
    with pytest.warns(sj.errors.ApproximationWarning):
        assert time.moment(2) == pytest.approx(4 / 0.4**2 / 1.4)


def test_speeds_give_a_labelled_shape_with_the_exact_mean_and_atom():
    model = ring(5, a={"speeds": [1, 2], "service": exp(1)}, b={"service": exp(1)})
    station = sj.solve(model, method="mva").of("a")
    assert station.waiting_time.mean() * station.throughput == pytest.approx(station.queued.mean())
    with pytest.warns(sj.errors.ApproximationWarning):
        assert station.waiting_time.sf(0) == pytest.approx(station.wait_probability)


def test_origins_of_one_chain_share_its_cycles():
    classes = {"a": {"entry": "p", "population": 1}, "b": {"entry": "q", "population": 3}}
    routes = [route("a", "p", "q", 1, "b"), route("b", "q", "p", 1, "a")]
    model = sj.Network(classes, {"p": {"service": exp(1)}, "q": {"service": exp(1)}}, routes)
    result = sj.solve(model, method="mva")
    assert result.of(job_class="b").throughput == pytest.approx(0.6)
    assert result.of(job_class="b").sojourn_time.mean() == pytest.approx(5)
    assert result.utilization == pytest.approx(0.8)
