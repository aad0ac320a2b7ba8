"""The queue of MAP/M/s+G while all servers are busy.

The job that started service last arrived x ago with the density g(x) of the fluid queue, by phase. Those that came
after it wait if their patience exceeds their age. So the counts are carried from the oldest age down to 0.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.distributions import Unavailable
from sojourn.numerics.law_integrals import poisson_reach
from sojourn.numerics.linalg import kron
from sojourn.numerics.streams import Stream
from sojourn_impatient.mesh import Mesh
from sojourn_impatient.offered import Resolver, tail_any

_ARRIVALS = 3  # at most, on average, in one panel
_MAX_WORK = 2e8  # panels × jobs × phases
_ENTRIES = 1_000_000


def queue_lengths(
    resolver: Resolver, arrivals: Stream, mesh: Mesh, jumps: Matrix, anchor: int | None
) -> tuple[Vector, int]:
    """The probabilities of the lengths, and the first length. `jumps` is g by panel, node and phase."""
    arith, order = resolver.arith, arrivals.order
    used = int(tail_any(jumps.sum(axis=2)).sum())
    if not used:
        return arith.zeros(1), 0
    mesh = Mesh(mesh.edges[: used + 1], mesh.rule, arith)
    marks = np.array([mark[0] for mark in arrivals.marks])
    tails = np.array([mesh.sample(law)[0][:, 0] for law in resolver.patience])
    rates = (tails.T @ marks.sum(axis=2)).max(axis=1)
    counts = np.ceil((rates * mesh.widths).astype(float) / _ARRIVALS).clip(1)
    if counts.sum() * (longest := float(rates @ mesh.widths)) * order > _MAX_WORK:
        raise Unavailable(f"gives only its mean, since a queue of about {longest:,.0f} jobs is too long for a table")
    fine = mesh.split(counts.astype(int))
    starts = np.stack([mesh.on(fine, jumps[:used, :, phase]) for phase in range(order)], axis=2)
    samples = np.array([fine.sample(law) for law in resolver.patience])
    terms = poisson_reach(3 * _ARRIVALS, -np.log(resolver.target) + 12)
    chunk = max(1, _ENTRIES // starts[0].size ** 2)
    found, first, padding = arith.zeros((1, order)), 0, arith.zeros((terms - 1, order))
    for end in range(len(starts), 0, -chunk):
        part = slice(max(end - chunk, 0), end)
        staying, leaving = np.tensordot(samples[:, :, part], marks, (0, 0))
        for transfer in _transfers(fine, part, arrivals.d0 + leaving, staying, starts[part], terms, anchor)[::-1]:
            windows = sliding_window_view(np.concatenate([padding, found, padding]).reshape(-1), terms * order)[::order]
            found = np.ascontiguousarray(windows) @ transfer[::-1, :order].reshape(-1, order)
            if transfer[0, order].any():
                found, first = np.concatenate([arith.zeros((first, order)), found]), 0
                found[:terms] += transfer[:, order]
            sizes = found.sum(axis=1)
            kept = np.flatnonzero(sizes >= resolver.floor * sizes.max())
            found, first = found[kept[0] : kept[-1] + 1], first + int(kept[0])
    return np.maximum(found.sum(axis=1), 0), first


def _transfers(
    mesh: Mesh, part: slice, silent: Matrix, counted: Matrix, starts: Matrix, terms: int, anchor: int | None
) -> Matrix:
    """By panel and count, the phase at its left end from each phase at its right end and, last, from `starts`."""
    arith, (panels, nodes, order) = mesh.arith, starts.shape
    falling = mesh.widths[part, None, None] * mesh.rule.to_right

    def integrated(rates: Matrix) -> Matrix:
        blocks = falling.swapaxes(1, 2)[:, :, None, :, None] * rates[:, :, :, None, :]
        return blocks.reshape(panels, nodes * order, -1)

    summing = arith.eye(order)
    if anchor is not None:  # as in the fluid queue, this phase's equation becomes the sum of all
        silent, summing[:, anchor] = silent.copy(), arith.one
        silent[..., anchor] = -counted.sum(axis=-1)
    summing = kron(arith.eye(nodes), summing)
    spread = summing @ arith.inv((summing - integrated(silent)).swapaxes(1, 2)).swapaxes(1, 2)
    ends = np.broadcast_to(np.tile(arith.eye(order), nodes), (panels, order, nodes * order))
    rows = np.concatenate([ends, (falling @ starts).reshape(panels, 1, -1)], axis=1) @ spread
    onward, transfers = integrated(counted) @ spread, []
    for _ in range(terms):
        transfers.append(rows[:, :, :order])
        rows = rows @ onward
    return np.stack(transfers, axis=1)
