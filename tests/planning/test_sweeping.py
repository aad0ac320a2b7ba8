import csv

import numpy as np
import pandas as pd
import pytest

import sojourn as sj

MM1 = sj.Queue(sj.Poisson(0.5), sj.Exponential(mean=1))
LOADS = np.linspace(0.1, 0.9, 9)


def test_grid_with_rows_that_have_no_answer(tmp_path):
    frame = sj.sweep(MM1, {"load": [0.5, 1, 1.5], "servers": [1, 2, 0]}, output=tmp_path / "t.parquet")
    assert list(frame["status"]) == ["ok", "ok", "invalid"] + ["unstable", "unstable", "invalid"] * 2
    assert list(frame["sojourn_time.mean"][:2]) == pytest.approx([2, 4 / 3])
    assert "load is 1.5" in frame["note"][6]
    assert list(pd.read_parquet(tmp_path / "t.parquet")["status"]) == list(frame["status"])


def test_processes_give_the_same_rows():
    frame = sj.sweep(MM1, {"load": LOADS}, workers=2)
    np.testing.assert_allclose(frame["jobs.mean"], LOADS / (1 - LOADS))


def test_dask_cluster_does_the_work():
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=1, dashboard_address=None, host="127.0.0.1") as cluster, Client(cluster) as client:
        frame = sj.sweep(MM1, {"load": LOADS}, dask=cluster.scheduler_address)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    np.testing.assert_allclose(frame["jobs.mean"], LOADS / (1 - LOADS))


def test_interruption_keeps_the_finished_rows(tmp_path, monkeypatch):
    def solve(model):
        if model.load() > 0.45:
            raise KeyboardInterrupt
        return sj.solve(model)

    monkeypatch.setattr("sojourn.planning.sweeping.solve", solve)
    with pytest.raises(sj.SweepInterrupted) as caught:
        sj.sweep(MM1, {"load": LOADS}, output=tmp_path / "t.csv", workers=1)
    assert list(pd.read_csv(tmp_path / "t.csv")["load"]) == pytest.approx(list(caught.value.frame["load"])) == LOADS[:4]


@pytest.mark.parametrize("vary", [{"servrs": [1]}, {"servers": ["many"]}, {"load": range(10**7)}])
def test_bad_grid_leaves_the_file_alone(tmp_path, vary):
    (tmp_path / "t.csv").write_text("mine")
    with pytest.raises(sj.ModelError):
        sj.sweep(MM1, vary, output=tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "mine"


def test_names_do_not_become_formulas(tmp_path):
    model = sj.Queue({"=1+1": sj.Poisson(0.2), "b": sj.Poisson(0.3)}, sj.Exponential(1))
    sj.sweep(model, {"load": [0.5]}, metrics=["=1+1.throughput"], output=tmp_path / "t.csv")
    header, row = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert (header[2], float(row[2])) == ("'=1+1.throughput", pytest.approx(0.2))
