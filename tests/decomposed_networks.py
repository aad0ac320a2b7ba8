"""Small networks, each with one feature that a decomposition has to carry."""

from itertools import pairwise

import numpy as np

import sojourn as sj

BURSTY = sj.MMPP([[-0.1, 0.1], [0.3, -0.3]], [0.6, 2.2])


def station_jobs(result):
    return np.array([result.of(name).jobs.mean() for name in result.model.station_names])


def varied(mean, scv=4):
    return sj.Moments(mean, scv)


def line(*stations, classes=None, back=0):
    """Every class passes the stations in order; closed ones, and a share `back` of open ones, start again."""
    classes, names = classes or {"job": BURSTY}, [f"s{index}" for index in range(len(stations))]
    routes = [sj.Route(c, source, target) for c in classes for source, target in pairwise(names)]
    routes += [sj.Route(c, names[-1], "s0", 1 if isinstance(size, int) else back) for c, size in classes.items()]
    return sj.Network(
        {c: {"entry": "s0", "population" if isinstance(size, int) else "arrival": size} for c, size in classes.items()},
        dict(zip(names, stations, strict=True)),
        routes,
    )


def branched(node, origin, *laws):
    """A front station, a fork or round robin over one station for each law, and a back station."""
    branches = {f"b{index}": {"service": law} for index, law in enumerate(laws)}
    meeting = {"join": sj.Join()} if isinstance(node, sj.Fork) else {}
    stations = {"front": {"service": sj.Erlang(2, 0.4)}, "node": node, **branches, **meeting}
    pairs = [
        ("front", "node"),
        *(("node", name) for name in branches),
        *((b, "join" if meeting else "back") for b in branches),
    ]
    pairs += [("join", "back")] * bool(meeting) + [("back", "front")] * ("population" in origin)
    routes = [sj.Route("job", *pair) for pair in pairs]
    return sj.Network({"job": {"entry": "front", **origin}}, stations | {"back": {"service": varied(0.5, 2)}}, routes)


FRONT, BACK = {"service": sj.Erlang(2, 0.5)}, {"service": sj.Erlang(3, 0.6)}
TWO = {"high": BURSTY.scaled(2), "low": sj.Poisson(0.5)}
BY_CLASS = {"high": sj.Erlang(2, 0.4), "low": varied(1.0, 2)}
RANKED = {"priorities": ["high", "low"], "service": BY_CLASS}
THINK = {"service": sj.Deterministic(4), "discipline": "delay"}

NETWORKS = {
    "feedback": line(FRONT, {"service": varied(0.5)}, back=0.3),
    "self-loop": line({"service": varied(0.3, 6)}, back=0.6),
    "servers": line(FRONT, {"service": sj.Lognormal(0.3, 1), "servers": 3}, BACK),
    "many servers": line(FRONT, {"service": varied(40), "servers": 50}, BACK),
    "sharing": line(FRONT, {"service": BY_CLASS, "discipline": "ps"}, BACK, classes=TWO),
    "delay": line(FRONT, THINK, BACK),
    "classes": line(FRONT, {"service": BY_CLASS}, BACK, classes=TWO),
    "capacity": line(FRONT, {"service": varied(0.9), "capacity": 5}, BACK, back=0.2),
    "overload": line(FRONT, {"service": sj.Erlang(2, 2.0), "capacity": 6}, {"service": sj.Erlang(2, 1.5)}),
    "class capacity": line(FRONT, {"service": BY_CLASS, "capacity": {"high": 3, "low": 4}}, BACK, classes=TWO),
    "patience": line(FRONT, {"service": sj.Exponential(mean=2), "servers": 2, "patience": sj.Deterministic(3)}, BACK),
    "retrial": line(FRONT, {"service": sj.Erlang(2, 1.2), "servers": 2, "retrial": {"rate": 1, "balk": 0.1}}, BACK),
    "speeds": line(FRONT, {"service": sj.Erlang(2, 1.2), "speeds": [1, 1.5, 2]}, BACK),
    "priority": line(FRONT, RANKED | {"discipline": "priority"}, BACK, classes=TWO),
    "preemption": line(FRONT, RANKED | {"discipline": "preemptive"}, BACK, classes=TWO),
    "priority on servers": line(
        FRONT, RANKED | {"discipline": "priority", "servers": 2, "service": sj.Erlang(2, 1.4)}, BACK, classes=TWO
    ),
    "batch arrivals": line(FRONT, BACK, classes={"job": sj.BMAP([[-0.5]], [[[0.2]], [[0.1]], [[0.2]]])}),
    "batch service": line(FRONT, {"service": sj.BMAP([[-1]], [[[0.3]], [[0.7]]])}, BACK),
    "service process": line(FRONT, {"service": BURSTY.scaled(0.6)}, BACK),
    "round robin": branched(sj.RoundRobin(), {"arrival": BURSTY}, sj.Erlang(2, 1.4), varied(1.2)),
    "fork": branched(sj.Fork("join"), {"arrival": BURSTY}, sj.Erlang(2, 0.7), varied(0.5), sj.Deterministic(0.6)),
    "switching": sj.Network(
        {"new": {"entry": "a", "arrival": BURSTY}, "old": {}},
        {"a": {"service": {"new": sj.Erlang(2, 0.2), "old": varied(0.5)}}, "b": BACK},
        [sj.Route("new", "a", "b"), sj.Route("new", "b", "a", becomes="old")],
    ),
    "closed": line(THINK, {"service": varied(0.5)}, BACK, classes={"job": 10}),
    "closed sharing": line(THINK, {"service": BY_CLASS, "discipline": "ps"}, BACK, classes={"high": 5, "low": 4}),
    "closed priority": line(THINK, RANKED | {"discipline": "priority"}, BACK, classes={"high": 5, "low": 4}),
    "closed speeds": line(THINK, {"service": varied(1.0), "speeds": [1, 1.5, 2]}, BACK, classes={"job": 10}),
    "closed round robin": branched(sj.RoundRobin(), {"population": 8}, sj.Erlang(2, 1.0), varied(0.9)),
    "closed fork": branched(sj.Fork("join"), {"population": 8}, sj.Erlang(2, 0.5), varied(0.45)),
    "mixed priority": line(THINK, RANKED | {"discipline": "preemptive"}, BACK, classes={"high": TWO["high"], "low": 4}),
}
