"""One closed class between a delay and a queue: a queue with a finite source."""

from sojourn.hooks import Options
from sojourn.model import Network
from sojourn.numerics.distributions import Atoms, Count, Table, Time, Unavailable
from sojourn.numerics.shapes import DeferredTime
from sojourn.numerics.truncation import Cut, DeepeningCount
from sojourn.result.network import NetworkMetrics
from sojourn.result.solution import Readings, Solution, read
from sojourn_ldqbd.levelled import Levelled
from sojourn_ldqbd.plan import Pair, has_product_form
from sojourn_ldqbd.steady import Crowd


def analyze(model: Network, pair: Pair, options: Options) -> Solution:
    crowd = Crowd(pair.population, pair.thinking.job_rate(options.arith))
    if has_product_form(pair):
        from sojourn_ldqbd.birth_death import BirthDeath

        station: Levelled = BirthDeath(pair.queue, options, crowd)
    else:
        from sojourn_ldqbd.phased import Closed

        station = Closed(pair.queue, options, crowd)
    return Solution(_Metrics(model, pair, station), station.error, station.details())


class _Metrics(NetworkMetrics):
    def __init__(self, model: Network, pair: Pair, station: Levelled) -> None:
        super().__init__(model, station.arith, lambda name, _: self._delay() if name == pair.delay else self._queue())
        self.pair, self.solved = pair, station

    def _queue(self) -> Readings:
        station = self.solved
        readings = station.readings(None)
        if self.pair.thinking.order != 1 and not station.runs_alone:
            # Product form fixes what a job finds, but not when the next ones come.
            for name, is_known in (
                ("waiting_time", not station.waits or station.has_steady_pace),
                ("sojourn_time", station.queue.makes_wait and station.queue.speeds is None),
            ):
                if not is_known:
                    readings[name] = DeferredTime(read(readings, name).moment(1), _needs_exponential, self.arith)
        return readings

    def _delay(self) -> Readings:
        arith, thinking, throughput = self.arith, self.pair.thinking, self.solved.split(None).admitted
        return {
            "jobs": lambda: DeepeningCount(self._thinking, arith, self.solved.tol, self.pair.population),
            "queued": Table(arith.ones(1), arith),
            "waiting_time": lambda: Atoms.at(0, arith),
            "sojourn_time": lambda: thinking.variable(arith),
            "throughput": throughput,
            "utilization": throughput * thinking.moment(1, arith),
            "wait_probability": arith.zero,
        }

    def _thinking(self, missing: float) -> Cut:
        levels, above, below = self.solved.levels(missing)
        fewest = self.pair.population + 1 - levels.bottom - len(levels.vectors)
        return Cut(Table(levels.masses()[::-1], self.arith, fewest), below, above)

    def _at_queue(self, metric: str) -> object:
        return read(self.at(self.pair.station, self.model.closed_classes[0]), metric)

    def count(self, origins: object, metric: str) -> Count:
        count = (
            self._at_queue(metric)
            if metric == "queued"
            else Table(self.arith.ones(1), self.arith, self.pair.population)
        )
        assert isinstance(count, Count)
        return count

    def end_to_end(self, origin: str, metric: str) -> object:
        if metric != "sojourn_time":
            own = "waiting_time" if metric == "served_waiting_time" else metric
            return self.arith.zero if metric == "abandon_probability" else self._at_queue(own)
        mean = self.pair.population / self.solved.split(None).admitted
        if self.pair.thinking.order == 1 and not self.solved.runs_alone and self.solved.can_follow(None):
            return DeferredTime(
                mean, lambda: self.solved.cycle(self.model.classes[origin].entry == self.pair.delay), self.arith
            )
        return super().end_to_end(origin, metric)


def _needs_exponential() -> Time:
    raise Unavailable("gives only its mean, unless the time at the delay is exponential")
