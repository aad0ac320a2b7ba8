"""Newton's steps for the Riccati equation of a large fluid, from matrices of the orders of its arrivals and services.

All is in double precision, and every matrix may be a stack.
"""

import numpy as np
from scipy.linalg import lapack

from sojourn.numerics.arith import DOUBLE, Matrix, SingularError, Vector
from sojourn.numerics.workload import Fluid

KEEP_JACOBIAN = 3e-3  # after a step this small, the old factors converge almost as fast as new ones
_LONG_LAW = 12  # phases


def _shifted_inverses(generator: Matrix, shifts: Vector) -> Matrix:
    """(shift - generator)⁻¹. Long laws, and all fitted ones, are mostly triangular, which spares the factorisation."""
    matrices = shifts[..., None, None] * np.eye(len(generator)) - generator
    if len(generator) < _LONG_LAW or np.tril(generator, -1).any():
        return DOUBLE.inv(matrices)
    invert = lapack.ztrtri if matrices.dtype.kind == "c" else lapack.dtrtri
    for matrix in matrices.reshape(-1, *generator.shape):
        matrix.T[:], info = invert(matrix.T, lower=True, overwrite_c=True)
        if info:
            raise SingularError
    return matrices


class Resolvent:
    """(shift - T₊₊ - Ψ T₋₊)⁻¹ for each of `shifts`, real or complex, by Woodbury's identity."""

    def __init__(self, fluid: Fluid, psi: Matrix, shifts: Vector) -> None:
        self.fluid, self.psi, self.to_up = fluid, psi.astype(shifts.dtype), fluid.to_up.astype(shifts.dtype)
        self.services = [_shifted_inverses(rates, shifts) for rates in fluid.generators]
        core, falling = np.eye(fluid.falling), fluid.falling
        for job, inverses, cut in zip(fluid.jobs, self.services, fluid.cuts, strict=True):
            starts = (job.service.start @ inverses).reshape(*psi.shape[:-2], -1, inverses.shape[-1])
            served = starts @ self.psi[..., cut, :].reshape(*psi.shape[:-2], inverses.shape[-1], -1)
            core = core - (job.before @ served.reshape(-1, len(job.after), falling)).reshape(*shifts.shape, -1, falling)
        self.cores = DOUBLE.inv(core)

    def apply(self, index: int, column: Vector) -> Vector:
        """That of one shift, times a column."""
        column, services = column[..., None], [inverses[..., index, :, :] for inverses in self.services]
        through = self.cores[..., index, :, :] @ (self.to_up @ self.fluid.each(services, column))
        return self.fluid.each(services, column + self.psi @ through)[..., 0]


def _schur(matrices: Matrix) -> tuple[Matrix, Matrix]:
    """The complex triangles and their bases."""
    triangles, bases = np.empty((2, *matrices.shape), dtype=complex)
    for at in np.ndindex(matrices.shape[:-2]):
        triangles[at], _, _, bases[at], _, info = lapack.zgees(bool, matrices[at])
        if info:
            raise SingularError
    return triangles, bases


class Jacobian:
    """Solves K X + X `u` = -residual, a column at a time in the Schur form of `u` (Bartels and Stewart 1972)."""

    def __init__(self, fluid: Fluid, psi: Matrix, u: Matrix) -> None:
        self.triangle, self.basis = _schur(u)
        self.resolvent = Resolvent(fluid, psi, -self.triangle.diagonal(0, -2, -1))

    def step(self, residual: Matrix) -> Matrix:
        columns = self.basis.swapaxes(-1, -2) @ residual.swapaxes(-1, -2)
        for k in range(columns.shape[-2]):
            known = (self.triangle[..., None, :k, k] @ columns[..., :k, :])[..., 0, :]
            columns[..., k, :] = self.resolvent.apply(k, columns[..., k, :] + known)
        return columns.swapaxes(-1, -2) @ self.basis.conj().swapaxes(-1, -2)
