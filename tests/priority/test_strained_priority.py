"""Hard models against higher precision, and measured service times against Kendall's identity."""

import numpy as np
import pytest

import sojourn as sj
from hard_models import hard_model, reported_and_true_error


@pytest.mark.parametrize("seed", [30, 74, 85, 96, 173])
def test_the_error_covers_the_second_moment_of_the_total(seed):
    reported, true = reported_and_true_error(hard_model(seed), digits=20)
    assert true <= reported <= 1e-8


@pytest.mark.parametrize("unit", [1e-3, 1 / 7])
def test_interrupted_samples_on_a_grid_keep_every_atom(unit):
    ticks = 1 + np.random.default_rng(0).geometric(1 / 60, 1000)
    law, rate, at = sj.Empirical(ticks * unit), 0.3 / ticks.mean(), 250
    arrival = {name: sj.Poisson(rate / unit) for name in "ab"}
    result = sj.solve(sj.Queue(arrival, law, discipline="preemptive", priorities=["a", "b"]))

    masses, brought = np.bincount(ticks, minlength=at + 1)[: at + 1] / len(ticks), np.zeros(at + 1)
    sized, brought[0] = np.arange(at + 1) * masses, np.exp(-rate * at)
    for n in range(1, at + 1):  # Panjer's recursion for the work that cuts in
        brought[n] = rate * at / n * sized[1 : n + 1] @ brought[n - 1 :: -1]
    before, after = result.of(job_class="b").sojourn_time.cdf(np.array([at - 1e-6, at]) * unit)
    assert after - before == pytest.approx(0.4 * sized @ brought[::-1] / at, rel=1e-4)


@pytest.mark.parametrize("first", [sj.Hyperexponential([0.8, 0.2], [1.6, 0.4]), sj.Deterministic(1)])
def test_a_class_whose_tail_is_negligible_costs_the_total_no_precision(first):
    """At the total's upper quantiles only the last class counts, and the first has no digits left in double."""
    laws = {"a": first, "b": sj.Lognormal(-0.32, 0.8)}
    queue = sj.Queue(dict.fromkeys(laws, sj.Poisson(0.49)), laws, discipline="priority", priorities=["a", "b"])
    result = sj.solve(queue)
    with result.limited(0, refine=False):
        last = result.of(job_class="b").sojourn_time
        assert result.sojourn_time.ppf([0.95, 0.99]) == pytest.approx(last.ppf([0.9, 0.98]), rel=1e-6)
        assert result.sojourn_time.pdf(400) == pytest.approx(last.pdf(400) / 2, rel=1e-6)
        with pytest.raises(sj.AccuracyError):
            result.of(job_class="a").sojourn_time.sf(400)
