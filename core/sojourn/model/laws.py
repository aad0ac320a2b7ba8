"""Laws with phases: phase-type and matrix-exponential, in continuous and in slotted time."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from attrs import field, frozen

from sojourn.errors import ModelError
from sojourn.model import values
from sojourn.model.phase_matrices import check_absorbing, check_density, exits_of, order_of, trimmed
from sojourn.model.source import Source
from sojourn.model.struct import keyed, per_arith
from sojourn.model.values import MAX_ORDER, Written, exact, multiplied, same_size
from sojourn.numerics import moment_match
from sojourn.numerics.arith import DOUBLE, Arith, Matrix, Number, Vector
from sojourn.numerics.distributions import Variable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import least, with_diagonal
from sojourn.numerics.markov import occupancy
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.streams import Phases, Stream


class Law(Source):
    """The law of a duration."""

    def phase_form(self, arith: Arith = DOUBLE) -> Phases:
        """(α, S, s), without phases that are never entered. Only for a law whose `order` is positive."""
        return self._phases_in(arith)

    def _phases(self, arith: Arith) -> Phases:
        raise NotImplementedError

    @per_arith
    def _phases_in(self, arith: Arith) -> Phases:
        return self._phases(arith)

    @per_arith
    def phase_times(self, arith: Arith) -> Matrix:
        """The mean time in each phase, from each: (-S)⁻¹, or in slots (I - S)⁻¹."""
        _, generator, exits = self.phase_form(arith)
        return arith.inv(-generator) if self.is_rational else occupancy(generator, exits, arith)

    @per_arith
    def stream(self, arith: Arith) -> Stream:
        return Stream.renewal(self.phase_form(arith), arith)

    def variable(self, arith: Arith = DOUBLE) -> Any:
        """The law as a `numerics.distributions.Time`, or as a `Count` if it is discrete."""
        initial, generator, exits = self.phase_form(arith)
        return MatrixExponentialTime(initial, generator, arith, exits=exits, at_zero=arith.zero)

    def moment(self, order: int, arith: Arith = DOUBLE) -> Number:
        """The raw moment; infinite if it diverges."""
        with arith.active():
            return self._mean(arith) if order == 1 else self.variable(arith).moment(order)

    @per_arith
    def _mean(self, arith: Arith) -> Number:
        written = self._written_mean()
        if written is not None:
            return arith.number(written)
        if not self.order:
            return self.variable(arith).moment(1)
        return sum(self.phase_form(arith).initial.dot(self.phase_times(arith)).tolist())

    def _written_mean(self) -> Written | None:
        return None

    def job_rate(self, arith: Arith = DOUBLE) -> Number:
        with arith.active():
            return 1 / self.moment(1, arith)

    @lazy
    def mean(self) -> Any:
        return float(self.moment(1))

    @lazy
    def scv(self) -> Any:
        """The variance over the squared mean."""
        return math.inf if self.mean == math.inf else float(self.variable().variance()) / float(self.mean) ** 2


@frozen(field_transformer=keyed)
class Exponential(Law):
    """Give either `rate` or `mean`."""

    kind: ClassVar[str] = "exponential"
    _given_rate: Written = field(default=None, converter=values.positive, alias="rate")
    _given_mean: Written = field(default=None, converter=values.positive, alias="mean")

    def __attrs_post_init__(self) -> None:
        if (self._given_rate is None) == (self._given_mean is None):
            raise ModelError("exponential needs either rate or mean, and not both")

    @property
    def order(self) -> int:
        return 1

    def job_rate(self, arith: Arith = DOUBLE) -> Number:
        with arith.active():
            return arith.number(self._given_rate) if self._given_rate else 1 / arith.number(self._given_mean)

    def moment(self, order: int, arith: Arith = DOUBLE) -> Number:
        with arith.active():
            mean = arith.number(self._given_mean) if self._given_mean else 1 / arith.number(self._given_rate)
            return math.prod(j * mean for j in range(1, order + 1))

    def _phases(self, arith: Arith) -> Phases:
        rate = self.job_rate(arith)
        return Phases(arith.array([1]), arith.array([[-rate]]), arith.array([rate]))

    def replace(self, **changes: Any) -> Self:
        return type(self)(**changes) if changes else self

    def scaled(self, factor: Written) -> Self:
        if self._given_mean:
            return self.replace(mean=multiplied(self._given_mean, factor))
        return self.replace(rate=multiplied(self._given_rate, 1 / exact(factor)))


def _phase_count(value: Any) -> int:
    phases = values.whole(value, 1, 10**100)
    if phases > MAX_ORDER:
        raise ModelError(f"{phases:,} phases exceed the limit of {MAX_ORDER:,}; use a gamma or a deterministic law")
    return phases


@frozen(field_transformer=keyed)
class Erlang(Law):
    """The sum of `phases` equal exponential stages."""

    kind: ClassVar[str] = "erlang"
    phases: int = field(converter=_phase_count)
    mean: Written = field(converter=values.positive)

    @property
    def order(self) -> int:
        return self.phases

    def moment(self, order: int, arith: Arith = DOUBLE) -> Number:
        with arith.active():
            return math.prod(arith.number(self.mean) * (self.phases + j) / self.phases for j in range(order))

    @lazy
    def scv(self) -> Any:
        return 1 / self.phases

    def _phases(self, arith: Arith) -> Phases:
        stage = moment_match.Branch(arith.one, self.phases, self.phases / arith.number(self.mean))
        return moment_match.erlang_mixture([stage], arith)

    def scaled(self, factor: Written) -> Self:
        return self.replace(mean=multiplied(self.mean, factor))


def _phase_rates(value: Any) -> Vector:
    rates = values.positives(value)
    _phase_count(len(rates))
    return rates


@frozen(field_transformer=keyed)
class Hyperexponential(Law):
    """An exponential law whose rate is drawn from `rates` with these `probabilities`."""

    kind: ClassVar[str] = "hyperexponential"
    probabilities: Vector = field(converter=values.distribution)
    rates: Vector = field(converter=_phase_rates)

    def __attrs_post_init__(self) -> None:
        same_size("probabilities", self.probabilities, "rates", self.rates)

    @lazy
    def order(self) -> int:
        return int(np.count_nonzero(self.probabilities))

    @per_arith
    def branches(self, arith: Arith) -> list[tuple[Number, Number]]:
        """The probability and the rate of each branch that is ever taken."""
        chances, rates = arith.array(self.probabilities).tolist(), arith.array(self.rates).tolist()
        total = sum(chances)
        return [(chance / total, rate) for chance, rate in zip(chances, rates, strict=True) if chance]

    def moment(self, order: int, arith: Arith = DOUBLE) -> Number:
        with arith.active():
            total = arith.zero
            for term, rate in self.branches(arith):
                for power in range(1, order + 1):
                    term *= power / rate
                total += term
            return total

    def _phases(self, arith: Arith) -> Phases:
        initial, rates = map(np.array, zip(*self.branches(arith), strict=True))
        generator = arith.zeros((len(rates), len(rates)))
        generator.ravel()[:: len(rates) + 1] = -rates
        return Phases(initial, generator, rates)

    def scaled(self, factor: Written) -> Self:
        return self.replace(rates=multiplied(self.rates, 1 / exact(factor)))


def _proceed(value: Any) -> tuple[Written, ...]:
    return values.listed(values.probability, value)


@frozen(field_transformer=keyed)
class Coxian(Law):
    """Stages in a row; after each but the last, the law goes on with probability `proceed`."""

    kind: ClassVar[str] = "coxian"
    rates: Vector = field(converter=_phase_rates)
    proceed: tuple[Written, ...] = field(converter=_proceed)

    def __attrs_post_init__(self) -> None:
        if len(self.proceed) != len(self.rates) - 1:
            raise ModelError(
                f"needs {len(self.rates) - 1} entries, one fewer than rates, not {len(self.proceed)}", "proceed"
            )

    @property
    def order(self) -> int:
        return (*self.proceed, 0).index(0) + 1

    def _phases(self, arith: Arith) -> Phases:
        order = self.order
        rates, proceed = arith.array(self.rates[:order]), (*self.proceed[: order - 1], 0)
        generator = arith.eye(order) * -rates
        generator.flat[1 :: order + 1] = (rates * arith.array(proceed))[:-1]
        stop = arith.array([1 - exact(p) for p in proceed])
        return Phases(arith.eye(order)[0], generator, rates * stop)

    def scaled(self, factor: Written) -> Self:
        return self.replace(rates=multiplied(self.rates, 1 / exact(factor)))


@frozen(field_transformer=keyed)
class PhaseType(Law):
    """The time to absorption of a Markov chain."""

    kind: ClassVar[str] = "phase_type"
    initial: Vector = field(converter=values.distribution)
    generator: Matrix = field(converter=values.generator_matrix)

    def __attrs_post_init__(self) -> None:
        same_size("initial", self.initial, "generator", self.generator)
        check_absorbing("generator", self.initial, self.generator, self._exits(), 0)

    @per_arith
    def _exits(self, arith: Arith) -> Vector:
        return exits_of(self.generator, 0, arith)

    @lazy
    def order(self) -> int:
        return order_of(self.initial, self.generator)

    def _phases(self, arith: Arith) -> Phases:
        exits = self._exits(arith)
        exits = exits if least(exits) >= 0 else np.maximum(exits, arith.zero)
        return trimmed(self.order, arith.array(self.initial), with_diagonal(arith.array(self.generator), exits), exits)

    def scaled(self, factor: Written) -> Self:
        return self.replace(generator=multiplied(self.generator, 1 / exact(factor)))


@frozen(field_transformer=keyed)
class MatrixExponential(Law):
    """P(X > x) = initial · exp(generator x) · ones, where entries may have either sign."""

    kind: ClassVar[str] = "matrix_exponential"
    is_rational = True
    initial: Vector = field(converter=values.unit_sum)
    generator: Matrix = field(converter=values.matrix)

    def __attrs_post_init__(self) -> None:
        same_size("initial", self.initial, "generator", self.generator)
        check_density("generator", *self.phase_form()[:2])

    @lazy
    def order(self) -> int:
        return order_of(self.initial, self.generator)

    def _phases(self, arith: Arith) -> Phases:
        return trimmed(
            self.order, arith.array(self.initial), arith.array(self.generator), exits_of(self.generator, 0, arith)
        )

    def scaled(self, factor: Written) -> Self:
        return self.replace(generator=multiplied(self.generator, 1 / exact(factor)))


@frozen(field_transformer=keyed)
class Moments(Law):
    """A phase-type law with this mean, squared coefficient of variation and, if given, skewness."""

    kind: ClassVar[str] = "moments"
    mean: Written = field(converter=values.positive)
    scv: Written = field(converter=values.non_negative)
    skewness: Written = field(default=None, converter=values.number)

    def __attrs_post_init__(self) -> None:
        if self.scv * MAX_ORDER < 1:
            raise ModelError(f"below {1 / MAX_ORDER:g} needs over {MAX_ORDER:,} phases; use a deterministic law", "scv")
        if self.skewness is not None:
            least = math.sqrt(self.scv) - 1 / math.sqrt(self.scv)
            if self._third(DOUBLE) <= (1 + self.scv) ** 2 * (1 + 3 / MAX_ORDER) or self.order > MAX_ORDER:
                raise ModelError(
                    f"with this scv, a law of up to {MAX_ORDER:,} phases needs clearly more than {least:.6g}",
                    "skewness",
                )

    def _written_mean(self) -> Written:
        return self.mean

    def _third(self, arith: Arith) -> Number:
        scv = arith.number(self.scv)
        return 1 + 3 * scv + arith.number(self.skewness) * scv * arith.sqrt(scv)

    @lazy
    def _stages(self) -> int:
        """The order of each of two Erlang branches; 0 if the two-moment law will do."""
        if self.skewness is None:
            return 0
        phases = 1 / exact(self.scv)
        if phases.denominator == 1 and self.skewness > 0 and exact(self.skewness) ** 2 * phases == 4:
            return 0
        return moment_match.stages_for_three(float(self.scv), self._third(DOUBLE))

    @property
    def order(self) -> int:
        return 2 * self._stages or moment_match.phases_for_scv(self.scv)

    def _phases(self, arith: Arith) -> Phases:
        mean, scv = arith.number(self.mean), arith.number(self.scv)
        if self._stages:
            branches = moment_match.match_three(mean, scv, self._third(arith), self._stages, arith)
        else:
            branches = moment_match.match_two(mean, scv, arith)
        return moment_match.erlang_mixture(branches, arith)

    def scaled(self, factor: Written) -> Self:
        return self.replace(mean=multiplied(self.mean, factor))


class _Slots(Law):
    is_discrete = True

    def variable(self, arith: Arith = DOUBLE) -> Variable:
        initial, transitions, exits = self.phase_form(arith)
        total = self.phase_times(arith)
        slots = MatrixGeometricCount(arith.zeros(1), initial, transitions, arith, closing=exits, total=total)
        slots.lower = 1
        return slots


def _chance(value: Any) -> Written:
    return values.probability(values.positive(value))


@frozen(field_transformer=keyed)
class Geometric(_Slots):
    """1, 2, ... slots, ending in each with probability `p`."""

    kind: ClassVar[str] = "geometric"
    p: Written = field(converter=_chance)

    @property
    def order(self) -> int:
        return 1

    def _phases(self, arith: Arith) -> Phases:
        return Phases(arith.array([1]), arith.array([[1 - exact(self.p)]]), arith.array([self.p]))


@frozen(field_transformer=keyed)
class DiscretePhaseType(_Slots):
    """The number of steps to absorption of a Markov chain."""

    kind: ClassVar[str] = "discrete_phase_type"
    initial: Vector = field(converter=values.distribution)
    transitions: Matrix = field(converter=values.rate_matrix)

    def __attrs_post_init__(self) -> None:
        same_size("initial", self.initial, "transitions", self.transitions)
        check_absorbing("transitions", self.initial, self.transitions, exits_of(self.transitions, 1, DOUBLE), 1)

    @lazy
    def order(self) -> int:
        return order_of(self.initial, self.transitions)

    def _phases(self, arith: Arith) -> Phases:
        transitions, exits = arith.array(self.transitions), exits_of(self.transitions, 1, arith)
        excess = np.minimum(exits, arith.zero)  # within the slack that a row sum is allowed
        return trimmed(self.order, arith.array(self.initial), transitions / (1 - excess)[:, None], exits - excess)
