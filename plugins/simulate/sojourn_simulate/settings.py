"""The simulator's own keywords, checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sojourn.errors import ModelError, unknown
from sojourn.hooks import Options
from sojourn.model import Model, values
from sojourn.numerics.arith import DOUBLE, Vector
from sojourn_simulate import DEFAULT_TOL, MAX_JOBS


class Settings(NamedTuple):
    tol: float
    max_jobs: int
    jobs: int | None
    warmup: int | None
    replications: int | None
    gaps: Mapping[str, Vector]
    services: Mapping[str, Vector]

    def replay_warmup(self, length: int) -> int:
        if self.warmup is not None and self.warmup >= length:
            raise ModelError(f"must leave some of the trace's {length:,} jobs to measure", "settings.warmup")
        return self.warmup or 0


def checked(model: Model, options: Options) -> Settings:
    given = options.settings

    def whole(name: str, least: int) -> Any:
        if given.get(name) is None:
            return None
        return values.inside(f"settings.{name}", lambda value: values.whole(value, least, 10**15), given[name])

    def trace(name: str) -> Mapping[str, Vector]:
        if given.get(name) is None:
            return {}
        return values.inside(f"settings.{name}", lambda value: _by_class(model, value), given[name])

    tol = options.tol if options.tol_given else DEFAULT_TOL
    lengths = whole("max_jobs", 1) or MAX_JOBS, whole("jobs", 1), whole("warmup", 0), whole("replications", 2)
    settings = Settings(tol, *lengths, trace("gaps"), trace("services"))
    if settings.jobs and (settings.gaps or settings.services):
        raise ModelError("a replay is as long as its trace; cut the trace instead", "settings.jobs")
    return settings


def _by_class(model: Model, value: Any) -> Mapping[str, Vector]:
    names = getattr(model, "open_classes", model.class_names)
    if not isinstance(value, Mapping):
        if len(names) != 1:
            raise ModelError(f"must map each of the classes {', '.join(names)} to its durations")
        return {names[0]: _durations(value)}
    for name in value.keys() - set(names):
        raise unknown("open class", name, names)
    for name in set(names) - value.keys():
        raise ModelError(f"lacks class {name!r}")
    return values.named(_durations, value)


def _durations(value: Any) -> Vector:
    durations = DOUBLE.array(values.amounts(value))
    if not durations.any():
        raise ModelError("at least one must be positive")
    return durations
