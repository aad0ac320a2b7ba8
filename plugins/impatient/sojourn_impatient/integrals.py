"""M/M/s/K+G by the integrals of Baccelli and Hebuterne (1981) and, with a capacity, of Movaghar (1998).

Let y(x) be the mean number of jobs that arrive within x and are still patient. With all servers busy, the offered
wait x and a queue of j have a density in proportion to exp(-sμx) y(x)ʲ / j!.
"""

import math

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Unavailable
from sojourn.numerics.law_integrals import poisson_reach
from sojourn.numerics.levels import scaled_products
from sojourn.numerics.shapes import DeferredCount
from sojourn_impatient.mesh import Mesh
from sojourn_impatient.offered import Centre, Resolver, Sampled
from sojourn_impatient.steady import Steady
from sojourn_impatient.times import Waits

_MAX_TERMS = 1e9


def poisson_window(mean: Number, most: float, depth: float) -> tuple[int, int]:
    """The counts that hold all but exp(-depth) of a Poisson law cut off above `most`."""
    middle = min(float(mean), most)
    return max(0, math.floor(middle - math.sqrt(2 * depth * middle)) - 1), int(
        min(most, poisson_reach(middle + 1e-9, depth))
    )


class Integrals(Steady):
    def __init__(self, centre: Centre, depth: float) -> None:
        super().__init__(centre, depth)
        arith = self.arith
        self.resolver = Resolver(centre, depth, centre.drain + centre.rate)
        self.mesh, sampled = self.resolver.resolve(self._density, self.resolver.first_mesh())
        admitted = self.resolver.kept(sampled.densities[0])
        refused = self.resolver.kept(sampled.others[0]) if sampled.others else 0 * admitted
        load = centre.rate / centre.mu
        self.bottom, top = poisson_window(load, centre.servers - 1, max(depth, 750))
        free = scaled_products(load / arith.array(np.arange(self.bottom + 1, top + 1)), arith)
        entering = centre.rate * free[-1] if top == centre.servers - 1 else arith.zero
        free = free * arith.exp(-self._peak)
        total = free.sum() + entering * self.mesh.integral(admitted + refused)
        self.free, self._admitted, self._refused = (
            free / total,
            admitted * (entering / total),
            refused * (entering / total),
        )
        self.error = sampled.noise + self.resolver.target / 100 + arith.eps * math.sqrt(len(free))

    def _density(self, mesh: Mesh, tails: list[Matrix], _: list[Matrix]) -> Sampled:
        centre, arith = self.centre, self.arith
        staying = centre.staying(tails)
        slope = staying - centre.drain
        # Summed outwards from the peak, the exponent has small rounding where it matters.
        anchor = int((slope[:, -1] > 0).sum().clip(max=len(slope) - 1))
        exponent = mesh.heads(slope, anchor)
        at_zero, parts = exponent[0, 0], [exponent]
        if centre.room is not None:
            arrived = np.maximum(mesh.heads(staying), 0)
            parts = [exponent + part for part in _log_below_and_at(centre.room, arrived, arith)]
        peak = max(part.max() for part in parts)
        self._peak = peak - at_zero
        admitted, *others = (arith.exp(part - peak) for part in parts)
        bulk = np.maximum(*parts) > peak - 10 if others else exponent > peak - 10
        size = centre.drain * (mesh.x[bulk].max() - mesh.x[bulk].min()) + self.depth
        if centre.room is not None and (most := float(arrived[bulk].max())) > centre.room / 2:
            size += most * math.log(2 + most)
        return Sampled([admitted] * len(tails), others, 4 * arith.eps * float(size))

    def _waits(self, job_class: int) -> Waits:
        return Waits(self.resolver, job_class, self.mesh, self._admitted, self.free.sum())

    def lost(self, job_class: int) -> Number:
        return self.mesh.integral(self._refused)

    def admitted(self, job_class: int) -> Number:
        return self.waits(job_class).admitted

    def details(self) -> dict[str, object]:
        return {"panels": self.mesh.edges}

    def crowded(self) -> tuple[Vector, int]:
        return self._mixed_poisson(list(range(len(self.centre.rates))))

    def class_count(self, name: str, job_class: int) -> Count:
        if name == "jobs" or self.centre.room is not None:
            return super().class_count(name, job_class)
        mean = self.mean_count(name, [job_class])
        return DeferredCount(mean, lambda: self.joined(name, *self._mixed_poisson([job_class])), self.arith)

    def _mixed_poisson(self, classes: list[int]) -> tuple[Vector, int]:
        """The queue of these classes, on panels that are short against the spread of a Poisson count."""
        arith, mesh, room = self.arith, self.mesh, math.inf if self.centre.room is None else self.centre.room
        tails = [mesh.sample(law)[0] * (k in classes) for k, law in enumerate(self.resolver.patience)]
        arrived = mesh.heads(self.centre.staying(tails))
        density = self._admitted + self._refused
        roots = np.sqrt(arrived[:, [0, -1]].astype(float).clip(0, room))
        fine = mesh.split(np.where(density.max(axis=1) > 0, np.ceil(roots[:, 1] - roots[:, 0]).clip(1), 1).astype(int))
        means, weights = (mesh.on(fine, part) for part in (arrived, density))
        used = weights[:, weights.shape[1] // 2] > 0
        means, weights = self._merged(means[used], (weights * mesh.rule.from_left[-1] * fine.widths[:, None])[used])
        windows = [
            (poisson_window(row[0], room, self.depth)[0], poisson_window(row[-1], room, self.depth)[1]) for row in means
        ]
        if not windows:
            return arith.zeros(1), 0
        first, last = windows[0][0], windows[-1][1]
        if sum(high - low for low, high in windows) * means.shape[1] > _MAX_TERMS:
            raise Unavailable(f"gives only its mean, since a queue of {last:,} jobs is too long for a table")
        steps, total = arith.log(arith.array(np.arange(first + 1, last + 1))), arith.zeros(last - first + 1)
        for (low, high), row, weight in zip(windows, means, weights, strict=True):
            logs = arith.zeros((len(row), high - low + 1))
            ratios = arith.log(np.maximum(row, arith.number(1e-300)))[:, None] - steps[low - first : high - first]
            logs[:, 1:] = np.cumsum(ratios, axis=1)
            terms = arith.exp(logs - logs.max(axis=1)[:, None])
            total[low - first : high - first + 1] += (weight / terms.sum(axis=1)) @ terms
        return total, first

    def _merged(self, means: Matrix, weights: Matrix) -> tuple[Matrix, Matrix]:
        """Where many panels have nearly the same mean, their weights move to the nodes of one."""
        cells, starts = np.unique((8 * np.sqrt(means[:, 0].astype(float).clip(0))).astype(int), return_index=True)
        if len(means) < 500 + 4 * len(cells):
            return means, weights
        rule, kept = self.mesh.rule, np.ones(len(means), dtype=bool)
        for first, end in zip(starts, [*starts[1:], len(means)], strict=True):
            part = slice(first, end - 1)  # the last panel may reach far beyond the cell
            if end - first > 4 and (span := means[end - 2, -1] - (low := means[first, 0])) > 0:
                shares = (means[part].reshape(-1) - low) / span
                weights[first] = weights[part].reshape(-1) @ rule.interpolation(shares, self.arith)
                means[first], kept[first + 1 : end - 1] = low + span * rule.nodes, False
        return means[kept], weights[kept]


def _log_below_and_at(count: int, means: Matrix, arith: Arith) -> tuple[Matrix, Matrix]:
    """The logarithms of P(N < count) and P(N = count) for Poisson variables N."""
    at = count * arith.log(means) - means - arith.lgamma(arith.number(count + 1))
    below = arith.gamma_tail(count, means)
    far = below < 1e-200
    logs = arith.log(np.where(far, arith.one, below))
    if far.any():
        total = term = count / means[far]
        for k in range(count - 1, 0, -1):
            term = term * k / means[far]
            total = total + term
            if (term <= arith.eps * total).all():
                break
        logs[far] = at[far] + arith.log(total)
    return logs, at
