"""`dec.spectral`: the flows' spectra, a small process for each desk, and a correction of its delay."""

from collections.abc import Callable

import numpy as np

from sojourn.model.general_laws import General
from sojourn.numerics.arith import Vector
from sojourn_decomposition.correction import corrections
from sojourn_decomposition.fits import Fits
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.stand_ins import Feed
from sojourn_decomposition.traits import Traits, traits

_FITTED_LOAD, _FITTED_SERVERS = 0.95, 8
_BOUNDED_SCV = 0.34  # above a uniform law's, so that only smooth desks are examined


def uncorrected(traffic: Traffic) -> tuple[list[Feed], Traits, Vector]:
    """By desk, the feeds, the traits and the mean delays by a closed formula."""
    fits = Fits(traffic)
    found = list(map(fits.feed, range(len(traffic.totals))))
    return found, traits(fits, np.array([feed.is_true for feed in found])), fits.waits


def never_waiting(traffic: Traffic) -> Vector:
    """The desks with one input whose gaps are never shorter than their service, as behind a slower constant server."""
    layout, calm = traffic.layout, np.zeros(len(traffic.totals), dtype=bool)
    bounded = {}
    for row, desk in enumerate(layout.desks) if not layout.forks else ():
        if traffic.laws[row].scv < _BOUNDED_SCV and desk.is_plain:
            times = [law.variable() for law in desk.services if isinstance(law, General)]
            if len(times) == len(desk.services):
                bounded[row] = min(time.lower for time in times), max(time.upper for time in times)
    if not bounded:
        return calm
    origins = [origin.stop for origin in layout.origins]
    inputs = np.hstack([layout.members[:, : layout.served] @ traffic.onward.T, layout.members[:, origins]]) > 0
    is_routed = any(stop >= layout.served for stop in origins)
    least = [o.arrival.variable().lower if isinstance(o.arrival, General) else 0 for o in layout.origins]
    gaps = np.append(np.zeros(len(calm)), least)
    for _ in bounded:
        before = gaps.copy()
        for row, (shortest, longest) in bounded.items():
            station = layout.desks[row].station
            arriving = gaps[inputs[row]][0] if inputs[row].sum() == 1 and not is_routed else 0
            calm[row] = longest <= station.servers * arriving
            is_serial = station.servers == 1 and station.discipline == "fcfs"
            gaps[row] = max(shortest * is_serial, arriving * (shortest == longest and (is_serial or calm[row])))
        if (gaps == before).all():
            break
    return calm


def feeds(traffic: Traffic) -> Callable[[int], Feed]:
    """The correction fades beyond what it was fitted to; in heavy traffic the spectra alone are right.

    It knows nothing of closed jobs, so their networks go without it.
    """
    layout, (found, known, estimates) = traffic.layout, uncorrected(traffic)
    fading = [
        min(max((1 - load) / (1 - _FITTED_LOAD), 0), 1) * min(_FITTED_SERVERS / desk.station.servers, 1) ** (1 / 3)
        for desk, load in zip(layout.desks, traffic.loads.tolist(), strict=True)
    ]
    factors, trust = corrections(known._replace(gates=known.gates * fading * (not len(layout.visits))))
    factors[never_waiting(traffic)[layout.desk_of]] = 0
    return lambda row: found[row]._replace(
        correction=factors[layout.desks[row].stops], estimate=estimates.item(row), trust=trust.item(row)
    )
