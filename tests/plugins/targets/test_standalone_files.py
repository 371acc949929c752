"""What a build's files say of themselves, to a runtime that has never heard of modelpress."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import openvino
import pytest

import modelpress
from modelpress.testing import build
from tests.plugins.targets.onnx.checks import quantized
from tests.zoo import CASES, max_error

LABELS = ['a "cat"', "<b>&amp;", "é\n猫", "", " 1", "\x01"]
PREPROCESS = {"resize": 10, "mean": [0.1, 0.2, 0.3], "std": [1.0, 2.0, 4.0]}


def test_the_files_carry_labels_preprocessing_and_settings(project):
    model = {"uses": "python", "factory": "model.py:make", "inputs": [[1, 3, 8, 8]]}
    stages = ["torchscript", "simplify", "onnx", "openvino"]
    project.write_recipe(stages, model=model | {"labels": LABELS, "preprocess": PREPROCESS})
    manifest, run = project.run(), project.artifacts / "tiny/latest"
    session = onnxruntime.InferenceSession(run / "onnx/model.onnx")
    core = openvino.Core()
    read = core.read_model(run / "openvino/model.xml")
    described = json.loads((run / "onnx/build.json").read_text())["preprocess"]
    assert described.items() >= PREPROCESS.items()
    for found in (session.get_modelmeta().custom_metadata_map, read.get_rt_info("model").value):
        assert json.loads(found["labels"]) == LABELS
        assert json.loads(found["preprocess"]) == described

    plain = core.compile_model(read, "CPU")
    assert plain.get_property("DYNAMIC_QUANTIZATION_GROUP_SIZE") == 0
    compiled = core.compile_model(read, "CPU", read.get_rt_info("runtime_options").astype(dict))
    image = np.random.default_rng(0).normal(size=(1, 3, 8, 8)).astype(np.float32)
    assert max_error(compiled(image)[0], modelpress.load(run / "openvino")(image)[0]) < 1e-6

    assert manifest["builds"]["onnx"]["oldest_runtime"]["because"] == "opset 21"
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "onnxruntime ≥ 1.18" in page and "openvino ≥ 2025.4" in page


INT4 = {"scheme": "weights", "bits": 4, "group_size": 16}
NEEDS = [
    # The target, its options, the case, how it is quantized, the release, and the one before it.
    ("onnx", {"opset": 17}, "residual_network", None, "1.15", None),
    ("onnx", {"opset": 20}, "residual_network", None, "1.17", "1.16"),
    ("onnx", {}, "residual_network", {}, "1.18", "1.17"),
    ("onnx", {}, "transformer_encoder", INT4, "1.19", "1.18"),
    ("onnx", {}, "avg_pool2d", None, "1.25", "1.24"),
    ("onnx", {}, "pad_then_window", None, "1.32", "1.31"),
    ("openvino", {}, "residual_network", None, "2025.4", "2025.3"),
]
PLAIN_RUN = """
import sys
import numpy as np

package, folder = sys.argv[1:]
inputs, runtime = list(np.load("inputs.npz").values()), __import__(package)
if package == "openvino":
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    outputs = runtime.Core().compile_model(folder + "/model.xml", "CPU", settings)(inputs).values()
else:
    session = runtime.InferenceSession(folder + "/model.onnx")
    outputs = session.run(None, dict(zip([x.name for x in session.get_inputs()], inputs)))
np.savez("outputs.npz", *outputs)
"""


def built(target, options, name, quantizing, folder):
    graph = (
        CASES[name].graph() if quantizing is None else quantized(CASES[name], folder, **quantizing)
    )
    return build(target, graph, folder / "result", **options)


@pytest.mark.parametrize(("target", "options", "name", "quantizing", "version", "_"), NEEDS[:-1])
def test_the_oldest_runtime_follows_from_what_the_file_uses(
    target, options, name, quantizing, version, _, tmp_path
):
    assert built(target, options, name, quantizing, tmp_path).info.oldest_runtime.version == version


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the old releases have no wheels for it")
@pytest.mark.parametrize(("target", "options", "name", "quantizing", "version", "before"), NEEDS)
def test_that_release_runs_the_file_and_the_one_before_does_not(
    target, options, name, quantizing, version, before, tmp_path
):
    result, inputs = built(target, options, name, quantizing, tmp_path), CASES[name].trials()[0]
    package, expected = result.info.oldest_runtime.package, modelpress.load(result.folder)(*inputs)
    np.savez(tmp_path / "inputs.npz", *inputs)

    def is_right(release):
        site = tmp_path / release
        pip = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-compile",
            "--target",
            site,
        ]
        subprocess.run([*pip, f"{package}=={release}.*", "numpy<2"], check=True)
        command = [sys.executable, "-c", PLAIN_RUN, package, result.folder]
        quiet = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
        if subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": site, **quiet}).returncode:
            return False
        outputs = np.load(tmp_path / "outputs.npz").values()
        return max(map(max_error, outputs, expected)) < (1e-5 if quantizing is None else 0.02)

    assert is_right(version)
    assert before is None or not is_right(before)
