"""Converters that turn what users write into checked values.

A number is kept as a float if the float spells what was written, and as a `Fraction` otherwise;
an array likewise holds float64 or objects. `Arith.number` and `Arith.array` read either exactly.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from numbers import Integral, Rational, Real
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from sojourn.errors import ModelError, brief, unknown
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.linalg import is_markovian, least

T = TypeVar("T")
Written: TypeAlias = Any  # float or Fraction
TABLE = (MappingProxyType, dict)  # a checked table by name; testing for these is far quicker than for `Mapping`
_ANY_TABLE = (*TABLE, Mapping)

MAX_ORDER = 5_000
MAX_WHOLE = 10**9
LARGEST, SMALLEST = 1e100, 1e-100  # so that the first three moments fit in a double
SLACK = 1e-9  # how far a sum may be off, relative to its largest term

_UNSIGNED = r"(?:[0-9]{1,300}\.?[0-9]{0,300}|\.[0-9]{1,300})(?:[eE][-+]?[0-9]{1,3})?"
_SPELLED = re.compile(rf"\s*([-+]?{_UNSIGNED})\s*(?:/\s*({_UNSIGNED})\s*)?")


def exact(value: Written) -> Fraction:
    """The number that a stored value spells."""
    return Fraction(Decimal(repr(float(value)))) if isinstance(value, float) else Fraction(value)


def number(value: Any) -> Written:
    if isinstance(value, float) and -LARGEST <= value <= LARGEST:
        return float(value)
    if isinstance(value, str | Decimal):
        spelled = _SPELLED.fullmatch(str(value))
        if not spelled or Fraction(spelled[2] or 1) == 0:
            raise ModelError(f'must be a number such as 0.25 or "1/3", not {brief(value)}')
        value = Fraction(spelled[1]) / Fraction(spelled[2] or 1)
    elif isinstance(value, bool) or not isinstance(value, (int, Real)):
        raise ModelError(f"must be a number, not {brief(value)}")
    elif isinstance(value, np.floating):
        value = float(str(value))  # a short float spells its own decimal too
    if not -LARGEST <= value <= LARGEST:
        raise ModelError(f"must be finite and at most {LARGEST:g} in size, not {brief(value)}")
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**53) or not isinstance(value, Rational):
        return float(value)
    ratio = Fraction(int(value.numerator), int(value.denominator))
    return float(ratio) if exact(float(ratio)) == ratio else ratio


def positive(value: Any) -> Written:
    checked = number(value)
    if checked < SMALLEST:
        raise ModelError(f"must be {'positive' if checked <= 0 else f'at least {SMALLEST:g}'}, not {brief(value)}")
    return checked


def non_negative(value: Any) -> Written:
    checked = number(value)
    if checked < 0:
        raise ModelError(f"must not be negative, but is {brief(value)}")
    return checked


def probability(value: Any) -> Written:
    checked = number(value)
    if not 0 <= checked <= 1:
        raise ModelError(f"must be a probability between 0 and 1, not {brief(value)}")
    return checked


def whole(value: Any, least: int = 0, most: int = MAX_WHOLE) -> int:
    checked: Any = value if isinstance(value, (int, Integral)) and not isinstance(value, bool) else number(value)
    if checked != int(checked) or checked < least:
        raise ModelError(f"must be a whole number of at least {least}, not {brief(value)}")
    if checked > most:
        raise ModelError(f"must be at most {most:,}, not {brief(value)}")
    return int(checked)


def count(value: Any) -> int:
    return whole(value, 1)


def name(value: Any) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ModelError(f"must be a name of printable characters, not {brief(value)}")
    return str(value)


def choice(value: Any, *known: str) -> str:
    if not isinstance(value, str) or value.strip().lower() not in known:
        raise unknown("value", value, known)
    return value.strip().lower()


def inside(field: str, convert: Callable[[Any], T], value: Any) -> T:
    """`convert(value)`, with `field` put before the place of any fault."""
    try:
        return convert(value)
    except ModelError as error:
        raise error.within(field) from None


def items(value: Any) -> list[Any]:
    """The entries of a list, a tuple, an array or a series."""
    if type(value) is not list and (isinstance(value, str | bytes | Mapping | set) or not np.iterable(value)):
        raise ModelError(f"must be a list, not {brief(value)}")
    return list(value)


def listed(convert: Callable[[Any], T], value: Any) -> tuple[T, ...]:
    converted: list[T] = []
    for entry in items(value):
        try:
            converted.append(convert(entry))
        except ModelError as error:
            raise error.within(f"[{len(converted)}]") from None
    return tuple(converted)


def is_table(value: Any) -> bool:
    return isinstance(value, _ANY_TABLE)


def named(convert: Callable[[Any], T], value: Any) -> Mapping[str, T]:
    if not is_table(value) or not value:
        raise ModelError(f"must be a table with at least one name, not {brief(value)}")
    return MappingProxyType({name(key): inside(key, convert, entry) for key, entry in value.items()})


def _plain(entries: Any) -> bool:
    return set(map(type, entries)) <= {float, int, np.float64}


def _machine(value: Any, ndim: int) -> Matrix | None:
    """The value as doubles, if it holds nothing that needs a closer look."""
    if isinstance(value, np.ndarray):
        plain = value.dtype.kind in "fiu" and value.ndim == ndim
    elif not isinstance(value, list | tuple):
        plain = False
    elif ndim == 1:
        plain = _plain(value)
    else:
        plain = all(type(row) is list and len(row) == len(value) for row in value) and _plain(chain(*value))
    try:
        array = np.array(value, dtype=float) if plain else None
    except OverflowError:
        return None
    return array if array is not None and array.size and np.vdot(array, array) < 2.0**106 else None


def _frozen(entries: Any) -> Matrix:
    array = np.asarray(entries)
    array.setflags(write=False)
    return array


def vector(value: Any) -> Vector:
    array = _machine(value, 1)
    entries = listed(number, value) if array is None else array
    if not len(entries):
        raise ModelError("must not be empty")
    return _frozen(entries)


def matrix(value: Any) -> Matrix:
    array = _machine(value, 2)
    rows = listed(vector, value) if array is None else array
    if not len(rows):
        raise ModelError("must not be empty")
    if len(rows) > MAX_ORDER:
        raise ModelError(f"has {len(rows):,} phases, and the limit is {MAX_ORDER:,}; use a smaller representation")
    for index, width in enumerate(map(len, rows) if array is None else array.shape[1:]):
        if width != len(rows):
            raise ModelError(f"must be square, but has {len(rows)} rows and {width} entries in row {index}")
    return _frozen(rows)


def require(holds: Any, array: Matrix, rule: str) -> None:
    """Refuses the first entry of `array` at which the mask `holds` is false."""
    if np.count_nonzero(holds) < holds.size:
        place = tuple(np.argwhere(~holds)[0])
        raise ModelError(f"{rule}, but is {array[place]}", "".join(f"[{index}]" for index in place))


def _not_negative(array: Matrix) -> Matrix:
    if least(array) < 0:
        require(array >= 0, array, "must not be negative")
    return array


def amounts(value: Any) -> Vector:
    return _not_negative(vector(value))


def positives(value: Any) -> Vector:
    array = vector(value)
    require(array >= SMALLEST, array, "must be positive")
    return array


def rate_matrix(value: Any) -> Matrix:
    return _not_negative(matrix(value))


def generator_matrix(value: Any) -> Matrix:
    array = matrix(value)
    if not is_markovian(array):
        require((array >= 0) | np.eye(len(array), dtype=bool), array, "must not be negative off the diagonal")
    return array


def unit_sum(value: Any) -> Vector:
    return _summing_to_one(vector(value))


def _summing_to_one(array: Vector) -> Vector:
    entries = array.tolist()
    if abs(sum(entries) - 1) > SLACK * max(1, *map(abs, entries)):
        raise ModelError(f'must sum to 1, not {float(array.sum()):.12g} (a third is written "1/3")')
    return array


def distribution(value: Any) -> Vector:
    return _summing_to_one(amounts(value))


def same_size(field: str, array: Matrix, other_field: str, other: Matrix) -> None:
    if len(array) != len(other):
        raise ModelError(f"has {len(array)} phases, but {other_field} has {len(other)}", field)


def multiplied(value: Any, factor: Written) -> Any:
    """A stored number or array times `factor`. Numbers stay exact; arrays do if they already hold fractions."""
    if not isinstance(value, np.ndarray):
        return exact(value) * exact(factor)
    if value.dtype == object:
        return np.frompyfunc(lambda entry: exact(entry) * exact(factor), 1, 1)(value)
    return value * float(factor)
