"""The workload as a sum of ladder heights: f(s) = idle (I - R(s))⁻¹.

Here R(s) = Σ Dk ∫ dFk(x) ∫₀ˣ exp(-sy) exp(U (x - y)) dy, and M(s) = (I - R(s)) (sI + U). This form is rid of the zeros
of det M(s) that f cancels. In light traffic, or where phases change slowly, they lie near 0 and spoil the expansion.
"""

import math

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.eigen import eigen
from sojourn.numerics.law_integrals import oscillation
from sojourn.numerics.linalg import taylor_terms
from sojourn.numerics.quadrature import digits_of, quadrature
from sojourn.numerics.series import Series, polynomial
from sojourn_mmapgk1.inputs import Inputs
from sojourn_mmapgk1.ladder import Ladder


def _remainders(z: Vector, count: int, arith: Arith) -> Matrix:
    """Row k is Σⱼ zʲ / (j + k)!, for k up to `count`."""
    reach, factorials = 1 + count / 4, arith.array([math.factorial(k) for k in range(count + 1)])
    near, table = abs(z) < reach, np.empty((count + 1, len(z)), dtype=z.dtype)
    steps = arith.array(np.arange(count + 1, count + 1 + taylor_terms(reach, arith.eps)))
    small, large = z[near], z[~near]
    table[count, near] = polynomial(np.append(arith.one, np.cumprod(1 / steps)) / factorials[count], small)
    table[0, ~near] = arith.exp(large)
    for k in range(count):
        table[count - k - 1, near] = 1 / factorials[count - k - 1] + small * table[count - k, near]
        table[k + 1, ~near] = (table[k, ~near] - 1 / factorials[k]) / large
    return table


def _integrals(law: Time, series: Vector, values: Vector) -> tuple[Matrix, float]:
    """By eigenvalue λ: E exp(λX) and then the expansion of (E exp(λX) - g(s)) / (s + λ); and their relative error."""
    arith, count = law.arith, len(series) - 1
    angle, depth = oscillation(values.astype(complex)), digits_of(arith) * min(count + 1, 6)
    nodes, weights = quadrature(law, float(abs(values).max()), steps=2 * count, angle=angle, depth=depth)
    weighted = np.cumprod([weights, *[nodes] * count], axis=0)
    table = np.array([(weighted * _remainders(value * nodes, count, arith)).sum(axis=1) for value in values])
    table[abs(values).argmin()] = series
    # Away from λ = 0 the integrands grow by one power less than the last moment's.
    missed = abs(weighted[-2].sum() / (series[-2] * math.factorial(count - 1)) - 1)
    return table, float(missed) + 8 * count * arith.eps


def _heights(inputs: Inputs, ladder: Ladder, laws: list[Vector]) -> tuple[Matrix, Matrix]:
    """The coefficients of (-s)ⁿ in R, and bounds on their errors."""
    arith = inputs.arith
    values, vectors, inverse = (part[0] for part in eigen(arith.complex(ladder.generator, 0)[None], arith))
    values[abs(values).argmin()] *= 0
    # U is known to its residual, row by row, and the eigenvectors to theirs.
    doubt = (ladder.residual + arith.eps) * abs(ladder.generator).max(axis=1, keepdims=True)
    doubt = doubt + abs((vectors * values) @ inverse - ladder.generator)
    heights = errors = arith.zeros(1)
    for law, series, marks in zip(inputs.laws, laws, inputs.marks, strict=True):
        table, slip = _integrals(law, series, values)
        batches, length = [Series(0 * row[1:]) for row in table], series[-1] / series[-2]
        for size, mark in enumerate(marks):
            pairs = zip(batches, table, strict=True)
            batches = [batch * Series(series[:-1]) + Series(row[1:] * row[0] ** size) for batch, row in pairs]
            terms = np.array([batch.terms for batch in batches]).T[:, None, :]
            sizes = (abs(vectors) * abs(terms)) @ abs(inverse)
            heights = heights + mark @ arith.real((vectors * terms) @ inverse)
            errors = errors + (size + 1) * abs(mark) @ (slip * sizes + length * sizes @ doubt)
    return heights, errors


def busy_by_heights(inputs: Inputs, ladder: Ladder) -> tuple[Vector, Vector]:
    """θ - idle = θ R(0), and bounds on its errors."""
    (heights,), (slips,) = _heights(inputs, ladder, [inputs.arith.array([1, mean]) for mean in inputs.means])
    return inputs.phase @ heights, abs(inputs.phase) @ slips


def expand_by_heights(
    inputs: Inputs, ladder: Ladder, laws: list[Vector], first: tuple[Vector, Vector]
) -> tuple[Matrix, Matrix]:
    """The coefficients of (-s)ⁿ in f and bounds on their errors, from the `first` of each and the laws' expansions."""
    arith, (heights, slips) = inputs.arith, _heights(inputs, ladder, laws)
    inverse = arith.inv(arith.eye(inputs.order) - heights[0])
    rows, errors = [first[0]], [first[1]]
    for n in range(1, len(heights)):
        rows.append(sum(rows[j] @ heights[n - j] for j in range(n)) @ inverse)
        doubt = sum(errors[j] @ abs(heights[n - j]) + abs(rows[j]) @ slips[n - j] for j in range(n))
        errors.append((doubt + abs(rows[n]) @ slips[0] + arith.eps * abs(rows[n])) @ abs(inverse))
    return np.array(rows), np.array(errors)
