"""The traffic equations of a network, whose routes are mostly sparse."""

from typing import TypeAlias

from sojourn.numerics.arith import Arith, Matrix, Number, SingularError
from sojourn.numerics.markov import occupancy

Links: TypeAlias = list[dict[int, Number]]
"""By state, the states that it leads to, each with its probability."""

_MOST_FILL = 8  # links that removing one state may add; a state that would add more is left to the dense solve


def as_matrix(links: Links, arith: Arith) -> Matrix:
    matrix = arith.zeros((len(links), len(links)))
    places = [row * len(links) + column for row, onward in enumerate(links) for column in onward]
    matrix.put(places, [chance for onward in links for chance in onward.values()])
    return matrix


def mean_visits(start: list[Number], links: Links, exits: list[Number], arith: Arith) -> list[Number]:
    """start (I - P)⁻¹, where `exits` is 1 less the row sums of P. The arguments are overwritten.

    States with few links are bypassed one by one, with pivots that are sums, so a line or a ring takes linear time.
    """
    sources: list[set[int]] = [set() for _ in links]
    for state, onward in enumerate(links):
        for target in onward:
            sources[target].add(state)
    bypassed, core = [], dict[int, int]()
    for state, onward in enumerate(links):
        if len(onward) * len(sources[state]) > _MOST_FILL:
            core[state] = len(core)
            continue
        onward.pop(state, None)
        leaving, entering = sum(onward.values(), exits[state]), []
        if leaving == 0:
            raise SingularError
        start[state] /= leaving
        for target, chance in onward.items():
            sources[target].remove(state)
            start[target] += start[state] * chance
        for source in sources[state] - {state}:
            stay = links[source].pop(state) / leaving
            entering.append((source, stay))
            exits[source] += stay * exits[state]
            for target, chance in onward.items():
                links[source][target] = links[source].get(target, 0) + stay * chance
                sources[target].add(source)
        bypassed.append((state, entering))
    if core:
        moves = as_matrix([{core[target]: chance for target, chance in links[state].items()} for state in core], arith)
        first, last = (arith.array([values[state] for state in core]) for values in (start, exits))
        for state, visits in zip(core, first.dot(occupancy(moves, last, arith)).tolist(), strict=True):
            start[state] = visits
    for state, entering in reversed(bypassed):
        for source, stay in entering:
            start[state] += start[source] * stay
    return start
