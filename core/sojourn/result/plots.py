"""Charts of a result."""

import warnings
from typing import Any

import numpy as np

from sojourn.errors import ApproximationWarning, unknown
from sojourn.result.solution import COUNTS, TIMES
from sojourn.result.summary import Summary

_DEPTH = 1e-5
_MOST_CURVES = 9


def legend(ax: Any, lines: list[Any], labels: list[str]) -> None:
    """Names stay text: matplotlib would hide one that starts with an underscore, and typeset one with dollars."""
    for entry, label in zip(ax.legend(lines, ["name"] * len(lines), frameon=False).get_texts(), labels, strict=True):
        entry.set(text=label, parse_math=False)


def plot_result(result: Any, metric: str | None, ax: Any) -> Any:
    choices = COUNTS if result.times is not None or result.model.kind == "chain" else (*TIMES[::-1], *COUNTS)
    if metric is not None and metric not in choices:
        raise unknown("distribution", metric, choices, "metric")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots()[1]
    (_tails if result.times is None else _course)(result, metric or choices[0], ax)
    ax.grid(alpha=0.25)
    return ax


def _course(result: Any, metric: str, ax: Any) -> None:
    times = sorted(result.times)
    ax.plot(np.array(times, dtype=float), [float(getattr(result.at(time), metric).mean()) for time in times], ".-")
    ax.set(xlabel="time", ylabel=f"mean {metric}")


def _tails(result: Any, metric: str, ax: Any) -> None:
    lines, labels = [], []
    # A simulation sees too few jobs for the far tail.
    depth = _DEPTH if result.exact else 1e-3
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ApproximationWarning)  # the legend says so
        for name in (None, *Summary(result).classes(None))[:_MOST_CURVES]:
            distribution = getattr(result.of(job_class=name), metric)
            x = np.linspace(0, 1.02 * float(distribution.isf(depth)) or 1, 200)
            lines += ax.plot(x, np.asarray(distribution.sf(x), dtype=float))
            labels.append((name or "all jobs") + ("" if distribution.exact else " (approximate)"))
    ax.set(xlabel="x", ylabel=f"P({metric.replace('_', ' ')} > x)", ylim=(depth, 1.3), xlim=(0, None), yscale="log")
    legend(ax, lines, labels)
