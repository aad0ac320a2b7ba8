"""The fixed point that every method shares. A method is a function from the traffic to each desk's feed."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from sojourn.errors import UnstableError
from sojourn.model import Network
from sojourn.model.general_laws import General
from sojourn.numerics.arith import DOUBLE, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.settle import settle
from sojourn.result import Readings, Solution
from sojourn.result.network import NetworkMetrics
from sojourn_decomposition import can_condition, departures, expected_error, flows, spectral
from sojourn_decomposition.answers import Answer
from sojourn_decomposition.bursts import MAX_SCV
from sojourn_decomposition.joins import joined
from sojourn_decomposition.layout import Layout, Traffic
from sojourn_decomposition.populations import Cycles
from sojourn_decomposition.stand_ins import Feed

Method: TypeAlias = Callable[[Traffic], Callable[[int], Feed]]

METHODS: dict[str, Method] = {
    "dec.spectral": spectral.feeds,
    "dec.mmap": departures.feeds,
    "mna": flows.renewal_feeds,
    "dec.source": flows.source_feeds,
    "dec.source.mmap": flows.source_feeds,
    "dec.poisson": flows.poisson_feeds,
}
_TOL = 3e-4


def metrics_of(layout: Layout, answers: dict[int, Answer]) -> NetworkMetrics:
    by_name = {answer.desk.name: answer for answer in answers.values()}

    def at(station: str, job_class: str) -> Readings:
        return by_name[station].readings(by_name[station].desk.classes.index(job_class))

    joiner = partial(joined, layout, answers)
    return NetworkMetrics(layout.model, DOUBLE, at, lambda station: by_name[station].counts(None), joiner)


class _Rounds:
    """The unknowns are the fractions that pass each desk which sheds, and the throughputs of the closed chains.

    Only the desks that decide them are solved in each round. Their stays are unknowns too, since flows depend on them.
    """

    def __init__(self, layout: Layout, method: Method) -> None:
        self.layout, self.method = layout, method
        self.shedding = [stop for desk in layout.desks if desk.sheds for stop in range(layout.served)[desk.stops]]
        closed = {name for name, _ in layout.model.routing.closed_stops}
        self.deciding = [row for row, desk in enumerate(layout.desks) if desk.sheds or desk.name in closed]

    @lazy
    def cycles(self) -> Cycles:
        return Cycles(self.layout)

    def _passing(self, logs: Vector) -> Vector:
        passing = np.ones(len(self.layout.stops))
        passing[self.shedding] = np.exp(np.minimum(logs, 0))
        return passing

    def start(self) -> Vector:
        """As for a fluid, where a desk sheds just what it cannot serve."""
        layout, rows = self.layout, self.layout.desk_of[self.shedding]

        def step(logs: Vector) -> tuple[Vector, Vector]:
            rates = layout.open_rates(self._passing(logs))
            return -np.log(np.maximum(layout.loads(rates)[rows], 1)), rates

        logs, rates, _ = settle(step, np.zeros(len(rows)), 0.02, "the overloads")
        throughputs = self.cycles.first_throughputs(rates)
        return np.concatenate([logs, np.log(throughputs), np.zeros(len(self.deciding))])

    def step(self, point: Vector) -> tuple[Vector, tuple[Traffic, Callable[[int], Feed], dict[int, Answer]]]:
        layout = self.layout
        logs, throughputs, stays = np.split(point, np.cumsum([len(self.shedding), len(layout.visits)]))
        passing = self._passing(logs)
        open_rates = layout.open_rates(passing)
        throughputs = self.cycles.feasible(open_rates * passing, np.exp(throughputs))
        traffic = Traffic(layout, open_rates + self.cycles.seen(throughputs), passing)
        means, traffic.waits = traffic.means[self.deciding], np.full(len(layout.desks), np.nan)
        traffic.waits[self.deciding] = means * np.maximum(np.expm1(stays), 0)
        feeds = self.method(traffic)
        answers = Answer.to_all(traffic, {row: feeds(row) for row in self.deciding})
        passing = passing.copy()
        for answer in answers.values():
            passing[answer.desk.stops] = np.maximum(answer.passing, 1e-100)
        if len(throughputs):
            for answer in answers.values():
                answer.rates = (open_rates + throughputs @ layout.visits)[answer.desk.stops]
            cycle_times = metrics_of(layout, answers).end_to_end
            throughputs = self.cycles.balance(traffic, open_rates, throughputs, answers, cycle_times)
        stays = np.log1p([answer.wait for answer in answers.values()] / means)
        return np.concatenate([np.log(passing[self.shedding]), np.log(throughputs), stays]), (traffic, feeds, answers)

    def solve(self) -> tuple[dict[int, Answer], int]:
        layout, rounds = self.layout, 1
        if self.deciding:
            point, (traffic, feeds, answers), rounds = settle(self.step, self.start(), _TOL, "the flows")
            logs, throughputs, _ = np.split(point, np.cumsum([len(self.shedding), len(layout.visits)]))
            rates = layout.open_rates(self._passing(logs)) + np.exp(throughputs) @ layout.visits
        else:
            traffic = Traffic(layout, rates := layout.offered, DOUBLE.ones(len(layout.stops)))
            feeds, answers = self.method(traffic), {}
        others = [row for row in range(len(layout.desks)) if row not in answers]
        for row in others:
            if (load := traffic.loads.item(row)) >= 1:
                name, remedy = layout.desks[row].name, "add servers or a capacity"
                cause = f"its load is {load:.6g} after the losses upstream and must be below 1"
                raise UnstableError(f"station {name!r} is unstable: {cause}; {remedy}", load)
        answers |= Answer.to_all(traffic, {row: feeds(row) for row in others})
        for answer in answers.values():
            answer.rates = rates[answer.desk.stops]
        return answers, rounds


def decompose(model: Network, method: str) -> Solution:
    layout = Layout(model)
    if method == "dec.spectral" and can_condition(model):
        from sojourn_decomposition.conditioning import conditioned

        answers, rounds = conditioned(layout)
    else:
        answers, rounds = _Rounds(layout, METHODS[method]).solve()
    by_name = {answer.desk.name: answer for _, answer in sorted(answers.items())}
    details: Readings = {
        "iterations": rounds,
        "stations": lambda: {name: answer.stand_in.queue for name, answer in by_name.items()},
        "station_methods": {name: answer.result.method for name, answer in by_name.items()},
    }
    gaps = [float(origin.arrival.scv) for origin in layout.origins if isinstance(origin.arrival, General)]
    is_wild = max([law.scv for law in layout.moments] + gaps) >= MAX_SCV
    notes = (f"the flows take a law's scv as {MAX_SCV:g}, which is less than it is",) if is_wild else ()
    worst = max(answer.result.error for answer in answers.values())
    error = math.hypot(expected_error(model, method), worst / 2, is_wild)
    return Solution(metrics_of(layout, answers), error, details, notes)
