"""What a queue would have made of a trace: the target of a fit, and its check."""

import heapq

import numpy as np

from sojourn.numerics.arith import Matrix, Vector

_SEED = 0
_SAMPLED = 400_000  # jobs that a quantile is read from


def sojourn_times(gaps: Vector, work: Matrix) -> Matrix:
    """Lindley's recursion at one FCFS server that starts empty. Each row of `work` is a pass over the trace."""
    walk = np.zeros_like(work)
    np.cumsum(work[:, :-1] - gaps, axis=1, out=walk[:, 1:])
    walk -= np.minimum.accumulate(walk, axis=1)
    return walk + work


def sojourn_times_at(servers: int, gaps: Vector, work: Vector) -> Vector:
    """One pass over the trace at several FCFS servers."""
    free, times = [0.0] * min(servers, len(work)), []
    for arrival, amount in zip([0.0, *np.cumsum(gaps).tolist()], work.tolist(), strict=True):
        done = max(arrival, free[0]) + amount
        heapq.heapreplace(free, done)
        times.append(done - arrival)
    return np.array(times)


def erlang_replay(gaps: Vector, means: Vector, levels: Vector, jobs: int = 2_000_000, phases: int = 1) -> Matrix:
    """For Erlang service of each mean, the mean sojourn time and its quantiles over about `jobs` jobs."""
    length = len(gaps) + 1
    work = np.random.default_rng(_SEED).gamma(phases, 1 / phases, (max(1, jobs // length), length))
    rows = []
    for mean in means:
        times = sojourn_times(gaps / mean, work)
        stride = max(1, times.size // _SAMPLED)
        stride += length % stride == 0 and stride > 1  # so that passes are sampled at different jobs
        rows.append([times.mean(), *np.quantile(times.ravel()[::stride], levels)])
    return np.array(rows) * means[:, None]
