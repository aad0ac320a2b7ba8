"""The levels of an orbit that never become alike, censored from a cut at the top.

Only the states that a batch can overflow feed the orbit, so the factor of a level has just their rows. The other,
inner states form a banded system, in which only the diagonal depends on the level.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from sojourn.model.blocks import OrbitBlocks
from sojourn.model.orbit_drift import likely_state
from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.levels import Factors, Levels, stationary_near, unwound
from sojourn.numerics.linalg import occupancy, off_diagonal
from sojourn_retrial.sizes import DENSE_STATES

_SPARSE_STATES = 200


class _Banded:
    """The time spent in the states of a banded chain, for many different exit rates."""

    def __init__(self, rates: Matrix, arith: Arith) -> None:
        self.rates, self.arith = off_diagonal(rates), arith
        sources, targets = np.nonzero(self.rates)
        self.lower, self.upper = int((targets - sources).max(initial=0)), int((sources - targets).max(initial=0))
        self.diagonal = self.lower + self.upper
        self.band = np.zeros((self.diagonal + self.lower + 1, len(rates)), order="F")
        self.band[self.diagonal + targets - sources, sources] = -self.rates[sources, targets]
        self.band[self.diagonal] = self.rates.sum(axis=1)

    def times(self, starts: Matrix, exits: Vector) -> Matrix:
        """`starts` times the occupancy. LAPACK's answer is kept where it sends every start out again to rounding."""
        if self.arith.native:
            band = self.band.copy(order="F")
            band[self.diagonal] += exits
            *_, times, info = lapack.dgbsv(self.lower, self.upper, band, starts.T, overwrite_ab=True)
            entering = starts.sum(axis=1)
            if not info and (abs(exits @ times - entering) <= (64 + len(exits)) * self.arith.eps * entering).all():
                return times.T
        return starts @ occupancy(self.rates, exits, self.arith)


class Orbit:
    """The first `inner` states of a level cannot lead up."""

    def __init__(self, blocks: OrbitBlocks) -> None:
        self.blocks, self.arith, self.local = blocks, blocks.arith, blocks.fixed[0]
        order = len(self.local)
        inner = self.inner = int(blocks.offsets[max(blocks.queue.room + 1 - blocks.max_up, 0)]) * (order > DENSE_STATES)
        self.ups = np.array([blocks.fixed[jump][inner:] for jump in range(1, blocks.max_up + 1)])
        self.is_open = blocks.successes.sum(axis=1)
        self.banded = _Banded(self.local[:inner, :inner], self.arith) if inner else None
        self.outwards = np.ascontiguousarray(self.local[:inner, inner:])
        self.leaving_inner = self.outwards.sum(axis=1)
        self.succeed = self._times_successes()

    def _times_successes(self) -> Callable[[Matrix], Matrix]:
        successes = self.blocks.successes
        if not self.arith.native or len(successes) <= _SPARSE_STATES:
            return lambda rows: rows @ successes
        from scipy.sparse import csr_array

        transposed = csr_array(successes.T)
        return lambda rows: (transposed @ rows.T).T

    def _stays(self, starts: Matrix, returns: Matrix, exits: Vector) -> Matrix:
        """The time in a level from `starts`, if the outer states come back from above at the rates `returns`."""
        inner, outer = self.inner, self.local[self.inner :] + returns
        if self.banded is None:
            return starts @ occupancy(outer, exits, self.arith)
        inwards = np.concatenate([outer[:, :inner], starts[:, :inner]]) if len(self.ups) > 1 else outer[:, :inner]
        spent = self.banded.times(inwards, exits[:inner] + self.leaving_inner)
        back, count = spent @ self.outwards, len(outer)
        times = occupancy(outer[:, inner:] + back[:count], exits[inner:] + spent[:count] @ exits[:inner], self.arith)
        if len(self.ups) == 1:
            outside = starts[:, inner:] @ times
            return np.concatenate([outside @ spent, outside], axis=1)
        outside = (starts[:, inner:] + back[count:]) @ times
        return np.concatenate([outside @ spent[:count] + spent[count:], outside], axis=1)

    def step(self, level: int, starts: Matrix, returns: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """Censors one level. `starts[k]` holds the rates into it from k + 1 levels below.

        It gives the time spent there by each of `starts`, then the `starts` and `returns` of the level below.
        """
        retrying, abandoning = self.blocks.retrying(level), self.blocks.abandon_rate * level
        stays = self._stays(starts.reshape(-1, len(self.local)), returns, self.is_open * retrying + abandoning)
        down = self.succeed(stays) * retrying
        down = (down + stays * abandoning if abandoning else down).reshape(starts.shape)
        lower = self.ups if len(down) == 1 else np.concatenate([self.ups[:-1] + down[1:], self.ups[-1:]])
        return stays.reshape(starts.shape), lower, down[0]

    def stretch(self, bottom: int, top: int) -> Matrix:
        """The levels from `bottom` to `top` in proportion. Jobs that would take the orbit beyond `top` are dropped.

        A `bottom` above 0 starts from an arbitrary law, which the levels after it forget.
        """
        starts, factors = tail_sums(self.ups), Factors()
        returns = starts[0]
        for level in range(top, bottom, -1):
            stays, starts, returns = self.step(level, starts, returns)
            factors[level] = [(level - 1 - below, stays[below]) for below in range(len(stays))]
        if bottom:
            lowest = self.arith.ones(len(self.local))
        else:
            empty = self.local.copy()
            empty[self.inner :] += returns
            lowest = stationary_near(empty, likely_state(self.blocks), self.arith)
        return np.array(unwound(lowest, factors, bottom, top, self.arith))

    def levels(self, top: int) -> Levels:
        vectors = self.stretch(0, top)
        return Levels(list(vectors / vectors.sum()), None, self.arith)
