"""Times made of exponential stages."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.distributions import Time, tail_sums
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.product_form import ClosedNetwork, geometric_sums

_DENSE = 150  # longer chains of stages are summed term by term
_MAX_DENSE = 3000
_CELLS = 2_000_000


class ErlangMixture(Time):
    """With probability `weights[j]`, the sum of j stages that each end at `rate`."""

    def __init__(self, weights: Vector, rate: Number, arith: Arith) -> None:
        self.weights, self.rate, self.arith = weights, rate, arith
        self._stages = arith.array(np.arange(len(weights)))

    def moment(self, order: int) -> Number:
        return self.weights @ math.prod((self._stages + j) / self.rate for j in range(order))

    def _poisson_sum(self, x: Vector, values: Vector) -> Vector:
        """The mean of `values` at the number of stages that have ended, over the counts that are not negligible."""
        arith, ended = self.arith, self.rate * x
        depth = -4 * math.log(arith.eps or 1)
        width = min(int(2 * (math.sqrt(2 * depth * len(values)) + depth)), len(values))
        first = np.clip(np.minimum(ended, len(values)).astype(int) - width // 2, 0, len(values) - width)
        logs, found = arith.lgamma(self._stages + 1), []
        for rows in np.array_split(np.arange(len(x)), 1 + len(x) * width // _CELLS):
            counts, mean = first[rows, None] + np.arange(width), ended[rows, None]
            exponent = counts * arith.log(np.where(mean > 0, mean, arith.one)) - mean - logs[counts]
            found.append((arith.exp(exponent) * values[counts]).sum(axis=1))
        return np.where(ended > 0, np.concatenate(found), values[0])

    def sf(self, x: Vector) -> Vector:
        return self._poisson_sum(x, tail_sums(self.weights)[1:])

    def cdf(self, x: Vector) -> Vector:
        beyond = self.arith.gamma_head(self._stages[-1], self.rate * x)
        return self._poisson_sum(x, np.cumsum(self.weights)[:-1]) + beyond

    def pdf(self, x: Vector) -> Vector:
        return self.rate * self._poisson_sum(x, self.weights[1:])


def stages(weights: Vector, rate: Number, arith: Arith, then: Number | None = None) -> Time:
    """j stages at `rate` with probability `weights[j]`, and after them one at the rate `then` if it is given."""
    weights = weights[: max(np.flatnonzero(weights > 0)[-1] + 1, 2)]
    if then == rate:
        weights, then = np.concatenate([[arith.zero], weights]), None
    if len(weights) > _DENSE and then is None:
        return ErlangMixture(weights, rate, arith)
    if len(weights) > _DENSE and arith.eps and then < rate:
        # The slower stage is a geometric number of the others, cut where its tail is far below the rounding.
        more = arith.zeros(int(-4 * math.log(arith.eps) * rate / then) + 1)
        counts = geometric_sums(np.concatenate([[arith.zero], weights, more]), 1 - then / rate)
        return ErlangMixture(counts * (then / rate), rate, arith)
    if len(weights) > _MAX_DENSE:
        raise AccuracyError(f"this time has {len(weights):,} phases, and the limit is {_MAX_DENSE:,}; read its mean")
    rates = arith.array([rate if then is None else then] + [rate] * (len(weights) - 1))[int(then is None) :]
    generator, exits = arith.eye(len(rates)) * -rates, arith.zeros(len(rates))
    generator.flat[len(rates) :: len(rates) + 1], exits[0] = rates[1:], rates[0]
    at_zero = weights[0] if then is None else arith.zero
    return MatrixExponentialTime(weights[-len(rates) :], generator, arith, exits=exits, at_zero=at_zero)


def through_line(network: ClosedNetwork, line: Sequence[int], rates: Sequence[Number]) -> Time:
    """The time through all the queues of a cycle of one chain, each with one server (Kelly and Pollett 1983).

    It is a stage for the job itself and for each other that the arrival theorem places at a queue. The phase is the
    queue and the number of other jobs not yet placed.
    """
    arith, size = network.arith, network.grid.total
    generator, exits = arith.zeros((len(line) * size, len(line) * size)), arith.zeros(len(line) * size)
    later, unplaced = network.at_delays(network.delays)[:size], np.arange(size)
    for position in reversed(range(len(line))):
        load, rate, phases = network.loads[line[position]], rates[position], position * size + unplaced
        here = geometric_sums(later, load)
        total = np.where(here > 0, here, arith.one)
        generator[phases, phases] = -rate
        generator[phases[1:], phases[:-1]] = rate * load * here[:-1] / total[1:]
        onward = rate * np.where(here > 0, later / total, arith.one)
        if position + 1 < len(line):
            generator[phases, phases + size] = onward
        else:
            exits[phases] = onward
        later = here
    initial = arith.array(np.arange(len(exits)) == size - 1)
    return MatrixExponentialTime(initial, generator, arith, exits=exits, at_zero=arith.zero)
