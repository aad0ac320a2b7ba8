"""Pairing heaps of timers, circular lists and the pool of free rows, all threaded through the job table."""

from sojourn_simulate.kernel.draws import uniform
from sojourn_simulate.kernel.records import CALENDAR, MOVE, NONE, PACED, Record, compiled, job_at


@compiled
def _meld(w: Record, first: int, second: int) -> int:
    a, b = job_at(w, first), job_at(w, second)
    if b.key < a.key - w.slack or (b.key <= a.key + w.slack and b.rank < a.rank):
        first, second, a, b = second, first, b, a
    b.sibling, b.previous = a.child, first
    job_at(w, a.child).previous = second
    a.child = second
    return first


@compiled
def push(w: Record, heap: int, j: int, key: float, event: int) -> None:
    """Sets a timer. Those of one instant go off by event, and in random order within an event."""
    job, head = job_at(w, j), job_at(w, heap)
    job.key, job.event, job.rank, job.child = key, event, event + uniform(w), NONE
    head.child = _meld(w, head.child, j) if head.child else j
    root = job_at(w, head.child)
    root.previous, root.sibling = heap, NONE


@compiled
def cancel(w: Record, j: int) -> None:
    """Takes a timer out of its heap, if it is in one; its children, paired up, take its place."""
    job = job_at(w, j)
    if job.previous == NONE:
        return
    rest, pairs = job.child, NONE
    while rest:
        pair, second = rest, job_at(w, rest).sibling
        rest = job_at(w, second).sibling
        if second:
            pair = _meld(w, pair, second)
        job_at(w, pair).sibling = pairs
        pairs = pair
    heir = job.sibling
    if pairs:
        heir, rest = pairs, job_at(w, pairs).sibling
        while rest:
            pair, rest = rest, job_at(w, rest).sibling
            heir = _meld(w, heir, pair)
        job_at(w, heir).sibling = job.sibling
        job_at(w, job.sibling).previous = heir
    job_at(w, heir).previous = job.previous
    previous = job_at(w, job.previous)
    if previous.child == j:
        previous.child = heir
    else:
        previous.sibling = heir
    job.previous = NONE
    if job.event == PACED:
        job.event = MOVE


@compiled
def insert(w: Record, j: int, ahead_of: int) -> None:
    """Puts a job into a list; ahead of the list's own fixture is at its end."""
    job, after = job_at(w, j), job_at(w, ahead_of)
    job.before, job.after = after.before, ahead_of
    job_at(w, after.before).after = j
    after.before = j


@compiled
def unlink(w: Record, j: int) -> None:
    job = job_at(w, j)
    job_at(w, job.before).after = job.after
    job_at(w, job.after).before = job.before


@compiled
def send(w: Record, j: int, stop: int) -> None:
    """Has a job move to a stop at this instant. One job is carried past the calendar, since it is mostly alone."""
    job_at(w, j).stop = stop
    if w.carried:
        push(w, CALENDAR, j, w.now, MOVE)
    else:
        w.carried = j


@compiled
def create(w: Record, origin: int, parent: int, luck: float) -> int:
    j = w.free
    if j:
        w.free = job_at(w, j).after
    else:
        j = w.used
        w.used += 1
        if w.used > w.spare_limit:
            w.attention = 1
    job = job_at(w, j)
    job.origin, job.parent, job.luck, job.born, job.event = origin, parent, luck, w.now, MOVE
    job.waited = job_at(w, parent).waited
    job.previous = job.doomed = job.pending = job.unstarted = 0
    job.server = job.held = job.spot = -1
    return j


@compiled
def discard(w: Record, j: int) -> None:
    job_at(w, j).after = w.free
    w.free = j
