"""A progress bar for long runs, and a word about compiling: on a terminal only."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event

_PATIENCE = 0.5  # seconds before the bar shows


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """numba tells its listeners when it compiles, and not when it reads its cache."""

    has_told = False

    def on_start(self, _: Any) -> None:
        if not self.has_told:
            self.has_told = True
            sys.stderr.write("Compiling the simulator. This takes some seconds, once for each installation.\n")

    def on_end(self, _: Any) -> None:
        """The progress bar takes over."""


@contextmanager
def progress(state: Callable[[], tuple[float, float]]) -> Iterator[Callable[[], None]]:
    """Gives a function to call now and then. `state` tells the work done, and how much is now expected in all."""
    if not (sys.stderr and sys.stderr.isatty()) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    due = time.monotonic() + _PATIENCE
    bars: list[Any] = []

    def tick() -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        due = time.monotonic() + 0.1
        if not bars:
            bars.append(stack.enter_context(_bar()))
            bars[0].add_task("simulating")
        done, total = state()
        bars[0].update(bars[0].task_ids[0], completed=done, total=max(total, done * 1.01), refresh=True)

    with ExitStack() as stack:
        stack.enter_context(event.install_listener("numba:compile", _CompileNotice()))
        yield tick


def _bar() -> Any:
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
