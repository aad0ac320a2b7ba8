"""The solves behind one result: the winner's, and those that stand in where it lacks a value or the digits."""

import math
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from sojourn.errors import AccuracyError, ApproximationWarning, NoMethodError
from sojourn.model import Feature, Model, Queue
from sojourn.numerics.arith import Arith
from sojourn.numerics.distributions import Unavailable
from sojourn.result.solution import Readings, Solution, read

T = TypeVar("T")


class Place(NamedTuple):
    station: str | None = None
    job_class: str | None = None
    moment: int | None = None
    """The index into the times of a transient solve."""


class Attempt:
    """One method on one form of the model in one arithmetic, run when first needed.

    `finer` gives the same attempt at a higher precision, if there is one.
    """

    def __init__(
        self,
        method: str,
        model: Model,
        arith: Arith,
        lacks: frozenset[str],
        cost: float,
        run: Callable[[], Solution],
        finer: Callable[[], "Attempt | None"],
    ) -> None:
        self.method, self.model, self.arith, self.lacks, self.cost = method, model, arith, lacks, cost
        self._run, self._make_finer = run, finer
        self._outcome: Solution | AccuracyError | None = None
        self._finer: list[Attempt | None] = []
        self._readings: dict[Place, Readings] = {}

    def solution(self) -> Solution:
        if self._outcome is None:
            try:
                with self.arith.active():
                    self._outcome = self._run()
            except AccuracyError as error:
                self._outcome = error
        if isinstance(self._outcome, AccuracyError):
            raise self._outcome
        return self._outcome

    def finer(self) -> "Attempt | None":
        if not self._finer:
            self._finer.append(self._make_finer())
        return self._finer[0]

    def value(self, place: Place, name: str) -> Any:
        if (readings := self._readings.get(place)) is None:
            solution = self.solution()
            found = solution.at(place.moment) if solution.at and place.moment is not None else solution.metrics
            station = place.station if place.station and self.model.station_names else None
            job_class = place.job_class if place.job_class and len(self.model.class_names) > 1 else None
            if not callable(found) and (station or job_class):
                raise Unavailable("gives only the totals")
            readings = self._readings[place] = found(station, job_class) if callable(found) else found
        if name in readings:
            return read(readings, name)
        return self._trivial(place, name)

    def _trivial(self, place: Place, name: str) -> Any:
        features = self.model.features
        retrial = self.model.retrial if isinstance(self.model, Queue) else None
        if retrial:
            loses, abandons = bool(retrial.balk), bool(retrial.abandon_rate) or Feature.PATIENCE in features
        else:
            loses = not features.isdisjoint({Feature.CAPACITY, Feature.RETRIAL})
            abandons = not features.isdisjoint({Feature.PATIENCE, Feature.RETRIAL})
        if (name == "loss_probability" and not loses) or (name == "abandon_probability" and not abandons):
            return self.arith.zero
        if name == "served_waiting_time" and not abandons:
            return self.value(place, "waiting_time")
        raise Unavailable("does not give it")


class Attempts:
    """Reads each value from the first attempt that can vouch for it. One thread reads at a time."""

    def __init__(self, attempts: Iterable[Attempt], others: Callable[[str], list[str]], *, exact: bool) -> None:
        self._pending, self._others, self._exact = iter(attempts), others, exact
        self._known: list[Attempt] = []
        self._most_seconds, self._may_refine = math.inf, True
        self.lock = threading.RLock()

    @contextmanager
    def within(self, seconds: float, *, refine: bool = True) -> Iterator[None]:
        """Meanwhile, no method stands in whose cost is higher, and the precision is raised only if `refine`."""
        with self.lock:
            before = self._most_seconds, self._may_refine
            self._most_seconds, self._may_refine = seconds, refine
            try:
                yield
            finally:
                self._most_seconds, self._may_refine = before

    def _extend(self) -> bool:
        attempt = next(self._pending, None)
        if attempt:
            self._known.append(attempt)
        return attempt is not None

    def first(self, name: str, use: Callable[[Attempt], T]) -> T:
        """`use` of the first attempt for which it raises neither `AccuracyError` nor `Unavailable`."""
        reasons: dict[str, str] = {}
        inaccurate: list[AccuracyError] = []
        with self.lock:
            index = 0
            while index < len(self._known) or self._extend():
                base, index = self._known[index], index + 1
                if index > 1 and base.cost > self._most_seconds:
                    continue
                attempt = None if name in base.lacks else base
                reasons[base.method] = "does not give it"
                while attempt:
                    try:
                        with attempt.arith.active():
                            return use(attempt)
                    except AccuracyError as error:
                        inaccurate.append(AccuracyError(f"{attempt.method}: {error}"))
                        attempt = attempt.finer() if self._may_refine else None
                    except Unavailable as error:
                        reasons[attempt.method], attempt = str(error), None
        if inaccurate:
            raise inaccurate[0]
        others = [method for method in self._others(name) if method not in reasons]
        advice = f"; ask by name for {' or '.join(map(repr, others))}" if others else ""
        raise NoMethodError(f"this result cannot give that value of {name}{advice}", reasons)

    def shape(self, place: Place, name: str, use: Callable[[Any, Arith], T]) -> T:
        """A value that depends on a distribution's shape: from an exact shape if any method has one."""
        approximate: list[Attempt] = []

        def exactly(attempt: Attempt) -> T:
            variable = attempt.value(place, name)
            if self._exact and variable.approximation:
                approximate.append(attempt)
                raise Unavailable(variable.approximation)
            return use(variable, attempt.arith)

        try:
            return self.first(name, exactly)
        except NoMethodError:
            if not approximate:
                raise
        with self.lock, approximate[0].arith.active():
            variable = approximate[0].value(place, name)
            value = use(variable, approximate[0].arith)
        message = f"the mean of {name} is exact, but its distribution is not: {variable.approximation}"
        warnings.warn(message, ApproximationWarning, stacklevel=4)
        return value
