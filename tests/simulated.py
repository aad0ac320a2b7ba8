"""Checks a result against the simulator."""

import math

import sojourn as sj
from sojourn.result.solution import COUNTS, METRICS, NUMBERS, PROBABILITIES

WIDTHS = 2.5  # of the 95% half-width: five standard errors, since a test makes many comparisons


def assert_agrees(result, *, metrics=METRICS, jobs=300_000, seed=0, shapes=True, rtol=0.0):
    """Asserts that a steady-state result lies within the simulator's intervals, at every station and class.

    `metrics` names those to compare; each must be there. With `shapes`, tails are compared at three quantiles too,
    wherever the result says that its distribution is exact. `rtol` is the modelling error allowed on top.
    """
    simulated = sj.solve(result.model, method="simulate", seed=seed, settings={"jobs": jobs})
    for place, half_widths in simulated.details["half_widths"].items():
        for metric in metrics:
            ours, theirs = getattr(result.of(*place), metric), getattr(simulated.of(*place), metric)
            value, seen = (float(x if metric in NUMBERS else x.mean()) for x in (ours, theirs))
            # Something that happened only a few times has no interval to speak of.
            unseen = 100 / jobs if metric in (*PROBABILITIES, *COUNTS) else 1e-9 * value
            allowed = WIDTHS * half_widths[metric] + rtol * seen + unseen
            assert abs(value - seen) <= allowed, f"{metric} at {place}: {value} but simulated {seen} ± {allowed}"
            if shapes and metric not in NUMBERS and ours.exact and seen:
                _assert_same_tail(ours, theirs, allowed / seen, jobs, f"{metric} at {place}")


def _assert_same_tail(ours, theirs, relative_error, jobs, what):
    """An error in the mean stretches a distribution, which moves no probability by more than it."""
    points = theirs.ppf([0.3, 0.7, 0.95]) * (1 + 1e-6)
    for point, value, seen in zip(points, ours.sf(points), theirs.sf(points), strict=True):
        allowed = (min(relative_error, 0.1) + 12 / math.sqrt(jobs)) * math.sqrt(max(seen * (1 - seen), 0.01))
        assert abs(float(value) - seen) <= 2 * allowed, f"{what}: sf({point}) = {value} but simulated {seen}"
