"""The keys that a queue and a network's station share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from attrs import field, frozen

from sojourn.errors import ModelError, unknown
from sojourn.model import base, values
from sojourn.model.features import Feature
from sojourn.model.laws import Law
from sojourn.model.source import Source
from sojourn.model.struct import Struct, build, keyed
from sojourn.model.values import TABLE, Written
from sojourn.numerics.arith import DOUBLE, Arith, Number, Vector

_DISCIPLINES = {
    "fcfs": None,
    "ps": Feature.SHARING,
    "priority": Feature.PRIORITY,
    "preemptive": Feature.PREEMPTION,
    "delay": Feature.DELAY,
}


def _policy(value: Any) -> str:
    return values.choice(value, "linear", "constant")


def _threshold(value: Any) -> int | tuple[int, ...]:
    return (
        values.listed(values.whole, value)
        if isinstance(value, Iterable) and not isinstance(value, str)
        else values.whole(value)
    )


@frozen(field_transformer=keyed)
class Retrial(Struct):
    """A job that finds no place leaves with probability `balk`, or else joins an orbit and tries again."""

    kind: ClassVar[str] = "retrial"
    kind_is_implied: ClassVar[bool] = True
    rate: Written = field(converter=values.positive)
    policy: str = field(default="linear", converter=_policy)
    abandon_rate: Written = field(default=0, converter=values.non_negative)
    balk: Written = field(default=0, converter=values.probability)
    threshold: int | tuple[int, ...] | None = field(default=None, converter=_threshold)


def _class_service(value: Any) -> Source:
    service = base.unmarked(value)
    if service.max_batch > 1:
        raise ModelError("a batch completion takes jobs of every class, so batch service cannot be given by class")
    return service


def service_key(value: Any) -> Any:
    return base.one_or_by_class(base.unmarked, _class_service, value)


def _capacity(value: Any) -> int | Mapping[str, int]:
    return values.named(values.count, value) if isinstance(value, Mapping) else values.count(value)


def _discipline(value: Any) -> str:
    return values.choice(value, *_DISCIPLINES)


def _priorities(value: Any) -> tuple[str, ...]:
    names = values.listed(values.name, value)
    if len(set(names)) < len(names):
        raise ModelError("names a class twice")
    return names


def _patience(value: Any) -> Any:
    return base.one_or_by_class(base.law, base.law, value)


def _retrial(value: Any) -> Retrial:
    retrial: Retrial = build(value, (Retrial,), "a table with a rate", Retrial)
    return retrial


def _idle_service(value: Any) -> str:
    return values.choice(value, "frozen", "running")


@frozen(field_transformer=keyed)
class Facility(Struct):
    """Servers, room and discipline."""

    service: Any = field(converter=service_key, kw_only=True)
    servers: int = field(default=1, converter=values.count, kw_only=True)
    capacity: int | Mapping[str, int] | None = field(default=None, converter=_capacity, kw_only=True)
    discipline: str = field(default="fcfs", converter=_discipline, kw_only=True)
    priorities: tuple[str, ...] | None = field(default=None, converter=_priorities, kw_only=True)
    speeds: Vector | None = field(default=None, converter=values.positives, kw_only=True)
    patience: Any = field(default=None, converter=_patience, kw_only=True)
    retrial: Retrial | None = field(default=None, converter=_retrial, kw_only=True)
    idle_service: str = field(default="frozen", converter=_idle_service, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.discipline == "delay" and self.servers != 1:
            raise ModelError("a delay station has a server for every job; use capacity to limit it", "servers")
        if isinstance(self.capacity, int) and self.capacity < self.servers:
            raise ModelError(
                f"counts the jobs in service too, so it must be at least servers = {self.servers}", "capacity"
            )
        is_ranked = self.discipline in ("priority", "preemptive")
        if is_ranked and self.priorities is None:
            raise ModelError(
                f"is missing; discipline {self.discipline!r} needs the class names, highest first", "priorities"
            )
        if not is_ranked and self.priorities is not None:
            raise ModelError(f"needs discipline 'priority' or 'preemptive', not {self.discipline!r}", "priorities")
        if self.idle_service == "running" and isinstance(self.service, Law | Mapping):
            raise ModelError("'running' needs a map or bmap service; a law always starts afresh", "idle_service")
        if self.retrial and self.retrial.threshold is not None:
            threshold = self.retrial.threshold
            if max(threshold if isinstance(threshold, tuple) else [threshold], default=self.room) >= self.room:
                raise ModelError(f"must be below {self.room}, the number of places", "retrial.threshold")

    @property
    def room(self) -> int:
        """The places that a retrial competes for: the capacity if there is one, else the servers."""
        return self.capacity if isinstance(self.capacity, int) else self.servers

    @property
    def makes_wait(self) -> bool:
        return self.discipline not in ("ps", "delay")

    def service_of(self, job_class: str, time: str = "continuous") -> Source:
        service: Source = base.as_used(
            self.service[job_class] if isinstance(self.service, TABLE) else self.service, time
        )
        return service

    def patience_of(self, job_class: str, time: str = "continuous") -> Law | None:
        """None if the class has no patience or never waits."""
        patience = self.patience.get(job_class) if isinstance(self.patience, TABLE) else self.patience
        return base.as_used(patience, time) if self.makes_wait else None

    def capacity_of(self, job_class: str) -> int | None:
        """The most jobs of this class that can be present."""
        capacity = self.capacity
        return capacity if capacity is None or isinstance(capacity, int) else capacity.get(job_class)

    def busy(self, jobs: int) -> int:
        """The servers that are busy with this many jobs present."""
        return jobs if self.discipline == "delay" else min(jobs, self.servers)

    def speed(self, jobs: int, arith: Arith = DOUBLE) -> Number:
        """The total rate of work with this many jobs present."""
        if self.speeds is None or not jobs:
            return arith.number(self.busy(jobs))
        return arith.number(self.speeds[min(jobs, len(self.speeds)) - 1])

    def sheds(self, job_class: str) -> bool:
        """Whether jobs of this class can be lost or abandon here."""
        if self.patience_of(job_class) is not None and not (self.retrial and self.room == self.servers):
            return True
        if self.retrial:
            return bool(self.retrial.balk or self.retrial.abandon_rate)
        return self.capacity_of(job_class) is not None

    def _sources(self) -> list[tuple[str, Any]]:
        return [*base.by_path("service", self.service), *base.by_path("patience", self.patience)]

    def _rewritten_keys(self, rewrite: base.Rewrite, prefix: str = "") -> dict[str, Any]:
        return {
            role: base.rewrite_field(rewrite, role, prefix + role, getattr(self, role))
            for role in ("service", "patience")
        }

    def _check_classes(self, visiting: Sequence[str], known: Iterable[str]) -> None:
        for key in ("service", "capacity", "patience", "priorities"):
            table = getattr(self, key)
            if table is not None and isinstance(table, (*TABLE, tuple)):
                for name in table:
                    if name not in known:
                        raise unknown("class", name, known, key)
                for name in visiting if key in ("service", "priorities") else ():
                    if name not in table:
                        raise ModelError(f"lacks class {name!r}, which comes here", key)

    def features_for(self, visiting: Sequence[str], time: str = "continuous") -> set[Feature]:
        """The features that matter when these classes come here."""
        found = self._service_features(visiting, time)
        if self.servers > 1:
            found.add(Feature.SERVERS)
        if self.speeds is not None:
            found.add(Feature.SPEEDS)
        if self.retrial:
            found.add(Feature.RETRIAL)
        if (order := _DISCIPLINES[self.discipline]) and (len(visiting) > 1 or not self.makes_wait):
            found.add(order)
        if self.capacity and any(map(self.capacity_of, visiting)):
            found |= (
                {Feature.CAPACITY} if isinstance(self.capacity, int) else {Feature.CAPACITY, Feature.CLASS_CAPACITY}
            )
        if self.patience:
            found |= _patience_features([self.patience_of(name, time) for name in visiting])
        return found

    def _service_features(self, visiting: Sequence[str], time: str) -> set[Feature]:
        by_class = not isinstance(self.service, Source) and len(visiting) > 1
        services = [self.service_of(name, time) for name in (visiting if by_class else visiting[:1])]
        found = {Feature.CLASS_SERVICE} if _differ(services) else set()
        for service in services:
            if service.order != 1:
                found.add(Feature.NON_EXPONENTIAL)
            if service.order == 0:
                found.add(Feature.GENERAL_SERVICE)
            if service.is_rational:
                found.add(Feature.RATIONAL_SERVICE)
            if service.max_batch > 1:
                found.add(Feature.BATCH_SERVICE)
            if not isinstance(service, Law) and service.order > 1:
                found |= (
                    {Feature.CORRELATED_SERVICE, Feature.CLASS_PROCESS} if by_class else {Feature.CORRELATED_SERVICE}
                )
                if self.idle_service == "running":
                    found.add(Feature.RUNNING_SERVICE)
        return found


def _patience_features(by_class: Sequence[Law | None]) -> set[Feature]:
    laws = [law for law in by_class if law is not None]
    found = {
        Feature.PATIENCE: laws,
        Feature.NON_EXPONENTIAL_PATIENCE: any(law.order != 1 for law in laws),
        Feature.GENERAL_PATIENCE: any(law.order == 0 or law.is_rational for law in laws),
        Feature.CLASS_PATIENCE: _differ(by_class),
    }
    return {feature for feature, present in found.items() if present}


def _differ(laws: Sequence[Any]) -> bool:
    return len(laws) > 1 and any(law != laws[0] for law in laws[1:])
