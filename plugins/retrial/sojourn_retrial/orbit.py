"""The levels of an orbit that never become alike, censored from a cut at the top.

Only the states that a batch can overflow feed the orbit, so the factor of a level has just their rows. The other,
inner states form a banded system, in which only the diagonal depends on the level.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from sojourn.model.orbit_blocks import OrbitBlocks
from sojourn.model.orbit_drift import likely_state
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.entries import Entries
from sojourn.numerics.levels import Levels, stationary_near, unwound
from sojourn.numerics.linalg import largest, row_sums
from sojourn.numerics.markov import occupancy
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.sparse_elimination import Elimination
from sojourn.numerics.stacks import occupancies
from sojourn_retrial.sizes import DENSE_STATES

_SPARSE_STATES = 200
_STACKED_STATES = 16  # up to here, calls cost more than arithmetic
_STACKED_ENTRIES = 2**21


class _Banded:
    """The time spent in the states of a banded chain, for many different exit rates."""

    def __init__(self, moves: Entries, order: int, arith: Arith) -> None:
        kept, nowhere = moves.rows != moves.columns, arith.zeros(order)
        sources, targets, rates = (part[kept] for part in moves)
        self.chain = SparseChain(nowhere, arith.zero, sources, targets, rates, nowhere, arith)
        self.up, self.down = self.chain.band()
        self.band = self.chain.packed(self.up, self.down) if arith.native else None

    def times(self, starts: Matrix, exits: Vector) -> Matrix:
        """`starts` times the occupancy; a stack is one long band.

        LAPACK's answer is kept where it sends every start out again to rounding.
        """
        if self.band is not None:
            band = np.concatenate([self.band.T] * (exits.size // exits.shape[-1])).T
            band[self.up + self.down] += exits.ravel()
            given = starts.swapaxes(0, -2)
            *_, found, info = lapack.dgbsv(self.up, self.down, band, given.reshape(len(given), -1).T, overwrite_ab=True)
            times, entering = found.T.reshape(given.shape).swapaxes(0, -2), row_sums(starts)
            missed = abs((times @ exits[..., None])[..., 0] - entering)
            if not info and largest(missed - (64 + exits.shape[-1]) * DOUBLE.eps * entering) <= 0:
                return times
        if exits.ndim > 1:
            return np.array(list(map(self.times, starts, exits)))
        return Elimination(self.chain._replace(exits=exits)).stays(starts)


class Orbit:
    """The first `inner` states of a level cannot lead up. `outer` holds the moves of the others within the level."""

    def __init__(self, blocks: OrbitBlocks, dense_states: int = DENSE_STATES) -> None:
        self.blocks, self.arith, self.order = blocks, blocks.arith, len(blocks.states)
        (local, *ups), states, arith = blocks.fixed_entries, blocks.states, blocks.arith
        self.inner = blocks.part(max(blocks.queue.room + 1 - blocks.max_up, 0)).start * (self.order > dense_states)
        inner, outer = states[: self.inner], states[self.inner :]
        self.outer = local.dense(outer, states, arith)
        self.ups = np.array([up.dense(outer, states, arith) for up in ups])
        self.banded = _Banded(local.part(inner, inner), self.inner, arith) if inner else None
        self.outwards = local.dense(inner, outer, arith)
        self.leaving_inner = self.outwards.sum(axis=1)
        self.succeed = self._times_successes()

    def _times_successes(self) -> Callable[[Matrix], Matrix]:
        if not self.arith.native or self.order <= _SPARSE_STATES:
            successes = self.blocks.successes
            return lambda rows: rows @ successes
        from scipy.sparse import csr_array

        sources, targets, chances = self.blocks.success_entries
        transposed = csr_array((chances, (targets, sources)), shape=(self.order, self.order))
        return lambda rows: (transposed @ rows.reshape(-1, self.order).T).T.reshape(rows.shape)

    def _occupancy(self, rates: Matrix, exits: Vector) -> Matrix:
        if exits.ndim == 1:
            return occupancy(rates, exits, self.arith)
        if exits.shape[-1] <= _STACKED_STATES:
            return occupancies(rates, exits, self.arith)
        return np.array(list(map(self._occupancy, rates, exits)))

    def _stays(self, starts: Matrix, returns: Matrix, exits: Vector, *, are_outer: bool) -> Matrix:
        """The time in a level from `starts`, if the outer states come back from above at the rates `returns`."""
        inner, outer, count = self.inner, self.outer + returns, len(self.outer)
        if self.banded is None:
            return starts @ self._occupancy(outer, exits)
        inwards = outer[..., :inner] if are_outer else np.concatenate([outer[..., :inner], starts[..., :inner]], -2)
        spent = self.banded.times(inwards, exits[..., :inner] + self.leaving_inner)
        back, own = spent @ self.outwards, spent[..., :count, :]
        ending = exits[..., inner:] + (own @ exits[..., :inner, None])[..., 0]
        times = self._occupancy(outer[..., inner:] + back[..., :count, :], ending)
        if are_outer:
            outside = starts[..., inner:] @ times
            return np.concatenate([outside @ own, outside], axis=-1)
        outside = (starts[..., inner:] + back[..., count:, :]) @ times
        return np.concatenate([outside @ own + spent[..., count:, :], outside], axis=-1)

    def _censored(self, top: Any, count: int) -> tuple[list[Matrix], Matrix]:
        """For `count` levels from `top` down, the time spent in each from the levels below it; and the last returns.

        Block row k of `starts` holds the rates into a level from k + 1 levels below. A column of tops gives stacks.
        """
        rows, found, is_stack = len(self.outer), [], np.ndim(top) > 0
        ups, starts = (part.reshape(-1, self.order) for part in (self.ups, tail_sums(self.ups)))
        if is_stack:
            ups, starts = (part[None].repeat(len(top), 0) for part in (ups, starts))
        returns, are_outer = starts[..., :rows, :], len(self.ups) == 1
        for below in range(count):
            retrying, abandoning = self.blocks.retrying(top - below), self.blocks.abandon_rate * (top - below)
            stays = self._stays(starts, returns, self.blocks.is_open * retrying + abandoning, are_outer=are_outer)
            found.append(stays)
            if is_stack:
                retrying, abandoning = retrying[..., None], abandoning[..., None]
            down = self.succeed(stays) * retrying
            down = down + stays * abandoning if self.blocks.abandon_rate else down
            starts, returns = ups, down
            if not are_outer:
                starts, returns = ups.copy(), down[..., :rows, :]
                starts[..., :-rows, :] += down[..., rows:, :]
        return found, returns

    def _unwound(self, lowest: Vector, stays: list[Matrix]) -> Matrix:
        """The levels in proportion. It uses up `stays`, which runs downwards."""
        top, by_jump = len(stays), self.ups.shape
        factors = {
            level: [(level - below, part) for below, part in enumerate(stays.pop().reshape(by_jump), 1)]
            for level in range(1, top + 1)
        }
        return np.array(unwound(lowest, factors, 0, top, self.arith))

    def _empty(self, returns: Matrix) -> Vector:
        """Level 0 in proportion: the time in each state of a walk that starts in a likely one, and may end there."""
        likely = likely_state(self.blocks)
        if self.banded is None:
            return stationary_near(self.outer + returns, likely, self.arith)
        anchor = self.arith.zeros(self.order)
        anchor[likely] = sum(self.blocks.queue.arrival_rates(self.arith))
        return self._stays(anchor[None], returns, anchor, are_outer=False)[0]

    def from_empty(self, top: int) -> Matrix:
        """The levels up to `top` in proportion. Jobs that would take the orbit beyond it are dropped."""
        stays, returns = self._censored(top, top)
        return self._unwound(self._empty(returns), stays)

    def near(self, levels: Vector, below: Vector, length: int) -> Matrix:
        """Each of `levels` and the next, in proportion, from `length` levels of which so many lie `below` it.

        A stretch starts from an arbitrary law, which the levels after it forget.
        """
        tops, lowest, found = levels - below + length, self.arith.ones(self.order), []
        size = max(_STACKED_ENTRIES // (length * self.ups.size), 1)
        for part in (slice(first, first + size) for first in range(0, len(tops), size)):
            stays = self._censored(tops[part, None], length)[0]
            for index, depth in enumerate(below[part].tolist()):
                found.append(self._unwound(lowest, [level[index] for level in stays[-depth - 1 :]])[-2:])
        return np.array(found)

    def levels(self, top: int) -> Levels:
        vectors = self.from_empty(top)
        return Levels(list(vectors / vectors.sum()), None, self.arith)
