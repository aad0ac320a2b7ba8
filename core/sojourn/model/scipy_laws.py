"""`scipy.stats` distributions as laws."""

import math
import sys
from collections.abc import Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any, ClassVar, Self

from attrs import field, frozen

from sojourn.errors import ModelError, brief, unknown
from sojourn.model import values
from sojourn.model.general_laws import Gamma, General, Lognormal, Pareto, Uniform, Weibull
from sojourn.model.laws import Exponential, Geometric, Law
from sojourn.model.struct import keyed
from sojourn.model.values import Written, multiplied
from sojourn.numerics.arith import DOUBLE, Arith
from sojourn.numerics.distributions import Time
from sojourn.numerics.general import ScipyTime
from sojourn.numerics.lazy import lazy


def _family(name: Any) -> Any:
    from scipy import stats

    families = {key: entry for key, entry in vars(stats).items() if isinstance(entry, stats.rv_continuous)}
    if not isinstance(name, str) or name not in families:
        raise unknown("continuous distribution of scipy.stats", name, families, "name")
    return families[name]


def _shapes(family: Any) -> list[str]:
    return str(family.shapes or "").replace(",", " ").split()


def _description(value: Any) -> Any:
    if not isinstance(value, Mapping):
        if not is_scipy(value):
            raise ModelError(f"must be a table with a name and parameters, not {brief(value)}")
        return value
    shapes = _shapes(_family(value.get("name")))
    parameters = {key: entry for key, entry in value.items() if key != "name"}
    for key in parameters.keys() - {*shapes, "loc", "scale"}:
        raise unknown("parameter", key, [*shapes, "loc", "scale"])
    for key in shapes - parameters.keys():
        raise ModelError("is missing", key)
    numbers = {key: float(values.inside(key, _extended, entry)) for key, entry in parameters.items()}
    return MappingProxyType({"name": value["name"], **numbers})


def _extended(value: Any) -> Any:
    return value if isinstance(value, float) and math.isinf(value) else values.number(value)


@frozen(field_transformer=keyed)
class Scipy(General):
    """A continuous `scipy.stats` distribution, times `unit`. In a file, `distribution` is its `name` and parameters."""

    kind: ClassVar[str] = "scipy"
    distribution: Any = field(converter=_description)
    unit: Written = field(default=1, converter=values.positive)

    def __attrs_post_init__(self) -> None:
        lowest = float(self._frozen.support()[0])
        if math.isnan(lowest):
            raise ModelError("its parameters are out of range", "distribution")
        if lowest < 0:
            raise ModelError(f"a duration cannot be negative, but its support starts at {lowest:g}", "distribution")

    @lazy
    def _frozen(self) -> Any:
        given = self.distribution
        if isinstance(given, Mapping):
            return _family(given["name"])(**{key: entry for key, entry in given.items() if key != "name"})
        if hasattr(given, "sf"):
            return given
        # The classes that scipy added in 1.15 name these methods differently.
        shared = {name: getattr(given, name) for name in ("support", "moment", "median", "cdf", "pdf")}
        dist = SimpleNamespace(name=type(given).__name__)
        return SimpleNamespace(sf=given.ccdf, ppf=given.icdf, isf=given.iccdf, dist=dist, **shared)

    def variable(self, arith: Arith = DOUBLE) -> Time:
        return ScipyTime(self._frozen, float(self.unit), arith)

    def scaled(self, factor: Written) -> Self:
        return self.replace(unit=multiplied(self.unit, factor))


def is_scipy(value: Any) -> bool:
    return "scipy.stats" in sys.modules and any(cls.__module__.startswith("scipy.stats") for cls in type(value).__mro__)


def from_scipy(given: Any) -> Law:
    """Our own law where one is the same, since those work at any precision; else a `Scipy` law."""
    from scipy import stats

    if isinstance(given, stats.rv_continuous | stats.rv_discrete):
        if given.numargs:
            raise ModelError(f"scipy.stats.{given.name} needs its parameters: {given.shapes}")
        given = given()
    if not hasattr(given, "dist"):
        if not hasattr(given, "iccdf") or any(cls.__name__ == "DiscreteDistribution" for cls in type(given).__mro__):
            raise ModelError(f"{brief(given)} is not a continuous distribution of one variable")
        return Scipy(given)
    name = given.dist.name
    is_stock = type(getattr(stats, str(name), None)) is type(given.dist)
    keys = dict(zip([*_shapes(given.dist), "loc", "scale"], given.args, strict=False)) | given.kwds
    loc, scale = values.inside("loc", values.number, keys.get("loc", 0)), keys.get("scale", 1)
    if is_stock and name == "uniform":
        return Uniform(loc, values.exact(loc) + values.exact(values.inside("scale", values.positive, scale)))
    if is_stock and loc == 0:
        match name:
            case "expon":
                return Exponential(mean=scale)
            case "gamma" | "erlang":
                return Gamma(keys["a"], scale)
            case "weibull_min":
                return Weibull(keys["c"], scale)
            case "pareto":
                return Pareto(keys["b"], scale)
            case "lognorm":
                return Lognormal(math.log(values.inside("scale", values.positive, scale)), keys["s"])
            case "geom":
                return Geometric(keys["p"])
    if isinstance(given.dist, stats.rv_discrete):
        raise ModelError(f"scipy.stats.{name} is discrete; use an empirical or a discrete_phase_type law")
    return Scipy({"name": name, **keys} if is_stock else given)
