"""What a plugin returns (`Solution`), and what users read it through (`Result`)."""

from sojourn.result.distribution import Distribution
from sojourn.result.metrics import Metrics, Result, Snapshot
from sojourn.result.solution import COUNTS, METRICS, NUMBERS, TIMES, Readings, Solution, over_classes, read

__all__ = [
    "COUNTS",
    "METRICS",
    "NUMBERS",
    "TIMES",
    "Distribution",
    "Metrics",
    "Readings",
    "Result",
    "Snapshot",
    "Solution",
    "over_classes",
    "read",
]
