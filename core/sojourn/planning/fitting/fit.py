"""A whole queue from a trace, with the replays that show how far to trust it."""

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sojourn.errors import ModelError, SojournError, UnstableError
from sojourn.model import MMAP, Exponential, Law, Queue, Source, base, values
from sojourn.numerics.arith import Vector
from sojourn.planning.fitting.laws import fit_arrivals, fit_service
from sojourn.planning.fitting.replay import erlang_replay, sojourn_times_at
from sojourn.planning.traces.units import SECONDS, checked_unit
from sojourn.result.tables import figure, text_table
from sojourn.selector import solve

if TYPE_CHECKING:
    from sojourn.planning.traces.trace import Trace

_SHOWN_LOADS = np.array([0.3, 0.5, 0.8, 0.9])
_SHOWN_JOBS = 1_000_000
_P99 = np.array([0.99])


class Comparison(NamedTuple):
    """One statistic of the sojourn time: by the fit, by a replay of the trace, and by a replay of each half."""

    setting: str
    statistic: str
    fit: float | None
    replay: float
    first_half: float
    second_half: float


class Fit(NamedTuple):
    """`model` is None where no service time is known."""

    arrival: Source
    model: Queue | None
    comparisons: list[Comparison]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        header = ("sojourn time", "", "fit", "replay", "first half", "second half")
        rows = [(row.setting, row.statistic, *(figure(value, 3) for value in row[2:])) for row in self.comparisons]
        off = max(_apart(row.fit, row.replay) for row in self.comparisons if row.fit)
        halves = max(_apart(row.first_half, row.second_half) for row in self.comparisons)
        verdict = (
            f"The fit is within a factor of {off:.2f} of these replays. "
            f"The halves differ by up to a factor of {halves:.2f}:\na forecast from this trace is no surer than that."
        )
        return "\n\n".join(["\n".join(self.notes), text_table(header, rows), verdict])


def _apart(a: float, b: float) -> float:
    return max(a / b, b / a) if a and b else 1.0


def service_law(given: Any, in_seconds: bool) -> Law:
    """A law, or an exponential one from a mean such as 0.02 or "20ms"."""
    with_unit = re.fullmatch(r"(.*[\d.])\s*([^\W\d]+)", given.strip()) if isinstance(given, str) else None
    if with_unit:
        if not in_seconds:
            raise ModelError("has a unit, but the trace's own is not known; give that with --unit")
        return Exponential(
            mean=values.multiplied(values.positive(with_unit[1]), SECONDS[checked_unit(with_unit[2], "")])
        )
    return Exponential(mean=values.positive(given)) if isinstance(given, str | int | float) else base.law(given)


def fit_trace(trace: "Trace", *, service: Any = None, servers: int = 1, max_phases: int = 16) -> Fit:
    """Fits a trace from `read_trace`. `service`, a law or a mean, stands in for a column of service times."""
    law = (
        None
        if service is None
        else values.inside("service", lambda given: service_law(given, trace.in_seconds), service)
    )
    servers = values.inside("servers", values.count, servers)
    arrival = fit_arrivals(trace.gaps, max_phases=max_phases)
    per = "second" if trace.in_seconds else "time unit"
    notes = [
        *trace.notes,
        f"{len(trace.gaps) + 1:,} jobs at {float(arrival.rate):.6g} per {per}; fitted as {_described(arrival)}",
    ]
    comparisons = _at_one_exponential_server(arrival, trace.gaps)
    if law is None and trace.service is None:
        return Fit(arrival, None, comparisons, (*notes, "no service times: --service or --service-column gives them"))
    model = _queue(trace, arrival, law, servers)
    means = ", ".join(f"{_described(each)} with mean {float(each.mean):.6g}" for each in dict.fromkeys(model.services))
    notes.append(f"service: {means}; load {model.load():.3g} on {servers} server{'s' * (servers > 1)}")
    if len(model.class_names) > 1:
        notes.append(f"each job takes its class at random, in the trace's shares: {', '.join(model.class_names)}")
    if law is None and trace.service is not None:
        comparisons += _as_logged(model, trace.gaps, trace.service, notes)
    return Fit(arrival, model, comparisons, tuple(notes))


def _described(source: Source) -> str:
    phases = f" of {source.order} phases" if source.order > 1 else ""
    return f"{source.kind}{phases}" + (f" with batches up to {source.max_batch}" if source.max_batch > 1 else "")


def _queue(trace: "Trace", arrival: Source, law: Law | None, servers: int) -> Queue:
    names = [] if trace.classes is None else sorted(set(trace.classes))
    if trace.classes is None or len(names) < 2:
        return Queue(arrival, law or fit_service(trace.service), servers=servers)
    if not arrival.order:
        raise ModelError("classes need Markovian arrivals, and these gaps are constant; use --class-column ''")
    stream, members = arrival.stream(), {name: trace.classes == name for name in names}
    # A batch is of one class, so each class keeps its share of the jobs.
    marks = {name: [d * rows.mean() for d in stream.batches] for name, rows in members.items()}
    marked = MMAP(stream.d0, {name: mark if len(mark) > 1 else mark[0] for name, mark in marks.items()})
    if law or trace.service is None:
        return Queue(marked, law, servers=servers)
    laws = {name: values.inside(f"class {name!r}", fit_service, trace.service[rows]) for name, rows in members.items()}
    return Queue(marked, laws, servers=servers)


def _parts(gaps: Vector) -> list[slice]:
    return [slice(0, len(gaps)), slice(0, len(gaps) // 2), slice(len(gaps) // 2, len(gaps))]


def _rows(setting: str, model: Queue | None, replays: list[Any]) -> list[Comparison]:
    time = solve(model).sojourn_time if model else None
    fitted = (time.mean(), time.ppf(0.99)) if time else (None, None)
    return [
        Comparison(setting, name, fitted[k], *(float(r[k]) for r in replays)) for k, name in enumerate(("mean", "p99"))
    ]


def _at_one_exponential_server(arrival: Source, gaps: Vector) -> list[Comparison]:
    """Both halves meet the same server, as a forecast would."""
    means = _SHOWN_LOADS * gaps.mean()
    replays = [erlang_replay(gaps[part], means, _P99, _SHOWN_JOBS) for part in _parts(gaps)]
    rows = []
    for index, (load, mean) in enumerate(zip(_SHOWN_LOADS, means, strict=True)):
        model = Queue(arrival, Exponential(mean=mean))
        rows += _rows(f"one exponential server, load {load}", model, [replay[index] for replay in replays])
    return rows


def _as_logged(model: Queue, gaps: Vector, work: Vector, notes: list[str]) -> list[Comparison]:
    times = [sojourn_times_at(model.servers, gaps[part], work[part.start : part.stop + 1]) for part in _parts(gaps)]
    replays = [(each.mean(), np.quantile(each, 0.99)) for each in times]
    setting = "the logged service times"
    try:
        return _rows(setting, model, replays)
    except SojournError as error:
        cure = "; set --servers, or find them with `sojourn size`" if isinstance(error, UnstableError) else ""
        notes.append(f"as it stands the model has no answer: {str(error).splitlines()[0]}{cure}")
        return _rows(setting, None, replays)
