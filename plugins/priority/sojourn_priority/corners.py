"""The atoms and corners that constant, uniform and like services put into the times of an M/G/1 priority queue.

By Kendall's identity, work X is cleared at time t with the measure Σ exp(-λt) tⁿ⁻¹ / n! of (x · X) convolved n times
with the higher classes' arriving work. The factor is smooth in t, so the corners are those of the convolutions.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from sojourn.numerics import kinks
from sojourn.numerics.arith import Matrix, Number
from sojourn.numerics.distributions import Time
from sojourn.numerics.kinks import Delayed
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn_priority.tiers import Part

if TYPE_CHECKING:
    from sojourn_priority.poisson import PoissonTiers

# What is left out only slows the inversion, which checks its own error.
_MAX_INTERRUPTIONS, _NEGLIGIBLE = 400, 1e-22
_FEW_DELAYS, _PAIRS, _ATOM_PAIRS = 5000, 20_000, 600_000


def _mapped(series: Delayed, matrix: Matrix) -> Delayed:
    """With a linear map of the powers of y."""
    return Delayed(series.delays, matrix @ series.terms)


def _scaled(series: Delayed, factor: Number) -> Delayed:
    return Delayed(series.delays, series.terms * factor)


class Corners:
    """Series in delays and in y = rate / (s + rate), as in `numerics.kinks`."""

    def __init__(self, tiers: PoissonTiers, rank: int, decay: Number) -> None:
        laws = tiers.services[: tiers.felt(rank)]
        self.tiers, self.rank, self.arith, self.orders = tiers, rank, tiers.arith, kinks.orders_for(laws, tiers.tol)
        rates = [kinks.kink_rate(law, self.orders) for law in laws if kinks.has_kinks(law)]
        self.rate = max(*rates, 2 * sum(tiers.rates[: rank + 1]), 2 * decay)
        self.laws = [self._edges(law) for law in laws]
        self.one = Delayed.at(0, self.arith.ones(1), self.orders, self.arith)
        self.over_rest = self.arith.array(np.tri(self.orders))  # divides by 1 - y
        self.by_time = self.arith.array(np.diag(np.arange(self.orders - 1), -1)) / self.rate  # times t, after a delay

    def _edges(self, law: Time) -> Delayed:
        """A law with phases has no corner of its own, but how it sets out from 0 shapes those of the others."""
        if not isinstance(law, MatrixExponentialTime) or abs(law.generator).max() > 16 * self.rate:
            return kinks.edges(law, self.rate, self.orders)
        terms, row = self.arith.zeros((1, self.orders, 1)), law.initial
        for order in range(1, self.orders):
            terms[0, order], row = row @ law.exits / self.rate, row + row @ law.generator / self.rate
        return Delayed(self.arith.zeros(1), terms)

    def _arriving(self, ranks: range) -> Delayed:
        return Delayed.total([_scaled(self.one, 0), *(_scaled(self.laws[k], self.tiers.rates[k]) for k in ranks)])

    def _tails(self, ranks: range) -> Delayed:
        """Σ λ (1 - transform) / s."""
        total = _scaled(self.one, sum(self.tiers.rates[k] for k in ranks))
        net = Delayed.total([total, _scaled(self._arriving(ranks), -1)])
        return _mapped(net, self.over_rest / self.rate).raised()

    def _work(self) -> Delayed:
        """The formula of Pollaczek and Khinchine, with the rest of a lower class's service."""
        idle = _scaled(self.one, self.tiers.wait_chances(self.rank)[0])
        terms = [Delayed.total([idle, self._tails(range(self.rank + 1, len(self.laws)))])]
        tails = self._tails(range(self.rank + 1))
        while len(terms) < self.orders and len(terms[-1].delays):
            terms.append(terms[-1].times(tails))
        return Delayed.total(terms)

    def _cleared(self, work: Delayed, pairs: int = _PAIRS) -> Delayed:
        arith, higher = self.arith, range(self.rank)
        if not higher:
            return work
        rate, powers = sum(self.tiers.rates[: self.rank]), range(self.orders)
        arriving = _scaled(self._arriving(higher), 1 / rate)
        found = _scaled(work, arith.exp(-rate * work.delays)[:, None, None])
        paths = Delayed(work.delays, work.terms * work.delays[:, None, None] + self.by_time @ work.terms)
        maps = [arith.eye(self.orders)]  # times (λt)ᵏ / k! after a delay
        for power in powers[1:]:
            maps.append(self.by_time @ maps[-1] * rate / power)
        later, log_factorials = np.concatenate(maps).T, []
        for count in range(1, _MAX_INTERRUPTIONS):
            if not (len(paths.delays) and len(arriving.delays)):
                break
            paths = paths.times(arriving, pairs)
            if not len(paths.delays):
                break
            means, events = rate * paths.delays[:, None], count - 1 - np.arange(min(count, self.orders))
            log_factorials.append(arith.lgamma(arith.number(count)))
            logs = events * arith.log(np.maximum(means, arith.eps)) - means - np.array(log_factorials)[events]
            spread = (paths.terms[:, :, 0] @ later[:, : len(events) * self.orders]).reshape(
                -1, len(events), self.orders
            )
            total = (arith.exp(logs)[:, None] @ spread).swapaxes(1, 2) * (rate / count)
            found = Delayed.total([found, Delayed(paths.delays, total)])
            negligible = _NEGLIGIBLE if len(found.delays) < _FEW_DELAYS else self.tiers.tol / 10
            if abs(total).max(initial=0) < negligible or 4 * len(found.delays) > pairs:
                break
        # The rest of exp(-λt), after each delay, moves s by λ.
        move = [[math.comb(i - 1, j - 1) if 0 < j <= i else int(i == j) for j in powers] for i in powers]
        steps = np.maximum(np.subtract.outer(powers, powers), 0)
        return _mapped(found, arith.array(move) * (-rate / self.rate) ** steps)

    def keywords(self, part: Part, shift: Number) -> dict[str, Any]:
        """The `rough` parts and the `atoms` of a time less `shift`."""
        work, own = self._work(), self.laws[self.rank]
        if part == "waiting":
            series = self._cleared(work)
        elif not len(own.delays):
            return {}
        elif self.tiers.is_preemptive:  # a service and its interruptions add up to atoms, where others have corners
            is_worth = self.arith.native and len(own.delays) ** 2 <= _ATOM_PAIRS
            series = self._cleared(work.times(own), _ATOM_PAIRS if is_worth else _PAIRS)
        else:
            series = self._cleared(work).times(own)
        atoms = series.delays[(series.terms[:, 0, 0] != 0) & (series.delays > shift)] - shift
        return {
            "rough": kinks.rough_parts(_mapped(series, -self.over_rest), self.rate, self.arith, shift),
            "atoms": atoms,
        }
