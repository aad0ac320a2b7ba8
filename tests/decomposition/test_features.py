"""Every station feature inside a network: agreement with simulation, and the laws that any answer obeys."""

from itertools import cycle, repeat

import numpy as np
import pytest

import sojourn as sj
from decomposed_networks import BACK, FRONT, NETWORKS, line, station_jobs
from sojourn.numerics.distributions import CountMoments
from sojourn.numerics.settle import settle
from sojourn_decomposition import ABOUT

NAMED = ("mna", "dec.mmap", "dec.source", "dec.poisson", "dec.source.mmap")


@pytest.mark.parametrize("name", NETWORKS)
def test_the_stated_error_holds_against_simulation(name):
    result = sj.solve(NETWORKS[name], method="dec.spectral")
    simulated = sj.solve(NETWORKS[name], method="simulate", settings={"jobs": 400_000})
    assert abs(station_jobs(result) / station_jobs(simulated) - 1).mean() < 2 * result.error + simulated.error / 2
    assert result.throughput == pytest.approx(simulated.throughput, rel=result.error)
    if not result.model.closed_classes:  # a closed job's visits are far from independent
        assert result.sojourn_time.ppf(0.9) == pytest.approx(simulated.sojourn_time.ppf(0.9), rel=0.25)


@pytest.mark.parametrize(("name", "method"), [*zip(NETWORKS, repeat("dec.spectral")), *zip(NETWORKS, cycle(NAMED))])
def test_littles_law_and_the_populations_hold(name, method):
    model = NETWORKS[name]
    result = sj.solve(model, method=method)
    for station in model.station_names:
        for job_class in model.routing.visitors[station]:
            at = result.of(station, job_class)
            admitted = at.throughput * (1 - at.loss_probability) / (1 - at.loss_probability - at.abandon_probability)
            assert at.jobs.mean() == pytest.approx(admitted * at.sojourn_time.mean(), rel=1e-8)
    for job_class in model.closed_classes:
        origin = result.of(job_class=job_class)
        assert origin.throughput * origin.sojourn_time.mean() == pytest.approx(
            model.classes[job_class].population, rel=1e-3
        )


@pytest.mark.parametrize("name", ["feedback", "servers", "sharing", "classes", "capacity", "closed", "closed priority"])
def test_distributions_have_their_means_and_say_that_they_are_approximate(name):
    result = sj.solve(NETWORKS[name], method="dec.spectral")
    for at in (result.of("s1"), result.of("s1", result.model.class_names[0])):
        for count in (at.jobs, at.queued):
            assert count.sf(np.arange(2000)).sum() == pytest.approx(count.mean(), rel=1e-3, abs=1e-12)
        for time in (at.waiting_time, at.sojourn_time):
            points = np.linspace(0, time.isf(1e-7), 4000)
            assert np.trapezoid(time.sf(points), points) == pytest.approx(time.mean(), rel=5e-3)
        assert at.waiting_time.sf(0) == pytest.approx(at.wait_probability)
        assert not at.sojourn_time.exact


def test_the_default_is_the_most_accurate():
    verdicts = [verdict.method for verdict in sj.methods(NETWORKS["servers"]) if verdict.method in ABOUT]
    assert verdicts[0] == sj.solve(NETWORKS["servers"]).method == "dec.spectral"


def test_a_fixed_point_that_does_not_settle_is_an_error():
    with pytest.raises(sj.AccuracyError, match="still change"):
        settle(lambda point: (point + 1, None), np.zeros(2), 1e-4, "the flows")


@pytest.mark.parametrize("method", ABOUT)
def test_stations_are_solved_by_a_third_partys_method(method):
    class Instant:
        """Claims that nobody waits."""

        @sj.hookimpl
        def applicable(self, model, options):
            if isinstance(model, sj.Queue):
                return sj.Verdict.accept("instant", exact=True, cost=0)
            return sj.Verdict.refuse("instant", "needs a queue")

        @sj.hookimpl
        def solve(self, model, options):
            return sj.Solution({"jobs": CountMoments([model.load()], options.arith)}, 0)

    sj.register(Instant)
    try:
        result = sj.solve(line(FRONT, BACK), method=method)
    finally:
        sj.unregister("Instant")
    assert set(result.details["station_methods"].values()) == {"instant"}
    assert station_jobs(result) == pytest.approx([0.5, 0.6])


def test_gaps_without_a_mean_are_refused_by_name():
    model = line(FRONT, BACK, classes={"job": sj.Pareto(0.9, 1)})
    with pytest.raises(sj.NoMethodError, match="finite mean; those of class 'job'"):
        sj.solve(model, method="dec.spectral")
