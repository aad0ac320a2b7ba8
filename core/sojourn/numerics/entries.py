"""A sparse matrix as its entries, in any arithmetic."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Vector


class Entries(NamedTuple):
    """Entries at the same place add up."""

    rows: Vector
    columns: Vector
    values: Vector

    @classmethod
    def of(cls, blocks: Sequence[tuple[int, int, Matrix]]) -> "Entries":
        """From dense blocks, each with its first row and column."""
        tops, lefts, widths, sizes = np.array([(top, left, b.shape[1], b.size) for top, left, b in blocks]).T
        flat, ends = np.concatenate([block for *_, block in blocks], axis=None), sizes.cumsum()
        places = flat.nonzero()[0]
        owners = ends.searchsorted(places, side="right")
        down, across = divmod(places - (ends - sizes)[owners], widths[owners])
        return cls(tops[owners] + down, lefts[owners] + across, flat[places])

    def part(self, rows: range, columns: range) -> "Entries":
        """Those in a block, numbered from its corner."""
        down, across = self.rows - rows.start, self.columns - columns.start
        kept = (down >= 0) & (down < len(rows)) & (across >= 0) & (across < len(columns))
        return Entries(down[kept], across[kept], self.values[kept])

    def dense(self, rows: range, columns: range, arith: Arith) -> Matrix:
        """One block."""
        down, across, values = self.part(rows, columns)
        block = arith.zeros((len(rows), len(columns)))
        np.add.at(block, (down, across), values)
        return block
