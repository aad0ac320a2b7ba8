"""Waiting and sojourn times. A job waits for the work that its batch finds, and for those ahead of it in the batch."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.numerics import kinks
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.inversion import InvertedTime, check_moment
from sojourn.numerics.kinks import Delayed, Kinks
from sojourn.numerics.known_moments import KnownMoments
from sojourn.numerics.lazy import lazy
from sojourn.numerics.series import Series, moment_series, polynomial
from sojourn.numerics.shapes import ShiftedTime
from sojourn.numerics.transforms import Spectrum
from sojourn_mmapgk1.inputs import JobClass
from sojourn_mmapgk1.workload import Transforms, Workload


class Corners:
    """The workload's transform for large s: f(s) / (1 - y) = idle Σ yⁿ (I - (D0 + Σ Dk gk(s)) / rate)ⁿ."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    @lazy
    def orders(self) -> int:
        return kinks.orders_for(self.workload.inputs.laws, self.workload.tol)

    @lazy
    def rate(self) -> Number:
        inputs = self.workload.inputs
        rates = [kinks.kink_rate(law, self.orders) for law in inputs.laws if kinks.has_kinks(law)]
        return max(*rates, 2 * abs(inputs.d0).max(), 2 * self.workload.decay)

    @lazy
    def edges(self) -> list[Delayed]:
        return [kinks.edges(law, self.rate, self.orders) for law in self.workload.inputs.laws]

    @lazy
    def series(self) -> Delayed:
        inputs, arith = self.workload.inputs, self.workload.arith
        terms = [Delayed.at(0, self.workload.idle, self.orders, arith)]
        for _ in range(1, self.orders):
            last = terms[-1].raised()
            parts = [last.by(arith.eye(inputs.order) - inputs.d0 / self.rate)]
            for edges, marks in zip(self.edges, inputs.marks, strict=True):
                delayed = last
                for mark in marks:
                    delayed = delayed.times(edges)
                    parts.append(delayed.by(-mark / self.rate))
            terms.append(Delayed.total(parts))
        return Delayed.total(terms)


class Delay:
    """The waiting time of the jobs of some classes or, `with_service`, their sojourn time.

    A sojourn time is inverted without the shortest service, so that constant service only shifts the wait.
    """

    def __init__(self, corners: Corners, classes: Sequence[JobClass], *, with_service: bool) -> None:
        self.corners, self.workload, self.with_service = corners, corners.workload, with_service
        self.arith, self.inputs = self.workload.arith, self.workload.inputs
        total = sum(job.rate for job in classes)
        self.parts = [(job.law, job.places() / total) for job in classes]

    @lazy
    def shift(self) -> Number:
        return min(self.inputs.laws[law].lower for law, _ in self.parts) if self.with_service else 0

    def _atom(self, law: int, at: Number) -> Number:
        time = self.inputs.laws[law]
        return time.weights[0] if isinstance(time, Atoms) and time.lower == at else 0

    def chances(self) -> tuple[Number, Number]:
        """Of the time being at its least, and of its being longer."""
        least = longer = self.arith.zero
        for law, places in self.parts:
            instant = self._atom(law, 0) ** np.arange(len(places))
            instant = instant * self._atom(law, self.shift) if self.with_service else instant
            idle = places @ self.workload.idle
            least, longer = least + idle @ instant, longer + (places @ self.workload.busy).sum() + idle @ (1 - instant)
        return least, longer

    def moment(self, order: int, shift: Number = 0) -> Number:
        """Of the time less `shift`."""
        expansion = self.workload.expansion(order)
        if expansion is None:
            return self.arith.inf
        total = error = self.arith.zero
        for law, places in self.parts:
            service = Series(expansion.laws[law][:-1])
            series = polynomial([Series(expansion.rows @ place) for place in places], service)
            own = moment_series(self.inputs.laws[law], order, shift) if shift else service
            total = (series * own if self.with_service else series) + total
            error += expansion.errors[-1] @ abs(places).sum(axis=0)
        check_moment(total.terms[-1], error, self.workload.tol)
        return total.terms[-1] * math.factorial(order)

    def _own(self, found: Transforms, law: int, s: Vector) -> Spectrum:
        """The job's own service, less the shift."""
        return found.above_lower[law].delayed(self.inputs.laws[law].lower - self.shift, s, self.arith)

    def _tail(self, s: Vector) -> tuple[Vector, Vector]:
        found, total, errors = self.workload.along_line(s), 0 * s, 0 * abs(s)
        for law, places in self.parts:
            service = found.laws[law]
            value, tail = self._own(found, law, s)[:2] if self.with_service else (1, 0)
            for place in places:
                total = total + (found.tail @ place) * value + (self.inputs.phase @ place) * tail
                errors = errors + (found.tail_errors @ abs(place)) * abs(value)
                value, tail = value * service.value, tail + value * service.tail
        return total, errors + 4 * self.arith.eps * abs(total)

    def _density(self, s: Vector) -> tuple[Vector, Vector]:
        found, total, errors = self.workload.along_line(s), 0 * s, 0 * abs(s)
        for law, places in self.parts:
            value, atom = (self._own(found, law, s).value, self._atom(law, self.shift)) if self.with_service else (1, 1)
            for place in places:
                idle = self.workload.idle @ place
                total = total + (found.busy @ place) * value + idle * (value - atom)
                errors = errors + (found.busy_errors @ abs(place)) * abs(value)
                errors = errors + 4 * self.arith.eps * abs(idle * value) * (value != atom)
                value, atom = value * found.laws[law].value, atom * self._atom(law, 0)
        return total, errors

    @lazy
    def _waits(self) -> list[Delayed]:
        """By part, the series of the wait, with the sign of a tail."""
        corners, waits = self.corners, []
        for law, places in self.parts:
            series = corners.series.by(-places[-1][:, None])
            for place in places[-2::-1]:
                series = Delayed.total([series.times(corners.edges[law]), corners.series.by(-place[:, None])])
            waits.append(series)
        return waits

    def _rough(self, *, spreads: bool = False) -> list[Kinks]:
        """If it `spreads`, no pair of a wait and an atom of the job's own service is dropped."""
        if not any(map(kinks.has_kinks, self.inputs.laws)):
            return []
        corners, listed, found = self.corners, [], []
        for (law, _), wait in zip(self.parts, self._waits, strict=True):
            time = self.inputs.laws[law]
            if spreads and isinstance(time, Atoms) and not kinks.keeps_all_pairs(wait, corners.edges[law]):
                found.append(
                    Kinks(wait, corners.rate, self.arith, Atoms(time.values - self.shift, self.arith, time.weights))
                )
            else:
                listed.append(wait.times(corners.edges[law]) if self.with_service else wait)
        return found + (
            kinks.rough_parts(Delayed.total(listed), corners.rate, self.arith, self.shift) if listed else []
        )

    def _inverted(self) -> Time:
        at_zero, positive = self.chances()
        rough = [] if self.arith.rational else self._rough()
        inverted = InvertedTime(
            lambda order: self.moment(order, self.shift),
            self.arith,
            tail=self._tail,
            density=self._density,
            at_zero=at_zero,
            positive=positive,
            decay=0 if self.arith.rational else self.workload.decay,
            tol=self.workload.tol,
            rough=rough,
            span=8 if self.arith.native and self.inputs.order < 4 else 4,  # for few phases, calls cost more than points
            density_rough=(lambda: self._rough(spreads=True)) if self.with_service else None,
            atoms=kinks.jumps(rough),
            tones=[] if self.arith.rational else self.inputs.tones(self.workload.tol),
        )
        return ShiftedTime(inverted, self.shift) if self.shift else inverted

    def time(self) -> Time:
        return KnownMoments(self.moment, self._inverted, self.arith)
