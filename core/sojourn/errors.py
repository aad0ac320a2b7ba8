"""The errors that the library raises on purpose."""

from collections.abc import Iterable, Mapping


class SojournError(Exception):
    """Base of every deliberate error."""


class ModelError(SojournError):
    """The model, its file or a keyword is malformed. `field` is the dotted path to the fault."""

    def __init__(self, cause: str, field: str = "") -> None:
        super().__init__(cause, field)
        self.cause = cause
        self.field = field

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}" if self.field else self.cause

    def within(self, parent: str) -> "ModelError":
        """The same fault, seen from the struct that holds this one under `parent`."""
        joint = "." if self.field and not self.field.startswith("[") else ""
        return ModelError(self.cause, f"{parent}{joint}{self.field}")


class UnstableError(SojournError):
    """No steady state exists. `load` is the offered load, where one number describes it."""

    def __init__(self, message: str, load: float | None = None) -> None:
        super().__init__(message)
        self.load = load


class NoMethodError(SojournError):
    """No method gives what was asked for. `reasons` maps each method to its refusal."""

    def __init__(self, message: str, reasons: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = dict(reasons or {})

    def __str__(self) -> str:
        return "\n".join([self.args[0], *(f"  {method}: {why}" for method, why in self.reasons.items())])


class AccuracyError(SojournError):
    """A method ran but cannot vouch for the tolerance."""


class ApproximationWarning(UserWarning):
    """A value read from an exact result rests on an approximate distribution."""


def unknown(what: str, name: object, known: Iterable[str], field: str = "") -> ModelError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    from difflib import get_close_matches

    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(name)[:100].lower(), by_lower_case, n=1)
    hint = f"did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return ModelError(f"unknown {what} {brief(name)}; {hint}(known: {listed or 'none'})", field)


def brief(value: object) -> str:
    """A user's value, cut to fit in a message."""
    import reprlib

    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge integer"
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 60
    return shortener.repr(value)
