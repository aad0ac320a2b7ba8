"""Counts whose probabilities follow a matrix recurrence, as the levels of an M/G/1-type chain do."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import largest, least
from sojourn.numerics.markov import geometric_sum, occupancy
from sojourn.numerics.matrix_geometric import GeometricTail
from sojourn.numerics.powers import Ladder
from sojourn.numerics.skip_free import side_by_side

_LONGEST_SUM = 2**17
_SETTLING_STEPS = 32
_TINY_ORDER = 16  # a product of such matrices costs no more than its call


class Recurrence:
    """π(n) = Σ π(n - 1 - k) rises[k], as powers of a companion matrix C that is never formed.

    A state is a flat row of as many blocks as there are `rises`: what earlier levels add to this level and the next.
    Its first block is therefore π(n). A power of C is kept as its last block row, from which the others follow,
    so that doubling it takes time in the square of the longest jump and not in the cube. Nothing is subtracted.
    """

    def __init__(self, rises: Matrix, arith: Arith, total: Callable[[], Matrix] | None = None) -> None:
        self.rises, self.arith, self._total = rises, arith, total
        self.length, self.order = rises.shape[:2]
        self.row = side_by_side(rises)
        self.size = self.length * self.order
        self.is_tiny = self.length == 1 and self.order <= _TINY_ORDER and arith.native
        # Up to 2^near_bits, a table of all the powers costs less than leaps.
        self.near_bits = 10 if self.is_tiny else (self.size // 4 + 4 * self.length + 32).bit_length()
        self._rungs: list[Matrix] = []

    @lazy
    def rise(self) -> Matrix:
        """Σ rises."""
        return self.row if self.length == 1 else self.rises.sum(axis=0)

    @lazy
    def total(self) -> Matrix:
        """(I - Σ rises)⁻¹, by the function given if there is a way without subtraction."""
        return self._total() if self._total else geometric_sum(self.rise, self.arith)

    def step(self, states: Matrix) -> Matrix:
        """`states` C."""
        moved = states[..., : self.order] @ self.row
        moved[..., : -self.order] += states[..., self.order :]
        return moved

    def back(self, column: Vector) -> Vector:
        """C `column`."""
        return np.concatenate([self.row.dot(column), column[: -self.order]])

    def summed(self, column: Vector) -> Vector:
        """(I - C)⁻¹ `column`."""
        sums = column.reshape(self.length, self.order).copy()
        sums[0] *= 0
        sums = sums.cumsum(axis=0)
        return (sums + self.total @ (column[: self.order] + self.row @ sums.reshape(-1))).reshape(-1)

    def blocks(self, state: Vector, count: int) -> Matrix:
        """The first block of `state` Cᵏ for each k below `count`."""
        sums = np.concatenate([state, self.arith.zeros(count * self.order)])
        for end in range(self.order, count * self.order, self.order):
            sums[end : end + self.size] += sums[end - self.order : end].dot(self.row)
        return sums[: count * self.order].reshape(count, self.order)

    def leap(self, states: Matrix, rung: Matrix) -> Matrix:
        """`states` times the power of C whose last block row is `rung`."""
        if self.length == 1:
            return states @ rung
        order, size = self.order, self.size
        sums, both = self.arith.zeros((len(states), 2 * size)), np.concatenate([self.row, rung])
        for start in range(0, size, order):
            block = slice(start, start + order)
            sums[:, block.stop : block.stop + size] += np.concatenate([sums[:, block], states[:, block]], axis=1) @ both
        return sums[:, size:]

    def rung(self, height: int) -> Matrix:
        """The last block row of C to the power 2^height."""
        if not self._rungs:
            last = self.arith.zeros((self.order, self.size))
            last[:, -self.order :] = self.arith.eye(self.order)
            self._rungs.append(self.row if self.length == 1 else self.step(last))
        while len(self._rungs) <= height:
            self._rungs.append(self.leap(self._rungs[-1], self._rungs[-1]))
        return self._rungs[height]

    def states(self, state: Vector, steps: Vector, low_bits: int = 0) -> Matrix:
        """`state` times C to each power `steps` << `low_bits`. Powers that begin with the same bits share that work."""
        prefixes, rows = np.zeros(1, dtype=np.int64), state[None]
        if (most := int(steps.max())) < self.order // 4:  # a few leaps of one row cost less than the higher rungs
            for _ in range(most):
                rows = np.concatenate([rows, self.leap(rows[-1:], self.rung(low_bits))])
            return rows[steps]
        for bit in range(most.bit_length() - 1, -1, -1):
            longer = np.unique(steps >> bit)
            rows, odd = rows[np.searchsorted(prefixes, longer >> 1)], longer % 2 == 1
            if odd.any():
                rows[odd] = self.leap(rows[odd], self.rung(bit + low_bits))
            prefixes = longer
        return rows[np.searchsorted(prefixes, steps)]

    @lazy
    def decay(self) -> Number:
        """The spectral radius of C: the limit of P(n + 1) / P(n). It is read off the growth of ever higher powers."""
        arith, power = self.arith, self.rung(0)
        logarithm, previous, weight = arith.zero, arith.inf, arith.one
        for height in range(8 * arith.digits + 100):
            scale = power.max()
            if scale == 0:
                return arith.zero
            term = arith.log(scale) * weight
            logarithm += term
            if height > self.near_bits and abs(logarithm + term - previous) <= 4 * arith.eps * (1 - previous):
                return arith.exp(logarithm + term)
            previous, weight = logarithm + term, weight / 2
            power = self.leap(power / scale, power / scale)
        raise AccuracyError("the decay rate did not settle")


class _Columns:
    """C^k `column` for the first values of k: sliding windows on one sequence of blocks, which grows leftwards."""

    def __init__(self, recurrence: Recurrence, column: Vector) -> None:
        self.recurrence, self.column, self._sequence = recurrence, column, column
        self._ladder = Ladder(recurrence.row.T) if recurrence.is_tiny else None

    def first(self, count: int) -> Matrix:
        if self._ladder is not None:
            return self._ladder.table(self.column, 0, (count - 1).bit_length())[:count]
        order, size, row = self.recurrence.order, self.recurrence.size, self.recurrence.row
        missing = (count - 1) * order + size - len(self._sequence)
        if missing > 0:
            sequence = np.concatenate([self.recurrence.arith.zeros(missing), self._sequence])
            for start in range(missing, 0, -order):
                sequence[start - order : start] = row.dot(sequence[start : start + size])
            self._sequence = sequence
        width, start = self._sequence.itemsize, len(self._sequence) - size
        return as_strided(self._sequence[start:], (count, size), (-order * width, width), writeable=False)

    def settled(self, spread: float) -> tuple[int, float] | None:
        """A near k from which each step multiplies the column by one ratio, to this relative `spread`, and that ratio.

        C is not negative, so the least and the largest ratio of two columns' entries bound those of all later steps.
        """
        for count in range(_SETTLING_STEPS, 2 + (1 << self.recurrence.near_bits), _SETTLING_STEPS):
            before, after = self.first(count)[-2:]
            used = (before != 0) | (after != 0)
            if used.any() and least(before[used]) > 1e-250:
                ratios = after[used] / before[used]
                if np.ptp(ratios) <= spread * least(ratios):
                    return count - 1, float(np.median(ratios))
        return None


class RecurrentCount(GeometricTail):
    """P(X = n) is head[n] for n < len(head), and P(X = len(head) + k) = first Cᵏ closing.

    `closing` defaults to the sum over the first block. Moments need no truncation, and level n costs log n steps.
    It raises `AccuracyError` at points so far out that rounding would exceed 100 `tol`.
    """

    def __init__(
        self, head: Vector, first: Vector, recurrence: Recurrence, tol: float, closing: Vector | None = None
    ) -> None:
        self.head, self.first, self.recurrence, self.arith, self.tol = head, first, recurrence, recurrence.arith, tol
        if closing is None:
            closing = self.arith.zeros(recurrence.size)
            closing[: recurrence.order] = self.arith.one
        self.closing = closing
        self._columns: list[Vector] = []

    def excess(self, threshold: int) -> "RecurrentCount":
        """max(X - threshold, 0): the jobs waiting behind `threshold` servers."""
        head, state = list(self.head), self.first
        while len(head) <= threshold:
            head.append(state @ self.closing)
            state = self.recurrence.step(state)
        head[: threshold + 1] = [sum(head[: threshold + 1])]
        return RecurrentCount(np.array(head), state, self.recurrence, self.tol, self.closing)

    def _advanced(self, column: Vector) -> Vector:
        return self.recurrence.back(column)

    def _summed(self, column: Vector) -> Vector:
        return self.recurrence.summed(column)

    @lazy
    def _masses(self) -> _Columns:
        return _Columns(self.recurrence, self.closing)

    @lazy
    def _tails(self) -> _Columns:
        return _Columns(self.recurrence, self.recurrence.back(self._power_sum(0)))

    @lazy
    def _head_tails(self) -> Vector:
        return tail_sums(np.append(self.head, self.first @ self._power_sum(0)))[1:]

    def _read(self, head: Vector, n: Vector, columns: _Columns) -> Vector:
        bits, count = self.recurrence.near_bits, int(largest(n)) + 1 - len(head) if len(n) else 0
        if count <= 1 << bits:
            return (np.concatenate([head, columns.first(count) @ self.first]) if count > 0 else head)[n]
        values, inside = self.arith.zeros(len(n)), n < len(head)
        values[inside] = head[n[inside]]
        steps = n[~inside] - len(head)
        is_large = self.arith.native and not self.recurrence.is_tiny
        if is_large and (settled := columns.settled(self.tol / 10 / count)):
            last, ratio = settled
            near = np.minimum(steps, last)
            values[~inside] = (columns.first(last + 1) @ self.first)[near] * ratio ** (steps - near)
        else:
            values[~inside] = self._by_leaps(steps, columns)
        self._check_reach(n[values != 0])
        return values

    def _by_leaps(self, steps: Vector, columns: _Columns) -> Vector:
        bits = self.recurrence.near_bits
        far, near = np.divmod(steps, 1 << bits)
        table = columns.first(int(near.max()) + 1)
        if far.max() < min(len(far), self.recurrence.order):
            return (self.recurrence.states(self.first, np.arange(far.max() + 1), bits) @ table.T)[far, near]
        return _in_pieces(
            lambda part: (self.recurrence.states(self.first, far[part], bits) * table[near[part]]).sum(axis=1),
            len(far),
            self.recurrence.size,
        )

    def _check_reach(self, n: Vector) -> None:
        if n.max(initial=0) * self.arith.eps > 100 * self.tol:
            raise AccuracyError("rounding spoils this distribution so far out; try arith='real:30'")

    def pmf(self, n: Vector) -> Vector:
        return self._read(self.head, n, self._masses)

    def sf(self, x: Vector) -> Vector:
        return self._read(self._head_tails, x, self._tails)

    def cdf(self, x: Vector) -> Vector:
        values = 1 - self.sf(x)
        small = (values < 1e-3) & (x < _LONGEST_SUM)
        if small.any():
            values[small] = self.pmf(np.arange(x[small].max() + 1)).cumsum()[x[small]]
        return values

    def quantile(self, below: Vector, above: Vector) -> Vector:
        goal = above * (1 + 64 * self.arith.eps)  # a step of exactly q counts as reaching q
        found, left = np.searchsorted(-self._head_tails, -goal), below < 1e-3
        beyond = (found == len(self.head)) & ~left
        if beyond.any():
            goal = goal[beyond]
            found[beyond] += _in_pieces(lambda part: self._crossing(goal[part]), len(goal), self.recurrence.size)
            self._check_reach(found)
        if left.any():
            found[left] = super().quantile(below[left], above[left])
        return found

    def _crossing(self, goal: Vector) -> Vector:
        """The least k whose tail is at most each goal: down the rungs, then by bisection among the near columns."""
        recurrence, column, rows = self.recurrence, self._tails.column, self.first[None]
        height = bits = recurrence.near_bits
        table = self._tails.first(1 << bits)
        if self.first @ table[-1] > goal.min():
            while recurrence.leap(rows, recurrence.rung(height))[0] @ column > goal.min():
                height += 1
                if height > 61:
                    raise AccuracyError("the quantile lies beyond 2e18")
        steps, which = np.zeros(len(goal), dtype=np.int64), np.zeros(len(goal), dtype=np.int64)
        for bit in range(height - 1, bits - 1, -1):
            moved = recurrence.leap(rows, recurrence.rung(bit))
            short = (moved @ column)[which] > goal
            kept, which = np.unique(which + short * len(rows), return_inverse=True)
            rows, steps = np.concatenate([rows, moved])[kept], steps + (short.astype(np.int64) << bit)
        if len(rows) << bits <= len(goal) * bits * 16:
            return steps + ((rows @ table.T)[which] > goal[:, None]).sum(axis=1)
        rows, near = rows[which], np.zeros(len(goal), dtype=np.int64)
        for bit in range(bits - 1, -1, -1):
            near += ((rows * table[near + (1 << bit)]).sum(axis=1) > goal) * (1 << bit)
        return steps + near + (rows @ column > goal)


def absorbing(moves: Matrix, closing: Vector, exits: Vector, arith: Arith) -> Recurrence:
    """The powers of `moves`, given a positive `closing` and `exits` = closing - moves · closing."""
    return Recurrence(moves[None], arith, lambda: closing[:, None] * occupancy(moves * closing, exits, arith))


def slots_until_exit(initial: Vector, moves: Recurrence, exits: Vector, at_zero: Number, tol: float) -> RecurrentCount:
    """P(X = 1 + k) = initial · movesᵏ · exits."""
    count = RecurrentCount(np.array([at_zero]), initial, moves, tol, exits)
    count.lower = int(at_zero == 0)
    return count


def _in_pieces(compute: Callable[[slice], Vector], count: int, width: int) -> Vector:
    """`compute` over slices of `count` points, each so short that rows of this width take only megabytes."""
    piece = 1 + 2**20 // width
    return np.concatenate([compute(slice(start, start + piece)) for start in range(0, count, piece)])
