"""Chains whose level moves by bounded jumps: M/G/1 type, GI/M/1 type, or long jumps both ways.

`downs[j]` lowers the level by j + 1 and `ups[k]` raises it by k + 1; both are stacks of matrices, of rates or of
probabilities. The diagonal of `local` is not read. Everything about such a chain follows from its ladder (Wiener-Hopf)
factors: where it first falls below a level, and how long it stays in higher levels before it comes back.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import schur

from sojourn.errors import AccuracyError
from sojourn.numerics import qbd
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number, SingularError, Vector
from sojourn.numerics.contour import quickest_descent
from sojourn.numerics.linalg import largest, row_sums, with_diagonal
from sojourn.numerics.markov import occupancy
from sojourn.numerics.sides import Sides

_SMALL_GROUP = 32  # up to this order, a QBD of grouped levels costs less than a few Newton steps
_LARGEST_RESCUE = 1200
_MAX_NEWTON_STEPS = 100


class Factors(NamedTuple):
    """The ladder factors of a chain that drifts down.

    `falls[j]` is the phase on first falling below a level, if that lands j + 1 lower; with one block down it is G.
    `climbs[k]` is the rate of leaving a level upwards and first coming back to at most k + 1 higher exactly there.
    `visits` is the time in a level before falling below it. `rises` = `climbs` `visits`, so that far from the boundary
    π(n) = Σ π(n - 1 - k) rises[k] (Ramaswami 1988); with one block up it is R.
    `error` bounds the relative change of the blocks for which all this is exact.
    """

    blocks: tuple[Matrix, Matrix, Matrix]
    falls: Matrix
    climbs: Matrix
    visits: Matrix
    rises: Matrix
    iterations: int
    error: float

    def residual(self) -> float:
        """What `falls` leave of their equations, relative to the fastest rate out of a phase."""
        (downs, local, ups), falls = self.blocks, self.falls
        climbs, leaving = fold(ups, falls), downs.sum(axis=(0, 2)) + ups.sum(axis=(0, 2))
        local = with_diagonal(local, leaving)
        within = local + sum(climb @ fall for climb, fall in zip(climbs, falls, strict=False))
        left = downs + within @ falls
        for height, climb in enumerate(climbs[: len(falls) - 1], 1):
            left[:-height] += climb @ falls[height:]
        return float(abs(left).sum(axis=(0, 2)).max() / abs(local).max())

    def moment_error(self, first: Vector, total: Matrix) -> float:
        """The relative error of the first three moments of the levels, given (I - Σ rises)⁻¹ and what it sums."""
        return 2 * qbd.tail_error(first, total, self.error)


def side_by_side(stack: Matrix) -> Matrix:
    """A stack of matrices as one block row."""
    return stack[0] if len(stack) == 1 else stack.transpose(1, 0, 2).reshape(stack.shape[1], -1)


def drift(downs: Matrix, local: Matrix, ups: Matrix, arith: Arith) -> Number:
    """The mean rise of the level per time unit or step. The chain has a steady state if this is negative."""
    rises = np.arange(1, len(ups) + 1) @ ups.sum(axis=2) - np.arange(1, len(downs) + 1) @ downs.sum(axis=2)
    return qbd.mean_drift(downs.sum(axis=0) + local + ups.sum(axis=0), rises, arith)


def is_grouped(longest_down: int, longest_up: int, order: int) -> bool:
    """Whether `factorize` works on a QBD whose levels are groups of as many levels as the longest jump."""
    longest = max(longest_down, longest_up)
    return min(longest_down, longest_up) > 1 or longest * order <= _SMALL_GROUP or 5 * longest**3 <= max(order, 5)


def seconds(longest_down: int, longest_up: int, order: int) -> float:
    """A rough estimate of the time that `factorize` takes."""
    longest = max(longest_down, longest_up)
    if is_grouped(longest_down, longest_up, order):
        return 5e-4 + 4e-9 * float(longest * order) ** 3
    return 1e-3 + 3e-5 * longest + 1e-4 * order + 3e-9 * (longest + order) * float(order) ** 3


def memory(longest_down: int, longest_up: int, order: int) -> float:
    """The bytes that `factorize` needs."""
    longest = float(max(longest_down, longest_up))
    if is_grouped(longest_down, longest_up, order):
        return 200 * (longest * order) ** 2
    return 160 * (longest + 4) * order**2


def factorize(
    downs: Matrix, local: Matrix, ups: Matrix, arith: Arith, sides: Callable[[], Sides] | None = None, tol: float = 0.0
) -> Factors:
    """The factors of a Markov chain whose drift the caller has found to be negative.

    `sides` and `tol` are those of `quickest_descent`, and count only where no jump is longer than one level.
    """
    if arith.rational:
        arith.exp(arith.one)  # refuses
    if len(downs) == len(ups) == 1:
        return _read_off(downs, local, ups, quickest_descent((downs[0], local, ups[0]), sides, arith, tol))
    if not is_grouped(len(downs), len(ups), len(local)):
        try:
            return (_skip_free_down if len(downs) == 1 else _skip_free_up)(downs, local, ups, arith)
        except AccuracyError:
            # Reduction costs more, but no stiffness stops it.
            if max(len(downs), len(ups)) * len(local) > (_LARGEST_RESCUE if arith.native else _LARGEST_RESCUE // 12):
                raise
    down, within, up = _grouped(downs, local, ups, arith)
    return _read_off(downs, local, ups, qbd.first_descent(down, within, up, arith, known_drift=-1))


def fold(blocks: Matrix, falls: Matrix) -> Matrix:
    """Horner's rule: entry k of the result is blocks[k] + Σ result[k + 1 + j] falls[j]."""
    count, _, order = blocks.shape
    if count == 1:
        return blocks
    row, column = side_by_side(blocks).copy(), falls.reshape(-1, order)
    for end in range((count - 1) * order, 0, -order):
        later = row[:, end : end + len(column)]
        row[:, end - order : end] += later @ column[: later.shape[1]]
    return row.reshape(-1, count, order).transpose(1, 0, 2)


def _grouped(downs: Matrix, local: Matrix, ups: Matrix, arith: Arith) -> Matrix:
    """The blocks down, local and up of the QBD."""
    size, order = max(len(downs), len(ups)), len(local)
    by_jump = arith.zeros((4 * size - 1, order, order))
    middle = 2 * size - 1
    by_jump[middle - len(downs) : middle + len(ups) + 1] = np.concatenate([downs[::-1], local[None], ups])
    jumps = np.arange(3 * size).reshape(3, 1, size) - np.arange(size)[:, None] + size - 1
    return by_jump[jumps].transpose(0, 1, 3, 2, 4).reshape(3, size * order, size * order)


def _read_off(downs: Matrix, local: Matrix, ups: Matrix, descent: qbd.Descent) -> Factors:
    """The factors, from the descent of the QBD of grouped levels."""
    order = len(local)
    falls = descent.g[:order].reshape(order, -1, order).transpose(1, 0, 2)[::-1][: len(downs)]
    climbs, visits = fold(ups, falls), descent.visits[:order, :order]
    rises = descent.r[None] if len(descent.g) == order else climbs @ visits
    # G is stochastic, so its row sums show what rounding has left.
    rounding = float(largest(abs(row_sums(descent.g[:order]) - 1)))
    return Factors((downs, local, ups), falls, climbs, visits, rises, descent.iterations, descent.error + rounding)


def _gap(new: Matrix, old: Matrix, arith: Arith) -> float:
    """The largest relative change of an entry, leaving aside those far too small to matter in their row."""
    sums = new.sum(axis=1)
    floor = np.where(sums > 0, sums, sums.max()) * arith.eps ** (2 / 3)
    return float((abs(new - old) / (new + floor[:, None])).max())


def _has_stalled(previous: float, gap: float, arith: Arith) -> bool:
    """Whether only rounding is left. The gap then counts towards the error."""
    return previous <= gap <= 1e6 * arith.eps


def _change(old: Matrix, new: Matrix, sums: Vector | int) -> Matrix:
    """new - old, whose row sums are known. A row's largest entry takes up the rounding, so tiny ones stay clean."""
    change = new - old
    change[np.arange(len(new)), new.argmax(axis=1)] += sums - change.sum(axis=1)
    return change


def _noise(blocks: Matrix, arith: Arith) -> float:
    return (6 + len(blocks) / 4 + math.sqrt(len(blocks) * blocks.shape[1])) * arith.eps


def _newton_step(weights: Matrix, right: Matrix, residual: Matrix, arith: Arith) -> Matrix:
    """The H with H - Σ weights[k] H right^(k + 1) = residual, by columns in the Schur basis of `right`.

    Double precision is enough for a correction: each step then gains as many digits as a double holds.
    """
    triangle, basis = schur(right.astype(float), output="complex")
    count, order, _ = weights.shape
    powers = triangle[None]
    while len(powers) < count:
        powers = np.concatenate([powers, powers[: count - len(powers)] @ powers[-1]])
    stack = weights.astype(float).astype(complex)
    row, flat, eye = side_by_side(stack), stack.reshape(count, -1), np.eye(order)
    columns = (residual.astype(float) @ basis).T.copy()
    try:
        for j in range(order):
            known = columns[j] + row @ (powers[:, :j, j] @ columns[:j]).reshape(-1)
            columns[j] = np.linalg.solve(eye - (powers[:, j, j] @ flat).reshape(order, order), known)
    except np.linalg.LinAlgError:
        raise SingularError from None
    return arith.array((columns.T @ basis.conj().T).real)


def _unsettled() -> AccuracyError:
    return AccuracyError("Newton's iteration did not settle; the chain is too near the edge of stability or too stiff")


def _skip_free_down(downs: Matrix, local: Matrix, ups: Matrix, arith: Arith) -> Factors:
    """A stochastic start has the effect of a shift: the pace depends on how fast the phases mix, not on the load.

    With slow phases it can lead towards the wrong solution. Then the iteration starts again from below.
    """
    down = downs[0]
    guess = arith.ones((len(down), 1)) * (down.sum(axis=0) / down.sum())
    factors = _settled(down, local, ups, guess, 0, arith)
    factors = factors or _settled(down, local, ups, *_from_below(down, local, ups, arith), arith)
    if factors is None:
        raise _unsettled()
    return factors


def _settled(down: Matrix, local: Matrix, ups: Matrix, g: Matrix, spent: int, arith: Arith) -> Factors | None:
    """G ← (-local - Σ ups[k] G^(k + 1))⁻¹ down among stochastic matrices, with Newton's steps where that is slow."""
    order, noise, falling = len(local), _noise(ups, arith), down.sum(axis=1)
    patience = 12 + 40 * order / (len(ups) + 8) if arith.native else 0  # plain steps that cost as much as Newton's
    previous, iterations, newton_steps = math.inf, 0, 0
    while newton_steps < 20 + arith.digits:
        iterations += 1
        climbs = fold(ups, g[None])
        visits = occupancy(local + climbs[0] @ g, falling, arith)
        better = visits @ down
        better /= better.sum(axis=1)[:, None]  # high powers would magnify its rounding
        gap = _gap(better, g, arith)
        if gap <= noise or (newton_steps > 1 and _has_stalled(previous, gap, arith)):
            rises = climbs @ visits
            blocks = down[None], local, ups
            error = gap + noise + len(ups) * arith.eps / 2  # the rounding of G's row sums recurs in every power
            factors = Factors(blocks, better[None], climbs, visits, rises, spent + iterations, error)
            return factors if _contracts(rises, arith) else None
        if newton_steps or (iterations > 4 and gap * min(gap / previous, 1) ** patience > noise):
            weights, shifted = visits @ climbs, g - g.sum(axis=0) / order
            slowest = abs(np.linalg.eigvals(shifted.astype(float))).max()
            if not _contracts(weights.astype(float) * slowest ** np.arange(1, len(ups) + 1)[:, None, None], DOUBLE):
                return None
            step = _newton_step(weights, shifted, _change(g, better, 0), arith)
            better = np.where(better > 0, np.maximum(g + step, better / 16), better)
            better /= better.sum(axis=1)[:, None]
            newton_steps += 1
        g, previous = better, gap
    return None


def _contracts(stack: Matrix, arith: Arith) -> bool:
    """Whether the sum of these matrices, which are not negative, has spectral radius below 1."""
    order = stack.shape[1]
    try:
        return bool(arith.solve(arith.eye(order) - stack.sum(axis=0), arith.ones(order)).min() > 0)
    except SingularError:
        return False


def _from_below(down: Matrix, local: Matrix, ups: Matrix, arith: Arith) -> tuple[Matrix, int]:
    """Newton's iteration from G = 0, which rises to the minimal solution, and its steps until the rows sum to 1."""
    g, missing = arith.zeros(down.shape), arith.ones(len(down))
    for steps in range(1, _MAX_NEWTON_STEPS):
        climbs = fold(ups, g[None])
        visits = occupancy(local + climbs[0] @ g, down.sum(axis=1) + climbs.sum(axis=0) @ missing, arith)
        better = visits @ down
        weights = visits @ climbs
        step = _newton_step(weights, g, _change(g, better, missing - weights.sum(axis=0) @ missing), arith)
        g, previous = np.where(better > 0, np.maximum(g + step, better / 16), better), missing.max()
        missing = np.maximum(1 - g.sum(axis=1), arith.zero)
        if missing.max() <= 64 * arith.eps or previous <= missing.max() < 1e-4:
            return g / g.sum(axis=1)[:, None], steps
    raise _unsettled()


def _skip_free_up(downs: Matrix, local: Matrix, ups: Matrix, arith: Arith) -> Factors:
    """Newton's iteration from R = 0, which rises to the minimal solution of up + R local + Σ R^(j + 2) downs[j] = 0.

    The row sums of the residual are (I - R) times the net flow across a level. Computed in that form,
    they keep R accurate however close its largest eigenvalue is to 1.
    """
    up, noise = ups[0], _noise(downs, arith)
    rising, transposed = up.sum(axis=1), downs.transpose(0, 2, 1)
    local = with_diagonal(local, rising + downs.sum(axis=(0, 2)))
    r, previous = arith.zeros(up.shape), math.inf
    for iterations in range(1, _MAX_NEWTON_STEPS):
        drops = fold(transposed, r.T[None]).transpose(0, 2, 1)
        within, falling = local + r @ drops[0], drops.sum(axis=(0, 2))
        visits = occupancy(within, falling, arith)
        better = up @ visits
        gap = _gap(better, r, arith) if up.any() else 0.0
        if gap <= noise or _has_stalled(previous, gap, arith):
            falls, error = visits @ drops, gap + noise
            # `falling` magnifies the error of R by the mean length of a fall. The plain diagonal may do better.
            leaving, length = -local.diagonal(), float((np.arange(1, len(downs) + 1) @ falls.sum(axis=2)).min())
            if length > 4 and (4 * leaving <= length * falling).all():
                visits = occupancy(within, -within.sum(axis=1), arith)
                error = error / length + (4 + 2 * float((leaving / falling).max())) * arith.eps
            return Factors((downs, local, ups), falls, ups, visits, ups @ visits, iterations, error)
        flow = rising - r @ falling
        residual, times = with_diagonal(up + r @ within, r @ flow - flow), arith.inv(-within)
        step = _newton_step((drops @ times).transpose(0, 2, 1), r.T, (residual @ times).T, arith).T
        r, previous = np.where(better > 0, np.maximum(r + step, arith.zero), better), gap
    raise _unsettled()
