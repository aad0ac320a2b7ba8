import gzip
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

import sojourn as sj

rng = np.random.default_rng(0)
MILLISECONDS = np.cumsum(rng.integers(1, 9000, 40))
WORK = np.round(rng.exponential(900, 40), 1)
START = datetime(2024, 3, 14, 11, 59)
STAMPS = [START + timedelta(milliseconds=int(ms)) for ms in MILLISECONDS]


def table(spell=lambda t: t.isoformat(), number=str, header="timestamp,duration_ms", separator=","):
    rows = (f"{spell(stamp)}{separator}{number(work)}" for stamp, work in zip(STAMPS, WORK, strict=True))
    return "\n".join([header.replace(",", separator), *rows]) + "\n"


def read(tmp_path, text, name="log.csv", **layout):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return sj.read_trace(tmp_path / name, **layout)


def zoned(stamp):
    return stamp.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=stamp.second % 5 - 2))).isoformat()


CLEAN = table()
HEAD, *ROWS = CLEAN.splitlines()
SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Requests, March\n\n" + CLEAN,
    "units row": "\n".join(["Time Stamp,Duration", ",(ms)", *ROWS]),
    "gaps and a total": "\n".join([HEAD, *ROWS[:5], "", ",", *ROWS[5:], "Total,99"]),
    "unsorted": "\n".join([HEAD, *ROWS[::-1]]),
    "tabs": table(separator="\t"),
    "decimal comma": table(separator=";", number=lambda x: str(x).replace(".", ",")),
    "thousands": table(number=lambda x: f'"{x:,.1f}"'),
    "units in cells": table(header="timestamp,duration", number=lambda x: f"{x} ms"),
    "day first": table(lambda t: t.strftime("%d.%m.%Y %H:%M:%S.%f")),
    "american": table(lambda t: t.strftime("%m/%d/%Y %I:%M:%S.%f %p")),
    "apache": table(lambda t: t.strftime("[%d/%b/%Y:%H:%M:%S.%f +0100]")),
    "date and time": table(lambda t: t.strftime("%Y-%m-%d,%H:%M:%S.%f"), header="date,time,duration_ms"),
    "mixed zones": table(zoned),
    "epoch ms": table(lambda t: round(t.replace(tzinfo=UTC).timestamp() * 1000)),
    "epoch ns": table(lambda t: round(t.replace(tzinfo=UTC).timestamp() * 1000) * 10**6),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_same_trace_however_it_is_saved(tmp_path, text):
    trace = read(tmp_path, text)
    np.testing.assert_allclose(trace.gaps, np.diff(MILLISECONDS) / 1000, rtol=1e-12)
    np.testing.assert_allclose(trace.service, WORK / 1000, rtol=1e-12)


def test_gzip_and_parquet(tmp_path):
    pd.DataFrame({"arrived": STAMPS, "service": pd.to_timedelta(WORK, "ms")}).to_parquet(tmp_path / "log.parquet")
    for trace in (sj.read_trace(tmp_path / "log.parquet"), read(tmp_path, CLEAN, "log.csv.gz")):
        np.testing.assert_allclose(trace.gaps, np.diff(MILLISECONDS) / 1000)
        np.testing.assert_allclose(trace.service, WORK / 1000)


def test_bare_numbers_keep_their_unit_and_say_so(tmp_path):
    gaps = read(tmp_path, "\n".join(map(str, WORK)), "gaps.txt")
    assert (list(gaps.gaps), gaps.in_seconds) == (list(WORK), False)
    assert "--unit" in gaps.notes[0]
    stamps = read(tmp_path, "\n".join(map(str, MILLISECONDS)), "stamps.txt", unit="ms")
    np.testing.assert_allclose(stamps.gaps, np.diff(MILLISECONDS) / 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(header="timestamp,duration"), "seconds or milliseconds; settle it with --service-unit"),
        (table(lambda t: f"0{1 + t.minute % 2}/03/2024 {t:%H:%M:%S}"), "--date-format day-first"),
        (CLEAN.replace(str(WORK[0]), "n/a", 1), "line 2, column 'duration_ms': 'n/a' is not a number"),
        (CLEAN.replace(str(WORK[3]), "-1", 1), "line 5, .* negative"),
        (CLEAN.replace(ROWS[6], f"{ROWS[6]},7"), "line 8 has more"),
        (table(lambda t: f"{t},{t}", header="first,second,duration_ms"), "choose one with --time-column"),
        ("time\n" + "\n".join(map(str, WORK)), "--gap-column or --time-column"),
        ("gap_s\n" + "1,234\n12\n" * 20, "--decimal"),
        ("", "empty"),
    ],
    ids=lambda value: value[-20:],
)
def test_doubt_is_a_message_with_its_cure(tmp_path, text, message):
    with pytest.raises(sj.ModelError, match=message):
        read(tmp_path, text, separator="\t" if text.startswith("gap_s") else None)


def test_hour_that_comes_twice(tmp_path):
    instants = pd.date_range("2024-10-27 00:10", periods=12, freq="20min", tz="UTC")
    text = "timestamp\n" + "\n".join(instants.tz_convert("Europe/Paris").strftime("%Y-%m-%d %H:%M:%S"))
    assert set(read(tmp_path, text, time_zone="Europe/Paris").gaps.round()) == {1200}


def test_classes_ignore_case_and_spacing(tmp_path):
    names = [" Web", "web", "web.", "batch"] * 5 + ["web"] * 20
    text = "\n".join([f"{HEAD},class", *(f"{row},{name}" for row, name in zip(ROWS, names, strict=True))])
    assert list(read(tmp_path, text).classes) == ["web", "web", "web", "batch"] * 5 + ["web"] * 20


def test_ties_stay_unless_spread(tmp_path):
    text = "time\n" + "\n".join(str(1_700_000_000 + k // 4) for k in range(80))
    assert (read(tmp_path, text).gaps == 0).sum() == 60
    assert read(tmp_path, text, ties="spread").gaps.min() > 0
