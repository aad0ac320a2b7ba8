"""A network, given as plain data, built and solved in LINE."""

import line_solver as line
import numpy as np

SOLVERS = {"MAM": line.SolverMAM, "MVA": line.SolverMVA}


def source(law):
    match law["kind"]:
        case "deterministic":
            return line.Det(law["value"])
        case "exponential":
            return line.Exp(1 / law["mean"])
        case "poisson":
            return line.Exp(law["rate"])
        case "erlang":
            return line.Erlang(law["phases"] / law["mean"], law["phases"])
        case "gamma":
            return line.Gamma(law["shape"], law["scale"])
        case "uniform":
            return line.Uniform(law["low"], law["high"])
        case "hyperexponential":
            return line.HyperExp(law["probabilities"][0], *law["rates"])
        case "lognormal":
            return line.Lognormal(law["mu"], law["sigma"])
        case "map":
            return line.MAP(np.array(law["d0"]), np.array(law["d1"]))
    raise ValueError(f"no counterpart of {law['kind']} is known")


def built(model):
    network, nodes, classes = line.Network("model"), {}, {}
    for name, station in model["stations"].items():
        discipline = station.get("discipline", "fcfs")
        if discipline == "delay":
            nodes[name] = line.Delay(network, name)
        else:
            nodes[name] = line.Queue(network, name, getattr(line.SchedStrategy, discipline.upper()))
            nodes[name].setNumberOfServers(station.get("servers", 1))
    is_open = any("arrival" in job_class for job_class in model["classes"].values())
    entrance, sink = (line.Source(network, "source"), line.Sink(network, "sink")) if is_open else (None, None)
    for name, job_class in model["classes"].items():
        if is_open:
            classes[name] = line.OpenClass(network, name)
            entrance.setArrival(classes[name], source(job_class["arrival"]))
        else:
            classes[name] = line.ClosedClass(network, name, job_class["population"], nodes[job_class["entry"]])
    routing = network.initRoutingMatrix()
    for name, job_class in classes.items():
        entry, leaving = model["classes"][name]["entry"], {}
        for route in (route for route in model["routes"] if route["job_class"] == name):
            chance = route.get("probability", 1)
            routing.set(job_class, job_class, nodes[route["source"]], nodes[route["target"]], chance)
            leaving[route["source"]] = leaving.get(route["source"], 1) - chance
            leaving.setdefault(route["target"], 1)
        for station, chance in ({entry: 1} | leaving).items():
            service = model["stations"][station]["service"]
            nodes[station].setService(job_class, source(service if "kind" in service else service[name]))
            if is_open and chance > 1e-12:
                routing.set(job_class, job_class, nodes[station], sink, chance)
        if is_open:
            routing.set(job_class, job_class, entrance, nodes[entry], 1)
    network.link(routing)
    return network


def mean_jobs(model, solver, method):
    """By station, in the model's order."""
    jobs = np.array(SOLVERS[solver](built(model), method).getAvgQLen(), dtype=float)
    return np.nan_to_num(jobs.reshape(len(jobs), -1)).sum(axis=1)[: len(model["stations"])].tolist()
