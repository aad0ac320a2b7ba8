"""An open slotted network, station by station. Each station is solved through the selector."""

from functools import reduce
from typing import Any

import numpy as np

from sojourn import selector
from sojourn.errors import AccuracyError, NoMethodError, UnstableError
from sojourn.hooks import Options
from sojourn.model import DMAP, Network, Queue, Station
from sojourn.numerics.arith import DOUBLE, Arith, Number, Vector
from sojourn.numerics.distributions import Count, Unavailable
from sojourn.numerics.shapes import DeferredCount, count_like
from sojourn.result import Distribution, Result, Solution
from sojourn.result.network import NetworkMetrics
from sojourn.result.solution import Readings
from sojourn_slotted import layout
from sojourn_slotted.flows import Flow, departures

_FLOW_ORDER = 40  # of the flow that a station is solved with
_MEMORY_ORDER = 8  # of the flow from which its departures are worked out
_STATION_ORDER = 320  # the most that either may be, times the service phases
_MAX_SWEEPS = 200
_SETTLED_JOBS, _SETTLED_RATE = 1e-2, 1e-4  # well inside the modelling error
_STATION_TOL = 1e-4


def decompose(model: Network, options: Options) -> Solution:
    arith, known = options.arith, layout.exact_arrivals(model)
    if known:
        queues = {name: _queue(model, model.queues[name], arrival) for name, arrival in known.items()}
        loops, sweeps, tol = dict.fromkeys(queues, 0.0), 0, options.tol
    else:
        flows = _Flows(model)
        sweeps, tol = flows.settle(), _STATION_TOL
        queues, loops = {name: flows.queue(name, _FLOW_ORDER) for name in flows.senders}, flows.loops
    results = {name: _solved(name, queue, arith, tol) for name, queue in queues.items()}
    metrics = NetworkMetrics(model, arith, lambda name, _: _readings(results[name], loops[name], arith))
    if known:
        error = sum(result.error for result in results.values())
    else:
        error = layout.expected_error(model, {name: result.utilization for name, result in results.items()})
    return Solution(
        metrics, error, {"arrivals": {name: queue.arrival for name, queue in queues.items()}, "sweeps": sweeps}
    )


def _queue(model: Network, station: Station, arrival: Any, loop: float = 0) -> Queue:
    """One station alone. With `loop`, a job that would come straight back is served again instead."""
    service = layout.written_service(model, station)
    if loop:
        stream = station.service_of(layout.job_class(model), "slotted").stream()
        service = DMAP(stream.d0 + loop * stream.d1, (1 - loop) * stream.d1)
    return Queue(arrival, service, capacity=station.capacity, idle_service=station.idle_service, time="slotted")


def _checked(name: str, queue: Queue) -> Queue:
    try:
        queue.check_stable()
    except UnstableError as error:
        raise UnstableError(str(error).replace("the queue", f"station {name!r}"), error.load) from None
    return queue


def _solved(name: str, queue: Queue, arith: Arith, tol: float) -> Result:
    return selector.solve(_checked(name, queue), arith=arith.name, tol=tol)


class _Flows:
    """The departures of every station, improved sweep by sweep."""

    def __init__(self, model: Network) -> None:
        self.model, self.job_class = model, layout.job_class(model)
        self.senders = {name: {k: float(p) for k, p in sent.items()} for name, sent in layout.sources(model).items()}
        self.loops = {
            name: sent.pop(name, 0.0) if self._can_unroll(name) else 0.0 for name, sent in self.senders.items()
        }
        self.order, self.has_cycle = layout.upstream_first(self.senders)
        # Where jobs can be lost the rates start from below, so that no station seems overloaded on the way.
        is_lossy = any(model.queues[name].capacity for name in self.senders)
        offered = {name: rate * (1 - self.loops[name]) for (name, _), rate in model.offered_rates().items()}
        self.out = {} if is_lossy else {name: Flow.steady(rate) for name, rate in offered.items()}

    def _service(self, name: str) -> Any:
        return self.model.queues[name].service_of(self.job_class, "slotted")

    def _can_unroll(self, name: str) -> bool:
        return self.model.queues[name].capacity is None and self._service(name).max_batch == 1

    def queue(self, name: str, order: int) -> Queue:
        order = max(min(order, _STATION_ORDER // self._service(name).order), 2)
        parts = [
            self.out[sender].thinned(min(share / (1 - self.loops[sender]), 1))
            for sender, share in self.senders[name].items()
            if sender in self.out
        ]
        if name == self.order[0]:
            parts.append(Flow.of(self.model.arrival_of(self.job_class)))
        flow = reduce(lambda one, other: one.compressed(_FLOW_ORDER // 2).beside(other.compressed(12)), parts)
        arrival = flow.compressed(order).process()
        if name == self.order[0] and not self.senders[name] and order > _MEMORY_ORDER:
            arrival = self.model.arrival_of(self.job_class)  # type: ignore[assignment]
        return _checked(name, _queue(self.model, self.model.queues[name], arrival, self.loops[name]))

    def settle(self) -> int:
        """Sweeps until the flows repeat, and gives their number. Without cycles, one is enough."""
        sending = [name for name in self.order if any(name in senders for senders in self.senders.values())]
        previous = np.zeros((len(sending), 2))
        for sweep in range(1, _MAX_SWEEPS):
            found = np.array([self._update(name) for name in sending])
            if not self.has_cycle or (abs(found - previous) <= found * [_SETTLED_JOBS, _SETTLED_RATE]).all():
                return sweep
            previous = found
        raise AccuracyError(f"the flows between the stations did not settle in {_MAX_SWEEPS} sweeps; simulate it")

    def _update(self, name: str) -> tuple[float, float]:
        queue = self.queue(name, _MEMORY_ORDER)
        groups = min(max(_STATION_ORDER // (queue.arrival_order * self._service(name).order), 3), 16)
        flow, jobs = departures(queue, groups)
        self.out[name] = flow.compressed(_FLOW_ORDER)
        return jobs, flow.rate


class _Borrowed(Count):
    """A distribution of a station's own result, back in the working arithmetic."""

    def __init__(self, distribution: Distribution, arith: Arith, lower: int = 0) -> None:
        self._distribution, self.arith, self.lower = distribution, arith, lower

    def _read(self, name: str, argument: Any) -> Any:
        try:
            return self.arith.array(getattr(self._distribution, name)(argument))[()]
        except NoMethodError as error:
            raise Unavailable(str(error)) from None

    def moment(self, order: int) -> Number:
        return self._read("moment", order)

    def pmf(self, n: Vector) -> Vector:
        return self._read("pmf", n)

    def sf(self, x: Vector) -> Vector:
        return self._read("sf", x)

    def cdf(self, x: Vector) -> Vector:
        return self._read("cdf", x)

    def quantile(self, below: Vector, above: Vector) -> Vector:
        low, high = (self._read(name, np.minimum(q, 0.5).astype(float)) for name, q in (("ppf", below), ("isf", above)))
        return np.where(below < above, low, high).astype(np.int64)


def _per_visit(whole: Count, share: float) -> Count:
    """The time of one visit, from that of all the visits in a row."""
    mean = whole.moment(1) * share
    return DeferredCount(
        mean,
        lambda: count_like(mean, whole.variance() * share**2, DOUBLE, first=whole.lower),
        DOUBLE,
        "the time of one of several visits in a row is fitted to two moments",
    )


def _readings(result: Result, loop: float, arith: Arith) -> Readings:
    def time(name: str) -> Count:
        whole = _Borrowed(getattr(result, name), arith, int(name == "sojourn_time"))
        return _per_visit(whole, 1 - loop) if loop else whole

    readings: Readings = {name: _Borrowed(getattr(result, name), arith) for name in ("jobs", "queued")}
    readings |= {name: lambda name=name: time(name) for name in ("waiting_time", "sojourn_time")}
    numbers = ("utilization", "loss_probability", "wait_probability")
    readings |= {name: lambda name=name: arith.number(getattr(result, name)) for name in numbers}
    return readings | {"throughput": lambda: arith.number(result.throughput) / arith.number(1 - loop)}
