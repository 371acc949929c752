import contextlib
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from modelpress.results.lookup import find_run
from modelpress.results.manifest import Manifest
from modelpress_plugins.mlflow.connection import Connection
from modelpress_plugins.mlflow.store import Store
from modelpress_plugins.mlflow.tracker import MlflowTracker
from tests.runs import make_build, make_manifest, save_run, track


def family(client, run_id):
    parent = client.get_run(run_id)
    query = f"tags.mlflow.parentRunId = '{run_id}'"
    children = client.search_runs([parent.info.experiment_id], query)
    return parent, {child.info.run_name: child for child in children}


def test_two_runs_make_and_share_a_store_in_an_odd_place(tmp_path, capfd):
    artifacts = tmp_path / "ü %20 #?'x"
    recipe = {"model": {"labels": ["cat"] * 5000, "classes": {"a/../b?": 0}}}
    runs = [
        save_run(artifacts, make_manifest(number, name='o\'neil "模型"', recipe=recipe))
        for number in (1, 2)
    ]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda run: track(artifacts, run), runs)) == [[], []]
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [artifacts]

    client = MlflowClient(runs[0].mlflow.tracking_uri)
    experiment = client.get_experiment_by_name(runs[0].name)
    assert len(client.search_runs([experiment.experiment_id])) == 6
    assert [Manifest.read(Path(run.directory)) for run in runs] == runs


def test_a_run_is_logged_whole_and_outlives_its_folder(artifacts, tmp_path):
    run = make_manifest()
    run.builds["int8"].metrics["latency_ms/batch16"] = 50.0
    run.stages[0].curves = {"loss": [(0, 2.0), (10, 1.0)]}
    assert track(artifacts, save_run(artifacts, run)) == []
    shutil.rmtree(run.directory)

    client = MlflowClient(run.mlflow.tracking_uri)
    parent, children = family(client, run.mlflow.run_id)
    assert parent.info.status == "FINISHED"
    assert parent.data.params["stages.benchmark.threads"] == "2"
    assert parent.data.tags["modelpress.package.torch"] == "2.14.1"
    assert parent.data.metrics["source.top1"] == 80.0
    assert {id: child.data.metrics for id, child in children.items()} == {
        id: build.metrics for id, build in run.builds.items()
    }
    history = client.get_metric_history(run.mlflow.run_id, "fp32/loss")
    assert sorted((point.step, point.value) for point in history) == [(0, 2.0), (10, 1.0)]
    files = {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert files == {"manifest.json", "recipe.yaml", "report.html", "summary.md", "junit.xml"}
    child_id = children["int8"].info.run_id
    assert (
        Path(client.download_artifacts(child_id, "build/model.onnx")).read_text() == "int8 of run-1"
    )

    moved = artifacts.rename(tmp_path / "moved")
    assert find_run(child_id, moved) == run


def test_the_baseline_is_the_last_run_that_passed(artifacts):
    def log(number, top1, **changes):
        builds = {"int8": make_build("int8", top1=top1)}
        run = save_run(artifacts, make_manifest(number, builds=builds, **changes))
        connection.finish(run, Path(run.directory))
        return run.mlflow.run_id

    store = Store.find(artifacts)
    client = MlflowClient(store.uri)
    with Connection(store) as connection:
        assert connection.call("baseline", "tiny") is None
        second = log(2, 72.0)
        log(1, 71.0)  # Synced late.
        missed = log(3, 73.0, status="missed")
        log(4, 74.0, name="other")
        connection.call("open", "tiny", "unfinished", 2**42)
        baseline = connection.call("baseline", "tiny")
        assert (baseline["run_id"], baseline["cpu"]) == ("run-2", "Some CPU (avx2)")
        assert baseline["builds"] == {"int8": {"top1": 72.0}}
        assert client.get_run(missed).info.status == "FAILED"

        client.delete_run(second)
        assert connection.call("baseline", "tiny")["run_id"] == "run-1"

        client.delete_experiment(client.get_experiment_by_name("tiny").experiment_id)
        assert connection.call("baseline", "tiny") is None
        log(5, 75.0)
        assert connection.call("baseline", "tiny")["run_id"] == "run-5"
        assert client.get_experiment_by_name("tiny").lifecycle_stage == "deleted"


def test_the_experiment_is_set_by_its_name_or_its_id(artifacts, monkeypatch):
    client, name = MlflowClient(Store.find(artifacts).uri), "/Users/ann@example.com/tiny"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    first, second = (save_run(artifacts, make_manifest(number)) for number in (1, 2))
    assert track(artifacts, first) == []
    id = client.get_experiment_by_name(name).experiment_id
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", id)
    assert track(artifacts, second) == []
    assert second.baseline.run_id == first.run_id
    assert client.get_run(second.mlflow.run_id).info.experiment_id == id


def only_run(artifacts):
    client = MlflowClient(Store.find(artifacts).uri)
    (run,) = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    return run


@pytest.mark.parametrize(("killed", "status"), [(True, "KILLED"), (False, "FAILED")])
def test_abort_marks_the_run(artifacts, killed, status):
    tracker = MlflowTracker(artifacts, "tiny", "run-1", pytest.fail)
    tracker.wait()
    tracker.abort(killed, "the reason")
    run = only_run(artifacts)
    assert (run.info.status, run.data.tags["modelpress.error"]) == (status, "the reason")


def test_a_run_that_is_killed_outright_is_marked_and_never_imported_mlflow(artifacts):
    script = """
import json, os, pathlib, sys, psutil
from modelpress_plugins.mlflow.tracker import MlflowTracker
tracker = MlflowTracker(pathlib.Path("artifacts"), "tiny", "run-1", print)
tracker.wait()
(worker,) = psutil.Process().children()
print(json.dumps([worker.pid, sorted({"mlflow", "torch"} & sys.modules.keys())]), flush=True)
os.kill(os.getpid(), 9)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True).stdout
    pid, imported = json.loads(printed)
    assert imported == []
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    assert only_run(artifacts).info.status == "KILLED"


def test_a_damaged_store_costs_only_a_warning(tmp_path):
    (tmp_path / ".mlflow").mkdir()
    (tmp_path / ".mlflow" / "mlflow.db").write_text("not a database" * 100)
    run = save_run(tmp_path, make_manifest())
    (warning,) = track(tmp_path, run)
    assert "not a database" in warning
    assert run.mlflow.run_id is None
