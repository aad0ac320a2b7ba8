"""The counts of an orbit whose far levels are fitted. Only a value of a distribution visits every level."""

import math

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Table
from sojourn.numerics.lazy import lazy
from sojourn.numerics.powers import powers
from sojourn.numerics.quadrature import digits_of
from sojourn_retrial.far import Fit

_CHUNK = 8192
_ORDER = 8  # of the moments that the first rule serves


class FarLevels:
    """All levels, as the `head` and a rule of a few hundred nodes for the sum over the others."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.arith = fit, fit.arith
        self._decay, self._shape = -float(fit.masses[0]), abs(float(fit.masses[1])) * (fit.start + fit.offset) + 1
        if not self._decay > 100 * fit.error:
            raise AccuracyError("the load of the orbit is too near 1 for this precision")
        nodes, weights = self._rule(_ORDER)
        logs = fit.log_masses(nodes, fit.powers(nodes))
        self._log_scale = -logs.max()
        head = fit.head[:-1] / fit.head[-1].sum() * self.arith.exp(self._log_scale)
        total = head.sum() + weights @ self.arith.exp(logs + self._log_scale)
        self.head, self._log_scale = head / total, self._log_scale - self.arith.log(total)
        self._summed: dict[int, tuple[Vector, Matrix]] = {}

    def _end(self, order: int, depth: float) -> float:
        """The masses fall like a gamma density. Beyond this level, a moment has only exp(-`depth`) left."""
        shape = self._shape + order
        return self.fit.start + (shape + math.sqrt(2 * shape * depth) + depth) / self._decay

    def _rule(self, order: int) -> tuple[Vector, Vector]:
        """The nodes are whole levels at first, and then spread out exponentially.

        The sum over all levels and this one both equal an integral, but for the same correction at their left end.
        """
        arith, digits = self.arith, digits_of(self.arith)
        width = math.ceil((digits + math.sqrt(2 * digits * (self._shape + order))) / 5)
        whole = math.ceil(width * digits)
        steps = arith.array(np.arange(whole + math.ceil(width * math.log(self._end(order, digits)))))
        spread = arith.exp((steps - whole) / width)
        return self.fit.start + steps + spread, 1 + spread / width

    def _masses(self, levels: Vector) -> tuple[Vector, Matrix]:
        """With the `powers` of these levels."""
        powers = self.fit.powers(levels)
        return self.arith.exp(self.fit.log_masses(levels, powers) + self._log_scale), powers

    def at(self, levels: Vector) -> list[Vector]:
        """The probabilities by state of some rising levels."""
        listed = int(levels.searchsorted(len(self.head)))
        masses, powers = self._masses(self.arith.array(levels[listed:]))
        return [*self.head[levels[:listed]], *(powers * masses).T @ self.fit.states]

    def summed(self, order: int) -> tuple[Vector, Matrix]:
        """Levels, and their weights by state, for the mean of any polynomial of this order in the level."""
        if (order := max(order, _ORDER)) not in self._summed:
            nodes, weights = self._rule(order)
            masses, powers = self._masses(nodes)
            levels = np.concatenate([self.arith.array(np.arange(len(self.head))), nodes])
            self._summed[order] = levels, np.concatenate([self.head, (powers * (masses * weights)).T @ self.fit.states])
        return self._summed[order]

    @lazy
    def phase(self) -> Vector:
        """The probabilities of the states, whatever the orbit."""
        return np.maximum(self.summed(0)[1].sum(axis=0), self.head.sum(axis=0))

    def cut(self, missing: float) -> tuple[int, float]:
        """A level beyond which at most `missing` lies, and a bound on what does."""
        levels = np.linspace(self.fit.start, self._end(1, 20 - 1.2 * math.log(missing)), 256).astype(np.int64) + 1
        beyond = self._masses(self.arith.array(levels))[0].astype(float) * (levels + 2 / self._decay)
        last = min(int(np.flatnonzero(beyond > missing).max(initial=0)) + 1, len(levels) - 1)
        return int(levels[last]), float(beyond[last])

    def table(self, added: Vector, top: int) -> Vector:
        """The law of the level, up to `top`, plus `added[state]`."""
        arith, amounts = self.arith, np.unique(added)
        groups = arith.array((added == amounts[:, None]).astype(int))
        table, series = arith.zeros(top + 1 + int(amounts[-1])), groups @ self.fit.states.T
        for more, masses in zip(amounts, groups @ self.head.T, strict=True):
            table[more : more + len(masses)] += masses
        for first in range(self.fit.start, top + 1, _CHUNK):
            masses, powers = self._masses(arith.array(np.arange(first, min(first + _CHUNK, top + 1))))
            for more, part in zip(amounts, series @ powers * masses, strict=True):
                table[first + more : first + more + len(part)] += part
        return np.maximum(table, arith.zero, out=table)


class LongCount(Table):
    """The level plus `added[state]`. The table reaches `top`; the moments need none."""

    def __init__(self, levels: FarLevels, added: Vector, top: int) -> None:
        self.levels, self.added, self.top, self.arith = levels, added, top, levels.arith
        self.upper = top + int(added.max())

    @lazy
    def probabilities(self) -> Vector:
        return self.levels.table(self.added, self.top)

    def _about(self, centre: Number, order: int) -> Number:
        levels, weights = self.levels.summed(order)
        inside = self.levels.phase @ self.added if centre else 0  # each part is centred, or their powers would cancel
        own, added = (
            powers(part, order + 1, self.arith)
            for part in (levels - (centre - inside), self.arith.array(self.added) - inside)
        )
        return sum(math.comb(order, k) * part for k, part in enumerate((own * (added[::-1] @ weights.T)).sum(axis=1)))

    def moment(self, order: int) -> Number:
        return self._about(0, order)

    def variance(self) -> Number:
        return self._about(self.moment(1), 2)
