"""Open and closed networks without product form, by the default method.

Both sides approximate, so they agree only roughly; `network_accuracy.py` says who is nearer.
"""

from functools import partial

import numpy as np
from harness import Workload
from line_networks import built, mean_jobs
from line_solver.api.solvers.mva.analyzers import solver_qna
from random_networks import two_exponentials

import sojourn as sj


def law(rng, mean):
    if rng.random() < 0.5:
        return {"kind": "erlang", "phases": int(rng.integers(2, 4)), "mean": mean}
    return two_exponentials(mean, rng.uniform(2, 5))


def network(size, population=None, seed=0, astray=0.2):
    """A line of stations, each of which sends the share `astray` of its jobs to any station but itself."""
    rng = np.random.default_rng(seed)
    moves = (1 - astray) * np.eye(size, k=1)
    moves[np.arange(size - 1), (np.arange(size - 1) + rng.integers(1, size, size - 1)) % size] += astray
    visits = np.linalg.inv(np.eye(size) - moves)[0]
    moves[-1, 0] = bool(population)
    origin = {"population": population} if population else {"arrival": two_exponentials(1.0, 3.0)}
    return {
        "kind": "network",
        "classes": {"job": {"entry": "s0", **origin}},
        "stations": {
            f"s{row}": {"service": law(rng, rng.uniform(0.5, 0.8) / rate)} for row, rate in enumerate(visits.tolist())
        },
        "routes": [
            {
                "job_class": "job",
                "source": f"s{source}",
                "target": f"s{target}",
                "probability": float(moves[source, target]),
            }
            for source, target in zip(*np.nonzero(moves), strict=True)
        ],
    }


def with_servers(model):
    """One to three at each station, at the same loads."""
    for row, station in enumerate(model["stations"].values()):
        servers, mean = 1 + row % 3, sj.Station(**station).service.mean
        station |= {"servers": servers, "service": law(np.random.default_rng(row), servers * mean)}
    return model


def without_phases(model):
    for station in model["stations"].values():
        station["service"] = {"kind": "gamma", "shape": 2.5, "scale": sj.Station(**station).service.mean / 2.5}
    return model


def ours(model):
    result = sj.solve(sj.from_dict(model))
    return [result.of(name).jobs.mean() for name in model["stations"]]


def qna(model):
    """LINE's function itself, which is a fifth quicker than through its solver class."""
    return np.ravel(solver_qna(built(model).get_struct()).Q)[: len(model["stations"])]


def mna(model):
    return mean_jobs(model, "MAM", "mna")


def workload(family, size, text, model, peer):
    return Workload(family, size, text, partial(ours, model), {f"LINE {peer.__name__}": partial(peer, model)}, rtol=1)


WORKLOADS = [
    workload("open network", "small", "3 stations", network(3), qna),
    workload("open network", "large", "120 stations", network(120), qna),
    workload("open network, matrix-analytic", "large", "100 stations", network(100, seed=1), mna),
    workload("closed network", "small", "3 stations, 6 jobs", network(3, 6), mna),
    workload("closed network", "large", "12 stations, 24 jobs", network(12, 24), mna),
    workload("open network", "small", "4 stations in tandem", network(4, astray=0), qna),
    workload("open network", "variant", "120 stations of 1 to 3 servers", with_servers(network(120)), qna),
    workload("open network", "variant", "120 stations with gamma service", without_phases(network(120)), qna),
    workload("open network", "variant", "4 stations with gamma service", without_phases(network(4)), qna),
]
