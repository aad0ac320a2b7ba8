"""Fixed points."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Vector

T = TypeVar("T")
MAX_ROUNDS = 300
_MEMORY, _STALLED = 6, 8


def settle(
    step: Callable[[Vector], tuple[Vector, T]], point: Vector, tol: float, what: str, most: int = MAX_ROUNDS
) -> tuple[Vector, T, int]:
    """The image of a point that `step` moves by at most `tol`, what came with it, and the rounds that it took.

    Points are logarithms. Each is mixed from the last few images (Anderson 1965); after a setback the history is
    dropped, and the step is halved if setbacks go on.
    """
    images: list[Vector] = []
    moves: list[Vector] = []
    best, stalled, damping = np.inf, 0, 1.0
    for rounds in range(1, most + 1):
        image, outcome = step(point)
        residual = float(abs(image - point).max(initial=0))
        if residual <= tol:
            return image, outcome, rounds
        stalled = 0 if residual < best else stalled + 1
        if stalled == _STALLED or (moves and residual > 2 * abs(moves[-1]).max()):
            images, moves = [], []
        if stalled == _STALLED:
            best, stalled, damping = residual, 0, max(damping / 2, 1 / 8)
        best = min(best, residual)
        images, moves = [*images[-_MEMORY:], point + damping * (image - point)], [*moves[-_MEMORY:], image - point]
        point = images[-1]
        if len(moves) > 1:
            mix = np.linalg.lstsq(np.diff(moves, axis=0).T, moves[-1], rcond=1e-6)[0]
            leap = mix @ np.diff(images, axis=0)
            point = point - leap * min(1, min(0.5, 20 * residual) / max(abs(leap).max(), 1e-300))
    raise AccuracyError(f"{what} still change by {residual:.1e} after {most} rounds; ask for method='simulate'")
