"""Frozen, validated descriptions of queues and networks."""

from sojourn.model.base import Model
from sojourn.model.chain import Chain, chain
from sojourn.model.features import Feature
from sojourn.model.general_laws import Deterministic, Empirical, Gamma, Lognormal, Pareto, Uniform, Weibull
from sojourn.model.laws import (
    Coxian,
    DiscretePhaseType,
    Erlang,
    Exponential,
    Geometric,
    Hyperexponential,
    Law,
    MatrixExponential,
    Moments,
    PhaseType,
)
from sojourn.model.network import Network
from sojourn.model.network_parts import Fork, JobClass, Join, RoundRobin, Route, Router, Station
from sojourn.model.processes import BMAP, DBMAP, DMAP, MAP, MMAP, MMPP, RAP, Poisson, Process
from sojourn.model.queue import ForkJoin, Queue
from sojourn.model.scipy_laws import Scipy
from sojourn.model.source import Source
from sojourn.model.station import Retrial

__all__ = [
    "BMAP",
    "DBMAP",
    "DMAP",
    "MAP",
    "MMAP",
    "MMPP",
    "RAP",
    "Chain",
    "Coxian",
    "Deterministic",
    "DiscretePhaseType",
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
    "Model",
    "Moments",
    "Network",
    "Pareto",
    "PhaseType",
    "Poisson",
    "Process",
    "Queue",
    "Retrial",
    "RoundRobin",
    "Route",
    "Router",
    "Scipy",
    "Source",
    "Station",
    "Uniform",
    "Weibull",
    "chain",
]
