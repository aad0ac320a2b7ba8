"""One server between two batch processes by brute force: a flat truncated chain, and a tagged job."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import expm_multiply, spsolve


def stationary(generator):
    generator = sparse.csr_array(generator)
    balance = (generator - sparse.diags_array(generator.sum(axis=1))).T.tocsc()
    law = np.append(1, spsolve(balance[1:, 1:], -balance[1:, [0]].toarray()[:, 0], permc_spec="NATURAL"))
    return law / law.sum()


def moves(top, change):
    """The matrix that takes each level n to change(n), or nowhere if that is None."""
    pairs = np.array([(n, change(n)) for n in range(top + 1) if change(n) is not None]).reshape(-1, 2)
    return sparse.csr_array((np.ones(len(pairs)), pairs.T), shape=(top + 1, top + 1))


def kron(*factors):
    return factors[0] if len(factors) == 1 else sparse.kron(factors[0], kron(*factors[1:]), format="csr")


class Oracle:
    """`top` is the capacity, or a level that the queue hardly ever reaches."""

    def __init__(self, queue, top):
        arrivals, service = queue.arrivals(), queue.services[0].stream()
        self.top, self.is_slotted, self.marks = top, queue.time == "slotted", arrivals.marks
        self.shape = (top + 1, arrivals.order, service.order)
        mine, theirs = np.eye(arrivals.order), np.eye(service.order)
        resting = service.d0 + service.d1 if queue.idle_service == "running" else theirs * self.is_slotted
        self.completions = [service.d0, *service.batches]
        serving = kron(moves(top, lambda n: None if n else 0), mine, resting)
        for k, block in enumerate(self.completions):
            serving += kron(moves(top, lambda n, k=k: max(n - k, 0) if n else None), mine, block)
        arriving = sum(
            kron(moves(top, lambda n, k=k: min(n + k, top)), block, theirs)
            for k, block in enumerate([arrivals.d0, *arrivals.batches])
        )
        law = stationary(serving @ arriving if self.is_slotted else serving + arriving)
        self.levels = law.reshape(top + 1, -1)
        self.seen = (law @ serving if self.is_slotted else law).reshape(self.shape)

    def admitted(self, job_class=None):
        """The rate of jobs by the place that they take, from 1, and by service phase."""
        places = np.zeros((self.top + 1, self.shape[2]))
        for mark in self.marks if job_class is None else [self.marks[job_class]]:
            for size, block in enumerate(mark, 1):
                found = np.einsum("nas,a->ns", self.seen, block.sum(axis=1))
                for place in range(1, min(size, self.top) + 1):
                    places[place:] += found[:-place]
        return places

    def tail(self, x, last_place, job_class=None):
        """The probability that a job has not yet reached `last_place`: 1 for its wait and 0 for its sojourn."""
        places = self.admitted(job_class)
        start = places.reshape(-1) / places.sum()
        advance = sum(
            kron(moves(self.top, lambda n, k=k: n - k if n > k else None), block)
            for k, block in enumerate(self.completions)
        )
        for _ in range(x if self.is_slotted else 0):
            start = start @ advance
        later = start if self.is_slotted else expm_multiply(advance.T * x, start)
        return later.reshape(places.shape)[last_place + 1 :].sum()
