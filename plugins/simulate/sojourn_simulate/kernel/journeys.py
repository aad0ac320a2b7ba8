"""How jobs enter, pass from stop to stop, fork, join and leave."""

from sojourn_simulate.kernel.agenda import cancel, create, discard, insert, send, unlink
from sojourn_simulate.kernel.draws import draw, uniform
from sojourn_simulate.kernel.records import (
    FORK,
    JOIN,
    LOST,
    NONE,
    ROUND_ROBIN,
    ROUTER,
    SERVE,
    SERVED,
    Record,
    compiled,
    job_at,
    link_at,
    origin_at,
    source_at,
    station_at,
    stop_at,
)
from sojourn_simulate.kernel.stations import fits, join_orbit, leave, recount, seat
from sojourn_simulate.kernel.tallies import count, observe


@compiled
def enter(w: Record, index: int, size: int) -> None:
    """Brings in a batch of an origin's jobs. They share their luck, so those that find no place balk together."""
    origin, luck = origin_at(w, index), uniform(w)
    count(w, origin.tally, size, 0)
    for _ in range(size):
        j = create(w, index, NONE, luck)
        job_at(w, j).doomed = -1 if origin.population else 0  # -1: its first cycle is yet to begin
        send(w, j, origin.entry)


@compiled
def _route(w: Record, j: int) -> None:
    job = job_at(w, j)
    stop, chance = stop_at(w, job.stop), uniform(w)
    for index in range(stop.link_count):
        if chance < link_at(stop, index).threshold:
            send(w, j, link_at(stop, index).target)
            return
    tally = origin_at(w, job.origin).tally
    count(w, tally, -1, 0)
    observe(w, tally, SERVED, job.waited, w.now - job.born)
    discard(w, j)


@compiled
def _retire(w: Record, j: int) -> int:
    """Discards a job or a task. Gives the job that can now go on from its join, if any."""
    while True:
        job = job_at(w, j)
        parent = job_at(w, job.parent)
        discard(w, j)
        j = job.parent
        if not j:
            return NONE
        parent.pending -= 1
        if job.waited > parent.waited:
            parent.waited = job.waited
        if parent.pending:
            return NONE
        if parent.doomed <= 0:
            return j


@compiled
def drop(w: Record, j: int, fate: int) -> None:
    """A job that is lost or abandons leaves the network. A task takes its job along; the other tasks run on."""
    job = root = job_at(w, j)
    while root.parent:
        root.doomed = 1
        root = job_at(w, root.parent)
    if root.doomed <= 0:
        root.doomed = 1
        tally = origin_at(w, job.origin).tally
        count(w, tally, -1, 0)
        observe(w, tally, fate, job.waited, w.now - root.born)
    _retire(w, j)


@compiled
def _pass(w: Record, j: int) -> None:
    """A job is taken in at its stop: it gives up the place that it held, and may have closed a cycle."""
    job = job_at(w, j)
    stop, origin = stop_at(w, job.stop), origin_at(w, job.origin)
    if job.held >= 0 and stop.kind < ROUND_ROBIN:
        leave(w, j, job.held, SERVED)
    if origin.population and not job.parent and stop.node == stop_at(w, origin.entry).node:
        if not job.doomed:
            observe(w, origin.tally, SERVED, job.waited, w.now - job.born)
        job.doomed, job.born, job.waited = 0, w.now, 0.0
    if stop.kind == SERVE:
        job.arrived, job.wait = w.now, -1.0
        recount(w, job, stop, 1, 1)


@compiled
def move(w: Record, j: int) -> None:
    """A job comes to its stop."""
    job = job_at(w, j)
    stop = stop_at(w, job.stop)
    station, has_place = station_at(w, stop.station), True
    if stop.kind == SERVE:
        w.visits += 1
        if stop.service:
            job.work = draw(w, stop.service)
            job.size = source_at(w, stop.service).size
        has_place = fits(w, job)
        if not has_place and not station.retry_rate and origin_at(w, job.origin).population:
            insert(w, j, station.blocked)
            return
        if not has_place and (not station.retry_rate or (job.luck < station.balk and w.now + w.epoch > 0)):
            observe(w, stop.tally, LOST, 0.0, 0.0)
            drop(w, j, LOST)
            return
    _pass(w, j)
    if stop.kind == SERVE and has_place:
        seat(w, j)
    elif stop.kind == SERVE:
        join_orbit(w, j, stop.station)
    elif stop.kind == FORK:
        job.pending, job.stop = stop.link_count, stop.join
        for index in range(stop.link_count):
            send(w, create(w, job.origin, j, uniform(w)), link_at(stop, index).target)
    elif stop.kind == JOIN:
        j = _retire(w, j)
        if j:
            _route(w, j)
    elif stop.kind == ROUTER:
        _route(w, j)
    else:
        send(w, j, link_at(stop, stop.turn).target)
        stop.turn = stop.turn + 1 if stop.turn + 1 < stop.link_count else 0


@compiled
def unblock(w: Record, station: Record) -> bool:
    """Lets in the job that has been blocked longest among those that now fit."""
    j = job_at(w, station.blocked).after
    while j != station.blocked:
        if fits(w, job_at(w, j)):
            unlink(w, j)
            _pass(w, j)
            seat(w, j)
            return True
        j = job_at(w, j).after
    return False


@compiled
def finish(w: Record, j: int) -> None:
    """Completes a service, which takes along as many of the next jobs in line as its batch has room for."""
    station = station_at(w, stop_at(w, job_at(w, j).stop).station)
    size, luck = job_at(w, j).size, uniform(w)
    line = station.serving if station.shares else station.lines
    end = line + station.levels
    while True:
        job = job_at(w, j)
        cancel(w, j)
        unlink(w, j)
        job.luck = luck
        station.running -= job.server >= 0
        if w.blocks and origin_at(w, job.origin).population:
            job.held = job.stop
        else:
            leave(w, j, job.stop, SERVED)
        _route(w, j)
        size -= 1
        while size and line < end and job_at(w, line).after == line:
            line += 1
        if not size or line == end:
            return
        j = job_at(w, line).after
