"""Builds and solves a model's chain, with its cuts moved out until they drop little enough."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from sojourn.errors import UnstableError
from sojourn.hooks import Options
from sojourn.numerics.arith import Number, Vector
from sojourn_ctmc import sizing
from sojourn_ctmc.census import Census
from sojourn_ctmc.cuts import Tail
from sojourn_ctmc.explore import Graph, TooLarge, explore
from sojourn_ctmc.layout import QUEUE, Group
from sojourn_ctmc.parts import Parts
from sojourn_ctmc.station import DONE
from sojourn_ctmc.stationary import closed_classes, stationary
from sojourn_ctmc.stays import Stays
from sojourn_ctmc.system import System

_CROWDED = 1e-3  # a cut that goes on dropping this part of the jobs as it moves out is no cut of a steady state


def built(parts: Parts, limits: Mapping[Group, int], initial_jobs: int = 0) -> tuple[Graph, Vector]:
    """The chain and the probabilities with which it starts."""
    arith, size = parts.arith, sizing.size_of(parts.model, parts.layout, limits)
    if limits and size.is_over(sizing.MOST_SECONDS, arith):
        raise TooLarge(f"this accuracy needs a chain of {size}; loosen tol, or use method='simulate'")
    system, starts = System(parts, limits), dict[int, Number]()
    for state, chance in system.opening(initial_jobs):
        state &= (1 << parts.top) - 1
        starts[state] = starts.get(state, 0) + chance
    graph = explore(starts, system.movers(), parts.top, arith, sizing.MOST_STATES)
    initial = arith.zeros(len(graph.states))
    initial[: len(starts)] = list(starts.values())
    return graph, initial


class Solved:
    """One chain in steady state. `above` estimates the probability that its cuts have moved."""

    below = 0.0

    def __init__(self, parts: Parts, limits: Mapping[Group, int], tails: Mapping[Group, Tail], tol: float) -> None:
        graph, initial = built(parts, limits)
        self.limits, self.census, classes = limits, Census(parts, graph), closed_classes(graph)
        if parts.blocks:
            _check_deadlock(self.census, classes)
        self.stationary = stationary(graph, classes, initial, parts.arith, tol)
        self.probabilities = self.stationary.probabilities
        self.stays = cache(lambda place: Stays(self.census, self.probabilities, limits, place, tol))
        self.dropped = {group: self._dropped(group) for group in limits}
        self.missing = {group: 4 * (1 + tails[group].slope) * share for group, share in self.dropped.items()}
        self.above = sum(self.missing.values())

    def mean(self, values: Vector) -> Number:
        return self.probabilities @ (values if values.dtype.kind != "i" else self.census.arith.array(values))

    def _dropped(self, group: Group) -> float:
        """The part of the jobs that a cut drops, or of the time in which it would."""
        census, noted = self.census, self.census.graph.noted
        rate = census.noted(self.probabilities, "cut", group)
        if not rate:
            return 0.0
        at_cut = np.unique(noted.sources[noted.counts(census.parts.notes["cut", group]) > 0])
        passing = self.mean(census.throughput(group))
        return float(max(rate / (rate + passing), self.probabilities[at_cut].sum() / 4))


def _check_deadlock(census: Census, classes: list[Vector]) -> None:
    for name in census.parts.stations:
        closed = [
            k for k in census.kinds((name, None))[name] if census.parts.origin(k) in census.parts.layout.populations
        ]
        rates = census.rate(name, closed, DONE)
        if closed and not all(rates[members].any() for members in classes):
            raise UnstableError(
                f"the network deadlocks: in the end no closed job is served at station {name!r}; "
                "raise the capacities or lower the populations"
            )


def cutter(parts: Parts, tails: Mapping[Group, Tail], options: Options) -> Callable[[float], Solved]:
    """The function from a probability that may be missed to a chain that misses no more."""
    history: list[Solved] = []

    def solve(missing: float) -> Solved:
        while not history or history[-1].above > missing:
            aim = missing / (30 * max(len(tails), 1))
            limits = {group: _next_limit(history, group, tail, aim) for group, tail in tails.items()}
            history.append(Solved(parts, limits, tails, options.tol))
            _check_settling(history, tails)
            del history[:-3]
        return history[-1]

    return solve


def _next_limit(history: list[Solved], group: Group, tail: Tail, aim: float) -> int:
    if not history:
        return tail.limit(aim) if tail.is_certain else min(tail.limit(aim), 200)
    limit, missing = history[-1].limits[group], history[-1].missing[group]
    if missing <= 10 * aim:
        return limit
    if history[-1].dropped[group] > _CROWDED:
        return 2 * limit
    # The logarithm of what is missing falls about linearly: between the last two cuts, or else from the bulk on.
    start, before = min(tail.bulk, limit / 2), 4 * (1 + tail.slope)
    if len(history) > 1 and history[-2].limits[group] < limit and history[-2].missing[group] > missing:
        start, before = history[-2].limits[group], history[-2].missing[group]
    return limit + 1 + min(math.ceil((limit - start) * math.log(missing / aim) / math.log(before / missing)), 8 * limit)


def _check_settling(history: list[Solved], tails: Mapping[Group, Tail]) -> None:
    for group, tail in tails.items():
        shares = [solved.dropped[group] for solved in history[-3:]]
        is_far = history[-1].limits[group] > 8 * tail.bulk
        if (
            not tail.is_certain
            and is_far
            and len(shares) == 3
            and shares[2] > max(0.9 * shares[1], 0.8 * shares[0], _CROWDED)
        ):
            where = group[0] if group[0] == QUEUE else f"station {group[0]!r}"
            raise UnstableError(
                f"{where} is unstable: however far its chain is cut, {shares[2]:.2g} of the jobs pile up at the cut; "
                "lower the arrival rate, serve or retry faster, or set a capacity or a patience"
            )
