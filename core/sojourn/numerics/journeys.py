"""The total of independent times spent along a random route, and the longest of several."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Time, Unavailable, Variable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.markov import occupancy
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.shapes import (
    DeferredCount,
    DeferredTime,
    ShiftedTime,
    count_like,
    known_moments,
    time_like,
    undeferred,
)

MAX_PHASES = 600
"""The largest chain that a journey is built as. Past it the stops, and then the whole, are fitted by moments."""
_FAINT = 1e-6


class Walk:
    """A random route over stops: it begins by `start`, goes on by `moves`, and finishes by `ends` or fails by `fails`.

    Each row of `moves` sums to 1 with its entries of `ends` and `fails`.
    """

    def __init__(self, start: Vector, moves: Matrix, ends: Vector, fails: Vector, arith: Arith) -> None:
        self.start, self.moves, self.ends, self.fails, self.arith = start, moves, ends, fails, arith

    @lazy
    def occupancy(self) -> Matrix:
        return occupancy(self.moves, self.ends + self.fails, self.arith)

    @lazy
    def visits(self) -> Vector:
        return self.start @ self.occupancy

    @lazy
    def chance(self) -> Number:
        """The probability of finishing."""
        return self.visits @ self.ends

    def given_finish(self) -> tuple["Walk", Vector]:
        """The walk of those that finish, and the indices of the stops that they can visit."""
        if not self.fails.any():
            return self, np.arange(len(self.start))
        finish = self.occupancy @ self.ends
        kept = np.flatnonzero((finish > 0) & (self.visits > 0))
        finish = finish[kept]
        moves = self.moves[np.ix_(kept, kept)] * finish / finish[:, None]
        start = self.start[kept] * finish / self.chance
        return Walk(start, moves, self.ends[kept] / finish, self.arith.zeros(len(kept)), self.arith), kept


def journey(walk: Walk, times: Sequence[Variable], approximation: str) -> Variable:
    """The total of the `times` at the stops of a walk that finishes. The mean needs no independence; the rest does.

    `approximation` says why the times may not be independent, and is empty if they are. Slots add up to a `Count`.
    """
    walk, kept = walk.given_finish()
    parts, arith = [times[index] for index in kept], walk.arith
    if len(parts) == 1 and not walk.moves.any():
        return parts[0]
    mean = walk.visits @ arith.array([part.moment(1) for part in parts])
    if isinstance(parts[0], Count):
        reason = approximation or "the total of the slots is fitted to two moments"
        return DeferredCount(mean, lambda: _slots(walk, parts), arith, reason)
    return _Journey(mean, walk, parts, approximation)


def in_turn(times: Sequence[Variable], approximation: str) -> Any:
    """The `journey` through these times, one after another."""
    arith = times[0].arith
    eye = arith.eye(len(times) + 1)
    return journey(Walk(eye[0, :-1], eye[1:, :-1], eye[-2, :-1], eye[-1, :-1], arith), times, approximation)


def _moments(walk: Walk, own: Sequence[Vector]) -> list[Number]:
    """The moments of the total from those at each stop, by the binomial theorem on this stop and the rest."""
    rest, found = [walk.arith.ones(len(walk.start))], []
    for order in range(1, len(own) + 1):
        whole = walk.occupancy @ sum(math.comb(order, j) * own[j - 1] * rest[order - j] for j in range(1, order + 1))
        rest.append(walk.moves @ whole)
        found.append(walk.start @ whole)
    return found


def _sure(walk: Walk) -> Vector:
    """The mask of the stops that every walk visits exactly once."""
    slack = 8 * len(walk.start) * walk.arith.eps
    return (abs(walk.visits - 1) <= slack) & (abs(walk.occupancy.diagonal() - 1) <= slack)


def _slots(walk: Walk, parts: Sequence[Variable]) -> Count:
    known = [known_moments(part, 2) for part in parts]
    seconds = [moments[1] if len(moments) > 1 else 2 * moments[0] ** 2 for moments in known]
    mean, second = _moments(walk, [walk.arith.array([moments[0] for moments in known]), walk.arith.array(seconds)])
    least = np.array([float(part.lower + (part.cdf(np.array([0]))[0] == 0 == part.lower)) for part in parts])
    onward = np.full(len(parts), np.inf)
    for _ in parts:  # the shortest route, by Bellman's recursion
        onward = least + np.where(walk.ends > 0, 0, np.where(walk.moves > 0, onward, np.inf).min(axis=1))
    return count_like(mean, second - mean**2, walk.arith, first=int(onward[walk.start > 0].min()))


class _Journey(DeferredTime):
    def __init__(self, mean: Number, walk: Walk, parts: Sequence[Variable], reason: str) -> None:
        self.mean, self.arith, self._walk, self._parts, self._reason = mean, walk.arith, walk, parts, reason

    @property
    def approximation(self) -> str:  # type: ignore[override]
        reason = self._reason or next((part.approximation for part in self._parts if part.approximation), "")
        if reason or all(self._is_kept):
            return reason
        return "the times at some stations are replaced by phase-type laws with their moments"

    def moment(self, order: int) -> Number:
        if order == 1:
            return self.mean
        known = [known_moments(part, order) for part in self._parts]
        if any(len(moments) < order for moments in known):
            diverges = any(_diverges(part, order) for part in self._parts)
            return self.arith.inf if diverges else self.built.moment(order)
        return _moments(self._walk, list(self.arith.array(known).T))[-1]

    def variance(self) -> Number:
        return Variable.variance(self)

    @lazy
    def _shifts(self) -> list[Number]:
        return [part.lower if is_sure else 0 for part, is_sure in zip(self._parts, _sure(self._walk), strict=True)]

    @lazy
    def _is_kept(self) -> list[bool]:
        """Which stops go into the chain as they are."""
        parts = [undeferred(part) for part in self._parts]
        orders = [len(part.initial) if isinstance(part, MatrixExponentialTime) else 0 for part in parts]
        longest = MAX_PHASES if sum(orders) <= MAX_PHASES else MAX_PHASES // len(parts)
        rows = zip(parts, orders, self._shifts, strict=True)
        return [0 < order <= longest or part.upper == shift for part, order, shift in rows]

    def _build(self) -> Time:
        phases = min(32, MAX_PHASES // len(self._parts))
        rows = zip(self._parts, self._shifts, self._is_kept, strict=True)
        parts = [undeferred(part) if is_kept else _fitted(part, shift, max(phases, 2)) for part, shift, is_kept in rows]
        parts = [part if isinstance(part, MatrixExponentialTime) else None for part in parts]
        if phases >= 4 and any(parts):
            total = _chained(self._walk, parts)
        else:
            own = self.arith.array([[part.moment(k) if part else 0 for part in parts] for k in (1, 2, 3)])
            total = time_like(_moments(self._walk, list(own)), self.arith, phases=MAX_PHASES // 2)
        return ShiftedTime(total, sum(self._shifts)) if any(self._shifts) else total


def _diverges(time: Variable, order: int) -> bool:
    try:
        return bool(time.moment(order) == math.inf)
    except Unavailable:
        return False


def _fitted(time: Variable, shift: Number, phases: int) -> Time:
    """A phase-type law like that of the time less `shift`."""
    moments = [time.arith.one, *known_moments(time, 3)]
    about = [
        sum(math.comb(k, j) * moments[j] * (-shift) ** (k - j) for j in range(k + 1)) for k in range(1, len(moments))
    ]
    at_zero = time.cdf(time.arith.array([shift]))[0] if len(about) > 1 else 0
    return time_like(about, time.arith, at_zero=at_zero, phases=phases)


def _chained(walk: Walk, parts: Sequence[Any]) -> Time:
    """One chain of all the stops' phases. A part of None takes no time."""
    arith, stops = walk.arith, len(parts)
    order = sum(len(part.initial) for part in parts if part)
    generator, closing = arith.zeros((order, order)), arith.zeros(order)
    enter, leave = arith.zeros((stops, order)), arith.zeros((order, stops))
    skipped, stays, first = arith.ones(stops), arith.zeros(stops), 0
    for stop, part in enumerate(parts):
        if part:
            own = slice(first, first := first + len(part.initial))
            generator[own, own], closing[own] = part.generator, part.closing
            enter[stop, own], leave[own, stop] = part.initial, part.exits
            skipped[stop], stays[stop] = part.at_zero, part.initial @ part.closing
    passing = occupancy(skipped[:, None] * walk.moves, stays + skipped * walk.ends, arith)
    lands, runs_out = passing @ enter, passing @ (skipped * walk.ends)
    return MatrixExponentialTime(
        walk.start @ lands,
        generator + leave @ (walk.moves @ lands),
        arith,
        exits=leave @ (walk.ends + walk.moves @ runs_out),
        closing=closing,
        at_zero=walk.start @ runs_out,
    )


def _tail_on_log_grid(time: Variable, floor: Number, points: Vector) -> Vector:
    """The tail at `floor` + `points`, continued as a power law once it is faint, since far tails are costly."""
    mean, tail = time.moment(1), time.arith.zeros(len(points))
    start, stop = 0, max(int(np.count_nonzero(points < 4 * mean)), 2)
    while start < len(points):
        tail[start:stop] = time.sf(floor + points[start:stop])
        before, last = tail[:stop][-2:]
        if last <= _FAINT * tail[0]:
            if last > 0:
                tail[stop:] = [last * (last / before) ** k for k in range(1, len(points) - stop + 1)]
            break
        start, stop = stop, stop + 2
    return tail


def longest(times: Sequence[Variable], approximation: str) -> Variable:
    """The largest of independent times, fitted to the moments that a quadrature of its tail gives."""
    arith = times[0].arith
    if len(times) == 1:
        return times[0]
    if any(time.moment(1) == math.inf for time in times):
        return max(times, key=lambda time: time.moment(1))
    floor = max(time.lower for time in times)
    scale = max(time.moment(1) for time in times)
    if not scale > 0:
        return times[0]
    if isinstance(times[0], Count):
        reach = max(int(time.quantile(arith.array([1 - 1e-10]), arith.array([1e-10]))[0]) for time in times)
        points = np.arange(reach + 1)
        tail = 1 - np.prod([time.cdf(points) for time in times], axis=0)
        mean, second = tail.sum(), tail @ (2 * points + 1)
        return DeferredCount(
            mean, lambda: count_like(mean, second - mean**2, arith, first=int(floor)), arith, approximation
        )
    step = 1 / 8  # the trapezoid rule in log x converges geometrically
    points = scale * arith.array(np.exp(np.arange(-24, 9, step)))
    tail, head = arith.zeros(len(points)), arith.ones(len(points))
    for time in times:
        own = _tail_on_log_grid(time, floor, points)
        tail, head = tail + head * own, head * (1 - own)
    moments = [k * step * (tail @ points**k) for k in (1, 2, 3)]

    def build() -> Time:
        at_floor = math.prod(time.cdf(arith.array([floor]))[0] for time in times)
        above = time_like(moments, arith, at_zero=at_floor)
        return ShiftedTime(above, floor) if floor else above

    return DeferredTime(floor + moments[0], build, arith, approximation)
