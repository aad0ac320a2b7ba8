"""Many-digit and rational arithmetic on gmpy2, which keeps its precision by thread."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import gmpy2
import numpy as np

from sojourn.errors import NoMethodError
from sojourn.numerics.arith import Arith, Matrix, Number, Shape, SingularError

GUARD_DIGITS = 20


def _ratio(value: Any) -> Any:
    """The exact value of a finite number, reading a float as the decimal that it spells."""
    if isinstance(value, float | np.floating):
        value = Decimal(repr(float(value)))
    elif isinstance(value, np.integer | np.bool_):
        value = int(value)
    return gmpy2.mpq(*value.as_integer_ratio())


def _each(function: Callable[..., Any], *arguments: Any) -> Any:
    return np.frompyfunc(function, len(arguments), 1)(*arguments)


class _Objects(Arith):
    """Linear algebra on arrays of Python objects."""

    native = False
    dtype = object

    def array(self, values: Any) -> Matrix:
        return np.asarray(_each(self.number, np.asarray(values, dtype=object)), dtype=object)

    def zeros(self, shape: Shape) -> Matrix:
        return np.full(shape, self.zero, dtype=object)

    def solve(self, a: Matrix, b: Matrix) -> Matrix:
        if a.ndim > 2:
            sides = np.broadcast_to(b, (*a.shape[:-2], *b.shape[-2:]))
            return np.stack([self.solve(*pair) for pair in zip(a, sides, strict=True)])
        order = len(a)
        if not order:
            return b
        rows = np.concatenate([a, b.reshape(order, -1)], axis=1) * self.one
        for k in range(order):
            best = k + int(np.argmax(abs(rows[k:, k])))
            if rows[best, k] == 0:
                raise SingularError
            rows[[k, best]] = rows[[best, k]]
            rows[k, k + 1 :] /= rows[k, k]
            below = k + 1 + np.flatnonzero(rows[k + 1 :, k] != 0)
            rows[below, k + 1 :] -= rows[below, k, None] * rows[k, k + 1 :]
        x = rows[:, order:]
        for k in range(order - 2, -1, -1):
            x[k] -= rows[k, k + 1 : order] @ x[k + 1 :]
        return x.reshape(b.shape)

    def _apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return _each(function, *arguments)

    def exp(self, x: Any) -> Any:
        return self._apply(gmpy2.exp, x)

    def expm1(self, x: Any) -> Any:
        return self._apply(gmpy2.expm1, x)

    def log(self, x: Any) -> Any:
        return self._apply(gmpy2.log, x)

    def log1p(self, x: Any) -> Any:
        return self._apply(gmpy2.log1p, x)

    def sqrt(self, x: Any) -> Any:
        return self._apply(gmpy2.sqrt, x)

    def lgamma(self, x: Any) -> Any:
        return self._apply(gmpy2.lngamma, x)

    def erfc(self, x: Any) -> Any:
        return self._apply(gmpy2.erfc, x)

    def gamma_tail(self, shape: Any, x: Any) -> Any:
        return self._apply(lambda a, y: self._incomplete_gamma(a, y)[1], shape, x)

    def gamma_head(self, shape: Any, x: Any) -> Any:
        return self._apply(lambda a, y: self._incomplete_gamma(a, y)[0], shape, x)

    def _incomplete_gamma(self, shape: Number, x: Number) -> tuple[Number, Number]:
        """Head and tail: the series below the mode and Legendre's continued fraction above it.

        MPFR's own routine takes time in proportion to x.
        """
        shape, x = shape * self.one, x * self.one
        front = gmpy2.exp(shape * gmpy2.log(x) - x - gmpy2.lngamma(shape))
        if x < shape + 4:
            total = term = 1 / shape
            while term > self.eps * total:
                shape += 1
                term *= x / shape
                total += term
            return front * total, 1 - front * total
        denominator = x + 1 - shape
        upper, lower = self.inf, 1 / denominator
        total, step = lower, 0
        while abs(upper * lower - 1) > 4 * self.eps:
            step += 1
            numerator, denominator = step * (shape - step), denominator + 2
            upper, lower = denominator + numerator / upper, 1 / (denominator + numerator * lower)
            total *= upper * lower
        return 1 - front * total, front * total

    @property
    def pi(self) -> Number:
        return self._apply(lambda _: gmpy2.const_pi(), 0)

    def complex(self, real: Any, imag: Any) -> Any:
        return self._apply(lambda x, y: gmpy2.mpc(x * self.one, y * self.one), real, imag)

    def real(self, z: Any) -> Any:
        return self._apply(lambda value: value.real, z)

    def imag(self, z: Any) -> Any:
        return self._apply(lambda value: value.imag, z)


class Real(_Objects):
    """Floating point that carries `digits` digits and some to lose."""

    def __init__(self, digits: int) -> None:
        self.name = f"real:{digits}"
        self.digits = digits
        self.tol = 10.0**-digits
        self.bits = math.ceil((digits + GUARD_DIGITS) * math.log2(10))
        self.eps = 2.0 ** (1 - self.bits)
        self.zero, self.one, self.inf = (gmpy2.mpfr(text, self.bits) for text in ("0", "1", "inf"))

    def active(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = gmpy2.context(precision=self.bits)
        return context

    def number(self, value: Any) -> Number:
        plain = isinstance(value, gmpy2.mpfr) or (isinstance(value, float) and not math.isfinite(value))
        return gmpy2.mpfr(value if plain else _ratio(value), self.bits)

    def export(self, value: Number) -> Decimal:
        if value != value or value in (math.inf, -math.inf):
            return Decimal(float(value))
        ratio = _ratio(value)
        # Two more digits keep the rounding below the tolerance.
        return Context(prec=self.digits + 2).divide(int(ratio.numerator), int(ratio.denominator))


class Rational(_Objects):
    """Exact fractions. Whatever needs a transcendental function is refused."""

    name = "exact"
    rational = True
    eps = tol = 0.0
    zero, one = gmpy2.mpq(0), gmpy2.mpq(1)

    def number(self, value: Any) -> Number:
        return value if isinstance(value, float) and not math.isfinite(value) else _ratio(value)

    def export(self, value: Number) -> Fraction | float:
        if value != value or value in (math.inf, -math.inf):
            return float(value)
        if isinstance(value, float | gmpy2.mpfr):
            raise irrational()
        return Fraction(int(value.numerator), int(value.denominator))

    def _apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        raise irrational()


def irrational() -> NoMethodError:
    return NoMethodError("this value is not rational in general; use arith='real:<digits>'")
