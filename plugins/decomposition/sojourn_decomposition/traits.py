"""What the correction knows of a network: ratios that no change of time unit or of order alters."""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn_decomposition.fits import Fits
from sojourn_decomposition.stand_ins import service_phases, variability

MOST_NEIGHBOURS = 24
_LONGER = np.array([[1 / 30], [1 / 6], [1], [6], [30]])
_SHORT = np.array([[0.3], [2]])
_SURGES = np.array([0.4, 1, 2.5])[:, None, None]


class Traits(NamedTuple):
    """By desk; by desk and each of the `neighbours` that send it most, with their `shares`; and by serving stop.

    `gates` are 0 where a stand-in is the true station with its true arrivals, and 1 unless it nearly is.
    """

    desks: Matrix
    neighbours: Matrix
    shares: Matrix
    edges: Matrix
    stops: Matrix
    desk_of: Vector
    others: Vector
    gates: Vector


def _station(fits: Fits, is_replaced: Vector) -> list[Vector]:
    traffic, spectra = fits.traffic, fits.spectra
    mixing = np.bincount(fits.layout.desk_of, traffic.shares * spectra.sizes**2)
    logs = np.log([1 - spectra.loads, spectra.servers, 1 + traffic.scvs, 0.05 + traffic.scvs, traffic.skews, mixing])
    return [spectra.loads, 1 / spectra.servers, *logs, spectra.shares_server, spectra.is_delay, is_replaced]


def _arrivals(fits: Fits) -> list[Vector]:
    spectra, traffic = fits.spectra, fits.traffic
    plain, smooth = (1 + spectra.scvs) * spectra.patience, np.minimum(spectra.parts, 0).sum(axis=2)
    times = np.concatenate([spectra.relaxation * _LONGER, _SHORT / traffic.totals])
    total, negative = spectra.smoothed(spectra.arriving, times), spectra.smoothed(smooth, times)
    felt = [fits.felt / spectra.loads, spectra.felt - fits.felt]
    loops = [(spectra.kernel * spectra.escaping).sum(axis=0), spectra.escaping[0]]
    logs = np.log([variability(spectra.felt, spectra.scvs, spectra.loads), spectra.relaxation * traffic.totals])
    return [*np.arcsinh(2 * total / plain), *negative[2::2], negative[5], *np.arcsinh(felt / plain), *loops, *logs]


def _bursts(fits: Fits) -> list[Vector]:
    """How far bursts rise above what a desk has to spare, in the network and in the fitted process."""
    spectra, traffic = fits.spectra, fits.traffic
    spare, bursty = 1 / spectra.loads - 1, np.maximum(spectra.causes, 0)
    bursty = bursty / (bursty.sum(axis=1) + (1 + spectra.scvs) * spectra.loads * spectra.patience)[:, None]
    heights = np.square(spectra.surges / (traffic.totals * spare)[:, None])
    overflowing = (bursty * heights / (heights + _SURGES**2)).sum(axis=2)
    weight, of_sources = bursty.sum(axis=1), bursty[:, : len(spectra.bursts)].sum(axis=1)
    fitted = np.maximum(fits.felt, 0) / (abs(fits.felt) + (1 + spectra.scvs) * spectra.loads)
    height = np.square(fits.surge / spare)
    shape = [
        *(height / (height + _SURGES[:, 0] ** 2)),
        np.log(fits.memory / spectra.relaxation),
        fits.variance / fits.surge,
    ]
    return [*overflowing, weight, of_sources, np.square(bursty).sum(axis=1), fitted, *(fitted * np.array(shape))]


def _sources(fits: Fits) -> list[Vector]:
    layout, spectra = fits.layout, fits.spectra
    stops = [origin.stop for origin in layout.origins]
    shares = spectra.work[:, stops] * layout.entering[stops] / fits.traffic.totals[:, None]
    smoothness = np.array([max(-burst.size, 0) for burst in spectra.bursts])
    return [shares.sum(axis=1), shares**2 @ smoothness, shares**2 @ smoothness**8, fits.is_direct]


def _edges(fits: Fits) -> tuple[Matrix, Matrix, Matrix, list[Vector]]:
    traffic, spectra, served = fits.traffic, fits.spectra, fits.layout.served
    work = spectra.work[:, :served] @ traffic.onward.T / traffic.totals[:, None]
    jobs = fits.layout.members[:, :served] @ traffic.onward.T
    most = min(max(np.count_nonzero(work, axis=1).max(), 1), MOST_NEIGHBOURS)
    near, own = np.argsort(-work, axis=1)[:, :most], np.arange(len(work))[:, None]
    shares, loads = work[own, near], np.where(spectra.is_delay, 0.1, spectra.loads)
    peaks = shares * loads[:, None] / loads[near]
    ratios = [peaks, peaks * (1 - loads[near]) / (1 - loads[:, None]), spectra.pace[near] / spectra.pace[:, None]]
    noise = spectra.causes[own, near - len(work)] / (1 + spectra.scvs[:, None])
    chances, back = jobs[own, near] / spectra.outflows[near], work[near, own]
    edges = [shares, chances, back, near == own, np.arcsinh(2 * noise), *np.log(np.array(ratios) + 0.02)]
    peak = peaks.sum(axis=1) + loads * (1 - shares.sum(axis=1))
    return (
        near,
        shares,
        np.stack(edges, axis=2) * (shares > 0)[:, :, None],
        [np.log(peak + 0.02), (shares**2).sum(axis=1)],
    )


def _stops(fits: Fits) -> Matrix:
    layout, spectra, shares, rows = fits.layout, fits.spectra, fits.traffic.shares, fits.layout.desk_of
    if layout.served == len(layout.desks):
        return np.zeros((layout.served, 8))
    scale = 2 * variability(spectra.felt, spectra.scvs, spectra.loads) * spectra.loads / (1 - spectra.loads)
    own = spectra.class_excess / (scale * spectra.patience)[rows]
    unusual = own - np.bincount(rows, shares * spectra.sizes * own)[rows]
    entering = layout.entering[: layout.served] / fits.traffic.rates[: layout.served]
    sizes, shape = np.log(spectra.sizes), np.log((1 + layout.laws[:, 1]) / (1 + fits.traffic.scvs[rows]))
    signed = np.arcsinh(3 * np.array([own, np.maximum(own, 0), unusual, unusual * (fits.felt > 0)[rows]]))
    return np.stack([*signed, shares, sizes, shape, entering], axis=1)


def traits(fits: Fits, is_true: Vector) -> Traits:
    """`is_true` marks the desks whose feed is their true stream."""
    spectra, layout = fits.spectra, fits.layout
    is_replaced = np.array([service_phases(desk) is not None for desk in layout.desks]) & ~spectra.shares_server
    near, shares, edges, inflows = _edges(fits)
    desks = np.array([*_station(fits, is_replaced), *_arrivals(fits), *_bursts(fits), *_sources(fits), *inflows]).T
    doubt = abs(spectra.causes).sum(axis=1) + abs(spectra.felt - fits.felt) + fits.is_direct * abs(fits.felt)
    gates = np.tanh(10 * (doubt * ~is_true + is_replaced * abs(fits.traffic.scvs - 1))) * ~spectra.is_delay
    return Traits(desks, near, shares, edges, _stops(fits), layout.desk_of, 1 - fits.traffic.shares, gates)
