"""The law of a sparse chain's state at many times. A last entry of each row holds the probability of having ended.

Uniformization costs a step for each event. For more events than it is worth, a small chain squares its dense
exponential, and a large one takes implicit steps. Only the last subtracts.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.law_integrals import poisson_reach
from sojourn.numerics.linalg import expm, taylor_terms
from sojourn.numerics.powers import Ladder
from sojourn.numerics.sparse_chain import SparseChain

MAX_SECONDS = 600
_EARLY = 200  # events; up to here uniformization serves in any case, since the others need a few long steps
_DENSE_STEPS = 250  # states; up to here a block of steps is one matrix product
_MAX_DENSE = 4000
_LEAST_LOG = -690  # products are slow on smaller doubles


class Evolved(NamedTuple):
    rows: Matrix
    error: float
    route: str


def with_sink(chain: SparseChain) -> SparseChain:
    """The chain that moves to one more state instead of ending."""
    ending, order, zero = np.flatnonzero(chain.exits), len(chain.exits), chain.arith.zeros(1)
    return chain._replace(
        initial=np.concatenate([chain.initial, zero]),
        sources=np.concatenate([chain.sources, ending]),
        targets=np.concatenate([chain.targets, np.full(len(ending), order)]),
        rates=np.concatenate([chain.rates, chain.exits[ending]]),
        exits=chain.arith.zeros(order + 1),
    )


def one_step(chain: SparseChain, rate: Number) -> Matrix:
    return np.maximum(chain.arith.eye(len(chain.exits)) + chain.generator() / rate, chain.arith.zero)


def conserve(square: Matrix) -> Matrix:
    """Rows that sum to 1, without the tiny doubles on which products are slow."""
    if square.dtype != object:
        square[square < 1e-300] = 0
    return square / square.sum(axis=1)[:, None]


def _poisson_logs(logs: Vector, means: Vector, first: int, count: int, arith: Arith) -> Matrix:
    """From each mean's log weight of `first` events, those of up to `count` more."""
    steps, middle = arith.array(np.arange(count + 1)), first + count // 4 + 1  # logs about it stay small
    factorials = np.add.accumulate(arith.log(np.where(steps > 0, (first + steps) / middle, arith.one)))
    by_mean = np.array([arith.log(means / middle), arith.ones(len(means)), logs])
    return by_mean.T.dot(np.array([steps, -factorials, arith.ones(count + 1)]))


class Evolution:
    """`times` rise. In slotted time they are whole, and the chain's rates are probabilities."""

    def __init__(self, chain: SparseChain, times: Vector, depth: float, tol: float, *, is_slotted: bool) -> None:
        self.chain, self.times, self.depth, self.tol, self.is_slotted = with_sink(chain), times, depth, tol, is_slotted
        self.arith, self.order = chain.arith, len(chain.exits) + 1
        self.rate = self.arith.one if is_slotted else self.chain.outflow().max() or self.arith.one
        self.events = (times * self.rate).astype(float)
        self.costs = self._costs()
        self.route = min(self.costs, key=self.costs.__getitem__)
        self.seconds = self.costs[self.route]

    def _costs(self) -> dict[str, float]:
        """Rough seconds for each route."""
        native, order, count, events = self.arith.native, float(self.order), len(self.times), float(self.events[-1])
        flop, touch = (6e-11, 1e-9) if native else (2e-7, 2e-7)
        steps = events + (0 if self.is_slotted else math.sqrt(2 * self.depth * events) + self.depth / 3)
        step = flop * order**2 + 5e-7 if self._is_small else 6e-6 + touch * (len(self.chain.rates) + 3 * order)
        costs = {"uniformization": steps * step}
        if events > _EARLY and order <= _MAX_DENSE:
            costs["squaring"] = _EARLY * step + (math.log2(events) + 8) * (2e-5 + flop * order**2 * (order + count))
        if events > _EARLY and native and not self.is_slotted:
            from sojourn.numerics.implicit_steps import seconds

            costs["implicit"] = _EARLY * step + seconds(self.chain, self.events, self.depth)
        return costs

    @property
    def _is_small(self) -> bool:
        return self.arith.native and self.order <= _DENSE_STEPS

    def run(self) -> Evolved:
        if self.seconds > MAX_SECONDS:
            size = f"{self.order:,} states and {self.events[-1]:.2g} events"
            raise AccuracyError(f"{size} would take about {self.seconds / 60:.0f} minutes; ask for earlier times")
        early = len(self.times) if self.route == "uniformization" else int((self.events <= _EARLY).sum())
        rows, late = self._uniformized(self.times[:early]), self.times[early:]
        error = self.arith.eps * (32 + self.events[:early].max(initial=0) / 2)
        if self.route == "squaring":
            rows = np.concatenate([rows, self._squared(late)])
            error += 8 * self.arith.eps * (self.order + math.log2(self.events[-1]))
        elif self.route == "implicit":
            from sojourn.numerics.implicit_steps import Stepper

            first = np.array([_EARLY / self.rate])
            stepper = Stepper(self.chain, self._uniformized(first)[0], first[0], self.depth, self.tol)
            rows = np.concatenate([rows, [stepper.advance(time) for time in late]])
            error += stepper.error
        return Evolved(rows / rows.sum(axis=1)[:, None], error, self.route)

    def _steps(self, last: int) -> Iterator[Matrix]:
        """The uniformized chain's laws after 0, 1, ... steps, at least to `last`, in blocks."""
        bits = min(last.bit_length(), 8, max(22 - self.order.bit_length(), 1))
        if self._is_small:
            ladder = Ladder(one_step(self.chain, self.rate), conserve)
            bits = min(bits, max(last.bit_length() - 2, 6))
            block = ladder.table(self.chain.initial, 0, bits)
            for _ in range(0, last + 1, 2**bits):
                yield block
                block = block @ ladder[bits]
                block[block < 1e-300] = 0
            return
        step, row, block = self.chain.stepper(self.rate), self.chain.initial, self.arith.zeros((2**bits, self.order))
        for first in range(0, last + 1, len(block)):
            for index in range(count := min(len(block), last + 1 - first)):
                block[index], row = row, step(row)
                if self.arith.native and index % 8 == 0:
                    row[row < 1e-300] = 0
            yield block[:count]

    def _uniformized(self, times: Vector) -> Matrix:
        arith, rows = self.arith, self.arith.zeros((len(times), self.order))
        if not len(times):
            return rows
        if self.is_slotted:
            return self._stepped(times, rows)
        means = np.maximum(times * self.rate, arith.number(1e-300))
        rough = means.astype(float)
        spreads = np.sqrt(2 * self.depth * rough)
        firsts, lasts = np.maximum(rough - spreads, 0), rough + spreads + self.depth
        # The weights need only be in proportion, so Stirling's formula starts them and exact ratios carry them on.
        logs, begun, first = arith.zeros(len(times)), 0, 0
        for block in self._steps(poisson_reach(rough[-1], self.depth)):
            low, high = int(lasts.searchsorted(first)), int(firsts.searchsorted(first + len(block)))
            fresh, begun = rough[begun:high], high
            logs[high - len(fresh) : high] = arith.array(first * np.log(fresh) - fresh - math.lgamma(first + 1))
            if low < high:
                ahead = _poisson_logs(logs[low:high], means[low:high], first, len(block), arith)
                logs[low:high], weights = ahead[:, -1], arith.exp(np.maximum(ahead[:, :-1], _LEAST_LOG))
                weights[ahead[:, :-1] <= _LEAST_LOG] = arith.zero
                rows[low:high] += weights @ block
            first += len(block)
        rows[times == 0] = self.chain.initial
        return rows

    def _stepped(self, slots: Vector, rows: Matrix) -> Matrix:
        first = 0
        for block in self._steps(int(slots[-1])):
            low, high = np.searchsorted(slots, [first, first + len(block)])
            rows[low:high] = np.maximum(block[slots[low:high].astype(np.int64) - first], self.arith.zero)
            first += len(block)
        return rows

    def _squared(self, times: Vector) -> Matrix:
        if self.is_slotted:
            return Ladder(one_step(self.chain, self.rate), conserve).rows(self.chain.initial, times)
        step = self.arith.number(2.0) ** -(math.frexp(self.rate)[1] + 2)
        moves, whole = self.chain.generator() * step, np.array([int(time / step) for time in times], dtype=object)
        rows = term = Ladder(expm(moves, self.arith), conserve).rows(self.chain.initial, whole)
        fractions = (times / step - whole.astype(times.dtype))[:, None]
        for k in range(1, taylor_terms(0.5, self.arith.eps)):
            term = term @ moves * (fractions / k)
            rows = rows + term
        return np.maximum(rows, self.arith.zero)
