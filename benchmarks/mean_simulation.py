"""Mean jobs of the random networks, simulated several times faster than by `method="simulate"`.

Thousands of long runs need that. It keeps only sums of sojourn times, and takes only unlimited FCFS, PS and delay
stations, where a job's place in the order of leaving is known when it arrives. The tests compare the two simulators.
"""

import numba
import numpy as np
from random_networks import cached

import sojourn as sj

CONSTANT, GAMMA, UNIFORM, TWO_PHASES, LOGNORMAL, EXPONENTIAL, PROCESS = range(7)
FCFS, PS, DELAY = range(3)
BATCHES, RING = 20, 1 << 16


def law_row(law):
    match law["kind"]:
        case "deterministic":
            return CONSTANT, law["value"], 0, 0
        case "exponential":
            return EXPONENTIAL, law["mean"], 0, 0
        case "poisson":
            return EXPONENTIAL, 1 / law["rate"], 0, 0
        case "erlang":
            return GAMMA, law["phases"], law["mean"] / law["phases"], 0
        case "gamma":
            return GAMMA, law["shape"], law["scale"], 0
        case "uniform":
            return UNIFORM, law["low"], law["high"] - law["low"], 0
        case "hyperexponential":
            return TWO_PHASES, law["probabilities"][0], 1 / law["rates"][0], 1 / law["rates"][1]
        case "lognormal":
            return LOGNORMAL, law["mu"], law["sigma"], 0
        case "map":
            return PROCESS, 0, 0, 0
    raise ValueError(f"cannot draw from {law['kind']}")


@numba.njit(inline="always")
def draw(rng, kind, first, second, third):
    if kind == CONSTANT:
        return first
    if kind == TWO_PHASES:
        return rng.standard_exponential() * (second if rng.random() < first else third)
    if kind == GAMMA:
        return rng.standard_gamma(first) * second
    if kind == EXPONENTIAL:
        return rng.standard_exponential() * first
    if kind == UNIFORM:
        return first + second * rng.random()
    return np.exp(first + second * rng.standard_normal())


@numba.njit(cache=True, error_model="numpy", _nrt=False)  # counting references would double the time
def run(rng, visits, network, sources, state, sums):
    """Sums sojourn times by batch, station and class. A ring holds (order of leaving, arrival time, class)."""
    laws, rules, servers, routes = network
    entries, arrivals, paces, steps, starting = sources
    rings, heads, tails, free, served, seen, due, phases = state
    jobs, works, spans = sums
    size, classes, order, now = len(rules), len(entries), paces.shape[1], 0.0
    for batch in range(BATCHES + 1):
        began, left = now, visits // BATCHES
        while left:
            place, now = 0, due[0]
            for other in range(1, size + classes):
                place, now = (other, due[other]) if due[other] < now else (place, now)
            if place >= size:
                c, gap = place - size, 0.0
                target = entries[c]
                if arrivals[c, 0] < 0:
                    starting[c] -= 1
                    gap = 0.0 if starting[c] else np.inf
                elif arrivals[c, 0] < PROCESS:
                    gap = draw(rng, arrivals[c, 0], arrivals[c, 1], arrivals[c, 2], arrivals[c, 3])
                else:
                    move = 0
                    while move < order:
                        gap += rng.standard_exponential() * paces[c, phases[c]]
                        chance, move = rng.random(), 0
                        for k in range(2 * order - 1):
                            move += steps[c, phases[c], k] <= chance
                        phases[c] = move - order * (move >= order)
                due[place] = now + gap
            else:
                head = heads[place] & (RING - 1)
                c = int(rings[place, head, 2])
                jobs[batch, place, c] += now - rings[place, head, 1]
                heads[place] += 1
                present, first = tails[place] - heads[place], rings[place, heads[place] & (RING - 1), 0]
                if rules[place] == PS:
                    served[place], seen[place] = rings[place, head, 0], now
                    first = now + (first - served[place]) * max(present / servers[place], 1.0)
                due[place] = first if present else np.inf
                heads[place], tails[place] = heads[place] * (present > 0), tails[place] * (present > 0)
                left -= 1
                chance, target = rng.random(), 0
                for k in range(size):
                    target += routes[c, place, k] <= chance
                if target == size:
                    continue
            work = draw(rng, laws[target, c, 0], laws[target, c, 1], laws[target, c, 2], laws[target, c, 3])
            present, key = tails[target] - heads[target], now + work
            works[batch, target] += work
            assert present < RING
            if rules[target] == FCFS:
                server = 0
                for k in range(1, servers[target]):
                    server = k if free[target, k] < free[target, server] else server
                key = free[target, server] = max(now, free[target, server]) + work
            elif rules[target] == PS:
                served[target] += (now - seen[target]) / max(present / servers[target], 1.0)
                seen[target], key = now, served[target] + work
            slot = tails[target]
            while slot > heads[target] and rings[target, (slot - 1) & (RING - 1), 0] > key:
                for k in range(3):
                    rings[target, slot & (RING - 1), k] = rings[target, (slot - 1) & (RING - 1), k]
                slot -= 1
            slot &= RING - 1
            rings[target, slot, 0], rings[target, slot, 1], rings[target, slot, 2] = key, now, c
            tails[target] += 1
            first = rings[target, heads[target] & (RING - 1), 0]
            if rules[target] == PS:
                first = now + (first - served[target]) * max((present + 1) / servers[target], 1.0)
            due[target] = first
        spans[batch] = now - began


def simulate(model, visits, seed=0):
    """By station and class the mean `jobs`, and by station the relative standard `error`, after so many visits."""
    stations, classes = list(model["stations"]), list(model["classes"])
    laws, routes = np.zeros((len(stations), len(classes), 4)), np.zeros((len(classes), len(stations), len(stations)))
    for row, station in enumerate(model["stations"].values()):
        service = station["service"]
        for name, law in (dict.fromkeys(classes, service) if "kind" in service else service).items():
            laws[row, classes.index(name)] = law_row(law)
    for route in model["routes"]:
        place = classes.index(route["job_class"]), stations.index(route["source"]), stations.index(route["target"])
        routes[place] += route.get("probability", 1)
    sources = [job_class.get("arrival") for job_class in model["classes"].values()]
    order = max(len(source.get("d0", [0])) if source else 1 for source in sources)
    paces, steps = np.ones((len(classes), order)), np.zeros((len(classes), order, 2, order))
    for row, source in enumerate(sources):
        if source and source["kind"] == "map":
            d0, own = np.array(source["d0"]), len(source["d0"])
            paces[row, :own] = -1 / d0.diagonal()
            steps[row, :own, 0, :own], steps[row, :own, 1, :own] = d0 - np.diag(d0.diagonal()), source["d1"]
    rules = [["fcfs", "ps", "delay"].index(station.get("discipline", "fcfs")) for station in model["stations"].values()]
    servers = np.array([station.get("servers", 1) for station in model["stations"].values()])
    network = laws, np.array(rules), servers, routes.cumsum(axis=2) * (1 + 1e-14)
    entries = np.array([stations.index(job_class["entry"]) for job_class in model["classes"].values()])
    arrivals = np.array([law_row(source) if source else (-1, 0, 0, 0) for source in sources], dtype=float)
    starting = np.array([job_class.get("population", 0) for job_class in model["classes"].values()])
    steps = steps.reshape(len(classes), order, -1).cumsum(axis=2) * paces[:, :, None]
    rng, size = np.random.Generator(np.random.SFC64(seed)), len(stations)
    due = np.append(np.full(size, np.inf), rng.random(len(classes)))
    rings, (heads, tails), (served, seen) = (
        np.empty((size, RING + 21, 3)),
        np.zeros((2, size), int),
        np.zeros((2, size)),
    )
    state = rings, heads, tails, np.zeros((size, servers.max())), served, seen, due, np.zeros(len(classes), int)
    sums = np.zeros((BATCHES + 1, size, len(classes))), np.zeros((BATCHES + 1, size)), np.zeros(BATCHES + 1)
    run(rng, int(visits), network, (entries, arrivals, paces, steps, starting), state, sums)
    return estimates(sj.from_dict(model), *(batches[1:] for batches in sums))


def estimates(network, jobs, works, spans):
    """An open station's work is known, so its chance excess is regressed out. That about halves the variance."""
    means, excess = jobs.sum(axis=0) / spans.sum(), np.zeros_like(works)
    residuals = jobs - means * spans[:, None, None]
    if not network.closed_classes:
        known = dict.fromkeys(network.stations, 0.0)
        for (station, job_class), rate in network.offered_rates().items():
            known[station] += rate * network.stations[station].service_of(job_class).mean
        excess = works - np.outer(spans, list(known.values()))
        centred = excess - np.outer(spans, excess.sum(axis=0) / spans.sum())
        slopes = np.einsum("bs,bsc->sc", centred, residuals) / (centred**2 + 1e-6 * works).sum(axis=0)[:, None]
        means = means - slopes * excess.sum(axis=0)[:, None] / spans.sum()
        residuals -= slopes * centred[:, :, None]
    error = residuals.sum(axis=2).std(axis=0, ddof=2) * BATCHES**0.5 / spans.sum() / means.sum(axis=1)
    return {"jobs": means.tolist(), "error": error.tolist()}


def simulated(model, visits_per_station, seed):
    """`simulate`, kept on disk."""
    visits = visits_per_station * len(model["stations"])
    return cached(f"simulated-{visits_per_station}", model, lambda: simulate(model, visits, seed))
