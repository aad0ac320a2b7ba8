"""G of a large queue from a contour integral, which needs only matrices of the orders of its two sides.

With P(z) = down + z local + z² up, the integrals F₀ of P⁻¹ and F₁ of z P⁻¹ around the unit disc give G = F₁ F₀⁻¹.
The weights of the poles inside do not matter, so a rule need only cancel those outside, the reciprocals of R's
eigenvalues. One with Zolotarev's zeros does that with a few dozen nodes. At each, P is a Kronecker sum or product.
The result subtracts, so it is kept only if its residual shows that it is good enough.
"""

import math
from collections.abc import Callable

import numpy as np

from sojourn.numerics import qbd
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, SingularError, Vector
from sojourn.numerics.block_inverse import block_edges, block_inverses
from sojourn.numerics.eigen import eigen
from sojourn.numerics.linalg import largest, least, off_diagonal, row_sums
from sojourn.numerics.markov import occupancy
from sojourn.numerics.sides import Sides, Spectrum

_LEAST_ORDER = 128
_GOAL, _WORST = 1e-14, 1e-11  # residuals
_TYPICAL_NODES, _MOST_NODES = 18, 64
_CHUNK_ENTRIES = 2**19


def seconds(arrival_order: int, service_order: int, band: int, nodes: int = _TYPICAL_NODES) -> float:
    """A rough estimate of the time that `descent` takes, if service moves within this `band`."""
    outer, inner = sorted((arrival_order, service_order))
    order, band = float(outer * inner), band if service_order >= arrival_order else inner
    inverse = inner**2 * (2e-8 + 5e-10 * band)
    return 2e-3 + nodes * outer * (inverse + 4e-5 + 2e-10 * order**2) + 1.5e-10 * order**3


def quickest_descent(blocks: qbd.Blocks, sides: Callable[[], Sides] | None, arith: Arith, tol: float) -> qbd.Descent:
    """The descent of a stable chain: by the integral if it has `sides` and that pays, else by cyclic reduction."""
    found = descent(blocks, sides(), tol) if sides and arith.native and len(blocks[0]) >= _LEAST_ORDER else None
    return found or qbd.first_descent(*blocks, arith, known_drift=-1)


def descent(blocks: qbd.Blocks, sides: Sides, tol: float) -> qbd.Descent | None:
    """The descent of the stable queue with these blocks; None if the integral would be slow, or miss `tol`."""
    order, phases = len(blocks[0]), len(sides.arrivals.quiet)
    band = int(np.diff(block_edges(sides.service.quiet + sides.service.moving)).max())

    def pays(nodes: int) -> bool:
        return nodes <= _MOST_NODES and seconds(phases, order // phases, band, nodes) < qbd.seconds(order)

    try:
        spectrum = sides.spectrum() if pays(_TYPICAL_NODES // 2) else None
        if spectrum is None or not pays(nodes := _nodes(spectrum)):
            return None
        found, residual = _checked(blocks, sides, spectrum, nodes)
        if _WORST / 10 < residual < 1e-3 and pays(nodes := math.ceil(1.1 * nodes * math.log(_GOAL, residual))):
            found, residual = _checked(blocks, sides, spectrum, nodes)  # some poles lie far from the real axis
    except (np.linalg.LinAlgError, SingularError):
        return None  # a side has no basis of eigenvectors, or several closed classes; reduction needs neither
    return found if residual <= _WORST and 6 * found.error <= tol * (1 - spectrum.decay) else None


def _span(spectrum: Spectrum) -> tuple[float, float]:
    """The range of R's eigenvalues after Cayley's transform, which takes the unit circle to the imaginary axis."""
    return (1 - spectrum.high) / (1 + spectrum.high), (1 - spectrum.low) / (1 + spectrum.low)


def _nodes(spectrum: Spectrum) -> int:
    """How many to take in the upper half plane."""
    near, far = _span(spectrum)
    return math.ceil((1 + spectrum.angle) * (6 - math.log(_GOAL)) * math.log(4 * far / near) / math.pi**2 + 1.5)


def _rule(spectrum: Spectrum, nodes: int) -> tuple[Vector, Vector]:
    """Nodes z and weights w for which Σ w / (z - p), with the conjugates, vanishes at the poles p outside."""
    from scipy.special import ellipj, ellipkm1

    (near, far), count = _span(spectrum), 2 * nodes - 3
    ratio = (near / far) ** 2
    zeros = far * ellipj((np.arange(count) + 0.5) / count * ellipkm1(ratio), 1 - ratio)[2]
    # Any nodes would do. Where the Blaschke product of the zeros is -1, the poles inside all weigh about the same.
    heights = np.geomspace(near / 400, 400 * far, 400)
    angles = np.arctan(heights[:, None] / np.append(zeros, [near, 1, 1])).sum(axis=1)
    found = 1j * np.interp((np.arange(nodes) + 0.5) * math.pi, angles, heights)
    z, cancelled = (1 - found) / (1 + found), np.append((1 - zeros) / (1 + zeros), spectrum.decay)
    gaps = z[:, None] - np.append(z, z.conj())
    np.fill_diagonal(gaps, 1)
    weights = (1 - cancelled * z[:, None]).prod(axis=1) / gaps.prod(axis=1)
    return z, weights / abs(weights).max()


def _integrals(sides: Sides, z: Vector, weights: Vector) -> Matrix:
    """F₀ and F₁. The side with fewer phases is diagonalised, which leaves an inverse of the other for each."""
    pairs = [(sides.arrivals, z), (sides.service, 1 / z)]
    is_swapped = len(sides.arrivals.quiet) > len(sides.service.quiet)
    (outer, outer_weights), (inner, inner_weights) = pairs[::-1] if is_swapped else pairs
    few, many = len(outer.quiet), len(inner.quiet)
    shifts, vectors, inverse = eigen(outer.at(outer_weights), DOUBLE)
    if sides.is_slotted:  # value · inner - I is a multiple of a shifted matrix, and 0 the limit of tiny values
        values = np.where(abs(shifts) > 1e-100, shifts, 1e-100)
        shifts, inverse = -1 / values, inverse / values[:, :, None]
    columns = vectors.transpose(0, 2, 1)[:, :, None] * np.column_stack([weights / z, weights])[:, None, :, None]
    edges, sums = block_edges(inner.quiet + inner.moving), np.zeros((2 * few**2, many**2))
    step = max(_CHUNK_ENTRIES // (few * many**2), 1)
    for part in (slice(first, first + step) for first in range(0, len(z), step)):
        inverses = block_inverses(inner.at(inner_weights[part]), shifts[part], edges).reshape(-1, many**2)
        factors = (columns[part, ..., None] * inverse[part, :, None, None]).reshape(len(inverses), -1)
        sums += np.concatenate([factors.real, -factors.imag]).T @ np.concatenate([inverses.real, inverses.imag])
    axes = (0, 3, 1, 4, 2) if is_swapped else (0, 1, 3, 2, 4)
    return sums.reshape(2, few, few, many, many).transpose(axes).reshape(2, few * many, -1)


def _g(sides: Sides, spectrum: Spectrum, nodes: int, far_law: Vector) -> Matrix:
    plain, weighted = _integrals(sides, *_rule(spectrum, nodes))
    # Near load 1 the nearest pole is not known to full precision. What it leaves lies along R's leading row.
    solved = DOUBLE.solve_left(np.concatenate([weighted, far_law[None]]), plain)
    g, along = solved[:-1], solved[-1]
    g += np.outer(1 - row_sums(g), along / along.sum())
    return g


def _checked(blocks: qbd.Blocks, sides: Sides, spectrum: Spectrum, nodes: int) -> tuple[qbd.Descent, float]:
    """The descent and its residual. Any stochastic G is exact for a chain with some extra moves of the phase.

    Those count through the drift, and through their share of the flow in any phase, however seldom it is visited.
    """
    (down, local, up), (law, far_law) = blocks, sides.laws(spectrum.decay)
    g = np.maximum(_g(sides, spectrum, nodes, far_law), 0) * down.any(axis=0)
    if not least(sums := row_sums(g)) > 0:
        raise SingularError
    g /= sums[:, None]
    visits = occupancy(local + sides.up_times(g), row_sums(down), DOUBLE)
    better, rises = sides.times_down(visits), law @ up
    change, flows = better - g, law * (row_sums(down) + row_sums(off_diagonal(local)) + row_sums(up))
    drift = max(abs(rises @ change).sum() / rises.sum(), 2 * DOUBLE.eps) * spectrum.leverage
    residual = float(largest(row_sums(sizes := abs(change))))
    share = max(residual, largest(rises @ sizes / (flows + 1e-300)))
    error = (8 + math.sqrt(len(g)) / 2) * DOUBLE.eps + (drift + share * spectrum.memory) * (1 - spectrum.decay)
    found = qbd.Descent(blocks, visits, DOUBLE, iterations=nodes, error=float(error), drift=-1)
    vars(found).update(g=better, r=sides.up_times(visits))
    return found, residual
