"""Linear systems of a sparse chain that ends, by block elimination without subtraction.

States with nearby numbers form a run, and the runs are censored from the last to the first.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Unavailable
from sojourn.numerics.levels import add_block
from sojourn.numerics.markov import occupancy
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.stacks import occupancies

MAX_ENTRIES = 1e8

_Step = tuple[int, Matrix, dict[int, Matrix], dict[int, Matrix]]


def _in_blocks(chain: SparseChain, width: int) -> list[dict[int, Matrix]]:
    """The rates between runs of `width` states, by source and target."""
    runs = -(-len(chain.exits) // width)
    keys, which = np.unique(chain.sources // width * runs + chain.targets // width, return_inverse=True)
    _check_entries(len(keys) * width**2, chain)
    blocks = chain.arith.zeros((len(keys), width, width))
    np.add.at(blocks, (which, chain.sources % width, chain.targets % width), chain.rates)
    rows: list[dict[int, Matrix]] = [{} for _ in range(runs)]
    for key, block in zip(keys.tolist(), blocks, strict=True):
        rows[key // runs][key % runs] = block
    return rows


def _check_entries(entries: float, chain: SparseChain) -> None:
    if entries > MAX_ENTRIES / (1 if chain.arith.native else 20):
        raise Unavailable(f"gives only its mean, since the chain behind it has {len(chain.exits):,} states")


def _padded(values: Vector, width: int, fill: Number) -> Matrix:
    return np.concatenate([values, [fill] * (-len(values) % width)]).reshape(-1, width)


def _eliminate(
    rows: list[dict[int, Matrix]], exits: list[Matrix], invert: Callable[[Any, Matrix], Matrix]
) -> Iterator[_Step]:
    """Censors the runs from the last, using up `rows` and the columns `exits`. Any block may be a stack.

    It yields each run with its occupancy, the blocks into it and the blocks out of it.
    """
    sources: list[set[int]] = [set() for _ in rows]
    for source, row in enumerate(rows):
        for target in row:
            if target > source:
                sources[target].add(source)
    while rows:
        run, out, ending = len(rows) - 1, rows.pop(), exits.pop()
        local = out.pop(run, None)
        times = invert(local, sum((block.sum(axis=-1) for block in out.values()), start=ending[..., 0]))
        into = {source: rows[source].pop(run) @ times for source in sources[run]}
        for source, factor in into.items():
            exits[source] = exits[source] + factor @ ending
            for target, block in out.items():
                add_block(rows[source], target, factor @ block)
                if target > source:
                    sources[target].add(source)
        yield run, times, into, out


def _widest_run(chain: SparseChain) -> int:
    return min(32 if chain.arith.native else 2, len(chain.exits))


class _Run(NamedTuple):
    """`into` stacks the factors from the runs `sources`. `out` leads to `targets`, the run itself first."""

    number: int
    sources: Vector
    into: Matrix
    targets: Vector
    out: Matrix


class Elimination:
    """The factors of one chain, for any number of solves."""

    def __init__(self, chain: SparseChain) -> None:
        self.arith, self.order, self._width = chain.arith, len(chain.exits), _widest_run(chain)
        arith, width, entries = self.arith, self._width, 0
        exits, eye = list(_padded(chain.exits, width, arith.one)[..., None]), arith.eye(width)

        def invert(local: Matrix | None, leaving: Vector) -> Matrix:
            return occupancy(eye if local is None else local, leaving, arith)

        self._runs: list[_Run] = []
        for run, times, into, out in _eliminate(_in_blocks(chain, width), exits, invert):
            factors = np.concatenate([eye[:0], *into.values()])
            onward = np.concatenate([times, *map(times.dot, out.values())], axis=1)
            self._runs.append(_Run(run, np.array(list(into), dtype=int), factors, np.array([run, *out]), onward))
            _check_entries(entries := entries + factors.size + onward.size, chain)

    def accumulated(self, rewards: Vector) -> Vector:
        """The mean times between states, times a column."""
        values = _padded(rewards, self._width, self.arith.zero)
        for run, sources, into, _, _ in self._runs:
            if len(sources):
                values[sources] += into.dot(values[run]).reshape(-1, self._width)
        for run, _, _, targets, out in reversed(self._runs):
            values[run] = out.dot(values.take(targets, 0).ravel())
        return values.reshape(-1)[: self.order]

    def stays(self, starts: Matrix) -> Matrix:
        """Rows times the mean times between states."""
        rows = np.array([_padded(row, self._width, self.arith.zero) for row in starts])
        for run, _, _, targets, out in self._runs:
            onward = rows[:, run].dot(out).reshape(len(rows), -1, self._width)
            rows[:, run] = onward[:, 0]
            rows[:, targets[1:]] += onward[:, 1:]
        for run, sources, into, _, _ in reversed(self._runs):
            if len(sources):
                rows[:, run] += rows[:, sources].reshape(len(rows), -1).dot(into)
        return rows.reshape(len(starts), -1)[:, : self.order]


def transforms(chain: SparseChain, s: Vector) -> tuple[Vector, Vector]:
    """Of the tail and of the density of the time until the end. A shift by s is one more exit."""
    arith, rise = chain.arith, chain.band()[0]
    width = min(max(4, rise), _widest_run(chain))
    if len(s) > 1 and len(s) * (len(chain.exits) + 4 * (rise + width) ** 2) > MAX_ENTRIES / 5:
        halves = zip(*(transforms(chain, half) for half in np.array_split(s, 2)), strict=True)
        return tuple(map(np.concatenate, halves))  # type: ignore[return-value]
    eye, exits = arith.eye(width), _padded(chain.exits, width, chain.outflow().max())
    rewards = {run: np.stack([0 * row + 1, row], axis=1) for run, row in enumerate(exits)}
    flows = dict(enumerate(_padded(chain.initial, width, arith.zero)[:, None, :]))

    def invert(local: Matrix | None, leaving: Matrix) -> Matrix:
        return occupancies(0 * eye if local is None else local * (1 - eye), leaving, arith)

    total: Any = 0
    shifted = list(exits[:, None, :, None] + s[:, None, None])
    for run, times, into, out in _eliminate(_in_blocks(chain, width), shifted, invert):
        reward, stay = rewards.pop(run), flows.pop(run) @ times
        total = total + stay @ reward
        for source, factor in into.items():
            rewards[source] = rewards[source] + factor @ reward
        for target, block in out.items():
            flows[target] = flows[target] + stay @ block
    tail, density = np.moveaxis(total, -1, 0).reshape(2, -1)
    return tail, density
