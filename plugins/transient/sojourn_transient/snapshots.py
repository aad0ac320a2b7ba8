"""The metrics at each of the times."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from sojourn.errors import ModelError
from sojourn.hooks import Options
from sojourn.model import Queue, values
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.deepening import Deepening
from sojourn.numerics.distributions import Count, Table
from sojourn.numerics.evolution import Evolution, Evolved
from sojourn.numerics.shapes import DeferredCount
from sojourn.result.solution import Readings, Solution
from sojourn_transient.space import Space, Window, space_of

_UNCHECKED = 15  # of the depth; what a cut loses is measured here, so it needs less of a margin
_DEEP_SECONDS = 3


class States:
    """The laws of the state at the distinct times."""

    def __init__(self, window: Window, evolved: Evolved) -> None:
        self.window, self.evolved = window, evolved
        self._means: dict[str, Vector] = {}

    def mean(self, name: str, index: int) -> Number:
        if name not in self._means:
            self._means[name] = self.evolved.rows[:, :-1] @ getattr(self.window, name)
        return self._means[name][index]

    def count(self, name: str, index: int) -> Count:
        def table() -> Table:
            counts = getattr(self.window, name)
            masses = self.window.arith.zeros(int(counts.max()) + 1)
            np.add.at(masses, counts, self.evolved.rows[index, :-1])
            return Table(masses, self.window.arith)

        return DeferredCount(self.mean(name, index), table, self.window.arith)


def wider(space: Space, start: int, high: int, lost: Number, depth: float) -> int:
    """The next cut to try, after one that lost too much."""
    factor = min(max(1.2 * depth / max(-math.log(lost), 1), 1.4), 4)
    return min(start + math.ceil((high + 1 - start) * factor), space.top or 2**62)


class _Transient:
    def __init__(self, model: Any, options: Options) -> None:
        self.space, self.arith, self.tol = space_of(model, options.arith), options.arith, options.tol
        self.start = _start(self.space, options)
        given: Any = options.times
        if self.space.is_slotted:
            unit = values.exact(getattr(model, "slot_length", None) or 1)
            times = np.array([math.floor(values.exact(time) / unit) for time in given], dtype=object)
        else:
            times = self.arith.array(given)
        self.times, self.index = np.unique(times, return_inverse=True)
        self._first: States | None = None

    def solve(self, depth: float) -> States:
        """A deeper solve that would take long is left out; its tiny values then have absolute accuracy."""
        space, start, depth = self.space, max(self.start), depth - _UNCHECKED
        high = space.reach(start, float(self.times[-1]), min(depth, 1e6) + 3)
        if space.is_slotted:
            farthest = min(start + self.times[-1] * space.outline.max_up, 2**62 if space.top is None else space.top)
            high = farthest if self.arith.rational else min(high, farthest)
        while True:
            if self._first and space.outline.states(high) > 300_000:
                return self._first
            window = Window(space, high)
            chain = window.chain._replace(initial=window.placed(self.start))
            evolution = Evolution(chain, self.times, depth, self.tol, is_slotted=space.is_slotted)
            if self._first and evolution.seconds > _DEEP_SECONDS:
                return self._first
            states = States(window, evolution.run())
            lost = states.evolved.rows[:, -1].max()
            if lost <= self.arith.exp(self.arith.number(-depth)) if lost else True:
                self._first = self._first or states
                return states
            high = wider(space, start, high, max(float(lost), 1e-300), depth)


def _start(space: Space, options: Options) -> dict[int, Vector]:
    """The law of the first state, by level."""
    given = options.settings.get("initial", {options.initial_jobs: 1})
    if "initial" in options.settings and options.initial_jobs:
        raise ModelError("and settings.initial both give the start; use one", "initial_jobs")
    field = "settings.initial" if "initial" in options.settings else "initial_jobs"
    return values.inside(field, partial(_laws, space), given)


def _laws(space: Space, given: Any) -> dict[int, Vector]:
    arith, laws = space.arith, dict[int, Vector]()
    for key, entry in given.items() if isinstance(given, Mapping) else enumerate(values.items(given)):
        level = values.whole(key, 0, values.MAX_WHOLE if space.top is None else space.top)
        if np.iterable(entry) and not isinstance(entry, str):
            law = arith.array(values.amounts(entry))
            if len(law) != (size := len(space.rates(level)[0])):
                raise ModelError(f"level {level} has {size} phases, not {len(law)}")
        else:
            level, law = space.start(level)
            law = law * arith.number(values.non_negative(entry))
        if law.any():
            laws[level] = laws.get(level, 0) + law
    total = sum(law.sum() for law in laws.values())
    if not abs(total - 1) <= values.SLACK:
        raise ModelError(f"the probabilities sum to {float(total):.12g}, not 1")
    return {level: law / total for level, law in laws.items()}


def analyze(model: Any, options: Options) -> Solution:
    problem, arith = _Transient(model, options), options.arith
    solves = Deepening(problem.solve, arith, options.tol if arith.eps else 0)
    window, evolved = solves.shallow.window, solves.shallow.evolved
    top = math.inf if problem.space.top is None else problem.space.top

    # The first state is exact, zeros included, so it never calls for a deeper solve.
    def count(name: str, index: int, most: float) -> Count:
        if not problem.times[index]:
            return solves.shallow.count(name, index)
        return solves.count(lambda states: states.count(name, index), most)

    def mean(name: str, index: int) -> Number:
        if not problem.times[index]:
            return solves.shallow.mean(name, index)
        return solves.number(lambda states: states.mean(name, index))

    def at(position: int) -> Readings:
        index = problem.index[position]
        if not isinstance(model, Queue):
            return {"jobs": count("jobs", index, top)}
        return {
            "jobs": lambda: count("jobs", index, top),
            "queued": lambda: count("queued", index, top - model.servers if model.makes_wait or model.retrial else 0),
            "utilization": lambda: mean("busy", index) / model.servers,
            "throughput": lambda: mean("completions", index),
        }

    details = {
        "route": evolved.route,
        "highest_level": window.high,
        "lost": lambda: evolved.rows[:, -1].max(),
        "levels": lambda: [np.split(evolved.rows[index, :-1], window.offsets[1:-1]) for index in problem.index],
        "transform": lambda: partial(_transform, problem.space, solves.depth - _UNCHECKED),
    }
    return Solution({}, evolved.error, details, at=at)


def _transform(space: Space, depth: float, source: int, target: int, s: Any) -> Matrix:
    """∫ exp(-st) P(level `target` at t | level `source` at 0) dt, by phase; in slots, Σ exp(-st) P(...)."""
    arith, most = space.arith, values.MAX_WHOLE if space.top is None else space.top
    source, target = (
        values.inside(name, lambda value: values.whole(value, 0, most), level)
        for name, level in (("source", source), ("target", target))
    )
    is_complex = isinstance(s, complex) and arith.native
    shift = s if is_complex else arith.number(values.inside("s", values.number, s))
    if not (real := float(shift.real)) > 0:
        raise ModelError("must have a positive real part", "s")
    factor = arith.exp(shift) if space.is_slotted else 1
    shift = arith.expm1(shift) if space.is_slotted else shift
    start = max(source, target)
    high = space.outline.reach(start, 1 / real, depth)
    while True:
        window = Window(space, high)
        units = arith.zeros((window.order, int(window.sizes[source])))
        np.fill_diagonal(units[window.offsets[source] :], arith.one)
        if arith.native:
            from sojourn.numerics.implicit_steps import Resolvent

            solved = Resolvent(window.chain).solver(shift, 1)(units).T
            solved = solved if is_complex else solved.real
        else:
            solved = arith.solve_left(units.T, arith.eye(window.order) * shift - window.chain.generator())
        if (lost := float(abs(solved @ window.chain.exits).max())) <= math.exp(-depth):
            return factor * solved[:, window.offsets[target] : window.offsets[target + 1]]
        high = wider(space, start, high, lost, depth)
