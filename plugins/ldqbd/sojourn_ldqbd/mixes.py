"""The phases of many jobs that are all in service, by a few polynomials in place of every multiset.

Draw the phases of n jobs independently from a mix p. The mean of any function of them is then a polynomial in p of
degree n, and arrivals, completions and changes of phase act on it by derivatives and by a linear factor. The mixes that
occur lie between a new job's and an old one's. There a low degree holds the polynomial to many digits, whatever n is.
"""

from itertools import combinations_with_replacement

import numpy as np
from numpy.polynomial import chebyshev

from sojourn.numerics.arith import DOUBLE, Matrix, Number
from sojourn.numerics.linalg import expm, kron, kron_sum, norm, row_sums
from sojourn.numerics.multiset import Servers, multiset_count
from sojourn.numerics.streams import Phases

_AGES, _POINTS_PER_TERM = 24, 24
_MARGIN = 1e-3  # keeps the mixes from lying flat where a law has more phases than it needs


def _by_age(law: Phases) -> Matrix:
    """The phase of a job at ages from 0 to many times the longest phase."""
    initial, generator, _ = law
    slowest = -np.linalg.eigvals(generator).real.max()
    ages, lasting = np.geomspace(0.1 / norm(generator), 8 / slowest, _AGES), generator + slowest * np.eye(len(initial))
    mixes = np.array([initial, *(initial @ expm(lasting * age, DOUBLE) for age in ages)])
    return mixes / row_sums(mixes)[:, None]


def _between(aged: Matrix, count: int) -> Matrix:
    """Scattered blends of these mixes, denser towards the first and the last. They are the same on every call."""
    rng, phases = np.random.default_rng(0), aged.shape[1]
    weights, margins = rng.dirichlet(np.full(phases, 0.4), (2, count))
    picked = aged[rng.integers(-4, len(aged) + 4, (count, phases)).clip(0, len(aged) - 1)]
    return (1 - _MARGIN) * np.einsum("ij,ijk->ik", weights, picked) + _MARGIN * margins


def _monomials(x: Matrix, degree: int) -> tuple[Matrix, Matrix]:
    """At each row of `x`, products of Chebyshev's polynomials by rising degree; and their slopes along each column."""
    axes = range(x.shape[1])
    picks = (pick for total in range(degree + 1) for pick in combinations_with_replacement(axes, total))
    powers = np.array([[pick.count(axis) for axis in axes] for pick in picks]).T
    values = chebyshev.chebvander(x.T, degree)
    slopes = values[..., :-1] @ chebyshev.chebder(np.eye(degree + 1))

    def products(along: int | None) -> Matrix:
        return np.prod([(slopes if axis == along else values)[axis][:, powers[axis]] for axis in axes], axis=0)

    return products(None), np.array(list(map(products, axes)))


def _of_unit_mass(block: Matrix) -> Matrix:
    """From the means of the polynomials, of which the first is 1, to weights that sum to the probability."""
    block = block.copy()
    block[1:] += block[0]
    block[:, 0] -= row_sums(block[:, 1:])
    return block


class Mixes(Servers):
    """`Servers` in doubles, whose states are polynomials up to this `degree`. Its rates have either sign."""

    def __init__(self, law: Phases, degree: int) -> None:
        super().__init__(law, DOUBLE)
        (initial, generator, exits), aged = law, _by_age(law)
        self.degree = degree
        mixes = _between(aged, _POINTS_PER_TERM * self.size(degree))
        axes = np.linalg.svd(mixes - mixes.mean(axis=0), full_matrices=False)[2][:-1].T
        axes = axes * 2 / np.ptp(mixes @ axes, axis=0)
        x = mixes @ axes
        values, slopes = _monomials(x - (x.min(axis=0) + x.max(axis=0)) / 2, degree)
        basis, triangle = np.linalg.qr(values)

        def projected(images: Matrix) -> Matrix:
            return DOUBLE.solve_left(basis.T @ images, triangle)

        def carried(flow: Matrix) -> Matrix:
            return projected(np.einsum("pa,apt->pt", flow @ axes, slopes))

        ending = (mixes @ exits)[:, None]
        self._ending, self._ageing = projected(ending * values), carried(mixes @ generator + ending * mixes)
        self._joining = carried(initial - mixes)
        self._kept: dict[tuple[int, int], list[Matrix]] = {}

    def size(self, busy: int) -> int:
        return multiset_count(min(busy, self.degree), self.phases)

    def _parts(self, before: int, after: int) -> list[Matrix]:
        """Ending, ageing, joining and the identity, between the states of two levels."""
        if (shape := (self.size(before), self.size(after))) not in self._kept:
            parts = self._ending, self._ageing, self._joining, np.eye(len(self._ending))
            self._kept[shape] = [_of_unit_mass(part[: shape[0], : shape[1]]) for part in parts]
        return self._kept[shape]

    def moves(self, busy: int, beside: Matrix | None = None, pace: Number = 1) -> Matrix:
        ending, ageing, _, _ = self._parts(busy, busy)
        own = pace * (ageing - busy * ending)
        return own if beside is None else kron_sum(beside, own, DOUBLE)

    def ends(self, busy: int, copies: int = 1, pace: Number = 1) -> Matrix:
        return kron(DOUBLE.eye(copies), self._parts(busy, busy - 1)[0] * (pace * busy))

    def starts(self, busy: int, arriving: Matrix | None = None) -> Matrix:
        _, _, joining, same = self._parts(busy, busy + 1)
        own = same + joining / (busy + 1)
        return own if arriving is None else kron(arriving, own)
