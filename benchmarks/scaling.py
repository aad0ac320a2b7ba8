"""How time grows with points, size and load; start-up; and how near the largest solves come to BLAS."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import timed
from threadpoolctl import threadpool_limits

import sojourn as sj

ONE, ERLANG, MIXED = sj.Exponential(1), sj.Erlang(3, 1), sj.Hyperexponential([0.8, 0.2], [1.6, 0.4])


def bursty(rate: float) -> sj.MMPP:
    return sj.MMPP(np.array([[-0.1, 0.1], [0.3, -0.3]]) * rate, np.array([0.5, 2.5]) * rate)


def ranked(high: sj.Poisson | sj.MMPP, service: sj.Law) -> sj.Queue:
    return sj.Queue({"a": high, "b": sj.Poisson(high.rate)}, service, discipline="priority", priorities=["a", "b"])


def closed(population: int, service: sj.Law, servers: int = 2) -> sj.Network:
    stations = {
        "think": {"discipline": "delay", "service": sj.Exponential(mean=population / servers)},
        "pool": {"service": service, "servers": servers},
    }
    routes = [sj.Route("user", "think", "pool"), sj.Route("user", "pool", "think")]
    return sj.Network({"user": {"entry": "think", "population": population}}, stations, routes)


BY_LOAD: dict[str, Callable[[float], sj.Model]] = {
    "MMPP/PH/1": lambda load: sj.Queue(bursty(load), MIXED),
    "BMAP/PH/1": lambda load: sj.Queue(sj.BMAP([[-load / 2]], [[[load / 5]], [[load / 10]], [[load / 5]]]), ERLANG),
    "MMPP/gamma/1": lambda load: sj.Queue(bursty(load), sj.Gamma(2.5, 0.4)),
    "MMPP/D/1": lambda load: sj.Queue(bursty(load), sj.Deterministic(1)),
    "MMPP/M/1, sharing": lambda load: sj.Queue(bursty(load), ONE, discipline="ps"),
    "MMPP/M/2, sharing": lambda load: sj.Queue(bursty(2 * load), ONE, servers=2, discipline="ps"),
    "MMPP/M/1, speeds": lambda load: sj.Queue(bursty(2 * load), ONE, speeds=[1, 1.5, 1.8, 2]),
    "MMPP/M/2, speeds": lambda load: sj.Queue(bursty(2 * load), ONE, servers=2, speeds=[1, 1.5, 1.8, 2]),
    "MMPP/PH/4": lambda load: sj.Queue(bursty(4 * load), MIXED, servers=4),
    "M/M/100": lambda load: sj.Queue(sj.Poisson(100 * load), ONE, servers=100),
    "two priorities": lambda load: ranked(bursty(load / 2), ERLANG),
    "two priorities, Pareto": lambda load: ranked(sj.Poisson(load / 2), sj.Pareto(2.5, 0.6)),
    "M/M/3 with retrials": lambda load: sj.Queue(sj.Poisson(3 * load), ONE, servers=3, retrial={"rate": 1}),
    "M/M/30 with retrials": lambda load: sj.Queue(sj.Poisson(30 * load), ONE, servers=30, retrial={"rate": 1}),
    "M/PH/2 with retrials": lambda load: sj.Queue(sj.Poisson(2 * load), MIXED, servers=2, retrial={"rate": 1}),
    "Geo/Geo/1": lambda load: sj.Queue(sj.Geometric(load / 2), sj.Geometric(0.5), time="slotted"),
    "two branches": lambda load: sj.ForkJoin(sj.Poisson(load), ONE, 2),
    "two branches, Erlang": lambda load: sj.ForkJoin(sj.Poisson(load), ERLANG, 2),
}
BY_SIZE: dict[str, tuple[int, Callable[[int], sj.Model]]] = {
    "levels of MMPP/PH/2/K": (1000, lambda n: sj.Queue(bursty(2), MIXED, servers=2, capacity=n)),
    "levels of MMPP/gamma/1/K": (1000, lambda n: sj.Queue(bursty(1), sj.Gamma(2.5, 0.4), capacity=n)),
    "levels of MMPP/lognormal/1/K": (100, lambda n: sj.Queue(bursty(0.9), sj.Lognormal(-0.5, 1), capacity=n)),
    "servers of M/M/c": (10_000, lambda n: sj.Queue(sj.Poisson(0.99 * n), ONE, servers=n)),
    "servers of Erlang A": (10_000, lambda n: sj.Queue(sj.Poisson(n), ONE, servers=n, patience=ONE)),
    "servers of M/M/c with retrials": (
        100,
        lambda n: sj.Queue(sj.Poisson(0.9 * n), ONE, servers=n, retrial={"rate": 1}),
    ),
    "population, product form": (1000, lambda n: closed(n, ONE)),
    "population, closed pair": (1000, lambda n: closed(n, ERLANG)),
}


def seconds(job: Callable[[], object]) -> float:
    return timed(lambda: [job() is None], 0.2).seconds


def peak_bytes(job: Callable[[], object]) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def points_and_load() -> None:
    print(
        "| model | 1,000 tail points / one | 1,000 quantiles / one | means at load 0.9999 / 0.9 | variances |\n"
        + "|---" * 5
        + "|"
    )
    for name, build in BY_LOAD.items():
        p99 = sj.solve(build(0.9)).sojourn_time.ppf(0.99)

        def read(function: str, argument: object, load: float = 0.9, build=build) -> float:
            return seconds(lambda: getattr(sj.solve(build(load)).sojourn_time, function)(argument))

        def moments(function: str, load: float, build=build) -> float:
            def both() -> object:
                result = sj.solve(build(load))
                return getattr(result.jobs, function)(), getattr(result.sojourn_time, function)()

            return seconds(both)

        tails = read("sf", np.linspace(p99 / 1000, p99, 1000)) / read("sf", p99)
        quantiles = read("ppf", np.linspace(0.01, 0.99, 1000)) / read("ppf", 0.99)
        means, variances = (moments(function, 0.9999) / moments(function, 0.9) for function in ("mean", "var"))
        print(f"| {name} | {tails:.1f} | {quantiles:.1f} | {means:.1f} | {variances:.1f} |", flush=True)


def sizes() -> None:
    print("\n| ten times the | from | time | memory |\n" + "|---" * 4 + "|")
    gaps = np.random.default_rng(0).lognormal(0, 1.2, 2_000_000)
    jobs = {
        name: (size, lambda n, build=build: sj.solve(build(n)).sojourn_time.mean())
        for name, (size, build) in BY_SIZE.items()
    }
    jobs["gaps of a trace"] = 200_000, lambda n: sj.fit_arrivals(gaps[:n], max_phases=2)
    for name, (size, job) in jobs.items():
        small, large = (lambda n=n, job=job: job(n) for n in (size, 10 * size))
        time_ratio, memory_ratio = seconds(large) / seconds(small), peak_bytes(large) / peak_bytes(small)
        print(f"| {name} | {size:,} | {time_ratio:.1f} | {memory_ratio:.1f} |", flush=True)


def process_seconds(*command: object) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        return time.perf_counter() - start

    return min(once() for _ in range(5))


def start_up() -> None:
    example = Path(__file__).parents[1] / "examples/api_server.toml"
    ours = process_seconds(Path(sys.executable).with_name("sojourn"), "solve", example)
    theirs = process_seconds(sys.executable, "-c", "import line_solver")
    print(f"\n`sojourn solve` takes {ours:.2f} s as a whole process: {ours / theirs:.2f} of `import line_solver`.")


def beside_blas() -> None:
    print("\n| model | order of a level | time, in products of two matrices of that order |\n" + "|---" * 3 + "|")
    rng = np.random.default_rng(0)

    def process(order: int, rate: float) -> sj.MAP:
        d0, d1 = rng.random((2, order, order))
        drawn = sj.MAP(d0 - np.diag((d0 + d1).sum(axis=1)), d1)
        return drawn.scaled(drawn.rate / rate)

    law = sj.PhaseType([0.5, 0.3, 0.2], [[-3, 1, 0.5], [0.2, -1, 0.3], [0, 1, -4]])
    models = {
        "MAP(30)/MAP(30)/1, load 0.99": (900, sj.Queue(process(30, 0.99), process(30, 1))),
        "MAP(3)/PH(3)/25, load 0.9": (1053, sj.Queue(process(3, 22.5 / law.mean), law, servers=25)),
    }
    for name, (order, model) in models.items():
        matrix = rng.random((order, order))
        product = seconds(lambda matrix=matrix: matrix @ matrix)
        solve = seconds(lambda model=model: sj.solve(model.replace()).jobs.mean())
        print(f"| {name} | {order} | {solve / product:.0f}, at {2e-9 * order**3 / product:.0f} Gflop/s |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        points_and_load()
        sizes()
        beside_blas()
    start_up()
