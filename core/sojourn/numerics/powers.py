"""Many powers: of numbers as a table, and of one matrix from a ladder of squares."""

from collections.abc import Callable

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.linalg import largest

_TIDY_EVERY = 5  # rounding doubles with each square, so this lets it grow 32-fold
_FREE_ENTRIES = 2**16  # a product of doubles this small costs less than the calls that it spares
_SMALL_TABLE = 256  # entries; up to here one slow pass beats a few quick ones


def powers(x: Vector, count: int, arith: Arith) -> Matrix:
    """Row k holds xᵏ, for k < count."""
    table = np.empty((count, len(x)), dtype=x.dtype)
    table[0], done = arith.one, 1
    if table.size <= _SMALL_TABLE:
        table[1:] = x
        return np.multiply.accumulate(table, out=table)
    while done < count:
        more = min(done, count - done)
        np.multiply(table[:more], x, out=table[done : done + more])
        x, done = x * x, done + more
    return table


class Ladder:
    """The squares P, P², P⁴, ... of a matrix, each computed when first needed. `tidy` removes their drift."""

    def __init__(self, base: Matrix, tidy: Callable[[Matrix], Matrix] | None = None) -> None:
        self.tidy = tidy
        self.rungs = [base]
        self._kept: tuple[Vector | None, int, Matrix] = None, 0, base

    def __getitem__(self, height: int) -> Matrix:
        while (known := len(self.rungs)) <= height:
            square = self.rungs[-1].dot(self.rungs[-1])
            self.rungs.append(self.tidy(square) if self.tidy and known % _TIDY_EVERY == 0 else square)
        return self.rungs[height]

    def table(self, row: Vector, height: int, bits: int) -> Matrix:
        """The rows `row` Pⁿ for the first 2^bits multiples n of 2^height. The last table is kept, and grows."""
        rows = self._kept[2] if self._kept[0] is row and self._kept[1] == height else row[None, :]
        for bit in range(len(rows).bit_length() - 1, bits):
            rows = np.concatenate([rows, rows.dot(self[height + bit])])
        self._kept = row, height, rows
        return rows[: 2**bits]

    def coarse(self, row: Vector, bits: int, points: int) -> tuple[Matrix, int]:
        """The rows `row` Pⁿ for evenly spaced n below 2^bits, and the log of that spacing.

        There are about as many as the `points` that will share them, or more where that is free.
        """
        free = _FREE_ENTRIES // len(row) ** 2 if not row.dtype.hasobject else 1
        height = max(bits - max(points, free).bit_length() + 1, 0)
        return self.table(row, height, bits - height), height

    def rows(self, row: Vector, exponents: Vector) -> Matrix:
        """`row` Pⁿ for each whole n in `exponents`, an array of int64 or of Python integers."""
        table, height = self.coarse(row, int(largest(exponents)).bit_length(), len(exponents))
        rows = table.take((exponents >> height if height else exponents).astype(np.int64), axis=0)
        used = int(np.bitwise_or.reduce(exponents)) if height else 0
        for bit in range(height):
            if used >> bit & 1:
                moved = rows.dot(self[bit])
                rows = moved if len(rows) == 1 else np.where((exponents >> bit & 1).astype(bool)[:, None], moved, rows)
        return rows
