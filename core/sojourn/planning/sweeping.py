"""Solves a model over a grid of field values."""

import csv
import io
import math
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import islice, product
from pathlib import Path
from typing import Any

from attrs import frozen

from sojourn import registry
from sojourn.errors import AccuracyError, ApproximationWarning, ModelError, NoMethodError, SojournError, UnstableError
from sojourn.keywords import checked_options
from sojourn.model import Model, Source, values
from sojourn.model.files import write_file
from sojourn.model.scipy_laws import is_scipy
from sojourn.planning import fields
from sojourn.planning.targets import Measure, parse_measure
from sojourn.selector import methods, solve

MAX_POINTS = 1_000_000
DEFAULT_METRICS = (
    "sojourn_time.mean", "sojourn_time.p99", "waiting_time.mean", "jobs.mean",
    "utilization", "throughput", "loss_probability", "abandon_probability",
)  # fmt: skip
_STATUS = {ModelError: "invalid", UnstableError: "unstable", NoMethodError: "no method", AccuracyError: "inaccurate"}
_MOST_DASK_TASKS = 1000
_WORTH_SPREADING = 2.0  # seconds of work left; starting the workers takes about one

Row = dict[str, Any]


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C during a sweep. `frame` holds the finished rows."""

    def __init__(self, frame: Any) -> None:
        super().__init__(f"the sweep was interrupted after {len(frame)} rows")
        self.frame = frame


@frozen
class _Task:
    """Everything that a worker needs, the plugins registered by hand included."""

    model: Model
    paths: dict[str, list[str]]
    measures: list[Measure]
    keywords: dict[str, Any]
    plugins: dict[str, object]

    def __call__(self, index: int, point: tuple[Any, ...]) -> tuple[int, Row]:
        for name in self.plugins.keys() - registry.registered().keys():
            registry.register(self.plugins[name], name)
        chosen = dict(zip(self.paths, point, strict=True))
        row: Row = {name: _cell(value) for name, value in chosen.items()} | {"status": "ok"}
        try:
            result = solve(self._model(chosen), **self.keywords)
        except SojournError as error:
            return index, row | {"status": _status(error), "note": str(error).splitlines()[0]}
        row |= {"method": result.method, "exact": result.exact, "error": result.error}
        notes = list(result.notes)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ApproximationWarning)
            for measure in self.measures:
                try:
                    row[measure.text] = measure.read(result)
                    if result.exact and not measure.is_exact(result):
                        notes.append(f"{measure.text} is approximate")
                except SojournError as error:
                    notes.append(f"{measure.text}: {str(error).splitlines()[0]}")
        return index, row | {"note": "; ".join(notes)}

    def each(self, points: list[Any]) -> list[tuple[int, Row]]:
        return [self(*point) for point in points]

    def check_some_point(self, grid: list[list[Any]]) -> None:
        """A grid without one well-formed model is bad input, and must not replace a file."""
        first = None
        for point in product(*grid):
            try:
                self._model(dict(zip(self.paths, point, strict=True)))
            except ModelError as error:
                first = first or error
            else:
                return
        raise first or AssertionError

    def _model(self, chosen: dict[str, Any]) -> Model:
        """Fields that must agree, such as servers and capacity, may need the other order; the load comes last."""
        names = [name for name in chosen if name != "load"]
        try:
            model = self._changed(names, chosen)
        except ModelError:
            model = self._changed(names[::-1], chosen)
        return fields.changed(model, ["load"], chosen["load"]) if "load" in chosen else model

    def _changed(self, names: list[str], chosen: dict[str, Any]) -> Model:
        model = self.model
        for name in names:
            model = fields.changed(model, self.paths[name], chosen[name])
        return model


def _status(error: SojournError) -> str:
    return next((status for kind, status in _STATUS.items() if isinstance(error, kind)), "failed")


def _cell(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    try:
        return value.item() if hasattr(value, "item") else float(values.number(value))
    except (ModelError, ValueError):
        return str(value)  # a discipline or a law


def _on_every_core(task: _Task, points: Iterator[Any], workers: int | None) -> Iterator[tuple[int, Row]]:
    import joblib

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tasks.*(cancelled|not used)")  # joblib's remark on an interruption
        parallel = joblib.Parallel(workers or -1, return_as="generator_unordered")
        yield from parallel(joblib.delayed(task)(*point) for point in points)


def _on_cluster(task: _Task, points: list[Any], dask: Any) -> Iterator[tuple[int, Row]]:
    with ExitStack() as stack:
        client, size = _client(dask, stack), -(-len(points) // _MOST_DASK_TASKS)
        from distributed import as_completed

        futures = [client.submit(task.each, points[k : k + size], pure=False) for k in range(0, len(points), size)]
        stack.callback(client.cancel, futures)
        for _, rows in as_completed(futures, with_results=True):
            yield from rows


def _client(dask: Any, stack: ExitStack) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ModelError("needs the package distributed; install Sojourn with its extra, '.[dask]'", "dask") from None
    if isinstance(dask, Client):
        return dask
    try:
        local = {"dashboard_address": None, "threads_per_worker": 1}
        return stack.enter_context(Client(**local) if dask == "local" else Client(dask, timeout=10))
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"cannot reach the scheduler: {error}", "dask") from None


def _rows(task: _Task, grid: list[list[Any]], workers: int | None, dask: Any) -> Iterator[tuple[int, Row]]:
    """In this process while the sweep looks short, and then on every core."""
    points, total = enumerate(product(*grid)), math.prod(map(len, grid))
    if dask is not None:
        yield from _on_cluster(task, list(points), dask)
        return
    if workers in (None, 1):
        for point in islice(points, 1):  # the first pays for imports, so it says little about the rest
            yield task(*point)
        started, done = time.perf_counter(), 0
        for done, point in points:
            yield task(done, point)
            if workers is None and (time.perf_counter() - started) / done * (total - done - 1) > _WORTH_SPREADING:
                break
        if done == total - 1:
            return
    yield from _on_every_core(task, points, workers)


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


class _Table:
    """The finished rows in grid order, saved whole now and then so that a killed sweep leaves a good file."""

    def __init__(self, columns: list[str], output: Path | None) -> None:
        self.columns, self.output, self.rows = columns, output, dict[int, Row]()
        self.next_save = 0.0

    def add(self, index: int, row: Row) -> None:
        self.rows[index] = row
        if time.perf_counter() >= self.next_save:
            self.save()

    def frame(self) -> Any:
        import pandas as pd

        frame = pd.DataFrame([self.rows[index] for index in sorted(self.rows)], columns=self.columns)
        return frame.astype({"exact": "boolean", "method": "string"})

    def save(self) -> None:
        if self.output is None or not self.rows:
            return
        started = time.perf_counter()
        if self.output.suffix.lower() == ".parquet":
            frame = self.frame()
            mixed = {name: "string" for name, dtype in frame.dtypes.items() if dtype == "object"}
            write_file(self.output, frame.astype(mixed).to_parquet(index=False))
        else:
            text = io.StringIO()
            cells: list[list[Any]] = [list(map(self.rows[index].get, self.columns)) for index in sorted(self.rows)]
            csv.writer(text).writerows(map(_as_text, row) for row in [self.columns, *cells])
            write_file(self.output, text.getvalue().encode())
        self.next_save = time.perf_counter() + 20 * (time.perf_counter() - started)


def _grid(vary: Any) -> list[list[Any]]:
    if not isinstance(vary, Mapping) or not vary:
        raise ModelError("must map at least one field to its values", "vary")
    sizes = [len(entries) for entries in vary.values() if hasattr(entries, "__len__")]
    if (points := math.prod(sizes)) > MAX_POINTS:
        raise ModelError(f"the grid has {points:,} points, and the limit is {MAX_POINTS:,}; split it", "vary")
    grid = [values.inside(f"vary.{name}", values.items, entries) for name, entries in vary.items()]
    if not all(grid):
        raise ModelError("a field has no values", "vary")
    return grid


def sweep(
    model: Model,
    vary: Mapping[str, Any],
    *,
    metrics: Sequence[str] = DEFAULT_METRICS,
    output: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    dask: Any = None,
    progress: bool = True,
    **keywords: Any,
) -> Any:
    """A pandas data frame with a row for each combination of values. A point without an answer is a row that says why.

    Args:
        model: The model to start from.
        vary: Each field's values, as in `{"load": [0.5, 0.9], "servers": [1, 2, 4]}`.
        metrics: The columns to read, such as `sojourn_time.p99` or `cpu.utilization`.
        output: A `.csv` or `.parquet` file, which holds the finished rows from the first one on.
        workers: The number of processes. By default every core, once the sweep is long enough to gain.
        dask: A scheduler's address, a `Client`, or `"local"`.
        progress: Show a progress bar on a terminal or in a notebook.
        **keywords: Those of `solve`.

    Raises:
        SweepInterrupted: On Ctrl-C; its `frame` holds the finished rows.
    """
    from rich.console import Console
    from rich.progress import Progress

    if checked_options(model, keywords).times is not None:
        raise ModelError("a sweep works on the steady state", "times")
    methods(model, **keywords)  # refuses an unknown method or setting once, and not in every row
    grid = _grid(vary)
    texts = [metrics] if isinstance(metrics, str) else dict.fromkeys(metrics)
    measures = [values.inside("metric", lambda text: parse_measure(model, text), text) for text in texts]
    are_laws = [isinstance(entries[0], Mapping | Source) or is_scipy(entries[0]) for entries in grid]
    paths = {name: fields.steps(model, name, whole=whole) for name, whole in zip(vary, are_laws, strict=True)}
    task = _Task(model, paths, measures, keywords, registry.registered())
    task.check_some_point(grid)
    file = None if output is None else Path(output)
    if file and file.suffix.lower() not in (".csv", ".parquet"):
        raise ModelError(f"{file} must end in .csv or .parquet", "output")
    count = None if workers is None else values.inside("workers", lambda value: values.whole(value, 1, 4096), workers)
    table = _Table([*vary, "status", *(m.text for m in measures), "method", "exact", "error", "note"], file)
    console = Console(stderr=True)
    try:
        with (
            Progress(
                console=console, transient=True, disable=not (progress and (console.is_terminal or console.is_jupyter))
            ) as bar,
            closing(_rows(task, grid, count, dask)) as rows,  # type: ignore[type-var]
        ):
            for index, row in bar.track(rows, total=math.prod(map(len, grid)), description="sweep"):
                table.add(index, row)
    except KeyboardInterrupt:
        raise SweepInterrupted(table.frame()) from None
    finally:
        table.save()
    return table.frame()
