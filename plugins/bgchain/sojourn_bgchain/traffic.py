"""The network as flows between stations, by stream: a closed chain, a group of them, or an open origin."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sojourn.model import Law, Network, Station
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.product_form import head_speeds
from sojourn.numerics.streams import Stream
from sojourn.numerics.two_phases import two_phases


class Traffic(NamedTuple):
    """The closed streams come first. Their flows are at estimated throughputs, which serve as weights and units."""

    stations: list[Station]
    queues: list[int]
    """The stations where jobs meet."""
    populations: tuple[int, ...]
    flows: Matrix
    """By stream and station."""
    transfers: Matrix
    """By stream, from station to station."""
    work: Matrix
    """By stream and station, the flow times each of three moments of the service."""
    entries: Matrix
    """By open stream, its arrival rate at each station."""
    sources: dict[int, Stream]
    """The arrival processes of the open streams that are not Poisson."""
    streams: Vector
    """For each stream of the model, the one that it is part of here."""
    pools_open: bool = False
    """The stations count all open jobs together."""

    @property
    def chains(self) -> int:
        return len(self.populations)

    @property
    def means(self) -> Matrix:
        return self.work[..., 0] / np.where(self.flows > 0, self.flows, 1)

    @property
    def counters(self) -> Vector:
        """For each stream, the count that its jobs are kept in at a station."""
        return np.minimum(np.arange(len(self.flows)), self.chains if self.pools_open else len(self.flows))

    def by_counter(self, values: Matrix) -> Matrix:
        return np.add.reduceat(values, np.arange(self.counters[-1] + 1))

    def at_rates(self, factors: Vector) -> "Traffic":
        scale = np.concatenate([factors, np.ones(len(self.entries))])[:, None]
        return self._replace(
            flows=self.flows * scale, transfers=self.transfers * scale[..., None], work=self.work * scale[..., None]
        )

    def merged(self, groups: Sequence[Sequence[int]], pools_open: bool) -> "Traffic":
        """Each group of closed streams as one, with their flows added."""

        def joined(values: Matrix) -> Matrix:
            return np.concatenate([[values[list(group)].sum(axis=0) for group in groups], values[self.chains :]])

        populations = tuple(sum(self.populations[chain] for chain in group) for group in groups)
        streams = np.arange(len(self.flows)) - self.chains + len(groups)
        for stream, group in enumerate(groups):
            streams[list(group)] = stream
        flows, transfers, work = map(joined, (self.flows, self.transfers, self.work))
        return Traffic(*self[:2], populations, flows, transfers, work, self.entries, self.sources, streams, pools_open)


def speeds_of(station: Station) -> Vector:
    return head_speeds(station.servers, station.speeds, DOUBLE)


def moments_of(law: Any) -> Vector:
    """Three moments, all finite. An infinite variance comes only where nobody waits, so a large one will do for it."""
    mean, second, third = (float(law.moment(order)) for order in (1, 2, 3))
    second = second if second < np.inf else 100 * mean**2
    return np.array([mean, second, third if third < np.inf else 3 * second**2 / mean])


def traffic_of(model: Network, names: Sequence[str], origins: Sequence[str]) -> Traffic:
    """`origins` holds one origin of each chain, then the open ones. A chain's flows are per cycle of its origin."""
    index, visits = {name: row for row, name in enumerate(names)}, model.visits()
    shape, opens = (len(origins), len(names)), [origin for origin in origins if origin in model.open_classes]
    flows, transfers, work = np.zeros(shape), np.zeros((*shape, len(names))), np.zeros((*shape, 3))
    entries, sources = np.zeros((len(opens), len(names))), {}
    for stream, origin in enumerate(origins):
        rate = model.arrival_of(origin).rate if origin in opens else 1
        for (name, job_class), count in visits[origin].items():
            law = model.queues[name].service_of(job_class)
            flows[stream, index[name]] += rate * count
            work[stream, index[name]] += rate * count * moments_of(law)
            for (target, _), probability in model.routing.links[name, job_class]:
                transfers[stream, index[name], index[target]] += rate * count * float(probability)
    for stream, origin in enumerate(opens):
        source = model.arrival_of(origin)
        entries[stream, index[model.routing.entries[origin][0]]] = source.rate
        if isinstance(source, Law) and source.order != 1:
            sources[stream] = Stream.renewal(two_phases(moments_of(source)), DOUBLE)
        elif source.order != 1:
            sources[stream] = source.stream()
    sizes = {
        origin: size
        for chain, size in zip(model.routing.chains, model.chain_populations, strict=True)
        for origin in chain
    }
    return Traffic(
        [model.queues[name] for name in names],
        [row for row, name in enumerate(names) if not model.never_waits(name)],
        tuple(sizes[origin] for origin in origins if origin in sizes),
        flows,
        transfers,
        work,
        entries,
        sources,
        np.arange(len(origins)),
    )


def first_guess(traffic: Traffic) -> tuple[Traffic, Vector, Matrix]:
    """The traffic at the throughputs of Schweitzer's approximation, a rough time per visit at each station, and
    by chain and station a rough delay.
    """
    chains, means, sizes = traffic.chains, traffic.means, np.array(traffic.populations)[:, None]
    speeds = np.array([speeds_of(station)[-1] for station in traffic.stations])
    is_queue = np.isin(np.arange(len(speeds)), traffic.queues)
    is_fcfs = np.array([station.makes_wait for station in traffic.stations])
    speeds, open_work = np.where(is_queue, speeds, np.inf), traffic.work[chains:].sum(axis=0)
    spare, own = speeds - open_work[:, 0], means[:chains]
    residues = np.where(is_fcfs, traffic.work[..., 1] / 2, traffic.work[..., 0] * means)
    jobs = sizes * (shares := traffic.work[:chains, :, 0]) / shares.sum(axis=1, keepdims=True)
    for _ in range(8 if chains == 1 else 60):  # only weights and scales come of this, so it need not settle
        ahead = np.where(is_fcfs, (jobs * own).sum(axis=0) - jobs * own / sizes + residues[chains:].sum(axis=0), 0)
        beside = np.where(is_fcfs, 0, own * (jobs.sum(axis=0) - jobs / sizes + open_work[:, 0]))
        held = traffic.flows[:chains] * (own / np.minimum(speeds, 1) + (ahead + beside) / spare)
        jobs = sizes * held / held.sum(axis=1, keepdims=True)
    rates = sizes[:, 0] / held.sum(axis=1)
    traffic, residues[:chains] = traffic.at_rates(rates), residues[:chains] * rates[:, None]
    service = traffic.work[..., 0].sum(axis=0) / traffic.flows.sum(axis=0)
    return (
        traffic,
        service + ((jobs * own).sum(axis=0) + residues.sum(axis=0)) / spare,
        (ahead + beside / np.where(own > 0, own, 1)) / spare,
    )
