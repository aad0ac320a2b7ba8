"""The steady-state metrics of a model, each from a chain that is cut far enough out for it."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sojourn.hooks import Options
from sojourn.model import Network, Queue
from sojourn.numerics.arith import Number
from sojourn.numerics.distributions import Atoms, Count, Table, Time, Unavailable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.shapes import DeferredTime, time_like
from sojourn.numerics.truncation import Cut, DeepeningCount, DeepeningTime, Truncated
from sojourn.result.network import NetworkMetrics
from sojourn.result.solution import COUNTS, TIMES, Readings, Solution, read
from sojourn_ctmc import cuts
from sojourn_ctmc.census import Place
from sojourn_ctmc.chains import Solved, cutter
from sojourn_ctmc.explore import TooLarge
from sojourn_ctmc.layout import QUEUE, layout_of, loses_under_way
from sojourn_ctmc.parts import Parts
from sojourn_ctmc.station import QUIT
from sojourn_ctmc.stays import Absorption

T = TypeVar("T", bound=Truncated)

_SHAPE_SECONDS = 5  # beyond, a network gives an approximate shape
_FINEST = 1e-290
_SEVERAL = (
    "the order of the jobs never mixes fully, so the steady state depends on it; this is the mean over a random start"
)


def nobody(parts: Parts) -> Readings:
    empty = Table(parts.arith.ones(1), parts.arith)
    return {"jobs": empty, "queued": empty, "throughput": parts.arith.zero, "utilization": parts.arith.zero}


def deepened(first: T, within: Callable[[float], T], of: Callable[[T], Number], tol: float) -> Number:
    """A number from the first chain that misses so little probability that it is within `tol`."""
    chain = first
    while (value := of(chain)) and chain.above > max(tol * value / 10, _FINEST):
        chain = within(max(tol * float(value) / 100, _FINEST))
    return value


def _flows(solved: Solved, place: Place) -> tuple[Number, Number, Number]:
    """The rates at which a place's jobs are served, abandon and are lost."""
    census, kinds = solved.census, solved.census.kinds(place)
    quits = sum(solved.mean(census.rate(name, own, QUIT)) for name, own in kinds.items())
    lost = sum(census.noted(solved.probabilities, "lost", name, kind) for name, own in kinds.items() for kind in own)
    return solved.mean(census.throughput(place)), quits, lost


def _share(solved: Solved, place: Place, fate: int) -> Number:
    flows = _flows(solved, place)
    return flows[fate] / sum(flows)


def _by_little(solved: Solved, place: Place, metric: str) -> Number:
    present = solved.census.count(place, "jobs" if metric == "sojourn_time" else "waiting")
    return solved.mean(present) / sum(_flows(solved, place)[:2])


class Analysis:
    def __init__(self, model: Queue | Network, options: Options) -> None:
        self.model, self.arith, self.tol = model, options.arith, options.tol
        self.parts = Parts(model, layout_of(model), options.arith)
        self._within = cutter(self.parts, cuts.tails(model, self.parts.layout, closely=True), options)
        self.first = self._within(options.tol / 1e3)

    def solution(self) -> Solution:
        first, stationary = self.first, self.first.stationary
        details = {
            **stationary.details,
            "states": len(first.probabilities),
            "moves": len(first.census.graph.rates),
            "probabilities": first.probabilities,
            "cuts": cuts.named(first.limits),
            "dropped": first.above,
        }
        error = stationary.error + (self.tol / 10 if first.above else 0)
        return Solution(self.metrics, error, details, (_SEVERAL,) * (len(stationary.classes) > 1))

    def metrics(self, station: str | None, job_class: str | None) -> Readings:
        place = (QUEUE if isinstance(self.model, Queue) else station, job_class)
        if not self.first.census.kinds(place):
            return nobody(self.parts)
        numbers: dict[str, Callable[[Solved], Number]] = {
            "utilization": lambda solved: solved.mean(solved.census.utilization(place)),
            "abandon_probability": lambda solved: _share(solved, place, 1),
            "loss_probability": lambda solved: _share(solved, place, 2),
            "wait_probability": lambda solved: solved.stays(place).wait_probability(),
        }
        if not self._can_wait(place):
            numbers["wait_probability"] = lambda _: self.arith.zero
        if is_starved := not any(_flows(self.first, place)):
            numbers = {"utilization": numbers["utilization"]}
        readings: Readings = {name: partial(self._number, of) for name, of in numbers.items()}
        readings["throughput"] = partial(self._throughput, place)
        readings |= {metric: partial(self._count, place, metric) for metric in COUNTS}
        return readings | {metric: partial(self._time, place, metric) for metric in TIMES if not is_starved}

    def _number(self, of: Callable[[Solved], Number], reach: float = 1) -> Number:
        return deepened(self.first, self._within, of, self.tol / reach)

    def _throughput(self, place: Place) -> Number:
        fastest = float(self.first.census.throughput(place).max()) or 1
        return self._number(lambda solved: solved.mean(solved.census.throughput(place)), fastest)

    def _count(self, place: Place, metric: str) -> Count:
        def cut(missing: float) -> Cut:
            solved = self._within(missing)
            return Cut(solved.census.table(solved.probabilities, place, metric), solved.above)

        table = self.first.census.table(self.first.probabilities, place, metric)
        if not self.first.census.is_cut(place) or not (table.upper or self._can_wait(place)):
            return table
        count = DeepeningCount(cut, self.arith, self.tol)
        count.lower = table.lower
        return count

    def _can_wait(self, place: Place) -> bool:
        stations = (self.parts.stations[name] for name in self.first.census.kinds(place))
        return any(station.facility.makes_wait or station.has_orbit for station in stations)

    def _time(self, place: Place, metric: str) -> Time:
        if metric != "sojourn_time" and not self._can_wait(place):
            return Atoms.at(0, self.arith)
        if metric == "served_waiting_time" and not _flows(self.first, place)[1]:
            metric = "waiting_time"
        if metric == "served_waiting_time" or (place[0] is None and loses_under_way(self.model)):
            return self._followed(place, metric)
        longest = (1 + self.first.census.count(place, "jobs").max()) / float(sum(_flows(self.first, place)[:2]))
        mean = self._number(lambda solved: _by_little(solved, place, metric), longest)
        return DeferredTime(mean, lambda: self._shape(place, metric, mean), self.arith, None)

    def _followed(self, place: Place, metric: str, *, can_guess: bool = False) -> Time:
        def cut(missing: float) -> Cut:
            solved = self._within(missing)
            return Cut(time if solved is self.first else solved.stays(place).time(metric), solved.above)

        time = self.first.stays(place).time(metric)
        if can_guess and isinstance(time, Absorption):
            time.check_pace(_SHAPE_SECONDS)
        if not self.first.above or time.approximation or time.upper < math.inf:
            return time
        return DeepeningTime(cut, self.arith, self.tol)

    def _shape(self, place: Place, metric: str, mean: Number) -> Time:
        try:
            return self._followed(place, metric, can_guess=isinstance(self.model, Network))
        except TooLarge as error:
            if isinstance(self.model, Queue):
                raise Unavailable(f"gives only its mean: {error}") from None
            reason = f"its shape is a guess, since {error}"
        if place[0] is None:
            return DeferredTime(mean, lambda: read(self._separately(*place), metric), self.arith, reason)
        waits = 1 if metric == "sojourn_time" else read(self.metrics(*place), "wait_probability")
        return DeferredTime(mean, lambda: time_like([mean], self.arith, at_zero=1 - waits), self.arith, reason)

    @lazy
    def _separately(self) -> NetworkMetrics:
        """End-to-end times as sums of independent visits."""
        assert isinstance(self.model, Network)
        return NetworkMetrics(self.model, self.arith, self.metrics)
