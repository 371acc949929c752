from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import modelpress
from modelpress.api import StageError
from modelpress.testing import build
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import RESNET, in_this_process  # noqa: F401
from tests.plugins.targets.onnx.variants import Weight, floats, graph_of


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build("openvino", RESNET.graph(), tmp_path_factory.mktemp("resnet"))


def test_fp32_means_fp32(built):
    assert built.info.precision == "fp32" and checks.errors(built, RESNET)[0] < 1e-5
    assert set(checks.contents(built)) == {"build.json", "model.xml", "model.bin"}


def test_the_files_are_the_same_every_time(built, tmp_path):
    assert checks.contents(build("openvino", RESNET.graph(), tmp_path)) == checks.contents(built)


def test_loading_imports_only_openvino_and_leaves_no_telemetry_id(built, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("OPENVINO_TELEMETRY_OPTOUT", raising=False)
    code = "import os, modelpress; print(os.environ['OPENVINO_TELEMETRY_OPTOUT'])"
    assert checks.run_python(code).strip() == "1"
    assert checks.packages_loaded_by(built) == {"openvino"}
    assert list(tmp_path.iterdir()) == []


def test_results_outlive_later_calls_from_any_thread(built):
    run, source = modelpress.load(built.folder), checks.source_of(RESNET)
    trials = [source.random_inputs(seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: run(*inputs), trials))
    assert np.allclose(results, [source.run(inputs) for inputs in trials], atol=1e-5)


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_failed_call_raises_and_spoils_no_other(threads, tmp_path):
    """On one thread OpenVINO itself would return the previous call's numbers."""
    x = floats(3, 4)
    graph, _ = graph_of([("add", {"input": x, "other": Weight(x)})], dynamic=True)
    run = modelpress.load(build("openvino", graph, tmp_path).folder, threads)
    run(x)
    with pytest.raises(RuntimeError):
        run(floats(5, 4))
    assert np.array_equal(run(2 * x)[0], 3 * x)


def test_a_crash_of_the_converter_only_fails_the_stage(tmp_path, monkeypatch):
    (tmp_path / "openvino.py").write_text("import os\nos.abort()\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(StageError, match="OpenVINO's converter crashed"):
        build("openvino", RESNET.graph(), tmp_path)
