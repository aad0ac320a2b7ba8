"""Seeded marked arrivals and phase-type services, as plain arrays and as each side's model."""

from typing import NamedTuple

import numpy as np

import sojourn as sj


class Marked(NamedTuple):
    d0: np.ndarray
    marks: list[np.ndarray]
    laws: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def draw(cls, seed: int, classes: int, arrival_phases: int, service_phases: int, load: float) -> "Marked":
        """Bursty arrivals: each phase has its own pace, and tends to last."""
        rng, eye = np.random.default_rng(seed), np.eye(arrival_phases)
        pace = np.exp(rng.normal(size=(arrival_phases, 1)))
        marks = [pace * rng.random(eye.shape) * (0.1 / arrival_phases + eye) for _ in range(classes)]
        moves = 0.2 * rng.random(eye.shape) * (1 - eye) / arrival_phases
        d0 = moves - np.diag((moves + sum(marks)).sum(axis=1))
        laws = []
        for _ in range(classes):
            inner = rng.random((service_phases,) * 2) * (1 - np.eye(service_phases)) / service_phases
            generator = (inner - np.diag(inner.sum(axis=1) + 0.1 + rng.random(service_phases))) * np.exp(
                rng.normal(size=(service_phases, 1))
            )
            laws.append((rng.dirichlet(np.ones(service_phases)), generator))
        phase = np.linalg.solve((d0 + sum(marks) + 1).T, np.ones(arrival_phases))
        work = sum((phase @ d).sum() * np.linalg.solve(-s.T, a).sum() for d, (a, s) in zip(marks, laws, strict=True))
        return cls(d0, marks, [(initial, generator * (work / load)) for initial, generator in laws])

    @property
    def names(self) -> list[str]:
        return [f"class{index}" for index in range(len(self.marks))]

    def queue(self, **keys: object) -> sj.Queue:
        laws = [sj.PhaseType(*law) for law in self.laws]
        if len(laws) == 1:
            return sj.Queue(sj.MAP(self.d0, self.marks[0]), laws[0], **keys)
        arrival = sj.MMAP(self.d0, dict(zip(self.names, self.marks, strict=True)))
        return sj.Queue(arrival, dict(zip(self.names, laws, strict=True)), **keys)

    def for_butools(self) -> tuple[list[np.matrix], ...]:
        initials, generators = zip(*self.laws, strict=True)
        return tuple([np.matrix(part) for part in parts] for parts in ([self.d0, *self.marks], initials, generators))
