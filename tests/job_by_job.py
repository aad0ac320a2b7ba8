"""A queue's chain with every job listed in order, solved flat: no multisets, no levels and no tagged jobs."""

import itertools

import numpy as np
from scipy.sparse import csc_array, diags_array
from scipy.sparse.linalg import spsolve


def _begun(law, serving, count):
    """Each way to start jobs until `count` are in service, with its probability."""
    for phases in itertools.product(range(len(law.initial)), repeat=count - len(serving)):
        yield tuple(sorted(serving + phases)), np.prod(law.initial[list(phases)])


def _moves(queue, state, limit):
    phase, inside, serving, orbit = state
    stream, law, retrial = queue.arrivals(), queue.services[0].phase_form(), queue.retrial
    room = queue.room if retrial else queue.capacity or limit

    def to(rate, phase, inside, serving, orbit):
        count = min(inside, queue.servers) if queue.makes_wait else inside
        return [((phase, inside, s, min(orbit, limit)), rate * p) for s, p in _begun(law, serving, count)]

    for after in range(stream.order):
        yield from to(stream.d0[phase, after], after, inside, serving, orbit)
        for size, batch in enumerate(stream.batches, 1):
            entering, balk = min(size, room - inside), retrial.balk if retrial else 1
            for share, joining in ((balk, 0), (1 - balk, size - entering)):
                yield from to(batch[phase, after] * share, after, inside + entering, serving, orbit + joining)
    for index, own in enumerate(serving):
        pace, others = queue.speed(inside) / len(serving), serving[:index] + serving[index + 1 :]
        yield from to(pace * law.exits[own], phase, inside - 1, others, orbit)
        for after in range(len(law.initial)):
            yield from to(pace * law.generator[own, after], phase, inside, (*others, after), orbit)
    if queue.patience and inside > len(serving):
        yield from to((inside - len(serving)) * queue.patience.rate, phase, inside - 1, serving, orbit)
    if orbit:
        yield from to(orbit * retrial.abandon_rate, phase, inside, serving, orbit - 1)
        threshold = room - 1 if retrial.threshold is None else np.broadcast_to(retrial.threshold, stream.order)[phase]
        if inside <= threshold:
            rate = retrial.rate * (orbit if retrial.policy == "linear" else 1)
            yield from to(rate, phase, inside + 1, serving, orbit - 1)


def count_laws(queue, limit=0):
    """The probabilities of `jobs` and of `queued`. An unlimited room or orbit is cut at `limit`."""
    states, links = [(0, 0, (), 0)], []
    index = {states[0]: 0}
    for source, state in enumerate(states):
        for target, rate in _moves(queue, state, limit):
            if rate > 0 and target != state:
                if target not in index:
                    index[target] = len(states)
                    states.append(target)
                links.append((rate, source, index[target]))
    rates, sources, targets = zip(*links, strict=True)
    moves = csc_array((rates, (sources, targets)), shape=(len(states),) * 2)
    balance = csc_array((moves - diags_array(moves.sum(axis=1))).T)
    weights = np.append(1, spsolve(balance[1:, 1:], -balance[1:, [0]].toarray().ravel()))
    jobs, served = np.array([(inside + orbit, len(serving)) for _, inside, serving, orbit in states]).T
    return (np.bincount(counts, weights / weights.sum()) for counts in (jobs, jobs - served))


def assert_same_counts(result, limit=0):
    for ours, expected in zip((result.jobs, result.queued), count_laws(result.model, limit), strict=True):
        levels = np.arange(len(expected))
        np.testing.assert_allclose(ours.pmf(levels[:6]), expected[:6], rtol=1e-7, atol=1e-13)
        for order in (1, 2):
            np.testing.assert_allclose(ours.moment(order), expected @ levels**order, rtol=1e-7, atol=1e-13)


def assert_consistent(time):
    """The mean of a time comes from Little's law and its shape from a tagged job, so each checks the other."""
    ends = np.concatenate([[0], np.geomspace(1e-4, 1, 24)]) * time.isf(1e-10)
    nodes, weights = np.polynomial.legendre.leggauss(10)
    x, weights = ends[:-1, None] + np.diff(ends)[:, None] * (nodes + 1) / 2, np.diff(ends)[:, None] * weights / 2
    tail = time.sf(x)
    np.testing.assert_allclose((weights * tail).sum(), time.mean(), rtol=1e-6)
    np.testing.assert_allclose((weights * 2 * x * tail).sum(), time.moment(2), rtol=1e-6)
    np.testing.assert_allclose((weights * time.pdf(x)).sum(), time.sf(0), rtol=1e-6)
    np.testing.assert_allclose(time.cdf(x[::4]), 1 - tail[::4], atol=1e-7)
