"""The headline numbers of a result, as data and as tables. The command line, the report and notebooks share them."""

import warnings
from collections.abc import Iterator
from html import escape
from typing import Any, NamedTuple

from sojourn.errors import AccuracyError, ApproximationWarning, NoMethodError
from sojourn.model import Feature, Network
from sojourn.numerics.lazy import lazy
from sojourn.result.solution import COUNTS, NUMBERS, TIMES
from sojourn.result.tables import figure, html_table, text_table

QUANTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
_STATION_COLUMNS = (
    ("jobs", "mean"), ("sojourn_time", "mean"), ("sojourn_time", "p50"), ("sojourn_time", "p95"),
    ("sojourn_time", "p99"), ("utilization", ""), ("throughput", ""), ("loss_probability", ""),
)  # fmt: skip
_STAND_IN_SECONDS = 1.0  # a table leaves out the quantiles that only a slower method has
_FOLLOWING = 5  # following a job costs about so many solves
_AT_A_TIME = (*COUNTS, "throughput", "utilization")


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def accuracy(result: Any) -> str:
    if result.exact:
        return f"exact, numerical error {result.error:.0e}" if result.error else "exact"
    return f"not exact, error about {100 * result.error:.2g}%"


class Summary:
    """Reads only what is shown. A value that no method gives is None, and `gaps` says why."""

    def __init__(self, result: Any, within: Any = None) -> None:
        self.result, self.model, self.within = result, result.model, within
        self.gaps: dict[str, None] = {}
        self.approximations: dict[str, None] = {}

    @lazy
    def _stand_in_seconds(self) -> float:
        """In a network a stand-in follows a job anew for each row, so the rows share the time."""
        if not self.model.station_names:
            return _STAND_IN_SECONDS
        rows = sum(1 + len(self.classes(station)) for station in (None, *self._stations()))
        return _STAND_IN_SECONDS / (_FOLLOWING * rows)

    def _read(self, read: Any) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ApproximationWarning)  # the summary marks such values itself
            try:
                return read()
            except (NoMethodError, AccuracyError) as error:
                self.gaps[str(error).splitlines()[0]] = None
                return None

    def metric(self, metrics: Any, name: str, *, shape: bool = True) -> Any:
        if name in NUMBERS:
            return self._read(lambda: getattr(metrics, name))
        distribution = getattr(metrics, name)
        mean = self._read(distribution.mean)
        found, why = None, ""
        if shape and mean is not None:
            with self.result._attempts.within(self._stand_in_seconds):
                found = self._read(lambda: distribution.ppf(list(QUANTILES.values())).tolist())
                why = self._read(lambda: distribution.approximation) if found and self.result.exact else ""
        if why:
            self.approximations[f"{name}: {why}"] = None
        quantiles = dict(zip(QUANTILES, found or [None] * len(QUANTILES), strict=True))
        return {"mean": mean, **quantiles, "exact": self.result.exact and not why}

    def _names(self) -> list[str]:
        if self.result.times is not None:
            return list(_AT_A_TIME)
        if self.model.kind == "chain":
            return ["jobs"]
        abandons = not self.model.features.isdisjoint({Feature.PATIENCE, Feature.RETRIAL})
        return [name for name in (*TIMES[::-1], *COUNTS, *NUMBERS) if abandons or name != "served_waiting_time"]

    def classes(self, station: str | None) -> tuple[str, ...]:
        model = self.model
        if isinstance(model, Network):
            names = model.routing.visitors[station] if station else tuple(model.routing.entries)
        else:
            names = model.class_names
        return names if len(names) > 1 else ()

    def _stations(self) -> list[str]:
        return [name for name in self.model.station_names if self.model.routing.visitors[name]]

    def _place(self, metrics: Any) -> dict[str, Any]:
        # Whether a job waits anywhere on its way through a network is known to few methods.
        names = [name for name in self._names() if name != "wait_probability" or not self._is_end_to_end(metrics)]
        found = {name: self.metric(metrics, name) for name in names}
        if self.within is not None and self.result.times is None:
            found["service_level"] = self._read(lambda: metrics.service_level(self.within))
        return found

    def _is_end_to_end(self, metrics: Any) -> bool:
        return len(self.model.station_names) > 1 and metrics._place.station is None

    def _tree(self, snapshot: Any, station: str | None = None) -> dict[str, Any]:
        tree = self._place(snapshot.of(station))
        if classes := self.classes(station):
            tree["classes"] = {name: self._place(snapshot.of(station, name)) for name in classes}
        if station is None and self.model.station_names:
            tree["stations"] = {name: self._tree(snapshot, name) for name in self._stations()}
        return tree

    def data(self) -> dict[str, Any]:
        result = self.result
        if result.times is None:
            body = self._tree(result)
        else:
            body = {"times": [{"time": time, **self._tree(result.at(time))} for time in result.times]}
        return {"method": result.method, "exact": result.exact, "error": result.error, **body, "notes": self.notes()}

    def records(self) -> Iterator[dict[str, Any]]:
        """A flat row for each time, station and class."""
        for time in self.result.times or [None]:
            snapshot = self.result if time is None else self.result.at(time)
            for station in (None, *self._stations()):
                for job_class in (None, *self.classes(station)):
                    row: dict[str, Any] = {} if time is None else {"time": float(time)}
                    row |= {"station": station, "job_class": job_class}
                    for name, value in self._place(snapshot.of(station, job_class)).items():
                        row |= (
                            {f"{name}.{key}": v for key, v in value.items()}
                            if isinstance(value, dict)
                            else {name: value}
                        )
                    yield row

    def notes(self) -> list[str]:
        marked = [f"~ approximate shape, exact mean. {why}" for why in self.approximations]
        return [*self.result.notes, *marked, *(f"- {why}" for why in self.gaps)]

    def _cell(self, value: Any, statistic: str = "") -> str:
        if not statistic:
            return figure(value)
        is_marked = self.result.exact and not value["exact"] and statistic != "mean"
        return "~" * is_marked + figure(value[statistic])

    def _one_place(self, title: str, metrics: Any) -> Table:
        found, statistics = self._place(metrics), ["mean", *QUANTILES]
        spread = [
            [name, *(self._cell(value, s) for s in statistics)]
            for name, value in found.items()
            if isinstance(value, dict)
        ]
        numbers = [[name, figure(value), "", "", ""] for name, value in found.items() if not isinstance(value, dict)]
        return Table(title, ["", *statistics], spread + numbers)

    def _by_station(self) -> Table:
        rows = []
        for station in self._stations():
            for job_class in (None, *self.classes(station)):
                metrics = self.result.of(station, job_class)
                found = {name: self.metric(metrics, name, shape=name != "jobs") for name in dict(_STATION_COLUMNS)}
                label = f"{station} / {job_class}" if job_class else station
                rows.append([label, *(self._cell(found[name], statistic) for name, statistic in _STATION_COLUMNS)])
        header = ["station", "jobs", "sojourn mean", "p50", "p95", "p99", "utilization", "throughput", "loss"]
        return Table("by station, for each visit", header, rows)

    def _by_time(self) -> Table:
        columns = [
            *(("jobs", s) for s in ("mean", *QUANTILES)),
            ("queued", "mean"),
            ("utilization", ""),
            ("throughput", ""),
        ]
        rows = []
        for time in self.result.times:
            found = {name: self.metric(self.result.at(time), name, shape=name == "jobs") for name in _AT_A_TIME}
            rows.append([f"{float(time):g}", *(self._cell(found[name], statistic) for name, statistic in columns)])
        return Table("", ["time", "jobs mean", *QUANTILES, "queued mean", "utilization", "throughput"], rows)

    def tables(self) -> list[Table]:
        if self.result.times is not None:
            return [self._by_time()]
        classes, is_network = self.classes(None), bool(self.model.station_names)
        scope = ", end to end" if is_network else ""
        tables = [self._one_place(f"all jobs{scope}" if classes or is_network else "", self.result)]
        tables += [self._one_place(f"class {name}{scope}", self.result.of(job_class=name)) for name in classes]
        return [*tables, self._by_station()] if is_network else tables

    def headline(self) -> str:
        return f"method {self.result.method}: {accuracy(self.result)}"

    def text(self) -> str:
        tables = [f"{table.title}\n{text_table(table.header, table.rows)}".lstrip("\n") for table in self.tables()]
        return "\n\n".join(filter(None, [self.headline(), *tables, "\n".join(self.notes())]))

    def html(self) -> str:
        tables = "".join(f'<div class="table">{html_table(t.header, t.rows, t.title)}</div>' for t in self.tables())
        return f"<p>{escape(self.headline())}</p>{tables}" + "".join(
            f'<p class="note">{escape(note)}</p>' for note in self.notes()
        )
