"""One long run: when its warm-up is over, and when it is long enough."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix
from sojourn_simulate.intervals import Ratio
from sojourn_simulate.settings import Settings

BATCHES = 128
"""A run is kept as between this many batches and twice as many."""
_SHORTEST_BATCH = 256
_MAX_CORRELATION = 0.5
HOPELESS = 30  # a run stops at once if it would need this many times the cap


class Subject(Protocol):
    """Something that is simulated batch by batch. Lengths count jobs."""

    least_batch: int

    def batch(self, length: int) -> Matrix:
        """Runs on, and gives the sums of that stretch."""

    def forget(self) -> None:
        """Drops what has been measured."""

    def watched(self, batches: Matrix) -> Sequence[Ratio]:
        """The means that `tol` binds."""

    def coverage(self, batches: Matrix) -> float:
        """The part that has been seen of what any run must see; at least 1 if it is all."""

    def check_growth(self, batches: Matrix, *, is_final: bool) -> None:
        """Raises `UnstableError` if the run shows that there is no steady state."""


class Run(NamedTuple):
    batches: Matrix
    error: float
    warmup: int
    jobs: int


def error_of(ratios: Sequence[Ratio]) -> float:
    return max(float(ratio.relative_half_width().max()) for ratio in ratios)


def run_fixed(subject: Subject, jobs: int, warmup: int) -> Run:
    """A run of a given length."""
    if warmup:
        subject.batch(warmup)
        subject.forget()
    count = max(min(BATCHES, jobs // 2), 1)
    batches = np.array([subject.batch(jobs * (i + 1) // count - jobs * i // count) for i in range(count)])
    subject.check_growth(batches, is_final=False)
    return Run(batches, error_of(subject.watched(batches)), warmup, jobs)


def run_to_tolerance(subject: Subject, settings: Settings, expect: Callable[[float], None]) -> Run:
    """Lengthens a run until its intervals are narrow and its batches nearly independent.

    If its beginning is out of line with the rest, all of it so far becomes warm-up.
    """
    length = max(_SHORTEST_BATCH, subject.least_batch)
    warmup = BATCHES * length // 4 if settings.warmup is None else settings.warmup
    subject.batch(warmup)
    subject.forget()
    batches: list[Matrix] = []
    wanted = BATCHES * length
    while True:
        while len(batches) * length < wanted:
            batches.append(subject.batch(length))
            if len(batches) == 2 * BATCHES:
                batches, length = [a + b for a, b in zip(batches[::2], batches[1::2], strict=True)], 2 * length
        jobs, stacked = len(batches) * length, np.array(batches)
        ratios = subject.watched(stacked)
        error, coverage = error_of(ratios), subject.coverage(stacked)
        is_mixed = coverage >= 1 and all((ratio.correlation() < _MAX_CORRELATION).all() for ratio in ratios)
        is_early = settings.warmup is None and any(ratio.starts_off(settings.tol / 5).any() for ratio in ratios)
        if error <= settings.tol and is_mixed and not is_early:
            return Run(stacked, error, warmup, jobs)
        needed = jobs * max((error / settings.tol) ** 2 if error < math.inf else 2, 1 / max(coverage, 1e-3))
        left = settings.max_jobs - warmup - jobs
        is_hopeless = is_mixed and not is_early and error < 0.05 and needed > HOPELESS * settings.max_jobs
        is_final = is_hopeless or left < (jobs if is_early else length)
        subject.check_growth(stacked, is_final=is_final)
        if is_final:
            raise _gave_up(settings, warmup + jobs, error if is_mixed and not is_early else math.inf, needed)
        if is_early:
            subject.forget()
            batches, warmup, wanted = [], warmup + jobs, min(2 * jobs, left)
        else:
            growth = min(max(1.1 * needed / jobs, 1.2), 4) if is_mixed else 2
            wanted = min(int(jobs * growth), jobs + left)
        expect(warmup + min(max(needed, wanted), settings.max_jobs))


def _gave_up(settings: Settings, jobs: int, error: float, needed: float) -> AccuracyError:
    found = "the run has not settled, or has not yet seen its rare events"
    if error < math.inf:
        found = f"the half-width is {error:.2g}, and tol = {settings.tol:g} needs about {needed:.1e} jobs"
    return AccuracyError(
        f"after {jobs:,} jobs {found}; the cap is {settings.max_jobs:,}. "
        "Loosen tol, raise settings['max_jobs'], or fix the length with settings['jobs']"
    )
