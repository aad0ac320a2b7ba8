"""The jobs in a whole network with closed chains, from its normalising constant as a power series in a marker."""

from collections.abc import Mapping

import numpy as np

from sojourn.model.routing import Stop
from sojourn.numerics.arith import Matrix, Number, Vector
from sojourn.numerics.product_form import geometric_sums, weights_of
from sojourn_mva.form import ProductForm

MAX_CELLS = 2e8


def series_length(form: ProductForm, shares: Mapping[Stop, Number]) -> int | None:
    """The terms beyond which the marked jobs have a tail below the square of the rounding; None if too many."""
    arith, grid = form.arith, form.closed.grid
    stations = [form.shared[name] for name in {stop[0] for stop in shares}]
    length = grid.total + 1.0 if any(stop in form.chain_of for stop in shares) else 1.0
    if any(stop in form.open_rates for stop in shares):
        if arith.rational:
            return None
        # The open jobs behind the heads are at most this many geometric counts of the heaviest ratio: Chernoff's bound.
        ratio, runs = max(float(station.ratio) for station in stations), grid.total + len(stations)
        growth = ratio**-0.5
        length += (runs * np.log1p(ratio * growth) - 2 * np.log(arith.eps)) / np.log(growth)
        length += sum(station.places for station in stations)
    steps = sum(form.shared[name].places + 10 for name in form.rows if name in form.shared)
    return int(length) if length * grid.size * steps <= MAX_CELLS / (1 if arith.native else 100) else None


def marked_jobs(form: ProductForm, shares: Mapping[Stop, Number], metric: str, length: int) -> Vector:
    """The distribution of the jobs present or queued of these shares of stops, all at queues that closed jobs visit."""
    closed = form.closed
    series = form.arith.zeros((closed.grid.size, length))
    series[:, 0] = closed.at_delays(closed.delays)
    for name in (name for name in form.rows if name in form.shared):
        series = _with_station(form, name, shares, form.model.queues[name].servers * (metric == "queued"), series)
    return series[-1] / series[-1].sum()


def _with_station(form: ProductForm, name: str, shares: Mapping[Stop, Number], unmarked: int, series: Matrix) -> Matrix:
    """Adds a station place by place, from the back of its queue. Its first `unmarked` places count no job."""
    arith, grid, station = form.arith, form.closed.grid, form.shared[name]
    work = np.append(form.closed.demands[form.rows[name]], station.load)  # by chain, and the open work last
    marked, whole = arith.zeros(len(work)), arith.zeros(len(work))
    for stop in ((name, job_class) for job_class in form.model.routing.visitors[name]):
        marked[form.chain_of.get(stop, -1)] += shares.get(stop, 0) * form.work(stop)
        whole[form.chain_of.get(stop, -1)] += form.work(stop)
    counted = work * marked / np.where(whole > 0, whole, arith.one)
    plain, weights = work - counted, weights_of(work.sum(), station.speeds, station.places, arith)

    def one_more(sources: Matrix, plain: Vector, counted: Vector) -> Matrix:
        total = np.tensordot(plain, sources, 1)
        total[:, 1:] += np.tensordot(counted, sources, 1)[:, :-1]
        return total

    found, spare = grid.padded(weights[-1] * series), station.speeds[-1] - plain[-1]
    for points, below in [(slice(0, 1), grid.below[:, :1]), *grid.levels]:
        fed = station.speeds[-1] * found[points] + one_more(found[below], plain[:-1], counted[:-1])
        found[points] = geometric_sums(fed / spare, counted[-1] / spare)
    everywhere = grid.left[:, ::-1]
    for place in reversed(range(station.places)):
        kinds = (work, 0 * work) if place < unmarked else (plain, counted)
        found = grid.padded(weights[place] * series + one_more(found[everywhere], *kinds) / work.sum())
    return found[:-1]
