"""Call centres with bursty arrivals beside MAPMsG."""

import numpy as np
from harness import Workload
from line_solver.lib.thirdparty.mapmsg import solve_steady_state

import sojourn as sj


def centre(size: str, order: int, servers: int, load: float, patience: float) -> Workload:
    rng = np.random.default_rng(order)
    moves, d1 = rng.random((order, order)), np.diag(0.7 + 0.6 * rng.random(order))
    d0 = moves - np.diag(moves.sum(axis=1)) - d1
    scale = load * servers / sj.MAP(d0, d1).rate
    d0, d1 = d0 * scale, d1 * scale

    def ours() -> list[float]:
        queue = sj.Queue(sj.MAP(d0, d1), sj.Exponential(1), servers=servers, patience=sj.Deterministic(patience))
        result = sj.solve(queue)
        served = result.served_waiting_time
        late = 1 - served.sf([0.1, 0.2]) / served.sf(0)
        return [1 - result.wait_probability, served.cdf(0), result.abandon_probability, *late]

    def mapmsg() -> list[float]:
        levels = np.array([patience, 1e7])
        found = solve_steady_state(servers, order, 1.0, d0, d1, np.array([0.0, 0, 1, 1]), levels, 2).steady_state
        return [*found[:3], *found[5:]]  # its moments take each step of patience at its midpoint

    return Workload("impatient", size, f"MAP({order})/M/{servers}+D, load {load}", ours, {"MAPMsG": mapmsg})


WORKLOADS = [centre("small", 3, 10, 0.8, 0.5), centre("large", 5, 200, 0.98, 0.5)]
