"""Transient metrics: independent replications, each looked at at the same times."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Vector
from sojourn.result.solution import COUNTS, Readings, Solution
from sojourn_simulate.intervals import NORMAL
from sojourn_simulate.plan import Place
from sojourn_simulate.progress import progress
from sojourn_simulate.readings import count_of, unvisited
from sojourn_simulate.settings import Settings
from sojourn_simulate.steady import HOPELESS

_LEAST = 2000


class Replicator(Protocol):
    """`places` index the last axis of the samples, and `watched` are those whose mean jobs `tol` binds."""

    places: dict[Place, int]
    watched: list[int]
    most_at_once: int
    jobs: int
    tick: Callable[[], None]

    def sample(self, replications: int, times: int) -> dict[str, Matrix]:
        """By metric, the values by replication, time and place, for the first so many times."""


class _Totals:
    """By metric, time and place: the sums of the samples and of their squares, and the histograms of the counts."""

    def __init__(self, times: int) -> None:
        self.count = np.zeros((times, 1))
        self.sums: dict[str, Matrix] = {}
        self.histograms: dict[tuple[str, int, int], tuple[int, Vector]] = {}

    def add(self, samples: Mapping[str, Matrix]) -> None:
        replications, times, places = samples["jobs"].shape
        self.count[:times] += replications
        for metric, values in samples.items():
            sums = self.sums.setdefault(metric, np.zeros((2, len(self.count), places)))
            sums[:, :times] += values.sum(axis=0), np.square(values, dtype=float).sum(axis=0)
        for metric in samples.keys() & set(COUNTS):
            for time, place in np.ndindex(times, places):
                self._bin((metric, time, place), samples[metric][:, time, place])

    def _bin(self, key: tuple[str, int, int], values: Vector) -> None:
        start, earlier = self.histograms.get(key, (int(values[0]), np.zeros(1, int)))
        first = min(start, int(values.min()))
        counts = np.bincount(values - first, minlength=start - first + len(earlier))
        counts[start - first :][: len(earlier)] += earlier
        self.histograms[key] = first, counts

    def mean(self, metric: str) -> Matrix:
        return self.sums[metric][0] / self.count

    def half_width(self, metric: str) -> Matrix:
        variance = np.maximum(self.sums[metric][1] / self.count - self.mean(metric) ** 2, 0)
        return NORMAL * np.sqrt(variance / (self.count - 1))

    def errors(self, watched: list[int]) -> Vector:
        """By time, the largest relative half-width of the jobs."""
        means = self.mean("jobs")[:, watched]
        return (self.half_width("jobs")[:, watched] / np.where(means > 0, means, 1)).max(axis=1)


def _replicate(subject: Replicator, times: int, settings: Settings) -> _Totals:
    """Replications go only as far as the last time that still needs them."""
    totals, done, wanted = _Totals(times), 0, settings.replications or _LEAST
    with progress(lambda: (done, wanted)) as subject.tick:
        while True:
            while done < wanted:
                more = min(wanted - done, subject.most_at_once, 16 * done + 1)
                totals.add(subject.sample(more, times))
                done += more
                _check_cap(subject.jobs + done, done, wanted, settings)
            errors = totals.errors(subject.watched)
            if settings.replications or errors.max() <= settings.tol:
                return totals
            times = int(np.flatnonzero(errors > settings.tol)[-1]) + 1
            wanted = math.ceil(done * min(1.05 * (errors[times - 1] / settings.tol) ** 2, 16))


def _check_cap(jobs: int, done: int, wanted: int, settings: Settings) -> None:
    if done < wanted and (jobs > settings.max_jobs or jobs * wanted / done > HOPELESS * settings.max_jobs):
        raise AccuracyError(
            f"{done:,} of {wanted:,} replications took {jobs:,} jobs, and the cap is {settings.max_jobs:,}. "
            "Loosen tol, raise settings['max_jobs'], or ask for fewer with settings['replications']"
        )


def transient(subject: Replicator, order: Vector, settings: Settings, notes: tuple[str, ...] = ()) -> Solution:
    """`order` gives, for each time asked for, its index among the subject's times."""
    totals = _replicate(subject, int(order.max()) + 1, settings)
    means = {metric: totals.mean(metric) for metric in totals.sums}

    def readings(time: int, station: str | None, job_class: str | None) -> Readings:
        if (place := subject.places.get((station, job_class))) is None:
            return unvisited()
        found: Readings = {m: values[time, place] for m, values in means.items() if not np.isnan(values[time, place])}
        for metric in found.keys() & set(COUNTS):
            first, counts = totals.histograms[metric, time, place]
            found[metric] = count_of(counts, first)
        return found

    def half_widths() -> dict[Place, Any]:
        widths = {metric: totals.half_width(metric)[order] for metric in means}
        return {place: {m: widths[m][:, index] for m in means} for place, index in subject.places.items()}

    if not means["jobs"][:, subject.watched].all():
        notes += ("a mean of 0 says only that no replication had a job there",)
    details = {"replications": totals.count[order, 0].astype(int), "jobs": subject.jobs, "half_widths": half_widths}
    error = float(totals.errors(subject.watched).max())
    return Solution({}, error, details, notes, lambda index: partial(readings, int(order[index])))
