"""Checks the keywords of `solve` and `methods`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sojourn.errors import ModelError, brief, unknown
from sojourn.hooks import Options
from sojourn.model import Feature, Model, values
from sojourn.model.values import inside
from sojourn.numerics.arith import arithmetic

KEYWORDS = ("method", "arith", "tol", "times", "initial_jobs", "seed", "settings")
MAX_TIMES = 1_000_000
_DEFAULTS = Options()


def checked_options(model: Any, keywords: Mapping[str, Any]) -> Options:
    if not isinstance(model, Model):
        hint = "; sojourn.load reads a file and sojourn.from_dict a dict"
        raise ModelError(f"must be a Queue, a Network, a ForkJoin or a Chain, not {brief(model)}{hint}", "model")
    if not keywords:
        return _DEFAULTS
    for keyword in keywords:
        if keyword not in KEYWORDS:
            raise unknown("keyword", keyword, KEYWORDS)
    given = {
        keyword: inside(keyword, _CHECKS[keyword], value) for keyword, value in keywords.items() if value is not None
    }
    arith = given["arith"] = arithmetic(given.get("arith", "double"))
    if "times" in given:
        given["features"] = frozenset({Feature.TRANSIENT})
        check_fits(model, given.get("initial_jobs", 0), "initial_jobs")
    elif given.get("initial_jobs"):
        raise ModelError("needs times=[...]; the steady state does not depend on the start", "initial_jobs")
    return Options(**{"tol": arith.tol, "tol_given": "tol" in given, **given})


def check_fits(model: Model, jobs: int, field: str) -> None:
    capacity = getattr(model, "capacity", None)
    if isinstance(capacity, int) and jobs > capacity and not getattr(model, "retrial", None):
        raise ModelError(f"{jobs} jobs exceed the capacity of {capacity}", field)


def _tol(value: Any) -> float:
    tol = float(values.number(value))
    if not 0 < tol < 1:
        raise ModelError(f"is relative, so it must lie between 0 and 1, not {brief(value)}")
    return tol


def _times(value: Any) -> tuple[Any, ...]:
    entries = values.items(value) if np.iterable(value) and not isinstance(value, str) else [value]
    if not 0 < len(entries) <= MAX_TIMES:
        raise ModelError(f"must hold between 1 and {MAX_TIMES:,} times, not {len(entries):,}")
    return values.listed(values.non_negative, entries)


def _settings(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ModelError(f"must be a dict, not {brief(value)}")
    return dict(value)


_CHECKS: dict[str, Any] = {
    "method": values.name,
    "arith": lambda value: value,
    "tol": _tol,
    "times": _times,
    "initial_jobs": values.whole,
    "seed": lambda value: values.whole(value, 0, 2**64 - 1),
    "settings": _settings,
}
