"""A network reduced to what its product form depends on: demands, open loads and speeds."""

from functools import cache

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.model import Network
from sojourn.model.routing import Stop
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.product_form import ClosedNetwork, Grid, SharedStation


class ProductForm:
    """`shared` holds the stations where jobs meet; at the others each job runs as if alone.

    `rows` numbers the stations that closed jobs visit, as in `closed`.
    """

    def __init__(self, model: Network, arith: Arith) -> None:
        self.model, self.arith, routing = model, arith, model.routing
        self.service = {
            stop: model.queues[stop[0]].service_of(stop[1]).moment(1, arith)  # type: ignore[attr-defined]
            for stop in routing.links
            if stop[0] in model.queues
        }
        self.open_rates = {stop: rate for stop, rate in model.offered_rates(arith).items() if stop in self.service}
        self.chain_of: dict[Stop, int] = {}
        self.visits: dict[Stop, Number] = {}
        for chain, origins in enumerate(routing.chains):
            self.visits |= {stop: n for stop, n in model.visits(arith)[origins[0]].items() if stop in self.service}
            self.chain_of |= dict.fromkeys(routing.reach[origins[0]], chain)
        self.open_load = dict.fromkeys(model.queues, arith.zero)
        for stop, rate in self.open_rates.items():
            self.open_load[stop[0]] += rate * self.service[stop]
        self.rows = {name: row for row, name in enumerate(dict.fromkeys(name for name, _ in self.visits))}
        used = (name for name in model.queues if routing.visitors[name])
        self.shared = {name: self._shared(name) for name in used if not model.never_waits(name)}
        self.found = cache(self._found)

    def _shared(self, name: str) -> SharedStation:
        station, arith = self.model.queues[name], self.arith
        speeds = arith.array(np.arange(1, station.servers + 1) if station.speeds is None else station.speeds)
        speeds = speeds[np.minimum(np.arange(max(len(speeds), station.servers)), len(speeds) - 1)]
        if not self.open_load[name] < speeds[-1]:
            raise AccuracyError(f"the load of station {name!r} rounds to 1; try arith='real:30'")
        most = sum(self.model.chain_populations) if name in self.rows else 0
        return SharedStation(speeds, self.open_load[name], most, arith)

    @lazy
    def closed(self) -> ClosedNetwork:
        demands = self.arith.zeros((len(self.rows), len(self.model.routing.chains)))
        for stop, visits in self.visits.items():
            demands[self.rows[stop[0]], self.chain_of[stop]] += visits * self.service[stop]
        speeds = [self.shared[name].closed_speeds if name in self.shared else None for name in self.rows]
        return ClosedNetwork(demands, speeds, Grid(self.model.chain_populations), self.arith)

    def throughput(self, stop: Stop) -> Number:
        if stop in self.open_rates:
            return self.open_rates[stop]
        return self.visits[stop] * self.closed.throughputs[self.chain_of[stop]]

    def work(self, stop: Stop) -> Number:
        return self.throughput(stop) * self.service[stop]

    def closed_jobs(self, name: str, chain: int | None = None) -> Vector:
        """The distribution of all the closed jobs at a station: over time, or as a job of this chain finds it."""
        if name not in self.rows:
            return self.arith.ones(1)
        return self.closed.grid.by_total(self.closed.joint(self.rows[name], chain))

    def _found(self, name: str, chain: int | None) -> tuple[Vector, Vector]:
        """What an arrival finds: the chances of n jobs short of a full head, and of r closed jobs behind a full one."""
        station = self.shared[name]
        reach = station.joint(self.closed_jobs(name, chain)).sum(axis=0)
        return reach[: station.places], reach[station.places :]

    @lazy
    def error(self) -> float:
        """The rounding of the demands and loads, magnified by the most that any mean can respond to it."""
        spare = min((float(station.spare / station.speeds[-1]) for station in self.shared.values()), default=1)
        spread = max((station.places for station in self.shared.values()), default=0) + 1.0
        for name in (name for name in self.shared if name in self.rows):
            chances = self.closed_jobs(name).astype(float)
            jobs = np.arange(len(chances))
            mean = chances @ jobs
            spread = max(spread, 1 + chances @ (jobs - mean) ** 2 / (mean or 1))
        inputs = 6 + 2 * len(self.service) ** 0.5
        return self.arith.eps * (inputs * (spread + 1) / spare + 2 * sum(self.model.chain_populations))
