"""Functions on [0, end] as polynomials on panels, held by their values at Chebyshev points."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Time, tail_sums


class Rule(NamedTuple):
    """Points on [0, 1], ends included, and matrices that act on a column of values there."""

    nodes: Vector
    last_terms: Matrix
    from_left: Matrix
    to_right: Matrix
    signs: Vector

    def interpolation(self, shares: Vector, arith: Arith) -> Matrix:
        """The weights of the nodes at each of these points, by the barycentric formula."""
        gaps = shares[:, None] - self.nodes
        gaps[abs(gaps) < 1e-290] = arith.number(1e-290)
        weights = self.signs / gaps
        return weights / weights.sum(axis=1)[:, None]


@lru_cache(maxsize=16)
def chebyshev_rule(degree: int, arith: Arith) -> Rule:
    index = np.arange(degree + 1)
    turns = arith.real(arith.exp(arith.complex(0, arith.array(np.arange(2 * degree)) * (arith.pi / degree))))
    polynomials = turns[np.outer(index, np.arange(degree + 2)) % (2 * degree)]  # of 1 - 2t, by node and order
    halved = arith.array(np.where(index % degree, 2, 1)) / 2
    series = 2 * halved[:, None] * polynomials[:, :-1].T * halved / degree
    scaled = (1 - polynomials[:, 1:]) / (4 * (index + 1))
    primitives = scaled.copy()
    primitives[:, 0] *= 2
    primitives[:, 2:] -= scaled[:, :-2]
    from_left = primitives @ series
    signs = halved * (-1) ** index
    return Rule((1 - polynomials[:, 1]) / 2, series[-3:], from_left, from_left[::-1, ::-1].copy(), signs)


class Mesh:
    """Values are arrays by panel and node. At a jump each panel holds its own limit."""

    def __init__(self, edges: Vector, rule: Rule, arith: Arith) -> None:
        self.edges, self.rule, self.arith = edges, rule, arith
        self.widths = edges[1:] - edges[:-1]
        self.x = edges[:-1, None] + self.widths[:, None] * rule.nodes

    def sample(self, law: Time | None) -> tuple[Matrix, Matrix]:
        """The tail and the cdf of a law; None never ends."""
        if law is None:
            return self.arith.ones(self.x.shape), self.arith.zeros(self.x.shape)
        x = self.x.copy()
        x[:, -1] = self.edges[1:] - self.edges[1:] * self.arith.eps
        points = np.minimum(x, x[:, -1:]).reshape(-1)
        tail = law.sf(points)
        head, small = 1 - tail, 10 * tail > 9
        if small.any():
            head[small] = law.cdf(points[small])
        return tail.reshape(x.shape), head.reshape(x.shape)

    def pieces(self, values: Matrix) -> Vector:
        """The integral over each panel."""
        return values @ self.rule.from_left[-1] * self.widths

    def integral(self, values: Matrix) -> Number:
        return self.pieces(values).sum()

    def heads(self, values: Matrix, anchor: int = 0) -> Matrix:
        """The integral from the start of the panel `anchor` to each node."""
        within = values @ self.rule.from_left.T * self.widths[:, None]
        before = [-tail_sums(within[:anchor, -1]), self.arith.zeros(1), np.cumsum(within[anchor:-1, -1])]
        return within + np.concatenate(before)[:, None]

    def tails(self, values: Matrix) -> Matrix:
        """The integral from each node to the end."""
        within = values @ self.rule.to_right.T * self.widths[:, None]
        return within + np.append(tail_sums(within[1:, 0]), self.arith.zero)[:, None]

    def roughness(self, values: Matrix) -> Vector:
        """About the largest error of each panel's polynomial, beyond what the rounding of x does to a steep one."""
        blur = 256 * self.arith.eps * self.edges[1:] / self.widths * (values.max(axis=1) - values.min(axis=1))
        return abs(values @ self.rule.last_terms.T).max(axis=1) - blur

    def at(self, values: Matrix, x: Vector) -> Vector:
        """The interpolant; past the end, its last value."""
        panel = np.minimum(np.searchsorted(self.edges, x, side="right") - 1, len(self.widths) - 1)
        share = (np.minimum(x, self.edges[-1]) - self.edges[panel]) / self.widths[panel]
        weights = self.rule.interpolation(share, self.arith)
        return np.where(share == 0, values[panel, 0], (weights * values[panel]).sum(axis=1))

    def on(self, finer: "Mesh", values: Matrix) -> Matrix:
        """The values at the nodes of a mesh that splits some of these panels."""
        panel = np.searchsorted(self.edges, finer.edges[:-1], side="right") - 1
        found, cut = values[panel], np.flatnonzero(finer.widths != self.widths[panel])
        shares = (finer.x[cut] - self.edges[panel[cut], None]) / self.widths[panel[cut], None]
        weights = self.rule.interpolation(shares.reshape(-1), self.arith).reshape(*shares.shape, shares.shape[1])
        found[cut] = (weights @ found[cut, :, None])[..., 0]
        return found

    def split(self, counts: Vector) -> "Mesh":
        """Each panel in so many equal parts."""
        panel = np.repeat(np.arange(len(counts)), counts)
        part = np.arange(len(panel)) - (np.cumsum(counts) - counts)[panel]
        starts = self.edges[panel] + self.widths[panel] * part / counts[panel]
        return Mesh(np.append(starts, self.edges[-1]), self.rule, self.arith)

    def with_edges(self, more: Vector) -> "Mesh":
        return Mesh(np.unique(np.concatenate([self.edges, more])), self.rule, self.arith)


def graded(breaks: Vector, finest: Number, arith: Arith, *, both_ends: bool) -> Vector:
    """Edges at the `breaks`, and between them panels that double from the width `finest`."""
    edges = [breaks]
    for gap in np.flatnonzero(breaks[1:] - breaks[:-1] > 3 * finest):
        low, high = breaks[gap : gap + 2]
        start = max(finest, high * 1024 * arith.eps)
        doublings = math.ceil(math.log2((high - low) / start / (3 if both_ends else 1.5)))
        offsets = start * arith.array(2.0 ** np.arange(doublings))
        edges += [low + offsets, high - offsets] if both_ends else [low + offsets]
    return np.unique(np.concatenate(edges))
