"""How jobs reach the stations of a cluster, with the rest of the network left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn_bgchain.traffic import Traffic

BLUR = 1.0


class Feeds(NamedTuple):
    """Flows into the members of a cluster, by stream."""

    passed: Matrix
    """From member to member."""
    outer: Matrix
    """The rest: closed jobs from the background, and open ones in the pattern of their source."""


def feeds_of(traffic: Traffic, members: Sequence[int], stays: Vector) -> Feeds:
    """An open job keeps its place in a pattern through a station that is quick beside the one that it comes to."""
    chains, inside = traffic.chains, list(members)
    passed, flows = traffic.transfers[:, inside][:, :, inside], traffic.flows[:, inside]
    others = np.delete(np.arange(len(stays)), inside)
    moves = (traffic.transfers / np.where(traffic.flows > 0, traffic.flows, 1)[..., None])[chains:, others]
    for column, member in enumerate(members) if len(moves) and len(others) else ():
        onward = moves * (stays[member] / (stays[member] + BLUR * stays[others]))[:, None]
        reach = np.linalg.solve(np.eye(len(others)) - onward[..., others], onward[..., member, None])
        passed[chains:, :, column] += (traffic.transfers[chains:, inside][..., others] @ reach)[..., 0]
    if traffic.pools_open and len(moves) > 1:
        # A pooled count cannot tell its streams apart, so none is passed on more often than the average.
        average = passed[chains:].sum(axis=0) / np.maximum(flows[chains:].sum(axis=0), 1e-300)[:, None]
        passed[chains:] = np.minimum(passed[chains:], flows[chains:, :, None] * average)
    outer = flows - passed.sum(axis=1)
    return Feeds(passed, np.where(outer > 1e-9 * flows, outer, 0))
