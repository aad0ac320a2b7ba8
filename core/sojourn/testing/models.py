"""Small seeded models that between them have every law and every feature."""

from typing import Any

import numpy as np

from sojourn import model as sj
from sojourn.model import Model, Network, Queue, Route


def _paced(source: sj.Source, rate: float) -> Any:
    return source.scaled(float(f"{float(source.rate) / rate:.4g}"))


def _blocks(random: np.random.Generator, marks: int) -> tuple[Any, list[Any]]:
    """d0 and marks of a bursty process of two phases."""
    pace = np.array([[random.uniform(1.5, 3)], [random.uniform(0.3, 0.8)]])
    matrices = [pace * random.uniform(0.3, 1, (2, 2)) * (0.1 + np.eye(2)) / k for k in range(1, marks + 1)]
    moves = random.uniform(0.1, 0.4, (2, 2)) * (1 - np.eye(2))
    return moves - np.diag(moves.sum(axis=1) + np.sum(matrices, axis=(0, 2))), matrices


def _laws(random: np.random.Generator) -> dict[str, Any]:
    """Each with a mean near 1."""
    u = [round(float(x), 2) for x in random.uniform(0.2, 0.8, 8)]
    laws = [
        sj.Exponential(1),
        sj.Erlang(3, 1),
        sj.Hyperexponential([u[0], 1 - u[0]], [3, u[1]]),
        sj.Coxian([2, u[2]], [u[3]]),
        sj.PhaseType([u[4], 1 - u[4], 0], [[-3, 1, u[5]], [u[6], -2, 0.5], [0, 1, -4]]),
        sj.MatrixExponential([2, 0, -1], [[-1, 0, 0], [0, -1, 1], [0, -1, -1]]),
        sj.Moments(1, 1 + 4 * u[7], 6),
        sj.Deterministic(1),
        sj.Uniform(u[0], 2),
        sj.Gamma(2 * u[1] + 0.005, 1),
        sj.Weibull(0.6 + u[2], 1),
        sj.Pareto(4 + u[3], 1),
        sj.Lognormal(0, u[4]),
        sj.Empirical(np.round(random.gamma(2, 1, 12), 1) + 0.1),
    ]
    return {law.kind: _paced(law, 1) for law in laws}


def _queues(random: np.random.Generator) -> dict[str, Model]:
    laws, load = _laws(random), round(random.uniform(0.45, 0.75), 2)
    one, erlang, mixed = laws["exponential"], sj.Erlang(2, 1), laws["hyperexponential"]
    d0, marks = _blocks(random, 2)
    poisson, bursty = sj.Poisson(load), _paced(sj.MAP(d0, marks[0] + marks[1]), load)
    batched, marked = _paced(sj.BMAP(d0, marks), load), _paced(sj.MMAP(d0, dict(zip("ab", marks, strict=True))), load)
    rational = sj.RAP([[-1.6, 0.45], [1.4, -0.85]], [[1.535, -0.385], [-1.195, 0.645]])
    by_class, streams = {"a": erlang, "b": mixed.scaled(0.8)}, {"a": sj.Poisson(load / 2), "b": sj.Poisson(load / 2)}
    ranked = {"priorities": ["b", "a"]}
    in_slots = sj.DiscretePhaseType([0.8, 0.2], [[0.3, 0.2], [0, 0.6]])
    return {
        **{f"{kind} service": Queue(bursty, law) for kind, law in laws.items()},
        **{f"{kind} arrivals": Queue(law, one.scaled(load)) for kind, law in laws.items()},
        "mmpp": Queue(_paced(sj.MMPP([[-0.1, 0.1], [0.3, -0.3]], [1, 3]), load), erlang),
        "rap": Queue(_paced(rational, load), erlang),
        "clockwork": Queue(sj.Uniform(1, 2), sj.Deterministic(0.9)),
        "two general laws": Queue(laws["uniform"], laws["lognormal"].scaled(load)),
        "map service": Queue(erlang, bursty.scaled(load**2)),
        "running service": Queue(erlang, bursty.scaled(load**2), idle_service="running"),
        "batches": Queue(batched, erlang),
        "batches and a general law": Queue(batched, laws["gamma"]),
        "batch service": Queue(poisson, _paced(batched, 1)),
        "classes": Queue(marked, by_class),
        "classes and general laws": Queue(streams, {"a": laws["uniform"], "b": laws["weibull"]}),
        "erlang c": Queue(sj.Poisson(5 * load), one, servers=5),
        "erlang b": Queue(sj.Poisson(4), laws["lognormal"], servers=4, capacity=4),
        "servers": Queue(bursty, mixed.scaled(3), servers=3),
        "servers and batches": Queue(batched, erlang.scaled(2), servers=2),
        "servers and a constant": Queue(bursty, sj.Deterministic(2), servers=2),
        "servers and classes": Queue(marked, {name: law.scaled(1.5) for name, law in by_class.items()}, servers=2),
        "speeds": Queue(bursty, erlang, speeds=[0.8, 1.3, 1.1]),
        "delay": Queue(bursty, erlang, discipline="delay"),
        "sharing": Queue(bursty, one, discipline="ps"),
        "sharing and a general law": Queue(poisson, laws["uniform"], discipline="ps"),
        "sharing and servers": Queue(bursty, erlang.scaled(2), discipline="ps", servers=2),
        "room": Queue(batched, erlang.scaled(2), capacity=5),
        "room and a general law": Queue(marked, laws["gamma"].scaled(2), capacity=6),
        "room and classes": Queue(marked, by_class, capacity=4),
        "room by class": Queue(streams, by_class, capacity={"a": 2, "b": 3}),
        "erlang a": Queue(sj.Poisson(6), one, servers=5, patience=one.scaled(2)),
        "patience": Queue(bursty, one.scaled(4), servers=2, patience=laws["deterministic"]),
        "general patience": Queue(sj.Poisson(3), one, servers=3, patience=laws["weibull"]),
        "patience and batches": Queue(batched, erlang.scaled(2), patience=one, capacity=6),
        "patience by class": Queue(streams, one.scaled(2), patience={"a": one, "b": one.scaled(3)}),
        "retrials": Queue(bursty, erlang.scaled(1.5), servers=2, retrial=sj.Retrial(1)),
        "retrials that give up": Queue(batched, one.scaled(3), servers=2, retrial=sj.Retrial(1, "constant", 0.2, 0.3)),
        "retrials and a room": Queue(poisson, erlang, capacity=2, retrial=sj.Retrial(0.7)),
        "priorities": Queue(marked, by_class, discipline="priority", **ranked),
        "preemption": Queue(marked, by_class, discipline="preemptive", **ranked),
        "priorities and general laws": Queue(streams, laws["uniform"], discipline="priority", **ranked),
        "priorities and servers": Queue(streams, one.scaled(2), discipline="priority", servers=2, capacity=6, **ranked),
        "slots": Queue(sj.DMAP([[0.5, 0.1], [0.05, 0.85]], [[0.4, 0], [0, 0.1]]), in_slots, time="slotted"),
        "slots and batches": Queue(
            sj.DBMAP([[0.8]], [[[0.15]], [[0.05]]]), sj.Geometric(0.5), time="slotted", slot_length=0.1
        ),
        "two branches": sj.ForkJoin(poisson, erlang, 2),
        "five branches": sj.ForkJoin(bursty, one.scaled(0.8), 5),
        "chain": sj.chain(Queue(batched, erlang)),
    }


def _networks(random: np.random.Generator) -> dict[str, Model]:
    laws, rate = _laws(random), round(random.uniform(0.4, 0.6), 2)
    one, erlang, mixed = laws["exponential"], sj.Erlang(2, 1), laws["hyperexponential"]
    poisson = {"web": {"entry": "a", "arrival": sj.Poisson(rate)}}
    bursty = {"web": {"entry": "a", "arrival": _paced(sj.MMPP([[-0.2, 0.2], [0.4, -0.4]], [1, 3]), rate)}}
    closed = {"user": {"entry": "think", "population": 4}}
    think = {"think": {"discipline": "delay", "service": one.scaled(5)}}
    plain = {"a": {"service": one}, "b": {"service": mixed, "discipline": "ps"}}
    varied = {"a": {"service": erlang}, "b": {"service": mixed.scaled(2), "servers": 2}}

    def routes(job_class: str, *hops: tuple[Any, ...]) -> list[Route]:
        return [Route(job_class, *hop) for hop in hops]

    loop, cycle = routes("web", ("a", "b"), ("b", "a", 0.2)), routes("user", ("think", "a"), ("a", "b"), ("b", "think"))
    both = routes("web", ("a", "x"), ("x", "b"), ("x", "c"))
    third = {"c": {"service": one}}
    switching = [*routes("web", ("a", "b", 0.5), ("a", "b", 0.5, "big")), *routes("big", ("b", "a", 0.3, "web"))]
    in_slots = {"a": {"service": sj.Geometric(0.6)}, "b": {"service": sj.Deterministic(2)}}
    return {
        "jackson": Network(poisson, plain, loop),
        "closed product form": Network(closed, think | plain, cycle),
        "mixed product form": Network(poisson | closed, think | plain, loop + cycle),
        "closed pair": Network(closed, think | {"a": varied["b"]}, routes("user", ("think", "a"), ("a", "think"))),
        "open network": Network(bursty, varied, loop),
        "closed network": Network(closed, think | varied, cycle),
        "mixed network": Network(poisson | closed, think | varied, loop + cycle),
        "class switching": Network(bursty | {"big": {}}, varied, switching),
        "buffers": Network(bursty, {name: station | {"capacity": 3} for name, station in varied.items()}, loop),
        "round robin": Network(poisson, varied | third | {"x": sj.RoundRobin()}, both),
        "router": Network(
            poisson, plain | third | {"x": sj.Router()}, [both[0], *routes("web", ("x", "b", 0.3), ("x", "c", 0.6))]
        ),
        "fork and join": Network(
            poisson, varied | third | {"x": sj.Fork("j"), "j": sj.Join()}, both + routes("web", ("b", "j"), ("c", "j"))
        ),
        "slotted network": Network(
            {"web": {"entry": "a", "arrival": sj.Geometric(0.3)}}, in_slots, loop[:1], time="slotted"
        ),
    }


def standard_models(seed: int = 0) -> dict[str, Model]:
    """Stable models of a few phases, by name."""
    random = np.random.default_rng(seed)
    return _queues(random) | _networks(random)
