"""The exact Markov chain of any queue or network with phase-type laws, where it is small enough."""

from typing import Any

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Feature, Model, Network, Queue
from sojourn.model.features import MARKOVIAN, SERVICE_PROCESS
from sojourn.numerics.arith import Arith
from sojourn.result import Solution
from sojourn_ctmc import cuts, sizing
from sojourn_ctmc.layout import Layout, layout_of, loses_under_way

ABOUT = {
    "ctmc": {
        "accepts": "any queue or network without forks whose laws have phases, up to about 250,000 states",
        "gives": "every metric exactly; the distributions of times by a tagged job; transients",
        "costs": "about 50 µs for each state",
    }
}

_HANDLES = MARKOVIAN | {
    Feature.CLASSES,
    Feature.CLASS_SERVICE,
    Feature.CLASS_PROCESS,
    Feature.SERVERS,
    Feature.SPEEDS,
    Feature.CAPACITY,
    Feature.CLASS_CAPACITY,
    Feature.SHARING,
    Feature.DELAY,
    Feature.PRIORITY,
    Feature.PREEMPTION,
    Feature.PATIENCE,
    Feature.NON_EXPONENTIAL_PATIENCE,
    Feature.CLASS_PATIENCE,
    Feature.RETRIAL,
    Feature.OPEN,
    Feature.CLOSED,
    Feature.CLASS_SWITCHING,
    Feature.ROUND_ROBIN,
    Feature.ROUTERS,
    Feature.BLOCKING,
    Feature.TRANSIENT,
}
_NO_OWN_SERVER = frozenset({Feature.SHARING, Feature.DELAY, Feature.PREEMPTION, Feature.BLOCKING})
BRUTE_FORCE = True
_MOST_CUTS = 4
_SECONDS = 10
_CUT_NETWORK_SECONDS = 1.5  # by default; a cut may have to move out, and an approximation is at hand
_ONE_CUT_SECONDS = 4  # a lone cut that moves out adds states only in proportion


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if not isinstance(model, Queue | Network):
        return Verdict.refuse("ctmc", f"needs a queue or a network; this is a {model.kind}")
    if refusal := screen("ctmc", model, options, type(model), _HANDLES):
        return refusal
    if reason := _obstacle(model, options):
        return Verdict.refuse("ctmc", reason)
    layout = layout_of(model)
    size, is_certain, cut_count = _sized(model, layout, options)
    if size.is_over(_SECONDS, options.arith):
        return Verdict.refuse(
            "ctmc", f"its chain would have {size}, which is too large; use smaller rooms, populations or orders"
        )
    if options.times:
        return _transient_verdict(layout, size, options)
    affordable = _ONE_CUT_SECONDS if cut_count == 1 else _CUT_NETWORK_SECONDS
    is_doubtful = isinstance(model, Network) and (
        (cut_count > 0 and (size.seconds > affordable or not is_certain))
        or (loses_under_way(model) and size.tagged > sizing.most_tagged(options.arith.native))
    )
    reason = f"a chain of {size}"
    return Verdict.accept("ctmc", reason, exact=True, cost=size.seconds, on_request=is_doubtful)


def _transient_verdict(layout: Layout, size: sizing.Size, options: Options) -> Verdict:
    times = options.times or ()
    events = sizing.fastest_rate(layout, size) * float(max(times))
    depth = sizing.depth_of(options.arith)
    window = 2 * (2 * depth * min(events, 1e30)) ** 0.5 + depth  # the steps that one time draws on
    steps = events + window / 2
    cost = size.seconds + steps * (1e-5 + 1e-8 * size.states) + len(times) * window * (2e-8 + 1e-10 * size.states)
    if cost * (1 if options.arith.native else 100) > _SECONDS:
        return Verdict.refuse("ctmc", f"would take {steps:.2g} steps on {size}; ask for fewer or earlier times")
    return too_large("ctmc", f"{len(times):,} times on {size}", 8 * len(times) * size.states, "ask for fewer") or (
        Verdict.accept("ctmc", f"a chain of {size}", exact=True, cost=cost)
    )


def _obstacle(model: Queue | Network, options: Options) -> str:
    if options.initial_jobs and Feature.CLOSED in model.features and Feature.OPEN not in model.features:
        return "a closed network starts with its populations, and takes no initial_jobs"
    by_station = [model.features] if isinstance(model, Queue) else model.station_features.values()
    if not model.features.isdisjoint(SERVICE_PROCESS):
        if Feature.BLOCKING in model.features or any(
            own & SERVICE_PROCESS and own & _NO_OWN_SERVER for own in by_station
        ):
            return "handles a service process only without sharing, preemption and blocking"
        if isinstance(model, Network) and {Feature.BATCH_SERVICE, Feature.CLASSES} <= model.features:
            return "handles batch service in a network only with one class"
    if isinstance(model, Network):
        if any(queue.retrial and isinstance(queue.retrial.threshold, tuple) for queue in model.queues.values()):
            return "a threshold by arrival phase needs a single queue"
        reached = {stop[0] for origin in model.open_classes for stop in model.routing.reach[origin]}
        if (count := sum(name in reached and not queue.capacity for name, queue in model.queues.items())) > _MOST_CUTS:
            return f"its chain would have {count} unlimited dimensions, and the limit is {_MOST_CUTS}"
        if not model.features.isdisjoint({Feature.ROUTERS, Feature.ROUND_ROBIN}):
            return _timeless_path(model)
    return ""


def _timeless_path(network: Network) -> str:
    links, queues = network.routing.links, network.queues
    for origin, reach in network.routing.reach.items():
        if not any(name in queues for name, _ in reach):
            return f"needs every class to be served somewhere; {origin!r} is only routed"
    for start in (stop for stop in links if stop[0] not in queues):
        passed = [start]
        for stop in passed:
            onward = dict.fromkeys(target for target, _ in links[stop] if target[0] not in queues)
            if any(name == start[0] for name, _ in onward):
                return f"needs a station that serves on every loop; jobs can come back to {start[0]!r} at once"
            passed += [target for target in onward if target not in passed]
    return ""


def _sized(model: Queue | Network, layout: Layout, options: Options) -> tuple[sizing.Size, bool, int]:
    """The size, whether the loads show that every cut count is stable, and how many there are.

    The decay rates of the counts are first guessed, and worked out only if that size is hopeful.
    """
    for closely in (False, True):
        if options.times:
            tails, limits = {}, cuts.until(model, layout, options, closely=closely)
        else:
            tails = cuts.tails(model, layout, closely=closely)
            limits = {group: tail.limit(cuts.missing_for(options)) for group, tail in tails.items()}
        size = sizing.size_of(model, layout, limits)
        if not limits or size.is_over(20 * _SECONDS, options.arith):
            break
    return size, all(tail.is_certain for tail in tails.values()), len(limits)


@hookimpl
def arith_supported(arith: Arith, model: Any, options: Options) -> bool | str:
    if not arith.rational:
        return True
    if options.times:
        return "probabilities at a time are irrational"
    layout = layout_of(model)
    if any(layout.group(name, kind) for name, site in layout.sites.items() for kind in site.kinds):
        return "a chain that is cut has no rational answer; set a capacity or use 'real:<digits>'"
    return True


@hookimpl
def solve(model: Any, options: Options) -> Solution:
    from sojourn_ctmc.analysis import Analysis
    from sojourn_ctmc.transient import Transient

    return (Transient if options.times else Analysis)(model, options).solution()
