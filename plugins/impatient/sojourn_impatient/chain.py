"""BMAP/M/s/K+M as a chain of levels. A job with j waiting ahead is offered stages of rates sμ + jθ, ..., sμ."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Count, Time
from sojourn.numerics.known_moments import KnownMoments
from sojourn.numerics.levels import scaled_products, stationary_levels
from sojourn_impatient.offered import Centre
from sojourn_impatient.steady import SHAPES, Fates, Steady
from sojourn_impatient.times import Waits, sojourn_moment

_MAX_LEVELS = 4_000_000


def lowest_level(centre: Centre, depth: float) -> int:
    """The jobs exceed this but for exp(-depth), even if all arrive at the slowest phase's rate."""
    load = min(float(centre.queue.arrivals(centre.arith).d1.sum(axis=1).min() / centre.mu), centre.servers - 1)
    return max(0, math.floor(load - math.sqrt(2 * depth * load))) if depth < math.inf else 0


def rows(centre: Centre, impatience: Number) -> Callable[[int], dict[int, Matrix]]:
    arrivals = centre.queue.arrivals(centre.arith)
    eye, rising = centre.arith.eye(arrivals.order), dict(enumerate([arrivals.d0, *arrivals.batches]))
    servers = centre.servers
    return lambda n: {**rising, -1: eye * (min(n, servers) * centre.mu + max(n - servers, 0) * impatience)}


class Chain(Steady):
    def __init__(self, centre: Centre, depth: float, *, is_poisson: bool) -> None:
        super().__init__(centre, depth)
        arith = self.arith
        self.is_poisson, self.arrivals = is_poisson, centre.queue.arrivals(arith)
        self.impatience = centre.laws[0].job_rate(arith) if centre.room != 0 and centre.laws[0] else centre.mu
        self.bottom = lowest_level(centre, max(depth, 750))
        self.vectors = self._levels()
        self.masses = self.vectors.sum(axis=1)
        self.free = self.masses[: centre.servers - self.bottom]
        self.error = arith.eps * (16 + 4 * math.sqrt(len(self.masses)) * (2 + math.log(len(self.masses))))
        self.found = cache(self._found)

    def _levels(self) -> Matrix:
        """The probabilities by level and phase, up to the capacity or to where the queue is negligible."""
        centre, arith, batch = self.centre, self.arith, len(self.arrivals.batches)
        room = math.inf if centre.room is None else centre.room
        queue = room if arith.rational else min(room, batch * self._first_reach())
        while queue < _MAX_LEVELS:
            vectors = self._solve(centre.servers + int(queue))
            crowded = vectors[centre.servers - self.bottom :].sum(axis=1)
            if queue == room or crowded[-batch:].sum() <= crowded.max() * arith.exp(arith.number(-self.depth)):
                return vectors
            queue = min(room, 2 * queue)
        raise AccuracyError(f"the queue exceeds {_MAX_LEVELS:,} jobs; use Poisson arrivals or a capacity")

    def _first_reach(self) -> int:
        rate, drain, impatience = float(self.centre.rate), float(self.centre.drain), float(self.impatience)
        depth = self.depth * (1 if self.is_poisson else 1.5)
        spread = math.sqrt(2 * depth * rate / impatience) + depth / 2
        if rate >= drain:
            return math.ceil((rate - drain) / impatience + spread)
        return 2 + math.ceil(min(spread, depth / math.log1p((drain - rate) / rate)))

    def _solve(self, top: int) -> Matrix:
        centre, arith = self.centre, self.arith
        if not self.is_poisson:
            row, batch = rows(centre, self.impatience), len(self.arrivals.batches)
            return np.array(stationary_levels(row, top, arith, max_up=batch, bottom=self.bottom).vectors)
        levels = np.arange(self.bottom + 1, top + 1)
        busy = np.minimum(levels, centre.servers)
        leaving = arith.array(busy) * centre.mu + arith.array(levels - busy) * self.impatience
        masses = scaled_products(centre.rate / leaving, arith)
        return (masses / masses.sum())[:, None]

    def _found(self, job_class: int) -> tuple[Number, Vector, Number]:
        """Of a class's arrivals: the share that starts at once, the shares by jobs waiting ahead, the share lost."""
        marks, levels, centre = self.arrivals.marks[job_class], len(self.masses), self.centre
        places = self.arith.zeros(levels + len(marks) - 1)
        for place in range(len(marks)):
            places[place : place + levels] += self.vectors @ np.array(marks[place:]).sum(axis=(0, 2))
        places /= places.sum()
        first = len(self.free)
        end = len(places) if centre.room is None else first + centre.room
        return places[:first].sum(), places[first:end], places[end:].sum() + self.arith.zero

    def _stages(self, count: int) -> Vector:
        """With j waiting ahead, the rate of moving up or leaving."""
        return self.centre.drain + self.impatience * self.arith.array(np.arange(1, count + 1))

    def lost(self, job_class: int) -> Number:
        return self.found(job_class)[2]

    def admitted(self, job_class: int) -> Number:
        prompt, ahead, _ = self.found(job_class)
        return prompt + ahead.sum()

    def fates(self, job_class: int) -> Fates:
        prompt, ahead, lost = self.found(job_class)
        shares = ahead / self._stages(len(ahead))
        abandoned = self.impatience * (shares * np.arange(1, len(ahead) + 1)).sum()
        return Fates(lost, abandoned, prompt + self.centre.drain * shares.sum(), ahead.sum() / self.admitted(job_class))

    def _moment(self, name: str, job_class: int, order: int) -> Number:
        prompt, ahead, _ = self.found(job_class)
        stages = self._stages(len(ahead))
        waiting, given_served = self.arith.ones(len(ahead)), self.centre.drain + self.arith.zeros(len(ahead))
        served = [prompt + (ahead * given_served / stages).sum()]
        for k in range(1, order + 1):
            waiting, given_served = k * np.cumsum(waiting) / stages, k * np.cumsum(given_served / stages)
            served.append((ahead * given_served / stages).sum())
        if name == "served_waiting_time":
            return served[-1] / served[0]
        total = (ahead * waiting).sum()
        if name == "sojourn_time":
            total = sojourn_moment(order, total, served, self.centre.mu)
        return total / self.admitted(job_class)

    def time(self, name: str, job_class: int) -> Time:
        return KnownMoments(
            partial(self._moment, name, job_class), lambda: SHAPES[name](self.waits(job_class)), self.arith
        )

    def _waits(self, job_class: int) -> Waits:
        from sojourn_impatient.stages import erlang_a_waits, staged_waits

        if self.arith.rational:
            self.arith.exp(self.arith.one)  # refuses
        if self.is_poisson and self.centre.room != 0:
            return erlang_a_waits(self.centre, self.depth, job_class)
        return staged_waits(self.centre, self.depth, job_class, self.impatience, *self.found(job_class)[:2])

    def crowded(self) -> tuple[Vector, int]:
        return self.masses[len(self.free) :], 0

    def count(self, name: str) -> Count:
        return self.table(name)

    def details(self) -> dict[str, object]:
        top = self.bottom + len(self.masses) - 1
        return {"levels": self.vectors, "lowest_level": self.bottom, "highest_level": top, "top_mass": self.masses[-1]}
