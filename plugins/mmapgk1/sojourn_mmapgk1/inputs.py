"""The model as matrices and laws in one arithmetic."""

from typing import NamedTuple

import numpy as np

from sojourn.model import Queue
from sojourn.model.closed_forms import closed_form
from sojourn.numerics.arith import Arith, Matrix, Number
from sojourn.numerics.bromwich import Tone
from sojourn.numerics.distributions import Time
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import is_markovian
from sojourn.numerics.tones import batch_tones


class JobClass(NamedTuple):
    """`marks[b - 1]` brings a batch of b, and `law` indexes `Inputs.laws`."""

    marks: Matrix
    law: int
    rate: Number

    def places(self) -> Matrix:
        """Row j weighs, by phase, the jobs that have j of their own batch ahead of them."""
        return np.cumsum(self.marks.sum(axis=2)[::-1], axis=0)[::-1]


class Inputs:
    def __init__(self, model: Queue, arith: Arith) -> None:
        self.model, self.arith = model, arith
        stream = model.arrivals(arith)
        self.d0, self.d1, self.phase, self.order = stream.d0, stream.d1, stream.phase, stream.order
        services = model.services
        firsts = [services.index(service) for service in services]
        distinct = sorted(set(firsts))
        self.laws: list[Time] = [closed_form(services[first], arith) for first in distinct]
        self.classes = [
            JobClass(np.array(marks), distinct.index(first), rate)
            for marks, first, rate in zip(stream.marks, firsts, stream.rates, strict=True)
        ]
        self.means = [law.moment(1) for law in self.laws]
        self.load = sum(job.rate * self.means[job.law] for job in self.classes)

    @lazy
    def marks(self) -> list[Matrix]:
        """By law, the matrices that bring batches of 1, 2, ... services."""
        merged = []
        for law in range(len(self.laws)):
            stacks = [job.marks for job in self.classes if job.law == law]
            total = self.arith.zeros((max(map(len, stacks)), self.order, self.order))
            for stack in stacks:
                total[: len(stack)] += stack
            merged.append(total)
        return merged

    def tones(self, tol: float) -> list[Tone]:
        """The ripples of a wait for the others of a batch."""
        parts = (batch_tones([1], [self.laws[job.law]], len(job.marks), tol) for job in self.classes)
        return list(dict.fromkeys(tone for part in parts for tone in part))

    @lazy
    def stacked(self) -> Matrix:
        """All of `marks` in one stack."""
        return np.concatenate(self.marks)

    @lazy
    def is_markovian(self) -> bool:
        return is_markovian(self.d0) and bool(self.stacked.min() >= 0)
