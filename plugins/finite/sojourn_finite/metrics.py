"""The solution's metrics, error and details."""

from collections.abc import Sequence

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.hooks import Options
from sojourn.model import Feature, Queue
from sojourn.model.closed_forms import closed_form
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Count, CountMoments, Table, Time, mixture
from sojourn.numerics.shapes import DeferredCount, thinned
from sojourn.result import Solution
from sojourn.result.solution import Readings
from sojourn_finite import MIXTURE, is_exact
from sojourn_finite.arrivals import Counter, padded, tail_sums_by_level
from sojourn_finite.departures import solve_levels
from sojourn_finite.service import Service
from sojourn_finite.steps import Services
from sojourn_finite.times import delay
from sojourn_finite.waits import Wait

_MAX_MIXTURES = 50
_LEAST_ERROR = 0.01


def _places(marks: Sequence[Matrix]) -> Matrix:
    return tail_sums_by_level(np.array(marks).sum(axis=2))


def _thinned(probabilities: Vector, share: Number, arith: Arith) -> Count:
    """Each job is kept with probability `share`."""
    return Table(thinned(probabilities[: np.flatnonzero(probabilities > 0)[-1] + 1], share), arith)


class _Queue:
    def __init__(self, model: Queue, options: Options) -> None:
        self.model, self.arith, self.tol = model, options.arith, options.tol
        self.stream = model.arrivals(self.arith)
        self.has_one_law = Feature.CLASS_SERVICE not in model.features
        self.laws = [closed_form(law, self.arith) for law in model.services[: 1 if self.has_one_law else None]]
        self.services = self._settled(Counter(self.stream))
        self.totals = self.services.levels.shares.sum(axis=1)
        self.queued = padded(np.append(self.totals[:2].sum(), self.totals[2:]), len(self.totals) - 1, self.arith)

    def _waits(self, services: Services) -> list[Wait]:
        return [Wait(services, _places(marks), self.tol) for marks in self.stream.marks]

    def _settled(self, counter: Counter) -> Services:
        """The mixture of the laws and the admitted rates depend on each other, unless the answer is exact."""
        assert isinstance(self.model.capacity, int)
        weights = self.stream.rates[: len(self.laws)]
        for _ in range(_MAX_MIXTURES):
            service = Service(self.laws, weights)
            services = Services(counter, service, solve_levels(counter, service, self.model.capacity))
            if is_exact(self.model):
                return services
            admitted = self.arith.array([wait.rate for wait in self._waits(services)])
            weights = admitted / admitted.sum()
            if abs(weights / service.weights - 1).max() < 1e-4:
                return services
        raise AccuracyError("the mixture of the service laws did not settle")

    def mixture_error(self) -> float:
        """The mixture forgets that a job's class tells of its neighbours' classes, so it errs by how much that is.

        Neighbours share a batch, or a phase: the one that a job leaves, and the one that it finds.
        """
        stream, shares = self.stream, self.services.service.weights.astype(float)
        moments = np.array([[law.moment(1), min(law.moment(2), 100 * law.moment(1) ** 2)] for law in self.laws], float)
        relative = moments / (shares @ moments) - 1
        places = [_places(marks).astype(float) for marks in stream.marks]
        rates, phase = np.array([part.sum(axis=0) for part in places]), stream.phase.astype(float)
        by_phase = relative.T @ rates / np.maximum(rates.sum(axis=0), 1e-300)
        skew = 0.0
        for marks, part, own in zip(stream.marks, places, relative, strict=True):
            found, left = phase * part.sum(axis=0), phase @ np.sum(marks, axis=0).astype(float)
            mates = (part[1:] @ phase).sum() / found.sum()
            near = np.maximum(abs(by_phase) @ found / found.sum(), abs(by_phase) @ left / left.sum())
            skew = max(skew, (near + mates * abs(own)).max())
        return _LEAST_ERROR + float(skew)

    def _law(self, job_class: int) -> Time:
        return self.laws[0 if self.has_one_law else job_class]

    def _numbers(self, wait: Wait, busy: Number) -> Readings:
        return {
            "throughput": wait.rate,
            "utilization": busy,
            "loss_probability": wait.lost / (wait.lost + wait.rate),
            "wait_probability": lambda: wait.chances()[1],
        }

    def _class_count(self, total: Vector, wait: Wait, mean: Number) -> Count:
        if self.has_one_law and self.stream.order == 1 and len(self.stream.batches) == 1:
            share = wait.places[0, 0] / self.stream.rate
            return DeferredCount(mean, lambda: _thinned(total, share, self.arith), self.arith)
        return CountMoments([mean], self.arith)

    def of_class(self, index: int) -> Readings:
        wait, law = Wait(self.services, _places(self.stream.marks[index]), self.tol), self._law(index)
        busy = wait.rate * law.moment(1)
        return self._numbers(wait, busy) | {
            "jobs": lambda: self._class_count(self.totals, wait, wait.rate * wait.mean() + busy),
            "queued": lambda: self._class_count(self.queued, wait, wait.rate * wait.mean()),
            "waiting_time": lambda: delay(wait, wait.mean),
            "sojourn_time": lambda: delay(wait, wait.mean, law),
        }

    def of_all(self) -> Readings:
        wait, queued = Wait(self.services, _places(self.stream.batches), self.tol), Table(self.queued, self.arith)

        def mean_wait() -> Number:
            return queued.moment(1) / wait.rate

        def sojourn() -> object:
            if self.has_one_law:
                return delay(wait, mean_wait, self.laws[0])
            waits = self._waits(self.services)
            parts = [delay(part, part.mean, law) for part, law in zip(waits, self.laws, strict=True)]
            return mixture([part.rate for part in waits], parts)

        return self._numbers(wait, min(self.totals[1:].sum(), self.arith.one)) | {
            "jobs": Table(self.totals, self.arith),
            "queued": queued,
            "waiting_time": lambda: delay(wait, mean_wait),
            "sojourn_time": sojourn,
        }


def analyze(model: Queue, options: Options) -> Solution:
    queue = _Queue(model, options)
    levels = queue.services.levels

    def metrics(_: str | None, job_class: str | None) -> Readings:
        return queue.of_all() if job_class is None else queue.of_class(model.class_names.index(job_class))

    details = {
        "levels": levels.shares,
        "departures": lambda: levels.departures / levels.departures.sum(),
        "arrivals_in_service": levels.blocks.chances,
        "dropped": lambda: options.arith.exp(options.arith.number(-levels.depth)),
    }
    if is_exact(model):
        return Solution(metrics, levels.rounding * options.arith.eps, details)
    return Solution(metrics, queue.mixture_error(), details, (MIXTURE,))
