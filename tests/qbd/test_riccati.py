"""The fluid Riccati solver against closed forms, its own equation and higher precision."""

import numpy as np
import pytest

from sojourn.numerics.arith import DOUBLE, arithmetic
from sojourn.numerics.linalg import with_diagonal
from sojourn.numerics.riccati import first_returns


def residual(generator, psi):
    n = psi.shape[-2]
    up, to_down, to_up, down = (
        generator[..., i, j] for i in (slice(n), slice(n, None)) for j in (slice(n), slice(n, None))
    )
    return abs(to_down + up @ psi + psi @ down + psi @ to_up @ psi).max()


@pytest.mark.parametrize("load", [0.3, 1 - 1e-8, 1 + 1e-8, 4])
def test_two_states(load):
    found = first_returns(np.array([[-1, 1], [load, -load]]), 1, DOUBLE)
    assert found.psi[0, 0] == pytest.approx(min(1, 1 / load), rel=1e-14)
    assert found.lost[0] == pytest.approx(max(0, 1 - 1 / load), rel=1e-6, abs=1e-15)


def test_a_stack_of_complex_shifts_gives_the_busy_period_transform():
    s = np.array([1e-9, 0.3 + 2j, -0.08 + 0.01j, 1e4j, 50])
    generator = np.array([[[-1, 1], [0.5, -0.5 - shift]] for shift in s])
    found = first_returns(generator, 1, DOUBLE, exits=s[:, None] * [0, 1])
    root = np.sqrt(1.5 + s - 2**0.5) * np.sqrt(1.5 + s + 2**0.5)
    assert found.psi[:, 0, 0] == pytest.approx(2 / (1.5 + s + root), rel=1e-12)
    assert found.lost[0, 0] == pytest.approx(2e-9 - 8e-18, rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", range(12))
def test_every_entry_keeps_its_digits_with_rates_far_apart(seed):
    rng = np.random.default_rng(seed)
    rates, rising = 10 ** rng.uniform(-9, 0, (6, 6)), 1 + seed % 5
    found = first_returns(with_diagonal(rates), rising, DOUBLE)
    fine = arithmetic("real:40")
    with fine.active():
        generator = with_diagonal(fine.array(rates))
        psi = first_returns(generator, rising, fine).psi
        assert residual(generator, psi) < 1e-50
    assert abs(found.psi / psi.astype(float) - 1).max() <= found.error < 1e-9


@pytest.mark.parametrize("seed", range(8))
def test_a_certain_return_to_one_state_costs_no_digits(seed):
    """Its chance ties with the pivot, so LAPACK could exchange rows."""
    rng = np.random.default_rng(seed)
    rates = np.triu(10 ** rng.uniform(-1, 0, (6, 6)))
    rates[:3, 4:], rates[3:, :3] = [1e-30, 1e-60], 0.02 * rng.random((3, 3))
    fine = arithmetic("real:40")
    with fine.active():
        psi = first_returns(with_diagonal(fine.array(rates)), 3, fine).psi.astype(float)
    assert first_returns(with_diagonal(rates), 3, DOUBLE).psi == pytest.approx(psi, rel=1e-12, abs=0)
