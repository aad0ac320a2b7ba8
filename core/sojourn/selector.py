"""`solve` and `methods`: one ranking serves both, so they cannot disagree."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sojourn.errors import AccuracyError, ModelError, NoMethodError, UnstableError, unknown
from sojourn.hooks import Options, Verdict
from sojourn.keywords import check_fits, checked_options
from sojourn.model import Feature, Model, Queue, values
from sojourn.numerics.arith import MAX_DIGITS, Arith, arithmetic
from sojourn.ranking import Candidate, Ranking
from sojourn.result import Distribution, Result, Solution
from sojourn.result.attempts import Attempt, Attempts
from sojourn.result.tables import Verdicts

_AFFORDABLE_COST = 0.02  # in double; about half a minute at worst in software numbers
_AFFORDABLE_SOFTWARE_COST = 2.5 * _AFFORDABLE_COST
_FINEST_DOUBLE_TOL = 1e-13
_FIT_TOL = 1e-6  # a phase-type fit is off by a thousand times this, so more digits would only cost time


def solve(model: Model, **keywords: Any) -> Result:
    """Solves a model by the best method that applies.

    Args:
        model: A `Queue`, `Network`, `ForkJoin` or `Chain`.

    Keyword Args:
        method (str): Use this method, and no other.
        arith (str): `"double"` (default), `"real:<digits>"` or `"exact"`.
        tol (float): The relative error allowed in numbers and moments; a distribution's values get 100 times as much.
        times (list): Solve for these times after the start, and not for the steady state.
        initial_jobs (int): The jobs present at the start.
        seed (int): For a simulation; 0 by default.
        settings (dict): The method's own knobs.

    Raises:
        ModelError: A keyword is malformed.
        UnstableError: No steady state exists.
        NoMethodError: No method applies, or the one asked for does not.
        AccuracyError: No method can vouch for `tol`.
    """
    return _solve(model, checked_options(model, keywords))


def solver_of_alike(*, for_means: bool = False, **keywords: Any) -> Callable[[Model], Result]:
    """A `solve` for many similar models, which spares choosing again among quick exact methods.

    `for_means` takes the cheapest of those, though its distributions may have to come from the next exact method.
    """
    chosen: dict[tuple[object, ...], Candidate] = {}

    def solve_one(model: Model) -> Result:
        ranking = Ranking(model, checked_options(model, keywords))
        key = model.kind, model.features, isinstance(model, Queue) and model.arrival_order
        has_followed = key in chosen and ranking.follow(chosen[key])
        if for_means and not has_followed:
            ranking.hurry()
        result = _solve_ranked(ranking)
        if ranking.best and ranking.best.verdict.exact:
            chosen[key] = ranking.best
        return result

    return solve_one


def methods(model: Model, **keywords: Any) -> Verdicts:
    """Every method's verdict on a model, best first. It takes the keywords of `solve`, and solves nothing."""
    options = checked_options(model, keywords)
    ranking = Ranking(model, options)
    _check_names(ranking)
    verdicts = [candidate.verdict for candidate in ranking.applicable] + ranking.refusals
    verdicts = [verdict for verdict in verdicts if options.method in (None, verdict.method)]
    try:
        _check_stable(model, options)
    except UnstableError as error:
        verdicts = [Verdict.refuse(v.method, str(error)) if v.applicable else v for v in verdicts]
    return Verdicts(verdicts)


def busy_period(model: Model, **keywords: Any) -> Distribution:
    """The time from an arrival at the empty queue until it is empty again. It takes the keywords of `solve`."""
    return _passage(model, "busy_period", 0, keywords)


def time_to_reach(model: Model, jobs: int, *, initial_jobs: int = 0, **keywords: Any) -> Distribution:
    """The time until at least `jobs` are present, or at most that many if the queue starts with more.

    The queue may be overloaded. It takes the keywords of `solve`.
    """
    target, start = values.inside("jobs", values.whole, jobs), values.inside("initial_jobs", values.whole, initial_jobs)
    check_fits(model, target, "jobs")
    check_fits(model, start, "initial_jobs")
    return _passage(model, target, start, keywords)


def _passage(model: Model, passage: Any, start: int, keywords: dict[str, Any]) -> Distribution:
    options = checked_options(model, keywords)
    if options.times is not None:
        raise ModelError("a first-passage time takes no times; read its cdf instead", "times")
    options = options._replace(passage=passage, initial_jobs=start, features=frozenset({Feature.PASSAGE}))
    return _solve(model, options)._distribution("passage_time")


def _check_stable(model: Model, options: Options) -> None:
    climbs = isinstance(options.passage, int) and options.passage >= options.initial_jobs
    if options.times is None and not climbs:
        model.check_stable()


def _check_names(ranking: Ranking) -> None:
    """Refuses a method's name that no plugin has, and a setting that the best method does not know."""
    if (best := ranking.best) and ranking.options.settings:
        for name in (name for name in ranking.options.settings if name not in best.verdict.settings):
            raise unknown(
                f"setting of method {best.verdict.method!r}:", name, sorted(best.verdict.settings), "settings"
            )


def _solve(model: Model, options: Options) -> Result:
    return _solve_ranked(Ranking(model, options))


def _solve_ranked(ranking: Ranking) -> Result:
    model, options = ranking.model, ranking.options
    _check_names(ranking)
    _check_stable(model, options)
    if (best := ranking.best) is None:
        raise _no_method(ranking)
    rounding = max(10.0 ** -(options.arith.digits + 1), options.arith.eps) if options.arith.eps else 0.0
    if best.solves_form_exactly and options.tol < rounding:
        raise AccuracyError(
            f"arith {options.arith.name!r} cannot hold a result to tol = {options.tol:g}; ask for more digits"
        )

    def giving(metric: str) -> list[str]:
        verdicts = (candidate.verdict for candidate in ranking.applicable)
        return [v.method for v in verdicts if metric not in v.lacks and metric not in v.means_only]

    attempts = Attempts(_attempts(best, ranking), giving, exact=best.verdict.exact)
    winner, solution = attempts.first("", lambda attempt: (attempt, attempt.solution()))
    result = Result(
        partial(_solve, model, options),
        options.arith,
        model=model,
        method=winner.method,
        exact=best.verdict.exact,
        error=max(math.hypot(solution.error, best.fit.error if best.fit else 0), rounding),
        notes=(*(best.fit.notes if best.fit else ()), *solution.notes),
        times=options.times,
    )
    result.__dict__["_solved"] = attempts, winner
    return result


def _attempts(best: Candidate, ranking: Ranking) -> Iterator[Attempt]:
    """The best method and, if it is exact and was not named, the other exact ones: never an approximation."""
    options = ranking.options
    yield _attempt(best, options, options.arith)
    for other in ranking.applicable if best.solves_form_exactly and options.method is None else ():
        is_other = other.verdict.method != best.verdict.method
        if is_other and other.is_chosen_freely and other.solves_form_exactly and other.fit is best.fit:
            known = {name: value for name, value in options.settings.items() if name in other.verdict.settings}
            yield _attempt(other, options._replace(settings=known), options.arith)


def _attempt(candidate: Candidate, asked: Options, arith: Arith) -> Attempt:
    verdict, model = candidate.verdict, candidate.model
    options = asked._replace(method=verdict.method, arith=arith)
    if candidate.fit and not asked.tol_given:
        options = options._replace(tol=_FIT_TOL)

    def run() -> Solution:
        if candidate.solves_form_exactly and arith.native and options.tol < _FINEST_DOUBLE_TOL:
            raise AccuracyError(f"double precision cannot reach tol = {options.tol:g}; try arith='real:20'")
        solution = candidate.plugin.solve(model, options)
        if candidate.solves_form_exactly and not solution.error <= options.tol:
            advice = f"loosen tol or try arith='real:{arith.digits + 14}'"
            raise AccuracyError(f"the error may be {solution.error:.1e}, above tol = {options.tol:g}; {advice}")
        if candidate.fit and arith.native:
            from sojourn.result.true_service import with_true_service

            return with_true_service(solution, candidate.fit.original, model)
        return solution

    def finer() -> Attempt | None:
        digits = 20 if arith.native else arith.digits + 40
        is_worth = candidate.solves_form_exactly and verdict.cost <= _AFFORDABLE_COST and not arith.rational
        if not is_worth or digits > min(asked.arith.digits + 50, MAX_DIGITS):
            return None
        raised = arithmetic(f"real:{digits}")
        verdicts = candidate.plugin.verdicts(model, options._replace(arith=raised))
        # A method may be quick in double through routines that software numbers lack.
        works = any(v.method == verdict.method and v.exact and v.cost <= _AFFORDABLE_SOFTWARE_COST for v in verdicts)
        return _attempt(candidate, asked, raised) if works else None

    return Attempt(verdict.method, model, arith, verdict.lacks, verdict.cost, run, finer)


def _no_method(ranking: Ranking) -> NoMethodError:
    options, reasons = ranking.options, {verdict.method: verdict.reason for verdict in ranking.refusals}
    usable = [candidate.verdict.method for candidate in ranking.applicable]
    offer = f"; ask by name for {' or '.join(f'method={name!r}' for name in usable)}" if usable else ""
    if options.method is None:
        return NoMethodError(f"no method applies to this model by default{offer}", reasons)
    return NoMethodError(f"method {options.method!r} does not apply: {reasons[options.method]}{offer}", reasons)
