"""Models to and from plain data, TOML and JSON."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from sojourn.errors import ModelError, brief
from sojourn.model import values
from sojourn.model.base import Model
from sojourn.model.source import Source
from sojourn.model.struct import Struct, build, plain

FORMAT_VERSION = 1
MAX_FILE_BYTES = 256 * 2**20
_NUMBER_LINES = re.compile(r"\[\n( *)([-0-9][-+0-9.e,\s]*)\]")


def from_dict(data: Mapping[str, Any]) -> Any:
    """The model, law or process that `data` describes."""
    if isinstance(data, Mapping) and data.get("format") == "line-model":
        from sojourn.model.foreign.line import from_line

        return from_line(data)
    if isinstance(data, Mapping) and "version" in data:
        if values.inside("version", values.number, data["version"]) != FORMAT_VERSION:
            newest = f"this release reads format {FORMAT_VERSION}; a later format needs a later release"
            raise ModelError(f"is {brief(data['version'])}, but {newest}", "version")
        data = {key: value for key, value in data.items() if key != "version"}
    return build(data, (Model, Source), "a model")


def to_dict(model: Struct) -> dict[str, Any]:
    """The plain data that `from_dict` turns back into an equal model. Keys at their default are left out."""
    if not isinstance(model, Struct):
        raise ModelError(f"must be a model, a law or a process, not {brief(model)}", "model")
    data: dict[str, Any] = plain(model)
    return data


def _decimal(text: str) -> float | Decimal:
    """A float if that spells the number, so that longer decimals keep every digit."""
    value = float(text)
    return value if len(text) <= 15 or repr(value) == text or len(text) > 600 else Decimal(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {brief(key)} appears twice in one object")
        table[key] = value
    return table


def _read(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise ModelError(f"{path} has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}; thin out its samples")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"must be a file's path, not {brief(path)}", "path")
    return Path(path)


def _format(path: Path) -> str:
    if path.suffix.lower() not in (".toml", ".json"):
        raise ModelError(f"{path}: a model file's name ends in .toml or .json")
    return path.suffix[1:].upper()


def load(path: str | os.PathLike[str]) -> Any:
    """The model in a `.toml` or `.json` file, ours or LINE's, or in a `.jsimg` file of JMT."""
    file = _as_path(path)
    if file.suffix.lower() in (".jsimg", ".jsim", ".jsimw"):
        from sojourn.model.foreign.jmt import from_jmt

        return from_jmt(_read(file))
    language = _format(file)
    try:
        text = _read(file).decode("utf-8-sig")
        if language == "TOML":
            data = tomllib.loads(text, parse_float=_decimal)
        else:
            data = json.loads(text, parse_float=_decimal, object_pairs_hook=_without_repeats)
    except UnicodeError as error:
        raise ModelError(f"cannot read {file}: {error}; save it as UTF-8") from None
    except RecursionError:
        raise ModelError(f"{file} is nested hundreds of levels deep; a model needs under ten") from None
    except (ValueError, ArithmeticError) as error:
        raise ModelError(f"{file} is not valid {language}: {error}") from None
    return from_dict(data)


def save(model: Struct, path: str | os.PathLike[str]) -> None:
    """Writes a `.toml` or `.json` file that `load` reads back as an equal model."""
    file = _as_path(path)
    data = {"version": FORMAT_VERSION} | to_dict(model)
    if _format(file) == "JSON":
        text = json.dumps(data, indent=4, ensure_ascii=False) + "\n"
    else:
        import tomli_w

        text = tomli_w.dumps(data)
    write_file(file, _NUMBER_LINES.sub(_on_few_lines, text).encode())


def _on_few_lines(match: re.Match[str]) -> str:
    """Both writers give each number a line of its own; a matrix reads better with a row on each."""
    numbers = match[2].replace(",", " ").split()
    lines = [", ".join(numbers[start : start + 16]) for start in range(0, len(numbers), 16)]
    return "[" + f",\n{match[1]}".join(lines) + "]"


def write_file(path: Path, content: bytes) -> None:
    """Replaces the file in one step, so that a failure leaves the old one whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror}") from None
