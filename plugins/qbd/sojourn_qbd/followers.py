"""Counts of jobs as the arrivals that follow a job while it stays. This needs no QBD, so it serves classes too."""

from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.linalg import kron, with_diagonal
from sojourn.numerics.streams import Stream
from sojourn.numerics.sylvester import Race
from sojourn.numerics.tail_count import TailCount, in_stacks, weight_limits
from sojourn.numerics.workload import Workload


def followers(
    workload: Workload, stream: Stream, index: int | None, mean: Number, tol: float, *, in_service: bool
) -> TailCount:
    """The jobs of one class, or of all, with or without the one in service."""
    fluid, arith = workload.fluid, workload.arith
    marks, phases = stream.d1 if index is None else stream.marks[index][0], with_diagonal(stream.d0 + stream.d1)
    # `ends` holds the rate at which a stay ends in each rising state, by the arrival phase in which it began.
    if in_service:
        ends = fluid.to_down.reshape(fluid.rising, -1, stream.order).sum(axis=1)
        for other, cut in enumerate(fluid.cuts):
            if index not in (None, other):
                ends[cut] = arith.zero
    else:
        ends = workload.psi @ kron(arith.ones((fluid.falling // stream.order, 1)), marks)
    plain = Race(workload.clock, phases, arith.zeros(stream.order))
    terms = [plain.times(ends)]

    def binomial(order: int) -> Number:
        while len(terms) < order:
            terms.append(plain.times(terms[-1] @ marks))
        return workload.mass @ terms[order - 1].sum(axis=1)

    def tail(rest: Vector) -> tuple[Vector, Vector]:
        race = Race(workload.clock, phases - rest[:, None, None] * marks, rest[:, None] * marks.sum(axis=1))
        times = race.times(ends)
        return times.sum(axis=-1) @ workload.mass, abs(times).sum(axis=-1) @ abs(workload.mass) * (16 * arith.eps)

    def limit() -> float:
        damped = phases - arith.number(workload.decay) * arith.eye(stream.order)
        return 0.999 * float(weight_limits(damped[None], marks, arith)[0])

    entries = (fluid.rising + stream.order) * stream.order
    return TailCount(mean, binomial, in_stacks(tail, entries), limit, arith, tol)
