"""Asks every plugin about a model, and ranks the answers."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from sojourn import registry
from sojourn.errors import unknown
from sojourn.hooks import Options, Verdict
from sojourn.model import Model
from sojourn.model.phase_fit import GOOD_ERROR, Fits, Fitted, fitted_forms
from sojourn.numerics.lazy import lazy
from sojourn.registry import Plugin

_FIT_SECONDS = 0.5  # a coarser fit is used where a finer one would take longer than this
_POOR_ERROR, _POOR_FIT_SECONDS = 0.03, 4.0  # but a poor fit is worth a longer wait to avoid
_QUICK_SECONDS = 1e-3  # another method could save little more than it costs to ask for one
_MAX_SOFTWARE_COST = 2.0  # software numbers are about 2,000 times slower than doubles, so this is an hour


class Candidate(NamedTuple):
    """A verdict, with the plugin that gave it and the form of the model that it is about."""

    verdict: Verdict
    plugin: Plugin
    model: Model
    fit: Fitted | None = None
    solves_form_exactly: bool = False

    @property
    def is_chosen_freely(self) -> bool:
        return self.verdict.applicable and not self.verdict.on_request


def _rank(candidate: Candidate) -> tuple[object, ...]:
    verdict = candidate.verdict
    missing = 2 * len(verdict.lacks) + len(verdict.means_only)
    tier = 2 if verdict.on_request else int(not verdict.exact)
    return (tier, verdict.error, candidate.plugin.is_brute_force, missing, verdict.cost, verdict.method)


class _Answers:
    """What the plugins asked so far say of one form of a model."""

    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.options = model, options
        self.accepted: dict[str, Candidate] = {}
        self.verdicts: dict[str, Verdict] = {}

    def ask(self, plugins: Iterable[Plugin]) -> "_Answers":
        model, options, verdicts = self.model, self.options, self.verdicts
        for plugin in plugins:
            for verdict in plugin.verdicts(model, options):
                if verdict.method in verdicts:
                    clash = f"another plugin already has a method called {verdict.method!r}"
                    verdict = Verdict.refuse(f"{verdict.method} ({plugin.name})", plugin.fault or clash)
                elif verdict.applicable and verdict.cost > _MAX_SOFTWARE_COST and not options.arith.native:
                    verdict = Verdict.refuse(
                        verdict.method, f"would take hours in arith {options.arith.name!r}; use double"
                    )
                elif verdict.applicable:
                    self.accepted[verdict.method] = Candidate(verdict, plugin, model, None, verdict.exact)
                verdicts[verdict.method] = verdict
        return self


def _on_fit(fit: Fitted, options: Options) -> dict[str, Candidate]:
    found = {}
    for method, candidate in _Answers(fit.model, options).ask(registry.plugins()).accepted.items():
        error, reason = math.hypot(candidate.verdict.error, fit.error), "; ".join(fit.notes)
        verdict = candidate.verdict._replace(exact=False, error=error, reason=reason)
        found[method] = candidate._replace(verdict=verdict, fit=fit)
    return found


def _best_fits(fits: Fits, options: Options) -> dict[str, Candidate]:
    """For each method, the coarsest fit that is good enough, or else the finest that it takes in good time."""
    ask = cache(lambda index: _on_fit(fits[index], options))
    found = {}
    for method in ask(0):
        index = fits.first_try
        while index and _cost(ask(index), method) > _FIT_SECONDS:
            index -= 1
        best = index
        while index + 1 < len(fits) and fits[best].error > GOOD_ERROR:
            index += 1
            if _cost(ask(index), method) > (_POOR_FIT_SECONDS if fits[best].error > _POOR_ERROR else _FIT_SECONDS):
                break
            best = index if fits[index].error < 0.8 * fits[best].error else best
        found[method] = ask(best)[method]
    return found


def _cost(found: dict[str, Candidate], method: str) -> float:
    return found[method].verdict.cost if method in found else math.inf


def _fitted(model: Model, options: Options) -> dict[str, Candidate]:
    """For each method, its best fit with the fewest laws replaced."""
    found: dict[str, Candidate] = {}
    for fits in fitted_forms(model):
        found = _best_fits(fits, options) | found
    return found


class Ranking:
    """The methods for one model: exact before approximate, then the most accurate, most complete and cheapest.

    Where an exact method takes the model as it is, nothing that is left to ask could come before it. So `best` needs
    neither the plugins that work by brute force, which are slow to size a model, nor any fit.
    """

    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.options, self._plugins = model, options, registry.plugins()

    @lazy
    def _answers(self) -> _Answers:
        answers = _Answers(self.model.simplified(), self.options)
        return answers.ask([plugin for plugin in self._plugins if not plugin.is_brute_force])

    def follow(self, earlier: Candidate) -> bool:
        """Takes another model's method as `best`, with nobody else asked, if it is exact and quick here too."""
        own = _Answers(self.model, self.options).ask([earlier.plugin]).accepted.get(earlier.verdict.method)
        if own is None or not _is_quick(own):
            return False
        vars(self)["best"] = own
        return True

    def hurry(self) -> None:
        """Takes the cheapest quick exact method as `best`, even if it gives only means."""
        quick = [c for c in self._answers.accepted.values() if _is_quick(c) and not c.verdict.lacks]
        if quick and self._answers.model is self.model and self.options.method is None:
            vars(self)["best"] = min(quick, key=lambda candidate: (candidate.verdict.cost, _rank(candidate)))

    @lazy
    def best(self) -> Candidate | None:
        """The method that was named if it applies, or else the first that may be chosen freely."""
        method, accepted = self.options.method, self._answers.accepted
        if method is not None:
            named = accepted.get(method) or self._all_answers.accepted.get(method)
            return named or next((c for c in self.applicable if c.verdict.method == method), None)
        exact = [c for c in accepted.values() if c.verdict.exact and c.is_chosen_freely]
        if exact and self._answers.model is self.model:
            return min(exact, key=_rank)
        return next((candidate for candidate in self.applicable if candidate.is_chosen_freely), None)

    @lazy
    def _all_answers(self) -> _Answers:
        return self._answers.ask([plugin for plugin in self._plugins if plugin.is_brute_force])

    @lazy
    def applicable(self) -> list[Candidate]:
        """Every method that applies, best first."""
        answers, options = self._all_answers, self.options
        found = dict(answers.accepted)
        if options.method is not None and options.method not in answers.verdicts:
            raise unknown("method", options.method, sorted(answers.verdicts), "method")
        if answers.model is not self.model:
            found = _Answers(self.model, options).ask(self._plugins).accepted | found
        if options.arith.native and not any(c.is_chosen_freely and _is_taken(c) for c in found.values()):
            found = _fitted(answers.model, options) | found
        return sorted(found.values(), key=_rank)

    @lazy
    def refusals(self) -> list[Verdict]:
        taken = {candidate.verdict.method for candidate in self.applicable}
        return [verdict for method, verdict in sorted(self._answers.verdicts.items()) if method not in taken]


def _is_quick(candidate: Candidate) -> bool:
    return candidate.verdict.exact and candidate.is_chosen_freely and candidate.verdict.cost <= _QUICK_SECONDS


def _is_taken(candidate: Candidate) -> bool:
    """Whether no fit could do better. In a network the methods fit station by station, through the selector."""
    return candidate.verdict.exact or bool(candidate.model.station_names)
