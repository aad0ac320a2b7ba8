"""A small arrival process for each desk, with the excess that the desk feels."""

import math

import numpy as np

from sojourn.model import Law, Source
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import least
from sojourn_decomposition.bursts import Moments, moments_of
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.spectra import Spectra
from sojourn_decomposition.stand_ins import Feed, marked, poisson, shared, small_law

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
    idle, switching, rise = 1.0 - load, 1.0 / memory, load * up
    high, low, last = idle - rise, idle + load * down, idle * switching
    shift, linear = (high + low - switching) / 3.0, high * low - last - switching
    square = shift * shift
    spread = square - linear / 3.0
    width = np.sqrt(spread) * 2.0
    angle = np.arccos(((shift * (linear - square - square) + last) / (width * spread)).clip(-1.0, 1.0))
    root = width * np.cos(angle / 3.0) - shift
    # One step of Newton's method restores the digits of a small root, which a long memory gives.
    first = root + 3.0 * shift
    second = first * root + linear
    root -= (second * root - last) / ((first + root) * root + second)
    idle_when_high = switching * (root + 1.0) / (root * (root + low))  # over the chance of being high
    return (idle * (idle_when_high - 1.0) / rise + 1.0).clip(1e-14, 1.0)


class Fits:
    """By desk, the two-state modulation or the Erlang stages that stand for its arrivals.

    Each bursty cause is first taken as a modulation of its own; those arrays are by cause and desk. `wanted` is the
    excess that a desk feels of them all, which is less than the linear response says where bursts stay below its speed.
    """

    def __init__(self, traffic: Traffic) -> None:
        self.traffic, self.layout = traffic, traffic.layout
        self.spectra = spectra = Spectra(traffic)
        linear = spectra.causes.T / spectra.patience
        self.bursty = np.maximum(linear, 0.0) + 1e-30
        self.total = np.add.reduce(linear)
        # A desk that its feedback or its sharing slows takes a burst as a shorter one.
        self._slowness, self._twice_rate = spectra.slowing * spectra.patience, traffic.totals * 2.0
        most_heard = np.maximum(spectra.loads - spectra.idle, 0.9)  # only in heavy traffic is all of a burst felt
        sizes = np.maximum(np.maximum.reduce(spectra.parts).T / spectra.patience, self.bursty / most_heard)
        self._memories = spectra.memory(np.maximum(self.bursty / sizes, 1e-13))
        modulations = self._modulation(sizes, self._memories, spectra.surges.T * _SURGE_VARIANTS)
        self.variants = sizes * self._effect(*modulations, self._grain(_BACKGROUND * (spectra.felt - self.bursty)))
        self._effects, self._bursts = np.add.reduce(self.variants[0]), np.add.reduce(self.bursty)
        relief = self._effects - self._bursts
        self.arriving, self.wanted = self.total + relief, spectra.felt + relief
        self.is_bursty = self.arriving > 0
        self.variation = spectra.variability(self.wanted)
        self._summarise()

    def _summarise(self) -> None:
        """One modulation for all causes, with their typical surge and memory and about their whole effect."""
        spectra, logs = self.spectra, np.log([self.spectra.surges.T + 1e-9, self._memories])
        surge, memory = np.exp(np.add.reduce(self.variants[0] * logs, 1) / self._effects)
        memory = np.where(self.is_bursty, memory, 0.5 / self._twice_rate)
        self.heard = 1.0 - spectra.response(1.0 / memory, spectra.slowing)
        size, grain = self._bursts / self.heard, self._grain(0.0)
        size *= (self._effects / (size * self._effect(*self._modulation(size, memory, surge), grain))).clip(0.3, 3.0)
        self.up, self.down, self.memory = self._modulation(size, memory, surge)
        self.felt = size * self._effect(self.up, self.down, self.memory, grain)

    def _modulation(self, size: Matrix, memory: Matrix, surge: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """Up, down and memory."""
        memory = memory / self._slowness
        variance = np.maximum(size, _NEGLIGIBLE) / (memory * self._twice_rate)
        up = np.maximum(surge, np.maximum(variance, _FAINTEST))
        return up, variance / up, memory

    def _grain(self, others: Matrix | float) -> Matrix:
        """The excess of other causes and the service act as a coarser grain of exponential work."""
        return self.spectra.pace * self.spectra.variability(others)

    def _effect(self, up: Matrix, down: Matrix, memory: Matrix, grain: Matrix) -> Matrix:
        """The part of a burst's excess that is felt."""
        return buffered(self.spectra.loads, up, np.maximum(down, 1e-7), np.minimum(memory / grain, 1e14))

    @lazy
    def waits(self) -> Vector:
        """The mean delays by a closed formula, without solving any station."""
        spectra = self.spectra
        return spectra.crowding * spectra.loads * spectra.backlog * self.variation

    @lazy
    def is_direct(self) -> Vector:
        """The desks that only sources feed."""
        return self.layout.members.dot(np.add.reduce(self.layout.links)) == 0

    def _stages(self, row: int) -> int:
        """The most phases for a smooth stream; the servers' own phases multiply them."""
        servers = self.spectra.servers[row]
        return 6 if servers == 1 else 3 if servers <= 4 else 2

    def _sources(self, row: int) -> Feed | None:
        """The sources of a desk that nothing else feeds, with small laws for costly ones; None if a fit does better."""
        desk, is_single = self.layout.desks[row], self.spectra.servers[row] == 1
        given = {name: self.layout.model.arrival_of(name) for name in desk.classes}
        is_memoryless = len(given) == 1 and desk.services[0].order == 1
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
        return Feed(sources if len(sources) > 1 else sources[desk.classes[0]], self.wanted.item(row), is_true=is_true)

    def _modulated(self, row: int) -> Source:
        desk, rate = self.layout.desks[row], self.traffic.totals.item(row)
        up, down, memory = self.up.item(row), self.down.item(row), self.memory.item(row)
        rising, falling = down / (up + down) / memory, up / (up + down) / memory
        parts = self._surging_parts(row) if len(desk.classes) > 1 else [1.0]
        pairs = list(zip(self.traffic.shares[desk.stops].tolist(), parts, strict=True))
        lows = [rate * max(share - down * part, 0.0) for share, part in pairs]
        highs = [rate * (share + up * part) for share, part in pairs]
        d0 = np.array([[-rising - sum(lows), rising], [falling, -falling - sum(highs)]])
        marks = [np.array([[low, 0.0], [0.0, high]]) for low, high in zip(lows, highs, strict=True)]
        return marked(d0, marks, desk.classes)

    def _surging_parts(self, row: int) -> list[float]:
        """Each class surges as far as it moves in step with the desk's work."""
        own, down = self.layout.desks[row].stops, self.down.item(row)
        shares = self.traffic.shares[own]
        parts = shares * (np.maximum(self.spectra.class_excess[own], 0.0) + 1e-3 * self.arriving.item(row))
        shifts = parts / parts.dot(self.spectra.sizes[own]) - shares
        blend = min(1.0, least((1 - down) * shares / np.maximum(down * shifts, 1e-30)))
        return (shares + blend * shifts).tolist()

    def feed(self, row: int) -> Feed:
        """Before any correction."""
        desk, felt, wanted = self.layout.desks[row], self.arriving.item(row), self.wanted.item(row)
        if self.is_direct[row] and (found := self._sources(row)):
            return found
        if abs(felt) < _NEGLIGIBLE or (desk.speed == math.inf and not desk.sheds):
            return Feed(poisson(desk, self.traffic.rates), 0.0, wanted)
        if felt > 0:
            return Feed(self._modulated(row), self.felt.item(row), wanted)
        heard = self.heard.item(row)
        scv = max(1 + felt / heard, 1 / min(self._stages(row), 4))
        gaps = Moments(1 / self.traffic.totals.item(row), scv, 1.5)
        return Feed(shared(small_law(gaps, 4), desk, self.traffic), (scv - 1) * heard, wanted)
