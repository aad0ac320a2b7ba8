"""Stations solved level by level: their counts, and their times by following one job."""

import math
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from sojourn.model import Feature
from sojourn.model.blocks import RoomBlocks, service_phases
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Count, Table, Time, Unavailable
from sojourn.numerics.lazy import lazy
from sojourn.numerics.levels import Levels
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.sparse_chain import SparseChain
from sojourn.numerics.streams import Phases
from sojourn.numerics.truncation import Cut, DeepeningTime
from sojourn_ldqbd.steady import Steady

if TYPE_CHECKING:
    from sojourn_ldqbd.projector import Projector


def beyond_servers(jobs: Count, servers: int) -> Count:
    """max(jobs - servers, 0), for a table or a matrix-geometric count."""
    if isinstance(jobs, MatrixGeometricCount):
        return jobs.excess(servers)
    assert isinstance(jobs, Table)
    if jobs.lower >= servers:
        return Table(jobs.probabilities, jobs.arith, jobs.lower - servers)
    waiting = jobs.probabilities[min(servers, jobs.upper) - jobs.lower :].copy()
    waiting[0] = jobs.probabilities[: servers + 1 - jobs.lower].sum()
    return Table(waiting, jobs.arith)


def followed_by(time: MatrixExponentialTime, law: Phases) -> MatrixExponentialTime:
    """The sum of a time and an independent phase-type one."""
    arith, order = time.arith, len(time.initial)
    generator = arith.zeros((order + len(law.initial),) * 2)
    generator[:order, :order], generator[order:, order:] = time.generator, law.generator
    generator[:order, order:] = time.exits[:, None] * law.initial
    return MatrixExponentialTime(
        np.concatenate([time.initial, time.at_zero * law.initial]),
        generator,
        arith,
        exits=np.concatenate([arith.zeros(order), law.exits]),
        closing=np.concatenate([time.closing, arith.ones(len(law.initial))]),
        at_zero=arith.zero,
        tol=time.tol,
    )


class Levelled(Steady):
    """`law` replaces the queue's own service law, and `own_laws` are then those of the classes."""

    law: Phases | None = None
    own_laws: list[Phases] | None = None

    def levels(self, missing: float) -> Cut:
        """The `Levels`, from a chain whose cuts miss at most this probability."""
        raise NotImplementedError

    def masses(self) -> Vector:
        """The probabilities of 0, 1, ... jobs. The last stands for all further levels, which are all alike."""
        raise NotImplementedError

    def steady_wait(self, job_class: int | None) -> MatrixExponentialTime:
        """The wait in an unlimited queue whose speed does not change once jobs wait."""
        raise NotImplementedError

    @lazy
    def blocks(self) -> RoomBlocks:
        return RoomBlocks(self.queue, self.arith, self.law)

    @property
    def has_mixes(self) -> bool:
        """Whether ever more jobs can be in service in several phases, so that a `projector` pays."""
        return self.arith.native and self.top is None and not self.queue.makes_wait and self.blocks.servers.phases > 1

    @lazy
    def projector(self) -> "Projector":
        from sojourn_ldqbd.projector import Projector

        return Projector(self.queue)

    @property
    def has_steady_pace(self) -> bool:
        """Whether later arrivals leave a job's wait as it is."""
        return self.queue.speeds is None or len(self.queue.speeds) <= self.queue.servers + 1

    def busy(self) -> Number:
        if self.queue.speeds is None:
            return super().busy()
        masses = self.masses()
        most = len(masses) if self.queue.discipline == "delay" else self.queue.servers
        return self.jobs.moment(1) if most >= len(masses) else masses @ np.minimum(np.arange(len(masses)), most)

    def own_law(self, job_class: int | None) -> Phases:
        if self.own_laws and job_class is not None:
            return self.own_laws[job_class]
        return self.law or service_phases(self.queue.services[0], self.arith)

    def waiting(self, job_class: int | None) -> Time:
        if self.top is None and self.has_steady_pace:
            return self.steady_wait(job_class)
        return self._tagged(job_class, None)

    def can_follow(self, job_class: int | None) -> bool:
        """Whether a chain can follow a job of this class through a service that other jobs affect."""
        service = self.queue.services[0]
        if Feature.CLASS_SERVICE in self.queue.features:
            return job_class is None and self.law is not None
        return self.law is not None or (service.order > 0 and not service.is_rational)

    def sojourn(self, job_class: int | None) -> Time:
        if self.queue.makes_wait and self.queue.speeds is None:
            own = self.own_law(job_class)
            return self._tagged(job_class, own) if self.top else followed_by(self.steady_wait(job_class), own)
        if not self.can_follow(job_class):
            raise Unavailable("gives only its mean, unless all classes share one phase-type law")
        return self._tagged(job_class, self.own_law(None))

    def cycle(self, thinks_first: bool) -> Time:
        """The sojourn of a job from a finite source, with its exponential time away before or after."""
        return self._tagged(None, self.own_law(None), "before" if thinks_first else "after")

    def _tagged(self, job_class: int | None, own: Phases | None, away: str = "") -> Time:
        from sojourn.numerics.absorption import AbsorptionTime
        from sojourn.numerics.level_samples import Sample, with_sampled_moments
        from sojourn_ldqbd.followers import Followers, overtaking
        from sojourn_ldqbd.tagged import TaggedJob

        queue = self.queue

        @cache
        def followers(missing: float) -> Followers | None:
            if own is None or not (missing and queue.makes_wait and queue.servers > 1) or queue.speeds is None:
                return None
            return overtaking(self.blocks, own, missing, is_open=self.top is None)

        def follow(sample: Sample, missing: float = self.tol / 1e6) -> SparseChain:
            job = TaggedJob(self.blocks, sample, self.crowd, job_class, own, self.has_steady_pace, followers(missing))
            return job.chain(away)

        def build(missing: float) -> Cut:
            levels, above, below = self.finite_levels(missing)
            chain = follow(Sample.whole(levels), above / 10)
            return Cut(AbsorptionTime(chain, self.tol, queue.cycles), above, below)

        if self.has_mixes:
            from sojourn_ldqbd.shared_time import on_mixes

            deepened = partial(on_mixes, self.projector, job_class, self.tol, self.unrolled, build)
            return DeepeningTime(deepened, self.arith, self.tol)
        whole = DeepeningTime(build, self.arith, self.tol)
        is_alike = self.top is None and (queue.makes_wait or self.blocks.servers.phases == 1)
        if not is_alike or (levels := self.levels(1).value).tail is None:
            return whole
        base = len(levels.vectors) + (bound.reach if (bound := followers(self.tol / 1e6)) else 0)
        return with_sampled_moments(whole, levels.at, follow, base, self.blocks.max_up, self.tol)

    def finite_levels(self, missing: float) -> Cut:
        """Levels without a tail and with all the phases of `blocks`."""
        return self.unrolled(missing)

    def unrolled(self, missing: float) -> Cut:
        """`levels` without a tail."""
        cut = self.levels(missing)
        levels: Levels = cut.value
        if levels.tail is None:
            return cut
        unrolled, above = levels.unrolled(missing)
        return Cut(unrolled, above)

    def upper(self) -> Number:
        return math.inf if self.top is None else self.top
