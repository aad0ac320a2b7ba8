"""The stationary probabilities of a chain that has been explored."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, SingularError, Vector
from sojourn.numerics.sparse_chain import SparseChain
from sojourn_ctmc import factors
from sojourn_ctmc.elimination import Elimination
from sojourn_ctmc.explore import Graph

_FEW = 60  # states that plain Python eliminates faster than a sparse library is set up
_MOST_ELIMINATED = 4000


class Solver(Protocol):
    error: float

    def solve(self, given: Vector, *, left: bool) -> Vector: ...


def solver_for(chain: SparseChain, tol: float) -> Solver:
    return factors.Factors(chain, tol) if chain.arith.native and len(chain.exits) > _FEW else Elimination(chain)


def among(chain: SparseChain, kept: Vector) -> SparseChain:
    """The chain on the states of a mask. Moves to the others become exits."""
    numbers, exits = np.cumsum(kept) - 1, chain.exits.copy()
    leaves = kept[chain.sources] & ~kept[chain.targets]
    np.add.at(exits, chain.sources[leaves], chain.rates[leaves])
    stays = kept[chain.sources] & kept[chain.targets]
    sources, targets = numbers[chain.sources[stays]], numbers[chain.targets[stays]]
    return SparseChain(
        chain.initial[kept], chain.at_zero, sources, targets, chain.rates[stays], exits[kept], chain.arith
    )


def inflow(chain: SparseChain, weights: Vector) -> Vector:
    found = chain.arith.zeros(len(weights))
    np.add.at(found, chain.targets, weights[chain.sources] * chain.rates)
    return found


class Stationary(NamedTuple):
    """`classes` are the masks of the closed sets of states; the start decides how they are mixed."""

    probabilities: Vector
    classes: list[Vector]
    error: float
    details: dict[str, Any]


def closed_classes(graph: Graph) -> list[Vector]:
    order = len(graph.states)
    links = sparse.csr_array((np.ones(len(graph.sources), bool), (graph.sources, graph.targets)), (order, order))
    count, labels = csgraph.connected_components(links, connection="strong")
    is_closed = np.ones(count, bool)
    is_closed[labels[graph.sources][labels[graph.sources] != labels[graph.targets]]] = False
    return [labels == label for label in np.flatnonzero(is_closed)]


def stationary(graph: Graph, classes: list[Vector], initial: Vector, arith: Arith, tol: float) -> Stationary:
    chain = SparseChain(
        initial, arith.zero, graph.sources, graph.targets, graph.rates, arith.zeros(len(initial)), arith
    )
    passing, reached, error = ~np.any(classes, axis=0), initial, 0.0
    if len(classes) > 1 and passing.any():
        solver, times = solver_for(among(chain, passing), tol), arith.zeros(len(initial))
        times[passing] = solver.solve(initial[passing], left=True)
        reached, error = initial + inflow(chain, times), solver.error
    probabilities = arith.zeros(len(initial))
    for members in classes:
        weights, solver = _irreducible(among(chain, members), tol)
        probabilities[members] = weights * ((reached[members].sum() if len(classes) > 1 else 1) / weights.sum())
        error = max(error, solver.error)
    details = {"solver": getattr(solver, "method", "elimination"), "iterations": getattr(solver, "iterations", 0)}
    return Stationary(
        probabilities, classes, 2 * error + (factors.rounding(len(initial)) if arith.native else 0), details
    )


def _irreducible(chain: SparseChain, tol: float) -> tuple[Vector, Solver]:
    """Each state's time between two visits to an anchor. A rare anchor makes that system nearly singular."""
    order = len(chain.exits)
    if not chain.arith.native or order == 1:
        return _anchored(chain, 0, Elimination)
    for find in (factors.likeliest, factors.surely_likeliest):
        try:
            return _anchored(chain, find(chain), lambda rest: solver_for(rest, tol))
        except AccuracyError:
            if find is factors.surely_likeliest and order > _MOST_ELIMINATED:
                raise
    return _anchored(chain, factors.likeliest(chain), Elimination)


def _anchored(chain: SparseChain, anchor: int, make: Callable[[SparseChain], Solver]) -> tuple[Vector, Solver]:
    weights, others = chain.arith.zeros(len(chain.exits)), np.arange(len(chain.exits)) != anchor
    weights[anchor] = chain.arith.one
    solver = make(among(chain, others))
    weights[others] = solver.solve(inflow(chain, weights)[others], left=True)
    if not weights.sum() < math.inf:
        raise SingularError
    return weights, solver
