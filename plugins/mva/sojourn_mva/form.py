"""A network reduced to what its product form depends on: demands, open loads and speeds."""

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.model import Network
from sojourn.model.routing import Stop
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.product_form import ClosedNetwork, SharedStation, grid_of, head_speeds
from sojourn.result.network import remembered


class ProductForm:
    """`shared` holds the stations where jobs meet; at the others each job runs as if alone.

    `rows` numbers the stations that closed jobs visit, as in `closed`.
    """

    def __init__(self, model: Network, arith: Arith) -> None:
        self.model, self.arith, routing = model, arith, model.routing
        self.service = service = model.mean_services(arith)
        self.open_rates: dict[Stop, Number] = {}
        self.open_load = dict.fromkeys(model.queues, arith.zero)
        for stop, rate in model.offered_rates(arith).items():
            if stop in service:
                self.open_rates[stop] = rate
                self.open_load[stop[0]] += rate * service[stop]
        self.chain_of: dict[Stop, int] = {}
        self.visits: dict[Stop, Number] = {}
        self.rows: dict[str, int] = {}
        for chain, origins in enumerate(routing.chains):
            for stop, visits in model.visits(arith)[origins[0]].items():
                self.chain_of[stop] = chain
                if stop in service:
                    self.visits[stop] = visits
                    self.rows.setdefault(stop[0], len(self.rows))
        self.shared = {
            name: self._shared(name) for name in model.queues if routing.visitors[name] and not model.never_waits(name)
        }
        self.found = remembered(self._found)

    def _shared(self, name: str) -> SharedStation:
        station, arith = self.model.queues[name], self.arith
        most = sum(self.model.chain_populations) if name in self.rows else 0
        shared = SharedStation(head_speeds(station.servers, station.speeds, arith), self.open_load[name], most, arith)
        if not shared.spare > 0:
            raise AccuracyError(f"the load of station {name!r} rounds to 1; try arith='real:30'")
        return shared

    @lazy
    def closed(self) -> ClosedNetwork:
        demands = [[self.arith.zero] * len(self.model.routing.chains) for _ in self.rows]
        for stop, visits in self.visits.items():
            demands[self.rows[stop[0]]][self.chain_of[stop]] += visits * self.service[stop]
        speeds = [self.shared[name].closed_speeds if name in self.shared else None for name in self.rows]
        return ClosedNetwork(np.array(demands), speeds, grid_of(self.model.chain_populations), self.arith)

    def throughput(self, stop: Stop) -> Number:
        if stop in self.open_rates:
            return self.open_rates[stop]
        return self.visits[stop] * self.closed.throughputs.item(self.chain_of[stop])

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

    def error(self, tol: float) -> float:
        """The rounding of the demands and loads, magnified by the most that any mean can respond to it.

        That is the variance of a station's closed jobs over their mean. The population bounds it, if that will do.
        """
        population, stations = sum(self.model.chain_populations), self.shared.values()
        spare = min([float(station.spare / station.top) for station in stations], default=1)
        places, inputs = max([station.places for station in stations], default=0), 6 + 2 * len(self.service) ** 0.5

        def magnified(spread: float) -> float:
            return self.arith.eps * (inputs * (max(places, spread) + 2) / spare + 2 * population)

        if (bound := magnified(population)) <= tol:
            return bound
        return magnified(max([self._spread(name) for name in self.shared if name in self.rows], default=0))

    def _spread(self, name: str) -> float:
        chances = self.closed_jobs(name).astype(float)
        jobs = np.arange(len(chances))
        mean = chances @ jobs
        return float(chances @ (jobs - mean) ** 2 / (mean or 1))
