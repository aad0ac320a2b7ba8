"""What an admitted job waits for: the rest of the service under way, and then some whole services."""

import math

import numpy as np

from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.bromwich import shared
from sojourn.numerics.inversion import check_moment
from sojourn.numerics.kinks import Delayed, keeps_all_pairs
from sojourn.numerics.lazy import lazy
from sojourn.numerics.powers import powers
from sojourn.numerics.series import Series, polynomial
from sojourn_finite import balance
from sojourn_finite.steps import Services

_ENTRIES = 2**20


class Wait:
    """The wait of the jobs that `places` weighs: its row p is, by phase, their rate with p of their batch ahead."""

    def __init__(self, services: Services, places: Matrix, tol: float) -> None:
        self.services, self.service, self.arith, self.tol = services, services.service, services.arith, tol
        self.places, room = places[: services.room], services.room
        shares = services.levels.shares
        self.idle = self.places @ shares[0]
        self.busy = self._by_ahead(shares[:room])
        self.rate = self.idle.sum() + self.busy.sum()
        self.lost = sum(shares[max(room - ahead, 0) :].sum(axis=0) @ place for ahead, place in enumerate(places))
        self.transforms = shared(self._transforms)

    def _by_ahead(self, levels: Matrix) -> Vector:
        """From a measure on the busy levels, that of admitted jobs by the whole services ahead of them."""
        flows, most = levels[1:] @ self.places.T, self.services.room - 1
        total = np.zeros((len(flows) + len(self.places), *flows.shape[1:-1]), dtype=flows.dtype)
        for ahead, flow in enumerate(np.moveaxis(flows, -1, 0)):
            total[ahead : ahead + len(flow)] += flow
        return total[: min(most, len(total) - 1)]

    @lazy
    def table(self) -> Matrix:
        """By the steps that the service has run and the whole services ahead."""
        services = self.services
        levels, rows = services.levels.starts[: services.reached + 1], []
        for _ in range(services.count):
            rows.append(self._by_ahead(levels[:-1]))
            levels = services.counter.advanced(levels, len(levels))
        return np.array(rows) / self.rate

    def chances(self) -> tuple[Number, Number]:
        """Of starting at once, and of waiting."""
        instant = self.service.at_zero ** np.arange(len(self.idle))
        return self.idle @ instant / self.rate, (self.idle @ (1 - instant) + self.busy.sum()) / self.rate

    def mean(self) -> Number:
        rests, errors = balance.rest_moments(self.services, 1)
        ahead = self.idle @ np.arange(len(self.idle)) + self.busy @ np.arange(len(self.busy))
        mean = (self.service.moment(1) * ahead + self._by_ahead(rests[1]).sum()) / self.rate
        check_moment(mean, self._by_ahead(errors[1]).sum() / self.rate, self.tol)
        return mean

    def _rest_moments(self, order: int) -> tuple[Matrix, Matrix]:
        """By power of -s and the whole services ahead, the expansion of the rest; and bounds on its errors."""
        if self.services.is_stiff:
            found = balance.rest_moments(self.services, order)
            rests, errors = (self._by_ahead(part.swapaxes(0, 1)).T / self.rate for part in found)
            return rests, errors
        rests, errors = self.services.rest_moments(order)
        return rests @ self.table, errors[:, None] * self.table.sum(axis=0)

    def series(self, order: int) -> Series | None:
        """The transform's expansion in -s; None if the moment of this order diverges."""
        arith, terms = self.arith, self.arith.zeros(order + 1)
        if self.service.moment(order) == math.inf:
            return None
        room = arith.zeros((order + 1, len(self.idle)))
        weights, errors = (np.concatenate([part, room], axis=1) for part in self._rest_moments(order))
        weights[0, : len(self.idle)] += self.idle / self.rate
        # A power of the service's transform expands binomially in that transform less 1.
        ahead, choices = arith.array(np.arange(weights.shape[1])), [arith.ones(weights.shape[1])]
        for k in range(1, order + 1):
            terms[k] = self.service.moment(k) / math.factorial(k)
            choices.append(choices[-1] * (ahead - k + 1) / k)
        total, error = (polynomial([Series(part @ c) for c in choices], Series(terms)) for part in (weights, errors))
        check_moment(total.terms[-1], error.terms[-1], self.tol)
        return total

    def _transforms(self, s: Vector) -> Matrix:
        """E[exp(-sW); the server was busy or a batch-mate is ahead], the tail's transform, and their errors."""
        services = self.services
        size = max(
            1, _ENTRIES // (services.reached * services.counter.order if services.is_stiff else sum(self.table.shape))
        )
        return np.concatenate([self._piece(s[first : first + size]) for first in range(0, len(s), size)], axis=1)

    def _piece(self, s: Vector) -> Matrix:
        arith, services, idle = self.arith, self.services, self.idle / self.rate
        value, tail = self.service.spectrum(s)[:2]
        count = len(self._by_ahead(services.levels.shares[: services.reached]))
        ahead = powers(value, max(count, len(idle)), arith)
        tails = (np.cumsum(ahead, axis=0) - ahead) * tail
        if services.is_stiff:
            rests, errors = (self._by_ahead(part) / self.rate for part in balance.rests(services, s, value, tail))
            after, after_tails, weights = ahead[:count], tails[:count], arith.ones(count)
        else:
            rests, errors = services.rests(s, value, tail)
            after, after_tails = _product(self.table, ahead[:count]), _product(self.table, tails[:count])
            weights = self.table.sum(axis=1)
        density = (rests[:, 0] * after).sum(axis=0) + idle[1:] @ ahead[1 : len(idle)]
        survival = weights @ rests[:, 1] + (rests[:, 0] * after_tails).sum(axis=0) + idle @ tails[: len(idle)]
        # A power magnifies the rounding of the service's transform by its exponent.
        drift = 2 * arith.eps * ((self.busy[:count] * np.arange(count)) @ abs(ahead[:count])) / self.rate
        drift = drift * abs(tail) / self.service.moment(1)
        density_error = (errors[:, 0] * abs(after)).sum(axis=0) + 8 * arith.eps * abs(density) + drift
        tail_error = (
            weights @ errors[:, 1] + (errors[:, 0] * abs(after_tails)).sum(axis=0) + 8 * arith.eps * abs(survival)
        )
        return np.array(
            [density, survival, density_error, tail_error + drift * np.minimum(1 / abs(s), count * abs(tail))]
        )

    def _expansion(self, rate: Number, orders: int) -> Matrix:
        """By power of the service's transform, the series in y that multiplies it; from that in 1 / (s - q)."""
        arith, counter, levels = self.arith, self.services.counter, self.services.levels
        ratio = Series(np.append(arith.zero, (1 + counter.rate / rate) ** np.arange(orders - 1) / rate))
        weights = arith.zeros((len(self.busy) + len(self.idle) + 1, orders))
        weights[: len(self.idle), 0] = self.idle
        power, ends, starts = ratio, np.concatenate([0 * levels.starts[:1], levels.departures]), levels.starts
        for _ in range(orders - 1):
            weights[: len(self.busy)] += self._by_ahead(ends[:-1])[:, None] * power.terms
            weights[1 : len(self.busy) + 1] -= self._by_ahead(starts[:-1])[:, None] * power.terms
            ends, starts = (counter.advanced(flows, len(flows)) for flows in (ends, starts))
            power = power * ratio * -counter.rate
        return weights / self.rate

    def corners(self, rate: Number, orders: int) -> Delayed:
        """The series of -E exp(-sW) / (1 - y) for large s."""
        arith, weights = self.arith, self._expansion(rate, orders)
        edges, parts = self.service.edges(rate, orders), []
        delayed = Delayed.at(0, arith.ones(1), orders, arith)
        for ahead, terms in enumerate(-np.cumsum(weights, axis=1)):
            # Between the two ends, what leaves one level enters the next, and the terms cancel.
            if min(ahead, self.services.room - ahead) <= (orders + 1) * len(self.services.counter.moves):
                parts.append(delayed.times(Delayed(arith.zeros(1), terms[None, :, None])))
            if not keeps_all_pairs(delayed, edges):
                break  # so many atoms are each too light to matter
            delayed = delayed.times(edges)
            if abs(delayed.terms).max(initial=0) < self.tol / 1000:
                break
        return Delayed.total(parts)


def _product(real: Matrix, values: Matrix) -> Matrix:
    if values.dtype == object:
        return real @ values
    return (real @ np.ascontiguousarray(values).view(float)).view(complex)
