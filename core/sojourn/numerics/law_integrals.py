"""What a Markov chain does during a time of any law: ∫ exp(Ux) dF(x), and mixed Poisson probabilities."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.linalg import is_markovian, norm
from sojourn.numerics.quadrature import Rule, digits_of

_ENTRIES = 2**20


def poisson_reach(mean: float, depth: float) -> int:
    """A count that a Poisson variable exceeds with probability below exp(-depth)."""
    count = mean + depth / 3 + math.sqrt(depth * (2 * mean + depth / 9))  # Bernstein's bound, then Newton on Chernoff's
    for _ in range(3):
        count = (count + depth - mean) / math.log(count / max(mean, 1e-300))
    return math.ceil(count) + 1


def poisson_table(means: Vector, count: int, arith: Arith) -> Matrix:
    """Row i holds the probabilities of 0 to `count` - 1 events where `means[i]` are expected."""
    if not arith.native or means.max(initial=0) < 700:
        table = means[:, None] / np.maximum(np.arange(count), 1)
        table[:, 0] = arith.exp(-means)
        return np.multiply.accumulate(table, axis=1, out=table)
    factorials = np.array([math.lgamma(k + 1) for k in range(count)])
    return np.exp(np.log(np.maximum(means, 1e-300))[:, None] * np.arange(count) - means[:, None] - factorials)


def mixed_poisson(rule: Rule, rate: Number, count: int, arith: Arith) -> Vector:
    """The probabilities of 0 to `count` - 1 Poisson events during a time with this rule."""
    chunk = max(1, _ENTRIES // count)
    pieces = [slice(first, first + chunk) for first in range(0, len(rule.nodes), chunk)]
    return sum(
        (rule.weights[p] @ poisson_table(rate * rule.nodes[p], count, arith) for p in pieces), arith.zeros(count)
    )


def power_sums(rows: Matrix, step: Matrix, coefficients: Matrix) -> Matrix:
    """For each row of coefficients c, `rows` Σ cⱼ `step`ʲ."""
    table, needed = rows, len(rows) * coefficients.shape[1]
    while len(table) < needed:
        table, step = np.concatenate([table, table[: needed - len(table)] @ step]), step @ step
    return (coefficients @ table.reshape(-1, rows.size)).reshape(-1, *rows.shape)


class Chain(NamedTuple):
    """A uniformized chain, whose matrices may be held in any compact form with the states' rows in the first axis.

    `series` maps rows of coefficients c to the stack of Σ cⱼ Pʲ, and `times` multiplies a stack by one matrix.
    If it `conserves` probability, rows are kept summing to 1.
    """

    rate: Number
    series: Callable[[Matrix], Matrix]
    times: Callable[[Matrix, Matrix], Matrix]
    conserves: bool
    is_markovian: bool
    arith: Arith

    @classmethod
    def of(cls, generator: Matrix, arith: Arith) -> "Chain":
        order, markovian = len(generator), is_markovian(generator)
        rate = -generator.diagonal().min() if markovian else arith.number(norm(generator))
        rate = rate if rate > 0 else arith.one

        def series(coefficients: Matrix) -> Matrix:
            return power_sums(arith.eye(order), arith.eye(order) + generator / rate, coefficients)

        def times(stack: Matrix, matrix: Matrix) -> Matrix:
            return (stack.reshape(-1, order) @ matrix).reshape(stack.shape)

        leak = abs(generator.sum(axis=1)) > 4 * order * arith.eps * abs(generator).max(axis=1)
        return cls(rate, series, times, not leak.any(), markovian, arith)

    def tidy(self, matrix: Matrix) -> Matrix:
        if not self.conserves:
            return matrix
        sums = matrix.sum(axis=1, keepdims=True)
        return matrix / sums if self.is_markovian else matrix + (1 - sums) / matrix.shape[1]


def integrate(chain: Chain, rule: Rule, cell_steps: float, depth: float, *, with_time: bool = False) -> Matrix:
    """E exp(UX) and, `with_time`, E ∫₀ˣ exp(Ut) dt, as a stack, without subtraction.

    Time is cut into cells of at most `cell_steps` expected steps, each done by uniformization down to exp(-depth).
    Cells then merge in pairs, the later times a square of the ladder, so stiffness and long tails cost a logarithm.
    """
    arith, (nodes, weights) = chain.arith, rule
    steps = nodes * chain.rate
    length = arith.number(cell_steps)
    if steps[-1] < length:
        length = steps[-1] * (1 + arith.one / 1024)
    cells = steps // length
    count = poisson_reach(float(length), depth)
    firsts = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1]]))
    within = np.minimum(np.maximum(steps - cells * length, 0), length)
    if len(nodes) * count <= _ENTRIES:
        rows = np.add.reduceat(weights[:, None] * poisson_table(within, count, arith), firsts)
    else:
        pieces = zip(np.split(within, firsts[1:]), np.split(weights, firsts[1:]), strict=True)
        rows = np.array([mixed_poisson(Rule(*piece), 1, count, arith) for piece in pieces])
    masses, cells = np.add.reduceat(weights, firsts), cells[firsts]
    if cells[-1]:
        rows = np.concatenate([rows, poisson_table(np.array([length]), count, arith)])
    if with_time:
        later = np.cumsum(rows[:, :0:-1], axis=1)[:, ::-1] / chain.rate
        rows = np.stack([rows, np.concatenate([later, 0 * rows[:, :1]], axis=1)], axis=1).reshape(-1, count)
    stack = chain.series(rows)
    stack = stack.reshape(-1, 1 + with_time, *stack.shape[1:])
    return _merged(chain, stack[:-1], stack[-1], cells, masses, length / chain.rate) if cells[-1] else stack[0]


def _merged(chain: Chain, stack: Matrix, jump: Matrix, cells: Vector, masses: Vector, length: Number) -> Matrix:
    """`stack[i]` belongs after `cells[i]` jumps of this length."""
    tolerance, is_settled = 64 * chain.arith.eps, False
    while cells[-1]:
        jump[0] = chain.tidy(jump[0])
        moved = cells > 0 if is_settled else cells % 2 == 1
        if len(jump) > 1:  # the time spent in all states together is known
            jump[1] *= (length / jump[1].sum(axis=1, keepdims=True)) if chain.conserves else 1
        product = chain.times(np.concatenate([stack[moved], jump[None]]), jump[0])
        stack[moved], doubled = product[:-1], product[-1]
        if len(jump) > 1:
            stack[moved, 1] += masses[moved, None, None] * jump[1]
            doubled[1] += jump[1]
        if is_settled:
            stack[0, 1:] += masses[moved] @ (cells[moved] - 1) * length * jump[0]
            break
        is_settled = bool((abs(doubled[0] - jump[0]) <= tolerance * abs(jump[0]) + 1e-300).all())
        jump, cells, length = doubled, cells // 2, 2 * length
        firsts = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1]]))
        stack, masses, cells = np.add.reduceat(stack, firsts), np.add.reduceat(masses, firsts), cells[firsts]
    return stack.sum(axis=0)


def oscillation(eigenvalues: Vector) -> float:
    """The largest angle between an eigenvalue of a generator and the negative real axis."""
    sizes = abs(eigenvalues)
    return float(np.arctan2(abs(eigenvalues.imag), abs(eigenvalues.real))[sizes > 1e-13 * sizes.max()].max(initial=0))


def rule_integral(rule: Rule, generator: Matrix, arith: Arith) -> Matrix:
    """Σ weights · exp(generator · nodes)."""
    chain = Chain.of(generator, arith)
    return integrate(chain, rule, 32 if chain.is_markovian else 1, digits_of(arith) + 4)[0]
