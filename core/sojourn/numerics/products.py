"""Matrix products that notice a sparse factor."""

import numpy as np

from sojourn.numerics.arith import Matrix

_SPARSE_ORDER = 250
_SPARSE_SHARE = 40


def product(a: Matrix, b: Matrix) -> Matrix:
    """a b. The blocks between large levels hold a few moves in each row, and then a sparse product is quicker."""
    if len(b) >= _SPARSE_ORDER and not a.dtype.hasobject:
        for sparse, dense, is_left in ((a, b, True), (b.T, a.T, False)):
            if np.count_nonzero(sparse[::16] != 0) * 16 * _SPARSE_SHARE < sparse.size:
                from scipy.sparse import csr_array

                rows, columns = np.divmod(np.flatnonzero(sparse != 0), sparse.shape[1])
                found = csr_array((sparse[rows, columns], (rows, columns)), shape=sparse.shape) @ dense
                return found if is_left else found.T
    return a.dot(b)
