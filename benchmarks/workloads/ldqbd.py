"""Several servers, and the closed pair of a delay and a queue."""

import numpy as np
from harness import Workload
from line_solver.api.mam.ldqbd import ldqbd
from line_solver.api.mam.ldqbd_mphc import ldqbd_mphc
from line_solver.api.qsys.mapdc import qsys_mapdc
from line_solver.api.qsys.mapphc import qsys_mapphc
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

    def line():
        result = qsys_mapphc(d0, d1, initial, generator, servers, num_w_moms=1)
        return [result.meanWaitingTime, result.meanSojournTime]

    def most_queue():
        solver = MapPhCCalc(servers)
        solver.set_sources(MAPParams(d0, d1))
        solver.set_servers(PHParams(initial, generator))
        return [solver.get_w()[0], solver.get_v()[0]]

    model = f"MAP({arrival_phases})/PH({service_phases})/{servers}, load {load}"
    return Workload("multi-server", size, model, ours, {"LINE qsys_mapphc": line, "most-queue": most_queue})


def constant_service(size, arrival_phases, servers, load):
    d0, d1 = bursty_map(np.random.default_rng(servers), arrival_phases, load * servers)

    def ours():
        return [sj.solve(sj.Queue(sj.MAP(d0, d1), sj.Deterministic(1), servers=servers)).jobs.mean()]

    def line():
        return [qsys_mapdc(d0, d1, 1.0, servers)["mean_queue_length"]]

    model = f"MAP({arrival_phases})/D/{servers}, load {load}"
    return Workload("multi-server, constant", size, model, ours, {"LINE qsys_mapdc": line})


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
    constant_service("small", 2, 3, 0.7),
    constant_service("large", 3, 30, 0.8),
    closed_pair("small", 40, 3, 2, 0.8),
    closed_pair("large", 2000, 12, 3, 0.95),
]
