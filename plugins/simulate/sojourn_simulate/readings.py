"""The metrics of a steady run and their confidence intervals, from its batches and histograms."""

from functools import partial
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.model.station import Facility
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.distributions import Table, Variable
from sojourn.result.solution import COUNTS, METRICS, TIMES, Readings
from sojourn_simulate.histogram import BinnedSlots, BinnedTime
from sojourn_simulate.intervals import Ratio
from sojourn_simulate.kernel.records import ABANDONED, NONE, SERVED, SOJOURN, SUMS
from sojourn_simulate.layout import PASSAGE, Layout
from sojourn_simulate.machine import Machine
from sojourn_simulate.plan import Place

COLUMN = {name: index for index, name in enumerate(SUMS.names or ())}
_ADMITTED, _ARRIVING = ("served", "abandoned"), ("served", "abandoned", "lost")
_RATIOS = {
    "jobs": (("jobs",), ("time",)),
    "queued": (("queued",), ("time",)),
    "waiting_time": (("served_wait", "abandoned_wait"), _ADMITTED),
    "served_waiting_time": (("served_wait",), ("served",)),
    "sojourn_time": (("sojourn",), _ADMITTED),
    "throughput": (("served",), ("time",)),
    "loss_probability": (("lost",), _ARRIVING),
    "abandon_probability": (("abandoned",), _ARRIVING),
    "wait_probability": (("waited",), _ADMITTED),
}
_HISTOGRAMS = {"waiting_time": (SERVED, ABANDONED), "served_waiting_time": (SERVED,), "sojourn_time": (SOJOURN,)}


def places_of(layout: Layout) -> dict[Place, int]:
    """The tallies by place, as users name them."""
    found = {place: index for place, index in layout.tally_of.items() if place != PASSAGE}
    if not layout.plan.is_network:
        return {(None, job_class): index for (_, job_class), index in found.items()}
    return {place: index for place, index in found.items() if place[0] is None or not layout.plan.hides_stations}


def parts_of(layout: Layout, tally: int) -> list[int]:
    """The tallies that count the stays at a place: its classes', or its own."""
    return [index for index, row in enumerate(layout.tallies) if row.get("whole") == tally] or [tally]


def servers_at(layout: Layout, station: str | None) -> dict[str, int]:
    """The stations that a place's utilization is about, with their servers. A delay counts only where all are."""
    nodes = layout.plan.nodes if station is None else {station: layout.plan.nodes[station]}
    facilities = {name: node for name, node in nodes.items() if isinstance(node, Facility)}
    queues = {name: facility.servers for name, facility in facilities.items() if facility.discipline != "delay"}
    return queues or dict.fromkeys(facilities, 0)


class Batches:
    """The sums of successive parts of a run, by batch, tally and column."""

    def __init__(self, layout: Layout, sums: Matrix) -> None:
        self._layout, self._sums = layout, sums.copy()
        self._sums[:, :, COLUMN["time"]] = sums[:, NONE, COLUMN["time"], None]
        stays = slice(COLUMN["credit"], COLUMN["time"])
        for index, row in enumerate(layout.tallies):
            if row.get("whole"):
                self._sums[:, row["whole"], stays] += sums[:, index, stays]

    def column(self, tallies: Any, *names: str) -> Matrix:
        return np.sum([self._sums[:, tallies, COLUMN[name]] for name in names], axis=0)

    def ratio(self, tallies: Any, metric: str) -> Ratio:
        tops, bottoms = _RATIOS[metric]
        return Ratio(self.column(tallies, *tops), self.column(tallies, *bottoms))

    def utilization(self, station: str | None, tally: int) -> Ratio:
        """Busy time is integrated by station, and split among classes by the server time that their jobs used."""
        layout = self._layout
        servers = servers_at(layout, station)
        busy = self.column([layout.tally_of.get((name, None), NONE) for name in servers], "busy").sum(axis=1)
        if whole := layout.tallies[tally]["whole"]:
            own, everyone = self.column(tally, "credit"), self.column(whole, "credit").sum()
            if not sum(servers.values()):
                busy = self.column(tally, "jobs") - self.column(tally, "queued")
            elif everyone:
                busy = own * (busy.sum() / everyone)
        return Ratio(busy, self.column(tally, "time") * (sum(servers.values()) or 1))


class Measured:
    """What a finished run shows. It keeps the histograms, and lets the rest of the machine go."""

    def __init__(self, machine: Machine, batches: Batches) -> None:
        self._layout, self._batches = machine.layout, batches
        self._dwell, self._bins, self._first = machine.dwell, machine.bins, machine.tallies["histograms"].copy()
        self._scale = float(machine.world["slack"]), int(machine.world["bin_shift"])
        self._names = ("jobs",) if machine.layout.chain else METRICS
        self.places = places_of(machine.layout)

    def _ratio(self, place: Place, metric: str) -> Ratio:
        if metric == "utilization":
            return self._batches.utilization(place[0], self.places[place])
        return self._batches.ratio(self.places[place], metric)

    def metrics(self, station: str | None, job_class: str | None) -> Readings:
        if (station, job_class) not in self.places:
            return unvisited()
        return {metric: partial(self._metric, (station, job_class), metric) for metric in self._names}

    def _metric(self, place: Place, metric: str) -> Any:
        tally = self.places[place]
        if metric in COUNTS:
            return count_of(self._dwell[tally][metric])
        if metric in TIMES:
            return self.time(tally, metric)
        return _seen(self._ratio(place, metric))

    def time(self, tally: int, metric: str) -> Variable:
        rows = [self._first[part] + kind for part in parts_of(self._layout, tally) for kind in _HISTOGRAMS[metric]]
        time = BinnedTime([self._bins[row] for row in rows], *self._scale, _seen(self._batches.ratio(tally, metric)))
        return BinnedSlots(time) if self._layout.plan.time == "slotted" else time

    def half_widths(self, place: Place, slot: float) -> dict[str, float]:
        units = dict.fromkeys(TIMES, slot) | {"throughput": 1 / slot}
        return {metric: float(self._ratio(place, metric).half_width()) * units.get(metric, 1) for metric in self._names}


def _seen(ratio: Ratio) -> float:
    if np.isnan(ratio.value):
        raise AccuracyError("the run saw no such job; lengthen the run with a smaller tol")
    return float(ratio.value)


def count_of(weights: Vector, first: int = 0) -> Table:
    return Table(np.trim_zeros(weights) / weights.sum(), DOUBLE, first + int((weights > 0).argmax()))


def unvisited() -> Readings:
    nobody = Table(np.ones(1), DOUBLE)
    return {"jobs": nobody, "queued": nobody, "throughput": 0.0, "utilization": 0.0}
