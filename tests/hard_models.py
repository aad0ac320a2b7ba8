"""Seeded models that strain double precision, and how a result's error compares with its true one."""

from fractions import Fraction

import numpy as np

import sojourn as sj

FAMILIES = (
    "phase-type", "service process", "classes", "batches", "general service", "sharing", "servers", "room",
    "priorities", "slots", "closed network",
)  # fmt: skip


def _spread(rng, shape, decades):
    return np.vectorize(lambda x: float(f"{x:.3g}"))(10 ** rng.uniform(-decades / 2, decades / 2, shape))


def _blocks(rng, marks, decades, coupling):
    """d0 and marks of two or three phases that are joined only by `coupling`."""
    order = int(rng.integers(2, 4))
    pace = _spread(rng, order, decades)
    matrices = [np.diag(pace * _spread(rng, order, 1)) for _ in range(marks)]
    moves = _spread(rng, (order, order), 1) * (1 - np.eye(order)) * coupling * pace[:, None]
    return moves - np.diag(moves.sum(axis=1) + np.sum(matrices, axis=(0, 2))), matrices


def _law(rng, decades):
    order = int(rng.integers(2, 4))
    rates = _spread(rng, order, decades)
    return (
        sj.Coxian(rates, _spread(rng, order - 1, 2) / 10)
        if rng.random() < 0.5
        else sj.Hyperexponential(rng.dirichlet(np.ones(order)), rates)
    )


def hard_model(seed):
    """Loads up to 1 - 1e-8, rates up to 1e9 apart and nearly decomposable phases, singly and together."""
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    is_heavy, is_stiff, is_loose = rng.permutation([True, *(rng.random(2) < 0.4)])
    load = 1 - 10 ** -rng.uniform(3, 8) if is_heavy else rng.uniform(0.3, 0.95)
    decades, coupling = 9 if is_stiff else 1, 10 ** -rng.uniform(3, 8) if is_loose else 0.3
    d0, marks = _blocks(rng, 2, decades / 3, coupling)
    bursty, law, other = sj.MAP(d0, marks[0] + marks[1]), _law(rng, decades), _law(rng, decades)
    marked, by_class = sj.MMAP(d0, dict(zip("ab", marks, strict=True))), {"a": law, "b": other}
    if family == "slots":
        p, stay = rng.uniform(0.3, 0.9), np.array([[1 - coupling, coupling], [coupling, 1 - coupling]])
        chances = p * load * (1 + np.array([[0.1], [-0.1]]))
        return sj.Queue(sj.DMAP(stay * (1 - chances), stay * chances), sj.Geometric(p), time="slotted")
    if family == "closed network":
        stations = {
            "a": {"service": law, "discipline": "delay"},
            "b": {"service": other, "discipline": "ps"},
            "c": {"service": sj.Exponential(1), "servers": 2},
        }
        routes = [
            sj.Route("job", *hop) for hop in (("a", "b"), ("b", "c", coupling), ("b", "a", 1 - coupling), ("c", "a"))
        ]
        return sj.Network({"job": {"entry": "a", "population": int(rng.integers(2, 60))}}, stations, routes)
    s0, (s1,) = _blocks(rng, 1, decades / 3, 0.3)
    model = {
        "phase-type": lambda: sj.Queue(other, law),
        "service process": lambda: sj.Queue(bursty, sj.MAP(s0, s1)),
        "classes": lambda: sj.Queue(marked, by_class),
        "batches": lambda: sj.Queue(sj.BMAP(d0, marks), law),
        "general service": lambda: sj.Queue(
            bursty, [sj.Gamma(0.3, 1), sj.Uniform(0.5, 2), sj.Deterministic(1)][seed % 3]
        ),
        "sharing": lambda: sj.Queue(bursty, sj.Exponential(1), discipline="ps"),
        "servers": lambda: sj.Queue(bursty, law, servers=int(rng.integers(2, 4))),
        "room": lambda: sj.Queue(bursty, law, capacity=int(rng.integers(2, 40))),
        "priorities": lambda: sj.Queue(
            marked, by_class, discipline=["priority", "preemptive"][seed % 2], priorities=["a", "b"]
        ),
    }[family]()
    return model.replace(arrival=model.arrival.scaled(model.load() / load))


def _numbers(result):
    place = result.of(station=next(iter(result.model.station_names), None))
    return [place.jobs.mean(), place.jobs.moment(2), place.sojourn_time.mean(), place.utilization, place.throughput]


def reported_and_true_error(model, digits=50):
    result = sj.solve(model)
    pairs = zip(_numbers(result), _numbers(sj.solve(model, arith=f"real:{digits}")), strict=True)
    return result.error, max(float(abs(Fraction(got) / Fraction(true) - 1)) for got, true in pairs)
