"""MAP/G/1/K beside LINE."""

from harness import Workload
from line_solver.api.qsys.mapg1k import qsys_mmapg1k
from workloads._marked import Marked

import sojourn as sj

SHAPE = 1.7


def losses(size: str, phases: int, room: int, load: float) -> Workload:
    drawn = Marked.draw(3, 1, phases, 1, load)
    scale = -1 / (drawn.laws[0][1][0, 0] * SHAPE)

    def ours() -> list[float]:
        result = sj.solve(sj.Queue(sj.MAP(drawn.d0, drawn.marks[0]), sj.Gamma(SHAPE, scale), capacity=room))
        return [result.loss_probability, result.jobs.mean()]

    def line() -> list[float]:
        found = qsys_mmapg1k(drawn.d0, drawn.marks, {"type": "gamma", "alpha": SHAPE, "theta": scale}, room)
        return [found["lossAggregate"], found["meanQueueLength"]]

    title = f"MAP({phases})/gamma/1/{room}, load {load}, loss and mean"
    return Workload("finite", size, title, ours, {"LINE qsys_mmapg1k": line})


WORKLOADS = [losses("small", 2, 20, 0.8), losses("large", 8, 420, 0.95)]
