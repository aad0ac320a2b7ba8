"""The stations, classes and routes that a network is made of."""

from typing import ClassVar, TypeAlias

from attrs import field, frozen

from sojourn.errors import ModelError
from sojourn.model import base, values
from sojourn.model.source import Source
from sojourn.model.station import Facility
from sojourn.model.struct import Struct, keyed
from sojourn.model.values import Written


@frozen(field_transformer=keyed)
class Station(Facility):
    """A station that serves: a queue's keys without `arrival` and `time`."""

    kind: ClassVar[str] = "station"
    kind_is_implied: ClassVar[bool] = True


@frozen(field_transformer=keyed)
class Fork(Struct):
    """Sends a task down each of its routes; the station named by `join` waits for them all."""

    kind: ClassVar[str] = "fork"
    join: str = field(converter=values.name)


@frozen(field_transformer=keyed)
class Join(Struct):
    """Lets a job go on when all its tasks have come."""

    kind: ClassVar[str] = "join"


@frozen(field_transformer=keyed)
class RoundRobin(Struct):
    """Takes its routes in turn, with one counter for each class."""

    kind: ClassVar[str] = "round_robin"


@frozen(field_transformer=keyed)
class Router(Struct):
    """Sends a job on at once, by the probabilities of its routes."""

    kind: ClassVar[str] = "router"


Node: TypeAlias = Station | Fork | Join | RoundRobin | Router


@frozen(field_transformer=keyed)
class JobClass(Struct):
    """Open with an `arrival`, closed with a `population`, or neither if jobs only switch into it."""

    kind: ClassVar[str] = "job_class"
    kind_is_implied: ClassVar[bool] = True
    entry: str | None = field(default=None, converter=values.name)
    arrival: Source | None = field(default=None, converter=base.unmarked)
    population: int | None = field(default=None, converter=values.whole)

    def __attrs_post_init__(self) -> None:
        if self.arrival is not None and self.population is not None:
            raise ModelError("a class has an arrival (open) or a population (closed), not both")
        has_jobs = self.arrival is not None or self.population is not None
        if has_jobs and self.entry is None:
            raise ModelError("is missing; name the station where the jobs start", "entry")
        if not has_jobs and self.entry is not None:
            raise ModelError("a class with an entry needs an arrival or a population")


@frozen(field_transformer=keyed)
class Route(Struct):
    """After `source`, a job of this class goes to `target` with this probability, as class `becomes` if given."""

    kind: ClassVar[str] = "route"
    kind_is_implied: ClassVar[bool] = True
    job_class: str = field(converter=values.name)
    source: str = field(converter=values.name)
    target: str = field(converter=values.name)
    probability: Written = field(default=1, converter=values.probability)
    becomes: str | None = field(default=None, converter=values.name)
