"""Turns a column of text into numbers, durations, instants or labels, or says which line cannot be read."""

import re
import unicodedata
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from sojourn.errors import ModelError, brief
from sojourn.numerics.arith import Vector
from sojourn.planning.traces.units import SECONDS, unit_named

MAX_CLASSES = 100
_PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_CLOCK = r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
_INSTANT = (
    rf"^\[?(?P<date>.*?)(?:^|[ T:,_]+?){_CLOCK} ?(?P<half>[AaPp][Mm])? ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?\]?$"
)
_DATE_FORMS = (
    "%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y",
    "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%a %d %b %Y", "%a %b %d %Y",
)  # fmt: skip


def require(holds: Any, column: Any, what: str) -> None:
    """Refuses the first cell at which `holds` is false."""
    if not (holds := np.asarray(holds, dtype=bool)).all():
        first, others = int(holds.argmin()), int((~holds).sum()) - 1
        cell = column.iloc[first]
        found = "an empty cell" if pd.isna(cell) or cell == "" else brief(str(cell))
        more = f" ({others:,} more lines are like it)" if others else ""
        raise ModelError(f"line {column.index[first]}, column {column.name!r}: {found} is not {what}{more}")


def is_text(column: Any) -> bool:
    return column.dtype.kind not in "fiuMm"


def is_instants(column: Any) -> bool:
    """Whether most cells hold a date or a time of day."""
    return column.dtype.kind == "M" or (
        is_text(column) and column.head(50).astype(str).str.contains(r"\d:\d\d").mean() > 0.5
    )


def is_numbers(column: Any) -> bool:
    """Whether most cells start like a number."""
    if not is_text(column):
        return column.dtype.kind != "M"
    return not is_instants(column) and column.head(50).astype(str).str.match(r"[-+]?[.,]?\d").mean() > 0.5


def _decimal_mark(text: Any, separator: str) -> str:
    """The decimal mark that the cells prove, or a refusal if 1,234 or 1.234 could be either."""
    for mark, other in (".,", ",."):
        could_be_thousands = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+")
        if (text.str.fullmatch(rf"[-+]?[\d{other}]*[{mark}]\d*(?:[eE][-+]?\d+)?") & ~could_be_thousands).any():
            return mark
        if text.str.fullmatch(rf"[-+]?\d{{1,3}}(?:[{other}]\d{{3}}){{2,}}").any():
            return mark
    has_comma, has_point = text.str.contains(",", regex=False), text.str.contains(".", regex=False)
    if has_comma.any() or (separator == ";" and not has_point.all()):
        require(
            ~(has_comma | has_point),
            text,
            "clear: the mark may be decimal or for thousands; settle it with --decimal . or --decimal ,",
        )
    return "."


def numbers(column: Any, separator: str, decimal: str | None) -> Any:
    """The cells as numbers: whole ones as integers, which a clock in nanoseconds needs."""
    if is_text(column):
        text = column.astype("string[pyarrow]").fillna("")
        if decimal == "," or separator == ";" or not text.str.fullmatch(_PLAIN).all():
            text = text.str.normalize("NFKC").str.replace(r"[ '’](\d{3})", r"\1", regex=True)
            mark = decimal or _decimal_mark(text, separator)
            other = "," if mark == "." else "."
            grouped = text.str.fullmatch(rf"[-+]?\d{{1,3}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?")
            require(
                grouped | ~text.str.contains(other, regex=False), column, f"a number with the decimal mark {mark!r}"
            )
            text = text.str.replace(other, "", regex=False).str.replace(mark, ".", regex=False)
            require(text.str.fullmatch(_PLAIN), column, "a number")
        parsed = text.astype("int64[pyarrow]" if text.str.fullmatch(r"[1-8]?[0-9]{1,18}").all() else "float64[pyarrow]")
    else:
        parsed = column
    require(parsed.notna(), column, "a number")
    values = parsed.to_numpy(dtype=np.int64 if parsed.dtype.kind in "iu" else float)
    require(np.isfinite(values), column, "a finite number")
    return values


def durations(column: Any, separator: str, decimal: str | None) -> tuple[Vector, str | None]:
    """The values, and their unit if the cells show it: 12 ms, 0:03:20 or a column of durations."""
    unit: str | None = "s"
    if column.dtype.kind == "m":
        require(column.notna(), column, "a duration")
        values = column.dt.total_seconds().to_numpy()
    elif is_instants(column):
        parts = column.astype(str).str.extract(r"^(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$")
        require(parts[0].notna(), column, "a duration in hours:minutes:seconds")
        values = parts.astype(float).to_numpy() @ [3600, 60, 1]
    elif is_text(column) and column.head(50).astype(str).str.contains(r"[^\W\d]$").mean() > 0.5:
        parts = column.astype(str).str.extract(r"^(.*\d)\s*([^\W\d]+)$").fillna("")
        factors = parts[1].map({name: SECONDS.get(unit_named(name) or "") for name in parts[1].unique()})
        require(factors.notna(), column, "a number with a unit of time")
        values = numbers(parts[0].rename(column.name), separator, decimal) * factors.to_numpy(dtype=float)
    else:
        values, unit = numbers(column, separator, decimal).astype(float), None
    require(values >= 0, column, "a duration: it is negative")
    return values, unit


def _days(dates: Any, column: Any) -> Any:
    """Dates in any one spelling as ISO dates. Two readings of day and month must agree on how far apart they are."""
    spelled = {date: " ".join(re.split(r"[-/., ]+", date.strip(" ,"))) for date in dates.unique()}

    def parsed(text: str, form: str) -> datetime | None:
        try:
            return datetime.strptime(text, form)
        except ValueError:
            return None

    readings = [{date: parsed(text, form) for date, text in spelled.items()} for form in _DATE_FORMS]
    best: Any = max(readings, key=lambda reading: sum(day is not None for day in reading.values()))
    require(dates.map(best).notna(), column, "a date in a known spelling; give one with --date-format")
    for other in (reading for reading in readings if None not in reading.values()):
        shifts = {date: other[date] - best[date] for date in best}
        cure = "clear: day and month can be read both ways; settle it with --date-format day-first or month-first"
        require(dates.map(shifts) == shifts[dates.iloc[0]], column, cure)
    return dates.map({date: day.date().isoformat() for date, day in best.items()})


def _respelled(text: Any, order: str | None) -> Any:
    """Timestamps in other spellings as ISO 8601."""
    parts = text.astype(str).str.extract(_INSTANT)
    require(parts["hour"].notna(), text, "a date and time; give its spelling with --date-format")
    parts = parts.fillna("")
    hours, half = parts["hour"].astype(int), parts["half"].str.lower()
    hours = hours.where(half == "", hours % 12 + 12 * (half == "pm"))
    if (parts["date"] == "").all():
        require(~(hours.diff().abs() > 12), text, "a full timestamp: the clock passes midnight, and there is no date")
        days = "2000-01-01"
    else:
        dates = parts["date"]
        if order:
            swapped = r"\3-\2-\1" if order == "day-first" else r"\3-\1-\2"
            dates = dates.str.replace(r"^(\d\d?[-/.]\d\d?[-/.])(\d\d)$", r"\g<1>20\2", regex=True)
            dates = dates.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})$", swapped, regex=True)
        days = _days(dates, text)
    clock = hours.astype(str).str.zfill(2) + ":" + parts["minute"] + ":" + parts["second"].str.zfill(2)
    return (
        days + "T" + clock + "." + (parts["fraction"] + "0").str[:9] + parts["zone"].replace({"UTC": "Z", "GMT": "Z"})
    )


def instants(column: Any, date_format: str | None, time_zone: str | None) -> tuple[Vector, bool]:
    """Nanoseconds on one clock, and whether the cells or `time_zone` say which zone that is."""
    if column.dtype.kind == "M":
        stamps, has_zone = column, column.dt.tz is not None
    elif date_format and date_format not in ("day-first", "month-first"):
        try:
            stamps = pd.to_datetime(column, format=date_format, utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise ModelError(str(error), "--date-format") from None
        has_zone = "%z" in date_format.lower()
    else:
        text = column.astype("string[pyarrow]").fillna("")
        if not text.str.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d:?\d\d)?").all():
            text = _respelled(text, date_format)
        zoned = text.str.contains(r":\d\d.*(?:Z|[-+]\d\d(?::?\d\d)?)$")
        has_zone = bool(zoned.iloc[0])
        require(zoned == has_zone, column, "like the first timestamp: either all have a time zone, or none")
        stamps = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    require(stamps.notna() & stamps.dt.year.between(1678, 2261), column, "a date and time")
    if time_zone and not has_zone:
        stamps, has_zone = _localized(stamps.dt.tz_localize(None), time_zone), True
    return stamps.dt.as_unit("ns").astype("int64").to_numpy(), has_zone


def _localized(stamps: Any, time_zone: str) -> Any:
    try:
        zone = ZoneInfo(time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ModelError(f"{brief(time_zone)} is not a zone such as Europe/Paris", "--time-zone") from None
    # In the hour that comes twice, the rows after the clock steps back are in winter time.
    is_twice = stamps.dt.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
    stepped = (stamps.diff() < pd.Timedelta(minutes=-10)) & is_twice
    local = stamps.dt.tz_localize(
        zone, ambiguous=(stepped.groupby(stamps.dt.date).cumsum() == 0).to_numpy(), nonexistent="NaT"
    )
    require(local.notna(), stamps, f"a time that exists in {time_zone}")
    return local


def labels(column: Any) -> Vector:
    """Class names. Spellings that differ only in case, spacing or a final period are the commonest of them."""
    text = column.astype("string").fillna("")
    counts = text.value_counts()
    if len(counts) > 10 * MAX_CLASSES:
        raise ModelError(
            f"column {column.name!r} has {len(counts):,} different values, and the limit is {MAX_CLASSES} classes"
        )
    names: dict[str, str] = {}
    spellings = {}
    for spelling in counts.index:
        name = " ".join(unicodedata.normalize("NFKC", re.sub(r"\x1b\[[\d;]*m", "", spelling)).split())
        name = "".join(filter(str.isprintable, name))
        spellings[spelling] = names.setdefault(name.casefold().rstrip("."), name)
    if len(names) > MAX_CLASSES:
        raise ModelError(
            f"column {column.name!r} has {len(names)} different values, and the limit is {MAX_CLASSES} classes"
        )
    require(text.map(spellings) != "", column, "a class name")
    return text.map(spellings).to_numpy(dtype=object)
