"""The arguments of each command."""

import argparse
from typing import Any

_FIT_COLUMNS = {
    "--time-column": "the column of timestamps, by name or number",
    "--gap-column": "the column of interarrival times",
    "--service-column": "the column of service times; '' for none",
    "--class-column": "the column of class names; '' for none",
}
_FIT_LAYOUT = {
    "--unit": "of the timestamps or gaps, if they are bare numbers: ns, us, ms, s, min, h or d",
    "--service-unit": "of the service times",
    "--date-format": "day-first, month-first, or a pattern such as %%d.%%m.%%Y %%H:%%M",
    "--time-zone": "of timestamps that have none, such as Europe/Paris",
    "--decimal": "the decimal mark, . or ,",
    "--separator": "between cells: one character, tab or space",
    "--ties": "keep (default): equal timestamps are a batch; spread: they come from a coarse clock",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"sojourn {version('sojourn')}")
        parser.exit()


def _solver_options(command: argparse.ArgumentParser, *, transient: bool = False) -> None:
    command.add_argument("model", metavar="MODEL", help="a .toml, .json or .jsimg file")
    group = command.add_argument_group("solving")
    group.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE", help="change the model first")
    group.add_argument("--method", help="use this method, and no other")
    group.add_argument("--arith", help="double (default), real:<digits> or exact")
    group.add_argument("--tol", help="the relative error allowed (default 1e-8; 0.01 for simulate)")
    group.add_argument("--seed", help="for simulate (default 0)")
    group.add_argument("--setting", action="append", default=[], metavar="NAME=VALUE", help="a knob of the method")
    if transient:
        group.add_argument("--times", metavar="T,T,...", help="solve for these times, a list or FROM:TO:COUNT")
        group.add_argument("--initial-jobs", metavar="N", help="the jobs present at time 0")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sojourn",
        description="How long jobs wait: means, tails and whole distributions for queues and networks.",
        epilog="Exit status: 0 on success, 2 for bad input, 3 where the model has no answer.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, purpose: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.add_argument("--json", action="store_true", help="print JSON")
        return command

    solve = add("solve", "print the means and quantiles of a model")
    solve.add_argument("--within", metavar="T", help="also show the service level: the share that starts within T")
    _solver_options(solve, transient=True)

    _solver_options(add("methods", "list the methods that apply to a model, and why the others refuse"), transient=True)

    fit = add("fit", "fit a model to a log of arrivals")
    fit.add_argument("trace", metavar="TRACE", help="CSV, Parquet or plain text, gzipped or not")
    fit.add_argument("-o", "--output", metavar="MODEL", help="the .toml or .json file to write")
    fit.add_argument(
        "--service", metavar="LAW", help="a mean (0.02, 20ms), a law (erlang:phases=3,mean=0.02) or its file"
    )
    fit.add_argument("--servers", default=1, metavar="N", help="of the model that is written (default 1)")
    fit.add_argument("--max-phases", default=16, metavar="N", help="of the arrival process (default 16)")
    group = fit.add_argument_group("reading the file, where it cannot be told")
    for option, purpose in (_FIT_COLUMNS | _FIT_LAYOUT).items():
        group.add_argument(option, help=purpose, metavar="COLUMN" if option in _FIT_COLUMNS else "X")

    size = add("size", "find the cheapest value of a field that meets targets")
    size.add_argument(
        "--vary",
        required=True,
        action="append",
        metavar="FIELD",
        help="servers, capacity, load, arrival.rate, service.mean, ...",
    )
    size.add_argument(
        "--target", required=True, action="append", help="such as 'sojourn_time.p99 <= 0.5'; repeat for several"
    )
    size.add_argument("-o", "--output", metavar="MODEL", help="write the model with the answer in it")
    _solver_options(size)

    sweep = add("sweep", "solve a model over a grid of values")
    sweep.add_argument(
        "--vary",
        required=True,
        action="append",
        metavar="FIELD=VALUES",
        help="a list 1,2,4 or FROM:TO:COUNT; repeat for a grid",
    )
    sweep.add_argument("--metric", action="append", help="a column such as cpu.sojourn_time.p95; repeat for several")
    sweep.add_argument("-o", "--output", metavar="TABLE", help="the .csv or .parquet file to write")
    sweep.add_argument("--workers", metavar="N", help="processes (default: every core)")
    sweep.add_argument("--dask", metavar="ADDRESS", help="run on the Dask scheduler at this address, or 'local'")
    _solver_options(sweep)

    report = add("report", "write one self-contained HTML page about a model")
    report.add_argument("-o", "--output", metavar="PAGE", help="the .html file to write (default: print it)")
    _solver_options(report)
    return parser
