import csv
import json
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from conftest import TINY
from scipy import stats

import gcbm_toolkit as gcbm
from gcbm_toolkit.concepts.embedders import OneHot
from gcbm_toolkit.core.config import resolve
from gcbm_toolkit.data.splits import make_folds
from gcbm_toolkit.experiments import fits
from gcbm_toolkit.experiments.ablation import corrected_interval
from gcbm_toolkit.experiments.crossval import cross_validate
from gcbm_toolkit.experiments.jobs import Runner
from gcbm_toolkit.experiments.tuning import tune
from gcbm_toolkit.report.comparison import latex_table, markdown_table


@pytest.fixture
def calls(monkeypatch):
    """Counts labellings and fits, and interrupts the fit whose number is in `stop_at`."""
    seen = {"label_concepts": 0, "fit_tasks": 0, "stop_at": None}
    for name, original in [("label_concepts", fits.label_concepts), ("fit_tasks", fits.fit_tasks)]:

        def counted(*arguments, name=name, original=original):
            seen[name] += 1
            if name == "fit_tasks" and seen[name] == seen["stop_at"]:
                raise KeyboardInterrupt
            return original(*arguments)

        monkeypatch.setattr(fits, name, counted)
    return seen


@pytest.mark.parametrize("out", [[], ["--out", "out", "--force"]])
def test_an_interrupted_run_resumes_and_redoes_nothing(out, cli, assay, calls):
    command = ["run", "--dataset", assay, "--preset", "gcbm", "--folds", 4, *TINY, *out]
    calls["stop_at"] = 3
    cli(*command, code=1)
    resumed = cli.json(*command)
    assert (calls["label_concepts"], calls["fit_tasks"]) == (4, 5)
    assert resumed["tasks"] == cli.json(*command)["tasks"]


def test_changed_data_or_options_reuse_no_stale_result(assay, tmp_path):
    def jobs_run(**settings):
        data = gcbm.load_dataset(assay)
        with Runner(1, folder=tmp_path / "jobs") as runner:
            cross_validate(
                data, resolve({"preset": "rule", "height": 1, **settings}), make_folds(data, folds=2), runner
            )
        return runner.ran

    assert (jobs_run(), jobs_run(), jobs_run(max_concepts=2), jobs_run(**{"rule.c": 3})) == (4, 0, 4, 2)
    assay.write_text(assay.read_text().replace("m0,c1ccccc1", "m0,c1cnccc1"))
    assert jobs_run() == 4
    assay.write_text(assay.read_text().replace("toxic", "safe", 1))
    assert jobs_run() >= 3


def test_ablate(cli, assay, tmp_path, calls):
    @gcbm.register("embedder", "faulty")
    class Faulty(OneHot):
        def fit(self, corpus, seed):
            raise RuntimeError("a plugin's bug")

    common = ["--dataset", assay, "--preset", "gcbm", "--folds", 2, *TINY]
    command = [
        "ablate",
        *common,
        "--backbone",
        "gin,gcn",
        "--embedder",
        "onehot,faulty",
        "--seed",
        "0,1",
        "--out",
        "out",
    ]
    document = cli.json(*command)
    assert (
        len(document["results"]) == 4
        and [("plugin's bug" in cell["error"]) for cell in document["failed"]] == [True] * 4
    )
    assert calls["fit_tasks"] == 8 and calls["label_concepts"] <= 4 + 8, "backbones share their concept labels"
    gin, _, gcn, _ = document["comparison"]
    assert gcn["difference"] == pytest.approx(gcn["mean"] - gin["mean"]) and gin["verdict"] == "reference"
    rows = list(csv.DictReader((tmp_path / "out/results.csv").open()))
    assert np.mean([float(row["accuracy"]) for row in rows if row["backbone"] == "gcn"]) == pytest.approx(gcn["mean"])
    assert all((tmp_path / "out" / name).stat().st_size for name in ("table.md", "table.tex", "plot.svg"))
    assert cli.json(*command, "--force")["comparison"] == document["comparison"] and calls["fit_tasks"] == 8
    assert cli.json("run", *common, "--backbone", "gcn", "--seed", 1)["metrics"] == document["results"][-1]["metrics"]


def test_ablate_joins_extractors_and_varies_any_setting(cli, assay):
    flags = ["--extractor", "motif,wl-subtree+motif", "--vary", "rule.c=1,2", "--folds", 2, "--height", 1, "--jobs", 1]
    results = cli.json("ablate", "--dataset", assay, "--preset", "rule", *flags)["results"]
    assert [(len(r["config"]["extractors"]), r["config"]["rule"]["c"]) for r in results] == [
        (1, 1),
        (1, 2),
        (2, 1),
        (2, 2),
    ]
    assert "Did you mean 'gcn'" in cli.error("ablate", "--backbone", "gin,gnc")


def test_the_interval_widens_for_overlapping_folds():
    differences = np.random.default_rng(0).normal(size=10)
    plain = stats.ttest_1samp(differences, 0).confidence_interval()
    assert corrected_interval(differences, 0) == pytest.approx((plain.high - plain.low) / 2)
    assert corrected_interval(differences, 1 / 9) == pytest.approx((plain.high - plain.low) / 2 * (1 + 10 / 9) ** 0.5)


def test_tables_escape_names():
    assert r"a\|\<b\>" in markdown_table([["x"], ["a|<b>"]]) and r"PTC\_MR \& 5\%" in latex_table(
        [["x"], ["PTC_MR & 5%"]]
    )


def test_tune_resumes_prunes_and_writes_a_config_that_run_takes(cli, assay, calls):
    command = ["tune", "--dataset", assay, "--preset", "gcbm", *TINY, "--folds", 2, "--trials", 12]
    whole = cli.json(*command)
    assert calls["label_concepts"] == 2 and "pruned" in {trial["state"] for trial in whole["trials"]}
    assert {"train.lambda_c", "train.lambda_r", "train.lr_cooldown", "network.dropout"} < set(whole["trials"][0])
    total, calls["stop_at"] = calls["fit_tasks"], calls["fit_tasks"] + 11
    cli(*command, "--out", "study", code=1)
    assert cli.json(*command, "--out", "study") == whole and calls["fit_tasks"] == 2 * total + 1
    assert (
        cli.json("run", "--dataset", assay, "--config", "study/config.toml", "--folds", 2, "--jobs", 1)["config"]
        == whole["config"]
    )


def test_tuning_reads_no_class_outside_its_rows(assay, cli):
    data, config, rows = (
        gcbm.load_dataset(assay),
        resolve({"preset": "gcbm", "height": 1, "epochs": 2}),
        np.arange(10, 50),
    )
    with Runner(1) as runner:
        before = tune(data, config, rows, 2, runner, 2).trials
        data.tasks[0].y[:10] ^= 1
        assert tune(data, config, rows, 2, runner, 2).trials == before
    assert len(cli.json("run", "--dataset", assay, "--preset", "gcbm", *TINY, "--folds", 2, "--tune", 2)["tuned"]) == 2


def test_a_cluster_that_loses_a_worker_gives_the_local_results(cli, assay, tmp_path):
    distributed = pytest.importorskip("distributed")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"

    def start(name, *arguments):
        # Each process has a folder of its own, and none can see the data set's file by its relative name.
        (tmp_path / name).mkdir()
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        return subprocess.Popen(command, cwd=tmp_path / name, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def kill_midway():
        while not finished.is_set() and len(list(tmp_path.glob("out/jobs/*.job"))) < 10:
            time.sleep(0.01)
        killed_midway.append(not finished.is_set())
        processes[1].kill()

    processes = [start("scheduler", "scheduler", "--port", str(port))]
    processes += [start(f"worker{n}", "worker", address, "--nthreads", "1", "--no-nanny") for n in range(2)]
    finished, killed_midway = threading.Event(), []
    command = ["run", "--dataset", assay.name, "--preset", "gcbm", "--folds", 8, *TINY, "--epochs", 40]
    try:
        with distributed.Client(address, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        threading.Thread(target=kill_midway, daemon=True).start()
        remote = json.loads(cli(*command, "--scheduler", address, "--out", "out", "--json").stdout)
    finally:
        finished.set()
        for process in processes:
            process.kill()
            process.wait()
    assert killed_midway == [True] and remote["tasks"] == cli.json(*command)["tasks"]
