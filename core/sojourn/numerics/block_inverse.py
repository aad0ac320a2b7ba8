"""Many shifted inverses of block tridiagonal matrices at once."""

from itertools import pairwise

import numpy as np

from sojourn.numerics.arith import Matrix

_LEAST_BLOCK = 8


def block_edges(matrix: Matrix) -> list[int]:
    """Where blocks begin and end so that only neighbours are linked."""
    order, links = len(matrix), (matrix != 0) | (matrix.T != 0) | np.eye(len(matrix), dtype=bool)
    reach = np.maximum.accumulate(order - links[:, ::-1].argmax(axis=1)).tolist()
    edges = [0]
    while (last := edges[-1]) < order:
        edge = max(reach[last - 1] if last else 0, last + _LEAST_BLOCK)
        edges.append(edge if edge + _LEAST_BLOCK // 2 < order else order)
    return edges


def block_inverses(matrices: Matrix, shifts: Matrix, edges: list[int]) -> Matrix:
    """(matrices[i] + shifts[i, j] I)⁻¹ for every i and j. Their diagonals must dominate: no blocks are exchanged."""
    stack, spans = matrices[:, None], [slice(*pair) for pair in pairwise(edges)]
    inverses = np.empty((*shifts.shape, *matrices.shape[1:]), dtype=complex)
    onwards: list[Matrix] = []
    for index, span in enumerate(spans):
        pivot = stack[..., span, span] + shifts[..., None, None] * np.eye(span.stop - span.start)
        if index:
            pivot += stack[..., span, spans[index - 1]] @ onwards[-1]
        inverses[..., span, span] = own = np.linalg.inv(pivot)
        if span.stop < edges[-1]:
            onwards.append(own @ -stack[..., span, spans[index + 1]])
    # From the last block back, each row and column of the inverse is a multiple of the next.
    for span, after, onward in reversed(list(zip(spans, spans[1:], onwards, strict=False))):
        rest = slice(after.start, None)
        back = -stack[..., after, span] @ inverses[..., span, span]
        np.matmul(onward, inverses[..., after, rest], out=inverses[..., span, rest])
        np.matmul(inverses[..., rest, after], back, out=inverses[..., rest, span])
        inverses[..., span, span] += inverses[..., span, after] @ back
    return inverses
