"""MMAP[K]/G[K]/1 beside LINE, which is given the same closed-form transforms."""

import math

import numpy as np
from harness import Workload
from line_solver.api.qsys.mmapgk1 import qsys_mmapgk1
from workloads._marked import Marked

import sojourn as sj

SHAPES = (2.5, 0.6, 7.5)


def tails(size: str, phases: int, classes: int, load: float) -> Workload:
    drawn = Marked.draw(5, classes, phases, 1, load)
    arrival, names = [drawn.d0, sum(drawn.marks), *drawn.marks], drawn.names
    laws = [(shape, -1 / (generator[0, 0] * shape)) for shape, (_, generator) in zip(SHAPES, drawn.laws, strict=False)]

    def solved() -> sj.Result:
        process = sj.MMAP(drawn.d0, dict(zip(names, drawn.marks, strict=True)))
        return sj.solve(sj.Queue(process, {name: sj.Gamma(*law) for name, law in zip(names, laws, strict=True)}))

    points = solved().waiting_time.mean() * np.array([0.5, 1.0, 3.0])

    def ours() -> list[float]:
        result = solved()
        waits = [result.of(job_class=name).waiting_time for name in names]
        return [*(wait.mean() for wait in waits), *np.ravel([wait.sf(points) for wait in waits])]

    def transform(shape: float, scale: float) -> dict[str, object]:
        moments = [math.prod((shape + j) * scale for j in range(order)) for order in range(1, 5)]
        return {"lst": lambda s: (1 + scale * s) ** -shape, "moments": moments}

    def line() -> list[float]:
        found = qsys_mmapgk1(arrival, [transform(*law) for law in laws], points)
        return [*np.ravel(found.meanWaitingTime), *(1 - np.ravel(found.waitCDF))]

    title = f"MMAP({phases})/gamma/1, {classes} classes, load {load}, means and tails"
    return Workload("mmapgk1", size, title, ours, {"LINE qsys_mmapgk1": line}, rtol=1e-5)


WORKLOADS = [tails("small", 2, 2, 0.7), tails("large", 8, 3, 0.98)]
