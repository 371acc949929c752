import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch import nn

import modelpress
from modelpress.api import InputError
from modelpress.builds.build import ServedBuild
from modelpress.serving.checksums import checksums_of
from tests.plugins.targets.litert.files import operators_in, probed_errors
from tests.plugins.targets.litert.test_int8 import PARTLY_INT8, WHOLLY_INT8
from tests.plugins.targets.litert.test_rules import REFUSED
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.pnnx.builds import RESNET, case_of, findings
from tests.zoo import CASES, max_error

IMAGE = CASES["dynamic_image"]


def rewrite_file(built, change):
    path, info = built.folder / "model.tflite", built.info
    path.write_bytes(change(path.read_bytes()))
    (built.folder / "build.json").unlink()
    info.model_copy(update={"checksums": checksums_of(built.folder)}).write(built.folder)


def test_threads_may_call_at_once_with_different_sizes(write):
    run, trials = modelpress.load(write(IMAGE.graph()).folder, 2), IMAGE.trials()
    expected = [checks.source_of(IMAGE).run(inputs)[0] for inputs in trials]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: run(*inputs)[0], trials * 40))
    for got, want in zip(results, expected * 40, strict=True):
        assert got.shape == want.shape and max_error(got, want) < 1e-5


def test_an_input_that_is_too_small_is_an_error_and_the_next_call_works(write):
    case = case_of(lambda: nn.Conv2d(3, 4, 5, 2), [1, 3, "height", 9], dims={"height": 9})
    run, inputs = modelpress.load(write(case.graph()).folder, 1), case.trials()[0]
    for height in (4, 1, 0):
        with pytest.raises(InputError, match="Check their sizes"):
            run(np.ones((1, 3, height, 9), np.float32))
    assert max_error(run(*inputs)[0], checks.source_of(case).run(inputs)[0]) < 1e-5


def test_a_damaged_file_is_an_input_error(write):
    built = write(RESNET.graph())
    rewrite_file(built, lambda content: content[: len(content) // 2])
    with pytest.raises(InputError, match=r"litert cannot load .*Build it again"):
        modelpress.load(built.folder)


@pytest.mark.parametrize("options", [None, {"scheme": "litert"}], ids=["fp32", "int8"])
def test_validate_names_the_layer_that_is_wrong(options, write, tmp_path):
    built = write(checks.quantized(RESNET, tmp_path, **options) if options else RESNET.graph())
    assert not findings(built, RESNET).misses
    (weight,) = [x for op in operators_in(built) for x in op.inputs if b"down.0.weight" in x.name]
    old = weight.data.view(np.int8 if options else np.float32)
    rewrite_file(built, lambda content: content.replace(old.tobytes(), (-old).tobytes()))
    assert "The first layer that diverges is 'down.0'" in findings(built, RESNET).misses[0]


@pytest.mark.parametrize("name", ["residual_network", "dynamic_text", "shared_weights"])
def test_values_and_times_are_given_by_layer(name, write):
    case = CASES[name]
    built = write(case.graph(), precision="fp16", channels_last=True)
    times = ServedBuild(built.folder, 1).profile(case.trials()[0])
    assert checks.weighted_layers(case) <= set(times) and min(times.values()) > 0
    errors = probed_errors(built, case)
    assert len(errors) > 3 and max(errors) < 1e-5


def test_running_a_build_loads_no_other_runtime(write):
    assert checks.packages_loaded_by(write(RESNET.graph())) == set()


_IN_AN_OLD_RELEASE = """
import json, sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter
for folder in json.loads(sys.argv[1]):
    run = Interpreter(f"{folder}/model.tflite").get_signature_runner()
    np.savez(f"{folder}/outputs.npz", **run(**np.load(f"{folder}/inputs.npz")))
"""


@pytest.mark.slow
def test_the_oldest_runtime_that_a_build_names_runs_it(write, tmp_path):
    builds = {
        write(case.graph()).folder: case for name, case in CASES.items() if name not in REFUSED
    }
    for case in WHOLLY_INT8 + PARTLY_INT8:
        builds[write(checks.quantized(case, tmp_path, scheme="litert")).folder] = case
        builds[write(case.graph(), precision="fp16").folder] = case
    runs = {folder: modelpress.load(folder, 1) for folder in builds}
    for folder, case in builds.items():
        names = [spec.name for spec in runs[folder].info.inputs]
        np.savez(folder / "inputs.npz", **dict(zip(names, case.trials()[0], strict=True)))
    (version,) = {run.info.oldest_runtime.version for run in runs.values()}
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        "--target",
        tmp_path / "old",
    ]
    subprocess.run([*install, f"ai-edge-litert=={version}", "numpy<2"], check=True)
    command = [sys.executable, "-S", "-c", _IN_AN_OLD_RELEASE, json.dumps(list(map(str, builds)))]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(tmp_path / "old")})
    for folder, case in builds.items():
        run, old = runs[folder], np.load(folder / "outputs.npz")
        # Kernels may round a half the other way, which is a step of an output's 7 bits or more.
        tolerance = 0.05 if run.info.precision == "int8" else 1e-5
        for spec, want in zip(run.info.outputs, run(*case.trials()[0]), strict=True):
            assert max_error(old[spec.name], want) <= tolerance, (case.name, run.info.precision)
