"""Owns the kernel's memory, and runs it in chunks short enough for Ctrl-C and a progress bar."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sojourn.errors import AccuracyError
from sojourn.numerics.arith import Matrix, Vector
from sojourn_simulate import MAX_PRESENT
from sojourn_simulate.kernel import records
from sojourn_simulate.kernel.loop import advance
from sojourn_simulate.kernel.records import BIN, DWELL, JOB, PAUSED, RATIONAL, SUMS, UNLIMITED
from sojourn_simulate.layout import Layout, Row
from sojourn_simulate.levels import chain_walk

_CHUNK = 2_000_000  # steps between returns to Python: a few hundredths of a second
_HISTOGRAM_BYTES = 2e8
_TAPE_ENTRIES = 4_000_000  # over all tapes


class Overcrowded(AccuracyError):
    """More jobs are present than the simulation has room for."""


class Machine:
    """One simulation. `world` is the kernel's record; `tick` is called between chunks."""

    def __init__(self, layout: Layout, seed: int, burst: int, **fields: Any) -> None:
        """`burst` is the most jobs that one step can create. `fields` go into the world's record."""
        self.layout, self._burst = layout, burst
        self.tick: Callable[[], None] = lambda: None
        self._rng = np.random.default_rng(seed)
        self._held: dict[Any, Vector] = {}
        self._world = np.zeros(1, records.WORLD)
        self.world = self._world[0]
        self.stations = self._table("stations", records.STATION, layout.stations)
        self._table("stops", records.STOP, layout.stops)
        self._table("origins", records.ORIGIN, layout.origins)
        self.sources = self._table("sources", records.SOURCE, self._source_rows())
        self.tallies = self._table("tallies", records.TALLY, layout.tallies)
        self.jobs = self._table("jobs", JOB, layout.fixtures)
        self._sums = self._table("sums", SUMS, [{}] * len(layout.tallies)).view(float).reshape(len(layout.tallies), -1)
        self.dwell = [np.zeros(0, DWELL)] * len(layout.tallies)
        self._has_sampler = np.array([supply.sampler is not None for supply in layout.supplies])
        self._margins = np.ones(len(layout.tallies), int)
        self._margins[[index for place, index in layout.tally_of.items() if place[0] is None or layout.chain]] = burst
        self.tallies["limit"] = -1
        self.set(**self._counts(), **self._scales(), **fields)
        self._attend()
        self.forget()

    def set(self, **fields: Any) -> None:
        self._fill(self.world, "world", fields)

    def _fill(self, record: Any, owner: Any, fields: Row) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._held[owner, name] = value  # the kernel has only its address
                value = value.ctypes.data
            record[name] = value

    def _table(self, name: str, dtype: np.dtype[Any], rows: Sequence[Row]) -> Vector:
        table = np.zeros(len(rows), dtype)
        for index, row in enumerate(rows):
            if row:
                self._fill(table[index], (name, index), row)
        self.set(**{name: table})
        return table

    def _source_rows(self) -> list[Row]:
        rows = [{"size": 1, **supply.fields} for supply in self.layout.supplies]
        return [row | {"tape": row["tape"].copy()} if row.get("kind") == RATIONAL else row for row in rows]

    def _counts(self) -> Row:
        layout = self.layout
        return {
            "station_count": len(layout.stations),
            "stop_count": len(layout.stops),
            "origin_count": len(layout.origins),
            "source_count": len(layout.supplies),
            "tally_count": len(layout.tallies),
            "feed_count": len(layout.plan.feeds),
            "fixtures": len(layout.fixtures),
            "used": len(layout.fixtures),
            "queues_whole_jobs": layout.plan.hides_stations,
            "watched": layout.whole,
            "passages": layout.passages,
            "random": self._rng.integers(2**63),
            "log_limit": UNLIMITED,
        }

    def _scales(self) -> Row:
        """The clock resolves 2^-25 of the shortest time scale, and the histograms reach 2^34 of the longest."""
        layout = self.layout
        speeds = [float(s) for f in layout.facilities.values() if f.speeds is not None for s in f.speeds] + [1.0]
        rates = [row[key] for row in layout.stations for key in ("retry_rate", "abandon_rate") if row.get(key)]
        shortest = min([supply.shortest / max(speeds) for supply in layout.supplies] + [1 / rate for rate in rates])
        longest = max([supply.longest / min(speeds) for supply in layout.supplies] + [1 / rate for rate in rates])
        unit = 2.0 ** math.floor(math.log2(shortest))
        octaves = 60 + math.ceil(math.log2(longest / unit))
        is_leaf = np.ones(len(layout.tallies), bool)
        is_leaf[self.tallies["whole"]] = False
        self.tallies["histograms"] = 3 * (is_leaf.cumsum() - 1)
        self._histogram_count = 3 * int(is_leaf.sum())
        bits = int(np.clip(math.log2(_HISTOGRAM_BYTES / (self._histogram_count * octaves * BIN.itemsize)), 2, 7))
        return {"slack": unit / 2**25, "horizon": unit * 2**24, "bin_shift": 52 - bits, "bin_count": octaves << bits}

    def forget(self) -> None:
        """Drops the histograms filled so far."""
        self.bins = np.zeros((self._histogram_count, self.world["bin_count"]), BIN)
        self.set(bins=self.bins)
        for dwell in self.dwell:
            dwell[:] = 0
        self.sources["draws"] = 0

    def run(self, visits: int) -> bool:
        """Runs until this many jobs in all have come to stations. False if nothing more can happen."""
        world = self.world
        world["visit_limit"] = visits
        while True:
            world["work_limit"] = world["work"] + _CHUNK
            outcome = advance(self._world)
            if world["attention"]:
                self._attend()
            self.tick()
            if outcome != PAUSED:
                return outcome == records.REACHED

    def take_sums(self) -> Matrix:
        """The sums since the last call, by tally and field of `SUMS`."""
        sums = self._sums.copy()
        self._sums.fill(0)
        return sums

    def _attend(self) -> None:
        self.world["attention"] = 0
        sources, tallies = self.sources, self.tallies
        for index in np.flatnonzero(self._has_sampler & (sources["cursor"] == sources["end"])).tolist():
            longest = max(64, min(2**15, _TAPE_ENTRIES // len(sources)))
            length = min(max(4 * int(sources["end"][index]), 1024), longest)
            sampler: Any = self.layout.supplies[index].sampler
            tape = np.ascontiguousarray(sampler(self._rng, length), float)
            self._fill(sources[index], ("sources", index), {"tape": tape, "cursor": 0, "end": length})
        highest = np.maximum(tallies["jobs"], tallies["queued"])
        for index in np.flatnonzero(highest > tallies["limit"]).tolist():
            limit = 2 * int(highest[index]) + 128
            self.dwell[index] = _enlarged(self.dwell[index], limit + self._margins[index] + 1)
            self._fill(tallies[index], ("tallies", index), {"dwell": self.dwell[index], "limit": limit})
            if (chain := self.layout.chain) and index == self.layout.whole:
                walk = chain_walk(chain, self.layout.initial_jobs, limit + self._burst).fields
                self._fill(sources[-1], ("sources", len(sources) - 1), {key: walk[key] for key in ("rows", "moves")})
        if self.world["used"] > self.world["spare_limit"]:
            self._enlarge_pool()

    def _enlarge_pool(self) -> None:
        fixtures, used = int(self.world["fixtures"]), int(self.world["used"])
        if used - fixtures > MAX_PRESENT:
            raise Overcrowded(f"over {MAX_PRESENT:,} jobs are present at once, which is the limit of a simulation")
        limit = min(2 * used + 256, fixtures + MAX_PRESENT)
        self.jobs = _enlarged(self.jobs, limit + self._burst)
        self.set(jobs=self.jobs, spare_limit=limit)


def _enlarged(table: Vector, length: int) -> Vector:
    larger = np.zeros(length, table.dtype)
    larger.view(np.uint8)[: table.nbytes] = table.view(np.uint8)
    return larger
