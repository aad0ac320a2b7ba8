"""Integrals of a product of two matrix exponentials, by Smith's doubling of their Cayley transforms."""

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.doubling import MAX_DOUBLINGS, conserved

_UNCORRECTED = 4  # squarings in a row that may each double the error of the row sums
_ENTRIES = 2**18
_HELD = 2**24  # entries of all the powers that a polynomial keeps
_QUICK = 1e5  # so few multiplications cost less than the calls around them


def _cayley(generator: Matrix, exits: Vector, rate: Number, arith: Arith) -> tuple[Matrix, Matrix]:
    """(rate - generator)⁻¹, and the Cayley transform with the absorbing state last."""
    order = generator.shape[-1]
    diagonal = rate * arith.eye(order)
    # The transpose of a generator needs no pivoting, so no entry of the inverse loses its digits.
    inverse = arith.inv(diagonal - generator.swapaxes(-1, -2)).swapaxes(-1, -2)
    step = np.full((*generator.shape[:-2], order + 1, order + 1), arith.zero, dtype=inverse.dtype)
    step[..., :-1, :] = inverse @ np.concatenate([diagonal + generator, 2 * exits[..., None]], axis=-1)
    step[..., -1, -1] = arith.one
    return inverse, step


def _squared(step: Matrix, height: int) -> Matrix:
    return step @ step if height % _UNCORRECTED else conserved(step @ step)


def _size(a: Matrix) -> Number:
    return abs(a).max()


class Clock:
    """A chain that ends, with `generator` @ `closing` = -`exits`, to be run beside other chains.

    `fastest` is the largest rate in those chains. With real Markov chains nothing is subtracted.
    """

    def __init__(self, generator: Matrix, exits: Vector, closing: Vector, fastest: Number, arith: Arith) -> None:
        self.arith, self.rate = arith, max(_size(generator), fastest) * 9 / 8
        # Rows can be kept summing to 1 only where `closing` can be scaled to ones.
        self._is_conserving = closing.min() > 0
        self.units = closing if self._is_conserving else arith.ones(len(closing))
        scaled = generator * self.units / self.units[:, None]
        self.inverse, self._step = _cayley(scaled, exits / self.units, self.rate, arith)
        self._rungs: list[tuple[Matrix, Number | None]] = [(self._step[:-1, :-1], None)]

    def rung(self, height: int) -> tuple[Matrix, Number | None]:
        """The square of the rung below, and None; or, once most has ended, that square over its size, and the size.

        The size passes to the other chain, which may grow as fast as this one decays.
        """
        while (known := len(self._rungs)) <= height:
            if self._is_conserving and 2 * self._step[:-1, -1].min() < 1:
                self._step = _squared(self._step, known)
                self._rungs.append((self._step[:-1, :-1], None))
            else:
                square = self._rungs[-1][0] @ self._rungs[-1][0]
                size = _size(square)
                self._rungs.append((square / (size or 1), size))
        return self._rungs[height]


class Race:
    """A clock beside a chain whose `generator` has the row sums -`exits`. Both may be complex, and stacks."""

    def __init__(self, clock: Clock, generator: Matrix, exits: Vector) -> None:
        self.clock = clock
        self._inverse, step = _cayley(generator, exits, clock.rate, clock.arith)
        self._rungs, power = [], step[..., :-1, :-1]
        for height in range(1, MAX_DOUBLINGS):
            self._rungs.append(power)
            factor = clock.rung(height)[1]
            if factor is None:
                step = _squared(step, height)
                power = step[..., :-1, :-1]
                continue
            power = power @ power * factor
            if (left := _size(power)) <= clock.arith.eps**1.5:
                return
            if not left < 1e100:
                break
        raise AccuracyError("an integral over the ages of jobs does not converge in this precision")

    def times(self, start: Matrix) -> Matrix:
        """∫ exp(clockᵀ x) `start` exp(generator x) dx: the time in each pair of states, from the pairs in `start`."""
        clock = self.clock
        units = clock.units[:, None]
        total = _from_left(clock.inverse, start * units @ self._inverse) * (2 * clock.rate)
        for height, power in enumerate(self._rungs):
            total = total + _from_left(clock.rung(height)[0], total @ power)
        return total / units

    def costs(self) -> tuple[float, float]:
        """The multiplications of `from_each` by doubling from every state, and by one polynomial."""
        order, other, height = len(self.clock.units), self._inverse.shape[-1], len(self._rungs)
        low = self._low_bits()
        polynomial = (2**low + 2.0 ** (height - low + 1)) * (order**3 + other**2) + 2.0**height * (2 * order**2 + other)
        return (height + 1) * order**2 * other * (order + other), polynomial

    def _low_bits(self) -> int:
        return min((len(self._rungs) + 1) // 2, max(_HELD // len(self.clock.units) ** 2, 1).bit_length() - 1)

    def from_each(self, initial: Vector, readouts: Matrix) -> Matrix:
        """`times` @ `readouts` from each state of the clock in turn, where one real chain starts as `initial`."""
        clock, order = self.clock, len(self.clock.units)
        doubling, polynomial = self.costs()
        if doubling <= max(polynomial, _QUICK):
            chunks = np.array_split(clock.arith.eye(order), min(order, 1 + order**2 * len(initial) // _ENTRIES))
            return np.concatenate([self.times(chunk[:, :, None] * initial) @ readouts for chunk in chunks])
        # Each readout is a polynomial in the clock's step, summed by the scheme of Paterson and Stockmeyer.
        low, rows, powers = self._low_bits(), (initial @ self._inverse)[None], clock.inverse[None]
        for height in range(low):
            rows = np.concatenate([rows, rows @ self._rungs[height]])
            powers = np.concatenate([powers, powers @ clock.rung(height)[0]])

        def summed(columns: Matrix, height: int) -> Matrix:
            if height < low:
                return ((rows @ columns).T @ powers.reshape(len(rows), -1)).reshape(-1, order, order)
            later = summed(self._rungs[height] @ columns, height - 1)
            return summed(columns, height - 1) + later @ clock.rung(height)[0]

        total = summed(readouts, len(self._rungs) - 1) * (2 * clock.rate)
        return (total * clock.units[:, None] / clock.units).transpose(1, 2, 0)


def _from_left(real: Matrix, stack: Matrix) -> Matrix:
    """realᵀ @ stack, without making a complex copy of the real matrix."""
    if stack.dtype.kind != "c":
        return real.T @ stack
    return (real.T @ stack.view(float)).view(complex)
