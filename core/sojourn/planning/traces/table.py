"""Finds the table in a log file: its separator, its header and its rows."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sojourn.errors import ModelError
from sojourn.planning.traces.units import unit_named

MAX_BYTES = 2 * 2**30
_SAMPLE_ROWS = 200
_VALUE = re.compile(r"[-+\[]?[.,]?\d.*|[A-Za-z]{3,9},? (\d|[A-Za-z]{3} ).*\d:\d\d.*")
_BARE_NUMBER = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")
_TOTAL = re.compile(r"(grand )?(totals?|sum)\W*", re.IGNORECASE)


class Table(NamedTuple):
    """`cells` is indexed by line number. A column without a header is called by its number, from 1."""

    cells: Any
    has_header: bool
    separator: str
    notes: tuple[str, ...] = ()


def read_table(path: Path, separator: str | None = None) -> Table:
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            cells = pd.read_parquet(path)
            cells = cells.reset_index(drop=cells.index.name is None and cells.index.dtype.kind != "M")
            return Table(cells.set_axis(cells.index + 1).rename(columns=str), True, "")
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".zip"):
            raise ModelError(f"{path}: a trace is CSV, Parquet or plain text, gzipped or not; export it as CSV")
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except UnicodeError as error:
        raise ModelError(f"cannot read {path}: {error}; save it as UTF-8") from None
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(text) > MAX_BYTES:
        raise ModelError(f"{path} holds over {MAX_BYTES:,} characters; fit a part of it")
    try:
        return _parse(text, separator or _separator(text))
    except (csv.Error, pd.errors.ParserError) as error:
        raise ModelError(f"{path} is not a regular table: {str(error).strip()}") from None


def _sample(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that hold anything, each with the number of its last line."""
    lines = io.StringIO(text[:1_000_000])
    if separator == " ":
        rows = ((number, line.split()) for number, line in enumerate(lines, 1))
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return list(islice(((number, row) for number, row in rows if any(row)), _SAMPLE_ROWS))


def _usual_width(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    return (Counter(len(row) for _, row in reversed(rows)).most_common(1) or [(0, 0)])[0]


def _separator(text: str) -> str:
    """Of those that split most rows alike, the one least likely to be part of a value."""
    for separator in "\t;|,":
        rows = _sample(text, separator)
        width, count = _usual_width(rows)
        if width > 1 and count >= 0.6 * len(rows):
            return separator
    rows = _sample(text, " ")
    numeric = sum(len(row) > 1 and all(map(_BARE_NUMBER.fullmatch, row)) for _, row in rows)
    return " " if rows and numeric >= 0.6 * len(rows) else "\t"


def _header(rows: list[tuple[int, list[str]]], width: int) -> tuple[int, list[str] | None]:
    """The lines above the data, and the column names if any row gives them. Units below the names join them."""
    padded = [(number, (row + [""] * width)[:width]) for number, row in rows]
    valued = [[bool(_VALUE.fullmatch(cell)) for cell in row] for _, row in padded]
    typed = [column for column in range(width) if 2 * sum(row[column] for row in valued) >= len(valued)]
    if not typed:
        raise ModelError("no column holds numbers or times; if the table has few rows, a fit needs more")
    first = next((i for i, row in enumerate(valued) if 2 * sum(row[column] for column in typed) > len(typed)), 0)
    above = [
        (number, row) for index, (number, row) in enumerate(padded[:first]) if not any(valued[index][c] for c in typed)
    ]
    if not above:
        return rows[first - 1][0] if first else 0, None
    units = [""] * width
    end = above[-1][0]
    if len(above) > 1 and any(unit_named(cell.strip("()[] ")) or cell == "-" for cell in above[-1][1]):
        units = above.pop()[1]
    names = max(reversed(above), key=lambda entry: sum(map(bool, entry[1])))
    if names is not above[-1]:
        end = names[0]
    if sum(map(bool, names[1])) < len(typed):  # only a title
        return end, None
    joined = (f"{name.lstrip('# ')} {unit}".strip() for name, unit in zip(names[1], units, strict=True))
    return end, [name or str(column) for column, name in enumerate(joined, 1)]


def _parse(text: str, separator: str) -> Table:
    text = re.sub(r"(?m)^(```\w*|sep=.)$", "", text) if text.lstrip().startswith(("```", "sep=")) else text
    text = re.sub(r"(?m)^#[ \t]*", "", text) if text.startswith("#") else text
    rows = _sample(text, separator)
    if not rows:
        raise ModelError("the file is empty")
    width = _usual_width(rows)[0]
    skipped, names = _header(rows, width)
    body = "\n" * skipped + "".join(text.split("\n", skipped)[skipped:])
    # Rows that are too long are caught by the spare columns, which pandas would otherwise take for an index.
    cells = pd.read_csv(
        io.StringIO(body.replace("\0", "")),
        sep=r"\s+" if separator == " " else separator,
        names=range(max(width, *(len(row) for _, row in rows)) + 1),
        dtype="string[pyarrow]",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells = cells.set_axis(cells.index + 1).fillna("").apply(lambda column: column.str.strip())
    filled = cells != ""
    if (long := filled.iloc[:, width:].any(axis=1)).any():
        raise ModelError(
            f"line {long.idxmax()} has more than the usual {width} cells; quote cells that hold {separator!r}"
        )
    cells = cells.loc[filled.any(axis=1)].iloc[:, :width]
    cells.columns = [unicodedata.normalize("NFKC", name) for name in names or map(str, range(1, width + 1))]
    if len(cells) and any(map(_TOTAL.fullmatch, cells.iloc[-1])):
        return Table(cells.iloc[:-1], bool(names), separator, (f"line {cells.index[-1]} is a total, and was left out",))
    return Table(cells, bool(names), separator)
