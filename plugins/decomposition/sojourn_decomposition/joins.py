"""The time from a fork to its join."""

import math

from sojourn.model.routing import Stop
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.distributions import Variable
from sojourn.numerics.journeys import longest
from sojourn.numerics.shapes import DeferredTime, ShiftedTime, known_moments, time_like
from sojourn_decomposition.answers import Answer
from sojourn_decomposition.layout import Layout
from sojourn_decomposition.stand_ins import crowding

_IN_STEP = "the longest of a fork's tasks is fitted, allowing for the arrivals that they share"


def _correlation(layout: Layout, answer: Answer, stop: int) -> float:
    """The part of a task's variance that comes from arrivals, and so is shared with its siblings."""
    desk, index = answer.desk, stop - answer.desk.stops.start
    mean, scv, _ = layout.laws[stop].tolist()
    wait, load = float(answer.delay[index]), float(answer.rates @ answer.work) / desk.speed
    if not 0 < wait < math.inf or not 0 < load < 1:
        return 0.0
    of_service = crowding(load, desk.station.servers) * mean * scv / (2 * desk.speed * (1 - load))
    variance = wait**2 * (2 / load - 1)
    power = 2 - 0.8 * load  # gives the known mean of two M/M/1 branches to within 1% at any load
    return max(1 - of_service / wait, 0) ** power * variance / (variance + scv * mean**2)


def joined(layout: Layout, answers: dict[int, Answer], fork: Stop, times: list[Variable]) -> Variable:
    """Between the slowest branch alone and the longest of independent tasks, as for correlated normal times."""
    apart, slowest = longest(times, _IN_STEP), max(time.moment(1) for time in times)
    firsts = [layout.index[stop] for stop, _ in layout.model.routing.links[fork]]
    if len(times) == 1 or not 0 < slowest < math.inf:
        return apart
    shared = [_correlation(layout, answers[layout.desk_of[s]], s) if s < layout.served else 0.0 for s in firsts]
    pairs = (sum(map(math.sqrt, shared)) ** 2 - sum(shared)) / (len(shared) * (len(shared) - 1))
    mean = slowest + max(apart.moment(1) - slowest, 0) * math.sqrt(max(1 - pairs, 0))

    def build() -> Variable:
        floor, (first, *second) = apart.lower, known_moments(apart, 2)
        above = mean - floor
        variance = (second[0] - first**2) * (mean / first) if second else above**2
        return ShiftedTime(time_like([above, above**2 + variance], DOUBLE), floor)

    return DeferredTime(mean, build, DOUBLE, _IN_STEP)
