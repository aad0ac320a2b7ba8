"""Finds every state that a model can reach, and its moves."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Vector
from sojourn_ctmc.parts import FIELD, Moves

Movers = Sequence[tuple[int, Callable[[int], Moves]]]


class TooLarge(AccuracyError):
    """A chain has more states than were allowed."""


class Noted(NamedTuple):
    """The moves that did something worth noting, with the counters that they left above their targets."""

    sources: Vector
    rates: Vector
    counters: list[int]

    def counts(self, shift: int | None) -> Vector:
        """By move, the value of one counter."""
        return np.array([0 if shift is None else counter >> shift & FIELD for counter in self.counters], dtype=np.int64)


class Graph(NamedTuple):
    """The first states are the starts. No move is a loop."""

    states: list[int]
    sources: Vector
    targets: Vector
    rates: Vector
    noted: Noted

    def field(self, shift: int) -> Vector:
        return np.array([state >> shift & FIELD for state in self.states], dtype=np.int64)


def changes(movers: Movers, top: int) -> Callable[[int], Moves]:
    """The function from a state to what its moves add to it. A part's moves are kept by the fields that it reads."""
    everything = (1 << top) - 1
    known: list[tuple[int, Callable[[int], Moves], dict[int, Moves]]] = [(mask, moves, {}) for mask, moves in movers]

    def of(state: int) -> Moves:
        found: Moves = []
        for mask, moves, kept in known:
            seen = state & mask
            if (own := kept.get(seen)) is None:
                own = [(target - seen, rate) for target, rate in moves(seen) if target != seen]
                if mask != everything:
                    kept[seen] = own
            found += own
        return found

    return of


def explore(
    starts: Iterable[int],
    movers: Movers,
    top: int,
    arith: Arith,
    most: float,
    ends: Callable[[int], bool] = lambda _: False,
) -> Graph:
    """Breadth first. A move whose counters satisfy `ends` leads nowhere."""
    states = list(starts)
    numbers, bound, changes_of = {state: index for index, state in enumerate(states)}, 1 << top, changes(movers, top)
    degrees, targets, rates = array("q"), array("q"), array("d") if arith.native else []
    noted: list[tuple[int, object, int]] = []
    for source, state in enumerate(states):
        for change, rate in changes_of(state):
            target = state + change
            if target >= bound:
                noted.append((source, rate, target >> top))
                if ends(target >> top):
                    continue
                target &= bound - 1
            if (number := numbers.get(target)) is None:
                number = numbers[target] = len(states)
                states.append(target)
            if number != source:
                targets.append(number)
                rates.append(rate)
        degrees.append(len(targets))
        if len(states) > most:
            raise TooLarge(f"needs a chain of over {int(most):,} states")
    sources = np.repeat(np.arange(len(states)), np.diff(degrees, prepend=0))
    by, how_fast, counters = zip(*noted, strict=True) if noted else ((), (), ())
    found = Noted(np.array(by, dtype=np.int64), np.array(how_fast, dtype=arith.dtype), list(counters))
    return Graph(states, sources, np.array(targets), np.array(rates, dtype=arith.dtype), found)
