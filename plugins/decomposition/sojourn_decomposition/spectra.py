"""The excess of every flow on a grid of frequencies, from the network's linear response.

A station passes slow changes of its input and replaces fast ones by the rhythm of its own service. So it is a low-pass
filter with a noise of its own, and the network is one linear system at each frequency. That keeps the correlation
between flows which split and meet again or come back, and gives no excess wherever product form holds.
"""

import math

import numpy as np

from sojourn.model import RoundRobin
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.lazy import lazy
from sojourn_decomposition.bursts import burst_of, excess, renewal_burst
from sojourn_decomposition.layout import Traffic
from sojourn_decomposition.stand_ins import crowding, variability

_STEP = 1.5  # between the logarithms of frequencies; the trapezoid rule is then good to about 0.5%
_PASSES, _REFINEMENTS = 2, 2  # the filters depend on the waits so weakly that more passes gain nothing measurable
_CLIPPINGS = 4  # how many stations upstream may limit a burst's peak rate
_TIGHTEST_LOOP = 0.1
_FULLEST = 1 - 1e-9
_SLOWER = 2  # a queue filters most when it is long, so it does so more slowly than it forgets on average


class Spectra:
    """Arrays are by frequency, then desk or stop, then *cause*: an origin, a round robin's route or a desk's service.

    A desk's `arriving` excess is that of the work which would reach it if it never idled, in units of its mean job.
    `returning` is what its own service adds by coming back. `relaxation` is the time that it takes to forget.
    """

    def __init__(self, traffic: Traffic) -> None:
        self.traffic, self.layout = traffic, (layout := traffic.layout)
        stations = [desk.station for desk in layout.desks]
        self.is_delay = np.isinf(layout.speeds)
        self.shares_server = np.array([not station.makes_wait for station in stations])
        self.servers = np.array([1 if station.speeds is not None else station.servers for station in stations])
        self.loads = np.clip(traffic.loads, 1e-6, _FULLEST)
        self.crowding = np.where(self.is_delay, 0, crowding(self.loads, self.servers) / self.loads)
        self.pace = traffic.means / np.where(self.is_delay, 1, layout.speeds)
        self.scvs = np.where(self.shares_server, 1, traffic.scvs)
        self.patience = np.where(self.shares_server, (1 + traffic.scvs) / 2, 1)
        self.sizes = layout.laws[:, 0] / traffic.means[layout.desk_of]
        self.bursts = [burst_of(origin.arrival) for origin in layout.origins]
        self.service = np.array([self._service_burst(row) for row in range(len(stations))]).T
        self.absorbing = self._absorbing()
        self.frequencies = self._grid()
        self._inject()
        self.felt, self.slowing = np.zeros(len(stations)), np.ones(len(stations))
        self._relax()
        for left in range(_PASSES, 0, -1):
            self._respond(by_cause=left == 1)
            self.slowing = 1 / np.clip((self.kernel * self.escaping).sum(axis=0), _TIGHTEST_LOOP, 1)
            for _ in range(_REFINEMENTS):
                self.felt = (self.kernel * (self.arriving / self.patience + self.returning)).sum(axis=0)
                self._relax()

    def _service_burst(self, row: int) -> tuple[float, float, float]:
        desk = self.layout.desks[row]
        if self.shares_server[row]:
            return 0, 0, 0
        if len(desk.classes) == 1 and not (service := desk.station.service_of(desk.classes[0])).is_renewal:
            return burst_of(service)
        return renewal_burst(self.traffic.laws[row])

    def _absorbing(self) -> Vector:
        """The part of a slow change in its input that each desk passes on, as in a diffusion between two barriers."""
        lost = self.traffic.offered - self.traffic.loads
        if not (lost > 1e-12).any():
            return np.ones(len(lost))
        ratio = np.clip(lost / (1 - self.loads), 1e-12, 1e12)
        ratio[abs(ratio - 1) < 1e-4] = 1 - 1e-4
        return np.clip((1 - ratio + ratio * np.log(ratio)) / (1 - ratio) ** 2, 0, 1)

    def _relaxation(self, variability: Vector) -> tuple[Vector, Vector]:
        """The mean wait of a job that finds every server busy, and the time to forget."""
        backlog = self.pace * variability / (1 - self.loads)
        relaxation = (self.loads * backlog + self.pace) / (1 - self.loads)
        if not np.isnan(self.traffic.waits).all():
            bounded = self.traffic.waits / np.maximum(self.crowding * self.loads, 1e-3) + self.pace / 2
            backlog = np.fmin(backlog, bounded)
            relaxation = np.fmin(relaxation, (bounded / self.pace / np.minimum(variability, 1) + 1) * bounded)
        return backlog, relaxation * self.patience

    def _grid(self) -> Vector:
        widest = max(self.scvs.max(), *(1 + burst.size for burst in self.bursts), 1)
        lowest = 0.05 / self._relaxation(np.full(len(self.pace), widest))[1].max()
        lowest = min([lowest, *(0.2 / burst.memory for burst in self.bursts if burst.memory)])
        highest = 12 / min(self.pace.min(), 1 / self.traffic.totals.max())
        return highest * np.exp(_STEP * np.arange(-math.ceil(math.log(highest / lowest) / _STEP), 1))

    def weights(self, response: Matrix) -> Matrix:
        """How much a queue with this response feels each frequency. The ends of the grid stand for what lies beyond."""
        weights = response.imag * (-2 * _STEP / math.pi)
        weights[0] /= -math.expm1(-_STEP)
        weights[-1] += 1 - weights.sum(axis=0)
        return weights

    def smoothed(self, spectrum: Matrix, times: Matrix) -> Matrix:
        """For each row of `times`, each desk's excess over about so long: the Laplace transform of its covariance."""
        return (self.weights(1 / (1 + 1j * self.frequencies[:, None, None] * times)) * spectrum[:, None, :]).sum(axis=0)

    def _relax(self) -> None:
        backlog, self.relaxation = self._relaxation(variability(self.felt, self.scvs, self.loads))
        self.waits = self.crowding * self.loads * backlog
        self.kernel = self.weights(self.response(1j * self.frequencies[:, None], self.slowing))

    def response(self, s: Matrix, slowing: Vector | float) -> Matrix:
        """An M/M/1 queue answers one more arrival with one more departure when its busy period ends."""
        spare = np.maximum(1 - self.loads, 1e-3)
        s = s * (self.relaxation * slowing * spare)
        return 2 / (1 + s + np.sqrt(1 + s * (s + (4 / spare - 2))))

    def memory(self, heard: Matrix) -> Matrix:
        """That of a burst of which each desk (along the last axis) feels this part: 1 - `response` at 1 / memory."""
        spare, q = np.maximum(1 - self.loads, 1e-3), (1 + heard) / (1 - heard)
        return self.relaxation * self.slowing * spare * (2 * q + 4 / spare - 2) * (1 - heard) ** 2 / (4 * heard)

    def _inject(self) -> None:
        """Where the causes outside the desks enter, and their powers."""
        layout, rates = self.layout, self.traffic.rates
        rows = [np.arange(len(rates)) == origin.stop for origin in layout.origins]
        powers = [
            layout.entering[origin.stop] * excess(origin.arrival, burst, self.frequencies)
            for origin, burst in zip(layout.origins, self.bursts, strict=True)
        ]
        for stop in layout.stops_of(RoundRobin):
            chances = layout.links[stop]
            for target in np.flatnonzero(chances):  # taking turns removes the variance of a random split
                memory = (1 / chances[target] - 1) / rates[stop] / 2
                rows.append((np.arange(len(rates)) == target) - chances)
                powers.append(-rates[stop] * chances[target] / (1 + (self.frequencies * memory) ** 2))
        self._entries = np.array(rows, dtype=float).reshape(len(rows), len(rates)).T
        self._powers = np.array(powers).reshape(len(rows), len(self.frequencies)).T
        self.work = layout.members.copy()
        self.work[:, : layout.served] *= self.sizes
        leaving = layout.members * (rates * self.traffic.passing)
        self.outflows = leaving.sum(axis=1)
        self._mix = (leaving / self.outflows[:, None]).T
        # A join follows the last of its branches at any moment, so their noises do not average out.
        inside = [layout.index[stop] for stop in layout.model.routing.inside_forks]
        self._lasting = 1 + (1 / layout.links[inside].sum(axis=1).clip(1e-12, 1) - 1) @ self._mix[inside]
        self._is_mixed = np.flatnonzero(~self.shares_server & (abs(self.work - layout.members).max(axis=1) > 1e-9))
        self._tilt = ((self.work - layout.members) * leaving)[self._is_mixed].T

    @lazy
    def _onward(self) -> Matrix:
        """From the departures at each stop to the arrivals at the next. Servers side by side delay and blur a flow."""
        layout, rows = self.layout, self.layout.desk_of
        lag = self.frequencies[:, None] * (np.where(self.is_delay, 1, 1 - 1 / self.servers)[rows] * layout.laws[:, 0])
        parallel = np.ones((len(lag), len(layout.stops)), dtype=complex)
        blur = (1 + lag**2) / (1 + lag**2 * np.clip(layout.laws[:, 1], 0.05, 1))
        parallel[:, : layout.served] = np.sqrt(blur) / (1 + 1j * lag)
        return layout.links.T * parallel[:, None, :]

    @lazy
    def _injections(self) -> Matrix:
        """By stop, what enters from the outside causes, from each desk's output and from its mix of classes."""
        entries = np.broadcast_to(self._entries, (len(self.frequencies), *self._entries.shape))
        if self.layout.served == len(self.pace):
            return np.concatenate([entries, self._onward[:, :, : len(self.pace)]], axis=2)
        return np.concatenate([entries, self._onward @ np.hstack([self._mix, self._tilt])], axis=2)

    def _gains(self, passed: Matrix) -> Matrix:
        """The response of each stop's arrivals to the injections. The mix of classes passes after a job's stay."""
        layout, rows, served = self.layout, self.layout.desk_of, self.layout.served
        own = np.ones((len(passed), len(layout.stops)), dtype=complex)
        if served == len(layout.desks):
            own[:, :served] = passed
            system = self._onward * -own[:, None, :]
        else:
            stay = (self.waits + self.pace) * np.where(self.shares_server, self.patience, 1 / 2) * ~self.is_delay
            ordered = 1 / (1 + 1j * self.frequencies[:, None] * stay)
            own[:, :served] = ordered[:, rows] * self.traffic.passing[:served]
            queued = (passed - ordered * (self.outflows / self.traffic.totals))[:, rows] * self.sizes
            system = self._onward * -own[:, None, :]
            system[:, :, :served] -= self._injections[:, :, self._entries.shape[1] + rows] * queued[:, None, :]
        diagonal = np.arange(len(layout.stops))
        system[:, diagonal, diagonal] += 1
        return np.linalg.solve(system, self._injections)

    def _respond(self, *, by_cause: bool) -> None:
        desks, outside, mixed = len(self.pace), self._entries.shape[1], self._is_mixed
        slow = 1 - self.crowding * (1 - self.response(1j * self.frequencies[:, None], _SLOWER))
        passed = self.absorbing * slow
        self.stop_gains = self._gains(passed)
        self.gains = gains = self.stop_gains if len(self.layout.stops) == desks else self.work @ self.stop_gains
        power = gains.real**2 + gains.imag**2
        outputs, own = slice(outside, outside + desks), np.arange(desks)
        rhythm = 1 / (1 + (self.frequencies[:, None] * self.service[1]) ** 2)
        busy = np.cbrt(self.loads) * (1 - passed.real) * rhythm
        barriers = 4 / 3 * self.absorbing * (1 - self.absorbing) * slow.real
        noise = self.outflows * self._lasting * (busy * self.service[0] - barriers)
        parts = power[:, :, : outside + desks] * np.concatenate([self._powers, noise], axis=1)[:, None, :]
        tilts = gains[:, :, outside + desks :]
        parts[:, :, outside + mixed] -= 2 * (tilts * gains[:, :, outside + mixed].conj()).real * busy[:, None, mixed]
        # A queue is not linear: some of its input's excess comes out again without keeping step with it.
        scattered = self.absorbing**2 * (slow.real - abs(slow) ** 2)
        echoes = power[:, :, outputs] * scattered[:, None, :]
        own_parts = parts[:, own, outside + own]
        parts = parts if by_cause else parts.sum(axis=2, keepdims=True)
        closed = np.linalg.solve(np.eye(desks) - echoes, parts)
        self.powers = np.concatenate([self._powers, noise + scattered * closed.sum(axis=2)], axis=1)
        # Each desk's own loop is opened, as if it never idled.
        loop = gains[:, own, outside + own]
        opened = 1 / (1 + passed * loop)
        kept = 1 - loop * opened
        self.escaping = np.maximum(kept.real, 1e-9)
        self._scale = abs(opened) ** 2 / self.escaping / self.traffic.totals
        closed = closed * (1 - echoes[:, own, own])[:, :, None]
        closed[:, own, (outside + own) * by_cause] -= own_parts
        self.parts = closed * self._scale[:, :, None]
        self.arriving = self.parts.sum(axis=2)
        self.returning = (np.minimum(abs(kept) ** 2 / self.escaping, 1.5) - 1) * self.service[0] * rhythm
        back = tilts[:, mixed, np.arange(len(mixed))] * opened[:, mixed]
        self.returning[:, mixed] += 2 * back.real / self.traffic.totals[mixed]

    @lazy
    def causes(self) -> Matrix:
        """The excess that each desk feels from each cause."""
        return np.einsum("fd,fdc->dc", self.kernel, self.parts)

    @lazy
    def surges(self) -> Matrix:
        """How far a burst of each cause raises the work offered to each desk, over its mean.

        A station on the way passes no more than it can serve, and shares that out as it was offered.
        """
        layout, traffic, outside = self.layout, self.traffic, self._entries.shape[1]
        peaks = np.zeros(outside + len(self.pace))
        peaks[: len(self.bursts)] = [
            layout.entering[o.stop] * b.surge for o, b in zip(layout.origins, self.bursts, strict=True)
        ]
        peaks[outside:] = self.outflows * ((1 + self.service[2] / np.sqrt(self.servers)) / self.loads - 1)
        direct = np.concatenate([self._entries, layout.links.T @ self._mix], axis=1) * peaks
        moves = layout.links.T * traffic.passing
        raised = abs(self.stop_gains[0, :, : len(peaks)]) * peaks
        loads, rates = np.where(self.is_delay, 0, self.loads)[:, None], traffic.rates[: layout.served, None]
        for _ in range(_CLIPPINGS):
            offered = np.maximum(loads * (1 + self.work @ raised / traffic.totals[:, None]), 0)
            served = np.minimum(1, 1 / (offered + 1e-9))[layout.desk_of]
            raised[: layout.served] = (rates + raised[: layout.served]) * served - rates
            raised = moves @ raised + direct
        surges, spare = abs(self.work @ raised) / traffic.totals[:, None], 1 / self.loads[:, None] - 1
        # A desk limits its own feedback too, which the opened loop must not count.
        return surges + np.maximum(surges - spare, 0) * (self.slowing[:, None] - 1)

    @lazy
    def class_excess(self) -> Vector:
        """By serving stop, the excess that its desk feels in step with the arrivals of its class, per arrival."""
        layout, desk_of = self.layout, self.layout.desk_of
        count = self.powers.shape[1]
        cross = (
            self.stop_gains[:, : layout.served, :count]
            * self.gains[:, desk_of, :count].conj()
            * self.powers[:, None, :]
        )
        cross[:, np.arange(layout.served), self._entries.shape[1] + desk_of] = 0
        felt = (cross.sum(axis=2).real * (self.kernel * self._scale)[:, desk_of]).sum(axis=0)
        return felt / self.traffic.shares
