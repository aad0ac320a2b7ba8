"""Sparse elimination without subtraction, on numbers of any type."""

import heapq

import numpy as np

from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.sparse_chain import SparseChain

_Links = dict[int, Number]


class Elimination:
    """Censors a transient chain state by state, always the one with the fewest neighbours.

    Each pivot is a sum of rates (Grassmann, Taksar and Heyman), so every entry of a solution keeps its digits.
    """

    def __init__(self, chain: SparseChain) -> None:
        order, exits = len(chain.exits), chain.exits.tolist()
        self.error = 8 * order * chain.arith.eps
        rows: list[_Links] = [{} for _ in range(order)]
        senders: list[set[int]] = [set() for _ in range(order)]
        for source, target, rate in zip(
            chain.sources.tolist(), chain.targets.tolist(), chain.rates.tolist(), strict=True
        ):
            rows[source][target] = rows[source].get(target, 0) + rate
            senders[target].add(source)
        self._steps: list[tuple[int, Number, _Links, _Links]] = []
        heap = sorted((len(rows[state]) * len(senders[state]), state) for state in range(order))
        while heap:
            work, state = heapq.heappop(heap)
            if (now := len(rows[state]) * len(senders[state])) > work:
                heapq.heappush(heap, (now, state))
                continue
            out = rows[state]
            pivot = sum(out.values(), exits[state])
            into = {source: rows[source].pop(state) for source in senders[state]}
            for source, rate in into.items():
                row, share = rows[source], rate / pivot
                exits[source] += share * exits[state]
                for target, onward in out.items():
                    row[target] = row.get(target, 0) + share * onward
                row.pop(source, None)
            for target in out:
                senders[target] |= into.keys() - {target}
                senders[target].discard(state)
            self._steps.append((state, pivot, into, out))

    def solve(self, given: Vector, *, left: bool) -> Vector:
        values = given.tolist()
        for state, pivot, into, out in self._steps:
            values[state] = value = values[state] / pivot
            for other, rate in (out if left else into).items() if value else ():
                values[other] += value * rate
        for state, pivot, into, out in reversed(self._steps):
            links = into if left else out
            values[state] += sum(values[other] * rate for other, rate in links.items()) / pivot
        return np.array(values, dtype=given.dtype)
