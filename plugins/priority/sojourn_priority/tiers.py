"""What the metrics need of a priority queue. Classes go by rank, with 0 the highest.

A job finds some work ahead of it, and waits until that work and all that higher classes bring meanwhile is done.
Weighting each moment of its stay by exp(-t · time so far) gives the transform of the tail of the stay. Weighting it
by (1 - t) to the power of its own class's arrivals so far gives the tail of the number of that class.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Erlang, Feature, Queue
from sojourn.model.laws import Law
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.general import GammaTime
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import with_diagonal
from sojourn.numerics.workload import spare_capacity
from sojourn.result.solution import Readings

Part: TypeAlias = Literal["waiting", "sojourn", "queued"]
"""A part of a stay: before the first service, all of it, or all but the job's own service."""

_GRID = 32
_FEW_STAGES = 8  # a longer Erlang law is quicker as a gamma law, and too flat at 0 to shape a corner


class Values(NamedTuple):
    """The transforms of a tail and of a density, and a bound on their relative error."""

    tail: Vector
    density: Vector
    error: Vector


class Tiers(ABC):
    """`spares[k]` is 1 minus the load of the k highest classes."""

    error: float
    idle: Vector
    entries = 1
    """The size of the matrices that one value of a transform needs."""

    def __init__(self, model: Queue, options: Options) -> None:
        self.model, self.arith, self.tol = model, options.arith, options.tol
        self.is_preemptive = Feature.PREEMPTION in model.features
        self.names = [name for name in model.priorities or () if name in model.class_names]
        self.places = [model.class_names.index(name) for name in self.names]
        self.laws = [model.services[place] for place in self.places]
        rates = model.arrival_rates(self.arith)
        self.rates = [rates[place] for place in self.places]
        self.loads = [rate * law.moment(1, self.arith) for rate, law in zip(self.rates, self.laws, strict=True)]
        phases = max(source.order for source in (*model.sources, *self.laws))
        spare, self.error = spare_capacity(model.load, phases, self.arith, self.tol)
        self.spares = [sum(self.loads[rank:], spare) for rank in range(len(self.names) + 1)]

    @lazy
    def services(self) -> list[Time]:
        def variable(law: Law) -> Time:
            if isinstance(law, Erlang) and law.phases > _FEW_STAGES:
                return GammaTime(self.arith.number(law.phases), self.arith.number(law.mean) / law.phases, self.arith)
            return law.variable(self.arith)

        return list(map(variable, self.laws))

    @lazy
    def marks(self) -> list[Matrix]:
        return [self.model.arrivals(self.arith).marks[place][0] for place in self.places]

    @lazy
    def phases(self) -> Matrix:
        """The generator of the arrival phase."""
        stream = self.model.arrivals(self.arith)
        return with_diagonal(stream.d0 + stream.d1)

    def limits(self, rank: int, higher: int, marks: Matrix) -> Vector:
        """How far t may go below 0 when it weights `marks` and the `higher` first classes are served before a job.

        There is one bound for each of some rates below the decay rate of the work that class `rank` finds.
        """
        from sojourn.numerics.tail_count import weight_limits
        from sojourn.numerics.transforms import spectrum

        arith, decay = self.arith, self.decay(rank)
        if not decay:
            return np.zeros(_GRID)
        growth = arith.array(0.999 * decay * np.arange(1, _GRID + 1) / _GRID)
        net = -arith.eye(len(marks))
        for law, mark in zip(self.services[:higher], self.marks, strict=False):
            net = net + arith.real(spectrum(law, arith.complex(-growth, 0)).tail)[:, None, None] * mark
        return weight_limits(self.phases + growth[:, None, None] * net, marks, arith)

    def shape(self, rank: int, part: Part, moment: Callable[[int], Number]) -> Time:
        """The distribution of a waiting or sojourn time."""
        from sojourn.numerics.inversion import InvertedTime

        at_zero, positive = self.wait_chances(rank) if part == "waiting" else (0, None)
        keys = self.inversion(rank, lambda s: self.values(rank, part, s, by_count=False))
        return InvertedTime(moment, self.arith, at_zero=at_zero, positive=positive, **keys)

    def inversion(self, rank: int, values: Callable[[Vector], Values]) -> dict[str, Any]:
        """The keywords of `InvertedTime` that all of a class's times have."""
        from sojourn.numerics.bromwich import shared
        from sojourn.numerics.tail_count import in_stacks
        from sojourn.numerics.tones import tones

        known = shared(in_stacks(values, self.entries))
        return {
            "tail": lambda s: (known(s)[0], abs(known(s)[0]) * known(s)[2]),
            "density": lambda s: (known(s)[1], abs(known(s)[1]) * known(s)[2]),
            "decay": self.arith.number(float(self.limits(rank, rank, self.arith.eye(len(self.phases))).max())),
            "tol": self.tol,
            "tones": tones(self.rates[:rank], self.services[:rank], self.decay(rank), self.tol),
        }

    @abstractmethod
    def wait_chances(self, rank: int) -> tuple[Number, Number]:
        """The chances of starting at once and of waiting."""

    @abstractmethod
    def coefficient(self, rank: int, part: Part, power: int, *, by_count: bool) -> Number:
        """The coefficient of (-t)^`power` in the transform of the tail."""

    @abstractmethod
    def values(self, rank: int, part: Part, t: Vector, *, by_count: bool) -> Values:
        """The transforms at complex points."""

    @abstractmethod
    def decay(self, rank: int) -> float:
        """The rate at which the tail of the work ahead of this class falls; 0 for a heavy tail."""

    @abstractmethod
    def passage(self, rank: int, marks: Matrix, t: Vector) -> tuple[Matrix, Vector]:
        """By point, the generator of the arrival phase per unit of work cleared, and minus its row sums.

        The classes above `rank` cut in, and each move in `marks` has the weight 1 - t.
        """

    @abstractmethod
    def during(self, rank: int, generator: Matrix, exits: Vector) -> Matrix:
        """∫ exp(`generator` x) P(service > x) dx for a stack of generators."""

    @abstractmethod
    def details(self) -> Readings: ...
