"""LINE's JSON models (`"format": "line-model"`)."""

from collections.abc import Callable, Mapping
from typing import Any

from sojourn import model as sj
from sojourn.model import values
from sojourn.model.foreign.sketch import IMMEDIATE, Node, Sketch, chance, reading, unsupported

_ROLES = {
    "Source": "source", "Sink": "sink", "Queue": "station", "Delay": "station", "Fork": "fork", "Join": "join",
    "Router": "router", "ClassSwitch": "router", "Logger": "router",
}  # fmt: skip
_DISCIPLINES = {
    "FCFS": "fcfs",
    "PS": "ps",
    "INF": "delay",
    "HOL": "priority",
    "FCFSPRIO": "priority",
    "FCFSPRPRIO": "preemptive",
}
_WHEN_FULL = {"drop": "drop", "blockingAfterService": "block", "retrial": "retry"}
# Keys that are read, or that leave the steady state as it is.
_MODEL_KEYS = {
    "type",
    "name",
    "nodes",
    "classes",
    "routing",
    "routingStrategies",
    "routingWeights",
    "routingParams",
    "rewards",
}
_CLASS_KEYS = {
    "name",
    "type",
    "population",
    "refNode",
    "priority",
    "deadline",
    "isReferenceClass",
    "patience",
    "impatienceType",
}
_NODE_KEYS = {
    "name", "type", "service", "scheduling", "servers", "buffer", "classCap", "dropRule", "loadDependence",
    "schedParams", "classSwitchMatrix", "forkNode", "patience", "retrial", "orbitImpatience", "fileName",
    "initialState", "stateSpace", "statePrior",
}  # fmt: skip


def erlang(phase_rate: Any, phases: Any) -> sj.Erlang:
    return sj.Erlang(phases, values.count(phases) / values.exact(values.positive(phase_rate)))


def two_state(keys: Mapping[str, Any]) -> sj.MMPP:
    up, down = values.positive(keys["sigma0"]), values.positive(keys["sigma1"])
    return sj.MMPP([[-up, up], [down, -down]], [keys["lambda0"], keys["lambda1"]])


_LAWS: dict[str, Callable[[Any], Any]] = {
    "Exp": lambda p: sj.Exponential(rate=p["lambda"] if "lambda" in p else p["rate"]),
    "Det": lambda p: sj.Deterministic(p["value"]),
    "Erlang": lambda p: erlang(p["lambda"], p["k"]),
    "HyperExp": lambda p: sj.Hyperexponential(p["p"], p["lambda"]),
    "Coxian": lambda p: sj.Coxian(p["mu"], [1 - chance(end) for end in p["phi"][:-1]]),
    "Gamma": lambda p: sj.Gamma(p["alpha"], p["beta"]),
    "Lognormal": lambda p: sj.Lognormal(p["mu"], p["sigma"]),
    "Uniform": lambda p: sj.Uniform(p["a"], p["b"]),
    "Pareto": lambda p: sj.Pareto(p["alpha"], p["scale"]),
    "Weibull": lambda p: sj.Weibull(shape=p["beta"], scale=p["alpha"]),
    "ME": lambda p: sj.MatrixExponential(p["alpha"], p["A"]),
    "RAP": lambda p: sj.RAP(p["H0"], p["H1"]),
    "BMAP": lambda p: sj.BMAP(p["D"][0], p["D"][1:]),
    "MMPP2": two_state,
}


def _source(given: Mapping[str, Any]) -> Any:
    kind = given["type"]
    if kind == "Immediate":
        return IMMEDIATE
    if kind in _LAWS and "params" in given:
        return _LAWS[kind](given["params"])
    if kind in ("PH", "APH", "Coxian", "Cox2", "HyperExp", "Erlang") and "ph" in given:
        return sj.PhaseType(given["ph"]["alpha"], given["ph"]["T"])
    if kind in ("MAP", "MMPP2") and "map" in given:
        return sj.MAP(given["map"]["D0"], given["map"]["D1"])
    fit = given.get("fit", {})
    if kind in ("Exp", "Det") and fit.get("method") == "fitMean":
        return sj.Exponential(mean=fit["mean"]) if kind == "Exp" else sj.Deterministic(fit["mean"])
    if kind == "Erlang" and fit.get("method") == "fitMeanAndOrder":
        return sj.Erlang(fit["order"], fit["mean"])
    raise unsupported(f"the distribution {kind}" + (f" given by {fit.get('method')}" if fit else ""))


def _only_known(given: Mapping[str, Any], known: set[str]) -> None:
    if others := [key for key, value in given.items() if key not in known and value not in (None, [], {}, False)]:
        raise unsupported(f"LINE's {', '.join(others)}")


def _shared_rate(laws: list[Any], what: str) -> Any:
    if any(not isinstance(law, sj.Exponential) or law != laws[0] for law in laws):
        raise unsupported(f"{what} that is not one exponential law for every class")
    return laws[0].given().get("rate", laws[0].rate)


def _retrial(given: Mapping[str, Any], served: list[str]) -> sj.Retrial:
    retrials, impatience = given["retrial"], given.get("orbitImpatience")
    if any(entry.get("maxAttempts", -1) >= 0 for entry in retrials.values()):
        raise unsupported("retrials with maxAttempts")
    rate = _shared_rate([name in retrials and _source(retrials[name]["delay"]) for name in served], "a retrial delay")
    leaving = impatience and _shared_rate(
        [name in impatience and _source(impatience[name]) for name in served], "orbitImpatience"
    )
    if "buffer" not in given:
        raise unsupported("retrials without a buffer")
    return sj.Retrial(rate, abandon_rate=leaving or 0)


def _patience(law: Mapping[str, Any], kind: str | None) -> Any:
    if kind not in (None, "reneging"):
        raise unsupported(f"the impatience type {kind}")
    return _source(law)


def _station_keys(given: Mapping[str, Any], served: list[str], patience: dict[str, Any]) -> dict[str, Any]:
    scheduling = given.get("scheduling", "INF" if given["type"] == "Delay" else "FCFS")
    if scheduling not in _DISCIPLINES:
        raise unsupported(f"the scheduling {scheduling}")
    keys: dict[str, Any] = {"discipline": "delay" if given.get("servers") == "Infinity" else _DISCIPLINES[scheduling]}
    if keys["discipline"] != "delay":
        keys["servers"] = values.inside("servers", values.count, given.get("servers", 1))
    if "buffer" in given and any(room < given["buffer"] for room in given.get("classCap", {}).values()):
        raise unsupported("a buffer together with a smaller classCap")
    keys["capacity"] = given.get("buffer", given.get("classCap"))
    own = given.get("patience", {})
    keys["patience"] = patience | {
        name: _patience(e["distribution"], e.get("impatienceType")) for name, e in own.items()
    }
    if "loadDependence" in given:
        if keys["discipline"] == "delay" or given["loadDependence"]["type"] != "loadDependent":
            raise unsupported("this loadDependence")
        scaling, servers = given["loadDependence"]["scaling"], keys["servers"]
        levels = range(1, max(len(scaling), values.whole(servers, 1, 10**6)) + 1)
        keys["speeds"] = [min(jobs, servers) * chance(scaling[min(jobs, len(scaling)) - 1]) for jobs in levels]
    if "retrial" in given:
        keys["retrial"] = _retrial(given, served)
        if keys["capacity"] == keys.get("servers"):
            del keys["capacity"]
    return keys


def _node(given: Mapping[str, Any], patience: dict[str, Any]) -> Node:
    if given["type"] not in _ROLES:
        raise unsupported(f"a node of type {given['type']}")
    _only_known(given, _NODE_KEYS)
    node = Node(_ROLES[given["type"]])
    for name, law in given.get("service", {}).items():
        if law["type"] != "Disabled":
            node.service[name] = values.inside(name, _source, law)
    if node.role == "station":
        node.keys = _station_keys(given, list(node.service), patience)
        node.when_full = dict.fromkeys(given.get("retrial", ()), "retry")
        node.when_full |= {name: _WHEN_FULL.get(rule, rule) for name, rule in given.get("dropRule", {}).items()}
    if "forkNode" in given:
        node.keys["fork"] = given["forkNode"]
    if "classSwitchMatrix" in given:
        node.switches = {a: {b: chance(p) for b, p in row.items()} for a, row in given["classSwitchMatrix"].items()}
    return node


def _add_routes(sketch: Sketch, model: Mapping[str, Any]) -> None:
    if model["routing"].get("type", "matrix") != "matrix":
        raise unsupported(f"routing of type {model['routing']['type']}")
    for pair, rows in model["routing"]["matrix"].items():
        cuts = [(pair[:k], pair[k + 1 :]) for k, mark in enumerate(pair) if mark == ","]
        ((before, after),) = [cut for cut in cuts if set(cut) <= sketch.ranks.keys()] if len(cuts) != 1 else cuts
        for source, row in rows.items():
            links = [((target, after), chance(share)) for target, share in row.items()]
            sketch.links.setdefault((source, before), []).extend(link for link in links if link[1])
    for name, strategies in model.get("routingStrategies", {}).items():
        for job_class, strategy in strategies.items():
            if strategy == "RROBIN":
                sketch.in_turn.add((name, job_class))
            elif strategy not in ("RAND", "PROB", "DISABLED"):
                sketch.refusals[name, job_class] = f"the routing strategy {strategy}"


def from_line(document: Mapping[str, Any]) -> sj.Network:
    sketch, patience = Sketch(), {}
    with reading("model"):
        model = document["model"]
        if model["type"] != "Network":
            raise unsupported(f"a LINE model of type {model['type']}")
        _only_known(model, _MODEL_KEYS)
        for given in model["classes"]:
            with reading(name := values.name(given["name"])):
                if given["type"] not in ("Open", "Closed", "SelfLooping"):
                    raise unsupported(f"a class of type {given['type']}")
                _only_known(given, _CLASS_KEYS)
                sketch.ranks[name] = values.number(given.get("priority", 0))
                if given["type"] != "Open":
                    sketch.populations[name] = given["refNode"], values.whole(given["population"])
                if "patience" in given:
                    patience[name] = _patience(given["patience"], given.get("impatienceType"))
        for given in model["nodes"]:
            with reading(name := values.name(given["name"])):
                sketch.nodes[name] = _node(given, patience)
        _add_routes(sketch, model)
        for given in (given for given in model["classes"] if given["type"] == "SelfLooping"):
            stop = given["refNode"], given["name"]
            sketch.links[stop] = [(stop, chance(1))]
        return sketch.network()
