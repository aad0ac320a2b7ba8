"""MAP/PH/1 beside BuTools."""

import numpy as np
from harness import Workload
from line_solver.lib.thirdparty.butools.queues import MMAPPH1FCFS
from scipy.linalg import expm
from workloads._marked import Marked

import sojourn as sj


def moments(size: str, title: str, model: Marked) -> Workload:
    def ours() -> list[float]:
        time = sj.solve(model.queue()).sojourn_time
        return [time.moment(order) for order in (1, 2, 3)]

    def butools() -> list[float]:
        return list(np.ravel(MMAPPH1FCFS(*model.for_butools(), "stMoms", 3)))

    return Workload("qbd", size, f"{title}, three moments", ours, {"BuTools MMAPPH1FCFS": butools})


def tails(size: str, title: str, model: Marked) -> Workload:
    points = sj.solve(model.queue()).sojourn_time.mean() * np.array([1.0, 3.0, 10.0])

    def ours() -> list[float]:
        time = sj.solve(model.queue()).sojourn_time
        return [*time.sf(points), time.ppf(0.99)]

    def butools() -> list[float]:
        """It has no quantile, so its matrix-exponential form is searched by Newton's method on the log of the tail."""
        initial, generator = map(np.asarray, MMAPPH1FCFS(*model.for_butools(), "stDistrME"))
        rows = [initial @ expm(generator * point) for point in points]
        x, row = points[1], rows[1]
        while abs(step := np.log(100 * row.sum()) * row.sum() / -(row @ generator).sum()) > 1e-4 * x:
            x += step
            row = initial @ expm(generator * x)
        return [*(row.sum() for row in rows), x + step]

    return Workload("qbd", size, f"{title}, tails and a quantile", ours, {"BuTools MMAPPH1FCFS": butools})


WORKLOADS = [
    moments("small", "MAP(2)/PH(2)/1, load 0.7", Marked.draw(1, 1, 2, 2, 0.7)),
    tails("small", "MAP(2)/PH(3)/1, load 0.8", Marked.draw(2, 1, 2, 3, 0.8)),
    tails("large", "MAP(24)/PH(24)/1, load 0.99", Marked.draw(3, 1, 24, 24, 0.99)),
]
