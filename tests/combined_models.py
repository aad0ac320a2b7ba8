"""Seeded small queues and networks in which many features combine."""

import numpy as np

import random_models
import sojourn as sj


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _law(rng, mean):
    return _pick(rng, sj.Exponential(mean=mean), sj.Erlang(2, mean), random_models.phase_type(rng, 2, mean))


def _keys(rng, names, mean, *, is_open, room):
    """A station's keys."""
    discipline = _pick(rng, "fcfs", "fcfs", "ps", "delay", *["priority", "preemptive"] * (len(names) > 1))
    servers = 1 if discipline == "delay" else _pick(rng, 1, 1, 2)
    keys = {"discipline": discipline, "servers": servers}
    keys["service"] = {name: _law(rng, mean * servers * rng.uniform(0.5, 1.5)) for name in names}
    if discipline in ("fcfs", "priority") and rng.random() < 0.25:
        batches = 1 + (is_open and room and len(names) == 1)
        keys["service"] = random_models.batched(rng, 2, batches, 1 / (mean * servers))
        keys["idle_service"] = _pick(rng, "frozen", "running")
    if discipline in ("priority", "preemptive"):
        keys["priorities"] = list(map(str, rng.permutation(names)))
    if room:
        keys["capacity"] = _pick(rng, room, {name: int(rng.integers(2, room)) for name in names})
    if rng.random() < 0.2:
        keys["speeds"] = [1, 1.6, 1.3]
    if is_open and rng.random() < 0.4:
        keys["patience"] = {names[-1]: _pick(rng, sj.Exponential(mean=2), sj.Erlang(2, 2))}
    return keys


def queue(seed):
    rng = np.random.default_rng(seed)
    names = ["a", "b"][: _pick(rng, 1, 2, 2)]
    arrival = _pick(
        rng,
        random_models.marked(rng, 2, names),
        {name: random_models.batched(rng, 1, 2, 1 / len(names)) for name in names},
    )
    keys = _keys(rng, names, 0.9, is_open=True, room=3)
    if rng.random() < 0.3:
        policy = "linear" if len(names) > 1 else _pick(rng, "linear", "constant")
        keys["retrial"] = {
            "rate": 1,
            "policy": policy,
            "abandon_rate": 8,
            "balk": 0.3,
            "threshold": _pick(rng, 0, None),
        }
    return sj.Queue(arrival=arrival, **keys)


def _route(job_class, source, target, probability=1, becomes=None):
    return sj.Route(job_class, source, target, probability, becomes)


def closed_network(seed):
    """Class switching, a self-loop, and at times a round robin or a station that blocks."""
    rng = np.random.default_rng(seed)
    room = _pick(rng, None, None, 2)
    stations = {name: _keys(rng, ["a", "b"], 1, is_open=False, room=None) for name in "xy"}
    stations["z"] = _keys(rng, ["a"], 1, is_open=False, room=None)
    if room:
        stations = {
            n: keys if isinstance(keys["service"], dict) else {"service": _law(rng, 1)} for n, keys in stations.items()
        }
        stations["y"]["capacity"] = room
    routes = [_route("b", "x", "y"), _route("b", "y", "y", 0.3), _route("a", "y", "x"), _route("a", "z", "x")]
    routes.append(_route("b", "y", "x", 0.7, _pick(rng, None, None, "a")))
    if routes[-1].becomes:
        routes += [_route("a", "x", "y", 0.3), _route("a", "x", "z", 0.4), _route("a", "x", "x", 0.3, "b")]
    elif rng.random() < 0.5:
        stations["turn"] = sj.RoundRobin()
        routes += [_route("a", "x", "turn"), _route("a", "turn", "y"), _route("a", "turn", "z")]
    else:
        routes += [_route("a", "x", "y", 0.5), _route("a", "x", "z", 0.5)]
    classes = {"a": {"entry": "x", "population": 2}, "b": {"entry": _pick(rng, "x", "y"), "population": 1}}
    return sj.Network(classes, stations, routes)


def open_network(seed):
    """Two small rooms with feedback."""
    rng = np.random.default_rng(seed)
    stations = {name: _keys(rng, ["a"], 0.7, is_open=True, room=3) for name in "xy"}
    arrival = _pick(rng, random_models.markovian(rng, 2), random_models.batched(rng, 1, 2))
    routes = [_route("a", "x", "y", 0.8), _route("a", "y", "x", 0.2), _route("a", "y", "y", 0.1)]
    return sj.Network({"a": {"entry": "x", "arrival": arrival}}, stations, routes)
