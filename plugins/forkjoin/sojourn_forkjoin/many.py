"""Any number of branches, by a Gaussian copula whose correlation depends on the level.

Given the arrivals, the branches are independent. So the chance that all K are done by x is the K-th moment of a random
chance, of which one and two branches give the first two moments. Its probit is taken as normal, which it is in heavy
load. A `Warp` maps the probit of one branch's cdf to that of all.
"""

import math

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

from sojourn.errors import AccuracyError
from sojourn.hooks import Options
from sojourn.model import ForkJoin
from sojourn.numerics.arith import DOUBLE, Number, Vector
from sojourn.numerics.distributions import Count, Table, Time, Variable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.two_phases import two_phases
from sojourn.result import Solution
from sojourn_forkjoin import ROUGH_TERMS, expected_error, needs_stand_in
from sojourn_forkjoin.leader import Line, lone
from sojourn_forkjoin.two import lag_gap, leading_line, rounding_error, shared_readings

_COPULA = "the branches are tied by a Gaussian copula fitted to two of them"
_FITTED_AT = np.arange(-2.5, 5.6, 0.5)
_LEVELS = np.concatenate([[-38, -25, -15, -10, -7], np.arange(-5, 9, 0.125), np.geomspace(9, 38, 12)])
_LONGEST_TABLE = 20_000_000


def correlations(single: Time, earlier: Time) -> tuple[Vector, Vector]:
    """Some probits of one branch's cdf, and the correlation at which the copula has the joint tail of two there."""
    waits = single.sf(np.zeros(1))[0]
    tails = np.concatenate([[waits] if waits < ndtr(2.5) else [], ndtr(-_FITTED_AT)[ndtr(-_FITTED_AT) < waits]])
    points, levels = single.quantile(1 - tails, tails), -ndtri(tails)
    # The covariance of two events beyond t is the integral of exp(-t² / (1 + sin a)) / 2π up to a = asin r.
    edges = np.linspace(0, np.pi / 2, 257)
    heights = np.exp(-(levels[:, None] ** 2) / (1 + np.sin(edges[1:] - edges[1] / 2)))
    covariances = np.cumsum(heights, axis=1) * edges[1] / (2 * np.pi)
    rows = zip(earlier.sf(points) - tails**2, covariances, strict=True)
    return levels, np.sin([np.interp(wanted, np.append(0, row), edges) for wanted, row in rows])


class Warp:
    def __init__(self, levels: Vector, found: Vector, branches: int) -> None:
        shared = np.minimum(np.interp(_LEVELS, levels, found), 1 - 1e-9)[:, None]
        # The sum is a common part and the largest of the own parts. It is integrated over the narrower of the two.
        scores = np.linspace(-8, 8, 81)
        weights = -(scores**2) / 2 - logsumexp(-(scores**2) / 2)
        common, own, level = np.sqrt(shared), np.sqrt(1 - shared), _LEVELS[:, None]
        centre = ndtri_exp(-math.log(2) / branches)
        narrow = own / math.sqrt(1 + centre**2) < common
        # Far in the tail both parts are large, so the rule is centred where they most likely are.
        beyond = np.maximum(level - own * centre, 0)
        lifted = scores + np.where(
            narrow, np.sqrt(np.maximum((own * level) ** 2 - centre**2, 0)) * (level > 0), common * beyond
        )
        weights = weights + (scores**2 - lifted**2) / 2
        largest = -ndtri_exp(_log_any(log_ndtr(-lifted), 1 / branches))
        by_own = (level - own * largest) / np.maximum(common, 1e-9)
        each = (level - common * lifted) / own
        late = logsumexp(weights + np.where(narrow, log_ndtr(-by_own), _log_any(log_ndtr(-each), branches)), axis=1)
        early = logsumexp(weights + np.where(narrow, log_ndtr(by_own), branches * log_ndtr(each)), axis=1)
        warped = np.where(late < early, -ndtri_exp(np.minimum(late, -0.1)), ndtri_exp(np.minimum(early, -0.1)))
        self.scores = np.minimum.accumulate((np.minimum(warped, _LEVELS) - 1e-6 * _LEVELS)[::-1])[::-1] + 1e-6 * _LEVELS

    def __call__(self, levels: Vector) -> Vector:
        return np.where(abs(levels) < 38, np.interp(levels, _LEVELS, self.scores), levels)

    def back(self, scores: Vector) -> Vector:
        return np.interp(scores, self.scores, _LEVELS)

    def slope(self, levels: Vector) -> Vector:
        return (np.diff(self.scores) / np.diff(_LEVELS))[np.searchsorted(_LEVELS[1:-1], levels)]


def _log_any(log_chance: Vector, trials: float) -> Vector:
    """log(1 - (1 - chance)^trials)."""
    with np.errstate(divide="ignore"):
        plain = np.log(-np.expm1(trials * np.log1p(-np.exp(np.maximum(log_chance, -600)))))
    return np.where(log_chance < -600, log_chance + math.log(trials), plain)


def _probits(single: Variable, x: Vector) -> Vector:
    tails = np.clip(single.sf(x), 0, 1)
    levels = -ndtri(tails)
    if (is_early := tails > 0.999).any():
        levels[is_early] = ndtri(np.clip(single.cdf(x[is_early]), 0, 1))
    return levels


class WarpedTime(Time):
    approximation = _COPULA

    def __init__(self, single: Time, warp: Warp) -> None:
        self.single, self.warp, self.arith = single, warp, DOUBLE

    def sf(self, x: Vector) -> Vector:
        return ndtr(-self.warp(_probits(self.single, x)))

    def cdf(self, x: Vector) -> Vector:
        return ndtr(self.warp(_probits(self.single, x)))

    def pdf(self, x: Vector) -> Vector:
        levels = np.clip(_probits(self.single, x), -37, 37)
        return self.single.pdf(x) * self.warp.slope(levels) * np.exp((levels**2 - self.warp(levels) ** 2) / 2)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        levels = np.clip(self.warp.back(np.where(below < above, ndtri(below), -ndtri(above))), -37, 37)
        return self.single.quantile(ndtr(levels), ndtr(-levels))

    @lazy
    def _rule(self) -> tuple[Vector, Vector]:
        """Points and weights, from the trapezoid rule on the normal scores beyond the atom at 0."""
        first = max(self.warp(_probits(self.single, np.zeros(1)))[0], -6)
        scores = first + np.linspace(0, 1, 201) ** 2 * (max(first, 0) + 10 - first)
        weights = np.gradient(scores, edge_order=2) * np.exp(-(scores**2) / 2) / math.sqrt(2 * math.pi)
        return self.quantile(ndtr(scores), ndtr(-scores)), weights

    def moment(self, order: int) -> Number:
        points, weights = self._rule
        return weights @ points**order


def warped_count(single: Count, warp: Warp, mean: float) -> Table:
    """One branch's count under the warp of its times, shifted in probit until it has the mean of Little's law."""
    tail = ndtr(-warp.back(np.array([9.0])))
    length = int(single.quantile(1 - tail, tail)[0]) + 1
    if length > _LONGEST_TABLE:
        raise AccuracyError(f"a count with mean {mean:.3g} spreads too far to tabulate; read its mean")
    scores, low, shift, high = warp(_probits(single, np.arange(length))), -4.0, 0.0, 4.0
    while True:  # Newton's method inside a bracket
        tails, slope = ndtr(shift - scores), np.exp(-((shift - scores) ** 2) / 2).sum() / math.sqrt(2 * math.pi)
        move = (mean - tails.sum()) / max(slope, 1e-200)
        low, high = (shift, high) if move > 0 else (low, shift)
        if not min(abs(move), high - low) > 1e-12:
            break
        shift = shift + move if low < shift + move < high else (low + high) / 2
    return Table(-np.diff(np.concatenate([[1], tails, [0]])), DOUBLE)


def analyze(model: ForkJoin, options: Options) -> Solution:
    service, arrivals, tol = model.branch.services[0], model.branch.arrivals(DOUBLE), 1e-4
    law = service.phase_form()
    single = sample = Line(arrivals, lone(law, DOUBLE), DOUBLE, tol)
    if needs_stand_in(arrivals.order, service.order):
        law = two_phases(np.array([service.moment(order) for order in (1, 2, 3)]))
        sample = Line(arrivals, lone(law, DOUBLE), DOUBLE, tol)
    gap = lag_gap(sample, law)
    if rounding_error(sample, gap) > 10 * tol:
        raise AccuracyError("rounding spoils the dependence between the branches at a load so near 1")
    ahead = leading_line(sample, law, gap, ROUGH_TERMS + max(0, math.ceil(-math.log(1e3 * gap))))
    fitted = correlations(sample.sojourn_time, ahead.sojourn_time)
    sojourn = WarpedTime(single.sojourn_time, Warp(*fitted, model.branches))
    waiting = WarpedTime(
        single.waiting_time, Warp(*correlations(sample.waiting_time, ahead.waiting_time), model.branches)
    )

    def jobs(skipped: int) -> Count:
        time = (sojourn, waiting)[skipped]
        return warped_count(
            single.jobs.excess(1) if skipped else single.jobs, time.warp, arrivals.rate * time.moment(1)
        )

    readings = shared_readings(model, single, sojourn, waiting, jobs)
    readings["wait_probability"] = lambda: waiting.sf(np.zeros(1))[0]
    details = {"probits": fitted[0], "correlations": fitted[1], "branch_sojourn_mean": single.summary[1]}
    return Solution(readings, expected_error(model.branches), details)
