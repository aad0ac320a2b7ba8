"""An absorbing Markov chain as a list of moves, put together from Kronecker products of small blocks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Unavailable
from sojourn.numerics.linalg import with_diagonal

MAX_STATES = 1_000_000
MAX_MOVES = 20_000_000
END = -1
"""The target of the moves that end a chain. Their block is one column."""


class SparseChain(NamedTuple):
    """It starts by `initial`, or has ended with probability `at_zero`. Moves may repeat, but none is a loop."""

    initial: Vector
    at_zero: Number
    sources: Vector
    targets: Vector
    rates: Vector
    exits: Vector
    arith: Arith

    def outflow(self) -> Vector:
        """The rate of leaving each state."""
        outflow = self.exits.copy()
        np.add.at(outflow, self.sources, self.rates)
        return outflow

    def band(self) -> tuple[int, int]:
        """The longest moves up and down the states' numbers."""
        jumps = self.targets - self.sources
        return int(jumps.max(initial=0)), -int(jumps.min(initial=0))

    def packed(self, up: int, down: int) -> Matrix:
        """Minus the transposed generator, as LAPACK's banded solvers take it. Row `up` + `down` is the diagonal."""
        band = np.zeros((2 * up + down + 1, len(self.exits)), order="F")
        np.add.at(band, (up + down + self.targets - self.sources, self.sources), -self.rates)
        band[up + down] = self.outflow()
        return band

    def generator(self) -> Matrix:
        """As a dense matrix."""
        rates = self.arith.zeros((len(self.exits),) * 2)
        np.add.at(rates, (self.sources, self.targets), self.rates)
        return with_diagonal(rates, self.exits)

    def at_start(self, name: str) -> Number:
        """The `sf`, `cdf` or `pdf` of its time at 0."""
        return self.at_zero if name == "cdf" else self.initial.sum() if name == "sf" else self.initial @ self.exits

    def stepper(self, rate: Number) -> Callable[[Vector], Vector]:
        """One step of a row vector in the chain uniformized at `rate`."""
        states = np.arange(len(self.exits))
        sources, targets = np.concatenate([self.sources, states]), np.concatenate([self.targets, states])
        chances = np.concatenate([self.rates, rate - self.outflow()]) / rate
        if self.arith.native:
            from scipy.sparse import csr_array

            step: Callable[[Vector], Vector] = csr_array((chances, (targets, sources))).__matmul__
            return step
        order = np.argsort(targets)
        sources, chances, firsts = sources[order], chances[order], np.searchsorted(targets[order], states)
        return lambda row: np.add.reduceat(row[sources] * chances, firsts)

    def given(self, wanted: Vector, chance: Vector) -> "SparseChain":
        """Given that it ends by the part `wanted` of its exits, which has this positive `chance` from each state."""
        total = self.at_zero + self.initial @ chance
        rates = self.rates * chance[self.targets] / chance[self.sources]
        return self._replace(
            initial=self.initial * chance / total, at_zero=self.at_zero / total, rates=rates, exits=wanted / chance
        )


class ChainBuilder:
    """Collects runs of states and the blocks between them. Links that share their matrices are expanded together."""

    def __init__(self, arith: Arith) -> None:
        self.arith, self.order = arith, 0
        self._share = 1 if arith.native else 20
        self._links: dict[tuple[int, ...], tuple[tuple[Matrix, ...], list[tuple[int, int, Number]]]] = {}
        self._starts: list[tuple[int, Vector]] = []

    def _check(self, amount: float, limit: int, what: str) -> None:
        if amount > limit // self._share:
            raise Unavailable(
                f"gives only its mean, since the chain behind it has over {limit // self._share:,} {what}"
            )

    def states(self, count: int) -> int:
        """Adds states, and gives the number of the first."""
        self.order += count
        self._check(self.order, MAX_STATES, "states")
        return self.order - count

    def link(self, source: int, target: int, scale: Number, *factors: Matrix) -> None:
        """Adds `scale` times the Kronecker product of `factors` as the rates from one run of states to another."""
        if scale:
            self._links.setdefault(tuple(map(id, factors)), (factors, []))[1].append((source, target, scale))

    def start(self, first: int, weights: Vector) -> None:
        """Adds to the initial weights of a run of states."""
        self._starts.append((first, weights))

    def _expanded(self, factors: tuple[Matrix, ...], uses: int) -> tuple[Vector, Vector, Vector]:
        rows, columns, values = np.zeros(1, dtype=np.int64), np.zeros(1, dtype=np.int64), self.arith.ones(1)
        for factor in factors:
            down, across = np.nonzero(factor)
            self._check(uses * len(values) * len(down), MAX_MOVES, "moves")
            rows = (rows[:, None] * factor.shape[0] + down).reshape(-1)
            columns = (columns[:, None] * factor.shape[1] + across).reshape(-1)
            values = (values[:, None] * factor[down, across]).reshape(-1)
        return rows, columns, values

    def chain(self, at_zero: Number) -> SparseChain:
        """The chain, with the initial weights and `at_zero` scaled to sum to 1."""
        parts, moves = [], 0
        for factors, uses in self._links.values():
            rows, columns, values = self._expanded(factors, len(uses))
            self._check(moves := moves + len(uses) * len(values), MAX_MOVES, "moves")
            source, target, scale = (np.array(column)[:, None] for column in zip(*uses, strict=True))
            parts.append([part.reshape(-1) for part in (source + rows, target + columns, scale * values)])
        sources, targets, rates = map(np.concatenate, zip(*parts, strict=True))
        initial, exits, ends = self.arith.zeros(self.order), self.arith.zeros(self.order), targets == END
        np.add.at(exits, sources[ends], rates[ends])
        for first, weights in self._starts:
            initial[first : first + len(weights)] += weights
        total, kept = initial.sum() + at_zero, ~ends & (sources != targets)
        return SparseChain(
            initial / total, at_zero / total, sources[kept], targets[kept], rates[kept], exits, self.arith
        )
