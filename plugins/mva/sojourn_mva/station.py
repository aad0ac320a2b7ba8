"""The readings of one station. By the arrival theorem, each class's means follow from what its jobs find there."""

from functools import partial

import numpy as np

from sojourn.model.routing import Stop
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Atoms, Count, Table, Time
from sojourn.numerics.lazy import lazy
from sojourn.numerics.poisson_count import PoissonCount
from sojourn.numerics.shapes import DeferredCount, DeferredTime, count_like, known_moments, thinned, time_like
from sojourn.result import Readings
from sojourn_mva.counts import IndependentSum, all_jobs, less_one, open_jobs
from sojourn_mva.form import ProductForm
from sojourn_mva.times import stages

_LATER_JOBS = "jobs that come later change a job's speed, so the shape is fitted to what it finds on arrival"
_FITTED_QUEUE = "the closed jobs that wait at a mixed station with speeds are fitted to their mean"


class StationView:
    def __init__(self, form: ProductForm, name: str) -> None:
        self.form, self.name, self.arith = form, name, form.arith
        self.station, self.shared = form.model.queues[name], form.shared.get(name)
        self.stops = [(name, job_class) for job_class in form.model.routing.visitors[name]]
        self.has_queue = bool(self.shared) and self.station.makes_wait

    @lazy
    def _stretches(self) -> list[tuple[Number, Number]]:
        """By chain, and last for open jobs: the `stretch`."""
        form, shared = self.form, self.shared
        assert shared
        row = form.rows.get(self.name)
        if shared.places == 1 and (row is None or row in form.closed.mean_found):
            found = [0] if row is None else form.closed.mean_found[row]
            pairs = [(1 / shared.top, (jobs + shared.ratio) / shared.spare) for jobs in found]
        else:
            closed = self.arith.ones((1, 1)) if row is None else form.closed.grid.by_total(form.closed.joints(row))
            pairs = closed.dot(shared.expected(self._by_jobs_found(), shared.most).T).tolist()
        return [(held + idle, self.arith.zero) for held, idle in pairs] if self.station.discipline == "delay" else pairs

    def _by_jobs_found(self) -> Matrix:
        """The `stretch` by the closed jobs plus the open ones in the head. Each behind it brings an open run."""
        shared = self.shared
        assert shared
        present = np.arange(1, shared.most + shared.places + 2)
        head = np.minimum(present, shared.places)
        busy = np.minimum(head, self.station.servers)
        table = np.array([busy, head - busy]) / shared.speeds.take(head - 1)
        table[1] += self.arith.array(present - head) / shared.spare
        return table

    def stretch(self, stop: Stop) -> tuple[Number, Number]:
        """The mean times that a visit holds a server and is without one, per unit of its mean service."""
        if self.shared is None:
            return self.arith.one, self.arith.zero
        return self._stretches[self.form.chain_of.get(stop, -1)]

    def _mean(self, stop: Stop, metric: str) -> Number:
        """Per unit of service, the time spent present (`jobs`) or waiting (`queued`)."""
        held, idle = self.stretch(stop)
        return held + idle if metric == "jobs" else idle if self.has_queue else self.arith.zero

    def of_class(self, stop: Stop) -> Readings:
        form, servers = self.form, self.station.servers
        return {
            "throughput": form.throughput(stop),
            "utilization": lambda: form.work(stop) * self.stretch(stop)[0] / servers,
            "jobs": lambda: self.count({stop: self.arith.one}, "jobs"),
            "queued": lambda: self.count({stop: self.arith.one}, "queued"),
            "wait_probability": lambda: self._wait_probability(stop),
            "waiting_time": lambda: self._time(stop, "queued"),
            "sojourn_time": lambda: self._time(stop, "jobs"),
        }

    def together(self) -> Readings:
        everyone = dict.fromkeys(self.stops, self.arith.one)
        return {metric: partial(self.count, everyone, metric) for metric in ("jobs", "queued")}

    def _wait_probability(self, stop: Stop) -> Number:
        if not self.has_queue:
            return self.arith.zero
        short, behind = self.form.found(self.name, self.form.chain_of.get(stop))
        return short[self.station.servers :].sum() + behind.sum()

    def _time(self, stop: Stop, metric: str) -> Time:
        arith, mean = self.arith, self._mean(stop, metric) * self.form.service[stop]
        if not mean > 0:
            return Atoms.at(0, arith)
        if self.shared is None:
            return DeferredTime(mean, lambda: self.station.service_of(stop[1]).variable(arith), arith)  # type: ignore[attr-defined]
        if self.has_queue and self.station.speeds is None:
            return DeferredTime(mean, partial(self._first_come, stop, metric), arith)
        return DeferredTime(mean, partial(self._fitted_time, stop, metric, mean), arith, _LATER_JOBS)

    def _first_come(self, stop: Stop, metric: str) -> Time:
        """Each closed job in the queue, and the arrival, has a run of open jobs ahead: a stage at the spare rate."""
        assert self.shared
        chain, rate = self.form.chain_of.get(stop), 1 / self.form.service[stop]
        if metric == "jobs" and self.station.servers == 1:
            weights = np.concatenate([[self.arith.zero], self.form.closed_jobs(self.name, chain)])
            return stages(weights, self.shared.spare * rate, self.arith)
        short, behind = self.form.found(self.name, chain)
        weights = np.concatenate([[short.sum()], behind])
        return stages(weights, self.shared.spare * rate, self.arith, rate if metric == "jobs" else None)

    def _fitted_time(self, stop: Stop, metric: str, mean: Number) -> Time:
        assert self.shared
        short, behind = self.form.found(self.name, self.form.chain_of.get(stop))
        runs, ratio, places = np.arange(1, len(behind) + 1), self.shared.ratio, self.shared.places
        chances = np.concatenate([short, behind])
        present = np.concatenate([np.arange(1, places + 1), places + runs / (1 - ratio)])
        scatter = np.concatenate([0 * short, runs * ratio / (1 - ratio) ** 2])
        if not self.has_queue:
            # At one exponential server this gives the true second moment (Coffman, Muntz and Trotter 1970).
            speeds = self.shared.speeds[np.minimum(np.arange(len(chances)), places - 1)]
            spread = chances @ ((present**2 + scatter) / speeds**2) / (chances @ (present / speeds)) ** 2 - 1
            law = self.station.service_of(stop[1]).variable(self.arith)  # type: ignore[attr-defined]
            own = [moment / self.form.service[stop] ** k for k, moment in enumerate(known_moments(law, 2), 1)]
            second = (own[1] if len(own) > 1 else 10) * 2 / (2 - min(spread, 1))
            return time_like([mean, second * mean**2], self.arith)
        ahead = np.maximum(present - self.station.servers, 0)
        served = self.station.servers if metric == "jobs" else 0
        first, second = chances @ (ahead + served), chances @ ((ahead + served) ** 2 + scatter + ahead + served**2)
        at_zero = 0 if served else short[: self.station.servers].sum()
        return time_like([mean, second * (mean / first) ** 2], self.arith, at_zero=at_zero)

    def count(self, shares: dict[Stop, Number], metric: str) -> Count:
        """The jobs present or queued: of all stops, of one closed stop, or these shares of the open ones."""
        form, arith = self.form, self.arith
        mean, closed = arith.zero, []
        for stop, share in shares.items():
            mean += share * form.work(stop) * self._mean(stop, metric)
            if stop in form.chain_of:
                closed.append(stop)
        if not mean > 0:
            return Table(arith.ones(1), arith)
        if not closed:
            work = sum(share * form.work(stop) for stop, share in shares.items())
            return DeferredCount(mean, partial(self._open, work, metric), arith)
        if len(shares) == len(self.stops):
            return DeferredCount(mean, partial(self._everyone, metric), arith)
        shared = self.shared
        if metric == "queued" and shared and shared.load > 0 and shared.places > self.station.servers:
            most = form.model.chain_populations[form.chain_of[closed[0]]]
            return DeferredCount(
                mean, lambda: count_like(mean, mean * (1 + mean), arith, most=most), arith, _FITTED_QUEUE
            )
        return DeferredCount(mean, partial(self._closed, closed[0], metric), arith)

    def _everyone(self, metric: str) -> Count:
        form, arith, shared = self.form, self.arith, self.shared
        skipped = self.station.servers if metric == "queued" else 0
        if form.open_load[self.name] == 0:
            chances = form.closed_jobs(self.name)
            return Table(np.concatenate([[chances[: skipped + 1].sum()], chances[skipped + 1 :]]), arith)
        if shared is None:
            return IndependentSum(
                [Table(form.closed_jobs(self.name), arith), self._open(form.open_load[self.name], metric)]
            )
        total = all_jobs(*form.found(self.name, None), shared.ratio, arith)
        return total.excess(skipped) if skipped else total

    def _open(self, work: Number, metric: str) -> Count:
        shared, servers = self.shared, self.station.servers
        if shared is None:
            return PoissonCount(work, self.arith)
        table = shared.joint(self.form.closed_jobs(self.name))
        if metric == "queued" and servers == shared.places:
            table = table.sum(axis=0, keepdims=True)
        elif metric == "queued":
            for served in range(servers):
                table = less_one(table, np.minimum(np.arange(table.shape[1]), shared.places) - served)
        table = np.concatenate(
            [table[:, : shared.places].sum(axis=1, keepdims=True), table[:, shared.places :]], axis=1
        )
        table = thinned(table, work / shared.load)
        return open_jobs(table[:, 0], table[:, 1:], work / shared.spare, self.arith)

    def _closed(self, stop: Stop, metric: str) -> Count:
        form, chain = self.form, self.form.chain_of[stop]
        grid, joint = form.closed.grid, form.closed.joint(form.rows[self.name])
        own, others = grid.counts[chain], (grid.totals - grid.counts[chain]) * (metric == "queued")
        table = self.arith.zeros((own.max() + 1, others.max() + 1))
        np.add.at(table, (own, others), joint)
        chances = self._waiting(table) if metric == "queued" else table[:, 0]
        work = sum(form.work(other) for other in self.stops if form.chain_of.get(other) == chain)
        return Table(thinned(chances, form.work(stop) / work), self.arith)

    def _waiting(self, table: Matrix) -> Vector:
        """From the closed jobs of one chain (rows) and of the others, those of the chain that are not in service."""
        assert self.shared
        own, others = np.indices(table.shape)
        closed, given, servers = own + others, self.shared.open_in_head, self.station.servers
        rows, left = np.minimum(closed, len(given) - 1), 0 * table
        for opens in range(max(servers - closed.max(), 0), servers + 1):  # every open job in the head holds a server
            taken = left / np.maximum(closed, 1)
            left = np.where(closed > 0, 0 * left, left)
            left[:-1] += (taken * own)[1:]
            left[:, :-1] += (taken * others)[:, 1:]
            is_first = opens == max(servers - closed.max(), 0)
            left = left + table * given[:, 0 if is_first else opens : opens + 1].sum(axis=1)[rows]
        return left.sum(axis=1)
