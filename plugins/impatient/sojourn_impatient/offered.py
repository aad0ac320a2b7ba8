"""The offered wait, which a job of unlimited patience would have, on a mesh that is refined until it is resolved."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.model import Queue
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn_impatient.mesh import Mesh, chebyshev_rule, graded

_MAX_NODES = 8_000_000
_MAX_ROUNDS = 200
_SPAN = 4  # the logarithm of the factor by which a density may change within a panel of a stiff mesh
_MANY_STEPS = 2000  # of patience; so many make short panels, for which a low degree does


class Centre:
    """A queue's numbers. `drain` is the rate of completions while all servers are busy."""

    def __init__(self, queue: Queue, arith: Arith, tol: float) -> None:
        self.queue, self.arith, self.tol, self.servers = queue, arith, tol, queue.servers
        self.mu = queue.services[0].job_rate(arith)
        self.drain = self.servers * self.mu
        self.rates = queue.arrival_rates(arith)
        self.rate = sum(self.rates)
        self.room = queue.capacity - queue.servers if isinstance(queue.capacity, int) else None
        self.laws = [queue.patience_of(name) for name in queue.class_names]

    def staying(self, tails: Sequence[Matrix]) -> Matrix:
        """The rate of the arrivals that stay, from the tail of each class's patience."""
        return np.tensordot(np.array(self.rates), np.array(tails), 1)

    def patience(self) -> list[Time | None]:
        return [law.variable(self.arith) if law else None for law in self.laws]


class Sampled(NamedTuple):
    """What a density gives on one mesh, in any common unit.

    `densities` has an entry for each class. `others` must be resolved too. `noise` is their relative rounding.
    """

    densities: list[Matrix]
    others: Sequence[Matrix] = ()
    noise: float = 0


Density: TypeAlias = Callable[[Mesh, list[Matrix], list[Matrix]], Sampled]
"""Takes the mesh and, by class, the tail and the cdf of patience there."""


class Resolver:
    """Finds a mesh for the densities, with all that is below exp(-depth) of a density's peak left out.

    `fastest` bounds the rates at which anything changes. A `stiff` density needs fine panels on both sides of a jump.
    """

    def __init__(self, centre: Centre, depth: float, fastest: Number, *, stiff: bool = False) -> None:
        self.centre, self.depth, self.arith, self.stiff = centre, depth, centre.arith, stiff
        self.patience = centre.patience()
        self.target = centre.tol / 1000
        self.finest = (4 if stiff else 8) / fastest
        laws = [law for law in self.patience if law is not None]
        self.unit = min(1 / fastest, *(law.scale() for law in laws))
        kinks = [point for law in laws for point in (*law.atoms(), law.lower, law.upper) if 0 < point < math.inf]
        self.kinks = np.unique(self.arith.array(kinks))
        digits = -math.log10(self.target)
        half = digits / 2.5 if len(kinks) > _MANY_STEPS else (5 + digits) / 2 if stiff else 6 + digits / 2
        self.rule = chebyshev_rule(2 * max(math.ceil(half), 4), self.arith)
        self.floor = self.arith.exp(self.arith.number(-depth))

    def _edges(self, start: Number, end: Number) -> Vector:
        breaks = np.concatenate([[start], self.kinks[(start < self.kinks) & (self.kinks < end)], [end]])
        return graded(breaks, self.finest, self.arith, both_ends=self.stiff)

    def first_mesh(self) -> Mesh:
        """It ends where the wait would be negligible with Poisson arrivals and unlimited room."""
        centre, arith = self.centre, self.arith
        start, fall = self.depth / centre.drain, 0
        while start < 1e250:
            x = start * arith.array(2 ** np.arange(12))
            staying = centre.staying([law.sf(x) if law else arith.ones(len(x)) for law in self.patience])
            falls = fall + np.cumsum(np.maximum(centre.drain - staying, 0) * x)
            if centre.room is not None:
                falls = np.maximum(falls, (centre.drain * x - 2 * centre.room) / 2)
            if falls[-1] > self.depth:
                return Mesh(self._edges(arith.zero, 2 * x[np.argmax(falls > self.depth)]), self.rule, arith)
            start, fall = 2 * x[-1], falls[-1]
        raise AccuracyError("the waits exceed the range of the arithmetic")

    def presplit(self, mesh: Mesh) -> Mesh:
        """Cut as finely as the density under Poisson arrivals would need, which spares `resolve` some rounds."""
        starts = mesh.edges[:-1]
        staying = self.centre.staying([law.sf(starts) if law else 0 * starts + 1 for law in self.patience])
        rises = ((staying - self.centre.drain) * mesh.widths).astype(float)
        after = np.cumsum(rises)
        heights = np.maximum(after, after - rises)
        parts = np.ceil(abs(rises) / _SPAN).clip(1, 64).astype(int)
        return mesh.split(np.where(heights > heights.max() - self.depth, parts, 1))

    def resolve(self, density: Density, mesh: Mesh) -> tuple[Mesh, Sampled]:
        for _ in range(_MAX_ROUNDS):
            if mesh.x.size > _MAX_NODES:
                break
            samples = {id(law): law for law in self.patience}
            sampled = {key: mesh.sample(law) for key, law in samples.items()}
            tails, heads = ([sampled[id(law)][side] for law in self.patience] for side in (0, 1))
            found = density(mesh, tails, heads)
            counts = self._counts(mesh, found, tails, heads)
            ends = [abs(values[-1, -1]) > self._cutoff(values) for values in (*found.densities, *found.others)]
            if counts.max() > 1:
                mesh = self._split(mesh, counts)
            elif any(ends):
                mesh = mesh.with_edges(self._edges(mesh.edges[-1], 4 * mesh.edges[-1]))
            else:
                return mesh, found
        raise AccuracyError(f"the waiting time is not resolved by {len(mesh.widths):,} panels; loosen tol")

    def _split(self, mesh: Mesh, counts: Vector) -> Mesh:
        """A law may be singular at 0, so the first panel is cut ever finer towards it."""
        if counts[0] == 1 or mesh.widths[0] > self.finest:
            return mesh.split(counts)
        counts[0] = 1
        return mesh.split(counts).with_edges(mesh.edges[1] / self.arith.array(3 ** np.arange(1, 10)))

    def _cutoff(self, values: Matrix) -> Number:
        """Densities come with a peak near 1, and doubles lose their digits on the way to underflow."""
        return max(self.floor * values.max(), 1e-300 if self.arith.native else 0)

    def kept(self, values: Matrix) -> Matrix:
        """The values, with 0 on the panels that are left out."""
        sizes = abs(values).max(axis=1)
        return np.where((sizes > self._cutoff(sizes))[:, None], values, self.arith.zero)

    def _counts(self, mesh: Mesh, found: Sampled, tails: list[Matrix], heads: list[Matrix]) -> Vector:
        """Into how many parts each panel has to be cut."""
        noise = found.noise + 64 * self.arith.eps
        counts = np.ones(len(mesh.widths), dtype=int)
        for values in found.others:
            counts = np.maximum(counts, self._relative(mesh, values, noise))
        for density, tail, head in zip(found.densities, tails, heads, strict=True):
            counts = np.maximum(counts, self._relative(mesh, density, noise))
            density = self.kept(density)
            counts = np.maximum(counts, self._relative(mesh, density * tail, noise))
            leaving = density * head
            rough = mesh.roughness(leaving) * mesh.widths > (self.target + noise) * abs(mesh.pieces(leaving)).sum()
            weight = np.maximum(self.centre.rate * mesh.widths, 1)
            matters = (tail[:, 0] > self.floor) & (tail_any(density) > 0)
            rough |= matters & (
                mesh.roughness(tail) > (self.target / weight + self.depth * self.arith.eps) * tail[:, 0]
            )
            counts = np.maximum(counts, 1 + 2 * rough)
        is_tiny = mesh.widths < self.target / 100 * np.maximum(mesh.edges[1:], self.unit)
        return np.where(is_tiny, 1, counts)

    def _relative(self, mesh: Mesh, values: Matrix, noise: float) -> Vector:
        """For a function that has to keep its digits where it is small."""
        sizes = abs(values)
        largest, least, rough = sizes.max(axis=1), sizes[:, 1:-1].min(axis=1), mesh.roughness(values)
        fails = (rough > (self.target + noise) * largest) | (rough > (1e4 * self.target + noise) * least)
        fails &= largest > self._cutoff(largest)
        spread = np.log(np.maximum((least[fails] / largest[fails]).astype(float), 1e-100))
        counts = np.ones(len(largest), dtype=int)
        counts[fails] = np.maximum(np.ceil(-spread / (3 if self.stiff else 11)), 2).clip(max=16)
        return counts


def tail_any(values: Matrix) -> Vector:
    """Whether a panel or any later one holds a value."""
    return np.logical_or.accumulate((values != 0).any(axis=1)[::-1])[::-1]
