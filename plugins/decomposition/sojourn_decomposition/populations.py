"""The throughputs at which the stations of an open network hold the closed populations on average."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError, UnstableError
from sojourn.numerics.arith import Matrix, Vector
from sojourn_decomposition.answers import Answer
from sojourn_decomposition.layout import Layout, Traffic

_BARRIERS = (1e-1, 1e-3, 1e-5, 1e-7)


class Cycles:
    """A closed job never meets itself, so a desk that N closed jobs can reach `sees` (N - 1) / N of their traffic."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.visits = layout, layout.visits[:, : layout.served]
        self.demands = (self.visits * layout.laws[:, 0]) @ layout.members[:, : layout.served].T / layout.speeds
        reaching = layout.populations @ (layout.visits @ layout.members.T > 0)
        self.sees = np.maximum(1 - 1 / np.maximum(reaching, 1), 1e-6)
        self.powers = np.sqrt(2 * np.array([desk.station.servers for desk in layout.desks]) + 2) - 1

    def seen(self, throughputs: Vector) -> Vector:
        rates = throughputs @ self.layout.visits
        rates[: self.layout.served] *= self.sees[self.layout.desk_of]
        return rates

    def _spare(self, open_rates: Vector) -> Vector:
        loads = self.layout.loads(open_rates) * self.demands.any(axis=0)
        if loads.max() >= 1:
            name, load = self.layout.desks[loads.argmax()].name, float(loads.max())
            raise UnstableError(f"station {name!r} is unstable: the open jobs alone load it to {load:.6g}", load)
        return 1 - loads

    def feasible(self, open_rates: Vector, throughputs: Vector, margin: float = 1e-9) -> Vector:
        """The throughputs, scaled down if they would fill a desk."""
        return throughputs / max(1, (throughputs @ self.demands / self._spare(open_rates)).max() / (1 - margin))

    def first_throughputs(self, open_rates: Vector) -> Vector:
        """As with exponential service."""
        means, rows = self.layout.laws[:, 0], self.layout.desk_of
        alone = self.feasible(open_rates, self.layout.populations / (self.visits @ means), 0.1)
        if not len(alone):
            return alone
        return self._solve(open_rates, alone, means, means / self.layout.speeds[rows], np.ones(len(alone)))[0]

    def _crowding(self, loads: Vector) -> Vector:
        """About how the wait grows with the load."""
        return loads**self.powers / (1 - loads)

    def _solve(
        self, open_rates: Vector, rates: Vector, work: Vector, slopes: Vector, shrink: Vector
    ) -> tuple[Vector, Vector]:
        """The throughputs and delays where each delay is its slope times the crowding that its desk sees.

        With smooth service that alone could load a desk beyond 1, so a vanishing barrier adds what holds it there.
        """
        layout, rows, spare = self.layout, self.layout.desk_of, self._spare(open_rates)
        paces = layout.laws[:, 0] / layout.speeds[rows]
        paces = (layout.members[:, : layout.served] @ paces / layout.members.sum(axis=1))[rows]

        def gap(rates: Vector, barrier: float) -> tuple[Vector, Matrix, Vector]:
            closed = rates @ self.demands
            seen, free = 1 - spare + self.sees * closed, spare - closed
            crowding = self._crowding(seen)
            rising = self.sees * crowding * (self.powers / np.maximum(seen, 1e-300) + 1 / (1 - seen))
            delays = slopes * crowding[rows] + paces * (barrier * closed / free)[rows]
            growth = slopes * rising[rows] + paces * (barrier * spare / free**2)[rows]
            cycles = self.visits @ (work + delays)
            slope = np.eye(len(rates)) + (self.visits * growth) @ self.demands.T[rows] * rates / cycles[:, None]
            return np.log(rates * cycles * shrink / layout.populations), slope, delays

        rates = self.feasible(open_rates, rates, 1e-3)
        for barrier in _BARRIERS:
            off, slope, delays = gap(rates, barrier)
            for _ in range(200):
                if abs(off).max() < (1e-7 if barrier == _BARRIERS[-1] else 1e-2):
                    break
                move = np.linalg.solve(slope, off)
                for part in min(1, 2 / abs(move).max()) * 0.5 ** np.arange(60):
                    trial = rates * np.exp(-part * move)
                    if (trial @ self.demands < spare).all() and (found := gap(trial, barrier))[0] @ found[
                        0
                    ] < off @ off:
                        rates, (off, slope, delays) = trial, found
                        break
                else:
                    break
        if abs(off).max() > 1e-4:
            raise AccuracyError("no throughputs were found that hold the closed populations; ask for method='simulate'")
        cycles = layout.populations / (rates * shrink)  # the last digits go to the delays, so that populations add up
        spread = (cycles - self.visits @ work) / np.maximum(self.visits @ delays, 1e-300)
        return rates, delays * np.where(self.visits.any(axis=0), np.maximum(spread, 0) @ (self.visits > 0), 1)

    def balance(
        self,
        traffic: Traffic,
        open_rates: Vector,
        throughputs: Vector,
        answers: dict[int, Answer],
        end_to_end: Callable[[str, str], Any],
    ) -> Vector:
        """Better throughputs. The answers get the delays that go with them."""
        layout = self.layout
        work, delays = layout.laws[:, 0].copy(), np.zeros(layout.served)
        for answer in answers.values():
            work[answer.desk.stops], delays[answer.desk.stops] = answer.work, answer.delay
        shrink = np.ones(len(throughputs))
        if layout.forks:  # tasks overlap, so a cycle is shorter than its visits together
            cycles = [end_to_end(chain[0], "sojourn_time").moment(1) for chain in layout.model.routing.chains]
            shrink = cycles / (self.visits @ (work + delays))
        is_met = self.demands.any(axis=0)
        crowding = self._crowding(np.where(is_met, traffic.loads, 0.5))[layout.desk_of]
        slopes = delays / np.maximum(crowding, 1e-300)
        carried = open_rates * traffic.passing
        throughputs, delays = self._solve(carried, throughputs, work, slopes, shrink)
        closed = throughputs @ self.visits
        for row, answer in answers.items():
            if is_met[row]:
                own, jobs = answer.desk.stops, closed[answer.desk.stops]
                answer.delay = delays[own] * self._unseen(row, answer, jobs, float(jobs @ (work + delays)[own]))
        return throughputs

    def _unseen(self, row: int, answer: Answer, closed_rates: Vector, closed_jobs: float) -> Vector:
        """By class, the factor on the delay of open jobs, who meet all the closed ones."""
        station, classes, is_open = answer.desk.station, answer.desk.classes, closed_rates == 0
        open_work = float((answer.rates * answer.admitted * answer.work) @ is_open)
        if station.discipline == "preemptive" and station.priorities:
            ranks = np.array([station.priorities.index(name) for name in classes])
            is_open = is_open & (ranks > ranks[~is_open].min())
        return np.where(is_open, (open_work + closed_jobs) / (open_work + self.sees[row] * closed_jobs), 1)
