"""Files from ONNX Runtime's own quantizer."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import modelpress
from modelpress.api import execute, is_quantized, write_build
from modelpress.testing import import_graph
from tests.plugins.importers.onnx.files import assert_same, checked_graph, opened, parsed

NETWORK = """(float[1, 4, 8, 8] x) => (float[1, 5] y) {
    [stem] a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)  r = Relu(a)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
    [body] c = Conv(p, w2)  s = Add(c, p)  f = Flatten(s)
    [hidden] m = MatMul(f, w3)  t = Relu(m)  [head] y = Gemm <transB = 1> (t, w4, b4) }"""
WEIGHTS = {
    "w1": (6, 4, 3, 3),
    "b1": (6,),
    "w2": (6, 6, 1, 1),
    "w3": (96, 8),
    "w4": (5, 8),
    "b4": (5,),
}
TYPES = quantization.QuantType
A_FEW_STEPS = 0.02
"""A sum that differs in its last bit may round to the next of the output's 255 steps."""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.rows = iter(np.random.default_rng(0).normal(size=(16, 1, 4, 8, 8)).astype("float32"))

    def get_next(self):
        return next(({"x": row} for row in self.rows), None)


def quantized(folder, **options):
    onnx.save(parsed(NETWORK, **WEIGHTS), folder / "float.onnx")
    # Seven bits, so that no CPU's kernels saturate.
    options = {"reduce_range": True, "weight_type": TYPES.QInt8, **options}
    quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", Samples(), **options)
    return opened(folder / "int8.onnx")


def stored(path):
    return {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("activations", [TYPES.QInt8, TYPES.QUInt8])
def test_each_layer_has_the_integers_and_scales_of_the_file(per_channel, activations, tmp_path):
    model = quantized(tmp_path, per_channel=per_channel, activation_type=activations)
    graph, given = checked_graph(model, A_FEW_STEPS), stored(model.path)
    layers = {node.layer: node for node in graph.nodes if is_quantized(node)}
    assert graph.scheme == "affine" and list(layers) == ["stem", "body", "hidden", "head"]
    for node, name in zip(layers.values(), ("w1", "w2", "w3", "w4"), strict=True):
        weight, integers = node["weight"].quantized, given[f"{name}_quantized"]
        assert np.array_equal(weight.integers, integers.T if name == "w3" else integers)
        assert (weight.scale == given[f"{name}_scale"]).all()
    quantizer = layers["stem"]["input"].producer
    assert (quantizer["scale"], quantizer["zero_point"]) == (
        given["x_scale"],
        given["x_zero_point"],
    )


@pytest.mark.parametrize("target", ["onnx", "openvino", "mkldnn", "litert"])
def test_a_target_builds_it_in_int8(target, tmp_path):
    model = quantized(tmp_path, per_channel=True)
    build = modelpress.load(
        write_build(target, import_graph(model, "onnx-import"), tmp_path).folder
    )
    assert build.info.precision == "int8"
    inputs = model.random_inputs()
    assert_same(build(*inputs), model.run(inputs), A_FEW_STEPS)
    if target == "onnx":
        scales = [x for x in stored(build.folder / "model.onnx").values() if x.shape == (6,)]
        assert any(np.array_equal(x, stored(model.path)["w1_scale"]) for x in scales)


def test_quantized_operators_keep_their_scales_too(tmp_path):
    form = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": TYPES.QUInt8}
    model = quantized(tmp_path, op_types_to_quantize=["Conv", "MatMul"], per_channel=True, **form)
    assert sum(map(is_quantized, checked_graph(model, A_FEW_STEPS).nodes)) == 3


def test_without_its_scales_it_is_a_float_graph_that_still_rectifies(tmp_path):
    model = quantized(tmp_path, per_channel=True)
    graph, inputs = import_graph(model, "onnx-import", keep_scales=False), model.random_inputs()
    assert graph.scheme is None and graph.lossy
    assert not any(node.op == "fake_quantize" for node in graph.nodes)
    assert_same(execute(graph, inputs), model.run(inputs), 0.05)


def test_weights_in_blocks_of_four_bits_stay_so(tmp_path):
    random, int4 = (
        np.random.default_rng(0),
        onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4),
    )
    body = "{ w = DequantizeLinear <axis = 0, block_size = 16> (q, s)  y = MatMul(x, w) }"
    q, s = (
        random.integers(-8, 8, (32, 3)).astype(int4),
        random.uniform(1, 2, (2, 3)).astype("float32"),
    )
    onnx.save(
        parsed(f"(float[2, 32] x) => (float[2, 3] y) {body}", 21, q=q, s=s), tmp_path / "m.onnx"
    )
    (weight,) = checked_graph(opened(tmp_path / "m.onnx")).constants()
    assert weight.quantized.bits == 4 and np.array_equal(weight.quantized.scale, s.T)
