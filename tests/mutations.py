"""Damages plain data, for fuzzing the readers."""

import copy

from hypothesis import strategies as st

JUNK = [
    None, True, 0, -1, 1, 2, 0.5, 1e-320, 1e-99, 1e99, 1e308, 10**400, float("nan"), float("inf"), "", "x",
    "1/0", "1e999", "kind", "slotted", [], [[]], [1], [[1]], [[0, 0], [0, 0]], [[1, 2], [3]], [[[[1]]]], [None], {},
    {"kind": "poisson"},
    {"kind": []}, {"a": 1}, {1: 2}, {"kind": "geometric", "p": 0.5}, {"kind": "pareto", "shape": 0.5, "scale": 1},
    {"kind": "weibull", "shape": 1e-9, "scale": 1}, {"kind": "fork", "join": "join"}, {"rate": 1, "threshold": []},
]  # fmt: skip
KEYS = [
    "servers",
    "capacity",
    "patience",
    "retrial",
    "speeds",
    "time",
    "discipline",
    "priorities",
    "becomes",
    "version",
]


def _places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from _places(child)


@st.composite
def mutated(draw, documents):
    random = draw(st.randoms(use_true_random=True))
    document = copy.deepcopy(random.choice(documents))
    for _ in range(random.randint(1, 2)):
        places = list(_places(document))
        node, key = random.choice(places)
        other, other_key = random.choice(places)
        new = copy.deepcopy(random.choice([random.choice(JUNK), random.choice(JUNK), other[other_key]]))
        action = random.random()
        if action < 0.15 and len(places) > 3 and node is not document:
            del node[key]
        elif action < 0.35 and isinstance(node, dict):
            node[random.choice(KEYS)] = new
        else:
            node[key] = new
    return document
