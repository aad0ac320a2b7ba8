"""The load test that comes before any method is asked.

It raises only where instability is certain. Where stability depends on more than loads (retrial policies,
losses upstream, a limited class of high priority), the method that solves the model tests the drift.
"""

import math
from collections.abc import Callable, Mapping

from sojourn.errors import NoMethodError, UnstableError
from sojourn.model.laws import Law
from sojourn.model.source import Source
from sojourn.model.station import Facility
from sojourn.numerics.arith import DOUBLE, Arith, Number, arithmetic

_CLOSE = 1e-6  # a load this near 1 is decided again, from the numbers as they were written


def work_per_job(service: Source, arith: Arith) -> Number:
    return service.moment(1, arith) if isinstance(service, Law) else 1 / service.job_rate(arith)


def top_speed(station: Facility, arith: Arith) -> Number:
    return arith.number(station.servers if station.speeds is None else station.speeds[-1])


def _piles_up(station: Facility, job_class: str) -> bool:
    if station.retrial:
        return not station.retrial.abandon_rate and station.retrial.balk < 1 and not _leaves_room(station, job_class)
    return station.capacity_of(job_class) is None and station.patience_of(job_class) is None


def _leaves_room(station: Facility, job_class: str) -> bool:
    return station.room > station.servers and station.patience_of(job_class) is not None


def check_station(
    station: Facility, work: Callable[[Arith], Mapping[str, Number]], what: str, *, steady_at_one: bool = False
) -> None:
    """Raises `UnstableError` if the classes that nothing bounds offer at least the work that the station can do."""

    def load_in(arith: Arith) -> Number:
        with arith.active():
            total = sum(amount for name, amount in work(arith).items() if _piles_up(station, name))
            staying = 1 - arith.number(station.retrial.balk) if station.retrial else 1
            return total * staying / top_speed(station, arith)

    offered = work(DOUBLE).values()
    if math.inf in offered:
        raise UnstableError(
            f"{what} is unstable: a service law has an infinite mean, so the load is infinite", math.inf
        )
    if station.speeds is None and (station.discipline == "delay" or sum(offered) < (1 - _CLOSE) * station.servers):
        return
    load = load_in(DOUBLE)
    if abs(load - 1) < _CLOSE:
        load = _closely(load_in)
    if load < 1 or (load == 1 and steady_at_one):
        return
    load = float(load)
    remedies = (
        [f"cut the arrival rate or the service times by more than {100 * (1 - 1 / load):.3g}%"] if load > 1 else []
    )
    remedies = remedies or ["lower the arrival rate or the service times"]
    if station.speeds is None:
        remedies.append(f"use at least {math.floor(load * station.servers * (1 + 1e-12)) + 1} servers")
    remedies.append("or let jobs in orbit abandon" if station.retrial else "or set a capacity or a patience")
    raise UnstableError(f"{what} is unstable: its load is {load:.10g} and must be below 1; {', '.join(remedies)}", load)


def _closely(load_in: Callable[[Arith], Number]) -> Number:
    """The load in rationals if it is one, else at 60 digits, else (for scipy's laws) in double."""
    for name, noise in (("exact", 0), ("real:60", 1e-60), ("double", 1e-14)):
        arith = arithmetic(name)
        try:
            load = load_in(arith)
        except NoMethodError:
            continue  # a law has no mean in this arithmetic
        with arith.active():
            return 1 if abs(load - 1) <= noise else load
    raise AssertionError("every law has a mean in double precision")
