"""The expressions that name a number of a result (`cpu.sojourn_time.p99`) and a bound on it (`... <= 0.5`)."""

import operator
import re
from typing import Any, NamedTuple

from sojourn.errors import ModelError, brief, unknown
from sojourn.model import Model, values
from sojourn.result import COUNTS, METRICS, NUMBERS, Result

MAX_LENGTH = 1000
_PLAIN = ("mean", "var", "std", "median")
_CALLS = ("sf", "cdf", "pmf", "pdf", "ppf", "isf", "moment")
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_NAMES = (*METRICS, "service_level")
_MEASURE = re.compile(rf"(?:(?P<place>.+)\.)?(?P<metric>{'|'.join(_NAMES)})(?P<rest>[.(].*)?", re.IGNORECASE)


class Measure(NamedTuple):
    """One number of a result."""

    text: str
    station: str | None
    job_class: str | None
    metric: str
    call: str | None
    arguments: tuple[Any, ...]

    def read(self, result: Result) -> float:
        value = getattr(result.of(self.station, self.job_class), self.metric)
        value = getattr(value, self.call) if self.call else value
        return float(value(*self.arguments) if callable(value) else value)

    def is_exact(self, result: Result) -> bool:
        is_shape = self.call not in (None, "mean")
        return getattr(result.of(self.station, self.job_class), self.metric).exact if is_shape else result.exact


class Target(NamedTuple):
    text: str
    measure: Measure
    relation: str
    bound: float

    def holds(self, value: float) -> bool:
        return _RELATIONS[self.relation](value, self.bound)


def _checked(text: Any) -> str:
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise ModelError(f"must be a text of at most {MAX_LENGTH} characters, not {brief(text)}")
    return text.strip()


def _number(text: str) -> Any:
    text = text.strip()
    return (
        values.number(values.multiplied(values.number(text[:-1]), 0.01)) if text.endswith("%") else values.number(text)
    )


def _place(model: Model, text: str | None) -> tuple[str | None, str | None]:
    if text is None:
        return None, None
    stations = [(f"{prefix}{name}.", name) for name in model.station_names for prefix in ("", "stations.")]
    classes = {f"{prefix}{name}.": name for name in model.class_names for prefix in ("", "classes.")}
    found = set()
    for start, station in [("", None), *stations]:
        rest = f"{text}.".removeprefix(start)
        if f"{text}.".startswith(start) and (not rest or rest in classes):
            found.add((station, classes.get(rest)))
    if not found:
        raise unknown("station or class", text, [*model.station_names, *model.class_names])
    if len(found) > 1:
        raise ModelError(f"{text!r} names both a station and a class; put stations. or classes. before it")
    return found.pop()


def _statistic(metric: str, text: str) -> tuple[str, tuple[Any, ...]]:
    if text in _PLAIN:
        return text, ()
    if percentile := re.fullmatch(r"p([0-9]{1,2}(?:\.[0-9]{1,14})?)|p(99[0-9]{1,12})", text):
        return "ppf", (_number(f"{percentile[1]}%" if percentile[1] else f"0.{percentile[2]}"),)
    call = re.fullmatch(r"(\w+)\s*\((.*)\)", text)
    if not call or call[1] not in _CALLS:
        raise unknown(
            f"statistic of {metric}:", text, [*_PLAIN, "p50", "p95", "p99", "p99.9", *(f"{name}(x)" for name in _CALLS)]
        )
    if call[1] == "pdf" and metric in COUNTS:
        raise ModelError(f"{metric} is a count; use pmf")
    check = {"ppf": values.probability, "isf": values.probability, "moment": values.whole}.get(call[1], values.number)
    return call[1], (values.inside(call[1], check, _number(call[2])),)


def parse_measure(model: Model, given: Any) -> Measure:
    text = _checked(given)
    parts = _MEASURE.fullmatch(text)
    if not parts:
        names = [part for part in re.split(r"[.(]", text) if part not in (*model.station_names, *model.class_names)]
        raise unknown("metric", names[0] if names else text, _NAMES)
    place, metric, rest = _place(model, parts["place"]), parts["metric"].lower(), (parts["rest"] or "").lower()
    if metric == "service_level":
        if not (rest.startswith("(") and rest.endswith(")")):
            raise ModelError("a service level needs its time, as in service_level(20)")
        return Measure(text, *place, metric, None, (values.inside(metric, values.non_negative, rest[1:-1]),))
    if metric in NUMBERS:
        if rest:
            raise ModelError(f"{metric} is a plain number; leave out {brief(rest)}")
        return Measure(text, *place, metric, None, ())
    if not rest.startswith("."):
        raise ModelError(f"{metric} is a distribution; say what of it, as in {metric}.mean or {metric}.p99")
    return Measure(text, *place, metric, *_statistic(metric, rest[1:].removesuffix("()")))


def parse_target(model: Model, given: Any) -> Target:
    """`MEASURE <= NUMBER` with any of <, <=, >, >=; or a service level as people say it, `80% within 20`."""
    text = _checked(given)
    spoken = re.fullmatch(r"(\S+%) +(?:with)?in +(\S+)", text)
    plain = f"service_level({spoken[2]}) >= {spoken[1]}" if spoken else text.replace("≤", "<=").replace("≥", ">=")
    parts = re.fullmatch(r"(.+?)(<=|>=|<|>)([^<>]+)", plain)
    if not parts:
        raise ModelError(f"must be like 'sojourn_time.p99 <= 0.5' or '80% within 20', not {brief(text)}")
    measure, bound = parse_measure(model, parts[1]), float(values.inside("bound", _number, parts[3]))
    is_chance = measure.metric.endswith(("probability", "level")) or measure.call in ("sf", "cdf", "pmf")
    if is_chance and not 0 <= bound <= 1:
        raise ModelError(f"{measure.text} lies between 0 and 1, so {bound:g} is no bound; for a percentage add %")
    return Target(text, measure, parts[2], bound)
