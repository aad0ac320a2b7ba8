"""A single station with its arrivals, and identical stations behind a fork."""

from functools import reduce
from math import prod
from typing import Any, ClassVar, Self

from attrs import field, frozen

from sojourn.errors import ModelError
from sojourn.model import base, stability, values
from sojourn.model.base import Model, Rewrite
from sojourn.model.features import Feature
from sojourn.model.general_laws import Deterministic, in_slots
from sojourn.model.processes import MMAP
from sojourn.model.source import Source
from sojourn.model.station import Facility, service_key
from sojourn.model.struct import keyed, per_arith
from sojourn.model.values import TABLE, Written
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number
from sojourn.numerics.lazy import lazy
from sojourn.numerics.streams import Stream

UNNAMED_CLASS = "job"


def _arrival(value: Any) -> Any:
    return base.one_or_by_class(base.source, base.unmarked, value)


@frozen(field_transformer=keyed)
class Queue(Facility, Model):
    """One station. Solvers read it through `arrivals`, `services` and the like, which hide how it was written."""

    kind: ClassVar[str] = "queue"
    arrival: Any = field(converter=_arrival)
    service: Any = field(converter=service_key)
    time: str = field(default="continuous", converter=base.clock, kw_only=True)
    slot_length: Written = field(default=None, converter=values.positive, kw_only=True)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        self._check_classes(self.class_names, self.class_names)
        base.check_clock(self.time, self.slot_length, [*base.by_path("arrival", self.arrival), *self._sources()])
        threshold = self.retrial and self.retrial.threshold
        if isinstance(threshold, tuple) and len(threshold) != self.arrival_order:
            raise ModelError(f"needs an entry for each of the {self.arrival_order} arrival phases", "retrial.threshold")

    @lazy
    def class_names(self) -> tuple[str, ...]:
        if isinstance(self.arrival, (*TABLE, MMAP)):
            return tuple(self.arrival.marks if isinstance(self.arrival, MMAP) else self.arrival)
        return tuple(self.service) if isinstance(self.service, TABLE) and len(self.service) == 1 else (UNNAMED_CLASS,)

    @lazy
    def sources(self) -> tuple[Source, ...]:
        """The independent arrival streams: one for each class, or one mmap for all."""
        given = [entry for _, entry in base.by_path("arrival", self.arrival)]
        return tuple(map(in_slots, given) if self.time == "slotted" else given)

    @lazy
    def services(self) -> tuple[Any, ...]:
        """The law or process that serves each class."""
        return tuple([self.service_of(name, self.time) for name in self.class_names])

    @lazy
    def arrival_order(self) -> int:
        """The phases of `arrivals()`; 0 if some stream has none."""
        return prod([source.order for source in self.sources])

    @per_arith
    def arrivals(self, arith: Arith) -> Stream:
        """All classes as one stream, in the order of `class_names`."""
        if self.time == "slotted" and len(self.sources) > 1:
            raise TypeError("slotted streams can arrive together, so they do not form one marked stream")
        return reduce(Stream.beside, [source.stream(arith) for source in self.sources])

    @per_arith
    def arrival_rates(self, arith: Arith) -> list[Number]:
        """Jobs offered per time unit, by class."""
        if isinstance(self.arrival, MMAP):
            return self.arrivals(arith).rates
        return [source.job_rate(arith) for source in self.sources]

    @per_arith
    def offered_work(self, arith: Arith) -> dict[str, Number]:
        """Arrival rate times mean service time, by class."""
        rates = zip(self.class_names, self.arrival_rates(arith), self.services, strict=True)
        return {name: rate * stability.work_per_job(service, arith) for name, rate, service in rates}

    def load(self, arith: Arith = DOUBLE) -> Number:
        """The work offered over the work that the station does when crowded; at a delay station, the work offered."""
        with arith.active():
            return arith.number(sum(self.offered_work(arith).values()) / stability.top_speed(self, arith))

    def cycles(self) -> list[Matrix]:
        """The generators of the phases of the arrivals, and of each service at its least and its highest speed."""
        paces = {1.0} if self.speeds is None else {float(self.speeds.min()) / self.servers, float(self.speeds.max())}
        timed = [(source, 1.0) for source in self.sources] + [(law, pace) for law in self.services for pace in paces]
        return [pace * (source.stream().d0 + source.stream().d1) for source, pace in timed if source.order > 2]

    @lazy
    def features(self) -> frozenset[Feature]:
        found = self.features_for(self.class_names, self.time).union(*map(base.arrival_features, self.sources))
        if len(self.class_names) > 1:
            found.add(Feature.CLASSES)
        if len(self.sources) > 1 and Feature.NON_POISSON in found:
            found.add(Feature.CORRELATED_ARRIVALS)
        if self.time == "slotted":
            found.add(Feature.SLOTS)
        return frozenset(found)

    @lazy
    def is_constant(self) -> bool:
        """Whether all arrivals and services were given as deterministic."""
        given = (*base.by_path("", self.arrival), *base.by_path("", self.service))
        return all(isinstance(entry, Deterministic) for _, entry in given)

    def simplified(self) -> "Queue":
        if self.retrial and self.discipline == "delay" and self.capacity is None:
            return self.replace(retrial=None)  # nobody is ever blocked
        if isinstance(self.capacity, TABLE) and len(self.class_names) == 1:
            (room,) = self.capacity.values()
            return self.replace(capacity=room) if room >= self.servers else self
        return self

    def check_stable(self) -> None:
        if self.retrial and self.time == "continuous":
            from sojourn.model import orbit_drift  # it builds on this module

            if orbit_drift.can_test(self):
                return orbit_drift.check_orbit(self)
        stability.check_station(self, self.offered_work, "the queue", steady_at_one=self.is_constant)

    def rewritten(self, rewrite: Rewrite) -> Self:
        arrival = base.rewrite_field(rewrite, "arrival", "arrival", self.arrival)
        return self.replace(arrival=arrival, **self._rewritten_keys(rewrite))


@frozen(field_transformer=keyed)
class ForkJoin(Model):
    """Each job puts a task in each of `branches` identical FCFS queues, and leaves when all are done."""

    kind: ClassVar[str] = "fork_join"
    arrival: Any = field(converter=_arrival)
    service: Any = field(converter=service_key)
    branches: int = field(converter=values.count)

    def __attrs_post_init__(self) -> None:
        self.__dict__["branch"] = Queue(self.arrival, self.service)

    @property
    def branch(self) -> Queue:
        """One branch alone."""
        queue: Queue = self.__dict__["branch"]
        return queue

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.branch.class_names

    @property
    def features(self) -> frozenset[Feature]:
        return self.branch.features

    def simplified(self) -> Model:
        """Under constant service all the branches move as one."""
        is_constant = all(isinstance(service, Deterministic) for service in self.branch.services)
        return self.branch if self.branches == 1 or is_constant else self

    def check_stable(self) -> None:
        self.branch.check_stable()

    def rewritten(self, rewrite: Rewrite) -> Self:
        branch = self.branch.rewritten(rewrite)
        return self.replace(arrival=branch.arrival, service=branch.service)
