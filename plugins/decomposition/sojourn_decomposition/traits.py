"""What the correction knows of a network: ratios that no change of time unit or of order alters."""

from typing import Any, NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.linalg import largest, row_sums
from sojourn_decomposition.fits import Fits

MOST_NEIGHBOURS = 24
_LONGER = np.array([[1 / 30], [1 / 6], [1], [6], [30]])
_SHORT = np.array([[0.3], [2]])
_SQUARED_SURGES = np.array([[0.5], [1], [3]]) ** 2

Blocks = list[Any]
"""Matrices, or lists of rows, with a column for each desk."""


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


def _station(fits: Fits, is_replaced: Vector) -> Blocks:
    traffic, spectra, layout = fits.traffic, fits.spectra, fits.layout
    mixing = np.bincount(layout.desk_of, traffic.shares * np.square(spectra.sizes))
    logs = np.log([spectra.idle, spectra.servers, traffic.scvs + 1.0, traffic.scvs + 0.05, traffic.skews, mixing])
    return [[spectra.loads, 1.0 / spectra.servers], logs, [~layout.makes_wait, layout.is_delay, is_replaced]]


def _arrivals(fits: Fits, returned: Vector) -> Blocks:
    spectra, rates = fits.spectra, fits.traffic.totals
    plain, smooth = (spectra.scvs + 1.0) * spectra.patience, np.add.reduce(np.minimum(spectra.parts, 0.0), 2)
    times = np.concatenate([spectra.relaxation * _LONGER, _SHORT / rates])
    total, negative = spectra.smoothed(np.array([spectra.arriving * 2.0, smooth]), times)
    felt = np.arcsinh(np.array([fits.total / spectra.loads, returned]) / plain)
    loops = [spectra.feel(spectra.escaping), spectra.escaping[0]]
    logs = np.log([spectra.variation, spectra.relaxation * rates])
    return [np.arcsinh(total / plain), negative[2::2], negative[5:6], felt, loops, logs]


def _bursts(fits: Fits) -> Blocks:
    """What the bursts of the sources and of services upstream add to the wait, and the shape of the main ones."""
    spectra, origins = fits.spectra, len(fits.spectra.bursts)
    whole = fits.variation * spectra.loads * 2.0
    variants = np.concatenate([fits.variants, fits.bursty[None]])
    by_kind = np.array([np.add.reduce(variants[:, :origins], 1), np.add.reduce(variants[:, origins:], 1)]) / whole
    of_sources, of_services, logs = by_kind[0, 0], by_kind[1, 0], np.log(by_kind + 0.1)
    weight = np.tanh((of_sources + of_services) * 2.0)
    height = np.square(fits.up * spectra.loads / spectra.idle)
    shape = np.log([fits.memory * fits.traffic.totals, fits.down + 0.02, whole])
    shares = np.arcsinh([of_sources, of_services, np.add.reduce(np.square(variants[0] / whole)), fits.wanted / whole])
    ratios = (logs[:, 1:] - logs[:, :1]).reshape(-1, len(whole))
    return [shares, ratios, shape[2:], weight * height / (height + _SQUARED_SURGES), weight * shape[:2]]


def _sources(fits: Fits) -> Blocks:
    layout, spectra = fits.layout, fits.spectra
    stops = [origin.stop for origin in layout.origins]
    shares = (spectra.work * layout.entering).take(stops, 1).T / fits.traffic.totals
    smoothness = [max(-burst.size, 0.0) for burst in spectra.bursts]
    smooth = np.array([smoothness, [own**8 for own in smoothness]]).dot(np.square(shares))
    return [[np.add.reduce(shares)], smooth, [fits.is_direct]]


def _edges(fits: Fits) -> tuple[Matrix, Matrix, Matrix, Blocks]:
    traffic, spectra, served, count = fits.traffic, fits.spectra, fits.layout.served, len(fits.layout.desks)
    jobs = work = traffic.onward.T
    if fits.layout.has_classes:
        jobs, work = fits.layout.members[:, :served].dot(jobs), spectra.work[:, :served].dot(work)
    work = work / traffic.totals[:, None]
    most = min(max(int(largest(row_sums(np.sign(work)))), 1), MOST_NEIGHBOURS)
    near, own = (-work).argsort(axis=1)[:, :most], np.arange(count)[:, None]
    pairs = near + own * count
    shares, loads = work.take(pairs), np.where(fits.layout.is_delay, 0.1, spectra.loads)
    theirs, ours = loads.take(near), loads[:, None]
    peaks = shares * ours / theirs
    ratios = [peaks, peaks * (1.0 - theirs) / (1.0 - ours), spectra.pace.take(near) / spectra.pace[:, None]]
    noise = spectra.causes[:, -count:].take(pairs) * (2.0 / (spectra.scvs + 1.0))[:, None]
    chances, back = (jobs / spectra.outflows).take(pairs), work.T.take(pairs)
    edges = np.concatenate([[shares, chances, back, near == own, np.arcsinh(noise)], np.log(np.array(ratios) + 0.02)])
    peak = row_sums(peaks) + loads * (1.0 - row_sums(shares))
    inflows = [np.log(peak + 0.02), row_sums(np.square(shares))]
    return near, shares, (edges * (shares > 0)).transpose(1, 2, 0), [inflows]


def _stops(fits: Fits) -> tuple[Matrix, Blocks]:
    """The traits by stop; and by desk, whether the bursty classes have long or short jobs, and even or varied ones."""
    layout, spectra, shares, rows = fits.layout, fits.spectra, fits.traffic.shares, fits.layout.desk_of
    if not layout.has_classes:
        return np.zeros((layout.served, 8)), [np.zeros((2, layout.served))]
    scale = 2.0 * spectra.variation * spectra.loads / spectra.idle
    own = spectra.class_excess / (scale * spectra.patience)[rows]
    unusual = own - np.bincount(rows, shares * spectra.sizes * own)[rows]
    entering = layout.entering[: layout.served] / fits.traffic.rates[: layout.served]
    logs = np.log([spectra.sizes, (layout.laws[:, 1] + 1.0) / (fits.traffic.scvs[rows] + 1.0)])
    signed = np.arcsinh(3.0 * np.array([own, np.maximum(own, 0.0), unusual, unusual * fits.is_bursty[rows]]))
    mixes = (logs * (signed[1] * shares)).dot(layout.members[:, : layout.served].T)
    return np.concatenate([signed, [shares], logs, [entering]]).T, [mixes]


def traits(fits: Fits, is_true: Vector) -> Traits:
    """`is_true` marks the desks whose feed is their true stream."""
    spectra, layout, returned = fits.spectra, fits.layout, fits.spectra.felt - fits.total
    is_replaced = np.array([desk.phases is not None for desk in layout.desks]) & layout.makes_wait
    (near, shares, edges, inflows), (stops, mixes) = _edges(fits), _stops(fits)
    blocks = _station(fits, is_replaced) + _arrivals(fits, returned) + _bursts(fits) + _sources(fits) + inflows + mixes
    doubt = row_sums(abs(spectra.causes)) + abs(returned)
    gates = np.tanh((doubt * ~is_true + is_replaced * abs(fits.traffic.scvs - 1.0)) * 10.0) * ~layout.is_delay
    return Traits(
        np.concatenate(blocks).T, near, shares, edges, stops, layout.desk_of, 1.0 - fits.traffic.shares, gates
    )
