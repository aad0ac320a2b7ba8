"""The arrivals during one service, and the time spent with each number of them, all without subtraction.

A matrix of the counting chain is held as its first block row: block n is for n arrivals, and the last for that many
or more.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.law_integrals import Chain, integrate, oscillation, poisson_reach, power_sums
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import with_diagonal
from sojourn.numerics.quadrature import Rule, digits_of
from sojourn.numerics.streams import Stream
from sojourn_finite.service import Service

_CHUNK = 32
_CELL_STEPS = 32
_DENSE_WIDTH = 100  # states; up to here, squaring the whole chain is quicker than stepping it


class Blocks(NamedTuple):
    """By the number of arrivals and the phases at both ends: the chance in a whole service, and the time within it."""

    chances: Matrix
    times: Matrix
    steps: int


class Counter:
    """The arrival process, uniformized at `rate`: `moves[b]` is a step that brings b jobs."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.arith, self.order = stream, stream.arith, stream.order
        self.rate = -stream.d0.diagonal().min()
        self.moves = np.array([stream.d0, *stream.batches]) / self.rate
        self.moves[0] += self.arith.eye(self.order)

    def advanced(self, levels: Matrix, count: int) -> Matrix:
        """One step from a stack by level, of which `count` are kept; the last takes all beyond."""
        known = len(levels)
        moved = (levels.reshape(-1, self.order) @ self.moves).reshape(-1, *levels.shape)
        total = self.arith.zeros((known + len(moved) - 1, *levels.shape[1:]))
        for size, part in enumerate(moved):
            total[size : size + known] += part
        return lumped(total, count)

    @lazy
    def _decays(self) -> tuple[Vector, Vector, Vector]:
        """Chernoff's bounds: P(fewer than n arrivals by t) ≤ spread · z⁻ⁿ · exp(-decay · t), for several z."""
        z = np.array([1e-9, 0.01, 0.1, 0.3, 0.6, 0.8, 0.95])
        stack = np.tensordot(z[:, None] ** np.arange(len(self.moves)), self.moves.astype(float), 1)
        values, vectors = np.linalg.eig(stack)
        at, largest = np.arange(len(z)), values.real.argmax(axis=1)
        sizes = abs(vectors[at, :, largest])
        decays = np.maximum(1 - values.real[at, largest], 1e-15) * float(self.rate)
        return z, decays, sizes.max(axis=1) / np.maximum(sizes.min(axis=1), 1e-30)

    def horizon(self, count: int, depth: float) -> float:
        """A time by which fewer than `count` jobs have come only with probability exp(-depth)."""
        z, decays, spreads = self._decays
        return float(((depth + np.log(spreads) - count * np.log(z)) / decays).min())

    def silence(self, rule: Rule) -> float:
        """About minus the logarithm of the chance that nothing arrives during a service."""
        chance = rule.weights.astype(float) @ np.exp(-self._decays[1][0] * rule.nodes.astype(float))
        return -math.log(max(chance, 1e-280))

    def _series(self, coefficients: Matrix, count: int, depth: float) -> Matrix:
        arith, order, rows = self.arith, self.order, len(coefficients)
        remaining = tail_sums_by_level(coefficients.T.astype(float)).T
        shares = (remaining / np.maximum(remaining[:, :1], 1e-300)).max(axis=0)
        steps = max(2, int((shares > math.exp(-depth)).sum()))
        coefficients = coefficients[:, :steps]
        total = arith.zeros((rows, count, order, order))
        if self.moves.shape == (2, 1, 1):  # each step is one arrival
            total[:, : min(steps, count), 0, 0] = lumped(coefficients.T, count).T
            return total.reshape(rows, 1, count)
        if arith.native and (width := count * order) <= _DENSE_WIDTH:
            step = self.advanced(np.eye(width).reshape(width, count, order).swapaxes(0, 1), count).swapaxes(0, 1)
            return power_sums(np.eye(order, width), step.reshape(width, width), coefficients)
        power = arith.eye(order)[None]
        for first in range(0, steps, _CHUNK):
            last = min(first + _CHUNK, steps)
            table = arith.zeros((last - first, min(count, len(power) + _CHUNK * (len(self.moves) - 1)), order, order))
            for entry in table:
                entry[: len(power)] = power
                power = self.advanced(power, count)
            if arith.native:
                power[power < 1e-290] = 0  # subnormal numbers are slow
            if last < steps:  # so many arrivals in so few steps never matter
                matters = power.sum(axis=2).max(axis=1) * shares[last] > math.exp(-depth - 5)
                power = power[: 1 + int(np.flatnonzero(matters).max(initial=0))]
            total[:, : table.shape[1]] += np.tensordot(coefficients[:, first:last], table, 1)
        return total.transpose(0, 2, 1, 3).reshape(rows, order, -1)

    def _times(self, stack: Matrix, matrix: Matrix) -> Matrix:
        order, width = matrix.shape
        rows = stack.reshape(-1, width)
        tails = tail_sums_by_level(by_level(matrix))
        total = self.arith.zeros(rows.shape)
        for start in range(0, width - order, order):
            total[:, start:-order] += rows[:, start : start + order] @ matrix[:, : width - order - start]
        total[:, -order:] = rows @ tails[::-1].reshape(width, order)
        return total.reshape(stack.shape)

    def _cell_steps(self, steps: float, count: int, nodes: int) -> float:
        """One cell is plain uniformization; many pay products of whole block rows, but only a logarithm of them."""
        work = count * self.order**3
        plain = steps * (1e-8 * nodes + (0 if self.moves.shape == (2, 1, 1) else 2e-5 + 5e-10 * len(self.moves) * work))
        squared = math.log2(2 + steps / _CELL_STEPS) * (2e-5 * count + 3e-10 * min(nodes, steps / 16) * count * work)
        return 2 * steps + 1 if plain <= squared + 3e-3 else _CELL_STEPS

    def during(self, service: Service, most: int, depth: float) -> Blocks:
        """Up to `most` arrivals, or fewer where more have a chance below exp(-depth)."""
        arith, rate, generator = self.arith, float(self.rate), with_diagonal(self.stream.d0 + self.stream.d1)
        angle = oscillation(np.linalg.eigvals(generator.astype(float))) if self.order > 2 else 0
        rule = service.rule(2 * rate, steps=(most + 10) * self.order, angle=angle, depth=depth)
        near, far = cut(rule, arith.number(self.horizon(most, depth + self.silence(rule))), depth)
        longest, fastest = float(near.nodes[-1]), float(self.stream.d1.sum(axis=1).max())
        count = 1 + min(most, (len(self.moves) - 1) * poisson_reach(fastest * longest, depth))
        chain = Chain(self.rate, lambda rows: self._series(rows, count, depth), self._times, True, True, arith)
        cell_steps = self._cell_steps(rate * longest, count, len(near.nodes))
        chances, times = map(by_level, integrate(chain, near, cell_steps, depth, with_time=True))
        if len(far.nodes):  # the room has long been full, and only the phase still moves
            plain, digits = Chain.of(generator, arith), digits_of(arith)
            full = integrate(plain, Rule(near.nodes[-1:], arith.ones(1)), _CELL_STEPS, digits)[0]
            later = full @ integrate(plain, far, _CELL_STEPS, digits, with_time=True)
            chances[-1] = np.maximum(chances[-1] - far.weights.sum() * full, arith.zero) + later[0]
            times[-1] += later[1]
        kept = max(2, int((tail_sums(chances.sum(axis=2).max(axis=1)) > math.exp(-depth)).sum()) + 1)
        return Blocks(lumped(chances, kept), lumped(times, kept), math.ceil(min(rate * longest, 4 * cell_steps)))


def cut(rule: Rule, horizon: Number, depth: float) -> tuple[Rule, Rule]:
    """The rule of min(X, horizon), and that of the excess where there is one. Negligible last nodes are dropped."""
    work = tail_sums((rule.weights * rule.nodes).astype(float))
    kept = int((work > math.exp(-depth) * work[0]).sum())
    nodes, weights = rule.nodes[:kept], rule.weights[:kept]
    inside = int(np.searchsorted(nodes, horizon))
    far = Rule(nodes[inside:] - horizon, weights[inside:])
    if inside == kept:
        return Rule(nodes, weights), far
    return Rule(np.append(nodes[:inside], horizon), np.append(weights[:inside], far.weights.sum())), far


def by_level(row: Matrix) -> Matrix:
    return row.reshape(len(row), -1, len(row)).transpose(1, 0, 2).copy()


def tail_sums_by_level(stack: Matrix) -> Matrix:
    return np.cumsum(stack[::-1], axis=0)[::-1]


def lumped(stack: Matrix, count: int) -> Matrix:
    """At most `count` levels, the last with all from there on."""
    if len(stack) <= count:
        return stack
    return np.concatenate([stack[: count - 1], stack[count - 1 :].sum(axis=0, keepdims=True)])


def padded(stack: Matrix, count: int, arith: Arith) -> Matrix:
    """Exactly `count` levels."""
    return np.concatenate([lumped(stack, count), arith.zeros((max(count - len(stack), 0), *stack.shape[1:]))])
