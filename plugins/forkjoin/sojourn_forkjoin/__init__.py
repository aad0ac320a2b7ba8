"""Identical FCFS branches behind a fork: two exactly, and more from what one and two show."""

import math

from sojourn.hooks import Options, Verdict, hookimpl, screen
from sojourn.model import Feature, ForkJoin, Model
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "forkjoin": {
        "accepts": "MAP arrivals forked to any number of identical branches with phase-type service",
        "gives": "all metrics with their distributions: exactly for two branches, else approximately",
        "costs": "(arrival phases × service phases² × about 20)³, at any load",
    }
}

HANDLES = frozenset(
    {
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.RATIONAL_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.RATIONAL_SERVICE,
    }
)
MAX_ORDER = 3000
"""The phases of the largest fluid queue that is solved."""
ROUGH_TERMS, _FINE_TERMS = 12, 24
_ROUGH_ORDER = 400


def pair_order(arrival: int, service: int, terms: int) -> int:
    return arrival * (service**2 * (terms + 1) + service * terms + 1)


def is_exact(model: ForkJoin) -> bool:
    order = pair_order(model.branch.arrival_order, model.branch.services[0].order, _FINE_TERMS)
    return model.branches == 2 and order <= MAX_ORDER


def needs_stand_in(arrival: int, service: int) -> bool:
    """Whether an approximation takes the dependence between the branches from a service law of two phases."""
    return service > 2 and pair_order(arrival, service, ROUGH_TERMS) > _ROUGH_ORDER


def expected_error(branches: int) -> float:
    return min(0.005 + 0.0015 * math.log2(branches / 2), 0.1)


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("forkjoin", model, options, ForkJoin, HANDLES):
        return refusal
    assert isinstance(model, ForkJoin)
    if model.branches == 1:
        return Verdict.refuse("forkjoin", "needs at least two branches; one is a plain queue")
    arrival, service = model.branch.arrival_order, model.branch.services[0].order
    if is_exact(model):
        order = pair_order(arrival, service, _FINE_TERMS)
        return Verdict.accept("forkjoin", "two branches", exact=True, cost=2e-3 + 4e-7 * order**2 + 1e-9 * order**3)
    kept = 2 if needs_stand_in(arrival, service) else service
    order = max(pair_order(arrival, kept, ROUGH_TERMS), arrival * (service + 1))
    if order > MAX_ORDER:
        size = f"{arrival:,} arrival and {service:,} service phases make a fluid queue of order {order:,}"
        return Verdict.refuse("forkjoin", f"{size}, and the limit is {MAX_ORDER:,}; use fewer phases")
    reason, error = "a copula with the tails of one and of two branches", expected_error(model.branches)
    return Verdict.accept("forkjoin", reason, exact=False, error=error, cost=5e-3 + 1e-9 * order**3)


@hookimpl
def arith_supported(arith: Arith, model: ForkJoin) -> bool | str:
    if not is_exact(model):
        return arith.native or "an approximation has few digits, so it runs in double precision"
    return not arith.rational or "the distributions of two branches are not rational"


@hookimpl
def solve(model: ForkJoin, options: Options) -> Solution:
    if is_exact(model):
        from sojourn_forkjoin.two import analyze
    else:
        from sojourn_forkjoin.many import analyze

    return analyze(model, options)
