"""Units of time, as options, column names and cells spell them."""

import re
import unicodedata

from sojourn.errors import unknown

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPELLINGS = {
    "ns": "nsec nanos nanosecond nanoseconds",
    "us": "μs usec usecs micros microsecond microseconds",
    "ms": "msec msecs millis millisecond milliseconds",
    "s": "sec secs second seconds",
    "min": "mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in (unit, *spellings.split())}


def words(name: str) -> list[str]:
    """The lower-case words of a column's name, in snake case, camel case or prose."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.lower())


def unit_named(text: str) -> str | None:
    return _UNITS.get(unicodedata.normalize("NFKC", text).strip().lower())


def unit_in(name: str) -> str | None:
    """The unit that a column's name ends with."""
    return unit_named(last[-1]) if (last := words(name)) else None


def checked_unit(text: str, option: str) -> str:
    if (unit := unit_named(text)) is None:
        raise unknown("unit", text, SECONDS, option)
    return unit
