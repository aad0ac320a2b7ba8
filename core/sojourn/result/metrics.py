"""Results as users see them."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from sojourn.errors import ModelError, NoMethodError, unknown
from sojourn.model import Model, values
from sojourn.numerics.arith import Arith
from sojourn.numerics.distributions import Unavailable
from sojourn.numerics.lazy import lazy
from sojourn.result.attempts import Attempt, Attempts, Place
from sojourn.result.details import Details
from sojourn.result.distribution import Distribution, Use, export, in_range
from sojourn.result.solution import COUNTS, PROBABILITIES
from sojourn.result.summary import Summary


class Metrics:
    """The metrics of one station and class, or of all together."""

    def __init__(self, result: "Result", place: Place) -> None:
        self._result, self._place = result, place

    def _check_moment(self) -> None:
        if self._result.times is not None and self._place.moment is None:
            raise ModelError("this result is transient; read its metrics through result.at(t)", "times")

    def _distribution(self, name: str) -> Distribution:
        self._check_moment()
        return Distribution(_MetricReader(self._result, self._place, name))

    def _number(self, name: str) -> Any:
        def use(attempt: Attempt) -> Any:
            arith = attempt.arith
            value = attempt.value(self._place, name)
            if not 0 <= value <= 1:
                value = in_range(np.array([value]), arith, 1 if name in PROBABILITIES else math.inf)[0]
            return export(
                value / arith.number(self._result._unit) if name == "throughput" else value, self._result._arith
            )

        self._check_moment()
        return self._result._attempts.first(name, use)

    @property
    def jobs(self) -> Distribution:
        """The number present, on time average: in service, waiting and in orbit."""
        return self._distribution("jobs")

    @property
    def queued(self) -> Distribution:
        """The number waiting or in orbit."""
        return self._distribution("queued")

    @property
    def waiting_time(self) -> Distribution:
        """Of admitted jobs, from arrival to the first start of service or to abandonment."""
        return self._distribution("waiting_time")

    @property
    def served_waiting_time(self) -> Distribution:
        """The waiting time of the jobs that are served."""
        return self._distribution("served_waiting_time")

    @property
    def sojourn_time(self) -> Distribution:
        """Of admitted jobs, from arrival to leaving; per visit at a station of a network."""
        return self._distribution("sojourn_time")

    @property
    def throughput(self) -> Any:
        """Completed services per time unit."""
        return self._number("throughput")

    @property
    def utilization(self) -> Any:
        """The mean fraction of the servers that is busy; at a delay station, the mean number busy."""
        return self._number("utilization")

    @property
    def loss_probability(self) -> Any:
        """The fraction of arriving jobs that is turned away."""
        return self._number("loss_probability")

    @property
    def abandon_probability(self) -> Any:
        """The fraction of arriving jobs that is admitted and leaves unserved."""
        return self._number("abandon_probability")

    @property
    def wait_probability(self) -> Any:
        """The fraction of admitted jobs that does not start service at once."""
        return self._number("wait_probability")

    def service_level(self, within: Any) -> Any:
        """The fraction of arriving jobs that starts service within this time; lost and abandoning jobs miss it."""
        return (1 - self.loss_probability - self.abandon_probability) * self.served_waiting_time.cdf(within)


class Snapshot(Metrics):
    """The metrics of a whole model, in steady state or at one time."""

    def of(self, station: str | None = None, job_class: str | None = None) -> Metrics:
        """The metrics of one station and class; None means all of them together."""
        model = self._result.model
        if station is not None and station not in model.station_names:
            raise unknown("serving station", station, model.station_names, "station")
        if job_class is not None and job_class not in model.class_names:
            raise unknown("class", job_class, model.class_names, "job_class")
        return Metrics(self._result, Place(station, job_class, self._place.moment))


class Result(Snapshot):
    """A solved model. It has the attributes of `of()`, each computed on first use.

    A pickled result holds the model, the keywords and the verdict on them; its metrics are solved for again when read.

    Attributes:
        model: The model as it was given.
        method: The method that answered.
        exact: False for a modelling approximation or a simulation.
        error: How far to trust it, relatively: the numerical error of an exact method, the expected modelling error
            of an approximation, or the confidence half-width of a simulation.
        notes: What was replaced or assumed on the way.
        times: The times of a transient result, else None.
    """

    model: Model
    method: str
    exact: bool
    error: float
    notes: tuple[str, ...]
    times: tuple[Any, ...] | None

    def __init__(self, again: Callable[[], "Result"], arith: Arith, **header: Any) -> None:
        self._again, self._arith, self._header, self._place = again, arith, header, Place()
        self.__dict__.update(header)
        self._unit = getattr(self.model, "slot_length", None) or 1

    @property
    def _result(self) -> "Result":  # type: ignore[override]
        return self

    @lazy
    def _solved(self) -> tuple[Attempts, Attempt]:
        return self._again()._solved

    @property
    def _attempts(self) -> Attempts:
        return self._solved[0]

    def limited(self, seconds: float, *, refine: bool = True) -> AbstractContextManager[None]:
        """A context in which a value is refused if it needs another method that costs more than `seconds`.

        Without `refine`, so is one that needs a higher precision.
        """
        return self._attempts.within(seconds, refine=refine)

    @lazy
    def details(self) -> Mapping[str, Any]:
        """The method's intermediates by name."""
        attempts, winner = self._solved
        return Details(winner, self._arith, attempts.lock)

    @lazy
    def _moments(self) -> dict[Any, int]:
        return {time: index for index, time in enumerate(self.times or ())}

    def at(self, time: Any) -> Snapshot:
        """The metrics at one of the `times` of a transient result."""
        if self.times is None:
            raise ModelError("this result is a steady state; solve with times=[...] for a transient one", "time")
        wanted = values.inside("time", values.number, time)
        if wanted in self._moments:
            return Snapshot(self, Place(None, None, self._moments[wanted]))
        nearest = min(range(len(self.times)), key=lambda index: abs(self.times[index] - wanted))  # type: ignore[index]
        if not math.isclose(self.times[nearest], wanted, rel_tol=1e-14):
            raise ModelError(
                f"{wanted} is not among the times solved for; the nearest is {self.times[nearest]}", "time"
            )
        return Snapshot(self, Place(moment=nearest))

    def to_frame(self) -> Any:
        """A pandas data frame of the headline numbers, with a row for each station and class (and time)."""
        import pandas as pd

        return pd.DataFrame(Summary(self).records())

    def plot(self, metric: str | None = None, ax: Any = None) -> Any:
        """Draws a distribution's tail on a log scale, or a transient mean against time. Returns the matplotlib axes."""
        from sojourn.result.plots import plot_result

        return plot_result(self, metric, ax)

    def __str__(self) -> str:
        return Summary(self).text()

    def _repr_html_(self) -> str:
        return Summary(self).html()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._again, self._arith, self._header

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Result.__init__(self, *state[:2], **state[2])

    def __repr__(self) -> str:
        return f"<Result of {self.method}, {'exact' if self.exact else 'approximate'}, error {self.error:.1e}>"


class _MetricReader:
    def __init__(self, result: Result, place: Place, name: str) -> None:
        self._result, self._place, self._name = result, place, name
        self.arith = result._arith
        self.unit = 1 if name in COUNTS else result._unit

    def mean(self, use: Use) -> Any:
        return self._result._attempts.first(
            self._name, lambda attempt: use(attempt.value(self._place, self._name), attempt.arith)
        )

    def shape(self, use: Use) -> Any:
        return self._result._attempts.shape(self._place, self._name, use)

    def approximation(self) -> str:
        reason: str = self.mean(lambda variable, _: variable.approximation)
        if not self._result.exact:
            return reason or f"{self._result.method} is not exact for this model"

        def exact_shape(attempt: Attempt) -> str:
            variable = attempt.value(self._place, self._name)
            if variable.approximation:
                raise Unavailable(variable.approximation)
            variable.moment(2)  # raises where a method has only the mean
            return ""

        try:
            return reason and self._result._attempts.first(self._name, exact_shape)
        except NoMethodError:
            return reason
