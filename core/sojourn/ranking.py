"""Asks every plugin about a model, and ranks the answers."""

import math
from functools import cache
from typing import NamedTuple

from sojourn import registry
from sojourn.errors import unknown
from sojourn.hooks import Options, Verdict
from sojourn.model import Model
from sojourn.model.phase_fit import GOOD_ERROR, Fits, Fitted, fitted_forms
from sojourn.registry import Plugin

_FIT_SECONDS = 0.5  # a coarser fit is used where a finer one would take longer than this
_POOR_ERROR, _POOR_FIT_SECONDS = 0.03, 4.0  # but a poor fit is worth a longer wait to avoid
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
    if not verdict.applicable:
        return (3, verdict.method)
    missing = 2 * len(verdict.lacks) + len(verdict.means_only)
    tier = 2 if verdict.on_request else int(not verdict.exact)
    return (tier, verdict.error, verdict.brute_force, missing, verdict.cost, verdict.method)


def _ask(model: Model, options: Options) -> dict[str, Candidate]:
    found: dict[str, Candidate] = {}
    for plugin in registry.plugins():
        for verdict in plugin.verdicts(model, options):
            if verdict.method in found:
                owner = found[verdict.method].plugin.name
                clash = f"the plugin {owner} already has a method called {verdict.method!r}"
                verdict = Verdict.refuse(f"{verdict.method} ({plugin.name})", plugin.fault or clash)
            elif verdict.cost > _MAX_SOFTWARE_COST and not options.arith.native:
                verdict = Verdict.refuse(
                    verdict.method, f"would take hours in arith {options.arith.name!r}; use double"
                )
            found[verdict.method] = Candidate(verdict, plugin, model, None, verdict.exact)
    return found


def _on_fit(fit: Fitted, options: Options) -> dict[str, Candidate]:
    found = {}
    for method, candidate in _ask(fit.model, options).items():
        verdict = candidate.verdict
        if verdict.applicable:
            error, reason = math.hypot(verdict.error, fit.error), "; ".join(fit.notes)
            found[method] = candidate._replace(
                verdict=verdict._replace(exact=False, error=error, reason=reason), fit=fit
            )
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


def ranked(model: Model, options: Options) -> list[Candidate]:
    """Every method, best first: exact before approximate, then the most accurate, most complete and cheapest."""
    simple = model.simplified()
    found = _ask(simple, options)
    if simple is not model:
        as_given = _ask(model, options)
        found |= {method: c for method, c in as_given.items() if c.verdict.applicable and not _applies(found, method)}
    if options.arith.native and not any(c.is_chosen_freely and _is_taken(c) for c in found.values()):
        found |= {method: c for method, c in _fitted(simple, options).items() if not _applies(found, method)}
    if options.method is not None and options.method not in found:
        raise unknown("method", options.method, sorted(found), "method")
    return sorted(found.values(), key=_rank)


def _is_taken(candidate: Candidate) -> bool:
    """Whether no fit could do better. In a network the methods fit station by station, through the selector."""
    return candidate.verdict.exact or bool(candidate.model.station_names)


def _applies(found: dict[str, Candidate], method: str) -> bool:
    return method in found and found[method].verdict.applicable
