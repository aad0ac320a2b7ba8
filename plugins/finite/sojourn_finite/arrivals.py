"""The arrivals during one service, and the time spent with each number of them, all without subtraction.

A matrix of the counting chain is held as its first block row: block n is for n arrivals, and the last for that many
or more.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.law_integrals import Chain, integrate, oscillation, poisson_reach
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import with_diagonal
from sojourn.numerics.quadrature import Rule, digits_of
from sojourn.numerics.streams import Stream
from sojourn_finite.service import Service

_LONGEST_STRIDE = 128
_TILE = 48  # states in a tile of a product
_CELL_STEPS = 32


class Blocks(NamedTuple):
    """By the number of arrivals and the phases at both ends: the chance in a whole service, and the time within it."""

    chances: Matrix
    times: Matrix
    steps: int


class _Multiplier:
    """Multiplies block rows by the matrix with these `blocks`, several levels at a time, and keeps `count` levels."""

    def __init__(self, blocks: Matrix, count: int, arith: Arith) -> None:
        self.arith, self.count, (self.length, self.order, _) = arith, count, blocks.shape
        self.tile = tile = min(max(_TILE // self.order, 1), self.length) if arith.native else 1
        reach = tile * (1 + math.ceil((self.length - 1) / tile))
        line = padded(np.concatenate([arith.zeros((tile - 1, *blocks.shape[1:])), blocks]), reach + tile - 1, arith)
        band = line[np.arange(reach) - np.arange(tile)[:, None] + tile - 1].swapaxes(1, 2)
        self.tiles = band.reshape(tile * self.order, -1, tile * self.order).swapaxes(0, 1)
        self.to_last = padded(tail_sums_by_level(blocks), count, arith)[::-1].reshape(-1, self.order)

    def times(self, rows: Matrix) -> Matrix:
        arith, (height, known), width = self.arith, rows.shape, self.tile * self.order
        kept = min(known + (self.length - 1) * self.order, self.count * self.order)
        source = np.concatenate([rows, arith.zeros((height, -known % width))], axis=1)
        source = source.reshape(height, -1, width).swapaxes(0, 1).reshape(-1, width)
        total = arith.zeros((math.ceil(kept / width) * height, width))
        for first, tile in zip(range(0, len(total), height), self.tiles, strict=False):
            moved = source[: len(total) - first] @ tile
            total[first : first + len(moved)] += moved
        total = total.reshape(-1, height, width).swapaxes(0, 1).reshape(height, -1)[:, :kept]
        if kept == self.count * self.order:
            total[:, -self.order :] = rows @ self.to_last[:known]
        if arith.native:
            total[total < 1e-290] = 0  # subnormal numbers are slow
        return total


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
        """Each row's polynomial in one step, by Horner's rule in strides of many (Paterson and Stockmeyer)."""
        arith, order, rows = self.arith, self.order, len(coefficients)
        remaining = tail_sums_by_level(coefficients.T.astype(float)).T
        shares = (remaining / np.maximum(remaining[:, :1], 1e-300)).max(axis=0)
        steps = max(2, int((shares > math.exp(-depth)).sum()))
        coefficients = coefficients[:, :steps]
        if self.moves.shape == (2, 1, 1):  # each step is one arrival
            return padded(coefficients.T, count, arith).T.reshape(rows, 1, count)
        stride = min(math.isqrt(steps * rows // 2), steps, _LONGEST_STRIDE)
        powers = [arith.eye(order)[None]]
        for _ in range(stride):
            powers.append(self.advanced(powers[-1], count))
        leap, table = _Multiplier(powers.pop(), count, arith), arith.zeros((stride, order, len(powers[-1]), order))
        for entry, power in zip(table, powers, strict=True):
            entry[:, : len(power)] = power.swapaxes(0, 1)
        total, width = arith.zeros((rows * order, 0)), len(powers[-1]) * order
        for first in reversed(range(0, steps, stride)):
            part = coefficients[:, first : first + stride]
            added = (part @ table[: part.shape[1]].reshape(part.shape[1], -1)).reshape(-1, width)
            total = leap.times(total) if total.size else 0 * added
            total[:, :width] += added
        rest = arith.zeros((len(total), count * order - total.shape[1]))
        return np.concatenate([total, rest], axis=1).reshape(rows, order, -1)

    def _times(self, stack: Matrix, matrix: Matrix) -> Matrix:
        blocks = by_level(matrix)
        return (
            _Multiplier(blocks, len(blocks), self.arith).times(stack.reshape(-1, stack.shape[-1])).reshape(stack.shape)
        )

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
