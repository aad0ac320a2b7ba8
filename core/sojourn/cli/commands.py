"""What each command does. Each returns its text, or its data under --json, and an exit status."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import sojourn as sj
from sojourn.cli import arguments as given
from sojourn.model import values
from sojourn.result.summary import Summary
from sojourn.result.tables import figure, text_table

NO_ANSWER = 3
Outcome = tuple[Any, int]


def solve(arguments: Namespace) -> Outcome:
    within = arguments.within and values.inside("--within", values.non_negative, arguments.within)
    summary = Summary(sj.solve(given.model(arguments), **given.keywords(arguments)), within)
    return summary.data() if arguments.json else summary.text(), 0


def methods(arguments: Namespace) -> Outcome:
    verdicts = sj.methods(given.model(arguments), **given.keywords(arguments))
    return [verdict._asdict() for verdict in verdicts] if arguments.json else repr(verdicts), 0


def fit(arguments: Namespace) -> Outcome:
    from sojourn.planning.traces.trace import Layout

    output = given.output(arguments, arguments.trace, ".toml", ".json")
    service = values.inside("--service", given.service, arguments.service)
    layout = {key: getattr(arguments, key) for key in Layout._fields}
    if service is not None:
        if layout["service_column"]:
            raise sj.ModelError("give --service or --service-column, not both")
        layout["service_column"] = ""
    trace = sj.read_trace(arguments.trace, **layout)
    if output and service is None and trace.service is None:
        cure = "give a mean or a law with --service (as in --service 0.02), or name the column with --service-column"
        raise sj.ModelError(f"a model needs service times, and no column looks like them; {cure}")
    fitted = sj.fit_trace(trace, service=service, servers=arguments.servers, max_phases=arguments.max_phases)
    if output and fitted.model:
        sj.save(fitted.model, output)
    if not arguments.json:
        return repr(fitted) + (f"\n\nwrote {output}" if output else ""), 0
    return {
        "notes": fitted.notes,
        "jobs": len(trace.gaps) + 1,
        "rate": fitted.arrival.rate,
        "phases": fitted.arrival.order,
        "comparisons": [row._asdict() for row in fitted.comparisons],
        "arrival": sj.to_dict(fitted.arrival),
        "output": output,
    }, 0


def size(arguments: Namespace) -> Outcome:
    output = given.output(arguments, arguments.model, ".toml", ".json")
    if len(arguments.vary) > 1:
        raise sj.ModelError("size varies one field; sweep varies several", "--vary")
    sizing = sj.size(given.model(arguments), arguments.vary[0], arguments.target, **given.keywords(arguments))
    if output and sizing.model:
        sj.save(sizing.model, output)
    data = sizing._asdict() | {"points": [point._asdict() for point in sizing.points]}
    del data["model"]
    return data if arguments.json else repr(sizing), NO_ANSWER if sizing.value is None else 0


def sweep(arguments: Namespace) -> Outcome:
    output = given.output(arguments, arguments.model, ".csv", ".parquet")
    vary = {
        name: values.inside(name, given.series, text)
        for name, text in given.assignments(arguments.vary, "--vary").items()
    }
    options = {"output": output, "workers": arguments.workers, "dask": arguments.dask, **given.keywords(arguments)}
    if arguments.metric:
        options["metrics"] = arguments.metric
    try:
        frame, status = sj.sweep(given.model(arguments), vary, **options), 0
    except sj.SweepInterrupted as interruption:
        frame, status = interruption.frame, 130
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if arguments.json:
        return rows, status
    tally = ", ".join(f"{count:,} {name}" for name, count in frame["status"].value_counts().items())
    ending = f"{'interrupted after ' * bool(status)}{len(rows):,} rows ({tally or 'none'})"
    if output:
        return f"{ending}; {f'wrote {output}' if rows else 'wrote nothing'}", status
    return f"{text_table(list(frame.columns), [list(map(figure, row.values())) for row in rows])}\n\n{ending}", status


def report(arguments: Namespace) -> Outcome:
    output = given.output(arguments, arguments.model, ".html", ".htm")
    page = sj.report(given.model(arguments), output, title=Path(arguments.model).stem, **given.keywords(arguments))
    if arguments.json:
        return {"output": output} if output else {"html": page}, 0
    return f"wrote {output}" if output else page, 0
