"""Hard models against higher precision, and the mixture's error against the exact chain."""

import numpy as np
import pytest

import sojourn as sj
from hard_models import FAMILIES, hard_model, reported_and_true_error


def hard_room(index):
    model = hard_model(FAMILIES.index("general service") + len(FAMILIES) * index)
    return model.replace(capacity=2 + index * 7 % 30)


@pytest.mark.parametrize("index", range(6))
def test_the_error_bounds_the_true_one_on_hard_models(index):
    reported, true = reported_and_true_error(hard_room(index), digits=20)
    assert true <= reported


def wait_and_reported_errors(apart):
    marks = {"a": np.diag([1, 1 / apart]), "b": np.diag([1 / apart, 1]) / 4}
    d0 = np.array([[-0.02, 0.02], [0.02, -0.02]]) - marks["a"] - marks["b"]
    model = sj.Queue(sj.MMAP(d0, marks), {"a": sj.Erlang(2, 0.5), "b": sj.Exponential(mean=2)}, capacity=5)
    ours, theirs = (sj.solve(model, method=method) for method in ("finite", "ctmc"))
    waits = [[result.of(job_class=name).waiting_time.mean() for name in "ab"] for result in (ours, theirs)]
    return abs(np.divide(*waits) - 1).max(), ours.error


def test_the_mixture_reports_more_error_as_the_classes_keep_apart():
    (mixed, said_mixed), (apart, said_apart) = map(wait_and_reported_errors, (1.1, 20))
    assert mixed <= said_mixed < 0.1
    assert 0.3 < apart <= said_apart
