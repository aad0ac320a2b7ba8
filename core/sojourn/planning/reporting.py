"""One self-contained HTML page about a model."""

import io
import os
from collections.abc import Callable
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError, ModelError, NoMethodError
from sojourn.model import Model, Network
from sojourn.model.files import write_file
from sojourn.planning import fields
from sojourn.planning.diagram import diagram
from sojourn.planning.sweeping import sweep
from sojourn.result import Result
from sojourn.result.plots import legend
from sojourn.result.summary import Summary, accuracy
from sojourn.result.tables import Verdicts, figure
from sojourn.selector import methods, solve

_LOADS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
_CURVES = {"sojourn_time.mean": "mean", "sojourn_time.p99": "p99"}


def _chart(name: str, draw: Callable[[Any], Any]) -> str:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": name, "font.size": 11}):
        canvas, svg = Figure((5.2, 3.6), layout="constrained"), io.StringIO()
        ax = canvas.subplots()
        ax.spines[["top", "right"]].set_visible(False)
        try:
            draw(ax)
        except (ModelError, NoMethodError, AccuracyError) as error:
            return f'<p class="note">Not drawn: {escape(str(error).splitlines()[0])}</p>'
        canvas.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _load_axis(model: Model) -> tuple[str, float, list[float]]:
    """The field that sets the load, its present value, and values around it."""
    if isinstance(model, Network) and not model.open_classes:
        name = max(model.closed_classes, key=lambda name: model.classes[name].population or 0)
        now = model.classes[name].population or 1
        return f"classes.{name}.population", now, sorted({max(1, round(now * k / 5)) for k in range(1, 11)})
    load = fields.load(model)
    return "load", load, sorted({load, *(_LOADS if load < 1 else np.linspace(0.1, 1.25, 12) * load)})


def _against_load(model: Model, keywords: dict[str, Any], ax: Any) -> None:
    field, now, points = _load_axis(model)
    # In a mixed network the mean over all jobs would mostly show the mix of classes changing.
    who = model.open_classes[0] if isinstance(model, Network) and model.open_classes and model.closed_classes else ""
    curves = {
        f"classes.{who}.{column}" if who else column: f"{who} {label}".strip() for column, label in _CURVES.items()
    }
    table = sweep(model, {field: points}, metrics=list(curves), **keywords)
    drawn = [column for column in curves if np.isfinite(table[column].astype(float)).any()]
    if not drawn:
        raise NoMethodError(table["note"].iloc[0] or "the sojourn time is infinite")
    lines = [ax.plot(table[field], table[column].astype(float), ".-")[0] for column in drawn]
    is_exact = bool(table["exact"].dropna().all())
    labels = [
        curves[c]
        + ("" if is_exact and not table["note"].str.contains(f"{c} is", regex=False).any() else " (approximate)")
        for c in drawn
    ]
    legend(ax, [*lines, ax.axvline(now, color="gray", linestyle=":")], [*labels, "this model"])
    ax.set(ylabel="sojourn time", yscale="log")
    ax.set_xlabel(field, parse_math=False)
    ax.grid(alpha=0.25)


def _cards(summary: Summary) -> str:
    result = summary.result
    name = "jobs" if result.model.kind == "chain" else "sojourn_time"
    time, label = summary.metric(result, name), name.replace("_", " ")
    mark = "" if time["exact"] else "~"
    cards = {f"mean {label}": "~" * (not result.exact) + figure(time["mean"])}
    cards |= {f"{key} {label}": mark + figure(time[key]) for key in ("p50", "p99") if time[key] is not None}
    for number in ("utilization", "loss_probability", "abandon_probability") if name != "jobs" else ():
        if value := summary.metric(result, number):
            cards[number.replace("_", " ")] = "~" * (not result.exact) + figure(value, 3)
    return "".join(f"<div><b>{escape(value)}</b>{label}</div>" for label, value in cards.items())


def _why(result: Result, verdicts: Verdicts, is_named: bool) -> str:
    if is_named:
        reason = "It was asked for by name."
    elif result.exact:
        reason = "Exact methods come first; of those that apply, it is the most complete and then the cheapest."
    else:
        reason = "No exact method applies, and of the approximations it has the smallest expected error."
    if not is_named and verdicts[0].method != result.method:
        reason = f"It stood in for {verdicts[0].method}, which could not vouch for the tolerance."
    return f"<b>{escape(result.method)}</b> answered: {accuracy(result)}. {escape(reason)}"


def report(
    model: Model, output: str | os.PathLike[str] | None = None, *, title: str = "Sojourn report", **keywords: Any
) -> str:
    """The page as text, also written to `output` if that is given. It takes the keywords of `solve`."""
    if keywords.get("times") is not None:
        raise ModelError("a report describes the steady state", "times")
    result = solve(model, **keywords)
    summary = Summary(result)
    verdicts = methods(model, **{key: value for key, value in keywords.items() if key not in ("method", "settings")})
    page = Template(files("sojourn.planning").joinpath("report.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        cards=_cards(summary),
        diagram=diagram(model),
        tail=_chart("tail", lambda ax: result.plot(ax=ax)),
        curve=_chart("load", lambda ax: _against_load(model, keywords, ax)),
        numbers=summary.html(),
        why=_why(result, verdicts, keywords.get("method") is not None),
        methods=verdicts._repr_html_(),
    )
    if output is not None:
        write_file(Path(output), page.encode(errors="replace"))
    return page
