"""The jobs of some classes that are present, or queued.

Behind the job in service stand the rest of its batch and all that arrived during its age. The age has the transform
f(s) Dk times the services ahead and the tail of its own, and the arrivals in a time y have the generating function
exp(A(z) y), with A(z) = D0 + Σ Dk z^(counted jobs). So the age's transform is needed at the eigenvalues of -A(z).
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.averages import from_factorial_moments
from sojourn.numerics.bromwich import shared
from sojourn.numerics.cauchy import aim, taylor
from sojourn.numerics.distributions import Count
from sojourn.numerics.eigen import Eigen, eigen
from sojourn.numerics.inversion import InvertedCount, check_moment
from sojourn.numerics.lazy import lazy
from sojourn.numerics.powers import powers
from sojourn.numerics.series import Series, polynomial
from sojourn.numerics.shapes import DeferredCount
from sojourn_mmapgk1.workload import Expansion, Workload

_ENTRIES = 2**18
_CIRCLE = 2.0**-4
_POOR = 5 / 9  # a value is poor when it keeps less than this share of the digits


class _TooWideError(Exception):
    """A second eigenvalue of the arrivals has crossed the imaginary axis."""


def _raw_moment(binomial: Vector) -> Number:
    """From the means of N choose 0, 1, ..., the moment of the last order."""
    return from_factorial_moments(len(binomial) - 1, lambda k: math.factorial(k) * binomial[k])


class Census:
    """What `jobs` and `queued` of the classes `counted` share. Results come in that order."""

    def __init__(self, workload: Workload, counted: Collection[int]) -> None:
        self.workload, self.inputs, self.arith, self.counted = workload, workload.inputs, workload.arith, counted
        self._factorial: dict[int, list[Vector]] = {}
        self._on_circle = shared(self._generating)

    @lazy
    def _blocks(self) -> Matrix:
        """The coefficients of A(z)."""
        classes = self.inputs.classes
        blocks = self.arith.zeros((1 + max(len(classes[k].marks) for k in self.counted), *self.inputs.d0.shape))
        blocks[0] = self.inputs.d0
        for k, job in enumerate(classes):
            if k in self.counted:
                blocks[1 : 1 + len(job.marks)] += job.marks
            else:
                blocks[0] += job.marks.sum(axis=0)
        return blocks

    def _arrivals(self, z: Vector) -> Matrix:
        return np.tensordot(powers(z, len(self._blocks), self.arith).T, self._blocks, 1)

    def _behind(self, z: Any, flow: Any, values: Any, tails: Any) -> list[Any]:
        """The sum over the job in service. `flow` applies the workload's transform to a mark."""
        jobs = queued = 0
        for k, job in enumerate(self.inputs.classes):
            weight = z if k in self.counted else 1
            places, ahead, total = 0, 1, 0
            for mark in job.marks:
                places, ahead = places * weight + ahead, ahead * values[job.law]
                total = total + flow(mark) * places if mark.any() else total
            total = total * tails[job.law]
            jobs, queued = jobs + total * weight, queued + total
        return [jobs, queued]

    def _summed(self, z: Vector, vectors: Matrix, rows: Matrix, values: Matrix, tails: Matrix) -> Matrix:
        """By point and eigenvector. `rows` holds f at each, and the laws' `values` and `tails` are stacked by law."""
        columns = vectors.swapaxes(1, 2)
        return np.array(self._behind(z[:, None], lambda mark: ((rows @ mark) * columns).sum(axis=2), values, tails))

    def _transforms(self, basis: Eigen) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        arith, shape = self.arith, basis.values.shape
        s = -basis.values.reshape(-1)
        found = self.workload.at(s)
        rows, errors = found.busy + self.workload.idle, found.busy_errors
        # Symmetric streams put eigenvalues right on zeros of det M(s). There f is its mean over a small circle.
        is_poor = (errors.sum(axis=1) > arith.eps**_POOR * abs(rows).sum(axis=1)) & (arith.real(s) > 0)
        if is_poor.any():
            count = math.ceil(math.log(arith.eps) / math.log(_CIRCLE))
            turns = arith.exp(arith.complex(0, 2 * arith.pi * arith.array(np.arange(count)) / count))
            around = self.workload.at(
                (s[is_poor, None] + arith.real(s[is_poor, None]) * arith.number(_CIRCLE) * turns).reshape(-1)
            )
            means = (part.reshape(-1, count, shape[1]).sum(axis=1) / count for part in around[2:4])
            rows[is_poor], errors[is_poor] = next(means) + self.workload.idle, next(means)
        values, tails = (np.array([law[part].reshape(shape) for law in found.laws]) for part in (0, 1))
        return rows.reshape(*shape, -1), errors.reshape(*shape, -1), values, tails

    def _generating(self, z: Vector) -> Matrix:
        """The generating functions over busy times, and then a bound on the error of each."""
        pieces = np.array_split(z, min(len(z), 1 + len(z) * self.inputs.order**2 // _ENTRIES))
        return np.concatenate([self._generating_piece(piece) for piece in pieces], axis=1)

    def _generating_piece(self, z: Vector) -> Matrix:
        arrivals, eps = self._arrivals(z), self.arith.eps
        basis = eigen(arrivals, self.arith)
        rows, errors, values, tails = self._transforms(basis)
        terms, shares = self._summed(z, basis.vectors, rows, values, tails), basis.inverse.sum(axis=2)
        slips = abs(self._summed(abs(z), abs(basis.vectors), errors + 4 * eps * abs(rows), abs(values), abs(tails)))
        # The basis is off by its residual, and a term changes on the scale of its distance from the pole.
        residual = abs(basis.inverse @ (arrivals @ basis.vectors - basis.vectors * basis.values[:, None]))
        distance = abs(self.workload.decay - basis.values) + (1 - self.inputs.load) / max(self.inputs.means) / 8
        drift = (residual @ abs(shares)[:, :, None])[:, :, 0] + eps * abs(shares) * abs(arrivals).max(axis=(1, 2))[
            :, None
        ]
        drift = drift / distance + eps * abs(basis.inverse).sum(axis=2)
        return np.concatenate([(terms * shares).sum(axis=2), (slips * abs(shares) + abs(terms) * drift).sum(axis=2)])

    def _growth(self, z: Vector) -> Vector:
        stack = np.tensordot(z[:, None] ** np.arange(len(self._blocks)), self._blocks.astype(float), 1)
        return np.linalg.eigvals(stack).real.max(axis=1)

    @lazy
    def _radius(self) -> Number:
        """Where the largest eigenvalue of A(z) reaches the workload's decay rate."""
        low, high = 1e-14, min(30, 300 / len(self._blocks))
        if self.workload.decay == 0:
            return 1
        for _ in range(4):
            logs = np.geomspace(low, high, 12)
            passed = int(np.logical_and.accumulate(self._growth(np.exp(logs)) < float(self.workload.decay)).sum())
            low, high = logs[max(passed - 1, 0)], logs[min(passed, 11)]
        return math.exp(low)

    @lazy
    def _smooth_from(self) -> int:
        """Jobs that come in groups give the probabilities a period, which a heavy tail never damps."""
        growth = self._growth(np.exp(1j * np.linspace(0, np.pi, 17)))
        if len(self._blocks) == 2 and np.diff(growth).max() <= 1e-6 * abs(growth).max():
            return 64
        return 4096 if self._radius > 1 else 2**62

    def _inverted(self, which: int, moment: Any) -> Count:
        def generating(z: Vector) -> tuple[Vector, Vector]:
            found = self._on_circle(z)
            return found[which], self.arith.real(found[2 + which])

        is_plain = self.arith.rational
        return InvertedCount(
            moment,
            self.arith,
            generating=generating,
            at_zero=1 - self.inputs.load,
            positive=self.inputs.load,
            radius=1 if is_plain else self._radius,
            tol=self.workload.tol,
            smooth_from=64 if is_plain else self._smooth_from,
            has_more_zeros=bool(which) or len(self.counted) < len(self.inputs.classes),
        )

    def _poisson_series(self, expansion: Expansion) -> list[Vector]:
        z = Series(self.arith.array([1, 1] + [0] * (len(expansion.rows) - 2)))
        rate = polynomial(self._blocks[:, 0, 0], z)
        rate.terms[0] *= 0
        work = polynomial(expansion.rows[:, 0], rate)
        values, tails = (
            [polynomial(law[part], rate) for law in expansion.laws] for part in (slice(-1), slice(1, None))
        )
        return [found.terms for found in self._behind(z, lambda mark: work * mark[0, 0], values, tails)]

    def _near_one(self, expansion: Expansion, z: Vector) -> Matrix:
        """Analytic functions with the same first derivatives at z = 1, where a heavy tail has a branch point.

        Only the eigenvalue near 0 meets it, so there the transforms are replaced by their Taylor polynomials.
        """
        basis = eigen(self._arrivals(z), self.arith)
        at = np.arange(len(z)), abs(basis.values).argmin(axis=1)
        small, others = basis.values[at], basis.values.copy()
        others[at] = -1 / max(self.inputs.means) + 0 * small
        if self.arith.real(others).max() >= 0:
            raise _TooWideError
        rows, _, values, tails = self._transforms(basis._replace(values=others))
        rows[at] = polynomial(expansion.rows, small[:, None])
        for law, terms in enumerate(expansion.laws):
            values[law][at], tails[law][at] = polynomial(terms[:-1], small), polynomial(terms[1:], small)
        return (self._summed(z, basis.vectors, rows, values, tails) * basis.inverse.sum(axis=2)).sum(axis=2)

    def _taylor(self, function: Callable[[Vector], Matrix], radii: Vector, order: int) -> list[Vector] | None:
        """Taylor coefficients about z = 1, from the first circle that vouches for the moment of this order."""
        last = math.inf
        for radius in radii:
            try:
                found = taylor(lambda step: function(1 + step)[:2], radius, order, self.arith)
            except _TooWideError:
                continue
            error = float((_raw_moment(found.errors.T) / (abs(_raw_moment(found.terms.T)) + 1e-300)).max())
            if error <= aim(self.arith, self.workload.tol) / 2:
                return list(found.terms)
            if found.is_rounding or last < error < 1e-3:
                break
            last = error
        return None

    def _cauchy_series(self, expansion: Expansion) -> list[Vector]:
        order, found = len(expansion.rows) - 1, None
        if self._radius > 1:
            found = self._taylor(self._generating, np.array([min(self._radius - 1, 10)]), order)
        if found is None:
            check_moment(expansion.rows[-1].sum(), expansion.errors[-1].sum(), self.workload.tol)
            gap = np.sort(-np.linalg.eigvals(self._blocks.sum(axis=0).astype(float)).real)[1]
            rate = float(sum(self.inputs.classes[k].rate for k in self.counted))
            radii = min(2.5 / len(self._blocks), gap / rate) / 3.0 ** np.arange(7)
            found = self._taylor(partial(self._near_one, expansion), radii, order)
        if found is None:
            raise AccuracyError("rounding spoils this moment; loosen tol or add digits")
        return found

    def moment(self, which: int, order: int) -> Number:
        expansion = self.workload.expansion(order)
        if expansion is None:
            return self.arith.inf
        if order not in self._factorial:
            self._factorial[order] = (self._cauchy_series if self.inputs.order > 1 else self._poisson_series)(expansion)
        return _raw_moment(self._factorial[order][which])

    def count(self, which: int, mean: Number) -> Count:
        def moment(order: int) -> Number:
            return mean if order == 1 else self.moment(which, order)

        return DeferredCount(mean, lambda: self._inverted(which, moment), self.arith)
