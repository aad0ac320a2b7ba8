"""Phase-type stand-ins for laws that no method takes as they are."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from sojourn.model.base import Model
from sojourn.model.features import Feature
from sojourn.model.laws import Coxian, Erlang, Law, Moments
from sojourn.model.queue import ForkJoin, Queue
from sojourn.numerics.lazy import lazy

BUDGETS = (2, 3, 4, 6, 8, 12, 16, 32, 64, 256, 1024)
GOOD_ERROR = 0.005
"""A fit this good is not refined."""
_AMPLE = 16  # only a narrow law gains from more phases, and a long uneven chain is ill-conditioned
_ARRIVAL_SHARE = 4  # arrival phases add up where service phases multiply by the servers
_LEAST_ERROR = 0.002
_ROLES = {"arrival": Feature.GENERAL_ARRIVALS, "service": Feature.GENERAL_SERVICE, "patience": Feature.GENERAL_PATIENCE}


class Fitted(NamedTuple):
    """A model with some laws replaced, the relative error to expect of that, a note on each, and the true model."""

    model: Model
    error: float
    notes: tuple[str, ...]
    original: Model


class _Fitter:
    """The fits of one law, by their number of phases."""

    def __init__(self, law: Law) -> None:
        self.law, self.scv = law, float(law.scv)
        self.usual = next((size for size in BUDGETS if size >= 6 and size * self.scv > 1.2), BUDGETS[-1])
        self._fits: dict[int, tuple[Law, float]] = {}

    @lazy
    def _target(self) -> Any:
        from sojourn.numerics.coxian_fit import Target

        return Target(self.law.variable())

    def _sized(self, phases: int) -> tuple[Law, float]:
        mean, scv = float(self.law.mean), min(self.scv, 1e3)
        if phases * self.scv <= 1 or phases == 1:
            return Erlang(phases, mean), math.hypot((1 / phases - scv) / (1 + scv), min(scv / 8, 0.1))
        if phases > _AMPLE:
            return Moments(mean, scv), scv / 8  # so narrow a law is felt through little but its variance
        rates, proceed, misfit = self._target.fit(phases, _LEAST_ERROR / 2)
        return Coxian(rates, proceed.tolist()), misfit

    def within(self, budget: int, good: float) -> tuple[Law, float]:
        """The first fit with a misfit of at most `good`, or the best up to the budget."""
        budget = min(budget, max(self.usual, _AMPLE))
        best = None
        for size in [*(size for size in BUDGETS if self.usual <= size < budget), budget]:
            if size not in self._fits:
                self._fits[size] = self._sized(size)
            if best is None or self._fits[size][1] < 0.8 * best[1]:
                best = self._fits[size]
            if best[1] <= good:
                break
        assert best is not None
        return best


def _gain(model: Model, role: str, law: Law) -> float:
    """How much more than in M/G/1 an error in this law's variability moves the waits.

    Waits go with the sum of both sides' variabilities and, where arrivals are regular or servers many, fall
    exponentially as that sum shrinks (as in the formulas of Krämer and Langenbach-Belz, and of Halfin and Whitt).
    """
    queue = model.branch if isinstance(model, ForkJoin) else model
    if not isinstance(queue, Queue) or role == "patience":
        return 1.0 if role != "patience" else 3.0
    arrivals, services = (
        sum(min(float(entry.scv), 1e3) if isinstance(entry, Law) else 1 for entry in side) / len(side)
        for side in (queue.sources, queue.services)
    )
    total, load = max(arrivals + services, 1e-4), min(max(float(queue.load()), 0.01), 1.0)
    regularity = max(1 - arrivals, 0) ** 2 * 2 / 3 + (role == "arrival") * queue.servers * (1 - load) / 2
    return (1 + min(float(law.scv), 1e3)) / total * (1 + (1 - load) / load * regularity / total)


class Fits:
    """A model with the laws of some roles replaced, at each of `BUDGETS`; fitted when first asked for."""

    def __init__(self, model: Model, roles: tuple[str, ...], fitters: dict[str, _Fitter]) -> None:
        self.model = model
        self._fitters = {path: fitter for path, fitter in fitters.items() if path.partition(":")[0] in roles}
        self._known: dict[int, Fitted] = {}

    def __len__(self) -> int:
        return len(BUDGETS) if self._fitters else 0

    @property
    def first_try(self) -> int:
        """The index of a budget that is often enough."""
        return BUDGETS.index(min(max(fitter.usual for fitter in self._fitters.values()), 8))

    def __getitem__(self, index: int) -> Fitted:
        if index not in self._known:
            self._known[index] = self._fitted(BUDGETS[index])
        return self._known[index]

    def _fitted(self, budget: int) -> Fitted:
        errors, notes = [_LEAST_ERROR], []

        def replace(role: str, path: str, source: Any) -> Any:
            if (fitter := self._fitters.get(f"{role}:{path}")) is None:
                return source
            gain, share = _gain(self.model, role, source), _ARRIVAL_SHARE if role == "arrival" else 1
            fit, misfit = fitter.within(min(budget * share, BUDGETS[-1]), GOOD_ERROR / gain / 1.5)
            errors.append(misfit * gain)
            notes.append(f"{path}: the {source.kind} law was replaced by a phase-type fit of {fit.order} phases")
            return fit

        rewritten = self.model.rewritten(replace)
        return Fitted(rewritten, math.hypot(*errors), tuple(notes), self.model)


def fitted_forms(model: Model) -> Iterator[Fits]:
    """For each set of roles whose laws could be replaced, smallest set first, the fits."""
    present = [role for role, feature in _ROLES.items() if feature in model.features]
    # Unless jobs can be turned away, service of infinite variance may make the mean wait infinite; no fit shows that.
    is_bounded = not model.features.isdisjoint({Feature.CAPACITY, Feature.PATIENCE})
    fitters: dict[str, _Fitter] = {}

    def note(role: str, path: str, source: Any) -> Any:
        is_general = role in present and source.order == 0 and source.mean < math.inf
        if is_general and (source.scv < math.inf or role != "service" or is_bounded):
            twins = (fitter for fitter in fitters.values() if fitter.law == source)
            fitters[f"{role}:{path}"] = next(twins, None) or _Fitter(source)
        return source

    if present:
        model.rewritten(note)
    for size in range(1, len(present) + 1):
        for roles in combinations(present, size):
            if len(fits := Fits(model, roles, fitters)):
                yield fits
