"""Linear systems of a sparse chain whose rates have either sign, by pivoted elimination in doubles."""

import numpy as np
from scipy.sparse import csc_array, csgraph
from scipy.sparse.linalg import splu

from sojourn.numerics.arith import Vector
from sojourn.numerics.sparse_chain import SparseChain

_SMALL_CLASS = 100  # states that can come back to each other
_FEW_JUMPS, _MOST_CORRECTIONS, _SETTLED = 1000, 8, 1e-13


class SignedElimination:
    """The factors of one chain, for any number of solves."""

    def __init__(self, chain: SparseChain) -> None:
        self.chain, states = chain, np.arange(order := len(chain.exits))
        self._paces = np.bincount(chain.sources, abs(chain.rates), order) + abs(chain.exits)
        self._chances = chain.rates / self._paces[chain.sources]
        places = tuple(order - 1 - np.concatenate([ends, states]) for ends in (chain.targets, chain.sources))
        system = csc_array((np.concatenate([-self._chances, chain.outflow() / self._paces]), places))
        # A chain that mostly moves one way is nearly triangular as numbered, and any other order would fill it in.
        classes = np.bincount(csgraph.connected_components(system, connection="strong")[1])
        is_one_way = classes @ classes <= _SMALL_CLASS * order
        self._factors = splu(system, "NATURAL" if is_one_way else "COLAMD", 0.01, relax=1, panel_size=1)
        self._columns = [np.ones(order)]

    def _solved(self, column: Vector) -> Vector:
        return self._factors.solve(column[::-1], "T")[::-1]

    def accumulated(self, rewards: Vector) -> Vector:
        """The mean times between states, times a column; NaN if the chain is too stiff."""
        chain, found = self.chain, self._solved(rewards / self._paces)
        if abs(found).max() <= _FEW_JUMPS / self._paces.max() * abs(rewards).max():
            return found
        # Rounded chances leak a little at each of millions of jumps. Differences do not, so they correct that.
        changes = []
        for _ in range(_MOST_CORRECTIONS):
            gains = self._chances * (found[chain.targets] - found[chain.sources])
            left = np.bincount(chain.sources, gains, len(found)) + (rewards - chain.exits * found) / self._paces
            found = found + (correction := self._solved(left))
            changes.append(abs(correction).max() / abs(found).max())
            if changes[0] * changes[-1] <= _SETTLED:  # each correction is about the first times the one before
                return found
        return found * np.nan

    def moment(self, order: int) -> float:
        """Of the time until the end."""
        while len(self._columns) <= order:
            self._columns.append(len(self._columns) * self.accumulated(self._columns[-1]))
        return float(self.chain.initial @ self._columns[order])
