"""The contour integral for G, against cyclic reduction and laws that hold for any queue."""

import numpy as np
import pytest

import sojourn as sj
from random_models import markovian, phase_type
from sojourn.model.blocks import RoomBlocks
from sojourn.numerics import contour, qbd
from sojourn.numerics.arith import DOUBLE
from sojourn.numerics.batch_queue import walk_blocks
from sojourn.numerics.block_inverse import block_edges, block_inverses
from sojourn.numerics.sides import Side, Sides


def crowded(queue):
    blocks, level = RoomBlocks(queue, DOUBLE), queue.servers + 1
    rates = blocks.rates(level)
    return (rates[-1], rates[0], rates[1]), blocks.sides(level)


def in_slots(process, share):
    stream = process.stream()
    return sj.DMAP(np.eye(stream.order) + stream.d0 * share, stream.d1 * share)


def check_against_reduction(blocks, sides):
    found, reduced = contour.descent(blocks, sides, 1e-8), qbd.first_descent(*blocks, DOUBLE)
    assert found.g == pytest.approx(reduced.g, abs=1e-11)
    assert found.r == pytest.approx(reduced.r, abs=1e-11)
    first = np.ones(len(found.r))
    totals = [np.linalg.inv(np.eye(len(first)) - descent.r) for descent in (found, reduced)]
    ours, theirs = ((first @ total @ total).sum() for total in totals)
    assert ours == pytest.approx(theirs, rel=qbd.tail_error(first, totals[0], found.error))


@pytest.mark.parametrize("load", [0.1, 0.9, 0.9999])
@pytest.mark.parametrize("kind", ["dense", "erlang", "hyperexponential"])
def test_several_servers(kind, load):
    rng = np.random.default_rng(0)
    law = {
        "dense": phase_type(rng, 3),
        "erlang": sj.Erlang(3, 1),
        "hyperexponential": sj.Hyperexponential([0.5, 0.4, 0.1], [2.5, 1, 0.25]),
    }[kind]
    check_against_reduction(*crowded(sj.Queue(markovian(rng, 4, 10 * load), law, servers=10)))


@pytest.mark.parametrize("orders", [(12, 20), (20, 12)])
@pytest.mark.parametrize("is_slotted", [False, True])
def test_two_processes(orders, is_slotted):
    rng = np.random.default_rng(1)
    processes = markovian(rng, orders[0], 0.8), markovian(rng, orders[1], 1)
    if is_slotted:
        share = 0.9 / max(-process.stream().d0.min() for process in processes)
        processes = [in_slots(process, share) for process in processes]
    arrivals, service = (process.stream() for process in processes)
    downs, local, ups = walk_blocks(arrivals, service, is_slotted=is_slotted)
    server = Side(service.d0, service.d1)
    check_against_reduction(
        (downs[0], local, ups[0]), Sides(Side(arrivals.d0, arrivals.d1), server, server, 1, is_slotted)
    )


def test_it_declines_what_it_cannot_vouch_for():
    rng = np.random.default_rng(2)
    law = phase_type(rng, 3)
    blocks, sides = crowded(sj.Queue(markovian(rng, 4, 9), law, servers=10))
    assert contour.descent(blocks, sides, 1e-13) is None
    slow = sj.MMPP(1e-11 * (1 - 4 * np.eye(4)), [2, 4, 6, 8])
    assert contour.descent(*crowded(sj.Queue(slow, law, servers=10)), 1e-8) is None


def test_a_rare_long_burst_keeps_its_tail():
    generator = np.array([[0, 1, 0, 1e-13], [1, 0, 1, 0], [0, 1, 0, 0], [0.02, 0, 0, 0]])
    arrival = sj.MMPP(generator - np.diag(generator.sum(axis=1)), [1, 2, 3, 20])
    queue = sj.Queue(arrival, phase_type(np.random.default_rng(3), 3), servers=10)
    default, reduced = sj.solve(queue), sj.solve(queue, tol=1e-10)
    assert reduced.details["iterations"] < 16  # passes, not nodes
    assert default.jobs.sf([5, 100, 2000]) == pytest.approx(reduced.jobs.sf([5, 100, 2000]), rel=1e-8, abs=0)


@pytest.mark.parametrize("speeds", [None, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12.5]])
def test_the_work_done_is_the_work_offered(speeds):
    rng = np.random.default_rng(4)
    queue = sj.Queue(markovian(rng, 4, 9.5), phase_type(rng, 3), servers=10, speeds=speeds)
    jobs = sj.solve(queue).jobs
    done = sum(queue.speed(n) * jobs.pmf(n) for n in range(13)) + queue.speed(13) * jobs.sf(12)
    assert done == pytest.approx(9.5, rel=1e-11)


@pytest.mark.parametrize("band", [0, 3, 11, 40])
def test_block_inverses(band):
    rng = np.random.default_rng(band)
    near = abs(np.subtract.outer(np.arange(41), np.arange(41))) <= band
    matrices, shifts = rng.random((2, 41, 41)) * near * 1j, 50 + rng.random((2, 3)) * (1 + 1j)
    expected = np.linalg.inv(matrices[:, None] + shifts[..., None, None] * np.eye(41))
    assert block_inverses(matrices, shifts, block_edges(near)) == pytest.approx(expected, abs=1e-16)
