"""The conformance kit: invariants that every method must keep, as pytest cases.

from sojourn.testing import conformance

@conformance("my_method")
def test_conformance(case):
    case.run()
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sojourn.model import Model
from sojourn.selector import methods
from sojourn.testing.checks import CHECKS, Subject
from sojourn.testing.models import standard_models

__all__ = ["CHECKS", "Case", "cases", "conformance", "standard_models"]


class Case(NamedTuple):
    """One invariant on one model. The cases of a model share its solve."""

    name: str
    check: str
    subject: Subject

    def run(self) -> None:
        """Raises `AssertionError` if the invariant is broken."""
        CHECKS[self.check](self.subject)


def cases(method: str, models: Mapping[str, Model] | None = None, *, seed: int = 0, **keywords: Any) -> list[Case]:
    """Every check on every model that `method` says it applies to. `keywords` go to `solve`.

    By default the models are `standard_models(seed)`, which cover every law and feature.
    """
    found = []
    for name, model in (standard_models(seed) if models is None else models).items():
        (verdict,) = methods(model, method=method, **keywords)
        if verdict.applicable:
            subject = Subject(model, verdict, keywords)
            found += [Case(f"{method}-{name}-{check}", check, subject) for check in CHECKS]
    if not found:
        raise AssertionError(f"{method} applies to none of the models; pass some of its own as `models`")
    return found


def conformance(method: str, models: Mapping[str, Model] | None = None, **keywords: Any) -> Any:
    """A pytest mark that gives a test's argument `case` each of `cases(...)`."""
    import pytest

    return pytest.mark.parametrize("case", cases(method, models, **keywords), ids=lambda case: case.name)
