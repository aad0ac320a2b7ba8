"""The sojourn of a job in M/M/c that others preempt. It is in service while fewer than c jobs are ahead of it."""

from sojourn.numerics.absorption import AbsorptionTime
from sojourn.numerics.arith import Number
from sojourn.numerics.distributions import Time
from sojourn.numerics.level_samples import Sample, with_sampled_moments
from sojourn.numerics.levels import Levels
from sojourn.numerics.sparse_chain import END, ChainBuilder, SparseChain
from sojourn.numerics.truncation import Cut, DeepeningTime


def preempted_sojourn(found: Levels, servers: int, higher_rate: Number, service_rate: Number, tol: float) -> Time:
    """`found` is the law of the jobs ahead of it on arrival."""
    arith, one = found.arith, found.arith.eye(1)

    def follow(sample: Sample) -> SparseChain:
        builder = ChainBuilder(arith)
        runs = sample.runs(builder, 0, sample.top, lambda _: 1)
        for ahead, chance in zip(sample.levels, sample.vectors, strict=True):
            builder.start(runs[ahead], chance)
            builder.link(runs[ahead], runs[min(ahead + 1, sample.top)], higher_rate, one)
            builder.link(runs[ahead], runs[max(ahead - 1, 0)], min(ahead, servers) * service_rate, one)
            builder.link(runs[ahead], END, (ahead < servers) * service_rate, one)
        return builder.chain(arith.zero)

    def build(missing: float) -> Cut:
        levels, above = found.unrolled(missing)
        return Cut(AbsorptionTime(follow(Sample.whole(levels)), tol), above)

    return with_sampled_moments(DeepeningTime(build, arith, tol), found.at, follow, servers, 1, tol)
