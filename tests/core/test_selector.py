import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import sojourn as sj
from sojourn import registry
from sojourn.numerics.distributions import TimeMoments
from sojourn.selector import solver_of_alike

MM1 = sj.Queue(sj.Poisson(0.5), sj.Exponential(1))


class Fake:
    """Answers with a throughput that tells which method was read."""

    def __init__(self, name, metrics=None, fails=False, **verdict):
        self.name, self.metrics, self.fails = name, metrics or {}, fails
        self.verdict = sj.Verdict.accept(name, **{"exact": True, "cost": 1.0, **verdict})

    @sj.hookimpl
    def applicable(self):
        return self.verdict

    @sj.hookimpl
    def solve(self, options):
        if self.fails:
            raise sj.AccuracyError("gave up")
        return sj.Solution(dict(self.metrics), 1e-15, {"settings": options.settings})


@pytest.fixture
def only(monkeypatch):
    monkeypatch.setattr(registry, "_installed", ())
    monkeypatch.setattr(registry, "_registered", ())

    def register(*plugins):
        for plugin in plugins:
            sj.register(plugin, plugin.name)

    return register


def test_order_of_choice(only):
    only(
        Fake("by name", on_request=True, cost=0),
        Fake("rough", exact=False, error=0.2, cost=0),
        Fake("close", exact=False, error=0.01),
        Fake("partial", lacks=["jobs"], cost=0),
        Fake("slow", cost=9),
        Fake("b"),
        Fake("a"),
    )
    assert [v.method for v in sj.methods(MM1)] == ["a", "b", "slow", "partial", "close", "rough", "by name"]
    assert sj.solve(MM1).method == "a"


def test_missing_metric_comes_from_the_next_exact_method_and_never_an_approximation(only):
    time = sj.Exponential(2).variable()
    only(
        Fake("first", {"throughput": 1.0, "sojourn_time": TimeMoments([0.5], time.arith)}, cost=0),
        Fake("second", {"throughput": 2.0, "sojourn_time": time}),
        Fake("rough", {"utilization": 0.5}, exact=False),
    )
    result = sj.solve(MM1)
    assert (result.throughput, result.sojourn_time.sf(1)) == (1, pytest.approx(math.exp(-2)))
    with pytest.raises(sj.NoMethodError, match="ask by name for 'rough'"):
        _ = result.utilization


def test_failure_passes_to_an_exact_method_only(only):
    only(Fake("first", fails=True, cost=0), Fake("rough", exact=False))
    with pytest.raises(sj.AccuracyError, match="first: gave up"):
        sj.solve(MM1)
    only(Fake("second"))
    assert sj.solve(MM1).method == "second"


def test_approximate_shape_in_an_exact_result_says_so(only):
    time = sj.Exponential(2).variable()
    time.approximation = "visits are taken to be independent"
    only(Fake("a", {"sojourn_time": time}))
    distribution = sj.solve(MM1).sojourn_time
    assert (distribution.mean(), distribution.exact) == (0.5, False)
    with pytest.warns(sj.ApproximationWarning, match="independent"):
        distribution.ppf(0.99)


def test_value_out_of_range_is_never_returned(only):
    only(Fake("a", {"wait_probability": 1.01, "loss_probability": math.nan, "abandon_probability": -1e-18}))
    result = sj.solve(MM1)
    assert result.abandon_probability == 0
    for name in ("wait_probability", "loss_probability"):
        with pytest.raises(sj.AccuracyError, match="out of range"):
            getattr(result, name)


def test_raising_predicate_harms_no_other(only):
    class Raising(Fake):
        @sj.hookimpl
        def applicable(self):
            raise KeyError("oops")

    only(Raising("broken"), Fake("sound"))
    assert [(v.method, v.reason) for v in sj.methods(MM1)][1] == ("broken", "its predicate raised KeyError: 'oops'")
    assert sj.solve(MM1).method == "sound"


def test_misspelt_hook_is_refused_at_registration(only):
    class Misspelt(Fake):
        @sj.hookimpl
        def arith_suported(self):
            return True

    with pytest.raises(sj.ModelError, match="arith_suported"):
        only(Misspelt("a"))


def test_method_on_request_is_offered_and_not_chosen(only):
    only(Fake("dice", on_request=True, settings=["rolls"]))
    with pytest.raises(sj.NoMethodError, match="method='dice'"):
        sj.solve(MM1)
    assert sj.solve(MM1, method="dice", settings={"rolls": 3}).details["settings"] == {"rolls": 3}
    assert "works only in double" in sj.methods(MM1, arith="real:30")[0].reason


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "qdb"}, "did you mean 'qbd'"),
        ({"tolerance": 1e-3}, "unknown keyword"),
        ({"tol": 0}, "tol: is relative"),
        ({"arith": "real:0"}, "arith: the digits"),
        ({"initial_jobs": 3}, "initial_jobs: needs times"),
        ({"method": "qbd", "settings": {"q": 1}}, "settings: unknown setting"),
    ],
)
def test_bad_keyword_comes_before_instability(keywords, message):
    for call in (sj.solve, sj.methods):
        with pytest.raises(sj.ModelError, match=message):
            call(sj.Queue(sj.Poisson(2), sj.Exponential(1)), **keywords)


def test_methods_of_an_unstable_model_all_refuse():
    verdicts = sj.methods(sj.Queue(sj.Poisson(2), sj.Exponential(1)))
    assert not any(verdict.applicable for verdict in verdicts)
    assert "unstable" in verdicts[0].reason


def test_law_is_fitted_only_where_no_method_takes_it():
    alone = sj.Queue(sj.Poisson(0.5), sj.Lognormal(0, 0.5))
    assert sj.solve(alone).exact
    with pytest.raises(sj.NoMethodError, match="service laws without phases"):
        sj.solve(alone, method="qbd")
    fitted = sj.solve(alone.replace(servers=4))
    assert not fitted.exact
    assert "lognormal law was replaced" in fitted.notes[0]


def test_number_types_follow_the_arithmetic():
    model = sj.Queue(sj.Poisson("1/3"), sj.Erlang(2, 0.1))
    mean = Fraction(1, 3) * Fraction(3, 200) / 2 / (1 - Fraction(1, 30))
    assert type(sj.solve(model).waiting_time.mean()) is float
    assert sj.solve(model, arith="exact").waiting_time.mean() == mean
    digits = sj.solve(model, arith="real:50").waiting_time.mean()
    assert type(digits) is Decimal
    assert abs(Fraction(digits) / mean - 1) < 1e-50


def test_default_solve_raises_its_own_precision():
    result = sj.solve(sj.Queue(sj.Poisson("0.999999999999"), sj.Erlang(2, 1)), method="qbd")
    rate = Fraction("0.999999999999")
    assert result.waiting_time.mean() == pytest.approx(float(rate * 3 / 4 / (1 - rate)), rel=1e-12)
    with pytest.raises(sj.AccuracyError, match="cannot hold"):
        sj.solve(MM1, tol=1e-20)


def test_distributions_take_any_shape_and_any_point():
    result = sj.solve(MM1)
    time, jobs = result.sojourn_time, result.jobs
    np.testing.assert_allclose(time.sf([[-1, 0], [2, np.inf]]), [[1, 1], [math.exp(-1), 0]])
    np.testing.assert_allclose(jobs.pmf([-1, 0, 0.5, 3]), [0, 0.5, 0, 1 / 16])
    assert list(jobs.ppf([0, 0.5, 0.75, 0.76, 1])) == [0, 0, 1, 2, math.inf]
    assert (jobs.cdf(1.5), time.moment(0), time.sf([]).shape) == (pytest.approx(0.75), 1, (0,))
    assert time.ppf(0.999999999999) == time.isf(1e-12) == pytest.approx(24 * math.log(10), rel=1e-9)
    assert time.cdf(2e-13) == pytest.approx(1e-13, rel=1e-6, abs=0)
    for bad in (lambda: time.ppf(99), lambda: time.sf(math.nan), lambda: time.pmf(1), lambda: result.of("cpu")):
        with pytest.raises(sj.ModelError):
            bad()


def test_one_station_network_is_its_queue():
    network = sj.Network({"web": {"entry": "cpu", "arrival": sj.Erlang(2, 2)}}, {"cpu": {"service": sj.Erlang(2, 1)}})
    result = sj.solve(network)
    assert result.exact
    assert result.of("cpu", "web").sojourn_time.ppf(0.9) == sj.solve(
        sj.Queue(sj.Erlang(2, 2), sj.Erlang(2, 1))
    ).sojourn_time.ppf(0.9)


@pytest.mark.parametrize("arith", ["double", "real:30"])
def test_results_and_errors_pickle(arith):
    result = sj.solve(MM1, arith=arith)
    assert pickle.loads(pickle.dumps(result)).sojourn_time.ppf(0.9) == result.sojourn_time.ppf(0.9)
    assert pickle.loads(pickle.dumps(result.jobs)).var() == result.jobs.var()
    for error in (sj.ModelError("cause", "field"), sj.NoMethodError("none", {"a": "b"}), sj.UnstableError("over", 2)):
        again = pickle.loads(pickle.dumps(error))
        assert (str(again), vars(again)) == (str(error), vars(error))


def test_threads_keep_their_own_precision():
    model = sj.Queue(sj.MMPP([[-1, 1], [2, -2]], [0.3, 1.1]), sj.Erlang(2, 1))
    names = ["double", "real:20", "real:60"] * 4
    shared = {name: sj.solve(model, arith=name) for name in names}

    def read(name):
        return sj.solve(model, arith=name).sojourn_time.sf(3), shared[name].jobs.moment(2)

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(read, names))
    assert together == list(map(read, names))


def test_alike_models_keep_a_method_only_while_it_is_exact_and_quick(only):
    class ByLoad(Fake):
        @sj.hookimpl
        def applicable(self, model):
            return self.verdict._replace(**{0.6: {"cost": 10.0}, 0.7: {"exact": False}}.get(model.arrival.rate, {}))

    first = ByLoad("first", {"throughput": 1.0}, cost=1e-5)
    only(first, Fake("second", {"throughput": 2.0, "utilization": 0.5}, cost=0.1))
    for rate, method in [(0.4, "first"), (0.6, "second"), (0.7, "second")]:
        solve = solver_of_alike()
        assert solve(MM1).method == "first"
        result = solve(sj.Queue(sj.Poisson(rate), sj.Exponential(1)))
        assert result.method == method
        assert result.utilization == 0.5  # the other exact methods still stand in


def test_only_means_make_the_cheapest_method_beat_the_most_complete(only):
    cheap = Fake("cheap", {"throughput": 1.0}, cost=1e-5, means_only=["jobs"])
    only(cheap, Fake("whole", {"throughput": 2.0, "utilization": 0.5}, cost=1e-4))
    assert solver_of_alike()(MM1).method == "whole"
    assert solver_of_alike(for_means=True, method="whole")(MM1).method == "whole"
    result = solver_of_alike(for_means=True)(MM1)
    assert (result.method, result.utilization) == ("cheap", 0.5)
