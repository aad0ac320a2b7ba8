"""`dec.spectral`: the flows' spectra, a small process for each desk, and a correction of its delay."""

from collections.abc import Callable

import numpy as np

from sojourn_decomposition.correction import corrections
from sojourn_decomposition.fits import Fits
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.stand_ins import Feed
from sojourn_decomposition.traits import Traits, traits

_FITTED_LOAD, _FITTED_SERVERS = 0.95, 8


def uncorrected(traffic: Traffic) -> tuple[list[Feed], Traits]:
    fits = Fits(traffic)
    found = [fits.feed(row)._replace(estimate=wait) for row, wait in enumerate(fits.waits.tolist())]
    return found, traits(fits, np.array([feed.is_true for feed in found]))


def feeds(traffic: Traffic) -> Callable[[int], Feed]:
    """The correction fades beyond what it was fitted to; in heavy traffic the spectra alone are right.

    It knows nothing of closed jobs, so their networks go without it.
    """
    layout, (found, known) = traffic.layout, uncorrected(traffic)
    servers = np.array([desk.station.servers for desk in layout.desks])
    fading = np.clip((1 - traffic.loads) / (1 - _FITTED_LOAD), 0, 1) * np.cbrt(np.minimum(_FITTED_SERVERS / servers, 1))
    factors, trust = corrections(known._replace(gates=known.gates * fading * (not len(layout.visits))))
    return lambda row: found[row]._replace(correction=factors[layout.desks[row].stops], trust=trust[row])
