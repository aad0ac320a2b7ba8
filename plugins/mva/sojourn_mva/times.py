"""Times made of exponential stages."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.averages import StagedTime
from sojourn.numerics.distributions import Table, Time
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.product_form import ClosedNetwork, geometric_sums

_DENSE = 150  # longer chains of stages are summed term by term
_MAX_DENSE = 3000


def stages(weights: Vector, rate: Number, arith: Arith, then: Number | None = None) -> Time:
    """j stages at `rate` with probability `weights[j]`, and after them one at the rate `then` if it is given."""
    weights = weights[: max(np.flatnonzero(weights > 0)[-1] + 1, 2)]
    if then == rate:
        weights, then = np.concatenate([[arith.zero], weights]), None
    if len(weights) > _DENSE and then is None:
        return StagedTime(Table(weights, arith), rate)
    if len(weights) > _DENSE and arith.eps and then < rate:
        # The slower stage is a geometric number of the others, cut where its tail is far below the rounding.
        more = arith.zeros(int(-4 * math.log(arith.eps) * rate / then) + 1)
        counts = geometric_sums(np.concatenate([[arith.zero], weights, more]), 1 - then / rate)
        return StagedTime(Table(counts * (then / rate), arith), rate)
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
