"""Linear systems of a large transient chain in double precision, with the error of every entry measured."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, SingularError, Vector
from sojourn.numerics.sparse_chain import SparseChain
from sojourn_ctmc import sizing

_TINY = 1e-280  # smaller entries may have lost digits to underflow
_PASSES = 40
_MAX_ITERATIONS = 4000


def _lu(matrix: Any, order: str) -> Any:
    """Pivots stay on the diagonal, where an M-matrix needs no others."""
    try:
        return linalg.splu(sparse.csc_array(matrix), order, 0, options={"SymmetricMode": True})
    except RuntimeError:
        raise SingularError from None


def _widest_cut(matrix: Any) -> int:
    """The most states at one distance from a far state: about the densest block of the factors."""
    distances = np.zeros(1)
    for _ in range(2):
        distances = csgraph.dijkstra(matrix, directed=False, unweighted=True, indices=int(distances.argmax()))
        distances[np.isinf(distances)] = -1
    return int(np.bincount(distances[distances >= 0].astype(int)).max())


class Factors:
    """Sparse LU where its fill is small, else BiCGSTAB preconditioned by symmetric Gauss-Seidel.

    Either only corrects: residuals are flow balances summed in extended precision, and the last correction, relative
    to each entry, is the `error`. So a probability of 1e-100 has as many digits as one of 0.1.
    """

    def __init__(self, chain: SparseChain, tol: float) -> None:
        order = len(chain.exits)
        self._tol, self.error, self.iterations = tol, 0.0, 0
        self._moves = sparse.csr_array((chain.rates, (chain.sources, chain.targets)), (order, order))
        self._long = self._moves.astype(np.longdouble)
        self._outflow = self._long.sum(axis=1) + chain.exits
        self._diagonal = self._outflow.astype(float)
        self._matrix = sparse.diags_array(self._diagonal) - self._moves
        self._seconds = sizing.direct_seconds(order, _widest_cut(self._moves)) if order > 1000 else 0.0
        self._direct = _lu(self._matrix, "MMD_AT_PLUS_A") if self._seconds <= sizing.iterative_seconds(order) else None
        self._halves: list[Any] = []

    @property
    def method(self) -> str:
        return "sparse LU" if self._direct else "BiCGSTAB"

    def solve(self, given: Vector, *, left: bool) -> Vector:
        """The solution for a right-hand side that is not negative; of x A = b if `left`, else of A x = b."""
        try:
            return self._refined(given, left)
        except AccuracyError:
            if self._direct or self._seconds > sizing.MOST_SECONDS:
                raise
        self._direct = _lu(self._matrix, "MMD_AT_PLUS_A")
        return self._refined(given, left)

    def _refined(self, given: Vector, left: bool) -> Vector:
        moves, trans = (self._long.T, "T") if left else (self._long, "N")
        found = np.zeros(len(given)) if self._direct else self._guess(given, left)
        change, budget = np.inf, self.iterations + _MAX_ITERATIONS
        for passes in range(_PASSES):
            residual = (given + moves @ found - self._outflow * found).astype(float)
            step = self._direct.solve(residual, trans) if self._direct else self._iterate(residual, found, left, budget)
            if not np.isfinite(step).all():
                raise SingularError
            found = abs(found + step)
            previous, change = change, float((abs(step) / np.maximum(found, _TINY * found.max() or 1)).max())
            if (
                change < (self._tol / 1e5 if self._direct else self._tol / 100)
                or previous / 2 < change < self._tol / 10
            ):
                self.error = max(self.error, change)
                return found
            if self._direct and passes > 2 and change > previous / 2:
                break
            if not self._direct and change > 0.1:
                found = self._smoothed(found, given, left)
        raise AccuracyError(f"the chain is so ill-conditioned that its solution stays uncertain by {change:.1e}")

    def _sweep(self, left: bool) -> Callable[[Vector], Vector]:
        if not self._halves:
            self._halves = [_lu(half(self._matrix), "NATURAL") for half in (sparse.tril, sparse.triu)]
        lower, upper = self._halves
        if left:
            return lambda vector: lower.solve(self._diagonal * upper.solve(vector, "T"), "T")
        return lambda vector: upper.solve(self._diagonal * lower.solve(vector))

    def _smoothed(self, found: Vector, given: Vector, left: bool) -> Vector:
        """Gauss-Seidel sweeps without subtraction, which give every entry its order of magnitude."""
        self._sweep(left)
        (lower, upper), trans = self._halves, "T" if left else "N"
        above, below = (half(self._moves).T if left else half(self._moves) for half in (sparse.triu, sparse.tril))
        for _ in range(8):
            found = upper.solve(given + below @ lower.solve(given + above @ found, trans), trans)
        return found

    def _guess(self, given: Vector, left: bool) -> Vector:
        return self._smoothed(np.zeros(len(given)), given, left)

    def _iterate(self, residual: Vector, found: Vector, left: bool, budget: int) -> Vector:
        """A correction, in units of the present solution, so that small entries count as much as large ones."""
        unit = np.maximum(found, _TINY * found.max())
        matrix, sweep, shape = self._matrix.T if left else self._matrix, self._sweep(left), self._matrix.shape
        scaled = linalg.LinearOperator(shape, lambda vector: sweep(matrix @ (unit * vector)) / unit, dtype=float)
        goal = sweep(residual) / unit
        if not (size := abs(goal).max()):
            return goal

        def count(_: Vector) -> None:
            self.iterations += 1
            if self.iterations > budget:
                raise AccuracyError(
                    f"the iteration for {len(found):,} states has not settled in {_MAX_ITERATIONS} steps"
                )

        with np.errstate(all="ignore"):
            step, _ = linalg.bicgstab(scaled, goal / size, rtol=1e-4, maxiter=_MAX_ITERATIONS + 1, callback=count)
        return step * size * unit


def likeliest(chain: SparseChain) -> int:
    """A state of high stationary probability, by steps of the chain's own jumps from all states at once."""
    order, outflow = len(chain.exits), chain.outflow()
    jumps = sparse.csr_array((chain.rates / outflow[chain.sources], (chain.targets, chain.sources)), (order, order))
    visits = np.ones(order)
    for _ in range(int(min(2 * order**0.5, 300))):
        visits = (visits + jumps @ visits) / 2
    return int(visits.argmax())


def surely_likeliest(chain: SparseChain) -> int:
    """The state most visited in a hundred million jumps, for the price of one more solve."""
    outflow = chain.outflow()
    return int(
        (Factors(chain._replace(exits=outflow / 1e8), 1).solve(np.ones(len(outflow)), left=True) * outflow).argmax()
    )


def rounding(order: int) -> float:
    """What rounding the rates does to a chain of this size."""
    return (32 + 8 * order**0.5) * DOUBLE.eps
