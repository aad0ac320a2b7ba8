"""Rates many decades apart, against the same model at 30 digits."""

import pytest

import sojourn as sj
from hard_models import hard_model


def both(model):
    return sj.solve(model, method="ldqbd"), sj.solve(model, method="ldqbd", arith="real:30")


@pytest.mark.parametrize("seed", [2096, 4901, 5165, 5176])
@pytest.mark.parametrize("has_batches", [False, True])
def test_waits_keep_slow_service_phases_beside_quick_ones(seed, has_batches):
    model = hard_model(seed)
    if has_batches:
        model = model.replace(arrival=sj.BMAP(model.arrival.d0, [model.arrival.d1 / 2] * 2).scaled(2), servers=2)
        model = model.replace(arrival=model.arrival.scaled(model.load() / 0.8))
    found, true = both(model)
    for order in (2, 3):
        assert found.waiting_time.moment(order) == pytest.approx(
            float(true.waiting_time.moment(order)), rel=found.error
        )
    far = 3 * found.waiting_time.mean()
    assert found.waiting_time.sf(far) == pytest.approx(float(true.waiting_time.sf(far)), rel=1e-9)


@pytest.mark.parametrize("seed", [1018, 1755])
def test_twenty_passes_of_cyclic_reduction_stay_within_the_error(seed):
    found, true = both(hard_model(seed))
    assert found.details["iterations"] >= 20
    assert found.jobs.moment(3) == pytest.approx(float(true.jobs.moment(3)), rel=found.error)
