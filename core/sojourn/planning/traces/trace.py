"""Decides which columns of a table are the arrivals, the service times and the classes, and in which unit."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sojourn.errors import ModelError, unknown
from sojourn.model import values
from sojourn.numerics.arith import Vector
from sojourn.planning.traces import cells
from sojourn.planning.traces.table import Table, read_table
from sojourn.planning.traces.units import SECONDS, checked_unit, unit_in, unit_named, words

_GAP = {"gap", "gaps", "interarrival", "interarrivals", "inter", "iat", "delta", "interval"}
_SERVICE = {"service", "duration", "processing", "handle", "handling", "runtime", "aht", "execution"}
_ARRIVAL = {"arrival", "arrivals", "arrived", "received", "submit", "submitted", "created", "enqueued"}
_STAMP = _ARRIVAL | {"timestamp", "timestamps", "ts", "datetime", "epoch", "start", "started"}
_NOT_ARRIVAL = {
    "end",
    "ended",
    "finish",
    "finished",
    "completed",
    "departure",
    "response",
    "wait",
    "waiting",
    "latency",
    "elapsed",
}
_YEARS = 3e8, 4e9  # seconds since 1970, from 1979 to 2096


class Trace(NamedTuple):
    """Jobs in order of arrival. Times are in seconds if `in_seconds`, and else in the file's own unit.

    `gaps` has one entry fewer than `service` and `classes`. `notes` say how the file was read.
    """

    gaps: Vector
    service: Vector | None
    classes: Vector | None
    in_seconds: bool
    notes: tuple[str, ...]


class Layout(NamedTuple):
    """What a file cannot say for itself. A column is given by its name or its number, from 1."""

    time_column: str | None = None
    gap_column: str | None = None
    service_column: str | None = None
    class_column: str | None = None
    unit: str | None = None
    service_unit: str | None = None
    date_format: str | None = None
    time_zone: str | None = None
    decimal: str | None = None
    separator: str | None = None
    ties: str = "keep"


def read_trace(path: str | os.PathLike[str], **layout: Any) -> Trace:
    """Reads timestamps or gaps from CSV, Parquet or plain text. The keywords are the options of `sojourn fit`.

    `service_column=""` and `class_column=""` leave such a column out.
    """
    for key in layout.keys() - set(Layout._fields):
        raise unknown("keyword", key, Layout._fields)
    given = Layout(**{key: str(value) for key, value in layout.items() if value is not None})
    values.inside("--ties", lambda value: values.choice(value, "keep", "spread"), given.ties)
    values.inside("--decimal", lambda value: values.choice(value, ".", ","), given.decimal or ".")
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(given.separator or "", given.separator)
    if separator is not None and (len(separator) != 1 or separator in '\r\n"'):
        raise ModelError("must be one character, or tab or space", "--separator")
    if given.time_column and given.gap_column:
        raise ModelError("give --time-column or --gap-column, not both")
    return _Reader(read_table(Path(path), separator), given).trace()


class _Reader:
    def __init__(self, table: Table, layout: Layout) -> None:
        self.table, self.layout, self.notes = table, layout, list(table.notes)
        self.columns = [table.cells.iloc[:, index] for index in range(table.cells.shape[1])]
        self.taken: list[Any] = []
        if len(table.cells) < 2:
            raise ModelError(f"the table has {len(table.cells)} rows of data, and a fit needs more")

    def _named(self, name: str, option: str) -> Any:
        found = [column for column in self.columns if words(column.name) == words(name)]
        if not found and name.isascii() and name.isdigit() and 1 <= int(name[:9]) <= len(self.columns):
            found = [self.columns[int(name) - 1]]
        if not found:
            raise unknown("column", name, [column.name for column in self.columns], option)
        return self._only(found, "has that name", f"{option} NUMBER")

    def _only(self, found: list[Any], role: str, options: str) -> Any:
        if len(found) > 1:
            raise ModelError(
                f"each of the columns {', '.join(repr(c.name) for c in found)} {role}; choose one with {options}"
            )
        self.taken += found
        return found[0] if found else None

    def _free(self, *, like: set[str] | None = None) -> list[Any]:
        free = [column for column in self.columns if not any(column is other for other in self.taken)]
        return [column for column in free if like is None or not like.isdisjoint(words(column.name))]

    def trace(self) -> Trace:
        layout = self.layout
        named = {
            key: self._named(name, f"--{key.replace('_', '-')}")
            for key, name in zip(layout._fields[:4], layout, strict=False)
            if name
        }
        service, classes = named.get("service_column"), named.get("class_column")
        if layout.service_column is None:
            likely = [
                c for c in self._free(like=_SERVICE) if not {"id", "code", *_STAMP, *_NOT_ARRIVAL} & set(words(c.name))
            ]
            service = self._only([c for c in likely if _is_durations(c)], "may be the service time", "--service-column")
        if layout.class_column is None:
            classes = self._only(self._free(like={"class"}), "may be the class", "--class-column")
        if layout.time_column or layout.gap_column:
            column, is_gaps = named["gap_column" if layout.gap_column else "time_column"], bool(layout.gap_column)
        else:
            column, is_gaps = self._arrival_column()
        if is_gaps:
            gaps, unit = self._durations(column, "gaps", layout.unit, "--unit")
            order = np.arange(len(gaps))
            gaps = gaps if service is None and classes is None else gaps[1:]  # each row's gap comes before its job
        else:
            gaps, order, unit = self._timestamps(column)
        work = None if service is None else self._service(service, unit)[order]
        names = None if classes is None else cells.labels(classes)[order]
        if classes is not None:
            self.notes.append(f"classes: column {classes.name!r}")
        return Trace(self._ties(gaps), work, names, unit is not None, tuple(self.notes))

    def _arrival_column(self) -> tuple[Any, bool]:
        """The column, and whether it holds gaps."""
        options = "--time-column or --gap-column"
        usable = [
            c
            for c in self._free()
            if (cells.is_instants(c) or cells.is_numbers(c)) and _NOT_ARRIVAL.isdisjoint(words(c.name))
        ]
        gaps = [column for column in usable if not _GAP.isdisjoint(words(column.name))]
        stamps = [column for column in usable if not any(column is gap for gap in gaps)]
        tiers = (
            [column for column in stamps if not _ARRIVAL.isdisjoint(words(column.name)) and not _is_bare_date(column)],
            [column for column in stamps if cells.is_instants(column)],
            [column for column in stamps if not _STAMP.isdisjoint(words(column.name)) and not _is_bare_date(column)],
        )
        for found in (tier for tier in tiers if tier):
            return self._only(found, "may be the arrival time", options), False
        if gaps:
            return self._only(gaps, "may be the gap", options), True
        timed = [c for c in usable if [w for w in words(c.name) if not unit_named(w)] in (["time"], ["times"], ["t"])]
        column = self._only(
            timed or usable, "may be the arrivals", f"{options} (or, for decimal commas, --separator ';')"
        )
        if column is None:
            raise ModelError(f"no column looks like arrivals; name one with {options}")
        if not timed and self.table.has_header and len(self.columns) > 1:
            raise ModelError(f"column {column.name!r} may or may not be the arrivals; name them with {options}")
        return column, self._holds_gaps(column, is_called_time=bool(timed))

    def _holds_gaps(self, column: Any, *, is_called_time: bool) -> bool:
        found = self._numbers(column)[0].astype(float)
        if _epoch_unit(found) or ((np.diff(found) >= 0).all() and np.ptp(found) > 0):
            return False
        ranks = np.argsort(np.argsort(found, kind="stable"))
        drifts = (
            len(np.unique(found)) > len(found) / 100 + 2 and abs(np.corrcoef(ranks, np.arange(len(found)))[0, 1]) > 0.95
        )
        if is_called_time or drifts:
            cure = "settle it with --gap-column or --time-column"
            raise ModelError(f"column {column.name!r} may hold gaps, or timestamps out of order; {cure}")
        return True

    def _numbers(self, column: Any) -> tuple[Vector, str | None]:
        if column.dtype.kind == "m" or (cells.is_text(column) and str(column.iloc[0])[-1:].isalpha()):
            return cells.durations(column, self.table.separator, self.layout.decimal)
        return cells.numbers(column, self.table.separator, self.layout.decimal), None

    def _unit(self, column: Any, role: str, shown: str | None, given: str | None, option: str) -> str | None:
        """The cells' own unit, else the option's, else the one in the column's name."""
        if shown and given and checked_unit(given, option) != shown:
            raise ModelError(f"the cells of column {column.name!r} carry their own unit", option)
        unit = shown or (checked_unit(given, option) if given else unit_in(column.name))
        said = (
            f"in {unit}"
            if unit
            else f"unit not known, so all times stay in the file's unit ({option} s, ms, ... settles it)"
        )
        self.notes.append(f"{role}: column {column.name!r}, {said}")
        return unit

    def _durations(self, column: Any, role: str, given: str | None, option: str) -> tuple[Vector, str | None]:
        found, shown = cells.durations(column, self.table.separator, self.layout.decimal)
        unit = self._unit(column, role, shown, given, option)
        return found * SECONDS.get(unit or "", 1), unit

    def _service(self, column: Any, arrival_unit: str | None) -> Vector:
        work, unit = self._durations(column, "service times", self.layout.service_unit, "--service-unit")
        missing = [option for option, known in (("--unit", arrival_unit), ("--service-unit", unit)) if not known]
        if missing:
            what = f"column {column.name!r}" if arrival_unit else "the arrivals"
            raise ModelError(
                f"the numbers of {what} may be seconds or milliseconds; settle it with {' and '.join(missing)}"
            )
        return work

    def _timestamps(self, column: Any) -> tuple[Vector, Vector, str | None]:
        """The gaps, the order of the rows by time, and the unit."""
        layout = self.layout
        if cells.is_instants(column) or layout.date_format:
            dates = [other for other in self._free(like={"date", "day"}) if _is_bare_date(other)]
            if dates and cells.is_text(column) and column.astype(str).str.match(r"\d\d?:").all():
                date = self._only(dates, "may be the date", "a file that has one")
                column = (date.astype(str) + " " + column.astype(str)).rename(f"{date.name} + {column.name}")
            clock, has_zone = cells.instants(column, layout.date_format, layout.time_zone)
            zone = "" if has_zone else " without a zone (--time-zone allows for daylight saving)"
            self.notes.append(f"timestamps: column {column.name!r}, dates and times{zone}")
            unit, factor = "s", 1e-9
        else:
            clock, shown = self._numbers(column)
            since_1970 = None if shown or layout.unit or unit_in(column.name) else _epoch_unit(clock)
            unit = self._unit(column, "timestamps", shown or since_1970, layout.unit, "--unit") or ""
            factor = SECONDS.get(unit, 1)
            if since_1970:
                self.notes[-1] += " since 1970, to judge by their size (--unit overrides that)"
        order = np.argsort(clock, kind="stable")
        if (np.diff(clock) < 0).any():
            self.notes.append("the rows were out of order, and were sorted")
        return np.diff(clock[order]) * factor, order, unit or None

    def _ties(self, gaps: Vector) -> Vector:
        tied = float((gaps == 0).mean())
        if not 0 < tied < 1:
            return gaps
        if self.layout.ties.lower() == "keep":
            self.notes.append(
                f"{tied:.1%} of the gaps are 0, and count as jobs arriving together (for a coarse clock: --ties spread)"
            )
            return gaps
        tick = gaps[gaps > 0].min()
        self.notes.append(
            f"{tied:.1%} of the gaps were 0; arrivals were spread at random over the clock's tick of {tick:g}"
        )
        return np.diff(np.sort(np.cumsum(np.append(0, gaps)) + tick * np.random.default_rng(0).random(len(gaps) + 1)))


def _is_durations(column: Any) -> bool:
    return cells.is_numbers(column) or (
        cells.is_text(column) and column.head(50).astype(str).str.match(r"\d+:").mean() > 0.5
    )


def _is_bare_date(column: Any) -> bool:
    first = str(column.iloc[0])
    return ":" not in first and max(map(first.count, "-/. ")) >= 2


def _epoch_unit(clock: Vector) -> str | None:
    fits = (
        unit
        for unit in ("s", "ms", "us", "ns")
        if _YEARS[0] <= clock.min() * SECONDS[unit] <= clock.max() * SECONDS[unit] <= _YEARS[1]
    )
    return next(fits, None)
