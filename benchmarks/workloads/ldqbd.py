"""Several servers, and the closed pair of a delay and a queue.

LINE's `qsys_mapphc` is left out: it overflows on some of these models, and is slower than most-queue on the rest.
"""

import numpy as np
from harness import Workload
from line_solver.api.mam.ldqbd import ldqbd
from line_solver.api.mam.ldqbd_mphc import ldqbd_mphc
from most_queue.random.map_ph import MAPParams, PHParams
from most_queue.theory.matrix.map_phc import MapPhCCalc
from workloads._stations import bursty_map, erlang, random_law

import sojourn as sj


def multi_server(size, arrival_phases, service_phases, servers, load):
    rng = np.random.default_rng(servers)
    (d0, d1), (initial, generator) = bursty_map(rng, arrival_phases, load * servers), random_law(rng, service_phases)

    def ours():
        result = sj.solve(sj.Queue(sj.MAP(d0, d1), sj.PhaseType(initial, generator), servers=servers))
        return [result.waiting_time.mean(), result.sojourn_time.mean()]

    def most_queue():
        solver = MapPhCCalc(servers)
        solver.set_sources(MAPParams(d0, d1))
        solver.set_servers(PHParams(initial, generator))
        return [solver.get_w()[0], solver.get_v()[0]]

    model = f"MAP({arrival_phases})/PH({service_phases})/{servers}, load {load}"
    return Workload("multi-server", size, model, ours, {"most-queue": most_queue})


def closed_pair(size, population, servers, phases, load):
    (initial, generator), think = erlang(phases), population / (load * servers)

    def ours():
        network = sj.Network(
            classes={"user": {"entry": "think", "population": population}},
            stations={
                "think": {"discipline": "delay", "service": sj.Exponential(mean=think)},
                "pool": {"servers": servers, "service": sj.Erlang(phases, 1)},
            },
            routes=[
                {"job_class": "user", "source": "think", "target": "pool"},
                {"job_class": "user", "source": "pool", "target": "think"},
            ],
        )
        return [sj.solve(network).of("pool").jobs.mean()]

    def line():
        restarts, jobs = np.outer(-generator.sum(axis=1), initial), np.arange(population + 1)
        levels = ldqbd(*ldqbd_mphc(generator, restarts, initial, servers, (population - jobs) / think))
        return [jobs @ np.ravel(levels.pi)]

    model = f"{population:,} jobs, {servers} Erlang-{phases} servers"
    return Workload("closed pair", size, model, ours, {"LINE ldqbd": line})


WORKLOADS = [
    multi_server("small", 2, 2, 3, 0.7),
    multi_server("large", 3, 3, 17, 0.9),
    closed_pair("small", 40, 3, 2, 0.8),
    closed_pair("large", 2000, 12, 3, 0.95),
]
