"""Whether a long orbit shrinks. That depends on the retrial policy and the threshold, and not only on the load."""

from functools import reduce
from operator import add

import numpy as np

from sojourn.errors import NoMethodError, UnstableError
from sojourn.model import blocks, stability
from sojourn.model.features import Feature
from sojourn.model.laws import Law
from sojourn.model.orbit_blocks import OrbitBlocks, thresholds
from sojourn.model.queue import Queue
from sojourn.numerics.arith import DOUBLE, Arith, Number, Vector, arithmetic
from sojourn.numerics.levels import Row, add_block, stationary_levels, stationary_near

MAX_ROOM, MAX_DENSE_STATES = 100_000, 5000  # no method solves a larger chain, so only its load is tested
_MAX_EXACT_STATES = 60
_SMALL_ROOM = 50
_CLOSE = 1e-6
_PLAIN = frozenset({Feature.RETRIAL, Feature.NON_EXPONENTIAL, Feature.GENERAL_SERVICE, Feature.RATIONAL_SERVICE})
_ODD_PACE = frozenset({Feature.SPEEDS, Feature.DELAY})  # the room may end before the last speed is reached
_IDLING = frozenset({Feature.PATIENCE, Feature.BATCH_SERVICE, Feature.RUNNING_SERVICE})


def is_single_server(queue: Queue) -> bool:
    """Whether this is M/G/1 with an orbit, and nothing more but classes that share the law."""
    return queue.features - {Feature.CLASSES} <= _PLAIN and isinstance(queue.services[0], Law)


def likely_state(orbit: OrbitBlocks) -> int:
    """A state at the mode of the jobs inside, as in a birth-death chain. The extremes may be too rare for a double."""
    queue, impatience = orbit.queue, float(orbit.room.impatience)
    if queue.room <= _SMALL_ROOM:
        return 0
    rate, service_rate = sum(queue.arrival_rates()), queue.services[0].rate
    falls = [
        queue.speed(jobs) * service_rate + impatience * (jobs - blocks.in_service(queue, jobs))
        for jobs in range(1, queue.room + 1)
    ]
    return orbit.part(int(np.append(0, np.log(rate / np.array(falls)).cumsum()).argmax())).start


def _single_server_growth(queue: Queue, arith: Arith) -> Number:
    """Over one service and the idle time after it, which a retrial ends if it beats the next arrival."""
    assert queue.retrial is not None
    joining = queue.load(arith) * (1 - arith.number(queue.retrial.balk))
    if queue.retrial.policy == "linear":
        return joining
    return joining * (1 + sum(queue.arrival_rates(arith)) / arith.number(queue.retrial.rate))


def _joining(orbit: OrbitBlocks) -> Vector:
    """By state, the rate at which jobs join the orbit."""
    rates = orbit.arith.zeros(len(orbit.states))
    for jump, (states, _, values) in enumerate(orbit.fixed_entries[1:], 1):
        np.add.at(rates, states, jump * values)
    return rates


def _constant_growth(orbit: OrbitBlocks) -> Number:
    def row(inside: int) -> Row:
        rates = {1: orbit.success(inside) * orbit.rate} if inside < orbit.open_below else {}
        for _, after, block in orbit.moves(inside):
            add_block(rates, after - inside, block)
        return rates

    phase = np.concatenate(stationary_levels(row, orbit.queue.room, orbit.arith, max_up=orbit.max_up).vectors)
    return phase @ _joining(orbit) / (orbit.rate * (phase @ orbit.is_open))


def _fewest_inside(queue: Queue) -> int:
    """Beside a long orbit under the linear policy, at any instant."""
    return max(min(thresholds(queue)) + 1 - queue.services[0].max_batch, 0)


def _linear_growth(orbit: OrbitBlocks) -> Number:
    """The orbit fills any place at once, so time passes only in the states where a retrial fails."""
    arith, fewest = orbit.arith, _fewest_inside(orbit.queue)
    first = orbit.part(fewest).start
    states, is_open = orbit.states[first:], orbit.is_open[first:]
    kept = np.flatnonzero(is_open == 0)
    moves = reduce(add, (entries.dense(states, states, arith)[kept] for entries in orbit.fixed_entries))
    leaving, edges = arith.zeros(len(kept)), orbit.offsets - first
    for inside in range(fewest, orbit.open_below):
        here, above = (slice(*edges[jobs : jobs + 2]) for jobs in (inside, inside + 1))
        leaving += moves[:, here] @ is_open[here]
        moves[:, above] += moves[:, here] @ orbit.success(inside)
    likely = min(int(np.searchsorted(kept, likely_state(orbit) - first)), len(kept) - 1)
    phase = stationary_near(moves[:, kept], likely, arith)
    return phase @ _joining(orbit)[first + kept] / (phase @ leaving) if phase @ leaving else arith.inf


def orbit_growth(queue: Queue, arith: Arith) -> Number:
    """The jobs that join a long orbit for each that leaves it."""
    if is_single_server(queue):
        return _single_server_growth(queue, arith)
    orbit = OrbitBlocks(queue, arith)
    return _constant_growth(orbit) if orbit.retrial.policy == "constant" else _linear_growth(orbit)


def can_test(queue: Queue) -> bool:
    """Whether the drift of the orbit takes seconds at most."""
    if is_single_server(queue):
        return True
    if blocks.refusal(queue):
        return False
    assert queue.retrial is not None
    states, full = blocks.level_size(queue, 0), queue.arrival_order * blocks.service_size(queue, queue.room)
    is_dense = queue.retrial.policy == "linear" and not queue.retrial.abandon_rate
    dense = states - blocks.states_below(queue, _fewest_inside(queue)) if is_dense else full
    return queue.room <= MAX_ROOM and dense <= MAX_DENSE_STATES and states * full**2 <= MAX_DENSE_STATES**3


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
