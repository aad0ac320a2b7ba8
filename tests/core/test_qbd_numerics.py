"""Cyclic reduction against closed forms, its own equation and higher precision."""

import numpy as np
import pytest

from sojourn.numerics import qbd
from sojourn.numerics.arith import DOUBLE, arithmetic
from sojourn.numerics.linalg import with_diagonal


def blocks(seed, order, load, slowness=1.0):
    rng = np.random.default_rng(seed)
    down, up = (np.diag(rng.random(order) + 0.1) + slowness * rng.random((order, order)) for _ in range(2))
    local = slowness * rng.random((order, order))
    for _ in range(60):
        phase = qbd.stationary(down + local + up, DOUBLE)
        up = up * load * (phase @ down).sum() / (phase @ up).sum()
    return down, with_diagonal(local, (down + up).sum(axis=1)), up


@pytest.mark.parametrize("load", [0.01, 0.5, 0.9999, 1.0, 3.0])
def test_one_phase_has_the_closed_form(load):
    found = qbd.first_descent(np.array([[1.0]]), np.array([[0.0]]), np.array([[load]]), DOUBLE)
    assert found.g[0, 0] == pytest.approx(min(1, 1 / load), rel=1e-14)
    assert found.r[0, 0] == pytest.approx(min(1, load), rel=1e-14)


@pytest.mark.parametrize("slowness", [1.0, 1e-9])
@pytest.mark.parametrize("load", [0.3, 0.9999, 1.5])
def test_every_entry_is_within_the_error(load, slowness):
    given, real = blocks(1, 4, load, slowness), arithmetic("real:40")
    found = qbd.first_descent(*given, DOUBLE)
    with real.active():
        fine = qbd.first_descent(*map(real.array, given), real)
        assert fine.residual < 1e-50
        assert abs(found.g / fine.g - 1).max() <= found.error * (1 if load < 1 else 10)


@pytest.mark.parametrize("load", [0.6, 0.9999, 1.5])
def test_signed_blocks_give_the_similar_matrix(load):
    given = blocks(2, 3, load)
    basis = np.array([[1.5, -0.7, 0.2], [0.3, 1.1, -0.4], [-0.6, 0.1, 1.5]])
    inverse = np.linalg.inv(basis)
    signed = qbd.first_descent(*(inverse @ block @ basis for block in given), DOUBLE)
    assert signed.g == pytest.approx(inverse @ qbd.first_descent(*given, DOUBLE).g @ basis, abs=signed.error)


def test_transforms_match_a_killed_chain_and_the_busy_period():
    down, local, up = blocks(3, 3, 0.9)
    killed = qbd.first_descent(down, local, up, DOUBLE, killing=np.full(3, 0.2))
    assert qbd.killed_descent(down, local - 0.2 * np.eye(3), up, DOUBLE).g == pytest.approx(killed.g, rel=1e-13)
    s = np.array([0.1 + 2j, 1e-3 - 0.5j])
    found = qbd.killed_descent(np.array([[1.0]]), (-1.8 - s)[:, None, None], np.array([[0.8]]), DOUBLE)
    assert found.g[:, 0, 0] == pytest.approx((1.8 + s - np.sqrt((1.8 + s) ** 2 - 3.2)) / 1.6, rel=1e-13)


def test_levels_balance():
    down, local, up = blocks(4, 3, 0.95)
    levels = qbd.stationary_levels(qbd.first_descent(down, local, up, DOUBLE), local + down, up, down)
    assert levels.boundary @ (local + down) + levels.first @ down == pytest.approx(0, abs=1e-15)
    assert levels.boundary + levels.first @ levels.total == pytest.approx(qbd.stationary(down + local + up, DOUBLE))
