"""The time until the number of jobs first reaches a target, as the time to absorption of a chain."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError, ModelError
from sojourn.hooks import Options
from sojourn.numerics import banded
from sojourn.numerics.absorption import AbsorptionTime
from sojourn.numerics.arith import Arith, SingularError, Vector
from sojourn.numerics.deepening import Deepening
from sojourn.numerics.distributions import Atoms, Table, Variable
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.sparse_elimination import Elimination
from sojourn.result.solution import Solution
from sojourn_transient.snapshots import wider
from sojourn_transient.space import Space, Window, space_of
from sojourn_transient.verdicts import MAX_SLOTTED_STATES, falls, is_mg1, repeats_from

_LARGEST_GROUP = 300
_LONGEST = 1e150  # beyond this mean, the variance overflows a double


def analyze(model: Any, options: Options) -> Solution:
    arith = options.arith
    if is_mg1(model, options):
        from sojourn_transient.kendall import busy_periods

        return busy_periods(model, options)
    space = space_of(model, arith)
    for field, jobs in (("jobs", options.passage), ("initial_jobs", options.initial_jobs)):
        if isinstance(jobs, int) and space.top is not None and jobs > space.top:
            raise ModelError(f"level {jobs} is above the top, {space.top}", field)
    if options.passage == options.initial_jobs:
        return Solution({"passage_time": Table(arith.ones(1), arith) if space.is_slotted else Atoms.at(0, arith)}, 0)
    if not falls(options):
        return _rise(space, options)
    longest = max(space.outline.max_up, space.outline.max_down)
    repeats = repeats_from(model)
    if space.top is None and repeats is not None and longest * space.outline.size(repeats) <= _LARGEST_GROUP:
        from sojourn_transient.descents import unlimited_fall

        return unlimited_fall(space, _first_state(space, options), _target(options), options.tol)
    return _fall(space, options)


def _target(options: Options) -> int:
    return options.passage if isinstance(options.passage, int) else 0


def _error(order: int, arith: Arith) -> float:
    return arith.eps * (32 + 4 * order)


def _rise(space: Space, options: Options) -> Solution:
    window = Window(space, _target(options) - 1)
    level, law = space.start(options.initial_jobs)
    chain = _within(window.chain._replace(initial=window.placed({level: law})), window.jobs < _target(options))
    # Eliminated from the far end, every state still has its own move towards the target, however rare the passage.
    last = len(chain.exits) - 1
    chain = chain._replace(
        initial=chain.initial[::-1], sources=last - chain.sources, targets=last - chain.targets, exits=chain.exits[::-1]
    )
    return Solution({"passage_time": _time(chain, space, options.tol)}, _error(window.order, space.arith))


def _fall(space: Space, options: Options) -> Solution:
    """Above a cut the chain is held back, and the cut is raised until the chain is unlikely to meet it."""
    arith, target = space.arith, _target(options)
    start = max(options.initial_jobs, 1)

    def solve(depth: float) -> tuple[Variable, int]:
        depth = min(depth, 1e6) - 15
        horizon = 1 / (sum(space.outline.rates(start)) or 1)
        high = (space.top or 0) if arith.rational else space.outline.reach(start, 1e12 * horizon, depth)
        while True:
            window = Window(space, high)
            cut = window.chain._replace(initial=window.placed(_first_state(space, options, high)))
            kept = window.jobs > target
            chain = _within(cut._replace(exits=arith.zeros(window.order)), kept)
            held = cut.exits[kept]
            lost = chain.initial @ Elimination(chain).accumulated(held) if held.any() else 0
            if not lost or lost <= arith.exp(arith.number(-depth)):
                return _time(chain, space, options.tol), window.order
            high = wider(space, start, high, min(max(float(lost), 1e-300), 1), depth)

    solves = Deepening(solve, arith, 0 if arith.rational else options.tol)
    deepened: Callable[..., Variable] = solves.count if space.is_slotted else solves.time
    return Solution({"passage_time": deepened(lambda found: found[0])}, _error(solves.shallow[1], arith))


def _first_state(space: Space, options: Options, high: int | None = None) -> dict[int, Vector]:
    """By level. A busy period starts as the steady state leaves an empty station; `high` cuts that steady state off."""
    if options.passage != "busy_period":
        return dict([space.start(options.initial_jobs)])
    window, arith = (
        Window(space, space.outline.max_up if space.top is None else min(space.outline.max_up, space.top)),
        space.arith,
    )
    is_empty = window.jobs == 0
    weights = arith.array(is_empty)
    if is_empty.sum() > 1:
        start = space.start(0)[1] if hasattr(space.model, "arrival") else None
        if high is None:
            steady = banded.repeating_levels(space.rates, space.repeats_from or 0, arith, start)
        else:
            steady = banded.finite_levels(
                lambda level: _held(space, level, high), high, space.outline.max_up, arith, start
            )
        weights = weights * window.placed({0: steady.vectors[0]})
    chain, flows = window.chain, arith.zeros(window.order)
    np.add.at(flows, chain.targets, weights[chain.sources] * chain.rates)
    flows[is_empty] = arith.zero
    if not flows.sum() > 0:
        raise AccuracyError("the queue is empty too rarely for double precision to tell how a busy period starts")
    return dict(enumerate(np.split(flows / flows.sum(), window.offsets[1:-1])))


def _held(space: Space, level: int, high: int) -> dict[int, Any]:
    """A row without the jumps past the cut, which may lead to other phases than the cut level has."""
    row = space.rates(level)
    return row if high == space.top else {jump: block for jump, block in row.items() if level + jump <= high}


def _within(chain: SparseChain, kept: Vector) -> SparseChain:
    """The chain that ends on leaving these states."""
    numbers, exits = np.cumsum(kept) - 1, chain.exits.copy()
    stays, leaves = kept[chain.sources] & kept[chain.targets], kept[chain.sources] & ~kept[chain.targets]
    np.add.at(exits, chain.sources[leaves], chain.rates[leaves])
    sources, targets = numbers[chain.sources[stays]], numbers[chain.targets[stays]]
    return SparseChain(
        chain.initial[kept], chain.at_zero, sources, targets, chain.rates[stays], exits[kept], chain.arith
    )


def _time(chain: SparseChain, space: Space, tol: float) -> Variable:
    arith, time = chain.arith, AbsorptionTime(chain, tol, space.cycles)
    try:
        with np.errstate(all="ignore"):
            mean = time.moment(1)
    except SingularError:
        mean = math.inf
    if not mean < (_LONGEST if arith.native else math.inf):
        raise AccuracyError("from some states the target is never reached, or later than double precision can hold")
    if not space.is_slotted:
        return time
    if len(chain.exits) > MAX_SLOTTED_STATES:
        raise AccuracyError(
            f"this takes {len(chain.exits):,} states; the limit in slotted time is {MAX_SLOTTED_STATES:,}"
        )
    from sojourn_transient.slots import SlotsToEnd

    return SlotsToEnd(chain, time)
