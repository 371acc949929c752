import shutil
from functools import partial
from pathlib import Path

import mlflow
import numpy as np
import pytest

from modelpress.api import StageError, register_build
from modelpress.ir.graph import Graph
from modelpress.ir.types import TensorType
from modelpress.ops.builder import Builder
from modelpress.results.manifest import Manifest
from modelpress.testing import build
from modelpress.tracking.pyfunc import BuildModel
from modelpress_plugins.mlflow.connection import Connection
from modelpress_plugins.mlflow.store import Store
from modelpress_plugins.mlflow.sync import sync_runs
from tests.runs import free_port, make_manifest, save_run, track

X = np.array([[-2.0, 0.0, 3.0], [1.0, -1.0, 0.5]], np.float32)


def run_of(artifacts, op, number=1, **register):
    """A saved run whose `fp32` is a real ONNX build of one op."""
    graph = Graph()
    x = graph.add_input("x", TensorType("float32", ("batch", 3)))
    graph.outputs = [Builder(graph).op(op, input=x)]
    graph.output_names, graph.dims = ["output"], {"batch": 2}
    recipe = {"register": {"build": "fp32", **register}}
    run = save_run(artifacts, make_manifest(number, recipe=recipe))
    written = build("onnx", graph, artifacts.parent / f"scratch-{number}")
    shutil.copytree(written.folder, Path(run.directory, "fp32"), dirs_exist_ok=True)
    return run


@pytest.fixture
def load_model():
    def load(run, uri):
        mlflow.set_tracking_uri(run.mlflow.tracking_uri)
        return mlflow.pyfunc.load_model(uri)

    yield load
    mlflow.set_tracking_uri(None)


def test_a_model_registered_on_a_server_runs(tmp_path, server, monkeypatch, load_model):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    run = run_of(tmp_path / "artifacts", "relu", name="rectifier", alias="champion")
    assert track(tmp_path / "artifacts", run) == []
    assert (run.status, run.mlflow.registered) == ("passed", "models:/rectifier/1")
    shutil.rmtree(tmp_path / "artifacts")
    model = load_model(run, "models:/rectifier@champion")
    np.testing.assert_array_equal(model.predict(X), np.maximum(X, 0))
    np.testing.assert_array_equal(model.predict({"x": X[:1]}), np.maximum(X[:1], 0))


def test_the_alias_stays_with_the_newest_run_that_earned_it(artifacts, load_model):
    older, newer = (
        run_of(artifacts, "relu", 1, alias="best"),
        run_of(artifacts, "neg", 2, alias="best"),
    )
    missed, unchecked = (run_of(artifacts, "abs", number, alias="best") for number in (3, 4))
    missed.status, unchecked.builds["fp32"].verdict = "missed", "unchecked"

    def register(run):
        folder = Path(run.directory)
        register_build(run, partial(connection.register, run, folder))
        connection.finish(run, folder)
        return run.mlflow.registered

    with Connection(Store.find(artifacts)) as connection:
        assert register(newer) == register(newer) == "models:/tiny/1"
        assert register(older) == "models:/tiny/2"
        assert register(missed) is None
        with pytest.raises(StageError, match="its verdict is 'unchecked'"):
            register(unchecked)
    np.testing.assert_array_equal(load_model(newer, "models:/tiny@best").predict(X), -X)


def test_a_failed_registration_fails_the_run(artifacts):
    run = run_of(artifacts, "relu", name="no/slashes")
    track(artifacts, run)
    saved = Manifest.read(Path(run.directory))
    assert (saved.status, saved.mlflow.registered) == ("failed", None)
    assert "was not registered as 'no/slashes'" in saved.stages[-1].error
    assert "was not registered" in Path(run.directory, "junit.xml").read_text()
    client = mlflow.MlflowClient(saved.mlflow.tracking_uri)
    assert client.get_run(saved.mlflow.run_id).info.status == "FAILED"


def test_an_outage_leaves_the_registration_to_sync(artifacts, monkeypatch):
    run = run_of(artifacts, "relu")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    (warning,) = track(artifacts, run)
    assert "deploy sync" in warning
    assert (run.status, run.mlflow.run_id) == ("passed", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{artifacts}/.mlflow/mlflow.db")
    (result,) = sync_runs(artifacts)
    assert result.text.endswith("registered as models:/tiny/1")
    assert "models:/tiny/1" in Path(run.directory, "report.html").read_text()


def test_several_inputs_and_outputs_go_by_name(tmp_path):
    graph = Graph()
    a, b = (graph.add_input(name, TensorType("float32", (2, 3))) for name in "ab")
    graph.outputs = [Builder(graph).op(op, input=a, other=b) for op in ("sub", "mul")]
    graph.output_names = ["difference", "product"]
    folder = build("onnx", graph, tmp_path / "pair").folder
    outputs = BuildModel(str(folder)).predict({"b": X * 3, "a": X})
    assert list(outputs) == ["difference", "product"]
    np.testing.assert_array_equal(list(outputs.values()), [-2 * X, 3 * X * X])
