"""The time to fall to a level of an unlimited chain whose rows repeat, without a cut.

Levels are grouped so that jumps reach only the next group. The transform G(s) of a fall by one group solves a
quadratic equation where the rows repeat, and follows level by level below. The moments are its Taylor coefficients.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.numerics import qbd
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.bromwich import Tone
from sojourn.numerics.inversion import InvertedTime, shared
from sojourn.numerics.known_moments import KnownMoments
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import norm, off_diagonal, with_diagonal
from sojourn.numerics.markov import occupancy
from sojourn.numerics.tones import cycle_tones
from sojourn.result.solution import Solution
from sojourn_transient.space import Space

_ENTRIES = 2_000_000


class _Group(NamedTuple):
    down: Matrix
    local: Matrix
    up: Matrix


class _Fall:
    """Group 0 holds the levels just above the target. `even` is that of all groups from len(`groups`) on."""

    def __init__(self, space: Space, start: dict[int, Vector], target: int) -> None:
        self.space, self.target, self.arith = space, target, space.arith
        self.width = max(space.outline.max_up, space.outline.max_down)
        count = 1 + -(-max((space.repeats_from or 0) - target - 1, 0) // self.width)
        *self.groups, self.even = map(self._group, range(count + 1))
        # Either the start is one level, or it lies in group 0.
        self.height = (max(start) - target - 1) // self.width
        self.start = np.concatenate(
            [start.get(n, self.arith.zeros(size)) for n, size in self._sizes(self.height).items()]
        )
        self.descent = qbd.first_descent(*self.even, self.arith)
        self.again = self.descent.visits @ self.even.up
        self.total = self.arith.inv(self.arith.eye(len(self.again)) - self.again)
        self._pace = sum(map(norm, self.even))
        self._even_series = [self.descent.g]

    def _sizes(self, group: int) -> dict[int, int]:
        first = self.target + 1 + group * self.width
        return {level: len(self.space.rates(level)[0]) for level in range(first, first + self.width)}

    def _group(self, group: int) -> _Group:
        """All that lies below group 0 is one state."""
        parts = [self._sizes(group - 1) if group else {self.target: 1}, self._sizes(group), self._sizes(group + 1)]
        sizes = {level: size for part in parts for level, size in part.items()}
        offsets = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
        below, own = sum(parts[0].values()), sum(parts[1].values())
        row = self.arith.zeros((own, sum(sizes.values())))
        for level in parts[1]:
            for jump, block in self.space.rates(level).items():
                landing = max(level + jump, self.target)
                block = block.sum(axis=1, keepdims=True) if landing == self.target else block
                first, column = offsets[level] - below, offsets[landing]
                row[first : first + len(block), column : column + block.shape[1]] += block
        return _Group(row[:, :below], off_diagonal(row[:, below : below + own]), row[:, below + own :])

    # Moments: series in -s, as lists of coefficients, none of which is negative.

    def _repeating_series(self, order: int) -> list[Matrix]:
        series = self._even_series
        while (k := len(series)) <= order:
            pairs = sum((series[i] @ series[k - i] for i in range(1, k)), start=0 * series[0])
            term, left, right = self.descent.visits @ series[-1] + self.again @ pairs, self.again, series[0]
            while norm(left) > self.arith.eps / 16:
                term, left, right = term + left @ term @ right, left @ left, right @ right
            series.append(term)
        return series[: order + 1]

    def moment(self, order: int) -> Number:
        series, falls = self._repeating_series(order), []
        row = [self.start[None, :]] + [0 * self.start[None, :]] * order
        power, repeats = series, max(self.height + 1 - len(self.groups), 0)
        for bit in range(repeats.bit_length()):
            row, power = _product(row, power) if repeats >> bit & 1 else row, _product(power, power)
        for down, local, up in reversed(self.groups):
            back = [up @ term for term in series]
            times = occupancy(local + back[0], down.sum(axis=1), self.arith)
            series = [times @ down]
            for k in range(1, order + 1):
                series.append(times @ sum((back[i] @ series[k - i] for i in range(1, k + 1)), start=series[-1]))
            falls.append(series)
        for series in falls[max(len(falls) - 1 - self.height, 0) :]:
            row = _product(row, series)
        return math.factorial(order) * row[order].sum()

    # Transforms: G(s) and, for the tail, (1 - G(s) e) / s, which also gives each diagonal without a subtraction.

    @lazy
    def _branch(self) -> tuple[float, float]:
        """The decay rate that the repeating rows allow, and the tilt at which they have it."""
        down, local, up = (block.astype(float) for block in self.even)
        local = with_diagonal(local, down.sum(axis=1) + up.sum(axis=1))
        low, high = (
            0.0,
            min(math.log1p(1 / max(abs(np.linalg.eigvals((self.total @ self.again).astype(float))).max(), 1e-20)), 40),
        )
        for _ in range(5):
            logs = np.linspace(low, high, 9)
            tilts = np.exp(logs)[:, None, None]
            roots = np.linalg.eigvals(down / tilts + local + up * tilts).real.max(axis=1)
            best = int(roots.argmin())
            low, high = logs[max(best - 1, 0)], logs[min(best + 1, 8)]
        return max(-roots[best] * (1 - 1e-6) - 64 * 2**-52 * norm(local), 0), math.exp(logs[best])

    def tones(self, tol: float) -> list[Tone]:
        """The ripples of the repeating rows, as a long fall sees them."""
        (down, local, up), tilt = (block.astype(float) for block in self.even), self._branch[1]
        return cycle_tones(down / tilt + with_diagonal(local, down.sum(axis=1) + up.sum(axis=1)) + up * tilt, tol)

    def _falls(self, s: Vector) -> list[tuple[Matrix, Matrix]]:
        """Both transforms, for the repeating groups and then for each group downwards."""
        arith, (down, local, up), s = self.arith, self.even, s[:, None, None]
        eye, tilt = arith.eye(len(local)), arith.number(self._branch[1])
        shifted = with_diagonal(local, down.sum(axis=1) + up.sum(axis=1)) - s * eye
        visits = qbd.killed_descent(down / tilt, shifted, up * tilt, arith).visits
        fall, tail = visits @ down, arith.solve(eye - visits @ up, visits.sum(axis=2, keepdims=True))
        # In heavy load s has lost digits on the diagonal. Newton's method on the tail, where it has not, restores them.
        for _ in range(2):
            balance = _leaving(self.even, fall, tail, s) - up
            tail = tail + arith.solve(balance + s * tail * up, 1 - balance @ tail)
        falls = [(fall, tail)]
        for group in (self.even, *reversed(self.groups)):
            times = arith.inv(_leaving(group, *falls[-1], s))
            falls.append((times @ group.down, times @ (1 + group.up @ falls[-1][1])))
        return falls[1:]

    def transforms(self, s: Vector) -> tuple[tuple[Vector, Vector], tuple[Vector, Vector]]:
        """Of the tail and of the density, each with its errors."""
        if len(s) > 1 and len(s) * len(self.groups) * len(self.even.local) ** 2 > _ENTRIES:
            tails, densities = zip(*map(self.transforms, np.array_split(s, 2)), strict=True)
            return _joined(tails), _joined(densities)
        (power, gained), *falls = self._falls(s)
        rounding = self.arith.eps * (8 + len(falls) + self.height)
        noise = rounding + self.arith.eps * self._pace * abs(gained).max(axis=(1, 2))
        row, tail, repeats = self.start[None, :], 0 * s[:, None, None], max(self.height + 1 - len(self.groups), 0)
        for bit in range(repeats.bit_length()):
            if bit:
                power, gained = power @ power, gained + power @ gained
            if repeats >> bit & 1:
                row, tail = row @ power, tail + row @ gained
        for fall, gained in falls[max(len(falls) - 1 - self.height, 0) :]:
            row, tail = row @ fall, tail + row @ gained
        tail, density = np.reshape(tail, -1), row.reshape(-1)
        return (tail, noise * abs(tail)), (
            density,
            rounding * abs(density) + noise * np.minimum(abs(s * tail), abs(density)),
        )

    def decay(self) -> float:
        """The lower groups may hold the chain for longer than the repeating ones; then their transforms have a pole."""
        high, low = self._branch[0], 0.0
        rates = high * np.concatenate([np.geomspace(1e-3, 1, 32), [min(0.5 / float(self.moment(1)) / (high or 1), 1)]])
        for _ in range(6 if high else 0):
            rates = np.unique(rates) * (1 - 1e-5)
            with np.errstate(all="ignore"):
                tails = np.concatenate([tail for _, tail in self._falls(self.arith.array(-rates))], axis=1)
            good = int(np.cumprod((tails > 0).all(axis=(1, 2))).sum())
            if good == len(rates):
                return float(rates[-1])
            low, high = rates[good - 1] if good else low, rates[good]
            rates = np.geomspace(low or high * 1e-12, high, 32)
            if high < 1.001 * low:
                break
        return float(low)


def _joined(parts: Sequence[tuple[Vector, Vector]]) -> tuple[Vector, Vector]:
    return np.concatenate([values for values, _ in parts]), np.concatenate([errors for _, errors in parts])


def _leaving(group: _Group, fall: Matrix, tail: Matrix, s: Matrix) -> Matrix:
    """s I - local - up G(s), given both transforms of the group above."""
    eye = np.eye(len(group.local), dtype=int)
    moves = (group.local + group.up @ fall) * (1 - eye)
    exits = group.down.sum(axis=1, keepdims=True) + s * (1 + group.up @ tail)
    return eye * (moves.sum(axis=2, keepdims=True) + exits) - moves


def _product(left: list[Matrix], right: list[Matrix]) -> list[Matrix]:
    return [sum((left[i] @ right[k - i] for i in range(1, k + 1)), start=left[0] @ right[k]) for k in range(len(left))]


def unlimited_fall(space: Space, start: dict[int, Vector], target: int, tol: float) -> Solution:
    fall, arith = _Fall(space, start, target), space.arith
    both = shared(fall.transforms)

    def shape() -> InvertedTime:
        decay = arith.number(fall.decay())
        return InvertedTime(
            fall.moment,
            arith,
            tail=lambda s: both(s)[0],
            density=lambda s: both(s)[1],
            decay=decay,
            tol=tol,
            tones=fall.tones(tol),
        )

    error = 8 * fall.descent.error * norm(fall.total) + 16 * arith.eps * (len(fall.groups) + fall.height)
    return Solution({"passage_time": KnownMoments(fall.moment, shape, arith)}, error)
