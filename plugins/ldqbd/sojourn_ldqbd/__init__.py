"""Stations whose rates depend on the number of jobs: several servers, speeds, sharing, delays and finite sources."""

from sojourn.errors import NoMethodError
from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Feature, Model, Network, Queue
from sojourn.numerics.arith import Arith
from sojourn.result import Solution
from sojourn_ldqbd.plan import (
    MAX_SECONDS,
    Plan,
    find_pair,
    has_shared_phases,
    plan_pair,
    plan_pooled,
    plan_queue,
    pooled_error,
)

ABOUT = {
    "ldqbd": {
        "accepts": "BMAP/PH/c with a capacity, speeds, sharing or a delay; BMAP/D/c; GI/M/c; a closed delay and queue",
        "gives": "all metrics, with distributions",
        "costs": "levels × (arrival phases × multisets of service phases)³; linear in the servers for M/M/c",
    },
    "ldqbd.pooled": {
        "accepts": "Markovian arrivals with service by class, or any law under processor sharing",
        "gives": "all metrics, approximately",
        "costs": "as ldqbd, with a law of few phases",
    },
}

HANDLES = frozenset(
    {
        Feature.NON_POISSON,
        Feature.CORRELATED_ARRIVALS,
        Feature.BATCH_ARRIVALS,
        Feature.GENERAL_ARRIVALS,
        Feature.RATIONAL_ARRIVALS,
        Feature.NON_EXPONENTIAL,
        Feature.GENERAL_SERVICE,
        Feature.RATIONAL_SERVICE,
        Feature.CLASSES,
        Feature.CLASS_SERVICE,
        Feature.SERVERS,
        Feature.SPEEDS,
        Feature.CAPACITY,
        Feature.SHARING,
        Feature.DELAY,
    }
)
_IN_A_PAIR = (HANDLES | {Feature.CLOSED}) - {Feature.CLASSES}
_RATIONAL_LEVELS = 5000
_SHARED_SOJOURN_SECONDS = 0.015  # the tagged job's chain, which is what a shared station is mostly solved for


def _plan(model: Model) -> Plan | str:
    if isinstance(model, Queue):
        return plan_queue(model)
    assert isinstance(model, Network)
    pair = find_pair(model)
    return pair if isinstance(pair, str) else plan_pair(pair)


def _verdict(method: str, model: Model, plan: Plan | str, error: float = 0, settings: tuple[str, ...] = ()) -> Verdict:
    if isinstance(plan, str):
        return Verdict.refuse(method, plan)
    advice = "use a law of fewer phases, such as kind 'moments', or method='simulate'"
    if refusal := too_large(method, plan.size, plan.bytes, advice):
        return refusal
    if plan.seconds > MAX_SECONDS:
        return Verdict.refuse(method, f"{plan.size} would take over {MAX_SECONDS // 60} minutes; {advice}")
    cost = plan.seconds + _SHARED_SOJOURN_SECONDS * (Feature.SHARING in model.features)
    reason = "serves all jobs by one law, with the moments of their mixture" if error else ""
    return Verdict.accept(
        method, reason, exact=not error, error=error, cost=cost, means_only=plan.means_only, settings=settings
    )


@hookimpl
def applicable(model: Model, options: Options) -> list[Verdict]:
    is_network = isinstance(model, Network)
    refusal = screen("ldqbd", model, options, Network if is_network else Queue, _IN_A_PAIR if is_network else HANDLES)
    pooled = screen("ldqbd.pooled", model, options, Queue, HANDLES)
    if refusal or not isinstance(model, Queue):
        assert pooled is not None
        return [refusal or _verdict("ldqbd", model, _plan(model)), pooled]
    takes_states = has_shared_phases(model)
    exact = _verdict(
        "ldqbd", model, plan_queue(model, options.arith), settings=("distribution",) if takes_states else ()
    )
    if takes_states and "distribution" in options.settings:
        exact = Verdict.accept(
            "ldqbd", "reads a supplied distribution", exact=False, cost=1e-3, settings=["distribution"]
        )
    return [exact, _verdict("ldqbd.pooled", model, plan_pooled(model), pooled_error(model))]


@hookimpl
def arith_supported(arith: Arith, model: Model, options: Options) -> bool | str:
    if options.method != "ldqbd":
        return False
    plan = _plan(model)
    assert isinstance(plan, Plan)
    if arith.rational and "distribution" not in options.settings:
        is_finite = plan.route == "closed" or (
            plan.route in ("phased", "mixture") and Feature.CAPACITY in model.features
        )
        if not (is_finite or plan.route in ("birth_death", "delay")):
            return "an unlimited queue with phases has no rational answer in general"
        if plan.seconds > (0.05 if is_finite else 1e-4 + 5e-8 * _RATIONAL_LEVELS):
            return f"{plan.size} make fractions too long; use arith='real:<digits>'"
    try:
        model.rewritten(lambda _, __, source: (source.job_rate(arith), source)[1])
    except NoMethodError as error:
        return str(error)
    return True


@hookimpl
def solve(model: Model, options: Options) -> Solution:
    from sojourn_ldqbd.routes import analyze

    return analyze(model, options)
