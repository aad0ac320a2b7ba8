"""The steady state of a chain, and its intermediates."""

from collections.abc import Callable
from functools import partial

from sojourn.errors import ModelError
from sojourn.hooks import Options
from sojourn.model import Chain
from sojourn.numerics import banded
from sojourn.numerics.arith import Vector
from sojourn.result import Solution
from sojourn.result.batch_readings import factor_details, level_reader
from sojourn.result.solution import Readings
from sojourn_chain.growing import GrowingCount


def analyze(model: Chain, options: Options) -> Solution:
    try:
        return _growing(model, options) if model.growth and model.last_level is None else _settled(model, options)
    except banded.ManyClassesError as error:
        raise ModelError(f"{error}; join them, or keep the states of one") from None


def _details(model: Chain, options: Options, vector: Callable[[int], Vector]) -> Readings:
    drift = {"drift": lambda: model.far_drift(options.arith)} if model.repeating else {}
    return drift | {"level": lambda: level_reader(vector)}


def _settled(model: Chain, options: Options) -> Solution:
    arith = options.arith
    row = partial(model.rates, arith=arith)
    if model.last_level is None:
        levels = banded.repeating_levels(row, max(len(model.levels) - 1, 0), arith)
    else:
        levels = banded.finite_levels(row, model.last_level, model.longest_jumps[1], arith)
    details = _details(model, options, levels.vector) | {"levels": levels.vectors}
    if levels.beyond:
        details |= factor_details(levels.beyond)
    return Solution({"jobs": lambda: levels.law(options.tol)}, levels.error, details)


def _growing(model: Chain, options: Options) -> Solution:
    jobs = GrowingCount(model, options.arith, options.tol / 10**4)
    jobs.moment(3)
    details = _details(model, options, jobs.vector)
    details |= {"levels": jobs.levels.vectors, "truncation": jobs.top, "dropped_mass": jobs.dropped(0)}
    return Solution({"jobs": jobs}, jobs.levels.error + 4 * jobs.slack, details)
