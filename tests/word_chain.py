"""A one-server queue as a brute-force chain on the jobs present, in the order in which they will be served."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from sojourn.model.laws import Law

FRESH = -1  # the phase of a job that has not started


def _moves(model, most):
    """A state is (arrival phase, phase of a service process, jobs), and a job is (class, phase)."""
    stream, is_law = model.arrivals(), isinstance(model.services[0], Law)
    services = [service.phase_form() if is_law else service.stream() for service in model.services]
    ranks = [model.priorities.index(name) if model.priorities else 0 for name in model.class_names]

    def started(phase, own, jobs):
        if not is_law or not jobs or jobs[0][1] != FRESH:
            return [(1, (phase, own, jobs))]
        kind = jobs[0][0]
        return [(p, (phase, own, ((kind, j), *jobs[1:]))) for j, p in enumerate(services[kind].initial)]

    def joined(jobs, kind):
        fixed = 0 if model.discipline == "preemptive" else 1
        place = max([fixed] + [i + 1 for i, job in enumerate(jobs) if ranks[job[0]] <= ranks[kind]])
        return (*jobs[:place], (kind, FRESH), *jobs[place:])

    def moves(state):
        phase, own, jobs = state
        found = [(rate, (to, own, jobs)) for to, rate in enumerate(stream.d0[phase])]
        for kind, (mark,) in enumerate(stream.marks):
            more = joined(jobs, kind) if len(jobs) < most else jobs
            found += [(rate * p, end) for to, rate in enumerate(mark[phase]) for p, end in started(to, own, more)]
        if not is_law and (jobs or model.idle_service == "running"):
            found += [(rate, (phase, to, jobs)) for to, rate in enumerate(services[0].d0[own])]
            found += [(rate, (phase, to, jobs[1:])) for to, rate in enumerate(services[0].d1[own])]
        elif is_law and jobs:
            kind, now = jobs[0]
            law = services[kind]
            found += [(rate, (phase, own, ((kind, to), *jobs[1:]))) for to, rate in enumerate(law.generator[now])]
            found += [(law.exits[now] * p, end) for p, end in started(phase, own, jobs[1:])]
        return [(rate, end) for rate, end in found if rate > 0 and end != state]

    return moves


def count_laws(model, most):
    """{(metric, class name or None): probabilities}, with arrivals lost beyond `most` jobs."""
    moves, states, index, entries = _moves(model, most), [(0, 0, ())], {(0, 0, ()): 0}, []
    for source, state in enumerate(states):
        for rate, end in moves(state):
            if end not in index:
                index[end] = len(states)
                states.append(end)
            entries += [(rate, index[end], source), (-rate, source, source)]
    rates, rows, columns = zip(*entries, strict=True)
    balance = sparse.csc_array((rates, (rows, columns)))
    weights = np.append(1, spsolve(balance[1:, 1:], -balance[1:, [0]].toarray().ravel(), permc_spec="MMD_AT_PLUS_A"))
    laws = {}
    for metric, first in (("jobs", 0), ("queued", 1)):
        for kind, name in [(None, None), *enumerate(model.class_names)]:
            counts = [sum(kind in (None, job[0]) for job in jobs[first:]) for _, _, jobs in states]
            laws[metric, name] = np.bincount(counts, weights / weights.sum())
    return laws


def assert_same_counts(result, most, rtol):
    for (metric, name), law in count_laws(result.model, most).items():
        ours, values = getattr(result.of(job_class=name), metric), np.arange(len(law))
        found = [*ours.pmf([0, 1, 2]), ours.sf(1), ours.mean(), ours.moment(2), ours.moment(3)]
        wanted = [*law[:3], law[2:].sum(), *(law @ values**order for order in (1, 2, 3))]
        np.testing.assert_allclose(found, wanted, rtol=rtol, err_msg=f"{metric} of {name}")
