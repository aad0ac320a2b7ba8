import numpy as np
import pytest

import sojourn as sj
from sojourn.planning.fitting.laws import _as_process
from sojourn.planning.fitting.replay import sojourn_times, sojourn_times_at
from sojourn.planning.fitting.response import Rates, Response

RATES = Rates(
    np.array([[0, 0.3, 0], [0, 0, 2], [0.05, 0.01, 0]]),
    np.array([[3, 0, 0], [0, 0, 0.5], [0, 0, 0.2]]),
    np.array([2, 1, 0.5]),
    2,
).at_unit_rate()


def bursty(count, seed=3):
    """Spells of heavy-tailed length at lognormal rates: no Markovian process."""
    rng = np.random.default_rng(seed)
    lengths = np.minimum(5 * rng.pareto(1.4, count // 10) + 1, 400).astype(int)
    return (np.repeat(rng.lognormal(0, 1, len(lengths)), lengths) * rng.exponential(1, lengths.sum()))[:count]


def worst_factor(process, gaps, loads):
    work = np.random.default_rng(1).exponential(1, (40, len(gaps) + 1))
    factors = []
    for load in loads:
        mean = load * gaps.mean()
        replay, time = (
            sojourn_times(gaps, mean * work),
            sj.solve(sj.Queue(process, sj.Exponential(mean=mean))).sojourn_time,
        )
        factors += [time.mean() / replay.mean(), time.ppf(0.99) / np.quantile(replay, 0.99)]
    return np.exp(abs(np.log(factors)).max())


def test_replays_agree_with_each_other():
    gaps, work = bursty(5000)[:500], np.random.default_rng(0).exponential(1, 501)
    np.testing.assert_allclose(sojourn_times(gaps, work[None])[0], sojourn_times_at(1, gaps, work), 1e-9)


def test_response_matches_the_solver():
    time = sj.solve(sj.Queue(_as_process(RATES, 1), sj.Exponential(mean=0.6))).sojourn_time
    values = Response(RATES, np.array([0.6]), np.array([0.99])).values
    np.testing.assert_allclose(values, [[time.mean(), time.ppf(0.99)]], 1e-3)


def test_derivatives_match_differences():
    loads, levels = np.array([0.3, 0.85]), np.array([0.9])
    response = Response(RATES, loads, levels)
    for part in range(3):
        for place in map(tuple, np.argwhere(RATES[part] > 0)):
            moved = Rates(*(array.copy() for array in RATES[:3]), RATES.stages)
            moved[part][place] *= 1 + 1e-4
            difference = np.log(Response(moved.at_unit_rate(), loads, levels).values / response.values) * 1e4
            np.testing.assert_allclose(response.derivatives()[part][..., *place], difference, atol=2e-3)


@pytest.mark.parametrize("tick", [0, 10], ids=["fine clock", "nine gaps in ten zero"])
def test_fit_follows_the_replay_between_the_loads_that_it_saw(tick):
    gaps = bursty(30_000)
    gaps = np.diff(np.floor(np.cumsum(gaps) / (tick * gaps.mean()))) if tick else gaps
    process = sj.fit_arrivals(gaps)
    assert process.order <= 16
    assert process.rate == pytest.approx(1 / gaps.mean(), rel=1e-9)
    assert worst_factor(process, gaps, [0.21, 0.44, 0.66, 0.88]) < 1.25


def test_order_is_no_higher_than_needed():
    rng = np.random.default_rng(0)
    assert sj.fit_arrivals(rng.exponential(2, 20_000)).kind == "poisson"
    assert sj.fit_arrivals([0.5] * 30) == sj.Deterministic(0.5)


def test_service_keeps_its_moments_and_tail():
    samples = np.random.default_rng(0).lognormal(0, 1, 60_000)
    law = sj.fit_service(samples)
    assert len(law.samples) < len(samples)
    assert law.moment(1) == pytest.approx(samples.mean(), rel=1e-9)
    assert law.moment(2) == pytest.approx((samples**2).mean(), rel=5e-3)
    assert sj.fit_service([2, 2]) == sj.Deterministic(2)
    assert sj.fit_service(np.random.default_rng(0).exponential(1, 20_000)).kind == "exponential"


@pytest.mark.parametrize(
    ("gaps", "message"),
    [
        ([1, 2], "at least 20"),
        ([1] * 30 + [-1], r"gaps\[30\]: must not be negative"),
        (np.full(30, np.nan), "finite"),
        ([0] * 30, "zero"),
    ],
)
def test_bad_gaps(gaps, message):
    with pytest.raises(sj.ModelError, match=message):
        sj.fit_arrivals(gaps)
