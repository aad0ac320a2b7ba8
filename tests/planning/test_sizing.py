import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn as sj
from sojourn.planning import fields
from sojourn.planning.targets import parse_target

MM1 = sj.Queue(sj.Poisson(0.5), sj.Exponential(mean=1))
CALLS = sj.Queue(sj.Poisson("10/3"), sj.Exponential(mean=3))
TIERS = sj.Network(
    {"web": {"entry": "app.v2", "arrival": sj.Poisson(2)}},
    {"app.v2": {"service": sj.Exponential(mean=1)}, "db": {"service": sj.Exponential(mean=0.25)}},
    [sj.Route("web", "app.v2", "db")],
)


def erlang_c(servers, offered):
    blocked = 1.0
    for k in range(1, servers + 1):
        blocked = offered * blocked / (k + offered * blocked)
    return blocked / (1 - offered / servers * (1 - blocked))


def test_fewest_agents_for_a_service_level():
    sizing = sj.size(CALLS, "servers", "80% within 1/3")
    levels = {c: 1 - erlang_c(c, 10) * math.exp(-(c - 10) / 9) for c in (13, 14, 15)}
    assert (sizing.value, sizing.model.servers) == (14, 14)
    assert {point.value: point.measured[0] for point in sizing.points} == pytest.approx(levels)
    assert [point.meets for point in sizing.points] == [False, True, True]


def test_patience_allows_fewer_servers_than_the_load():
    sizing = sj.size(CALLS.replace(patience=sj.Exponential(mean=5)), "servers", "abandon_probability <= 35%")
    assert sizing.value == 7


@pytest.mark.parametrize(
    ("vary", "expected"),
    [("arrival.rate", 0.53948), ("load", 0.53948), ("service.mean", 1.0411), ("service.rate", 0.96052)],
)
def test_continuous_field_to_five_digits(vary, expected):
    # p99 is ln(100) / (μ - λ)
    assert sj.size(MM1, vary, "sojourn_time.p99 <= 10").value == expected


def test_room_between_two_opposed_targets():
    assert sj.size(MM1, "capacity", ["loss_probability <= 1%", "sojourn_time.mean <= 1.95"]).value == 6
    assert sj.size(MM1, "capacity", ["loss_probability <= 1%", "sojourn_time.mean <= 1.5"]).value is None


@pytest.mark.parametrize(
    ("model", "vary", "target"),
    [
        (MM1, "servers", "sojourn_time.p99 <= 4"),
        (MM1, "arrival.rate", "sojourn_time.mean <= 0.9"),
        (CALLS, "capacity", "loss_probability <= 0.5"),
        (CALLS.replace(capacity=4), "servers", "loss_probability <= 0.01"),
    ],
)
def test_says_when_nothing_will_do(model, vary, target):
    sizing = sj.size(model, vary, target)
    assert (sizing.value, sizing.message[:8]) == (None, "No value")


def test_station_of_a_network():
    sizing = sj.size(TIERS, "app.v2.servers", "app.v2.wait_probability < 0.1")
    assert sizing.value == min(c for c in range(3, 9) if erlang_c(c, 2) < 0.1)


def test_rate_and_load_keep_the_shape():
    model = sj.Queue({"a": sj.MMPP([[-1, 1], [1, -1]], [0.1, 0.5]), "b": sj.Erlang(2, 10)}, sj.Lognormal(0, 1))
    busier = fields.changed(model, ["load"], 0.9)
    assert busier.load() == pytest.approx(0.9)
    assert busier.arrival["a"].rate / busier.arrival["b"].rate == pytest.approx(3)
    slower = fields.changed(model, fields.steps(model, "service.mean"), 2).service
    assert (slower.mean, slower.scv) == pytest.approx((2, model.service.scv))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sojurn_time.p99 <= 1", "did you mean 'sojourn_time'"),
        ("sojourn_time <= 1", "is a distribution"),
        ("sojourn_time.p99 = 1", "must be like"),
        ("loss_probability <= 5", "add %"),
        ("cpu.jobs.mean <= 5", "unknown station or class"),
        ("__import__('os').getcwd() < 1", "unknown metric"),
    ],
)
def test_bad_target(text, message):
    with pytest.raises(sj.ModelError, match=message):
        sj.size(MM1, "servers", text)


PIECES = ["sojourn_time", "jobs", "service_level", "utilization", "db", "web", "p99", "p0", "p999", "mean", "sf"]
PIECES += ["ppf", "moment", "<=", "-1", "1e999", "within", *"..()>%10/é"]


@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
@given(st.text(max_size=30) | st.lists(st.sampled_from([*PIECES, " "]), max_size=9).map("".join))
def test_any_text_is_a_target_or_a_model_error(text):
    try:
        assert math.isfinite(parse_target(TIERS, text).bound)
    except sj.ModelError as error:
        assert error.cause  # noqa: PT017
