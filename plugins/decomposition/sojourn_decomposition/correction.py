"""The factor on each stop's delay that makes up, on average, for what a linear response and a small process miss.

It is a small function of the traits of a desk and of those upstream, fitted to simulations of random networks by
`benchmarks/fit_network_correction.py`.
"""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sojourn.numerics.arith import Matrix, Vector
from sojourn_decomposition.traits import Traits

WEIGHTS = Path(__file__).with_name("correction.npz")
HOPS = 3
_LIMIT = 4.0  # on the logarithm of the factor


def ramp(x: Any) -> Any:
    bent = np.square(x)
    bent += 1.0
    np.sqrt(bent, out=bent)
    bent += x
    bent *= 0.5
    return bent


def outputs(weights: Mapping[str, Any], traits: Traits, ramp: Callable[[Any], Any] = ramp) -> tuple[Any, Any]:
    """By stop the logarithm of the factor, and by desk the trust in the closed formula, for standardised traits.

    It uses only operators and `ramp`, so that the fit can differentiate it.
    """
    state = ramp(traits.desks @ weights["desk"] + weights["desk_bias"])
    edges = traits.edges @ weights["edge"] + weights["edge_bias"]
    for _ in range(HOPS):
        sent = ramp((state @ weights["sender"])[traits.neighbours] + (state @ weights["receiver"])[:, None] + edges)
        heard = (traits.shares[:, None] @ sent)[:, 0]
        state = state + ramp(state @ weights["own"] + heard @ weights["heard"] + weights["hop_bias"]) @ weights["hop"]
    last = ramp(state @ weights["last"] + weights["last_bias"])
    logs, trust = (last @ weights["out"])[traits.desk_of], last @ weights["trust"]
    if len(traits.desk_of) > len(traits.desks):  # else no class has `others`
        by_class = ramp((state @ weights["context"])[traits.desk_of] + traits.stops @ weights["stop"])
        logs = logs + traits.others * (by_class @ weights["class_out"])
    bounded = logs / (logs * logs / _LIMIT**2 + 1.0) ** 0.5, (trust / (trust * trust + 1.0) ** 0.5 + 1.0) * 0.5
    return traits.gates[traits.desk_of] * bounded[0], traits.gates * bounded[1]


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


def corrections(traits: Traits) -> tuple[Vector, Vector]:
    logs, trust = outputs(_weights(), standardised(_weights(), traits))
    return np.exp(logs), trust
