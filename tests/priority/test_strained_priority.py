"""Hard models against higher precision."""

import pytest

from hard_models import hard_model, reported_and_true_error


@pytest.mark.parametrize("seed", [30, 74, 85, 96, 173])
def test_the_error_covers_the_second_moment_of_the_total(seed):
    reported, true = reported_and_true_error(hard_model(seed), digits=20)
    assert true <= reported <= 1e-8
