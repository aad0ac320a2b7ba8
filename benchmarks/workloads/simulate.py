"""Three stations beside Ciw. Both sides simulate equally many jobs, and so reach the same precision."""

import ciw
import numpy as np
from harness import Workload

import sojourn as sj

RATE, SERVERS, ROUTING = 1.0, [1, 2, 1], [[0.0, 0.7, 0.3], [0.0, 0.0, 0.5], [0.1, 0.0, 0.0]]
VISITS = np.linalg.inv(np.eye(3) - ROUTING)[0].sum()


def three_stations(size: str, duration: float, rtol: float) -> Workload:
    def ours() -> list[float]:
        laws = [sj.Exponential(mean=0.6), sj.Erlang(3, 1.7), sj.Lognormal(-0.4, 0.5)]
        network = sj.Network(
            {"job": {"entry": "0", "arrival": sj.Poisson(RATE)}},
            {str(index): {"service": law, "servers": SERVERS[index]} for index, law in enumerate(laws)},
            [sj.Route("job", str(i), str(j), ROUTING[i][j]) for i, j in np.argwhere(ROUTING)],
        )
        result = sj.solve(network, method="simulate", settings={"jobs": int(RATE * VISITS * duration)})
        return [result.of(name).sojourn_time.mean() for name in network.station_names]

    def peer() -> list[float]:
        laws = [ciw.dists.Exponential(1 / 0.6), ciw.dists.Erlang(3 / 1.7, 3), ciw.dists.Lognormal(-0.4, 0.5)]
        network = ciw.create_network(
            arrival_distributions=[ciw.dists.Exponential(RATE), None, None],
            service_distributions=laws,
            number_of_servers=SERVERS,
            routing=ROUTING,
        )
        ciw.seed(0)
        simulation = ciw.Simulation(network)
        simulation.simulate_until_max_time(1.1 * duration)
        records = [record for record in simulation.get_all_records() if record.arrival_date > duration / 10]
        return [np.mean([r.exit_date - r.arrival_date for r in records if r.node == node]) for node in (1, 2, 3)]

    ours()  # numba loads the kernel once in a process
    return Workload("simulation", size, f"three stations, {duration:,.0f} arrivals", ours, {"Ciw": peer}, rtol)


WORKLOADS = [three_stations("small", 1000, 0.5), three_stations("large", 20_000, 0.1)]
