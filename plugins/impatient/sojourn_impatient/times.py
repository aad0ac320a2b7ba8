"""Waiting and sojourn times from the offered wait V. A job with patience P waits min(V, P), and is served if V < P."""

import math
from collections.abc import Sequence

import numpy as np

from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.lazy import lazy
from sojourn_impatient.mesh import Mesh
from sojourn_impatient.offered import Resolver, tail_any


def sojourn_moment(order: int, waiting: Number, served: Sequence[Number], mu: Number) -> Number:
    """From that of the wait and, for each j < order, E[wait^j; served]."""
    return waiting + sum(math.perm(order, order - j) * served[j] / mu ** (order - j) for j in range(order))


class Waits:
    """What the admitted jobs of one class meet: V is 0 in proportion to `prompt`, and else has this density."""

    def __init__(self, resolver: Resolver, job_class: int, mesh: Mesh, density: Matrix, prompt: Number) -> None:
        self.arith, self.mu, self.patience = resolver.arith, resolver.centre.mu, resolver.patience[job_class]
        density = resolver.kept(density)
        used = max(int(tail_any(density).sum()), 1)
        self.mesh = Mesh(mesh.edges[: used + 1], mesh.rule, mesh.arith)
        delayed = self.mesh.integral(density[:used])
        self.admitted = prompt + delayed
        self.prompt, self.delayed = prompt / self.admitted, delayed / self.admitted
        self.density = density[:used] / self.admitted
        self.staying, self.leaving = self.mesh.sample(self.patience)
        self.served_density = resolver.kept(self.density * self.staying)
        self.abandoned = self.mesh.integral(self.density * self.leaving)

    @lazy
    def beyond(self) -> Matrix:
        """P(V > x)."""
        return self.mesh.tails(self.density)

    def waiting_moment(self, order: int) -> Number:
        return order * self.mesh.integral(self.mesh.x ** (order - 1) * self.staying * self.beyond)

    def served_moment(self, order: int) -> Number:
        """E[wait^order; served]."""
        delayed = self.mesh.integral(self.mesh.x**order * self.served_density)
        return delayed if order else delayed + self.prompt

    def at(self, values: Matrix, x: Vector) -> Vector:
        """A function that is not negative, and that vanishes past the mesh."""
        return np.where(x < self.mesh.edges[-1], np.maximum(self.mesh.at(values, x), 0), self.arith.zero)

    def patience_at(self, function: str, x: Vector) -> Vector:
        if self.patience is None:
            return self.arith.zeros(len(x)) + int(function == "sf")
        return getattr(self.patience, function)(x)

    def abandoning(self, x: Vector) -> Vector:
        """The density of the waits that end unserved."""
        beyond = self.at(self.beyond, x)
        return np.where(beyond > 0, self.patience_at("pdf", x), self.arith.zero) * beyond


class _OfWaits(Time):
    def __init__(self, waits: Waits) -> None:
        self.waits, self.mesh, self.arith = waits, waits.mesh, waits.arith

    def scale(self) -> Number:
        return self.moment(1) / self.waits.delayed if self.moment(1) > 0 else self.mesh.edges[-1]

    def atoms(self) -> Sequence[Number]:
        return self.waits.patience.atoms() if self.waits.patience else ()


class Waiting(_OfWaits):
    def moment(self, order: int) -> Number:
        return self.waits.waiting_moment(order)

    def variance(self) -> Number:
        """About the mean, since in a large overloaded centre all waits are nearly the same."""
        mean, waits = self.moment(1), self.waits
        if 100 * super().variance() > mean**2:
            return super().variance()
        mesh = self.mesh.with_edges(self.arith.array([mean]))
        staying, leaving = mesh.sample(waits.patience)
        before, beyond = self.mesh.on(mesh, self._before), self.mesh.on(mesh, waits.beyond)
        shares = np.where((mesh.edges[1:] <= mean)[:, None], -leaving - staying * before, staying * beyond)
        return 2 * mesh.integral((mesh.x - mean) * shares)

    @lazy
    def _before(self) -> Matrix:
        return self.waits.prompt + self.mesh.heads(self.waits.density)

    def sf(self, x: Vector) -> Vector:
        return self.waits.patience_at("sf", x) * self.waits.at(self.waits.beyond, x)

    def cdf(self, x: Vector) -> Vector:
        return self.waits.patience_at("cdf", x) + self.waits.patience_at("sf", x) * self.mesh.at(self._before, x)

    def pdf(self, x: Vector) -> Vector:
        return self.waits.abandoning(x) + self.waits.patience_at("sf", x) * self.waits.at(self.waits.density, x)


class ServedWaiting(_OfWaits):
    @lazy
    def _served(self) -> Number:
        return self.waits.served_moment(0)

    @lazy
    def _beyond(self) -> Matrix:
        return self.mesh.tails(self.waits.served_density) / self._served

    @lazy
    def _before(self) -> Matrix:
        return (self.waits.prompt + self.mesh.heads(self.waits.served_density)) / self._served

    def moment(self, order: int) -> Number:
        return self.waits.served_moment(order) / self._served

    def variance(self) -> Number:
        mean = self.moment(1)
        spread = self.mesh.integral((self.mesh.x - mean) ** 2 * self.waits.served_density)
        return (spread + self.waits.prompt * mean**2) / self._served

    def atoms(self) -> Sequence[Number]:
        return ()

    def sf(self, x: Vector) -> Vector:
        return self.waits.at(self._beyond, x)

    def cdf(self, x: Vector) -> Vector:
        return self.mesh.at(self._before, x)

    def pdf(self, x: Vector) -> Vector:
        return self.waits.patience_at("sf", x) * self.waits.at(self.waits.density, x) / self._served


class Sojourn(_OfWaits):
    """The wait and then, for a job that is served, an exponential service."""

    def scale(self) -> Number:
        return self.moment(1)

    def moment(self, order: int) -> Number:
        served = [self.waits.served_moment(j) for j in range(order)]
        return sojourn_moment(order, self.waits.waiting_moment(order), served, self.waits.mu)

    def variance(self) -> Number:
        waits, served = self.waits, self.waits.served_moment(0)
        together = waits.served_moment(1) - served * waits.waiting_moment(1)
        return Waiting(waits).variance() + (2 * together + served * (1 + waits.abandoned) / waits.mu) / waits.mu

    @lazy
    def _after_wait(self) -> tuple[Mesh, Matrix, Matrix]:
        """The probabilities of being in service after a wait, and of having left it, up to the last start of one.

        The first solves y' = served density - μy, by collocation, which is stable on panels of any width.
        """
        waits, arith, integral = self.waits, self.arith, self.mesh.rule.from_left
        used = max(int(tail_any(waits.served_density).sum()), 1)
        mesh = Mesh(self.mesh.edges[: used + 1], self.mesh.rule, arith)
        sources = waits.served_density[:used] @ integral.T * mesh.widths[:, None]
        systems = arith.eye(len(integral)) + (waits.mu * mesh.widths)[:, None, None] * integral
        solved = arith.solve(systems, np.stack([sources, arith.ones(sources.shape)], axis=-1))
        starts = [arith.zero]
        for added, left in solved[:-1, -1].tolist():
            starts.append(added + left * starts[-1])
        serving = solved[..., 0] + np.array(starts)[:, None] * solved[..., 1]
        return mesh, serving, waits.mu * mesh.heads(serving)

    @lazy
    def _gone(self) -> Matrix:
        return self.mesh.heads(self.waits.density * self.waits.leaving)

    def _in_service(self, x: Vector) -> Vector:
        (mesh, serving, _), exp, mu = self._after_wait, self.arith.exp, self.waits.mu
        delayed = np.maximum(mesh.at(serving, x), 0) * exp(-mu * np.maximum(x - mesh.edges[-1], 0))
        return self.waits.prompt * exp(-mu * x) + delayed

    def sf(self, x: Vector) -> Vector:
        return self.waits.patience_at("sf", x) * self.waits.at(self.waits.beyond, x) + self._in_service(x)

    def cdf(self, x: Vector) -> Vector:
        (mesh, serving, done), waits, expm1 = self._after_wait, self.waits, self.arith.expm1
        abandoned = waits.patience_at("cdf", x) * waits.at(waits.beyond, x) + self.mesh.at(self._gone, x)
        late = serving[-1, -1] * expm1(-waits.mu * np.maximum(x - mesh.edges[-1], 0))
        return abandoned + mesh.at(done, x) - late - waits.prompt * expm1(-waits.mu * x)

    def pdf(self, x: Vector) -> Vector:
        return self.waits.abandoning(x) + self.waits.mu * self._in_service(x)
