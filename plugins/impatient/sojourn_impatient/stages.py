"""The offered wait under exponential patience, from the number of jobs that an arrival finds waiting."""

import math

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn_impatient.integrals import Integrals
from sojourn_impatient.mesh import Mesh
from sojourn_impatient.offered import Centre, Resolver, Sampled
from sojourn_impatient.times import Waits


def erlang_a_waits(centre: Centre, depth: float, job_class: int) -> Waits:
    return Integrals(centre, depth).waits(job_class)


def staged_waits(
    centre: Centre, depth: float, job_class: int, impatience: Number, prompt: Number, ahead: Vector
) -> Waits:
    """Behind j jobs, the density is c exp(-cx) C(c/θ + j, j) (1 - exp(-θx))ʲ, where c = sμ and θ is the impatience."""
    arith, drain = centre.arith, centre.drain
    resolver = Resolver(centre, depth, drain + impatience)
    mesh, delayed = resolver.first_mesh(), ahead.sum()
    if not delayed > 0:
        return Waits(resolver, job_class, mesh, arith.zeros(mesh.x.shape), prompt)
    counts = arith.array(np.arange(len(ahead)))
    logs = np.append(arith.zero, np.cumsum(arith.log1p(drain / impatience / counts[1:])))
    used = ahead > resolver.floor * ahead.max() / 1000
    counts, logs = counts[used], logs[used] + arith.log(ahead[used] / delayed)
    noise = 8 * arith.eps * float(abs(logs).max() + depth)

    def at(x: Vector) -> Vector:
        gone = arith.log(np.maximum(-arith.expm1(-impatience * x), arith.number(1e-300)))
        return arith.exp(gone[:, None] * counts + logs - drain * x[:, None]).sum(axis=1)

    known: dict[tuple[Number, Number], Vector] = {}

    def density(mesh: Mesh, tails: list[Matrix], _: list[Matrix]) -> Sampled:
        for x in mesh.x:
            if (x[0], x[-1]) not in known:
                known[x[0], x[-1]] = at(x)
        return Sampled([np.array([known[x[0], x[-1]] for x in mesh.x])] * len(tails), (), noise)

    # Each stretch of likely queue lengths gets an edge, so that no narrow peak falls between the nodes.
    marks = np.arange(math.isqrt(int(counts[0])) + 4, math.isqrt(int(counts[-1])) + 8, 4) ** 2
    means = arith.log1p(arith.array(marks) * (impatience / drain)) / impatience
    mesh, sampled = resolver.resolve(density, mesh.with_edges(means))
    total = mesh.integral(sampled.densities[0]) * drain
    if not abs(total - 1) <= 10 * centre.tol:
        raise AccuracyError(f"the density of the wait integrates to {float(total):.12g}")
    return Waits(resolver, job_class, mesh, sampled.densities[0] * (drain * delayed / total), prompt)
