"""What the correction knows of a network: ratios that no change of time unit or of order alters."""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn_decomposition.fits import Fits
from sojourn_decomposition.stand_ins import service_phases, variability

MOST_NEIGHBOURS = 24
_LONGER = np.array([[1 / 30], [1 / 6], [1], [6], [30]])
_SHORT = np.array([[0.3], [2]])
_SURGES = np.array([[0.5], [1], [3]])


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
    felt = [fits.total / spectra.loads, spectra.felt - fits.total]
    loops = [(spectra.kernel * spectra.escaping).sum(axis=0), spectra.escaping[0]]
    logs = np.log([variability(spectra.felt, spectra.scvs, spectra.loads), spectra.relaxation * traffic.totals])
    return [*np.arcsinh(2 * total / plain), *negative[2::2], negative[5], *np.arcsinh(felt / plain), *loops, *logs]


def _bursts(fits: Fits) -> list[Vector]:
    """What the bursts of the sources and of services upstream add to the wait, and the shape of the main ones."""
    spectra, origins = fits.spectra, len(fits.spectra.bursts)
    whole = 2 * variability(fits.wanted, spectra.scvs, spectra.loads) * spectra.loads
    variants = np.concatenate([fits.variants, fits.bursty[None]]) / whole
    of_sources, of_services = variants[:, :origins].sum(axis=1), variants[:, origins:].sum(axis=1)
    weight = np.tanh(2 * (of_sources[0] + of_services[0]))
    height = np.square(fits.up / (1 / spectra.loads - 1))
    shape = [*(height / (height + _SURGES**2)), np.log(fits.memory * fits.traffic.totals), np.log(fits.down + 0.02)]
    ratios = (
        np.log((of_sources[1:] + 0.1) / (of_sources[0] + 0.1)),
        np.log((of_services[1:] + 0.1) / (of_services[0] + 0.1)),
    )
    shares = np.arcsinh([of_sources[0], of_services[0], np.square(variants[0]).sum(axis=0), fits.wanted / whole])
    return [*shares, *ratios[0], *ratios[1], np.log(whole), *(weight * np.array(shape))]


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
    signed = np.arcsinh(3 * np.array([own, np.maximum(own, 0), unusual, unusual * fits.is_bursty[rows]]))
    return np.stack([*signed, shares, sizes, shape, entering], axis=1)


def traits(fits: Fits, is_true: Vector) -> Traits:
    """`is_true` marks the desks whose feed is their true stream."""
    spectra, layout = fits.spectra, fits.layout
    is_replaced = np.array([service_phases(desk) is not None for desk in layout.desks]) & ~spectra.shares_server
    (near, shares, edges, inflows), stops = _edges(fits), _stops(fits)
    # Whether the bursty classes have long or short jobs, and even or varied ones.
    mixes = layout.members[:, : layout.served] @ (stops[:, [5, 6]] * (stops[:, 1] * stops[:, 4])[:, None])
    desks = np.array(
        [*_station(fits, is_replaced), *_arrivals(fits), *_bursts(fits), *_sources(fits), *inflows, *mixes.T]
    ).T
    doubt = abs(spectra.causes).sum(axis=1) + abs(spectra.felt - fits.total)
    gates = np.tanh(10 * (doubt * ~is_true + is_replaced * abs(fits.traffic.scvs - 1))) * ~spectra.is_delay
    return Traits(desks, near, shares, edges, stops, layout.desk_of, 1 - fits.traffic.shares, gates)
