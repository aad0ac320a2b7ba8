import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sojourn as sj
from sojourn.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sj.save(sj.Queue(sj.Poisson(0.5), sj.Exponential(mean=1)), "mm1.toml")

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_every_example_prints_a_full_table(run, example):
    status, text = run("solve", example)
    assert status == 0
    assert "p99" in text


def test_solve_as_json(run):
    status, data = run("solve", "mm1.toml", "--json", "--within", "2")
    assert (status, data["exact"], data["utilization"]) == (0, True, pytest.approx(0.5))
    assert data["sojourn_time"]["p99"] == pytest.approx(2 * math.log(100))
    assert data["service_level"] == pytest.approx(1 - math.exp(-1) / 2)
    assert (
        run("solve", "mm1.toml", "--json", "--arith", "exact", "--set", "arrival.rate=1/3")[1]["jobs"]["mean"] == "1/2"
    )


def test_divergent_moment_is_text(run):
    data = run("solve", "mm1.toml", "--json", "--set", 'service={kind="pareto", shape=1.5, scale=0.2}')[1]
    assert data["waiting_time"]["mean"] == "inf"


def test_transient(run):
    data = run("solve", "mm1.toml", "--json", "--times", "0:400:3", "--initial-jobs", "4")[1]
    assert [moment["jobs"]["mean"] for moment in data["times"]] == pytest.approx([4, 1, 1])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["solve", "absent.toml"], 2, "cannot read absent.toml"),
        (["solve", "mm1.toml", "--set", "server=2"], 2, "did you mean 'servers'"),
        (["solve", "mm1.toml", "--tol", "tiny"], 2, "tol: must be a number"),
        (["solve", "mm1.toml", "--set", "load=1"], 3, "unstable"),
        (["solve", "mm1.toml", "--method", "m1ps"], 3, "does not apply"),
        (["methods", "mm1.toml", "--set", "load=2"], 0, "unstable"),
        (["size", "mm1.toml", "--vary", "servers", "--target", "sojourn_time.mean <= 0.5"], 3, "No value"),
        (["size", "mm1.toml", "--vary", "servers", "--target", "jobs.mean < 1", "-o", "mm1.toml"], 2, "overwritten"),
        (["sweep", "mm1.toml", "--vary", "load=0.1:0.9"], 2, "number of points"),
        (["fit", "mm1.toml"], 2, "sojourn: "),
    ],
)
def test_mistakes_get_a_message_and_a_status(run, arguments, status, message):
    found, text = run(*arguments)
    assert (found, message in text) == (status, True), text


def test_from_a_log_to_a_report(run):
    gaps = np.random.default_rng(0).exponential(500, 5000)
    Path("log.txt").write_text("\n".join(map(str, gaps)))
    assert run("fit", "log.txt", "-o", "model.toml")[0] == 2
    status, text = run("fit", "log.txt", "--unit", "ms", "--service", "erlang:phases=2,mean=1", "-o", "model.toml")
    assert (status, "first half" in text, "in ms" in text) == (0, True, True)
    assert sj.load("model.toml").load() == pytest.approx(1000 / gaps.mean())
    assert run("size", "model.toml", "--vary", "servers", "--target", "utilization <= 45%", "--json")[1]["value"] == 5
    rows = run("sweep", "model.toml", "--vary", "load=0.1:0.9:5", "--vary", "servers=1,2", "-o", "t.csv", "--json")[1]
    assert [row["utilization"] for row in rows] == pytest.approx(np.repeat([0.1, 0.3, 0.5, 0.7, 0.9], 2))
    assert run("report", "model.toml", "--set", "servers=3", "-o", "report.html")[0] == 0
    assert "Latency against load" in Path("report.html").read_text()


def test_small_solve_imports_nothing_heavy():
    heavy = {"numba", "pandas", "matplotlib", "rich", "joblib", "gmpy2", "scipy.stats", "scipy.optimize"}
    program = f"import sys; from sojourn.cli.main import main; main(sys.argv[1:]); print({heavy} & set(sys.modules))"
    command = [sys.executable, "-c", program, "solve", EXAMPLES / "api_server.toml"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("set()\n")


def test_the_rows_of_a_network_share_the_time_of_a_slow_stand_in():
    def ring(population):
        stations = {name: {"service": sj.Exponential(mean=1), "discipline": "ps"} for name in "abcd"}
        routes = [sj.Route("job", *step) for step in ("ab", "bc", "cd", "da")]
        return sj.solve(sj.Network({"job": sj.JobClass("a", population=population)}, stations, routes))

    assert "~ approximate shape" not in str(ring(3))
    assert "~ approximate shape" in str(larger := ring(25))
    assert larger.of("a").sojourn_time.exact
