"""The error of a method on seeded random mixed and closed networks, against simulation.

python benchmarks/mixed_accuracy.py [--method bgchain] [--count 100] [--first 0] [--worst 5] [FAMILY ...]
"""

import argparse
import time

import numpy as np
from random_networks import USUAL, cached, closed_network, law, log_uniform, two_exponentials

import sojourn as sj

SIMULATED_JOBS = 3_000_000


def phase_law(rng, mean):
    kind = rng.choice(["exponential", "erlang", "hyper"], p=[0.4, 0.32, 0.28])
    if kind == "hyper":
        scv = log_uniform(rng, 1.5, 6)
        return two_exponentials(mean, scv, 0.5 if rng.random() < 0.5 else rng.uniform(0.2, 0.8))
    return {"kind": str(kind), "mean": mean} | ({"phases": int(rng.choice([2, 2, 3, 4]))} if kind == "erlang" else {})


def any_law(rng, mean):
    return law(rng, USUAL, mean)


def open_arrival(rng, rate):
    if rng.random() < 0.62:
        return {"kind": "poisson", "rate": rate}
    share, ratio, pace = rng.uniform(0.2, 0.45), rng.uniform(3, 7), rate / log_uniform(rng, 1.5, 8)
    calm = rate / (1 - share + share * ratio)
    generator = [[-pace * share, pace * share], [pace * (1 - share), -pace * (1 - share)]]
    return {"kind": "mmpp", "generator": generator, "rates": [calm, calm * ratio]}


def tour(rng, size, *, everywhere, least=1):
    """The queues that a class visits in turn, and its routing among them, with skips and sometimes a way back."""
    count = size if everywhere else rng.integers(least, size + 1)
    visited = rng.permutation(size)[:count]
    visited, moves = visited if rng.random() < 0.15 else np.sort(visited), np.zeros((size, size))
    for position, source in enumerate(visited[:-1]):
        moves[source, visited[position + 1]] = 1 if rng.random() < 0.65 else rng.uniform(0.4, 0.9)
    if count > 1 and rng.random() < 0.25:
        moves[visited[-1], visited[0]] = rng.uniform(0.15, 0.45)
    return int(visited[0]), moves


def mixed_network(seed, sizes=(1, 2, 2, 2, 3, 3), draw=phase_law, most_jobs=14):
    """A few queues under one or two open and one or two closed classes, most of which think between their tours."""
    rng = np.random.default_rng(seed)
    size = int(rng.choice(sizes))
    opens, closeds = ("x", "y")[: 1 + (rng.random() < 0.25)], ("a", "b")[: 1 + (rng.random() < 0.25)]
    thinks = size == 1 or rng.random() < 0.82
    classes, routes, rates, think = {}, [], {}, {}
    for name in (*opens, *closeds):
        entry, moves = tour(rng, size, everywhere=name == "a" or (name == "x" and rng.random() < 0.7), least=2 - thinks)
        rate = 1.0 if name == "x" else log_uniform(rng, 0.25, 2.5)
        rates[name] = rate * np.linalg.inv(np.eye(size) - moves)[entry]
        links = [(f"q{i}", f"q{j}", moves[i, j]) for i, j in zip(*np.nonzero(moves), strict=True)]
        if name in opens:
            classes[name] = {"entry": f"q{entry}", "arrival": open_arrival(rng, rate)}
        else:
            jobs, home = max(2, round(log_uniform(rng, 3, most_jobs) / len(closeds) ** 0.7)), f"q{entry}"
            if thinks:
                links, home, think[name] = [*links, ("think", home, 1)], "think", {"mean": jobs / rate}
            classes[name], rest = {"entry": home, "population": jobs}, 1 - moves.sum(axis=1)
            links += [(f"q{i}", home, rest[i]) for i in np.flatnonzero((rest > 1e-9) & (rates[name] > 1e-12))]
        routes += [{"job_class": name, "source": s, "target": t, "probability": float(p)} for s, t, p in links]
    service = {name: {"kind": "exponential"} | keys for name, keys in think.items()}
    stations = {"think": {"discipline": "delay", "service": service}} if thinks else {}
    for index in range(size):
        servers, service = int(rng.choice([1, 2, 3], p=[0.75, 0.15, 0.1])), {}
        for names, load in ((opens, rng.uniform(0.2, 0.6)), (closeds, rng.uniform(0.15, 0.6))):
            means = {name: log_uniform(rng, 0.5, 2) for name in names if rates[name][index] > 1e-12}
            work = sum(mean * rates[name][index] for name, mean in means.items())
            service |= {name: draw(rng, float(mean * load * servers / work)) for name, mean in means.items()}
        discipline = "ps" if size > 1 and rng.random() < 0.13 else "fcfs"
        stations[f"q{index}"] = {"servers": servers, "discipline": discipline, "service": service}
    return {"kind": "network", "classes": classes, "stations": stations, "routes": routes}


FAMILIES = {
    "mixed": mixed_network,
    "wide": lambda seed: mixed_network(10_000 + seed, sizes=(2, 3, 4, 5, 6), draw=any_law, most_jobs=40),
    "closed": lambda seed: closed_network(20_000 + seed),
}


def readings(result):
    """Mean jobs by station and class, and each class's end-to-end time and throughput."""
    model, found = result.model, {}
    for station in model.station_names:
        for name in model.routing.visitors[station]:
            found[f"jobs {station} {name}"] = float(result.of(station, name).jobs.mean())
    for name in model.class_names:
        found[f"time {name}"] = float(result.of(job_class=name).sojourn_time.mean())
        found[f"throughput {name}"] = float(result.of(job_class=name).throughput)
    return found


def reference(model):
    def simulate():
        return readings(sj.solve(sj.from_dict(model), method="simulate", settings={"jobs": SIMULATED_JOBS}))

    return cached("mixed", model, simulate)


def measure(model, method):
    """The signed relative errors, the error that the method states, and its CPU seconds."""
    want, start = reference(model), time.process_time()
    result = sj.solve(sj.from_dict(model), method=method)
    errors = {name: value / want[name] - 1 for name, value in readings(result).items()}
    return errors, result.error, time.process_time() - start


def report(family, seeds, method, worst):
    rows = {seed: measure(FAMILIES[family](seed), method) for seed in seeds}
    sizes = {seed: np.abs(list(errors.values())) for seed, (errors, _, _) in rows.items()}
    values, (_, stated, seconds) = np.concatenate(list(sizes.values())), zip(*rows.values(), strict=True)
    print(
        f"{family}: {len(rows)} networks, mean error {values.mean():.2%} (stated {np.mean(stated):.2%}), "
        f"largest {values.max():.1%}; within 10%: {np.mean(values <= 0.1):.1%} of values, "
        f"all values of {np.mean([own.max() <= 0.1 for own in sizes.values()]):.1%} of networks; "
        f"CPU median {np.median(seconds):.2f} s, most {max(seconds):.2f} s"
    )
    for seed in sorted(sizes, key=lambda seed: -sizes[seed].max())[:worst]:
        largest = sorted(rows[seed][0].items(), key=lambda item: -abs(item[1]))[:4]
        print(f"  seed {seed}: " + ", ".join(f"{name} {error:+.1%}" for name, error in largest))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--method", default="bgchain")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--worst", type=int, default=0, help="list this many networks")
    given = parser.parse_args()
    for chosen in given.families:
        report(chosen, range(given.first, given.first + given.count), given.method, given.worst)
