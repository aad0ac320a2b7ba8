"""The general chain against closed forms, finer arithmetic and the simulator."""

import math
from fractions import Fraction

import numpy as np
import pytest

import combined_models
import sojourn as sj
from simulated import assert_agrees
from sojourn_ctmc import sizing
from sojourn_ctmc.layout import layout_of
from sojourn_ctmc.sizing import size_of

EXP = sj.Exponential(mean=1)


def solve(model, **keywords):
    return sj.solve(model, method="ctmc", **keywords)


def ring(population, *laws):
    stations = {f"q{index}": {"service": law} for index, law in enumerate(laws)}
    routes = [sj.Route("a", f"q{index}", f"q{(index + 1) % len(laws)}") for index in range(len(laws))]
    return sj.Network({"a": {"entry": "q0", "population": population}}, stations, routes)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [("queue", seed) for seed in (1, 4, 6, 7, 8, 10, 11, 12, 13)]
    + [("closed_network", seed) for seed in (0, 6, 12)]
    + [("open_network", seed) for seed in (*range(6), 27, 38)],
)
def test_combined_features_agree_with_simulation(kind, seed):
    assert_agrees(solve(getattr(combined_models, kind)(seed)), jobs=100_000)


def test_a_threshold_by_arrival_phase():
    arrival = sj.MMPP([[-0.3, 0.3], [0.5, -0.5]], [0.4, 2])
    retrial = {"rate": 2, "abandon_rate": 0.3, "threshold": [2, 0]}
    assert_agrees(solve(sj.Queue(arrival, EXP, servers=2, capacity=3, retrial=retrial)), jobs=100_000)


def test_cuts_move_out_for_deep_tails_and_high_moments():
    result = solve(sj.Queue(sj.Poisson(0.6), EXP))
    assert result.jobs.sf(80) == pytest.approx(0.6**81, rel=1e-7)
    assert result.sojourn_time.sf(70) == pytest.approx(math.exp(-0.4 * 70), rel=1e-7)
    assert result.sojourn_time.moment(12) == pytest.approx(math.factorial(12) / 0.4**12, rel=1e-8)


def test_priorities_on_several_servers():
    model = sj.Queue(
        {"high": sj.Poisson(0.5), "low": sj.Poisson(0.5)},
        EXP,
        servers=2,
        discipline="priority",
        priorities=["high", "low"],
    )
    result, waits = sj.solve(model), 1 / 3  # Erlang C
    assert result.exact
    assert result.of(job_class="high").waiting_time.sf(2) == pytest.approx(waits * math.exp(-1.5 * 2), rel=1e-7)
    assert result.of(job_class="low").waiting_time.mean() == pytest.approx(waits / 2 / 0.75 / 0.5, rel=1e-8)


def test_a_tandem_has_independent_sojourns():
    stations = {"x": {"service": EXP}, "y": {"service": sj.Exponential(rate=2)}}
    result = solve(sj.Network({"a": {"entry": "x", "arrival": sj.Poisson(0.2)}}, stations, [sj.Route("a", "x", "y")]))
    assert result.sojourn_time.exact
    assert result.sojourn_time.sf(3) == pytest.approx(1.8 * math.exp(-2.4) - 0.8 * math.exp(-5.4), rel=1e-7)


def test_iteration_keeps_the_digits_of_rare_states():
    means, population = [1, 0.5, 0.25, 0.1, 0.01], 20
    result = solve(ring(population, *(sj.Exponential(mean=mean) for mean in means)))
    constants = np.eye(population + 1)[0]
    for mean in means:
        constants = np.convolve(constants, mean ** np.arange(population + 1.0))[: population + 1]
    assert result.details["solver"] == "BiCGSTAB"
    assert result.of("q4").jobs.pmf(population) == pytest.approx(0.01**population / constants[-1], rel=1e-8)
    assert abs(result.throughput * constants[-1] / constants[-2] - 1) <= result.error


def test_an_overloaded_room_does_not_overflow():
    result = solve(sj.Queue(sj.Poisson(5), EXP, capacity=600))
    assert result.jobs.pmf([600, 300]) == pytest.approx([0.8, 0.8 * 0.2**300], rel=1e-9)


def test_rational_answers():
    result = solve(sj.Queue(sj.Poisson("1/3"), EXP, capacity=2), arith="exact")
    assert result.loss_probability == Fraction(1, 13)
    assert result.wait_probability == Fraction(1, 4)
    assert result.sojourn_time.moment(2) == Fraction(3, 4) * 2 + Fraction(1, 4) * 6
    assert solve(ring(2, EXP, EXP), arith="exact").sojourn_time.moment(2) == 12


def test_many_digits_on_a_cut_chain():
    mean = solve(sj.Queue(sj.Poisson("1/4"), EXP), arith="real:30").jobs.mean()
    assert abs(3 * Fraction(mean) - 1) < 1e-29


@pytest.mark.parametrize("seed", range(4))
def test_error_bounds_stiff_chains(seed):
    slow, fast = 10.0 ** np.random.default_rng(seed).uniform([-7, 1], [-4, 3])
    arrival = {"a": sj.MMPP([[-slow, slow], [2 * slow, -2 * slow]], [0.1, 3]), "b": sj.Poisson(0.2)}
    model = sj.Queue(arrival, {"a": sj.Erlang(2, 1), "b": sj.Exponential(rate=fast)}, capacity=4)
    rough, fine = solve(model), solve(model, arith="real:30")
    for value in (lambda r: r.jobs.mean(), lambda r: r.loss_probability, lambda r: r.waiting_time.moment(2)):
        assert abs(value(rough) / float(value(fine)) - 1) <= rough.error < 1e-10


def test_orders_that_never_mix_are_averaged():
    classes = {name: {"entry": "x", "population": 2} for name in "ab"}
    laws = {"a": sj.Exponential(mean=1), "b": sj.Exponential(mean=3)}
    routes = [sj.Route(name, *ends) for name in "ab" for ends in ("xy", "yx")]
    result = solve(sj.Network(classes, {"x": {"service": laws}, "y": {"service": EXP}}, routes))
    assert "depends on it" in result.notes[0]
    assert result.of("x", "a").throughput == pytest.approx(result.of("x", "b").throughput, rel=1e-12)
    assert result.details["probabilities"].sum() == pytest.approx(1)


def test_a_class_that_a_limited_one_starves_is_unstable():
    arrival = {"high": sj.Poisson(1), "low": sj.Poisson(0.5)}
    model = sj.Queue(arrival, EXP, capacity={"high": 3}, discipline="preemptive", priorities=["high", "low"])
    with pytest.raises(sj.UnstableError, match="pile up"):
        solve(model)


def test_sizes_are_refused_without_building():
    with pytest.raises(sj.NoMethodError, match=r"e\+1\d states"):
        solve(ring(200, *[sj.Erlang(2, 1)] * 6))


@pytest.mark.parametrize("seed", [0, 2, 5, 6, 9, 11, 12, 14, 17])
def test_the_count_of_a_closed_chain_is_close(seed):
    model = combined_models.closed_network(seed)
    states = solve(model).details["states"]
    assert states <= round(size_of(model, layout_of(model), {}).states) <= 2.5 * states


def test_few_jobs_at_many_stations_are_solved_exactly():
    model = ring(2, *[sj.Erlang(6, 1)] * 20)
    result = sj.solve(model)
    assert result.exact
    assert size_of(model, layout_of(model), {}).states == pytest.approx(math.comb(20, 2) * 36 + 20 * 6)
    assert result.jobs.mean() == pytest.approx(2)


def test_iteration_resolves_slow_moods(monkeypatch):
    moody = [sj.MMPP([[-1e-7 * k, 1e-7 * k], [2e-7, -2e-7]], [0.5, 3 * k]) for k in (1, 2, 0.5)]
    model = ring(5, *moody, sj.Moments(1, 50), sj.Exponential(1000), EXP)
    iterated = solve(model)
    monkeypatch.setattr(sizing, "direct_seconds", lambda *_: 0.0)
    direct = solve(model)
    assert (iterated.details["solver"], direct.details["solver"]) == ("BiCGSTAB", "sparse LU")
    assert iterated.details["probabilities"] == pytest.approx(direct.details["probabilities"], rel=1e-10, abs=0)


def test_a_specialised_method_comes_first():
    assert sj.solve(ring(3, EXP, EXP, EXP)).method != "ctmc"
    assert sj.solve(ring(3, EXP, sj.Erlang(2, 1), sj.Erlang(3, 1))).method == "ctmc"


def test_transient_infinite_servers():
    result = solve(sj.Queue(sj.Poisson(4), EXP, discipline="delay"), times=[2, 0, 0.1])
    assert result.at(2).throughput == pytest.approx(-4 * math.expm1(-2), rel=1e-8)
    mean = -4 * math.expm1(-0.1)
    assert result.at(0.1).jobs.pmf(25) == pytest.approx(math.exp(-mean) * mean**25 / math.factorial(25), rel=1e-7)
    assert result.at(0).jobs.mean() == 0


@pytest.mark.parametrize(("kind", "seed", "start"), [("queue", 4, 2), ("queue", 12, 2), ("closed_network", 6, 0)])
def test_transients_agree_with_simulation(kind, seed, start):
    model, keywords = getattr(combined_models, kind)(seed), {"times": [0.3, 2], "initial_jobs": start}
    exact = solve(model, **keywords)
    simulated = sj.solve(model, method="simulate", settings={"replications": 10_000}, **keywords)
    for place, half_widths in simulated.details["half_widths"].items():
        for index, time in enumerate(keywords["times"]):
            ours, theirs = exact.at(time).of(*place), simulated.at(time).of(*place)
            for metric in ("jobs", "queued", "utilization", "throughput"):
                a, b = (
                    x if isinstance(x, float) else x.mean() for x in (getattr(ours, metric), getattr(theirs, metric))
                )
                assert abs(a - b) <= 2.5 * half_widths[metric][index] + 2e-3


def test_a_shape_that_is_too_costly_says_so_and_keeps_its_mean():
    result = solve(ring(26, EXP, sj.Erlang(2, 0.9), sj.Erlang(3, 0.8), EXP))
    assert result.sojourn_time.mean() == pytest.approx(26 / result.throughput, rel=1e-12)
    with pytest.warns(sj.ApproximationWarning, match="following one job"):
        assert result.sojourn_time.ppf(0.99) > result.sojourn_time.mean()
