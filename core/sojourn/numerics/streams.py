"""Phase-type laws and Markovian processes as matrices in one arithmetic."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, kron_sum
from sojourn.numerics.markov import stationary


class Phases(NamedTuple):
    """A phase-type or matrix-exponential law (α, S, s). In slotted time `generator` holds probabilities."""

    initial: Vector
    generator: Matrix
    exits: Vector


class Stream:
    """A marked batch Markovian (or rational) process. `marks[c][k]` brings k + 1 jobs of class c.

    In slotted time the matrices hold probabilities. Treat them as read-only: models keep their streams.
    """

    def __init__(self, d0: Matrix, marks: Sequence[Sequence[Matrix]], arith: Arith) -> None:
        self.d0 = d0
        self.marks = marks
        self.arith = arith
        self.order = len(d0)

    @classmethod
    def renewal(cls, law: Phases, arith: Arith) -> "Stream":
        return cls(law.generator, [[law.exits[:, None] * law.initial]], arith)

    @lazy
    def batches(self) -> list[Matrix]:
        """The matrices for batches of 1, 2, ... jobs, of any class."""
        if len(self.marks) == 1:
            return list(self.marks[0])
        longest = max(map(len, self.marks))
        return [reduce(add, [mark[k] for mark in self.marks if k < len(mark)]) for k in range(longest)]

    @lazy
    def d1(self) -> Matrix:
        """All moves that bring jobs."""
        return reduce(add, self.batches)

    @lazy
    def phase(self) -> Vector:
        """The stationary phase, θ."""
        return stationary(self.d0 + self.d1, self.arith)

    @lazy
    def rates(self) -> list[Number]:
        """Jobs per time unit, by class."""
        rates, phase = [0] * len(self.marks), self.phase
        for index, mark in enumerate(self.marks):
            for size, moves in enumerate(mark, 1):
                rates[index] += size * sum(phase.dot(moves).tolist())
        return rates

    @lazy
    def rate(self) -> Number:
        """Jobs per time unit."""
        return sum(self.rates)

    def beside(self, other: "Stream") -> "Stream":
        """The superposition with an independent stream in continuous time; its classes come last."""
        mine, theirs = self.arith.eye(self.order), self.arith.eye(other.order)
        marks = [[kron(d, theirs) for d in mark] for mark in self.marks]
        marks += [[kron(mine, d) for d in mark] for mark in other.marks]
        both = Stream(kron_sum(self.d0, other.d0, self.arith), marks, self.arith)
        both.__dict__["phase"] = kron(self.phase, other.phase)
        return both
