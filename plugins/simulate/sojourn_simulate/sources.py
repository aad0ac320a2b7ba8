"""Laws and processes in the forms that the kernel draws from: tapes of durations, Markov walks and rational ladders."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn import model
from sojourn.errors import AccuracyError
from sojourn.model import Law, Source
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.distributions import Atoms
from sojourn.numerics.linalg import expm, norm, off_diagonal
from sojourn.numerics.markov import occupancy
from sojourn_simulate.kernel.records import RATIONAL, ROW, STEP, TAPE, WALK

Sampler: TypeAlias = Callable[[np.random.Generator, int], Vector]

MAX_HIDDEN_MOVES = 1e6
_SIGHTINGS = 100  # how often a run must pass through the rarest phase that matters
_MATTERS = 1e-3


class Supply(NamedTuple):
    """One source: the fields of its record, with arrays for addresses, and what a run must know of it."""

    fields: dict[str, Any]
    shortest: float
    longest: float
    """The smallest and the largest time scale."""
    sampler: Sampler | None = None
    least_draws: float = 0
    """A shorter run may miss a rare phase or a slow mood, and its confidence interval would not show it."""
    pace: float = 1
    """The moves of a walk for each draw."""


def tape(sampler: Sampler, shortest: float, longest: float) -> Supply:
    return Supply({"kind": TAPE}, shortest, longest, sampler)


def recorded(durations: Vector) -> Supply:
    """A trace, played once. The last entry is never drawn: it keeps the tape from running out."""
    mean = float(durations.mean())
    return Supply({"kind": TAPE, "tape": np.append(durations, 0.0), "end": len(durations) + 1}, mean, durations.max())


def supply(source: Source, *, stationary: bool = False, stepwise: bool = False) -> Supply:
    """`stationary` opens a process at a random time, and not just after an event. `stepwise` shows every phase."""
    if not stepwise and (sampler := _sampler(source)):
        return tape(sampler, 1 / source.rate, 1 / source.rate)
    if source.is_rational:
        return _ladder(source, stationary)
    is_law = isinstance(source, Law) and not stepwise
    walk = _law_walk(source, stationary) if is_law else _process_walk(source, stationary, stepwise)  # type: ignore[arg-type]
    has_ladder = not (stepwise or source.is_discrete or source.max_batch > 1 or isinstance(source, model.MMAP))
    if has_ladder and walk.pace > 20 + 4 * source.order**2:
        return walk._replace(fields=_ladder(source, stationary).fields, pace=source.order**2)
    if walk.pace > MAX_HIDDEN_MOVES:
        raise AccuracyError(
            f"a {source.kind} changes phase {walk.pace:.2g} times for each job, and a simulation follows at most "
            f"{MAX_HIDDEN_MOVES:g}; merge its fast phases"
        )
    return walk


def _sampler(source: Source) -> Sampler | None:
    mean = 1 / source.rate
    match source:
        case model.Exponential() | model.Poisson():
            return lambda rng, n: rng.exponential(mean, n)
        case model.Erlang():
            return lambda rng, n: rng.gamma(source.phases, mean / source.phases, n)
        case model.Gamma():
            return lambda rng, n: rng.gamma(float(source.shape), float(source.scale), n)
        case model.Deterministic():
            return lambda rng, n: np.full(n, float(source.value))
        case model.Uniform():
            return lambda rng, n: rng.uniform(float(source.low), float(source.high), n)
        case model.Weibull():
            return lambda rng, n: float(source.scale) * rng.weibull(float(source.shape), n)
        case model.Pareto():
            return lambda rng, n: float(source.scale) * (1 + rng.pareto(float(source.shape), n))
        case model.Lognormal():
            return lambda rng, n: rng.lognormal(float(source.mu), float(source.sigma), n)
        case model.Empirical():
            samples = DOUBLE.array(source.samples)
            return lambda rng, n: rng.choice(samples, n)
        case Law() if source.is_rational or not source.order:
            variable = source.variable()
            return lambda rng, n: variable.quantile(below := (rng.integers(2**52, size=n) + 0.5) / 2**52, 1 - below)
    return None


def residual(law: Law) -> Supply:
    """The time from a random moment to the next renewal: a uniform part of a duration picked by its length."""
    variable = law.variable()
    if isinstance(variable, Atoms):
        lengths, weights = variable.values, variable.values * variable.weights
    else:
        logits, spacing = np.linspace(-20, 30, 2001, retstep=True)
        below, above = 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(logits))
        lengths = variable.quantile(below, above)
        weights = lengths * below * above * spacing
        weights[-1] += max(law.mean - weights.sum(), 0)  # what a heavy tail holds beyond the grid
    chances = weights / weights.sum()
    return tape(lambda rng, n: rng.choice(lengths, n, p=chances) * rng.random(n), law.mean, law.mean)


def _law_walk(law: Law, stationary: bool) -> Supply:
    initial, generator, exits = law.phase_form()
    times = occupancy(generator, exits, DOUBLE)
    spent, order = initial @ times, len(initial)
    restart = np.zeros((order + 1, order + 1))
    restart[:order, order] = exits
    hidden = np.zeros_like(restart)
    hidden[:order, :order], hidden[order, :order] = off_diagonal(generator), initial
    opening = np.append(spent if stationary else initial, 0)
    walk = _walk(hidden, [(restart, 1, 0)], opening, law.is_discrete, instant=order)
    visits = spent * (hidden.sum(axis=1)[:order] + exits)
    weight = spent * times.sum(axis=1)  # each phase's part of the second moment
    rarest = visits[weight >= _MATTERS * weight.max()].min()
    return walk._replace(pace=visits.sum(), least_draws=_SIGHTINGS / rarest, longest=times.sum(axis=1).max())


def _process_walk(process: Source, stationary: bool, stepwise: bool) -> Supply:
    stream = process.stream()
    marked = [(d, size, mark) for mark, sizes in enumerate(stream.marks) for size, d in enumerate(sizes, 1)]
    hidden, events = off_diagonal(stream.d0), stream.phase @ stream.d1
    walk = _walk(hidden, marked, stream.phase if stationary else events, process.is_discrete)
    visits = stream.phase * (hidden + stream.d1).sum(axis=1) / events.sum()
    weight = np.maximum(stream.phase, events / events.sum())
    memory = _memory(stream.d0 + stream.d1 - process.is_discrete * np.eye(stream.order))
    least = _SIGHTINGS * max(1 / visits[weight >= _MATTERS * weight.max()].min(), 10 * memory * events.sum())
    walk.fields["stepwise"] = stepwise
    return walk._replace(pace=visits.sum(), least_draws=least, longest=max(walk.longest, memory))


def _memory(generator: Matrix) -> float:
    """The time in which a process forgets its phase."""
    sizes = np.sort(abs(np.linalg.eigvals(generator)))
    return 1 / max(sizes[1], sizes[-1] * DOUBLE.eps) if len(sizes) > 1 else 0.0


def forgetting(process: Source) -> float:
    """A time after which a process is stationary to rounding, so that no longer idle spell need be simulated."""
    stream = process.stream()
    values = np.linalg.eigvals(stream.d0 + stream.d1)
    gaps = np.sort(1 - abs(values) if process.is_discrete else -values.real)
    if len(gaps) == 1:
        return 0
    return (
        math.inf
        if gaps[1] <= 1e-14 * abs(values).max()
        else float(np.ceil(40 / gaps[1]) if process.is_discrete else 40 / gaps[1])
    )


def _walk(
    hidden: Matrix, marked: list[tuple[Matrix, int, int]], opening: Vector, in_slots: bool, instant: int | None = None
) -> Supply:
    """The tables of a chain with these unmarked and (matrix, size, class) moves. The first row is the opening."""
    order = len(hidden)
    weights = np.hstack([hidden, *(matrix for matrix, _, _ in marked)])
    weights = np.vstack([np.pad(opening, (0, weights.shape[1] - order)), weights])
    phases, columns = np.nonzero(weights > 0)
    steps = np.zeros(len(phases), STEP)
    steps["target"] = columns % order
    steps["size"], steps["mark"] = np.array([(0, 0), *(entry[1:] for entry in marked)])[columns // order].T
    return walk_of(phases, weights[phases, columns], steps, in_slots, instant)


def walk_of(phases: Vector, weights: Vector, steps: Vector, in_slots: bool, instant: int | None = None) -> Supply:
    """A walk whose `steps` leave these rising `phases` with these weights. Phase 0 here is the opening."""
    totals = np.bincount(phases, weights)
    rows = np.zeros(len(totals), ROW)
    rows["first"] = np.searchsorted(phases, np.arange(len(totals)))
    rows["last"] = np.append(rows["first"][1:], len(phases)) - 1
    running = np.cumsum(weights / totals[phases], dtype=np.longdouble)
    steps["threshold"] = running - np.append(0, running)[rows["first"]][phases]
    # In slots the stay is geometric, which is an exponential time rounded up; a certain move takes one slot.
    holds = -1 / np.log1p(-np.minimum(totals[1:], 1 - DOUBLE.eps)) if in_slots else 1 / totals[1:]
    if instant is not None:
        holds[instant] = 0
    rows["hold"][1:] = holds
    fields = {"kind": WALK, "rows": rows[1:], "moves": steps, "in_slots": in_slots}
    return Supply(fields, 1.0 if in_slots else holds[holds > 0].min(), max(holds.max(), in_slots))


def _ladder(process: Source, stationary: bool) -> Supply:
    stream = process.stream()
    fastest, slowest = 1 / norm(stream.d0), -1 / np.linalg.eigvals(stream.d0).real.max()
    count = 28 + math.ceil(math.log2(max(slowest / fastest, 1)))
    rungs = [expm(stream.d0 * (slowest / 2**k), DOUBLE) for k in range(count)]
    opening = stream.phase if stationary else stream.phase @ stream.d1 / stream.rate
    fields = {
        "kind": RATIONAL,
        "moves": np.concatenate([np.ravel([*rungs, stream.d1]), opening]),
        "tape": np.zeros(2 * stream.order),
        "order": stream.order,
        "rungs": count,
        "step": slowest,
    }
    return Supply(fields, fastest, slowest, least_draws=10 * _SIGHTINGS * _memory(stream.d0 + stream.d1) * stream.rate)
