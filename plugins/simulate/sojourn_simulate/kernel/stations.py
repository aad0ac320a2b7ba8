"""What happens inside a station: places, servers and the orbit."""

import math

from sojourn_simulate.kernel.agenda import cancel, insert, push, unlink
from sojourn_simulate.kernel.draws import draw, uniform
from sojourn_simulate.kernel.records import (
    ABANDON,
    CALENDAR,
    FINISH,
    FIRST_FEED,
    PACED,
    RETRY,
    WAKE,
    Record,
    compiled,
    job_at,
    origin_at,
    source_at,
    speed_at,
    station_at,
    stop_at,
    sums_at,
    threshold_at,
)
from sojourn_simulate.kernel.tallies import count, observe


@compiled
def touch(w: Record, station: Record) -> None:
    """Brings a station's clocks up to now: the work done on each job in service, and each one's part of a server."""
    elapsed = w.now - station.last
    if elapsed and station.busy:
        used = station.busy if station.busy < station.servers else station.servers
        sums_at(w, station.tally).busy += elapsed * used
        station.virtual += elapsed * station.pace
        station.shared += elapsed * used / station.busy
    station.last = w.now


@compiled
def disturb(w: Record, index: int) -> None:
    """Has a station settled before time moves on."""
    station = station_at(w, index)
    touch(w, station)
    if not station.is_dirty:
        station.is_dirty, station.next_dirty = 1, w.dirty
        w.dirty = index


@compiled
def recount(w: Record, job: Record, stop: Record, jobs: int, queued: int) -> None:
    count(w, stop.tally, jobs, queued)
    if w.queues_whole_jobs:  # a job is queued while any of its tasks is
        parent = job_at(w, job.parent)
        parent.unstarted += queued
        queued *= parent.unstarted == (queued > 0)
    if queued:
        count(w, origin_at(w, job.origin).tally, 0, queued)


@compiled
def fits(w: Record, job: Record) -> bool:
    """Whether there is a place for a job at its stop; the place that it still holds counts as free."""
    stop = stop_at(w, job.stop)
    station = station_at(w, stop.station)
    holds_here = job.held >= 0 and stop_at(w, job.held).station == stop.station
    return (holds_here or station.inside < station.room) and (job.held == job.stop or stop.inside < stop.room)


@compiled
def seat(w: Record, j: int) -> None:
    """Gives a job a place at the end of its line."""
    stop = stop_at(w, job_at(w, j).stop)
    station = station_at(w, stop.station)
    disturb(w, stop.station)
    station.inside += 1
    stop.inside += 1
    insert(w, j, station.lines + stop.level)
    if stop.patience:
        push(w, CALENDAR, j, w.now + draw(w, stop.patience), ABANDON)


@compiled
def _vacate(w: Record, station: Record, stop: Record, job: Record) -> None:
    used = station.shared - job.since
    sums_at(w, stop.tally).credit += used
    if not station.is_delay:
        sums_at(w, origin_at(w, job.origin).tally).credit += used
    if station.copies:
        source_at(w, job.server).idle_since = w.now
        source_at(w, station.copies + station.servers - station.busy).spare = job.server
    job.server = -1
    station.busy -= 1
    if not station.busy:
        station.virtual = station.shared = 0.0


@compiled
def leave(w: Record, j: int, at: int, fate: int) -> None:
    """Ends a job's stay at the stop `at`. It is in no list, and has no timer."""
    job, stop = job_at(w, j), stop_at(w, at)
    station = station_at(w, stop.station)
    disturb(w, stop.station)
    recount(w, job, stop, -1, -1 if job.server < 0 else 0)
    if job.server >= 0:
        _vacate(w, station, stop, job)
    if job.spot >= 0:
        _leave_orbit(w, station, job)
    else:
        station.inside -= 1
        stop.inside -= 1
    wait = w.now - job.arrived if job.wait < 0 else job.wait
    job.waited += wait
    job.held = -1
    observe(w, stop.tally, fate, wait, w.now - job.arrived)


@compiled
def join_orbit(w: Record, j: int, index: int) -> None:
    """The `roster` column lists all jobs in orbit without gaps, so that one can be picked at random."""
    station = station_at(w, index)
    disturb(w, index)
    insert(w, j, station.orbit_line)
    job_at(w, j).spot, job_at(w, w.orbiting).roster = w.orbiting, j
    w.orbiting += 1
    station.orbit += 1
    if station.abandon_rate:
        push(w, CALENDAR, j, w.now - math.log(uniform(w)) / station.abandon_rate, ABANDON)


@compiled
def _leave_orbit(w: Record, station: Record, job: Record) -> None:
    w.orbiting -= 1
    station.orbit -= 1
    last = job_at(w, w.orbiting).roster
    job_at(w, job.spot).roster, job_at(w, last).spot = last, job.spot
    job.spot = -1


@compiled
def retry(w: Record, index: int) -> None:
    """One attempt from the orbit: by a random job if each retries, else by the oldest."""
    station = station_at(w, index)
    disturb(w, index)
    if not station.orbit:
        return
    j = job_at(w, station.orbit_line).after
    while station.retries_each:
        j = job_at(w, int(uniform(w) * w.orbiting)).roster
        if stop_at(w, job_at(w, j).stop).station == index:
            break
    phase = 0
    for feed in range(w.feed_count if station.threshold_count > 1 else 0):
        source = source_at(w, job_at(w, FIRST_FEED + feed).server)
        phase += source.shown * source.stride
    if station.inside <= threshold_at(station, phase).value and fits(w, job_at(w, j)):
        cancel(w, j)
        unlink(w, j)
        _leave_orbit(w, station, job_at(w, j))
        seat(w, j)


@compiled
def _take_copy(w: Record, station: Record, stop: Record, job: Record) -> None:
    """Picks an idle server at random. The `spare` column of the station's copies of its process lists those."""
    idle = station.servers - station.busy
    picked = source_at(w, station.copies + int(uniform(w) * idle))
    job.server, picked.spare = picked.spare, source_at(w, station.copies + idle - 1).spare
    if job.wait < 0 and stop.copies:
        own = stop.copies + job.server - station.copies  # this server's copy of the process of the job's class
        idle_for = w.now - source_at(w, job.server).idle_since
        job.work = -(idle_for if idle_for < station.runs_idle else station.runs_idle)
        while job.work <= 0:
            job.work += draw(w, own)
        job.size = source_at(w, own).size


@compiled
def _start(w: Record, station: Record, j: int) -> None:
    job = job_at(w, j)
    stop = stop_at(w, job.stop)
    cancel(w, j)
    unlink(w, j)
    insert(w, j, station.serving + stop.level)
    job.server, job.since = 0, station.shared
    if station.copies:
        _take_copy(w, station, stop, job)
    if job.wait < 0:
        job.wait = w.now - job.arrived
    station.busy += 1
    station.running += 1
    recount(w, job, stop, 0, -1)
    if station.paced:
        push(w, station.heap, j, station.virtual + job.work, PACED)
    else:
        push(w, CALENDAR, j, w.now + job.work, FINISH)


@compiled
def _preempt(w: Record, station: Record, level: int) -> bool:
    """Puts the youngest job in service of the lowest class below `level` back at the head of its line."""
    lowest = station.levels - 1
    while lowest > level and job_at(w, station.serving + lowest).before == station.serving + lowest:
        lowest -= 1
    if lowest == level:
        return False
    j = job_at(w, station.serving + lowest).before
    job = job_at(w, j)
    stop = stop_at(w, job.stop)
    job.work = job.key - (station.virtual if station.paced else w.now)
    cancel(w, j)
    unlink(w, j)
    insert(w, j, job_at(w, station.lines + lowest).after)
    station.running -= 1
    _vacate(w, station, stop, job)
    recount(w, job, stop, 0, 1)
    return True


@compiled
def settle(w: Record, station: Record) -> None:
    """Hands out the servers, and sets the timers that depend on the number of jobs."""
    for level in range(station.levels):
        line = station.lines + level
        while job_at(w, line).after != line and (
            station.busy < station.places or (station.preempts and _preempt(w, station, level))
        ):
            _start(w, station, job_at(w, line).after)
    if station.paced:
        cancel(w, station.waker)
        if station.running:
            present = station.running if station.shares else station.inside
            used = present if present < station.servers else station.servers
            last = station.speed_count
            speed = speed_at(station, (present if present < last else last) - 1).value if last else 1.0 * used
            station.pace = speed / (present if station.shares else used)
            work = job_at(w, job_at(w, station.heap).child).key - station.virtual
            push(w, CALENDAR, station.waker, w.now + work / station.pace, WAKE)
    if station.retry_rate:
        # Attempts are memoryless, so those that must fail need not be made. The last threshold is the largest.
        cancel(w, station.retrier)
        if station.orbit and station.inside <= threshold_at(station, station.threshold_count).value:
            rate = station.retry_rate * (station.orbit if station.retries_each else 1)
            push(w, CALENDAR, station.retrier, w.now - math.log(uniform(w)) / rate, RETRY)
