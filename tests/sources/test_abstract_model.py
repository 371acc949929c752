"""Sources that are not one PyTorch module, from plugins that import only `modelpress.api`."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import modelpress
from modelpress.api import AbstractModel, InputError, Model, ModelOptions, TensorSpec, write_build
from modelpress.runner.inspection import inspect_path
from modelpress.sources.opening import complete, open_model
from modelpress.testing import assert_stage_conforms, import_graph, small_model
from tests.projects import ran
from tests.sources.two_parts import WIDTH, Transcriber


def install(project, name):
    project.add_plugin(name, Path(__file__).with_name(f"{name}.py").read_text())


def write_onnx(path, seed=0):
    """Write a residual MLP, and return the same function in NumPy."""
    rng = np.random.default_rng(seed)
    shapes = {"w1": (16, 16), "b1": (16,), "w2": (6, 16), "b2": (6,)}
    w = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Gemm", ["x", "w1", "b1"], ["h"], "hidden", transB=1),
        helper.make_node("Relu", ["h"], ["r"], "activation"),
        helper.make_node("Add", ["r", "x"], ["s"], "residual"),
        helper.make_node("Gemm", ["s", "w2", "b2"], ["logits"], "head", transB=1),
    ]
    x, logits = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])
        for name, size in (("x", 16), ("logits", 6))
    )
    weights = [numpy_helper.from_array(array, name) for name, array in w.items()]
    graph = helper.make_graph(nodes, "mlp", [x], [logits], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return lambda x: (np.maximum(x @ w["w1"].T + w["b1"], 0) + x) @ w["w2"].T + w["b2"]


SAMPLES = np.random.default_rng(1).normal(size=(80, 16)).astype(np.float32)


def onnx_recipe(project, stages, **data):
    install(project, "onnx_file")
    path = project.folder / "mlp.onnx"
    function = write_onnx(path)
    np.savez(project.folder / "samples.npz", x=SAMPLES, labels=function(SAMPLES).argmax(1))
    project.write_recipe(
        stages,
        model={"uses": "onnx-file", "path": str(path), "labels": list("abcdef")},
        data={"uses": "arrays", "path": "samples.npz", "calibration": 40, **data},
    )
    return path


def test_an_onnx_file_goes_through_a_whole_recipe(project):
    timing = {"uses": "benchmark", "threads": 1, "rounds": 1, "layers": False}
    stages = ["toy-import", "simplify", "quantize", "onnx", "validate", "evaluate", timing]
    path = onnx_recipe(project, stages)
    manifest = project.run()
    assert manifest["status"] == "passed"
    source, build = manifest["source"], manifest["builds"]["onnx"]
    assert source["weights"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert source["metrics"]["top1"] == 100
    assert (build["precision"], build["verdict"]) == ("int8", "passed")
    assert build["metrics"]["agreement"] == build["metrics"]["top1"] >= 90
    ratio = source["metrics"]["latency_ms"] / build["metrics"]["latency_ms"]
    assert build["metrics"]["speedup"] == pytest.approx(ratio, rel=0.01)
    assert modelpress.load(Path(manifest["directory"], "onnx")).info.labels == list("abcdef")


def test_the_cache_notices_a_changed_file(project):
    path = onnx_recipe(project, ["toy-import", "onnx"])
    project.run()
    assert ran(project.run()) == []
    changed = write_onnx(path, seed=2)
    manifest = project.run()
    assert ran(manifest) == ["toy-import", "onnx"]
    built = modelpress.load(Path(manifest["directory"], "onnx"))
    np.testing.assert_allclose(np.ravel(built(SAMPLES[:1])), changed(SAMPLES[0]), atol=2e-6)


def test_distill_finds_the_imported_graph_equal_to_its_onnx_teacher(project):
    distill = {"uses": "distill", "loss": "mse", "label_weight": 0, "precision": "fp32"}
    onnx_recipe(project, ["toy-import", distill | {"epochs": 1}, "onnx"], train=30)
    loss, _ = project.run()["stages"][1]["facts"]["held_out_loss"].split(" to ")
    assert float(loss) < 1e-10


def test_inspect_and_the_test_kit_take_an_onnx_file(project):
    path = onnx_recipe(project, ["toy-import", "onnx"])
    found = inspect_path(project.recipe, [], [])
    assert (found.inputs, found.outputs) == (["x float32[1, 16]"], ["logits float32[1, 6]"])
    assert {layer.name: layer.macs for layer in found.layers}["head"] == 6 * 16
    from onnx_file import OnnxFile

    assert_stage_conforms("toy-import", model=OnnxFile(path))
    with pytest.raises(InputError, match="only an ONNX file, and the source gave a PyTorch module"):
        import_graph(small_model("mlp"), "toy-import")


@pytest.mark.parametrize("importer", ["torchscript", "torch-export"])
def test_the_pytorch_importers_refuse_an_onnx_file(project, importer):
    onnx_recipe(project, [importer, "onnx"])
    with pytest.raises(InputError, match="only a PyTorch module, and the source gave an ONNX file"):
        project.run()


@pytest.mark.parametrize("importer", ["torchscript", "torch-export"])
def test_built_parts_step_to_what_pytorch_gives_without_a_cache(project, importer):
    install(project, "two_parts")
    model = open_model("two-parts", ModelOptions(dims={"past": 3}))
    assert model.parts["decoder"].dims == {"frames": 32, "past": 3}
    encoder, decoder = (
        modelpress.load(
            write_build("onnx", import_graph(part, importer), project.folder / name).folder
        )
        for name, part in model.parts.items()
    )
    features, tokens = model.random_inputs(dims={"frames": 5})[0], np.array([[3, 9, 0, 7, 7, 1]])
    state = model.parts["decoder"].state
    fed = {"memory": encoder(features)[0]} | dict.fromkeys(
        state, np.zeros((1, 0, WIDTH), np.float32)
    )
    scores = []
    for token in np.split(tokens, 6, axis=1):
        fed["token"] = token
        outputs = decoder(*(fed[spec.name] for spec in model.parts["decoder"].inputs))
        fed |= {name: outputs[position] for name, position in state.items()}
        scores.append(outputs[0])
    assert fed["keys"].shape == (1, 6, WIDTH)
    (expected,) = model.run([features, tokens])
    np.testing.assert_allclose(np.concatenate(scores, 1), expected, atol=2e-6)


def test_a_recipe_refuses_a_model_of_several_parts(project):
    install(project, "two_parts")
    project.write_recipe(model={"uses": "two-parts"}, data=None)
    with pytest.raises(InputError, match=r"parts \(encoder, decoder\).*one build per target"):
        project.run()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"state": {"cache": 1}}, "feeds 'cache' from output 1. Give one of the inputs token, "),
        ({"state": {"keys": 3}}, "position, below 3"),
        ({"state": {"keys": "output_1"}}, "position, below 3"),
        ({"state": {"keys": 0}}, r"float32\[1, past, 8\], from output 0, which is float32\[1, 1, "),
        ({"state": {"token": 1}}, r"'token', int64\[1, 1\], from output 1"),
        ({"inputs": [TensorSpec(shape=(1,))]}, "the model does not run"),
        ({"inputs": [TensorSpec(shape=(None, 1))]}, "'input' has a dimension with no size or name"),
    ],
)
def test_a_faulty_part_is_named(changes, message):
    model = Transcriber()
    model.parts["decoder"] = replace(model.parts["decoder"], **changes)
    with pytest.raises(InputError, match=f"in the part 'decoder', .*{message}"):
        complete(model, {})


def test_a_bare_module_is_no_model():
    model = Transcriber()
    model.parts["encoder"] = torch.nn.ReLU()
    with pytest.raises(InputError, match=r"the part 'encoder' is a ReLU\. Wrap"):
        complete(model, {})


class Doubling(AbstractModel):
    inputs = (TensorSpec(shape=(1, 3)),)

    def run(self, inputs):
        return inputs[0] * 2

    def weights_digest(self):
        return ""


def test_run_must_return_a_list():
    with pytest.raises(InputError, match=r"Doubling.run\(\) must return a list of NumPy arrays"):
        complete(Doubling(), {})


def test_a_model_that_cannot_limit_its_threads_is_not_timed():
    with pytest.raises(InputError, match="Doubling cannot be timed"):
        Doubling().set_threads(1)


def test_model_keeps_its_positional_fields():
    names = ["module", "inputs", "dims", "preprocess", "labels", "program", "tokenize"]
    names += ["integer_limits", "notes"]
    assert vars(Model(*names)).items() >= {name: name for name in names}.items()
