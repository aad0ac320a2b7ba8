"""`dec.mmap`: each desk's departure process is compressed, split along the routes and merged at the next desks."""

from collections.abc import Callable

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.model import MAP, Poisson, Queue
from sojourn.model.orbit_blocks import queue_blocks
from sojourn.numerics.arith import DOUBLE, Vector
from sojourn.numerics.linalg import kron, with_diagonal
from sojourn.numerics.settle import MAX_ROUNDS
from sojourn.numerics.streams import Stream
from sojourn_decomposition.flows import Graph, at_rate, compressed, merged, merged_feed, single, stream_of
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.stand_ins import Feed, small_law

_WAITING_PLACES = 16  # the gaps between departures depend on little more than whether a queue is empty
_MOST_SERVERS = 16
_TOL = 1e-4


def _departures(traffic: Traffic, row: int, arriving: Stream) -> Stream:
    """From the chain of a queue with a limited room. Many servers only delay a stream, and leave its shape."""
    station = traffic.layout.desks[row].station
    if station.discipline == "delay" or station.servers > _MOST_SERVERS:
        return arriving
    room = min(station.capacity if isinstance(station.capacity, int) else np.inf, station.servers + _WAITING_PLACES)
    phases = 1 if not station.makes_wait or station.servers > 4 else 3 if station.servers == 1 else 2
    law = traffic.laws[row]._replace(mean=traffic.means[row] * station.servers / traffic.layout.speeds[row])
    queue = Queue(MAP(arriving.d0, arriving.d1), small_law(law, phases), servers=station.servers, capacity=room)
    blocks, levels = queue_blocks(queue, DOUBLE), range(int(room) + 1)
    starts = np.cumsum([0, *map(blocks.size, levels)])
    d0, d1 = np.zeros((2, starts[-1], starts[-1]))
    for level in levels:
        for jump, block in blocks.rates(level).items():
            (d1 if jump < 0 else d0)[
                starts[level] : starts[level + 1], starts[level + jump] : starts[level + jump + 1]
            ] = block
    return compressed(single(with_diagonal(d0, d1.sum(axis=1)), d1))


def _split(stream: Stream, chance: float, in_turn: bool) -> Stream:
    if not in_turn:
        return single(stream.d0 + (1 - chance) * stream.d1, chance * stream.d1)
    turns = min(max(round(1 / chance), 1), 8)  # longer rounds are smoother than the compression can follow
    d0 = kron(np.eye(turns), stream.d0) + kron(np.eye(turns, k=1), stream.d1)
    return at_rate(compressed(single(d0, kron(np.eye(turns, k=1 - turns), stream.d1))), chance * stream.rate)


def _signature(stream: Stream) -> Vector:
    """The second moment of a gap and its product with the next, over the squared mean."""
    times = DOUBLE.inv(-stream.d0) * stream.rate
    after = times.sum(axis=1)
    return np.array([stream.phase @ after, stream.phase @ times @ stream.d1 @ after / stream.rate])


def feeds(traffic: Traffic) -> Callable[[int], Feed]:
    layout, graph = traffic.layout, Graph(traffic)
    outputs = [Poisson(rate).stream() for rate in graph.outputs.tolist()]
    slowness = np.append(
        traffic.means / np.maximum(1 - traffic.loads, 1e-9), np.zeros(len(outputs) - len(layout.desks))
    )

    def inputs(node: int) -> list[tuple[Stream, Vector]]:
        """The streams into a node, each with its rates by stop."""
        sources = np.flatnonzero(graph.rates[:, node])
        if node in graph.joins:
            return [(outputs[sources[slowness[sources].argmax()]], graph.members[node])]
        found = [
            (_split(outputs[s], min(graph.chances[s, node], 1), s in graph.turns), graph.by_stop[s]) for s in sources
        ]
        entering = (origin for origin, entry in zip(layout.origins, graph.entries, strict=True) if entry == node)
        return found + [
            (stream_of(o.arrival), layout.entering * (np.arange(len(layout.stops)) == o.stop)) for o in entering
        ]

    def feed(row: int) -> Feed:
        desk, found = layout.desks[row], inputs(row)
        mixes = [own[desk.stops] / own[desk.stops].sum() * stream.rate for stream, own in found]
        rates = [mix * traffic.rates[desk.stops] / np.sum(mixes, axis=0) for mix in mixes]
        streams = [at_rate(stream, own.sum()) for (stream, _), own in zip(found, rates, strict=True)]
        return merged_feed(desk, streams, rates)

    stale = np.ones(len(outputs), dtype=bool)
    for _ in range(MAX_ROUNDS):
        for node in range(len(outputs)):
            if stale[node]:
                stream = compressed(merged([stream for stream, _ in inputs(node)]))
                stream = _departures(traffic, node, stream) if node < len(layout.desks) else stream
                stream, stale[node] = at_rate(stream, graph.outputs[node]), False
                if abs(np.log(_signature(stream) / _signature(outputs[node]))).max() > _TOL:
                    stale |= graph.rates[node] > 0
                outputs[node] = stream
        if not stale.any():
            return feed
    raise AccuracyError(f"the departure processes still change after {MAX_ROUNDS} rounds; ask for another method")
