"""The `sojourn` command."""

import io
import json
import math
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from sojourn.cli import commands
from sojourn.cli.parser import build_parser
from sojourn.errors import ModelError, NoMethodError, SojournError

BAD_INPUT = 2
INTERRUPTED = 130


def _for_json(value: Any) -> Any:
    """JSON has no infinity, and a double would drop digits: both are written as text."""
    if isinstance(value, Mapping):
        return {key: _for_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | frozenset):
        return [_for_json(entry) for entry in (sorted(value) if isinstance(value, frozenset) else value)]
    if value is None or isinstance(value, bool | int | str):
        return value
    if value in (math.inf, -math.inf):
        return str(float(value))
    return value if isinstance(value, float) else str(value)


def _show(output: Any, *, as_json: bool) -> None:
    try:
        print(json.dumps(_for_json(output), indent=2) if as_json else output, flush=True)
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments.command == "sweep" and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a stopped sweep saves its rows
    try:
        output, status = getattr(commands, arguments.command)(arguments)
    except SojournError as error:
        print(f"sojourn: {error}", file=sys.stderr)
        if arguments.json:
            reasons = {"reasons": error.reasons} if isinstance(error, NoMethodError) else {}
            _show({"error": type(error).__name__, "message": str(error), **reasons}, as_json=True)
        return BAD_INPUT if isinstance(error, ModelError) else commands.NO_ANSWER
    except KeyboardInterrupt:
        print("sojourn: interrupted", file=sys.stderr)
        return INTERRUPTED
    _show(output, as_json=arguments.json)
    return int(status)
