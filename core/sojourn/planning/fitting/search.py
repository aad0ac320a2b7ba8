"""Chooses the order and the structure of the process that is fitted to a trace."""

import numpy as np

from sojourn.model import MAP, Erlang, Queue
from sojourn.numerics.arith import Matrix, Vector
from sojourn.numerics.linalg import with_diagonal
from sojourn.numerics.markov import reachable
from sojourn.planning.fitting.descent import LEVELS, Replay, Trial, descend, tried
from sojourn.planning.fitting.replay import erlang_replay
from sojourn.planning.fitting.response import Rates, Response
from sojourn.selector import solve

_LOADS = np.append(0.1, np.linspace(0.2, 0.9, 29))
_STEADY = 8  # phases of the steadier server
_MOST_RISING = 24  # stages of all batches together; the cost of a step is cubic in them
_BATCH_HANDICAP = 0.03  # more methods solve a process without batches, so that one wins a near tie
MAX_MEAN_BATCH = 100


class Search:
    """Several starts at each order, doubling from one phase; the best of one order seed the next.

    The effort is counted in steps and not in seconds, so a trace always gives the same fit.
    """

    def __init__(self, gaps: Vector) -> None:
        self.gaps, self.length = gaps / gaps.mean(), len(gaps)
        self.whole = Replay(_LOADS, erlang_replay(self.gaps, _LOADS, LEVELS)[None])
        self.replay = self.whole.at(_bends(np.log(self.whole.values[0][:, [0, -1]]), 11))
        self.random = np.random.default_rng(0)
        ties = np.diff(np.flatnonzero(np.concatenate([[1], gaps, [1]])))
        self.batch, self.largest_batch = min(ties.mean(), MAX_MEAN_BATCH / 2), min(ties.max(), MAX_MEAN_BATCH)
        # The stages of a batch to try, where 0 is no batches at all.
        self.kinds = [0] if self.batch < 1.25 else [0, 1] if self.batch < 3 else [1, 2, 4, 8]
        self.kinds = [stages for stages in self.kinds if stages < 1.5 * self.batch]
        # A closer fit would only follow the chance of this one trace.
        self.good = np.log(np.clip(1 + 40 / np.sqrt(self.length), 1.06, 1.18))

    def best(self, most_phases: int) -> Rates:
        """The smallest fit that is good, or else the best."""
        poisson = tried(Rates(np.zeros((1, 1)), np.ones((1, 1)), np.zeros(1)), self.replay)
        best = min(
            [poisson, *self._race([self._fresh(1, 1, stages) for stages in self.kinds if stages], 8)], key=_score
        )
        order = 1
        seeds: list[Trial] = []
        while order < most_phases and best.worst > self.good:
            order = min(2 * order, most_phases)
            trials = self._race(self._starts(seeds, order), 12 if order == most_phases else 8)
            by_kind = {(t.process.stages, t.process.extra.any()): t for t in reversed(trials) if t.response}
            seeds = (trials[:2] if len(self.kinds) == 1 else sorted(by_kind.values(), key=_score))[:3]
            best = min(best, trials[0], key=_score)
        return self._polished(best.process)

    def _polished(self, process: Rates) -> Rates:
        """Works on the worst errors over every load, each round on the loads where they peak."""
        watched, is_rough = np.isin(_LOADS, self.replay.loads), tried(process, self.whole).worst > self.good
        if is_rough:
            process = self._race([process, *_pruned(process)], 14)[0].process
        whole = self._with_steady_server(process) if is_rough and not process.extra.any() else self.whole
        best = tried(process, whole)
        for _ in range(4 if is_rough else 1):
            errors = abs(tried(process, whole).errors).reshape(whole.values.shape).max(axis=(0, 2))
            watched[np.argsort(np.where(watched, 0, errors))[-2:]] = True
            replay = whole.at(watched)
            process = descend(tried(process, replay), replay, 16, self.largest_batch, power=12).process
            best = min(best, tried(process, whole), key=lambda trial: trial.worst)
        return best.process

    def _with_steady_server(self, process: Rates) -> Replay:
        """A fit can pass off the noise of exponential service as bursts, which a steadier server then exposes.

        The error at that server is measured once, and taken to move with the error at the exponential one.
        """
        loads, arrival = _LOADS[1::2], MAP(with_diagonal(process.moves, process.events.sum(axis=1)), process.events)
        times = [solve(Queue(arrival, Erlang(_STEADY, load)), tol=1e-4).sojourn_time for load in loads]
        fitted = np.array([[time.mean(), *time.ppf(LEVELS)] for time in times])
        errors = np.log(fitted / erlang_replay(self.gaps, loads, LEVELS, 500_000, _STEADY))
        excess = errors - np.log(Response(process, loads, LEVELS).values / self.whole.values[0, 1::2])
        shifts = np.column_stack([np.interp(_LOADS, loads, column) for column in excess.T])
        return Replay(_LOADS, self.whole.values * np.exp([0 * shifts, -shifts]))

    def _starts(self, seeds: list[Trial], order: int) -> list[Rates]:
        starts = [
            self._grown(seed.process, order, regular)
            for seed in seeds
            for regular in (0, 0.6 if seed.process.extra.any() else 0.15)
        ]
        if len(self.kinds) == 1:
            regimes = [(order, 0), (order, 0), (order, 0), (order // 2, 0), (1, 0)]
        else:
            regimes = [(min(order, 16) // max(stages, 1), stages) for stages in self.kinds] + [(1, self.kinds[-1])]
        return starts + [self._fresh(max(count, 1), order, stages) for count, stages in regimes]

    def _race(self, starts: list[Rates], steps: int) -> list[Trial]:
        """Successive halving: every start gets a few steps, and the better half more. Best first."""
        trials = [tried(start, self.replay) for start in starts]
        dropped: list[Trial] = []
        while True:
            trials = sorted((descend(trial, self.replay, steps, self.largest_batch) for trial in trials), key=_score)
            if len(trials) <= 1 or trials[0].worst < self.good:
                return trials + dropped
            trials, dropped = trials[: len(trials) // 2], trials[len(trials) // 2 :] + dropped
            steps = steps * 7 // 4

    def _fresh(self, regimes: int, order: int, stages: int) -> Rates:
        """A random cycle of bursts and lulls, on time scales up to the longest that the queue feels.

        The phases beyond one for each regime make its gaps regular.
        """
        longest = np.log(np.clip(10 * self.replay.values[0, -1, 0], 2, self.length))
        durations = np.exp(self.random.uniform(longest * self.random.uniform(0, 0.9), longest, regimes))
        durations = np.sort(durations) if self.random.random() < 0.5 else durations
        rates = np.sort(np.exp(self.random.normal(size=regimes) * self.random.uniform(0.2, 1.5)))[::-1]
        ahead = np.roll(np.eye(regimes), 1, axis=1)
        moves = (ahead + self.random.choice([0.01, 0.1]) * ahead.T) * (1 - np.eye(regimes)) / durations[:, None]
        extra = (max(self.batch / stages - 1, 0.2) if stages else 0) * rates ** self.random.uniform(0, 1)
        stages = max(stages, 1)
        return self._grown(Rates(moves, np.diag(rates / (stages * (1 + extra))), extra, stages), order, regular=1)

    def _grown(self, process: Rates, order: int, regular: float) -> Rates:
        """More phases, by splitting some in two in a row.

        With probability `regular` that makes a gap less random, and otherwise the length of a burst or a lull.
        """
        while (size := len(process.extra)) < order:
            is_full = (process.events.any(axis=0).sum() + 1) * process.stages > max(_MOST_RISING, order)
            of_gap = size == 1 or is_full or self.random.random() < regular
            stays = np.diag(process.events) * (not of_gap)
            leaving = (process.moves + process.events).sum(axis=1) - stays
            share = process.deviation()[0] * (1 if of_gap else (process.jobs - 1) ** 2 / leaving)
            share = (abs(share) / (share.max() or 1)) ** (3 if of_gap else 0.7) + 1e-12
            first = self.random.choice(size, p=share / share.sum())
            copies = np.insert(np.arange(size), first, first)
            moves, events = (part[np.ix_(copies, copies)] for part in (process.moves, process.events - np.diag(stays)))
            for part in (moves, events):
                part[:, first + 1], part[first] = 0, 0
                part[first + 1] *= 2
            moves[first, first + 1], moves[first + 1, first] = 2 * leaving[first], leaving[first] / 15 * (not of_gap)
            events += np.diag(stays[copies] * np.exp(0.05 * self.random.normal(size=size + 1)))
            process = Rates(moves, events, process.extra[copies], process.stages)
        return process


def _pruned(process: Rates) -> list[Rates]:
    """The process without its rare moves, if it holds together. Descent on logs never takes a rate to 0 by itself."""
    moves = process.moves * (process.moves >= 0.15 * process.moves.sum(axis=1, keepdims=True))
    links, first = moves + process.events > 0, np.arange(len(moves)) == 0
    return [process._replace(moves=moves)] if reachable(links, first).all() and reachable(links.T, first).all() else []


def _score(trial: Trial) -> float:
    return trial.loss() + _BATCH_HANDICAP * bool(trial.process.extra.any())


def _bends(curves: Matrix, count: int) -> Vector:
    """The rows that best describe these curves of load when joined by lines: a knee gets more than a slope."""
    kept = [0, 1, len(_LOADS) // 2, len(_LOADS) - 1]
    while len(kept) < count:
        lines = np.column_stack([np.interp(_LOADS, _LOADS[kept], curve[kept]) for curve in curves.T])
        distance = abs(_LOADS[:, None] - _LOADS[kept]).min(axis=1)
        kept = sorted([*kept, int((abs(lines - curves).max(axis=1) + 2 * distance).argmax())])
    return np.array(kept)
