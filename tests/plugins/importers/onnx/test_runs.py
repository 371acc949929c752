"""Whole recipes on an ONNX file."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers

import modelpress
from modelpress.api import InputError, execute
from modelpress.runner.inspection import inspect_path
from modelpress.testing import assert_stage_conforms, import_graph, small_model
from modelpress_plugins.measuring.validate.modules import locate_in_source
from tests.plugins.importers.onnx.files import assert_same, opened, parsed
from tests.projects import ran

NETWORK = """(float[batch, 3, 8, 8] "input:0") => (float[batch, 6] "scores/0") {
    ["/stem/Conv"] a = Conv <pads = [1, 1, 1, 1]> ("input:0", w1, b1)  ["/stem/Relu"] r = Relu(a)
    ["the body"] c = Conv <pads = [1, 1, 1, 1]> (r, w2)  s = Add(c, r)  p = GlobalAveragePool(s)
    f = Flatten(p)  ["/head/Gemm"] "scores/0" = Gemm <transB = 1> (f, w3) }"""
WEIGHTS = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 3, 3), "w3": (6, 8)}
TARGETS = ["onnx", "openvino", "mkldnn", "ncnn", "pnnx", "litert"]


def write(project, stages, **options):
    path = project.folder / "model.onnx"
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(parsed(NETWORK, **WEIGHTS), path, **external)
    samples = np.load(project.folder / "samples.npz")["input"]
    np.savez(project.folder / "samples.npz", **{"input:0": samples})
    project.write_recipe(stages, model={"uses": "file", "path": "model.onnx", **options})
    return path


def test_it_is_quantized_built_and_measured_like_any_model(project):
    timing = {"uses": "benchmark", "threads": 1, "rounds": 1, "layers": False}
    stages = ["onnx-import", "simplify", "quantize", "onnx", "validate", "evaluate", timing]
    write(
        project,
        stages,
        task="image-classification",
        labels=list("abcdef"),
        preprocess={"mean": 0.5},
    )
    manifest = project.run()
    build = manifest["builds"]["onnx"]
    assert (manifest["status"], build["precision"]) == ("passed", "int8")
    assert build["metrics"]["agreement"] >= 90 and build["metrics"]["speedup"] > 0
    assert {"/stem/Conv", "the body", "/head/Gemm"} <= build["layers"]["error"].keys()


def test_every_target_takes_the_names_that_onnx_allows(project):
    write(project, ["onnx-import", "simplify", *TARGETS, "validate"])
    verdicts = {name: build["verdict"] for name, build in project.run()["builds"].items()}
    assert verdicts == dict.fromkeys(TARGETS, "passed")


def test_the_cache_notices_a_change_in_the_external_data(project):
    path = write(project, ["onnx-import", "onnx"])
    project.run()
    assert ran(project.run()) == []
    data = project.folder / "weights.bin"
    data.write_bytes((np.frombuffer(data.read_bytes(), "float32") * 2).tobytes())
    manifest, model = project.run(), opened(path)
    assert ran(manifest) == ["onnx-import", "onnx"]
    inputs = model.random_inputs()
    assert_same(modelpress.load(Path(manifest["directory"], "onnx"))(*inputs), model.run(inputs))


def test_inspect_lists_its_nodes(project):
    found = inspect_path(write(project, []), [], [])
    assert found.kind == "a model, imported by onnx-import"
    assert found.outputs == ["scores/0 float32[batch, 6]"]
    assert {layer.name: layer.macs for layer in found.layers}["/head/Gemm"] == 6 * 8


def test_the_node_where_a_graph_departs_from_the_file_is_named(project):
    model = opened(write(project, []))
    assert_stage_conforms("onnx-import", model=model)
    graph, inputs = import_graph(model, "onnx-import"), model.random_inputs()
    (weight,) = [value for value in graph.constants() if value.parameter == "w2"]
    weight.data = weight.data * 1.5
    assert not np.allclose(execute(graph, inputs)[0], model.run(inputs)[0])
    assert "diverges is 'the body'" in locate_in_source(graph, model, inputs, 1e-3)


@pytest.mark.parametrize("importer", ["torchscript", "torch-export"])
def test_the_wrong_importer_names_the_right_one(project, importer):
    write(project, [importer, "onnx"])
    with pytest.raises(InputError, match=r"gave an ONNX file.*`uses: onnx-import`"):
        project.run()
    with pytest.raises(InputError, match=r"gave a PyTorch module.*`uses: torchscript`"):
        import_graph(small_model("mlp"), "onnx-import")


def test_a_text_model_predicts_with_the_recipes_tokenizer(project):
    words = {"[PAD]": 0, "[UNK]": 1, "rain": 2, "sun": 3}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(project.folder / "tokenizer.json"))
    table = np.arange(12, dtype="float32").reshape(4, 3)
    inputs = "int64[batch, length] input_ids, int64[batch, length] attention_mask"
    text = f"({inputs}) => (float[batch, length, 3] tokens) {{ tokens = Gather(table, input_ids) }}"
    onnx.save(parsed(text, table=table), project.folder / "model.onnx")
    model = {"uses": "file", "path": "model.onnx", "task": "feature-extraction"}
    model |= {"tokenizer": "tokenizer.json", "max_length": 2}
    project.write_recipe(["onnx-import", "onnx", "validate"], model=model, data=None)
    build = modelpress.load(Path(project.run()["directory"], "onnx"))
    assert build.predict(["sun", "rain sun sun"]) == [[9, 10, 11], [7.5, 8.5, 9.5]]
