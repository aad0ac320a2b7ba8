"""The law of the next service: one law, or a mixture of the classes' laws."""

from collections.abc import Sequence

import numpy as np

from sojourn.numerics import kinks
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.kinks import Delayed
from sojourn.numerics.quadrature import Rule, quadrature
from sojourn.numerics.transforms import Spectrum, spectrum


class Service:
    def __init__(self, laws: Sequence[Time], weights: Sequence[Number]) -> None:
        self.laws, self.arith = laws, laws[0].arith
        self.weights = self.arith.array(weights) / sum(weights)
        self.upper = max(law.upper for law in laws)
        self.is_constant = all(law.lower == self.upper for law in laws)
        self.at_zero = self.weights @ self.arith.array([least_atom(law) * (law.lower == 0) for law in laws])

    def moment(self, order: int) -> Number:
        return self.weights @ self.arith.array([law.moment(order) for law in self.laws])

    def rule(self, rate: float, *, steps: float, depth: float, angle: float = 0) -> Rule:
        rules = [quadrature(law, rate, steps=steps, angle=angle, depth=depth) for law in self.laws]
        nodes = np.concatenate([rule.nodes for rule in rules])
        weights = np.concatenate([share * rule.weights for share, rule in zip(self.weights, rules, strict=True)])
        order = nodes.argsort(kind="stable")
        return Rule(nodes[order], weights[order])

    def spectrum(self, s: Vector) -> Spectrum:
        parts = [spectrum(law, s) for law in self.laws]
        return Spectrum(*(self.weights @ np.array(column) for column in zip(*parts, strict=True)))

    def edges(self, rate: Number, orders: int) -> Delayed:
        parts = zip(self.weights, self.laws, strict=True)
        return Delayed.total([kinks.edges(law, rate, orders).by(np.array([[share]])) for share, law in parts])


def least_atom(law: Time) -> Number:
    """The probability of the law's least value."""
    return law.weights[0] if isinstance(law, Atoms) else law.arith.zero
