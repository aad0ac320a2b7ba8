"""Small phase-type laws with given moments."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.streams import Phases


class Branch(NamedTuple):
    """With probability `weight`, an Erlang law of `phases` phases that each end at `rate`."""

    weight: Number
    phases: int
    rate: Number


def erlang_mixture(branches: Sequence[Branch], arith: Arith) -> Phases:
    """The phases of a mixture of Erlang laws. Branches of one rate share their chain."""
    lengths: dict[Number, int] = {}
    for branch in branches:
        if branch.weight > 0:
            lengths[branch.rate] = max(lengths.get(branch.rate, 0), branch.phases)
    ends = dict(zip(lengths, accumulate(lengths.values()), strict=True))
    rates = arith.array([rate for rate, length in lengths.items() for _ in range(length)])
    initial, exits = arith.zeros(len(rates)), arith.zeros(len(rates))
    for weight, phases, rate in branches:
        if weight > 0:
            initial[ends[rate] - phases] += weight
            exits[ends[rate] - 1] = rate
    generator = arith.zeros((len(rates), len(rates)))
    generator.ravel()[:: len(rates) + 1] = -rates
    generator.ravel()[1 :: len(rates) + 1] = (rates - exits)[:-1]
    return Phases(initial, generator, exits)


def phases_for_scv(scv: Number) -> int:
    """The fewest phases that can have this squared coefficient of variation."""
    return 2 if scv > 1 else math.ceil(float(1 / scv) * (1 - 1e-14))


def match_two(mean: Number, scv: Number, arith: Arith) -> list[Branch]:
    """Two exponentials with balanced means if scv > 1; else Erlang laws of k - 1 and k phases at one rate."""
    if scv > 1:
        slow = 1 / ((scv + 1) * (1 + arith.sqrt((scv - 1) / (scv + 1))))
        return [Branch(weight, 1, 2 * weight / mean) for weight in (1 - slow, slow)]
    k = phases_for_scv(scv)
    if k * scv <= 1 + 1e-14:
        return [Branch(arith.one, k, k / mean)]
    shorter = (k * scv - arith.sqrt(k * (1 + scv) - k * k * scv)) / (1 + scv)
    rate = (k - shorter) / mean
    return [Branch(shorter, k - 1, rate), Branch(1 - shorter, k, rate)]


def stages_for_three(scv: float, third: float) -> int:
    """The order of each Erlang branch in `match_three`; `third` is the third moment over the cubed mean."""
    second = 1 + scv
    excess = third / second**2 - 1
    return math.floor(max(1 / scv, 1 / excess - 1) * (1 + 1e-9)) + 1


def match_three(mean: Number, scv: Number, third: Number, stages: int, arith: Arith) -> list[Branch]:
    """Two Erlang laws of a common order (Johnson and Taaffe 1989).

    Dividing out the Erlang factors leaves three moments of the mean time per phase, a two-point law that
    Gauss quadrature recovers.
    """
    m1 = arith.one / stages
    m2 = (1 + scv) / (stages * (stages + 1))
    m3 = third / (stages * (stages + 1) * (stages + 2))
    spread = m2 - m1 * m1
    total, product = (m3 - m1 * m2) / spread, (m1 * m3 - m2 * m2) / spread
    long = (total + arith.sqrt(total * total - 4 * product)) / 2
    short = product / long
    rare = spread / (spread + (long - m1) ** 2)
    return [Branch(1 - rare, stages, 1 / (short * mean)), Branch(rare, stages, 1 / (long * mean))]
