"""The number of jobs of all classes together.

Watched only while no higher class is present, the generating function of that number is in balance between arrivals
and departures. That gives it at each class's starts of service from those of the lower classes.
"""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.cauchy import aim, taylor
from sojourn.numerics.distributions import Count
from sojourn.numerics.lazy import lazy
from sojourn.numerics.tail_count import TailCount, in_stacks
from sojourn_priority.poisson import PoissonTiers
from sojourn_priority.tiers import Tiers


class _Sized:
    """A stack of rows, with the size that it would have if nothing had cancelled."""

    def __init__(self, rows: Matrix, size: Matrix | None = None) -> None:
        self.rows, self.size = rows, abs(rows) if size is None else size

    def __matmul__(self, matrices: Matrix) -> "_Sized":
        return _Sized(self.rows @ matrices, self.size @ abs(matrices))

    def __add__(self, other: "_Sized") -> "_Sized":
        return _Sized(self.rows + other.rows, self.size + other.size)


class Total:
    """The jobs present, or only those that are not in service. `parts` are the classes' counts."""

    def __init__(self, tiers: Tiers, parts: Sequence[Count], *, in_service: bool) -> None:
        self.tiers, self.parts, self.in_service, self.arith = tiers, parts, in_service, tiers.arith
        self.mean = sum(part.moment(1) for part in parts)
        self.ranks = range(len(parts))
        self.tail = in_stacks(self._tail, tiers.entries)

    def count(self) -> Count:
        return TailCount(self.mean, self._binomial, self.tail, lambda: self.limit, self.arith, self.tiers.tol)

    def _counted(self, rank: int) -> Matrix:
        return sum(self.tiers.marks[rank + 1 :], self.tiers.marks[rank])

    def _busy(self, t: Vector) -> _Sized:
        """E[(1 - t)^queued; the server is busy], by arrival phase."""
        tiers, z = self.tiers, (1 - t)[:, None, None]
        eye, idle = self.arith.eye(len(tiers.idle)), _Sized(tiers.idle[None, None, :])
        busy = leaving = _Sized(idle.rows * 0)
        # The first column stands for the row sums, which are known more accurately than by adding.
        summed = eye.copy()
        summed[:, 0] = self.arith.one
        starts: dict[int, _Sized] = {}
        uninterrupted = tiers.passage(0, self._counted(0), t)
        for rank in reversed(self.ranks):
            u, exits = tiers.passage(rank, self._counted(rank), t) if rank else uninterrupted
            pace = np.concatenate([exits[..., None], -u[..., 1:]], axis=-1) / t[:, None, None]
            own, known = tiers.during(rank, u, exits), idle @ pace
            if tiers.is_preemptive:
                known = known + busy @ (z * pace) + leaving @ -summed
            else:
                for lower, start in starts.items():
                    known = known + start @ (tiers.during(lower, u, exits) @ pace - summed)
            balance = summed - own @ pace
            inverse = self.arith.inv(balance)
            starts[rank] = start = known @ inverse
            start.size = start.size + abs(start.rows) @ (abs(summed) + abs(own) @ abs(pace)) @ abs(inverse)
            if tiers.is_preemptive:
                busy, leaving = busy + start @ own, leaving + start @ (eye + own @ u)
            else:
                busy = busy + start @ (tiers.during(rank, *uninterrupted) if rank else own)
        return busy

    def _tail(self, t: Vector) -> tuple[Vector, Vector]:
        busy, load = self._busy(t), sum(self.tiers.loads)
        factor = 1 - t if self.in_service else 1
        errors = (load + abs(factor) * busy.size.sum(axis=(1, 2))) * (2 * self.arith.eps)
        return (load - factor * busy.rows.sum(axis=(1, 2))) / t, errors / abs(t)

    @lazy
    def limit(self) -> float:
        """The radius of convergence minus 1. A class's work must grow more slowly than the next class's can."""

        def bounds(rank: int, higher: int) -> Vector:
            return self.tiers.limits(rank, higher, self._counted(higher))

        last = self.ranks[-1]
        above = [np.minimum(bounds(rank, rank), bounds(rank, rank + 1)).max() for rank in range(last)]
        return float(min(bounds(last, last).max(), *above))

    def _binomial(self, order: int) -> Number:
        if any(part.moment(order) == math.inf for part in self.parts):
            return self.arith.inf
        if isinstance(self.tiers, PoissonTiers):
            return self.tiers.total_binomial(order, in_service=self.in_service)
        tol, radius = aim(self.arith, self.tiers.tol), min(self.limit, 1e3)
        (terms,), (errors,), _ = taylor(lambda step: self.tail(-step)[0][None], radius, order - 1, self.arith)
        if not 2 * errors[-1] <= tol * (terms[-1] + self.mean / math.factorial(order)):
            raise AccuracyError("rounding spoils this moment of the total; add digits")
        return terms[-1]
