"""Replications of a queue or a network, as the samples of a transient solve."""

from collections.abc import Callable

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Feature, Model
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.result.solution import Solution
from sojourn_simulate import replications
from sojourn_simulate.kernel.records import NONE, SNAPSHOT, UNLIMITED
from sojourn_simulate.layout import Layout
from sojourn_simulate.machine import Machine
from sojourn_simulate.readings import parts_of, places_of, servers_at
from sojourn_simulate.settings import Settings
from sojourn_simulate.traffic import machine_for

_LOG_ENTRIES = 2_000_000
_WINDOW = 0.05  # of the shortest mean service, on each side of a time


def _windows(layout: Layout, times: Vector) -> tuple[Vector, Vector]:
    """The spans whose completions give the momentary throughput: the next slot, or a short time around."""
    if layout.plan.time == "slotted":
        return times, times + 1
    widest = _WINDOW / max(
        facility.service_of(job_class).rate * max(map(float, [1] if facility.speeds is None else facility.speeds))
        for name, facility in layout.facilities.items()
        for job_class in layout.visitors[name]
    )
    half = np.clip(times, widest / 5, widest)
    return np.maximum(times - half, 0), times + half


class Snapshots:
    def __init__(self, machine: Machine, times: Vector, *, switches_class: bool) -> None:
        self._machine, self._layout, self._switches_class = machine, machine.layout, switches_class
        self._starts, self._ends = _windows(self._layout, times)
        probes, where = np.unique([times, self._starts, self._ends], return_inverse=True)
        self._probes = where.reshape(3, -1)
        machine.set(probes=probes)
        self.places = places_of(self._layout)
        self.watched = [self._layout.tally_of[name, None] for name in self._layout.facilities]
        self.most_at_once = max(1, _LOG_ENTRIES // (len(probes) * len(machine.tallies)))
        self.jobs = 0
        self.tick: Callable[[], None] = lambda: None

    def sample(self, replications: int, times: int) -> dict[str, Matrix]:
        machine, (now, start, end) = self._machine, self._probes[:, :times]
        log = np.zeros((replications, end.max() + 1, len(machine.tallies)), SNAPSHOT)
        machine.set(log=log, logged=0, log_limit=log.size, probe_count=log.shape[1])
        machine.tick = self.tick
        machine.run(UNLIMITED)
        self.jobs = int(machine.world["visits"])
        jobs, queued = log["jobs"][:, now], log["queued"][:, now]
        if self._layout.chain:
            return {"jobs": jobs}
        rates = (log["served"][:, end] - log["served"][:, start]) / (self._ends - self._starts)[:times, None]
        for tally in set(self.places.values()):
            rates[..., tally] = rates[..., parts_of(self._layout, tally)].sum(axis=-1)
        return {"jobs": jobs, "queued": queued, "throughput": rates, "utilization": self._utilization(jobs - queued)}

    def _utilization(self, serving: Matrix) -> Matrix:
        layout, found = self._layout, np.zeros(serving.shape)
        for tally, (station, job_class) in enumerate(layout.place_of):
            servers = servers_at(layout, station) if tally not in (NONE, layout.passages) else {}
            for name, count in servers.items():
                if (name, job_class) in layout.tally_of:
                    everyone = np.maximum(serving[..., layout.tally_of[name, None]], 1)
                    share = np.minimum(count / everyone, 1) if count else 1
                    found[..., tally] += serving[..., layout.tally_of[name, job_class]] * share
            found[..., tally] /= sum(servers.values()) or 1
            if station is None and job_class and self._switches_class:
                found[..., tally] = np.nan  # a station's classes no longer tell the jobs' origins
        return found


def simulate(model: Model, options: Options, settings: Settings) -> Solution:
    machine, times = machine_for(model, options, settings), DOUBLE.array(options.times)
    notes = ("the momentary throughput is the mean over a tenth of a service time",)
    if is_slotted := Feature.SLOTS in model.features:
        times = np.floor(times / float(getattr(model, "slot_length", None) or 1) * (1 + 4 * DOUBLE.eps))
    times, order = np.unique(times, return_inverse=True)
    subject = Snapshots(machine, times, switches_class=Feature.CLASS_SWITCHING in model.features)
    return replications.transient(subject, order, settings, () if is_slotted or machine.layout.chain else notes)
