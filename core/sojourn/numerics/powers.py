"""A row vector times many powers of one matrix, from one ladder of squares."""

from collections.abc import Callable

import numpy as np

from sojourn.numerics.arith import Matrix, Vector


class Ladder:
    """The squares P, P², P⁴, ... of a matrix, each computed when first needed and passed through `tidy`."""

    def __init__(self, base: Matrix, tidy: Callable[[Matrix], Matrix] | None = None) -> None:
        self.tidy = tidy
        self.rungs = [tidy(base) if tidy else base]

    def __getitem__(self, height: int) -> Matrix:
        while len(self.rungs) <= height:
            square = self.rungs[-1] @ self.rungs[-1]
            self.rungs.append(self.tidy(square) if self.tidy else square)
        return self.rungs[height]

    def table(self, row: Vector, height: int, bits: int) -> Matrix:
        """The rows `row` Pⁿ for the first 2^bits multiples n of 2^height."""
        rows = row[None, :]
        for bit in range(bits):
            rows = np.concatenate([rows, rows @ self[height + bit]])
        return rows

    def rows(self, row: Vector, powers: Vector) -> Matrix:
        """`row` Pⁿ for each whole n in `powers`, an array of int64 or of Python integers."""
        height = int(powers.max()).bit_length()
        # The leading bits come from a table, so that many points share their products.
        shared = min(height, len(powers).bit_length() - 1)
        height -= shared
        rows = self.table(row, height, shared)[(powers >> height).astype(np.int64)]
        used = int(np.bitwise_or.reduce(powers))
        for bit in range(height):
            if used >> bit & 1:
                moved = rows @ self[bit]
                rows = moved if len(rows) == 1 else np.where((powers >> bit & 1).astype(bool)[:, None], moved, rows)
        return rows
