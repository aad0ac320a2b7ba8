"""Means at stations of one speed against the recursion of mean value analysis (Reiser and Lavenberg 1980)."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import sojourn as sj


def tours(demands, thinking, populations):
    names, tour = "abc"[: len(populations)], ["think", *(f"q{row}" for row in range(len(demands)))]
    stations = {
        station: {
            "service": {name: sj.Exponential(mean=mean) for name, mean in zip(names, row, strict=True)},
            "discipline": "delay" if station == "think" else "ps",
        }
        for station, row in zip(tour, [thinking, *demands], strict=True)
    }
    classes = {name: {"entry": "think", "population": jobs} for name, jobs in zip(names, populations, strict=True)}
    return sj.Network(classes, stations, [sj.Route(c, tour[k - 1], tour[k]) for c in names for k in range(len(tour))])


def recursion(demands, thinking, populations):
    totals = {}
    for point in product(*(range(size + 1) for size in populations)):
        jobs = 0 * demands
        for chain in np.flatnonzero(point):
            stays = demands[:, chain] * (1 + totals[(*point[:chain], point[chain] - 1, *point[chain + 1 :])])
            jobs[:, chain] = stays * point[chain] / (thinking[chain] + stays.sum())
        totals[point] = jobs.sum(axis=1)
    return jobs


def means(result, shape):
    return np.array([[result.of(f"q{row}", c).jobs.mean() for c in "abc"[: shape[1]]] for row in range(shape[0])])


@pytest.mark.parametrize(
    ("queues", "populations"), [(3, [1]), (3, [1, 1]), (40, [3, 1, 2]), (40, [45, 30]), (1500, [2000])]
)
def test_many_stations_with_unlike_demands(queues, populations):
    rng = np.random.default_rng(queues)
    demands, thinking = 10 ** rng.uniform(-9 if queues < 100 else -0.1, 0, (queues, len(populations))), [2, 3, 5]
    result = sj.solve(tours(demands, thinking[: len(populations)], populations), method="mva")
    expected = recursion(demands, thinking, populations)
    assert means(result, demands.shape) == pytest.approx(expected, rel=max(result.error, 1e-13), abs=0)


def test_fractions_are_exact():
    demands = np.array([[Fraction(1, 3), Fraction(2)], [Fraction(5, 7), Fraction(1, 2)], [Fraction(1), Fraction(3)]])
    result = sj.solve(tours(demands, [2, 3], [3, 2]), method="mva", arith="exact")
    assert (means(result, demands.shape) == recursion(demands, [2, 3], [3, 2])).all()
