"""DMAP/DMAP/1, beside Q-MAM."""

import numpy as np
from harness import Workload
from line_solver.api.mam.dtime import q_dt_map_map_1

import sojourn as sj


def process(rng: np.random.Generator, order: int, rate: float, memory: float) -> tuple[np.ndarray, np.ndarray]:
    """Each phase has its own chance of an event, and is kept with at least the probability `memory`."""
    moves = memory * np.eye(order) + (1 - memory) * rng.dirichlet(np.ones(order), order)
    chances = 0.4 + 0.5 * rng.random(order)
    chances *= rate / sj.DMAP((1 - chances)[:, None] * moves, chances[:, None] * moves).rate
    return (1 - chances)[:, None] * moves, chances[:, None] * moves


def workload(size: str, seed: int, order: int, load: float, memory: float) -> Workload:
    rng = np.random.default_rng(seed)
    arrival, service = process(rng, order, load / 2, memory), process(rng, order, 1 / 2, memory)

    def theirs() -> np.ndarray:
        return np.ravel(q_dt_map_map_1(*arrival, *service, max_num_comp=5000))

    levels = np.arange(len(theirs()))  # it gives every level up to a tail of 1e-10

    def ours() -> np.ndarray:
        return sj.solve(sj.Queue(sj.DMAP(*arrival), sj.DMAP(*service), time="slotted")).jobs.pmf(levels)

    name = f"DMAP({order})/DMAP({order})/1, load {load}, phases kept {memory:.0%} of slots, the law of the jobs"
    return Workload("slotted", size, name, ours, {"Q-MAM q_dt_map_map_1": theirs})


WORKLOADS = [
    workload("small", 1, 2, 0.7, 0.5),
    workload("large", 2, 20, 0.99, 0.5),
    workload("large", 3, 20, 0.99, 0.97),
]
