"""Open networks against closed forms, exact stations and simulation."""

import numpy as np
import pytest

import sojourn as sj
from decomposed_networks import BACK, BURSTY, BY_CLASS, FRONT, TWO, branched, line, station_jobs, varied
from sojourn_decomposition import ABOUT
from sojourn_decomposition.feedback import circulated
from sojourn_decomposition.layout import Layout, Traffic
from sojourn_decomposition.spectra import Spectra


def exponential(mean, **keys):
    return {"service": sj.Exponential(mean=mean), **keys}


def spectra_of(model):
    layout = Layout(model)
    passing = np.ones(len(layout.stops))
    return Spectra(Traffic(layout, layout.open_rates(passing), passing))


@pytest.mark.parametrize("method", ABOUT)
def test_a_jackson_network_is_exact(method):
    stations = (
        exponential(0.5),
        exponential(1.2, servers=2),
        exponential(0.3, discipline="ps"),
        exponential(2, discipline="delay"),
    )
    result = sj.solve(line(*stations, classes={"job": sj.Poisson(1)}, back=0.2), method=method)
    assert not result.exact
    assert station_jobs(result) == pytest.approx([5 / 3, 24 / 7, 0.6, 2.5], rel=5e-3 if method == "dec.mmap" else 1e-7)


def test_a_station_fed_by_sources_alone_has_its_exact_distribution():
    station = sj.solve(line({"service": BY_CLASS}, BACK, classes=TWO), method="dec.spectral").of("s0", "high")
    alone = sj.solve(sj.Queue(TWO, BY_CLASS)).of(job_class="high")
    assert station.sojourn_time.ppf(0.99) == pytest.approx(alone.sojourn_time.ppf(0.99), rel=1e-6)
    assert station.jobs.pmf([0, 5]) == pytest.approx(alone.jobs.pmf([0, 5]), rel=1e-6)


def test_slow_changes_pass_a_station_and_a_split_scales_them():
    stations = {"a": FRONT, "b": BACK}
    model = sj.Network({"job": {"entry": "a", "arrival": varied(1, 7)}}, stations, [sj.Route("job", "a", "b", 0.25)])
    assert spectra_of(model).arriving[0] == pytest.approx([6, 1.5], rel=1e-2)


def test_a_split_that_meets_again_restores_the_excess():
    stations = {"a": exponential(0.5), "b": exponential(0.5), "c": exponential(0.5)}
    routes = [sj.Route("job", "a", "b", 0.5), sj.Route("job", "a", "c", 0.5), sj.Route("job", "b", "c")]
    model = sj.Network({"job": {"entry": "a", "arrival": varied(1, 7)}}, stations, routes)
    assert spectra_of(model).arriving[0, 2] == pytest.approx(6, rel=1e-2)


@pytest.mark.parametrize("load", [0.6, 0.9, 0.9999])
def test_immediate_feedback_is_one_longer_service(load):
    scv = 0.6 + 0.4 * 6
    result = sj.solve(
        line({"service": varied(0.4 * load, 6)}, classes={"job": sj.Poisson(1)}, back=0.6), method="dec.spectral"
    )
    assert result.jobs.mean() == pytest.approx(load + load**2 * (1 + scv) / (2 - 2 * load), rel=2 * result.error)


@pytest.mark.parametrize("loops", [0, 5, 50, 500])
def test_following_the_forward_links_first_solves_the_same_system(loops):
    rng, stops = np.random.default_rng(loops), 130
    is_link = np.eye(stops, k=-1) + np.tril(rng.random((stops, stops)) < 0.02, -1)
    is_link[tuple(np.sort(rng.integers(stops, size=(2, loops)), axis=0))] = 1
    is_link[7, 7] = bool(loops)
    moves = is_link / np.maximum(is_link.sum(axis=0), 1) * 0.95 * np.exp(1j * rng.random((3, stops, stops)))
    injections = rng.random((1, stops, 4))
    assert circulated(moves, injections) == pytest.approx(np.linalg.inv(np.eye(stops) - moves) @ injections, rel=1e-10)


def test_a_bottleneck_in_heavy_traffic_feels_the_source():
    model = line(FRONT, BACK, {"service": sj.Erlang(2, 0.9999)}, classes={"job": varied(1, 5)})
    assert station_jobs(sj.solve(model))[2] == pytest.approx((5 + 0.5) / 2e-4, rel=0.01)


def test_mna_follows_the_equations_of_qna():
    result = sj.solve(line(FRONT, BACK, classes={"job": varied(1, 5)}), method="mna")
    assert result.details["stations"]["s1"].sources[0].scv == pytest.approx(0.75 * 5 + 0.25 * 0.5)


def test_dec_source_rescales_the_source():
    result = sj.solve(line(FRONT, BACK, back=0.2), method="dec.source")
    assert station_jobs(result)[1] == pytest.approx(sj.solve(sj.Queue(BURSTY.scaled(0.8), **BACK)).jobs.mean())


@pytest.mark.parametrize("load", [0.3, 0.6, 0.9])
def test_two_exponential_branches_join_as_flatto_and_hahn_found(load):
    stations = {"fork": sj.Fork("join"), "a": exponential(load), "b": exponential(load), "join": sj.Join()}
    routes = [sj.Route("job", *pair) for name in "ab" for pair in (("fork", name), (name, "join"))]
    result = sj.solve(
        sj.Network({"job": {"entry": "fork", "arrival": sj.Poisson(1)}}, stations, routes), method="dec.spectral"
    )
    assert result.sojourn_time.mean() == pytest.approx((12 - load) / 8 * load / (1 - load), rel=0.01)


def test_round_robin_turns_poisson_arrivals_into_erlang_ones():
    model = branched(sj.RoundRobin(), {"arrival": sj.Poisson(1)}, *[sj.Exponential(mean=2.4)] * 3)
    model = model.replace(stations={**model.stations, "front": exponential(0.5)})
    exact = sj.solve(sj.Queue(sj.Erlang(3, 3), sj.Exponential(mean=2.4))).jobs.mean()
    for method in ("dec.spectral", "dec.mmap", "mna"):
        assert sj.solve(model, method=method).of("b1").jobs.mean() == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("method", ABOUT)
def test_an_overload_behind_a_loss_is_named(method):
    model = line(exponential(1.0, capacity=10), exponential(1.5), classes={"job": sj.Poisson(1)})
    with pytest.raises(sj.UnstableError, match="'s1'") as caught:
        sj.solve(model, method=method)
    assert caught.value.load == pytest.approx(1.5 * 10 / 11, rel=1e-3)


def test_losses_upstream_can_make_a_station_stable():
    model = line(exponential(2.0, capacity=3), exponential(1.5), classes={"job": sj.Poisson(1)})
    result = sj.solve(model, method="dec.spectral")
    assert [result.throughput, result.loss_probability] == pytest.approx([7 / 15, 8 / 15])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_neither_the_time_unit_nor_the_order_of_stations_matters(unit):
    model = line(FRONT, {"service": BY_CLASS}, {"service": varied(1), "servers": 2}, classes=TWO, back=0.1)
    other = model.rewritten(lambda role, path, source: source.scaled(unit))
    other = other.replace(stations=dict(reversed(other.stations.items())))
    assert station_jobs(sj.solve(other, method="dec.spectral"))[::-1] == pytest.approx(
        station_jobs(sj.solve(model, method="dec.spectral")), rel=1e-6
    )


def test_infinite_variance_gives_an_infinite_mean_and_a_note():
    result = sj.solve(line(FRONT, {"service": sj.Pareto(1.5, 0.2)}))
    assert station_jobs(result)[1] == np.inf
    assert "scv" in result.notes[0]


def test_tasks_that_can_be_lost_are_refused():
    model = branched(sj.Fork("join"), {"arrival": BURSTY}, varied(0.5), varied(0.5))
    model = model.replace(stations={**model.stations, "b0": exponential(0.5, capacity=3)})
    with pytest.raises(sj.NoMethodError, match="'b0' can shed tasks"):
        sj.solve(model, method="mna")


def test_nobody_waits_behind_a_slower_constant_server():
    constants = [{"service": sj.Deterministic(value)} for value in (0.8, 0.5, 0.7)]
    result = sj.solve(line(*constants))
    assert station_jobs(result)[1:] == pytest.approx([0.5, 0.7])
    assert result.of("s2").wait_probability == 0 == result.of("s2").queued.sf(0)


@pytest.mark.parametrize("switching", [1e-4, 1e-8])
def test_a_very_slow_source_gives_the_mean_of_its_regimes(switching):
    source = sj.MMPP([[-switching, switching], [switching, -switching]], [0.5, 1.5])
    result = sj.solve(line(exponential(0.3), exponential(0.5), classes={"job": source}), method="dec.spectral")
    assert station_jobs(result)[1] == pytest.approx((1 / 3 + 3) / 2, rel=0.1)
