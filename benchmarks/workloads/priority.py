"""MMAP[K]/PH[K]/1 with non-preemptive priorities, beside BuTools."""

import numpy as np
from harness import Workload
from line_solver.lib.thirdparty.butools.queues import MMAPPH1NPPR
from workloads._marked import Marked

import sojourn as sj


def moments(size: str, title: str, model: Marked) -> Workload:
    def ours() -> list[float]:
        # BuTools serves its last class first.
        result = sj.solve(model.queue(discipline="priority", priorities=model.names[::-1]))
        times = [result.of(job_class=name).sojourn_time for name in model.names]
        return [time.moment(order) for time in times for order in (1, 2)]

    def butools() -> list[float]:
        return list(np.ravel(MMAPPH1NPPR(*model.for_butools(), "stMoms", 2)))

    return Workload("priority", size, f"{title}, two moments by class", ours, {"BuTools MMAPPH1NPPR": butools})


WORKLOADS = [
    moments("small", "2 classes, MMAP(2)/PH(2), load 0.7", Marked.draw(1, 2, 2, 2, 0.7)),
    moments("large", "4 classes, MMAP(8)/PH(4), load 0.95", Marked.draw(2, 4, 8, 4, 0.95)),
]
