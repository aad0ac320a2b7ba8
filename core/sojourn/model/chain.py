"""A Markov chain on levels and phases, given by its blocks."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from attrs import field, frozen

from sojourn.errors import ModelError, UnstableError
from sojourn.model import base, values
from sojourn.model.base import Model
from sojourn.model.features import Feature
from sojourn.model.struct import Struct, build, keyed, per_arith
from sojourn.model.values import MAX_ORDER, SLACK
from sojourn.numerics import banded, skip_free
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number, arithmetic
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import add_block
from sojourn.numerics.linalg import with_diagonal

Row = dict[int, Matrix]

MAX_ENTRIES = 5 * 10**7
_FAR = 10**40  # so many levels up, growing blocks have their limiting drift


def _block(value: Any) -> Matrix:
    """A matrix of any shape, with no negative entry."""
    rows = values.listed(values.amounts, value)
    if not 0 < len(rows) <= MAX_ORDER:
        raise ModelError(f"must have between 1 and {MAX_ORDER:,} rows, not {len(rows):,}")
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ModelError(f"has {len(rows[0])} entries in row 0, but {len(row)} in row {index}")
    block = np.array(rows)
    block.flags.writeable = False
    return block


def _by_jump(value: Any) -> tuple[Matrix, ...]:
    """One matrix, or a list of them for jumps of 1, 2, ... levels."""
    inner = entries = values.items(value)
    for _ in range(2):
        inner = values.items(inner[0]) if inner and not isinstance(inner[0], str) and np.iterable(inner[0]) else []
    return values.listed(_block, entries) if inner or not entries else (_block(entries),)


@frozen(field_transformer=keyed)
class Level(Struct):
    """The blocks out of one level. `down` and `up` are a matrix, or a list of matrices for jumps of 1, 2, ...

    `to_zero` leads to level 0, in place of every block of `down` that would end there.
    """

    kind: ClassVar[str] = "level"
    kind_is_implied: ClassVar[bool] = True
    down: tuple[Matrix, ...] | None = field(default=None, converter=_by_jump, kw_only=True)
    local: Matrix | None = field(default=None, converter=values.generator_matrix, kw_only=True)
    up: tuple[Matrix, ...] | None = field(default=None, converter=_by_jump, kw_only=True)
    to_zero: Matrix | None = field(default=None, converter=_block, kw_only=True)

    def named(self) -> dict[int, tuple[str, Matrix]]:
        """By jump, the key and the block. `to_zero` is left out."""
        blocks = {} if self.local is None else {0: ("local", self.local)}
        for key, sign, stack in (("down", -1, self.down or ()), ("up", 1, self.up or ())):
            blocks |= {sign * (k + 1): (f"{key}[{k}]" if len(stack) > 1 else key, b) for k, b in enumerate(stack)}
        return blocks


def _level(value: Any) -> Level:
    level: Level = build(value, (Level,), "a table of blocks", Level)
    return level


def _levels(value: Any) -> tuple[Level, ...]:
    return values.listed(_level, value)


def _clock(value: Any) -> str:
    return "slotted" if isinstance(value, str) and value.strip().lower() == "discrete" else base.clock(value)


@frozen(field_transformer=keyed)
class Chain(Model):
    """A QBD, a level-dependent chain, or one of M/G/1 or GI/M/1 type. Its level is `jobs`.

    `levels` has the blocks of level 0, 1, ...; all later levels have those of `repeating`, which also fills in the keys
    that a level leaves out. With `growth`, the k-th later level, from k = 0, has `repeating` + k `growth`.
    The chain ends at `top`, or at the last of `levels` if nothing repeats. A jump past either end lands on it.
    """

    kind: ClassVar[str] = "chain"
    levels: tuple[Level, ...] = field(default=(), converter=_levels, kw_only=True)
    repeating: Level | None = field(default=None, converter=_level, kw_only=True)
    growth: Level | None = field(default=None, converter=_level, kw_only=True)
    top: int | None = field(default=None, converter=values.whole, kw_only=True)
    time: str = field(default="continuous", converter=_clock, kw_only=True)

    def __attrs_post_init__(self) -> None:
        self._check_keys()
        listed = len(self.levels)
        for level in range(listed):
            self._check_blocks(f"levels[{level}]", self._named(level), level, self.time == "slotted")
        if self.repeating:
            self._check_blocks("repeating", self.repeating.named(), listed, self.time == "slotted")
        if self.growth:
            self._check_blocks("growth", self.growth.named(), listed, 0)

    def _check_keys(self) -> None:
        if not self.repeating:
            if not self.levels:
                raise ModelError("a chain needs levels, repeating or both")
            if self.growth or self.top is not None:
                raise ModelError("needs repeating blocks", "growth" if self.growth else "top")
        if self.top is not None and self.top < len(self.levels):
            raise ModelError(f"must be above the {len(self.levels)} levels that are listed from 0", "top")
        if self.growth and self.time == "slotted":
            raise ModelError("probabilities cannot grow without bound; list the levels", "growth")
        for key, level in (("repeating", self.repeating), ("growth", self.growth)):
            if level and level.local is None:
                raise ModelError("is missing", f"{key}.local")
            if level and level.to_zero is not None:
                raise ModelError("belongs to one listed level; far levels cannot reach level 0", f"{key}.to_zero")
        for number, level in enumerate(self.levels):
            if level.local is None and not self.repeating:
                raise ModelError("is missing", f"levels[{number}].local")
        if self.levels and self.levels[0].to_zero is not None:
            raise ModelError("is the same as local at level 0", "levels[0].to_zero")

    def _check_blocks(self, path: str, named: Mapping[int, tuple[str, Matrix]], level: int, total: int) -> None:
        rows, listed = self.size(level), len(self.levels)
        for jump, (key, block) in named.items():
            # A block that repeats starts from every later level, so it also lands among the repeating ones.
            for target in {self._landing(level + jump), level if level == listed else self._landing(level + jump)}:
                if block.shape != (rows, self.size(target)):
                    shapes = f"{rows} x {self.size(target)} to lead from level {level} to level {target}"
                    raise ModelError(f"must be {shapes}, not {len(block)} x {block.shape[1]}", f"{path}.{key}")
        if level == listed and self.levels:
            for target in range(max(listed + min(named), 0), listed):
                if self.size(target) != rows:
                    raise ModelError(f"leads down to level {target}, whose phases differ; list more levels", path)
        blocks = np.concatenate([DOUBLE.array(block) for _, block in named.values()], axis=1)
        sums = blocks.sum(axis=1)
        if (off := abs(sums - total) > SLACK * abs(blocks).max(axis=1)).any():
            hint = '; probabilities need time = "slotted"' if abs(sums - 1).max() < 1e-6 else ""
            raise ModelError(f"row {off.argmax()} sums to {sums[off.argmax()]:.12g}, not {total:d}{hint}", path)
        if total:
            values.inside(f"{path}.local", values.rate_matrix, named[0][1])

    @property
    def features(self) -> frozenset[Feature]:
        return frozenset({Feature.SLOTS} if self.time == "slotted" else ())

    @property
    def last_level(self) -> int | None:
        """None if the levels go on for ever."""
        return self.top if self.repeating else len(self.levels) - 1

    @lazy
    def longest_jumps(self) -> tuple[int, int]:
        """Down and up; at least 1."""
        rows = [self._named(level) for level in range(len(self.levels))]
        rows += [level.named() for level in (self.repeating, self.growth) if level]
        return max(1, *(-min(row) for row in rows)), max(1, *map(max, rows))

    def size(self, level: int) -> int:
        """The phases of a level."""
        listed = self.levels[level].local if level < len(self.levels) else None
        local: Any = self.repeating and self.repeating.local if listed is None else listed
        return len(local)

    def _landing(self, level: int) -> int:
        return max(level, 0) if self.last_level is None else min(max(level, 0), self.last_level)

    def _named(self, level: int) -> dict[int, tuple[str, Matrix]]:
        own = self.levels[level]
        named = own.named()
        for jump, (key, block) in self.repeating.named().items() if self.repeating else ():
            if (own.down if jump < 0 else own.up if jump else own.local) is None:
                named[jump] = f"{key} (left out, so taken from repeating)", block
        if own.to_zero is not None:
            named = {jump: entry for jump, entry in named.items() if jump > -level} | {-level: ("to_zero", own.to_zero)}
        return named

    def _converted(self, named: Mapping[int, tuple[str, Matrix]], arith: Arith) -> Row:
        return {jump: arith.array(block) for jump, (_, block) in named.items()}

    @per_arith
    def _later(self, arith: Arith) -> list[Row]:
        return [self._converted(level.named(), arith) for level in (self.repeating, self.growth) if level]

    def rates(self, level: int, arith: Arith) -> Row:
        """For solvers: the blocks of a level by jump, before any lands on an end. Ignore the diagonal of jump 0."""
        is_listed = level < len(self.levels)
        row = self._converted(self._named(level), arith) if is_listed else dict(self._later(arith)[0])
        for jump, block in self._later(arith)[1].items() if self.growth and not is_listed else ():
            add_block(row, jump, block * arith.number(level - len(self.levels)))
        for jump in {-1, 1} - row.keys():
            row[jump] = arith.zeros((len(row[0]), self.size(self._landing(level + jump))))
        return row

    def blocks(self, level: int) -> Row:
        """The blocks out of a level, by the jump in level, with the diagonal rebuilt."""
        most = values.MAX_WHOLE if self.last_level is None else self.last_level
        level = values.inside("level", lambda value: values.whole(value, 0, most), level)
        return self._landed(level, self._landing)

    def _landed(self, level: int, landing: Callable[[int], int]) -> Row:
        row: Row = {}
        for jump, block in self.rates(level, DOUBLE).items():
            if block.shape[1] == self.size(target := landing(level + jump)):
                add_block(row, target - level, block)
        row[0] = with_diagonal(row[0], sum(block.sum(axis=1) for jump, block in row.items() if jump))
        if self.time == "slotted":
            row[0] = np.maximum(row[0] + np.eye(len(row[0])), 0)
        return dict(sorted(row.items()))

    def generator(self, top: int | None = None) -> Any:
        """The flat generator, or in slots the transition matrix, as a `scipy.sparse.csr_array`, level after level.

        An unlimited chain is cut at `top`: a jump past it lands there, or is dropped if the phases differ.
        """
        from scipy import sparse

        if top is None and self.last_level is None:
            raise ModelError("is missing; this chain is unlimited, so name the level at which to cut it", "top")
        last = self._landing(values.MAX_WHOLE if top is None else values.inside("top", values.whole, top))
        listed = min(len(self.levels), last + 1)
        widest = self.rates(min(listed, last), DOUBLE).values()
        if (last + 1) * (100 + sum(map(np.count_nonzero, widest))) > MAX_ENTRIES:
            raise ModelError(f"the generator of {last + 1:,} levels would be too large; cut it lower", "top")
        offsets, parts = np.cumsum([0, *map(self.size, range(last + 1))]), []
        for level in range(last + 1):
            for jump, block in self._landed(level, lambda target: min(max(target, 0), last)).items():
                rows, columns = block.nonzero()
                parts.append((block[rows, columns], rows + offsets[level], columns + offsets[level + jump]))
        entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((entries, (rows, columns)), shape=(offsets[-1], offsets[-1]))

    def drift_at(self, level: int, arith: Arith) -> Number:
        """The drift of a chain in which every level has the blocks of this later one."""
        with arith.active():
            return skip_free.drift(*banded.stacked(self.rates(level, arith), arith), arith)

    @per_arith
    def far_drift(self, arith: Arith) -> Number:
        far = self.drift_at(_FAR, arith)
        is_unbounded = self.growth and abs(self.drift_at(_FAR * 1000, arith)) > 100 * abs(far) > 0
        return far * arith.inf if is_unbounded and abs(far) > 1e10 * self._pace else far

    @lazy
    def _pace(self) -> float:
        """The fastest change of level by the repeating blocks."""
        return float(np.sum([abs(jump) * block.sum(axis=1) for jump, block in self._later()[0].items()], axis=0).max())

    @property
    def drift(self) -> float | None:
        """The mean rise per time unit or slot at high levels, were there no `top`; None if nothing repeats."""
        return float(self.far_drift()) if self.repeating else None

    def check_stable(self) -> None:
        if self.last_level is not None:
            return
        drift, noise = self.far_drift(), 0.0
        if abs(drift) <= 1e-12 * self._pace and self.size(_FAR) <= 100:
            # So near 0 it is decided again, from the numbers as they were written.
            drift, noise = self.far_drift(arithmetic("real:60")), 1e-30 * self._pace
        if drift >= -noise:
            unit = "slot" if self.time == "slotted" else "time unit"
            raise UnstableError(
                f"the chain is unstable: far up, its level rises by {float(drift) if drift > noise else 0:.6g} "
                f"per {unit}, and it must fall; strengthen down, weaken up, or set a top"
            )


def chain(model: Model, *, top: int | None = None, arith: str = "double") -> Chain:
    """A Markovian queue as a `Chain` on its number of jobs, without solving it. The queue may be unstable.

    Args:
        model: A queue whose classes share their laws.
        top: Turn jobs away beyond this number. A queue whose phases grow with its jobs needs it.
        arith: The arithmetic of the blocks; `"exact"` keeps them as fractions.

    Raises:
        NoMethodError: The queue has no such form; the message says why.
    """
    from sojourn.model.queue_chain import queue_chain

    return queue_chain(model, top, arithmetic(arith))
