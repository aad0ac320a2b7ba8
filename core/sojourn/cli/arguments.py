"""Turns the text of arguments into values."""

import re
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from sojourn.errors import ModelError, brief
from sojourn.model import Model, values
from sojourn.model.files import load

MAX_RANGE = 1_000_000


def value(text: str) -> Any:
    """A number if the text spells one, a list or a table if it is TOML, and else the text."""
    text = text.strip()
    if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        return int(text)
    if text.startswith(("[", "{")):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{brief(text)} is not a TOML list or table: {error}") from None
    return values.number(text) if re.fullmatch(r"[-+]?[0-9.][-+0-9.eE/]*", text) else text


def assignments(texts: list[str], option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, equals, rest = (part.strip() for part in text.partition("="))
        if not equals or not name:
            raise ModelError(f"must be NAME=VALUE, not {brief(text)}", option)
        if name in found:
            raise ModelError(f"gives {name} twice", option)
        found[name] = rest
    return found


def _span(text: str) -> list[Any]:
    parts = text.split(":")
    if len(parts) > 3:
        raise ModelError(f"a range is FROM:TO:COUNT, or FROM:TO in whole numbers, not {brief(text)}")
    low, high = (values.exact(values.number(part)) for part in parts[:2])
    if len(parts) == 2 and not (low.denominator == high.denominator == 1 and low <= high):
        raise ModelError(f"FROM:TO counts up in whole numbers; give the number of points, as in {text}:20")
    count = values.inside(
        "count", lambda given: values.whole(given, 1, MAX_RANGE), parts[2] if parts[2:] else int(high - low) + 1
    )
    points = [low + (high - low) * k / max(count - 1, 1) for k in range(count)]
    return list(map(int if all(point.denominator == 1 for point in points) else float, points))


def series(text: str) -> list[Any]:
    """Values and ranges, separated by commas."""
    if text.lstrip().startswith(("[", "{")):
        tables: list[Any] = value(f"[{text}]")
        return tables
    return [entry for part in text.split(",") for entry in (_span(part) if ":" in part else [value(part)])]


def service(text: str | None) -> Any:
    """A mean as it is, a law's file, or `kind:key=value,...` as a table."""
    if text is None or text.lower().endswith((".toml", ".json")):
        return text and load(text)
    if text.lstrip().startswith('{"'):
        import json

        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"is not valid JSON: {error}") from None
    if not (spelled := re.fullmatch(r"\s*([A-Za-z_]+)\s*(?:[:(](.*?)\)?)?\s*", text)):
        return value(text) if text.lstrip().startswith("{") else text
    keys = assignments(re.split(r",(?![^\[]*\])", spelled[2]) if spelled[2] else [], "")
    return {"kind": spelled[1], **{key: value(entry) for key, entry in keys.items()}}


def model(arguments: Namespace) -> Model:
    loaded = load(arguments.model)
    if not isinstance(loaded, Model):
        raise ModelError(
            f'{arguments.model} holds only a {loaded.kind}; a model has kind = "queue", an arrival and a service'
        )
    for path, text in sorted(assignments(arguments.set, "--set").items(), key=lambda pair: pair[0] == "load"):
        from sojourn.planning import fields

        given = values.inside(path, value, text)
        loaded = fields.changed(loaded, fields.steps(loaded, path, whole=isinstance(given, dict)), given)
    return loaded


def keywords(arguments: Namespace) -> dict[str, Any]:
    found = {key: getattr(arguments, key, None) for key in ("method", "arith", "tol", "seed", "initial_jobs")}
    if getattr(arguments, "times", None) is not None:
        found["times"] = values.inside("--times", series, arguments.times)
    if arguments.setting:
        found["settings"] = {
            name: values.inside(name, value, text) for name, text in assignments(arguments.setting, "--setting").items()
        }
    return {key: entry for key, entry in found.items() if entry is not None}


def output(arguments: Namespace, source: str, *suffixes: str) -> Path | None:
    """The file to write, checked before any work is done."""
    if arguments.output is None:
        return None
    path = Path(arguments.output)
    if path.suffix.lower() not in suffixes:
        raise ModelError(f"{path} must end in {' or '.join(suffixes)}", "--output")
    if not path.parent.is_dir():
        raise ModelError(f"the folder {path.parent} does not exist", "--output")
    if path.resolve() == Path(source).resolve():
        raise ModelError(f"{path} is the input, and would be overwritten", "--output")
    return path
