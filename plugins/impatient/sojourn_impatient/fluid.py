"""BMAP/M/s+G, with the offered wait as a Markov fluid queue whose rates change with the level.

The wait falls at rate 1, and jumps by an exponential time of rate c = sμ when a job stays. By arrival phase, let f(x)
be its density and g(x) the rate of jumps across x. With G the cdf of patience, and for single arrivals,
-f' = f (D0 + G D1) + c g and g' = (1 - G) f D1 - c g. In a batch, g also counts the jobs that have yet to decide.
Gursoy, Mehr and Akar make G a step function; here each panel is solved by collocation with G as it is.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Count, CountMoments
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import stationary_levels
from sojourn.numerics.linalg import norm, row_sums
from sojourn.numerics.markov import occupancy
from sojourn_impatient.chain import lowest_level, rows
from sojourn_impatient.mesh import Mesh
from sojourn_impatient.offered import Centre, Resolver, Sampled
from sojourn_impatient.steady import Steady
from sojourn_impatient.times import Waits

_ENTRIES = 2_000_000


class _Panel(NamedTuple):
    """What a panel makes of the jumps that enter from below and, in its last rows, of the density from above."""

    density: Matrix  # by entry, node and phase
    jumps: Matrix  # by entry, jobs yet to decide, node and phase
    deciding: Matrix  # by entry, class and node


class Fluid(Steady):
    def __init__(self, centre: Centre, depth: float) -> None:
        super().__init__(centre, depth)
        arith = self.arith
        self.arrivals = centre.queue.arrivals(arith)
        self.order, self.batch = self.arrivals.order, len(self.arrivals.batches)
        self.fastest = centre.drain - self.arrivals.d0.min()
        self._calm = centre.drain + norm(self.arrivals.d1)
        # Where phases switch fast, one phase's equation gives way to the sum of all, which holds no fast rate.
        self._anchor = int(self.arrivals.phase.argmax()) if self.fastest > 100 * self._calm else None
        self.resolver = Resolver(centre, depth, self.fastest, stiff=True)
        self._panels: dict[tuple[Number, Number], _Panel] = {}
        self._swept: tuple[Mesh, list[_Panel], list[Matrix]] | None = None
        self._longest = max(law.upper if law else math.inf for law in self.resolver.patience) or math.inf
        # The levels below the servers need only the returns to 0, so a guess of what enters finds the mesh first.
        self._entering = np.concatenate([self.arrivals.phase @ batch for batch in self.arrivals.batches])
        mesh, _ = self.resolver.resolve(self._density, self.resolver.presplit(self.resolver.first_mesh()))
        self.bottom = lowest_level(centre, max(depth, 750))
        self.vectors, entering = self._boundary()
        if entering.any():
            self._entering = entering / entering.max()
        self.mesh, sampled = self.resolver.resolve(self._density, mesh)
        shrink = arith.exp(-self._log_peak)
        total = shrink + entering.max() * self.mesh.integral(self.resolver.kept(sampled.others[0]))
        self.vectors, self._unit = self.vectors * (shrink / total), entering.max() / total
        self.free, self._deciding = self.vectors.sum(axis=1), sampled.densities
        self.error = self.resolver.target / 20 + sampled.noise + 4 * arith.eps * (len(self.free) + depth)

    def _solved(self, widths: Vector, tails: list[Matrix], heads: list[Matrix]) -> list[_Panel]:
        """Collocation on many panels at once. The jumps are eliminated first, since they act on all phases alike."""
        arith, rule, order, batch, drain = self.arith, self.resolver.rule, self.order, self.batch, self.centre.drain
        count, nodes, eye = len(widths), len(rule.nodes), arith.eye(len(rule.nodes))
        falling, rising = widths[:, None, None] * rule.to_right, widths[:, None, None] * rule.from_left
        damping = arith.inv(eye + drain * rising)
        carried, spread = damping.sum(axis=2), damping @ rising
        # From where a job decides to where the next one does: the same place if it leaves, else the end of its jump.
        passes = [
            head[:, None, :] * eye + drain * spread * tail[:, None, :] for tail, head in zip(tails, heads, strict=True)
        ]
        system = falling[:, :, None, :, None] * self.arrivals.d0.T[:, None, :]
        summed = arith.zeros((count, nodes, nodes, order))
        for one, marks in zip(passes, self.arrivals.marks, strict=True):
            effect = falling
            for mark in marks:
                effect = effect @ one
                system += effect[:, :, None, :, None] * mark.T[:, None, :]
                summed += (effect - falling)[..., None] * mark.sum(axis=1) if self._anchor is not None else 0
        system = arith.eye(nodes * order).reshape(system.shape[1:]) - system
        landings = [drain * carried[..., None]]
        while len(landings) < batch:
            landings.append(passes[0] @ landings[-1])
        sources = np.concatenate([falling @ np.concatenate(landings, axis=2), arith.ones((count, nodes, 1))], axis=2)
        sources = sources[:, :, None, :, None] * arith.eye(order)[:, None, :]
        if self._anchor is not None:
            system[:, :, self._anchor], sources[:, :, self._anchor] = eye[..., None] - summed, sources.sum(axis=2)
        density = arith.solve(system.reshape(count, nodes * order, -1), sources.reshape(count, nodes * order, -1))
        density = density.swapaxes(1, 2).reshape(count, -1, nodes, order)

        jumps, deciding = arith.zeros((count, density.shape[1], batch, nodes, order)), [0] * len(tails)
        handed = 0
        for behind in range(batch - 1, -1, -1):
            lane = jumps[:, :, behind]
            lane[:, behind * order : (behind + 1) * order] = carried[:, None, :, None] * arith.eye(order)[:, None, :]
            for k, marks in enumerate(self.arrivals.marks):
                testing = density @ marks[behind] + handed
                lane += (spread * tails[k][:, None, :])[:, None] @ testing
                deciding[k] = deciding[k] + testing @ arith.ones(order)
            handed = drain * lane + heads[0][:, None, :, None] * testing
        return list(map(_Panel, density, jumps, np.stack(deciding, axis=2)))

    def _cached(self, mesh: Mesh, tails: list[Matrix], heads: list[Matrix]) -> list[_Panel]:
        """The panels in which some patience is left."""
        edges = mesh.edges[: np.count_nonzero(mesh.edges[:-1] < self._longest) + 1].tolist()
        keys = list(pairwise(edges))
        new = np.array([index for index, key in enumerate(keys) if key not in self._panels], dtype=int)
        chunk = max(1, _ENTRIES // (len(mesh.rule.nodes) * self.order * self.batch) ** 2)
        for first in range(0, len(new), chunk):
            part = new[first : first + chunk]
            solved = self._solved(mesh.widths[part], [tail[part] for tail in tails], [head[part] for head in heads])
            self._panels.update(zip([keys[index] for index in part], solved, strict=True))
        self._panels = {key: self._panels[key] for key in keys}
        return list(self._panels.values())

    @lazy
    def _lone_return(self) -> Matrix:
        """The phase at the end of a jump that nobody joins."""
        drain = self.centre.drain
        return drain * occupancy(self.arrivals.d0 + self.arrivals.d1, drain * self.arith.ones(self.order), self.arith)

    def _sweep_down(self, panels: list[_Panel]) -> list[Matrix]:
        """By panel, what enters it for each jump from below: that jump, and the density that it brings from above."""
        lanes, eye, entries = self.order * self.batch, self.arith.eye(self.order), []
        returns = np.tile(self._lone_return, (self.batch, 1))
        for panel in reversed(panels):
            above = panel.jumps[:, :, -1].reshape(-1, lanes).dot(returns)
            entries.append(self.arith.solve_left(above[:lanes], eye - above[lanes:]))
            returns = panel.density[:lanes, 0] + entries[-1].dot(panel.density[lanes:, 0])
            returns = returns / row_sums(returns)[:, None]
        self.returns = returns
        return entries[::-1]

    def _beyond(self, jumps: Matrix) -> _Panel:
        """Past the longest patience jumps only fade, at the rate of the servers. This is what they give at first."""
        density = jumps.sum(axis=0) @ self._lone_return
        handed = self.centre.drain * (np.arange(self.batch) @ jumps).sum()
        sizes = (enumerate(marks, 1) for marks in self.arrivals.marks)
        deciding = [sum((size * (density @ mark).sum() for size, mark in marks), handed) for marks in sizes]
        return _Panel(density, jumps[0], np.array(deciding))

    def _density(self, mesh: Mesh, tails: list[Matrix], heads: list[Matrix]) -> Sampled:
        """Sweeps down for the phase in which a jump across each edge returns to it, then up for the densities."""
        arith, lanes = self.arith, self.order * self.batch
        if self._swept is None or self._swept[0] is not mesh:
            panels = self._cached(mesh, tails, heads)
            self._swept = mesh, panels, self._sweep_down(panels)
        (_, panels, entries), jumps, weights, sizes = self._swept, self._entering, [], [arith.one]
        for panel, falling in zip(panels, entries, strict=True):
            weights.append(np.concatenate([jumps, jumps.dot(falling)]))
            jumps = weights[-1].dot(panel.jumps[:, :, -1].reshape(-1, lanes))
            sizes.append(max(map(abs, jumps.tolist())) or arith.one)
            jumps = jumps / sizes[-1]
        logs = np.cumsum(arith.log(np.array(sizes)))
        self._log_peak = logs.max()
        scaled = (np.array(weights) * arith.exp(logs[:-1] - self._log_peak)[:, None])[:, None, :]
        fading = arith.exp(logs[-1] - self._log_peak - self.centre.drain * (mesh.x - self._longest)[len(panels) :])
        beyond = self._beyond(jumps.reshape(self.batch, -1))

        def combined(parts: list[Matrix], later: Matrix) -> Matrix:
            stack = np.array(parts)
            within = (scaled @ stack.reshape(*stack.shape[:2], -1)).reshape(len(stack), *stack.shape[2:])
            return np.concatenate([within, later])

        self._jumps = combined([panel.jumps[:, 0] for panel in panels], fading[..., None] * beyond.jumps)
        deciding = combined([panel.deciding for panel in panels], fading[:, None] * beyond.deciding[:, None])
        density = combined([panel.density for panel in panels], fading[..., None] * beyond.density).sum(axis=2)
        reach = mesh.x[density > density.max() / 1000].max()
        return Sampled(list(deciding.swapaxes(0, 1)), [density], self._rounding(reach))

    def _rounding(self, reach: Number) -> float:
        """The rounding of a rate acts over the waits that matter or, with an anchor, until the phases have mixed."""
        memory = reach
        if self._anchor is not None:
            moves = self.arrivals.d0 + self.arrivals.d1
            rest = np.arange(self.order) != self._anchor
            memory = min(reach, norm(occupancy(moves[rest][:, rest], moves[rest, self._anchor], self.arith)))
        return 8 * self.arith.eps * float(self.fastest * memory + self._calm * reach)

    def _boundary(self) -> tuple[Matrix, Vector]:
        """The levels with a server idle, summing to 1, and the jumps from 0 that they start."""
        top, order, plain = self.centre.servers - 1, self.order, rows(self.centre, 0)

        def row(level: int) -> dict[int, Matrix]:
            blocks = plain(level)
            for size in range(top + 1 - level, self.batch + 1):
                behind = level + size - top - 1
                blocks[size] = blocks[size] @ np.maximum(self.returns[behind * order : (behind + 1) * order], 0)
            return blocks

        vectors = np.array(stationary_levels(row, top, self.arith, max_up=self.batch, bottom=self.bottom).vectors)
        entering = self.arith.zeros((self.batch, order))
        for idle, vector in enumerate(vectors[::-1][: self.batch], 1):
            entering[: self.batch + 1 - idle] += np.array([vector @ d for d in self.arrivals.batches[idle - 1 :]])
        return vectors, entering.reshape(-1)

    def _waits(self, job_class: int) -> Waits:
        idle = np.arange(len(self.vectors), 0, -1)
        marks = enumerate(self.arrivals.marks[job_class], 1)
        prompt = sum(np.minimum(idle, size) @ (self.vectors @ mark.sum(axis=1)) for size, mark in marks)
        return Waits(self.resolver, job_class, self.mesh, self._deciding[job_class] * self._unit, prompt)

    def count(self, name: str) -> Count:
        return super().count(name) if self.batch == 1 else CountMoments([self.mean_count(name, [0])], self.arith)

    def crowded(self) -> tuple[Vector, int]:
        from sojourn_impatient.lengths import queue_lengths

        is_kept = np.count_nonzero(self.resolver.kept(self._jumps.sum(axis=2)), axis=1) > 0
        jumps = np.where(is_kept[:, None, None], self._jumps * self._unit, self.arith.zero)
        return queue_lengths(self.resolver, self.arrivals, self.mesh, jumps, self._anchor)

    def details(self) -> dict[str, object]:
        return {"levels": self.vectors, "lowest_level": self.bottom, "Psi": self.returns, "panels": self.mesh.edges}
