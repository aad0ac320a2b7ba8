"""The transforms of one class's stay in an M/G/1 priority queue."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.inversion import InvertedTime
from sojourn.numerics.kinks import has_kinks
from sojourn.numerics.quadrature import light_tail_rate
from sojourn.numerics.shapes import ShiftedTime
from sojourn.numerics.transforms import Spectrum, spectrum, spectrum_above
from sojourn_priority.corners import Corners
from sojourn_priority.tiers import Part, Values

if TYPE_CHECKING:
    from sojourn_priority.poisson import PoissonTiers

_SEARCH_POINTS = 24


class Clearing:
    def __init__(self, tiers: PoissonTiers, rank: int) -> None:
        self.tiers, self.rank, self.arith = tiers, rank, tiers.arith
        self.felt = range(tiers.felt(rank))

    def spectrum(self, rank: int, s: Vector) -> Spectrum:
        return spectrum(self.tiers.services[rank], s)

    def _rest(self, classes: int, s: Vector) -> Vector:
        """1 - Σ λ tail(s) over the highest classes, without subtraction."""
        excess = sum(self.tiers.rates[k] * self.spectrum(k, s).excess for k in range(classes))
        return self.tiers.spares[classes] + s * excess

    def root(self, s: Vector) -> Vector:
        """σ, by secants. They start from a busy period that never ends, and so approach the least solution."""
        if not self.rank:
            return s
        arith, found, todo = self.arith, s.copy(), np.arange(len(s))
        old = s + sum(self.tiers.rates[: self.rank])
        old_gap = old * self._rest(self.rank, old) - s
        new = old - old_gap
        for _ in range(100 + 4 * arith.digits):
            gap = new * self._rest(self.rank, new) - s[todo]
            is_done = np.asarray(abs(gap) <= 16 * arith.eps * abs(s[todo]), dtype=bool) | (gap == old_gap)
            step = gap * (new - old) / np.where(is_done, 1, gap - old_gap) * ~is_done
            is_done |= np.asarray(abs(step) * abs(new - old) <= arith.eps / 64 * abs(new) ** 2, dtype=bool)
            found[todo] = new - step
            todo, old, old_gap = todo[~is_done], new[~is_done], gap[~is_done]
            if not len(todo):
                return found
            new = found[todo]
        raise AccuracyError("the transform of the higher classes' busy period did not settle")

    def values(self, part: Part, s: Vector, shift: Number = 0) -> Values:
        """The transforms of the time less `shift`, which is 0 or the shortest service."""
        tiers, rank, root = self.tiers, self.rank, self.root(s)
        spectra = [self.spectrum(k, root) for k in self.felt]
        tails = [rate * found.tail for rate, found in zip(tiers.rates, spectra, strict=False)]
        excesses = [rate * found.excess for rate, found in zip(tiers.rates, spectra, strict=False)]
        idle, rest = tiers.wait_chances(rank)[0], tiers.spares[rank + 1] + root * sum(excesses[: rank + 1])
        pace = 1 / (tiers.spares[rank] + root * sum(excesses[:rank]))
        tail, density = sum(excesses) / rest * pace, (idle * sum(tails[: rank + 1]) + sum(tails[rank + 1 :])) / rest
        error = 8 * self.arith.eps * self.arith.ones(len(s))
        if part == "waiting":
            return Values(tail, density, error)
        at, added = (root, pace * sum(tails[:rank])) if tiers.is_preemptive else (s, 0 * s)
        own = spectrum_above(tiers.services[rank], at) if shift else self.spectrum(rank, at)
        own_tail, own_value = own.tail * (added if part == "queued" else 1 + added), own.value
        if shift and tiers.is_preemptive and rank:
            interruptions = spectrum(Atoms.at(shift, self.arith), s * added)
            own_tail, own_value = own_tail + own_value * added * interruptions.tail, own_value * interruptions.value
        moving = own_value - (self._shortest_chance() if shift == tiers.services[rank].lower else 0)
        return Values(tail + (idle + density) * own_tail, density * own_value + idle * moving, error)

    def decay(self) -> float:
        """The root of Lundberg's equation, or the decay rate of a service if that comes first; from below."""
        arith = self.arith
        high = 0.999 * min(light_tail_rate(self.tiers.services[k]) for k in self.felt)
        if not high:
            return 0.0
        low = high * arith.eps**1.5
        while high > 1.001 * low:
            grid = np.geomspace(low, high, _SEARCH_POINTS)
            with np.errstate(over="ignore", invalid="ignore"):
                rest = arith.real(self._rest(self.rank + 1, arith.complex(-arith.array(grid), 0)))
            good = int(np.logical_and.accumulate(rest[1:] > 0).sum())
            low, high = grid[good], grid[min(good + 1, len(grid) - 1)]
        return float(low)

    def shape(self, part: Part, moment: Callable[[int], Number]) -> Time:
        tiers, arith, service = self.tiers, self.arith, self.tiers.services[self.rank]
        at_zero, positive = tiers.wait_chances(self.rank)
        shift = 0 if part == "waiting" else service.lower
        keys: dict[str, Any] = tiers.inversion(self.rank, lambda s: self.values(part, s, shift))
        if any(has_kinks(tiers.services[k]) for k in self.felt):
            keys |= Corners(tiers, self.rank, keys["decay"]).keywords(part, shift)
        if part == "sojourn":
            at_zero, positive = at_zero * self._shortest_chance(), None
            if at_zero and tiers.is_preemptive and self.rank:
                del keys["density"]  # taking the atom from it cancels where s is large

        def shifted_moment(order: int) -> Number:
            return moment(1) - shift if order == 1 else math.inf

        time = InvertedTime(shifted_moment, arith, at_zero=at_zero, positive=positive, **keys)
        return ShiftedTime(time, shift) if shift else time

    def _shortest_chance(self) -> Number:
        """That a service is as short as it can be, and is not interrupted."""
        tiers, arith, service = self.tiers, self.arith, self.tiers.services[self.rank]
        if not isinstance(service, Atoms):
            return arith.zero
        higher = zip(tiers.rates, tiers.services[: self.rank if tiers.is_preemptive else 0], strict=False)
        cutting_in = sum(rate * law.sf(arith.zeros(1))[0] for rate, law in higher)
        return service.weights[0] * (arith.exp(-cutting_in * service.lower) if cutting_in else 1)
