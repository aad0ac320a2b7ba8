"""What the two methods accept."""

import math

from sojourn.hooks import Options, Verdict, too_large
from sojourn.model import Chain, Feature, Model, Queue, blocks, slot_blocks
from sojourn.numerics.sparse_chain import MAX_STATES
from sojourn_transient.reach import Outline, outline

MAX_PHASES = 3000
MAX_SLOTTED_STATES = 3000

_DEPTH = 70
_ONE_LAW = frozenset(
    {Feature.NON_EXPONENTIAL, Feature.GENERAL_SERVICE, Feature.RATIONAL_SERVICE, Feature.CLASSES, Feature.CLASS_SERVICE}
)
_WORK_CONSERVING = _ONE_LAW | {Feature.SHARING, Feature.PRIORITY, Feature.PREEMPTION}


def _refusal(model: Model) -> str:
    if isinstance(model, Queue):
        return (slot_blocks if model.time == "slotted" else blocks).refusal(model)
    return "" if isinstance(model, Chain) else f"needs a queue or a chain; this is a {model.kind}"


def _oversize(shape: Outline, top: int, options: Options, advice: str) -> str:
    states, limit = shape.states(top), MAX_STATES // (1 if options.arith.native else 20)
    if shape.size(top) > MAX_PHASES:
        return f"level {top:,} has more than {MAX_PHASES:,} phases, the limit; use fewer phases or servers, or simulate"
    return f"about {states:.3g} states are within reach, and the limit is {limit:,}; {advice}" if states > limit else ""


def transient(model: Model, options: Options) -> Verdict:
    if reason := _refusal(model):
        return Verdict.refuse("transient", reason)
    assert isinstance(model, Queue | Chain)
    assert options.times is not None
    shape, horizon = outline(model), float(max(options.times) / (getattr(model, "slot_length", None) or 1))
    top = shape.reach(options.initial_jobs, horizon, _DEPTH)
    if reason := _oversize(shape, top, options, "ask for earlier times, or set a capacity"):
        return Verdict.refuse("transient", reason)
    states, count = shape.states(top), len(options.times)
    if refusal := too_large("transient", f"{count:,} times of {states:,} states", 24 * count * states, "ask for fewer"):
        return refusal
    events = sum(shape.rates(top)) * horizon + 50
    stepping = 5e-9 * events * shape.size(top) ** 0.3
    cost = 1e-4 + states * min(stepping, 1e-10 * states**2 * math.log2(events), 1e-4 * shape.size(top))
    return Verdict.accept("transient", "the levels within reach", exact=True, cost=cost, settings=["initial"])


def falls(options: Options) -> bool:
    return not isinstance(options.passage, int) or options.passage < options.initial_jobs


def is_mg1(model: Model, options: Options) -> bool:
    """Whether the time is a sum of busy periods of M/G/1."""
    if not isinstance(model, Queue) or not falls(options):
        return False
    is_any_order = options.passage == "busy_period" or (
        options.passage == 0 and Feature.CLASS_SERVICE not in model.features
    )
    return model.features <= (_WORK_CONSERVING if is_any_order else _ONE_LAW - {Feature.CLASS_SERVICE})


def passage(model: Model, options: Options) -> Verdict:
    if is_mg1(model, options):
        return Verdict.accept("passage", "busy periods of M/G/1", exact=True, cost=1e-3)
    if reason := _refusal(model):
        return Verdict.refuse("passage", reason)
    assert isinstance(model, Queue | Chain)
    shape, start = outline(model), options.initial_jobs
    if not falls(options):
        top = min(int(options.passage or 0), math.inf if shape.top is None else shape.top)
    elif shape.top is None and (repeats := repeats_from(model)) is not None:
        top = max(start, repeats)
    else:
        top = shape.reach(start, 1e12 / (sum(shape.rates(start + 1)) or 1), _DEPTH)
    if reason := _oversize(shape, int(top), options, "use a smaller model"):
        return Verdict.refuse("passage", reason)
    states = shape.states(int(top))
    if Feature.SLOTS in model.features and states > MAX_SLOTTED_STATES:
        return Verdict.refuse("passage", f"takes {MAX_SLOTTED_STATES:,} states in slotted time, not {states:,}")
    cost = 2e-4 + states * (5e-6 + 1e-9 * (shape.size(int(top)) * max(shape.max_up, shape.max_down)) ** 2)
    return Verdict.accept("passage", "an absorbing chain", exact=True, cost=cost)


def repeats_from(model: Queue | Chain) -> int | None:
    """The level from which the rows are the same, in a continuous chain whose level is the number of jobs."""
    if not model.features.isdisjoint({Feature.SLOTS, Feature.RETRIAL}):
        return None
    if isinstance(model, Chain):
        return len(model.levels) if model.repeating and not model.growth else None
    return blocks.repeats_from(model)


def is_rational(model: Model, options: Options) -> bool:
    """Slots are finitely many; and so are the states below a level, which gives rational moments."""
    if options.passage is None:
        return Feature.SLOTS in model.features
    assert isinstance(model, Queue | Chain)
    return is_mg1(model, options) or not falls(options) or outline(model).top is not None
