"""How jobs reach the stations of a cluster, with the rest of the network left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn_bgchain.traffic import Traffic

BLUR = 0.5
BURST_BLUR = 0.25


class Feeds(NamedTuple):
    """Flows into the members, by stream. The closed streams' `scattered` flows come through the background."""

    direct: Matrix
    """By open stream: straight from its source."""
    passed: Matrix
    """From member to member."""
    scattered: Matrix
    """The rest, which has lost the pattern that it set out with."""


def feeds_of(traffic: Traffic, members: Sequence[int], stays: Vector) -> Feeds:
    """An open job keeps its place in a pattern through a station that is quick beside the one that it comes to."""
    chains, inside = traffic.chains, list(members)
    passed, direct = traffic.transfers[:, inside][:, :, inside], traffic.entries[:, inside]
    others = np.delete(np.arange(len(stays)), inside)
    moves = (traffic.transfers / np.where(traffic.flows > 0, traffic.flows, 1)[..., None])[chains:, others]
    for column, member in enumerate(members) if len(direct) else ():

        def arriving(kept: Vector, member: int = member) -> Matrix:
            onward = moves * kept[:, None]
            return np.linalg.solve(np.eye(len(others)) - onward[..., others], onward[..., member, None])

        reach = arriving(stays[member] / (stays[member] + BLUR * stays[others]))
        passed[chains:, :, column] += (traffic.transfers[chains:, inside][..., others] @ reach)[..., 0]
        reach = arriving(stays[member] / (stays[member] + BURST_BLUR * stays[others]))
        direct[:, column] += (traffic.entries[:, None, others] @ reach)[:, 0, 0]
    scattered = traffic.flows[:, inside] - passed.sum(axis=1)
    scattered[chains:] -= direct
    return Feeds(direct, passed, np.where(scattered > 1e-9 * traffic.flows[:, inside], scattered, 0))
