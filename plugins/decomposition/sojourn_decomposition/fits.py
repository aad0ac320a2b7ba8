"""A small arrival process for each desk, with the excess that the desk feels."""

import math

import numpy as np

from sojourn.model import Law, Source
from sojourn.numerics.arith import Vector
from sojourn.numerics.lazy import lazy
from sojourn_decomposition.bursts import Moments, moments_of
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.spectra import Spectra
from sojourn_decomposition.stand_ins import Feed, marked, poisson, shared, small_law

_NEGLIGIBLE = 1e-7
_SOURCE_PHASES = 16  # the most that a desk fed by several sources takes as they are


class Fits:
    """By desk, the two-state modulation or the Erlang stages that have the excess `felt`."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic, self.layout = traffic, traffic.layout
        self.spectra = spectra = Spectra(traffic)
        self.felt = (spectra.kernel * spectra.arriving).sum(axis=0) / spectra.patience
        self.memory = np.where(self.felt > 0, self._memory(), 0.25 / traffic.totals)
        heard = (spectra.kernel / (1 + (spectra.frequencies[:, None] * self.memory) ** 2)).sum(axis=0)
        self.heard = np.maximum(heard, 0.02)
        self.size = self.felt / self.heard
        bursty = np.maximum(spectra.causes, 0) + 1e-12 * (spectra.surges > 0) + 1e-30
        surges = np.maximum(spectra.surges / traffic.totals[:, None], 0.02)
        self.variance = np.maximum(self.size, 0) / (2 * self.memory * traffic.totals)
        self.surge = np.maximum(np.exp((bursty * np.log(surges)).sum(axis=1) / bursty.sum(axis=1)), self.variance)

    def _memory(self) -> Vector:
        """From the bursty causes' excess over times shorter and longer than the desk's own."""
        spectra = self.spectra
        short, long = spectra.smoothed(np.maximum(spectra.parts, 0).sum(axis=2), spectra.relaxation * [[0.25], [4]])
        ratio = np.clip(short / np.maximum(long, 1e-30), 0.1, 0.97)
        return spectra.relaxation * (1 - ratio) / (4 * ratio - 0.25)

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
        return Feed(sources if len(sources) > 1 else sources[desk.classes[0]], self.felt[row], is_true=is_true)

    def _modulated(self, row: int) -> Source:
        desk, rate, memory = self.layout.desks[row], self.traffic.totals[row], self.memory[row]
        up, down = self.surge[row], min(self.variance[row] / self.surge[row], 1.0)
        rising, falling = down / (up + down) / memory, up / (up + down) / memory
        shares = parts = self.traffic.shares[desk.stops]
        if len(shares) > 1:  # each class surges as far as it moves in step with the desk's work
            sizes = self.spectra.sizes[desk.stops]
            parts = shares * (np.maximum(self.spectra.class_excess[desk.stops], 0) + 1e-3 * self.felt[row])
            parts = parts / (parts @ sizes)
            blend = min(1, ((1 - down) * shares / np.maximum(down * (parts - shares), 1e-30)).min())
            parts = shares + blend * (parts - shares)
        lows, highs = rate * np.maximum(shares - down * parts, 0), rate * (shares + up * parts)
        d0 = np.array([[-rising - lows.sum(), rising], [falling, -falling - highs.sum()]])
        return marked(d0, [np.diag(pair) for pair in zip(lows, highs, strict=True)], desk.classes)

    def feed(self, row: int) -> Feed:
        """Before any correction."""
        desk, spectra, felt, wanted = self.layout.desks[row], self.spectra, self.felt[row], self.spectra.felt[row]
        if self.is_direct[row] and (found := self._sources(row)):
            return found
        if abs(felt) < _NEGLIGIBLE or (spectra.is_delay[row] and not desk.sheds):
            return Feed(poisson(desk, self.traffic.rates), 0.0, wanted)
        if felt > 0:
            return Feed(self._modulated(row), felt, wanted)
        scv = max(1 + self.size[row], 1 / min(self._stages(row), 4))
        gaps = Moments(1 / self.traffic.totals[row], scv, 1.5)
        return Feed(shared(small_law(gaps, 4), desk, self.traffic), (scv - 1) * self.heard[row], wanted)
