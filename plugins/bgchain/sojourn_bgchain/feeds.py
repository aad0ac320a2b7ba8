"""How jobs reach the stations of a cluster, with the rest of the network left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn_bgchain.traffic import Traffic


class Feeds(NamedTuple):
    """Flows into the members of a cluster, by stream."""

    passed: Matrix
    """From member to member."""
    outer: Matrix
    """The rest: closed jobs from the background, and open ones in the pattern of their source."""


def onward_moves(traffic: Traffic, stays: Vector, scale: float) -> Matrix:
    """The open streams' routing, for the jobs that keep their place in a pattern of this time scale.

    They do so through a station whose stays are short beside it. Less is passed where sources are bursty, since
    every pair along a route would smooth the same bursts again.
    """
    scale *= 1 if traffic.sources else 4
    moves = traffic.transfers / np.where(traffic.flows > 0, traffic.flows, 1)[..., None]
    return moves[traffic.chains :] * (scale / (scale + stays))[:, None]


def feeds_of(traffic: Traffic, members: Sequence[int], stays: Vector) -> Feeds:
    chains, inside = traffic.chains, list(members)
    passed, flows = traffic.transfers[:, inside][:, :, inside], traffic.flows[:, inside]
    others = np.delete(np.arange(len(stays)), inside)
    if len(traffic.entries) and len(others):
        onward = onward_moves(traffic, stays, stays[inside].max())[:, others]
        reach = np.linalg.solve(np.eye(len(others)) - onward[..., others], onward[..., inside])
        passed[chains:] += traffic.transfers[chains:, inside][..., others] @ reach
    if traffic.pools_open and len(traffic.entries) > 1:
        # A pooled count cannot tell its streams apart, so none is passed on more often than the average.
        average = passed[chains:].sum(axis=0) / np.maximum(flows[chains:].sum(axis=0), 1e-300)[:, None]
        passed[chains:] = np.minimum(passed[chains:], flows[chains:, :, None] * average)
    outer = flows - passed.sum(axis=1)
    return Feeds(passed, np.where(outer > 1e-9 * flows, outer, 0))
