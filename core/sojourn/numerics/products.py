"""Matrix products that notice a sparse factor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sojourn.numerics.arith import Matrix

_SPARSE_ORDER = 200
_SPARSE_SHARE = 40


def is_sparse(a: Matrix) -> bool:
    """Whether a sample of its rows shows that sparse products with this matrix would be quicker."""
    if len(a) < _SPARSE_ORDER or a.ndim != 2 or a.dtype.hasobject:
        return False
    return bool(np.count_nonzero(a[::16] != 0) * 16 * _SPARSE_SHARE < a.size)


def _compressed(a: Matrix) -> Any:
    from scipy.sparse import csr_array

    places = np.flatnonzero(a != 0)
    starts = places.searchsorted(np.arange(0, a.size + 1, a.shape[1]))
    return csr_array((a.take(places), places % a.shape[1], starts), shape=a.shape)


def product(a: Matrix, b: Matrix) -> Matrix:
    """a b. The blocks between large levels hold a few moves in each row, and then a sparse product is quicker."""
    if len(b) >= _SPARSE_ORDER and b.ndim == 2:
        if is_sparse(a):
            return _compressed(a) @ b
        if is_sparse(b):
            return a @ _compressed(b)
    return a.dot(b)


def product_at(order: int) -> Callable[[Matrix, Matrix], Matrix]:
    """`product`, without the look at its factors where they are too small to be sparse."""
    return product if order >= _SPARSE_ORDER else np.ndarray.dot
