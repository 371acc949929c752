"""Each reported kind of model is right on every target, or refused by op and layer."""

import json

import numpy as np
import pytest

import modelpress
from modelpress.api import UnsupportedOp, execute
from modelpress.testing import build
from tests.plugins.targets.onnx.checks import in_this_process  # noqa: F401
from tests.zoo import assert_matches
from tests.zoo.bug_reports import REPORTED

TARGETS = ("onnx", "openvino", "mkldnn", "pnnx", "ncnn", "litert")
QUICK = (
    *("scatter_duplicates", "scatter_reductions", "packed_gru", "repeat_by_duration"),
    *("repeat_then_upsample", "autograd_function", "autograd_variants", "stft_mask_istft"),
    *("fourier_unit_dynamic", "matrix_inverse", "roi_align_any_boxes"),
)
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in REPORTED]


def assert_right(run, case):
    """`assert_matches` opens the source on made-up inputs, which some of these refuse."""
    assert_matches(run, case, source=case.model())


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", NAMES)
def test_a_build_matches_pytorch(name, target, tmp_path):
    case = REPORTED[name]
    try:
        folder = build(target, case.graph(), tmp_path).folder
    except UnsupportedOp as refusal:
        assert target in case.refused_by and "(layer '" in str(refusal), refusal
    else:
        assert_right(modelpress.load(folder, 1), case)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in REPORTED.items() if case.exportable])
def test_torch_export_imports_it_too(name):
    graph = REPORTED[name].graph("torch-export")
    assert_right(lambda *arrays: execute(graph, arrays), REPORTED[name])


def run_packed_gru(project, stages, **keys):
    (project.folder / "packed.py").write_text(
        "from tests.zoo.bug_reports import PackedReader as make\n"
    )
    model = {"uses": "python", "factory": "packed.py:make", "inputs": REPORTED["packed_gru"].inputs}
    stages = [{"uses": name} for name in stages]
    project.recipe.write_text(
        json.dumps({"name": "packed", "model": model, "stages": stages} | keys)
    )
    return modelpress.run(project.recipe, artifacts=project.folder / "artifacts")


def test_a_model_that_refuses_made_up_inputs_says_why(project):
    with pytest.raises(modelpress.api.InputError, match=r"(?s)Length of all samples.*`data` or"):
        run_packed_gru(project, ["torchscript"])


@pytest.mark.parametrize(
    "later", [[], pytest.param(["mkldnn", "validate", "benchmark"], marks=pytest.mark.slow)]
)
def test_the_data_gives_the_example(project, later):
    rng = np.random.default_rng(0)
    x, lengths = rng.normal(size=(12, 6, 4)).astype("float32"), rng.integers(1, 7, 12)
    np.savez(project.folder / "samples.npz", x=x, lengths=lengths, labels=lengths % 2)
    data = {"uses": "arrays", "path": "samples.npz"}
    assert run_packed_gru(project, ["torchscript", *later], data=data)["status"] == "passed"
