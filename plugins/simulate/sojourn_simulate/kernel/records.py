"""The kernel's tables, and how compiled code reaches their rows.

Every function takes the one `WORLD` record, which holds the tables' addresses. Passing the arrays themselves would
cost about a hundred words and their reference counts in each call, and triple the time to compile.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

Record: TypeAlias = Any
F = TypeVar("F", bound=Callable[..., Any])

NONE = 0
"""No job, source or tally: row 0 of those tables is never used."""
CALENDAR, PROBER, FIRST_FEED = 1, 2, 3
"""The first rows of the job table are fixtures: the heads of heaps and lists, and timers that belong to no job."""
UNLIMITED = 2**62

FINISH, WAKE, ARRIVE, MOVE, ABANDON, RETRY, PROBE, PACED = range(8)
"""Events, in the order that they take at one instant. Servers are handed out between `MOVE` and `ABANDON`.
`PACED` marks a completion on a station's own clock."""

SERVE, FORK, JOIN, ROUND_ROBIN, ROUTER = range(5)
"""Kinds of stop. Through the last two, a job that may be blocked keeps the place that it had."""
TAPE, WALK, RATIONAL = range(3)
SERVED, ABANDONED, LOST = range(3)
SOJOURN = 2
"""A tally has three histograms: the waits of the `SERVED`, those of the `ABANDONED`, and the sojourns."""
NO_WATCH, BUSY_PERIOD, CLIMB, FALL = range(4)
PAUSED, REACHED, EXHAUSTED = range(3)
OPENING = -1
"""The phase of a source that has not drawn yet."""


def _record(integers: str, reals: str = "") -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, float) for name in reals.split()])


WORLD = _record(
    """jobs stations stops origins sources tallies sums bins probes log
    station_count stop_count origin_count source_count tally_count feed_count probe_count bin_count bin_shift
    fixtures used free spare_limit carried dirty orbiting random attention work work_limit visits visit_limit
    blocks queues_whole_jobs is_chain first_level initial_jobs watch target watched passages in_passage
    probe logged log_limit launched""",
    "now epoch horizon slack passage_start",
)
JOB = _record(
    """event child sibling previous before after stop origin parent
    pending unstarted doomed size server held spot roster""",
    "key rank born arrived wait waited work since luck",
)
STATION = _record(
    """tally servers places room shares paced preempts is_delay levels lines serving blocked orbit_line heap waker
    retrier speeds speed_count copies thresholds threshold_count retries_each
    inside busy running orbit is_dirty next_dirty""",
    "retry_rate abandon_rate balk runs_idle last virtual shared pace",
)
STOP = _record("kind node station tally level room service copies patience links link_count join inside turn")
LINK = _record("target", "threshold")
ORIGIN = _record("entry tally population", "threshold")
SOURCE = _record(
    """kind tape cursor end rows moves order rungs in_slots stepwise stride opening left
    phase shown size mark draws spare""",
    "step idle_since",
)
ROW = _record("first last", "hold")
STEP = _record("target size mark", "threshold")
TALLY = _record("whole jobs queued dwell limit histograms", "last")
SUMS = _record("", "jobs queued busy credit served abandoned lost waited served_wait abandoned_wait sojourn time")
DWELL = _record("", "jobs queued")
BIN = _record("count repeats", "value")
CELL = _record("", "value")
SNAPSHOT = _record("jobs queued", "served")


def compiled(function: F) -> F:
    """Makes a function callable from the kernel."""
    return register_jitable(error_model="numpy")(function)


def _table(holder: np.dtype[Any], field: str, row: np.dtype[Any]) -> Callable[[Record, int], Record]:
    """The function that gives row i of the table whose address a `holder` record has in `field`."""
    row_type, offset = numba.from_dtype(row), holder.fields[field][1]  # type: ignore[index]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        record, index = arguments
        word = index.type
        address = builder.load(builder.gep(builder.bitcast(record, word.as_pointer()), [word(offset // 8)]))
        return builder.gep(builder.inttoptr(address, context.get_value_type(row_type)), [index])

    def at(typing_context: Any, record: Any, index: Any) -> Any:
        return row_type(record, numba.int64), emit

    return intrinsic(at)


job_at = _table(WORLD, "jobs", JOB)
station_at = _table(WORLD, "stations", STATION)
stop_at = _table(WORLD, "stops", STOP)
origin_at = _table(WORLD, "origins", ORIGIN)
source_at = _table(WORLD, "sources", SOURCE)
tally_at = _table(WORLD, "tallies", TALLY)
sums_at = _table(WORLD, "sums", SUMS)
bin_at = _table(WORLD, "bins", BIN)
probe_at = _table(WORLD, "probes", CELL)
log_at = _table(WORLD, "log", SNAPSHOT)
speed_at = _table(STATION, "speeds", CELL)
threshold_at = _table(STATION, "thresholds", CELL)
link_at = _table(STOP, "links", LINK)
tape_at = _table(SOURCE, "tape", CELL)
rung_at = _table(SOURCE, "moves", CELL)
row_at = _table(SOURCE, "rows", ROW)
step_at = _table(SOURCE, "moves", STEP)
dwell_at = _table(TALLY, "dwell", DWELL)
