"""Waiting and sojourn times as distributions."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sojourn.numerics import kinks
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Atoms, Time, tail_sums
from sojourn.numerics.inversion import InvertedTime
from sojourn.numerics.known_moments import KnownMoments
from sojourn.numerics.law_integrals import poisson_table
from sojourn.numerics.quadrature import light_tail_rate
from sojourn.numerics.series import moment_series
from sojourn.numerics.shapes import ShiftedTime
from sojourn.numerics.tones import batch_tones
from sojourn.numerics.transforms import spectrum_above
from sojourn_finite.service import least_atom
from sojourn_finite.waits import Wait


class _ConstantServices(Time):
    """With constant service, a wait says how many services were ahead and how long the first had run."""

    def __init__(self, wait: Wait, moment: Callable[[int], Number]) -> None:
        self.wait, self.arith, self.length, self._moment = wait, wait.arith, wait.service.upper, moment
        self.upper = self.length * (wait.services.room - 1)
        count = wait.table.shape[1] + len(wait.idle) + 1
        self.idle, self.busy = (_filled(part / wait.rate, count) for part in (wait.idle, wait.busy))
        self.table = np.concatenate([wait.table.T, self.arith.zeros((count - wait.table.shape[1], len(wait.table)))])

    def moment(self, order: int) -> Number:
        return self._moment(order)

    def atoms(self) -> Sequence[Number]:
        return [ahead * self.length for ahead in range(1, len(self.wait.idle))]

    def _split(self, x: Vector) -> tuple[Vector, Matrix]:
        """The whole services ahead of a job that waits x, and the chances of the steps that the first has run."""
        services = np.minimum(x / self.length, len(self.table) - 1)
        ahead = (services * (1 + 4 * self.arith.eps) // 1).astype(np.int64)
        steps = self.wait.services.counter.rate * self.length * np.minimum(ahead + 1 - services, 1)
        return ahead, poisson_table(steps, self.table.shape[1] + 1, self.arith)

    def _run(self, chances: Matrix) -> Matrix:
        """The time spent after each number of steps."""
        return np.cumsum(chances[:, :0:-1], axis=1)[:, ::-1] / self.wait.services.counter.rate

    def sf(self, x: Vector) -> Vector:
        ahead, chances = self._split(x)
        later = np.append(tail_sums(self.idle + self.busy), self.arith.zero)
        return later[ahead + 1] + (self.table[ahead] * self._run(chances)).sum(axis=1)

    def cdf(self, x: Vector) -> Vector:
        ahead, chances = self._split(x)
        rest = self._run(self._split(self.arith.zeros(1))[1]) - self._run(chances)
        earlier = np.cumsum(self.idle + np.append(self.arith.zero, self.busy[:-1]))
        return np.where(x < self.upper, earlier[ahead] + (self.table[ahead] * rest).sum(axis=1), self.arith.one)

    def pdf(self, x: Vector) -> Vector:
        ahead, chances = self._split(x)
        return (self.table[ahead] * chances[:, :-1]).sum(axis=1)


def _filled(values: Vector, count: int) -> Vector:
    filled = np.zeros(count, dtype=values.dtype)
    filled[: len(values)] = values[:count]
    return filled


def _inverted(wait: Wait, own: Time, moment: Callable[[int], Number]) -> Time:
    """The wait plus what the job's `own` service has above its least."""
    arith, service = wait.arith, wait.service
    (at_once, waits), atom, first = wait.chances(), least_atom(own), wait.idle[0] / wait.rate

    def tail(s: Vector) -> tuple[Vector, Vector]:
        (_, survival, _, errors), rest = wait.transforms(s), spectrum_above(own, s)
        return rest.tail + rest.value * survival, arith.real(errors) * abs(rest.value) + 4 * arith.eps * abs(rest.tail)

    def density(s: Vector) -> tuple[Vector, Vector]:
        (busy, _, errors, _), value = wait.transforms(s), spectrum_above(own, s).value
        alone = first * value - at_once * atom
        return busy * value + alone, (arith.real(errors) + 4 * arith.eps * first * (alone != 0)) * abs(value)

    rough, reach = [], arith.number(0.999 * min(map(light_tail_rate, service.laws)))
    if edged := [law for law in service.laws if kinks.has_kinks(law)]:
        orders = kinks.orders_for(service.laws, wait.tol)
        rate = max(2 * wait.services.counter.rate, *(4 * kinks.kink_rate(law, orders) for law in edged))
        series = wait.corners(rate, orders).times(kinks.edges(own, rate, orders))
        rough, reach = kinks.rough_parts(series, rate, arith, own.lower), min(reach, rate * 3 / 4)
    time = InvertedTime(
        moment,
        arith,
        tail=tail,
        density=density,
        at_zero=at_once * atom,
        positive=waits + at_once * (1 - atom),
        reach=reach,
        max_terms=2**15,
        tol=wait.tol,
        rough=rough,
        atoms=kinks.jumps(rough),
        tones=batch_tones(list(service.weights), service.laws, len(wait.places), wait.tol),
    )
    time.upper = service.upper * (wait.services.room - 1) + own.upper - own.lower
    return time


def delay(wait: Wait, mean_wait: Callable[[], Number], own: Time | None = None) -> Time:
    """The waiting time or, with the job's `own` service, the sojourn time."""
    arith = wait.arith
    own = own or Atoms.at(0, arith)
    if wait.services.room == 1:
        return own

    def moment(order: int, shift: Number = 0) -> Number:
        if order == 1:
            return mean_wait() + (own.moment(1) - shift)
        series = wait.series(order)
        if series is None:
            return arith.inf
        return (series * moment_series(own, order, shift)).terms[-1] * math.factorial(order)

    def build() -> Time:
        above = partial(moment, shift=own.lower)
        is_direct = wait.service.is_constant and not wait.services.is_stiff
        time = _ConstantServices(wait, above) if is_direct else _inverted(wait, own, above)
        return ShiftedTime(time, own.lower) if own.lower else time

    return KnownMoments(moment, build, arith)
