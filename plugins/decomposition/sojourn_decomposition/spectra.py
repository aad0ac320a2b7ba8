"""The excess of every flow on a grid of frequencies, from the network's linear response.

A station passes slow changes of its input and replaces fast ones by the rhythm of its own service. So it is a low-pass
filter with a noise of its own, and the network is one linear system at each frequency. That keeps the correlation
between flows which split and meet again or come back, and gives no excess wherever product form holds.
"""

import math
from functools import lru_cache

import numpy as np

from sojourn.model import RoundRobin
from sojourn.numerics.arith import DOUBLE, Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn.numerics.linalg import largest, least
from sojourn_decomposition.bursts import Burst, Moments, burst_of, excess, renewal_burst
from sojourn_decomposition.desks import Desk
from sojourn_decomposition.feedback import circulated
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.stand_ins import Variability, crowding

_STEP = 1.5  # between the logarithms of frequencies; the trapezoid rule is then good to about 0.5%
_PASSES, _REFINEMENTS = 2, 2  # the filters depend on the waits so weakly that more passes gain nothing measurable
_CLIPPINGS = 4  # how many stations upstream may limit a burst's peak rate
_TIGHTEST_LOOP = 0.1
_FULLEST = 1 - 1e-9
_SLOWER = 2  # a queue filters most when it is long, so it does so more slowly than it forgets on average


@lru_cache(maxsize=64)
def _quadrature(count: int) -> tuple[Vector, Matrix, Vector]:
    """A grid that rises to 1, and the matrix and offset of `Spectra.weights` on it."""
    rule = np.eye(count) * (-2 * _STEP / math.pi)
    rule[0] /= -math.expm1(-_STEP)
    rule[-1] -= rule.sum(axis=0)
    return np.exp(_STEP * np.arange(1 - count, 1)), rule, np.eye(count)[:, -1:]


def _power(gain: Matrix) -> Matrix:
    """The squared modulus, without the square root that `abs` would take."""
    power = np.square(gain.real)
    power += np.square(gain.imag)
    return power


def _service_burst(desk: Desk, law: Moments) -> Burst:
    if len(desk.services) == 1 and not desk.services[0].is_renewal:
        return burst_of(desk.services[0])
    return renewal_burst(law)


def _figures(desk: Desk, law: Moments, load: float) -> tuple[float, ...]:
    """A desk's load, servers, crowding, pace, scv, patience, lag, and the `Burst` of its service."""
    load, servers = min(max(load, 1e-6), _FULLEST), desk.station.servers if desk.station.speeds is None else 1
    rhythm = (law.scv, 1) if desk.station.makes_wait else (1, (1 + law.scv) / 2)
    burst = _service_burst(desk, law) if desk.station.makes_wait else (0, 0, 0)
    if desk.speed == math.inf:
        return load, servers, 0, law.mean, *rhythm, 1, *burst
    return load, servers, crowding(load, servers) / load, law.mean / desk.speed, *rhythm, 1 - 1 / servers, *burst


class Spectra:
    """Arrays are by frequency, then desk or stop, then *cause*: an origin, a round robin's route or a desk's service.

    A desk's `arriving` excess is that of the work which would reach it if it never idled, in units of its mean job.
    `returning` is what its own service adds by coming back. `relaxation` is the time that it takes to forget, and
    `variability` takes the excess that it feels to its wait.
    """

    def __init__(self, traffic: Traffic) -> None:
        self.traffic, self.layout = traffic, (layout := traffic.layout)
        figures = np.array(list(map(_figures, layout.desks, traffic.laws, traffic.loads.tolist()))).T.copy()
        self.loads, self.servers, self.crowding, self.pace, self.scvs, self.patience, self._lags = figures[:7]
        self.service = figures[7:]
        self.idle, self.variability = 1.0 - self.loads, Variability(self.scvs, self.loads)
        self.backlog = self.pace / self.idle
        """The mean wait of a job that finds every server busy, over its `variability`."""
        self._spare = np.maximum(self.idle, 1e-3)
        self._bend = 4.0 / self._spare - 2.0
        self.sizes = layout.laws[:, 0] / traffic.means[layout.desk_of]
        self.bursts = [burst_of(origin.arrival) for origin in layout.origins]
        self._choose_grid()
        self._inject()
        self._route()
        self.slowing: Vector | float = 1.0
        self._relax(0.0)
        for left in range(_PASSES, 0, -1):
            self._respond(by_cause=left == 1)
            self.slowing = 1.0 / self.feel(self.escaping).clip(_TIGHTEST_LOOP, 1.0)
            heard = self.arriving / self.patience + self.returning
            for _ in range(_REFINEMENTS):
                self.felt = self.feel(heard)
                self._relax(self.felt)

    def feel(self, spectrum: Matrix) -> Vector:
        """Each desk's mean of a spectrum, weighted by how much it feels each frequency."""
        return np.vecdot(self.kernel.T, spectrum.T)

    @lazy
    def _absorbing(self) -> Vector:
        """The part of a slow change in its input that each desk passes on, as in a diffusion between two barriers."""
        lost = self.traffic.totals * self.traffic.means / self.layout.speeds - self.traffic.loads
        if not (lost > 1e-12).any():
            return np.ones(len(lost))
        ratio = np.clip(lost / self.idle, 1e-12, 1e12)
        ratio[abs(ratio - 1) < 1e-4] = 1 - 1e-4
        return np.clip((1 - ratio + ratio * np.log(ratio)) / (1 - ratio) ** 2, 0, 1)

    def _relaxation(self, variability: Vector | float) -> tuple[Vector, Vector]:
        """The mean wait of a job that finds every server busy, and the time to forget."""
        backlog = self.backlog * variability
        relaxation = (self.loads * backlog + self.pace) / self.idle
        if self.traffic.waits is not None:
            bounded = self.traffic.waits / np.maximum(self.crowding * self.loads, 1e-3) + self.pace / 2
            backlog = np.fmin(backlog, bounded)
            relaxation = np.fmin(relaxation, (bounded / self.pace / np.minimum(variability, 1) + 1) * bounded)
        return backlog, relaxation * self.patience

    def _choose_grid(self) -> None:
        widest = max([largest(self.scvs), 1.0] + [1 + burst.size for burst in self.bursts])
        lowest = 0.05 / largest(self._relaxation(widest)[1])
        lowest = min([lowest] + [0.2 / burst.memory for burst in self.bursts if burst.memory])
        highest = 12 / min(least(self.pace), 1 / largest(self.traffic.totals))
        grid, self._rule, self._rest = _quadrature(math.ceil(math.log(highest / lowest) / _STEP) + 1)
        self.frequencies = highest * grid
        self._turns = self.frequencies[:, None] * 1j

    def weights(self, response: Matrix) -> Matrix:
        """How much a queue with this response feels each frequency. The ends of the grid stand for what lies beyond."""
        return self._rule.dot(response.imag) + self._rest

    def smoothed(self, spectra: Matrix, times: Matrix) -> Matrix:
        """By spectrum and row of `times`, each desk's excess over about so long: the transform of its covariance."""
        weights = self.weights(1.0 / (self._turns * times.ravel() + 1.0)).reshape(-1, *times.shape)
        return np.add.reduce(spectra[:, :, None] * weights, 1)

    def _relax(self, felt: Vector | float) -> None:
        self.variation = self.variability(felt)
        self._backlog, self.relaxation = self._relaxation(self.variation)
        self._forgetting = self.relaxation * self._spare
        self.kernel = self.weights(self.response(self._turns, self.slowing))

    def response(self, s: Matrix, slowing: Vector | float) -> Matrix:
        """An M/M/1 queue answers one more arrival with one more departure when its busy period ends."""
        s = s * (self._forgetting * slowing)
        return 2.0 / (np.sqrt(s * (s + self._bend) + 1.0) + s + 1.0)

    def memory(self, heard: Matrix) -> Matrix:
        """That of a burst of which each desk (along the last axis) feels this part: 1 - `response` at 1 / memory."""
        unheard = 1.0 - heard
        return self._forgetting * self.slowing * (unheard / self._spare + heard) * (unheard / heard)

    def _inject(self) -> None:
        """Where the causes outside the desks enter, and their powers."""
        layout, rates = self.layout, self.traffic.rates
        eye = DOUBLE.eye(len(rates))
        rows = [eye[origin.stop] for origin in layout.origins]
        powers = [
            layout.entering[origin.stop] * excess(origin.arrival, burst, self.frequencies)
            for origin, burst in zip(layout.origins, self.bursts, strict=True)
        ]
        for stop in layout.stops_of(RoundRobin):
            chances = layout.links[stop]
            for target in np.flatnonzero(chances):  # taking turns removes the variance of a random split
                memory = (1 / chances[target] - 1) / rates[stop] / 2
                rows.append(eye[target] - chances)
                powers.append(-rates[stop] * chances[target] / (1 + (self.frequencies * memory) ** 2))
        self._entries = np.array(rows).reshape(len(rows), len(rates)).T
        self._powers = np.array(powers).reshape(len(rows), len(self.frequencies)).T
        self._rhythm = 1.0 / (np.square(self._turns.imag * self.service[1]) + 1.0)
        self._busy = np.cbrt(self.loads) * self._rhythm

    def _route(self) -> None:
        """By stop, what enters from the outside causes, from each desk's output and from its mix of classes."""
        layout, traffic, outside = self.layout, self.traffic, self._entries.shape[1]
        self.outflows = self._lasting = layout.members.dot(traffic.carried)
        self.work, self._mix, self._mixed = layout.members, layout.members.T, np.zeros(0, dtype=int)
        self._onward = self._blurred(layout.links.T) if np.count_nonzero(self._lags) else layout.links.T[None]
        outputs = self._onward[:, :, : layout.served]
        if layout.has_classes:
            leaving = layout.members * traffic.carried
            self.work, self._mix = layout.members.copy(), leaving.T / self.outflows
            self.work[:, : layout.served] *= self.sizes
            tilts = self.work - layout.members
            self._mixed = np.flatnonzero(layout.makes_wait & (abs(tilts).max(axis=1) > 1e-9))
            outputs = self._onward @ np.concatenate([self._mix, (tilts * leaving)[self._mixed].T], axis=1)
        self._injections = np.empty((len(outputs), len(layout.stops), outside + outputs.shape[2]), dtype=complex)
        self._injections[:, :, :outside], self._injections[:, :, outside:] = self._entries, outputs
        if layout.forks:  # a join follows the last of its branches at any moment, so their noises do not average out
            inside = [layout.index[stop] for stop in layout.model.routing.inside_forks]
            lasting = (1 / layout.links[inside].sum(axis=1).clip(1e-12, 1) - 1) @ self._mix[inside]
            self._lasting = self.outflows * (1 + lasting)

    def _blurred(self, onward: Matrix) -> Matrix:
        """From the departures at each stop to the arrivals at the next. Servers side by side delay and blur a flow."""
        layout = self.layout
        lag = self._turns * (self._lags[layout.desk_of] * layout.laws[:, 0])
        squared = np.square(lag.imag)
        blur = (squared + 1.0) / (squared * layout.laws[:, 1].clip(0.05, 1.0) + 1.0)
        return onward * self._at_stops(np.sqrt(blur) / (lag + 1.0))[:, None, :]

    def _at_stops(self, served: Matrix) -> Matrix:
        """A response at the serving stops, with 1 for those that only route."""
        routing = len(self.layout.stops) - self.layout.served
        return np.concatenate([served, np.ones((len(served), routing))], axis=1) if routing else served

    def _gains(self, passed: Matrix) -> Matrix:
        """The response of each stop's arrivals to the injections. The mix of classes passes after a job's stay."""
        layout, rows = self.layout, self.layout.desk_of
        if not layout.has_classes:
            return circulated(self._onward * self._at_stops(passed)[:, None, :], self._injections)
        waits = self.crowding * self.loads * self._backlog
        stay = (waits + self.pace) * np.where(layout.makes_wait, 0.5, self.patience) * ~layout.is_delay
        ordered = 1.0 / (self._turns * stay + 1.0)
        own = self._at_stops(ordered.take(rows, 1) * self.traffic.passing[: layout.served])
        queued = (passed - ordered * (self.outflows / self.traffic.totals)).take(rows, 1) * self.sizes
        moves = self._onward * own[:, None, :]
        moves[:, :, : layout.served] += self._injections.take(self._entries.shape[1] + rows, 2) * queued[:, None, :]
        return circulated(moves, self._injections)

    def _respond(self, *, by_cause: bool) -> None:
        layout, desks, outside, mixed = self.layout, len(self.pace), self._entries.shape[1], self._mixed
        passed = slow = self.crowding * (self.response(self._turns, _SLOWER) - 1.0) + 1.0
        # A queue is not linear: some of its input's excess comes out again without keeping step with it.
        scattered, barriers = slow.real - _power(slow), 0.0
        if layout.sheds:
            passed, scattered = self._absorbing * slow, self._absorbing**2 * scattered
            barriers = 4 / 3 * self._absorbing * (1 - self._absorbing) * slow.real
        self.stop_gains = self._gains(passed)
        self.gains = gains = self.stop_gains if len(layout.stops) == desks else self.work @ self.stop_gains
        power, busy = _power(gains[:, :, : outside + desks]), self._busy * (1.0 - passed.real)
        noise = self._lasting * (busy * self.service[0] - barriers)
        parts = power * np.concatenate([self._powers, noise], axis=1)[:, None, :]
        tilts = gains[:, :, outside + desks :]
        if len(mixed):
            parts[:, :, outside + mixed] -= (
                2 * (tilts * gains[:, :, outside + mixed].conj()).real * busy[:, None, mixed]
            )
        echoes = DOUBLE.eye(desks) - power[:, :, outside:] * scattered[:, None, :]
        closed = np.linalg.solve(echoes, parts if by_cause else np.add.reduce(parts, 2, keepdims=True))
        total = np.add.reduce(closed, 2)
        self._noises = noise, scattered, total
        # Each desk's own loop is opened, as if it never idled.
        loop, unechoed, own = gains.diagonal(outside, 1, 2), echoes.diagonal(0, 1, 2), parts.diagonal(outside, 1, 2)
        opened = 1.0 / (passed * loop + 1.0)
        kept = 1.0 - loop * opened
        self.escaping = np.maximum(kept.real, 1e-9)
        self._scale = _power(opened) / (self.escaping * self.traffic.totals)
        self.arriving = (total * unechoed - own) * self._scale
        if by_cause:
            self.parts = closed * (unechoed * self._scale)[:, :, None]
            np.einsum("fdd->fd", self.parts[:, :, outside:])[:] -= own * self._scale
        self.returning = (np.minimum(_power(kept) / self.escaping, 1.5) - 1.0) * self.service[0] * self._rhythm
        if len(mixed):
            back = tilts[:, mixed, np.arange(len(mixed))] * opened[:, mixed]
            self.returning[:, mixed] += 2 * back.real / self.traffic.totals[mixed]

    @lazy
    def causes(self) -> Matrix:
        """The excess that each desk feels from each cause."""
        return (self.kernel.T[:, None, :] @ self.parts.swapaxes(0, 1))[:, 0]

    @lazy
    def surges(self) -> Matrix:
        """How far a burst of each cause raises the work offered to each desk, over its mean.

        A station on the way passes no more than it can serve, and shares that out as it was offered.
        """
        layout, traffic, rates = self.layout, self.traffic, self.traffic.rates[:, None]
        peaks = [layout.entering[o.stop] * burst.surge for o, burst in zip(layout.origins, self.bursts, strict=True)]
        peaks += [0.0] * (self._entries.shape[1] - len(peaks))
        highest = (self.service[2] / np.sqrt(self.servers) + self.idle) / self.loads
        sizes = np.concatenate([peaks, self.outflows * highest])
        moves, per_job = layout.links.T * traffic.passing, self.work / traffic.totals[:, None]
        direct = np.concatenate([self._entries, layout.links.T.dot(self._mix)], axis=1) * sizes
        direct += rates - moves.dot(rates)
        loading = per_job * (self.loads * ~layout.is_delay)[:, None]
        flows = abs(self.stop_gains[0, :, : len(sizes)]) * sizes + rates
        for _ in range(_CLIPPINGS):
            flows[: layout.served] /= np.maximum(loading.dot(flows) + 1e-9, 1.0).take(layout.desk_of, 0)
            flows = moves.dot(flows) + direct
        surges = abs(per_job.dot(flows - rates)).T
        # A desk limits its own feedback too, which the opened loop must not count.
        return (surges + np.maximum(surges - self.idle / self.loads, 0.0) * (self.slowing - 1.0)).T

    @lazy
    def class_excess(self) -> Vector:
        """By serving stop, the excess that its desk feels in step with the arrivals of its class, per arrival."""
        layout, desk_of = self.layout, self.layout.desk_of
        noise, scattered, total = self._noises
        powers = np.concatenate([self._powers, noise + scattered * total], axis=1)[:, None, :]
        count = powers.shape[2]
        cross = self.stop_gains[:, : layout.served, :count] * self.gains[:, desk_of, :count].conj() * powers
        cross[:, np.arange(layout.served), self._entries.shape[1] + desk_of] = 0
        felt = (cross.sum(axis=2).real * (self.kernel * self._scale)[:, desk_of]).sum(axis=0)
        return felt / self.traffic.shares
