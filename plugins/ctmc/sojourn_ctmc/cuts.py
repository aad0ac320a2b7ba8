"""Where to cut the counts that nothing bounds: estimates, which a solve checks against the jobs that it drops."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sojourn.hooks import Options
from sojourn.model import Network, Queue, Source
from sojourn.model.stability import top_speed, work_per_job
from sojourn.model.station import Facility
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn_ctmc.layout import Group, Kind, Layout, has_orbit

_EXPONENTS = np.geomspace(1e-5, 4, 24)
_GROWTHS = np.expm1(_EXPONENTS)
_MOST_PHASES = 40  # whose eigenvalues an estimate may take


class Tail(NamedTuple):
    """A count stays below `bulk` + `spread` √d + `slope` d but for a probability exp(-d).

    `is_certain` is false if the loads alone do not show that it is stable.
    """

    bulk: float
    spread: float
    slope: float
    is_certain: bool = True

    def limit(self, missing: float) -> int:
        depth = -math.log(missing)
        return math.ceil(min(self.bulk + self.spread * math.sqrt(depth) + self.slope * depth, 1e15))


def tails(model: Queue | Network, layout: Layout, *, closely: bool) -> dict[Group, Tail]:
    """`closely` takes eigenvalues for the decay rates; otherwise they are guessed from the loads."""
    found: dict[Group, Tail] = {}
    rates: Mapping[str, float] = {}
    for name, (_, kinds) in layout.sites.items():
        for group in dict.fromkeys(layout.group(name, kind) for kind in kinds):
            if group:
                rates = rates or _origin_rates(model)
                found[group] = _tail(model, layout, group, rates, closely)
    return found


def missing_for(options: Options) -> float:
    return max(options.tol, 1e-250) / 1e4


def until(model: Queue | Network, layout: Layout, options: Options, *, closely: bool) -> dict[Group, int]:
    """The cuts of a transient solve: no count outgrows its steady state, or the jobs that have arrived."""
    found, missing = tails(model, layout, closely=closely), missing_for(options)
    if not found:
        return {}
    arrived = sum(_origin_rates(model).values()) * float(max(options.times or [0]))
    burst = max(source.max_batch * min(source.order, 2) for source, _ in layout.feeds)
    most = Tail(arrived + burst, math.sqrt(2 * arrived * burst), burst / 2).limit(missing)
    steady = {group: tail.limit(missing / (1 + arrived)) for group, tail in found.items() if tail.is_certain}
    return {group: options.initial_jobs + min(most, steady.get(group, most)) for group in found}


def named(limits: Mapping[Group, int]) -> dict[str, int]:
    return {", ".join(filter(None, group)): limit for group, limit in limits.items()}


def _origin_rates(model: Queue | Network) -> Mapping[str, float]:
    if isinstance(model, Queue):
        return dict(zip(model.class_names, model.arrival_rates(), strict=True))
    return {name: model.arrival_of(name).rate for name in model.open_classes}


def _ahead(facility: Facility, kinds: Sequence[Kind], job_class: str | None) -> Sequence[Kind]:
    if job_class is None or facility.priorities is None:
        return kinds
    return [kind for kind in kinds if facility.priorities.index(kind[1]) <= facility.priorities.index(job_class)]


def _tail(model: Queue | Network, layout: Layout, group: Group, rates: Mapping[str, float], closely: bool) -> Tail:
    name, (facility, kinds) = group[0], layout.sites[group[0]]
    ahead = _ahead(facility, kinds, group[1])
    visits = {
        kind: model.visits(DOUBLE)[kind[0]][name, kind[1]] if isinstance(model, Network) else 1.0
        for kind in ahead
        if kind[0] in rates
    }
    flows = {kind: count * rates[kind[0]] for kind, count in visits.items()}
    own = [kind for kind in flows if layout.group(name, kind) == group]
    works = {kind: work_per_job(facility.service_of(kind[1]), DOUBLE) for kind in flows}
    retrial = facility.retrial if has_orbit(facility) else None
    speed = top_speed(facility, DOUBLE) / (max(1 - float(retrial.balk), 1e-9) if retrial else 1)
    load, rate = sum(flows[kind] * works[kind] for kind in flows) / speed, sum(flows[kind] for kind in own)
    burst = max(source.max_batch * min(source.order, 2) for source, _ in layout.feeds)
    if facility.discipline == "delay" and facility.speeds is None and not retrial:
        return Tail(load + burst, math.sqrt(2 * load * burst), burst / 3)
    start = (0 if retrial else max(facility.servers, len(() if facility.speeds is None else facility.speeds))) + burst
    candidates = []
    if stay := _longest_stay(facility, own):
        backlog = max(1 - 1 / load, 0) if group[1] is None and not retrial else min(load, 1)
        candidates.append(Tail(start + rate * stay * backlog, math.sqrt(2 * rate * stay * burst), burst / 3))
    if load < 1:
        decay = _decay(layout, facility, visits, flows, speed) if closely else 0
        decay = decay or -math.log(load) / (burst * min(max(facility.service_of(c).order for _, c in ahead), 2))
        if facility.priorities:  # a class piles up during the longest service that can hold it back
            holding = ahead if facility.discipline == "preemptive" else kinds
            longest = max(work_per_job(facility.service_of(job_class), DOUBLE) for _, job_class in holding)
            decay = min(decay, math.log1p(speed / (rate * longest)))
        # Closed jobs and slow retrials make the count negative binomial, with this shape.
        closed = sum(layout.populations.get(origin, 0) for origin in {origin for origin, _ in ahead})
        shape = closed + (rate / float(retrial.rate) if retrial else 0)
        is_certain = not (closed and facility.priorities) and (
            not retrial or (retrial.policy, retrial.threshold) == ("linear", None)
        )
        candidates.append(
            Tail(start + shape * load / (1 - load), math.sqrt(2 * shape * load) / decay, 1 / decay, is_certain)
        )
    return min(candidates, key=lambda tail: (not tail.is_certain, tail.limit(1e-12)), default=Tail(start, 0, 3, False))


def _longest_stay(facility: Facility, kinds: Sequence[Kind]) -> float:
    """The longest mean time until a job gives up; 0 if some never do."""
    if facility.retrial:
        return 1 / float(facility.retrial.abandon_rate) if facility.retrial.abandon_rate else 0
    laws = [facility.patience_of(job_class) for _, job_class in kinds]
    return max(law.mean for law in laws if law) if all(laws) else 0


def _growth(d0: Matrix, marked: Sequence[tuple[Matrix, Vector]]) -> Vector:
    """By exponent, the rate at which a count's generating function grows: the marked moves carry these weights."""
    stack = d0
    for matrix, weights in marked:
        stack = stack + matrix * weights[:, None, None]
    if len(d0) == 2:
        first, second = stack[:, 0, 0], stack[:, 1, 1]
        return (first + second) * 0.5 + np.sqrt(np.square(first - second) * 0.25 + stack[:, 0, 1] * stack[:, 1, 0])
    return stack[:, 0, 0] if len(d0) == 1 else np.linalg.eigvals(stack).real.max(axis=1)


def _service_matrices(services: Sequence[Source], shares: Vector) -> tuple[Matrix, Sequence[Matrix]]:
    """Of one law or process; or of a mixture, which leaves out the correlation of any process in it."""
    if all(service == services[0] for service in services[1:]):
        return services[0].stream().d0, services[0].stream().batches
    streams = [service.stream() for service in services]
    ends = np.cumsum([stream.order for stream in streams])
    d0 = np.zeros((ends[-1], ends[-1]))
    for stream, end in zip(streams, ends, strict=True):
        d0[end - stream.order : end, end - stream.order : end] = stream.d0
    initial = np.concatenate([share * (s.phase @ s.d1) / s.rate for share, s in zip(shares, streams, strict=True)])
    return d0, [np.concatenate([stream.d1.sum(axis=1) for stream in streams])[:, None] * initial]


def _decay(
    layout: Layout, facility: Facility, visits: Mapping[Kind, float], flows: Mapping[Kind, float], speed: float
) -> float:
    """Cramér's root: the exponent at which arrivals and services grow alike. 0 if there are too many phases."""
    services = [facility.service_of(job_class) for _, job_class in flows]
    if max(sum(service.order for service in services), *(source.order for source, _ in layout.feeds)) > _MOST_PHASES:
        return 0
    d0, batches = _service_matrices(services, np.array(list(flows.values())) / sum(flows.values()))
    total = speed * _growth(d0, [(d, np.exp(-size * _EXPONENTS)) for size, d in enumerate(batches, 1)])
    for source, origins in layout.feeds:
        counts = [sum(count for kind, count in visits.items() if kind[0] == origin) for origin in origins]
        marks = zip(source.stream().marks, counts, strict=True)
        with np.errstate(over="ignore"):
            marked = [
                (d, np.minimum((n * _GROWTHS + 1.0) ** k, 1e30)) for sizes, n in marks for k, d in enumerate(sizes, 1)
            ]
        total = total + _growth(source.stream().d0, marked)
    return float(np.interp(0, np.maximum.accumulate(total / _EXPONENTS), _EXPONENTS))
