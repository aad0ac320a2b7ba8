"""The linear systems of a network, in which most flows run from earlier stops to later ones."""

import numpy as np

from sojourn.numerics.arith import DOUBLE, Matrix

_FEW_STOPS = 48  # below which one dense solve is quicker than finding the structure
_MOST_LINKS = 8  # for each stop; substitution takes them one at a time


def circulated(moves: Matrix, injections: Matrix) -> Matrix:
    """(I - `moves`)⁻¹ `injections` for a stack of matrices, whose entry [i, j] leads from stop j to stop i.

    Forward links are followed by substitution, which leaves a dense system only for the stops that send flow back.
    """
    stops, causes = injections.shape[1:]
    if stops >= _FEW_STOPS:
        is_link = moves.any(axis=0)
        (targets, sources), back = np.nonzero(np.tril(is_link, -1)), np.flatnonzero(np.triu(is_link).any(axis=0))
        if 3 * len(back) <= 2 * stops and len(targets) <= _MOST_LINKS * stops:
            flows = np.empty((stops, len(moves), causes + len(back)), dtype=complex)
            flows[:, :, :causes] = injections.swapaxes(0, 1)
            flows[:, :, causes:] = (moves[:, :, back] * (np.arange(stops)[:, None] <= back)).swapaxes(0, 1)
            for target, source in zip(targets.tolist(), sources.tolist(), strict=True):
                flows[target] += moves[:, target, source, None] * flows[source]
            direct, returned = np.split(flows.swapaxes(0, 1), [causes], axis=2)
            return direct + returned @ circulated(returned[:, back], direct[:, back])
    return np.linalg.solve(DOUBLE.eye(stops) - moves, injections)
