"""The branch that is ahead, as one server with a rich phase; and a queue with such a server.

The phase holds the lag of the other branch, which has no bound. Its distribution is a mixture of geometric sequences,
so it is expanded in a few orthogonal rational functions (Takenaka and Malmquist) in place of hundreds of levels.
"""

from typing import NamedTuple

import numpy as np

from sojourn.numerics.arith import Arith, Matrix, Number, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import kron, kron_sum, norm
from sojourn.numerics.markov import signed_occupancy, stationary
from sojourn.numerics.matrix_exponential import MatrixExponentialTime
from sojourn.numerics.matrix_geometric import MatrixGeometricCount
from sojourn.numerics.qbd import Descent, stationary_levels
from sojourn.numerics.riccati import first_returns
from sojourn.numerics.streams import Phases, Stream
from sojourn_forkjoin.extended import polished


class Server(NamedTuple):
    """`busy` moves among the phases of a service, `finish` leads to a phase between services, and `start` back.

    `idle` moves the phases between services while there is no job.
    """

    busy: Matrix
    finish: Matrix
    start: Matrix
    idle: Matrix


def lone(law: Phases, arith: Arith) -> Server:
    return Server(law.generator, law.exits[:, None], law.initial[None], arith.zeros((1, 1)))


def _shifts(poles: Vector, arith: Arith) -> tuple[Matrix, Vector, Matrix]:
    """In the basis with these poles, each function of mass 1: a step down, the part that falls off 0, and a step up.

    The first pole is 0, so the first function is the sequence 1, 0, 0, ... Steps down are exact. A step up is
    projected, and the mass that this loses goes to the last function.
    """
    size = len(poles)
    between = arith.zeros((size, size))
    for row in range(1, size):
        between[row], between[row, row - 1] = between[row - 1] * -poles[row - 1], arith.one
    stay = arith.eye(size) * poles
    down = stay + (1 - poles)[:, None] * between * (1 + poles)
    up = stay + (1 - poles)[:, None] * between.T * (1 + poles)
    up[:, -1] += 1 - up.sum(axis=1)
    return down, arith.eye(size)[0], up


def leader(law: Phases, poles: Vector, arith: Arith) -> Server:
    """While busy, both branches serve one job or the other lags; between services it has no job left or it lags."""
    down, level, up = _shifts(poles, arith)
    initial, generator, exits = law
    one, eye = arith.eye(len(exits)), arith.eye(len(poles))
    lagging = kron(eye, generator) + kron(down, exits[:, None] * initial)
    catching_up, lag, both = kron(level, exits), len(lagging), len(exits) ** 2
    busy, finish = arith.zeros((both + lag * len(exits),) * 2), arith.zeros((both + lag * len(exits), 1 + lag))
    busy[:both, :both], busy[both:, both:] = kron_sum(generator, generator, arith), kron_sum(lagging, generator, arith)
    busy[both:, :both] = kron(catching_up[:, None] * initial, one)
    finish[:both, 1 : 1 + len(exits)] = kron(exits[:, None], one) + kron(one, exits[:, None])
    finish[both:, 1:] = kron(kron(up, one), exits[:, None])
    start, idle = arith.zeros(finish.shape[::-1]), arith.zeros((1 + lag, 1 + lag))
    start[0, :both], start[1:, both:] = kron(initial, initial), kron(arith.eye(lag), initial[None])
    idle[1:, 0], idle[1:, 1:] = catching_up, lagging
    return Server(busy, finish, start, idle)


class Line:
    """An FCFS queue at such a server, by the age of the job in service, which is a fluid (Sengupta 1989).

    A server in `EXTENDED` floats is solved in double and then corrected to its own digits. `pace` goes to
    `first_returns`.
    """

    def __init__(self, arrivals: Stream, server: Server, arith: Arith, tol: float, pace: Number = 9) -> None:
        eye, rising = arith.eye(arrivals.order), arrivals.order * len(server.busy)
        given = np.empty((rising + arrivals.order * len(server.idle),) * 2, dtype=server.busy.dtype)
        given[:rising, :rising], given[:rising, rising:] = kron(eye, server.busy), kron(eye, server.finish)
        given[rising:, :rising] = kron(arrivals.d1, server.start)
        given[rising:, rising:] = kron(arrivals.d0, arith.eye(len(server.idle)))
        fluid: Matrix = given.astype(arith.dtype, copy=False)
        self.server = Server._make(part.astype(arith.dtype, copy=False) for part in server)
        self.arrivals, self.arith, self.tol = arrivals, arith, tol
        self._finish, self._start = fluid[:rising, rising:], fluid[rising:, :rising]
        self._idle = kron_sum(arrivals.d0, self.server.idle, arith)
        self.returns = first_returns(fluid, rising, arith, pace=pace)
        self.psi = psi = self.returns.psi if fluid is given else polished(given, self.returns.psi)
        self.growth = fluid[:rising, :rising] + psi @ self._start
        """K: the density of the age x is `_entering` exp(K x)."""
        entering = stationary(self._idle + self._start @ psi, arith) @ self._start
        self._ends = np.array([self._finish.sum(axis=1), psi @ self._start.sum(axis=1)]).T
        self._ages = arith.inv(-self.growth)
        self._closings = self._ages @ self._ends
        self._entering = entering / (entering @ self._closings[:, 0])

    @lazy
    def stiffness(self) -> float:
        """The factor by which rounding grows in the moments: the longest age over the shortest stay in a phase."""
        fastest = max(norm(self.server.busy), norm(self.arrivals.d0))
        return len(self.growth) + fastest * norm(self._ages)

    def _time(self, column: int, at_zero: Vector) -> MatrixExponentialTime:
        ends, closing = self._ends[:, column], self._closings[:, column]
        return MatrixExponentialTime(
            self._entering, self.growth, self.arith, exits=ends, closing=closing, at_zero=at_zero, tol=self.tol
        )

    @lazy
    def sojourn_time(self) -> MatrixExponentialTime:
        return self._time(0, self.arith.zero)

    @lazy
    def waiting_time(self) -> MatrixExponentialTime:
        return self._time(1, self._entering.sum())

    @lazy
    def summary(self) -> Vector:
        """The chance of waiting, and three moments of the sojourn and of the wait over their factorials."""
        row, found = self._entering, [self._entering @ self._closings[:, 1]]
        for _ in range(3):
            row = row @ self._ages
            found.extend(row @ self._closings)
        return np.array(found)

    @lazy
    def jobs(self) -> MatrixGeometricCount:
        """The age comes back to 0 when a busy period ends, so Ψ gives G, and with its own digits."""
        arith, arrivals, server = self.arith, self.arrivals, self.server
        eye = arith.eye(arrivals.order)
        down, up = kron(eye, server.finish @ server.start), kron(arrivals.d1, arith.eye(len(server.busy)))
        local = kron_sum(arrivals.d0, server.busy, arith)
        visits = signed_occupancy(local + up @ (self.psi @ kron(eye, server.start)), down, arith)
        descent = Descent((down, local, up), visits, arith, iterations=0, error=self.returns.error, drift=-1)
        return stationary_levels(descent, self._idle, self._start, self._finish).count(arith)
