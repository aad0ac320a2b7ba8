"""Exponential servers whose waiting jobs abandon: Erlang A, M/M/s+G and BMAP/M/s+G."""

import math

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Feature, Model, Queue
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "impatient": {
        "accepts": "BMAP/M/s with any patience, by class too; a capacity with Poisson arrivals or exponential patience",
        "gives": "all metrics",
        "costs": "about constant for Poisson arrivals; else linear in the servers and the queue, cubic in the phases",
    }
}

MAX_SERVERS = 10**10
MAX_LEVELS = 1_000_000
MAX_PANEL_WORK = 2e7  # panels × phases³

_STREAMS = frozenset({Feature.NON_POISSON, Feature.BATCH_ARRIVALS})
_ANY_PATIENCE = frozenset({Feature.NON_EXPONENTIAL_PATIENCE, Feature.GENERAL_PATIENCE, Feature.CLASS_PATIENCE})
_HANDLES = (
    _STREAMS
    | _ANY_PATIENCE
    | {Feature.PATIENCE, Feature.CORRELATED_ARRIVALS, Feature.CLASSES, Feature.SERVERS, Feature.CAPACITY}
)
_PATIENT = Verdict.refuse("impatient", "needs a queue with a patience law")


def _is_chain(queue: Queue) -> bool:
    """Whether the jobs and the arrival phase are all that the state holds."""
    return queue.features.isdisjoint(_ANY_PATIENCE) or queue.capacity == queue.servers


def _backlog(queue: Queue) -> float:
    """About how many jobs arrive during a long wait."""
    rate, drain = sum(queue.arrival_rates()), queue.servers * queue.services[0].rate
    laws = [queue.patience_of(name) for name in queue.class_names]
    patience = max(min(float(law.mean), 1e300) for law in laws if law is not None)
    spread = 12 * math.sqrt(rate * patience)
    typical = (rate - drain) * patience + spread if rate >= drain else min(spread, 80 * drain / (drain - rate))
    return min(100 + typical, queue.capacity if isinstance(queue.capacity, int) else math.inf)


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if not isinstance(model, Queue) or Feature.PATIENCE not in model.features:
        return _PATIENT
    if refusal := screen("impatient", model, options, Queue, _HANDLES):
        return refusal
    if model.servers > MAX_SERVERS:
        return Verdict.refuse("impatient", f"takes {MAX_SERVERS:,} servers at most, not {model.servers:,}")
    if model.features.isdisjoint(_STREAMS):
        if isinstance(model.capacity, int) and options.arith.rational and model.capacity > 20_000:
            return Verdict.refuse("impatient", "takes a capacity of 20,000 at most in fractions; use double")
        return Verdict.accept("impatient", "M/M/s+G", exact=True, cost=2e-4 if _is_chain(model) else 2e-3)
    return _with_phases(model)


def _with_phases(queue: Queue) -> Verdict:
    features, order = queue.features, queue.arrival_order
    batch = max(source.max_batch for source in queue.sources)
    if not _is_chain(queue) and Feature.CAPACITY in features:
        return Verdict.refuse("impatient", "with a capacity, needs Poisson arrivals or one exponential patience")
    if not _is_chain(queue) and batch > 1 and Feature.CLASSES in features:
        return Verdict.refuse("impatient", "with batches of several classes, needs one exponential patience")
    backlog = _backlog(queue)
    levels = queue.servers + (backlog if _is_chain(queue) else 0)
    advice = "use Poisson arrivals or fewer phases"
    if levels * batch > MAX_LEVELS:
        size = f"about {levels * batch:,.0f} levels times batch sizes"
        return Verdict.refuse("impatient", f"{size} exceed the limit of {MAX_LEVELS:,}; {advice}")
    if refusal := too_large("impatient", f"{levels:,.0f} levels of {order} phases", 16 * levels * batch * order**2):
        return refusal
    cost = levels * batch * (3e-5 + 1e-9 * order**3)
    if _is_chain(queue):
        return Verdict.accept("impatient", "BMAP/M/s+M, level by level", exact=True, cost=cost)
    panels = (
        30
        + min(backlog, 1e4) / 8
        + max(len(getattr(queue.patience_of(name), "samples", ())) for name in queue.class_names)
    )
    if panels * (order + batch) ** 3 > MAX_PANEL_WORK:
        size = f"about {panels:,.0f} steps of the wait with {order} phases and batches of {batch}"
        return Verdict.refuse("impatient", f"{size} are too many; {advice}, or fewer samples of patience")
    return Verdict.accept(
        "impatient",
        "BMAP/M/s+G as a fluid queue",
        exact=True,
        cost=cost + panels * (1e-4 + 1e-6 * order**3),
        means_only=("jobs", "queued") if batch > 1 else (),
    )


@hookimpl
def arith_supported(arith: Arith, model: Queue) -> bool | str:
    is_finite_chain = _is_chain(model) and Feature.CAPACITY in model.features
    return not arith.rational or is_finite_chain or "is rational only with a capacity and exponential patience"


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    from sojourn_impatient.analysis import analyze

    return analyze(model, options, is_chain=_is_chain(model), is_poisson=model.features.isdisjoint(_STREAMS))
