"""A release's runs serve as baselines, can be compared and synced, and its models still load."""

import json
import re
import sys

import mlflow

import modelpress
from tests.compatibility.recorded import each_release, error, recorded, restore

OBSERVER = """
from modelpress.api import hookimpl

records, manifests = [], []

@hookimpl
def modelpress_stage_finished(record):
    records.append(record)

@hookimpl
def modelpress_run_finished(manifest):
    manifests.append(manifest)
"""


def read(folder, pattern):
    (file,) = folder.glob(pattern)
    return json.loads(file.read_text())


def on_disk(folder, name="gated"):
    """A run that MLflow missed."""
    return read(folder, f"artifacts/{name}/latest/manifest.json")


def in_store(release):
    """The run that only MLflow has."""
    return read(release, "artifacts/.mlflow/mlartifacts/*/artifacts/manifest.json")


def run_against(baseline, project):
    """Run the release's recipe with one build as it was, and the other made worse."""
    recipe = project.folder / "gated.yaml"
    recipe.write_text(
        re.sub(r".*uses: (benchmark|validate).*\n|register:.*", "", recipe.read_text())
    )
    manifest = modelpress.run(
        recipe, overrides={"stages.quantize.bits": 4}, artifacts=project.artifacts
    )
    assert manifest["baseline"]["run_id"] == baseline["run_id"]
    assert manifest["baseline"]["cpu"] == baseline["environment"]["cpu"]
    for id, build in baseline["builds"].items():
        assert manifest["baseline"]["builds"][id] == build["metrics"]
    assert manifest["data"] == baseline["data"]
    outcomes = [(gate["metric"], gate["outcome"]) for gate in manifest["gates"]]
    assert (manifest["status"], outcomes) == ("missed", [("top1", "passed"), ("kl", "missed")])
    return manifest


@each_release
def test_a_run_on_disk_is_a_baseline_and_observers_get_the_keys_they_got(release, project):
    restore(release, project.folder)
    project.add_plugin("observer", OBSERVER)
    earlier = on_disk(release)
    manifest = run_against(earlier, project)

    observer = sys.modules["observer"]
    assert len(observer.records) == len(manifest["stages"])
    assert all(earlier["stages"][0].keys() <= record.keys() for record in observer.records)
    for later in (manifest, *observer.manifests):
        assert earlier.keys() <= later.keys()
        assert earlier["builds"]["onnx-fp32"].keys() <= later["builds"]["onnx-fp32"].keys()
        assert earlier["gates"][0].keys() <= later["gates"][0].keys()
    assert len(observer.manifests) == 1


@each_release
def test_a_run_in_its_store_is_a_baseline(release, tracked_project):
    restore(release, tracked_project.folder)
    assert run_against(in_store(release), tracked_project)["mlflow"]["run_id"]


@each_release
def test_a_run_in_its_store_is_compared_with_one_on_disk(release, tracked_project):
    restore(release, tracked_project.folder)
    first, second = in_store(release), on_disk(release)
    done = tracked_project.deploy("compare", first["mlflow"]["run_id"], second["run_id"])
    assert done.returncode == 0, done.stderr
    assert f"A: gated {first['run_id']}, passed\nB: gated {second['run_id']}, passed" in done.stdout
    top1 = re.escape(f"{first['builds']['onnx-fp32']['metrics']['top1']:.2f}%")
    assert re.search(rf"top1 +{top1} +{top1}", done.stdout)
    assert "The same in both: recipe, data, weights, libraries, machine." in done.stdout


@each_release
def test_its_runs_are_synced_to_its_store_and_its_registered_model_predicts(
    release, tracked_project, monkeypatch
):
    folder = tracked_project.folder
    restore(release, folder)
    done = tracked_project.deploy("sync")
    assert done.returncode == 0, done.stderr

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/artifacts/.mlflow/mlflow.db")
    client = mlflow.MlflowClient()
    for name in ("builds", "gated"):
        logged = client.get_run(on_disk(folder, name)["mlflow"]["run_id"])
        for id, build in on_disk(release, name)["builds"].items():
            metrics = {f"{id}.{metric}": value for metric, value in build["metrics"].items()}
            assert metrics.items() <= logged.data.metrics.items()
        assert "onnx-fp32" in (folder / f"artifacts/{name}/latest/report.html").read_text()
    assert str(client.get_model_version_by_alias("classifier", "champion").version) == "2"

    # The release registered the first version. The second is its build, registered just now.
    inputs, expected = recorded(release, "input"), recorded(release, "pytorch")
    loaders = {1: "", 2: r"modelpress_\w+\._code\."}
    for version, package in loaders.items():
        model = mlflow.pyfunc.load_model(f"models:/classifier/{version}")
        loader = model.metadata.flavors["python_function"]["loader_module"]
        assert re.fullmatch(package + r"modelpress\.tracking\.pyfunc", loader)
        assert error(model.predict(inputs), expected) < 1e-5
        assert error(model.predict({"input": inputs}), expected) < 1e-5
