"""The Java Modelling Tools' simulation models (`.jsimg`)."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sojourn import model as sj
from sojourn.errors import ModelError
from sojourn.model import values
from sojourn.model.foreign.line import erlang, two_state
from sojourn.model.foreign.sketch import IMMEDIATE, Node, Sketch, chance, reading, unsupported

_ROLES = {
    "RandomSource": "source", "JobSink": "sink", "Server": "station", "PSServer": "station",
    "PreemptiveServer": "station", "Delay": "station", "Fork": "fork", "Join": "join",
}  # fmt: skip
_NEUTRAL_SECTIONS = {"Queue", "Router", "ServiceTunnel", "LogTunnel", "ClassSwitch"}
_ORDERS = {"TailStrategy": "fcfs", "TailStrategyPriority": "priority", "FCFSPRStrategyPriority": "preemptive"}
_WHEN_FULL = {"drop": "drop", "BAS blocking": "block", "retrial": "retry"}
_SERVER_PARAMETERS = {"maxJobs", "numberOfVisits", "ServiceStrategy", "ServerStrategy", "PSStrategy", "serviceWeights"}
_QUEUE_PARAMETERS = {"size", "dropStrategies", "retrialDistributions", "FCFSstrategy", "QueuePutStrategy", "Impatience"}
_LAWS: dict[str, Callable[[Any], Any]] = {
    "Exponential": lambda p: sj.Exponential(rate=p["lambda"]),
    "DeterministicDistr": lambda p: sj.Deterministic(p["t"]),
    "Erlang": lambda p: erlang(p["alpha"], p["r"]),
    "HyperExp": lambda p: sj.Hyperexponential([p["p"], 1 - chance(p["p"])], [p["lambda1"], p["lambda2"]]),
    "CoxianDistr": lambda p: sj.Coxian([p["lambda0"], p["lambda1"]], [1 - chance(p.get("phi0", p.get("p0")))]),
    "GammaDistr": lambda p: sj.Gamma(p["alpha"], p["beta"]),
    "Lognormal": lambda p: sj.Lognormal(p["mu"], p["sigma"]),
    "Uniform": lambda p: sj.Uniform(p["min"], p["max"]),
    "Pareto": lambda p: sj.Pareto(p["alpha"], p["k"]),
    "Weibull": lambda p: sj.Weibull(shape=p["r"], scale=p["alpha"]),
    "PhaseTypeDistr": lambda p: sj.PhaseType(p["alpha"][0], p["T"]),
    "MAPDistr": lambda p: sj.MAP(p["D0"], p["D1"]),
    "MMPP2Distr": two_state,
}


def _java_class(element: Element) -> str:
    return element.get("classPath", "").rpartition(".")[2]


def _parts(element: Element) -> list[Element]:
    return element.findall("subParameter")


def _value(element: Element) -> Any:
    """The text of a scalar, or the rows of a matrix."""
    text = element.findtext("value")
    return text.strip() if text else [[cell.findtext("value") for cell in _parts(row)] for row in _parts(element)]


def _by_class(parameter: Element | None) -> dict[str, Element]:
    if parameter is None:
        return {}
    return dict(zip((entry.text or "" for entry in parameter.findall("refClass")), _parts(parameter), strict=True))


def _law(strategy: Element) -> Any:
    """None where the class has no law here."""
    kind, parts = _java_class(strategy), _parts(strategy)
    if kind == "ZeroServiceTimeStrategy":
        return IMMEDIATE
    if not parts:
        return None
    if kind not in ("ServiceTimeStrategy", "Reneging") or _java_class(parts[0]) not in _LAWS:
        raise unsupported(f"JMT's {parts[0].get('name') if kind in ('ServiceTimeStrategy', 'Reneging') else kind}")
    return _LAWS[_java_class(parts[0])]({entry.get("name"): _value(entry) for entry in _parts(parts[1])})


def _laws(parameter: Element | None) -> dict[str, Any]:
    found = {name: values.inside(name, _law, strategy) for name, strategy in _by_class(parameter).items()}
    return {name: law for name, law in found.items() if law is not None}


def _parameters(section: Element, known: set[str] | None = None) -> dict[str, Element]:
    found = {parameter.get("name", ""): parameter for parameter in section.findall("parameter")}
    for name, parameter in found.items():
        if known and name not in known and not _is_neutral(name, parameter):
            raise unsupported(f"JMT's {name}")
    return found


def _is_neutral(name: str, parameter: Element) -> bool:
    """JMT writes its defaults for heterogeneous servers and the like into every station."""
    texts = [(value.text or "").strip() for value in parameter.iter("value")]
    if name in ("serverNames", "serversPerServerType"):
        return len(texts) <= 1
    usual = {"classParallelism": {"1"}, "serverCompatibilities": {"true"}}.get(name, {"null"})
    return name == "schedulingPolicy" or (set(texts) <= usual and (bool(texts) or not name.endswith("trategy")))


def _one_of(found: set[Any], what: str) -> Any:
    if len(found) != 1:
        raise unsupported(f"{what} that differs by class")
    return found.pop()


def _read_station(node: Node, queue: dict[str, Element], kind: str, server: dict[str, Element]) -> None:
    node.service = _laws(server.get("ServiceStrategy", server.get("ServerStrategy")))

    def served(parameters: dict[str, Element], name: str) -> list[Element]:
        return [entry for job_class, entry in _by_class(parameters.get(name)).items() if job_class in node.service]

    if any(chance(_value(entry)) != 1 for entry in served(server, "numberOfVisits")):
        raise unsupported("JMT's numberOfVisits")
    if kind == "PSServer":
        strategies = {_java_class(entry) for entry in served(server, "PSStrategy")} - {"EPSStrategy"}
        if strategies:
            raise unsupported(f"JMT's {strategies.pop()}")
    elif kind != "Delay" and node.service:
        order = _one_of({_java_class(entry) for entry in served(queue, "QueuePutStrategy")}, "a queue policy")
        if order not in _ORDERS:
            raise unsupported(f"JMT's queue policy {order}")
        node.keys["discipline"] = _ORDERS[order]
    node.keys.setdefault("discipline", "ps" if kind == "PSServer" else "delay")
    if kind != "Delay":
        node.keys["servers"] = values.inside("maxJobs", values.count, _value(server["maxJobs"]))
    node.keys["patience"] = _laws(queue.get("Impatience"))
    rules = {name: _value(entry) for name, entry in _by_class(queue.get("dropStrategies")).items()}
    node.when_full = {name: _WHEN_FULL.get(rule, rule) for name, rule in rules.items()}
    if (size := values.number(_value(queue["size"]))) >= 0:
        node.keys["capacity"] = size
        if "retry" in node.when_full.values():
            delays = _laws(queue.get("retrialDistributions"))
            delay = _one_of({delays.get(name) for name in node.service}, "a retrial delay")
            if not isinstance(delay, sj.Exponential):
                raise unsupported("retrials without an exponential delay")
            node.keys["retrial"] = sj.Retrial(delay.given()["rate"])


def _check_junction(sections: dict[str, Element]) -> None:
    if "Join" in sections:
        for strategy in _by_class(_parameters(sections["Join"]).get("JoinStrategy")).values():
            if _java_class(strategy) != "NormalJoin":
                raise unsupported(f"JMT's {strategy.get('name')} join")
    if "Fork" in sections:
        fork = _parameters(sections["Fork"])
        plain = {"jobsPerLink": "1", "block": "-1", "isSimplifiedFork": "true"}
        if others := [name for name, usual in plain.items() if name in fork and _value(fork[name]) != usual]:
            raise unsupported(f"a fork with JMT's {others[0]} = {_value(fork[others[0]])}")


def _node(sections: dict[str, Element]) -> Node:
    if others := [name for name in sections if name not in _ROLES and name not in _NEUTRAL_SECTIONS]:
        raise unsupported(f"JMT's section {others[0]}")
    if not sections:
        raise unsupported("a node without sections, as LINE writes a cache")
    kind = next((name for name in sections if name in _ROLES), "")
    node = Node(_ROLES.get(kind, "router"))
    queue = _parameters(sections["Queue"], _QUEUE_PARAMETERS) if "Queue" in sections else {}
    if node.role == "source":
        node.service = _laws(_parameters(sections[kind])["ServiceStrategy"])
    elif node.role == "station":
        _read_station(node, queue, kind, _parameters(sections[kind], _SERVER_PARAMETERS))
    elif "size" in queue and values.number(_value(queue["size"])) >= 0:
        raise unsupported("a capacity at a node that does not serve")
    if "ClassSwitch" in sections:
        rows = _by_class(_parameters(sections["ClassSwitch"])["matrix"])
        node.switches = {a: {b: chance(_value(cell)) for b, cell in _by_class(row).items()} for a, row in rows.items()}
    _check_junction(sections)
    return node


def _add_routes(sketch: Sketch, name: str, sections: dict[str, Element], targets: list[str]) -> None:
    if "Fork" in sections:
        sketch.links |= {(name, c): [((target, c), Fraction(1)) for target in targets] for c in sketch.ranks}
    if "Router" not in sections:
        return
    for job_class, strategy in _by_class(_parameters(sections["Router"])["RoutingStrategy"]).items():
        kind, stop = _java_class(strategy), (name, job_class)
        # JMT never sends a closed job to a sink.
        usable = [t for t in targets if job_class not in sketch.populations or sketch.nodes[t].role != "sink"]
        if kind == "EmpiricalStrategy":
            entries = [_parts(entry) for array in _parts(strategy) for entry in _parts(array)]
            links = [((_value(target), job_class), chance(_value(share))) for target, share in entries]
            sketch.links[stop] = [link for link in links if link[1]]
        elif kind in ("RandomStrategy", "RoundRobinStrategy"):
            sketch.links[stop] = [((target, job_class), Fraction(1, len(usable))) for target in usable]
            sketch.in_turn |= {stop} if kind == "RoundRobinStrategy" else set()
        elif kind != "DisabledRoutingStrategy":
            sketch.refusals[stop] = f"JMT's routing {strategy.get('name')}"


def from_jmt(content: bytes) -> sj.Network:
    if b"<!ENTITY" in content:
        raise ModelError("a JMT model declares no XML entities")
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ModelError(f"is not valid XML: {error}") from None
    sim = root if root.tag == "sim" else root.find("sim")
    if sim is None:
        raise ModelError("holds no <sim> element, so it is no JMT simulation model")
    sketch = Sketch()
    with reading("sim"):
        if sim.find("blockingRegion") is not None:
            raise unsupported("JMT's finite capacity regions (blockingRegion)")
        for given in sim.findall("userClass"):
            name = given.attrib["name"]
            sketch.ranks[name] = -values.number(given.get("priority", "0"))
            if given.attrib["type"] == "closed":
                sketch.populations[name] = given.attrib["referenceSource"], values.whole(given.attrib["customers"])
        nodes = {
            n.attrib["name"]: {s.attrib["className"]: s for s in n.findall("section")} for n in sim.findall("node")
        }
        targets: dict[str, list[str]] = {name: [] for name in nodes}
        for connection in sim.findall("connection"):
            targets[connection.attrib["source"]].append(connection.attrib["target"])
        for name, sections in nodes.items():
            with reading(name):
                sketch.nodes[name] = _node(sections)
        for name, sections in nodes.items():
            with reading(name):
                _add_routes(sketch, name, sections, targets[name])
        return sketch.network()
