"""The sojourn where every job is in service and has phases, from the chain that follows one on `Mixes`."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np

from sojourn.model import Queue
from sojourn.numerics.arith import DOUBLE, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.krylov import Projection, Reading
from sojourn.numerics.lazy import lazy
from sojourn.numerics.level_samples import Sample
from sojourn.numerics.linalg import norm
from sojourn.numerics.shapes import RelayedTime
from sojourn.numerics.signed_chain import SignedElimination
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.tones import cycle_tones
from sojourn.numerics.truncation import Cut
from sojourn_ldqbd.projector import Projector
from sojourn_ldqbd.tagged import TaggedJob

_FEWEST_TERMS = 8
_WORTH = 10  # times fewer states; each has many more moves
_BODY, _NEAR, _FAR = 4, 1000, 1  # shifts over the mean, which suit these times


def _is_stiff(queue: Queue, tol: float) -> bool:
    """Signed rates leave noise in proportion to the quickest, and two noisy degrees could agree by chance."""
    service, slowest = queue.services[0], 1 if queue.speeds is None else float(queue.speeds.min())
    quickest = norm(queue.arrivals().d0) / slowest + norm(service.phase_form().generator)
    return bool(quickest * norm(service.phase_times()) * DOUBLE.eps > tol / 100)


def on_mixes(
    projector: Projector,
    job_class: int | None,
    tol: float,
    levels: Callable[[float], Cut],
    whole: Callable[[float], Cut],
    missing: float,
) -> Cut:
    """`levels` gives a cut of the station, and `whole` one of the time by all multisets."""
    found, above, below = levels(missing)
    top, degrees = len(found.vectors) - 1, projector.degrees(_FEWEST_TERMS)
    if len(degrees) < 2 or projector.shrinks(degrees[0], top) < _WORTH or _is_stiff(projector.queue, tol):
        return whole(missing)

    def chain(degree: int) -> SparseChain:
        blocks, sample = projector.blocks(degree), Sample.whole(projector.levels(degree, top))
        return TaggedJob(blocks, sample, None, job_class, blocks.servers.law, True, None).chain()

    ripples = any(cycle_tones(generator, tol) for generator in projector.queue.cycles())
    by_degree = [_Followed(partial(chain, degree), tol) for degree in degrees]
    return Cut(_Agreed(by_degree, cache(lambda: whole(missing).value), tol, ripples=ripples), above, below)


class _Followed:
    """The chain at one degree."""

    def __init__(self, build: Callable[[], SparseChain], tol: float) -> None:
        self._build, self._tol = build, tol
        self._projections: dict[float, Projection] = {}

    @lazy
    def chain(self) -> SparseChain:
        return self._build()

    @lazy
    def elimination(self) -> SignedElimination:
        return SignedElimination(self.chain)

    def read(self, shift: float, name: str, points: Sequence[Vector]) -> Reading:
        if shift not in self._projections:
            killed = SignedElimination(self.chain._replace(exits=self.chain.exits + shift))
            self._projections[shift] = Projection(self.chain, killed.accumulated, shift, 3 * self._tol)
        return self._projections[shift].read(name, points, lambda _: False)


class _Agreed(RelayedTime):
    """Each value comes from the first two degrees in a row that agree on it, or else from `whole`."""

    def __init__(self, by_degree: list[_Followed], whole: Callable[[], Time], tol: float, *, ripples: bool) -> None:
        self.by_degree, self.whole, self.tol, self.ripples, self.arith = by_degree, whole, tol, ripples, DOUBLE

    def moment(self, order: int) -> float:
        orders = range(1, max(order, 2) + 1)  # one alone might agree by chance
        for pair in pairwise(self.by_degree):
            coarse, fine = (np.array([followed.elimination.moment(k) for k in orders]) for followed in pair)
            if (abs(fine - coarse) <= self.tol / 2 * fine).all():
                return float(fine[order - 1])
        return float(self.whole().moment(order))

    def _settled(self, shift: float, name: str, points: Sequence[Vector]) -> Vector:
        """NaN where no value is sure. A higher degree is no help where the sum of exponentials has not settled."""
        found, todo = np.full(len(points[0]), np.nan), np.arange(len(points[0]))
        for pair in pairwise(self.by_degree):
            if not len(todo):
                break
            coarse, fine = (followed.read(shift, name, [part[todo] for part in points]) for followed in pair)
            agrees = fine.is_settled & (abs(fine.values - coarse.values) <= 20 * self.tol * fine.values)
            found[todo[agrees]], todo = fine.values[agrees], todo[fine.is_settled & ~agrees]
        return found

    def _by_whole(self, function: str, points: Sequence[Vector]) -> Vector:
        return getattr(self.whole(), function)(*points)

    def relay(self, function: str, *points: Vector) -> Vector:
        if self.ripples:
            return self._by_whole(function, points)
        mean, found = self.by_degree[0].elimination.moment(1), np.full(len(points[0]), np.nan)
        is_near = points[0] < (0.5 if function == "quantile" else mean)
        for shift, suits in (_BODY, True), (_NEAR, is_near), (_FAR, ~is_near):
            rest = np.isnan(found) & suits
            found[rest] = self._settled(shift / mean, function, [part[rest] for part in points])
        if (rest := np.isnan(found)).any():
            found[rest] = self._by_whole(function, [part[rest] for part in points])
        return found
