"""Reads and changes one field of a model by its dotted path."""

import re
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from sojourn.errors import ModelError, brief, unknown
from sojourn.model import Exponential, ForkJoin, Geometric, Law, Model, Network, Queue, Source, stability, values
from sojourn.model.struct import Struct
from sojourn.numerics.arith import DOUBLE

_ALIASES = {"arrival_rate": "arrival.rate", "service_rate": "service.rate", "service_mean": "service.mean"}
_PACES = ("rate", "mean")


def steps(model: Model, path: str, *, whole: bool = False) -> list[str]:
    """The keys that lead to a field. Besides the written ones, any law or process has a `rate` and a `mean`.

    A path that ends at an arrival means its rate, and at a law its mean, unless the `whole` of it is to be replaced.
    """
    if not isinstance(path, str):
        raise ModelError(f"a field is a dotted path such as 'service.mean', not {brief(path)}")
    if path == "load":
        load(model)
        return [path]
    rest, node = re.sub(r"\[(\d+)\]", r".\1", _ALIASES.get(path, path)), model
    if isinstance(model, Network) and rest.split(".")[0] not in _keys(model):
        rest = f"{'classes' if rest.split('.')[0] in model.classes else 'stations'}.{rest}"
    found: list[str] = []
    while rest:
        keys = _keys(node) + (["load"] if node is model else [])
        key = max((key for key in keys if key != "load" and f"{rest}.".startswith(f"{key}.")), key=len, default=None)
        if key is None:
            raise unknown("field", rest.split(".")[0], keys, ".".join(found))
        found.append(key)
        node, rest = _child(node, key), rest[len(key) + 1 :]
    if not found:
        raise ModelError("the name of a field is empty")
    return [*found, "rate" if "arrival" in found else "mean"] if _is_paced(node) and not whole else found


def _is_paced(node: Any) -> bool:
    return isinstance(node, Source) or (isinstance(node, Mapping) and all(isinstance(v, Source) for v in node.values()))


def _written(node: Any) -> list[str]:
    if isinstance(node, Struct):
        return [field.alias for field in attrs.fields(type(node))]
    if isinstance(node, Mapping):
        return list(node)
    return list(map(str, range(len(node)))) if isinstance(node, tuple | np.ndarray) else []


def _keys(node: Any) -> list[str]:
    return list(dict.fromkeys([*_written(node), *(_PACES if _is_paced(node) else ())]))


def _is_pace(node: Any, key: str) -> bool:
    return key in _PACES and _is_paced(node) and not (isinstance(node, Mapping) and key in node)


def _child(node: Any, key: str) -> Any:
    if _is_pace(node, key):
        if isinstance(node, Source):
            return (
                float(node.rate)
                if key == "rate"
                else float(node.mean)
                if isinstance(node, Law)
                else 1 / float(node.rate)
            )
        return sum(_child(source, key) for source in node.values())
    if isinstance(node, Struct):
        return getattr(node, key)
    return node[key if isinstance(node, Mapping) else int(key)]


def get(model: Model, keys: list[str]) -> Any:
    """Over several classes, a `rate` is their sum, and the `mean` of a queue's service is its mean over all jobs."""
    if keys == ["load"]:
        return load(model)
    if (
        keys[0] == "service"
        and isinstance(model, Queue)
        and isinstance(model.service, Mapping)
        and _is_pace(model.service, keys[-1])
        and len(keys) == 2
    ):
        mean = sum(model.offered_work().values()) / sum(model.arrival_rates())
        return mean if keys[1] == "mean" else 1 / mean
    node: Any = model
    for key in keys:
        if (
            _is_pace(node, key)
            and isinstance(node, Mapping)
            and (key, keys[-2]) != ("rate", "arrival")
            and len(node) > 1
        ):
            raise ModelError(
                f"differs by class; name one, as in {'.'.join(keys[:-1])}.{next(iter(node))}.{key}", ".".join(keys)
            )
        node = _child(node, key)
    return node


def changed(model: Model, keys: list[str], value: Any) -> Any:
    """A checked copy with one field set. A `rate`, a `mean` or the `load` rescales time and keeps the shape."""
    if keys == ["load"]:
        wanted = values.inside("load", values.positive, value)
        # Rounding must not turn a load of 1 into a stable queue with a mean of 1e16.
        factor = load(model) / wanted * (1 - 1e-14 if wanted == 1 else 1)
        return model.rewritten(lambda role, _, source: _scaled(source, factor) if role == "arrival" else source)

    def put(node: Any, rest: list[str]) -> Any:
        key = rest[0]
        if len(rest) == 1 and _is_pace(node, key):
            wanted = values.inside(key, values.positive, value)
            if isinstance(node, Exponential) or (isinstance(node, Source) and key in _written(node)):
                return node.replace(**{key: wanted})
            ratio = values.exact(wanted) / values.exact(get(model, keys))
            return _scaled(node, ratio if key == "mean" else 1 / ratio)
        new = values.inside(key, lambda child: put(child, rest[1:]), _child(node, key)) if rest[1:] else value
        if isinstance(node, Struct):
            return node.replace(**{key: new})
        if isinstance(node, Mapping):
            return {**node, key: new}
        return [new if index == int(key) else entry for index, entry in enumerate(node)]

    return put(model, keys)


def _scaled(node: Any, factor: Any) -> Any:
    if isinstance(node, Mapping):
        return {name: _scaled(source, factor) for name, source in node.items()}
    return (
        node.replace(p=values.multiplied(node.p, 1 / values.exact(factor)))
        if isinstance(node, Geometric)
        else node.scaled(factor)
    )


def load(model: Model) -> float:
    """The offered load; in a network, that of the open traffic at its busiest station."""
    found = 0.0
    if isinstance(model, Queue | ForkJoin):
        found = (model.branch if isinstance(model, ForkJoin) else model).load()
    elif isinstance(model, Network):
        work = dict.fromkeys(model.queues, 0.0)
        for (name, job_class), rate in model.offered_rates().items():
            if name in work and (station := model.queues[name]).discipline != "delay":
                each = stability.work_per_job(station.service_of(job_class, model.time), DOUBLE)
                work[name] += rate * each / stability.top_speed(station, DOUBLE)
        found = max(work.values())
    if not 0 < found < float("inf"):
        raise ModelError("this model has no open traffic of finite work to scale; vary a population or a rate", "load")
    return float(found)
