"""The factor on each stop's delay that makes up, on average, for what a linear response and a small process miss.

It is a small function of the traits of a desk and of those upstream, fitted to simulations of random networks by
`benchmarks/fit_network_correction.py`.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn_decomposition.traits import Traits

WEIGHTS = Path(__file__).with_name("correction.npz")
HOPS = 3
_LIMIT = 4  # on the logarithm of the factor


def _ramp(x: Any) -> Any:
    return (x + (x * x + 1) ** 0.5) / 2


def log_factors(weights: Mapping[str, Any], traits: Traits) -> Any:
    """By serving stop, for standardised traits. It uses only operators, so that the fit can differentiate it."""
    state = _ramp(traits.desks @ weights["desk"] + weights["desk_bias"])
    edges = traits.edges @ weights["edge"] + weights["edge_bias"]
    for _ in range(HOPS):
        sent = _ramp((state @ weights["sender"])[traits.neighbours] + (state @ weights["receiver"])[:, None] + edges)
        heard = (sent * traits.shares[:, :, None]).sum(axis=1)
        state = state + _ramp(state @ weights["own"] + heard @ weights["heard"] + weights["hop_bias"]) @ weights["hop"]
    whole = _ramp(state @ weights["last"] + weights["last_bias"]) @ weights["out"]
    by_class = (
        _ramp((state @ weights["context"])[traits.desk_of] + traits.stops @ weights["stop"]) @ weights["class_out"]
    )
    logs = whole[traits.desk_of] + traits.others * by_class
    return traits.gates[traits.desk_of] * logs / (1 + (logs / _LIMIT) ** 2) ** 0.5


def standardised(weights: Mapping[str, Matrix], traits: Traits) -> Traits:
    """Traits beyond the range that the fit has seen count as its ends."""
    scaled = {}
    for name in ("desks", "edges", "stops"):
        low, high, centre, spread = weights[f"{name}_range"]
        scaled[name] = (np.minimum(np.maximum(getattr(traits, name), low), high) - centre) / spread
    return traits._replace(**scaled)


@cache
def _weights() -> dict[str, Matrix]:
    with np.load(WEIGHTS) as file:
        return {name: file[name].astype(float) for name in file.files}


def factors(traits: Traits) -> Vector:
    return np.exp(log_factors(_weights(), standardised(_weights(), traits)))
