"""A structured Markov chain from the user's own blocks."""

from sojourn.hooks import Options, Verdict, hookimpl, screen, too_large
from sojourn.model import Chain, Feature, Model
from sojourn.numerics import skip_free
from sojourn.numerics.arith import Arith
from sojourn.result import Solution
from sojourn.result.solution import METRICS

ABOUT = {
    "chain": {
        "accepts": "a `Chain`: QBD, level-dependent, M/G/1 or GI/M/1 type, in continuous or discrete time",
        "gives": "the distribution of the level as `jobs`; G, R, the drift and each level by phase",
        "costs": "the listed or finite levels times the cube of the phases",
    }
}

HANDLES = frozenset({Feature.SLOTS})
_LACKS = frozenset(METRICS) - {"jobs"}


def level_bytes(model: Chain, order: int) -> float:
    """What the elimination keeps of one level with so many phases."""
    return model.longest_jumps[1] * (8 * order**2 + 300) + 300


@hookimpl
def applicable(model: Model, options: Options) -> Verdict:
    if refusal := screen("chain", model, options, Chain, HANDLES):
        return refusal
    assert isinstance(model, Chain)
    down, up = model.longest_jumps
    sizes = [model.size(level) for level in range(len(model.levels) + bool(model.repeating))]
    later = 100 * bool(model.growth) if model.last_level is None else model.last_level + 1 - len(sizes)
    counted = [*((1, size) for size in sizes), (later, sizes[-1])]
    needed = sum(count * level_bytes(model, size) for count, size in counted)
    cost = sum(count * (4e-5 + min(up * down, up + down + 50) * (4e-6 + 2e-10 * size**3)) for count, size in counted)
    if model.repeating and model.last_level is None and not model.growth:
        shape = len(model.repeating.down or [0]), len(model.repeating.up or [0]), sizes[-1]
        needed, cost = needed + skip_free.memory(*shape), cost + skip_free.seconds(*shape)
    size = f"{len(sizes) + later:,} levels of up to {max(sizes):,} phases, with jumps of up to {max(up, down):,},"
    return too_large("chain", size, needed, "use fewer levels or phases") or Verdict.accept(
        "chain", "block elimination and ladder factors", exact=True, cost=cost, lacks=_LACKS
    )


@hookimpl
def arith_supported(arith: Arith, model: Chain) -> bool | str:
    return not arith.rational or model.last_level is not None or "an unlimited chain is irrational in general"


@hookimpl
def solve(model: Chain, options: Options) -> Solution:
    from sojourn_chain.analysis import analyze

    return analyze(model, options)
