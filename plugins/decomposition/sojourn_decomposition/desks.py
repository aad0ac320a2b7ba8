"""The serving stations that jobs come to, and how much of each a queue that is quick to solve can keep."""

import math

from sojourn.model import Law, Station
from sojourn.model.values import TABLE

_SERVICE_STATES = 24  # of the busy servers together, so that a station takes milliseconds
_TWO_PHASE_SERVERS = 47
_SMOOTHEST = 6  # stages in place of a constant service time


class Desk:
    """Its `classes` are at consecutive `stops`, and have these `services`.

    `speed` is the work that it does per time unit when crowded. If `is_plain`, its first stand-in is sure to be quick
    to solve. `phases` are those of the one law that replaces its service there; None if it keeps its laws.
    """

    def __init__(self, name: str, station: Station, classes: tuple[str, ...], first_stop: int) -> None:
        self.name, self.station, self.classes = name, station, classes
        self.stops = slice(first_stop, first_stop + len(classes))
        self.services = list(map(station.service_of, classes))
        self.sheds = any(map(station.sheds, classes))
        self.speed = math.inf if station.discipline == "delay" else float(station.servers)
        if station.speeds is not None:
            self.speed = float(station.speeds[-1])
        tells_classes_apart = len(classes) > 1 and (
            isinstance(station.capacity, TABLE) or isinstance(station.patience, TABLE) or bool(station.priorities)
        )
        can_pool = isinstance(self.services[0], Law) and not tells_classes_apart
        self.is_plain = can_pool and not (self.sheds or station.retrial) and station.speeds is None
        self.phases = self._phases() if can_pool else None

    def _phases(self) -> int | None:
        station, first = self.station, self.services[0]
        is_steady = station.speeds is None and station.patience is None and station.retrial is None
        if is_steady and station.servers == 1 and station.makes_wait:
            return None
        phases = 2 if station.makes_wait and station.servers <= _TWO_PHASE_SERVERS else 1
        while 1 < phases < _SMOOTHEST and math.comb(station.servers + phases, phases) <= _SERVICE_STATES:
            phases += 1
        return None if len(self.classes) == 1 and 0 < first.order <= phases and not first.is_rational else phases
