"""Two branches. The later and the earlier of two equal times add up to both, so the leader gives the whole answer."""

import math
from collections.abc import Callable

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import Options
from sojourn.model import ForkJoin
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Count, Time, Variable
from sojourn.numerics.shapes import DeferredCount
from sojourn.numerics.streams import Phases
from sojourn.result import Readings, Solution
from sojourn_forkjoin import MAX_ORDER, pair_order
from sojourn_forkjoin.extended import EXTENDED
from sojourn_forkjoin.leader import Line, leader, lone


class _Later(Variable):
    """The larger of two variables that each have the law of `single`, given the law of the smaller."""

    def __init__(self, single: Variable, earlier: Variable, slack: float) -> None:
        self.single, self.earlier, self.arith, self._slack = single, earlier, single.arith, slack

    def moment(self, order: int) -> Number:
        return 2 * self.single.moment(order) - self.earlier.moment(order)

    def sf(self, x: Vector) -> Vector:
        return 2 * self.single.sf(x) - self.earlier.sf(x)

    def _difference(self, name: str, x: Vector) -> Vector:
        """Near 0 the two terms cancel, and what is left may be only their error."""
        own = getattr(self.single, name)(x)
        left = 2 * own - getattr(self.earlier, name)(x)
        is_start = (x == 0) & (self.earlier.cdf(x[:1] * 0)[0] == 0)
        if (~is_start & (left < self._slack * own)).any():
            raise AccuracyError("this value is lost in the error of two that cancel; try arith='real:30'")
        return np.where(is_start, 0 * left, left)

    def cdf(self, x: Vector) -> Vector:
        return self._difference("cdf", x)


class LaterTime(_Later, Time):
    def pdf(self, x: Vector) -> Vector:
        return self._difference("pdf", x)


class LaterCount(_Later, Count):
    def pmf(self, n: Vector) -> Vector:
        return self._difference("pmf", n)


def lag_gap(single: Line, law: Phases) -> float:
    """One minus the decay rate of a branch's queue length. The lag between two branches decays at least as fast."""
    initial, generator, _ = (part.astype(float) for part in law)
    decay = -np.linalg.eigvals(single.growth.astype(float)).real.max()
    excess = decay * initial @ np.linalg.solve(-generator - decay * np.eye(len(initial)), np.ones(len(initial)))
    return float(np.clip(1 / (1 + 1 / excess) if excess > 0 else 1, 1e-300, 0.7))


def leading_line(single: Line, law: Phases, gap: float, terms: int) -> Line:
    """The poles crowd towards both ends of the range of decay rates, as Chebyshev's points do.

    They fall after the first, because the last function takes up a lost mass and a short one forgets it soonest.
    """
    poles = np.append(0, 1 - gap ** ((1 + np.cos(np.linspace(0, np.pi, terms)[:-1])) / 2))
    builder = _builder(single, gap)
    server = leader(Phases._make(map(builder.array, law)), builder.array(poles), builder)
    # A first step between the fastest and the slowest rate saves doublings. It magnifies the rounding of eps / gap²,
    # which has to stay small enough for one correction to repair.
    pace = min(max(9 * math.sqrt(gap), 4e6 * single.arith.eps / gap**2), 9) if builder is EXTENDED else 9
    return Line(single.arrivals, server, single.arith, single.tol, pace)


def _builder(single: Line, gap: float) -> Arith:
    """The lag diffuses over 1 / gap jobs, so its slowest rate is the square of that, and is a difference of rates."""
    return EXTENDED if single.arith.native and 100 * single.arith.eps > single.tol * gap**2 else single.arith


def rounding_error(single: Line, gap: float) -> float:
    return 16 * single.arith.eps * single.stiffness + 4 * _builder(single, gap).eps / gap**2


def shared_readings(
    model: ForkJoin, single: Line, sojourn: Time, waiting: Time, jobs: Callable[[int], Count]
) -> Readings:
    """`jobs` builds the count of the jobs beyond the first 0 or 1; its mean follows from Little's law."""
    arith, rate = single.arith, single.arrivals.rate
    return {
        "sojourn_time": sojourn,
        "waiting_time": waiting,
        "jobs": lambda: DeferredCount(rate * sojourn.moment(1), lambda: jobs(0), arith, sojourn.approximation),
        "queued": lambda: DeferredCount(rate * waiting.moment(1), lambda: jobs(1), arith, sojourn.approximation),
        "throughput": rate,
        "utilization": lambda: model.branch.load(arith),
    }


def analyze(model: ForkJoin, options: Options) -> Solution:
    arith, tol, law = options.arith, options.tol, model.branch.services[0].phase_form(options.arith)
    single = Line(model.branch.arrivals(arith), lone(law, arith), arith, tol)
    gap = lag_gap(single, law)
    rounding = rounding_error(single, gap)
    if rounding > tol:
        raise AccuracyError(f"rounding may reach {rounding:.1e} at this load; try arith='real:30'")
    terms = 2 + math.ceil(-math.log(tol) * (0.2 - 0.1 * math.log(gap)))
    ahead, change = leading_line(single, law, gap, terms), math.inf
    while change > tol - rounding:
        terms, coarser = terms + 2 + terms // 4, ahead
        if terms > 6 * arith.digits or pair_order(single.arrivals.order, len(law.exits), terms) > 1.5 * MAX_ORDER:
            raise AccuracyError(f"the lag between the branches still leaves an error of {change:.1e}; loosen tol")
        ahead = leading_line(single, law, gap, terms)
        change = float(abs((ahead.summary - coarser.summary) / single.summary).max())
    slack = (change / 100 + rounding) / (100 * tol)

    def jobs(skipped: int) -> Count:
        own, fewer = (line.jobs.excess(skipped) if skipped else line.jobs for line in (single, ahead))
        return LaterCount(own, fewer, slack)

    sojourn = LaterTime(single.sojourn_time, ahead.sojourn_time, slack)
    readings = shared_readings(model, single, sojourn, LaterTime(single.waiting_time, ahead.waiting_time, slack), jobs)
    readings["wait_probability"] = 2 * single.summary[0] - ahead.summary[0]
    details = {
        "terms": terms,
        "residual": change,
        "iterations": ahead.returns.iterations,
        "Psi": ahead.psi,
        "K": ahead.growth,
        "branch_sojourn_mean": single.summary[1],
    }
    return Solution(readings, change + rounding, details)
