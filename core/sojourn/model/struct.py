"""The base of every model struct: checked keys, comparison by value, and plain data in and out."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache, partial, wraps
from typing import Any, ClassVar, Self, TypeVar

import attrs
import numpy as np

from sojourn.errors import ModelError, brief, unknown
from sojourn.model.values import inside, is_table
from sojourn.numerics.arith import DOUBLE, Arith

S = TypeVar("S", bound="Struct")
T = TypeVar("T")

_KINDS: dict[str, type["Struct"]] = {}


class Struct:
    """A frozen, validated part of a model. Subclasses are decorated with `frozen(field_transformer=keyed)`."""

    kind: ClassVar[str]
    __attrs_attrs__: ClassVar[Any]

    def __new__(cls, /, *values: Any, **keys: Any) -> Self:
        _check_keys(cls, len(values), *keys)  # type: ignore[arg-type]
        return object.__new__(cls)

    @classmethod
    def __attrs_init_subclass__(cls) -> None:
        del cls.__repr__  # the generated one would show defaults and whole arrays
        if "kind" in cls.__dict__:
            _KINDS[cls.kind] = cls

    def given(self) -> dict[str, Any]:
        """The keys that differ from their defaults, with their values."""
        pairs = ((field, getattr(self, field.name)) for field in self.__attrs_attrs__)
        return {field.alias: value for field, value in pairs if not _is_default(value, field.default)}

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some keys changed."""
        return type(self)(**(self.given() | changes))

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        keys = {key: dict(value) if isinstance(value, Mapping) else value for key, value in self.given().items()}
        return partial(type(self), **keys), ()

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            if isinstance(value, np.ndarray) and value.size > 100:
                return f"<{' x '.join(map(str, value.shape))} numbers>"
            return repr(dict(value) if isinstance(value, Mapping) else plain(value) if _is_data(value) else value)

        return f"{type(self).__name__}({', '.join(f'{key}={show(value)}' for key, value in self.given().items())})"


def _is_data(value: Any) -> bool:
    return isinstance(value, np.ndarray | Fraction) or (isinstance(value, tuple) and all(map(_is_data, value)))


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str | int | float) and value == default)


@lru_cache(maxsize=1024)
def _check_keys(cls: Any, values: int, *keys: str) -> None:
    """Of a call with so many values by position, and these by name."""
    fields = attrs.fields(cls)
    known, placed = [field.alias for field in fields], [field.alias for field in fields if not field.kw_only][:values]
    required = [field.alias for field in fields if field.default is attrs.NOTHING]
    for key in keys:
        if key not in known:
            raise unknown(f"key of {cls.kind}", key, known)
    if values > len(placed) or not set(keys).isdisjoint(placed):
        raise ModelError(f"give each key of {cls.kind} once, by name: {', '.join(known)}")
    for key in required:
        if key not in placed and key not in keys:
            raise ModelError(f"is missing; {cls.kind} needs {', '.join(required)}", key)


def _comparable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, tuple(value.ravel().tolist())
    if isinstance(value, Mapping):
        return frozenset((key, _comparable(entry)) for key, entry in value.items())
    return tuple(map(_comparable, value)) if isinstance(value, tuple) else value


def keyed(cls: type, fields: list[Any]) -> list[Any]:
    """Makes each converter name its key in errors and skip the default, and makes arrays compare by value."""

    def naming(field: Any) -> Callable[[Any], Any]:
        key, convert, default = field.alias or field.name, field.converter, field.default
        return lambda value: value if value is default else inside(key, convert, value)

    return [field if field.inherited else field.evolve(converter=naming(field), eq_key=_comparable) for field in fields]


def per_arith(method: Callable[[S, Arith], T]) -> Callable[..., T]:
    """Keeps a method's result for each arithmetic (double by default), and computes it at that precision."""

    in_double = f"{method.__name__} in double"

    @wraps(method)
    def kept(self: S, arith: Arith = DOUBLE) -> T:
        known, key = self.__dict__, in_double if arith is DOUBLE else f"{method.__name__} in {arith.name}"
        if key not in known and arith is DOUBLE:
            known[key] = method(self, arith)
        elif key not in known:
            with arith.active():
                known[key] = method(self, arith)
        value: T = known[key]
        return value

    return kept


def per_struct(derive: Callable[[S], T]) -> Callable[[S], T]:
    """Keeps a function's result with the struct, so that `solve` need not repeat what `applicable` found."""

    key = f"{derive.__module__}.{derive.__qualname__}"

    @wraps(derive)
    def kept(struct: S) -> T:
        known = struct.__dict__
        value: T = known[key] if key in known else known.setdefault(key, derive(struct))
        return value

    return kept


def _spelling(kind: str) -> str:
    return kind.lower().replace("_", "").replace("-", "").replace(" ", "")


def is_struct(value: Any) -> bool:
    """Whether a value is one struct, and not a table of them by name."""
    if isinstance(value, Struct) or not is_table(value) or isinstance(value.get("kind"), str):
        return True
    return any(isinstance(kind, str) and str(key).lower() == "kind" for key, kind in value.items())


def build(value: Any, bases: tuple[type, ...], what: str, default: type | None = None) -> Any:
    """The struct that `value` is or describes, which must derive from one of `bases`."""
    if isinstance(value, bases):
        return value
    if not is_table(value):
        found = f"a {value.kind}" if isinstance(value, Struct) else brief(value)
        raise ModelError(f"must be {what}, not {found}")
    keys = {str(key).lower(): entry for key, entry in value.items()}
    if len(keys) < len(value):
        raise ModelError("has a key twice, in different letter case")
    kind = keys.pop("kind", None)
    if kind is None and default:
        return default(**keys)
    cls = _KINDS.get(kind) if isinstance(kind, str) else None
    if cls is None or not issubclass(cls, bases):
        allowed = {name: cls for name, cls in _KINDS.items() if issubclass(cls, bases)}
        if kind is None:
            raise ModelError(f"is missing; {what} has one of the kinds {', '.join(allowed)}", "kind")
        spelled = _spelling(kind) if isinstance(kind, str) else None
        cls = next((cls for name, cls in allowed.items() if _spelling(name) == spelled), None)
        if cls is None:
            raise unknown("kind", kind, allowed, "kind")
    return cls(**keys)


def plain(value: Any) -> Any:
    """A struct or a stored value as dicts, lists, floats and strings."""
    if isinstance(value, Struct):
        head = {} if getattr(value, "kind_is_implied", False) else {"kind": value.kind}
        return head | plain(value.given())
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray):
        return plain(value.tolist()) if value.dtype == object else value.tolist()
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, Fraction):
        return str(value)
    if not isinstance(value, str | int | float):
        raise ModelError(f"{brief(value)} exists only in Python and cannot be written as data")
    return value
