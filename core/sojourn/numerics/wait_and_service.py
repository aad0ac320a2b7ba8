"""A waiting time plus an independent service of any law, to about four digits. Double precision only."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.lazy import lazy

_ODDS = np.sinh(np.linspace(-2.3, 3, 400)) * 3.3  # the log-odds of the quantiles that cut a law into cells
_CHUNK = 2000


def _cuts(time: Time, odds: Vector, mass: float = 1) -> Vector:
    """Quantiles of the last `mass` of a time."""
    above = mass / (1 + np.exp(odds))
    return np.unique(time.quantile(1 - above, above))


class WaitAndService(Time):
    def __init__(self, wait: Time, service: Time) -> None:
        self.wait, self.service, self.arith = wait, service, service.arith
        self.lower = service.lower

    @property
    def approximation(self) -> str:  # type: ignore[override]
        """Read when asked for, so that a mean does not build the wait's shape."""
        return self.wait.approximation

    def moment(self, order: int) -> Number:
        if self.service.moment(order) == math.inf:
            return math.inf
        waits, services = ([1, *map(time.moment, range(1, order + 1))] for time in (self.wait, self.service))
        return sum(math.comb(order, j) * waits[j] * services[order - j] for j in range(order + 1))

    def variance(self) -> Number:
        return self.wait.variance() + self.service.variance()

    def atoms(self) -> Sequence[Number]:
        atoms = self.service.atoms()
        return atoms if len(atoms) <= len(_ODDS) else ()

    @lazy
    def _tail(self) -> tuple[Vector, Vector]:
        """Points, and the logarithm of the wait's tail there; its last slope goes on."""
        chance = float(self.wait.sf(np.zeros(1))[0])
        if chance < 1e-200:
            return np.array([0, 1.0]), np.full(2, -1e3)
        x = np.unique(np.append(0, _cuts(self.wait, _ODDS[abs(_ODDS - 4) < 14], chance)))
        logs = np.log(np.maximum(self.wait.sf(x), 1e-300))
        return np.append(x, 100 * x[-1]), np.append(logs, logs[-1] + 99 * x[-1] * np.diff(logs)[-1] / np.diff(x)[-1])

    @lazy
    def _cells(self) -> tuple[Vector, Vector, Vector]:
        """The ends of cells of the service, and its tail at the left end of each and beyond the last."""
        if isinstance(self.service, Atoms) and len(self.service.values) <= len(_ODDS):
            return self.service.values, self.service.values, np.append(1, self.service.sf(self.service.values))
        cuts = _cuts(self.service, _ODDS)
        return np.append(self.lower, cuts[:-1]), cuts, np.append(1, self.service.sf(cuts))

    def _parts(self, x: Vector) -> tuple[Matrix, Matrix]:
        """By point and cell, the chance of a service there that ends by x, and the time that it leaves for waiting."""
        left, right, tails = self._cells
        masses = -np.diff(np.maximum(tails, self.service.sf(x)[:, None]), axis=1)
        return masses, x[:, None] - (left + np.minimum(right, x[:, None])) / 2

    def _waited(self, x: Vector, *, is_density: bool) -> Vector:
        points, logs = self._tail
        found = []
        for piece in np.array_split(x, 1 + len(x) // _CHUNK):
            masses, rests = self._parts(piece)
            if is_density:
                cell = np.clip(np.searchsorted(points, rests) - 1, 0, len(points) - 2)
                masses = masses * (-np.diff(logs) / np.diff(points))[cell]
            found.append((masses * np.exp(np.interp(rests, points, logs))).sum(axis=1))
        return np.concatenate(found)

    def sf(self, x: Vector) -> Vector:
        return self.service.sf(x) + self._waited(x, is_density=False)

    def cdf(self, x: Vector) -> Vector:
        return self.service.cdf(x) - self._waited(x, is_density=False)

    def pdf(self, x: Vector) -> Vector:
        return self.service.pdf(x) * -np.expm1(self._tail[1][0]) + self._waited(x, is_density=True)
