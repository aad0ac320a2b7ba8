import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn as sj
from mutations import mutated

FILES = Path(__file__).parent / "files"
SLOW, FAST, HALF = sj.Exponential(1), sj.Exponential(2), sj.Exponential(0.5)
TWO = {"arrival": {"a": HALF, "b": sj.Exponential(0.2)}, "service": {"a": SLOW, "b": FAST}}
QUEUES = {
    "laws.json": sj.Queue({"a": sj.Coxian([1, 0.5], [0.75])}, sj.Lognormal(-0.5, 0.7)),
    "laws.jsimg": sj.Queue({"a": sj.PhaseType([1, 0], [[-1, 0.75], [0, -0.5]])}, sj.Lognormal(-0.5, 0.7)),
    "more_laws.*": sj.Queue({"a": sj.Hyperexponential([0.25, 0.75], [1, 0.2])}, sj.Erlang(2, 0.5)),
    "modulated.*": sj.Queue({"a": sj.MMPP([[-0.1, 0.1], [0.3, -0.3]], [0.2, 1])}, sj.Weibull(1.5, 0.7)),
    "patience.*": sj.Queue({"a": HALF}, SLOW, servers=2, patience={"a": sj.Exponential(0.3)}),
    "buffer.*": sj.Queue({"a": HALF}, SLOW, capacity=3),
    "retrial.*": sj.Queue({"a": HALF}, SLOW, retrial={"rate": 0.3}),
    "speeds.*": sj.Queue({"a": HALF}, SLOW, speeds=[1, 1.5, 1.8]),
    "priority.*": sj.Queue(**TWO, discipline="priority", priorities=["b", "a"]),
    "preemptive.*": sj.Queue(**TWO, discipline="preemptive", priorities=["b", "a"]),
    "class_capacity.*": sj.Queue(**TWO, capacity={"a": 3}),
}


@pytest.mark.parametrize(
    ("file", "queue"), [(f.name, q) for name, q in QUEUES.items() for f in sorted(FILES.glob(name))]
)
def test_station_is_the_queue_that_was_written(file, queue):
    assert sj.load(FILES / file).simplified() == queue


@pytest.mark.parametrize("suffix", ["json", "jsimg"])
class TestNetworks:
    def test_split_at_the_source_and_class_switch(self, suffix):
        result = sj.solve(sj.load(FILES / f"split_and_switch.{suffix}"))
        load = 0.7 / 2 + 0.3 / 3
        assert result.exact
        assert result.of("x").jobs.mean() == pytest.approx(0.2 / 0.8)
        assert result.of("y", "b").jobs.mean() == pytest.approx(0.1 / (1 - load))

    def test_round_robin(self, suffix):
        network = sj.load(FILES / f"round_robin.{suffix}")
        assert network.stations["lb"] == sj.RoundRobin()
        assert network.offered_rates() == {("lb", "a"): 1, ("x", "a"): 0.5, ("y", "a"): 0.5}

    def test_one_job_through_a_fork(self, suffix):
        result = sj.solve(sj.load(FILES / f"closed_fork.{suffix}"))
        assert result.throughput == pytest.approx(1 / (2 + 1 + 1 / 2 - 1 / 3), rel=max(2 * result.error, 1e-8))

    def test_feature_that_we_lack_is_named(self, suffix):
        with pytest.raises(sj.ModelError, match=r"q: Sojourn cannot express .*(LCFS|HeadStrategy)"):
            sj.load(FILES / f"lcfs.{suffix}")


def test_unknown_key_of_a_node_is_never_dropped():
    document = json.loads((FILES / "buffer.json").read_text())
    document["model"]["nodes"][1]["setupTime"] = {"a": {"type": "Det", "params": {"value": 1}}}
    with pytest.raises(sj.ModelError, match="setupTime"):
        sj.from_dict(document)


def test_blocking_of_open_jobs_is_not_read_as_loss(tmp_path):
    (tmp_path / "m.jsimg").write_text((FILES / "buffer.jsimg").read_text().replace(">drop<", ">BAS blocking<"))
    with pytest.raises(sj.ModelError, match="'block' for open jobs"):
        sj.load(tmp_path / "m.jsimg")


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(mutated([json.loads(file.read_text()) for file in sorted(FILES.glob("*.json"))]))
def test_damaged_line_model_loads_or_is_refused(document):
    try:
        assert isinstance(sj.from_dict(document), sj.Network)
    except sj.ModelError as error:
        assert error.cause  # noqa: PT017


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(FILES.glob("*.jsimg"))), st.randoms(use_true_random=True))
def test_damaged_jmt_model_loads_or_is_refused(tmp_path_factory, file, random):
    from xml.etree import ElementTree

    tree = ElementTree.parse(file)
    element = random.choice(list(tree.iter()))
    junk = random.choice(["", "-1", "0", "x", "1e999", "null", "q", "a"])
    if element.attrib and random.random() < 0.5:
        element.set(random.choice(list(element.attrib)), junk)
    elif len(element):
        element.remove(random.choice(list(element)))
    else:
        element.text = junk
    tree.write(path := tmp_path_factory.getbasetemp() / "damaged.jsimg")
    try:
        assert isinstance(sj.load(path), sj.Network)
    except sj.ModelError as error:
        assert error.cause  # noqa: PT017
