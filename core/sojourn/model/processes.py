"""Arrival and service processes."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import add
from typing import Any, ClassVar, Self

import numpy as np
from attrs import field, frozen

from sojourn.errors import ModelError
from sojourn.model import values
from sojourn.model.phase_matrices import check_density
from sojourn.model.source import Source
from sojourn.model.struct import keyed, per_arith
from sojourn.model.values import SLACK, Written, exact, multiplied, same_size
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number, SingularError, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import row_sums, with_diagonal
from sojourn.numerics.markov import reachable
from sojourn.numerics.streams import Stream

Marks = Sequence[Sequence[Matrix]]


class Process(Source):
    """A Markovian or rational process, given by its matrices."""

    def _written(self) -> tuple[Matrix, Marks]:
        """d0 and the marks by class and batch size, as they were given. The diagonal of d0 is rebuilt later."""
        raise NotImplementedError

    @lazy
    def order(self) -> int:
        return len(self._written()[0])

    @lazy
    def max_batch(self) -> int:
        return max(map(len, map(_used, self._written()[1])))

    @lazy
    def is_renewal(self) -> bool:
        marks = self._written()[1]
        if self.order == 1 or self.max_batch > 1 or len(marks) > 1:
            return self.order == 1
        moves = DOUBLE.array(marks[0][0])
        (a, b), (c, d) = moves[:2, :2].tolist()
        if abs(a * d - b * c) > 1e-13 * abs(a * d):  # one minor usually settles it
            return False
        sizes = abs(moves)
        row, column = divmod(int(sizes.argmax()), self.order)
        rank_one = moves[:, column, None] * (moves[row] / moves[row, column])
        return not np.count_nonzero(abs(moves - rank_one) > 1e-14 * sizes)

    @per_arith
    def stream(self, arith: Arith) -> Stream:
        written, by_class = self._written()
        marks = [list(map(arith.array, _used(mark))) for mark in by_class]
        d0 = arith.array(written)
        arriving = row_sums(reduce(add, chain(*marks)))
        if not self.is_discrete:
            return Stream(with_diagonal(d0, arriving), marks, arith)
        # A diagonal of 0 cannot give way, so a row of probabilities is scaled to 1 instead.
        totals = (row_sums(d0) + arriving)[:, None]
        return Stream(d0 / totals, [[d / totals for d in mark] for mark in marks], arith)

    def _validate(self, fields: Mapping[str, Matrix]) -> None:
        """Checks the sizes, the row sums and irreducibility of d0 with these other matrices."""
        d0 = DOUBLE.array(self._written()[0])
        for name, matrix in fields.items():
            same_size(name, matrix, "d0", d0)
        blocks = list(map(DOUBLE.array, fields.values()))
        others = next(iter(fields)).split("[")[0].split(".")[0]
        if not any(map(np.count_nonzero, blocks)):
            raise ModelError("is all zero, so nothing ever happens", others)
        moves = reduce(add, blocks, d0)
        _check_rows(row_sums(moves), [d0, *blocks], int(self.is_discrete), "d0", f"d0 + {others}")
        if not self.is_rational:
            _check_irreducible(moves, "d0")

    def scaled(self, factor: Written) -> Self:
        if self.is_discrete:
            return super().scaled(factor)

        def slowed(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: slowed(entry) for name, entry in value.items()}
            return list(map(slowed, value)) if isinstance(value, tuple) else multiplied(value, 1 / exact(factor))

        return self.replace(**slowed(self.given()))


def _used(batches: Sequence[Matrix]) -> Sequence[Matrix]:
    """Without the largest sizes, where those never occur."""
    length = len(batches)
    while length > 1 and not batches[length - 1].any():
        length -= 1
    return batches[:length]


def _check_rows(sums: Vector, blocks: Sequence[Matrix], total: int, field: str, what: str) -> None:
    for row, found in enumerate(sums.tolist()):
        miss = abs(found - total) / SLACK
        if miss > abs(blocks[0].item(row, row)) and miss > max(abs(block[row]).max() for block in blocks):
            raise ModelError(f"row {row} of {what} sums to {found:.12g}, not {total}", field)


def _check_irreducible(moves: Matrix, field: str) -> None:
    if np.count_nonzero(moves) == moves.size:
        return
    links = moves > 0
    first = np.arange(len(links)) == 0
    for direction, phrase in ((links, "is never reached from"), (links.T, "never leads back to")):
        seen = reachable(direction, first)
        if not seen.all():
            raise ModelError(f"the process is reducible: phase {seen.argmin()} {phrase} phase 0", field)


def _batches(value: Any) -> tuple[Matrix, ...]:
    batches = values.listed(values.rate_matrix, value)
    if not batches:
        raise ModelError("must not be empty")
    return batches


def _by_size(field: str, batches: Sequence[Matrix]) -> dict[str, Matrix]:
    return {f"{field}[{index}]": matrix for index, matrix in enumerate(batches)}


@frozen(field_transformer=keyed)
class Poisson(Process):
    """Independent arrivals at a constant rate."""

    kind: ClassVar[str] = "poisson"
    rate: Written = field(converter=values.positive)

    def _written(self) -> tuple[Matrix, Marks]:
        return np.array([[-self.rate]]), [[np.array([[self.rate]])]]

    @property
    def order(self) -> int:
        return 1

    @property
    def max_batch(self) -> int:
        return 1

    def job_rate(self, arith: Arith = DOUBLE) -> Number:
        return arith.number(self.rate)


@frozen(field_transformer=keyed)
class MMPP(Process):
    """Poisson arrivals at `rates[i]` while a Markov chain with this `generator` is in state i."""

    kind: ClassVar[str] = "mmpp"
    generator: Matrix = field(converter=values.generator_matrix)
    rates: Vector = field(converter=values.amounts)

    def __attrs_post_init__(self) -> None:
        same_size("rates", self.rates, "generator", self.generator)
        if not np.count_nonzero(self.rates):
            raise ModelError("is all zero, so nothing ever happens", "rates")
        generator = DOUBLE.array(self.generator)
        _check_rows(row_sums(generator), [generator], 0, "generator", "the generator")
        _check_irreducible(generator, "generator")

    def _written(self) -> tuple[Matrix, Marks]:
        return self.generator, [[np.diag(self.rates)]]


class _Single(Process):
    d0: Matrix
    d1: Matrix

    def __attrs_post_init__(self) -> None:
        self._validate({"d1": self.d1})

    def _written(self) -> tuple[Matrix, Marks]:
        return self.d0, [[self.d1]]


class _Batched(Process):
    d0: Matrix
    batches: tuple[Matrix, ...]

    def __attrs_post_init__(self) -> None:
        self._validate(_by_size("batches", self.batches))

    def _written(self) -> tuple[Matrix, Marks]:
        return self.d0, [self.batches]


@frozen(field_transformer=keyed)
class MAP(_Single):
    """A Markovian arrival process: the moves in `d1` bring a job, those in `d0` do not."""

    kind: ClassVar[str] = "map"
    d0: Matrix = field(converter=values.generator_matrix)
    d1: Matrix = field(converter=values.rate_matrix)


@frozen(field_transformer=keyed)
class RAP(_Single):
    """A rational arrival process: a MAP's algebra with entries of either sign."""

    kind: ClassVar[str] = "rap"
    is_rational = True
    d0: Matrix = field(converter=values.matrix)
    d1: Matrix = field(converter=values.matrix)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        stream = self.stream()
        spectrum = np.sort(np.linalg.eigvals(stream.d0 + stream.d1).real)
        if self.order > 1 and spectrum[-2] > -1e-13 * abs(stream.d0).max():
            raise ModelError("the process is reducible or grows: d0 + d1 needs a simple, dominant eigenvalue 0", "d0")
        try:
            rate = stream.rate
        except SingularError:
            raise ModelError("the process is reducible: it has no unique stationary vector", "d0") from None
        if rate <= 0:
            raise ModelError(f"the rate of the process must be positive, not {rate:.6g}", "d1")
        check_density("d0", stream.phase @ stream.d1 / rate, stream.d0)


@frozen(field_transformer=keyed)
class BMAP(_Batched):
    """A batch MAP: the moves in `batches[k]` bring, or complete, k + 1 jobs."""

    kind: ClassVar[str] = "bmap"
    d0: Matrix = field(converter=values.generator_matrix)
    batches: tuple[Matrix, ...] = field(converter=_batches)


@frozen(field_transformer=keyed)
class DMAP(_Single):
    """A MAP in slots; the matrices hold probabilities."""

    kind: ClassVar[str] = "dmap"
    is_discrete = True
    d0: Matrix = field(converter=values.rate_matrix)
    d1: Matrix = field(converter=values.rate_matrix)


@frozen(field_transformer=keyed)
class DBMAP(_Batched):
    """A BMAP in slots; the matrices hold probabilities."""

    kind: ClassVar[str] = "dbmap"
    is_discrete = True
    d0: Matrix = field(converter=values.rate_matrix)
    batches: tuple[Matrix, ...] = field(converter=_batches)


def _mark(value: Any) -> Matrix | tuple[Matrix, ...]:
    rows = values.items(value)
    first = values.items(rows[0]) if rows and not isinstance(rows[0], str) and np.iterable(rows[0]) else []
    is_batched = bool(first) and not isinstance(first[0], str) and np.iterable(first[0])
    mark = _batches(value) if is_batched else values.rate_matrix(value)
    if not any(part.any() for part in mark):
        raise ModelError("is all zero, so the class never arrives")
    return mark


def _marks(value: Any) -> Mapping[str, Matrix | tuple[Matrix, ...]]:
    return values.named(_mark, value)


@frozen(field_transformer=keyed)
class MMAP(Process):
    """A marked MAP. `marks` maps each class to its matrix, or to a list of matrices by batch size."""

    kind: ClassVar[str] = "mmap"
    d0: Matrix = field(converter=values.generator_matrix)
    marks: Mapping[str, Matrix | tuple[Matrix, ...]] = field(converter=_marks)

    def __attrs_post_init__(self) -> None:
        fields: dict[str, Matrix] = {}
        for name, mark in self.marks.items():
            fields |= _by_size(f"marks.{name}", mark) if isinstance(mark, tuple) else {f"marks.{name}": mark}
        self._validate(fields)

    def _written(self) -> tuple[Matrix, Marks]:
        return self.d0, [mark if isinstance(mark, tuple) else [mark] for mark in self.marks.values()]
