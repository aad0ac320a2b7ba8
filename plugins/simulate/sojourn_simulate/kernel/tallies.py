"""What is measured: how long each count lasts, and how each stay ends."""

import numpy as np

from sojourn_simulate.kernel.records import (
    LOST,
    SERVED,
    SOJOURN,
    Record,
    bin_at,
    compiled,
    dwell_at,
    sums_at,
    tally_at,
)


@compiled
def count(w: Record, index: int, jobs: int, queued: int) -> None:
    """Changes the counts of a tally, and of the whole that it is part of."""
    while index:
        tally = tally_at(w, index)
        elapsed = w.now - tally.last
        if elapsed:
            sums = sums_at(w, index)
            sums.jobs += elapsed * tally.jobs
            sums.queued += elapsed * tally.queued
            dwell_at(tally, tally.jobs).jobs += elapsed
            dwell_at(tally, tally.queued).queued += elapsed
            tally.last = w.now
        tally.jobs += jobs
        tally.queued += queued
        if tally.jobs > tally.limit or tally.queued > tally.limit:
            w.attention = 1
        index = tally.whole


@compiled
def _file(w: Record, histogram: int, time: float) -> None:
    """Bins a time by the leading bits of its float. A bin holds on to a value that comes twice running: an atom."""
    position = 0
    if time > w.slack:
        above = np.float64(time).view(np.int64) - np.float64(w.slack).view(np.int64)
        position = (above >> w.bin_shift) + 1
        if position >= w.bin_count:
            position = w.bin_count - 1
    entry = bin_at(w, histogram * w.bin_count + position)
    entry.count += 1
    if -w.slack <= time - entry.value <= w.slack:
        entry.repeats += 1
    elif entry.repeats < 2:
        entry.value, entry.repeats = time, 1


@compiled
def observe(w: Record, index: int, fate: int, wait: float, sojourn: float) -> None:
    """Records the end of a stay."""
    if not index:
        return
    sums, histograms = sums_at(w, index), tally_at(w, index).histograms
    if fate == LOST:
        sums.lost += 1
        return
    if fate == SERVED:
        sums.served += 1
        sums.served_wait += wait
    else:
        sums.abandoned += 1
        sums.abandoned_wait += wait
    sums.waited += wait > w.slack
    sums.sojourn += sojourn
    _file(w, histograms + fate, wait)
    _file(w, histograms + SOJOURN, sojourn)
