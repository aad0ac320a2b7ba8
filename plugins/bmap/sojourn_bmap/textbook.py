"""BMAP/M/1 as it is taught: uniformized into a discrete chain of M/G/1 type."""

from typing import Any

from sojourn.errors import ModelError
from sojourn.model import values
from sojourn.numerics.arith import DOUBLE, Number
from sojourn.numerics.batch_queue import BatchQueue
from sojourn.numerics.streams import Stream
from sojourn.result.solution import Readings


def uniformization(arrivals: Stream, service: Stream, asked: Any) -> Number:
    """The caller's q, or else the least that leaves no probability negative."""
    least = service.d1[0, 0] - arrivals.d0.diagonal().min()
    if asked is None:
        return least
    rate = arrivals.arith.number(values.inside("settings.q", values.positive, asked))
    if rate < least * (1 - 8 * DOUBLE.eps):
        raise ModelError(
            f"must be at least max(-D0[i,i]) + mu = {float(least):.17g}, the fastest rate out of a state, "
            f"not {float(rate):.17g}",
            "settings.q",
        )
    return max(rate, least)


def textbook_details(queue: BatchQueue, q: Number) -> Readings:
    """The blocks of the chain at rate q. G and the level probabilities are those of the continuous chain."""
    arrivals, arith, mu = queue.arrivals, queue.arith, queue.service.d1[0, 0]
    eye = arith.eye(arrivals.order)
    return {
        "uniformization": q,
        "A0": lambda: eye * (mu / q),
        "A1": lambda: eye + (arrivals.d0 - mu * eye) / q,
        "B0": lambda: eye + arrivals.d0 / q,
        "Bk": lambda: [batch / q for batch in arrivals.batches],
        "A": lambda: eye + (arrivals.d0 + arrivals.d1) / q,
        "alpha": lambda: arrivals.phase,
        "drift": lambda: (arrivals.rate - mu) / q,
    }
