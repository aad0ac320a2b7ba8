"""The classical kinds of flow: rates alone, the sources rescaled, and QNA's rate and variability."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from sojourn.model import Join, Poisson, RoundRobin, Source
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.streams import Stream
from sojourn_decomposition.bursts import Moments, moments_of, two_phases
from sojourn_decomposition.desks import Desk
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.stand_ins import Feed, marked, poisson, shared, small_law

_MERGED_PHASES = 12
_STAGES = 4


def poisson_feeds(traffic: Traffic) -> Callable[[int], Feed]:
    return lambda row: Feed(poisson(traffic.layout.desks[row], traffic.rates))


class Graph:
    """Nodes are the desks and then the stops that only route. `rates` holds the jobs per time unit between them."""

    def __init__(self, traffic: Traffic) -> None:
        layout = traffic.layout
        self.members = np.concatenate([layout.members, np.eye(len(layout.stops))[layout.served :]])
        self.by_stop = (self.members * traffic.carried) @ layout.links
        self.rates = self.by_stop @ self.members.T
        self.outputs = self.members @ traffic.carried
        self.chances = self.rates / self.outputs[:, None]
        shift = len(layout.desks) - layout.served
        self.turns = [stop + shift for stop in layout.stops_of(RoundRobin)]
        self.joins = [stop + shift for stop in layout.stops_of(Join)]
        self.entries = [int(self.members[:, origin.stop].argmax()) for origin in layout.origins]


def renewal_feeds(traffic: Traffic) -> Callable[[int], Feed]:
    """The linear equations of QNA (Whitt 1983) for each node's scv less 1."""
    layout, graph, desks = traffic.layout, Graph(traffic), len(traffic.layout.desks)
    inflows, known = graph.rates.sum(axis=0), np.zeros(len(graph.rates))
    for node, origin in zip(graph.entries, layout.origins, strict=True):
        inflows[node] += layout.entering[origin.stop]
        known[node] += layout.entering[origin.stop] * (moments_of(origin.arrival).scv - 1)
    kept, added = np.ones(len(known)), np.zeros(len(known))
    kept[:desks] = 1 - np.clip(traffic.loads, 1e-3, 1) ** 2
    waits = np.array([desk.station.makes_wait / desk.station.servers**0.5 for desk in layout.desks])
    added[:desks] = (1 - kept[:desks]) * (traffic.scvs - 1) * waits
    carried = (graph.rates * graph.chances).T
    known += carried @ added + (graph.rates * (graph.chances - 1))[graph.turns].sum(axis=0)
    excesses = DOUBLE.solve(np.diag(inflows) - carried * kept, known)

    def feed(row: int) -> Feed:
        desk, scv = layout.desks[row], max(1 + float(excesses[row]), 0)
        law = small_law(Moments(1 / traffic.totals[row], scv, 1.5 * 2 * scv / (1 + scv)), _STAGES)
        return Feed(shared(law, desk, traffic), float(law.scv) - 1, scv - 1)

    return feed


def single(d0: Matrix, d1: Matrix) -> Stream:
    return Stream(d0, [[d1]], DOUBLE)


def at_rate(stream: Stream, rate: float) -> Stream:
    pace = rate / stream.rate
    return single(stream.d0 * pace, stream.d1 * pace)


def two_state(law: Moments, correlation: float) -> Stream:
    """Gaps with these moments and, if they vary enough for that, this correlation between neighbours."""
    if law.scv <= 1 + 1e-6:
        return small_law(law, _STAGES).stream()
    chance, slow, fast = two_phases(law)
    rates, lasting = 1 / (law.mean * np.array([slow, fast])), min(max(2 * correlation / (1 - 1 / law.scv), 0), 0.99)
    return single(
        -np.diag(rates), rates[:, None] * (lasting * np.eye(2) + (1 - lasting) * np.array([chance, 1 - chance]))
    )


def compressed(stream: Stream) -> Stream:
    """Keeps three moments of the gaps and the correlation between neighbours."""
    times, start = DOUBLE.inv(-stream.d0), stream.phase @ stream.d1
    start = start / start.sum()
    before, after = start @ times, times.sum(axis=1)
    mean, second, third = before.sum(), 2 * before @ after, 6 * before @ times @ after
    covariance = before @ times @ stream.d1 @ after - mean**2
    return two_state(Moments(mean, second / mean**2 - 1, third * mean / second**2), covariance / (second - mean**2))


def stream_of(source: Source) -> Stream:
    """A small Markovian stream of single jobs like the source."""
    if 0 < source.order <= _MERGED_PHASES and source.max_batch == 1 and not source.is_rational:
        return source.stream()
    return small_law(moments_of(source), _STAGES).stream()


def merged(streams: list[Stream]) -> Stream:
    def merge(first: Stream, second: Stream) -> Stream:
        both = first.beside(second)
        return compressed(both) if both.order > _MERGED_PHASES else single(both.d0, both.d1)

    return reduce(merge, streams)


def merged_feed(desk: Desk, streams: list[Stream], rates: list[Vector]) -> Feed:
    """Independent streams, each with its rates by class. Where they are too many, classes are mixed at random."""
    if np.prod([float(stream.order) for stream in streams]) > _MERGED_PHASES:
        streams, rates = [merged(streams)], [np.sum(rates, axis=0)]
    whole = reduce(Stream.beside, streams)
    marks = np.einsum("sc,sij->cij", [own / own.sum() for own in rates], [mark[0] for mark in whole.marks])
    return Feed(marked(whole.d0, list(marks), desk.classes))


def source_feeds(traffic: Traffic) -> Callable[[int], Feed]:
    """Closed jobs have no source, and come as a Poisson stream."""
    layout = traffic.layout
    parts = [(stream_of(o.arrival), layout.open_rates(traffic.passing, o)) for o in layout.origins]
    parts.append((Poisson(1).stream(), traffic.rates * layout.visits.any(axis=0)))

    def feed(row: int) -> Feed:
        desk = layout.desks[row]
        present = [(stream, rates[desk.stops]) for stream, rates in parts if rates[desk.stops].sum() > 0]
        return merged_feed(desk, [at_rate(stream, own.sum()) for stream, own in present], [own for _, own in present])

    return feed
