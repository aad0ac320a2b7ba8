"""The readings of every station and class."""

import math
from functools import partial

import numpy as np

from sojourn.model import Network
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.distributions import Count, Time
from sojourn.numerics.journeys import in_turn
from sojourn.numerics.shapes import DeferredCount, DeferredTime, count_like, time_like
from sojourn.result import Readings, Solution
from sojourn.result.network import NetworkMetrics
from sojourn_bgchain import MERGED_ERROR
from sojourn_bgchain.estimate import Estimate
from sojourn_bgchain.traffic import traffic_of

_FITTED = "the shape is fitted to the moments that the station's chain gives"


def analyze(model: Network, groups: int | None, error: float) -> Solution:
    names = sorted(name for name in model.queues if model.routing.visitors[name])
    origins = [*sorted(min(chain) for chain in model.routing.chains), *sorted(model.open_classes)]
    traffic = traffic_of(model, names, origins)
    estimate = Estimate(traffic, groups)
    view = _View(model, names, origins, estimate, estimate.traffic.flows.sum(axis=1) / traffic.flows.sum(axis=1))
    stations = estimate.form(estimate.passes[0], estimate.pools_open).stations
    details: Readings = {
        "groups": estimate.groups,
        "passes": [[[origins[chain] for chain in group] for group in groups] for groups in estimate.passes],
        "sweeps": stations.sweeps,
        "residual": stations.residual,
        "states": {names[station]: chain.cluster.size for station, chain in stations.chains.items()},
        "pairs": [(names[first], names[second]) for first, second in estimate.pairs],
    }
    notes = [
        f"stations {names[a]!r} and {names[b]!r} were too large or too full to solve together"
        for a, b in estimate.missed
    ]
    if not estimate.groups and traffic.chains > 1:
        error = max(error, MERGED_ERROR)
        notes.append("the closed chains were merged into one")
    return Solution(NetworkMetrics(model, DOUBLE, view.of_class, view.together), error, details, tuple(notes))


class _View:
    def __init__(
        self, model: Network, names: list[str], origins: list[str], estimate: Estimate, scales: np.ndarray
    ) -> None:
        self.model, self.measures, self.columns = model, estimate.measures, {name: k for k, name in enumerate(names)}
        self.flows: dict[tuple[str, str], np.ndarray] = {}
        for stream, origin in enumerate(origins):
            rate = model.arrival_of(origin).rate if origin in model.open_classes else scales[stream]
            for stop, visits in model.visits()[origin].items():
                self.flows.setdefault(stop, np.zeros(len(origins)))[stream] = rate * visits

    def _times(self, name: str, job_class: str) -> tuple[float, float, float]:
        """The mean times of a visit that are spent waiting, holding a server, and in all."""
        station, column, flows = self.model.queues[name], self.columns[name], self.flows[name, job_class]
        shares, service = flows / flows.sum(), 1 / station.service_of(job_class).rate
        holding, delays = service * shares @ self.measures.stretch[:, column], self.measures.delay[:, column]
        if station.makes_wait:
            return shares @ delays, holding, holding + shares @ delays
        return 0, holding, holding + service * shares @ delays

    def of_class(self, name: str, job_class: str) -> Readings:
        station, column, flows = self.model.queues[name], self.columns[name], self.flows[name, job_class]
        (waiting, holding, staying), flow = self._times(name, job_class), flows.sum()
        blocked = min(max(flows @ self.measures.blocked[:, column] / flow, 0), 1) if waiting else 0
        spread = max(flows @ self.measures.spread[:, column] / flow, 1)
        wait = partial(time_like, [waiting, spread * waiting**2], DOUBLE, at_zero=1 - blocked)

        def stay() -> Time:
            law = station.service_of(job_class)
            if math.isclose(waiting + 1 / law.rate, staying):
                return in_turn([wait(), law.variable()], _FITTED) if waiting else law.variable()  # type: ignore
            own = min(law.moment(2) * law.rate**2, 100)  # type: ignore[attr-defined]
            if not station.makes_wait:
                return time_like([staying, own * staying**2 * 2 / (1 + holding / staying)], DOUBLE)
            return in_turn([wait(), time_like([holding, own * holding**2], DOUBLE)], _FITTED)

        return {
            "throughput": flow,
            "utilization": flow * holding / station.servers,
            "wait_probability": blocked,
            "waiting_time": DeferredTime(waiting, wait, DOUBLE, _FITTED),
            "sojourn_time": DeferredTime(staying, stay, DOUBLE, _FITTED),
            "jobs": partial(self._count, name, (job_class,), 0),
            "queued": partial(self._count, name, (job_class,), 1),
        }

    def together(self, name: str) -> Readings:
        everyone = self.model.routing.visitors[name]
        return {"jobs": partial(self._count, name, everyone, 0), "queued": partial(self._count, name, everyone, 1)}

    def _count(self, name: str, classes: tuple[str, ...], is_queued: int) -> Count:
        def mean_of(among: tuple[str, ...]) -> float:
            return sum(self.flows[name, own].sum() * self._times(name, own)[0 if is_queued else 2] for own in among)

        routing, mean = self.model.routing, mean_of(classes)

        def build() -> Count:
            share = mean / (mean_of(routing.visitors[name]) or 1)
            variance = mean * (share * (self.measures.scatter[is_queued, self.columns[name]] or 1) + 1 - share)
            origins = [o for o, reach in routing.reach.items() if any((name, own) in reach for own in classes)]
            most = sum(self.model.classes[origin].population or math.inf for origin in origins)
            if most < math.inf and self.model.never_waits(name):
                variance *= 1 - mean / most
            return count_like(mean, variance, DOUBLE, most=most)

        return DeferredCount(mean, build, DOUBLE, _FITTED)
