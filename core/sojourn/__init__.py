"""How long jobs wait: means, tails and whole distributions for queues and networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sojourn.errors import AccuracyError, ApproximationWarning, ModelError, NoMethodError, SojournError, UnstableError
from sojourn.hooks import Options, Verdict, hookimpl
from sojourn.model import (
    BMAP,
    DBMAP,
    DMAP,
    MAP,
    MMAP,
    MMPP,
    RAP,
    Chain,
    Coxian,
    Deterministic,
    DiscretePhaseType,
    Empirical,
    Erlang,
    Exponential,
    Feature,
    Fork,
    ForkJoin,
    Gamma,
    Geometric,
    Hyperexponential,
    JobClass,
    Join,
    Law,
    Lognormal,
    MatrixExponential,
    Model,
    Moments,
    Network,
    Pareto,
    PhaseType,
    Poisson,
    Process,
    Queue,
    Retrial,
    RoundRobin,
    Route,
    Router,
    Scipy,
    Station,
    Uniform,
    Weibull,
    chain,
)
from sojourn.model.files import from_dict, load, save, to_dict
from sojourn.registry import register, unregister
from sojourn.result import Distribution, Metrics, Result, Solution
from sojourn.selector import busy_period, methods, solve, time_to_reach

if TYPE_CHECKING:
    from sojourn.planning.fitting.fit import fit_trace
    from sojourn.planning.fitting.laws import fit_arrivals, fit_service
    from sojourn.planning.reporting import report
    from sojourn.planning.sizing import size
    from sojourn.planning.sweeping import SweepInterrupted, sweep
    from sojourn.planning.traces.trace import read_trace

# These load on first use, so that a solve does not pay for them.
_PLANNING = {
    "fit_arrivals": "fitting.laws",
    "fit_service": "fitting.laws",
    "fit_trace": "fitting.fit",
    "read_trace": "traces.trace",
    "report": "reporting",
    "size": "sizing",
    "sweep": "sweeping",
    "SweepInterrupted": "sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in _PLANNING:
        raise AttributeError(f"module 'sojourn' has no attribute {name!r}")
    return getattr(import_module(f"sojourn.planning.{_PLANNING[name]}"), name)


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "BMAP",
    "DBMAP",
    "DMAP",
    "MAP",
    "MMAP",
    "MMPP",
    "RAP",
    "AccuracyError",
    "ApproximationWarning",
    "Chain",
    "Coxian",
    "Deterministic",
    "DiscretePhaseType",
    "Distribution",
    "Empirical",
    "Erlang",
    "Exponential",
    "Feature",
    "Fork",
    "ForkJoin",
    "Gamma",
    "Geometric",
    "Hyperexponential",
    "JobClass",
    "Join",
    "Law",
    "Lognormal",
    "MatrixExponential",
    "Metrics",
    "Model",
    "ModelError",
    "Moments",
    "Network",
    "NoMethodError",
    "Options",
    "Pareto",
    "PhaseType",
    "Poisson",
    "Process",
    "Queue",
    "Result",
    "Retrial",
    "RoundRobin",
    "Route",
    "Router",
    "Scipy",
    "SojournError",
    "Solution",
    "Station",
    "SweepInterrupted",
    "Uniform",
    "UnstableError",
    "Verdict",
    "Weibull",
    "busy_period",
    "chain",
    "fit_arrivals",
    "fit_service",
    "fit_trace",
    "from_dict",
    "hookimpl",
    "load",
    "methods",
    "read_trace",
    "register",
    "report",
    "save",
    "size",
    "solve",
    "sweep",
    "time_to_reach",
    "to_dict",
    "unregister",
]
