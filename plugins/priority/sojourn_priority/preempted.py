"""The sojourn of a job in M/M/c that others preempt. It is in service while fewer than c jobs are ahead of it."""

import numpy as np

from sojourn.numerics.absorption import AbsorptionTime
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Time
from sojourn.numerics.inversion import InvertedTime, shared
from sojourn.numerics.known_moments import KnownMoments
from sojourn.numerics.level_samples import Sample, with_sampled_moments
from sojourn.numerics.sparse_chain import END, ChainBuilder, SparseChain
from sojourn.numerics.truncation import Cut, DeepeningTime
from sojourn_priority.shared_wait import SAFELY, Wait

_TRIED_RATES = 64


class Preempted:
    """Moments come from the chain of the jobs ahead. Its transform needs only the levels below c, at any load."""

    def __init__(self, wait: Wait) -> None:
        self.wait, self.arith, self.found = wait, wait.arith, wait.crowd.levels()
        self.servers = len(wait.crowd.head)
        self.higher_rate, self.service_rate = wait.above * wait.pace, wait.pace / self.servers

    def _chain(self, sample: Sample) -> SparseChain:
        builder, one = ChainBuilder(self.arith), self.arith.eye(1)
        runs = sample.runs(builder, 0, sample.top, lambda _: 1)
        for ahead, chance in zip(sample.levels, sample.vectors, strict=True):
            builder.start(runs[ahead], chance)
            builder.link(runs[ahead], runs[min(ahead + 1, sample.top)], self.higher_rate, one)
            builder.link(runs[ahead], runs[max(ahead - 1, 0)], min(ahead, self.servers) * self.service_rate, one)
            builder.link(runs[ahead], END, (ahead < self.servers) * self.service_rate, one)
        return builder.chain(self.arith.zero)

    def _cut(self, missing: float) -> Cut:
        levels, above = self.found.unrolled(missing)
        return Cut(AbsorptionTime(self._chain(Sample.whole(levels)), self.wait.tol), above)

    def _eliminated(self, s: Vector) -> tuple[Vector, Vector, Vector]:
        """The transforms of the tail and of the density, and whether every pivot lay to the right of 0.

        From the top down, `spent` and `done` are the weighted time and completions before the first fall from a
        level, and `kept` is 1 less the weight of that fall. `flow` is the weight that has come down so far.
        """
        (odds, slopes), own = self.wait.odds(s), self.service_rate
        tail, flow = self.wait.transforms_from(odds, slopes)
        kept, spent, done, density = odds / (1 + odds), slopes / (1 + odds), 0 * s, 0 * s
        is_positive = np.ones(len(s), dtype=bool)
        for ahead, chance in reversed(list(enumerate(self.wait.crowd.head.tolist()))):
            leaving = s + own + self.higher_rate * kept
            stay = 1 / (leaving + ahead * own)
            is_positive &= np.asarray(self.arith.real(stay) > 0, dtype=bool)
            kept, flow = leaving * stay, flow + chance
            spent, done = (1 + self.higher_rate * spent) * stay, (own + self.higher_rate * done) * stay
            tail, density, flow = tail + flow * spent, density + flow * done, flow * stay * (ahead * own)
        return tail, density, is_positive

    def _decay(self) -> Number:
        """That of the wait or of the service, unless being preempted again and again is slower still."""
        arith = self.arith
        low, high = arith.zero, min(self.wait.decay(), arith.number(SAFELY) * self.service_rate)
        for _ in range(2):
            rates = low + (high - low) * arith.array(np.arange(_TRIED_RATES + 1)) / _TRIED_RATES
            passed = int(np.logical_and.accumulate(self._eliminated(arith.complex(-rates[1:], 0))[2]).sum())
            if passed == _TRIED_RATES:
                return high
            low, high = rates[passed], rates[passed + 1]
        return low

    def time(self) -> Time:
        arith, tol, both = self.arith, self.wait.tol, shared(self._eliminated)
        whole = DeepeningTime(self._cut, arith, tol)
        moment = with_sampled_moments(whole, self.found.at, self._chain, self.servers, 1, tol).moment

        def build() -> Time:
            return InvertedTime(
                moment, arith, tail=lambda s: both(s)[0], density=lambda s: both(s)[1], decay=self._decay(), tol=tol
            )

        return KnownMoments(moment, build, arith)
