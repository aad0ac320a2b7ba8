"""Against product form, which the method must reproduce, and against exact chains and simulation elsewhere."""

import numpy as np
import pytest

import sojourn as sj
from network_builder import exp, path, ring, route
from sojourn_bgchain import estimate, stations
from sojourn_bgchain.estimate import grouped

BURSTS = sj.MMPP([[-0.1, 0.1], [0.3, -0.3]], [0.5, 2.5])
POISSON = sj.Poisson(1)


def mixed(cpu, disk=None, arrival=POISSON, users=6, thinking=8):
    queues = {"cpu": cpu} | ({"disk": disk} if disk else {})
    classes = {"api": {"entry": "cpu", "arrival": arrival}, "user": {"entry": "think", "population": users}}
    think = {"discipline": "delay", "service": exp(thinking)}
    routes = path("api", *queues) + path("user", "think", *queues, "think")
    return sj.Network(classes, {"think": think} | queues, routes)


def by_class(api, user, **keys):
    return {"service": {"api": api, "user": user}, **keys}


def means(result):
    model = result.model
    places = [(name, job_class) for name in model.station_names for job_class in model.routing.visitors[name]]
    found = [result.of(*place) for place in places]
    return np.array([[own.jobs.mean(), own.throughput, own.utilization] for own in found])


def switching():
    classes = {"read": {"entry": "think", "population": 7}, "write": {}, "x": {"entry": "cpu", "arrival": POISSON}}
    queues = {
        "think": {"discipline": "delay", "service": sj.Pareto(1.5, 1)},
        "cpu": {"discipline": "ps", "service": {"read": exp(0.2), "write": exp(0.5), "x": exp(0.3)}},
        "disk": {"service": exp(0.4)},
    }
    routes = [*path("read", "think", "cpu"), route("read", "cpu", "disk", 1, "write"), *path("write", "disk", "cpu")]
    routes += [route("write", "cpu", "think", 1, "read"), route("x", "cpu", "think", 0.3), route("x", "think", "disk")]
    return sj.Network(classes, queues, routes)


PRODUCT_FORM = {
    "two queues": mixed({"service": exp(0.4)}, {"service": exp(0.9), "servers": 2}),
    "sharing": mixed(by_class(sj.Erlang(3, 0.5), exp(1), discipline="ps"), {"service": exp(0.3)}),
    "speeds": mixed({"service": exp(0.8), "speeds": [1, 1.5, 2]}),
    "slowed delay": mixed({"service": exp(0.8), "speeds": [1, 1.5, 2], "discipline": "delay"}),
    "heavy load": mixed({"service": exp(0.9999)}),
    "many servers": mixed({"service": exp(100), "servers": 150}, users=60, thinking=30),
    "many users": mixed({"service": exp(0.5)}, users=600, thinking=560),
    "rates far apart": mixed({"service": exp(1e-6)}, {"service": exp(0.6)}),
    "class switching": switching(),
    "no queue": ring(3, a={"discipline": "delay", "service": exp(1)}, b={"servers": 3, "service": sj.Erlang(2, 1)}),
    "one station": ring(3, a={"service": exp(1)}),
}


@pytest.mark.parametrize("name", PRODUCT_FORM)
def test_product_form_is_reproduced(name):
    ours, exact = (sj.solve(PRODUCT_FORM[name], method=method) for method in ("bgchain", "mva"))
    assert not ours.exact
    assert means(ours) == pytest.approx(means(exact), rel=0.02)
    last = ours.model.station_names[-1]
    assert ours.of(last).wait_probability == pytest.approx(exact.of(last).wait_probability, abs=0.02)


def test_shapes_are_near_those_of_product_form():
    ours, exact = (sj.solve(PRODUCT_FORM["two queues"], method=m).of("cpu", "api") for m in ("bgchain", "mva"))
    for metric in ("waiting_time", "sojourn_time", "jobs", "queued"):
        got, want = getattr(ours, metric), getattr(exact, metric)
        assert got.std() == pytest.approx(want.std(), rel=0.1)
        assert got.ppf(0.99) == pytest.approx(want.ppf(0.99), rel=0.12, abs=metric in ("jobs", "queued"))


def test_two_closed_queues_are_solved_as_one_chain():
    laws = sj.Erlang(2, 1), sj.Hyperexponential([0.9, 0.1], [2, 0.25])
    model = ring(5, think={"discipline": "delay", "service": exp(2)}, a={"service": laws[0]}, b={"service": laws[1]})
    assert means(sj.solve(model, method="bgchain")) == pytest.approx(means(sj.solve(model, method="ctmc")), rel=3e-3)


@pytest.mark.parametrize("seed", range(4))
def test_class_dependent_service_agrees_with_simulation(seed):
    rng = np.random.default_rng(seed)
    laws = [exp, lambda mean: sj.Erlang(3, mean), lambda mean: sj.Moments(mean, 4), sj.Deterministic]

    def queue():
        return by_class(laws[rng.integers(4)](rng.uniform(0.2, 0.45)), laws[rng.integers(4)](rng.uniform(0.1, 1)))

    model = mixed(queue(), queue(), BURSTS if seed % 2 else POISSON)
    ours, simulated = sj.solve(model, method="bgchain"), sj.solve(model, method="simulate", tol=0.02)
    assert means(ours) == pytest.approx(means(simulated), rel=0.06)
    assert ours.of("cpu", "api").sojourn_time.ppf(0.95) == pytest.approx(
        simulated.of("cpu", "api").sojourn_time.ppf(0.95), rel=0.12
    )


def test_the_time_unit_and_the_order_of_stations_do_not_matter():
    model = mixed(by_class(exp(0.3), sj.Erlang(2, 0.8)), by_class(sj.Moments(0.4, 3), exp(0.2)), users=3)
    other = model.rewritten(lambda role, place, law: law.scaled(1e-9))
    other = other.replace(stations=dict(reversed(other.stations.items())))
    jobs = [sj.solve(own, method="bgchain").of("disk", "api").jobs.mean() for own in (model, other)]
    assert jobs[0] == pytest.approx(jobs[1], rel=1e-4)


def four_chains():
    work = {"a": 0.3, "b": 0.35, "c": 1.2, "d": 1.1, "x": 0.25}
    classes = {name: {"entry": "think", "population": 2} for name in "abcd"}
    queues = {
        "think": {"discipline": "delay", "service": exp(7)},
        "cpu": {"discipline": "ps", "service": {name: exp(mean) for name, mean in work.items()}},
    }
    routes = [step for name in "abcd" for step in path(name, "think", "cpu", "think")]
    return sj.Network(classes | {"x": {"entry": "cpu", "arrival": POISSON}}, queues, routes)


@pytest.mark.parametrize(("groups", "passes", "rtol"), [(0, 1, 0.08), (1, 4, 0.04), (2, 4, 0.01), (3, 1, 0.005)])
def test_more_groups_come_closer(groups, passes, rtol):
    ours = sj.solve(four_chains(), method="bgchain", settings={"groups": groups})
    assert len(ours.details["passes"]) == passes
    assert means(ours) == pytest.approx(means(sj.solve(four_chains(), method="mva")), rel=rtol)


def two_bottlenecks():
    """Each chain fills one of the queues, so that a small change of their mix moves the crowd from one to the other."""
    means = {"think": (40, 60), "cpu": (1, 0.3), "disk": (0.2, 1.1)}
    queues = {
        name: {"discipline": "delay" if name == "think" else "ps", "service": {"a": exp(a), "b": exp(b)}}
        for name, (a, b) in means.items()
    }
    classes = {"a": {"entry": "think", "population": 90}, "b": {"entry": "think", "population": 80}}
    return sj.Network(classes, queues, [step for name in classes for step in path(name, *means, "think")])


def test_merged_chains_with_different_bottlenecks_find_their_mix():
    ours, exact = sj.solve(two_bottlenecks(), method="bgchain"), sj.solve(two_bottlenecks(), method="mva")
    assert ours.details["groups"] == 0
    assert abs(means(ours) / means(exact) - 1).mean() < 1.4 * ours.error


def test_a_mix_that_does_not_settle_is_an_error(monkeypatch):
    monkeypatch.setattr(estimate, "_MIXING_ROUNDS", 2)
    with pytest.raises(sj.AccuracyError, match="merged closed chains still change"):
        sj.solve(two_bottlenecks(), method="bgchain")


def test_chains_are_grouped_by_their_demands():
    demands = np.array([[1, 5], [4, 1], [1, 4.5], [4, 1.2], [4, 1]])
    assert grouped(demands, range(5), 2) == ((0, 2), (1, 3, 4))
    assert grouped(demands, [0, 1, 3, 4], 3) == ((0,), (1, 4), (3,))


@pytest.mark.parametrize("groups", [-1, 1.5, "two"])
def test_a_bad_setting_is_a_model_error(groups):
    with pytest.raises(sj.ModelError, match="groups"):
        sj.solve(four_chains(), method="bgchain", settings={"groups": groups})


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (mixed({"service": exp(0.1)}, users=10**9), "1,000,000,000"),
        (mixed({"service": sj.Pareto(1.5, 0.1)}), "finite variance"),
        (mixed({"service": exp(0.1), "capacity": 3}), "capacity"),
    ],
)
def test_refusals_give_the_reason(model, reason):
    (verdict,) = sj.methods(model, method="bgchain")
    assert not verdict.applicable
    assert reason in verdict.reason


def test_a_fixed_point_that_does_not_settle_is_an_error(monkeypatch):
    monkeypatch.setattr(stations, "MAX_SWEEPS", 1)
    with pytest.raises(sj.AccuracyError, match="still moved"):
        sj.solve(PRODUCT_FORM["two queues"], method="bgchain")
