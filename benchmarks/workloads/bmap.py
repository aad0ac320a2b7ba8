"""Batch arrivals and batch service, beside SMCSolver's ETAQA."""

import numpy as np
from harness import Workload
from line_solver.api.mam.map_bmap_1 import solver_mam_map_bmap_1
from line_solver.lib.thirdparty.smc import mg1_g_etaqa, mg1_pi_etaqa, mg1_qlen_etaqa

import sojourn as sj


def process(rng: np.random.Generator, order: int, largest: int, rate: float) -> list[np.ndarray]:
    """D0, D1, ... of a bursty process: each phase has its own pace, and tends to last."""
    pace = np.exp(rng.normal(size=order) / 2)[:, None]
    batches = [pace * rng.random((order, order)) * (0.2 / order + np.eye(order)) / k for k in range(1, largest + 1)]
    moves = 0.3 * rng.random((order, order)) * (1 - np.eye(order)) / order
    blocks = [moves - np.diag(moves.sum(axis=1) + sum(batches).sum(axis=1)), *batches]
    scale = rate / sj.BMAP(blocks[0], batches).rate
    return [block * scale for block in blocks]


def batch_arrivals(size: str, seed: int, phases: tuple[int, int], largest: int, load: float) -> Workload:
    rng = np.random.default_rng(seed)
    (d0, *batches), (s0, s1) = process(rng, phases[0], largest, load), process(rng, phases[1], 1, 1)

    def ours() -> list[float]:
        jobs = sj.solve(sj.Queue(sj.BMAP(d0, batches), sj.MAP(s0, s1), idle_service="running")).jobs
        return [jobs.moment(order) for order in (1, 2, 3)]

    def etaqa() -> list[float]:
        mine, theirs = np.eye(len(d0)), np.eye(len(s0))
        down, local, ups = (
            np.kron(mine, s1),
            np.kron(d0, theirs) + np.kron(mine, s0),
            [np.kron(d, theirs) for d in batches],
        )
        repeating, boundary = np.hstack([down, local, *ups]), np.hstack([down + local, *ups])
        aggregates = mg1_pi_etaqa(boundary, repeating, mg1_g_etaqa(repeating), C0=down)
        return [mg1_qlen_etaqa(boundary, repeating, aggregates, order, C0=down) for order in (1, 2, 3)]

    name = f"BMAP({phases[0]}, batches to {largest})/MAP({phases[1]})/1, load {load}, three moments"
    return Workload("bmap", size, name, ours, {"SMCSolver ETAQA": etaqa})


def batch_service(size: str, seed: int, phases: tuple[int, int], largest: int, load: float) -> Workload:
    rng = np.random.default_rng(seed)
    (c0, c1), service = process(rng, phases[0], 1, load), process(rng, phases[1], largest, 1)

    def ours() -> list[float]:
        return [
            sj.solve(sj.Queue(sj.MAP(c0, c1), sj.BMAP(service[0], service[1:]), idle_service="running")).jobs.mean()
        ]

    peers = {"LINE solver_mam_map_bmap_1": lambda: [solver_mam_map_bmap_1(c0, c1, service).mean_queue_length]}
    return Workload(
        "bmap", size, f"MAP({phases[0]})/BMAP({phases[1]}, batches to {largest})/1, load {load}", ours, peers
    )


WORKLOADS = [
    batch_arrivals("small", 1, (2, 2), 3, 0.7),
    batch_arrivals("large", 2, (8, 6), 8, 0.98),
    batch_service("small", 3, (2, 2), 3, 0.7),
    batch_service("large", 4, (6, 8), 8, 0.98),
]
