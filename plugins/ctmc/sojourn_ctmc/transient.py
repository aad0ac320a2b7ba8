"""The metrics at given times after the start."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Network, Queue
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Count
from sojourn.numerics.evolution import Evolution
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.truncation import Cut, DeepeningCount
from sojourn.result.solution import COUNTS, Readings, Solution
from sojourn_ctmc import cuts, sizing
from sojourn_ctmc.analysis import deepened, nobody
from sojourn_ctmc.census import Census, Place
from sojourn_ctmc.chains import built
from sojourn_ctmc.explore import Graph
from sojourn_ctmc.layout import QUEUE, Group, layout_of
from sojourn_ctmc.parts import Parts


def _with_alarms(parts: Parts, graph: Graph, initial: Vector, groups: Sequence[Group]) -> SparseChain:
    """The chain with one more state for each cut, into which it falls as fast as that cut drops jobs."""
    arith, noted, moves = parts.arith, graph.noted, [(graph.sources, graph.targets, graph.rates)]
    for alarm, group in enumerate(groups, len(initial)):
        drops = noted.counts(parts.notes.get(("cut", group))) > 0
        moves.append((noted.sources[drops], np.full(drops.sum(), alarm), noted.rates[drops]))
    initial = np.concatenate([initial, arith.zeros(len(groups))])
    sources, targets, rates = map(np.concatenate, zip(*moves, strict=True))
    return SparseChain(initial, arith.zero, sources, targets, rates, arith.zeros(len(initial)), arith)


class _Evolved:
    """`dropped` bounds the chance that each cut has turned a job away: its alarm is as likely to have come first."""

    below = 0.0

    def __init__(self, parts: Parts, limits: Mapping[Group, int], times: Vector, options: Options) -> None:
        graph, initial = built(parts, limits, options.initial_jobs)
        chain, depth = _with_alarms(parts, graph, initial, list(limits)), sizing.depth_of(parts.arith)
        rows, self.error, _ = Evolution(chain, times, depth, options.tol, is_slotted=False).run()
        self.limits, self.census, self.laws = limits, Census(parts, graph), rows[:, : len(initial)]
        self.dropped = {group: 2 * float(rows[-1, alarm]) for alarm, group in enumerate(limits, len(initial))}
        self.above = sum(self.dropped.values())


class Transient:
    def __init__(self, model: Queue | Network, options: Options) -> None:
        self._options, self._is_queue = options, isinstance(model, Queue)
        self._parts = Parts(model, layout_of(model), options.arith)
        self._times, self._index = np.unique(options.arith.array(options.times), return_inverse=True)
        limits = cuts.until(model, self._parts.layout, options, closely=True)
        self._last = _Evolved(self._parts, limits, self._times, options)
        self._first = self._within(options.tol / 1e3)

    def _within(self, missing: float) -> _Evolved:
        start = self._options.initial_jobs
        while (last := self._last).above > missing:
            aim, limits = missing / (10 * len(last.limits)), dict(last.limits)
            for group, dropped in last.dropped.items():
                if dropped > aim:
                    factor = min(math.log(aim) / math.log(dropped), 4) if dropped < 0.01 else 2
                    limits[group] = start + 1 + math.ceil((limits[group] - start) * factor)
            self._last = _Evolved(self._parts, limits, self._times, self._options)
        return last

    def _count(self, time: int, place: Place, metric: str) -> Count:
        def cut(missing: float) -> Cut:
            evolved = self._within(missing)
            return Cut(evolved.census.table(evolved.laws[time], place, metric), evolved.above)

        table = self._first.census.table(self._first.laws[time], place, metric)
        is_open_ended = self._times[time] and table.upper and self._first.census.is_cut(place)
        return DeepeningCount(cut, self._options.arith, self._options.tol) if is_open_ended else table

    def _readings(self, time: int, station: str | None, job_class: str | None) -> Readings:
        place = (QUEUE if self._is_queue else station, job_class)
        if not self._first.census.kinds(place):
            return nobody(self._parts)

        def mean(metric: str) -> Number:
            def of(evolved: _Evolved) -> Number:
                return evolved.laws[time] @ getattr(evolved.census, metric)(place)

            largest = float(getattr(self._first.census, metric)(place).max()) or 1
            return deepened(self._first, self._within, of, self._options.tol / largest)

        readings: Readings = {metric: partial(self._count, time, place, metric) for metric in COUNTS}
        return readings | {metric: partial(mean, metric) for metric in ("throughput", "utilization")}

    def solution(self) -> Solution:
        first = self._first
        details = {"states": len(first.laws[0]), "cuts": cuts.named(first.limits), "dropped": first.above}
        error = first.error + (self._options.tol / 10 if first.above else 0)
        return Solution({}, error, details, at=lambda index: partial(self._readings, int(self._index[index])))
