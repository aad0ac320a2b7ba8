"""Whether a long orbit shrinks. That depends on the retrial policy and the threshold, and not only on the load."""

import numpy as np

from sojourn.errors import NoMethodError, UnstableError
from sojourn.model import blocks, stability
from sojourn.model.features import Feature
from sojourn.model.laws import Law
from sojourn.model.queue import Queue
from sojourn.numerics.arith import DOUBLE, Arith, Number, arithmetic
from sojourn.numerics.levels import stationary_near

_MAX_STATES = 5000  # no method solves a larger chain, so only its load is tested
_MAX_EXACT_STATES = 60
_CLOSE = 1e-6
_PLAIN = frozenset({Feature.RETRIAL, Feature.NON_EXPONENTIAL, Feature.GENERAL_SERVICE, Feature.RATIONAL_SERVICE})
_ODD_PACE = frozenset({Feature.SPEEDS, Feature.DELAY})  # the room may end before the last speed is reached
_IDLING = frozenset({Feature.PATIENCE, Feature.BATCH_SERVICE, Feature.RUNNING_SERVICE})


def is_single_server(queue: Queue) -> bool:
    """Whether this is M/G/1 with an orbit, and nothing more but classes that share the law."""
    return queue.features - {Feature.CLASSES} <= _PLAIN and isinstance(queue.services[0], Law)


def likely_state(orbit: blocks.OrbitBlocks) -> int:
    """A state with about as many jobs inside as the offered work, where the extremes may be too rare for a double."""
    work = float(sum(orbit.queue.offered_work().values())) if orbit.queue.room > 50 else 0
    return int(orbit.offsets[orbit.queue.room if work >= orbit.queue.servers else int(work)])


def _single_server_growth(queue: Queue, arith: Arith) -> Number:
    """Over one service and the idle time after it, which a retrial ends if it beats the next arrival."""
    assert queue.retrial is not None
    joining = queue.load(arith) * (1 - arith.number(queue.retrial.balk))
    if queue.retrial.policy == "linear":
        return joining
    return joining * (1 + sum(queue.arrival_rates(arith)) / arith.number(queue.retrial.rate))


def orbit_growth(queue: Queue, arith: Arith) -> Number:
    """The jobs that join a long orbit for each that leaves it. Under the linear policy it fills any place at once."""
    if is_single_server(queue):
        return _single_server_growth(queue, arith)
    orbit = blocks.OrbitBlocks(queue, arith)
    moves, is_open = sum(orbit.fixed.values(), arith.zero), orbit.successes.sum(axis=1)
    joining = np.sum([jump * block.sum(axis=1) for jump, block in orbit.fixed.items()], axis=0)
    if orbit.retrial.policy == "constant":
        phase = stationary_near(moves + orbit.rate * orbit.successes, likely_state(orbit), arith)
        return phase @ joining / (orbit.rate * (phase @ is_open))
    kept = np.flatnonzero(is_open == 0)
    moves, leaving = moves[kept], arith.zeros(len(kept))
    for inside in range(queue.room):
        here, above = (slice(*orbit.offsets[jobs : jobs + 2]) for jobs in (inside, inside + 1))
        leaving += moves[:, here] @ is_open[here]
        moves[:, above] += moves[:, here] @ orbit.successes[here, above]
    phase = stationary_near(moves[:, kept], min(int(np.searchsorted(kept, likely_state(orbit))), len(kept) - 1), arith)
    return phase @ joining[kept] / (phase @ leaving) if phase @ leaving else arith.inf


def can_test(queue: Queue) -> bool:
    return is_single_server(queue) or (not blocks.refusal(queue) and blocks.level_size(queue, 0) <= _MAX_STATES)


def check_orbit(queue: Queue) -> None:
    """Raises `UnstableError` if the orbit grows without bound. It needs `can_test`."""
    retrial = queue.retrial
    assert retrial is not None
    if queue.features.isdisjoint(_ODD_PACE):
        stability.check_station(queue, queue.offered_work, "the queue")
    is_eager = retrial.policy == "linear" and retrial.threshold is None and not retrial.balk
    if retrial.abandon_rate or retrial.balk == 1 or (is_eager and queue.features.isdisjoint(_ODD_PACE | _IDLING)):
        return
    growth = orbit_growth(queue, DOUBLE)
    if abs(growth - 1) < _CLOSE and (is_single_server(queue) or blocks.level_size(queue, 0) <= _MAX_EXACT_STATES):
        growth = _closely(queue, growth)
    if growth < 1:
        return
    remedies = ["raise the retrial rate"] if retrial.policy == "constant" else []
    remedies += ["raise the threshold"] if retrial.threshold is not None else []
    advice = ", ".join([*remedies, "lower the arrival rate", "add servers", "or let jobs in orbit abandon"])
    raise UnstableError(
        f"the queue is unstable: the load on its orbit is {float(growth):.10g} and must be below 1; {advice}",
        float(growth),
    )


def _closely(queue: Queue, rounded: float) -> Number:
    try:
        return orbit_growth(queue, arithmetic("exact"))
    except NoMethodError:
        return rounded  # the law has no rational mean, so the load is not exactly 1 either
