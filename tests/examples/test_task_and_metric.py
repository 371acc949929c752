"""The example task and metric are installed and used as a stranger's would be."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import modelpress
from modelpress.api import Judge, Model, task_of
from modelpress.reports.summary import render_summary
from modelpress.results.manifest import Manifest
from modelpress.testing import import_graph, model_of, split_of
from tests.projects import forget_plugins
from tests.scaffold.installing import install

EXAMPLES = Path(__file__).parents[2] / "examples"


def installed(name, project):
    leftovers = shutil.ignore_patterns("build", "artifacts", "*.egg-info")
    folder = shutil.copytree(EXAMPLES / name, project.folder / "example", ignore=leftovers)
    install(folder, project)
    forget_plugins()
    project.recipe = folder / "recipe.yaml"
    return runpy.run_path(folder / "model.py")


def test_a_gate_a_search_and_the_reports_all_use_the_metric(project):
    installed("modelpress-metric", project)
    manifest = project.run()
    folder, value = Path(manifest["directory"]), manifest["builds"]["search"]["metrics"]["snr_db"]
    assert (manifest["status"], manifest["gates"][0]["value"]) == ("passed", value)
    small, large = sorted(
        (t["metrics"] for t in json.loads((folder / "search/search.json").read_text())["trials"]),
        key=lambda metrics: metrics["size_mb"],
    )
    assert small["snr_db"] < 35 < large["snr_db"]
    assert manifest["builds"]["search"]["precision"] == "int8"
    assert f"{value:.1f} dB" in (folder / "report.html").read_text(encoding="utf-8")

    shutil.rmtree(project.folder / "site")
    forget_plugins()
    summary = render_summary(Manifest.read(folder))
    assert "| SNR |" in summary and summary == (folder / "summary.md").read_text(encoding="utf-8")


def test_a_regression_is_distilled_quantized_and_scored_by_its_own_measures(project):
    example = installed("modelpress-regression", project)
    manifest = project.run()
    assert manifest["status"] == "passed"
    stages = {stage["id"]: stage for stage in manifest["stages"]}
    assert stages["distill"]["facts"]["training"].startswith("drift, with labels")
    assert stages["distill"]["facts"]["best_epoch"] > 0 and not stages["evaluate"]["warnings"]

    torch.manual_seed(0)
    source = example["net"]().requires_grad_(False)
    torch.manual_seed(0)
    evaluated = np.random.RandomState(0).permutation(400)[300:]
    inputs, targets = example["samples"]()[evaluated]
    build = modelpress.load(Path(manifest["directory"], "onnx"))
    got, wanted = torch.tensor(build(inputs.numpy())[0][:, 0]), source(inputs)[:, 0]
    worse = (got - targets).abs() - (wanted - targets).abs()
    l1, record = torch.nn.functional.l1_loss, manifest["builds"]["onnx"]
    expected = {"mae": l1(got, targets), "mae_drop": worse.mean(), "drift": l1(got, wanted)}
    for name, value in expected.items():
        assert record["metrics"][name] == pytest.approx(value.item(), abs=1e-5)
    assert record["standard_errors"]["mae_drop"] == pytest.approx(stats.sem(worse), rel=1e-3)
    assert build.info.task == {"uses": "regression"} and "kl" not in record["metrics"]

    other = torch.nn.Linear(8, 1).requires_grad_(False)
    exact, rough = (import_graph(model_of(net, [["batch", 8]])) for net in (source, other))
    task, split = task_of(Model(None, task="regression")), split_of(inputs.numpy())
    loss = task.infidelity(Judge(exact, split, split, task).error(rough).figures)
    assert loss == pytest.approx(l1(other(inputs), source(inputs)).item(), rel=1e-5)

    with pytest.raises(modelpress.InputError, match="'kl' is a metric of the task"):
        project.run("stages.evaluate.metrics=[kl]")
