"""What a workload is, and how it is timed."""

import contextlib
import io
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

Job = Callable[[], Sequence[float]]


class Workload(NamedTuple):
    """`ours` and each peer start from plain arrays, build their model, solve it and return the same numbers.

    A peer that differs from us by more than `rtol` is reported. The tests, not the peers, say who is right.
    """

    family: str
    size: str
    model: str
    ours: Job
    peers: Mapping[str, Job]
    rtol: float = 1e-6


class Timing(NamedTuple):
    seconds: float
    values: np.ndarray


def timed(job: Job, budget: float) -> Timing:
    """The least CPU time of as many runs as fit in `budget` seconds; at least two, unless one takes ten budgets."""
    runs: list[float] = []
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        while sum(runs) < (budget if len(runs) > 1 else 10 * budget):
            start = time.process_time()
            values = job()
            runs.append(time.process_time() - start)
    return Timing(min(runs), np.array(values, dtype=float))
