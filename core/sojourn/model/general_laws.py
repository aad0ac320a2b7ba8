"""Laws that in general have no phases."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from attrs import field, frozen

from sojourn.errors import ModelError
from sojourn.model import values
from sojourn.model.laws import DiscretePhaseType, Erlang, Law
from sojourn.model.struct import keyed, per_arith
from sojourn.model.values import LARGEST, MAX_ORDER, SMALLEST, Written, exact, multiplied
from sojourn.numerics import general
from sojourn.numerics.arith import DOUBLE, Arith, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.streams import Phases

_MAX_ERLANG = 50  # a gamma law of a larger whole shape is cheaper to use as it is


class General(Law):
    """A law known by its distribution function."""

    @property
    def order(self) -> int:
        return 0

    def _phases(self, arith: Arith) -> Phases:
        if not self.order:
            raise TypeError(f"this {self.kind} law has no phases")
        return Erlang(self.order, self._written_mean()).phase_form(arith)

    def _check_mean(self, log_mean: float) -> None:
        if not math.log(SMALLEST) <= log_mean <= math.log(LARGEST):
            raise ModelError(f"the mean of this {self.kind} law must lie between {SMALLEST:g} and {LARGEST:g}")


@frozen(field_transformer=keyed)
class Deterministic(General):
    """A constant."""

    kind: ClassVar[str] = "deterministic"
    value: Written = field(converter=values.positive)

    def _written_mean(self) -> Written:
        return self.value

    @per_arith
    def variable(self, arith: Arith) -> Time:
        return Atoms.at(self.value, arith)

    def scaled(self, factor: Written) -> Self:
        return self.replace(value=multiplied(self.value, factor))


@frozen(field_transformer=keyed)
class Uniform(General):
    """Evenly spread between `low` and `high`."""

    kind: ClassVar[str] = "uniform"
    low: Written = field(converter=values.non_negative)
    high: Written = field(converter=values.positive)

    def __attrs_post_init__(self) -> None:
        if self.high <= self.low:
            raise ModelError(f"must exceed low = {self.low}; a constant is a deterministic law", "high")

    def variable(self, arith: Arith = DOUBLE) -> Time:
        return general.UniformTime(arith.number(self.low), arith.number(self.high), arith)

    def scaled(self, factor: Written) -> Self:
        return self.replace(low=multiplied(self.low, factor), high=multiplied(self.high, factor))


@frozen(field_transformer=keyed)
class _Shaped(General):
    shape: Written = field(converter=values.positive)
    scale: Written = field(converter=values.positive)

    def _parameters(self, arith: Arith) -> tuple[Any, Any, Arith]:
        return arith.number(self.shape), arith.number(self.scale), arith

    def scaled(self, factor: Written) -> Self:
        return self.replace(scale=multiplied(self.scale, factor))


@frozen(field_transformer=keyed)
class Gamma(_Shaped):
    """Mean `shape` × `scale`. With a small whole shape it is an Erlang law, and has phases."""

    kind: ClassVar[str] = "gamma"

    def __attrs_post_init__(self) -> None:
        self._check_mean(math.log(self.shape * self.scale))

    @property
    def order(self) -> int:
        return int(self.shape) if self.shape == int(self.shape) <= _MAX_ERLANG else 0

    def _written_mean(self) -> Written:
        return multiplied(self.shape, self.scale)

    def variable(self, arith: Arith = DOUBLE) -> Time:
        return general.GammaTime(*self._parameters(arith))


@frozen(field_transformer=keyed)
class Weibull(_Shaped):
    """P(X > x) = exp(-(x / scale)^shape)."""

    kind: ClassVar[str] = "weibull"

    def __attrs_post_init__(self) -> None:
        self._check_mean(math.log(self.scale) + math.lgamma(1 + 1 / self.shape))

    @property
    def order(self) -> int:
        return int(self.shape == 1)

    def _written_mean(self) -> Written | None:
        return self.scale if self.shape == 1 else None

    def variable(self, arith: Arith = DOUBLE) -> Time:
        return general.WeibullTime(*self._parameters(arith))


@frozen(field_transformer=keyed)
class Pareto(_Shaped):
    """P(X > x) = (scale / x)^shape from x = `scale` on."""

    kind: ClassVar[str] = "pareto"

    def variable(self, arith: Arith = DOUBLE) -> Time:
        return general.ParetoTime(*self._parameters(arith))


@frozen(field_transformer=keyed)
class Lognormal(General):
    """The exponential of a normal variable with mean `mu` and standard deviation `sigma`."""

    kind: ClassVar[str] = "lognormal"
    mu: Written = field(converter=values.number)
    sigma: Written = field(converter=values.positive)

    def __attrs_post_init__(self) -> None:
        self._check_mean(self.mu + self.sigma**2 / 2)
        if self.sigma > 12:
            raise ModelError(f"must be at most 12, not {self.sigma}; it is the spread of the logarithm", "sigma")

    def variable(self, arith: Arith = DOUBLE) -> Time:
        return general.LognormalTime(arith.number(self.mu), arith.number(self.sigma), arith)

    def scaled(self, factor: Written) -> Self:
        return self.replace(mu=self.mu + math.log(factor))


@frozen(field_transformer=keyed)
class Empirical(General):
    """Each of the `samples` with equal probability."""

    kind: ClassVar[str] = "empirical"
    samples: Vector = field(converter=values.amounts)

    def __attrs_post_init__(self) -> None:
        if self.samples.max() < SMALLEST:
            raise ModelError("at least one must be positive", "samples")

    @per_arith
    def variable(self, arith: Arith) -> Time:
        return Atoms(arith.array(self.samples), arith)

    def scaled(self, factor: Written) -> Self:
        return self.replace(samples=multiplied(self.samples, factor))


def in_slots(law: Any) -> Any:
    """A deterministic or empirical law of whole slots as a discrete phase-type law; anything else as it is."""
    if isinstance(law, Mapping):
        return {name: values.inside(name, in_slots, entry) for name, entry in law.items()}
    if not isinstance(law, Deterministic | Empirical):
        return law
    lengths = np.array([law.value]) if isinstance(law, Deterministic) else law.samples
    if not ((lengths % 1 == 0) & (lengths >= 1) & (lengths <= MAX_ORDER)).all():
        raise ModelError(f"in slotted time a {law.kind} law counts whole slots, from 1 to {MAX_ORDER:,}")
    counts = np.bincount(lengths.astype(int))[:0:-1]
    return DiscretePhaseType([exact(int(count)) / len(lengths) for count in counts], np.eye(len(counts), k=1))
