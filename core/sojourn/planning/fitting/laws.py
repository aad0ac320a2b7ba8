"""`fit_arrivals` and `fit_service`."""

import math
from typing import Any

import numpy as np

from sojourn.errors import ModelError
from sojourn.model import BMAP, MAP, MMPP, Deterministic, Empirical, Exponential, Law, Poisson, Source, values
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.linalg import with_diagonal
from sojourn.numerics.streams import Stream
from sojourn.planning.fitting.response import Rates
from sojourn.planning.fitting.search import Search

MIN_GAPS = 20
MAX_SAMPLES = 100_000_000
_RARE_BATCH = 1e-4  # larger batches than leave this share of the jobs are cut, and the rate is restored
_KEPT_SAMPLES = 10_000


def _durations(field: str, given: Any, least: int) -> Vector:
    array = given if isinstance(given, list | tuple) or not hasattr(given, "__array__") else np.asarray(given)
    if isinstance(array, np.ndarray) and array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    if hasattr(array, "__len__") and len(array) > MAX_SAMPLES:
        raise ModelError(f"has {len(array):,} values, and the limit is {MAX_SAMPLES:,}; fit a part of them", field)
    if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.ndim == 1:
        values.inside(field, lambda entries: values.require(np.isfinite(entries), entries, "must be finite"), array)
    durations = DOUBLE.array(values.inside(field, values.amounts, array))
    if len(durations) < least:
        raise ModelError(f"a fit needs at least {least} values, not {len(durations)}", field)
    if durations.max() < values.SMALLEST:
        raise ModelError("all are zero", field)
    return durations


def _is_constant(durations: Vector) -> bool:
    return bool(np.ptp(durations) <= 1e-9 * durations.max())


def fit_arrivals(gaps: Any, *, max_phases: int = 16) -> Source:
    """The process whose queue behaves most like the replay of these interarrival times, at their exact rate.

    It matches the mean, p90 and p99 of the sojourn time at one exponential server, at loads from 0.1 to 0.9,
    with as few phases as will do. Gaps of 0 are ties; where there are many, the process has batches.
    """
    durations = _durations("gaps", gaps, MIN_GAPS)
    most = values.inside("max_phases", lambda value: values.whole(value, 1, 64), max_phases)
    if _is_constant(durations):
        return Deterministic(_rounded(durations.mean()))
    return _as_process(Search(durations).best(most), 1 / durations.mean())


def _rounded(numbers: Any) -> Any:
    """To twelve digits, which is within the slack of a row sum and spares a file the noise of the last ones."""
    return np.vectorize(lambda number: float(f"{number:.12g}"), otypes=[float])(numbers)[()] + 0.0


def _batch_matrices(rates: Rates) -> list[Matrix]:
    if not rates.extra.any():
        return [rates.events]
    stages, stop = rates.stages, 1 / (1 + rates.extra)
    flow, chances, left = rates.deviation()[0] @ rates.events, [0 * stop] * (stages - 1), 1.0
    while left > _RARE_BATCH:
        size = len(chances) + 1
        chances.append(math.comb(size - 1, stages - 1) * stop**stages * (1 - stop) ** (size - stages))
        left -= size * (flow @ chances[-1])
    total = sum(chances)
    return [rates.events * chance / np.where(total > 0, total, 1) for chance in chances]


def _as_process(rates: Rates, rate: float) -> Source:
    batches = _batch_matrices(rates)
    d0 = with_diagonal(rates.moves, np.sum(batches, axis=(0, 2)))
    factor = rate / Stream(d0, [batches], DOUBLE).rate
    if len(batches) > 1:
        return BMAP(_rounded(d0 * factor), list(_rounded(np.array(batches) * factor)))
    if len(d0) == 1:
        return Poisson(_rounded(rate))
    if np.count_nonzero(rates.events) > np.count_nonzero(rates.events.diagonal()):
        return MAP(_rounded(d0 * factor), _rounded(rates.events * factor))
    return MMPP(_rounded(with_diagonal(rates.moves) * factor), _rounded(rates.events.diagonal() * factor))


def fit_service(samples: Any) -> Law:
    """The law of these service times, with their exact mean.

    It is deterministic or exponential where the samples are, and otherwise empirical: single servers are then solved
    with the samples themselves, and other models with a phase-type fit that the result names.
    """
    durations = np.sort(_durations("samples", samples, 1))
    mean, count = durations.mean(), len(durations)
    if _is_constant(durations):
        return Deterministic(_rounded(mean))
    distance = abs(-np.expm1(-durations / mean) - (np.arange(count) + 0.5) / count).max()
    if count >= 100 and distance < 1.3 / math.sqrt(count) and abs(durations.var() / mean**2 - 1) < 0.03:
        return Exponential(mean=_rounded(mean))
    return Empirical(_rounded(_thinned(durations)))


def _thinned(ordered: Vector) -> Vector:
    """The means of equal slices of the law: as few as keep its second moment to 0.5%."""
    totals, slices = np.concatenate([[0], np.cumsum(ordered)]), _KEPT_SAMPLES
    while slices < len(ordered):
        edges = np.interp(np.linspace(0, len(ordered), slices + 1), np.arange(len(totals)), totals)
        means = np.maximum(np.diff(edges), 0) * (slices / len(ordered))
        if (means**2).mean() >= 0.995 * (ordered**2).mean():
            return means
        slices *= 2
    return ordered
