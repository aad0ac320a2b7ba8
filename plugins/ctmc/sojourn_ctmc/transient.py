"""The metrics at given times after the start, by uniformization."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Network, Queue
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Count
from sojourn.numerics.levels import scaled_products
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.truncation import Cut, DeepeningCount
from sojourn.result.solution import COUNTS, Readings, Solution
from sojourn_ctmc import cuts, sizing
from sojourn_ctmc.analysis import deepened, nobody
from sojourn_ctmc.census import Census, Place
from sojourn_ctmc.chains import built
from sojourn_ctmc.layout import QUEUE, Group, layout_of
from sojourn_ctmc.parts import Parts


def _laws(chain: SparseChain, times: Vector) -> Iterator[tuple[Vector, Vector]]:
    """At each of the rising times, the law of the state and the time spent in each state since the one before."""
    arith, law = chain.arith, chain.initial
    rate = chain.outflow().max() or arith.one
    step = chain.stepper(rate)
    for gap in np.diff(times, prepend=arith.zero):
        count = sizing.uniformized_steps(float(gap * rate))
        weights = scaled_products(gap * rate / arith.array(np.arange(1, count + 1)), arith) if gap else arith.ones(1)
        weights = weights / weights.sum()
        later = np.append(np.cumsum(weights[:0:-1])[::-1], arith.zero) / rate
        row, law, spent = law, 0 * law, 0 * law
        for weight, stay in zip(weights.tolist(), later.tolist(), strict=True):
            if not (weight or stay):
                break
            law, spent, row = law + weight * row, spent + stay * row, step(row)
        yield law, spent


class _Evolved:
    """`dropped` is the mean number of jobs that each cut has turned away, which bounds the chance that it did."""

    below = 0.0

    def __init__(self, parts: Parts, limits: Mapping[Group, int], times: Vector, initial_jobs: int) -> None:
        arith, (graph, initial) = parts.arith, built(parts, limits, initial_jobs)
        self.limits, self.census, self.laws, spent = limits, Census(parts, graph), [], 0 * initial
        chain = SparseChain(initial, arith.zero, graph.sources, graph.targets, graph.rates, 0 * initial, arith)
        for law, more in _laws(chain, times):
            self.laws.append(law)
            spent += more
        self.dropped = {group: float(self.census.noted(spent, "cut", group)) for group in limits}
        self.above = sum(self.dropped.values())
        self.error = arith.eps * (64 * len(times) + 2 * float(times[-1] * chain.outflow().max()))


class Transient:
    def __init__(self, model: Queue | Network, options: Options) -> None:
        self._options, self._is_queue = options, isinstance(model, Queue)
        self._parts = Parts(model, layout_of(model), options.arith)
        self._times, self._index = np.unique(options.arith.array(options.times), return_inverse=True)
        limits = cuts.until(model, self._parts.layout, options, closely=True)
        self._last = _Evolved(self._parts, limits, self._times, options.initial_jobs)
        self._first = self._within(options.tol / 1e3)

    def _within(self, missing: float) -> _Evolved:
        start = self._options.initial_jobs
        while (last := self._last).above > missing:
            aim, limits = missing / (10 * len(last.limits)), dict(last.limits)
            for group, dropped in last.dropped.items():
                if dropped > aim:
                    factor = min(math.log(aim) / math.log(dropped), 4) if dropped < 0.01 else 2
                    limits[group] = start + 1 + math.ceil((limits[group] - start) * factor)
            self._last = _Evolved(self._parts, limits, self._times, start)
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
