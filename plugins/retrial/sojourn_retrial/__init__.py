"""Queues whose blocked jobs join an orbit and try again."""

import math

from sojourn.errors import NoMethodError
from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Feature, Model, Queue, blocks, orbit_drift
from sojourn.numerics.arith import Arith
from sojourn.result import Solution
from sojourn_retrial.sizes import (
    MAX_SECONDS,
    MOST_COUNTED,
    expected_levels,
    far_cost,
    has_closed_form,
    has_far_levels,
    level_states,
    orbit_cost,
    tail_cost,
    takes_tail,
    unfollowed_times,
)

ABOUT = {
    "retrial": {
        "accepts": "BMAP/PH/c/K with an orbit, linear or constant, with abandonment, balking and thresholds; M/G/1",
        "gives": "all metrics, with distributions",
        "costs": "orbit levels × a banded solve over (jobs inside, arrival phase, multiset); closed forms for M/G/1",
    }
}

_PROCESS = {Feature.CORRELATED_SERVICE, Feature.BATCH_SERVICE, Feature.RUNNING_SERVICE}
_NO_PHASES = {Feature.GENERAL_SERVICE, Feature.RATIONAL_SERVICE}
HANDLES = (blocks.HANDLES - _PROCESS) | _NO_PHASES


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("retrial", model, options, Queue, HANDLES):
        return refusal
    assert isinstance(model, Queue)
    if not model.retrial:
        return Verdict.refuse("retrial", "needs a retrial orbit; this queue has none")
    if has_closed_form(model):
        times = ("waiting_time", "served_waiting_time", "sojourn_time") if blocks.refusal(model) else ()
        return Verdict.accept("retrial", exact=True, cost=2e-4, means_only=times)
    if not model.features.isdisjoint(_NO_PHASES):
        return Verdict.refuse("retrial", "takes a law without phases only in M/G/1, with an orbit that nobody abandons")
    if reason := blocks.refusal(model):
        return Verdict.refuse("retrial", reason)
    states, levels = level_states(model), expected_levels(model)
    has_tail = takes_tail(model, levels)
    if has_tail:
        seconds, needed = tail_cost(model)
    elif has_far_levels(model):
        seconds, needed = far_cost(model, levels)
    else:
        seconds, needed = orbit_cost(model, levels)
    each = f"{states:,}" if states < 1e15 else f"{'over ' * (states == MOST_COUNTED)}{float(states):.2g}"
    size = f"{f'about {levels:,} ' * (not has_tail)}orbit levels of {each} states"
    advice = "use fewer servers or phases, or method='simulate'"
    if refusal := too_large("retrial", size, needed, advice):
        return refusal
    if seconds > MAX_SECONDS:
        return Verdict.refuse("retrial", f"{size} would take over {math.ceil(MAX_SECONDS / 60)} minutes; {advice}")
    if not orbit_drift.can_test(model):
        limits = f"{orbit_drift.MAX_ROOM:,} places and {orbit_drift.MAX_DENSE_STATES:,} states above the threshold"
        return Verdict.refuse("retrial", f"tests the stability of an orbit with up to {limits}; {advice}")
    return Verdict.accept("retrial", exact=True, cost=seconds, means_only=unfollowed_times(model))


@hookimpl
def arith_supported(arith: Arith, model: Queue) -> bool | str:
    if arith.rational and not has_closed_form(model):
        return "only the moments of M/G/1 with an orbit are rational"
    try:
        model.services[0].job_rate(arith)
    except NoMethodError as error:
        return str(error)
    return True


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    if has_closed_form(model):
        from sojourn_retrial.single import SingleServer

        return SingleServer(model, options).solution()
    from sojourn_retrial.chain import OrbitChain

    return OrbitChain(model, options).solution()
