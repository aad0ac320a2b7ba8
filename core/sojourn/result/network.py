"""A network's metrics at every place, from the readings of each station and class.

At a station a class is the current one. With no station it is the origin, the class that a job entered or started as;
times then add up along the route, and a closed origin's cycle runs between its arrivals at its entry station.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from sojourn.model import Network
from sojourn.model.routing import Stop
from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.distributions import Count, Table
from sojourn.numerics.shapes import DeferredCount, count_like, known_moments
from sojourn.result.routes import INDEPENDENT_VISITS, Joiner, Trip
from sojourn.result.solution import COUNTS, PROBABILITIES, TIMES, Readings, over_classes, read

_FITTED_COUNT = "the count is fitted to its mean and to a variance that takes the stations as independent"
_FITTED_TOTAL = "the count is fitted to its mean and to a variance that takes the classes as mixed at random"


T = TypeVar("T")


def remembered(compute: Callable[..., T]) -> Callable[..., T]:
    """`functools.cache` for the life of one result, where wrapping a function would cost more than calling it."""
    known: dict[tuple[Any, ...], T] = {}

    def recall(*key: Any) -> T:
        if key not in known:
            known[key] = compute(*key)
        return known[key]

    return recall


class NetworkMetrics:
    """The `metrics` of a network's `Solution`: `Solution(NetworkMetrics(model, arith, at), error)`.

    `at(station, job_class)` gives the readings of one class at a serving station that it visits; it is called once for
    each, and never with None. They need `throughput`, and whatever else they hold is carried into the totals.
    `together(station)` may give readings of all classes at a station with several, above all the counts; the rest is
    mixed from the classes. `joiner` replaces the longest of independent tasks as the time from a fork to its join.

    Means follow exactly from those of the readings, but for forks and losses; shapes are labelled approximations.
    """

    def __init__(
        self,
        model: Network,
        arith: Arith,
        at: Callable[[str, str], Readings],
        together: Callable[[str], Readings] | None = None,
        joiner: Joiner | None = None,
    ) -> None:
        self.model, self.arith, self.routing = model, arith, model.routing
        self._together, self._joiner = together, joiner
        self.at = remembered(at)
        self.station, self.origin = remembered(self._station), remembered(self._origin)
        self.trip, self.rate = remembered(self._trip), remembered(self._rate)

    def __call__(self, station: str | None, job_class: str | None) -> Readings:
        if station is None:
            if job_class is None:
                return self._whole()
            return self.origin(job_class) if job_class in self.routing.entries else self._nobody()
        if job_class is None:
            return self.station(station)
        return self.at(station, job_class) if job_class in self.routing.visitors[station] else self._nobody()

    def _nobody(self) -> Readings:
        empty = Table(self.arith.ones(1), self.arith)
        return {"jobs": empty, "queued": empty, "throughput": self.arith.zero, "utilization": self.arith.zero}

    def _station(self, name: str) -> Readings:
        parts = [self.at(name, job_class) for job_class in self.routing.visitors[name]]
        if len(parts) < 2:
            return parts[0] if parts else self._nobody()
        stops = [(name, job_class) for job_class in self.routing.visitors[name]]
        offered = [self._offered(stop) for stop in stops]
        counts = {metric: partial(self._station_count, name, parts, metric) for metric in COUNTS if metric in parts[0]}
        return over_classes(offered, parts) | counts | (self._together(name) if self._together else {})

    def _offered(self, stop: Stop) -> Number:
        readings = self.at(*stop)
        gone = sum(read(readings, name) for name in ("loss_probability", "abandon_probability") if name in readings)
        return read(readings, "throughput") / (1 - gone) if gone < 1 else sum(self._flows(stop).values())

    def _station_count(self, name: str, parts: Sequence[Readings], metric: str) -> Count:
        counts = [read(part, metric) for part in parts]
        mean = sum(count.moment(1) for count in counts)

        def build() -> Count:
            # Under random marking, each class's variance beyond a Poisson count's is its squared share of the total's.
            excess = sum(_variance(count) - count.moment(1) for count in counts)
            squares = sum(count.moment(1) ** 2 for count in counts)
            most = self.routing.most_closed_jobs(name) if self.routing.is_closed(name) else math.inf
            return count_like(mean, mean + excess * mean**2 / squares if squares else 0, self.arith, most=most)

        return DeferredCount(mean, build, self.arith, _FITTED_TOTAL)

    def _trip(self, origin: str) -> Trip:
        entry = self.routing.entries[origin]
        start, home = {entry: self.arith.one}, None
        if entry in self.routing.closed_stops:
            home = entry[0]
            start = {stop: share for stop, share in self.model.visits(self.arith)[origin].items() if stop[0] == home}
        return Trip(self.model, self.arith, self.at, start, home, self._joiner)

    def _rate(self, origin: str) -> Number:
        """The arrivals of an open origin, or the cycles of a closed one, per time unit."""
        population = self.model.classes[origin].population
        if not population:
            return self.model.arrival_of(origin).job_rate(self.arith)
        chain = next(chain for chain in self.routing.chains if origin in chain)
        visits = self.model.visits(self.arith)[origin]
        stop = next(stop for stop in visits if stop[0] in self.model.queues)
        everyone = sum(self.model.classes[other].population or 0 for other in chain)
        return read(self.at(*stop), "throughput") / visits[stop] * population / everyone

    def _flows(self, stop: Stop) -> dict[str, Number]:
        origins = [origin for origin, reach in self.routing.reach.items() if stop in reach]
        return {origin: self.rate(origin) * self.trip(origin).visits[stop] for origin in origins}

    def share(self, stop: Stop, origins: Sequence[str]) -> Number:
        """The fraction of the jobs at a stop that are of these origins."""
        if all(origin in origins or stop not in reach for origin, reach in self.routing.reach.items()):
            return self.arith.one
        flows = self._flows(stop)
        return sum(flows.get(origin, 0) for origin in origins) / (sum(flows.values()) or 1)

    def stops(self, origins: Sequence[str]) -> list[Stop]:
        """The serving stops that the jobs of these origins reach."""
        reached = {stop: None for origin in origins for stop in self.routing.reach[origin]}
        return [stop for stop in reached if stop[0] in self.model.queues]

    def end_to_end(self, origin: str, metric: str) -> object:
        """A time or a probability over the whole route. A method that knows better overrides this, or `count`."""
        trip = self.trip(origin)
        return trip.time(metric, INDEPENDENT_VISITS) if metric in TIMES else trip.probability(metric)

    def _given(self, origins: Sequence[str]) -> set[str]:
        names = set.intersection(*(set(self.at(*stop)) for stop in self.stops(origins) or self.stops(self._origins)))
        names |= {"loss_probability", "abandon_probability"}
        return names | {"served_waiting_time"} if "waiting_time" in names else names

    @property
    def _origins(self) -> tuple[str, ...]:
        return tuple(self.routing.entries)

    def _origin(self, origin: str) -> Readings:
        def throughput() -> Number:
            gone = (self.trip(origin).probability(name) for name in ("loss_probability", "abandon_probability"))
            return self.rate(origin) * (1 - sum(gone))

        readings: Readings = {name: partial(self.end_to_end, origin, name) for name in (*TIMES, *PROBABILITIES)}
        readings |= {name: partial(self.count, (origin,), name) for name in COUNTS}
        readings |= {"throughput": throughput, "utilization": partial(self._utilization, origin)}
        given = self._given((origin,))
        return {name: reading for name, reading in readings.items() if name in given}

    def _whole(self) -> Readings:
        origins = self._origins
        if len(origins) == 1:
            return self.origin(origins[0])
        parts = [self.origin(origin) for origin in origins]
        counts = {name: partial(self.count, origins, name) for name in COUNTS if all(name in part for part in parts)}
        return over_classes([self.rate(origin) for origin in origins], parts) | counts

    def _utilization(self, origin: str) -> Number:
        """The busy fraction of all servers outside delay stations; if there are none, the mean number busy."""
        servers = {name: queue.servers for name, queue in self.model.queues.items() if queue.discipline != "delay"}
        busy = (
            self.share(stop, (origin,)) * read(self.at(*stop), "utilization") * servers.get(stop[0], int(not servers))
            for stop in self.stops((origin,))
        )
        return sum(busy, self.arith.zero) / (sum(servers.values()) or 1)

    def count(self, origins: Sequence[str], metric: str) -> Count:
        """The jobs, or the queued jobs and tasks, of these origins in the whole network."""
        populations = [self.model.classes[origin].population or 0 for origin in origins]
        fixed = sum(populations) if metric == "jobs" else 0
        varying = [origin for origin, size in zip(origins, populations, strict=True) if not (size and fixed)]
        if not varying:
            return Table(self.arith.ones(1), self.arith, fixed)
        means: dict[str, Number] = {}
        for stop in self.stops(varying):
            if metric == "queued" or stop not in self.routing.inside_forks:
                own = self.share(stop, varying) * read(self.at(*stop), metric).moment(1)
                means[stop[0]] = means.get(stop[0], 0) + own
        forked = sum(self._forked(origin) for origin in varying) if metric == "jobs" else 0
        mean = fixed + forked + sum(means.values(), self.arith.zero)

        def build() -> Count:
            variance = forked * (1 + forked)
            for station, own in means.items():
                total = read(self.station(station), metric)
                share = own / total.moment(1) if own else 0
                variance += share**2 * _variance(total) + (1 - share) * own
            is_bounded = all(populations) and not self.routing.inside_forks
            return count_like(
                mean, variance, self.arith, first=fixed, most=sum(populations) if is_bounded else math.inf
            )

        return DeferredCount(mean, build, self.arith, _FITTED_COUNT)

    def _forked(self, origin: str) -> Number:
        """The mean number of jobs between a fork and its join, by Little's law."""
        if not self.routing.inside_forks:
            return 0
        trip = self.trip(origin)
        return self.rate(origin) * sum(
            trip.visits[fork] * trip.time_at(fork, "sojourn_time").moment(1) for fork in trip.tasks
        )


def _variance(count: Count) -> Number:
    """That of a geometric count, where only the mean is known."""
    mean, *second = known_moments(count, 2)
    return second[0] - mean**2 if second else mean * (1 + mean)
