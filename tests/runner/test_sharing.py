"""What a run does once, or side by side, changes nothing of what it makes."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest

from modelpress import InputError
from modelpress.api import Context, SharedResults, Worker, load_graph, save_graph, usable_cores
from modelpress.files.hashes import files_in, folder_digests
from modelpress.runner.caching.cache import Cache, bytes_of
from modelpress.runner.stages import execution, shared
from modelpress.testing import import_graph, run_stage, small_model, split_of
from tests.projects import INT8, ran

WIDE = """
from torch import nn

def make():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 2048), nn.ReLU(), nn.Linear(2048, 6))
"""
WEIGHT_BYTES = 192 * 2048 * 4

TARGET = """
import os, signal
from modelpress.api import InputError, Options, Stage, StageError, Written, hookimpl

class Settings(Options):
    fault: str = ""

def run(graph, options, context):
    context.facts["pid"] = os.getpid()
    if options.fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if options.fault:
        raise {"input": InputError, "stage": StageError, "bug": KeyError}[options.fault]("no")
    return Written("mine")

@hookimpl
def modelpress_stages():
    common = dict(takes="graph", gives="build", run="mine:run", options=Settings)
    return [Stage(name="mine", side_by_side=True, **common), Stage(name="alone", **common)]
"""

needs_cores = pytest.mark.skipif(usable_cores() < 2, reason="it needs two cores")


def builds_of(manifest):
    return {id: folder_digests(Path(manifest["directory"], id)) for id in manifest["builds"]}


def test_builds_are_the_same_bytes_in_forks_and_in_turn(project, monkeypatch):
    symmetric = {"uses": "quantize", "id": "symmetric", "from": "simplify", "scheme": "ncnn"}
    targets = ["onnx", "mkldnn", "openvino"]
    project.write_recipe(
        ["torchscript", "simplify", "litert", "pnnx", "quantize", *targets, symmetric, "ncnn"]
    )
    monkeypatch.setattr(execution, "has_room", lambda forks, size: True)
    forked = project.run(cache=False)
    monkeypatch.setattr(execution, "has_room", lambda forks, size: False)
    monkeypatch.setattr(shared, "MOST_BYTES", -1)
    in_turn = project.run(cache=False)
    assert builds_of(forked) == builds_of(in_turn) and len(forked["builds"]) == 6
    assert ran(forked) == ran(in_turn)


@needs_cores
def test_only_a_target_that_allows_it_runs_in_a_fork(project):
    project.add_plugin("mine", TARGET)
    ids = {"first": "mine", "second": "mine", "third": "alone", "last": "mine"}
    project.write_recipe(["torchscript", *({"uses": v, "id": k} for k, v in ids.items())])
    stages = project.run(cache=False)["stages"][1:]
    assert [x["id"] for x in stages if x["facts"]["pid"] != os.getpid()] == ["first"]


@needs_cores
@pytest.mark.parametrize(
    ("fault", "error"), [("crash", "crashed (signal 9"), ("stage", "no"), ("bug", "KeyError: 'no'")]
)
def test_a_fault_in_a_fork_fails_that_stage_alone(project, fault, error):
    project.add_plugin("mine", TARGET)
    project.write_recipe(["torchscript", {"uses": "mine", "fault": fault}, "onnx"])
    manifest = project.run()
    assert error in manifest["stages"][1]["error"] and list(manifest["builds"]) == ["onnx"]
    with pytest.raises(InputError, match="stage 'mine': no"):
        project.run("stages.mine.fault=input")


def test_a_second_scheme_runs_no_calibration_and_gets_the_same_graph(tmp_path):
    model = small_model()
    graph = import_graph(model)
    split = split_of(np.concatenate([model.random_inputs(seed)[0] for seed in range(30)]))

    def quantized(scheme, results):
        passes, folder = [], tmp_path / "graph"
        context = Context(tmp_path, splits={"calibration": split}, shared=results)
        context.progress = lambda items, doing, total: passes.append(doing) or iter(items)
        save_graph(run_stage("quantize", graph, context, scheme=scheme, smoothing=False), folder)
        return folder_digests(folder), {x for x in passes if x.startswith(("calib", "gathering"))}

    alone, passes = quantized("ncnn", SharedResults())
    quantized("affine", results := SharedResults())
    assert passes == {"calibrating", "gathering histograms"}
    assert quantized("ncnn", results) == (alone, set())


@pytest.mark.skipif(usable_cores() > 4, reason="benchmark then has other threads")
def test_a_build_is_loaded_once_for_all_measuring_and_no_worker_is_left(project, monkeypatch):
    started, start = [], Worker.__init__

    def note(worker, *arguments):
        start(worker, *arguments)
        started.append(worker)

    monkeypatch.setattr(Worker, "__init__", note)
    project.write_recipe([*INT8, {"uses": "benchmark", "rounds": 1}])
    assert project.run()["status"] == "passed"
    assert [worker.label for worker in started].count("the build 'onnx'") == 1
    assert not any(psutil.pid_exists(worker.pid) for worker in started)


def test_the_cache_holds_each_tensor_once_and_mends_a_shared_one(project):
    project.write("model.py", WIDE)
    quantize = {"uses": "quantize", "smoothing": False, "budget": None}
    project.write_recipe(["torchscript", "simplify", quantize, "onnx", "mkldnn", "validate"])
    good, cache = builds_of(project.run()), Cache(project.artifacts)
    # The float weights, and their integers in the graphs and in each of two builds.
    assert 1.7 * WEIGHT_BYTES < bytes_of(cache.entries()) < 2.3 * WEIGHT_BYTES
    largest = max(files_in(cache.root / "contents"), key=lambda path: path.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(1000)
        file.write(b"damage")
    manifest = project.run()
    assert ran(manifest) == ["torchscript", "simplify", "quantize"] and builds_of(manifest) == good
    assert ran(project.run()) == []
    cache.trim(0)
    assert sum(path.stat().st_size for path in files_in(cache.root)) == 0


def test_a_graph_in_parts_loads_as_it_was_saved(project, tmp_path):
    project.write("model.py", WIDE)
    project.write_recipe(["torchscript", {"uses": "quantize", "budget": None}, "onnx"])
    project.run()
    (folder,) = project.artifacts.glob(".cache/stages/*/simulation")
    graph = load_graph(folder)
    save_graph(graph, tmp_path / "whole")
    weight = max(load_graph(tmp_path / "whole").constants(), key=lambda value: value.data.size)
    np.testing.assert_array_equal(weight.data, weight.quantized.dequantize(), strict=True)
    (folder / "0.npy").write_bytes(b"")
    with pytest.raises(InputError, match="does not hold a whole graph"):
        load_graph(folder)
