"""Times as the kernel binned them."""

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.distributions import Count, Time, tail_sums
from sojourn.numerics.lazy import lazy


class BinnedTime(Time):
    """The atoms that the bins caught, with the rest of each bin spread evenly. The mean is that of the samples."""

    arith = DOUBLE

    def __init__(self, bins: list[Matrix], slack: float, shift: int, mean: float) -> None:
        self._bins, self._slack, self._shift, self._mean = bins, slack, shift, mean

    @lazy
    def _pieces(self) -> tuple[Vector, Vector, Vector]:
        """The left and right ends and the counts of disjoint pieces, in order; an atom has no width."""
        bins = np.array(self._bins)
        if bins["count"][:, -1].any():
            raise AccuracyError("some times were too long for the histogram; only the mean is known")
        edges = (np.float64(self._slack).view(np.int64) + (np.arange(bins.shape[1]) << self._shift)).view(float)
        bins, zeros = bins[:, 1:], bins["count"][:, 0].sum()
        is_atom = (bins["repeats"] > 1) | (bins["count"] == 1)
        grain = 10.0 ** np.ceil(np.log10(self._slack))  # rounding undoes that of the clock
        atoms = np.append(0.0, np.round(bins["value"][is_atom] / grain) / (1 / grain))
        spread = (bins["count"] - bins["repeats"] * is_atom).sum(axis=0)
        points = np.union1d(edges, atoms)
        counts = np.zeros(2 * len(points) - 1)
        np.add.at(counts, 2 * np.searchsorted(points, atoms), np.append(zeros, bins["repeats"][is_atom]))
        owner = np.searchsorted(edges, points[:-1], side="right") - 1
        counts[1::2] = np.append(spread / np.diff(edges), 0)[owner] * np.diff(points)
        ends, used = np.repeat(points, 2), counts > 0
        return ends[:-1][used], ends[1:][used], counts[used]

    @property
    def lower(self) -> float:
        return self._pieces[0][0]

    @property
    def upper(self) -> float:
        return self._pieces[1][-1]

    def _about(self, centre: float, order: int) -> float:
        left, right, counts = self._pieces
        left, right = left - centre, right - centre
        return counts @ sum(left**k * right ** (order - k) for k in range(order + 1)) / (order + 1) / counts.sum()

    def moment(self, order: int) -> float:
        return self._mean if order == 1 else self._about(0.0, order)

    def variance(self) -> float:
        return self._about(self._about(0.0, 1), 2)

    def _locate(self, x: Vector) -> tuple[Vector, Vector]:
        """The first piece that reaches beyond each point, and the part of it that does."""
        left, right, _ = self._pieces
        index = np.searchsorted(right, x + 16 * self._slack * (x > 0), side="right")
        inside = np.minimum(index, len(left) - 1)
        is_cut = (left[inside] < x) & (index < len(left))
        return index, np.where(is_cut, (right[inside] - x) / np.where(is_cut, (right - left)[inside], 1), 1)

    def sf(self, x: Vector) -> Vector:
        index, part = self._locate(x)
        counts = np.append(self._pieces[2], [0, 0])
        tails = tail_sums(counts)
        return (tails[index + 1] + part * counts[index]) / tails[0]

    def pdf(self, x: Vector) -> Vector:
        left, right, counts = self._pieces
        index = np.minimum(np.searchsorted(right, x, side="right"), len(left) - 1)
        is_inside = (left[index] <= x) & (x < right[index])
        return is_inside * counts[index] / counts.sum() / np.where(is_inside, (right - left)[index], 1)

    def atoms(self) -> list[float]:
        left, right, _ = self._pieces
        return list(left[(left == right) & (left > 0)])

    def quantile(self, below: Vector, above: Vector) -> Vector:
        left, right, counts = self._pieces
        heads = np.cumsum(counts)
        goal = below * heads[-1] * (1 - 4 * DOUBLE.eps)
        index = np.searchsorted(heads, goal)
        return right[index] - (right - left)[index] * (heads[index] - goal) / counts[index]


class BinnedSlots(Count):
    """A binned time that is a whole number of slots."""

    arith = DOUBLE

    def __init__(self, time: BinnedTime) -> None:
        self._time = time

    @property
    def lower(self) -> int:
        return int(self._time.lower)

    @property
    def upper(self) -> int:
        return int(self._time.upper)

    def moment(self, order: int) -> float:
        return self._time.moment(order)

    def variance(self) -> float:
        return self._time.variance()

    def sf(self, x: Vector) -> Vector:
        """Bins wider than a slot start at whole numbers, so a spread count belongs to the slot below it."""
        return self._time.sf(x + (1 - 2.0**-16))

    def pmf(self, n: Vector) -> Vector:
        return self.sf(n - 1) - self.sf(n)
