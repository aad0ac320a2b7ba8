"""The first passage through the work of the higher classes, with its time weighted at a stack of complex points."""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import DOUBLE, Matrix, SingularError, Vector
from sojourn.numerics.fluid_newton import KEEP_JACOBIAN, Jacobian
from sojourn.numerics.riccati import first_returns
from sojourn.numerics.tail_count import in_stacks
from sojourn.numerics.workload import Fluid, Workload

_MAX_STEPS = 16
_ROUNDING = 64 * DOUBLE.eps


class Passage(NamedTuple):
    """Per unit of work cleared: the generator of the phase, minus its row sums, and the weighted time added."""

    generator: Matrix
    exits: Vector
    added: Vector


def _takes_newton(fluid: Fluid) -> bool:
    """Whether its steps, which never form the fluid's own matrix, are clearly quicker than doubling."""
    return fluid.arith.native and fluid.rising >= max(20, 5 * fluid.falling)


def _newton(fluid: Fluid, down: Matrix) -> Matrix | None:
    """From Ψ = 0, each step adds the weights of more paths, so the limit is the transform.

    None unless every rate between falling states settles to rounding, the rarest too.
    """
    psi, size = np.zeros((len(down), fluid.rising, fluid.falling), dtype=complex), np.inf
    for _ in range(_MAX_STEPS):
        u = down + fluid.to_up @ psi
        if size > KEEP_JACOBIAN:
            jacobian = Jacobian(fluid, psi, u)
        served = fluid.each(fluid.generators, psi.swapaxes(0, 1)).swapaxes(0, 1)
        step = jacobian.step(fluid.to_down + served + psi @ u)
        psi += step
        changes, sizes = abs(step), abs(psi) + 1e-300
        if not (size := (changes.sum(axis=2) / sizes.sum(axis=2)).max()) < np.inf:
            break
        if size <= _ROUNDING and (fluid.to_up @ changes <= _ROUNDING * (abs(down) + fluid.to_up @ sizes)).all():
            return psi
    return None


def _doubled(fluid: Fluid, down: Matrix, exits: Vector) -> tuple[Matrix, Vector]:
    """Ψ, and the exits that the busy periods add."""
    rising, arith = fluid.rising, fluid.arith

    def solved(points: Vector) -> tuple[Matrix, Vector]:
        generator = fluid.generator + 0 * exits[points, :1, None]
        generator[:, rising:, rising:] = down[points]
        ending = np.concatenate([arith.zeros((len(points), rising)), exits[points]], axis=1)
        found = first_returns(generator, rising, arith, exits=ending)
        return found.psi, found.lost @ fluid.to_up.T

    psi, lost = in_stacks(solved, fluid.generator.size)(np.arange(len(down)))
    return psi, lost


def passage(higher: Workload, weights: Matrix, exits: Vector) -> Passage:
    """`weights` are added to the falling states' rates, and take `exits` from their row sums."""
    fluid, arith = higher.fluid, higher.arith
    down, lost = fluid.down + weights, None
    try:
        psi = _newton(fluid, down) if _takes_newton(fluid) else None
    except SingularError:
        psi = None
    if psi is None:
        psi, lost = _doubled(fluid, down, exits)
    loops = higher.spread @ psi
    found = arith.solve(arith.eye(fluid.falling) - loops, np.stack([loops.sum(axis=-1), exits], axis=-1))
    return Passage(down + fluid.to_up @ psi, found[..., 1] if lost is None else exits + lost, found[..., 0])
