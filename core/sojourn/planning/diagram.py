"""A picture of a model as SVG."""

import textwrap
from html import escape
from typing import Any, NamedTuple

from sojourn.model import ForkJoin, Law, Model, Network, Queue, Station, base
from sojourn.model.station import Facility

_WIDTH, _ACROSS, _DOWN, _LINE, _CHARACTERS = 176, 56, 34, 16, 25
_MARKER = (
    '<marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto">'
    '<polygon points="0,0 8,4 0,8"/></marker>'
)


class _Box(NamedTuple):
    title: str
    lines: list[str]
    style: str = "station"


Edges = dict[tuple[Any, Any], list[str]]


def _source(entry: Any) -> str:
    size = f"mean\N{NBSP}{float(entry.mean):.3g}" if isinstance(entry, Law) else f"rate\N{NBSP}{float(entry.rate):.3g}"
    return f"{entry.kind}{f'({entry.order})' if entry.order > 1 else ''}, {size}"


def _by_class(value: Any, prefix: str = "") -> list[str]:
    lines = [f"{prefix}{path[1:]}{': ' * bool(path)}{_source(entry)}" for path, entry in base.by_path("", value)]
    return lines if len(lines) <= 4 else [*lines[:3], f"and {len(lines) - 3} more"]


def _facility(title: str, station: Facility) -> _Box:
    servers = "a server for each job" if station.discipline == "delay" else f"{station.servers} × {station.discipline}"
    lines = [servers, *_by_class(station.service), *_by_class(station.patience, "patience ")]
    if station.capacity is not None:
        lines.append(f"room for {station.capacity}" if isinstance(station.capacity, int) else "room by class")
    lines += ["speeds by jobs present"] * (station.speeds is not None)
    lines += [f"retrials at rate {float(station.retrial.rate):.3g}"] if station.retrial else []
    return _Box(title, lines)


def _network(model: Network) -> tuple[dict[Any, _Box], Edges, list[Any]]:
    boxes: dict[Any, _Box] = {}
    edges: Edges = {}
    for name, (entry, _) in model.routing.entries.items():
        job_class = model.classes[name]
        lines = _by_class(job_class.arrival) or [f"{job_class.population} jobs, closed"]
        boxes["origin", name], edges[("origin", name), entry] = _Box(name, lines, "source"), []
    starts = list(boxes)
    for name, node in model.stations.items():
        boxes[name] = _facility(name, node) if isinstance(node, Station) else _Box(name, [node.kind], "source")
    for stop, links in model.routing.links.items():
        for (target, _), chance in links:
            edges.setdefault((stop[0], target), []).append(f"{float(chance):.2g}")
    return boxes, edges, starts


def _graph(model: Model) -> tuple[dict[Any, _Box], Edges, list[Any]]:
    if isinstance(model, Network):
        return _network(model)
    if not isinstance(model, Queue | ForkJoin):
        return {0: _Box(model.kind, ["levels of phases"])}, {}, [0]
    boxes = {0: _Box("arrivals", _by_class(model.arrival), "source")}
    if isinstance(model, Queue):
        return boxes | {1: _facility("queue", model)}, {(0, 1): []}, [0]
    shown = sorted({1, min(2, model.branches), model.branches})
    boxes |= {k: _facility(f"branch {k} of {model.branches}", model.branch) for k in shown}
    return boxes | {-1: _Box("join", [], "source")}, {edge: [] for k in shown for edge in ((0, k), (k, -1))}, [0]


def _columns(boxes: dict[Any, _Box], edges: Edges, starts: list[Any]) -> list[list[Any]]:
    """The boxes by their distance from where jobs start; those that no job reaches come last."""
    columns, seen = [starts], set(starts)
    while fresh := list(dict.fromkeys(b for a, b in edges if a in columns[-1] and b not in seen)):
        columns.append(fresh)
        seen.update(fresh)
    return columns + [rest for rest in [[key for key in boxes if key not in seen]] if rest]


def _drawn(box: _Box, x: float, y: float, lines: list[str]) -> str:
    title = box.title if len(box.title) <= _CHARACTERS - 4 else box.title[: _CHARACTERS - 5] + "…"
    texts = [f'<text x="{x + 10}" y="{y + 20}" class="name">{escape(title)}</text>']
    texts += [f'<text x="{x + 10}" y="{y + 20 + _LINE * k}">{escape(line)}</text>' for k, line in enumerate(lines, 1)]
    frame = f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_height(lines)}" rx="8" class="{box.style}"/>'
    return f"<g><title>{escape(box.title)}</title>{frame}{''.join(texts)}</g>"


def _height(lines: list[str]) -> int:
    return 32 + _LINE * len(lines)


def _arrow(start: tuple[float, float, int], end: tuple[float, float, int], chances: list[str]) -> str:
    (x1, y1, h1), (x2, y2, h2) = start, end
    if x2 > x1:
        x1, y1, y2 = x1 + _WIDTH, y1 + h1 / 2, y2 + h2 / 2
        controls = f"{x1 + 28} {y1} {x2 - 28} {y2}"
        label = (x1 + x2) / 2, (y1 + y2) / 2 - 5
    elif x2 == x1 and y1 != y2:
        x1 = x2 = x1 + _WIDTH * (0.35 if y2 > y1 else 0.65)
        y1, y2 = (y1 + h1, y2) if y2 > y1 else (y1, y2 + h2)
        controls, label = f"{x1} {y1} {x2} {y2}", (x1 + 14, (y1 + y2) / 2 + 4)
    else:
        x1, y1, x2, y2 = x1 + _WIDTH * 0.6, y1 + h1, x2 + _WIDTH * 0.4, y2 + h2
        low = max(y1, y2) + 34
        controls, label = f"{x1} {low} {x2} {low}", ((x1 + x2) / 2, low + 3)
    text = "/".join(dict.fromkeys(chances)) if set(chances) - {"1"} else ""
    path = f'<path d="M{x1} {y1} C{controls} {x2} {y2}" marker-end="url(#arrow)"/>'
    return f'{path}<text x="{label[0]}" y="{label[1]}" class="chance">{text}</text>'


def diagram(model: Model) -> str:
    boxes, edges, starts = _graph(model)
    wrapped = {
        key: [part for line in box.lines for part in textwrap.wrap(line, _CHARACTERS)] for key, box in boxes.items()
    }
    columns = _columns(boxes, edges, starts)
    heights = [sum(_height(wrapped[key]) + _DOWN for key in column) for column in columns]
    places: dict[Any, tuple[float, float, int]] = {}
    for index, column in enumerate(columns):
        y = 4 + (max(heights) - heights[index]) / 2
        for key in column:
            places[key] = 4 + index * (_WIDTH + _ACROSS), y, _height(wrapped[key])
            y += places[key][2] + _DOWN
    width, height = len(columns) * (_WIDTH + _ACROSS) - _ACROSS + 8, max(heights) + 12
    arrows = [_arrow(places[a], places[b], chances) for (a, b), chances in edges.items()]
    shapes = [_drawn(box, *places[key][:2], wrapped[key]) for key, box in boxes.items()]
    size = f'viewBox="0 0 {width} {height}" style="max-width:{width}px;min-width:{0.7 * width:.0f}px"'
    return f'<svg class="diagram" role="img" aria-label="The model" {size}>{_MARKER}{"".join(arrows + shapes)}</svg>'
