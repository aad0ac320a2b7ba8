"""The same model written in another order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sojourn.model import Coxian, Model, Network, RoundRobin


def _backwards(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _backwards(entry) for name, entry in reversed(list(value.items()))}
    if isinstance(value, tuple):
        return tuple(map(_backwards, value))
    return np.flip(value) if isinstance(value, np.ndarray) else value


def _phases_backwards(role: str, path: str, source: Any) -> Any:
    return source if isinstance(source, Coxian) else source.replace(**_backwards(source.given()))


def reordered(model: Any) -> Model:
    """With its phases, classes, stations and routes in reverse. Round robins keep their turns."""
    if isinstance(getattr(getattr(model, "retrial", None), "threshold", None), tuple):
        return model  # its thresholds follow the order of the phases
    model = model.rewritten(_phases_backwards)
    tables = {
        key: dict(reversed(list(value.items()))) for key, value in model.given().items() if isinstance(value, Mapping)
    }
    if isinstance(model, Network):
        turns = [route for route in model.routes if isinstance(model.stations[route.source], RoundRobin)]
        return model.replace(routes=turns + [route for route in reversed(model.routes) if route not in turns], **tables)
    changed: Model = model.replace(**tables)
    return changed
