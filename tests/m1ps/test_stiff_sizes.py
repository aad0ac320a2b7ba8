"""Service laws whose phases differ in pace by many powers of ten, but that are all but exponential."""

import pytest

import sojourn as sj

PLAIN = sj.Queue(sj.Poisson(0.7), sj.Exponential(1), discipline="ps")


@pytest.mark.parametrize("pace", [1e10, 3e11])
def test_quick_changes_of_phase_leave_the_variance_its_digits(pace):
    law = sj.PhaseType([1, 0], [[-pace - 1, pace], [0.75 * pace, -0.75 * pace - 0.25]])
    stiff = PLAIN.replace(service=law.scaled(1 / law.mean))
    assert sj.solve(stiff).sojourn_time.var() == pytest.approx(2.7 / 1.3 / 0.3**2, rel=1e-9)
