"""One server with batch arrivals, batch service or both."""

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import BMAP, Feature, Model, Queue
from sojourn.model.features import MARKOVIAN
from sojourn.numerics import skip_free
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "bmap": {
        "accepts": "one FCFS server between two BMAPs: batch arrivals, batch service, classes that share a law",
        "gives": "every distribution; counts by class as means; the teaching intermediates of BMAP/M/1",
        "costs": "the longest batch times the cube of arrival phases x service phases",
    }
}

HANDLES = MARKOVIAN | {Feature.CLASSES}
MAX_BATCH = 10_000
_NOT_SMALL = 0.021
_NOT_TEXTBOOK = frozenset({Feature.NON_EXPONENTIAL, Feature.BATCH_SERVICE})


def is_textbook(queue: Queue) -> bool:
    """Whether it is BMAP/M/1."""
    return queue.features.isdisjoint(_NOT_TEXTBOOK)


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("bmap", model, options, Queue, HANDLES):
        return refusal
    assert isinstance(model, Queue)
    service, longest = model.services[0], max(source.max_batch for source in model.sources)
    shape = service.max_batch, longest, model.arrival_order * service.order
    size = f"{shape[2]:,} phases with batches of up to {max(shape[:2]):,}"
    if max(shape[:2]) > MAX_BATCH:
        return Verdict.refuse("bmap", f"takes batches of up to {MAX_BATCH:,}, not {max(shape[:2]):,}; count in bundles")
    if refusal := too_large("bmap", size, skip_free.memory(*shape), "use fewer phases or shorter batches"):
        return refusal
    cost = skip_free.seconds(*shape)
    if is_textbook(model) and (longest > 1 or isinstance(model.arrival, BMAP)):
        # Only it gives the intermediates of BMAP/M/1, so it goes first; but no large model may pass for a small one.
        cost = max(cost / 20, _NOT_SMALL) if cost > _NOT_SMALL else cost / 20
    elif longest == 1 == service.max_batch:
        # Without batches it is no match for a solver that uses the rank of the blocks, which a service process fills.
        cost = cost + 1e-3 if Feature.CORRELATED_SERVICE in model.features else 4 * cost
    return Verdict.accept(
        "bmap",
        "ladder factors of the number of jobs",
        exact=True,
        cost=cost,
        means_only=("jobs", "queued") if Feature.CLASSES in model.features else (),
        settings=("q",) if is_textbook(model) else (),
    )


@hookimpl
def arith_supported(arith: Arith) -> bool | str:
    return not arith.rational or "G and R are irrational in general"


@hookimpl
def solve(model: Queue, options: Options) -> Solution:
    from sojourn_bmap.analysis import analyze

    return analyze(model, options)
