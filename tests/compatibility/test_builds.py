"""A release's builds and saved graphs compute what they computed in that release."""

import json
import pkgutil
import shutil

import pytest

import modelpress
from modelpress.api import Context, execute, load_graph, simulated
from modelpress.testing import build, run_stage, split_of
from tests.compatibility.interface import deploy
from tests.compatibility.recorded import each, each_release, error, recorded

pytestmark = pytest.mark.filterwarnings("ignore:this CPU has no")

# Another CPU may round an activation to the next step, or have bf16 where the first had not.
# ONNX Runtime rounds the input of a 4-bit layer to 8 bits.
TOLERANCES = {"affine": 0.01, "ncnn": 0.01, "dynamic": 0.01, "bf16": 0.02, "weights4": 0.02}


def tolerance(name):
    return TOLERANCES.get(name.rpartition("-")[2], 1e-5)


@each("artifacts/builds/latest/*/")
def test_the_build_computes_what_it_did(release, path):
    loaded, written = modelpress.load(path), json.loads((path / "build.json").read_text())
    (output,) = loaded(recorded(release, "input"))
    assert error(output, recorded(release, path.name)) < tolerance(path.name)
    assert (loaded.info.target, loaded.info.precision) == (written["target"], written["precision"])
    assert list(loaded.info.labels) == written["labels"]
    assert f"Layers: {len(written['layers'])}." in deploy("inspect", path)


@each("graphs/*")
def test_the_graph_computes_what_it_did_and_can_be_built(release, path, tmp_path):
    graph, inputs = load_graph(path), [recorded(release, "input")]
    assert graph.scheme == json.loads((path / "graph.json").read_text())["scheme"]
    assert error(execute(graph, inputs)[0], recorded(release, "pytorch")) < 1e-5
    expected = recorded(release, f"graphs/{path.name}")
    assert error(execute(simulated(graph), inputs)[0], expected) < tolerance(path.name)
    built = build("ncnn" if path.name == "ncnn" else "onnx", graph, tmp_path)
    assert error(modelpress.load(built.folder)(*inputs)[0], expected) < tolerance(path.name)


@each_release
@pytest.mark.parametrize("scheme", ["affine", "ncnn", "dynamic", "weights"])
def test_a_scheme_rounds_to_the_bits_that_it_did(release, scheme, tmp_path):
    def bits(graph):
        return [value.quantized.bits for value in graph.constants() if value.quantized]

    context = Context(tmp_path, splits={"calibration": split_of(recorded(release, "input"))})
    graph = run_stage("quantize", load_graph(release / "graphs/fp32"), context, scheme=scheme)
    assert bits(graph) == bits(load_graph(release / "graphs" / scheme)) != []


@each_release
def test_its_recipes_are_valid(release, tmp_path):
    for file in [release / "model.py", *release.glob("*.yaml")]:
        shutil.copy(file, tmp_path)
    printed = deploy("check", tmp_path / "builds.yaml", tmp_path / "gated.yaml")
    assert printed.count("is valid") == 2


@each_release
def test_the_pnnx_reader_works_as_its_manual_showed(release):
    reader = pkgutil.resolve_name("modelpress_plugins.pnnx.runtime:PnnxModel")
    folder = release / "artifacts/builds/latest/pnnx-fp32"
    model = reader(folder / "model.pnnx.param", folder / "model.pnnx.bin")
    assert error(model(recorded(release, "input"))[0], recorded(release, "pytorch")) < 1e-5
