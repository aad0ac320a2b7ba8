"""The metrics of a state distribution that the caller supplies, and that need not be stationary."""

from typing import Any

from sojourn.errors import ModelError
from sojourn.hooks import Options
from sojourn.model import Queue, values
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Time, Unavailable
from sojourn.numerics.levels import Levels
from sojourn.numerics.truncation import Cut
from sojourn.result.solution import Readings
from sojourn_ldqbd.phased import Phased

_FIELD = "settings.distribution"


def _level(value: Any) -> tuple[Any, ...]:
    is_number = isinstance(value, str) or not hasattr(value, "__iter__")
    return values.listed(values.probability, [value] if is_number else value)


class Supplied(Phased):
    notes = ("the metrics are those of the supplied distribution, with mean times by Little's law",)

    def __init__(self, queue: Queue, options: Options) -> None:
        self.given = values.inside(_FIELD, lambda value: values.listed(_level, value), options.settings["distribution"])
        super().__init__(queue, options)

    def solve_levels(self, missing: float) -> Cut:
        if self.top is not None and len(self.given) > self.top + 1:
            raise ModelError(f"has {len(self.given)} levels, but the capacity allows {self.top + 1}", _FIELD)
        vectors: list[Vector] = list(map(self.arith.array, self.given))
        for level, vector in enumerate(vectors):
            if len(vector) != (size := self.blocks.size(level)):
                raise ModelError(f"level {level} has {size} states, not {len(vector)}", _FIELD)
        total = sum(vector.sum() for vector in vectors)
        if abs(total - 1) > values.SLACK:
            raise ModelError(f"sums to {float(total):.12g}, not 1", _FIELD)
        return Cut(Levels([vector / total for vector in vectors], None, self.arith))

    def admitted(self, job_class: int | None) -> Number:
        return self.split(job_class).admitted  # the arrival phase need not be stationary

    def busy(self) -> Number:
        return sum(mass * self.queue.busy(jobs) for jobs, mass in enumerate(self.masses()))

    def _completions(self) -> Number:
        return sum(vector @ self.blocks.completions(jobs) for jobs, vector in enumerate(self.cut.value.vectors))

    def readings(self, job_class: int | None) -> Readings:
        if job_class is not None:
            raise Unavailable("gives only the totals of a supplied distribution")
        readings = super().readings(None) | {"throughput": self._completions}
        if not self.split(None).admitted:
            del readings["waiting_time"], readings["sojourn_time"], readings["wait_probability"]
        return readings

    def waiting(self, job_class: int | None) -> Time:
        raise Unavailable("gives only the mean time of a supplied distribution")

    sojourn = waiting
