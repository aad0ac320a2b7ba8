"""The contract between the core and a solver plugin: three hooks, `Options` in, `Verdict` and `Solution` out."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import pluggy

from sojourn.model import Feature, Model
from sojourn.model.features import unhandled
from sojourn.model.values import Written
from sojourn.numerics.arith import DOUBLE, Arith
from sojourn.result import Solution

hookspec = pluggy.HookspecMarker("sojourn")
hookimpl = pluggy.HookimplMarker("sojourn")

MAX_BYTES = 1.5e9
"""The memory that one solve may plan to use. A predicate refuses what would need more."""


class Options(NamedTuple):
    """The checked keywords of one solve."""

    method: str | None = None
    """In `solve`, the method to run. In `applicable`, the one asked for, if any."""
    arith: Arith = DOUBLE
    tol: float = DOUBLE.tol
    tol_given: bool = False
    """False if `tol` is the arithmetic's default, which a simulation replaces by its own."""
    times: tuple[Written, ...] | None = None
    """As written, in any order, in the model's time unit."""
    initial_jobs: int = 0
    seed: int = 0
    settings: Mapping[str, Any] = {}
    """Only names that the method's verdict lists; the method checks the values."""
    passage: int | Literal["busy_period"] | None = None
    """Asks for the one metric `passage_time`: a busy period, or the time from `initial_jobs` to this many jobs."""
    features: frozenset[Feature] = frozenset()
    """What the keywords ask for beyond the steady state."""


class Verdict(NamedTuple):
    """Whether one method solves a model and, if so, how well."""

    method: str
    applicable: bool
    reason: str = ""
    """Why the method refuses; or, where it applies, what it does."""
    exact: bool = False
    error: float = 0.0
    """The relative modelling error to expect of an approximation."""
    cost: float = 0.0
    """A rough estimate in seconds, in double precision."""
    lacks: frozenset[str] = frozenset()
    """The metrics that it does not give."""
    means_only: frozenset[str] = frozenset()
    """The distributions of which it gives only moments, or an approximate shape."""
    settings: frozenset[str] = frozenset()
    on_request: bool = False
    """It runs only when asked for by name."""

    @classmethod
    def refuse(cls, method: str, reason: str) -> "Verdict":
        """`reason` says what is needed and what was found."""
        return cls(method, False, reason)

    @classmethod
    def accept(
        cls,
        method: str,
        reason: str = "",
        *,
        exact: bool,
        cost: float,
        error: float = 0.0,
        lacks: Iterable[str] = (),
        means_only: Iterable[str] = (),
        settings: Iterable[str] = (),
        on_request: bool = False,
    ) -> "Verdict":
        sets = frozenset(lacks), frozenset(means_only), frozenset(settings)
        return cls(method, True, reason, exact, error, cost, *sets, on_request)


def screen(
    method: str, model: Model, options: Options, kind: type[Model], handles: frozenset[Feature]
) -> Verdict | None:
    """The refusal of a model of another kind or with a feature outside `handles`; None if it has neither fault."""
    if not isinstance(model, kind):
        return _other_kind(method, kind.kind, model.kind)
    extra = (model.features | options.features if options.features else model.features) - handles
    return _unhandled(method, extra) if extra else None


@lru_cache(maxsize=256)
def _other_kind(method: str, needed: str, found: str) -> Verdict:
    return Verdict.refuse(method, f"needs a {needed}; this is a {found}")


@lru_cache(maxsize=1024)
def _unhandled(method: str, extra: frozenset[Feature]) -> Verdict:
    return Verdict.refuse(method, unhandled(extra))


def too_large(method: str, size: str, needed_bytes: float, advice: str = "use fewer phases") -> Verdict | None:
    """The refusal of a model that needs more than `MAX_BYTES`; `size` says in words what is large."""
    if needed_bytes <= MAX_BYTES:
        return None
    needed = f"{needed_bytes / 1e9:.3g} GB" if needed_bytes < 1e300 else "more memory than exists"
    return Verdict.refuse(method, f"{size} would need {needed}, and the limit is {MAX_BYTES / 1e9:g} GB; {advice}")


@hookspec
def applicable(model: Model, options: Options) -> Verdict | Sequence[Verdict]:
    """One verdict for each of the plugin's methods, for every model: refusals too.

    It runs on every solve, so it does no linear algebra and imports nothing heavy. A method that accepts must solve,
    unless the model is unstable or `tol` is out of reach.
    """
    raise NotImplementedError


@hookspec
def arith_supported(arith: Arith, model: Model, options: Options) -> bool | str:
    """True if the method `options.method` works on this model in this arithmetic; else False, or the reason.

    It is asked only after `applicable` accepts. A plugin without this hook works in double precision alone.
    """
    raise NotImplementedError


@hookspec
def solve(model: Model, options: Options) -> Solution:
    """Runs `options.method`, at the precision of `options.arith`. Whatever is costly and may not be read stays lazy.

    It raises `UnstableError` if the drift shows what the core's load test could not, and `AccuracyError` at any cap.
    """
    raise NotImplementedError
