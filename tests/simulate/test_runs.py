"""Transients, first passages, replays, refusals, and how a run behaves as a program."""

import _thread
import io
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sojourn as sj
from sojourn_simulate import progress

EXP = sj.Exponential(mean=1)
MM1 = sj.Queue(sj.Poisson(0.5), EXP)


def test_infinite_servers_fill_up():
    times = [3, 0, 0.5]
    model = sj.Queue(sj.Poisson(4), EXP, discipline="delay")
    result = sj.solve(model, method="simulate", times=times, initial_jobs=2)
    assert result.error <= 0.01
    for time in times:
        mean = 4 - 2 * math.exp(-time)
        assert result.at(time).jobs.mean() == pytest.approx(mean, rel=0.02)
        assert result.at(time).utilization == pytest.approx(mean, rel=0.02)
    assert result.at(3).throughput == pytest.approx(4 - 2 * math.exp(-3), rel=0.08)
    assert result.at(0).jobs.pmf(2) == 1


@pytest.mark.parametrize("gaps", [sj.Deterministic(1), sj.Erlang(4, 1), sj.Lognormal(-0.5, 1)])
def test_arrivals_start_stationary(gaps):
    model = sj.Queue(gaps, sj.Deterministic(10), discipline="delay")
    result = sj.solve(model, method="simulate", times=[0.4])
    assert result.at(0.4).jobs.mean() == pytest.approx(0.4, rel=0.02)


def test_first_passages():
    assert sj.busy_period(MM1, method="simulate", tol=0.02).mean() == pytest.approx(2, rel=0.04)
    assert sj.time_to_reach(MM1, 2, method="simulate", tol=0.02).mean() == pytest.approx(8, rel=0.04)
    assert sj.time_to_reach(MM1, 1, initial_jobs=4, method="simulate", tol=0.02).mean() == pytest.approx(6, rel=0.04)
    assert sj.time_to_reach(MM1, 3, initial_jobs=3, method="simulate").mean() == 0


@pytest.mark.parametrize("length", [1, 5, 3000])
def test_a_replay_follows_lindley(length):
    rng = np.random.default_rng(length)
    gaps, services = rng.exponential(2, length) * (rng.random(length) < 0.7), rng.exponential(1, length)
    gaps[0], waits = 1, [0]
    for gap, service in zip(gaps[1:], services, strict=False):
        waits.append(max(waits[-1] + service - gap, 0))
    result = sj.solve(MM1, method="simulate", settings={"gaps": gaps, "services": services})
    assert result.waiting_time.mean() == pytest.approx(np.mean(waits), rel=1e-9)
    assert result.throughput == pytest.approx(length / (gaps.sum() + waits[-1] + services[-1]), rel=1e-9)
    assert result.sojourn_time.ppf(0.9) == pytest.approx(
        np.quantile(waits + services, 0.9, method="inverted_cdf"), rel=0.01
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"jobs": 0}, "settings.jobs"),
        ({"gaps": [1, -1]}, "settings.gaps"),
        ({"gaps": [0, 0]}, "positive"),
        ({"gaps": {"other": [1]}}, "unknown open class"),
        ({"gaps": [1], "jobs": 5}, "as long as its trace"),
        ({"gaps": [1, 2], "warmup": 2}, "settings.warmup"),
        ({"replications": 5}, "unknown setting"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(sj.ModelError, match=message):
        sj.solve(MM1, method="simulate", settings=settings)


def test_a_slow_orbit_is_unstable():
    model = sj.Queue(sj.Poisson(1.4), sj.Uniform(0, 2), servers=2, retrial={"rate": 0.2, "policy": "constant"})
    with pytest.raises(sj.UnstableError, match="kept growing"):
        sj.solve(model, method="simulate")


def test_an_overload_behind_a_loss_names_its_station():
    stations = {"gate": {"service": sj.Exponential(mean=0.1), "capacity": 5}, "slow": {"service": sj.Erlang(2, 2)}}
    model = sj.Network({"a": {"entry": "gate", "arrival": sj.Poisson(1)}}, stations, [sj.Route("a", "gate", "slow")])
    with pytest.raises(sj.UnstableError, match="'slow'"):
        sj.solve(model, method="simulate")


@pytest.mark.parametrize("method", ["simulate", "ctmc"])
def test_a_deadlock_is_reported(method):
    stations = {"x": {"service": EXP, "capacity": 1}, "y": {"service": EXP, "capacity": 1}, "z": {"service": EXP}}
    routes = [
        sj.Route("a", "x", "y"),
        sj.Route("a", "y", "x", 0.5),
        sj.Route("a", "y", "z", 0.5),
        sj.Route("a", "z", "x"),
    ]
    with pytest.raises(sj.UnstableError, match="deadlock"):
        sj.solve(sj.Network({"a": {"entry": "z", "population": 3}}, stations, routes), method=method)


def test_what_no_run_can_reach():
    with pytest.raises(sj.AccuracyError, match="needs about"):
        sj.solve(MM1, method="simulate", tol=1e-6)
    with pytest.raises(sj.AccuracyError, match="infinite variance"):
        sj.solve(sj.Queue(sj.Poisson(0.1), sj.Pareto(1.5, 1)), method="simulate")


def test_seeds_and_threads():
    def mean(seed):
        return sj.solve(MM1, method="simulate", seed=seed, tol=0.05).jobs.mean()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(mean, range(4)))
    assert together == list(map(mean, range(4)))
    assert len(set(together)) == 4


def test_an_interrupt_stops_a_run():
    sj.solve(MM1, method="simulate", tol=0.1)
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        sj.solve(MM1, method="simulate", settings={"jobs": 10**12})


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_on_a_terminal_only(monkeypatch, is_terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Stream())
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    sj.solve(MM1, method="simulate", tol=0.1)
    assert ("simulating" in sys.stderr.getvalue()) == is_terminal
