"""A plugin's answer, in the working arithmetic."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from attrs import Factory, frozen

from sojourn.numerics.arith import Number
from sojourn.numerics.distributions import mixture

COUNTS = ("jobs", "queued")
TIMES = ("waiting_time", "served_waiting_time", "sojourn_time")
PROBABILITIES = ("loss_probability", "abandon_probability", "wait_probability")
NUMBERS = ("throughput", "utilization", *PROBABILITIES)
METRICS = (*COUNTS, *TIMES, *NUMBERS)

Readings: TypeAlias = dict[str, Any]
"""Names to values. A function of no arguments stands for its result, and is called once, on first use."""

ByPlace: TypeAlias = Readings | Callable[[str | None, str | None], Readings]


def read(readings: Readings, name: str) -> Any:
    """The value of one reading, computed now if need be and then kept."""
    value = readings[name]
    if callable(value):
        value = readings[name] = value()
    return value


@frozen
class Solution:
    """What the `solve` hook returns.

    `metrics` holds numbers, `Time`s and `Count`s. With several classes or stations it is a function of
    (station, job_class), where None means all together; a model's only class is always passed as None.
    Leave out what the model makes trivial: the core supplies `loss_probability` and `abandon_probability` of 0,
    and `served_waiting_time` where nobody abandons. Slotted times count slots; the core applies `slot_length`.

    `error` bounds the relative numerical error of the numbers and moments of an exact method. If it exceeds `tol`,
    the core solves again at a higher precision. For an approximation it is the expected modelling error.

    `details` are intermediates. To give users a function, return it from a function of no arguments.
    `at` is for transient solves: it maps an index into `options.times` to the metrics at that time.
    """

    metrics: ByPlace
    error: float
    details: Readings = Factory(dict)
    notes: tuple[str, ...] = ()
    at: Callable[[int], ByPlace] | None = None


def over_classes(offered: Sequence[Number], parts: Sequence[Readings]) -> Readings:
    """The times and numbers of all classes together, from each class's arrival rate and readings.

    The counts are left to the caller, since the classes' counts are not independent.
    """

    def chances(name: str) -> list[Number]:
        return [read(part, name) if name in part else 0 for part in parts]

    def weights(name: str) -> list[Number]:
        if name in ("loss_probability", "abandon_probability"):
            return list(offered)
        gone = chances("loss_probability")
        if name == "served_waiting_time":
            gone = [lost + left for lost, left in zip(gone, chances("abandon_probability"), strict=True)]
        return [rate * (1 - share) for rate, share in zip(offered, gone, strict=True)]

    def total(name: str) -> Any:
        values = [read(part, name) for part in parts]
        if name in TIMES:
            return mixture(weights(name), values)
        if name in PROBABILITIES:
            shares = weights(name)
            return sum(share * value for share, value in zip(shares, values, strict=True)) / sum(shares)
        return sum(values)

    shared = [name for name in (*TIMES, *NUMBERS) if all(name in part for part in parts)]
    return {name: lambda name=name: total(name) for name in shared}
