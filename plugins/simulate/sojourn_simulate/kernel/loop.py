"""The event loop."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from sojourn_simulate.kernel.agenda import cancel, push, unlink
from sojourn_simulate.kernel.draws import draw, uniform
from sojourn_simulate.kernel.journeys import drop, enter, finish, move, unblock
from sojourn_simulate.kernel.records import (
    ABANDON,
    ABANDONED,
    ARRIVE,
    BUSY_PERIOD,
    CALENDAR,
    CLIMB,
    EXHAUSTED,
    FINISH,
    FIRST_FEED,
    MOVE,
    NONE,
    OPENING,
    PACED,
    PAUSED,
    PROBE,
    PROBER,
    REACHED,
    RETRY,
    SERVED,
    WAKE,
    Record,
    compiled,
    job_at,
    log_at,
    origin_at,
    probe_at,
    source_at,
    station_at,
    stop_at,
    sums_at,
    tally_at,
)
from sojourn_simulate.kernel.stations import disturb, leave, retry, settle, touch
from sojourn_simulate.kernel.tallies import count, observe


@compiled
def _empty(w: Record) -> None:
    w.used, w.launched = w.fixtures, 1
    w.free = w.carried = w.dirty = w.orbiting = w.probe = 0
    w.now = w.epoch = w.passage_start = 0.0
    w.work += w.fixtures + w.source_count
    for index in range(w.fixtures):
        fixture = job_at(w, index)
        fixture.child = fixture.previous = NONE
        fixture.before = fixture.after = index
    for index in range(w.station_count):
        station = station_at(w, index)
        station.inside = station.busy = station.running = station.orbit = station.is_dirty = 0
        station.last = station.virtual = station.shared = 0.0
    for index in range(w.stop_count):
        stop_at(w, index).inside = stop_at(w, index).turn = 0
    for index in range(w.tally_count):
        tally = tally_at(w, index)
        tally.jobs, tally.queued, tally.last = 0, 0, 0.0
    for index in range(w.source_count):
        source = source_at(w, index)
        source.phase, source.spare, source.idle_since = OPENING, index, 0.0


@compiled
def _launch(w: Record) -> None:
    """Starts a replication."""
    _empty(w)
    for feed in range(FIRST_FEED, FIRST_FEED + w.feed_count):
        push(w, CALENDAR, feed, draw(w, source_at(w, job_at(w, feed).server).opening), ARRIVE)
    for index in range(w.origin_count):
        enter(w, index, origin_at(w, index).population)
    count(w, w.watched, w.first_level, 0)
    for _ in range(w.initial_jobs):
        index, chance = 0, uniform(w)
        while chance >= origin_at(w, index).threshold:
            index += 1
        enter(w, index, 1)
    if w.probe_count:
        push(w, CALENDAR, PROBER, probe_at(w, 0).value, PROBE)


@compiled
def _rebase(w: Record) -> None:
    """Sets the clocks back to 0, so that short durations keep their digits in a long run."""
    for index in range(1, w.used):
        job = job_at(w, index)
        job.key -= station_at(w, stop_at(w, job.stop).station).virtual if job.event == PACED else w.now
        job.born -= w.now
        job.arrived -= w.now
    for index in range(w.station_count):
        station_at(w, index).virtual = 0.0
        station_at(w, index).last -= w.now
    for index in range(w.tally_count):
        tally_at(w, index).last -= w.now
    for index in range(w.source_count):
        source_at(w, index).idle_since -= w.now
    w.work += w.used + w.source_count
    w.passage_start -= w.now
    w.epoch += w.now
    w.now = 0.0


@compiled
def _watch(w: Record) -> None:
    """Looks for the end of a first passage, once all events of an instant are over."""
    jobs = tally_at(w, w.watched).jobs
    if w.watch == BUSY_PERIOD:
        if jobs and not w.in_passage:
            w.passage_start = w.now
        has_ended = w.in_passage and not jobs
        w.in_passage = jobs
    else:
        has_ended = jobs >= w.target if w.watch == CLIMB else jobs <= w.target
        w.launched = not has_ended
    if has_ended:
        observe(w, w.passages, SERVED, 0.0, w.now - w.passage_start)


@compiled
def _log(w: Record) -> None:
    for index in range(w.tally_count):
        entry, tally = log_at(w, w.logged + index), tally_at(w, index)
        entry.jobs, entry.queued, entry.served = tally.jobs, tally.queued, sums_at(w, index).served
    w.logged += w.tally_count
    w.probe += 1
    if w.probe < w.probe_count:
        push(w, CALENDAR, PROBER, probe_at(w, w.probe).value - w.epoch, PROBE)
    else:
        w.launched = 0


@compiled
def _handle(w: Record, j: int, event: int) -> None:
    job = job_at(w, j)
    if event == MOVE:
        move(w, j)
    elif event == ARRIVE:
        source = source_at(w, job.server)
        if w.is_chain:  # the mark of a move is the level that it leads to
            count(w, w.watched, source.mark - tally_at(w, w.watched).jobs, 0)
            sums_at(w, w.watched).served += 1
            w.visits += 1
        else:
            enter(w, job.origin + source.mark, source.size if source.size < source.left else source.left)
        source.left -= source.size
        if source.left > 0:
            push(w, CALENDAR, j, w.now + draw(w, job.server), ARRIVE)
    elif event == ABANDON:
        unlink(w, j)
        leave(w, j, job.stop, ABANDONED)
        drop(w, j, ABANDONED)
    elif event == RETRY:
        retry(w, job.stop)
    elif event == PROBE:
        _log(w)
    else:
        heap = job_at(w, NONE)
        if event == WAKE:
            disturb(w, job.stop)
            heap = job_at(w, station_at(w, job.stop).heap)
            j = heap.child
        due = job_at(w, j).key + w.slack
        while j and job_at(w, j).key <= due:
            finish(w, j)
            j = NONE if event == FINISH else heap.child


@compiled
def _close_accounts(w: Record, outcome: int) -> int:
    for index in range(1, w.tally_count):
        count(w, index, 0, 0)
    for index in range(w.station_count):
        touch(w, station_at(w, index))
    return outcome


def _kernel(fingerprint: int) -> Callable[[Any], int]:
    def advance(world: Any) -> int:
        """Runs until Python is needed (`PAUSED`), a limit is `REACHED` or nothing more can happen (`EXHAUSTED`)."""
        w = world[0]
        while fingerprint and not w.attention and w.work < w.work_limit:
            w.work += 1
            if not w.launched:
                if w.logged >= w.log_limit or w.visits >= w.visit_limit:
                    return REACHED
                _launch(w)
                continue
            j = job_at(w, CALENDAR).child
            event = job_at(w, j).event
            is_due = j != NONE and job_at(w, j).key <= w.now + w.slack
            if w.carried:
                j, event, w.carried = w.carried, MOVE, NONE
                if is_due:
                    push(w, CALENDAR, j, w.now, MOVE)
                    continue
            elif w.dirty and not (is_due and event <= MOVE):
                station = station_at(w, w.dirty)
                w.dirty, station.is_dirty = station.next_dirty, 0
                if not (w.blocks and unblock(w, station)):
                    settle(w, station)
                continue
            elif not is_due:
                if w.watch:
                    _watch(w)
                    if not w.launched:
                        continue
                if j == NONE or w.visits >= w.visit_limit:
                    return _close_accounts(w, REACHED if j else EXHAUSTED)
                sums_at(w, NONE).time += job_at(w, j).key - w.now
                w.now = job_at(w, j).key
                if w.now > w.horizon:
                    _rebase(w)
            cancel(w, j)
            _handle(w, j, event)
        return PAUSED

    return numba.njit(advance, cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


# numba would notice only changes to this file, but it also keys its cache by the values that a closure holds.
advance = _kernel(1 + zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))))
