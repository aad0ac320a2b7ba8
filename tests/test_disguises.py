"""A law whose phases swap 1e11 times in a service is exponential, and every method must say so."""

import pytest

import sojourn as sj

PACE = 1e11
SWAPPING = sj.PhaseType([1, 0], [[-PACE - 2, PACE], [PACE / 2, -PACE / 2 - 0.5]])
BURSTS = sj.MMPP([[-0.1, 0.1], [0.3, -0.3]], [0.4, 1.2])
LONG_BATCHES = sj.BMAP([[-0.002]], [[[0]]] * 299 + [[[0.002]]])
TWO = {"a": sj.Poisson(0.3), "b": sj.Poisson(0.4)}


def tails(queue, **keywords):
    result = sj.solve(queue, **keywords)
    return [*result.jobs.sf([0, 12]), *result.waiting_time.sf([0.5, 9]), result.sojourn_time.sf(9)]


READINGS = {
    "mmapgk1": lambda law: tails(sj.Queue(BURSTS, law), method="mmapgk1"),
    "priority": lambda law: tails(sj.Queue(TWO, law, discipline="priority", priorities=["a", "b"])),
    "twophase": lambda law: sj.solve(sj.Queue(BURSTS, law), method="twophase").waiting_time.mean(),
    "long batches": lambda law: sj.solve(sj.Queue(LONG_BATCHES, law)).waiting_time.sf([100, 3000]),
    "sampled levels": lambda law: sj.solve(sj.Queue(sj.Poisson(1.97), law, speeds=[1, 2])).sojourn_time.var(),
    "retrial": lambda law: sj.solve(sj.Queue(sj.Poisson(0.6), law, retrial={"rate": 1})).jobs.sf([0, 12]),
    "busy period": lambda law: sj.busy_period(sj.Queue(sj.Poisson(0.6), law)).sf([0.5, 9]),
}


@pytest.mark.parametrize("name", READINGS)
def test_quick_swaps_of_phase_change_nothing(name):
    assert READINGS[name](SWAPPING) == pytest.approx(READINGS[name](sj.Exponential(SWAPPING.rate)), rel=1e-7)
