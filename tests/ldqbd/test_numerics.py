"""The shared pieces: multisets, sizes in closed form, and the three routes to an absorption time."""

import itertools

import numpy as np
import pytest

import sojourn as sj
from random_models import batched, phase_type
from sojourn.model import blocks
from sojourn.model.orbit_blocks import queue_blocks
from sojourn.numerics.absorption import AbsorptionTime
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.levels import stationary_levels
from sojourn.numerics.multiset import Servers
from sojourn.numerics.products import product
from sojourn.numerics.sparse_chain import END, ChainBuilder


@pytest.mark.parametrize(("busy", "phases"), [(0, 3), (5, 1), (4, 2), (3, 4)])
def test_each_multiset_appears_once(busy, phases):
    servers = Servers(phase_type(np.random.default_rng(0), phases).phase_form(), DOUBLE)
    expected = [counts for counts in itertools.product(range(busy + 1), repeat=phases) if sum(counts) == busy]
    assert sorted(map(tuple, servers.counts(busy))) == expected
    np.testing.assert_allclose(
        servers.starts(busy) @ servers.counts(busy + 1) - servers.counts(busy), [servers.law.initial] * len(expected)
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"servers": 3, "capacity": 6, "patience": sj.Exponential(1)},
        {"discipline": "ps", "speeds": [1, 2]},
        {"servers": 2, "capacity": 3, "retrial": {"rate": 1, "balk": 0.2, "threshold": [0, 2]}},
        {"service": batched(np.random.default_rng(1), 2, 3), "idle_service": "running"},
    ],
)
def test_blocks_have_their_stated_sizes_and_form_a_generator(keys):
    queue = sj.Queue(**{"arrival": batched(np.random.default_rng(0), 2, 2), "service": sj.Erlang(3, 1), **keys})
    chain = queue_blocks(queue, DOUBLE)
    assert blocks.state_count(queue, 6) == sum(len(chain.jobs(level)) for level in range(7))
    for level in range(7):
        row = chain.row(level)
        assert all(block.shape == (chain.size(level), chain.size(level + jump)) for jump, block in row.items())
        np.testing.assert_allclose(sum(block.sum(axis=1) for block in row.values()), 0, atol=1e-13)
    level, start = chain.start(4)
    assert start @ chain.jobs(level) == pytest.approx(4)


@pytest.mark.parametrize("route", ["_uniformized", "_inverted"])
def test_the_routes_to_an_absorption_time_agree(route):
    builder, rng = ChainBuilder(DOUBLE), np.random.default_rng(0)
    runs = [builder.states(3) for _ in range(25)]
    for lower, upper in itertools.pairwise(runs):
        builder.link(lower, upper, 1, rng.random((3, 3)))
        builder.link(upper, lower, 3, rng.random((3, 3)))
    builder.link(0, END, 2, np.ones((3, 1)))
    builder.start(runs[6], np.ones(3))
    time, points = AbsorptionTime(builder.chain(1.0), 1e-8), np.array([1.0, 5, 60])
    assert time.moment(3) == pytest.approx(time._dense.moment(3), rel=1e-11)
    for function in ("sf", "cdf", "pdf"):
        ours, dense = (getattr(getattr(time, name), function)(points) for name in (route, "_dense"))
        np.testing.assert_allclose(ours, dense, rtol=1e-6)


def test_a_projection_gives_the_body_of_a_stiff_time_and_declines_its_far_tail():
    builder, one = ChainBuilder(DOUBLE), np.ones((1, 1))
    states = [builder.states(1) for _ in range(200)]
    for lower, upper in itertools.pairwise(states):
        builder.link(lower, upper, 10 * upper, one)
        builder.link(upper, lower, 11 * upper, one)
        builder.link(lower, END, 1 / upper, one)
    builder.start(0, 0.9 ** np.arange(200))
    time, points = AbsorptionTime(builder.chain(1.0), 1e-8), np.array([0, 1.0, 5, 30])

    def projected(name, *points):
        found = time._projection(0).read(name, points, lambda _: False)
        return np.where(found.is_settled, found.values, np.nan)

    for name in ("sf", "cdf", "pdf"):
        np.testing.assert_allclose(projected(name, points), getattr(time._dense, name)(points), rtol=1e-8)
    above = np.array([0.5, 0.01, 1e-12])
    quantiles = projected("quantile", 1 - above, above)
    np.testing.assert_allclose(time._dense.sf(quantiles[:2]), above[:2], rtol=1e-8)
    assert np.isnan([quantiles[2], *projected("sf", np.array([300.0]))]).all()


def test_levels_below_one_that_never_falls_are_left_for_good():
    one = np.ones((1, 1))
    rows = [{1: one}, {-1: one, 1: one}, {0: one, 1: one}, {-1: 3 * one}]
    np.testing.assert_allclose(stationary_levels(rows.__getitem__, 3, DOUBLE).masses(), [0, 0, 0.75, 0.25])


def test_a_sparse_factor_on_either_side():
    rng = np.random.default_rng(0)
    dense, sparse = rng.random((260, 260)), rng.random((260, 260)) * (rng.random((260, 260)) < 0.01)
    np.testing.assert_allclose(product(sparse[:90], dense), sparse[:90] @ dense)
    np.testing.assert_allclose(product(dense, sparse[:, :90]), dense @ sparse[:, :90])
