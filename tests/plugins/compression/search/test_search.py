import json
from pathlib import Path

import pytest

import modelpress
from modelpress.runner.planning.plan import make_plan
from modelpress_plugins.compression.search import SearchOptions
from modelpress_plugins.compression.search.proposals import Proposals
from modelpress_plugins.compression.search.trials import Trial, pareto_front

QUANTIZED = {"uses": "quantize", "exclude": {"choose": [[], ["linear"]]}}


def search(project, **options):
    stages = ["torchscript", "simplify", {"uses": "search", "id": "best", **options}]
    project.write_recipe([*stages, "validate", "evaluate"])


def account_of(manifest):
    return json.loads(Path(manifest["directory"], "best/search.json").read_text())


def test_the_best_build_within_the_limits_wins_and_its_recipe_makes_it_again(project, tmp_path):
    stages = [{"choose": [None, "quantize"]}, {"uses": "onnx", "opset": {"choose": [17, 20]}}]
    search(project, stages=stages, minimize="kl", subject_to=[{"metric": "kl", "min": 1e-9}])
    manifest = project.run(cache=False)
    account = account_of(manifest)
    assert (manifest["status"], manifest["builds"]["best"]["precision"]) == ("passed", "int8")
    assert {name: split["samples"] for name, split in manifest["data"].items()} == {
        "calibration": 10,
        "tuning": 15,
        "evaluation": 15,
    }
    assert [trial["cached_stages"] for trial in account["trials"]] == [0, 0, 0, 1]
    winner = account["trials"][account["winner"] - 1]
    assert winner["metrics"]["kl"] != manifest["builds"]["best"]["metrics"]["kl"]

    folder = Path(manifest["directory"], "best")
    info = modelpress.load(folder).info
    assert set(info.checksums) == {"model.onnx", "recipe.yaml", "search.json"}
    assert info.source == manifest["source"]["weights"]
    overrides = {"stages.benchmark": {"uses": "simplify", "id": "unused"}}
    again = modelpress.run(
        folder / "recipe.yaml", overrides=overrides, artifacts=tmp_path / "again"
    )
    rebuilt = Path(again["directory"], "winner/model.onnx")
    assert rebuilt.read_bytes() == (folder / "model.onnx").read_bytes()

    project.write_recipe(
        [
            "torchscript",
            {
                "uses": "search",
                "stages": ["quantize", "onnx"],
                "minimize": "size_mb",
                "subject_to": [{"metric": "kl", "max": 0}],
            },
        ]
    )
    assert "none of 1 trials meets subject_to" in project.run()["stages"][1]["error"]


FRAIL = """
import os, pathlib, signal
from modelpress.api import Options, Stage, hookimpl

class Settings(Options):
    deaths: int

def run(graph, options, context):
    tally = pathlib.Path(f"deaths-{options.deaths}")
    tally.touch()
    if len(tally.read_text()) < options.deaths:
        tally.write_text(tally.read_text() + "x")
        os.kill(os.getpid(), signal.SIGKILL)
    return graph

@hookimpl
def modelpress_stages():
    return [Stage(name="frail", takes="graph", gives="graph", run="frail:run", options=Settings)]
"""


def test_on_ray_a_worker_that_dies_is_replaced_and_the_winner_is_timed(project):
    project.add_plugin("frail", FRAIL)
    stages = [{"uses": "frail", "deaths": {"choose": [1, 99]}}, "onnx"]
    search(project, stages=stages, ray="local", benchmark={"rounds": 1})
    result = project.deploy("run", "recipe.yaml", "--json")
    assert result.returncode == 0, result.stderr
    recovered, hopeless = account_of(json.loads(result.stdout))["trials"]
    assert (project.folder / "deaths-1").read_text() == "x"
    assert recovered["problem"] is None and recovered["metrics"]["latency_ms"] > 0
    assert "its Ray worker failed" in hopeless["problem"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": [QUANTIZED]}, "end with one target"),
        ({"stages": [{"uses": "onnx", "opst": 17}]}, "Did you mean 'opset'"),
        ({"stages": [{"uses": "onnx", "opset": {"between": [17, 99]}}]}, "not 99"),
        ({"stages": [{"uses": {"choose": ["onnx", "onxx"]}}]}, "no stage 'onxx'"),
        ({"stages": [{"uses": "onnx", "opset": {"between": [20]}}]}, "not a range"),
        ({"stages": ["onnx"], "minimize": "latency"}, "Did you mean 'latency_ms'"),
    ],
)
def test_every_choice_is_checked_before_any_work(project, options, message):
    search(project, **options)
    with pytest.raises(modelpress.InputError, match=message):
        make_plan(project.recipe)


def test_proposals_close_in_on_a_limit_and_never_repeat():
    stages = [{"uses": "quantize", "smoothing": {"between": [0.01, 1.0]}}, "onnx"]
    limit = {"metric": "kl", "max": 0.3}
    options = SearchOptions(stages=stages, maximize="top1", subject_to=[limit], trials=30)
    proposals = Proposals(options)
    while trials := proposals.ask(1):
        trials[0].metrics = dict.fromkeys(["top1", "kl"], trials[0].stages[0]["smoothing"])
        proposals.tell(trials[0])
    tried = [trial.metrics["kl"] for trial in proposals.trials]
    assert len(set(tried)) == 30
    assert max(value for value in tried if value <= 0.3) > 0.28


def test_the_front_holds_the_trials_that_none_beats():
    options = SearchOptions(stages=["onnx"], subject_to=[{"metric": "kl", "max": 1}])
    points = [(3, 0.1), (1, 2.0), (2, 0.5), (2.5, 0.5), (4, 0.2)]
    trials = [
        Trial(n, [], metrics={"latency_ms": ms, "kl": kl}) for n, (ms, kl) in enumerate(points)
    ]
    assert [trial.number for trial in pareto_front(trials, options)] == [1, 2, 0]
