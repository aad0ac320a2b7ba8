"""The solution, and the totals of the network wherever product form makes them exact."""

from collections.abc import Sequence

import numpy as np

from sojourn.model import Deterministic, Network
from sojourn.numerics.arith import Arith
from sojourn.numerics.distributions import Count, Table, Unavailable
from sojourn.numerics.journeys import MAX_PHASES, in_turn
from sojourn.numerics.markov import reachable
from sojourn.numerics.shapes import DeferredCount, DeferredTime
from sojourn.result import TIMES, Readings, Solution
from sojourn.result.network import NetworkMetrics, remembered
from sojourn.result.routes import Trip
from sojourn_mva.counts import IndependentSum
from sojourn_mva.form import ProductForm
from sojourn_mva.station import StationView
from sojourn_mva.times import through_line
from sojourn_mva.totals import marked_jobs, series_length

_DEPENDENT = "the times of a job's visits depend on each other here, and are taken as independent"


def analyze(model: Network, arith: Arith, tol: float) -> Solution:
    form = ProductForm(model, arith)
    details: Readings = {
        "visits": lambda: {origin: dict(visits) for origin, visits in model.visits(arith).items()},
        "open_loads": form.open_load,
    }
    if form.rows:
        details |= {
            "chains": model.routing.chains,
            "chain_throughputs": form.closed.throughputs,
            "population_vectors": form.closed.grid.size,
        }
    return Solution(ExactMetrics(form), form.error(tol), details)


class ExactMetrics(NetworkMetrics):
    def __init__(self, form: ProductForm) -> None:
        self.form = form
        self.view = view = remembered(lambda name: StationView(form, name))
        super().__init__(
            form.model,
            form.arith,
            lambda name, job_class: view(name).of_class((name, job_class)),
            lambda name: view(name).together(),
        )

    def end_to_end(self, origin: str, metric: str) -> object:
        trip = self.trip(origin)
        if metric not in TIMES:
            if metric == "wait_probability" and self._queues_twice(trip, waiting=True):
                raise Unavailable("gives it at each station, but the waits along a route depend on each other")
            return trip.probability(metric)
        fitted = trip.time(metric, _DEPENDENT)
        return DeferredTime(fitted.moment(1), lambda: self.exact_time(trip, metric) or fitted, self.arith, None)

    def _queues_twice(self, trip: Trip, *, waiting: bool) -> bool:
        """Whether a trip can come more than once to stations where jobs meet, or where they wait."""
        is_queue = np.array(
            [name in self.form.shared and (not waiting or self.view(name).has_queue) for name, _ in trip.stops]
        )
        links = trip.walk().moves > 0
        return bool((reachable(links, links[is_queue].any(axis=0)) & is_queue).any())

    def exact_time(self, trip: Trip, metric: str) -> object:
        """The total time if its distribution is known, and else None."""
        if not self._queues_twice(trip, waiting=metric != "sojourn_time"):
            return trip.time(metric, "")
        if metric != "sojourn_time":
            return None  # waits in series depend on each other even where sojourns do not (Burke 1964)
        if trip.stops[0] in self.routing.closed_stops:
            return self._cycle(trip)
        return trip.time(metric, "") if self._is_overtake_free(trip) else None

    def _keeps_order(self, name: str) -> bool:
        if name not in self.model.queues:
            return True  # a router takes no time
        view = self.view(name)
        if view.shared:
            return view.has_queue and view.station.servers == 1 and view.station.speeds is None
        laws = [view.station.service_of(job_class) for _, job_class in view.stops]
        return all(isinstance(law, Deterministic) and law == laws[0] for law in laws)

    def _is_overtake_free(self, trip: Trip) -> bool:
        """One path joins any two of its queues, by stations that keep the order (Walrand and Varaiya 1980)."""
        names = list(self.model.stations)
        index, links = {name: row for row, name in enumerate(names)}, np.zeros((len(names), len(names)), dtype=bool)
        for stop, targets in self.routing.links.items():
            links[index[stop[0]], [index[target[0]] for target, _ in targets]] = True
        own = np.isin(names, [name for name, _ in trip.stops if name in self.form.shared])
        between = np.flatnonzero(reachable(links, own) & reachable(links.T, own))
        links = links[np.ix_(between, between)]
        for row, name in enumerate(names[station] for station in between):
            reached = reachable(links, np.arange(len(between)) == row)
            is_inner = links[row].any() and links[:, row].any()
            if (
                name in self.form.rows
                or links[reached].sum() >= reached.sum()
                or (is_inner and not self._keeps_order(name))
            ):
                return False
        return True

    def _cycle(self, trip: Trip) -> object:
        """A lone class in a ring of single servers, with delay stations only before and after them."""
        form, stops = self.form, trip.stops
        line = [position for position, (name, _) in enumerate(stops) if name in form.shared]
        is_ring = len(stops) == len(self.routing.links) == len(form.rows) and len(self.routing.chains) == 1
        is_ring = is_ring and all(len(targets) == 1 for targets in self.routing.links.values())
        if not is_ring or line[-1] - line[0] >= len(line) or len(line) * form.closed.grid.total > MAX_PHASES:
            return None
        queues = [stops[position] for position in line]
        if not all(self._keeps_order(name) for name, _ in queues):
            return None
        rows, rates = [form.rows[name] for name, _ in queues], [1 / form.service[stop] for stop in queues]
        times = [trip.time_at(stop, "sojourn_time") for stop in stops if stop not in queues]
        return in_turn([*times, through_line(form.closed, rows, rates)], "")

    def count(self, origins: Sequence[str], metric: str) -> Count:
        fitted = super().count(origins, metric)
        if not fitted.approximation:
            return fitted
        return DeferredCount(fitted.moment(1), lambda: self.exact_count(origins, metric) or fitted, self.arith, None)

    def exact_count(self, origins: Sequence[str], metric: str) -> Count | None:
        form, arith = self.form, self.arith
        closed = [origin for origin in origins if self.model.classes[origin].population]
        if metric == "queued" and any(
            set(chain) - set(closed) for chain in self.routing.chains if set(chain) & set(closed)
        ):
            return None  # origins that share a chain are not marked independently
        counted = [origin for origin in origins if metric == "queued" or origin not in closed]
        stops = [stop for stop in self.stops(counted) if metric == "jobs" or self.view(stop[0]).has_queue]
        shares = {stop: self.share(stop, counted) for stop in stops}
        tied = {stop: share for stop, share in shares.items() if stop[0] in form.rows and stop[0] in form.shared}
        names = {name for name, _ in tied}
        if len(names) == 1 and (
            len(tied) in (1, len(self.view(*names).stops)) or form.chain_of.keys().isdisjoint(tied)
        ):
            tied = {}
        fixed = sum(self.model.classes[origin].population or 0 for origin in closed) if metric == "jobs" else 0
        parts: list[Count] = [Table(arith.ones(1), arith, fixed)]
        for name in dict.fromkeys(stop[0] for stop in shares if stop not in tied):
            parts.append(self.view(name).count({s: share for s, share in shares.items() if s[0] == name}, metric))
        if tied:
            if (length := series_length(form, tied)) is None:
                return None
            parts.append(Table(marked_jobs(form, tied, metric, length), arith))
        return None if any(part.approximation for part in parts) else IndependentSum(parts)
