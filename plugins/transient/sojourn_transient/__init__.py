"""Queues and chains over time: the state at given times, and the time until a level is first reached."""

from sojourn.hooks import Options, Verdict, hookimpl
from sojourn.model import Model
from sojourn.numerics.arith import Arith
from sojourn.result import Solution

ABOUT = {
    "transient": {
        "accepts": "times=[...] for Markovian queues whose classes share their laws, and for chains; overloaded too",
        "gives": "jobs, queued, utilization and throughput at each time",
        "costs": "the states within reach, times the events until the last time or their logarithm",
    },
    "passage": {
        "accepts": "busy_period and time_to_reach for the same models; falls of M/G/1 for any law",
        "gives": "the distribution of the time",
        "costs": "linear in the levels on the way, cubic in their phases",
    },
}

_NO_TIMES = Verdict.refuse("transient", "needs times=[...]")
_NO_PASSAGE = Verdict.refuse("passage", "answers only busy_period and time_to_reach")


@hookimpl
def applicable(model: Model, options: Options) -> tuple[Verdict, Verdict]:
    if not options.features:
        return _NO_TIMES, _NO_PASSAGE
    from sojourn_transient import verdicts

    if options.passage is None:
        return verdicts.transient(model, options), _NO_PASSAGE
    return _NO_TIMES, verdicts.passage(model, options)


@hookimpl
def arith_supported(arith: Arith, model: Model, options: Options) -> bool | str:
    from sojourn_transient.verdicts import is_rational

    return not arith.rational or is_rational(model, options) or "this answer is irrational in general"


@hookimpl
def solve(model: Model, options: Options) -> Solution:
    if options.passage is None:
        from sojourn_transient.snapshots import analyze
    else:
        from sojourn_transient.passage import analyze
    return analyze(model, options)
