"""Laws of at most two phases, for methods that need small chains. Below an scv of 1/2 rates have either sign."""

import numpy as np

from sojourn.numerics.arith import DOUBLE, Vector
from sojourn.numerics.moment_match import match_three
from sojourn.numerics.streams import Phases


def two_phases(moments: Vector) -> Phases:
    """A law that begins in its first phase, with the mean and variance of these three moments.

    It has the third moment too if two exponentials can; otherwise that of the gamma law, whose transform it
    approximates in the manner of Padé.
    """
    mean = moments[0]
    scv, third = max(moments[1] / mean**2 - 1, 0), moments[2] / mean**3
    if abs(scv - 1) < 1e-3:
        return Phases(np.ones(1), np.array([[-1 / mean]]), np.array([1 / mean]))
    if scv > 1:
        if not 1.51 * (1 + scv) ** 2 < third < np.inf:
            third = (1 + scv) * (1 + 2 * scv)
        (_, _, fast), (rare, _, slow) = match_three(1.0, scv, third, 1, DOUBLE)
        generator = np.array([[-fast, rare * (fast - slow)], [0, -slow]])
    else:
        onward = 2 - 2 * (2 * scv - 1) / (1 + scv)
        generator = np.array([[-2, onward], [(4 - 6 / (1 + scv)) / onward, -2]])
    return Phases(np.array([1.0, 0]), generator / mean, -generator.sum(axis=1) / mean)
