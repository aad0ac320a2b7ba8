"""Extra phases that swap 1e11 times in a service change nothing, and every method must say so."""

import numpy as np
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
}


@pytest.mark.parametrize("name", READINGS)
def test_quick_swaps_of_phase_change_nothing(name):
    assert READINGS[name](SWAPPING) == pytest.approx(READINGS[name](sj.Exponential(SWAPPING.rate)), rel=1e-7)


def test_quick_swaps_change_no_moment_under_speeds_on_two_servers():
    law = sj.PhaseType([0.5, 0.5], [[-107422547742.0451, 107422547740.73363], [322267643222.2009, -322267643222.2665]])
    speeds = [0.3043091082026742, 1.8778423791550392, 2.2823693016476803, 2.8895153870504005]
    found, expected = (
        sj.solve(sj.Queue(sj.Poisson(2.802829925438888), service, servers=2, speeds=speeds)).sojourn_time.moment(2)
        for service in (law, sj.Exponential(law.rate))
    )
    assert found == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("pace", [1e9, 1e10, 1e11, 1e12])
@pytest.mark.parametrize("load", [0.3, 0.45])
def test_a_quick_phase_beside_the_service_changes_no_busy_period(pace, load):
    generator = np.array([[-1.5, 0.75], [0.25, -1]])
    plain = sj.PhaseType([1, 0], generator)
    both = np.kron(generator, np.eye(2)) + np.kron(np.eye(2), pace * np.array([[-1, 1], [0.5, -0.5]]))
    laws = sj.PhaseType([1, 0, 0, 0], both), plain
    found, expected = (sj.busy_period(sj.Queue(sj.Poisson(load / plain.mean), law)).sf([0.5, 9]) for law in laws)
    assert found == pytest.approx(expected, rel=1e-7)


def test_a_quick_phase_beside_the_bursts_changes_no_shared_sojourn():
    quick = 5 * PACE * np.array([[-1, 1], [0.5, -0.5]])
    both = sj.MMPP(np.kron(BURSTS.generator, np.eye(2)) + np.kron(np.eye(2), quick), BURSTS.rates.repeat(2))
    found, expected = (sj.solve(sj.Queue(arrival, sj.Exponential(1), discipline="ps")) for arrival in (both, BURSTS))
    assert found.sojourn_time.sf([3, 30]) == pytest.approx(expected.sojourn_time.sf([3, 30]), rel=1e-6)
