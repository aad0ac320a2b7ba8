"""Chains from blocks and from queues, against closed forms, their flat generators and the queues' own answers."""

import math
import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import sojourn as sj
from batch_oracle import stationary
from random_models import batched, markovian, phase_type
from slot_models import discrete_law, discrete_process

MM1 = {"down": [[1]], "local": [[-1.5]], "up": [[0.5]]}


def test_a_random_walk_needs_no_boundary():
    result = sj.solve(sj.Chain(repeating=MM1))
    assert result.jobs.pmf([0, 1, 100]) == pytest.approx([0.5, 0.25, 0.5**101], rel=1e-12)
    assert (result.details["G"], result.details["R"], result.details["drift"]) == pytest.approx((1, 0.5, -0.5))
    steps = sj.Chain(repeating={"down": [[0.4]], "local": [[0.4]], "up": [[0.2]]}, time="discrete")
    assert abs(sj.solve(steps, arith="real:50").jobs.mean() - 1) < Decimal("1e-50")


def test_a_finite_chain_is_rational():
    result = sj.solve(sj.Chain(repeating=MM1, top=2), arith="exact")
    assert list(result.jobs.pmf([0, 1, 2, 3])) == [Fraction(4, 7), Fraction(2, 7), Fraction(1, 7), 0]


def test_growth_gives_the_poisson_law_far_into_its_tail():
    repeating = {"down": [[0]], "local": [[-50]], "up": [[50]]}
    chain = sj.Chain(repeating=repeating, growth={"down": [[1]], "local": [[-1]]})
    jobs = sj.solve(chain).jobs
    assert chain.drift == -math.inf
    assert (jobs.mean(), jobs.var()) == pytest.approx((50, 50), rel=sj.solve(chain).error)
    assert jobs.pmf(400) == pytest.approx(math.exp(400 * math.log(50) - 50 - math.lgamma(401)), rel=1e-10)
    assert jobs.sf(10**9) == 0


def random_level(rng, sizes, level, down, up):
    """Blocks to the levels around this one; `sizes` gives the phases of each."""
    row = {jump: rng.random((sizes(level), sizes(level + jump))) for jump in range(-min(down, level), up + 1)}
    row = {jump: block / (1 if jump <= 0 else 3 * up**2) for jump, block in row.items()}
    row[0] -= np.diag(sum(block.sum(axis=1) for block in row.values()))
    return {"down": [row[-k] for k in range(1, 1 - min(row))], "local": row[0], "up": [row[k + 1] for k in range(up)]}


@pytest.mark.parametrize(("down", "up"), [(1, 1), (1, 4), (3, 1), (2, 3), (1, 14), (14, 1)])
def test_own_boundaries_match_the_flat_generator(down, up):
    rng = np.random.default_rng(down + up)

    def sizes(level):
        return (1, 4)[level] if level < 2 else 3

    levels = [random_level(rng, sizes, level, down, up + 2 * (level == 0)) for level in range(2 + down)]
    chain = sj.Chain(levels=levels, repeating=random_level(rng, sizes, 99, down, up))
    result, flat = sj.solve(chain), stationary(chain.generator(300))
    found = np.concatenate([result.details["level"](level) for level in range(30)])
    assert found == pytest.approx(flat[: len(found)], rel=1e-8, abs=1e-15)
    assert sj.from_dict(sj.to_dict(chain)) == chain == pickle.loads(pickle.dumps(chain))


def test_to_zero_replaces_the_falls_that_end_there():
    repeating = {"down": [[[1, 0], [0, 1]], [[0, 1], [1, 0]]], "local": [[-3, 0], [0, -3]], "up": [[1, 0], [0, 1]]}
    levels = [{"down": [], "local": [[-1]], "up": [[0.5, 0.5]]}, {"to_zero": [[2], [2]]}, {"to_zero": [[1], [1]]}]
    root = math.sqrt(2) - 1  # of 2r + r² = 1
    assert sj.solve(sj.Chain(levels=levels, repeating=repeating)).jobs.sf(9) == pytest.approx(root**10, rel=1e-12)


def queues():
    rng = np.random.default_rng(0)
    arrival, law, patience = batched(rng, 2, 2, 0.5), phase_type(rng, 2), sj.Exponential(rate=0.3)
    slots = {"arrival": discrete_process(rng, 2, 0.2, 2), "time": "slotted"}
    return {
        "single": sj.Queue(markovian(rng, 2, 0.6), law),
        "batches": sj.Queue(arrival, batched(rng, 2, 3), idle_service="running"),
        "servers": sj.Queue(arrival, law, servers=3),
        "full": sj.Queue(arrival, law, servers=3, capacity=3),
        "room": sj.Queue(arrival, law, servers=2, capacity=9, speeds=[1, 1.5, 2, 2.2]),
        "sharing": sj.Queue(arrival, law, discipline="ps", capacity=5),
        "delay": sj.Queue(arrival, sj.Exponential(rate=0.2), discipline="delay"),
        "patience": sj.Queue(arrival, law, servers=2, patience=patience),
        "orbit": sj.Queue(arrival, law, servers=2, retrial={"rate": 0.7, "balk": 0.1}),
        "constant": sj.Queue(arrival, law, servers=2, retrial={"rate": 3, "policy": "constant"}),
        "slots": sj.Queue(service=discrete_process(rng, 2, 0.5, 3), **slots),
        "slot_servers": sj.Queue(service=discrete_law(rng, 2, 5), servers=2, **slots),
        "slot_room": sj.Queue(service=discrete_law(rng, 2, 5), servers=2, capacity=3, **slots),
    }


@pytest.mark.parametrize("name", queues())
def test_a_queue_and_its_chain_agree(name):
    queue = queues()[name]
    own, found = sj.solve(queue).jobs, sj.solve(sj.chain(queue)).jobs
    assert found.pmf(np.arange(12)) == pytest.approx(own.pmf(np.arange(12)), rel=1e-7)
    assert found.moment(2) == pytest.approx(own.moment(2), rel=1e-8)
    sums = sj.chain(queue).generator(20).sum(axis=1)
    assert sums == pytest.approx(np.full(len(sums), int(queue.time == "slotted")), abs=1e-13)


@pytest.mark.parametrize("rate", ["1/3", 1])
def test_an_unstable_queue_has_its_blocks(rate):
    chain = sj.chain(sj.Queue(sj.Poisson(rate), sj.Erlang(phases=2, mean=3)), arith="exact")
    assert chain.drift == pytest.approx(float(Fraction(rate)) - 1 / 3, abs=1e-15)
    assert chain.blocks(5)[-1] == pytest.approx(np.array([[0, 0], [2 / 3, 0]]))
    assert chain.generator(3).shape == (7, 7)
    with pytest.raises(sj.UnstableError):
        sj.solve(chain)


def test_a_queue_without_blocks_says_why():
    with pytest.raises(sj.NoMethodError, match="without phases"):
        sj.chain(sj.Queue(sj.Poisson(0.5), sj.Deterministic(1)))
    sharing = sj.Queue(sj.Poisson(0.5), sj.Erlang(phases=2, mean=1), discipline="ps")
    with pytest.raises(sj.NoMethodError, match="cut the chain with top"):
        sj.chain(sharing)
    assert sj.solve(sj.chain(sharing, top=40)).jobs.mean() == pytest.approx(1, rel=1e-9)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "needs levels"),
        ({"repeating": MM1 | {"up": [[0.6]]}}, "repeating: row 0 sums to 0.1"),
        ({"repeating": MM1 | {"down": [[-1]]}}, r"repeating.down\[0\]\[0\]: must not be negative"),
        ({"repeating": MM1 | {"up": [[0.25, 0.25]]}}, "repeating.up: must be 1 x 1"),
        ({"repeating": MM1, "levels": [{"local": [[-1, 1], [1, -1]]}]}, r"levels\[0\].down .*must be 2 x 2"),
        ({"repeating": {"down": [[0.4]], "local": [[0.4]], "up": [[0.2]]}}, "probabilities need"),
        ({"repeating": MM1 | {"dwon": [[1]]}}, "did you mean 'down'"),
        ({"levels": [{"up": [[1]]}]}, "local: is missing"),
        ({"levels": [{"local": [[0]]}], "top": 3}, "top: needs repeating"),
    ],
)
def test_bad_blocks_are_named(keys, message):
    with pytest.raises(sj.ModelError, match=message):
        sj.Chain(**keys)


def test_closed_classes():
    with pytest.raises(sj.ModelError, match="2 closed classes"):
        sj.solve(sj.Chain(repeating={key: np.eye(2) * block[0][0] for key, block in MM1.items()}))
    absorbed = sj.Chain(levels=[{"local": [[-1]], "up": [[1]]}, {"local": [[0]]}])
    assert sj.solve(absorbed).jobs.pmf(1) == 1


def test_a_huge_chain_is_refused_with_its_size():
    with pytest.raises(sj.NoMethodError, match="1,000,000,001 levels"):
        sj.solve(sj.Chain(repeating=MM1, top=10**9))
