"""Quasi-birth-and-death chains: G, R and the stationary levels, by cyclic reduction.

The blocks `down`, `local` and `up` hold rates or probabilities. Every row of a chain sums to 0 (or 1), so the
diagonal of `local` is rebuilt and never read, and one routine serves continuous and discrete time.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, SingularError, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import is_markovian, largest, least, row_sums, with_diagonal
from sojourn.numerics.markov import occupancy, occupancy_times, reachable, recurrent_state, stationary
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.products import is_sparse, product, product_at

_SPARE_DOUBLINGS = 80

Blocks: TypeAlias = tuple[Matrix, Matrix, Matrix]


class Descent:
    """The minimal G with down + local G + up G² = 0, and what follows from it.

    `visits` is (-local - up G)⁻¹: the time (or steps) spent in a level before the first fall below it.
    `error` bounds the relative error of `visits`, `g` and `r`: entry by entry for a Markov chain, else in norm.
    `drift` is the mean rise per time unit, or None for a killed chain.
    """

    def __init__(
        self,
        blocks: Blocks,
        visits: Matrix,
        arith: Arith,
        *,
        iterations: int,
        error: float,
        drift: Number | None,
        killing: Vector | None = None,
        has_diagonal: bool = False,
    ) -> None:
        self.down, self._local, self.up = blocks
        self._killing, self._has_diagonal = killing, has_diagonal
        self.visits, self.arith = visits, arith
        self.iterations, self.error, self.drift = iterations, error, drift

    @lazy
    def local(self) -> Matrix:
        """With the diagonal of a generator."""
        return self._local if self._has_diagonal else _rebuilt((self.down, self._local, self.up), self._killing)[1]

    @lazy
    def g(self) -> Matrix:
        """The phase at the first fall by one level."""
        return product(self.visits, self.down) if self.visits.ndim == 2 else self.visits @ self.down

    @lazy
    def r(self) -> Matrix:
        """The minimal R with up + R local + R² down = 0."""
        return product(self.up, self.visits) if self.visits.ndim == 2 else self.up @ self.visits

    @lazy
    def residual(self) -> float:
        """What G leaves of its equation, relative to `local`."""
        return _size(self.down + (self.local + self.up @ self.g) @ self.g) / _size(self.local)


def _size(a: Matrix) -> float:
    """The largest absolute row sum, over a stack of matrices too."""
    return float(abs(a).sum(axis=-1).max(initial=0))


def closed_classes(generator: Matrix) -> list[Vector]:
    """A mask for each closed class of a Markov chain."""
    links, left, classes = generator > 0, np.ones(len(generator), dtype=bool), []
    while left.any():
        states = np.flatnonzero(left)
        start = np.arange(len(left)) == states[recurrent_state(generator[np.ix_(states, states)])]
        classes.append(reachable(links, start))
        left &= ~reachable(links.T, start)
    return classes


def limit_laws(generator: Matrix, start: Vector, arith: Arith) -> list[tuple[Number, Vector]]:
    """For each closed class, the probability of ending there from `start`, and its stationary vector."""
    classes, laws = closed_classes(generator), []
    passing = ~np.any(classes, axis=0)
    if passing.any():
        leaving = generator[passing] * ~passing
        start = start + start[passing] @ occupancy(generator[passing][:, passing], leaving.sum(axis=1), arith) @ leaving
    for kept in classes:
        law = arith.zeros(len(generator))
        law[kept] = stationary(generator[np.ix_(kept, kept)], arith)
        laws.append((start[kept].sum(), law))
    return laws


def mean_drift(phases: Matrix, rises: Vector, arith: Arith) -> Number:
    """The mean of `rises` under the chain `phases`; the largest mean, if it has several closed classes."""
    try:
        return stationary(phases, arith) @ rises
    except SingularError:
        if not is_markovian(phases):
            raise
        return max(stationary(phases[np.ix_(kept, kept)], arith) @ rises[kept] for kept in closed_classes(phases))


def drift(down: Matrix, local: Matrix, up: Matrix, arith: Arith) -> Number:
    """The mean rise of the level per time unit or step. The chain has a steady state if this is negative."""
    return mean_drift(down + local + up, row_sums(up) - row_sums(down), arith)


def first_descent(
    down: Matrix, local: Matrix, up: Matrix, arith: Arith, *, killing: Vector | None = None, known_drift: Number = None
) -> Descent:
    """G and R of a QBD, recurrent or transient, with Markov or signed (ME, RAP) blocks, to the working precision.

    `killing` holds real rates at which the chain ends in each phase. Pass `known_drift` to spare computing it.
    A Markov chain is reduced without subtraction, so G keeps its zeros and its tiny entries their digits.
    Signed blocks have their unit root shifted away first (He, Meini and Rhee 2001).
    """
    blocks, ending = (down, local, up), killing if killing is not None and np.count_nonzero(killing) else None
    rise = None if ending is not None else drift(*blocks, arith) if known_drift is None else known_drift
    if least(down) >= 0 and least(up) >= 0 and (ending is None or least(ending) >= 0) and is_markovian(local):
        visits, iterations = _reduce_chain(blocks, ending, rise is not None and rise <= 0, arith)
        error = (6 + iterations / 2 + len(local) ** 0.5 / 2) * arith.eps
        return Descent(blocks, visits, arith, iterations=iterations, error=error, drift=rise, killing=ending)
    return _signed(_rebuilt(blocks, ending), rise, arith)


def seconds(order: int) -> float:
    """A rough estimate of the time that `first_descent` takes."""
    return 3e-4 + 3e-8 * float(order) ** 2 + 2.5e-9 * float(order) ** 3


def _rebuilt(blocks: Blocks, killing: Vector | None) -> Blocks:
    down, local, up = blocks
    leaving = row_sums(down + up)
    return down, with_diagonal(local, leaving if killing is None else leaving + killing), up


def killed_descent(down: Matrix, local: Matrix, up: Matrix, arith: Arith) -> Descent:
    """G and R for Laplace transforms, where `local` is read as it is: a generator's block minus s I, with Re s > 0.

    The blocks may be complex, and any may be a stack with one matrix for each s. In discrete time pass P - I.
    """
    return _signed((down, local, up), None, arith)


def _doublings(arith: Arith) -> Iterator[int]:
    if arith.rational:
        arith.exp(arith.one)  # refuses
    yield from range(1, _SPARE_DOUBLINGS + 6 * arith.digits)
    raise AccuracyError("cyclic reduction did not settle; the chain is at or too near the edge of stability")


def _reduce_chain(blocks: Blocks, ending: Vector | None, returns: bool, arith: Arith) -> tuple[Matrix, int]:
    """Each pass watches every other level. `floor` is the chain's lowest level, which only gains paths from above.

    Once all long falls end in one law of phases, the paths still missing end in it too. That closes the sum
    after as few passes as a shift would need, however heavy the load.
    """
    down, local, up = blocks
    falling, rising = row_sums(down), row_sums(up)
    floor, floor_ending = local, falling if ending is None else falling + ending
    negligible, sparse, multiply = rising * arith.eps**1.5, True, product_at(len(local))
    for iterations in _doublings(arith):
        exits = falling + rising if ending is None else falling + rising + ending
        sparse = sparse and (is_sparse(down) or is_sparse(up))
        times = partial(product, occupancy(local, exits, arith)) if sparse else occupancy_times(local, exits, arith)
        fall = times(down)
        back, farther = multiply(up, fall), multiply(down, fall)
        floor, falling, rising = floor + back, row_sums(farther), up.dot(times(rising))
        if ending is not None:
            ends = times(ending)
            floor_ending, ending = floor_ending + up @ ends, ending + (down + up) @ ends
        missing = rising if returns else rising * largest(row_sums(fall))
        if missing[0] <= negligible[0] and largest(missing - negligible) <= 0:
            return occupancy(floor, floor_ending if returns else floor_ending + rising, arith), iterations
        if returns and iterations > 1 and (rest := _returning(floor, farther, falling, rising, arith)) is not None:
            return occupancy(floor + rest, floor_ending, arith), iterations
        rise = times(up)
        back += local
        back += multiply(down, rise)
        down, local, up = farther, back, multiply(up, rise)
        rising = row_sums(up)  # the sum carried along would drift from the matrix, and each pass would add that again
    raise AssertionError


def _returning(floor: Matrix, down: Matrix, falling: Vector, rising: Vector, arith: Arith) -> Matrix | None:
    """The paths that `floor` still lacks, if they are known to rounding in every entry.

    They leave at the rates `rising` and come back by a row of `down`, so each column lies between its extremes there.
    """
    noise = (16 + 2 * len(floor) ** 0.5) * arith.eps
    if (first := falling.item(0)) > 0 and (last := falling.item(-1)) > 0:  # one column usually settles it
        column = int(down[0].argmax())
        one, other, row = down.item(0, column) / first, down.item(-1, column) / last, column - 1
        if rising.item(row) * (abs(one - other) - 2 * noise * one) > noise / 4 * abs(floor.item(row, column)):
            return None
    if not least(falling) > 0:
        down, falling = down[falling > 0], falling[falling > 0]
    if not len(falling):
        return None
    laws = down / falling[:, None]
    low, high, rises = np.minimum.reduce(laws), np.maximum.reduce(laws), rising[:, None]
    doubt = rises * (high - low * (1 + 2 * noise))
    return rises * laws[falling.argmax()] if largest(doubt - noise / 4 * abs(floor)) <= 0 else None


def _signed(blocks: Blocks, rise: Number | None, arith: Arith) -> Descent:
    down, local, up = blocks
    order = local.shape[-1]
    if rise is not None and rise <= 0:
        # G e = e, so G - e u solves the same kind of equation, without the root 1.
        down, local = down - down.sum(axis=1)[:, None] / order, local + up.sum(axis=1)[:, None] / order
    elif rise is not None:
        phase = stationary(down + local + up, arith)
        local, up = local + phase @ down, up - phase @ up
    floor, iterations, growth = _reduce(down, local, up, arith)
    if rise is not None and rise > 0:
        floor = blocks[1] + blocks[2] @ arith.solve(-floor, down)
    visits = arith.inv(-floor)
    conditioning = max(growth, _size(abs(visits) @ abs(blocks[1]).sum(axis=-1)[..., None]))
    error = (4 + 2**iterations / 4) * conditioning * arith.eps
    return Descent(blocks, visits, arith, iterations=iterations, error=error, drift=rise, has_diagonal=True)


def _reduce(down: Matrix, local: Matrix, up: Matrix, arith: Arith) -> tuple[Matrix, int, float]:
    """local + up G, the passes that it took, and the largest growth of a block on the way."""
    down, local, up = np.broadcast_arrays(down, local, up)
    order, floor, growth = local.shape[-1], local, 1.0
    for iterations in _doublings(arith):
        steps = arith.solve(-local, np.concatenate([down, up], axis=-1))
        fall, rise = (abs(part).sum(axis=-1).max(axis=-1) for part in (steps[..., :order], steps[..., order:]))
        missing = float(np.max(fall * rise))
        if not missing < 1e200:
            raise AccuracyError("cyclic reduction broke down on these blocks")
        growth = max(growth, missing)
        pairs = np.concatenate([down, up], axis=-2) @ steps
        floor = floor + pairs[..., order:, :order]
        if missing <= arith.eps:
            return floor, iterations, growth
        local = local + pairs[..., order:, :order] + pairs[..., :order, order:]
        down, up = pairs[..., :order, :order], pairs[..., order:, order:]
    raise AssertionError


class Levels(NamedTuple):
    """A stationary QBD: `boundary` is level 0 by phase, and level 1 + k is `first` Rᵏ.

    `total` is (I - R)⁻¹, and `error` bounds the relative error of the probabilities and the first moments.
    """

    boundary: Vector
    first: Vector
    r: Matrix
    total: Matrix
    error: float

    def count(self, arith: Arith) -> MatrixGeometricCount:  # type: ignore[override]
        """The law of the level."""
        return MatrixGeometricCount(self.boundary.sum(keepdims=True), self.first, self.r, arith, total=self.total)


def stationary_levels(descent: Descent, local: Matrix, up: Matrix, down: Matrix) -> Levels:
    """The steady state, given the moves within level 0, from it to level 1 and back. Level 0 has phases of its own.

    Level 1 has the repeating `local` and `up`. The caller has seen that the drift is negative.
    """
    arith, visits = descent.arith, descent.visits
    falling = down.sum(axis=1)
    if (abs(falling - descent.down.sum(axis=1)) > 8 * arith.eps * abs(falling)).any():
        visits = arith.inv(-with_diagonal(descent.local + descent.up @ descent.g, falling))
    entering = up @ visits
    boundary = stationary(local + entering @ down, arith)
    first = boundary @ entering
    total = arith.inv(arith.eye(len(first)) - descent.r)
    mass = 1 + (first @ total).sum()
    return Levels(boundary / mass, first / mass, descent.r, total, tail_error(first, total, descent.error))


def tail_error(first: Vector, total: Matrix, error: float) -> float:
    """The relative error in the first moments of `first` Rᵏ that a relative `error` in R causes.

    Level k has k factors R, so the error grows with the levels that carry the moments. `total` is (I - R)⁻¹.
    """
    sizes = abs(total)
    weights = abs(first).dot(sizes).dot(sizes)
    if not (scale := largest(weights)):
        return error
    weights = (weights / scale).dot(sizes)
    return error * (2 + 2 * float(sum(weights.dot(sizes).tolist()) / sum(weights.tolist())))
