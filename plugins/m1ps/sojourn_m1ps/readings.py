"""What every single-server sharing queue reports alike."""

from sojourn.numerics.arith import Arith, Number
from sojourn.numerics.distributions import Atoms, Table
from sojourn.result.solution import Readings


def nobody_waits(rate: Number, load: Number, arith: Arith) -> Readings:
    return {
        "queued": lambda: Table(arith.ones(1), arith),
        "waiting_time": lambda: Atoms.at(0, arith),
        "wait_probability": arith.zero,
        "throughput": rate,
        "utilization": load,
    }
