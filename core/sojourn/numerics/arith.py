"""The arithmetic layer: the few operations that numpy cannot do for every type of number.

Numerical code holds numpy arrays of float64, or of gmpy2 objects, and uses operators, slicing, `@`, `sum`,
`abs` and comparisons on them directly. Everything else goes through an `Arith`. Integer literals are safe
in every arithmetic; `0.5` and `1 / 3` are not, so write `x / 2` and `arith.one / 3`.
"""

import math
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from sojourn.errors import AccuracyError, ModelError, brief

Number: TypeAlias = Any
Vector: TypeAlias = NDArray[Any]
Matrix: TypeAlias = NDArray[Any]
Shape: TypeAlias = int | tuple[int, ...]

MAX_DIGITS = 250  # errors and tolerances are doubles, so they must stay above 1e-308


class SingularError(AccuracyError):
    """A linear system has no unique solution in the working precision."""

    def __init__(self, message: str = "a linear system is singular in the working precision") -> None:
        super().__init__(message)


class Arith:
    """Double precision, and the interface of the other arithmetics.

    `eps` is the unit of rounding (0 for rationals) and `tol` the default relative tolerance.
    `native` says that arrays hold machine floats, so that scipy and numba can take them.
    """

    name = "double"
    digits = 16
    eps = 2.0**-52
    tol = 1e-8
    native = True
    rational = False
    dtype: type = float
    zero: Number = 0.0
    one: Number = 1.0
    inf: Number = math.inf

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], "Arith"], tuple[str]]:
        return arithmetic, (self.name,)

    def active(self) -> AbstractContextManager[Any]:
        """Sets this thread's precision. The core enters it around every call into a plugin."""
        return _NO_CONTEXT

    def number(self, value: Any) -> Number:
        """A real number in this arithmetic. A float means the decimal that it spells."""
        return float(value)

    def array(self, values: Any) -> Matrix:
        """`number` over an array. The result may be `values` itself: copy it before writing."""
        return np.asarray(values, dtype=float)

    def export(self, value: Number) -> Any:
        """A number of any arithmetic as users of this one get it: float, Decimal or Fraction."""
        return float(value)

    def zeros(self, shape: Shape) -> Matrix:
        return np.zeros(shape)

    def ones(self, shape: Shape) -> Matrix:
        ones = self.zeros(shape)
        ones.fill(self.one)
        return ones

    def eye(self, order: int) -> Matrix:
        eye = self.zeros((order, order))
        eye.ravel()[:: order + 1] = self.one
        return eye

    def solve(self, a: Matrix, b: Matrix) -> Matrix:
        """a⁻¹ b, for a vector or matrix b, real or complex. A stack of matrices `a` needs a stack of matrices `b`."""
        try:
            if a.ndim > 2 or a.dtype.kind == "c" or b.dtype.kind == "c" or len(a) > _DIRECT_ORDER or not b.size:
                return np.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            raise SingularError from None
        _, _, x, info = lapack.dgesv(a, b)
        if info:
            raise SingularError
        return x

    def solve_left(self, b: Matrix, a: Matrix) -> Matrix:
        """b a⁻¹."""
        if a.ndim > 2:
            return self.solve(a.swapaxes(-1, -2), b.swapaxes(-1, -2)).swapaxes(-1, -2)
        return self.solve(a.T, b.T).T

    def inv(self, a: Matrix) -> Matrix:
        """The inverse: the way to reuse one factorisation for many solves."""
        eye = self.eye(a.shape[-1])
        return self.solve(a, eye if a.ndim == 2 else np.broadcast_to(eye, a.shape))

    # Functions of numbers or arrays. exp, log and sqrt take complex numbers too.

    def exp(self, x: Any) -> Any:
        return np.exp(x)

    def expm1(self, x: Any) -> Any:
        return np.expm1(x)

    def log(self, x: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(x)

    def log1p(self, x: Any) -> Any:
        return np.log1p(x)

    def sqrt(self, x: Any) -> Any:
        return np.sqrt(x)

    def lgamma(self, x: Any) -> Any:
        return math.lgamma(x) if np.ndim(x) == 0 else _special().gammaln(x)

    def erfc(self, x: Any) -> Any:
        return _special().erfc(x)

    def gamma_tail(self, shape: Any, x: Any) -> Any:
        """The regularised upper incomplete gamma function."""
        return _special().gammaincc(shape, x)

    def gamma_head(self, shape: Any, x: Any) -> Any:
        """The regularised lower incomplete gamma function."""
        return _special().gammainc(shape, x)

    @property
    def pi(self) -> Number:
        return math.pi

    def complex(self, real: Any, imag: Any) -> Any:
        return real + 1j * imag

    def real(self, z: Any) -> Any:
        return np.real(z)

    def imag(self, z: Any) -> Any:
        return np.imag(z)


# numpy and scipy each ship a BLAS with its own threads, which fight when calls alternate.
# So scipy's cheap entry point serves only the orders that run on one thread.
_DIRECT_ORDER = 48
_NO_CONTEXT = nullcontext()

DOUBLE = Arith()


def _special() -> Any:
    from scipy import special

    return special


@cache
def _named(name: str) -> Arith:
    if name == "double":
        return DOUBLE
    digits = re.fullmatch(r"real:([0-9]{1,9})", name)
    if name != "exact" and not digits:
        raise ModelError(f"must be 'double', 'real:<digits>' or 'exact', not {brief(name)}", "arith")
    if digits and not 1 <= int(digits[1]) <= MAX_DIGITS:
        raise ModelError(f"the digits must be between 1 and {MAX_DIGITS}, not {digits[1]}", "arith")
    from sojourn.numerics import multiprecision

    return multiprecision.Real(int(digits[1])) if digits else multiprecision.Rational()


def arithmetic(name: "str | Arith") -> Arith:
    """The arithmetic called `double`, `real:<digits>` or `exact`."""
    return name if isinstance(name, Arith) else _named(name if isinstance(name, str) else brief(name))
