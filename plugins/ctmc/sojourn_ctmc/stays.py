"""Waiting and sojourn times, from the chain that follows one job."""

import math
from collections.abc import Mapping

import numpy as np

from sojourn.numerics.absorption import AbsorptionTime
from sojourn.numerics.arith import Number, Vector
from sojourn.numerics.distributions import Atoms, Time
from sojourn.numerics.lazy import lazy
from sojourn.numerics.shapes import DeferredTime, time_like
from sojourn.numerics.sparse_chain import SparseChain
from sojourn_ctmc import sizing
from sojourn_ctmc.census import Census, Place
from sojourn_ctmc.explore import Graph, TooLarge, changes, explore
from sojourn_ctmc.layout import Group
from sojourn_ctmc.parts import FIELD
from sojourn_ctmc.stationary import Solver, among, inflow, solver_for
from sojourn_ctmc.tagging import FATES, Follower, Tagger

_SMALL = 2000
_FITTED = "the total wait is fitted to its first three moments"


class Absorption(AbsorptionTime):
    """These chains are not banded, so their moments come from the general solver."""

    @lazy
    def _solver(self) -> Solver:
        return solver_for(self.chain, self.tol)

    def accumulated(self, rewards: Vector) -> Vector:
        return self._solver.solve(rewards, left=False)

    def check_pace(self, seconds: float) -> None:
        """Raises `TooLarge` if uniformization out to a far quantile would take longer, and the chain is not small."""
        steps = float(self.chain.outflow().max() * (10 * self.scale() + self.moment(2) / self.moment(1)))
        if self.order > _SMALL and steps * 2e-9 * (len(self.chain.rates) + 3 * self.order) > seconds:
            raise TooLarge(f"following one job would take {steps:.1g} steps on {self.order:,} states")


class Stays:
    """The stays of the jobs of one place."""

    def __init__(self, census: Census, probabilities: Vector, limits: Mapping[Group, int], place: Place, tol: float):
        self._census, self._probabilities, self._limits, self._place = census, probabilities, limits, place
        self.parts, self.arith, self._tol = census.parts, census.arith, tol
        self._follower = Follower(self.parts, limits, place)

    @lazy
    def _entries(self) -> tuple[dict[int, Number], Number]:
        """The probabilities that a job begins its stay in each state, and that a router sends it out at once."""
        tagger, top = Tagger(self.parts, self._limits, self._place), self.parts.top
        changes_of, found, at_once = changes(tagger.movers(), top), dict[int, Number](), self.arith.zero
        lost, served = tagger.notes["lost"], tagger.notes["served"]
        for state, probability in zip(self._census.graph.states, self._probabilities.tolist(), strict=True):
            for change, rate in changes_of(state) if probability else ():
                if (target := state + change) & tagger.tagged and not target & lost:
                    if target & served:
                        at_once += probability * rate
                        continue
                    target = self._follower.prune(target & (1 << top) - 1)
                    found[target] = found.get(target, 0) + probability * rate
        total = np.array(list(found.values()), dtype=self.arith.dtype).sum() + at_once
        return {state: rate / total for state, rate in found.items()}, at_once / total

    @property
    def _starts(self) -> dict[int, Number]:
        return self._entries[0]

    @lazy
    def _initial(self) -> Vector:
        return np.array(list(self._starts.values()), dtype=self.arith.dtype)

    def _is_waiting(self, states: list[int]) -> Vector:
        found = np.zeros(len(states), bool)
        for name in self._census.kinds(self._place):
            station, shift = self.parts.stations[name], self.parts.shift[name]
            numbers, which = np.unique([state >> shift & FIELD for state in states], return_inverse=True)
            waiting = {tag for tag in station.tags if not station.jobs[tag][2]}
            queues = ("".join(station.states[n].lines) + station.states[n].orbit for n in numbers.tolist())
            found |= np.array([any(tag in queue for tag in waiting) for queue in queues])[which]
        return found

    @lazy
    def _graph(self) -> Graph:
        most, top = sizing.most_tagged(self.arith.native), self.parts.top
        if not self._follower.prunes and (bound := self._census.most_taggable(self._place)) > most:
            raise TooLarge(f"following one job would take a chain of up to {bound:,} states, and the limit is {most:,}")
        fates = sum(self._follower.notes.values()) >> top
        return explore(self._starts, self._follower.movers(), top, self.arith, most, lambda notes: bool(notes & fates))

    @lazy
    def _exits(self) -> dict[str, Vector]:
        noted, found = self._graph.noted, {fate: self.arith.zeros(len(self._graph.states)) for fate in FATES}
        for fate, exits in found.items():
            is_so = noted.counts(self.parts.notes["fate", fate]) > 0
            np.add.at(exits, noted.sources[is_so], noted.rates[is_so])
        return found

    @lazy
    def _chain(self) -> SparseChain:
        graph, initial = self._graph, self.arith.zeros(len(self._graph.states))
        initial[: len(self._initial)] = self._initial
        exits = sum(self._exits.values(), self.arith.zeros(len(initial)))
        return SparseChain(initial, self._entries[1], graph.sources, graph.targets, graph.rates, exits, self.arith)

    @lazy
    def _waiting(self) -> Vector:
        return self._is_waiting(self._graph.states)

    def _given(self, *fates: str) -> tuple[SparseChain, Vector]:
        """The chain of the jobs that meet one of these fates, and in which of its states they wait."""
        chain, wanted = self._chain, sum((self._exits[fate] for fate in fates[1:]), self._exits[fates[0]])
        if not any(self._exits[fate].any() for fate in FATES if fate not in fates):
            return chain, self._waiting
        chance = solver_for(chain, self._tol).solve(wanted, left=False)
        possible = chance > 0
        return among(chain, possible).given(wanted[possible], chance[possible]), self._waiting[possible]

    def wait_probability(self) -> Number:
        if self._place[0] is not None:
            return self._initial[self._is_waiting(list(self._starts))].sum() + self.arith.zero
        return self._ever_waits(*self._given("served", "abandons"))

    def _ever_waits(self, chain: SparseChain, waiting: Vector) -> Number:
        times = self.arith.zeros(len(waiting))
        if (prompt := among(chain, ~waiting)).initial.any():
            times[~waiting] = solver_for(prompt, self._tol).solve(prompt.initial, left=True)
        return (chain.initial + inflow(chain, times))[waiting].sum() + self.arith.zero

    def time(self, metric: str) -> Time:
        chain, waiting = self._given("served", *["abandons"] * (metric != "served_waiting_time"))
        if metric == "sojourn_time":
            return Absorption(chain, self._tol)
        if not waiting.any():
            return Atoms.at(0, self.arith)
        if self._place[0] is None:
            return self._total_wait(chain, waiting)
        return Absorption(
            among(chain, waiting)._replace(at_zero=chain.initial[~waiting].sum() + self.arith.zero), self._tol
        )

    def _total_wait(self, chain: SparseChain, waiting: Vector) -> Time:
        """The waits at several stations are a reward that accrues in some states, and not a time to absorption."""
        solver, column, moments = solver_for(chain, self._tol), self.arith.ones(len(waiting)), []
        for order in (1, 2, 3):
            column = solver.solve(np.where(waiting, column, self.arith.zero), left=False)
            moments.append(math.factorial(order) * (chain.initial @ column))

        def shape() -> Time:
            return time_like(moments, self.arith, at_zero=1 - self._ever_waits(chain, waiting))

        return DeferredTime(moments[0], shape, self.arith, _FITTED)
