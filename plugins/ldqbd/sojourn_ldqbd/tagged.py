"""The chain that follows one job from its arrival until it starts service, or until it leaves.

While it waits, a state holds the jobs ahead and the phases of the servers; if the speed depends on the queue, also
the jobs behind and the arrival phase. In service at a varying speed, a state holds all the jobs present, the arrival
phase, the phases of the others in service and the job's own.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from sojourn.model.blocks import RoomBlocks, in_service
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.distributions import tail_sums
from sojourn.numerics.level_samples import Sample
from sojourn.numerics.linalg import kron
from sojourn.numerics.sparse_chain import END, ChainBuilder, SparseChain
from sojourn.numerics.streams import Phases
from sojourn_ldqbd.followers import Followers
from sojourn_ldqbd.steady import Crowd


def _batches(blocks: RoomBlocks, job_class: int | None) -> list[Matrix]:
    return blocks.arrivals.batches if job_class is None else list(blocks.arrivals.marks[job_class])


def places(blocks: RoomBlocks, job_class: int | None) -> Matrix:
    """Row k holds, by arrival phase, the rate of jobs that come with k others of their batch ahead."""
    rates = blocks.arith.zeros((blocks.max_up, blocks.arrivals.order))
    batches = _batches(blocks, job_class)
    rates[: len(batches)] = np.array(batches).sum(axis=2)
    return tail_sums(rates)


class TaggedJob:
    """`own` is the job's law, or None to stop when its wait ends. The top of `sample` acts as the capacity.

    `followers` bounds the jobs behind that matter where they can overtake it; without it all are counted.
    """

    def __init__(
        self,
        blocks: RoomBlocks,
        sample: Sample,
        crowd: Crowd | None,
        job_class: int | None,
        own: Phases | None,
        has_steady_pace: bool,
        followers: Followers | None,
    ) -> None:
        self.blocks, self.sample, self.crowd, self.job_class, self.own = blocks, sample, crowd, job_class, own
        self.queue, self.arith, self.builder = blocks.queue, blocks.arith, ChainBuilder(blocks.arith)
        self.top = sample.top
        self.servers = self.queue.servers if self.queue.makes_wait else self.top
        self.varies = own is not None and not (self.queue.makes_wait and self.queue.speeds is None)
        self.tracks = self.varies or not has_steady_pace
        self.arrival_order = blocks.arrivals.order if self.tracks else 1
        self.eye, self.begun, self.pace = cache(self.arith.eye), cache(self._begun), cache(blocks.pace)
        self.moves, self.ends = cache(blocks.servers.moves), cache(blocks.servers.ends)
        self.restarts, self.exits = cache(blocks.servers.restarts), cache(self._exits)
        # Jobs behind cannot leave before the tagged one, unless it is in service beside them.
        speeds = len(self.queue.speeds) if self.tracks and self.queue.speeds is not None else 1
        self.followers = (
            (followers or Followers(self.top)) if self.varies and self.servers > 1 else Followers(speeds - 1)
        )
        self.last = min(self.top, self.followers.most + 1)
        self.serving: dict[int, int] = {}
        self._lines, self._line_states = dict[int, int](), 0

    def _begun(self, busy: int, more: int) -> Matrix:
        return self.blocks.begun(busy, more) if more else self.eye(self.blocks.servers.size(busy))

    def _exits(self, busy: int) -> Matrix:
        return self.blocks.servers.exits(busy)[:, None]

    def _intensity(self, jobs: int) -> Number:
        return (self.crowd.population - jobs) * self.crowd.rate if self.crowd else 1

    def chain(self, away: str = "") -> SparseChain:
        """`away` adds the time at a finite source, "before" or "after" the one at the station."""
        builder, end = self.builder, END
        if away == "after":
            assert self.crowd is not None
            end = builder.states(1)
            builder.link(end, END, self.crowd.rate, self.eye(1))
        if self.own is not None:
            self._service(self.own, end)
        absent = self._lay_out(is_away=away == "before")
        self._wait()
        if away == "before":
            self._away(absent)
            return builder.chain(self.arith.zero)
        return builder.chain(self._enter())

    def _service(self, own: Phases, end: int) -> None:
        builder, arrivals = self.builder, self.blocks.arrivals
        leaving, order = own.exits[:, None], len(own.initial)
        if not self.varies:
            self.serving[1] = first = builder.states(order)
            builder.link(first, first, 1, own.generator)
            builder.link(first, end, 1, leaving)
            return
        last, others, size = self.last, self._others, self.blocks.servers.size
        self.serving = self.sample.runs(builder, 1, last, lambda jobs: arrivals.order * size(others(jobs)) * order)
        same_arrival, same_own, ones = self.eye(arrivals.order), self.eye(order), cache(self.arith.ones)
        for jobs in self.sample.moving(1, last):
            here, busy, pace = self.serving[jobs], others(jobs), self.pace(jobs)
            same_others = self.begun(busy, 0)
            builder.link(here, here, 1, arrivals.d0, same_others, same_own)
            builder.link(here, here, pace, same_arrival, self.moves(busy), same_own)
            builder.link(here, here, pace, same_arrival, same_others, own.generator)
            builder.link(here, end, pace, ones((arrivals.order * len(same_others), 1)), leaving)
            if busy:
                fewer = self.restarts(busy) if jobs > self.servers else self.ends(busy)
                rate = pace * (in_service(self.queue, jobs) - 1) / busy
                builder.link(here, self.serving[jobs - 1], rate, same_arrival, fewer, same_own)
            for more, batch in enumerate(arrivals.batches, 1):
                after = min(jobs + more, last)
                joined = self.begun(busy, others(after) - busy)
                builder.link(here, self.serving[after], self._intensity(jobs), batch, joined, same_own)

    def _others(self, jobs: int) -> int:
        """The others in service, for their phases. With one phase any number have the same, so one stands for all."""
        others = in_service(self.queue, jobs) - 1
        return min(others, 1) if self.blocks.servers.phases == 1 else others

    def _waiting(self, ahead: int, behind: int) -> int:
        """The first state with so many jobs ahead and behind. The more behind, the earlier."""
        fewer = max(self._room_behind(ahead) - behind, 0)
        return self._lines[ahead] + fewer * self._line_states

    def _room_behind(self, ahead: int) -> int:
        return min(self.followers.enough(ahead - self.servers), self.top - 1 - ahead)

    def _lay_out(self, *, is_away: bool) -> dict[int, int]:
        """Adds the states of the wait, and gives those of the time away by the jobs present.

        The two lie side by side, level by level, which keeps the chain banded.
        """
        servers, size = self.servers, self.blocks.servers.size
        absent = range(self.sample.levels[0], self.top) if is_away else range(0)
        found = {jobs: self.builder.states(size(jobs)) for jobs in absent if jobs < servers}
        if self.top <= servers:
            return found
        self._line_states = self.arrival_order * size(servers)

        def waiting(ahead: int) -> int:
            return (self._room_behind(ahead) + 1) * self._line_states

        self._lines = self.sample.runs(
            self.builder, servers, self.top - 1, lambda jobs: waiting(jobs) + size(servers) * (jobs in absent)
        )
        return found | {jobs: self._lines[jobs] + waiting(jobs) for jobs in absent if jobs >= servers}

    def _wait(self) -> None:
        builder, servers, arrivals = self.builder, self.servers, self.blocks.arrivals
        if self.top <= servers:
            return
        size = self.blocks.servers.size(servers)
        same_arrival, same_servers, any_arrival = (
            self.eye(self.arrival_order),
            self.eye(size),
            self.arith.ones((self.arrival_order, 1)),
        )
        starting = self.arith.ones((1, 1)) if self.own is None else self.own.initial[None]
        lines = self.sample.moving(servers, self.top - 1)
        for ahead, behind in ((n, behind) for n in lines for behind in range(self._room_behind(n) + 1)):
            here, jobs = self._waiting(ahead, behind), ahead + 1 + behind
            pace = self.pace(jobs)
            builder.link(here, here, pace, same_arrival, self.moves(servers))
            if ahead > servers:
                still = self.followers.most if behind == self.followers.enough(ahead - servers) else behind
                builder.link(here, self._waiting(ahead - 1, still), pace, same_arrival, self.restarts(servers))
            elif self.varies:
                builder.link(
                    here, self.serving[min(jobs - 1, self.last)], pace, same_arrival, self.ends(servers), starting
                )
            else:
                builder.link(here, self.serving.get(1, END), pace, any_arrival, self.exits(servers), starting)
            if self.tracks:
                builder.link(here, here, 1, arrivals.d0, same_servers)
                for more, batch in enumerate(arrivals.batches, 1):
                    after = self._waiting(ahead, behind + more)
                    builder.link(here, after, self._intensity(jobs), batch, same_servers)

    def _away(self, states: dict[int, int]) -> None:
        """From one completion the others go on alone, until the job comes back."""
        assert self.crowd is not None
        assert self.own is not None
        builder, bottom, starting = self.builder, self.sample.levels[0], self.own.initial[None]
        busy = {jobs: min(jobs, self.servers) for jobs in range(bottom, self.top + 1)}
        for jobs, here in states.items():
            completing = self.restarts(busy[jobs]) if jobs >= self.servers else self.ends(jobs + 1)
            builder.start(here, self.sample.vectors[jobs + 1 - bottom] @ completing * self.pace(jobs + 1))
            builder.link(here, here, self.pace(jobs), self.moves(busy[jobs]))
            if jobs + 1 in states:
                builder.link(states[jobs + 1], here, self.pace(jobs + 1), completing)
                joined = self.begun(busy[jobs], busy[jobs + 1] - busy[jobs])
                builder.link(here, states[jobs + 1], self._intensity(jobs + 1), joined)
            same = self.begun(busy[jobs], 0)
            if jobs >= self.servers:
                builder.link(here, self._waiting(jobs, 0), self.crowd.rate, same)
            elif self.varies:
                builder.link(here, self.serving[jobs + 1], self.crowd.rate, same, starting)
            else:
                builder.link(here, self.serving[1], self.crowd.rate, self.arith.ones((len(same), 1)), starting)

    def _places(self) -> Iterator[tuple[int, int, Matrix]]:
        """The jobs of its batch ahead and behind, and the rates from the arrival phase before to the one after."""
        if not self.tracks:
            yield from ((ahead, 0, rates[:, None]) for ahead, rates in enumerate(places(self.blocks, self.job_class)))
            return
        for size, batch in enumerate(_batches(self.blocks, self.job_class), 1):
            yield from ((ahead, size - 1 - ahead, batch) for ahead in range(size) if batch.any())

    def _enter(self) -> Number:
        """Starts the chain by the rates of admitted jobs, and gives the rate of those whose time is 0."""
        at_zero, batch_places = self.arith.zero, list(self._places())
        for found, vector in zip(self.sample.levels, self.sample.vectors, strict=True):
            by_phase, busy = (
                vector.reshape(self.blocks.arrivals.order, -1) * self._intensity(found),
                min(found, self.servers),
            )
            for mates, behind, rates in batch_places:
                ahead, weights = found + mates, rates.T @ by_phase
                if ahead >= self.top:
                    continue
                if ahead >= self.servers:
                    state = self._waiting(ahead, behind)
                    self.builder.start(state, self._joined(weights, busy, self.servers))
                elif self.own is None:
                    at_zero += weights.sum()
                elif self.varies:
                    jobs = min(ahead + 1 + behind, self.last)
                    others = self._joined(weights, busy, self._others(jobs))
                    self.builder.start(self.serving[jobs], kron(others, self.own.initial))
                else:
                    self.builder.start(self.serving[1], weights.sum() * self.own.initial)
        return at_zero

    def _joined(self, weights: Matrix, busy: int, after: int) -> Vector:
        return (weights @ self.begun(busy, after - busy) if after > busy else weights).reshape(-1)
