"""What the selector needs of every model."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from sojourn.errors import ModelError
from sojourn.model import values
from sojourn.model.features import Feature
from sojourn.model.general_laws import in_slots
from sojourn.model.laws import Exponential, Law
from sojourn.model.processes import MMAP, Poisson
from sojourn.model.scipy_laws import from_scipy, is_scipy
from sojourn.model.source import Source
from sojourn.model.struct import Struct, build, is_struct

Rewrite = Callable[[str, str, Any], Any]
"""Takes a role (`arrival`, `service` or `patience`), the dotted path and a source; returns the source to use."""


class Model(Struct):
    """Something that can be solved."""

    @property
    def features(self) -> frozenset[Feature]:
        raise NotImplementedError

    @property
    def class_names(self) -> tuple[str, ...]:
        return ()

    @property
    def station_names(self) -> tuple[str, ...]:
        """The stations that serve; empty unless this is a network."""
        return ()

    def simplified(self) -> "Model":
        """The simpler kind of model that this one really is, if any."""
        return self

    def check_stable(self) -> None:
        """Raises `UnstableError` if the model's loads alone rule out a steady state."""
        raise NotImplementedError

    def rewritten(self, rewrite: Rewrite) -> Self:
        """A copy with every law and process passed through `rewrite`."""
        return self


def law(value: Any) -> Law:
    built: Law = from_scipy(value) if is_scipy(value) else build(value, (Law,), "a law such as Exponential(mean=1)")
    return built


def source(value: Any) -> Source:
    if isinstance(value, Source):
        return value
    built: Source = law(value) if is_scipy(value) else build(value, (Source,), "a law or a process, with its kind")
    return built


def unmarked(value: Any) -> Source:
    built = source(value)
    if isinstance(built, MMAP):
        raise ModelError("an mmap names its own classes, so it can only be the whole arrival of a queue")
    return built


def one_or_by_class(one: Callable[[Any], Any], each: Callable[[Any], Any], value: Any) -> Any:
    if is_struct(value):
        return one(value)
    if value and not any(isinstance(entry, Mapping | Struct) or is_scipy(entry) for entry in value.values()):
        return one(value)  # a law without its kind, which `one` reports
    return values.named(each, value)


def by_path(field: str, value: Any) -> Iterable[tuple[str, Any]]:
    """A source, or each in a table by class, with its dotted path."""
    if isinstance(value, values.TABLE):
        return [(f"{field}.{name}", entry) for name, entry in value.items()]
    return [] if value is None else [(field, value)]


def rewrite_field(rewrite: Rewrite, role: str, path: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: rewrite(role, f"{path}.{name}", entry) for name, entry in value.items()}
    return None if value is None else rewrite(role, path, value)


def clock(value: Any) -> str:
    return values.choice(value, "continuous", "slotted")


def check_clock(time: str, slot_length: Any, sources: Iterable[tuple[str, Any]]) -> None:
    if slot_length is not None and time != "slotted":
        raise ModelError('needs time = "slotted"', "slot_length")
    for path, entry in sources:
        if time == "slotted" and not values.inside(path, in_slots, entry).is_discrete:
            usable = "geometric, discrete_phase_type, dmap, dbmap, deterministic or empirical"
            raise ModelError(f"{entry.kind} runs in continuous time; slotted time takes {usable}", path)
        if time != "slotted" and entry.is_discrete:
            raise ModelError(f'{entry.kind} counts slots, so it needs time = "slotted"', path)


def as_used(value: Any, time: str) -> Any:
    """A service or patience in the form that solvers see."""
    if time == "slotted":
        return in_slots(value)
    return Exponential(rate=value.rate) if isinstance(value, Poisson) else value


def arrival_features(arrival: Source) -> set[Feature]:
    found = {
        Feature.NON_POISSON: arrival.order != 1,
        Feature.CORRELATED_ARRIVALS: not arrival.is_renewal,
        Feature.BATCH_ARRIVALS: arrival.max_batch > 1,
        Feature.GENERAL_ARRIVALS: arrival.order == 0,
        Feature.RATIONAL_ARRIVALS: arrival.is_rational,
    }
    return {feature for feature, present in found.items() if present}
