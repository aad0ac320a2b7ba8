"""A limit on the CPU time of one solve."""

import contextlib
import signal
from collections.abc import Iterator


class OutOfTime(BaseException):
    """Not an `Exception`, which a solver might swallow."""


@contextlib.contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Raises `OutOfTime` after so many seconds, and again until it gets through."""

    def give_up(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
