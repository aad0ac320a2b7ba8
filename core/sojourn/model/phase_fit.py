"""Phase-type stand-ins for laws that no method takes as they are. The selector alone calls this."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from sojourn.model.base import Model
from sojourn.model.features import Feature
from sojourn.model.laws import Law, PhaseType
from sojourn.numerics import moment_match
from sojourn.numerics.arith import DOUBLE

BUDGETS = (32, 16, 8, 4, 2)
_ROLES = {"arrival": Feature.GENERAL_ARRIVALS, "service": Feature.GENERAL_SERVICE, "patience": Feature.GENERAL_PATIENCE}


class Fitted(NamedTuple):
    """A model with some laws replaced, the relative error to expect of that, and a note on each replacement."""

    model: Model
    error: float
    notes: tuple[str, ...]


def fit_law(law: Law, budget: int) -> tuple[PhaseType, float] | None:
    """A law of at most `budget` phases and the same mean, and the error to expect; None for an infinite variance."""
    mean, scv = float(law.mean), float(law.scv)
    if scv == math.inf:
        return None
    third = law.moment(3) / mean**3
    reachable = max(scv, 1 / budget)
    is_skewed = scv > 0 and (1 + scv) ** 2 * (1 + 1e-6) < third < math.inf
    if is_skewed and 2 * (stages := moment_match.stages_for_three(scv, third)) <= budget:
        branches, error = moment_match.match_three(mean, scv, third, stages, DOUBLE), 0.02
    else:
        branches, error = moment_match.match_two(mean, reachable, DOUBLE), 0.05 + reachable - scv
    initial, generator, _ = moment_match.erlang_mixture(branches, DOUBLE)
    return PhaseType(initial, generator), error


def fitted_forms(model: Model) -> Iterator[list[Fitted]]:
    """For each set of roles whose laws could be replaced, smallest set first, the fits from finest to coarsest."""
    present = [role for role, feature in _ROLES.items() if feature in model.features]
    for size in range(1, len(present) + 1):
        for roles in combinations(present, size):
            fits = [fit for budget in BUDGETS if (fit := _fitted(model, roles, budget))]
            yield list({fit.notes: fit for fit in fits}.values())


def _fitted(model: Model, roles: tuple[str, ...], budget: int) -> Fitted | None:
    errors: list[float] = []
    notes: list[str] = []

    def replace(role: str, path: str, source: Any) -> Any:
        fit = fit_law(source, budget) if role in roles and source.order == 0 else None
        if fit is None:
            return source
        errors.append(fit[1])
        notes.append(f"{path}: the {source.kind} law was replaced by a phase-type fit of {fit[0].order} phases")
        return fit[0]

    rewritten = model.rewritten(replace)
    return Fitted(rewritten, math.hypot(*errors), tuple(notes)) if notes else None
