"""The invariants. Each reads only what the method gives, and allows it the error that it reports."""

import math
import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from sojourn.errors import ApproximationWarning, NoMethodError
from sojourn.hooks import Verdict
from sojourn.model import Feature, ForkJoin, Model, Network, Queue
from sojourn.model.station import Facility
from sojourn.model.values import multiplied
from sojourn.numerics.lazy import lazy
from sojourn.result import COUNTS, METRICS, NUMBERS, TIMES, Result
from sojourn.result.solution import PROBABILITIES
from sojourn.selector import methods, solve
from sojourn.testing.reordering import reordered

_LEVELS = np.array([0.01, 0.3, 0.6, 0.9, 0.999])
_OTHERS_SECONDS = 0.5
Place = tuple[str | None, str | None]


class Subject:
    """A method on a model that it accepts."""

    def __init__(self, model: Model, verdict: Verdict, keywords: dict[str, Any]) -> None:
        self.model, self.verdict, self.keywords = model, verdict, keywords

    def solve(self, model: Model, **changes: Any) -> Result:
        return solve(model, **{"method": self.verdict.method, **self.keywords, **changes})

    @lazy
    def result(self) -> Result:
        return self.solve(self.model)

    @property
    def slack(self) -> float:
        """How far two of the result's numbers may contradict each other."""
        return 1e-7 if self.result.exact else max(5 * self.result.error, 1e-6)

    def places(self) -> Iterator[Place]:
        model = self.model
        for station in (None, *model.station_names):
            classes = model.class_names
            if isinstance(model, Network):
                classes = model.routing.visitors[station] if station else tuple(model.routing.entries)
            if classes or station is None:
                yield from ((station, name) for name in (None, *(classes if len(classes) > 1 else ())))

    def distributions(self) -> Iterator[tuple[str, Any]]:
        """Those whose shape the method gives: of the whole, and of the last station and class."""
        places = list(self.places())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ApproximationWarning)
            for place in dict.fromkeys([places[0], places[-1]]):
                for name in (*COUNTS, *TIMES):
                    distribution = getattr(self.result.of(*place), name)
                    if _given(distribution.sf, 0) is not None:
                        yield f"{name} of {place}", distribution

    def is_count(self, label: str) -> bool:
        return label.startswith(COUNTS) or Feature.SLOTS in self.model.features


def _given(read: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return read(*arguments)
    except NoMethodError:
        return None


def _value(result: Result, place: Place, name: str) -> Any:
    """A number, or the mean of a distribution; None if the method does not give it."""
    metrics = result.of(*place)
    return _given(lambda: getattr(metrics, name) if name in NUMBERS else getattr(metrics, name).mean())


def _close(got: Any, want: Any, slack: float, what: str, floor: float = 1e-12) -> None:
    if got is not None and want is not None and not math.isclose(got, want, rel_tol=slack, abs_tol=floor):
        raise AssertionError(f"{what}: {got} and {want} differ by more than {slack:.1e}")


def _require(holds: Any, what: str) -> None:
    if not np.all(holds):
        raise AssertionError(what)


def solves(subject: Subject) -> None:
    """A method that says it applies does solve, and gives every metric that it claims."""
    result, verdict = subject.result, subject.verdict
    _require(result.exact == verdict.exact and 0 <= result.error < math.inf, f"{result!r} contradicts its verdict")
    place = (list(subject.places())[-1][0], None)  # in a network, a station
    for name in (name for name in METRICS if name not in verdict.lacks):
        _require(_value(result, place, name) is not None, f"{name} is claimed and not given")
        if name not in NUMBERS and name not in verdict.means_only and not subject.model.station_names:
            _require(
                _given(getattr(result, name).sf, 1) is not None, f"the distribution of {name} is claimed and not given"
            )


def in_range(subject: Subject) -> None:
    """Probabilities lie in [0, 1], and nobody waits longer than they stay."""
    for place in subject.places():
        found = {name: _value(subject.result, place, name) for name in METRICS}
        for name in PROBABILITIES:
            _require(found[name] is None or 0 <= found[name] <= 1, f"{name} of {place} is {found[name]}")
        for less, more in (("queued", "jobs"), ("waiting_time", "sojourn_time")):
            if (
                None not in (found[less], found[more])
                and Feature.FORKS not in subject.model.features
                and not isinstance(subject.model, ForkJoin)
            ):
                _require(found[less] <= found[more] * (1 + subject.slack), f"{less} of {place} exceeds {more}")


def _admitted(subject: Subject, place: Place) -> Any:
    throughput, lost, left = (_value(subject.result, place, name) for name in ("throughput", *PROBABILITIES[:2]))
    return None if None in (throughput, lost, left) else throughput * (1 - lost) / (1 - lost - left)


def littles_law(subject: Subject) -> None:
    model = subject.model
    sheds = not model.features.isdisjoint({Feature.CAPACITY, Feature.PATIENCE, Feature.RETRIAL})
    for place in subject.places():
        if place[0] is None and model.station_names and sheds:
            continue  # lost jobs are present for a while, and are left out of the times
        rate, pairs = _admitted(subject, place), [("jobs", "sojourn_time")]
        # A preempted job is queued without waiting, and a job that waits for a batch completion may never start.
        if isinstance(model, Queue) and model.features.isdisjoint({Feature.PREEMPTION, Feature.BATCH_SERVICE}):
            pairs.append(("queued", "waiting_time"))
        for count, time in pairs:
            if rate is not None and (mean := _value(subject.result, place, time)) is not None:
                _close(_value(subject.result, place, count), rate * mean, subject.slack, f"{count} of {place}")


def flow_balance(subject: Subject) -> None:
    """Served, lost and abandoning jobs add up to the arriving ones, and classes to their total."""
    model, result = subject.model, subject.result
    queue = model.branch if isinstance(model, ForkJoin) else model
    if isinstance(queue, Queue):
        rates = np.array(queue.arrival_rates()) / float(queue.slot_length or 1)
        for name, rate in [(None, rates.sum()), *zip(queue.class_names, rates, strict=True)]:
            gone = [_value(result, (None, name), metric) for metric in PROBABILITIES[:2]]
            if None not in gone:
                _close(
                    _value(result, (None, name), "throughput"), rate * (1 - sum(gone)), subject.slack, f"flow of {name}"
                )
    elif isinstance(model, Network) and model.features.isdisjoint(
        {Feature.CAPACITY, Feature.PATIENCE, Feature.RETRIAL}
    ):
        paces = {origin: _value(result, (None, origin), "throughput") for origin in model.routing.entries}
        for station in model.station_names if None not in paces.values() else ():
            through = sum(
                paces[o] * visits for o in paces for stop, visits in model.visits()[o].items() if stop[0] == station
            )
            _close(_value(result, (station, None), "throughput"), through, subject.slack, f"flow through {station}")
    for where in (None, *model.station_names):
        parts = [_value(result, place, "jobs") for place in subject.places() if place[0] == where and place[1]]
        if parts and None not in parts:
            _close(sum(parts), _value(result, (where, None), "jobs"), subject.slack, f"jobs by class at {where}")


def cdf_and_ppf(subject: Subject) -> None:
    """`cdf` rises, adds to 1 with `sf`, and is inverse to `ppf`."""
    for label, distribution in subject.distributions():
        x = distribution.ppf(_LEVELS)
        grid = np.linspace(0, 1.2 * x[-1] or 1, 25)
        below, above = distribution.cdf(grid), distribution.sf(grid)
        _require(np.diff(below) >= -1e-7, f"the cdf of {label} falls")
        _require(abs(below + above - 1) <= 2e-6, f"cdf + sf of {label} is not 1")
        _require(distribution.cdf(x * (1 + 1e-6)) >= _LEVELS - 2e-6, f"the cdf of {label} is below q at ppf(q)")
        _require(
            distribution.cdf(x * (1 - 1e-4) - 1e-300) <= _LEVELS + 2e-6, f"ppf of {label} is not the least such point"
        )


def moments_match(subject: Subject) -> None:
    """The first two moments are the integrals of the tail."""
    for label, distribution in subject.distributions():
        moments = [distribution.mean(), _given(distribution.moment, 2)]
        end = float(distribution.isf(1e-7))
        if subject.is_count(label):
            step = 1 if label.startswith(COUNTS) else float(getattr(subject.model, "slot_length", None) or 1)
            edges = np.arange(round(end / step) + 2) * step
        else:
            edges = np.linspace(0, 1, 1501) ** 3 * end
        tail = distribution.sf((edges[1:] + edges[:-1]) / 2)
        for order, moment in enumerate(moments, 1):
            if moment != math.inf:
                slack = max(
                    4e-3 * order**2, subject.slack
                )  # the rule is crude at atoms, and stops short of heavy tails
                _close(tail @ np.diff(edges**order), moment, slack, f"moment {order} of {label}", floor=1e-6)


def _same(subject: Subject, other: Result, what: str, unit: float = 1, slack: float | None = None) -> None:
    result, slack = subject.result, slack or subject.slack
    for place in subject.places():
        for name in METRICS:
            if (value := _value(other, place, name)) is not None:
                factor = 1 / unit if name in TIMES else unit if name == "throughput" else 1
                floor = 1e-12 if result.exact else slack / 10
                _close(float(value) * factor, _value(result, place, name), slack, f"{name} of {place}, {what}", floor)
    for name in ("jobs", "sojourn_time") if result.exact and other.exact else ():
        ours, theirs = getattr(result, name), getattr(other, name)
        if _given(lambda ours=ours, theirs=theirs: ours.exact and theirs.exact and ours.sf(0) >= 0):
            x = ours.ppf(0.9) * 1.0371
            tail = _given(theirs.sf, x * unit if name in TIMES else x)
            _close(None if tail is None else float(tail), ours.sf(x), 3e-6, f"the tail of {name}, {what}")


def _rescaled(model: Any, unit: float) -> Model:
    def slower(station: Facility) -> Any:
        if not station.retrial:
            return station
        rates = {
            key: multiplied(getattr(station.retrial, key), 1 / Fraction(str(unit))) for key in ("rate", "abandon_rate")
        }
        return station.replace(retrial=station.retrial.replace(**rates))

    if Feature.SLOTS in model.features:
        return model.replace(slot_length=multiplied(model.slot_length or 1, unit))
    model = model.rewritten(lambda role, path, source: source.scaled(unit))
    if isinstance(model, Network):
        return model.replace(
            stations={**model.stations, **{name: slower(queue) for name, queue in model.queues.items()}}
        )
    return slower(model) if isinstance(model, Queue) else model


def time_unit(subject: Subject) -> None:
    """Nanoseconds or decades: only the unit of the answer changes."""
    if isinstance(subject.model, Queue | ForkJoin | Network):
        for unit in (1e-9, 1e9):
            _same(subject, subject.solve(_rescaled(subject.model, unit)), f"in units of {unit:g}", unit)


def order_of_parts(subject: Subject) -> None:
    """The order of phases, classes and stations is immaterial."""
    if (other := reordered(subject.model)) is not subject.model:
        _same(subject, subject.solve(other), "reordered")


def exact_methods_agree(subject: Subject) -> None:
    for other in methods(subject.model) if subject.verdict.exact else ():
        if other.applicable and other.exact and other.method != subject.verdict.method and other.cost < _OTHERS_SECONDS:
            _same(subject, solve(subject.model, method=other.method), f"by {other.method}")


def error_is_a_bound(subject: Subject) -> None:
    """Where the method works at 25 digits, its error in double covers the distance to them."""
    (verdict,) = methods(subject.model, method=subject.verdict.method, arith="real:25")
    if verdict.applicable and subject.verdict.exact and subject.verdict.cost < 0.005:
        finer = subject.solve(subject.model, arith="real:25")
        for name in ("jobs", "sojourn_time", "utilization", "loss_probability"):
            if (value := _value(finer, (None, None), name)) is not None:
                _close(
                    _value(subject.result, (None, None), name),
                    float(value),
                    subject.result.error,
                    f"{name} at 25 digits",
                )


CHECKS: dict[str, Callable[[Subject], None]] = {
    check.__name__: check
    for check in (
        solves, in_range, littles_law, flow_balance, cdf_and_ppf, moments_match,
        time_unit, order_of_parts, exact_methods_agree, error_is_a_bound,
    )
}  # fmt: skip
