"""Long steps for a large banded chain, by the Padé approximant of degrees 8 and 9 to the exponential.

It damps every fast mode, so the steps follow the solution and not the fastest rate. Each step is compared with two of
half the length, state by state and relatively, so that tails keep their digits.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, SingularError, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.sparse_chain import SparseChain

_DEGREE = 9
_MAX_STEPS = 20_000
_MAX_ENTRIES = 5e6  # of one factorisation


@cache
def _factors() -> list[tuple[complex, complex, float]]:
    """The approximant as a product of factors constant + Re(weight / (pole - z)), each 1 at z = 0.

    Partial fractions of the whole would have weights of 1e5, and lose as many digits.
    """

    def roots(degree: int, sign: int) -> Vector:
        coefficients = [math.comb(degree, k) / math.perm(2 * _DEGREE - 1, k) * sign**k for k in range(degree, -1, -1)]
        found = np.roots(coefficients).astype(np.clongdouble)
        exact = [
            np.longdouble(math.comb(degree, k) * sign**k) / math.perm(2 * _DEGREE - 1, k) for k in range(degree, -1, -1)
        ]
        for _ in range(2):
            found = found - np.polyval(exact, found) / np.polyval(np.polyder(exact), found)
        return np.array(sorted((complex(root) for root in found if root.imag > -1e-9), key=lambda root: root.imag))

    real, *poles = roots(_DEGREE, -1)
    factors = [(real, real, 0.0)]
    for pole, zero in zip(poles, roots(_DEGREE - 1, 1), strict=True):
        constant = abs(pole / zero) ** 2
        factors.append((pole, 1j * constant * (pole - zero) * (pole - zero.conjugate()) / pole.imag, constant))
    return factors


def _bands(chain: SparseChain) -> tuple[int, int]:
    up, down = chain.band()
    return max(up, 1), max(down, 1)


def seconds(chain: SparseChain, events: Vector, depth: float) -> float:
    """A rough estimate. A front that travels through the states takes short steps."""
    order, (up, down) = len(chain.exits), _bands(chain)
    if order * (2 * up + down + 1) > _MAX_ENTRIES:
        return math.inf
    steps = depth / 6 * math.log(events[-1] / 100) + math.sqrt(depth * min(order / up, events[-1]) / 4)
    solve = 1e-5 + order * (2e-8 if up == down == 1 else 6e-8 + 2e-9 * (up + down))
    return 0.005 + 15 * (steps + len(events)) * solve + 10 * (15 + len(events)) * (solve + 2e-9 * order * up * down)


class Resolvent:
    """Solves x (shift - step Q) = row for the generator Q of a chain."""

    def __init__(self, chain: SparseChain) -> None:
        self.chain, (self.up, self.down) = chain, _bands(chain)
        self.band, self.middle = chain.packed(self.up, self.down), self.up + self.down

    def solver(self, shift: complex, step: float) -> Callable[[Vector], Vector]:
        band = self.band * complex(step)
        band[self.middle] += shift
        if self.up == self.down == 1 and band.shape[1] > 2:
            *factors, info = lapack.zgttrf(band[3, :-1], band[2], band[1, 1:])
            if not info:
                return lambda row: lapack.zgttrs(*factors, row)[0]
        factor, pivots, info = lapack.zgbtrf(band, self.up, self.down, overwrite_ab=True)
        if info:
            raise SingularError
        return lambda row: lapack.zgbtrs(factor, self.up, self.down, row, pivots)[0]

    @lazy
    def flow(self) -> Any:
        """Qᵀ in extended precision, in which its rows still sum to 0 beside slow rates."""
        from scipy.sparse import csr_array

        chain, rates = self.chain, self.chain.rates.astype(np.longdouble)
        places = np.concatenate([chain.targets, chain.sources]), np.concatenate([chain.sources, chain.sources])
        return csr_array((np.concatenate([rates, -rates]), places), shape=(len(chain.exits),) * 2)


class Stepper:
    """Carries the law `row` at `time` forwards. The chain never ends. `error` adds up the errors of the steps."""

    def __init__(self, chain: SparseChain, row: Vector, time: float, depth: float, tol: float) -> None:
        self.row, self.time, self.step, self.tol = row / row.sum(), time, time / 16, tol
        self.resolvent, self.floor, self.error = Resolvent(chain), math.exp(15 - depth), 0.0
        self.rate = float(self.resolvent.band[self.resolvent.middle].max())
        self.longest = 1e-3 / (DOUBLE.eps * self.rate)  # beyond it rounding swamps the shift of a solve
        self._solvers = lru_cache(maxsize=3)(
            lambda step: [self.resolvent.solver(pole, step) for pole, *_ in _factors()]
        )

    def _is_stiff(self, step: float) -> bool:
        return DOUBLE.eps * self.rate * step > self.tol / 1e4

    def _moved(self, row: Vector, step: float) -> Vector:
        for solve, (pole, weight, constant) in zip(self._solvers(step), _factors(), strict=True):
            x = solve(row)
            for _ in range(int(self._is_stiff(step)) + int(DOUBLE.eps * self.rate * step > 1e-6)):
                flow = self.resolvent.flow @ x.real + 1j * (self.resolvent.flow @ x.imag)
                x = x + solve((row - pole * x + step * flow).astype(complex))
            row = constant * row + (weight * x).real
        return row / row.sum()

    def advance(self, until: float) -> Vector:
        for _ in range(_MAX_STEPS):
            if self.time >= until:
                return np.where(self.row > 1e-7 * self.floor, self.row, 0)
            is_last = until - self.time <= self.step
            step = float(f"{until - self.time:.14e}") if is_last else self.step
            # The floor keeps the solves clear of subnormal numbers, on which they are slow.
            row = np.where(abs(self.row) < 1e-20 * self.floor + 1e-290, 1e-20 * self.floor + 1e-290, self.row)
            fine = self._moved(self._moved(row, step / 2), step / 2)
            gaps = abs(fine - self._moved(row, step))
            excess = (gaps / (abs(fine) + self.floor)).max() / min(10 * self.tol, 1e-6)
            if not excess <= 1:
                self.step = step / 2
                continue
            rounding = np.finfo(np.longdouble).eps if self._is_stiff(step) else DOUBLE.eps
            is_moving = abs(fine - self.row).sum() > 1e-13
            self.error += 64 * DOUBLE.eps + excess * self.tol / 1e4 + float(rounding) * self.rate * step * is_moving
            # A law that the longest step leaves as it is, state by state, is the steady state.
            is_last |= step == self.longest and (abs(fine - self.row) <= 1e-12 * fine + 1e-3 * self.floor).all()
            self.row, self.time = fine, until if is_last else self.time + step
            if excess < 1e-4 and not is_last:
                self.step = min(2 * step, self.longest)
        raise AccuracyError(f"{_MAX_STEPS:,} steps reach only time {self.time:.3g}; ask for earlier times")
