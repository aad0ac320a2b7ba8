"""Plain tables that print as text and show as HTML in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import Any


def figure(value: Any, digits: int = 4) -> str:
    """A number for people to read; a dash where there is none."""
    if value is None or not isinstance(value, float):
        return "-" if value is None else str(value)
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e9 else f"{value:.{digits}g}"


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str = "") -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    title = f"<caption>{escape(caption)}</caption>" if caption else ""
    body = "".join(line("td", row) for row in rows)
    return f"<table>{title}<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


class Verdicts(list[Any]):
    """The verdicts of `methods`, best first."""

    header = ("method", "applies", "exact", "reason")

    def rows(self) -> list[tuple[str, ...]]:
        def accuracy(verdict: Any) -> str:
            return "yes" if verdict.exact else f"no, about {100 * verdict.error:.2g}% off" if verdict.error else "no"

        return [
            (v.method, "by name" if v.on_request else "yes", accuracy(v), v.reason)
            if v.applicable
            else (v.method, "no", "", v.reason)
            for v in self
        ]

    def __repr__(self) -> str:
        return text_table(self.header, self.rows())

    def _repr_html_(self) -> str:
        return html_table(self.header, self.rows())
