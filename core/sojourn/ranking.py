"""Asks every plugin about a model, and ranks the answers."""

import math
from typing import NamedTuple

from sojourn import registry
from sojourn.errors import unknown
from sojourn.hooks import Options, Verdict
from sojourn.model import Model
from sojourn.model.phase_fit import Fitted, fitted_forms
from sojourn.registry import Plugin

_FIT_SECONDS = 0.5  # a coarser fit is used where a finer one would take longer than this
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


def _fitted(model: Model, options: Options) -> dict[str, Candidate]:
    """For each method, the finest fit that it takes in good time, with the fewest laws replaced."""
    found: dict[str, Candidate] = {}
    for fits in fitted_forms(model):
        best: dict[str, Candidate] = {}
        for fit in fits:
            for method, candidate in _on_fit(fit, options).items():
                if method not in best or _slow(best[method]) > _slow(candidate):
                    best[method] = candidate
        found = best | found
    return found


def _slow(candidate: Candidate) -> float:
    return max(candidate.verdict.cost, _FIT_SECONDS)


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
