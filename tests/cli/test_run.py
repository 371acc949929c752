"""The command line, as a script would use it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import modelpress
from tests.projects import INT8, MODEL

FAULTY = """
import os
from modelpress.api import Runtime, Stage, Written, hookimpl

def write(graph, options, context):
    print("a plugin's chatter")
    return Written("crashing")

def load(folder, info, threads):
    return lambda *inputs: os.abort()

def leave(graph, options, context):
    raise SystemExit(0)

@hookimpl
def modelpress_stages():
    return [Stage(name="crashing", takes="graph", gives="build", run="faulty:write"),
            Stage(name="leaving", takes="graph", gives="graph", run="faulty:leave")]

@hookimpl
def modelpress_runtimes():
    return [Runtime(name="crashing", load="faulty:load")]
"""


def test_a_run_gives_the_promised_files_metrics_and_mlflow_runs(tracked_project):
    import mlflow

    project = tracked_project
    project.write("model.py", MODEL.replace("* 10", "* 0.5"))
    stages = [*INT8, {"uses": "benchmark", "rounds": 1}]
    project.write_recipe(stages, gates=[{"metric": "kl", "max_regression": "5%"}])
    result = project.deploy("run", "recipe.yaml", "--json", FORCE_COLOR="1")
    assert result.returncode == 0, result.stderr
    assert not re.search(r"[\x1b\r]", result.stderr)
    manifest, latest = json.loads(result.stdout), project.artifacts / "tiny/latest"
    assert manifest == json.loads((latest / "manifest.json").read_text())
    assert (manifest["format"], manifest["status"]) == (1, "passed")
    assert latest.is_symlink() and (latest / "report.html").exists()
    build = manifest["builds"]["onnx"]
    promised = (
        "top1 top5 top1_drop top5_drop agreement kl max_error spread_error latency_ms "
        "latency_p95_ms speedup size_mb macs"
    )
    assert set(build["metrics"]) == set(promised.split())
    assert (
        build["metrics"]["size_mb"]
        == sum((latest / f).stat().st_size for f in build["files"]) / 1e6
    )
    assert build["metrics"]["macs"] == 64 * 8 * 27 + 64 * 8 * 72 + 8 * 6
    assert manifest["gates"][0]["outcome"] == "skipped"
    assert modelpress.load(latest / "onnx")(np.zeros((1, 3, 8, 8), "f4"))[0].shape == (1, 6)

    client = mlflow.MlflowClient(manifest["mlflow"]["tracking_uri"])
    parent = client.get_run(manifest["mlflow"]["run_id"]).info
    (child,) = client.search_runs(
        [parent.experiment_id], f"tags.mlflow.parentRunId = '{parent.run_id}'"
    )
    assert (child.info.run_name, child.data.metrics) == ("onnx", build["metrics"])

    project.write("model.py", MODEL.replace("* 10", "* 2"))  # Larger logits, larger errors.
    project.write_recipe(INT8, gates=[{"metric": "kl", "max_regression": "5%"}])
    worse = project.deploy("run", "recipe.yaml")
    assert worse.returncode == 1
    assert re.search(r"missed: the gate on kl, for onnx: .* worse by more than 5%", worse.stdout)
    assert latest.resolve() == Path(manifest["directory"])


def test_a_failing_stage_or_crashing_runtime_lets_the_others_finish(project):
    project.add_plugin("faulty", FAULTY)
    orphan = {"uses": "onnx", "id": "orphan"}
    project.write_recipe(
        ["torchscript", "crashing", "onnx", "leaving", orphan, "validate", "evaluate"]
    )
    result = project.deploy("run", "recipe.yaml", "--json")
    assert result.returncode == 3
    assert "Traceback" not in result.stderr and "chatter" in result.stderr
    manifest = json.loads(result.stdout)
    errors = {stage["id"]: stage["error"] for stage in manifest["stages"]}
    assert "the build 'crashing' crashed (signal 6" in errors["validate"]
    assert errors["orphan"] == "not run, because 'leaving' failed."
    verdicts = {id: build["verdict"] for id, build in manifest["builds"].items()}
    assert verdicts == {"crashing": "failed", "onnx": "passed"}
    assert manifest["builds"]["onnx"]["metrics"]["agreement"] == 100
    assert not (project.artifacts / "tiny/latest").exists()


def test_bad_input_exits_2_with_nothing_on_standard_output(project):
    result = project.deploy("run", "recipe.yaml", "--json", "--set", "stages.onnx.opst=17")
    assert (result.returncode, result.stdout) == (2, "")
    assert "Did you mean 'opset'?" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model={uses: file, path: gone.pt}", "gone.pt does not exist"),
        ("model={uses: file, path: cut.pt, inputs: [[1, 2]]}", "cut.pt"),
        ("model={uses: file, path: state.pt, inputs: [[1, 2]]}", "state_dict"),
        (
            "model.inputs=[[1, 4, 8, 8]]",
            r"does not run on inputs of the shape float32\[1, 4, 8, 8\]",
        ),
        ("data={uses: images, path: empty}", "empty"),
    ],
)
def test_bad_models_and_data_are_refused_before_any_work(project, monkeypatch, override, message):
    monkeypatch.chdir(project.folder)
    torch.save(torch.nn.Linear(2, 2).state_dict(), "state.pt")
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), "cut.pt")
    Path("cut.pt").write_bytes(Path("cut.pt").read_bytes()[:700])
    Path("empty").mkdir()
    with pytest.raises(modelpress.InputError, match=message):
        project.run(override)
    assert not project.artifacts.exists()


@pytest.mark.parametrize("where", [[], ["--ray", "local"]], ids=["here", "on Ray"])
def test_several_recipes_each_run_and_the_worst_decides(project, where):
    project.write_recipe(["torchscript", "onnx"], name="strict", gates=[{"metric": "kl", "max": 1}])
    project.recipe.rename(project.folder / "strict.yaml")
    project.write_recipe(["torchscript", "onnx"])
    summary = project.folder / "summary.md"
    arguments = ["run", "strict.yaml", "recipe.yaml", "--json", *where]
    result = project.deploy(*arguments, GITHUB_STEP_SUMMARY=str(summary))
    assert result.returncode == 1, result.stderr
    assert [json.loads(line)["status"] for line in result.stdout.splitlines()] == [
        "missed",
        "passed",
    ]
    assert "strict" in summary.read_text() and "tiny" in summary.read_text()


@pytest.mark.parametrize("where", [[], ["--ray", "local"]], ids=["here", "on Ray"])
def test_a_step_summary_that_cannot_be_written_is_a_warning(project, where):
    project.write_recipe(["torchscript"])
    result = project.deploy("run", "recipe.yaml", *where, GITHUB_STEP_SUMMARY=str(project.folder))
    assert result.returncode == 0 and "Traceback" not in result.stderr
    assert "cannot write to GITHUB_STEP_SUMMARY" in result.stderr


@pytest.mark.parametrize("arguments", ["--help", "check recipe.yaml", "plugins list", "schema"])
def test_light_commands_import_nothing_heavy(project, arguments):
    command = [sys.executable, "-X", "importtime", "-P", "-m", "modelpress", *arguments.split()]
    result = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "mlflow", "onnx", "onnxruntime", "openvino", "scipy", "optuna"}


def test_inspect_counts_alike_in_a_recipe_a_file_and_a_build(project):
    from modelpress.runner.inspection import inspect_path

    project.write_recipe(["torchscript", "onnx"])
    project.run()
    net = {}
    exec(MODEL, net)
    module, saved = net["make"]().eval(), project.folder / "net.pt"
    torch.jit.trace(module, torch.zeros(1, 3, 8, 8)).save(saved)
    for path, shapes in ((project.recipe, []), (saved, ["1,3,8,8"])):
        layers = {layer.name: layer for layer in inspect_path(path, shapes, []).layers}
        assert (layers["body"].parameters, layers["body"].macs) == (8 * 72 + 8, 64 * 8 * 72)
    blind = inspect_path(saved, [], [])
    assert sum(x.parameters for x in blind.layers) == sum(p.numel() for p in module.parameters())
    printed = project.deploy("inspect", "artifacts/tiny/latest/onnx").stdout
    assert "input float32[1, 3, 8, 8]" in printed and "MACs per sample: 50,736" in printed
