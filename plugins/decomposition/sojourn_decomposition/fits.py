"""A small arrival process for each desk, with the excess that the desk feels."""

import math

import numpy as np

from sojourn.model import Law, Source
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn_decomposition.bursts import Moments, moments_of
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.spectra import Spectra
from sojourn_decomposition.stand_ins import Feed, marked, poisson, shared, small_law, variability

_NEGLIGIBLE = 1e-7
_SURGE_VARIANTS = np.array([1, 0.6, 1.6, 1e3])[:, None, None]  # the correction also sees what other surges would do
_FAINTEST = 0.02
_BACKGROUND = 0.3  # of the other causes' excess; each would count the same interplay again
_SOURCE_PHASES = 16  # the most that a desk fed by several sources takes as they are


def buffered(load: Vector, up: Matrix, down: Matrix, memory: Matrix) -> Matrix:
    """The part of a two-state modulation's excess that an M/M/1 queue feels, exactly (Yechiali and Naor 1971).

    The rate is 1 + `up` or 1 - `down` times its mean, and `memory` counts service times. The chain's one unknown is
    the largest root of a cubic.
    """
    high, low = 1 - load * (1 + up), 1 - load * (1 - down)
    falling, rising = up / (up + down) / memory, down / (up + down) / memory
    last = falling * low + rising * high
    shift, linear = (high + low - 1 / memory) / 3, high * low - last - 1 / memory
    radius = np.sqrt(shift * shift - linear / 3)
    angle = np.arccos(np.clip((shift * (linear - 2 * shift * shift) + last) / (2 * radius**3), -1, 1))
    root = 2 * radius * np.cos(angle / 3) - shift
    # One step of Newton's method restores the digits of a small root, which a long memory gives.
    root -= (((root + 3 * shift) * root + linear) * root - last) / ((3 * root + 6 * shift) * root + linear)
    idle_when_high = rising * (root + 1) / (root * (root + low))
    return np.clip(1 + (1 - load) * (idle_when_high * (up + down) - down) / (load * up * down), 1e-14, 1)


class Fits:
    """By desk, the two-state modulation or the Erlang stages that stand for its arrivals.

    Each bursty cause is first taken as a modulation of its own; those arrays are by cause and desk. `wanted` is the
    excess that a desk feels of them all, which is less than the linear response says where bursts stay below its speed.
    """

    def __init__(self, traffic: Traffic) -> None:
        self.traffic, self.layout = traffic, traffic.layout
        self.spectra = spectra = Spectra(traffic)
        self.linear = spectra.causes.T / spectra.patience
        self.bursty = np.maximum(self.linear, 0) + 1e-30
        self.total = self.linear.sum(axis=0)
        most_heard = np.maximum(0.9, 2 * spectra.loads - 1)  # only in heavy traffic is all of a burst felt
        self.sizes = np.maximum(spectra.parts.max(axis=0).T / spectra.patience, self.bursty / most_heard)
        self.memories = spectra.memory(np.maximum(self.bursty / self.sizes, 1e-13))
        self.surges = spectra.surges.T
        self.variants = self._effect(
            self.sizes, self.memories, self.surges * _SURGE_VARIANTS, _BACKGROUND * (spectra.felt - self.bursty)
        )
        self.effects = self.variants[0]
        self.arriving = self.total + (self.effects - self.bursty).sum(axis=0)
        self.wanted = spectra.felt + self.arriving - self.total
        self.is_bursty = self.arriving > 0
        self._summarise()

    def _summarise(self) -> None:
        """One modulation for all causes, with their typical surge and memory and about their whole effect."""
        spectra, effect = self.spectra, self.effects.sum(axis=0)
        surge, memory = np.exp((self.effects * np.log([self.surges + 1e-9, self.memories])).sum(axis=1) / effect)
        memory = np.where(self.is_bursty, memory, 0.25 / self.traffic.totals)
        self.heard = 1 - spectra.response(1 / memory, spectra.slowing)
        size = self.bursty.sum(axis=0) / self.heard
        size *= np.clip(effect / self._effect(size, memory, surge, 0), 0.3, 3)
        self.felt = self._effect(size, memory, surge, 0)
        self.up, self.down, self.memory = self._modulation(size, memory, surge)

    def _modulation(self, size: Matrix, memory: Matrix, surge: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """Up, down and memory. A desk that its feedback or its sharing slows takes a burst as a shorter one."""
        memory = memory / (self.spectra.slowing * self.spectra.patience)
        variance = np.maximum(size, _NEGLIGIBLE) / (2 * memory * self.traffic.totals)
        up = np.maximum(np.maximum(surge, _FAINTEST), variance)
        return up, variance / up, memory

    def _effect(self, size: Matrix, memory: Matrix, surge: Matrix, others: Matrix | float) -> Matrix:
        """The excess felt of a burst. The `others` and the service act as a coarser grain of exponential work."""
        spectra, (up, down, memory) = self.spectra, self._modulation(size, memory, surge)
        grain = spectra.pace * variability(others, spectra.scvs, spectra.loads)
        return size * buffered(spectra.loads, up, np.maximum(down, 1e-7), np.minimum(memory / grain, 1e14))

    @lazy
    def waits(self) -> Vector:
        """The mean delays by a closed formula, without solving any station."""
        spectra = self.spectra
        backlog = spectra.pace * variability(self.wanted, spectra.scvs, spectra.loads) / (1 - spectra.loads)
        return spectra.crowding * spectra.loads * backlog

    @lazy
    def is_direct(self) -> Vector:
        """The desks that only sources feed."""
        return self.layout.members @ self.layout.links.sum(axis=0) == 0

    def _stages(self, row: int) -> int:
        """The most phases for a smooth stream; the servers' own phases multiply them."""
        servers = self.spectra.servers[row]
        return 6 if servers == 1 else 3 if servers <= 4 else 2

    def _sources(self, row: int) -> Feed | None:
        """The sources of a desk that nothing else feeds, with small laws for costly ones; None if a fit does better."""
        desk, is_single = self.layout.desks[row], self.spectra.servers[row] == 1
        given = {name: self.layout.model.arrival_of(name) for name in desk.classes}
        is_memoryless = len(given) == 1 and desk.station.service_of(desk.classes[0]).order == 1
        if not (desk.station.makes_wait or is_memoryless):
            return None
        stages = self._stages(row) if len(given) == 1 else 2
        most = _SOURCE_PHASES if len(given) == 1 and is_single else stages

        def small(source: Source) -> Source:
            is_kept = not isinstance(source, Law) or 0 < source.order <= most
            return (
                source
                if is_kept or (is_memoryless and desk.station.makes_wait)
                else small_law(moments_of(source), stages)
            )

        sources = {name: small(source) for name, source in given.items()}
        order = math.prod(source.order for source in sources.values())
        if len(sources) > 1 and order > (_SOURCE_PHASES if is_single else _SOURCE_PHASES // 2):
            return None
        is_true = all(sources[name] is given[name] for name in given)
        return Feed(sources if len(sources) > 1 else sources[desk.classes[0]], self.wanted[row], is_true=is_true)

    def _modulated(self, row: int) -> Source:
        desk, rate = self.layout.desks[row], self.traffic.totals[row]
        up, down, memory = float(self.up[row]), float(self.down[row]), float(self.memory[row])
        rising, falling = down / (up + down) / memory, up / (up + down) / memory
        shares = parts = self.traffic.shares[desk.stops]
        if len(shares) > 1:  # each class surges as far as it moves in step with the desk's work
            sizes = self.spectra.sizes[desk.stops]
            parts = shares * (np.maximum(self.spectra.class_excess[desk.stops], 0) + 1e-3 * self.arriving[row])
            parts = parts / (parts @ sizes)
            blend = min(1, ((1 - down) * shares / np.maximum(down * (parts - shares), 1e-30)).min())
            parts = shares + blend * (parts - shares)
        lows, highs = rate * np.maximum(shares - down * parts, 0), rate * (shares + up * parts)
        d0 = np.array([[-rising - lows.sum(), rising], [falling, -falling - highs.sum()]])
        return marked(d0, [np.diag(pair) for pair in zip(lows, highs, strict=True)], desk.classes)

    def feed(self, row: int) -> Feed:
        """Before any correction."""
        desk, spectra, felt, wanted = self.layout.desks[row], self.spectra, self.arriving[row], self.wanted[row]
        if self.is_direct[row] and (found := self._sources(row)):
            return found
        if abs(felt) < _NEGLIGIBLE or (spectra.is_delay[row] and not desk.sheds):
            return Feed(poisson(desk, self.traffic.rates), 0.0, wanted)
        if felt > 0:
            return Feed(self._modulated(row), self.felt[row], wanted)
        scv = max(1 + felt / self.heard[row], 1 / min(self._stages(row), 4))
        gaps = Moments(1 / self.traffic.totals[row], scv, 1.5)
        return Feed(shared(small_law(gaps, 4), desk, self.traffic), (scv - 1) * self.heard[row], wanted)
