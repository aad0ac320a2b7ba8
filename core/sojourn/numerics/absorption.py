"""The time until a large, sparse Markov chain ends.

Moments come from block elimination without subtraction. The distribution takes the cheapest of three routes for the
points asked: a dense exponential, uniformization, or inversion of the transform, which does not mind stiffness.
Where all three are slow, a projection on a few exponentials first settles what it can.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.averages import StagedTime
from sojourn.numerics.bromwich import Tone
from sojourn.numerics.distributions import Count, Time, Unavailable
from sojourn.numerics.krylov import ORDERS, Projection
from sojourn.numerics.lazy import lazy
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.quantiles import time_quantiles
from sojourn.numerics.shapes import RelayedTime
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.sparse_elimination import MAX_ENTRIES, Elimination, transforms
from sojourn.numerics.tones import cycle_tones

MAX_SECONDS = 120
_MAX_DENSE = 2000
_SHIFT, _FAR = 12, 16  # the shift is over the mean; it suits times from a tenth of the mean to `_FAR` times it


class _Jumps(Count):
    """The steps of the uniformized chain until it ends, taken as far as they are asked for."""

    def __init__(self, chain: SparseChain, rate: Number, mean: Number) -> None:
        self._mean = mean
        self.arith, self._state, self._leaving = chain.arith, chain.initial, chain.exits / rate
        self._step = chain.stepper(rate)
        self._alive, self._ending = [chain.initial.sum()], [chain.at_zero]
        self._tables: dict[str, Vector] = {}

    def moment(self, order: int) -> Number:
        assert order == 1, "the time's own moments come from elimination"
        return self._mean

    def _lookup(self, name: str, n: Vector) -> Vector:
        for _ in range(len(self._alive), int(n.max()) + 1):
            if self._alive[-1] < 1e-305:
                break
            self._ending.append(self._state @ self._leaving)
            self._state = self._step(self._state)
            self._alive.append(self._state.sum())
            self._tables.clear()
        if not self._tables:
            alive, ending = (np.array([*column, self.arith.zero]) for column in (self._alive, self._ending))
            self._tables = {"sf": alive, "pmf": ending, "cdf": np.cumsum(ending)}
        return self._tables[name][np.minimum(n, len(self._alive))]

    def sf(self, x: Vector) -> Vector:
        return self._lookup("sf", x)

    def cdf(self, x: Vector) -> Vector:
        return self._lookup("cdf", x)

    def pmf(self, n: Vector) -> Vector:
        return self._lookup("pmf", n)


class AbsorptionTime(RelayedTime):
    """The time until `chain` ends. It is quickest where states with nearby numbers are linked.

    `cycles` gives generators of the phases that drive it. Where one is nearly a clock, the time's tail ripples.
    """

    def __init__(self, chain: SparseChain, tol: float, cycles: Callable[[], Iterable[Matrix]] = tuple) -> None:
        self._cycles = cycles
        self.chain, self.arith, self.tol, self.order = chain, chain.arith, tol, len(chain.exits)
        self._columns = [self.arith.ones(self.order)]
        self._projections: dict[float, Projection] = {}

    @lazy
    def _elimination(self) -> Elimination:
        return Elimination(self.chain)

    def accumulated(self, rewards: Vector) -> Vector:
        """By state, the mean total of a reward that accrues at these rates until the end."""
        return self._elimination.accumulated(rewards)

    def moment(self, order: int) -> Number:
        while len(self._columns) <= order:
            self._columns.append(len(self._columns) * self.accumulated(self._columns[-1]))
        return self.chain.initial @ self._columns[order]

    def scale(self) -> Number:
        return self.moment(1) / self.chain.initial.sum()

    @lazy
    def _rate(self) -> Number:
        return self.chain.outflow().max()

    @lazy
    def _dense(self) -> Time:
        chain, generator = self.chain, self.chain.generator()
        return MatrixExponentialTime(chain.initial, generator, self.arith, exits=chain.exits, at_zero=chain.at_zero)

    @lazy
    def _uniformized(self) -> Time:
        return StagedTime(_Jumps(self.chain, self._rate, self._rate * self.moment(1)), self._rate)

    @lazy
    def _inverted(self) -> Time:
        from sojourn.numerics.inversion import InvertedTime, shared

        column = self.arith.ones(self.order)
        for _ in range(24):  # inverse iteration; the least ratio bounds the decay rate from below (Collatz, Wielandt)
            previous = column / column.max()
            column = self.accumulated(previous)
        both, chain = shared(partial(transforms, self.chain)), self.chain
        return InvertedTime(
            self.moment,
            self.arith,
            tail=lambda s: both(s)[0],
            density=lambda s: both(s)[1],
            at_zero=chain.at_zero,
            positive=chain.initial.sum(),
            decay=(previous / column).min(),
            tol=self.tol,
            tones=self._tones,
        )

    @lazy
    def _tones(self) -> list[Tone]:
        """Slower speeds and the weight of long stays only lower the frequencies, and make the ripples last longer."""
        found = (tone for generator in self._cycles() for tone in cycle_tones(generator, self.tol))
        return [Tone(frequency, 2 * until, is_bound=True) for frequency, until, _ in found]

    @lazy
    def _band(self) -> tuple[int, int]:
        return self.chain.band()

    def _shift(self, farthest: Number) -> float:
        """A smaller one favours the far tail, and leaves more of the near points unsettled."""
        return float(_SHIFT / self.scale() / (3 if farthest > _FAR * self.scale() else 1))

    def _projection(self, shift: float) -> Projection:
        if shift not in self._projections:
            killed = Elimination(self.chain._replace(exits=self.chain.exits + shift))
            self._projections[shift] = Projection(self.chain, killed.accumulated, shift, self.tol)
        return self._projections[shift]

    def _cheapest(self, farthest: Number) -> tuple[str, float]:
        """The cheapest way to points up to `farthest`, and a rough estimate of its seconds."""
        arith, order = self.arith, float(self.order)
        flop, touch = (5e-11, 2e-9) if arith.native else (2e-7, 3e-7)
        if order <= (100 if arith.native else 12):
            return "_dense", 0
        steps = float(self._rate) * min(float(farthest), 800 * float(self._slowest)) + 60
        up, down = self._band
        terms = max(
            [60 * arith.digits, *(4 * tone.frequency * min(float(farthest), tone.until) for tone in self._tones)]
        )
        costs = {
            "_dense": (arith.digits + math.log2(steps)) * order**3 * flop if order <= _MAX_DENSE else math.inf,
            "_uniformized": steps * (1e-5 + (len(self.chain.rates) + 3 * order) * touch),
            "_inverted": terms * order * (150 * touch + 10 * (up + 8) * min(down + 8, 64 + up) * flop),
        }
        route = min(costs, key=lambda name: costs[name] / (4 if name in self.__dict__ else 1))
        return route, costs[route]

    def _answer(self, farthest: Number, name: str, *points: Vector) -> Vector:
        route, seconds = self._cheapest(farthest)
        entries = self.order * ORDERS[-1]
        projecting = 0.02 + 4e-7 * entries
        is_worth = seconds > projecting and (route not in self.__dict__ or route == "_uniformized")
        if not (self.arith.native and entries < MAX_ENTRIES / 4 and is_worth) or self._tones:
            return self._by_route(farthest, name, *points)
        projection = self._projection(self._shift(farthest))
        found, is_settled, reach = projection.read(name, points, lambda x: self._cheapest(x)[1] < projecting / 2)
        if (rest := ~is_settled).any():
            nearer = min(farthest, reach[rest].max())
            answer = self._answer if self._shift(nearer) != self._shift(farthest) else self._by_route
            found[rest] = answer(nearer, name, *(part[rest] for part in points))
        return found

    def _by_route(self, farthest: Number, name: str, *points: Vector) -> Vector:
        route, seconds = self._cheapest(farthest)
        if seconds > MAX_SECONDS:
            raise Unavailable(f"gives only its moments, since the chain behind it has {self.order:,} states")
        if name == "quantile" and route == "_uniformized" and farthest < self.scale():
            return time_quantiles(self._uniformized, *points, scale=farthest)  # each step further would cost more
        values: Vector = getattr(getattr(self, route), name)(*points)
        return values

    @lazy
    def _slowest(self) -> Number:
        """No tail falls more slowly than the longest mean time from any state."""
        self.moment(1)
        return self._columns[1].max()

    def relay(self, function: str, *points: Vector) -> Vector:
        (x,) = points
        return self._answer(x.max(), function, x) if x.any() else np.full(len(x), self.chain.at_start(function))

    def quantile(self, below: Vector, above: Vector) -> Vector:
        mass = self.chain.initial.sum()
        deviation = math.sqrt(max(float(self.moment(2) / mass - self.scale() ** 2), 0))
        farthest = 2 * float(self.scale()) - 2 * deviation * math.log(min(float(above.min() / mass), 1))
        return self._answer(farthest, "quantile", below, above)
