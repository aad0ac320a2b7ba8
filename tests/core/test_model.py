import json
import pickle
from fractions import Fraction
from pathlib import Path

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sojourn as sj
from mutations import mutated
from sojourn.numerics.arith import arithmetic

MODELS = [
    case["model"]
    for file in sorted((Path(__file__).parents[1] / "cases").glob("*.json"))
    for case in json.loads(file.read_text())
    if case.get("raises") != "ModelError"
]
ONE = sj.Exponential(1)
QUEUE = {"kind": "queue", "arrival": {"kind": "poisson", "rate": 0.5}, "service": {"kind": "exponential", "mean": 1}}


def network(routes, classes=None, **stations):
    return sj.Network(
        classes or {"job": {"entry": "a", "arrival": sj.Poisson(0.1)}},
        {"a": {"service": ONE}, "b": {"service": ONE}, **stations},
        [sj.Route("job", *route) for route in routes],
    )


@pytest.mark.parametrize("suffix", [".toml", ".json"])
def test_every_model_survives_a_file(tmp_path, suffix):
    for data in MODELS:
        model = sj.from_dict(data)
        sj.save(model, tmp_path / f"model{suffix}")
        again = sj.load(tmp_path / f"model{suffix}")
        assert (again, hash(again)) == (model, hash(model))
        assert pickle.loads(pickle.dumps(model)) == model


def test_models_are_frozen_and_do_not_share_arrays():
    rates = np.array([1.0, 2.0])
    law = sj.Hyperexponential([0.5, 0.5], rates)
    rates[0] = 7
    assert law.mean == 0.75
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        law.rates = rates
    with pytest.raises(ValueError, match="read-only"):
        law.rates[0] = 7


def test_numbers_mean_what_they_spell(tmp_path):
    (tmp_path / "law.toml").write_text('kind = "erlang"\nphases = 2\nmean = 0.10000000000000000000001\n')
    exact = arithmetic("exact")
    assert sj.load(tmp_path / "law.toml").moment(1, exact) == Fraction(1, 10) + Fraction(1, 10**23)
    assert sj.Poisson(np.float32(0.1)) == sj.Poisson(0.1)
    assert sj.Poisson("1/3").job_rate(exact) == Fraction(1, 3)
    assert sj.PhaseType([1, 0], [[-1000.001, 1000], [0, -1]]).phase_form().exits[0] == 0.001


@pytest.mark.parametrize(
    ("arrival", "service", "servers"),
    [
        (sj.Poisson(0.3), sj.Exponential(mean=10), 3),
        (sj.Poisson(10), sj.Erlang(3, 0.1), 1),
        (sj.Poisson(0.7), sj.Exponential(0.1), 7),
        (sj.MMPP([[-0.1, 0.1], [0.2, -0.2]], [0.1, 0.7]), sj.Uniform(0, "20/3"), 1),
        (sj.Poisson(0.5), sj.Weibull(0.5, 1), 1),
    ],
)
def test_load_of_exactly_one_is_unstable_whatever_the_rounding(arrival, service, servers):
    with pytest.raises(sj.UnstableError, match="load is 1 ") as caught:
        sj.solve(sj.Queue(arrival, service, servers=servers))
    assert caught.value.load == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"server": 2}, "unknown key of queue 'server'; did you mean 'servers'"),
        ({"arrival": {"kind": "poison", "rate": 1}}, "arrival.kind: .*did you mean 'poisson'"),
        ({"arrival": {"rate": 1}}, "arrival.kind: is missing"),
        ({"service": {"kind": "erlang", "phases": 2}}, "service.mean: is missing"),
        ({"service": {"kind": "erlang", "phases": 10**9, "mean": 1}}, "service.phases: 1,000,000,000 phases .* gamma"),
        ({"service": {"kind": "exponential", "rate": 1, "mean": 1}}, "either rate or mean"),
        ({"service": {"kind": "exponential", "rate": True}}, "service.rate: must be a number"),
        ({"service": {"kind": "hyperexponential", "probabilities": [0.5, 0.4], "rates": [1, 2]}}, "must sum to 1"),
        ({"service": {"kind": "phase_type", "initial": [1, 0], "generator": [[-1, 1], [1, -1]]}}, "never ends"),
        ({"service": {"kind": "matrix_exponential", "initial": [3, -2], "generator": [[-2, 0], [0, -1]]}}, "density"),
        ({"service": {"kind": "moments", "mean": 1, "scv": 4, "skewness": 1}}, "service.skewness"),
        ({"service": {"kind": "geometric", "p": 0.5}}, 'service: .*needs time = "slotted"'),
        ({"arrival": {"kind": "mmpp", "generator": [[0, 0], [1, -1]], "rates": [1, 2]}}, "reducible"),
        ({"arrival": {"kind": "map", "d0": [[-1]], "d1": [[1, 0], [0, 1]]}}, "arrival.d1: has 2 phases"),
        ({"priorities": ["job"]}, "priorities: needs discipline"),
        ({"idle_service": "running"}, "idle_service: 'running' needs a map"),
        ({"retrial": {"rate": 1, "threshold": 1}}, "retrial.threshold: must be below 1"),
        ({"version": 2}, "version: is 2"),
    ],
)
def test_fault_names_its_field(change, message):
    with pytest.raises(sj.ModelError, match=message):
        sj.from_dict(QUEUE | change)


def test_constructor_suggests_the_nearest_keyword():
    with pytest.raises(sj.ModelError, match="did you mean 'phases'"):
        sj.Erlang(phase=3, mean=1)


def test_letter_case_does_not_matter():
    typed = {
        "Kind": "Queue",
        "Arrival": {"KIND": "Poisson", "Rate": "0.5"},
        "service": QUEUE["service"],
        "discipline": "FCFS",
    }
    assert sj.from_dict(typed) == sj.from_dict(QUEUE)


def test_row_within_the_slack_gets_its_diagonal_rebuilt():
    stream = sj.MAP([[-2.000000001, 1], [1, -3]], [[1, 0], [0, 2]]).stream()
    assert stream.d0[0, 0] == -2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: network([("a", "c")]), r"routes\[0\].target: unknown station 'c'"),
        (lambda: network([("a", "b", 0.7), ("a", "a", 0.5)]), "out of station 'a' sum to 1.2"),
        (lambda: network([("a", "b"), ("b", "a")]), "can never leave"),
        (
            lambda: network([("a", "b"), ("b", "a", 0.9)], {"job": {"entry": "a", "population": 2}}),
            "station 'b' sum to 0.9",
        ),
        (lambda: network([("a", "j")], j={"kind": "join"}), "without coming from its fork"),
        (lambda: network([("a", "f"), ("f", "b"), ("f", "j")], f=sj.Fork("j"), j=sj.Join()), "can miss their join"),
    ],
)
def test_routing_fault_names_its_place(build, message):
    with pytest.raises(sj.ModelError, match=message):
        build()


def test_visits_count_a_join_once():
    routes = [("a", "f"), ("f", "b"), ("f", "c"), ("b", "j"), ("c", "j"), ("j", "a", 0.5)]
    visits = network(routes, c={"service": ONE}, f=sj.Fork("j"), j=sj.Join()).visits()["job"]
    assert visits == pytest.approx({(name, "job"): 2 for name in "afbcj"})


def test_scipy_distributions_are_laws():
    assert sj.Queue(stats.expon(scale=2), stats.gamma(2.5, scale=0.2)) == sj.Queue(
        sj.Exponential(mean=2), sj.Gamma(2.5, 0.2)
    )
    model = sj.Queue(sj.Poisson(0.5), stats.lomax(2.5, scale=1.5))
    assert sj.from_dict(sj.to_dict(model)) == model
    assert [model.service.moment(k) for k in (1, 2, 3)] == pytest.approx([1, 6, np.inf])
    with pytest.raises(sj.ModelError, match=r"service\.distribution: a duration cannot be negative"):
        sj.Queue(sj.Poisson(0.5), stats.norm(1, 0.1))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.json", "[" * 200_000, "nested"),
        ("m.toml", "a = " + "[" * 200_000, "nested"),
        ("m.json", '{"kind": "queue", "kind": "network"}', "appears twice"),
        ("m.toml", "kind = queue", "line 1"),
        ("m.yaml", "kind: queue", "ends in .toml or .json"),
    ],
    ids=["deep json", "deep toml", "repeat", "syntax", "suffix"],
)
def test_unreadable_file(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(sj.ModelError, match=message):
        sj.load(tmp_path / name)


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(mutated(MODELS))
def test_damaged_model_is_judged_or_refused(data):
    try:
        verdicts = sj.methods(sj.from_dict(data))
    except sj.ModelError as error:
        assert error.cause  # noqa: PT017
    else:
        assert not [verdict.reason for verdict in verdicts if "predicate raised" in verdict.reason]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.binary(max_size=60) | st.text('{}[]",:=.019e-\nkind', max_size=40).map(str.encode),
    st.sampled_from(["toml", "json", "jsimg"]),
)
def test_any_bytes_are_refused_clearly(tmp_path_factory, content, suffix):
    (path := tmp_path_factory.getbasetemp() / f"bytes.{suffix}").write_bytes(content)
    with pytest.raises(sj.ModelError):
        sj.load(path)
