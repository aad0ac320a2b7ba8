"""Shifted inverses of the age matrix, from matrices no larger than the arrivals' and the services' own."""

import numpy as np

from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.workload import Fluid


class Resolvent:
    """(shift - T₊₊ - Ψ T₋₊)⁻¹ for several shifts, real or complex, by Woodbury's identity. In double precision."""

    def __init__(self, fluid: Fluid, psi: Matrix, shifts: Vector) -> None:
        self.fluid, self.psi, self.to_up = fluid, psi.astype(shifts.dtype), fluid.to_up.astype(shifts.dtype)
        self.services = [DOUBLE.inv(shifts[:, None, None] * np.eye(len(rates)) - rates) for rates in fluid.generators]
        core = np.eye(fluid.falling)
        for job, inverses, cut in zip(fluid.jobs, self.services, fluid.cuts, strict=True):
            starts = (job.service.start @ inverses).reshape(-1, inverses.shape[-1])
            served = (starts @ self.psi[cut].reshape(inverses.shape[-1], -1)).reshape(-1, len(job.after), fluid.falling)
            core = core - (job.before @ served).reshape(len(shifts), fluid.falling, fluid.falling)
        self.cores = DOUBLE.inv(core)

    def apply(self, index: int, column: Vector) -> Vector:
        services = [inverses[index] for inverses in self.services]
        through = self.cores[index] @ (self.to_up @ self.fluid.each(services, column))
        return self.fluid.each(services, column + self.psi @ through)
