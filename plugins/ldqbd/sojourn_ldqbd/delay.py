"""A server for every job and no limit: nobody waits, and only the number present takes any work."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from sojourn.hooks import MAX_BYTES, Options
from sojourn.model import Queue
from sojourn.model.blocks import service_phases
from sojourn.numerics.arith import Arith, Number, Vector
from sojourn.numerics.averages import from_factorial_moments
from sojourn.numerics.distributions import Count, CountMoments, Table, Unavailable
from sojourn.numerics.linalg import kron, kron_sum
from sojourn.numerics.markov import occupancy
from sojourn.numerics.multiset import Servers
from sojourn.numerics.poisson_count import PoissonCount
from sojourn.numerics.shapes import DeferredCount
from sojourn.result.admission import Split
from sojourn_ldqbd.plan import has_shared_phases, is_poisson
from sojourn_ldqbd.steady import Steady


class Delay(Steady):
    def __init__(self, queue: Queue, options: Options) -> None:
        super().__init__(queue, options)
        self.options, self.error = options, options.arith.eps * (16 + 4 * queue.arrival_order)
        self._subsets: list[Vector] = []

    def find_split(self, job_class: int | None) -> Split:
        return Split(sum(self.rates) if job_class is None else self.rates[job_class], self.arith.zero, self.arith.zero)

    def count_queued(self) -> Count:
        return Table(self.arith.ones(1), self.arith)

    def count_jobs(self) -> Count:
        mean = self.busy()
        if is_poisson(self.queue):
            return PoissonCount(mean, self.arith)
        if not has_shared_phases(self.queue):
            return CountMoments([mean], self.arith)
        return _FactorialCount(mean, self._from_levels, self._factorial_moment, self.arith)

    def _from_levels(self) -> Count:
        from sojourn_ldqbd.phased import Phased

        return Phased(self.queue, self.options).jobs

    def _factorial_moment(self, order: int) -> Number:
        """Entry r of `_subsets` is the mean number of sets of r jobs present, by arrival phase and the set's phases.

        A set appears when a batch adds to a smaller one, and ends with the first of its jobs.
        """
        arith, arrivals = self.arith, self.queue.arrivals(self.arith)
        servers, subsets = Servers(service_phases(self.queue.services[0], arith), arith, order), self._subsets
        if 50 * (arrivals.order * servers.size(order)) ** 2 > MAX_BYTES:
            raise Unavailable(f"gives no moment of order {order} with so many phases")
        subsets[:1] = [arrivals.phase]
        for size in range(len(subsets), order + 1):
            appearing = 0
            for new in range(1, min(size, len(arrivals.batches)) + 1):
                rates = sum(
                    (math.comb(count, new) * batch for count, batch in enumerate(arrivals.batches, 1)), arith.zero
                )
                older = rates.T @ subsets[size - new].reshape(arrivals.order, -1)
                appearing += reduce(np.matmul, map(servers.starts, range(size - new, size)), older).reshape(-1)
            moves = kron_sum(arrivals.d0 + arrivals.d1, servers.moves(size), arith)
            subsets.append(appearing @ occupancy(moves, kron(arith.ones(arrivals.order), servers.exits(size)), arith))
        return math.factorial(order) * subsets[order].sum()


class _FactorialCount(DeferredCount):
    """Its moments come from `factorial`, and only its shape from `build`."""

    def __init__(
        self, mean: Number, build: Callable[[], Count], factorial: Callable[[int], Number], arith: Arith
    ) -> None:
        super().__init__(mean, build, arith)
        self._factorial = factorial

    def moment(self, order: int) -> Number:
        return self.mean if order == 1 else from_factorial_moments(order, self._factorial)

    def variance(self) -> Number:
        return Count.variance(self)
