"""Linear systems of a large transient chain in double precision, with the error of every entry measured."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, SingularError, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.sparse_chain import SparseChain
from sojourn_ctmc import sizing

_TINY = 1e-280  # smaller entries may have lost digits to underflow
_NOISE = 1e-15
_SMALL = 1000  # states; up to here no fill is too much
_PASSES = 24
_MAX_ITERATIONS = 250
_DROPPINGS = (1e-2, 1e-4)  # what an incomplete LU leaves out, in the order tried
_ALL = 1.0  # to drop all fill is to sweep by symmetric Gauss-Seidel
_RARE = 3e-3  # the chance of a move that does not join two states into one cluster
_MOST_CLUSTERS = 3000
_WIDE = 60  # a chain that is at most this many cuts long has much fill, and mixes in few sweeps


def _lu(matrix: Any, order: str, dropping: float = 0) -> Any:
    """Pivots stay on the diagonal, where an M-matrix needs no others."""
    keys = {"diag_pivot_thresh": 0, "relax": 1, "panel_size": 8}
    try:
        if dropping:
            return linalg.spilu(sparse.csc_array(matrix), dropping, dropping**-0.35, permc_spec="NATURAL", **keys)
        return linalg.splu(sparse.csc_array(matrix), order, options={"SymmetricMode": True}, **keys)
    except RuntimeError:
        raise SingularError from None


def _widest_cut(matrix: Any) -> int:
    """The most states at one distance from a far state: about the densest block of the factors."""
    distances = np.zeros(1)
    for _ in range(2):
        distances = csgraph.dijkstra(matrix, directed=False, unweighted=True, indices=int(distances.argmax()))
        distances[np.isinf(distances)] = -1
    return int(np.bincount(distances[distances >= 0].astype(int)).max())


class _Sweeps(NamedTuple):
    """Symmetric Gauss-Seidel, used like the factors of a matrix."""

    lower: Any
    upper: Any
    diagonal: Vector

    def solve(self, given: Vector, trans: str) -> Vector:
        first, second = (self.lower, self.upper) if trans == "N" else (self.upper, self.lower)
        return second.solve(self.diagonal * first.solve(given, trans), trans)


class Factors:
    """Sparse LU where its fill is small, else BiCGSTAB preconditioned by Gauss-Seidel sweeps or an incomplete LU.

    Either only corrects: residuals are flow balances summed in extended precision, and the last correction, relative
    to each entry, is the `error`. So a probability of 1e-100 has as many digits as one of 0.1.
    """

    def __init__(self, chain: SparseChain, tol: float) -> None:
        order = len(chain.exits)
        self._tol, self.error, self.iterations = tol, 0.0, 0
        moves = sparse.csr_array((chain.rates, (chain.sources, chain.targets)), (order, order))
        # An incomplete LU is quick and close only if neighbouring states have nearby numbers.
        self._order = csgraph.reverse_cuthill_mckee(moves) if order > _SMALL else np.arange(order)
        self._moves = moves[self._order][:, self._order] if order > _SMALL else moves
        self._long = self._moves.astype(np.longdouble)
        self._outflow = self._long.sum(axis=1) + chain.exits[self._order]
        self._matrix = sparse.diags_array(self._outflow.astype(float)) - self._moves
        cut = _widest_cut(self._moves) if order > _SMALL else 0
        seconds, iterated = sizing.direct_seconds(order, cut), [*[_ALL] * (order <= _WIDE * cut), *_DROPPINGS]
        self._droppings = [
            *iterated * (seconds > sizing.iterative_seconds(order, len(chain.rates))),
            *[0] * (seconds < sizing.MOST_SECONDS),
        ]
        self._factors: Any = None

    @property
    def method(self) -> str:
        return "BiCGSTAB" if self._droppings[0] else "sparse LU"

    def solve(self, given: Vector, *, left: bool) -> Vector:
        """The solution for a right-hand side that is not negative; of x A = b if `left`, else of A x = b."""
        found = np.zeros(len(given))
        if given.any():
            found[self._order] = self._by_best_means(given[self._order], left)
        return found

    def _by_best_means(self, given: Vector, left: bool) -> Vector:
        while True:
            try:
                self._factors = self._factors or self._factored(self._droppings[0])
                with np.errstate(all="ignore"):
                    return self._iterated(given, left) if self._droppings[0] else self._refined(given, left)
            except AccuracyError:
                if len(self._droppings) == 1:
                    raise
                self._droppings, self._factors = self._droppings[1:], None

    def _factored(self, dropping: float) -> Any:
        if dropping == _ALL:
            return _Sweeps(self._halves[0], self._halves[1], self._matrix.diagonal())
        return _lu(self._matrix, "MMD_AT_PLUS_A", dropping)

    def _residual(self, given: Vector, found: Vector, left: bool) -> Vector:
        return (given + (self._long.T if left else self._long) @ found - self._outflow * found).astype(float)

    @lazy
    def _clusters(self) -> Any:
        """Which states reach each other by moves that are not rare, as a matrix; None if that tells nothing."""
        moves, order = self._moves.tocoo(), len(self._order)
        is_common = moves.data > _RARE * self._outflow[moves.row]
        common = sparse.csr_array((moves.data[is_common], (moves.row[is_common], moves.col[is_common])), moves.shape)
        count, labels = csgraph.connected_components(common, connection="weak")
        return sparse.csr_array((np.ones(order), (labels, np.arange(order)))) if 1 < count <= _MOST_CLUSTERS else None

    def _preconditioner(self, unit: Vector, left: bool) -> Callable[[Vector], Vector]:
        """Rough factors miss the slow flows between clusters, so those are solved for as a small chain of their own."""
        matrix, trans = (self._matrix.T, "T") if left else (self._matrix, "N")
        if (gather := self._clusters) is None:
            return lambda residual: self._factors.solve(residual, trans)
        spread = sparse.diags_array(unit / (gather.T @ (gather @ unit))) @ gather.T
        coarse = _lu(gather @ matrix @ spread, "MMD_AT_PLUS_A")

        def inverse(residual: Vector) -> Vector:
            step = self._factors.solve(residual, trans)
            return step + spread @ coarse.solve(gather @ (residual - matrix @ step))

        return inverse

    def _refined(self, given: Vector, left: bool) -> Vector:
        found, change = np.zeros(len(given)), np.inf
        for passes in range(_PASSES):
            step = self._factors.solve(self._residual(given, found, left), "T" if left else "N")
            found = abs(found + step)
            previous, change = change, float((abs(step) / np.maximum(found, _TINY * found.max())).max())
            is_stuck = passes > 2 and not change < previous / 2
            if change < self._tol / (10 if is_stuck else 1e5):
                self.error = max(self.error, change)
                return found
            if is_stuck:
                break
        raise AccuracyError(f"the chain is so ill-conditioned that its solution stays uncertain by {change:.1e}")

    def _iterated(self, given: Vector, left: bool) -> Vector:
        """Each correction is in units of the solution so far, down to a floor that sinks from pass to pass."""
        matrix, trans = (self._matrix.T, "T") if left else (self._matrix, "N")
        found, floor = abs(self._factors.solve(given, trans)), 1.0
        for _ in range(_PASSES):
            unit = np.maximum(found, floor * found.max())
            inverse = self._preconditioner(unit, left)
            change = self._krylov(
                lambda vector, unit=unit, inverse=inverse: inverse(matrix @ (unit * vector)) / unit,
                inverse(self._residual(given, found, left)) / unit,
            )
            found, largest = abs(found + change * unit), float(abs(change).max())
            if floor > _TINY and (found < floor * found.max()).any():
                found, floor = self._smoothed(found, given, left), max(floor * min(floor, 1e-4), _TINY)
            elif largest < self._tol / 10:
                self.error = max(self.error, largest)
                return found
        raise AccuracyError(f"the iteration for {len(found):,} states does not settle")

    def _krylov(self, operator: Callable[..., Vector], goal: Vector) -> Vector:
        if (size := abs(goal).max()) < _NOISE:
            return goal

        def count(_: Vector) -> None:
            self.iterations += 1

        scaled = linalg.LinearOperator(self._matrix.shape, operator, dtype=float)
        found, _ = linalg.bicgstab(scaled, goal / size, rtol=1e-4, maxiter=_MAX_ITERATIONS, callback=count)
        if not np.linalg.norm(operator(found * size) - goal) < 0.01 * np.linalg.norm(goal):
            raise AccuracyError(f"the iteration for {len(goal):,} states does not settle")
        return found * size

    @lazy
    def _halves(self) -> list[Any]:
        return [_lu(half(self._matrix), "NATURAL") for half in (sparse.tril, sparse.triu)]

    def _smoothed(self, found: Vector, given: Vector, left: bool) -> Vector:
        """Gauss-Seidel sweeps without subtraction, which give the smallest entries their order of magnitude."""
        (lower, upper), trans = self._halves, "T" if left else "N"
        above, below = (half(self._moves).T if left else half(self._moves) for half in (sparse.triu, sparse.tril))
        for _ in range(6):
            found = upper.solve(given + below @ lower.solve(given + above @ found, trans), trans)
        return found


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
    return (64 + 32 * order**0.5) * DOUBLE.eps
