"""The cheapest value of one field that meets some targets."""

import math
import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from sojourn.errors import AccuracyError, ApproximationWarning, ModelError, NoMethodError, UnstableError
from sojourn.keywords import checked_options
from sojourn.model import Model, Queue, values
from sojourn.planning import fields
from sojourn.planning.targets import Target, parse_target
from sojourn.result import Result
from sojourn.result.tables import figure, html_table, text_table
from sojourn.selector import solve

_DECADE = 90_000  # continuous fields are searched over the numbers of five significant digits
_REACH = 12  # and over this many powers of ten on either side of the start
_SETTLED = 1e-9


class Point(NamedTuple):
    """One value that was tried. `measured` has a number for each target, unless `problem` says why there are none."""

    value: float
    meets: bool
    measured: tuple[float, ...] = ()
    problem: str = ""
    method: str = ""
    exact: bool = True


class Sizing(NamedTuple):
    """`value` is the answer, or None if no value meets the targets. `points` are the values on each side of it."""

    field: str
    value: float | None
    message: str
    targets: tuple[str, ...]
    points: tuple[Point, ...]
    model: Model | None = None

    def _table(self) -> tuple[list[str], list[list[str]]]:
        def row(point: Point) -> list[str]:
            measured = [("" if point.exact else "~") + figure(value, 6) for value in point.measured]
            verdict = "yes" if point.meets else "no: unstable" if point.problem else "no"
            return [f"{point.value:.10g}", *(measured or ["-"] * len(self.targets)), verdict, point.method]

        return [self.field, *self.targets, "meets", "method"], [row(point) for point in self.points]

    def __repr__(self) -> str:
        legend = "" if all(point.exact for point in self.points) else "\n\n~ marks an approximation."
        return f"{self.message}\n\n{text_table(*self._table())}{legend}"

    def _repr_html_(self) -> str:
        return html_table(*self._table(), caption=self.message)


class _Axis(NamedTuple):
    """The values of a field by position, from the cheapest at `low` to the most generous at `high`."""

    value: Callable[[int], float]
    low: int
    start: int
    high: int
    stride: int
    best: str


def _axis(model: Model, keys: list[str]) -> _Axis:
    name, now = keys[-1], fields.get(model, keys)
    if name in ("servers", "capacity") or keys[-2:-1] == ["capacity"]:
        station: Any = fields.get(model, keys[:-1]) if keys[1:] else model
        if name == "servers":
            most = station.capacity if isinstance(station.capacity, int) else values.MAX_WHOLE
            offered = min(sum(model.offered_work().values()), most) if isinstance(model, Queue) else now - 1
            return _Axis(int, 1, min(int(offered) + 1, most), most, 1, "fewest")
        least = getattr(station, "servers", 1)
        return _Axis(int, least, least, values.MAX_WHOLE, 1, "smallest")
    if name in ("population", "branches"):
        return _Axis(lambda position: -position, -values.MAX_WHOLE, -max(now, 1), -1, 1, "largest")
    role = next((key for key in reversed(keys[:-1]) if key in ("arrival", "service")), "")
    if name != "load" and not (role and name in ("rate", "mean", "value", "scale")):
        usable = "servers, capacity, load, population, branches, or the rate or mean of an arrival or a service"
        raise ModelError(f"size varies {usable}; sweep varies any field", ".".join(keys))
    sign = -1 if name == "load" or (role == "arrival") == (name == "rate") else 1

    def value(position: int) -> float:
        decade, digits = divmod(sign * position, _DECADE)
        return float(f"{digits + _DECADE // 9}e{decade - 4}")

    mantissa, decade = f"{float(now):.4e}".replace(".", "").split("e")
    start = sign * (int(decade) * _DECADE + int(mantissa) - _DECADE // 9)
    return _Axis(
        value,
        start - _REACH * _DECADE,
        start,
        start + _REACH * _DECADE,
        _DECADE // 20,
        "highest" if sign < 0 else "lowest",
    )


class _Search:
    def __init__(self, model: Model, vary: str, targets: list[Target], keywords: dict[str, Any]) -> None:
        self.model, self.field, self.targets, self.keywords = model, vary, targets, keywords
        self.keys = fields.steps(model, vary)
        self.axis = _axis(model, self.keys)
        self.points: dict[int, Point] = {}
        self.results: dict[int, Result] = {}

    def at(self, position: int) -> Point:
        if position not in self.points:
            value = self.axis.value(position)
            try:
                result = self.results[position] = solve(fields.changed(self.model, self.keys, value), **self.keywords)
                measured = tuple(target.measure.read(result) for target in self.targets)
                exact = all(target.measure.is_exact(result) for target in self.targets)
                meets = all(map(Target.holds, self.targets, measured))
                self.points[position] = Point(value, meets, measured, "", result.method, exact)
            except UnstableError as error:
                self.points[position] = Point(value, False, problem=str(error))
            except (NoMethodError, AccuracyError) as error:
                error.args = (f"at {self.field} = {value:g}: {error.args[0]}",)
                raise
        return self.points[position]

    def walk(self, start: int, end: int) -> list[int]:
        """Positions from `start` to `end` in strides that double."""
        found, stride = [start], self.axis.stride
        while found[-1] != end:
            found.append(min(found[-1] + stride, end) if end > start else max(found[-1] - stride, end))
            stride *= 2
        return found

    def has_settled(self, before: int, after: int, opposed: list[bool]) -> bool:
        """Whether going on would change nothing. A quantile can stand still for a while, so the queue must too."""

        def state(position: int) -> list[float]:
            result = self.results[position]
            queue = result.throughput if "capacity" in self.keys else result.sojourn_time.mean()
            return [
                queue,
                *(value for value, skip in zip(self.at(position).measured, opposed, strict=True) if not skip),
            ]

        if self.at(before).problem or self.at(after).problem:
            return False
        return all(math.isclose(a, b, rel_tol=_SETTLED) for a, b in zip(state(before), state(after), strict=True))

    def opposed(self, stable: int) -> list[bool]:
        """Which targets get harder as the field gets more generous, as a bound on delay does with more room."""
        other = min(stable + self.axis.stride, self.axis.high)
        other = other if other != stable else max(stable - self.axis.stride, self.axis.low)
        cheap, generous = self.at(min(stable, other)), self.at(max(stable, other))
        if cheap.problem or generous.problem:
            return [False] * len(self.targets)
        pairs = zip(self.targets, cheap.measured, generous.measured, strict=True)
        return [(b > a) == ("<" in t.relation) and not math.isclose(a, b, rel_tol=_SETTLED) for t, a, b in pairs]

    def answer(self, position: int | None, message: str, *shown: int) -> Sizing:
        value = None if position is None else self.axis.value(position)
        points = sorted({self.at(each) for each in shown if self.axis.low <= each <= self.axis.high})
        model = None if position is None else self.results[position].model
        return Sizing(self.field, value, message, tuple(target.text for target in self.targets), tuple(points), model)

    def run(self) -> Sizing:
        axis, nothing = self.axis, f"No value of {self.field} meets the targets"
        stable = next((each for each in self.walk(axis.start, axis.high) if not self.at(each).problem), None)
        if stable is None:
            return self.answer(
                None, f"{nothing}: even at {axis.value(axis.high):g}, {self.at(axis.high).problem}", axis.high
            )
        opposed = self.opposed(stable)

        def passes(position: int) -> bool:
            point = self.at(position)
            return not point.problem and all(
                o or t.holds(m) for o, t, m in zip(opposed, self.targets, point.measured, strict=True)
            )

        is_passing = passes(stable)
        path = self.walk(stable, axis.low if is_passing else axis.high)
        before = after = stable
        for before, after in pairwise(path):
            if passes(after) != is_passing or self.has_settled(before, after, opposed):
                break
        if passes(after) and is_passing:
            low, high = after - 1, after
            if after != axis.low or axis.stride > 1 or axis.best == "largest":
                if not self.at(after).meets:
                    return self.answer(None, f"{nothing}: they pull in opposite ways.", stable, after)
                return self.answer(
                    after, f"The targets set no limit on {self.field}: they still hold at {axis.value(after):g}.", after
                )
        elif not is_passing and not passes(after):
            return self.answer(
                None, f"{nothing}: at {axis.value(after):g} they are as near as they get.", before, after
            )
        else:
            low, high = sorted((before, after))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if passes(middle) else (middle, high)
        if not self.at(high).meets:
            why = (
                "where some begin to hold, others already fail"
                if not all(opposed)
                else "even the cheapest fails, and more makes it worse"
            )
            return self.answer(None, f"{nothing}: {why}.", low, high)
        return self.answer(
            high,
            f"{self.field} = {axis.value(high):.10g} is the {axis.best} that meets the targets.",
            low,
            high,
            high + 1,
        )


def size(model: Model, vary: str, targets: str | Sequence[str], **keywords: Any) -> Sizing:
    """The fewest servers, smallest room, slowest service or highest arrival rate that meets every target.

    Each target is taken to move one way as the field grows. A continuous field is found to five digits.

    Args:
        model: The model to start from.
        vary: A field, such as `servers`, `capacity`, `load`, `service.mean` or `stations.cpu.servers`.
        targets: Bounds such as `"sojourn_time.p99 <= 0.5"`, `"loss_probability < 1%"` or `"80% within 20"`.
        **keywords: Those of `solve`.
    """
    if checked_options(model, keywords).times is not None:
        raise ModelError("size works on the steady state", "times")
    texts = [targets] if isinstance(targets, str) else values.inside("targets", values.items, targets)
    if not texts:
        raise ModelError("give at least one", "targets")
    parsed = [values.inside("target", lambda text: parse_target(model, text), text) for text in texts]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ApproximationWarning)  # each point says whether it is exact
        return _Search(model, vary, parsed, keywords).run()
