"""Seeded random networks without product form, and their simulated means, cached in the temporary folder."""

import hashlib
import json
import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sojourn as sj

CACHE = Path(tempfile.gettempdir()) / "sojourn-network-accuracy"
SHAPES = ("line", "tree", "acyclic", "rework", "mesh", "hub")
LAWS = ("deterministic", "erlang", "uniform", "exponential", "hyper", "lognormal", "gamma")


class Style(NamedTuple):
    """The range of loads, the chances of `LAWS`, a source's longest memory, and whether all stations are plain."""

    loads: tuple = (0.3, 0.9)
    laws: tuple = (0.12, 0.23, 0.05, 0.15, 0.3, 0.09, 0.06)
    memory: float = 40
    is_plain: bool = False


USUAL = Style()


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def two_exponentials(mean, scv, share=0.5):
    """The slow branch carries this share of the mean."""
    second = (1 + scv) / 2
    middle = second + 2 * share - 1
    slow = (middle - math.sqrt(middle**2 - 4 * second * share**2)) / (2 * second)
    rates = [(1 - slow) / ((1 - share) * mean), slow / (share * mean)]
    return {"kind": "hyperexponential", "probabilities": [1 - slow, slow], "rates": rates}


def law(rng, style, mean):
    """A law with a squared coefficient of variation between 0 and 10."""
    kind = rng.choice(LAWS, p=style.laws)
    if kind == "deterministic":
        return {"kind": "deterministic", "value": mean}
    if kind == "erlang":
        return {"kind": "erlang", "phases": int(rng.choice([2, 2, 3, 4, 5, 8])), "mean": mean}
    if kind == "uniform":
        half = rng.uniform(0.2, 1) * mean
        return {"kind": "uniform", "low": mean - half, "high": mean + half}
    if kind == "hyper":
        scv = log_uniform(rng, 1.5, 10) if rng.random() < 0.6 else rng.uniform(2, 10)
        return two_exponentials(mean, scv, 0.5 if rng.random() < 0.5 else rng.uniform(0.2, 0.8))
    if kind == "lognormal":
        variance = math.log1p(log_uniform(rng, 0.2, 6))
        return {"kind": "lognormal", "mu": math.log(mean) - variance / 2, "sigma": math.sqrt(variance)}
    if kind == "gamma":
        scv = log_uniform(rng, 0.1, 8)
        return {"kind": "gamma", "shape": 1 / scv, "scale": mean * scv}
    return {"kind": "exponential", "mean": mean}


def modulated(rng, style):
    """(d0, d1) of a correlated process whose phases outlast several arrivals."""
    kind = rng.choice(["two", "three", "switching", "erlang"], p=[0.6, 0.12, 0.2, 0.08])
    order = 3 if kind == "three" else 2
    rates = np.geomspace(1, log_uniform(rng, 2, 20), order)
    if kind == "two" and rng.random() < 0.1:
        rates[0] = 0
    shares = rng.dirichlet([2.5] * order) * 0.85 + 0.15 / order
    rates /= shares @ rates
    moves = (np.tile(shares, (order, 1)) - np.eye(order)) / log_uniform(rng, 1, style.memory)
    if kind == "three":
        speed = np.exp(rng.normal(size=(3, 3)) / 2)
        moves = moves * (speed + speed.T) / 2 * (1 - np.eye(3))
        moves -= np.diag(moves.sum(axis=1))
    if kind == "switching":
        keep = 1 - log_uniform(rng, 0.02, 0.8)
        return -np.diag(rates), rates[:, None] * (keep * np.eye(2) + (1 - keep) * shares * rates)
    if kind == "erlang":
        d0 = np.kron(moves, np.eye(2)) + np.kron(np.diag(2 * rates), [[-1, 1], [0, -1]])
        return d0, np.kron(np.diag(2 * rates), [[0, 0], [1, 0]])
    return moves - np.diag(rates), np.diag(rates)


def arrival(rng, style, rate):
    kind = rng.choice(["poisson", "renewal", "correlated"], p=[0.15, 0.35, 0.5])
    if kind == "poisson":
        return {"kind": "poisson", "rate": rate}
    if kind == "renewal":
        return law(rng, style, 1 / rate)
    d0, d1 = modulated(rng, style)
    return {"kind": "map", "d0": (d0 * rate).tolist(), "d1": (d1 * rate).tolist()}


def routing(rng, size, shape):
    """Probabilities between stations, all of which station 0 reaches."""
    moves = np.zeros((size, size))
    for target in range(1, size):
        near = shape == "line" or (shape != "tree" and rng.random() < 0.5)
        moves[0 if shape == "hub" else target - 1 if near else rng.integers(target), target] = rng.uniform(0.3, 1)
    for source in range(size - 1):
        if shape in ("acyclic", "rework", "mesh") and rng.random() < 0.6:
            moves[source, rng.integers(source + 1, size)] = rng.uniform(0.3, 1)
    if shape == "mesh":
        moves += (rng.random((size, size)) < rng.uniform(0.1, 0.7)) * rng.random((size, size)) * (1 - np.eye(size))
    staying = np.where(rng.random(size) < (0.85 if shape == "line" else 0.6), 1, rng.uniform(0.5, 1, size))
    staying = rng.uniform(0.4, 0.9, size) if shape == "mesh" else staying
    moves *= (staying / np.maximum(moves.sum(axis=1), 1e-9))[:, None]
    if shape == "hub":
        moves[1:, 0] = rng.uniform(0.2, 0.8, size - 1)
    for _ in range(rng.integers(1, 4) if shape == "rework" else 0):
        source, back = rng.integers(size), rng.uniform(0.05, 0.45)
        moves[source] *= 1 - back
        moves[source, rng.integers(source + 1) if rng.random() < 0.4 else rng.integers(max(source, 1))] += back
    return moves


def station(rng, style, rates, load):
    """A station with this load, given each visiting class's rate."""
    discipline = "fcfs" if style.is_plain else rng.choice(["fcfs", "ps", "delay"], p=[0.86, 0.12, 0.02])
    is_single = style.is_plain or discipline == "delay" or rng.random() < (0.72 if discipline == "fcfs" else 0.85)
    servers = 1 if is_single else int(rng.choice([2, 2, 2, 3, 3, 4, 4, 5, 8]))
    work = load * (log_uniform(rng, 2, 20) if discipline == "delay" else servers)
    if len(rates) == 1 or rng.random() < 0.35:
        service = law(rng, style, work / sum(rates.values()))
    else:
        sizes = {name: log_uniform(rng, 0.4, 2.5) for name in rates}
        unit = work / sum(rates[name] * sizes[name] for name in rates)
        service = {name: law(rng, style, unit * size) for name, size in sizes.items()}
    return {"service": service, "servers": servers, "discipline": str(discipline)}


def assembled(rng, style, classes, tables, rates, loads):
    """The model, from each class's routing table and rates by station."""
    stations = {}
    for index, load in enumerate(loads):
        visiting = {name: float(rate[index]) for name, rate in rates.items() if rate[index] > 1e-12}
        stations[f"s{index}"] = station(rng, style, visiting, float(load))
    routes = [
        {"job_class": name, "source": f"s{source}", "target": f"s{target}", "probability": float(moves[source, target])}
        for name, moves in tables.items()
        for source, target in zip(*np.nonzero(moves), strict=True)
        if rates[name][source] > 1e-12
    ]
    return {"kind": "network", "classes": classes, "stations": stations, "routes": routes}


def open_network(seed, style=USUAL):
    """2 to 10 stations and 1 to 3 classes. The first class reaches every station; others share its routes or not."""
    rng = np.random.default_rng(seed)
    size, shape = int(rng.integers(2, 11)), rng.choice(SHAPES, p=[0.15, 0.08, 0.27, 0.3, 0.14, 0.06])
    classes, tables, rates = {}, {}, {}
    for name in "abc"[: rng.choice([1, 2, 3], p=[0.48, 0.34, 0.18])]:
        if name == "a":
            entry, moves = 0, routing(rng, size, shape)
        elif rng.random() < 0.5:
            entry, moves = int(rng.integers(size)) * (rng.random() < 0.7), tables["a"]
        else:
            visited = rng.permutation(size)[: rng.integers(1, size + 1)]
            visited = visited if rng.random() < 0.3 else np.sort(visited)
            entry, moves = int(visited[0]), np.zeros((size, size))
            moves[np.ix_(visited, visited)] = routing(rng, len(visited), shape)
        rate = 1.0 if name == "a" else log_uniform(rng, 0.25, 2)
        classes[name], tables[name] = {"entry": f"s{entry}", "arrival": arrival(rng, style, rate)}, moves
        rates[name] = rate * np.linalg.inv(np.eye(size) - moves)[entry]
    return assembled(rng, style, classes, tables, rates, rng.uniform(*style.loads, size))


def closed_network(seed):
    """2 to 10 stations and 1 or 2 classes of up to 40 jobs in all, with demands within a factor of 3."""
    rng = np.random.default_rng(seed)
    size, shape = int(rng.integers(2, 11)), rng.choice(SHAPES, p=[0.3, 0.1, 0.25, 0.1, 0.1, 0.15])
    names = "a" if rng.random() < 0.6 else "ab"
    classes, tables, rates = {}, {}, {}
    for name in names:
        visited = np.arange(size) if name == "a" else np.sort(rng.permutation(size)[: rng.integers(2, size + 1)])
        inner, moves = routing(rng, len(visited), shape), np.zeros((size, size))
        jobs = max(1, round(log_uniform(rng, 3, 40) / len(names)))
        rates[name] = np.zeros(size)
        visits = np.linalg.inv(np.eye(len(visited)) - inner)[0]
        rates[name][visited] = jobs * visits / visits.sum()
        inner[:, 0] += np.where((leaving := 1 - inner.sum(axis=1)) > 1e-9, leaving, 0)
        moves[np.ix_(visited, visited)] = np.minimum(inner, 1)
        classes[name], tables[name] = {"entry": f"s{visited[0]}", "population": jobs}, moves
    return assembled(rng, USUAL, classes, tables, rates, rng.uniform(rng.choice([0.3, 0.7]), 0.9, size))


def cached(label, model, compute):
    """`compute()`, kept as JSON under the model's hash."""
    file = CACHE / label / f"{hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest()[:24]}.json"
    if not file.exists():
        value = compute()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(value))
    return json.loads(file.read_text())


def simulate(model, visits_per_station, seed=0):
    """By station and class the mean `jobs`, and by station their relative standard `error`."""
    stations, length = model["stations"], {"jobs": visits_per_station * len(model["stations"])}
    result = sj.solve(sj.from_dict(model), method="simulate", seed=seed, settings=length)
    jobs = [[result.of(station, name).jobs.mean() for name in model["classes"]] for station in stations]
    widths = [result.details["half_widths"][station, None]["jobs"] for station in stations]
    return {"jobs": jobs, "error": (np.array(widths) / 1.96 / np.sum(jobs, axis=1)).tolist()}


def simulated(model, visits_per_station, seed):
    """`simulate`, kept on disk."""
    return cached(f"means-{visits_per_station}", model, lambda: simulate(model, visits_per_station, seed))
