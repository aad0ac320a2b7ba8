"""What becomes of arriving jobs, as rates, so that a tiny fraction keeps its digits."""

from typing import NamedTuple

from sojourn.numerics.arith import Number


class Split(NamedTuple):
    """The rates of jobs that start at once, that wait, and that are turned away."""

    at_once: Number
    waiting: Number
    lost: Number

    @property
    def admitted(self) -> Number:
        return self.at_once + self.waiting

    @property
    def loss_probability(self) -> Number:
        return self.lost / (self.admitted + self.lost)

    @property
    def wait_probability(self) -> Number:
        return self.waiting / self.admitted
