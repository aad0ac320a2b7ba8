"""The chain that follows one job through the orbit, the waiting room and, if asked, its service.

In orbit its level is the number of other jobs there if each retries for itself, and the number ahead of it if the
orbit retries as a whole, oldest first.
"""

import numpy as np

from sojourn.model.orbit_blocks import OrbitBlocks
from sojourn.model.orbit_drift import MAX_DENSE_STATES
from sojourn.numerics.absorption import AbsorptionTime
from sojourn.numerics.arith import Matrix, Number
from sojourn.numerics.distributions import Atoms, Time, Unavailable
from sojourn.numerics.level_samples import Sample
from sojourn.numerics.levels import Levels
from sojourn.numerics.linalg import kron
from sojourn.numerics.sparse_chain import END, ChainBuilder, SparseChain


def followed_chain(blocks: OrbitBlocks, sample: Sample, job_class: int | None, name: str) -> SparseChain:
    """Of the waiting or the sojourn time."""
    job = _Job(blocks, sample, is_served=name == "sojourn_time")
    job.let_abandon()
    return job.builder.chain(job.enter(job_class))


def follow(blocks: OrbitBlocks, levels: Levels, job_class: int | None, name: str, tol: float) -> tuple[Time, Number]:
    """One of the three times and, for the wait of served jobs, the fraction of admitted jobs that they are."""
    job = _Job(blocks, Sample.whole(levels), is_served=name == "sojourn_time")
    staying = job.builder.chain(at_zero := job.enter(job_class))
    if not staying.initial.any():
        return Atoms.at(0, blocks.arith), blocks.arith.one
    job.let_abandon()
    time = AbsorptionTime(job.builder.chain(at_zero), tol, blocks.queue.cycles)
    if name != "served_waiting_time":
        return time, None
    chance = time.accumulated(staying.exits)
    served = AbsorptionTime(time.chain.given(staying.exits, chance), tol, blocks.queue.cycles)
    return served, staying.at_zero + staying.initial @ chance


class _Job:
    def __init__(self, blocks: OrbitBlocks, sample: Sample, *, is_served: bool) -> None:
        if len(blocks.states) > MAX_DENSE_STATES:
            raise Unavailable(f"gives only its mean, since a level of the orbit has {len(blocks.states):,} states")
        self.sample, self.last = sample, sample.top - 1
        self.blocks, self.queue, self.arith, self.servers = blocks, blocks.queue, blocks.arith, blocks.room.servers
        self.builder, self.order = ChainBuilder(self.arith), len(blocks.states)
        self.service, self.starting = END, self.arith.ones((1, 1))
        if is_served:
            law = self.servers.law
            self.service, self.starting = self.builder.states(len(law.initial)), law.initial[None]
            self.builder.link(self.service, self.service, 1, law.generator)
            self.builder.link(self.service, END, 1, law.exits[:, None])
        self.first_waiting = self.queue.servers if self.queue.makes_wait else self.queue.room
        self.phases = self.servers.size(self.first_waiting)
        self.waiting = {ahead: self.builder.states(self.phases) for ahead in range(self.first_waiting, self.queue.room)}
        self.orbit = sample.runs(self.builder, 0, self.last, lambda _: self.order)
        self._link_room()
        self._link_orbit()

    def _link_room(self) -> None:
        if not self.waiting:
            return
        builder, busy, same = self.builder, self.first_waiting, self.arith.eye(self.phases)
        moves, restarts = self.servers.moves(busy), self.servers.restarts(busy)
        builder.link(self.waiting[busy], self.service, 1, self.servers.exits(busy)[:, None], self.starting)
        for ahead, here in self.waiting.items():
            builder.link(here, here, 1, moves)
            if ahead > busy:
                builder.link(here, self.waiting[ahead - 1], 1, restarts)
                builder.link(here, self.waiting[ahead - 1], self.blocks.room.impatience * (ahead - busy), same)

    def _own_success(self) -> tuple[Matrix, Matrix]:
        """By state, a retrial's chance of a server, and its chances of each state of the waiting room."""
        blocks, is_open = self.blocks, self.blocks.is_open.copy()
        queueing = self.arith.zeros((self.order, len(self.waiting) * self.phases))
        for place, ahead in enumerate(self.waiting):
            states = np.arange(*blocks.offsets[ahead : ahead + 2])
            queueing[states, place * self.phases + (states - states[0]) % self.phases] = is_open[states]
        is_open[blocks.offsets[self.first_waiting] :] = self.arith.zero
        return is_open[:, None], queueing

    def _link_orbit(self) -> None:
        blocks, builder, is_linear = self.blocks, self.builder, self.blocks.retrial.policy == "linear"
        same, (starts, queues) = self.arith.eye(self.order), self._own_success()
        for level in self.sample.moving(0, self.last):
            here = self.orbit[level]
            for jump, block in blocks.fixed.items():
                builder.link(here, self.orbit[min(level + jump * is_linear, self.last)], 1, block)
            if level:
                builder.link(here, self.orbit[level - 1], blocks.retrying(level), blocks.successes)
                builder.link(here, self.orbit[level - 1], blocks.abandon_rate * level, same)
            if is_linear or not level:
                builder.link(here, self.service, blocks.rate, starts, self.starting)
                if self.waiting:
                    builder.link(here, self.waiting[self.first_waiting], blocks.rate, queues)

    def let_abandon(self) -> None:
        places = (
            (self.orbit.values(), self.order, self.blocks.abandon_rate),
            (self.waiting.values(), self.phases, self.blocks.room.impatience),
        )
        for firsts, count, rate in places:
            every = self.arith.ones((count, 1))
            for here in firsts:
                self.builder.link(here, END, rate, every)

    def enter(self, job_class: int | None) -> Number:
        """Starts the chain by the rates of admitted jobs, and gives the rate of those whose time is 0."""
        blocks, room, arrivals, at_once = self.blocks, self.queue.room, self.blocks.arrivals, self.arith.zero
        vectors = np.array(self.sample.vectors)
        for size, batch in enumerate(arrivals.batches if job_class is None else arrivals.marks[job_class], 1):
            for inside in range(room + 1):
                found, entering = vectors[:, blocks.part(inside)], min(size, room - inside)
                by_phase = batch.sum(axis=1) @ found.sum(axis=0).reshape(arrivals.order, -1)
                at_once += by_phase.sum() * max(min(self.first_waiting - inside, entering), 0)
                for ahead in range(max(inside, self.first_waiting), inside + entering):
                    self.builder.start(self.waiting[ahead], by_phase @ blocks.room.begun(inside, entering))
                if entering < size:
                    self._join(
                        found @ kron(batch * (1 - blocks.balk), blocks.room.begun(inside, entering)), size - entering
                    )
        if self.service == END:
            return at_once
        self.builder.start(self.service, at_once * self.starting[0])
        return self.arith.zero

    def _join(self, rates: Matrix, joining: int) -> None:
        """`rates` are by the orbit found and the state after, in which the room is full."""
        full, is_linear = int(self.blocks.offsets[-2]), self.blocks.retrial.policy == "linear"
        for mates in [joining - 1] if is_linear else range(joining):
            for level, weights in zip(self.sample.levels, rates * (joining if is_linear else 1), strict=True):
                if level + mates <= self.last:
                    self.builder.start(self.orbit[level + mates] + full, weights)
