"""The levels of a queue as two independent sides, arrivals and service, and what their small matrices tell of R."""

import math
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.linalg import kron, norm, row_sums, with_diagonal
from sojourn.numerics.markov import leads, stationary

_LOGS = np.geomspace(1e-4, 10, 16)  # of the moduli at which eigenvalues are looked for
_NEGATIVE_LOGS = _LOGS[9:]


class Side(NamedTuple):
    """The moves of arrivals, or of service, without and with a job. `quiet` has its true diagonal."""

    quiet: Matrix
    moving: Matrix

    def at(self, weights: Vector) -> Matrix:
        return self.quiet + weights[:, None, None] * self.moving

    def rate_and_lead(self) -> tuple[float, float]:
        """Jobs per time unit, and how many more come in the long run from the best first phase than from the worst."""
        rates, generator = row_sums(self.moving), with_diagonal(self.quiet + self.moving)
        law = stationary(generator, DOUBLE)
        return float(law @ rates), float(np.ptp(leads(generator, law, rates)))


class Spectrum(NamedTuple):
    """R's largest eigenvalue is `decay`, and its other real ones lie from about `low` to `high`.

    `angle` is how far the sides' own eigenvalues turn from the real axis, in right angles, and `memory` counts the
    events over which a phase is remembered. Moving the phase at each rise changes the drift by at most `leverage`.
    """

    decay: float
    low: float
    high: float
    angle: float
    memory: float
    leverage: float


class Sides(NamedTuple):
    """Jobs come and go one at a time. `service` is `servers` copies of `server` side by side."""

    arrivals: Side
    service: Side
    server: Side
    servers: int = 1
    is_slotted: bool = False

    def up_times(self, right: Matrix) -> Matrix:
        """The block up times a matrix."""
        few, columns = len(self.arrivals.quiet), right.shape[1]
        moved = (self.arrivals.moving @ right.reshape(few, -1)).reshape(few, -1, columns)
        return (self.service.quiet @ moved if self.is_slotted else moved).reshape(-1, columns)

    def times_down(self, left: Matrix) -> Matrix:
        """A matrix times the block down."""
        many = len(self.service.quiet)
        moved = (left.reshape(-1, many) @ self.service.moving).reshape(len(left), -1, many)
        return (self.arrivals.quiet.T @ moved if self.is_slotted else moved).reshape(left.shape)

    def laws(self, decay: float) -> tuple[Vector, Vector]:
        """The stationary law of the phase, and its law far out in the tail, by a step of inverse iteration from it."""

        def of(side: Side, single: Side, copies: int, weight: float) -> tuple[Vector, Vector]:
            law, tilted = stationary(side.quiet + side.moving, DOUBLE), side.quiet + weight * side.moving
            root = copies * np.linalg.eigvals(single.quiet + weight * single.moving).real.max()
            near = np.eye(len(law)) * (root + 1e-12 * (norm(tilted) + norm(side.quiet))) - tilted
            far = DOUBLE.solve_left(law, near)
            return law, far / far.sum()

        arrivals = of(self.arrivals, self.arrivals, 1, 1 / decay)
        service = of(self.service, self.server, self.servers, decay)
        return kron(arrivals[0], service[0]), kron(arrivals[1], service[1])

    def _growth(self, z: Vector) -> Matrix:
        """The two largest rates at which E[z^level] grows, for each real z. One is 0 where 1 / z is an eigenvalue."""
        rates = []
        for side, weights in ((self.arrivals, z), (self.server, 1 / z)):
            values = np.linalg.eigvals(side.at(weights))
            parts = np.log(abs(values) + 1e-300) if self.is_slotted else values.real
            rates.append(np.sort(np.column_stack([parts, np.full(len(z), -1e300)]))[:, :-3:-1].T)
        (first, second), (own_first, own_second) = rates
        leading = first + self.servers * own_first
        return np.array([leading, leading - np.minimum(first - second, own_first - own_second)])

    def _decay(self, leading: Vector) -> float | None:
        """The leading growth is convex in log z and 0 at z = 1, so secants find the root of its slope from there."""
        above = max(int(np.searchsorted(leading > 0, True)), 1)
        if above == len(_LOGS):
            return None
        (older, old), (older_slope, slope) = _LOGS[above - 1 : above + 1], (leading / _LOGS)[above - 1 : above + 1]
        for _ in range(20):
            if slope == older_slope or abs(old - older) < 1e-11:
                break
            older, older_slope, old = old, slope, old - slope * (old - older) / (slope - older_slope)
            if not 1e-9 < old < _LOGS[-1]:
                return None
            slope = self._growth(np.exp([old]))[0, 0] / old
        return math.exp(-old)

    def spectrum(self) -> Spectrum | None:
        """An estimate, but for `decay`. None if the phases never forget, or the tail is extremely long or short."""
        leading, second = self._growth(np.concatenate([[1], np.exp(_LOGS), -np.exp(_NEGATIVE_LOGS)]))
        pace = 1 if self.is_slotted else -self.arrivals.quiet.diagonal().min() - self.service.quiet.diagonal().min()
        ahead = slice(1, len(_LOGS) + 1)
        if not -second[0] > 1e-9 * pace or (decay := self._decay(leading[ahead])) is None:
            return None
        own = [np.linalg.eigvals(side.quiet + side.moving) - self.is_slotted for side in (self.arrivals, self.server)]
        (rising, lead), (falling, lag) = self.arrivals.rate_and_lead(), self.server.rate_and_lead()
        return Spectrum(
            decay,
            -_crossing(_NEGATIVE_LOGS, leading[ahead.stop :]),
            max(_crossing(_LOGS, second[ahead]), 0.1),
            max(float(np.arctan2(abs(values.imag), abs(values.real)).max()) for values in own) / (math.pi / 2),
            1 + pace / -second[0],
            rising * (lead + self.servers * lag) / abs(self.servers * falling - rising),
        )


def _crossing(logs: Vector, rates: Vector) -> float:
    """The reciprocal of the modulus at which the rates first turn positive, or of the last one."""
    if not (after := int((rates > 0).argmax())):
        return math.exp(-logs[0 if rates[0] > 0 else -1])
    return math.exp(-np.interp(0, rates[after - 1 : after + 1], logs[after - 1 : after + 1]))
