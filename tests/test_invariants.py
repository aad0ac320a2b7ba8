"""The conformance kit on every built-in method, and the error bounds on hard models."""

import pytest

import sojourn as sj
from hard_models import FAMILIES, hard_model, reported_and_true_error
from sojourn.testing import cases, standard_models

MODELS = standard_models()
PAIRS = [
    (verdict.method, name) for name, model in MODELS.items() for verdict in sj.methods(model) if verdict.applicable
]


@pytest.mark.parametrize(("method", "name"), PAIRS)
def test_invariants(method, name):
    keywords = {"tol": 0.03} if method == "simulate" else {}
    found = cases(method, {name: MODELS[name]}, **keywords)
    assert found
    for case in found:
        case.run()


def test_every_method_and_every_model_is_covered():
    steady = {verdict.method for verdict in sj.methods(MODELS["mmpp"])} - {"transient", "passage"}
    assert {method for method, _ in PAIRS} == steady
    assert {name for method, name in PAIRS if method != "simulate"} == set(MODELS)


def test_kit_catches_a_wrong_plugin():
    class OffByOne:
        @sj.hookimpl
        def applicable(self):
            return sj.Verdict.accept("wrong", exact=True, cost=9)

        @sj.hookimpl
        def solve(self, model):
            time = sj.Exponential(0.5).variable()
            return sj.Solution({"jobs": sj.Geometric(0.5).variable(), "sojourn_time": time, "throughput": 0.5}, 0)

    sj.register(OffByOne)
    try:
        by_check = {case.check: case for case in cases("wrong", {"mm1": sj.Queue(sj.Poisson(0.5), sj.Exponential(1))})}
        by_check["cdf_and_ppf"].run()
        for check in ("solves", "littles_law", "exact_methods_agree", "time_unit"):
            with pytest.raises(AssertionError):
                by_check[check].run()
    finally:
        sj.unregister(OffByOne)


@pytest.mark.parametrize("seed", range(3 * len(FAMILIES)))
def test_error_bounds_the_true_error(seed):
    reported, true = reported_and_true_error(hard_model(seed), digits=30)
    assert true <= reported <= 1e-8
