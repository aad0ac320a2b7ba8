"""A method's intermediates, converted for users on first use."""

from collections.abc import Callable, Iterator, Mapping
from numbers import Integral, Number
from typing import Any

import numpy as np

from sojourn.numerics.arith import Arith
from sojourn.numerics.distributions import Variable
from sojourn.result.attempts import Attempt
from sojourn.result.distribution import Distribution, Use, export
from sojourn.result.solution import read


class Details(Mapping[str, Any]):
    """Names to numbers, arrays, distributions and functions."""

    def __init__(self, attempt: Attempt, arith: Arith, lock: Any) -> None:
        self._attempt, self._arith, self._lock = attempt, arith, lock
        self._readings = attempt.solution().details
        self._values: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._readings)

    def __len__(self) -> int:
        return len(self._readings)

    def __contains__(self, name: object) -> bool:
        return name in self._readings

    def __getitem__(self, name: str) -> Any:
        with self._lock:
            if name not in self._values:
                self._values[name] = self._run(lambda: self._convert(read(self._readings, name)))
            return self._values[name]

    def __repr__(self) -> str:
        return f"<details: {', '.join(self)}>"

    def _run(self, compute: Callable[[], Any]) -> Any:
        with self._lock, self._attempt.arith.active():
            return compute()

    def _convert(self, value: Any) -> Any:
        if isinstance(value, Variable):
            return Distribution(_Held(value, self._arith, self._run))
        if callable(value):
            return lambda *args, **keys: self._run(lambda: self._convert(value(*args, **keys)))
        if isinstance(value, Mapping):
            return {key: self._convert(entry) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [self._convert(entry) for entry in value]
        if isinstance(value, np.ndarray):
            return export(value, self._arith) if value.dtype.kind in "fO" else value.copy()
        is_working = isinstance(value, Number) and not isinstance(value, Integral | complex | float)
        return export(value, self._arith) if is_working or (isinstance(value, float) and self._arith.native) else value


class _Held:
    """Reads a variable that is already at hand."""

    unit = 1

    def __init__(self, variable: Variable, arith: Arith, run: Callable[[Callable[[], Any]], Any]) -> None:
        self._variable, self.arith, self._run = variable, arith, run

    def shape(self, use: Use) -> Any:
        return self._run(lambda: use(self._variable, self._variable.arith))

    mean = shape

    def approximation(self) -> str:
        return self._variable.approximation
