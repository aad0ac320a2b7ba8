"""The levels of an orbit that never become alike, censored from a cut at the top.

Only the states that a batch can overflow feed the orbit, so the factor of a level has just their rows. The other,
inner states form a banded system, in which only the diagonal depends on the level.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from sojourn.model.orbit_blocks import OrbitBlocks
from sojourn.model.orbit_drift import likely_state
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.entries import Entries
from sojourn.numerics.levels import Levels, stationary_near, unwound
from sojourn.numerics.markov import occupancy
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.sparse_elimination import Elimination
from sojourn.numerics.stacks import occupancies
from sojourn_retrial.sizes import DENSE_STATES

_SPARSE_STATES = 200
_STACKED_STATES = 30  # up to here, calls cost more than arithmetic


class _Banded:
    """The time spent in the states of a banded chain, for many different exit rates."""

    def __init__(self, moves: Entries, order: int, arith: Arith) -> None:
        kept, nowhere = moves.rows != moves.columns, arith.zeros(order)
        sources, targets, rates = (part[kept] for part in moves)
        self.chain = SparseChain(nowhere, arith.zero, sources, targets, rates, nowhere, arith)
        self.up, self.down = self.chain.band()
        self.band = self.chain.packed(self.up, self.down) if arith.native else None

    def times(self, starts: Matrix, exits: Vector) -> Matrix:
        """`starts` times the occupancy. LAPACK's answer is kept where it sends every start out again to rounding."""
        if self.band is not None:
            band = self.band.copy(order="F")
            band[self.up + self.down] += exits
            *_, times, info = lapack.dgbsv(self.up, self.down, band, starts.T, overwrite_ab=True)
            entering = starts.sum(axis=1)
            if not info and (abs(exits @ times - entering) <= (64 + len(exits)) * DOUBLE.eps * entering).all():
                return times.T
        return Elimination(self.chain._replace(exits=exits)).stays(starts)


class Orbit:
    """The first `inner` states of a level cannot lead up. `outer` holds the moves of the others within the level."""

    def __init__(self, blocks: OrbitBlocks) -> None:
        self.blocks, self.arith, self.order = blocks, blocks.arith, len(blocks.states)
        (local, *ups), states, arith = blocks.fixed_entries, blocks.states, blocks.arith
        self.inner = blocks.part(max(blocks.queue.room + 1 - blocks.max_up, 0)).start * (self.order > DENSE_STATES)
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
        return lambda rows: (transposed @ rows.T).T

    def _stays(self, starts: Matrix, returns: Matrix, exits: Vector, *, are_outer: bool) -> Matrix:
        """The time in a level from `starts`, if the outer states come back from above at the rates `returns`."""
        inner, outer = self.inner, self.outer + returns
        if self.banded is None:
            return starts.dot(occupancy(outer, exits, self.arith))
        inwards = outer[:, :inner] if are_outer else np.concatenate([outer[:, :inner], starts[:, :inner]])
        spent = self.banded.times(inwards, exits[:inner] + self.leaving_inner)
        back, count = spent @ self.outwards, len(outer)
        times = occupancy(outer[:, inner:] + back[:count], exits[inner:] + spent[:count] @ exits[:inner], self.arith)
        if are_outer:
            outside = starts[:, inner:] @ times
            return np.concatenate([outside @ spent, outside], axis=1)
        outside = (starts[:, inner:] + back[count:]) @ times
        return np.concatenate([outside @ spent[:count] + spent[count:], outside], axis=1)

    def _censored(self, top: Any, count: int) -> tuple[list[Matrix], Matrix]:
        """For `count` levels from `top` down, the time spent in each from the levels below it; and the last returns.

        `starts[k]` holds the rates into a level from k + 1 levels below. A column of tops gives stacks.
        """
        is_stack, found = np.ndim(top) > 0, []
        ups = np.repeat(self.ups[:, None], len(top), axis=1) if is_stack else self.ups
        starts = tail_sums(ups)
        returns = starts[0]
        for below in range(count):
            retrying, abandoning = self.blocks.retrying(top - below), self.blocks.abandon_rate * (top - below)
            exits = self.blocks.is_open * retrying + abandoning
            if is_stack:
                stays = starts @ occupancies(self.outer + returns, exits[:, 0], self.arith)
            else:
                stays = self._stays(starts.reshape(-1, self.order), returns, exits, are_outer=len(ups) == 1)
            down = self.succeed(stays) * retrying
            down = (down + stays * abandoning if self.blocks.abandon_rate else down).reshape(starts.shape)
            found.append(stays.reshape(starts.shape))
            starts, returns = ups if len(ups) == 1 else np.concatenate([ups[:-1] + down[1:], ups[-1:]]), down[0]
        return found, returns

    def _unwound(self, lowest: Vector, stays: list[Matrix]) -> Matrix:
        """The levels in proportion. It uses up `stays`, which runs downwards."""
        top = len(stays)
        factors = {
            level: [(level - below, part) for below, part in enumerate(stays.pop(), 1)] for level in range(1, top + 1)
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
        tops, lowest = levels - below + length, self.arith.ones(self.order)
        if self.order <= _STACKED_STATES:
            stretches: Iterable[Any] = np.moveaxis(np.array(self._censored(tops[:, None, None], length)[0]), 2, 0)
        else:
            stretches = (self._censored(top, length)[0] for top in tops.tolist())
        pairs = zip(stretches, below.tolist(), strict=True)
        return np.array([self._unwound(lowest, list(stays[-depth - 1 :]))[-2:] for stays, depth in pairs])

    def levels(self, top: int) -> Levels:
        vectors = self.from_empty(top)
        return Levels(list(vectors / vectors.sum()), None, self.arith)
