"""A user's chain as one walk, whose moves set the count of a station that nobody visits."""

import numpy as np

from sojourn.errors import AccuracyError, ModelError
from sojourn.model import Chain
from sojourn_simulate.kernel.records import STEP, UNLIMITED
from sojourn_simulate.sources import Supply, walk_of


def chain_walk(chain: Chain, first_level: int, highest: int) -> Supply:
    """The moves out of all levels up to `highest`. A longer walk numbers those phases alike, so it can take over."""
    top = min(highest + chain.longest_jumps[1], UNLIMITED if chain.last_level is None else chain.last_level)
    try:
        moves = chain.generator(top).tocoo()
    except ModelError:
        raise AccuracyError(f"the chain has climbed to about level {highest // 2:,}, too far to follow") from None
    sizes = [chain.size(level) for level in range(top + 1)]
    levels = np.repeat(np.arange(len(sizes)), sizes)
    is_move = moves.row != moves.col
    sources, targets, weights = moves.row[is_move], moves.col[is_move], moves.data[is_move]
    stuck = np.setdiff1d(np.arange(len(levels)), sources)  # these move to themselves, so that time goes on
    sources = np.concatenate([[0], sources + 1, stuck + 1])
    targets = np.concatenate([[sum(sizes[:first_level])], targets, stuck])
    weights = np.concatenate([[1], weights, np.full(len(stuck), weights.max(initial=0) or 1)])
    order, steps = np.argsort(sources, kind="stable"), np.zeros(len(sources), STEP)
    steps["target"], steps["size"], steps["mark"] = targets[order], 1, levels[targets[order]]
    return walk_of(sources[order], weights[order], steps, chain.time == "slotted")
