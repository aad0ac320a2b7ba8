"""Queues in discrete time, and open networks of them."""

from sojourn.hooks import Options, Verdict, hookimpl, too_large
from sojourn.model import Feature, Model, Network, Queue, slot_blocks
from sojourn.numerics import skip_free
from sojourn.numerics.ages import MAX_DENSE_ORDER
from sojourn.numerics.arith import Arith
from sojourn.result import Solution
from sojourn.result.solution import COUNTS, TIMES
from sojourn_slotted import layout

ABOUT = {
    "slotted": {
        "accepts": "slotted FCFS queues of one class, with batches, servers or a capacity; open networks",
        "gives": "every distribution; networks by decomposition, exact for trees of geometric stations",
        "costs": "the cube of arrival phases x service phases, times the capacity if there is one",
    }
}

MAX_SERVERS = 256

_CONTINUOUS = Verdict.refuse("slotted", 'needs time = "slotted"')
_NETWORK_HANDLES = slot_blocks.HANDLES - {Feature.SERVERS} | {Feature.OPEN}


def is_clockwork(queue: Queue) -> bool:
    """Whether arrivals and services are constant and keep every server busy without a wait."""
    return queue.is_constant and queue.services[0].order == queue.servers * queue.sources[0].order


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if not isinstance(model, Queue | Network) or model.time != "slotted":
        return _CONTINUOUS
    if options.features:
        return Verdict.refuse("slotted", f"does not handle {', '.join(sorted(options.features))}")
    if Feature.CLOSED in model.features:
        return Verdict.refuse("slotted", "needs an open network: closed slotted stations move together in every slot")
    if Feature.CLASSES in model.features:
        return Verdict.refuse("slotted", "needs one class: nothing orders the classes that arrive in the same slot")
    return _on_queue(model) if isinstance(model, Queue) else _on_network(model)


def _on_queue(queue: Queue) -> Verdict:
    if reason := slot_blocks.refusal(queue):
        return Verdict.refuse("slotted", reason)
    if is_clockwork(queue):
        return Verdict.accept("slotted", "nobody ever waits", exact=True, cost=1e-5)
    if queue.servers > MAX_SERVERS:
        return Verdict.refuse("slotted", f"takes up to {MAX_SERVERS} servers, not {queue.servers:,}; simulate it")
    down, up, phases = slot_blocks.max_down(queue), queue.sources[0].max_batch, slot_blocks.service_size(queue)
    order = queue.arrival_order * phases
    if order > 10**6:
        return Verdict.refuse("slotted", f"{order:.3g} phases are far too many; use fewer servers or phases")
    if isinstance(queue.capacity, int):
        levels, needed, cost, timing = queue.capacity + 1, 0.0, 0.0, (queue.capacity - queue.servers + 1) * phases
    else:
        levels, timing = (2 * queue.servers if queue.servers > 1 else 0), up * order
        needed, cost = skip_free.memory(down, up, order), skip_free.seconds(down, up, order)
    needed += (levels * up + min(levels, 2 * down) * (up + down)) * (8 * order**2 + 400)
    cost += levels * (6e-5 + up * down * (6e-6 + 1e-10 * order**3))
    size = f"{order:,} phases, jumps of up to {max(up, down):,} and {levels + 1:,} distinct levels"
    return too_large("slotted", size, needed, "use fewer phases or servers, or no capacity") or Verdict.accept(
        "slotted",
        "a discrete chain on the number of jobs",
        exact=True,
        cost=cost,
        means_only=TIMES if timing > MAX_DENSE_ORDER else (),
    )


def _on_network(network: Network) -> Verdict:
    if extra := network.features - _NETWORK_HANDLES:
        return Verdict.refuse("slotted", f"does not handle {', '.join(sorted(extra))} in a slotted network")
    if reason := layout.oversize(network):
        return Verdict.refuse("slotted", reason)
    if layout.exact_arrivals(network):
        cost, totals = 1e-3 * len(network.queues), (*COUNTS, *TIMES)
        return Verdict.accept("slotted", "every flow is known exactly", exact=True, cost=cost, means_only=totals)
    return Verdict.accept(
        "slotted",
        "each station alone, fed by a compressed departure process",
        exact=False,
        error=layout.expected_error(network),
        cost=0.03 * len(network.queues),
    )


@hookimpl
def arith_supported(arith: Arith, model: Model) -> bool | str:
    if isinstance(model, Network):
        is_exact = not arith.rational and layout.exact_arrivals(model) is not None
        return arith.native or is_exact or "the decomposition works in double precision"
    assert isinstance(model, Queue)
    is_rational = model.capacity is not None or is_clockwork(model)
    return not arith.rational or is_rational or "with unlimited room the answer is irrational in general"


@hookimpl
def solve(model: Model, options: Options) -> Solution:
    if isinstance(model, Network):
        from sojourn_slotted.network import decompose

        return decompose(model, options)
    from sojourn_slotted.station import analyze

    assert isinstance(model, Queue)
    return analyze(model, options)
