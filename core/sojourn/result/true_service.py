"""Sojourn times for a model solved through a phase-type fit: the fitted wait, and then the true service."""

from typing import Any

from attrs import evolve

from sojourn.model import Feature, Law, Model, Queue
from sojourn.numerics.distributions import mixture
from sojourn.numerics.wait_and_service import WaitAndService
from sojourn.result.solution import Readings, Solution, read

_COUPLED = frozenset(
    {Feature.SHARING, Feature.PREEMPTION, Feature.SPEEDS, Feature.PATIENCE, Feature.RETRIAL, Feature.CORRELATED_SERVICE}
)


def with_true_service(solution: Solution, model: Model, fitted: Model) -> Solution:
    """Where a job's service is independent of its wait, the fit need not blur the shape of the service too."""
    if not (isinstance(model, Queue) and isinstance(fitted, Queue)) or model.services == fitted.services:
        return solution
    if solution.at or not model.features.isdisjoint(_COUPLED) or not all(isinstance(s, Law) for s in model.services):
        return solution
    given, is_shared = solution.metrics, Feature.CLASS_SERVICE not in model.features
    if not (callable(given) or is_shared):
        return solution

    def metrics(station: str | None, job_class: str | None) -> Readings:
        readings = given(station, job_class) if callable(given) else given

        def sojourn() -> Any:
            if job_class is not None or is_shared:
                law = model.services[model.class_names.index(job_class) if job_class else 0]
                return WaitAndService(read(readings, "waiting_time"), law.variable())
            parts = [metrics(station, name) for name in model.class_names]
            return mixture(*([read(part, name) for part in parts] for name in ("throughput", "sojourn_time")))

        return readings | {"sojourn_time": sojourn} if "waiting_time" in readings else readings

    return evolve(solution, metrics=metrics if callable(given) else metrics(None, None))
